"""What the kernel-backed autograd functions share."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pyg_sage._compat import is_batched
from pyg_sage.kernels.check import Group
from pyg_sage.kernels.devices import runs_triton

_load = cache(import_module)  # On first use, since the GPU's kernels import Triton.


def suits_cpu_kernels(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in (torch.float32, torch.float64)


def widened(x: Any) -> Any:
    """A 16-bit tensor as float32, in which the CPU's kernels work under autocast too."""
    return x.float() if x is not None and x.dtype.itemsize == 2 else x


def gpu_kernels(x: Tensor, name: Group) -> Any:
    """The Triton kernels of that name, or None where they cannot take `x`."""
    if x.dtype in (torch.float32, torch.bfloat16, torch.float16) and runs_triton(x.device, name):
        return _load(f"pyg_sage.kernels.cuda.{name}")
    return None


def kernels_for(x: Tensor, name: Group) -> ModuleType | None:
    """The CPU's or the GPU's kernels of that name; None leaves `x` to torch operations.

    Under autocast the CPU's take 16-bit inputs too, once they are `widened`.
    """
    if kernels := gpu_kernels(x, name):
        return kernels
    on_cpu = suits_cpu_kernels(x) or (x.is_cpu and torch.is_autocast_enabled("cpu"))
    return _load(f"pyg_sage.kernels.cpu.{name}") if on_cpu else None


def needs_definition(grad: Tensor) -> bool:
    """Whether a backward pass builds a graph or is batched, neither of which a kernel can do."""
    return torch.is_grad_enabled() or is_batched(grad)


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
