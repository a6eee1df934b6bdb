"""Float32 products for AVX2, which a kernel calls on a few rows at a time.

They do two things that a BLAS cannot. They load the caller's next rows meanwhile, so that its own
pass never waits for memory. And they skip the zeros in a gradient behind a ReLU, about half of it.
The right factor is cut into panels: strips of columns whose sums fill the vector registers.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import Array, bare_kernel, inline, prefetch, prefetch_row
from pyg_sage.kernels.cpu.simd import add, add_scaled, load, lowest_bit, store, zeros
from pyg_sage.kernels.pool import empty

TILE_ROWS, TILE_WIDTH = 6, 16  # With the factors, a tile takes 15 of the 16 registers.
BITS = 64  #: The terms of a sum that one word marks as zero or not.
_NARROW, _WIDE = 64, 104
_LINE = 16  # Values in a cache line.
_STEP = 8  # Rows of a sparse product between two loads ahead.
_WANTED_A_TERM = 4  # The most values that memory delivers while a tile adds one term.

#: Matrices whose rows to load ahead, and the first such row of each.
Ahead = tuple[tuple[Array, ...], tuple[int, ...]]
#: Room for `channels + BITS` words, and for `BITS` rows of a panel.
Scratch = tuple[Array, Array]


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def panel_width(columns: int) -> int:
    """The width, for the gradients' panels, that pads these columns the least."""
    return min(_NARROW, _WIDE, key=lambda width: padded(columns, width))


def to_panels(matrix: Tensor, width: int) -> Array:
    """[rows, columns] as [panels, rows, width], padded with zeros."""
    whole = F.pad(matrix.detach(), (0, -matrix.size(1) % width))
    panels = whole.unflatten(1, (-1, width)).transpose(0, 1)
    return empty(*panels.shape, dtype=torch.float32).copy_(panels).numpy()


def from_panels(panels: Tensor, columns: int) -> Tensor:
    """The inverse of `to_panels`."""
    return panels.transpose(0, 1).flatten(1)[:, :columns].contiguous()


@bare_kernel
def _load_ahead(ahead: Ahead, step: int, rows: float) -> None:
    """Starts loading one step's share, of that many rows."""
    matrices, firsts = ahead
    for k in range(len(matrices)):
        width = matrices[k].shape[1]
        lines = np.int64(rows * width) // _LINE + 1
        start = firsts[k] * width + step * lines * _LINE
        for line in range(lines if width else 0):
            prefetch(matrices[k], start + line * _LINE)


