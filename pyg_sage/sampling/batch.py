"""Turns a sample into a batch by selecting the rows of every node and edge attribute."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import SparseTensor

from pyg_sage._compat import attributes, set_attributes, storage_of, typed_copy, with_attributes
from pyg_sage.graph import CompressedData, CompressedHeteroData, Graph, check_ids, sparse
from pyg_sage.graph.attributes import Level, level_of, other_keys, select, shape_of
from pyg_sage.graph.block import attach_blocks
from pyg_sage.graph.typed import EDGES, NODES, naming, store_of, stores_of
from pyg_sage.sampling.sampler import HopSampler, Sample, TypedSample

Fields = list[tuple[Any, dict[str, Any]]]  #: Each with its node or edge type. None is left out.


class BatchBuilder:
    """Builds the batches of one graph. As in PyG, attributes set on it later are seen."""

    def __init__(self, data: Data | HeteroData, sampler: HopSampler, cls: Any = None) -> None:
        self.data, self.sampler = data, sampler
        if cls is None and isinstance(data, CompressedData | CompressedHeteroData):
            cls = HeteroData if sampler.typed else Data
        self.template = None if cls is None else cls()
        stores = dict(stores_of(data))
        kinds = [*sampler.node_counts, *sampler.graphs] if sampler.typed else [EDGES]
        self.cutters = {kind: Cutter(data, kind, stores.get(kind, {}), sampler) for kind in kinds}

    def build(self, sample: Any, fields: Fields) -> Data | HeteroData:
        """The sample's batch, with `fields` on top."""
        like = self.data if self.template is None else self.template
        if self.sampler.typed:
            is_stock = type(like).__copy__ is HeteroData.__copy__
            return self._fill_types((typed_copy if is_stock else copy.copy)(like), sample, fields)
        own = {"batch": sample.batch, "num_sampled_nodes": sample.num_sampled_nodes}
        own["num_sampled_edges"] = sample.num_sampled_edges
        for _, values in fields:
            own |= values
        node, counts, edge_index = sample.node, sample.num_sampled_nodes, sample.edge_index
        if edge_index is None:
            edge_index, counts = torch.stack([sample.row, sample.col]), None
        edges = edge_index, sample.edge, (node, node), (counts, counts)
        values = self.cutters[EDGES].cut(storage_of(self.data), own, node, edges)
        if type(like).__copy__ is not Data.__copy__:
            like = copy.copy(like)
        return with_attributes(like, values)

    def _fill_types(self, out: HeteroData, sample: TypedSample, fields: Fields) -> HeteroData:
        own: dict[Any, dict[str, Any]] = {kind: {} for kind in self.cutters}
        for name in "batch", "num_sampled_nodes", "num_sampled_edges":
            for kind, value in (getattr(sample, name) or {}).items():
                own[kind][name] = value
        for kind, values in fields:
            own[kind] = own.get(kind, {}) | values
        if self.template is not None:
            set_attributes(out.stores[0], dict(attributes(self.data.stores[0])))
        stores = dict(stores_of(self.data))
        nodes, per_hop = sample.node, sample.num_sampled_nodes or {}
        for kind, values in own.items():
            store, cutter = stores.get(kind, {}), self.cutters.get(kind)
            if cutter is None:  # Pairs of a type that the graph lacks.
                values = {key: value for key, value in values.items() if value is not None}
            elif isinstance(kind, str):
                values = cutter.cut(store, values, nodes[kind], None)
            else:
                (src, _, dst), edge_index = kind, sample.edge_index.get(kind)
                counts = per_hop.get(src), per_hop.get(dst)
                if edge_index is None:
                    edge_index = torch.stack([sample.row[kind], sample.col[kind]])
                    counts = None, None
                edges = edge_index, sample.edge[kind], (nodes[src], nodes[dst]), counts
                values = cutter.cut(store, values, None, edges)
            set_attributes(store_of(out, kind), values)
        return out

    def checked(self, output: Any) -> Sample | TypedSample:
        """A sample that a user's function has made or changed, made safe to gather from."""
        typed, name = self.sampler.typed, "the transformed sample"
        sample = (TypedSample if typed else Sample)(None, None, None, None)
        sample.__dict__.update(vars(output), edge_index={} if typed else None)
        nodes = dict(sample.node) if typed else {NODES: sample.node}
        edges = dict(sample.edge or dict.fromkeys(sample.row)) if typed else {EDGES: sample.edge}
        nothing = torch.zeros(0, dtype=torch.int64, device=self.sampler.device)
        for kind, count in self.sampler.node_counts.items():
            check_ids(nodes.setdefault(kind, nothing), count, name)
            nodes[kind] = nodes[kind].long()
        for edge_type, graph in self.sampler.graphs.items():
            if (ids := edges.setdefault(edge_type, nothing)) is not None:
                if ((ids < 0) | (ids >= graph.num_edges)).any():
                    raise ValueError(f"{name} holds an edge id that the graph lacks")
                edges[edge_type] = ids.long()
        if typed:
            sample.node, sample.edge, none = nodes, edges, dict.fromkeys(edges, nothing)
            sample.row, sample.col = none | sample.row, none | sample.col
        else:
            sample.node, sample.edge = nodes[NODES], edges[EDGES]
        return sample


