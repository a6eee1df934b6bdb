"""A layer's last product on the CPU, and then its biases, ReLU, L2 normalisation and dropout.

    pre = a @ weight.T + add + biases[0] + weight_sum ⊗ biases[1]
    out = dropout(normalize(relu(pre) + biases[2]))

Each run of rows goes from the product through the last pass while it is still in cache.
The dropout mask is a hash of (seed, row, column), so the backward pass draws it again.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu import tiles
from pyg_sage.kernels.cpu.aggregate import Edges, gather_arrays, gather_into, gather_kernel
from pyg_sage.kernels.cpu.matmul import (
    SHORT_RUN,
    add_weight_gradient,
    project,
    row_runs,
    suits_tiles,
    without_autocast,
)
from pyg_sage.kernels.cpu.runtime import (
    SIMD_LANES,
    Array,
    array,
    float_kernel,
    hash32,
    inline,
    kernel,
    mix64,
    optional,
    prefetch_row,
)
from pyg_sage.kernels.pool import empty
from pyg_sage.kernels.threads import num_threads, parallel

_AHEAD = 4  # Rows. The hardware does not look far enough ahead between bursts of arithmetic.
_TILED_ROWS = 8 * tiles.TILE_ROWS
# Each part has a weight gradient of its own to clear and add. More of them even out the threads.
_MIN_PART_ROWS, _PART_ROWS, _MAX_PARTS_A_THREAD = 256, 2048, 8
#: `a`, `weight`, `add`, `weight_sum` and `biases`.
Inputs = tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor]
#: The edges, `x` and `appended` of a `gather_sum` that is yet to be written into `a`.
Sums = tuple[Edges, Tensor, Tensor | None]
_NO_PTR, _NO_SRC = (torch.from_numpy(np.empty(0, dtype)) for dtype in (np.int64, np.int32))
_Flags = tuple[bool, bool, int, float, int]
_Terms = tuple[Array, Array, _Flags]  #: `weight_sum`, `biases` and the steps, for both passes.


class Steps(NamedTuple):
    """Which steps the pass takes."""

    relu: bool = False
    normalize: bool = False
    dropout: float = 0.0
    seed: int = 0
    bf16: bool = False  #: Whether the CPU's large products round their factors to bfloat16.

    def flags(self) -> _Flags:
        """For kernels, the rate becomes the least 32-bit hash that is kept, and a factor."""
        gain = 1 / (1 - self.dropout) if self.dropout < 1 else 0.0
        threshold = min(round(self.dropout * 2**32), 2**32 - 1)
        return bool(self.relu), bool(self.normalize), threshold, gain, self.seed


@inline
def _row_key(seed: int, row: int) -> np.uint32:
    return np.uint32(mix64(np.uint64(seed) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)))


@inline
def _kept(key: np.uint32, column: int, threshold: int) -> bool:
    return bool(hash32(key, column) >= np.uint32(threshold))


@float_kernel
def forward_kernel(
    lo: int, hi: int, z: Array, add: Array, terms: _Terms, first: int, pre: Array, out: Array
) -> None:
    weight_sum, biases, (relu, normalize, threshold, gain, seed) = terms
    real, width = z.dtype.type, out.shape[1]
    zero, floor = real(0), real(0 if relu else -np.inf)
    row = np.empty(width, z.dtype)
    for k in range(lo, hi):
        i = first + k
        prefetch_row(z, k + _AHEAD, width)
        prefetch_row(pre, i + _AHEAD, pre.shape[1])
        prefetch_row(out, i + _AHEAD, width)
        part = weight_sum[i] if len(weight_sum) else zero
        for c in range(width):
            row[c] = z[k, c] + biases[0, c] + part * biases[1, c]
        if len(add):
            for c in range(width):
                row[c] += add[i, c]
        if len(pre):
            for c in range(width):
                pre[i, c] = row[c]
        squares = zero
        for c in range(width):
            value = (floor if row[c] < floor else row[c]) + biases[2, c]
            row[c] = value
            squares += value * value
        factor = real(gain) / np.sqrt(squares) if normalize and squares != 0 else real(gain)
        key = _row_key(seed, i)
        for c in range(width):
            out[i, c] = row[c] * (factor if _kept(key, c, threshold) else zero)


@kernel
def _forward_in_tiles(
    lo: int, hi: int, sums: tuple, factors: tuple, add: Array, terms: _Terms, found: tuple
) -> None:
    (edges, x, _, _, own), (a, panels), (pre, out) = sums, factors, found
    ptr, wanted = edges[:2]
    z = np.empty((_TILED_ROWS, len(panels) * tiles.TILE_WIDTH), np.float32)
    for first in range(lo, hi, _TILED_ROWS):
        stop = min(first + _TILED_ROWS, hi)
        if len(ptr):
            gather_kernel(first, stop, *sums, a)
            wanted = edges[1][ptr[stop] : ptr[min(stop + _TILED_ROWS, hi)]]
        ahead = (a, own, pre, out), (stop, stop, first, first)
        tiles.multiply(a[first:stop], panels, z, ahead, x, wanted)
        forward_kernel(np.int64(0), stop - first, z, add, terms, first, pre, out)


def forward(
    inputs: Inputs, steps: Steps, for_backward: bool, sums: Sums | None = None
) -> tuple[Tensor, Tensor | None]:
    """The output and, if asked for, what `backward` takes as `saved`.

    With `sums`, it fills `a` as it goes, and loads neighbours' rows during the products.
    """
    a, weight, add, weight_sum, biases = inputs
    shape, weight = (a.size(0), weight.size(0)), weight.contiguous()
    out = empty(*shape, dtype=a.dtype)
    pre = empty(*shape, dtype=a.dtype) if for_backward else None
    terms = optional(add, a, 2), (optional(weight_sum, a), array(biases), steps.flags())
    outputs = optional(pre, a, 2), out.numpy()
    edges, x, own = sums or ((_NO_PTR, _NO_SRC, None, None), a[:0], None)
    if suits_tiles(a, weight):
        factors = array(a), tiles.to_panels(weight.t(), tiles.TILE_WIDTH)
        work = (len(a) * weight.numel() + len(edges[1]) * x.size(1)) // SIMD_LANES
        arrays = gather_arrays(edges, x, x.size(1), None, own)
        parallel(_forward_in_tiles, len(a), work, arrays, factors, *terms, outputs)
        return out, pre
    if sums:
        gather_into(array(a), edges, x, x.size(1), None, own)
    for rows, run in row_runs(a, weight.numel()):
        z = array(project(run, weight, (out if pre is None else pre)[rows], steps.bf16))
        work = 2 * z.size // SIMD_LANES
        parallel(forward_kernel, len(z), work, z, *terms, rows.start, *outputs)
    return out, pre


@float_kernel
def backward_kernel(
    lo: int, hi: int, grad: Array, pre: Array, terms: _Terms, first: int, grad_z: Array
) -> Array:
    weight_sum, biases, (relu, normalize, threshold, gain, seed) = terms
    real, width = pre.dtype.type, pre.shape[1]
    zero, floor = real(0), real(0 if relu else -np.inf)
    row, flow = np.empty(width, pre.dtype), np.empty(width, pre.dtype)
    sums = np.empty((3, width), pre.dtype)
    for c in range(width):  # np.zeros would take as long to compile as all the rest.
        sums[0, c] = sums[1, c] = sums[2, c] = 0
    for k in range(lo, hi):
        i = first + k
        prefetch_row(grad, i + _AHEAD, width)
        prefetch_row(pre, i + _AHEAD, width)
        prefetch_row(grad_z, k + _AHEAD, width)
        key, squares, along = _row_key(seed, i), zero, zero
        for c in range(width):
            value = (floor if pre[i, c] < floor else pre[i, c]) + biases[2, c]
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
        part = weight_sum[i] if len(weight_sum) else zero
        for c in range(width):
            grad_z[k, c] = flow[c]
        for c in range(width):
            sums[0, c] += flow[c]
        for c in range(width):
            sums[1, c] += part * flow[c]
    return sums


@kernel
def _backward_in_tiles(
    lo: int, hi: int, given: tuple, a: Array, panels: Array, scratch: tuple, found: tuple
) -> None:
    (grad, pre, terms), (grad_a, grad_weight, grad_pre, sums) = given, found
    parts, channels = len(sums), pre.shape[1]
    marks = np.empty(channels + tiles.BITS, np.int64)
    for part in range(lo, hi):
        grad_z, room = scratch[0][part], (marks, scratch[1][part])
        end = len(a) * (part + 1) // parts
        for first in range(len(a) * part // parts, end, tiles.BITS):
            stop = min(first + tiles.BITS, end)
            found_sums = backward_kernel(np.int64(0), stop - first, grad, pre, terms, first, grad_z)
            for k in range(3):
                for c in range(channels):
                    sums[part, k, c] += found_sums[k, c]
            for i in range(first, stop if len(grad_pre) else first):
                for c in range(channels):
                    grad_pre[np.uint64(i), c] = grad_z[np.uint64(i - first), c]
            ahead = (a, grad, pre), (stop, stop, stop)
            tiles.add_weight_gradient(grad_z, a[first:stop], room, grad_weight[part], ahead)
            if len(grad_a):
                tiles.input_gradient(grad_z, panels, room, grad_a[first:stop])


def _sparse_backward(
    given: tuple, a: Tensor, weight: Tensor, grad_a: Tensor | None, grad_pre: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Fills `grad_a` and `grad_pre`, and returns the gradients of `weight` and `biases`."""
    (channels, columns), threads = weight.shape, num_threads()
    each = min(_MAX_PARTS_A_THREAD, 1 + len(a) // (threads * _PART_ROWS))
    parts = min(threads * each, len(a) // _MIN_PART_ROWS)
    width = tiles.panel_width(columns)
    count = tiles.padded(columns, width) // width
    panels = np.empty((0, 0, 0), np.float32) if grad_a is None else tiles.to_panels(weight, width)
    totals = empty(parts, count, channels, width, dtype=a.dtype).zero_()
    sums = a.new_zeros(parts, 3, channels)
    # With rows of an odd number of cache lines, a column spreads over the whole cache.
    stride = tiles.padded(channels, 32) + 16
    scratch = tuple(a.new_zeros(parts, tiles.BITS, n).numpy() for n in (stride, width))
    found = optional(grad_a, a, 2), totals.numpy(), optional(grad_pre, a, 2), sums.numpy()
    work = len(a) * weight.numel() // SIMD_LANES
    parallel(_backward_in_tiles, parts, work, given, array(a), panels, scratch, found)
    return tiles.from_panels(totals.sum(0), columns), sums.sum(0)


def backward(
    grad: Tensor, saved: Tensor, inputs: Inputs, steps: Steps, needs: tuple[bool, bool, bool]
) -> tuple[Tensor | None, ...]:
    """The gradients of `a`, `weight` and `pre`, as far as `needs` asks, and that of `biases`."""
    a, weight, _, weight_sum, biases = inputs
    grad_a = empty(*a.shape, dtype=a.dtype) if needs[0] else None
    grad_pre = empty(*saved.shape, dtype=a.dtype) if needs[2] else None
    grad_weight, sums = None, []
    if not grad.is_contiguous():
        grad = empty(*grad.shape, dtype=grad.dtype).copy_(grad)
    terms = array(grad), array(saved), (optional(weight_sum, a), array(biases), steps.flags())
    if steps.relu and needs[1] and suits_tiles(a, weight):
        grad_weight, grad_biases = _sparse_backward(terms, a, weight, grad_a, grad_pre)
        return grad_a, grad_weight, grad_pre, grad_biases
    back = weight.t().contiguous() if needs[0] and a.size(0) >= SHORT_RUN else weight.t()
    for rows, run in row_runs(a, weight.numel()):
        n, width = run.size(0), saved.size(1)
        grad_z = empty(n, width, dtype=a.dtype) if grad_pre is None else grad_pre[rows]
        work = 3 * n * width // SIMD_LANES
        sums += parallel(backward_kernel, n, work, *terms, rows.start, grad_z.numpy())
        if needs[1]:
            with without_autocast():  # `backward` may be called inside it.
                grad_weight = add_weight_gradient(grad_weight, grad_z, run, steps.bf16)
        if grad_a is not None:
            room = grad_a[rows]
            room.copy_(project(grad_z, back, room, steps.bf16))  # Nothing is copied onto itself.
    return grad_a, grad_weight, grad_pre, torch.from_numpy(sum(sums[1:], sums[0]))


@float_kernel
def _dropout(lo: int, hi: int, x: Array, flags: _Flags, out: Array) -> None:
    _, _, threshold, gain, seed = flags
    real = x.dtype.type
    for i in range(lo, hi):
        key = _row_key(seed, i)
        for c in range(x.shape[1]):
            out[i, c] = x[i, c] * (real(gain) if _kept(key, c, threshold) else real(0))


def dropout(x: Tensor, steps: Steps) -> Tensor:
    """The dropout step alone, with the mask that `forward` would use."""
    out = empty(*x.shape, dtype=x.dtype)
    parallel(_dropout, len(x), x.numel() // SIMD_LANES, array(x), steps.flags(), out.numpy())
    return out
