"""Matrix products of tall float32 matrices on the CPU, a cache-sized run of rows at a time.

`torch.mm` goes to MKL, which keeps to AVX2 on AMD processors. A 1 × 1 convolution is the same
product and goes to oneDNN, which uses AVX-512 wherever it exists and is then up to twice as fast.
oneDNN compiles a routine for each shape, so only runs of fixed lengths are sent there. With
`bf16`, it multiplies those in bfloat16. With AVX2 alone, `tiles` is faster than either library.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage._compat import has_avx512_bf16
from pyg_sage.kernels.cpu.compiler import targets_host
from pyg_sage.kernels.threads import num_threads

_LONG_RUN, SHORT_RUN = 4096, 1024
_MIN_WEIGHT_SIZE = 128 * 128
_MAX_TILED = 1 << 20  # A larger weight leaves the cache, and MKL cuts it into better blocks.
_IMAGES = 16  # On one thread, torch sends a 1 × 1 convolution to oneDNN from 16 images on.
_HAS_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_HAS_AVX2_ALONE = torch.backends.cpu.get_cpu_capability() == "AVX2" and targets_host()


def has_bf16() -> bool:
    """Whether bfloat16 products are any faster than float32 ones on this processor."""
    return _HAS_AVX512 and has_avx512_bf16()


def wants_bf16() -> bool:
    """Whether autocast asks for such products, and they are."""
    asked = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return asked and has_bf16()


def without_autocast(device: str = "cpu") -> AbstractContextManager[Any]:
    """For that type of device. It costs next to nothing where autocast is off already."""
    enabled = torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if enabled else nullcontext()


def suits_tiles(a: Tensor, weight: Tensor) -> bool:
    """Whether `tiles`, which checks nothing, should take `a @ weight.T` and its gradients."""
    fits = a.dtype == weight.dtype == torch.float32 and a.size(1) == weight.size(1)
    return _HAS_AVX2_ALONE and fits and len(a) >= SHORT_RUN and 0 < weight.numel() <= _MAX_TILED


def _suits_onednn(a: Tensor, weight_size: int) -> bool:
    return (
        _HAS_AVX512
        and a.dtype == torch.float32
        and weight_size >= _MIN_WEIGHT_SIZE
        and bool(torch.backends.mkldnn.enabled)
    )


def row_runs(a: Tensor, weight_size: int) -> Iterator[tuple[slice, Tensor]]:
    """The runs of rows, at least one, in which to multiply `a` by a weight of that size."""
    rows, start = a.size(0), 0
    for length in (_LONG_RUN, SHORT_RUN) if _suits_onednn(a, weight_size) else (4 * _LONG_RUN,):
        while rows - start >= length:
            yield slice(start, start + length), a[start : start + length].contiguous()
            start += length
    if start < rows or rows == 0:
        yield slice(start, rows), (a[start:] if start else a).contiguous()


def project(a: Tensor, weight: Tensor, room: Tensor, bf16: bool = False) -> Tensor:
    """`a @ weight.T` for one run of rows. It is written to `room`, except by oneDNN."""
    rows, width = a.shape
    if rows not in (_LONG_RUN, SHORT_RUN) or not _suits_onednn(a, weight.numel()):
        return torch.mm(a, weight.t(), out=room)
    if bf16:
        return room.copy_(F.linear(a.bfloat16(), weight.bfloat16()))
    images = a.view(_IMAGES, -1, 1, width).permute(0, 3, 1, 2)
    filters = weight.reshape(-1, 1, 1, width).permute(0, 3, 1, 2)
    with without_autocast():
        return F.conv2d(images, filters).permute(0, 2, 3, 1).reshape(rows, -1)


def add_weight_gradient(
    total: Tensor | None, grad: Tensor, a: Tensor, bf16: bool = False
) -> Tensor:
    """`total += grad.T @ a` for one run of rows, where None stands for zero."""
    rows, threads = a.size(0), num_threads()
    onednn = rows == _LONG_RUN and _suits_onednn(a, grad.size(1) * a.size(1))
    if onednn and bf16:
        product = grad.bfloat16().t().mm(a.bfloat16()).float()
    elif onednn:
        product = F.conv_transpose2d(a[None, :, :, None], grad[:, :, None, None])[0, :, :, 0]
    elif threads > 1 and rows >= threads * SHORT_RUN:  # MKL's threads would each read every row.
        even = rows - rows % threads
        left, right = (x[:even].unflatten(0, (threads, -1)) for x in (grad, a))
        product = left.mT.bmm(right).sum(0).addmm_(grad[even:].t(), a[even:])
    else:
        return grad.t().mm(a) if total is None else total.addmm_(grad.t(), a)
    return product.contiguous() if total is None else total.add_(product)
