"""Draws pairs of nodes that are neither edges nor self pairs, by rejection, on the CPU."""

import numpy as np

from pyg_sage.kernels.cpu.random import stream, uniform
from pyg_sage.kernels.cpu.runtime import Array, inline, kernel
from pyg_sage.kernels.cpu.search import bisect
from pyg_sage.kernels.threads import parallel

Pair = tuple[Array, Array]


@inline
def _node(chance: float, num_nodes: int, table: Pair) -> int:
    (share, alias), scaled = table, chance * num_nodes
    slot = int(scaled)
    return slot if len(share) == 0 or scaled - slot < share[slot] else int(alias[slot])


@kernel
def _has_edge(graph: Pair, u: int, v: int) -> bool:
    ptr, src = graph
    at = bisect(src, u, ptr[v], ptr[v + 1])
    return at < ptr[v + 1] and src[at] == u


@kernel
def _reject(
    lo: int,
    hi: int,
    key: int,
    tries: int,
    graphs: tuple[Pair, Pair],
    tables: tuple[Pair, Pair],
    given: Array,
    out: Array,
    allowed: Array,
) -> None:
    n = len(graphs[0][0]) - 1
    for slot in range(lo, hi):
        for attempt in range(tries):
            v = _node(uniform(stream(key, slot), attempt), n, tables[1])
            if len(given):
                u = given[slot]
            else:
                u = _node(uniform(stream(key + 1, slot), attempt), n, tables[0])
            out[0, slot], out[1, slot] = u, v
            allowed[slot] = not (u == v or _has_edge(graphs[0], u, v) or _has_edge(graphs[1], u, v))
            if allowed[slot]:
                break


def reject(
    graphs: list[Pair], tables: tuple[Pair, Pair], given: Array, count: int, key: int, tries: int
) -> tuple[Array, Array]:
    """Each slot's first allowed pair, or else its last try, as [2, count]; and which are allowed.

    `graphs` holds one or two `(ptr, src)` with sorted rows. `tables` holds the alias tables of
    sources and destinations, empty for uniform draws. Sources are drawn if `given` is empty.
    """
    out, allowed = np.empty((2, count), np.int64), np.empty(count, np.bool_)
    both = graphs[0], graphs[-1]
    parallel(_reject, count, 400 * count, key, tries, both, tables, given, out, allowed)
    return out, allowed
