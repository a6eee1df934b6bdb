"""What the kernel-backed autograd functions share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_sage.kernels.devices import runs_triton


def suits_kernels(x: Tensor) -> bool:
    """Whether the CPU kernels can take `x`; anything else runs on torch operations."""
    return (
        x.is_cpu
        and x.dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled("cpu")
    )


def suits_triton(x: Tensor) -> bool:
    """Whether the GPU's kernels can take `x`, with autocast or without."""
    return x.dtype in (torch.float32, torch.bfloat16, torch.float16) and runs_triton(x.device)


def is_eager() -> bool:
    """False while torch traces, compiles or transforms the code, and cannot see into a kernel."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
    )


def needs_definition(grad: Tensor) -> bool:
    """Whether a backward pass builds a graph or is batched, neither of which a kernel can do."""
    return torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(grad)


def differentiable_gradients(
    definition: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> list[Tensor | None]:
    """The gradients of `definition(*inputs)` by torch operations; see `needs_definition`."""
    # Each input gets a view of its own, so that one which feeds another is not counted twice.
    with torch.enable_grad():
        views = [x if x is None else x.view_as(x) for x in inputs]
        out = definition(*views)
    wanted = [x for x in views if x is not None and x.requires_grad]
    again = torch.is_grad_enabled()
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=again, allow_unused=True))
    return [next(found) if x is not None and x.requires_grad else None for x in views]
