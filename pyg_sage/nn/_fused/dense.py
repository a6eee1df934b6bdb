"""The row-wise half of a layer: a matrix product and everything after it, in one pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.kernels.cpu import epilogue
from pyg_sage.kernels.cpu.epilogue import Steps
from pyg_sage.kernels.cpu.matmul import add_weight_gradient, project, row_runs
from pyg_sage.kernels.pool import empty
from pyg_sage.nn._fused.autograd import (
    differentiable_gradients,
    needs_definition,
    suits_kernels,
    suits_triton,
)

_MAX_TRITON_WIDTH = 4096  # The kernel holds a row in registers.


def l2_normalize(z: Tensor) -> Tensor:
    """Unit-length rows, with the norm in at least float32. A zero row is divided by 1."""
    wide = z if z.dtype == torch.float64 else z.float()
    squares = (wide * wide).sum(-1, keepdim=True)
    return (wide * torch.where(squares == 0, torch.ones_like(squares), squares).rsqrt()).to(z.dtype)


def dense(
    a: Tensor,
    weight: Tensor,
    shift: Tensor,
    *,
    add: Tensor | None = None,
    share: Tensor | None = None,
    shared: Tensor | None = None,
    relu: bool = False,
    bias: Tensor | None = None,
    normalize: bool = False,
    p: float = 0.0,
) -> Tensor:
    """`dropout(normalize(relu(a @ weight.T + shift + add + share ⊗ shared) + bias), p)`."""
    zeros = torch.zeros_like(shift)
    columns = torch.stack([zeros if v is None else v for v in (shift, shared, bias)])
    if suits_triton(a) and weight.size(0) <= _MAX_TRITON_WIDTH and not _capturing(a):
        steps = Steps(relu, normalize, p, _draw_device_seed(a.device) if p else 0)
        return _DeviceFinish.apply(F.linear(a, weight), add, share, columns, steps)
    if suits_kernels(a):
        steps = Steps(relu, normalize, p, _draw_seed() if p else 0)
        return _Dense.apply(a, weight, add, share, columns, steps, torch.is_grad_enabled())
    return F.dropout(_definition(a, weight, add, share, columns, Steps(relu, normalize)), p)


def dropout(x: Tensor, p: float) -> Tensor:
    """`F.dropout` in training mode for a matrix, dense or CSR, many times faster on the CPU."""
    if p == 0:
        return x
    if x.layout == torch.sparse_csr:
        values = dropout(x.values()[None], p)[0]
        return torch.sparse_csr_tensor(
            x.crow_indices(), x.col_indices(), values, x.shape, check_invariants=False
        )
    if suits_kernels(x):
        return _Dropout.apply(x, Steps(dropout=p, seed=_draw_seed()))
    return F.dropout(x, p)


def _draw_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def _draw_device_seed(device: torch.device) -> int:
    """Advances a card's generator, on the host. The CPU's is left to loaders in other threads."""
    if device.type != "cuda":
        return _draw_seed()
    generator = torch.cuda.default_generators[device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)  # Offsets are multiples of 4.
    return hash((generator.initial_seed(), offset)) % 2**62


def _capturing(x: Tensor) -> bool:
    """Whether a CUDA graph is being recorded, which would replay one dropout seed for ever."""
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def _definition(
    a: Tensor,
    weight: Tensor,
    add: Tensor | None,
    share: Tensor | None,
    columns: Tensor,
    steps: Steps,
) -> Tensor:
    return _finish(F.linear(a, weight, columns[0]), add, share, columns, steps)


def _finish(
    z: Tensor, add: Tensor | None, share: Tensor | None, columns: Tensor, steps: Steps
) -> Tensor:
    columns = columns.to(z.dtype)
    if add is not None:
        z = z + add.to(z.dtype)
    if share is not None:
        z = torch.addcmul(z, share[:, None].to(z.dtype), columns[1])
    z = (z.relu() if steps.relu else z) + columns[2]
    return l2_normalize(z) if steps.normalize else z


class _Dense(torch.autograd.Function):
    """Each run of rows goes from the product through the last pass while it is still in cache."""

    @staticmethod
    def forward(
        ctx: Any,
        a: Tensor,
        weight: Tensor,
        add: Tensor | None,
        share: Tensor | None,
        columns: Tensor,
        steps: Steps,
        recording: bool,
    ) -> Tensor:
        out = empty(len(a), len(weight), dtype=a.dtype, device=a.device)
        pre = None
        if recording and any(ctx.needs_input_grad):
            pre = empty(*out.shape, dtype=out.dtype, device=out.device)
            ctx.steps = steps
            ctx.save_for_backward(a, weight, add, share, columns, pre)
        weight, add = weight.contiguous(), None if add is None else add.contiguous()
        for rows in row_runs(a, weight.numel()):
            z = project(a[rows].contiguous(), weight)
            epilogue.forward(z, add, share, columns, steps, rows.start, pre, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, pre = ctx.saved_tensors
        a, weight, _, share, columns = inputs
        steps = ctx.steps
        if needs_definition(grad):
            grad = grad * epilogue.dropout(torch.ones_like(pre), steps)
            found = differentiable_gradients(
                lambda a, w, add, share, columns: _definition(a, w, add, share, columns, steps),
                inputs,
                grad,
            )
            return *found, None, None

        def blank(like: Tensor, needed: bool) -> Tensor | None:
            return empty(*like.shape, dtype=like.dtype, device=like.device) if needed else None

        needs_a, needs_weight, needs_add, needs_share = ctx.needs_input_grad[:4]
        grad_a, grad_add = blank(a, needs_a), blank(pre, needs_add)
        grad_share, grad_columns = blank(share, needs_share), torch.zeros_like(columns)
        grad_weight = weight.new_zeros(weight.shape) if needs_weight else None
        if not grad.is_contiguous():
            grad = empty(*grad.shape, dtype=grad.dtype, device=grad.device).copy_(grad)
        back = weight.t().contiguous() if needs_a else weight
        for rows in row_runs(a, weight.numel()):
            grad_z = torch.empty_like(pre[rows]) if grad_add is None else grad_add[rows]
            epilogue.backward(grad, pre, share, columns, steps, rows.start, grad_z, grad_columns)
            if grad_weight is not None:
                add_weight_gradient(grad_weight, grad_z, a[rows].contiguous())
            if grad_a is not None:
                grad_a[rows] = project(grad_z, back)
            if grad_share is not None:
                grad_share[rows] = grad_z @ columns[1]
        return grad_a, grad_weight, grad_add, grad_share, grad_columns, None, None


class _DeviceFinish(torch.autograd.Function):
    """The last pass on a GPU. The product before it is left to torch, and so to autocast."""

    @staticmethod
    def forward(
        ctx: Any, z: Tensor, add: Tensor | None, share: Tensor | None, columns: Tensor, steps: Steps
    ) -> Tensor:
        from pyg_sage.kernels.cuda import epilogue as triton_epilogue

        ctx.steps = steps
        ctx.save_for_backward(z, add, share, columns)
        return triton_epilogue.forward(z, add, share, columns, steps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from pyg_sage.kernels.cuda import epilogue as triton_epilogue

        z, add, share, columns = saved = ctx.saved_tensors
        steps = ctx.steps
        if needs_definition(grad):
            only_dropout = Steps(dropout=steps.dropout, seed=steps.seed)
            ones, zeros = torch.ones_like(z), torch.zeros_like(columns)
            found = differentiable_gradients(
                lambda z, add, share, columns: _finish(z + columns[0], add, share, columns, steps),
                saved,
                grad * triton_epilogue.forward(ones, None, None, zeros, only_dropout),
            )
            return *found, None
        grad_z, grad_columns = triton_epilogue.backward(grad, z, add, share, columns, steps)
        _, needs_add, needs_share = ctx.needs_input_grad[:3]
        grad_share = grad_z.to(columns.dtype) @ columns[1] if needs_share else None
        return grad_z, grad_z if needs_add else None, grad_share, grad_columns, None


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, steps: Steps) -> Tensor:
        ctx.steps = steps
        return epilogue.dropout(x, steps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Dropout.apply(grad, ctx.steps), None
