"""Draws a batch into tensors whose shapes the host knows beforehand, so with no synchronisation.

The real rows and edges come first, and are those that `neighbors` and `relabel` give for the key.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cuda.neighbors import picks
from pyg_sage.kernels.cuda.random import launch_over, stream
from pyg_sage.kernels.cuda.runtime import power_of_2

_SLOTS = 256
_UNSEEN = 2**31 - 1
_FIRST_LABEL = tl.constexpr(2**30)  # A table holds a seed's row, or this plus a node's first edge.


@triton.jit
def _frontier(
    ptr: tl.tensor, nodes: tl.tensor, bounds: tl.tensor, i: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The frontier's `i`-th rows, which of them exist, and their first edges and degrees."""
    row = tl.load(bounds) + i
    real = row < tl.load(bounds + 1)
    node = tl.load(nodes + row, mask=real, other=0)
    first = tl.load(ptr + node, mask=real, other=0)
    return row, real, first, tl.load(ptr + node + 1, mask=real, other=0) - first


@triton.jit(do_not_specialize=["bounds", "size"])
def count_kernel(
    ptr: tl.tensor,
    nodes: tl.tensor,
    bounds: tl.tensor,
    counts: tl.tensor,
    size: tl.int64,
    FANOUT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    _, _, _, degree = _frontier(ptr, nodes, bounds, i)
    tl.store(counts + i, tl.minimum(degree, FANOUT), mask=i < size)


@triton.jit(do_not_specialize=["bounds", "spans", "key", "size"])
def draw_kernel(
    ptr: tl.tensor,
    src: tl.tensor,
    nodes: tl.tensor,
    bounds: tl.tensor,
    spans: tl.tensor,
    stops: tl.tensor,
    key: tl.tensor,
    row_ptr: tl.tensor,
    drawn: tl.tensor,
    table: tl.tensor,
    size: tl.int64,
    FANOUT: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Appends the hop's edges. With a `table`, each node's first edge claims it there."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    lane = tl.arange(0, LANES).to(tl.int64)[None, :]
    row, real, first, degree = _frontier(ptr, nodes, bounds, i)
    pick, count = picks(stream(tl.load(key), row), degree, lane, FANOUT, False)
    stop = tl.load(spans) + tl.load(stops + i, mask=real, other=0)
    tl.store(row_ptr + row + 1, stop, mask=real)
    edge = stop - count + lane
    node = tl.load(src + first + pick, mask=lane < count, other=0)
    tl.store(drawn + edge, node, mask=lane < count)
    if table is not None:
        label = (edge + _FIRST_LABEL).to(tl.int32)
        tl.atomic_min(table + node, label, mask=lane < count, sem="relaxed")
    if tl.program_id(0) == 0:
        tl.store(spans + 1, tl.load(spans) + tl.load(stops + (size - 1)))


@triton.jit
def _claims(
    table: tl.tensor, drawn: tl.tensor, spans: tl.tensor, i: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The hop's `i`-th edges, which of them exist, their nodes, and the edges that claimed those.

    A seed has no such edge, and gets its row less `_FIRST_LABEL`.
    """
    edge = tl.load(spans) + i
    real = edge < tl.load(spans + 1)
    node = tl.load(drawn + edge, mask=real, other=0)
    return edge, real, node, tl.load(table + node, mask=real, other=0) - _FIRST_LABEL


@triton.jit(do_not_specialize=["spans", "size"])
def mark_kernel(
    table: tl.tensor,
    drawn: tl.tensor,
    spans: tl.tensor,
    is_new: tl.tensor,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    edge, _, _, claim = _claims(table, drawn, spans, i)
    tl.store(is_new + i, (claim == edge).to(tl.int64), mask=i < size)


@triton.jit(do_not_specialize=["spans", "bounds", "size"])
def assign_kernel(
    table: tl.tensor,
    drawn: tl.tensor,
    spans: tl.tensor,
    ranks: tl.tensor,
    bounds: tl.tensor,
    nodes: tl.tensor,
    sources: tl.tensor,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Appends the new nodes, and gives each edge its source's row."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    edge, real, node, claim = _claims(table, drawn, spans, i)
    start, rows = tl.load(spans), tl.load(bounds + 1)
    fresh = rows + tl.load(ranks + (claim - start), mask=claim >= start, other=0) - 1
    earlier = tl.load(sources + claim, mask=(claim >= 0) & (claim < start), other=0)
    row = tl.where(claim < 0, claim + _FIRST_LABEL, tl.where(claim < start, earlier, fresh))
    tl.store(sources + edge, row.to(tl.int32), mask=real)
    tl.store(nodes + row, node.to(tl.int64), mask=claim == edge)
    if tl.program_id(0) == 0:
        tl.store(bounds + 2, rows + tl.load(ranks + (size - 1)))


class PaddedSample(NamedTuple):
    nodes: Tensor  #: Padded with node 0.
    ptr: Tensor  #: [hops, rows + 1]: the row pointers of the edges up to each hop.
    sources: Tensor  #: Each edge's source as a row. Padding is not initialised.
    drawn: Tensor  #: The same as a node of the graph.
    rows: Tensor  #: The number of seeds, and of the real rows after each relabelled hop.


def sample(
    ptr: Tensor,
    src: Tensor,
    seeds: Tensor,
    key: Tensor,
    fanouts: Sequence[int],
    rows: Sequence[int],
    edges: Sequence[int],
) -> PaddedSample:
    """Draws uniformly, without replacement.

    `edges` bounds the edges up to each hop. `rows` bounds the rows before each hop and, if the last
    hop is to be relabelled too, after it.
    """
    hops, count = len(fanouts), len(seeds)
    nodes = torch.nn.functional.pad(seeds, (0, rows[-1] - count))
    # Hop h expands the rows from bounds[h] to bounds[h + 1], and its edges lie likewise in spans.
    bounds, spans = seeds.new_zeros(2, hops + 2)
    bounds[1:2].fill_(count)
    row_ptr = seeds.new_full((rows[hops - 1] + 1,), _UNSEEN)
    row_ptr[:1].zero_()
    drawn, sources = (src.new_empty(edges[-1]) for _ in range(2))
    table = src.new_full((len(ptr) - 1,), _UNSEEN)
    table.scatter_reduce_(0, seeds, torch.arange(count, dtype=src.dtype, device=src.device), "amin")
    for hop, fanout in enumerate(fanouts):
        if fanout == 0:  # Only the last may be.
            spans[hop + 1] = spans[hop]
            break
        here, span, relabels = bounds[hop:], spans[hop:], hop + 1 < len(rows)
        size, lanes = min(count, rows[hop]), max(2, power_of_2(fanout))
        counts = seeds.new_empty(size)
        launch_over(count_kernel, size, _SLOTS, ptr, nodes, here, counts, size, fanout)
        args = ptr, src, nodes, here, span, counts.cumsum(0), key, row_ptr, drawn
        args += (table if relabels else None,)  # type: ignore[assignment]
        launch_over(draw_kernel, size, _SLOTS // lanes, *args, size, fanout, lanes)
        count = min(size * fanout, edges[hop])
        if relabels:
            is_new = seeds.new_empty(count)
            launch_over(mark_kernel, count, _SLOTS, table, drawn, span, is_new, count)
            args = table, drawn, span, is_new.cumsum(0), here, nodes, sources  # type: ignore[assignment]
            launch_over(assign_kernel, count, _SLOTS, *args, count)
    row_ptr = torch.minimum(row_ptr, spans[1 : hops + 1, None])
    return PaddedSample(nodes, row_ptr, sources, drawn, bounds[1 : len(rows) + 1])