class Cutter:
    """Cuts the attributes of one node type or one edge type, or of a `Data`, which is both."""

    def __init__(self, data: Data | HeteroData, kind: Any, store: Any, sampler: HopSampler) -> None:
        self.data, self.kind, graph = data, kind, sampler.graphs.get(kind)
        self.device, self.data_device = sampler.device, sampler.data_device
        self.num_nodes = sampler.node_counts.get(NODES if kind == EDGES else kind)
        self.num_edges = None if graph is None else graph.num_edges
        self.weight_attr = None if graph is None else sampler.settings.weight_attr
        self.has_adj_t = graph is not None and "adj_t" in store
        self.has_adj_t &= not isinstance(data, CompressedData)
        self.has_edge_index = "edge_index" in store or not self.has_adj_t
        if graph is not None and self.has_adj_t:
            with naming(kind):
                self.adj_values = _adjacency_values(store, graph)
            layout = getattr(store.adj_t, "layout", None)
            if sampler.settings.replace and layout in (torch.sparse_coo, torch.sparse_csc):
                raise ValueError(
                    "replace=True repeats edges, which this adj_t would merge: use CSR"
                )
        self._known: tuple[Any, dict[str, Level]] = None, {}
        self._levels(store, store)

    def _levels(self, store: Any, stored: Any) -> dict[str, Level]:
        """The attributes to cut, worked out again whenever the data's names or shapes change."""
        shapes = [(key, id(value), shape_of(value)) for key, value in stored.items()]
        if shapes != self._known[0]:
            with naming(self.kind):
                levels = {key: self._level(store, key) for key in other_keys(store)}
            self._known = shapes, {k: level for k, level in levels.items() if level.kind != "graph"}
        return self._known[1]

    def _level(self, store: Any, key: str) -> Level:
        value, n = store[key], self.num_nodes
        level = level_of(self.data, key, n, self.num_edges, key == self.weight_attr, store)
        # One row of y is the whole graph's label. More would be read as those of the seeds.
        if key == "y" and n is not None and level.kind == "graph" and shape_of(value)[:1] > (1,):
            raise ValueError(f"data.y has {len(value)} rows, but there are {n} nodes")
        if level.kind != "graph" and isinstance(value, Tensor) and sparse.is_csr(value):
            sparse.check_rows(value, f"data.{key}")
        return level

    def cut(self, store: Any, fields: dict[str, Any], node: Any, edges: Any) -> dict[str, Any]:
        """The batch's attributes for this store, with `fields` on top.

        `node` holds node ids. `edges` holds the `edge_index`, the edge ids, both ends' nodes, and
        both ends' counts by hop if the edges are as they were drawn. Either may be None.
        """
        stored = attributes(store) if store else {}
        values, edge, counts = {} if node is None else {"n_id": node}, None, (None, None)
        if edges is not None:
            edge_index, edge, ends, counts = edges
            if self.has_adj_t:  # Sparse matrices keep their entries in order, so all edges follow.
                order = (edge_index[1] << 32 | edge_index[0]).argsort(stable=True)
                edge_index, edge = edge_index[:, order], None if edge is None else edge[order]
            values["e_id"], values["edge_index"] = edge, edge_index
        values |= fields
        device = stored["edge_index"].device if "edge_index" in stored else self.data_device
        if device != self.device:
            values = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in values.items()}
        if counts[0] is not None:
            hops = counts[1], fields["num_sampled_edges"]
            attach_blocks(values["edge_index"], *hops, values["e_id"], counts[0])

        on_host, placed = (node, edge), (values.get("n_id"), values.get("e_id"))
        values = stored | values
        if isinstance(stored.get("adjacency"), Graph):
            values["adjacency"] = values["num_edges"] = None
        for key, level in self._levels(store, stored).items():
            if key not in fields:
                nodes, ids = on_host if getattr(stored[key], "is_cpu", True) else placed
                index = ids if level.kind == "edge" else nodes
                values[key] = None if index is None else select(stored[key], index, level)
        weight = values.get(self.weight_attr or "") if fields.get("num_sampled_edges") else None
        if isinstance(weight, Tensor) and weight.is_cpu and not weight.all():  # As through NumPy.
            raise ValueError(f"data.{self.weight_attr} was changed after the loader was built")
        if node is not None and "num_nodes" in stored:
            values["num_nodes"] = node.numel()
        if edges is not None:
            values["adj_t"] = None
            if self.has_adj_t:
                size = ends[1].numel(), ends[0].numel()
                values["adj_t"] = self._adj_t(store.adj_t, values["edge_index"], placed[1], size)
            if not self.has_edge_index:
                del values["edge_index"]
        return {key: value for key, value in values.items() if value is not None}

    def _adj_t(self, like: Any, edge_index: Tensor, edge: Any, size: tuple[int, ...]) -> Any:
        """The batch's edges as a sparse matrix of the same kind as the data's."""
        (src, dst), values = edge_index, None if edge is None else self.adj_values
        if values is not None:  # They stay behind if the data moves.
            values = values.index_select(0, edge.to(values.device)).to(edge.device)
        if isinstance(like, SparseTensor):
            return SparseTensor(
                row=dst, col=src, value=values, sparse_sizes=size, is_sorted=True, trust_data=True
            )
        values = torch.ones_like(src, dtype=like.dtype) if values is None else values
        size = *size, *values.shape[1:]
        if sparse.is_csr(like):
            ptr = torch.searchsorted(dst, torch.arange(size[0] + 1, device=dst.device))
            return sparse.csr(ptr, src, values, size)
        coo = torch.sparse_coo_tensor(
            edge_index.flip(0), values, size, check_invariants=False, is_coalesced=True
        )
        return coo.to_sparse(layout=like.layout)


def _adjacency_values(store: Any, graph: Graph) -> Tensor | None:
    """The values of `store.adj_t` by edge id. An `edge_index` beside it sets the ids."""
    matrix, values = Graph.from_adjacency(store.adj_t)
    if "edge_index" not in store:
        return values
    matrix = matrix.sort_rows()
    listed = Graph.from_edges(store.edge_index, graph.num_src, graph.num_dst).sort_rows()
    if not (torch.equal(matrix.ptr, listed.ptr) and torch.equal(matrix.src, listed.src)):
        raise ValueError("data.adj_t and data.edge_index hold different edges; remove one")
    if values is None:
        return None
    values = matrix.arrange(values)
    return values if listed.edge_id is None else values[listed.edge_id.argsort()]
