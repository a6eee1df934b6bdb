"""Grows seeds into a subgraph on the GPU. Importing this module imports Triton."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_sage.graph.block import attach_blocks
from pyg_sage.graph.csr import Graph
from pyg_sage.kernels.cuda import sampling as triton_sampling
from pyg_sage.sampling.sample import Hide, Sample
from pyg_sage.sampling.weights import NodeDistribution

_UNSEEN = 2**31 - 1
_FIRST_TRIES = 8  # Candidates for each negative before the host looks at what was refused.

_Ends = tuple[NodeDistribution, NodeDistribution]


class _Gaps(NamedTuple):
    """`kernels.neighbors.Gaps`, as tensors."""

    start: Tensor
    visible: Tensor
    hidden: Tensor

    @classmethod
    def of(cls, graph: Graph, hide: Hide) -> "_Gaps":
        u, v = torch.cat([hide.pairs, hide.pairs.flip(0)], 1) if hide.reverses else hide.pairs
        start, stop = triton_sampling.find(graph.ptr, graph.src, u, v).sort().values
        start[1:].clamp_(min=stop[:-1])  # A repeat becomes an empty run.
        hidden = torch.nn.functional.pad((stop - start).cumsum(0), (1, 0))
        return cls(start, stop - hidden[1:], hidden)


class DeviceBackend:
    """The GPU's sampler for uniform, directional batches. Its samples equal `HostBackend`'s.

    Tensors are padded to sizes that the host knows, with a node one past the last that has no
    edges. Each hop then waits for the device once, to learn the true sizes.
    """

    uniforms = staticmethod(triton_sampling.uniforms)
    non_edges = staticmethod(triton_sampling.non_edges)

    def __init__(self, graph: Graph, replace: bool) -> None:
        self.whole = self.graph = graph
        self.replace, self.src = replace, graph.src.contiguous()
        self.degree = torch.nn.functional.pad(graph.ptr.diff(), (0, 1))

    def expand(
        self, seeds: Tensor, fanouts: list[int], key: int, hide: Hide | None, merge: bool
    ) -> Sample:
        """As `HostBackend.expand`, for at least one hop."""
        graph, device = self.graph, seeds.device
        frontier, seed_rows, distinct = self._merge(seeds) if merge else (seeds, None, None)
        gaps = None if hide is None else _Gaps.of(graph, hide)
        table = torch.full((graph.num_src + 1,), _UNSEEN, dtype=torch.int32, device=device)
        rows = torch.arange(len(frontier), dtype=torch.int32, device=device)
        table.scatter_reduce_(0, frontier, rows, "amin")

        hops, sources, targets, positions, row = [], [], [], [], 0
        for fanout in fanouts:
            position, target, count = self._draw(frontier, fanout, key, row, gaps)
            source, nodes, sizes = triton_sampling.relabel(
                table, self.src, position, count, row + len(frontier), distinct
            )
            num_edges, known, num_fresh = sizes.tolist()
            hops.append(frontier[: known - row])
            sources.append(source[:num_edges])
            targets.append(target[:num_edges])
            positions.append(position[:num_edges])
            row, frontier, distinct = known, nodes[:num_fresh], None
            gaps = None  # Hidden edges end at seeds, and no node is expanded twice.

        hops.append(frontier)
        edge = torch.cat(positions)
        edge_index = torch.cat(sources + targets).view(2, len(edge))
        node_counts, edge_counts = [len(hop) for hop in hops], [len(part) for part in sources]
        attach_blocks(edge_index, node_counts, edge_counts)
        return Sample.of(
            torch.cat(hops),
            edge_index,
            edge if graph.edge_id is None else graph.edge_id.index_select(0, edge).long(),
            num_sampled_nodes=node_counts,
            num_sampled_edges=edge_counts,
            seed_rows=seed_rows,
        )

    def reject(
        self,
        graphs: list[Graph],
        ends: _Ends,
        src: Tensor | None,
        count: int,
        key: int,
        tries: int,
    ) -> tuple[Tensor, ...]:
        """As `HostBackend.reject`. It waits once, and again if the first tries left a slot open."""
        u, v, allowed = self.first_tries(graphs, ends, src, count, key)
        slots = (~allowed).nonzero().view(-1)
        if len(slots) > 0:
            later = _attempt(graphs, ends, src, slots, key, _FIRST_TRIES, tries)
            u[slots], v[slots], allowed[slots] = later
            slots = (~allowed).nonzero().view(-1)
        return u, v, allowed, slots

    def first_tries(
        self, graphs: list[Graph], ends: _Ends, src: Tensor | None, count: int, key: int
    ) -> list[Tensor]:
        """The start of `reject`, with no wait: sources, destinations, and which are allowed."""
        slots = torch.arange(count, device=self.graph.ptr.device)
        return _attempt(graphs, ends, src, slots, key, 0, _FIRST_TRIES)

    def _merge(self, seeds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct seeds, padded; each seed's place among them; and their count."""
        ordered, order = seeds.sort()
        is_first = ordered.diff(prepend=ordered[:1] - 1) > 0
        rank = is_first.cumsum(0) - 1
        distinct = torch.full_like(seeds, self.graph.num_src).scatter_(0, rank, ordered)
        return distinct, torch.empty_like(rank).scatter_(0, order, rank), is_first.sum()

    def _draw(
        self, nodes: Tensor, fanout: int, key: int, row: int, gaps: _Gaps | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The padded positions of the drawn edges, the rows that they lead to, and their count."""
        first, degree = self.graph.ptr.index_select(0, nodes), self.degree.index_select(0, nodes)
        if gaps is not None:
            before = gaps.hidden[torch.searchsorted(gaps.start, first)]
            degree -= gaps.hidden[torch.searchsorted(gaps.start, first + degree)] - before
            first -= before
        if fanout >= 0:
            position, target, count = triton_sampling.draw(
                first, degree, fanout, self.replace, key, row
            )
        else:  # Nothing bounds this hop, so its size costs a second wait.
            count = degree.sum()
            target = torch.repeat_interleave(degree, output_size=int(count))
            position = (first + degree - degree.cumsum(0))[target]
            position += torch.arange(len(target), device=target.device)
            target += row
        if gaps is not None:
            position += gaps.hidden[torch.searchsorted(gaps.visible, position, right=True)]
        return position, target, count


def _attempt(
    graphs: list[Graph],
    ends: _Ends,
    src: Tensor | None,
    slots: Tensor,
    key: int,
    start: int,
    stop: int,
) -> list[Tensor]:
    """Each slot's first allowed pair among tries `start` to `stop`, or its last; and a mask."""
    v = ends[1](triton_sampling.uniforms(key, slots, start, stop))
    if src is None:
        u = ends[0](triton_sampling.uniforms(key + 1, slots, start, stop))
    else:
        u = src[slots].unsqueeze(1).expand_as(v).contiguous()
    allowed = u != v
    for graph in graphs:
        first, last = triton_sampling.find(graph.ptr, graph.src, u.view(-1), v.view(-1))
        allowed &= (first == last).view_as(v)
    best = (allowed.cumsum(1) == 0).sum(1, keepdim=True).clamp_(max=stop - start - 1)
    return [part.gather(1, best).view(-1) for part in (u, v, allowed)]
