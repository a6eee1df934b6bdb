"""Gives the nodes of a batch their rows, in order of first appearance, on the CPU."""

from typing import Any

import numpy as np

from pyg_sage.kernels.cpu.neighbors import Block, resolve
from pyg_sage.kernels.cpu.runtime import Array, kernel, mix64, prefetch
from pyg_sage.kernels.threads import parallel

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


@kernel
def _among(
    lo: int,
    hi: int,
    nodes: Array,
    ptr: Array,
    src: Array,
    member: Array,
    offsets: Array,
    positions: Array,
) -> None:
    """Counts each node's edges from members; given room for their positions, lists them."""
    for i in range(lo, hi):
        prefetch(ptr, nodes[min(i + 8, hi - 1)])
        prefetch(src, ptr[nodes[min(i + 4, hi - 1)]])
        start = ptr[nodes[i]]
        sources = src[start : ptr[nodes[i] + 1]]
        if len(positions):
            at, e = offsets[i], 0
            while at < offsets[i + 1]:
                positions[at] = start + e
                at += member[np.uint32(sources[e])]
                e += 1
        else:
            count = 0
            for node in sources:
                count += member[np.uint32(node)]
            offsets[i + 1] = count


def _with_room(values: Array, used: int, room: int) -> Array:
    """An array with the first `used` values, and at least `room` entries after them."""
    if used + room <= len(values):
        return values
    grown = np.empty((used + room) * 9 // 8, values.dtype)
    grown[:used] = values[:used]
    return grown


class Labels:
    """A table from nodes to rows that serves one batch at a time.

    An entry counts from `base`, which moves past every batch, so no batch pays to clear it.
    """

    def __init__(self, num_nodes: int) -> None:
        self.table = np.zeros(num_nodes, np.uint32)
        self.nodes = np.empty(0, np.int64)  #: Each row's node, in the first `size` entries.
        self.base, self.size = 1, 0

    def start(self, seeds: Array) -> None:
        """Begins a batch. Every seed has a row, and edges from a repeated one leave its first."""
        self.base, self.size = self.base + self.size, 0
        self.nodes = _with_room(self.nodes, 0, len(seeds))
        self.nodes[: len(seeds)], self.size = seeds, len(seeds)
        if self.base + len(seeds) + len(self.table) >= 2**32:
            self.table[:], self.base = 0, 1
        _enter(seeds, self.table, self.base)

    def rows(self, nodes: Array) -> Array:
        """The rows of nodes that are in the batch."""
        return np.subtract(self.table[nodes], self.base, dtype=np.int64)

    def add(self, block: Block) -> Array:
        """Turns the block's neighbours into rows, in place; returns the nodes that are new."""
        room = min(len(block.neighbors), len(self.table) + 1)
        self.nodes = _with_room(self.nodes, self.size, room)
        fresh = self.nodes[self.size :]
        count = _relabel(block.neighbors, self.table, self.base, self.size, fresh)
        self.size += count
        return fresh[:count]

    def induced(self, nodes: Array, ptr: Array, src: Array, edge_id: Array) -> Block:
        """Every edge among the batch's nodes, already relabelled."""
        member = np.zeros(len(self.table), np.uint8)
        member[nodes] = 1
        offsets = np.zeros(len(nodes) + 1, np.int64)
        scan = _among, len(nodes), 100 * len(nodes), nodes, ptr, src, member, offsets
        parallel(*scan, np.empty(0, np.int64))
        edges = np.empty(offsets.cumsum(out=offsets)[-1], np.int64)
        if len(edges):
            parallel(*scan, edges)
        block = resolve(Block(offsets, np.empty(len(edges), np.int32), edges), src, edge_id)
        self.add(block)
        return block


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


class TreeLabels:
    """Like `Labels`, but each seed grows a tree of its own, with its own copies of nodes."""

    def start(self, seeds: Array) -> None:
        """Begins a batch."""
        self.keys = np.arange(len(seeds)) << 32 | seeds

    def add(self, block: Block) -> Array:
        """Turns the block's neighbours into rows, in place; returns the nodes that are new."""
        size = len(self.keys)
        keys = np.empty(size + len(block.neighbors), np.int64)
        keys[:size] = self.keys
        slots = np.zeros(1 << (2 * len(keys)).bit_length(), np.int32)
        self.keys = keys[: _relabel_trees(block.offsets, block.neighbors, keys, size, slots)]
        return self.keys[size:] & 0xFFFFFFFF

    def trees(self) -> Array:
        """The seed that each row belongs to."""
        return self.keys >> 32
