"""Uniform random walks along in-edges, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.random import stream, uniform
from pyg_sage.kernels.cpu.runtime import Array, array, kernel, prefetch
from pyg_sage.kernels.pool import empty
from pyg_sage.kernels.threads import parallel

_TOGETHER = 64  # Walks that advance in step, so that their cache misses overlap.


@kernel
def _walk(lo: int, hi: int, ptr: Array, src: Array, per_node: int, key: int, out: Array) -> None:
    edges = np.empty(_TOGETHER, np.int64)
    for first in range(lo, hi, _TOGETHER):
        last = min(first + _TOGETHER, hi)
        for step in range(out.shape[1]):
            for walk in range(first, last):
                node, edge = out[walk, step - 1] if step else walk // per_node, -1
                if node >= 0 and ptr[node + 1] > ptr[node]:
                    degree = ptr[node + 1] - ptr[node]
                    edge = ptr[node] + np.int64(uniform(stream(key, walk), step) * degree)
                    prefetch(src, edge)
                edges[walk - first] = edge
            for walk in range(first, last):
                edge = edges[walk - first]
                out[walk, step] = src[edge] if edge >= 0 else -1
                prefetch(ptr, out[walk, step])


@kernel
def _pairs(visited: Array, per_node: int, out: Array) -> int:
    """Counts the pairs, and lists them if `out` has room."""
    count = 0
    for walk in range(len(visited)):
        start = walk // per_node
        for step in range(visited.shape[1]):
            node = visited[walk, step]
            if node >= 0 and node != start:
                if count < out.shape[1]:
                    out[0, count], out[1, count] = start, node
                count += 1
    return count


def walk_pairs(ptr: Tensor, src: Tensor, per_node: int, length: int, key: int) -> Tensor:
    """Pairs each walk's start with the other nodes that it visits, as int64 [2, P]."""
    visited = empty((len(ptr) - 1) * per_node, length, dtype=torch.int32).numpy()
    parallel(_walk, len(visited), 20 * visited.size, array(ptr), array(src), per_node, key, visited)
    out = empty(2, _pairs(visited, per_node, np.empty((2, 0), np.int64)), dtype=torch.int64)
    _pairs(visited, per_node, out.numpy())
    return out
