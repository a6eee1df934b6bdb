"""The precision of matrix products."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from pyg_sage.kernels.cpu.matmul import has_bf16


def precision_notes(name: str, device: torch.device) -> list[str]:
    """What to tell a user who does not get the precision that `Settings` names."""
    if name == "bf16" and device.type == "cpu" and not has_bf16():
        return ["This processor has no bf16 instructions (AVX512-BF16), so the run is in float32."]
    return []


def precision(
    name: str, device: torch.device, backward: bool = False
) -> AbstractContextManager[Any]:
    """The context in which a forward or backward pass has a precision that `Settings` names."""
    if name == "bf16" and not backward and not precision_notes(name, device):
        return torch.autocast(device.type, torch.bfloat16)
    return _tf32() if name == "tf32" and device.type == "cuda" else nullcontext()


@contextmanager
def _tf32() -> Iterator[None]:
    # From torch 2.9 there are two flags. Reading the old one fails once a user has set the new
    # one, while writing it sets both.
    matmul = torch.backends.cuda.matmul
    before = getattr(matmul, "fp32_precision", None)
    if matmul.allow_tf32 if before is None else before == "tf32":
        yield
        return
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32 = False
        if before is not None:
            matmul.fp32_precision = before
