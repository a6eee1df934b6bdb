"""Turns a sample into a `Data` by selecting the rows of every node and edge attribute."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import SamplerOutput
from torch_geometric.typing import SparseTensor

from pyg_sage._compat import attributes, set_attributes
from pyg_sage.graph import CompressedData, Graph, check_ids, sparse
from pyg_sage.graph.attributes import Level, level_of, other_keys, select, shape_of
from pyg_sage.graph.block import attach_blocks
from pyg_sage.sampling.sampler import NeighborSampler, Sample


class BatchBuilder:
    """Builds the batches of one `Data`. As in PyG, attributes set on it later are seen."""

    def __init__(self, data: Data, sampler: NeighborSampler) -> None:
        self.data, self.sampler = data, sampler
        compressed = isinstance(data, CompressedData)
        self.template = Data() if compressed else data
        self.has_adj_t = "adj_t" in data and not compressed
        self.has_edge_index = "edge_index" in data or not self.has_adj_t
        self.adj_values = _adjacency_values(data) if self.has_adj_t else None
        layout = getattr(data.adj_t, "layout", None) if self.has_adj_t else None
        if sampler.replace and layout in (torch.sparse_coo, torch.sparse_csc):
            raise ValueError("replace=True repeats edges, which this adj_t would merge: use CSR")
        self._known: tuple[Any, dict[str, Level]] = None, {}
        self._levels()

    def _levels(self) -> dict[str, Level]:
        """The attributes to cut, worked out again whenever the data's names or shapes change."""
        stored = attributes(self.data)
        shapes = [(key, id(value), shape_of(value)) for key, value in stored.items()]
        if shapes != self._known[0]:
            levels = {key: self._level(key) for key in other_keys(self.data)}
            self._known = shapes, {k: level for k, level in levels.items() if level.kind != "graph"}
        return self._known[1]

    def _level(self, key: str) -> Level:
        value, n = self.data[key], self.sampler.num_nodes
        level = level_of(self.data, key, n, self.sampler.num_edges, key == self.sampler.weight_attr)
        # One row of y is the whole graph's label. More would be read as those of the seeds.
        if key == "y" and level.kind == "graph" and shape_of(value)[:1] > (1,):
            raise ValueError(f"data.y has {len(value)} rows, but there are {n} nodes")
        if level.kind != "graph" and isinstance(value, Tensor) and sparse.is_csr(value):
            sparse.check_rows(value, f"data.{key}")
        return level

    def build(self, sample: Sample, fields: dict[str, Any]) -> Data:
        """The sample's batch, with `fields` on top. A field that is None is left out."""
        stored, sampler = attributes(self.data), self.sampler
        node, edge, edge_index = sample.node, sample.edge, sample.edge_index
        counts = sample.num_sampled_nodes, sample.num_sampled_edges
        if edge_index is None:
            edge_index = torch.stack([sample.row, sample.col])
        if self.has_adj_t:  # Sparse matrices keep their entries in order, so all edges follow.
            order = (edge_index[1] << 32 | edge_index[0]).argsort(stable=True)
            edge_index, edge = edge_index[:, order], edge[order]
        fields = {
            "edge_index": edge_index,
            "batch": sample.batch,
            "num_sampled_nodes": counts[0],
            "num_sampled_edges": counts[1],
            **fields,
        }
        values = {"n_id": node, "e_id": edge, **fields}
        device = stored["edge_index"].device if "edge_index" in stored else sampler.data_device
        if device != sampler.device:
            values = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in values.items()}
        if sample.edge_index is not None and counts[0] is not None:
            attach_blocks(values["edge_index"], *counts, values["e_id"])

        on_host, placed = (node, edge), (values["n_id"], values["e_id"])
        values = stored | values
        if isinstance(stored.get("adjacency"), Graph):
            del values["adjacency"]
        for key, level in self._levels().items():
            if key not in fields:
                nodes, edges = on_host if getattr(stored[key], "is_cpu", True) else placed
                index = edges if level.kind == "edge" else nodes
                values[key] = None if index is None else select(stored[key], index, level)
        weight = values.get(sampler.weight_attr or "") if counts[0] is not None else None
        if isinstance(weight, Tensor) and weight.is_cpu and not weight.all():  # As through NumPy.
            raise ValueError(f"data.{sampler.weight_attr} was changed after the loader was built")
        values["num_nodes"] = node.numel() if "num_nodes" in stored else None
        values["adj_t"] = self._adj_t(values["edge_index"], *placed) if self.has_adj_t else None
        if not self.has_edge_index:
            del values["edge_index"]
        out = copy.copy(self.template)
        set_attributes(out, {key: value for key, value in values.items() if value is not None})
        return out

    def checked(self, output: SamplerOutput) -> Sample:
        """A sample that a user's function has made or changed, made safe to gather from."""
        sample = Sample(output.node, output.row, output.col, output.edge)
        sample.__dict__.update(vars(output), edge_index=None)
        check_ids(sample.node, self.sampler.num_nodes, "the transformed sample")
        sample.node = sample.node.long()
        if sample.edge is not None:
            if ((sample.edge < 0) | (sample.edge >= self.sampler.num_edges)).any():
                raise ValueError("the transformed sample holds an edge id that the graph lacks")
            sample.edge = sample.edge.long()
        return sample

    def _adj_t(self, edge_index: Tensor, node: Tensor, edge: Tensor) -> Any:
        """The batch's edges as a sparse matrix of the same kind as the data's."""
        like, (src, dst), n, values = self.data.adj_t, edge_index, len(node), self.adj_values
        if values is not None:  # They stay behind if the data moves.
            values = values.index_select(0, edge.to(values.device)).to(edge.device)
        if isinstance(like, SparseTensor):
            return SparseTensor(
                row=dst, col=src, value=values, sparse_sizes=(n, n), is_sorted=True, trust_data=True
            )
        assert values is not None
        size = n, n, *values.shape[1:]
        if sparse.is_csr(like):
            ptr = torch.searchsorted(dst, torch.arange(n + 1, device=dst.device))
            return sparse.csr(ptr, src, values, size)
        coo = torch.sparse_coo_tensor(
            edge_index.flip(0), values, size, check_invariants=False, is_coalesced=True
        )
        return coo.to_sparse(layout=like.layout)


def _adjacency_values(data: Data) -> Tensor | None:
    """The values of `data.adj_t` by edge id. An `edge_index` beside it sets the ids."""
    matrix, values = Graph.from_adjacency(data.adj_t)
    if "edge_index" not in data:
        return values
    matrix, listed = matrix.sort_rows(), Graph.of(data).sort_rows()
    if not (torch.equal(matrix.ptr, listed.ptr) and torch.equal(matrix.src, listed.src)):
        raise ValueError("data.adj_t and data.edge_index hold different edges; remove one")
    if values is None:
        return None
    values = matrix.arrange(values)
    return values if listed.edge_id is None else values[listed.edge_id.argsort()]
