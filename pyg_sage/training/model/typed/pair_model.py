"""A model of links, or of labels on pairs, on a graph with types, times or edge features."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_sage.graph import CompressedData
from pyg_sage.graph.typed import NodeType
from pyg_sage.training import placement
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.networks import Network
from pyg_sage.training.model.pipeline import encoded
from pyg_sage.training.model.preprocessor import Preprocessor
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.model.typed.flat_ids import flat_ids
from pyg_sage.training.model.typed.flat_inputs import flat_features
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.model.typed.node_model import Moments, whole_graph
from pyg_sage.training.model.typed.seeds import Seeds, chosen


class TypedPairModel(Model):
    """The plain network on a `FlatGraph`. Arguments and results have each type's own ids."""

    def _build(self, network: Network | None) -> None:
        super()._build(network)
        assert self.shape.schema is not None
        self.schema, self.moments = self.shape.schema, Moments(self.shape.schema)
        self.preprocessor = Preprocessor(replace(self.settings, scaling="none"), self.shape)

    def flattened(self, graph: FlatGraph) -> CompressedData:
        """What the preprocessor takes."""
        passing = graph
        if not self.settings.other_relations:
            edges = tuple(edge for edge in graph.schema.edges if edge.kind == graph.target)
            passing = replace(graph, schema=replace(graph.schema, edges=edges))
        out = copy.copy(passing.messages)
        if self.shape.weighted and "edge_weight" not in out:
            out.edge_weight = torch.ones(out.num_edges)
        if self.shape.num_features:
            out.x = flat_features(replace(graph, schema=self.schema), self.moments)
        return out

    def forward(
        self, data: Any, edge_index: Any = None, edge_weight: Any = None, *, ids: Any = None
    ) -> Any:
        """As `Model.forward`, from a whole graph. For a `HeteroData`, a dict by node type."""
        graph, rows = self._opened(whole_graph(data, edge_index, edge_weight), ids)
        inputs = self.preprocessor(self.flattened(graph), rows).to(self._device)
        x = self._encode(inputs.x, rows)
        out = self.net(x, inputs.adjacency.edge_index(), inputs.get("edge_weight"))
        return _by_type(out, graph) if isinstance(data, HeteroData) else out

    def score(self, data: Any, pairs: Tensor, ids: Any = None, *, time: Any = None) -> Tensor:
        """See `Model.score`."""
        graph, rows = self._opened(TypedGraph.of(data), ids)
        if self.settings.popularity and graph.target not in graph.times:  # Sides decide degrees.
            graph = self._with_sides(graph)
        pairs = graph.placed_pairs(pairs, "pairs")
        parts = {}
        for asked, past, z in self._snapshots(graph, rows, pairs, time):
            src, dst = pairs[:, asked]
            parts[asked] = self.scorer(z, past.known()).pairs(src, dst[:, None])[:, 0]
        out = _in_order(parts, graph)
        return self.target.predict(out) if self.target else out

    def recommend(
        self, data: Any, nodes: Any = None, k: int = 10, ids: Any = None, *, time: Any = None
    ) -> tuple[Tensor, Tensor]:
        """See `Model.recommend`."""
        self._check_recommending(k)
        graph, rows = self._opened(TypedGraph.of(data), ids)
        graph, ends = self._with_sides(graph), graph.target[::2]
        if every := nodes is None:
            nodes = None if graph.side is None else ~graph.side[graph.rows(ends[0])]
        kind, sources = chosen(graph.typed, nodes, ends)
        sources, targets, scores = sources + graph.rows(kind).start, {}, {}
        for asked, past, z in self._snapshots(graph, rows, sources[None], time, not every):
            links = past.known()
            targets[asked], scores[asked] = links.best(self.scorer(z, links), sources[asked], k)
        start = graph.rows(ends[kind == ends[0]]).start
        return (_in_order(targets, graph) - start).clamp(min=-1), _in_order(scores, graph)

    def _infer(self, data: Any, ids: Any, nodes: Any, time: Any, embeddings: bool) -> Any:
        graph, rows = self._opened(TypedGraph.of(data), ids)
        wanted = torch.arange(graph.num_nodes)
        if nodes is not None:
            kind, wanted = chosen(graph.typed, nodes, list(self.schema.nodes))
            wanted = wanted + graph.rows(kind).start
        found = self._snapshots(graph, rows, wanted[None], time, nodes is not None)
        out = _in_order({asked: z[wanted[asked]] for asked, _, z in found}, graph)
        return _by_type(out, graph) if nodes is None and isinstance(data, HeteroData) else out

    def _with_sides(self, graph: FlatGraph) -> FlatGraph:
        """Training may have found them itself."""
        if self.shape.two_sided and graph.side is None:
            return replace(graph, side=self._sided(graph.links).side)
        return graph

    def _opened(self, typed: TypedGraph, ids: Any) -> tuple[FlatGraph, Tensor | None]:
        """The graph, and each node's row in the per-node state."""
        graph = FlatGraph.of(typed, self.schema)
        if ids is None and self.shape.num_nodes and self._has_trained_past(graph):
            ids = "same"
        ids = flat_ids(typed, self.schema, self.shape, ids)
        return graph, self.preprocessor.rows(graph.messages, ids) if self.shape.num_nodes else None

    def _has_trained_past(self, graph: FlatGraph) -> bool:
        """Whether it is the graph of training, but for later edges and further nodes."""
        until, counts = self.schema.until, {kind: n.count for kind, n in self.schema.nodes.items()}
        if until is None or any(graph.typed.nodes[k].count < n for k, n in counts.items()):
            return False
        dtype = torch.long if isinstance(until, int) else torch.float64
        past = graph.through(torch.tensor(until, dtype=dtype))
        if past.num_nodes > self.shape.num_nodes:
            known = {kind: torch.arange(count) for kind, count in counts.items()}
            past = replace(past, typed=past.typed.subgraph(known))
        return past.fingerprint in self.shape.graphs

    def _snapshots(
        self, graph: FlatGraph, rows: Tensor | None, nodes: Tensor, time: Any, born: bool = True
    ) -> Iterator[tuple[Tensor, FlatGraph, Tensor]]:
        """For each time: its columns of `nodes`, its past, and all the embeddings in that past.

        If `born`, those nodes must exist by then.
        """
        asked = torch.arange(nodes.size(1))
        time = None if time is None else Seeds.at(graph.typed, graph.target[0], asked, time).time
        if time is None or len(asked) == 0:
            yield asked, graph, self._embeddings(graph, rows)
            return
        until = self.schema.until
        if self.shape.num_summaries and until is not None and time.min().item() <= until:
            raise ValueError(
                f"the model's inputs hold the labels up to time {until}, so time must be later"
            )
        for moment in time.unique():
            own, past = asked[time == moment], graph.before(moment, moment)
            if born and len(early := own[~past.existing(moment)[nodes[:, own]].all(0)]):
                raise ValueError(f"entry {int(early[0])} has a node whose own time is after time")
            yield own, past, self._embeddings(past, rows)

    def _embeddings(self, graph: FlatGraph, rows: Tensor | None) -> Tensor:
        inputs = encoded(self.encoder, self.preprocessor(self.flattened(graph), rows), rows)
        return placement.inference(self.net, inputs, embeddings=True)


def _in_order(parts: dict[Tensor, Tensor], graph: FlatGraph) -> Tensor:
    """Joins results that are keyed by the positions of their rows, on the user's device."""
    joined = torch.cat([part.to(graph.typed.home) for part in parts.values()])
    return joined[torch.cat(list(parts)).argsort()]


def _by_type(out: Tensor, graph: FlatGraph) -> dict[NodeType, Tensor]:
    return {kind: out[graph.rows(kind)] for kind in graph.typed.nodes}