@bare_kernel
def multiply(a: Array, panels: Array, out: Array, ahead: Ahead, x: Array, wanted: Array) -> None:
    """`out = a @ matrix`, whose panels are `TILE_WIDTH` wide. `out` has room for whole tiles.

    It also loads the rows `wanted` of `x`, one after every few terms, as far as time allows.
    """
    depth, stride, last = a.shape[1], out.shape[1], len(a) - 1
    step, share = np.int64(0), TILE_ROWS / len(panels)
    count, width = len(panels) * (last // TILE_ROWS + 1), x.shape[1]
    terms = max(depth // (len(wanted) // count + 1), width // _WANTED_A_TERM) + 1
    wanted, loaded = wanted[: count * (depth // terms + 1)], 0
    for row in wanted:  # A load waits until its page is found. Here, many are sought at once.
        prefetch(x, row * width)
    for panel in range(len(panels)):
        for i in range(0, len(a), TILE_ROWS):
            _load_ahead(ahead, step, share)
            step += 1
            a0, a1, a2 = a[i], a[min(i + 1, last)], a[min(i + 2, last)]
            a3, a4, a5 = a[min(i + 3, last)], a[min(i + 4, last)], a[min(i + 5, last)]
            t0 = t1 = t2 = t3 = t4 = t5 = zeros(a, TILE_WIDTH)
            for first in range(0, depth, terms):
                for k in range(np.uint64(first), np.uint64(min(first + terms, depth))):
                    run = load(panels, (panel * depth + np.int64(k)) * TILE_WIDTH, TILE_WIDTH)
                    t0, t1 = add_scaled(t0, a0[k], run), add_scaled(t1, a1[k], run)
                    t2, t3 = add_scaled(t2, a2[k], run), add_scaled(t3, a3[k], run)
                    t4, t5 = add_scaled(t4, a4[k], run), add_scaled(t5, a5[k], run)
                if loaded < len(wanted):
                    prefetch_row(x, wanted[loaded], width + _LINE - 1)
                    loaded += 1
            at = i * stride + panel * TILE_WIDTH
            store(out, at, t0)
            store(out, at + stride, t1)
            store(out, at + 2 * stride, t2)
            store(out, at + 3 * stride, t3)
            store(out, at + 4 * stride, t4)
            store(out, at + 5 * stride, t5)


@inline
def _add_row(bits: int, left: tuple, panel: Array, out: Array, row: int, width: int) -> None:
    values, start, row_stride, stride = left
    total, at = zeros(out, width), start + row * row_stride  # Partial sums lose fewer digits.
    while bits:
        k = lowest_bit(bits)
        bits &= bits - 1
        factor = values.flat[np.uint64(at + k * stride)]
        total = add_scaled(total, factor, load(panel, k * width, width))
    store(out, row * width, add(load(out, row * width, width), total))


@bare_kernel
def _add_marked(lo: int, hi: int, marks: Array, left: tuple, panel: Array, out: Array) -> None:
    """`out[lo:hi] += matrix[lo:hi] @ panel`, over the terms of row i that `marks[i]` has set.

    `left` is the array that holds the matrix, its start there, and its two strides.
    """
    for i in range(lo, hi):
        if out.shape[1] == _NARROW:
            _add_row(marks[i], left, panel, out, i, _NARROW)
        else:
            _add_row(marks[i], left, panel, out, i, _WIDE)


@bare_kernel
def add_weight_gradient(grad: Array, a: Array, room: Scratch, total: Array, ahead: Ahead) -> None:
    """`total += grad.T @ a` for at most `BITS` rows, with `total` in panels."""
    (marks, panel), (count, channels, width) = room, total.shape
    for c in range(channels):
        marks[c] = 0
    for i in range(len(a)):
        for c in range(channels):
            marks[c] |= np.int64(grad[i, c] != 0) << i
    transposed, step = (grad, np.int64(0), np.int64(1), grad.shape[1]), np.int64(0)
    for p in range(count):
        for i in range(len(a)):
            for c in range(min(width, a.shape[1] - p * width)):
                panel[i, c] = a[i, np.uint64(p * width + c)]
        for c in range(0, channels, _STEP):
            _load_ahead(ahead, step, BITS * _STEP / (count * channels))
            step += 1
            _add_marked(c, min(c + _STEP, channels), marks, transposed, panel, total[p])


@bare_kernel
def input_gradient(grad: Array, panels: Array, room: Scratch, out: Array) -> None:
    """`out = grad @ weight` for at most `BITS` rows, with the weight in panels."""
    (marks, total), (count, channels, width), rows = room, panels.shape, len(out)
    for first in range(0, channels, BITS):
        for i in range(rows):
            bits = np.int64(0)
            for c in range(min(BITS, channels - first)):
                bits |= np.int64(grad[i, np.uint64(first + c)] != 0) << c
            marks[first + i] = bits
    for p in range(count):
        for i in range(rows):
            for c in range(0, width + _LINE, _LINE):
                prefetch(out, i * out.shape[1] + p * width + c)
            for c in range(width):
                total[i, c] = 0
        for first in range(0, channels, BITS):
            left = grad, first, grad.shape[1], np.int64(1)
            _add_marked(np.int64(0), rows, marks[first:], left, panels[p, first:], total)
        for i in range(rows):
            for c in range(min(width, out.shape[1] - p * width)):
                out[i, np.uint64(p * width + c)] = total[i, c]
