"""Draws the in-edges of one hop's nodes on the CPU.

Draws are made among the visible edges, numbered as if the hidden ones were not in the graph.
Unsigned indices spare the hot loops Numba's handling of negative ones.
"""

import math
from typing import NamedTuple

import numpy as np

from pyg_sage.kernels.cpu.random import stream, uniform
from pyg_sage.kernels.cpu.runtime import Array, inline, kernel, prefetch
from pyg_sage.kernels.cpu.search import bisect, find
from pyg_sage.kernels.pool import empty_array
from pyg_sage.kernels.threads import parallel

_AHEAD = 128


class Gaps(NamedTuple):
    """Runs of hidden edges, in order. No run crosses from one node's edges to the next's."""

    start: Array  #: Each run's position in the graph.
    visible: Array  #: The number of visible edges before it.
    hidden: Array  #: The number of hidden edges before it, and last, their total.


NO_GAPS = Gaps(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(1, np.int64))


@kernel
def _merge_runs(start: Array, stop: Array, hidden: Array) -> None:
    end = hidden[0] = 0
    for i in range(len(start)):
        start[i], end = max(start[i], end), stop[i]  # A repeat becomes an empty run.
        hidden[i + 1] = hidden[i] + end - start[i]
        stop[i] = start[i] - hidden[i]


def gaps_of(ptr: Array, src: Array, pairs: Array) -> Gaps:
    """The runs of the edges that join the [2, n] `pairs`, in a graph with sorted rows."""
    spans = find(ptr, src, pairs[0], pairs[1])
    spans.sort()
    gaps = Gaps(spans[0], spans[1], np.empty(pairs.shape[1] + 1, np.int64))
    _merge_runs(*gaps)
    return gaps


@kernel
def _plan(
    nodes: Array, ptr: Array, fanout: int, replace: bool, start: Array, hidden: Array, out: Array
) -> None:
    first, degree, offsets = out[0], out[1], out[2]
    total = 0
    for i in range(len(nodes)):
        prefetch(ptr, nodes[min(i + _AHEAD, len(nodes) - 1)])
        lo, hi = ptr[np.uint64(nodes[i])], ptr[np.uint64(nodes[i] + 1)]
        if len(start):
            lo -= hidden[bisect(start, lo, 0, len(start))]
            hi -= hidden[bisect(start, hi, 0, len(start))]
        first[i], degree[i], offsets[i] = lo, hi - lo, total
        takes_all = fanout < 0 or hi == lo or (hi - lo < fanout and not replace)
        total += hi - lo if takes_all else fanout
    degree[-1], offsets[-1] = 0, total


@inline
def _largest(values: Array, lo: int, hi: int) -> int:
    largest = 0
    for i in range(lo, hi):
        largest = max(largest, values[i])
    return largest


