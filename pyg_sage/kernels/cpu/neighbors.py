"""Draws the in-edges of one hop's nodes on the CPU.

Draws are made among the visible edges, numbered as if the hidden ones were not in the graph.
Unsigned indices spare the hot loops Numba's handling of negative ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.random import stream, uniform
from pyg_sage.kernels.cpu.runtime import Array, array, inline, kernel, prefetch
from pyg_sage.kernels.cpu.search import bisect, find
from pyg_sage.kernels.pool import empty_array
from pyg_sage.kernels.threads import parallel

_AHEAD = 128
_GROUP = 32
_LANES = 16


class Gaps(NamedTuple):
    """Runs of hidden edges, in order. No run crosses from one node's edges to the next's."""

    start: Any  #: Each run's position in the graph.
    visible: Any  #: The number of visible edges before it.
    hidden: Any  #: The number of hidden edges before it, and last, their total.


class Hop(NamedTuple):
    """Edges into consecutive rows of a batch: the i-th row's are `offsets[i] : offsets[i + 1]`."""

    offsets: Array
    sources: Array  #: int32 nodes, which a table's `add` turns into rows.
    ids: Array  #: Edge ids, as int32 where they and the edges' positions fit.


class Past(NamedTuple):
    """Limits each node to the edges up to the time of the seed whose subgraph it is in."""

    trees: Array  #: Each node's seed.
    until: Array  #: Each seed's time.
    time: Tensor | None  #: Each edge's, ascending within a row. None sets no limit.
    latest: bool  #: Whether only as many of the latest edges as the fan-out may be drawn.


_NONE = np.empty(0, np.int64)
_NO_GAPS = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(1, np.int64)
_NO_IDS = np.empty(0, np.int32)


@kernel
def _merge_runs(start: Array, stop: Array, hidden: Array) -> None:
    end = hidden[0] = 0
    for i in range(len(start)):
        start[i], end = max(start[i], end), stop[i]  # A repeat becomes an empty run.
        hidden[i + 1] = hidden[i] + end - start[i]
        stop[i] = start[i] - hidden[i]


@kernel
def _plan(fanout: int, replace: bool, latest: bool, gaps: tuple, out: Array) -> int:
    """Turns each node's span into its first visible edge, its visible degree and its offset.

    Returns the hop's size. The degrees end with the largest of them.
    """
    (start, _, hidden), first, degree, offsets = gaps, out[0], out[1], out[2]
    total = largest = 0
    for i in range(len(first) - 1):
        lo, hi = first[i], degree[i]
        if len(start):
            lo -= hidden[bisect(start, lo, 0, len(start))]
            hi -= hidden[bisect(start, hi, 0, len(start))]
        if latest:
            lo = max(lo, hi - fanout)
        first[i], degree[i], offsets[i] = lo, hi - lo, total
        takes_all = fanout < 0 or hi == lo or (hi - lo < fanout and not replace)
        total += hi - lo if takes_all else fanout
        largest = max(largest, hi - lo)
    degree[-1], offsets[-1] = largest, total
    return total


@kernel
def _spans(lo: int, hi: int, nodes: Array, ptr: Array, out: Array) -> None:
    """Lists where each node's edges start and stop."""
    for i in range(lo, hi):
        prefetch(ptr, nodes[min(i + _AHEAD, hi - 1)])
        out[0, i], out[1, i] = ptr[np.uint64(nodes[i])], ptr[np.uint64(nodes[i] + 1)]


@kernel
def _spans_until(lo: int, hi: int, nodes: Array, ptr: Array, past: tuple, out: Array) -> None:
    """As `_spans`, for the edges up to the time of each node's seed.

    The searches of a group of nodes take their steps in turn, so that their cache misses overlap.
    """
    (trees, until, time), left = past, np.empty(_GROUP, np.int64)
    for group in range(lo, hi, _GROUP):
        size, largest = min(_GROUP, hi - group), 0
        for i in range(group, group + size):
            prefetch(ptr, nodes[min(i + _GROUP, hi - 1)])
            start, stop = ptr[np.uint64(nodes[i])], ptr[np.uint64(nodes[i] + 1)]
            out[0, i], out[1, i], left[i - group] = start, start, stop - start
            largest = max(largest, stop - start)
            prefetch(time, (start + stop) >> 1)
        while largest:
            largest >>= 1
            for i in range(group, group + size):
                count = left[np.uint64(i - group)]
                if count:
                    half, at = count >> 1, out[1, np.uint64(i)]
                    is_past = time[np.uint64(at + half)] <= until[np.uint64(trees[np.uint64(i)])]
                    at += (count - half) * is_past
                    out[1, np.uint64(i)], left[np.uint64(i - group)] = at, half
                    prefetch(time, at + (half >> 1))


