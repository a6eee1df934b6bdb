"""Batches of a typed graph as a model reads them, for training and serving alike.

With times, each seed gets a subgraph of its own: the latest neighbours up to its time. Nothing in
it is drawn, and nothing in it depends on what is dated later.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.graph import CompressedHeteroData
from pyg_sage.graph.attributes import Level, select
from pyg_sage.graph.sparse import to_dense
from pyg_sage.graph.typed import EdgeType, NodeType, store_of
from pyg_sage.sampling import NeighborLoader, NeighborSampler
from pyg_sage.training.model import features, scaling
from pyg_sage.training.model.typed.flat_ids import flat_edges, flat_ids, offsets
from pyg_sage.training.model.typed.graph import Edges, TypedGraph, on_one_scale
from pyg_sage.training.model.typed.schema import Schema

_SCALES = 12  # Of an age: the training period, its half, its quarter and so on.
AGE_WIDTH = _SCALES + 1


def context_width(schema: Schema, kind: NodeType) -> int:
    """A constant, the degree in each relation, and the age of the node and of each of its dates."""
    node = schema.nodes[kind]
    degrees = sum(edge[2] == kind for edge in schema.relations)
    return 1 + degrees + AGE_WIDTH * (node.timed + node.dates)


def encoded_ages(ages: Tensor, span: float) -> Tensor:
    """From [N, D] times before the seed's: how recent each is on several scales, and its sign."""
    ages = (ages / span).float()[..., None]
    recency = (ages.abs() * -(2.0 ** torch.arange(_SCALES))).clamp_(min=-20).exp_()
    columns = torch.cat([recency, (ages < 0) * -2.0 + 1], -1)
    return columns.mul_(~ages.isnan()).nan_to_num_().flatten(1)


