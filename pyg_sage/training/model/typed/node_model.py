"""A model of nodes on a graph with types, times or edge features."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.graph.typed import EdgeType, NodeType, store_of
from pyg_sage.nn import HeteroSAGENet
from pyg_sage.nn.stack import evaluating
from pyg_sage.nn.typed_encoder import TypedEncoder
from pyg_sage.training.model import scaling
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.neighborhoods import are_few
from pyg_sage.training.model.networks import Network, headless, layer_options, scale_roots
from pyg_sage.training.model.preprocessor import Preprocessor
from pyg_sage.training.model.state import rows_of
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.model.typed.inputs import AGE_WIDTH, TypedInputs, context_width
from pyg_sage.training.model.typed.schema import Schema
from pyg_sage.training.model.typed.seeds import Seeds, chosen
from pyg_sage.training.world import World


class Moments(torch.nn.Module):
    """What the scaling of each type's `x` or `edge_attr` has learnt."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.parts: dict[Any, Any] = schema.nodes | {edge.kind: edge for edge in schema.edges}
        self.names = {kind: str(i) for i, kind in enumerate(sorted(self.parts, key=str))}
        for kind, part in self.parts.items():
            self.register_buffer(self.names[kind], scaling.unfitted(part.scaling, part.width))

    def of(self, kind: NodeType | EdgeType) -> Tensor | None:
        moments = getattr(self, self.names[kind])
        return None if moments is None else moments.cpu()

    def fit(self, graph: TypedGraph, until: Tensor | None) -> None:
        """From the rows that are dated up to `until`. A type with none yet stays as it is."""
        for kind, part in self.parts.items():
            if self.of(kind) is not None:
                rows = graph.features_until(kind, until)
                rows = rows if len(rows) else torch.zeros(1, part.width)
                setattr(self, self.names[kind], scaling.fitted(rows, part.scaling))


