"""Batch norm over a matrix's first rows, whose number only the GPU knows."""

from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.block import PaddedBlock


def normalized(norm: Any, x: Tensor, edges: Any) -> Tensor:
    """`norm(x)`, whose statistics leave out the padding of a layer over these edges."""
    if not (isinstance(edges, PaddedBlock) and isinstance(norm, torch.nn.BatchNorm1d)):
        return norm(x)
    return _PaddedNorm.apply(x.float(), norm.weight, norm.bias, edges.real_rows, norm)


class _PaddedNorm(torch.autograd.Function):
    """In training, on two real rows or more. The padding's output must get no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, n: Tensor, norm: Any) -> Tensor:
        real = torch.arange(len(x), device=x.device)[:, None] < n
        origin, ratio = x[0], len(x) / n  # A real row as the origin keeps the squares small.
        x = (x - origin).mul_(real)
        variance, mean = torch.var_mean(x, 0, correction=0)
        variance = (ratio * (variance - (ratio - 1) * mean.square())).clamp_(min=0)
        mean *= ratio
        norm.running_mean.lerp_(origin + mean, norm.momentum)
        norm.running_var.lerp_(variance * (n / (n - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
        inverse = (variance + norm.eps).rsqrt()
        scale = weight * inverse
        ctx.save_for_backward(x, real, n, mean, inverse, weight)
        return torch.addcmul(bias - mean * scale, x, scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, real, n, mean, inverse, weight = ctx.saved_tensors
        _, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward(
            grad.contiguous(), x, weight, None, None, mean, inverse, True, 0, [False, True, True]
        )
        slope = grad_weight * inverse / n
        grad_x = torch.addcmul(slope * mean - grad_bias / n, x, slope, value=-1)
        grad_x = torch.addcmul(grad, grad_x, real).mul_(weight * inverse)
        return grad_x, grad_weight, grad_bias, None, None
