"""Reads the edges of a `(FeatureStore, GraphStore)` once, and its features batch by batch."""

import copy
from typing import Any

import torch
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.typed import EDGES, NODES, naming, store_of

_IDS = "n_id", "e_id"  # As in PyG, the data's own replace the sampler's.


def is_remote(data: Any) -> bool:
    """Whether `data` is a pair of stores. Two graphs are not, though PyG's graphs are stores."""
    if not (isinstance(data, tuple | list) and len(data) == 2):
        return False
    if isinstance(data[0], Data | HeteroData) and not (type(data) is tuple and data[0] is data[1]):
        return False
    return isinstance(data[0], FeatureStore) and isinstance(data[1], GraphStore)


class Remote:
    """A pair of stores. An edge's id is its position in what `graph_store.coo()` gives.

    `structure` is a graph with the edges and the numbers of nodes, and what `load` has added.
    """

    def __init__(self, feature_store: FeatureStore, graph_store: GraphStore) -> None:
        self.feature_store, self.graph_store = feature_store, graph_store
        edge_attrs = graph_store.get_all_edge_attrs()
        self.typed = all(attr.edge_type is not None for attr in edge_attrs)
        src, dst, _ = graph_store.coo()
        if not self.typed:
            src, dst = {EDGES: src}, {EDGES: dst}
        edges = {kind: torch.stack([src[kind], dst[kind]]) for kind in src}
        counts = self._node_counts(edge_attrs, edges)
        self.structure: Any = HeteroData() if self.typed else CompressedData()
        for kind, count in counts.items():
            store_of(self.structure, kind).num_nodes = count
        for kind, edge_index in edges.items():
            with naming(kind):
                graph = Graph.from_edges(edge_index, counts[kind[0]], counts[kind[2]])
            store_of(self.structure, kind).adjacency = graph
        self._on_edges: dict[str, bool] = {}

    def _node_counts(self, edge_attrs: list[Any], edges: dict[Any, Any]) -> dict[str, int]:
        """From the edges' declared sizes, or else the features', or else the largest ids."""
        counts: dict[str, int] = {}
        for attr in edge_attrs:
            for kind, size in zip((attr.edge_type or EDGES)[::2], attr.size or (), strict=False):
                counts[kind] = max(counts.get(kind, 0), size or 0)
        attrs = self.feature_store.get_all_tensor_attrs()
        for attr in sorted(attrs, key=lambda attr: attr.attr_name != "x"):
            kind = attr.group_name if self.typed else NODES
            if isinstance(kind, str) and not counts.get(kind) and "edge" not in attr.attr_name:
                counts[kind] = self._rows(attr)
        largest: dict[str, int] = {}
        for edge_type, edge_index in edges.items():
            for kind, ids in zip(edge_type[::2], edge_index, strict=True):
                if not counts.get(kind):
                    largest[kind] = max(largest.get(kind, 0), int(ids.max()) + 1 if len(ids) else 0)
        return counts | largest

    def _rows(self, attr: Any) -> int:
        return (self.feature_store.get_tensor_size(_with_index(attr, None)) or (0,))[0]

    def _attrs(self) -> list[tuple[Any, Any]]:
        """The feature store's attributes that describe the graph, each with its type."""
        attrs, structure = self.feature_store.get_all_tensor_attrs(), self.structure
        if self.typed:
            kinds = {*structure.node_types, *structure.edge_types}
            return [(attr.group_name, attr) for attr in attrs if attr.group_name in kinds]
        for attr in attrs:
            if (name := attr.attr_name) not in self._on_edges:
                unlike_nodes = name != "x" and structure.num_edges != structure.num_nodes
                may_be = unlike_nodes or "edge" in name
                self._on_edges[name] = may_be and self._rows(attr) == structure.num_edges
        return [(EDGES if self._on_edges[attr.attr_name] else NODES, attr) for attr in attrs]

    def with_features(self, feature_store: FeatureStore) -> "Remote":
        """The same graph, with the features of that store."""
        other = copy.copy(self)
        other.feature_store, other._on_edges = feature_store, {}
        return other

    def load(self, names: list[str | None]) -> None:
        """Adds these attributes to `structure`, whole, for the sampler to draw by."""
        for kind, attr in self._attrs():
            store = store_of(self.structure, kind)
            if attr.attr_name in names and attr.attr_name not in store:
                store[attr.attr_name] = self.feature_store.get_tensor(_with_index(attr, None))

    def fill(self, batch: Data | HeteroData) -> None:
        """Adds the other attributes to a batch of `structure`, with one request."""
        wanted = []
        for kind, attr in self._attrs():
            store = store_of(batch, kind)
            index = store.get("n_id" if isinstance(kind, str) else "e_id")
            if index is not None and (attr.attr_name not in store or attr.attr_name in _IDS):
                wanted.append((store, _with_index(attr, index)))
        tensors = self.feature_store.multi_get_tensor([attr for _, attr in wanted])
        for (store, attr), tensor in zip(wanted, tensors, strict=True):
            store[attr.attr_name] = tensor


def _with_index(attr: Any, index: Any) -> Any:
    attr = copy.copy(attr)
    if not attr.is_set("group_name"):  # As a `Data` lists its attributes.
        attr.group_name = None
    attr.index = index
    return attr
