"""A layer's last pass on the CPU: biases, ReLU, L2 normalisation and dropout, row by row.

    pre = z + add + shift + share ⊗ shared
    out = dropout(normalize(relu(pre) + bias))

The dropout mask is a hash of (seed, row, column), so the backward pass draws it again.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import (
    SIMD_LANES,
    Array,
    array,
    float_kernel,
    inline,
    mix64,
    optional,
    prefetch_row,
)
from pyg_sage.kernels.pool import empty
from pyg_sage.kernels.threads import parallel

_AHEAD = 4  # Rows. The hardware does not look far enough ahead between bursts of arithmetic.


class Steps(NamedTuple):
    """Which steps the pass takes."""

    relu: bool = False
    normalize: bool = False
    dropout: float = 0.0
    seed: int = 0

    @property
    def threshold(self) -> int:
        """An entry is kept where its 32-bit hash is at least this."""
        return min(round(self.dropout * 2**32), 2**32 - 1)

    @property
    def gain(self) -> float:
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0


@inline
def _row_key(seed: int, row: int) -> np.uint32:
    return np.uint32(mix64(np.uint64(seed) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)))


@inline
def _kept(key: np.uint32, column: int, threshold: int) -> bool:
    h = np.uint32(key + np.uint32(column) * np.uint32(0x9E3779B9))
    h = np.uint32(np.uint32(h ^ (h >> np.uint32(16))) * np.uint32(0x21F0AAAD))
    h = np.uint32(np.uint32(h ^ (h >> np.uint32(15))) * np.uint32(0x735A2D97))
    return bool(h >= np.uint32(threshold))


@float_kernel
def _forward(
    lo: int,
    hi: int,
    z: Array,
    add: Array,
    share: Array,
    columns: Array,
    relu: bool,
    normalize: bool,
    threshold: int,
    gain: float,
    seed: int,
    first: int,
    pre: Array,
    out: Array,
) -> None:
    real, width = z.dtype.type, z.shape[1]
    zero, floor = real(0), real(0 if relu else -np.inf)
    row = np.empty(width, z.dtype)
    for k in range(lo, hi):
        i = first + k
        prefetch_row(z, k + _AHEAD, width)
        prefetch_row(pre, i + _AHEAD, pre.shape[1])
        prefetch_row(out, i + _AHEAD, width)
        part = share[i] if len(share) else zero
        for c in range(width):
            row[c] = z[k, c] + columns[0, c] + part * columns[1, c]
        if len(add):
            for c in range(width):
                row[c] += add[i, c]
        if len(pre):
            for c in range(width):
                pre[i, c] = row[c]
        squares = zero
        for c in range(width):
            value = (floor if row[c] < floor else row[c]) + columns[2, c]
            row[c] = value
            squares += value * value
        factor = real(gain) / np.sqrt(squares) if normalize and squares != 0 else real(gain)
        key = _row_key(seed, i)
        for c in range(width):
            out[i, c] = row[c] * (factor if _kept(key, c, threshold) else zero)


def forward(
    z: Tensor,
    add: Tensor | None,
    share: Tensor | None,
    columns: Tensor,
    steps: Steps,
    first: int,
    pre: Tensor | None,
    out: Tensor,
) -> None:
    """Finishes `z`, the run of rows from `first` on, into `out`, and into `pre` if given.

    `columns` stacks `shift`, `shared` and `bias`. `add`, `share`, `pre` and `out` span all rows.
    """
    inputs = array(z), optional(add, z, 2), optional(share, z), array(columns)
    flags = steps.relu, steps.normalize, steps.threshold, steps.gain, steps.seed, first
    parallel(
        _forward,
        len(z),
        2 * z.numel() // SIMD_LANES,
        *inputs,
        *flags,
        optional(pre, z, 2),
        array(out),
    )


@float_kernel
def _backward(
    lo: int,
    hi: int,
    grad: Array,
    pre: Array,
    share: Array,
    columns: Array,
    relu: bool,
    normalize: bool,
    threshold: int,
    gain: float,
    seed: int,
    first: int,
    grad_z: Array,
) -> Array:
    real, width = pre.dtype.type, pre.shape[1]
    zero, floor = real(0), real(0 if relu else -np.inf)
    row, flow = np.empty(width, pre.dtype), np.empty(width, pre.dtype)
    sums = np.zeros((3, width), pre.dtype)
    for k in range(lo, hi):
        i = first + k
        prefetch_row(grad, i + _AHEAD, width)
        prefetch_row(pre, i + _AHEAD, width)
        prefetch_row(grad_z, k + _AHEAD, width)
        key, squares, along = _row_key(seed, i), zero, zero
        for c in range(width):
            value = (floor if pre[i, c] < floor else pre[i, c]) + columns[2, c]
            passed = grad[i, c] * (real(gain) if _kept(key, c, threshold) else zero)
            row[c], flow[c] = value, passed
            squares += value * value
            along += value * passed
        factor, radial = real(1), zero
        if normalize and squares != 0:
            factor, radial = real(1) / np.sqrt(squares), along / squares
        for c in range(width):
            passed = (flow[c] - radial * row[c]) * factor
            sums[2, c] += passed
            flow[c] = zero if pre[i, c] <= floor else passed
        part = share[i] if len(share) else zero
        for c in range(width):
            grad_z[k, c] = flow[c]
        for c in range(width):
            sums[0, c] += flow[c]
        for c in range(width):
            sums[1, c] += part * flow[c]
    return sums


def backward(
    grad: Tensor,
    pre: Tensor,
    share: Tensor | None,
    columns: Tensor,
    steps: Steps,
    first: int,
    grad_z: Tensor,
    grad_columns: Tensor,
) -> None:
    """Fills `grad_z` for the run of rows from `first` on, and adds to `grad_columns`."""
    inputs = array(grad), array(pre), optional(share, pre), array(columns)
    flags = steps.relu, steps.normalize, steps.threshold, steps.gain, steps.seed, first
    total = array(grad_columns)
    for sums in parallel(
        _backward, len(grad_z), 3 * grad_z.numel() // SIMD_LANES, *inputs, *flags, array(grad_z)
    ):
        total += sums


@float_kernel
def _dropout(
    lo: int, hi: int, x: Array, threshold: int, gain: float, seed: int, out: Array
) -> None:
    real = x.dtype.type
    for i in range(lo, hi):
        key = _row_key(seed, i)
        for c in range(x.shape[1]):
            out[i, c] = x[i, c] * (real(gain) if _kept(key, c, threshold) else real(0))


def dropout(x: Tensor, steps: Steps) -> Tensor:
    """The dropout step alone, with the mask that `forward` would use."""
    out = empty(*x.shape, dtype=x.dtype)
    flags = steps.threshold, steps.gain, steps.seed
    parallel(_dropout, len(x), x.numel() // SIMD_LANES, array(x), *flags, out.numpy())
    return out
