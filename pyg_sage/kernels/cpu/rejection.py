"""Draws pairs of nodes that are neither edges nor self pairs, by rejection, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.random import AliasTable, stream, uniform
from pyg_sage.kernels.cpu.runtime import Array, array, inline, kernel
from pyg_sage.kernels.cpu.search import bisect
from pyg_sage.kernels.threads import parallel

Pair = tuple[Array, Array]

_UNIFORM = np.empty(0), np.empty(0, np.int32)


@inline
def _node(chance: float, num_nodes: int, table: Pair) -> int:
    (keep, alias), scaled = table, chance * num_nodes
    slot = int(scaled)
    return slot if len(keep) == 0 or scaled - slot < keep[slot] else int(alias[slot])


@kernel
def _has_edge(graph: Pair, u: int, v: int) -> bool:
    ptr, src = graph
    at = bisect(src, u, ptr[v], ptr[v + 1])
    return at < ptr[v + 1] and src[at] == u


@kernel
def _reject(lo: int, hi: int, key: int, tries: tuple, inputs: tuple, out: Array, ok: Array) -> None:
    graph, pairs, sources, targets, (num_src, num_dst), one_type, given, slots = inputs
    for i in range(lo, hi):
        for attempt in range(tries[0], tries[1]):
            v = _node(uniform(stream(key, slots[i]), attempt), num_dst, targets)
            if len(given):
                u = given[slots[i]]
            else:
                u = _node(uniform(stream(key + 1, slots[i]), attempt), num_src, sources)
            out[0, i], out[1, i] = u, v
            ok[i] = not ((one_type and u == v) or _has_edge(graph, u, v) or _has_edge(pairs, u, v))
            if ok[i]:
                break


def reject(
    graphs: list[tuple[Tensor, Tensor]],
    ends: tuple[AliasTable, AliasTable],
    one_type: bool,
    given: Tensor | None,
    slots: Tensor,
    key: int,
    tries: range,
) -> list[Tensor]:
    """Each slot's first allowed source and destination, or else its last; and which are allowed.

    `graphs` holds one or two `(ptr, src)` with sorted rows. Sources are drawn unless `given`.
    Equal ids are a self pair only with `one_type`.
    """
    count = slots.numel()
    out, ok = np.empty((2, count), np.int64), np.empty(count, np.bool_)
    edges = [(array(ptr), array(src)) for ptr, src in graphs]
    tables = [(e.keep.numpy(), e.alias.numpy()) if e.keep.numel() else _UNIFORM for e in ends]
    sources = np.empty(0, np.int64) if given is None else array(given)
    sizes = ends[0].size, ends[1].size
    inputs = edges[0], edges[-1], *tables, sizes, one_type, sources, slots.numpy()
    parallel(_reject, count, 400 * count, key, (tries.start, tries.stop), inputs, out, ok)
    return [torch.from_numpy(part) for part in (out[0], out[1], ok)]
