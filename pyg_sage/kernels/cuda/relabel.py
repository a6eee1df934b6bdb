"""The GPU's twin of `cpu.relabel`. Each hop synchronises once, to learn its true sizes."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cuda.neighbors import Hop
from pyg_sage.kernels.cuda.random import launch_over

_SLOTS = 256
_UNSEEN = 2**31 - 1


@triton.jit(do_not_specialize=["count", "bound"])
def claim_kernel(
    table: tl.tensor,
    src: tl.tensor,
    positions: tl.tensor,
    count: tl.tensor,
    drawn: tl.tensor,
    bound: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Leaves `bound` plus its first slot in the table entry of each unseen node."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = i < tl.load(count)
    node = tl.load(src + tl.load(positions + i, mask=real, other=0), mask=real, other=0)
    tl.store(drawn + i, node, mask=real)
    tl.atomic_min(table + node, (bound + i).to(tl.int32), mask=real, sem="relaxed")


@triton.jit(do_not_specialize=["count", "bound", "size"])
def mark_kernel(
    table: tl.tensor,
    drawn: tl.tensor,
    count: tl.tensor,
    labels: tl.tensor,
    is_new: tl.tensor,
    bound: tl.int64,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Copies each slot's table entry, since the next kernel writes to the table."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = i < tl.load(count)
    label = tl.load(table + tl.load(drawn + i, mask=real, other=0), mask=real, other=-1)
    tl.store(labels + i, label, mask=real)
    tl.store(is_new + i, (label == bound + i).to(tl.int64), mask=i < size)


@triton.jit(do_not_specialize=["count", "known", "bound", "size"])
def assign_kernel(
    table: tl.tensor,
    drawn: tl.tensor,
    count: tl.tensor,
    labels: tl.tensor,
    ranks: tl.tensor,
    sources: tl.tensor,
    nodes: tl.tensor,
    sizes: tl.tensor,
    known: tl.tensor,
    bound: tl.int64,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Turns labels into rows, in `sources` and in the table, and lists the new nodes."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = i < tl.load(count)
    rows = bound
    if known is not None:
        rows = tl.load(known)
    label = tl.load(labels + i, mask=real, other=-1)
    rank = tl.load(ranks + (label - bound), mask=label >= bound, other=0) - 1
    row = tl.where(label < bound, label, rows + rank)
    is_new = label == bound + i
    node = tl.load(drawn + i, mask=is_new, other=0)
    tl.store(table + node, row.to(tl.int32), mask=is_new)
    tl.store(nodes + rank, node, mask=is_new)
    tl.store(sources + i, row, mask=real)
    if tl.program_id(0) == 0:
        tl.store(sizes, tl.load(count))
        tl.store(sizes + 1, rows)
        tl.store(sizes + 2, tl.load(ranks + (size - 1)))


class RowTable:
    """Within a hop the host knows only a `bound` on the rows, and the device their number."""

    def __init__(self, num_nodes: int) -> None:
        self.num_nodes = num_nodes

    def start(self, seeds: Tensor, merge: bool) -> None:
        self.known = None  # The number of distinct seeds, which the host does not know yet.
        if merge:
            ordered = seeds.sort().values
            is_first = ordered.diff(prepend=ordered[:1] - 1) > 0
            seeds = torch.full_like(seeds, self.num_nodes)
            seeds.scatter_(0, is_first.cumsum(0) - 1, ordered)
            self.known = is_first.sum()
        self.table = seeds.new_full((self.num_nodes + 1,), _UNSEEN, dtype=torch.int32)
        if len(seeds):
            rows = torch.arange(len(seeds), dtype=torch.int32, device=seeds.device)
            self.table.scatter_reduce_(0, seeds, rows, "amin")
        self.frontier, self.first_row, self.bound = seeds, 0, len(seeds)
        self.frontiers, self.nodes_per_hop = [seeds], [len(seeds)]
        self.pending: list[tuple[Any, Hop, Tensor, Tensor]] = []

    def add(self, edge_type: Any, hop: Hop) -> None:
        """Starts the kernels. Their sizes are the edges, the rows before them and the new rows."""
        table, count, bound = self.table, hop.size, self.bound
        known = self.pending[-1][3][1:].sum() if self.pending else self.known
        size = len(hop.positions) // 2 * 2 + 2  # Never 0, and even, which keeps each row aligned.
        drawn, labels, is_new, sources, nodes = count.new_empty((5, size)).unbind()
        sizes = count.new_empty(3)
        src, positions = hop.sources, hop.positions
        launch_over(claim_kernel, size, _SLOTS, table, src, positions, count, drawn, bound)
        launch_over(mark_kernel, size, _SLOTS, table, drawn, count, labels, is_new, bound, size)
        args = table, drawn, count, labels, is_new.cumsum(0), sources, nodes, sizes, known
        launch_over(assign_kernel, size, _SLOTS, *args, bound, size)
        self.pending.append((edge_type, Hop(sources, hop.targets, positions, count), nodes, sizes))
        self.bound += size

    def unknown(self) -> list[Tensor]:
        """The sizes that `advance` needs the host to know."""
        if self.pending or self.known is None:
            return [sizes for *_, sizes in self.pending]
        return [self.known.expand(3)]

    def advance(self, sizes: list[list[int]], hops: dict[Any, Hop]) -> None:
        """Ends a hop: cuts its edges, into `hops`, and its new nodes to their true sizes."""
        if self.known is not None:
            rows, self.known = sizes[0][1], None
            self.frontiers, self.nodes_per_hop = [self.frontier[:rows]], [rows]
        fresh = []
        for (edge_type, hop, nodes, _), (edges, _, count) in zip(self.pending, sizes, strict=False):
            cut = hop.sources[:edges], hop.targets[:edges], hop.positions[:edges]
            hops[edge_type] = Hop(*cut, hop.size)
            fresh.append(nodes[:count])
        self.frontier = fresh[0] if len(fresh) == 1 else torch.cat(fresh or [self.frontier[:0]])
        self.first_row += self.nodes_per_hop[-1]
        self.frontiers.append(self.frontier)
        self.nodes_per_hop.append(len(self.frontier))
        self.pending, self.bound = [], self.first_row + len(self.frontier)

    def finish(self) -> tuple[Tensor, None]:
        nodes = torch.cat(self.frontiers)
        del self.table, self.frontiers, self.frontier
        return nodes, None


class RowTables(dict[str, RowTable]):
    def __init__(self, counts: dict[str, int]) -> None:
        super().__init__({kind: RowTable(count) for kind, count in counts.items()})

    def start(self, seeds: dict[str, Tensor], merge: bool) -> None:
        for kind, table in self.items():
            if kind in seeds:
                table.start(seeds[kind], merge)
            else:
                table.start(next(iter(seeds.values()))[:0], False)

    def rows(self, seeds: dict[str, Tensor]) -> Tensor:
        rows = [self[kind].table[nodes].long() for kind, nodes in seeds.items()]
        return rows[0] if len(rows) == 1 else torch.cat(rows)

    def add(self, hops: dict[Any, Hop]) -> dict[Any, Hop]:
        for edge_type, hop in hops.items():
            self[edge_type[0]].add(edge_type, hop)
        unknown = [table.unknown() for table in self.values()]
        flat = [sizes for own in unknown for sizes in own]
        values = (
            [flat[0].tolist()] if len(flat) == 1 else torch.stack(flat).tolist() if flat else []
        )
        for table, own in zip(self.values(), unknown, strict=True):
            table.advance(values[: len(own)], hops)
            values = values[len(own) :]
        return hops