@inline
def _resolve(lo: int, hi: int, graph: tuple, gaps: tuple, sources: Array, ids: Array) -> None:
    """Turns positions among the visible edges, in `ids`, into those edges' sources and ids."""
    (src, edge_id), (_, visible, hidden) = graph, gaps
    for e in range(lo, hi if len(visible) else lo):
        ids[e] += hidden[bisect(visible, ids[e] + 1, 0, len(visible))]
    for e in range(lo, hi):
        at = np.uint64(e)
        ahead, position = ids[np.uint64(min(e + _AHEAD, hi - 1))], np.uint64(ids[at])
        prefetch(src, ahead)
        sources[at] = src[position]
        if len(edge_id):
            prefetch(edge_id, ahead)
            ids[at] = edge_id[position]


@kernel
def _draw(lo: int, hi: int, job: tuple, graph: tuple, gaps: tuple) -> None:
    """Picks first and reads afterwards. Loading during the picks is slower on large graphs."""
    plan, key, row, streams, replace, sources, out = job
    taken, stop = np.empty(plan[1, -1] // 64 + 1, np.int64), plan[2, hi]
    for j in range(len(taken)):
        taken[j] = 0
    for i in range(lo, hi):
        first, degree, at = plan[0, i], plan[1, i], plan[2, i]
        count = plan[2, i + 1] - at
        if count == degree and not replace:
            # A fixed length needs no branch, and later rows write over the excess.
            if count <= _LANES and at + _LANES <= stop:
                for j in range(_LANES):
                    out[np.uint64(at + j)] = first + j
            else:
                for j in range(count):
                    out[np.uint64(at + j)] = first + j
            continue
        state = stream(key, streams[i] if len(streams) else row + i)
        if replace:
            for j in range(count):
                out[np.uint64(at + j)] = first + np.int64(uniform(state, j) * degree)
        elif degree <= 64:  # As below, with the bits in a register.
            bits = np.int64(0)
            for j in range(count):
                last = degree - count + j
                pick = np.int64(uniform(state, j) * (last + 1))
                pick = last if bits >> pick & 1 else pick
                bits |= 1 << pick
                out[np.uint64(at + j)] = first + pick
        else:  # Floyd's algorithm, with a bit for each neighbour.
            for j in range(count):
                last = degree - count + j
                pick = np.int64(uniform(state, j) * (last + 1))
                pick = last if taken[np.uint64(pick >> 6)] >> (pick & 63) & 1 else pick
                taken[np.uint64(pick >> 6)] |= 1 << (pick & 63)
                out[np.uint64(at + j)] = first + pick
            for j in range(count):
                taken[np.uint64((out[np.uint64(at + j)] - first) >> 6)] = 0
    _resolve(plan[2, lo], plan[2, hi], graph, gaps, sources, out)


@kernel
def _select(times: Array, picks: Array, size: int, count: int) -> float:
    """Moves the `count` earliest of `size` entries to the front; returns the latest of those."""
    lo, hi = 0, size - 1
    while lo < hi:
        middle = (lo + hi) >> 1
        pivot, pick, at = times[middle], picks[middle], lo
        times[middle], picks[middle] = times[hi], picks[hi]
        for i in range(lo, hi):
            a, b = np.uint64(at), np.uint64(i)
            at += times[b] < pivot
            times[a], picks[a], times[b], picks[b] = times[b], picks[b], times[a], picks[a]
        times[hi], picks[hi], times[at], picks[at] = times[at], picks[at], pivot, pick
        lo, hi = (at + 1 if at < count else lo), (at - 1 if at >= count - 1 else hi)
    return times[count - 1]


@kernel
def _race(weight: Array, count: int, state: np.uint64, times: Array, picks: Array) -> None:
    """Lists first the `count` edges whose exponential clocks ring first.

    As in Efraimidis and Spirakis's A-ExpJ, it jumps to the next edge that beats the `limit` so far.
    """
    size = room = min(2 * count, len(weight))
    for j in range(room):
        times[j], picks[j] = -math.log(1 - uniform(state, j)) / weight[j], j
    j = room
    while size == room:
        limit, size = _select(times, picks, size, count), count
        while size < room and j < len(weight):
            jump = -math.log(1 - uniform(state, j)) / limit
            while j < len(weight) and jump >= weight[np.uint64(j)]:
                jump -= weight[np.uint64(j)]
                j += 1
            if j < len(weight):  # Where the jump ends within the weight is when the clock rang.
                times[size], picks[size] = limit * jump / weight[j], j
                size, j = size + 1, j + 1
    if size > count:
        _select(times, picks, size, count)


@kernel
def _draw_weighted(lo: int, hi: int, job: tuple, graph: tuple, gaps: tuple, weight: Array) -> None:
    (plan, key, row, streams, replace, sources, out), (_, visible, hidden) = job, gaps
    largest = plan[1, -1]
    own, scratch = np.empty(largest, weight.dtype), np.empty(largest, np.float64)
    picks = np.empty(largest, np.int64)
    for i in range(lo, hi):
        prefetch(weight, plan[0, min(i + 2, hi - 1)])
        first, degree, at = plan[0, i], plan[1, i], plan[2, i]
        count, state = plan[2, i + 1] - at, stream(key, streams[i] if len(streams) else row + i)
        if count == 0 or (count == degree and not replace):
            for j in range(count):
                out[at + j] = first + j
            continue
        gap = bisect(visible, first + 1, 0, len(visible))
        weights = weight[first + hidden[gap] : first + hidden[gap] + degree]
        if gap < len(visible) and visible[gap] < first + degree:
            weights = own[:degree]
            for j in range(degree):
                while gap < len(visible) and visible[gap] <= first + j:
                    gap += 1
                weights[j] = weight[first + j + hidden[gap]]
        if replace:
            total = 0.0
            for j in range(degree):
                total += weights[j]
                scratch[j] = total
            for j in range(count):
                out[at + j] = first + bisect(scratch, uniform(state, j) * total, 0, degree - 1)
        else:
            _race(weights, count, state, scratch, picks)
            for j in range(count):
                out[at + j] = first + picks[j]
    _resolve(plan[2, lo], plan[2, hi], graph, gaps, sources, out)


@kernel
def _write(lo: int, hi: int, hop: tuple, row: int, at: int, out: Array, out_ids: Array) -> None:
    offsets = hop[0]
    start, stop = offsets[lo], offsets[hi]
    sources, ids = hop[1][start:stop], hop[2][start:stop]
    to_sources, to_ids = out[0, at + start :], out_ids[at + start :]
    for e in range(stop - start):
        to_sources[e], to_ids[e] = sources[e], ids[e]
    for i in range(lo, hi):
        first, last = at + offsets[i], at + offsets[i + 1]
        if last - first <= _LANES and first + _LANES <= at + stop:
            # A fixed length needs no branch, and later rows write over the excess.
            for e in range(_LANES):
                out[1, np.uint64(first + e)] = row + i
        else:
            for e in range(first, last):
                out[1, np.uint64(e)] = row + i


@kernel
def _among(lo: int, hi: int, job: tuple, graph: tuple, sources: Array, ids: Array) -> None:
    """Counts each node's edges from members; given room for them, lists them."""
    (nodes, ptr, member, offsets, no_gaps), src = job, graph[0]
    for i in range(lo, hi):
        prefetch(ptr, nodes[min(i + 8, hi - 1)])
        prefetch(src, ptr[nodes[min(i + 4, hi - 1)]])
        start = ptr[nodes[i]]
        neighbors = src[start : ptr[nodes[i] + 1]]
        if len(ids):
            at, e = offsets[i], 0
            while at < offsets[i + 1]:
                ids[at] = start + e
                at += member[np.uint32(neighbors[e])]
                e += 1
        else:
            count = 0
            for node in neighbors:
                count += member[np.uint32(node)]
            offsets[i + 1] = count
    if len(ids):
        _resolve(offsets[lo], offsets[hi], graph, no_gaps, sources, ids)


class Edges:
    """A graph's edges, grouped by destination. Without `edge_id`, an edge's position is its id."""

    def __init__(self, ptr: Tensor, src: Tensor, edge_id: Tensor | None) -> None:
        self.ptr, self.src = ptr.contiguous(), src.contiguous()
        self.edge_id = None if edge_id is None else edge_id.contiguous()
        self._views: tuple[Any, Any] = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Edges, (self.ptr, self.src, self.edge_id)  # The views would be copied too.

    def _arrays(self) -> tuple[Array, tuple[Array, Array]]:
        """The row pointers, and the sources and ids. Starting a worker may move their memory."""
        ids, (addresses, views) = self.edge_id, self._views
        now = self.ptr.data_ptr(), self.src.data_ptr(), ids is None or ids.data_ptr()
        if now != addresses:
            views = self.ptr.numpy(), (self.src.numpy(), _NO_IDS if ids is None else ids.numpy())
            self._views = now, views
        return views

    def hide(self, pairs: Tensor) -> Gaps:
        """The runs of the edges that join the [2, n] `pairs`. Rows must be sorted."""
        spans = find(self.ptr, self.src, *pairs.unbind()).numpy()
        spans.sort()
        gaps = Gaps(spans[0], spans[1], np.empty(spans.shape[1] + 1, np.int64))
        _merge_runs(*gaps)
        return gaps

    def draw(
        self,
        nodes: Array,
        fanout: int,
        replace: bool,
        key: int,
        row: int,
        gaps: Gaps | None,
        weight: Tensor | None = None,
        past: Past | None = None,
    ) -> Hop:
        """Up to `fanout` visible in-edges of each node, or all for -1. Weights must be positive.

        `nodes[i]` is the batch's row `row + i`, and uses the key's stream of that number. With
        a `past`, a node's stream is named by its seed and itself: its row depends on other seeds'
        subgraphs, which may hold what is later than its own seed.
        """
        count, runs = len(nodes), _NO_GAPS if gaps is None else tuple(gaps)
        plan = empty_array(3 * count + 3, np.int64).reshape(3, -1)
        (ptr, graph), latest = self._arrays(), False
        streams = _NONE if past is None else past.trees << 32 | nodes
        if past is not None and past.time is not None:
            times = past.trees, past.until, past.time.numpy()
            parallel(_spans_until, count, 100 * count, nodes, ptr, times, plan)
            latest = past.latest and fanout >= 0
        else:
            parallel(_spans, count, 32 * count, nodes, ptr, plan)
        size = _plan(fanout, replace, latest, runs, plan)
        index = np.int64 if len(graph[0]) >= 2**31 else graph[1].dtype.type
        sources, ids = empty_array(size, np.int32), empty_array(size, index)
        job = plan, key, row, streams, replace and fanout >= 0, sources, ids
        args = job, graph, runs
        if weight is None:
            parallel(_draw, count, 8 * size, *args)
        else:
            parallel(_draw_weighted, count, 50 * size, *args, array(weight))
        return Hop(plan[2], sources, ids)

    def among(self, sources: Array, nodes: Array, num_src: int) -> Hop:
        """Every edge from one of the `sources` to one of the `nodes`."""
        member = np.zeros(num_src, np.uint8)
        member[sources] = 1
        offsets = np.zeros(len(nodes) + 1, np.int64)
        ptr, graph = self._arrays()
        job = nodes, ptr, member, offsets, _NO_GAPS
        scan = _among, len(nodes), 100 * len(nodes), job, graph
        parallel(*scan, np.empty(0, np.int32), np.empty(0, np.int64))
        size = offsets.cumsum(out=offsets)[-1]
        hop = Hop(offsets, np.empty(size, np.int32), np.empty(size, np.int64))
        if size:
            parallel(*scan, hop.sources, hop.ids)
        return hop

    def join(self, hops: list[Hop]) -> tuple[Tensor, Tensor]:
        """Relabelled hops, whose rows follow on from each other, as an `edge_index` and its ids."""
        size, row, at = sum([len(hop.ids) for hop in hops]), 0, 0
        ends, ids = empty_array(2 * size, np.int64).reshape(2, -1), empty_array(size, np.int64)
        for hop in hops:
            rows, count = len(hop.offsets) - 1, len(hop.ids)
            parallel(_write, rows, 3 * count, tuple(hop), row, at, ends, ids)
            row, at = row + rows, at + count
        return torch.from_numpy(ends), torch.from_numpy(ids)