class TypedModel(Model):
    """An encoder for each type, and a `HeteroSAGENet`. Per-node state spans all the types."""

    def _build(self, network: Network | None) -> None:
        s, shape = self.settings, self.shape
        assert shape.schema is not None and isinstance(shape.schema.target, str)
        self.schema, self.node_type = schema, _ = shape.schema, shape.schema.target
        self.moments = Moments(schema)
        self.preprocessor = Preprocessor(replace(s, scaling="none"), shape)
        widths = {
            kind: (node.width + self.preprocessor.width, context_width(schema, kind))
            for kind, node in schema.nodes.items()
        }
        rows = shape.num_nodes * s.id_embeddings
        options, rates = layer_options(s), (s.id_dropout, s.input_dropout)
        self.encoder = TypedEncoder(s.hidden, widths, rows, *rates, options["act"])
        edge_dim = {
            kind: width
            for edge in schema.edges
            for kind in edge.kinds
            if (width := edge.width + AGE_WIDTH * edge.timed)
        }
        sizes = s.hidden, s.hidden, len(s.fanouts), shape.num_classes
        metadata = list(schema.nodes), schema.relations
        self.net = HeteroSAGENet(metadata, *sizes, edge_dim=edge_dim, **options)
        scale_roots(self.net, s.root_scale)
        for kind in set(schema.nodes) - {self.node_type} if self.net.head else ():
            self.net.head[kind] = torch.nn.Identity()

    def forward(
        self, data: Any, edge_index: Any = None, edge_weight: Any = None, *, ids: Any = None
    ) -> Tensor:
        """As `Model.forward`, for the rows that `predict` returns. It takes a whole graph."""
        inputs = TypedInputs(self, whole_graph(data, edge_index, edge_weight), ids)
        seeds = Seeds.of(inputs.graph, self.node_type)
        loader = inputs.loader(seeds.kind, seeds.nodes, seeds.time, exact=True)
        batch = inputs.batch(loader(torch.arange(len(seeds.nodes))), seeds.time)
        return self._scored(self._apply_to(self.net, batch, seeds.kind))

    def _apply_to(self, net: Any, batch: Data, kind: NodeType) -> Tensor:
        batch = on_device(batch, self._device)
        return seed_outputs(net, self._encode_types(batch), batch, kind)

    def _encode_types(self, batch: Data) -> dict[NodeType, Tensor]:
        table = self.encoder.table
        ids = None if table is None else rows_of(table, batch.n_id)
        return self.encoder(batch.x, batch.context, ids)

    def _infer(self, data: Any, ids: Any, nodes: Any, time: Any, embeddings: bool) -> Any:
        if time is not None and not self.schema.span:
            raise ValueError("this model was trained without times, and takes no time")
        prepare = lambda: TypedInputs(self, TypedGraph.of(data), ids, live=True)  # noqa: E731
        inputs = self._prepared(data, ids, prepare) if nodes is not None else prepare()
        out, home = self._outputs(inputs, data, nodes, time, embeddings), inputs.graph.home
        return {k: v.to(home) for k, v in out.items()} if isinstance(out, dict) else out.to(home)

    def _outputs(
        self, inputs: TypedInputs, data: Any, nodes: Any, time: Any, embeddings: bool
    ) -> Tensor | dict[NodeType, Tensor]:
        graph, kind = inputs.graph, self.node_type
        if embeddings and nodes is None and isinstance(data, HeteroData):
            if not self.schema.span:
                return self.infer_whole(inputs, list(self.schema.nodes), embeddings)
            every = (Seeds.at(graph, kind, None, time) for kind in self.schema.nodes)
            return {seeds.kind: self.infer(inputs, seeds, embeddings) for seeds in every}
        if nodes is None and time is None and not embeddings:
            return self.infer(inputs, Seeds.of(graph, kind), embeddings)
        kinds = list(self.schema.nodes) if embeddings else [kind]
        seeds = Seeds.at(graph, *chosen(graph, nodes, kinds), time)
        if not (embeddings and nodes is None):
            seeds.check_born(graph)
        return self.infer(inputs, seeds, embeddings)

    def infer(
        self,
        inputs: TypedInputs,
        seeds: Seeds,
        embeddings: bool = False,
        world: World | None = None,
    ) -> Tensor:
        """The seeds' outputs, on the CPU, with the work shared among the world's processes."""
        kind, nodes, time = seeds
        if time is None and not are_few(nodes, inputs.graph.nodes[kind].count):
            return self.infer_whole(inputs, [kind], embeddings, world)[kind][nodes]
        step, places = self.settings.batch_size, None
        if time is None:  # All the neighbourhoods together are no larger than the graph.
            (nodes, places), step = nodes.unique(return_inverse=True), len(nodes)
        net = headless(self.net) if embeddings else self.net
        loader, mine = inputs.loader(kind, nodes, time, exact=True), torch.arange(len(nodes))
        mine = mine if world is None else mine[world.rows(len(mine))]
        parts = [torch.empty(0, net.out_channels if net.head else net._width(net.num_layers - 1))]
        with evaluating(self), evaluating(net):
            for items in filter(len, mine.split(step)):
                batch = inputs.batch(loader(items), None if time is None else time[items])
                parts.append(self._apply_to(net, batch, kind).float().cpu())
        out = torch.cat(parts) if world is None else world.gather(torch.cat(parts))
        return out if places is None else out[places]

    def infer_whole(
        self, inputs: TypedInputs, kinds: list[NodeType], embeddings: bool, world: Any = None
    ) -> dict[NodeType, Tensor]:
        """Exact inference, layer by layer, on a graph without times."""
        graph = copy.copy(inputs.structure)
        with evaluating(self):
            for kind, x in self._encode_types(on_device(inputs.whole(), self._device)).items():
                store_of(graph, kind).x = x.cpu()
        weights = {kind: s.edge_weight for kind, s in graph.edge_items() if "edge_weight" in s}
        options = {"node_types": kinds, "embeddings": embeddings, "partition": world}
        return self.net.inference(graph, weights, **options)

    def _sided(self, data: Data, time: Any = None) -> Any:
        raise ValueError("this model predicts the labels of nodes: use train_links for links")


def whole_graph(data: Any, edge_index: Any, edge_weight: Any) -> TypedGraph:
    """From the arguments of a model's `forward`."""
    if edge_index is not None or edge_weight is not None:
        raise ValueError("this model has types, times or edge features: pass it a graph")
    graph = TypedGraph.of(data)
    if any(getattr(store.get("x"), "requires_grad", False) for store in data.node_stores):
        raise ValueError("no gradient reaches x in a model with types, times or edge features")
    return graph


def on_device(batch: Data, device: torch.device) -> Data:
    return batch if device.type == "cpu" else batch.to(device)


def seed_outputs(net: Any, x: dict[NodeType, Tensor], batch: Data, kind: NodeType) -> Tensor:
    """The network on a batch from `TypedInputs`, whose nodes were encoded as `x`."""
    edges = batch.edge_index, batch.edge_weight, batch.nodes_per_hop, batch.edges_per_hop
    return net(x, *edges, edge_attr=batch.edge_attr, node_types=[kind])[kind]
