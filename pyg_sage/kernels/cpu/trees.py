"""Like `relabel`, but each seed grows a tree of its own, with its own copies of nodes.

Trees are taken one at a time, so that a hash table of one tree's nodes stays in the cache, and
threads can share the trees out.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.neighbors import Hop
from pyg_sage.kernels.cpu.relabel import NO_SEEDS
from pyg_sage.kernels.cpu.runtime import Array, array, inline, kernel
from pyg_sage.kernels.pool import empty_array
from pyg_sage.kernels.threads import parallel, share_out

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _group(trees: Array, ptr: Array, order: Array) -> None:
    """Lists the positions of each tree's entries. `ptr` comes as zeros, with two to spare."""
    for tree in trees:
        ptr[tree + 2] += 1
    for tree in range(2, len(ptr)):
        ptr[tree] += ptr[tree - 1]
    for i, tree in enumerate(trees):
        order[ptr[tree + 1]] = i
        ptr[tree + 1] += 1


@inline
def _enter(slots: Array, bits: int, node: int, label: int) -> int:
    """The label that `node` first came with. A slot holds both, or is negative."""
    slot = (np.uint64(node) * _GOLDEN) >> np.uint64(64 - bits)
    entry = slots[slot]
    while (entry >= 0) & (entry >> 32 != node):
        slot = (slot + np.uint64(1)) & np.uint64((1 << bits) - 1)
        entry = slots[slot]
    entry = entry if entry >= 0 else node << 32 | label
    slots[slot] = entry
    return entry & 0xFFFFFFFF


@kernel
def _label(lo: int, hi: int, known: tuple, drawn: tuple, sources: Array, labels: Array) -> None:
    """Gives each edge its source's row, or for a new source `size` plus its first edge."""
    (row_ptr, rows, nodes), (target_ptr, targets, offsets) = known, drawn
    size, slots = len(rows), np.empty(0, np.int64)
    for tree in range(lo, hi):
        own, count = targets[target_ptr[tree] : target_ptr[tree + 1]], 0
        for i in own:
            count += offsets[i + 1] - offsets[i]
        if count == 0:
            continue
        count += row_ptr[tree + 1] - row_ptr[tree]
        bits = 3
        while 1 << bits < count * (8 if count < 512 else 2):  # Few collisions, while it is small.
            bits += 1
        if len(slots) < 1 << bits:
            slots = np.empty(1 << bits, np.int64)
        slots[: 1 << bits] = -1
        for row in rows[row_ptr[tree] : row_ptr[tree + 1]]:
            _enter(slots, bits, nodes[row], row)
        for i in own:
            for e in range(offsets[i], offsets[i + 1]):
                labels[np.uint64(e)] = _enter(
                    slots, bits, np.int64(sources[np.uint64(e)]), size + e
                )


@kernel
def _number(
    offsets: Array, owners: Array, sources: Array, labels: Array, size: int, out: Array
) -> int:
    """Turns labels into rows, in `sources`, and lists the new rows' nodes and trees in `out`."""
    end = size
    for i in range(len(owners)):
        for e in range(offsets[i], offsets[i + 1]):
            label, at = int(np.int64(labels[np.uint64(e)])), np.uint64(end)
            out[0, at], out[1, at] = sources[np.uint64(e)], owners[i]
            sources[np.uint64(e)] = end  # A first edge now finds this, as later ones will.
            earlier = sources[np.uint64(max(label - size, 0))]
            sources[np.uint64(e)] = label if label < size else earlier
            end += label == size + e
    return end


@kernel
def _prepare(known: Array, owners: Array, num_trees: int, out: Array) -> None:
    """Groups the rows so far, and the hop's destinations, by tree. `out` has the four results."""
    step = num_trees + 2
    out[: 2 * step] = 0
    _group(known, out[:step], out[2 * step : 2 * step + len(known)])
    _group(owners, out[step : 2 * step], out[2 * step + len(known) :])


