"""Gives the nodes of a batch their rows, in order of first appearance, on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.neighbors import Hop
from pyg_sage.kernels.cpu.runtime import Array, array, kernel, mix64, prefetch
from pyg_sage.kernels.pool import empty_array

_AHEAD = 256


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
            old, self.nodes = self.nodes, np.empty((self.size + count) * 9 // 8, np.int64)
            self.nodes[: self.size] = old[: self.size]
        return self.nodes[self.size :]

    def start(self, seeds: Tensor, merge: bool) -> Array:
        """Begins a batch, and returns its first rows: the seeds, or the distinct ones ascending.

        Edges from a repeated seed leave its first row.
        """
        self.base, self.size, self.nodes_per_hop = self.base + self.size, 0, []
        if self.base + seeds.numel() + len(self.table) >= 2**32:
            self.table[:], self.base = 0, 1
        if merge:
            return self._add(np.sort(array(seeds).astype(np.int32)))
        nodes = array(seeds)
        self._room(len(nodes))[: len(nodes)] = nodes
        _enter(nodes, self.table, self.base)
        self.size, self.nodes_per_hop = len(nodes), [len(nodes)]
        return nodes

    def rows(self, nodes: Tensor) -> Tensor:
        """The rows of nodes that are in the batch."""
        return torch.from_numpy(np.subtract(self.table[array(nodes)], self.base, dtype=np.int64))

    def add(self, hop: Hop) -> tuple[Hop, Array]:
        """The hop with rows for sources, and the nodes that are new."""
        return hop, self._add(hop.sources)

    def _add(self, nodes: Array) -> Array:
        fresh = self._room(min(len(nodes), len(self.table) + 1))
        count = _relabel(nodes, self.table, self.base, self.size, fresh)
        self.size += count
        self.nodes_per_hop.append(count)
        return fresh[:count]

    def finish(self) -> tuple[Tensor, None]:
        """Each row's node."""
        nodes = empty_array(self.size, np.int64)
        nodes[:] = self.nodes[: self.size]
        return torch.from_numpy(nodes), None


@kernel
def _relabel_trees(offsets: Array, neighbors: Array, keys: Array, size: int, slots: Array) -> int:
    mask, rows = len(slots) - 1, len(offsets) - 1
    for row in range(size):
        slot = np.int64(mix64(np.uint64(keys[row]))) & mask
        while slots[slot] and keys[slots[slot] - 1] != keys[row]:
            slot = (slot + 1) & mask
        slots[slot] = row + 1
    first = size - rows
    for i in range(rows):
        tree = keys[first + i] >> 32 << 32
        for e in range(offsets[i], offsets[i + 1]):
            ahead = tree | neighbors[min(e + _AHEAD // 8, len(neighbors) - 1)]
            prefetch(slots, np.int64(mix64(np.uint64(ahead))) & mask)
            key = tree | neighbors[e]
            slot = np.int64(mix64(np.uint64(key))) & mask
            while slots[slot] and keys[slots[slot] - 1] != key:
                slot = (slot + 1) & mask
            if not slots[slot]:
                keys[size] = key
                size += 1
                slots[slot] = size
            neighbors[e] = slots[slot] - 1
    return size


class TreeTable:
    """Like `RowTable`, but each seed grows a tree of its own, with its own copies of nodes."""

    def start(self, seeds: Tensor, merge: bool) -> Array:
        self.keys, self.nodes_per_hop = np.arange(len(seeds)) << 32 | array(seeds), [len(seeds)]
        return array(seeds)

    def rows(self, seeds: Tensor) -> Tensor:
        return torch.from_numpy(np.arange(len(seeds)))  # Trees are never merged.

    def add(self, hop: Hop) -> tuple[Hop, Array]:
        size = len(self.keys)
        keys = np.empty(size + len(hop.sources), np.int64)
        keys[:size] = self.keys
        slots = np.zeros(1 << (2 * len(keys)).bit_length(), np.int32)
        self.keys = keys[: _relabel_trees(hop.offsets, hop.sources, keys, size, slots)]
        self.nodes_per_hop.append(len(self.keys) - size)
        return hop, self.keys[size:] & 0xFFFFFFFF

    def finish(self) -> tuple[Tensor, Tensor]:
        """Each row's node, and the seed that it belongs to."""
        nodes = np.bitwise_and(self.keys, 0xFFFFFFFF, out=empty_array(len(self.keys), np.int64))
        return torch.from_numpy(nodes), torch.from_numpy(self.keys >> 32)
