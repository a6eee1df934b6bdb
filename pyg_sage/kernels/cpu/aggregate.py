"""Gathers and reduces neighbours' rows on the CPU, with no edges × channels array.

Row i's neighbours are `src[ptr[i] : ptr[i + 1]]`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import (
    SIMD_LANES,
    Array,
    array,
    bare_kernel,
    float_kernel,
    inline,
    kernel,
    optional,
    prefetch,
    prefetch_row,
)
from pyg_sage.kernels.cpu.simd import add_scaled, load, store, zeros
from pyg_sage.kernels.pool import empty
from pyg_sage.kernels.threads import num_threads, parallel

_AHEAD = 12
_PREFETCH_CHANNELS = 128
_MAX_SCATTERED = 1 << 19  # It runs on one thread, and wants its rows in cache.

#: `ptr`, `src`, a weight for each edge and a scale for each row. Those absent count as 1.
Edges = tuple[Tensor, Tensor, Tensor | None, Tensor | None]


def _arrays(edges: Edges, like: Tensor) -> tuple[Array, ...]:
    return array(edges[0]), array(edges[1]), optional(edges[2], like), optional(edges[3], like)


@inline
def _fetch_ahead(src: Array, e: int, x: Array, width: int) -> None:
    prefetch_row(x, src[min(e + _AHEAD, len(src) - 1)], min(width + 15, _PREFETCH_CHANNELS))


@inline
def _sum_row(
    i: int, edges: Any, x: Array, width: int, added: Array, out: Array, strip: int
) -> None:
    """Passes over the row's edges once for each strip of columns, whose sums stay in registers."""
    ptr, src, weight, scale = edges
    factor, last = scale[i] if len(scale) else x.dtype.type(1), len(src) - 1
    for start in range(0, width, strip):
        c, total = min(start, width - strip), zeros(x, strip)  # The last two strips may overlap.
        if i < len(added):
            total = load(added, i * added.shape[1] + width + c, strip)
        for e in range(ptr[i], ptr[i + 1]):
            ahead = src[np.uint64(min(e + _AHEAD, last))] * x.shape[1] + c
            for offset in range(0, strip, 16):
                prefetch(x, ahead + offset)
            prefetch(x, ahead + strip - 1)
            run = load(x, src[np.uint64(e)] * x.shape[1] + c, strip)
            total = add_scaled(total, factor * weight[np.uint64(e)] if len(weight) else factor, run)
        store(out, i * out.shape[1] + c, total)


@bare_kernel
def gather_kernel(
    lo: int, hi: int, edges: Any, x: Array, width: int, added: Array, appended: Array, out: Array
) -> None:
    for i in range(lo, hi):
        prefetch_row(out, i + 2, width + appended.shape[1])
        prefetch_row(appended, i + 2, appended.shape[1])
        if width >= 64:
            _sum_row(i, edges, x, width, added, out, 64)
        elif width >= 32:
            _sum_row(i, edges, x, width, added, out, 32)
        elif width >= 8:
            _sum_row(i, edges, x, width, added, out, 8)
        else:
            _sum_row(i, edges, x, width, added, out, 1)
        for c in range(appended.shape[1]):
            out[i, np.uint64(width + c)] = appended[i, c]


def gather_sum(
    edges: Edges,
    x: Tensor,
    width: int,
    dtype: torch.dtype,
    added: Tensor | None = None,
    appended: Tensor | None = None,
) -> Tensor:
    """Row i is `scale[i] * Σ weight[e] * x[src[e], :width]`.

    The columns of `added` past `width` are added to as many rows as it has. The rows of
    `appended` are copied beside the sums.
    """
    rows = edges[0].size(0) - 1
    out = empty(rows, width + (0 if appended is None else appended.size(1)), dtype=dtype)
    gather_into(out.numpy(), edges, x, width, added, appended)
    return out


def from_column(matrix: Array, column: int) -> Array:
    """A view for kernels that starts at that column. Its rows wrap, so it has one row less."""
    if column == 0:
        return matrix[:-1]
    rows, width = matrix.shape
    return matrix.reshape(-1)[column : column + (rows - 1) * width].reshape(rows - 1, width)


def gather_arrays(
    edges: Edges, x: Tensor, width: int, added: Tensor | None, appended: Tensor | None
) -> tuple[Any, ...]:
    """What `gather_kernel` takes between its range and `out`."""
    return _arrays(edges, x), array(x), width, optional(added, x, 2), optional(appended, x, 2)


def gather_into(
    out: Array,
    edges: Edges,
    x: Tensor,
    width: int,
    added: Tensor | None = None,
    appended: Tensor | None = None,
) -> None:
    """Writes `gather_sum` into the first columns of `out`."""
    inputs = gather_arrays(edges, x, width, added, appended)
    (ptr, src, *_), *_, beside = inputs
    work = (len(src) * width + len(out) * (width + beside.shape[1])) // SIMD_LANES
    parallel(gather_kernel, len(out), work, *inputs, out, ptr=ptr)


@float_kernel
def scatter_kernel(edges: Any, grad: Array, out: Array) -> None:
    ptr, src, weight, scale = edges
    width, one = out.shape[1], grad.dtype.type(1)
    for i in range(len(ptr) - 1):
        factor = scale[i] if len(scale) else one
        for e in range(ptr[i], ptr[i + 1]):
            j, w = src[e], factor * weight[e] if len(weight) else factor
            for c in range(width):
                out[j, c] += w * grad[i, c]


