"""A whole layer as one autograd function, for blocks so small that calls cost more than sums."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage._compat import eager_apply, members
from pyg_sage.graph.block import Block
from pyg_sage.kernels.cpu import aggregate, epilogue
from pyg_sage.kernels.cpu.matmul import without_autocast
from pyg_sage.kernels.cpu.runtime import array
from pyg_sage.kernels.threads import with_products
from pyg_sage.nn._fused.autograd import differentiable_gradients, needs_definition, widened
from pyg_sage.nn._fused.dense import draw_seed, finish
from pyg_sage.nn.aggregate import scatter_messages

_SHARED, _EACH = 4, 5  # How many tensors the relations share, and how many each has.


def small_layer(
    relations: Sequence[tuple[Any, Tensor, Block]],
    x: Tensor,
    root: tuple[Tensor | None, Tensor | None],
    *last_steps: Any,
) -> Tensor:
    """`Σ W [n ‖ x]` over convs with their sources and blocks, and then `dense`'s last steps.

    `root` is the weight and the bias of a further term in `x`, if there is one.
    """
    relu, bias, normalize, p = last_steps
    steps = epilogue.Steps(relu, normalize, p, draw_seed(x.device) if p else 0)
    blocks, tensors, width = [], list[Any](), x.shape[1]
    for conv, x_src, block in relations:
        q, w = members(conv, "Q", "W")
        blocks.append((block, conv.reduce == "mean"))
        tensors.append(None if x_src is x else x_src)
        tensors += members(q, "weight", "bias") + members(w, "weight", "bias")
        width += x_src.shape[1]
    bias = torch.zeros_like(tensors[-1]) if bias is None else bias
    size = max(block.graph.num_dst, conv.out_channels) * width * conv.out_channels
    inputs = [x, bias, *root, *tensors]
    if torch.is_autocast_enabled("cpu"):
        inputs = list(map(widened, inputs))
    with without_autocast():
        return with_products(size, eager_apply(_SmallLayer), blocks, steps, size, *inputs)


class _SmallLayer(torch.autograd.Function):
    """What `FusedLayer` computes when it aggregates first, on one CPU thread and NumPy views.

    Sources that are None are `x` itself, which then gets a single gradient.
    """

    @staticmethod
    def forward(ctx: Any, blocks: Any, steps: epilogue.Steps, size: int, *inputs: Any) -> Tensor:
        x, bias, root, root_bias = inputs[:_SHARED]
        own, rows, column = array(x), blocks[0][0].graph.num_dst, 0
        widths = [q.shape[1] for q in inputs[_SHARED + 1 :: _EACH]] + [own.shape[1]]
        a, absent = np.empty((rows + 1, sum(widths)), own.dtype), own[:0]
        weight_sums = np.empty((len(blocks), rows), own.dtype)
        matrices, q_biases, relations = [], [], []
        for k, (block, mean) in enumerate(blocks):
            x_src, q, q_bias, w, w_bias = inputs[_SHARED + _EACH * k : _SHARED + _EACH * (k + 1)]
            neighbor, half = w.split_with_sizes((q.shape[0], widths[-1]), 1)
            root, root_bias = (half, w_bias) if root is None else (root + half, root_bias + w_bias)
            matrices.append(neighbor.mm(q))
            q_biases.append(neighbor.mv(q_bias))
            ptr, src = array(block.graph.ptr), array(block.graph.src)
            values, weight = own if x_src is None else array(x_src), np.empty(len(src), own.dtype)
            given = weight[:0] if block.weight is None else array(block.weight.to(x.dtype))
            aggregate.edge_factors(ptr, given, mean, weight, weight_sums[k])
            edges = ptr, src, weight, weight[:0]
            beside = own if k + 1 == len(blocks) else np.empty((0, 0), own.dtype)
            into = aggregate.from_column(a, column)
            aggregate.gather_kernel(0, rows, edges, values, widths[k], absent, beside, into)
            relations.append((block, edges, neighbor, column))
            column += widths[k]
        matrix, joined = torch.cat([*matrices, root], 1), torch.from_numpy(a[:rows])
        product = F.linear(joined, matrix)
        if len(blocks) > 1:  # The last pass has room for one of Q's biases.
            product.addmm_(torch.from_numpy(weight_sums[1:].T), torch.stack(q_biases[1:]))
        biases, z = torch.stack([root_bias, q_biases[0], bias]).numpy(), product.numpy()
        terms, out = (weight_sums[0], biases, steps.flags()), np.empty_like(z)
        epilogue.forward_kernel(0, rows, z, absent, terms, 0, z, out)
        ctx.save_for_backward(*inputs)
        ctx.size = size
        ctx.state = relations, steps, terms, weight_sums, widths, joined, z, matrix
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with without_autocast():
            return None, None, None, *with_products(ctx.size, _gradients, ctx, grad)


def _gradients(ctx: Any, grad: Tensor) -> list[Tensor | None]:
    relations, steps, terms, weight_sums, widths, joined, pre, matrix = ctx.state
    inputs, needs = ctx.saved_tensors, ctx.needs_input_grad[3:]
    if needs_definition(grad):
        grad = grad * epilogue.dropout(inputs[0].new_ones(pre.shape), steps)
        definition = partial(_definition, relations, steps)
        return differentiable_gradients(definition, inputs, grad)
    to_z = np.empty_like(pre)
    sums = epilogue.backward_kernel(0, len(pre), array(grad), pre, terms, 0, to_z)
    grad_z, grad_w_bias, *to_q_biases, grad_bias = map(torch.from_numpy, (to_z, *sums))
    if len(relations) > 1:
        to_q_biases += torch.from_numpy(weight_sums[1:]).mm(grad_z).unbind()
    *to_matrices, grad_root = grad_z.t().mm(joined).split_with_sizes(widths, 1)
    found: list[Any] = [None, grad_bias, None, None]
    if inputs[2] is not None:
        found[2:] = grad_root, grad_w_bias
    if needs[0] or any(needs[_SHARED::_EACH]):
        to_a = grad_z.mm(matrix).numpy()
    if needs[0]:
        to_x = np.zeros(inputs[0].shape, pre.dtype)
        to_x[: len(pre)], found[0] = to_a[:, -widths[-1] :], torch.from_numpy(to_x)
    for k, (_, edges, neighbor, column) in enumerate(relations):
        at = _SHARED + _EACH * k
        x_src, q, q_bias = inputs[at : at + 3]
        grad_src = x_src.new_zeros(x_src.shape) if x_src is not None and needs[at] else None
        if needs[0] if x_src is None else needs[at]:
            into = to_x if grad_src is None else grad_src.numpy()
            aggregate.scatter_kernel(edges, np.ascontiguousarray(to_a[:, column:]), into)
        grad_neighbor = F.linear(to_matrices[k], q).addr_(to_q_biases[k], q_bias)
        grad_w, back = torch.cat([grad_neighbor, grad_root], 1), neighbor.t()
        found += grad_src, back.mm(to_matrices[k]), back.mv(to_q_biases[k]), grad_w, grad_w_bias
    return found


def _definition(relations: Any, steps: epilogue.Steps, *inputs: Any) -> Tensor:
    x, bias, root, root_bias = inputs[:_SHARED]
    own = x[: relations[0][0].graph.num_dst]
    z: Any = 0 if root is None else F.linear(own, root, root_bias)
    for k, (block, edges, *_) in enumerate(relations):
        x_src, q, q_bias, w, w_bias = inputs[_SHARED + _EACH * k : _SHARED + _EACH * (k + 1)]
        sent = F.linear(x if x_src is None else x_src, q, q_bias)
        n = scatter_messages(sent, torch.from_numpy(edges[2]), block, "sum")
        z = z + F.linear(torch.cat([n, own], 1), w, w_bias)
    return finish(z.relu() if steps.relu else z, bias, steps.normalize)