class TypedInputs:
    """One graph, prepared for one model. With `live`, features are scaled batch by batch."""

    def __init__(self, model: Any, graph: TypedGraph, ids: Any = None, live: bool = False) -> None:
        self.settings, self.schema = model.settings, model.shape.schema
        self.graph, self.moments, self.timed = graph, model.moments, self.schema.span > 0
        graph.check(self.schema)
        self.start, self.rows, state = offsets(graph, self.schema), None, []
        ids = flat_ids(graph, self.schema, model.shape, ids)
        if model.shape.num_nodes:
            flat = flat_edges(graph, self.schema)
            self.rows = model.preprocessor.rows(flat, ids)
            state = [part.cpu() for part in model.preprocessor.state(flat, self.rows)]
        self.state = {
            kind: [part[start : start + graph.nodes[kind].count] for part in state]
            for kind, start in self.start.items()
        }
        self.x = None if live else {kind: self._features(kind, None) for kind in self.start}
        self.ticks = torch.cat(on_one_scale(graph.all_times)).unique() if self.timed else None
        #: With times, each edge's destination and tick as one number, in ascending order.
        self.keys: dict[EdgeType, Tensor] = {}
        self.structure = self._structure()

    def _features(self, kind: NodeType, ids: Tensor | None) -> Tensor:
        nodes = self.graph.nodes[kind]
        parts = self.state[kind] if nodes.x is None else [nodes.x, *self.state[kind]]
        count = nodes.count if ids is None else len(ids)
        if not parts or count == 0:
            return torch.empty(count, sum(part.size(1) for part in parts))
        parts = [part if ids is None else select(part, ids, Level("node")) for part in parts]
        if nodes.x is not None:
            parts[0] = self._scaled(parts[0], self.schema.nodes[kind].scaling, kind)
        return features.joined(parts)

    def _scaled(self, x: Any, how: str, kind: NodeType | EdgeType) -> Tensor:
        return scaling.scaled(x, how, self.moments.of(kind)) if len(x) else x

    def _structure(self) -> HeteroData:
        """The relations that messages pass over.

        With times, `tick` is an edge's rank in time, from 1, and `place` is where its key ends.
        """
        out = CompressedHeteroData()
        for kind in self.schema.nodes:
            store_of(out, kind).num_nodes = self.graph.nodes[kind].count
        for edge in self.schema.edges:
            own, when = self.graph.edges[edge.kind], self.graph.when(edge.kind)
            attr = own.attr if own.attr is None else self._scaled(own.attr, edge.scaling, edge.kind)
            attr = None if attr is None else to_dense(attr).float()
            own = Edges(own.graph, own.weight if edge.weighted else None, attr, own.time)
            tick = torch.zeros(own.graph.num_edges).long() if when is None else self._tick(when)
            for kind in edge.kinds:
                if kind != edge.kind:
                    flipped = own.graph.transpose()
                    own, tick = own.along(flipped), flipped.arrange(tick)
                store = store_of(out, kind)
                store.adjacency, store.edge_weight = own.graph, own.weight
                store.edge_attr, store.edge_time = own.attr, own.time
                if self.timed:
                    keys = own.graph.dst() << 32 | tick
                    store.tick, self.keys[kind] = tick, keys.sort().values
                    store.place = torch.searchsorted(self.keys[kind], keys, right=True)
        return out

    def _tick(self, time: Tensor) -> Tensor:
        assert self.ticks is not None
        return torch.searchsorted(*on_one_scale([self.ticks, time.contiguous()]), right=True)

    @cached_property
    def sampler(self) -> NeighborSampler:
        return self._sampler(self.settings.fanouts)

    @cached_property
    def exact_sampler(self) -> NeighborSampler:
        """The one that serves: it takes all neighbours or, with times, those that training took."""
        return self.sampler if self.timed else self._sampler([-1] * len(self.settings.fanouts))

    def _sampler(self, fanouts: Sequence[int]) -> NeighborSampler:
        timed: dict[str, Any] = {"time_attr": "tick", "temporal_strategy": "last"}
        return NeighborSampler(self.structure, list(fanouts), **timed if self.timed else {})

    def loader(
        self, kind: NodeType, nodes: Tensor, time: Tensor | None, exact: bool
    ) -> NeighborLoader:
        """Of these seeds' neighbourhoods, which `batch` then completes."""
        sampler = self.exact_sampler if exact else self.sampler
        ticks = None if time is None else self._tick(time)
        return NeighborLoader(self.structure, [], (kind, nodes), ticks, neighbor_sampler=sampler)

    def batch(self, sample: HeteroData, time: Tensor | None = None) -> Data:
        """The network's arguments, each a dict by type, given the times of the sample's seeds.

        The sample may have been drawn at earlier times than those.
        """
        nodes, edges = dict(sample.node_items()), dict(sample.edge_items())
        out = Data(x={}, context={}, edge_index={}, edge_weight={}, edge_attr={})
        out.ids = {kind: store.n_id for kind, store in nodes.items()}
        now = {kind: None if time is None else time[store.batch] for kind, store in nodes.items()}
        ticks = next((store.seed_time for store in nodes.values() if "seed_time" in store), None)
        ends: dict[EdgeType, Tensor] = {}
        for kind, ids in out.ids.items():
            own = None if self.x is None else select(self.x[kind], ids, Level("node"))
            out.x[kind] = self._features(kind, ids) if own is None else own
            ends |= self._ends(kind, ids, None if ticks is None else ticks[nodes[kind].batch])
            out.context[kind] = self._context(kind, ids, now[kind], ends)
        for edge, store in edges.items():
            out.edge_index[edge], parts = store.edge_index, [store.get("edge_attr")]
            if "edge_weight" in store:
                out.edge_weight[edge] = store.edge_weight
            if self.settings.recency:
                later = ends[edge][store.edge_index[1]] - store.place
                weight = (1.0 + later) ** -self.settings.recency
                out.edge_weight[edge] = weight * out.edge_weight.get(edge, 1)
            if "edge_time" in store:
                ages = now[edge[2]][store.edge_index[1]] - store.edge_time  # type: ignore[index]
                parts.append(encoded_ages(ages[:, None], self.schema.span))
            if found := [part for part in parts if part is not None]:
                out.edge_attr[edge] = torch.cat(found, 1)
        out.nodes_per_hop = {kind: store.num_sampled_nodes for kind, store in nodes.items()}
        out.edges_per_hop = {kind: store.num_sampled_edges for kind, store in edges.items()}
        return self._with_rows(out)

    def whole(self) -> Data:
        """The same for the whole of a graph without times, but for its edges."""
        out = Data(x={}, context={}, ids={})
        for kind in self.start:
            out.ids[kind] = ids = torch.arange(self.graph.nodes[kind].count)
            out.x[kind] = self._features(kind, None) if self.x is None else self.x[kind]
            out.context[kind] = self._context(kind, ids, None, self._ends(kind, ids, None))
        return self._with_rows(out)

    def _with_rows(self, batch: Data) -> Data:
        """`n_id` has all the types' nodes, by their rows in the per-node state."""
        flat = torch.cat([batch.ids[kind] + start for kind, start in self.start.items()])
        batch.n_id = flat if self.rows is None else self.rows[flat]
        return batch

    def _ends(self, kind: NodeType, ids: Tensor, ticks: Tensor | None) -> dict[EdgeType, Tensor]:
        """By relation, where each node's edges up to its tick end, in the order of `keys`."""
        edges = [edge for edge in self.schema.relations if edge[2] == kind]
        if ticks is None:
            return {edge: self._ptr(edge)[ids + 1] for edge in edges}
        keys = ids << 32 | ticks
        return {edge: torch.searchsorted(self.keys[edge], keys, right=True) for edge in edges}

    def _ptr(self, edge: EdgeType) -> Tensor:
        return store_of(self.structure, edge).adjacency.ptr

    def _context(
        self, kind: NodeType, ids: Tensor, now: Tensor | None, ends: dict[EdgeType, Tensor]
    ) -> Tensor:
        """See `context_width`."""
        if len(ids) == 0:
            return torch.empty(0, context_width(self.schema, kind))
        nodes, edges = self.graph.nodes[kind], (edge for edge in ends if edge[2] == kind)
        degrees = [(ends[edge] - self._ptr(edge)[ids]).float().log1p_() / 2 for edge in edges]
        parts = [torch.stack([torch.ones(len(ids)), *degrees], 1)]
        for dates in None if nodes.time is None else nodes.time[:, None], nodes.dates:
            if dates is not None and now is not None:
                parts.append(encoded_ages(now[:, None] - dates[ids], self.schema.span))
        return torch.cat(parts, 1)