def should_scatter(num_values: int) -> bool:
    """Whether `scatter_sum` beats sorting the edges by source, for that many edges × channels."""
    return num_values < _MAX_SCATTERED


def scatter_sum(edges: Edges, grad: Tensor, shape: torch.Size, own: bool) -> Tensor:
    """The gradient of `gather_sum` for an `x` of this shape; with `own`, `x` was appended too."""
    out = grad.new_zeros(shape)
    if own:
        out[: len(grad)] = grad[:, shape[1] :]
    scatter_into(out, edges, grad)
    return out


def scatter_into(out: Tensor, edges: Edges, grad: Tensor) -> None:
    """Adds the gradient of the sums to `out`."""
    scatter_kernel(_arrays(edges, grad), array(grad), out.numpy())


@kernel
def edge_factors(ptr: Array, weight: Array, mean: bool, factor: Array, sums: Array) -> None:
    """Lists each edge's factor in a weighted mean or sum, and their sum over each row."""
    for i in range(len(sums)):
        total = signed = 0.0
        for e in range(ptr[i], ptr[i + 1]):
            factor[e] = weight[e] if len(weight) else 1
            total += abs(factor[e])
        for e in range(ptr[i], ptr[i + 1]):
            factor[e] /= total if mean and total != 0 else 1
            signed += factor[e]
        sums[i] = signed


@float_kernel
def _dots(lo: int, hi: int, ptr: Array, src: Array, grad: Array, x: Array, out: Array) -> None:
    width = x.shape[1]
    for i in range(lo, hi):
        for e in range(ptr[i], ptr[i + 1]):
            _fetch_ahead(src, e, x, width)
            total, j = x.dtype.type(0), src[e]
            for c in range(width):
                total += grad[i, c] * x[j, c]
            out[e] = total


def edge_dots(ptr: Tensor, src: Tensor, grad: Tensor, x: Tensor) -> Tensor:
    """For each edge, its source's row of `x` times the start of its destination's row of `grad`."""
    out = empty(len(src), dtype=x.dtype)
    arrays = array(ptr), array(src), array(grad), array(x), out.numpy()
    parallel(_dots, len(ptr) - 1, len(src) * x.size(1) // SIMD_LANES, *arrays, ptr=arrays[0])
    return out


@float_kernel
def _max(lo: int, hi: int, edges: Any, x: Array, out: Array, winner: Array) -> None:
    ptr, src, weight, _ = edges
    width, one = x.shape[1], x.dtype.type(1)
    for i in range(lo, hi):
        start = ptr[i]
        for c in range(width):
            out[i, c] = -np.inf if start < ptr[i + 1] else 0
            winner[i, c] = 0
        for e in range(start, ptr[i + 1]):
            _fetch_ahead(src, e, x, width)
            j, w, rank = src[e], weight[e] if len(weight) else one, np.int32(e - start)
            for c in range(width):
                message, best = w * x[j, c], out[i, c]
                wins = (message > best) | (message != message)
                out[i, c] = message if wins else best
                winner[i, c] = rank if wins else winner[i, c]


def gather_max(edges: Edges, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest weighted message by channel (0 for none), and which neighbour sent it."""
    arrays, rows, width = _arrays(edges, x), edges[0].size(0) - 1, x.size(1)
    out, winner = empty(rows, width, dtype=x.dtype), empty(rows, width, dtype=torch.int32)
    work = (len(arrays[1]) + rows) * width // SIMD_LANES
    parallel(_max, rows, work, arrays, array(x), out.numpy(), winner.numpy(), ptr=arrays[0])
    return out, winner


@float_kernel
def _max_backward(
    lo: int, hi: int, edges: Any, x: Array, grad: Array, winner: Array, out: tuple[Array, Array]
) -> None:
    (ptr, src, weight, _), (grad_x, grad_weight) = edges, out
    parts, width = len(grad_weight), x.shape[1]
    for part in range(lo, hi):  # A part owns a band of channels, so no two write to one place.
        for i in range(len(ptr) - 1):
            if ptr[i] == ptr[i + 1]:
                continue
            for c in range(width * part // parts, width * (part + 1) // parts):
                e = ptr[i] + winner[i, c]
                grad_x[src[e], c] += grad[i, c] * weight[e] if len(weight) else grad[i, c]
                if grad_weight.shape[1]:
                    grad_weight[part, e] += grad[i, c] * x[src[e], c]


def gather_max_backward(
    edges: Edges, x: Tensor, grad: Tensor, winner: Tensor
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `gather_max` for `x`, and for the weights if they require one."""
    parts = max(1, min(num_threads(), x.size(1) // 16))
    wanted = edges[2] is not None and edges[2].requires_grad
    grad_x = empty(*x.shape, dtype=x.dtype).zero_()
    grad_weight = x.new_zeros(parts, len(edges[1]) if wanted else 0)
    inputs = _arrays(edges, x), array(x), array(grad), array(winner)
    parallel(_max_backward, parts, 4 * grad.numel(), *inputs, (grad_x.numpy(), grad_weight.numpy()))
    return grad_x, grad_weight.sum(0) if wanted else None
