"""Draw policies: which of a node's in-edges a hop takes, and what they then stand for."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.kernels.cpu.neighbors import Gaps, Past
from pyg_sage.kernels.cpu.runtime import Array, array
from pyg_sage.sampling.backend import Backend


class Uniform:
    """Every in-edge has the same chance."""

    weight: Tensor | None = None

    def __init__(self, graph: Graph, backend: Backend, replace: bool) -> None:
        self.graph, self.replace, self.num_ids = graph, replace, graph.num_edges
        self.edges = backend.edges(graph.ptr, graph.src, graph.edge_id)

    def hide(self, hidden: Tensor) -> Gaps:
        """The gaps that hidden links leave, given as a [2, n] tensor of pairs."""
        return self.edges.hide(hidden)

    def draw(self, table: Any, fanout: int, key: int, gaps: Gaps | None, until: Any) -> Any:
        """One hop's edges into the frontier of a table of rows. `until` has each seed's time."""
        return self.edges.draw(table.frontier, fanout, self.replace, key, table.first_row, gaps)

    def weighted_degree(self, nodes: Tensor, gaps: Gaps | None) -> Tensor:
        """The total weight of each node's visible in-edges; here each weighs 1."""
        bounds = self.graph.ptr[torch.stack([nodes, nodes + 1])]
        if gaps is not None:
            start, _, hidden = map(torch.as_tensor, gaps)
            bounds -= hidden[torch.searchsorted(start, bounds)]
        return bounds[1] - bounds[0]


class Weighted(Uniform):
    """Chances are proportional to weights, given in the graph's order. On the CPU only."""

    weight: Tensor

    def __init__(self, graph: Graph, backend: Backend, replace: bool, weight: Tensor) -> None:
        num_ids = graph.num_edges
        if not weight.all():  # Edges of weight 0 are never drawn, even at fan-out -1.
            kept = weight.nonzero().view(-1)
            edge_id = kept if graph.edge_id is None else graph.edge_id[kept]
            ptr, weight = torch.searchsorted(kept, graph.ptr), weight[kept]
            graph = Graph(ptr, graph.src[kept], graph.num_src, edge_id, graph.rows_sorted)
        super().__init__(graph, backend, replace)
        self.num_ids = num_ids
        self.weight, self._positions = weight, backend.edges(graph.ptr, graph.src, None)

    def draw(self, table: Any, fanout: int, key: int, gaps: Gaps | None, until: Any) -> Any:
        nodes, row = table.frontier, table.first_row
        return self.edges.draw(nodes, fanout, self.replace, key, row, gaps, self.weight)

    def weighted_degree(self, nodes: Tensor, gaps: Gaps | None) -> Tensor:
        total = self._row_sums[nodes]
        if gaps is not None:  # Summed afresh, as subtracting a large weight would lose the rest.
            rows = super().weighted_degree(nodes, gaps) < super().weighted_degree(nodes, None)
            visible = self._positions.draw(nodes[rows].numpy(), -1, False, 0, 0, gaps)
            offsets, _, positions = map(torch.from_numpy, visible)
            total[rows] = _sums(self.weight[positions], offsets)
        return total

    @cached_property
    def _row_sums(self) -> Tensor:
        return _sums(self.weight, self.graph.ptr)


class Timed:
    """Draws as another policy does, among the edges up to each seed's time. On the CPU only.

    `time` ascends within each row of that policy's graph, or is None for edges that always exist.
    With `latest`, only as many of the latest edges as the fan-out can be drawn.
    """

    def __init__(self, inner: Uniform, time: Tensor | None, latest: bool) -> None:
        self.inner, self.graph, self.edges = inner, inner.graph, inner.edges
        self.time, self.latest, self.num_ids = time, latest and time is not None, inner.num_ids

    def hide(self, hidden: Tensor) -> Gaps:
        """As `Uniform.hide`, but with times it takes edge ids, as rows cannot be searched."""
        if self.time is None:
            return self.inner.hide(hidden)
        positions = self._positions[hidden].long().unique()
        positions = positions[positions >= 0]
        before = torch.arange(len(positions) + 1, device="cpu")
        return Gaps(array(positions), array(positions - before[:-1]), array(before))

    def draw(self, table: Any, fanout: int, key: int, gaps: Gaps | None, until: Array) -> Any:
        past, inner = Past(table.frontier_trees, until, self.time, self.latest), self.inner
        nodes = table.frontier
        return self.edges.draw(nodes, fanout, inner.replace, key, 0, gaps, inner.weight, past)

    @cached_property
    def _positions(self) -> Tensor:
        """By edge id; -1 for an edge that the other policy has dropped."""
        return self.graph.positions(self.num_ids)


def _sums(values: Tensor, offsets: Tensor) -> Tensor:
    return torch.segment_reduce(values, "sum", offsets=offsets, unsafe=True)


def check_weights(weight: Any, count: int, name: str) -> Tensor:
    """`weight` as a flat CPU tensor. It must hold `count` finite, non-negative values."""
    weight = torch.as_tensor(weight, device="cpu").detach()
    if weight.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape [{count}], not {list(weight.shape)}")
    weight = weight.reshape(-1) if weight.dtype == torch.float64 else weight.reshape(-1).float()
    if count > 0 and not (weight.min() >= 0 and weight.max() < torch.inf):
        at = int((~(weight.isfinite() & (weight >= 0))).nonzero()[0])
        raise ValueError(
            f"{name} must be finite and not negative, but entry {at} is {weight[at]:g}"
        )
    return weight
