"""Matrix products of tall float32 matrices on the CPU, a cache-sized run of rows at a time.

`torch.mm` goes to MKL, which keeps to AVX2 on AMD processors. A 1 × 1 convolution is the same
product and goes to oneDNN, which uses AVX-512 wherever it exists and is then up to twice as fast.
oneDNN compiles a routine for each shape, so only runs of fixed lengths are sent there.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

_LONG_RUN, _SHORT_RUN = 4096, 1024
_MIN_WEIGHT_SIZE = 128 * 128
_IMAGES = 16  # On one thread, torch sends a 1 × 1 convolution to oneDNN from 16 images on.
_HAS_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def _suits_onednn(a: Tensor, weight_size: int) -> bool:
    return (
        _HAS_AVX512
        and a.is_cpu
        and a.dtype == torch.float32
        and weight_size >= _MIN_WEIGHT_SIZE
        and bool(torch.backends.mkldnn.enabled)
    )


def row_runs(a: Tensor, weight_size: int) -> Iterator[slice]:
    """Splits the rows of `a` into the runs in which to multiply it by a weight of that size."""
    rows, start = len(a), 0
    if _suits_onednn(a, weight_size):
        lengths = [_LONG_RUN, _SHORT_RUN]
    else:
        lengths = [4 * _LONG_RUN] if a.is_cpu else []
    for length in lengths:
        while rows - start >= length:
            yield slice(start, start + length)
            start += length
    if start < rows:
        yield slice(start, rows)


def project(a: Tensor, weight: Tensor) -> Tensor:
    """`a @ weight.T` for one run of rows of a contiguous `a`."""
    rows, width = a.shape
    if rows not in (_LONG_RUN, _SHORT_RUN) or not _suits_onednn(a, weight.numel()):
        return a @ weight.t()
    images = a.view(_IMAGES, -1, 1, width).permute(0, 3, 1, 2)
    filters = weight.reshape(-1, 1, 1, width).permute(0, 3, 1, 2)
    return F.conv2d(images, filters).permute(0, 2, 3, 1).reshape(rows, -1)


def add_weight_gradient(total: Tensor, grad: Tensor, a: Tensor) -> None:
    """`total += grad.T @ a` for one run of rows of contiguous matrices."""
    if len(a) == _LONG_RUN and _suits_onednn(a, total.numel()):
        total += F.conv_transpose2d(a[None, :, :, None], grad[:, :, None, None])[0, :, :, 0]
    else:
        total.addmm_(grad.t(), a)
