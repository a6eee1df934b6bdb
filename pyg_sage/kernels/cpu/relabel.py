"""Gives the nodes of a batch their rows, in order of first appearance, on the CPU."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.neighbors import Hop
from pyg_sage.kernels.cpu.runtime import Array, array, kernel, prefetch
from pyg_sage.kernels.pool import empty_array
from pyg_sage.kernels.threads import share_out

_AHEAD = 256
NO_SEEDS = np.empty(0, np.int64)


@kernel
def _enter(seeds: Array, table: Array, base: int) -> None:
    for i in range(len(seeds) - 1, -1, -1):
        table[seeds[i]] = base + i


@kernel
def _relabel(neighbors: Array, table: Array, base: int, size: int, fresh: Array) -> int:
    count: Any = 0
    for e in range(len(neighbors)):
        prefetch(table, neighbors[np.uint64(min(e + _AHEAD, len(neighbors) - 1))])
        node = np.uint32(neighbors[e])
        row = np.int64(table[node]) - base
        is_new = row >> 63  # All ones or zero: a branch here could not be predicted.
        row += is_new & (size + count - row)
        table[node], neighbors[e], fresh[np.uint64(count)] = base + row, row, node
        count -= is_new
    return count


class RowTable:
    """A table from nodes to rows that serves one batch at a time.

    An entry counts from `base`, which moves past every batch, so no batch pays to clear it.
    """

    def __init__(self, num_nodes: int) -> None:
        self.table = np.zeros(num_nodes, np.uint32)
        self.nodes = np.empty(0, np.int64)  #: Each row's node, in the first `size` entries.
        self.base, self.size = 1, 0
        self.nodes_per_hop: list[int] = []

    def _room(self, count: int) -> Array:
        """At least `count` entries of `nodes` after those in use."""
        if self.size + count > len(self.nodes):
            old, self.nodes = self.nodes, empty_array(self.size + count, np.int64)
            self.nodes[: self.size] = old[: self.size]
        return self.nodes[self.size :]

    def start(self, seeds: Array, merge: bool) -> None:
        """Begins a batch with the seeds, or the distinct ones ascending, as its first rows.

        Edges from a repeated seed leave its first row.
        """
        self.base, self.size, self.nodes_per_hop = self.base + self.size, 0, []
        self.nodes = NO_SEEDS  # The last batch keeps its own.
        if self.base + len(seeds) + len(self.table) >= 2**32:
            self.table[:], self.base = 0, 1
        if merge:
            self.add(np.sort(seeds.astype(np.int32)))
        else:
            self._room(len(seeds))[: len(seeds)] = seeds
            _enter(seeds, self.table, self.base)
            self.size = len(seeds)
        self.first_row, self.nodes_per_hop = 0, [self.size]
        self.frontier = self.nodes[: self.size]  #: The last hop's nodes, from `first_row` on.

    def rows(self, nodes: Array) -> Array:
        """The rows of nodes that are in the batch."""
        return np.subtract(self.table[nodes], self.base, dtype=np.int64)

    def add(self, *groups: Array) -> None:
        """Replaces int32 nodes by their rows, and gives the next rows to those that are new."""
        self._room(min(sum(map(len, groups)), len(self.table) + 1))
        for nodes in groups:
            self.size += _relabel(nodes, self.table, self.base, self.size, self.nodes[self.size :])

    def advance(self) -> None:
        """Ends a hop: the nodes that it added become the frontier."""
        self.first_row += self.nodes_per_hop[-1]
        self.frontier = self.nodes[self.first_row : self.size]
        self.nodes_per_hop.append(self.size - self.first_row)

    def finish(self) -> tuple[Tensor, None]:
        """Each row's node."""
        return torch.from_numpy(self.nodes[: self.size]), None


class RowTables(dict[str, RowTable]):
    """A table for each node type."""

    def __init__(self, counts: dict[str, int]) -> None:
        super().__init__({kind: RowTable(count) for kind, count in counts.items()})

    def start(self, seeds: dict[str, Tensor], merge: bool) -> None:
        """Begins a batch, from the seeds of some of the types."""
        for kind, table in self.items():
            table.start(array(seeds[kind]) if kind in seeds else NO_SEEDS, merge)

    def rows(self, seeds: dict[str, Tensor]) -> Tensor:
        """Each seed's row among its type's, with the types one after another."""
        rows = [self[kind].rows(array(nodes)) for kind, nodes in seeds.items()]
        return torch.from_numpy(rows[0] if len(rows) == 1 else np.concatenate(rows))

    def add(self, hops: dict[Any, Hop]) -> dict[Any, Hop]:
        """Takes one hop's edges by edge type, and returns them with rows for their sources."""
        if len(hops) == 1:
            for edge_type, hop in hops.items():
                self[edge_type[0]].add(hop.sources)
        else:  # A table numbers its nodes in order, so threads share out the types.
            groups: dict[str, list[Array]] = {}
            for edge_type, hop in hops.items():
                groups.setdefault(edge_type[0], []).append(hop.sources)
            work = {kind: 3 * sum(map(len, group)) for kind, group in groups.items()}
            calls = {kind: partial(self[kind].add, *group) for kind, group in groups.items()}
            share_out(calls, work, divisible=False)
        for table in self.values():
            table.advance()
        return hops
