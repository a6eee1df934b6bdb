"""Looks pairs of nodes up in a graph whose rows are sorted."""

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import Array, array, inline, kernel, prefetch
from pyg_sage.kernels.threads import parallel

_AHEAD = 8
_SEARCH_STEPS = 16  # Roughly what a binary search costs, in entries scanned.


@inline
def bisect(values: Array, value: int, lo: int, hi: int) -> int:
    """In a kernel: the first position in `lo:hi` whose entry is at least `value`, else `hi`."""
    while lo < hi:
        middle = (lo + hi) >> 1
        below = values[middle] < value
        lo, hi = (middle + 1 if below else lo), (hi if below else middle)
    return lo


@kernel
def _find(lo: int, hi: int, ptr: Array, src: Array, u: Array, v: Array, out: Array) -> None:
    for i in range(lo, hi):
        prefetch(ptr, v[min(i + 2 * _AHEAD, hi - 1)])
        ahead = v[min(i + _AHEAD, hi - 1)]
        for quarter in range(1, 4):
            prefetch(src, ptr[ahead] + (ptr[ahead + 1] - ptr[ahead]) * quarter // 4)
        end = ptr[v[i] + 1]
        start = stop = bisect(src, u[i], ptr[v[i]], end)
        while stop < end and src[stop] == u[i]:
            stop += 1
        out[0, i], out[1, i] = start, stop


def find(ptr: Tensor, src: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """Where the edges u[i]→v[i] start and stop in `src`, as [2, n]; equal if there are none."""
    out = np.empty((2, u.numel()), np.int64)
    parallel(_find, u.numel(), 100 * out.size, *map(array, (ptr, src, u, v)), out)
    return torch.from_numpy(out)


@kernel
def _clear_edges(
    lo: int, hi: int, ptr: Array, src: Array, u: Array, rows: Array, v: Array, mask: Array
) -> None:
    bits = 64
    while bits < 16 * len(u):
        bits *= 2
    maybe = np.zeros(bits, np.bool_)  # Turns most neighbours away before any search.
    for node in u:
        maybe[node & (bits - 1)] = True
    for j in range(lo, hi):
        prefetch(src, ptr[v[min(j + 2, hi - 1)]])
        start, end = ptr[v[j]], ptr[v[j] + 1]
        if end - start > _SEARCH_STEPS * len(u):
            for i in range(len(u)):
                start = bisect(src, u[i], start, end)
                if start < end and src[start] == u[i]:
                    mask[rows[i], j] = False
            continue
        for node in src[start:end]:
            if maybe[node & (bits - 1)]:
                i = bisect(u, node, 0, len(u))
                while i < len(u) and u[i] == node:
                    mask[rows[i], j] = False
                    i += 1


def non_edges(graphs: list[tuple[Tensor, Tensor]], u: Tensor, v: Tensor, one_type: bool) -> Tensor:
    """The mask [i, j] of the u[i]→v[j] that are no self pair, nor an edge of any `(ptr, src)`.

    Equal ids are a self pair only with `one_type`.
    """
    sources, targets = array(u), array(v)
    mask = sources.astype(np.int32)[:, None] != targets.astype(np.int32)
    if not one_type:
        mask[:] = True
    rows = sources.argsort()
    for ptr, src in graphs:
        arrays = array(ptr), array(src), sources[rows], rows, targets, mask
        parallel(_clear_edges, len(targets), 400 * len(targets), *arrays)
    return torch.from_numpy(mask)