class TreeTable:
    """The rows of one node type: each is a node in one tree."""

    def __init__(self, seeds: Array, first_tree: int) -> None:
        self.rows = np.empty((2, len(seeds)), np.int64)  #: Nodes and trees, and room to spare.
        self.rows[0], self.rows[1] = seeds, np.arange(first_tree, first_tree + len(seeds))
        self.size, self.first_row, self.nodes_per_hop = len(seeds), 0, [len(seeds)]
        self.frontier, self.frontier_trees = self.rows[0], self.rows[1]

    def add(self, offsets: Array, owners: Array, sources: Array, num_trees: int) -> None:
        """Replaces by rows the `sources` of edges whose destinations are in the trees `owners`."""
        size, count, step = self.size, len(sources), num_trees + 2
        old, self.rows = self.rows, empty_array(2 * (size + count), np.int64).reshape(2, -1)
        self.rows[:, :size] = old[:, :size]
        groups, labels = (
            np.empty(2 * step + size + len(owners), np.int64),
            empty_array(count, np.uint32),
        )
        _prepare(old[1, :size], owners, num_trees, groups)
        known = groups[:step], groups[2 * step : 2 * step + size], old[0]
        drawn = groups[step : 2 * step], groups[2 * step + size :], offsets
        parallel(_label, num_trees, 8 * count, known, drawn, sources, labels)
        self.size = _number(offsets, owners, sources, labels, size, self.rows)

    def advance(self) -> None:
        self.first_row += self.nodes_per_hop[-1]
        hop = slice(self.first_row, self.size)
        self.frontier, self.frontier_trees = self.rows[0, hop], self.rows[1, hop]
        self.nodes_per_hop.append(self.size - self.first_row)

    def finish(self) -> tuple[Tensor, Tensor]:
        """Each row's node, and the seed that it belongs to."""
        rows = self.rows[:, : self.size]
        if 2 * self.size < self.rows.shape[1]:  # The batch would keep all that room alive.
            rows = rows.copy()
        return torch.from_numpy(rows[0]), torch.from_numpy(rows[1])


class TreeTables(dict[str, TreeTable]):
    """As `RowTables`, for one batch. Trees are numbered as the seeds come, and are never merged."""

    def __init__(self, counts: dict[str, int]) -> None:
        self.types, self.num_trees = counts.keys(), 0

    def start(self, seeds: dict[str, Tensor], merge: bool) -> None:
        tables = {}
        for kind, nodes in seeds.items():
            tables[kind] = TreeTable(array(nodes), self.num_trees)
            self.num_trees += nodes.numel()
        for kind in self.types:
            self[kind] = tables.get(kind) or TreeTable(NO_SEEDS, 0)

    def rows(self, seeds: dict[str, Tensor]) -> Tensor:
        return torch.from_numpy(np.concatenate([np.arange(len(ids)) for ids in seeds.values()]))

    def add(self, hops: dict[Any, Hop]) -> dict[Any, Hop]:
        groups: dict[str, list[tuple[Hop, Array]]] = {}
        for (src, _, dst), hop in hops.items():
            groups.setdefault(src, []).append((hop, self[dst].frontier_trees))
        work = {kind: 10 * sum(len(hop.ids) for hop, _ in group) for kind, group in groups.items()}
        calls = {kind: partial(self._add_together, self[kind], groups[kind]) for kind in groups}
        # Only half of a table's work divides among threads, so they take whole tables if they can.
        share_out(calls, work, divisible=4 * max(work.values(), default=0) > 3 * sum(work.values()))
        for table in self.values():
            table.advance()
        return hops

    def _add_together(self, table: TreeTable, group: list[tuple[Hop, Array]]) -> None:
        """One after another, each edge type would enter the nodes of those before it again."""
        if len(group) == 1:
            ((hop, owners),) = group
            table.add(hop.offsets, owners, hop.sources, self.num_trees)
            return
        starts, offsets = [0], []
        for hop, _ in group:
            offsets.append(hop.offsets[:-1] + starts[-1])
            starts.append(starts[-1] + len(hop.sources))
        sources = empty_array(starts[-1], np.int32)
        np.concatenate([hop.sources for hop, _ in group], out=sources)
        owners = np.concatenate([owners for _, owners in group])
        table.add(np.concatenate([*offsets, starts[-1:]]), owners, sources, self.num_trees)
        for (hop, _), start in zip(group, starts, strict=False):
            hop.sources[:] = sources[start : start + len(hop.sources)]
