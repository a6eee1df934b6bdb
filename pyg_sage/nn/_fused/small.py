"""A whole layer as one autograd function, for blocks so small that calls cost more than sums."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph.block import Block
from pyg_sage.kernels.cpu import aggregate, epilogue
from pyg_sage.kernels.cpu.runtime import array, optional
from pyg_sage.nn._fused.autograd import differentiable_gradients, needs_definition
from pyg_sage.nn._fused.dense import finish
from pyg_sage.nn.aggregate import scatter_messages


class SmallLayer(torch.autograd.Function):
    """What `FusedLayer` computes when it aggregates first, on one CPU thread and NumPy views."""

    @staticmethod
    def forward(ctx: Any, block: Block, mean: bool, steps: epilogue.Steps, *inputs: Any) -> Tensor:
        x, q, q_bias, w, w_bias, bias = inputs
        neighbor, root = w.split_with_sizes(q.shape, 1)
        matrix = torch.cat([neighbor.mm(q), root], 1)
        biases = torch.stack([w_bias, neighbor.mv(q_bias), bias]).numpy()
        ptr, src, values = array(block.graph.ptr), array(block.graph.src), array(x)
        given = optional(None if block.weight is None else block.weight.to(x.dtype), x)
        weight_sum = np.empty(len(ptr) - 1, values.dtype)
        weight = aggregate.edge_factors(ptr, given, mean, weight_sum)
        edges, rows, absent = (ptr, src, weight, weight[:0]), len(ptr) - 1, values[:0]
        a = np.empty((rows, matrix.size(1)), values.dtype)
        aggregate.gather_kernel(0, rows, edges, values, x.size(1), absent, values, a)
        z = F.linear(torch.from_numpy(a), matrix).numpy()
        terms, out = (weight_sum, biases, steps.flags()), np.empty_like(z)
        epilogue.forward_kernel(0, rows, z, absent, terms, 0, z, out)
        ctx.save_for_backward(*inputs)
        ctx.state = block, steps, edges, terms, a, z, neighbor, matrix
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        block, steps, edges, terms, a, pre, neighbor, matrix = ctx.state
        x, q, q_bias, *_ = inputs = ctx.saved_tensors
        if needs_definition(grad):

            def definition(x: Tensor, q: Tensor, q_bias: Tensor, w: Tensor, *biases: Any) -> Tensor:
                weight = torch.from_numpy(edges[2])
                n = scatter_messages(F.linear(x, q, q_bias), weight, block, "sum")
                z = F.linear(torch.cat([n, x[: len(n)]], 1), w, biases[0])
                return finish(z.relu() if steps.relu else z, biases[1], steps.normalize)

            grad = grad * epilogue.dropout(x.new_ones(pre.shape), steps)
            return None, None, None, *differentiable_gradients(definition, inputs, grad)
        to_z = np.empty_like(pre)
        sums = epilogue.backward_kernel(0, len(pre), array(grad), pre, terms, 0, to_z)
        grad_z, grad_w_bias, grad_folded_bias, grad_bias = map(torch.from_numpy, (to_z, *sums))
        grad_x = None
        if ctx.needs_input_grad[3]:
            grad_x = x.new_zeros(x.shape)
            aggregate.scatter_kernel(edges, grad_z.mm(matrix).numpy(), True, grad_x.numpy())
        grad_folded, grad_root = grad_z.t().mm(torch.from_numpy(a)).chunk(2, 1)
        grad_neighbor = F.linear(grad_folded, q).addr_(grad_folded_bias, q_bias)
        grad_w, back = torch.cat([grad_neighbor, grad_root], 1), neighbor.t()
        grad_q = back.mm(grad_folded), back.mv(grad_folded_bias)
        return None, None, None, grad_x, *grad_q, grad_w, grad_w_bias, grad_bias
