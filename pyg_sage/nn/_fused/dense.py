"""The row-wise half of a layer: a matrix product and everything after it, in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph import sparse
from pyg_sage.graph.block import Block
from pyg_sage.graph.csr import Graph
from pyg_sage.kernels.cpu import epilogue as cpu
from pyg_sage.kernels.cpu.epilogue import Steps
from pyg_sage.kernels.cpu.matmul import SHORT_RUN, wants_bf16
from pyg_sage.nn._fused.autograd import (
    differentiable_gradients,
    kernels_for,
    needs_definition,
    suits_cpu_kernels,
    widened,
)
from pyg_sage.nn.aggregate import neighbor_sum

_MAX_TRITON_WIDTH = 4096  # The kernel holds a row in registers.


def l2_normalize(z: Tensor) -> Tensor:
    """Unit-length rows, with the norm in at least float32. A zero row is divided by 1."""
    wide = z if z.dtype == torch.float64 else z.float()
    squares = (wide * wide).sum(-1, keepdim=True)
    return (wide * torch.where(squares == 0, torch.ones_like(squares), squares).rsqrt()).to(z.dtype)


def finish(z: Tensor, bias: Tensor | None, normalize: bool) -> Tensor:
    """What follows the activation, in torch operations."""
    if bias is not None:
        z = z + bias
    return l2_normalize(z) if normalize else z


def dense(
    a: Tensor,
    weight: Tensor,
    w_bias: Tensor,
    relu: bool = False,
    bias: Tensor | None = None,
    normalize: bool = False,
    p: float = 0.0,
    add: Tensor | None = None,
    weight_sum: Tensor | None = None,
    q_bias: Tensor | None = None,
    sums: cpu.Sums | None = None,
) -> Tensor:
    """`dropout(normalize(relu(a @ weight.T + w_bias + add + weight_sum ⊗ q_bias) + bias), p)`.

    `sums` comes with an `a` from `unfilled_sum`, and only the CPU's kernels take it.
    """
    biases = [torch.zeros_like(w_bias) if b is None else b for b in (w_bias, q_bias, bias)]
    inputs, kernels = (a, weight, add, weight_sum, torch.stack(biases)), kernels_for(a, "epilogue")
    if kernels is None or (kernels is not cpu and weight.size(0) > _MAX_TRITON_WIDTH):
        return F.dropout(_definition(inputs, Steps(relu, normalize)), p)
    steps = Steps(relu, normalize, p, draw_seed(a.device) if p else 0)
    if kernels is cpu and torch.is_autocast_enabled("cpu"):
        inputs, steps = tuple(map(widened, inputs)), steps._replace(bf16=wants_bf16())
    return _Dense.apply(*inputs, steps, kernels, torch.is_grad_enabled(), sums)


def sparse_product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` for a CSR `x`: each row sums the weight's columns that it names."""
    graph, values = Graph.from_adjacency(x, wait=False)
    assert values is not None
    values = values.to(torch.promote_types(weight.dtype, torch.float32))
    return neighbor_sum(weight.t().contiguous(), Block(graph), values)


def linear(x: Tensor, weight: Tensor, bias: Tensor, relu: bool = False) -> Tensor:
    """`F.linear` and an optional ReLU, for a dense or CSR `x`."""
    if sparse.is_csr(x):
        out = sparse_product(x, weight).add_(bias)
    elif x.is_cpu and x.size(0) < SHORT_RUN and not torch.is_autocast_enabled("cpu"):
        out = F.linear(x, weight, bias)  # Our own pass would cost more calls than it saves.
    else:
        return dense(x, weight, bias, relu=relu)
    return out.relu_() if relu else out


def dropout(x: Tensor, p: float) -> Tensor:
    """`F.dropout` in training mode, for CSR too, and many times faster for a matrix on the CPU."""
    if p == 0:
        return x
    if sparse.is_csr(x):
        return sparse.with_values(x, dropout(x.values()[None], p)[0])
    if x.dim() == 2 and suits_cpu_kernels(x):
        return _Dropout.apply(x, Steps(dropout=p, seed=draw_seed(x.device)))
    return F.dropout(x, p)


def draw_seed(device: torch.device) -> Any:
    """A GPU's seed stays there as a tensor, so that each replay of a CUDA graph draws another."""
    seed = torch.randint(2**62, (), device=device)
    return int(seed) if seed.is_cpu else seed


def _definition(inputs: Sequence[Any], steps: Steps) -> Tensor:
    a, weight, add, weight_sum, biases = inputs
    z = F.linear(a, weight, biases[0])
    biases = biases.to(z.dtype)
    if add is not None:
        z = z + add.to(z.dtype)
    if weight_sum is not None:
        z = torch.addcmul(z, weight_sum[:, None].to(z.dtype), biases[1])
    return finish(z.relu() if steps.relu else z, biases[2], steps.normalize)


class _Dense(torch.autograd.Function):
    """`_definition` and dropout, in kernels."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *inputs, ctx.steps, ctx.kernels, recording, sums = arguments
        for_backward = recording and any(ctx.needs_input_grad)
        options = {} if sums is None else {"sums": sums}
        out, saved = ctx.kernels.forward(inputs, ctx.steps, for_backward, **options)
        ctx.save_for_backward(saved, *inputs)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (saved, *inputs), steps, kernels = ctx.saved_tensors, ctx.steps, ctx.kernels
        if needs_definition(grad):

            def definition(a: Tensor, *others: Any) -> Tensor:  # Autocast is off by now.
                return _definition((a.to(others[0].dtype), *others), steps)

            grad = grad * kernels.dropout(torch.ones_like(saved), steps)
            return *differentiable_gradients(definition, inputs, grad), None, None, None, None
        needs_a, needs_weight, needs_add, needs_sum = ctx.needs_input_grad[:4]
        needs = needs_a, needs_weight, needs_add or needs_sum
        grad_a, grad_w, grad_z, grad_biases = kernels.backward(grad, saved, inputs, steps, needs)
        q_bias = inputs[-1][1] if needs_sum else None
        grad_sum = None if q_bias is None else grad_z.to(q_bias.dtype) @ q_bias
        grad_add = grad_z if needs_add else None
        return grad_a, grad_w, grad_add, grad_sum, grad_biases, None, None, None, None


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, steps: Steps) -> Tensor:
        ctx.steps = steps
        return cpu.dropout(x, steps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        if needs_definition(grad):
            ones = torch.ones(grad.shape, dtype=grad.dtype, device="cpu")
            return grad * cpu.dropout(ones, ctx.steps), None
        return cpu.dropout(grad, ctx.steps), None
