"""One pass over a graph's edges that hashes them and counts its loops."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import Array, array, kernel, mix64
from pyg_sage.kernels.threads import parallel


class EdgeStats(NamedTuple):
    """The hashes are sums over edges, so they do not depend on the edges' order."""

    edge_hash: int
    reverse_hash: int
    loops: int

    @property
    def symmetric(self) -> bool:
        """Whether every edge has a reverse of its own."""
        return self.edge_hash == self.reverse_hash


@kernel
def _edge_stats(lo: int, hi: int, ptr: Array, src: Array) -> tuple[np.uint64, np.uint64, int]:
    forwards, backwards, loops, half = np.uint64(0), np.uint64(0), 0, np.uint64(32)
    for i in range(lo, hi):
        for j in src[ptr[i] : ptr[i + 1]]:
            forwards += mix64(np.uint64(i) << half | np.uint64(j))
            backwards += mix64(np.uint64(j) << half | np.uint64(i))
            loops += i == j
    return forwards, backwards, loops


def edge_stats(ptr: Tensor, src: Tensor) -> EdgeStats:
    parts = parallel(_edge_stats, len(ptr) - 1, 4 * len(src), array(ptr.cpu()), array(src.cpu()))
    return EdgeStats(*(sum(column) % 2**64 for column in zip(*parts, strict=True)))
