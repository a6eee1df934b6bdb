"""A whole layer as one autograd function on a GPU, where launches cost more than the work."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage._compat import eager_apply, members
from pyg_sage.graph.block import Block
from pyg_sage.kernels.cpu.epilogue import Steps
from pyg_sage.nn._fused.autograd import differentiable_gradients, gpu_kernels, needs_definition
from pyg_sage.nn._fused.dense import draw_seed, finish
from pyg_sage.nn.aggregate import edge_factors, scatter_messages, sum_gradients

_MAX_WIDTH = 1024  # Beyond it, torch folds the weights faster.


def suits_gpu_layer(conv: Any, x: Tensor, block: Block) -> bool:
    """For a conv that aggregates first."""
    return (
        (x.dtype == torch.float32 or torch.is_autocast_enabled(x.device.type))
        and conv.E is None
        and conv.out_channels <= _MAX_WIDTH
        and (block.weight is None or not block.weight.requires_grad)
        and all(gpu_kernels(x, name) for name in ("aggregate", "epilogue", "fold"))
        and conv.W.weight.dtype == torch.float32
    )


def gpu_layer(conv: Any, x_src: Tensor, x_dst: Tensor, block: Block, *last_steps: Any) -> Tensor:
    """`W [n ‖ x]`, and then `dense`'s last steps."""
    relu, bias, normalize, p = last_steps
    steps = Steps(relu, normalize, p, draw_seed(x_src.device) if p else 0)
    mean, weight = conv.reduce == "mean", None
    if block.weight is not None:
        mean, weight = False, edge_factors(block, mean, torch.float32)[0]
    q, w = members(conv, "Q", "W")
    parameters = *members(q, "weight", "bias"), *members(w, "weight", "bias"), bias
    inputs = x_src, None if x_dst is x_src else x_dst, *parameters
    return eager_apply(_Layer)(block, weight, mean, steps, *inputs)


class _Layer(torch.autograd.Function):
    """`mean` is for edges without a `weight`. An `x_dst` of None is `x_src` itself."""

    @staticmethod
    def forward(ctx: Any, block: Block, weight: Any, mean: bool, steps: Steps, *inputs: Any) -> Any:
        x, x_dst, *parameters = inputs
        ctx.kernels = sums, last, fold = [
            gpu_kernels(x, name) for name in ("aggregate", "epilogue", "fold")
        ]
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        edges, own = (block.graph.ptr, block.graph.src, weight), x if x_dst is None else x_dst
        a, scale, weight_sum = sums.gather_beside(edges, x, own, mean, dtype)
        matrix, biases = fold.forward(*parameters)
        out, z = last.forward((a, matrix, None, weight_sum, biases), steps, True)
        ctx.block, ctx.steps = block, steps
        ctx.save_for_backward(z, a, matrix, weight_sum, biases, weight, scale, *inputs)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z, a, matrix, weight_sum, biases, weight, scale, *inputs = ctx.saved_tensors
        (sums, last, fold), block, steps = ctx.kernels, ctx.block, ctx.steps
        x, x_dst, q, q_bias, w, _, bias = inputs
        if needs_definition(grad):

            def definition(x: Tensor, x_dst: Any, q: Tensor, q_bias: Tensor, *others: Any) -> Any:
                sent = F.linear(x.float(), q, q_bias)  # Autocast is off by now.
                n = scatter_messages(sent, weight, block, "sum") * scale[:, None]
                own = (x if x_dst is None else x_dst)[: len(n)]
                z = F.linear(torch.cat([n, own], 1), *others[:2])
                return finish(z.relu() if steps.relu else z, others[2], steps.normalize)

            grad = grad.float() * last.dropout(torch.ones_like(z), steps)
            return None, None, None, None, *differentiable_gradients(definition, inputs, grad)
        needs_src, needs_dst = ctx.needs_input_grad[4:6]
        terms, needs = (a, matrix, None, weight_sum, biases), (needs_src or needs_dst, True, False)
        grad_a, grad_matrix, _, grad_biases = last.backward(grad, z, terms, steps, needs)
        grad_src = grad_dst = None
        if grad_a is not None:
            summed = (x, weight, scale, x_dst), (needs_src, False, False, needs_dst)
            grad_src, _, _, grad_dst = sum_gradients(grad_a, *summed, block, x_dst is None, sums)
        *found, grad_bias = fold.backward(q, q_bias, w, grad_matrix, grad_biases)
        found.append(None if bias is None else grad_bias)
        return None, None, None, None, grad_src, grad_dst, *found
