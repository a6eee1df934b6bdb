"""Turns a sample into a `Data` by selecting the rows of every node and edge attribute."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Data
from torch_geometric.loader.utils import index_select
from torch_geometric.sampler import SamplerOutput
from torch_geometric.typing import SparseTensor, TensorFrame

from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.kernels.cpu.gather import gather_csr_rows, gather_rows
from pyg_sage.kernels.pool import empty
from pyg_sage.sampling.sample import Sample
from pyg_sage.sampling.sampler import NeighborSampler

_STRUCTURE = frozenset({"edge_index", "adj_t", "adjacency", "num_nodes"})
_MIN_KERNEL_BYTES = 1 << 18


class Attributes:
    """Builds the batches of one `Data`. As in PyG, attributes set on it later are seen."""

    def __init__(self, data: Data, sampler: NeighborSampler) -> None:
        self.data, self.sampler = data, sampler
        compressed = isinstance(data, CompressedData)
        self.template = Data() if compressed else data
        self.has_adj_t = "adj_t" in data and not compressed
        self.has_edge_index = "edge_index" in data or compressed
        self.adj_values = _adjacency_values(data) if self.has_adj_t else None
        layout = getattr(data.adj_t, "layout", None) if self.has_adj_t else None
        if sampler.replace and layout in (torch.sparse_coo, torch.sparse_csc):
            raise ValueError("replace=True repeats edges, which this adj_t would merge: use CSR")
        self._edges = data.get("edge_index")
        self._levels: dict[str, tuple[Any, str | None, int]] = {}
        for key, value in data:
            if key not in _STRUCTURE:
                self._classify(key, value)

    def batch(self, sample: Sample, fields: dict[str, Any]) -> Data:
        """The sample's batch, with `fields` on top. A field that is None is left out."""
        node, edge, edge_index = sample.node, sample.edge, sample.edge_index
        if edge_index is None:
            edge_index = torch.stack([sample.row, sample.col])
        if self.has_adj_t:  # Sparse matrices keep their entries in order, so all edges follow.
            order = (edge_index[1] << 32 | edge_index[0]).argsort(stable=True)
            edge_index, edge = edge_index[:, order], edge[order]
        stored = self.data._store._mapping
        if stored.get("edge_index") is not self._edges and not self._only_moved(stored):
            raise ValueError(
                "data.edge_index was replaced after the loader was built: build it again"
            )
        device = self.sampler.data_device if self._edges is None else self._edges.device
        values: dict[str, Any] = dict.fromkeys(stored) | {"n_id": node, "e_id": edge}
        if self.has_edge_index:
            values["edge_index"] = edge_index
        fields = {
            "batch": sample.batch,
            "num_sampled_nodes": sample.num_sampled_nodes,
            "num_sampled_edges": sample.num_sampled_edges,
            **fields,
        }
        values.update(fields)
        if device != self.sampler.device:
            values = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in values.items()}
        indices = {"node": node, "edge": edge}
        placed = {"node": values["n_id"], "edge": values["e_id"]}

        for key, value in stored.items():
            if key in _STRUCTURE or key in fields:
                continue
            known = self._levels.get(key)
            _, level, dim = known if known and known[0] is value else self._classify(key, value)
            if level is not None:
                on_host = not isinstance(value, Tensor) or value.is_cpu
                index = (indices if on_host else placed)[level]
                value = None if index is None else self._select(key, value, index, dim)
            values[key] = value
        if "num_nodes" in stored:
            values["num_nodes"] = node.numel()
        if self.has_adj_t:
            values["adj_t"] = self._adj_t(edge_index.to(device), placed["edge"], node.numel())
        out = copy.copy(self.template)
        out._store._mapping = {key: value for key, value in values.items() if value is not None}
        return out

    def _only_moved(self, stored: dict[str, Any]) -> bool:
        """Whether the data's new `edge_index` holds the old edges, as after `data.to(device)`."""
        old, self._edges = self._edges, stored.get("edge_index")
        if old is None or self._edges is None or torch.equal(old, self._edges.to(old)):
            return True
        self._edges = old
        return False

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

    def _classify(self, key: str, value: Any) -> tuple[Any, str | None, int]:
        """Notes whether an attribute belongs to nodes, to edges or to neither, and along what."""
        size, dim = None, 0
        if isinstance(value, Tensor | np.ndarray) and value.ndim > 0:
            dim = self.data.__cat_dim__(key, value, self.data._store)
            size = value.shape[dim] if isinstance(dim, int) else None
        elif isinstance(value, list | tuple | TensorFrame):
            size = len(value)
        fits_nodes, fits_edges = size == self.sampler.num_nodes, size == self.sampler.num_edges
        if size is not None:
            # One row of y is the whole graph's label, and y may label the edges too.
            if not fits_nodes and (key == "x" or (key == "y" and size > 1 and not fits_edges)):
                nodes = self.sampler.num_nodes
                raise ValueError(f"data.{key} has {size} rows, but there are {nodes} nodes")
            if not fits_edges and key in ("edge_weight", "edge_attr"):
                edges = self.sampler.num_edges
                raise ValueError(f"data.{key} has {size} rows, but there are {edges} edges")
        named_for_edges = "edge" in key or key in ("e_id", self.sampler.weight_attr)
        level = "node" if fits_nodes else None
        if fits_edges and (named_for_edges or not fits_nodes):
            level = "edge"
        if level and isinstance(value, Tensor) and value.layout == torch.sparse_csr:
            ptr, entries = value.crow_indices(), value.col_indices().numel()
            if ptr.shape != (len(value) + 1,) or dim != 0:
                raise ValueError(f"data.{key} must be a CSR matrix with one row for each {level}")
            if ptr[0] != 0 or ptr[-1] > min(entries, len(value.values())) or (ptr.diff() < 0).any():
                raise ValueError(f"the row pointers of data.{key} must ascend within its entries")
        self._levels[key] = known = value, level, dim
        return known

    def _select(self, key: str, value: Any, index: Tensor, dim: int) -> Any:
        if isinstance(value, list | tuple):
            return [value[i] for i in index.tolist()]
        if not isinstance(value, Tensor):
            return index_select(value, index.cpu(), dim)
        if index.device != value.device:
            index = index.to(value.device)
        if value.layout == torch.sparse_csr:
            return gather_csr_rows(value, index)
        if (
            value.layout == torch.strided
            and value.nbytes * index.numel() > _MIN_KERNEL_BYTES * value.size(dim)
            and type(value) is Tensor
            and value.is_cpu
            and dim == 0
            and value.is_contiguous()
            and not value.requires_grad
        ):
            return gather_rows(value, index, self._allocate(index.numel(), value))
        return value.index_select(dim, index)

    def _allocate(self, rows: int, like: Tensor) -> Tensor:
        """Room for rows of `like`; in a worker, in memory that the parent can map."""
        shape = rows, *like.shape[1:]
        if get_worker_info() is None:
            return empty(*shape, dtype=like.dtype)
        storage = torch.UntypedStorage._new_shared(like.nbytes // len(like) * rows)
        return like.new_empty(0).set_(storage).view(shape)

    def _adj_t(self, edge_index: Tensor, edge: Tensor, n: int) -> Any:
        """The batch's edges as a sparse matrix of the same kind as the data's."""
        like, (src, dst) = self.data.adj_t, edge_index
        values = self.adj_values
        if values is not None:  # They stay behind if the data moves.
            values = values.index_select(0, edge.to(values.device)).to(edge.device)
        if isinstance(like, SparseTensor):
            return SparseTensor(
                row=dst, col=src, value=values, sparse_sizes=(n, n), is_sorted=True, trust_data=True
            )
        assert values is not None
        size = n, n, *values.shape[1:]
        if like.layout == torch.sparse_csr:
            ptr = torch.searchsorted(dst, torch.arange(n + 1, device=dst.device))
            return torch.sparse_csr_tensor(ptr, src, values, size, check_invariants=False)
        coo = torch.sparse_coo_tensor(
            edge_index.flip(0),
            values,
            size,
            check_invariants=False,
            is_coalesced=True,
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