@kernel
def _draw(lo: int, hi: int, plan: Array, key: int, row: int, replace: bool, out: Array) -> None:
    taken = np.zeros(_largest(plan[1], lo, hi) // 64 + 1, np.int64)
    for i in range(lo, hi):
        first, degree, at = plan[0, i], plan[1, i], plan[2, i]
        count, state = plan[2, i + 1] - at, stream(key, row + i)
        if replace:
            for j in range(count):
                out[at + j] = first + np.int64(uniform(state, j) * degree)
        elif count == degree:
            for j in range(count):
                out[at + j] = first + j
        else:  # Floyd's algorithm, with a bit for each neighbour.
            for j in range(count):
                last = degree - count + j
                pick = np.int64(uniform(state, j) * (last + 1))
                pick = last if taken[np.uint64(pick >> 6)] >> (pick & 63) & 1 else pick
                taken[np.uint64(pick >> 6)] |= 1 << (pick & 63)
                out[np.uint64(at + j)] = first + pick
            for j in range(count):
                taken[np.uint64((out[np.uint64(at + j)] - first) >> 6)] = 0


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
def _draw_weighted(
    lo: int,
    hi: int,
    plan: Array,
    key: int,
    row: int,
    replace: bool,
    out: Array,
    weight: Array,
    visible: Array,
    hidden: Array,
) -> None:
    largest = _largest(plan[1], lo, hi)
    own, scratch = np.empty(largest, weight.dtype), np.empty(largest, np.float64)
    picks = np.empty(largest, np.int64)
    for i in range(lo, hi):
        prefetch(weight, plan[0, min(i + 2, hi - 1)])
        first, degree, at = plan[0, i], plan[1, i], plan[2, i]
        count, state = plan[2, i + 1] - at, stream(key, row + i)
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


@kernel
def _resolve(
    lo: int,
    hi: int,
    edges: Array,
    visible: Array,
    hidden: Array,
    src: Array,
    edge_id: Array,
    neighbors: Array,
) -> None:
    edges, neighbors = edges[lo:hi], neighbors[lo:hi]
    if len(visible):
        for e in range(len(edges)):
            edges[e] += hidden[bisect(visible, edges[e] + 1, 0, len(visible))]
    for e in range(len(edges)):
        ahead, position = edges[np.uint64(min(e + _AHEAD, len(edges) - 1))], np.uint64(edges[e])
        prefetch(src, ahead)
        neighbors[e] = src[position]
        if len(edge_id):
            prefetch(edge_id, ahead)
            edges[e] = edge_id[position]


class Block(NamedTuple):
    """Edges into consecutive rows of a batch: the i-th row's are `offsets[i] : offsets[i + 1]`."""

    offsets: Array
    neighbors: Array  #: int32 sources.
    edges: Array  #: int64 edge ids.


def draw(
    ptr: Array,
    src: Array,
    edge_id: Array,
    weight: Array | None,
    gaps: Gaps,
    nodes: Array,
    fanout: int,
    replace: bool,
    key: int,
    row: int,
) -> Block:
    """Draws up to `fanout` visible in-edges of each node, or all for -1.

    `nodes[i]` uses the key's stream `row + i`. Weights must be positive. An empty `edge_id`
    makes each edge's position its id.
    """
    plan = empty_array(3 * len(nodes) + 3, np.int64).reshape(3, -1)
    _plan(nodes, ptr, fanout, replace, gaps.start, gaps.hidden, plan)
    total = int(plan[2, -1])
    edges, neighbors = empty_array(total, np.int64), empty_array(total, np.int32)
    common = plan, key, row, replace and fanout >= 0, edges
    if weight is None:
        parallel(_draw, len(nodes), 8 * total, *common)
    else:
        parallel(_draw_weighted, len(nodes), 50 * total, *common, weight, *gaps[1:])
    return resolve(Block(plan[2], neighbors, edges), src, edge_id, gaps)


def resolve(block: Block, src: Array, edge_id: Array, gaps: Gaps = NO_GAPS) -> Block:
    """Completes a block whose `edges` hold positions among the visible edges."""
    count = len(block.edges)
    parallel(_resolve, count, 8 * count, block.edges, *gaps[1:], src, edge_id, block.neighbors)
    return block


@kernel
def _write(
    lo: int,
    hi: int,
    offsets: Array,
    neighbors: Array,
    edges: Array,
    row: int,
    at: int,
    out: Array,
    out_edges: Array,
) -> None:
    start, stop = offsets[lo], offsets[hi]
    neighbors, edges = neighbors[start:stop], edges[start:stop]
    sources, ids = out[0, at + start :], out_edges[at + start :]
    for e in range(stop - start):
        sources[e], ids[e] = neighbors[e], edges[e]
    for i in range(lo, hi):
        for e in range(at + offsets[i], at + offsets[i + 1]):
            out[1, np.uint64(e)] = row + i


def join(blocks: list[Block], edge_index: Array, edges: Array) -> None:
    """Writes blocks, whose rows follow on from each other, as an `edge_index` and its edge ids."""
    row = at = 0
    for block in blocks:
        rows, count = len(block.offsets) - 1, len(block.edges)
        parallel(_write, rows, 3 * count, *block, row, at, edge_index, edges)
        row, at = row + rows, at + count
