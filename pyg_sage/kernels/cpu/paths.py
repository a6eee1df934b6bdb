"""Sums over the paths of two or three steps between nodes of an undirected graph.

A path counts as the product of the weights of its inner nodes, which are above 0.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import Array, array, kernel
from pyg_sage.kernels.threads import parallel


@kernel
def _spread(paths: Any, start: int, mass: Array, reached: Array) -> int:
    """Sums the paths by their last inner node into `mass`. Lists and counts those nodes."""
    (ptr, src, weight, steps), count = paths, 0
    for e in range(ptr[start], ptr[start + 1]):
        inner = src[e]
        first, last, value = e, e + 1, 1.0
        if steps == 3:
            first, last, value = ptr[inner], ptr[inner + 1], weight[inner]
        for f in range(first, last):
            node = src[f]
            if mass[node] == 0:
                reached[count] = node
                count += 1
            mass[node] += value
    for node in reached[:count]:
        mass[node] *= weight[node]
    return count


@kernel
def _pairs(lo: int, hi: int, paths: Any, starts: Array, ends: Array, out: Array) -> None:
    ptr, src = paths[:2]
    mass, reached, count = np.zeros(len(ptr) - 1), np.empty(len(ptr) - 1, np.int32), 0
    for i in range(lo, hi):
        if i == lo or starts[i] != starts[i - 1]:
            for node in reached[:count]:
                mass[node] = 0
            count = _spread(paths, starts[i], mass, reached)
        for k in range(ends.shape[1]):
            total = 0.0
            for e in range(ptr[ends[i, k]], ptr[ends[i, k] + 1]):
                total += mass[src[e]]
            out[i, k] = total


def path_sums(
    ptr: Tensor, src: Tensor, weight: Tensor, steps: int, starts: Tensor, ends: Tensor
) -> Tensor:
    """From each of [P] starts to its [P, K] ends. Equal starts in a row share their work."""
    out = torch.empty(ends.shape)
    paths = array(ptr), array(src), array(weight.double()), steps
    arrays = paths, array(starts.long()), array(ends.long()), out.numpy()
    parallel(_pairs, len(starts), ends.numel() * (1 + len(src) // len(ptr)), *arrays)
    return out


@kernel
def _rows(lo: int, hi: int, paths: Any, starts: Array, out: Array) -> None:
    ptr, src = paths[:2]
    mass, reached = np.zeros(len(ptr) - 1), np.empty(len(ptr) - 1, np.int32)
    for i in range(lo, hi):
        row = out[i]
        for node in reached[: _spread(paths, starts[i], mass, reached)]:
            value, mass[node] = np.float32(mass[node]), 0
            for end in src[ptr[node] : ptr[node + 1]]:
                row[np.uint32(end)] += value


def path_rows(ptr: Tensor, src: Tensor, weight: Tensor, steps: int, starts: Tensor) -> Tensor:
    """From each of [n] starts to every node."""
    out = torch.zeros(len(starts), len(ptr) - 1)
    paths = array(ptr), array(src), array(weight.double()), steps
    arrays = paths, array(starts.long()), out.numpy()
    parallel(_rows, len(starts), len(starts) * len(src), *arrays)
    return out
