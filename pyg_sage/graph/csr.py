"""The compressed graph that the layer, the sampler and the store share, and its input checks."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.typing import Adj, SparseTensor

from pyg_sage._compat import assert_async
from pyg_sage.kernels.cpu.csr import compress_sorted, group_by, sort_groups, sort_order
from pyg_sage.kernels.cpu.edge_stats import EdgeStats, edge_stats

MAX_NODES = 2**31 - 1


def check_ids(ids: Tensor, num_nodes: int, name: str, wait: bool = True) -> None:
    """Raises ValueError unless `ids` holds integers in `range(num_nodes)`.

    Args:
        ids: Any shape.
        num_nodes: The number of nodes.
        name: What the error calls `ids`.
        wait: If False, a GPU checks by a device-side assertion, and the host does not wait.

    Example:
        >>> check_ids(torch.tensor([0, 2]), 3, "seeds")
    """
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise ValueError(f"{name} must hold integer node ids, but its dtype is {ids.dtype}")
    if ids.is_cuda and not wait:
        assert_async(((ids >= 0) & (ids < num_nodes)).all())
    elif ids.numel() > 0:
        low, high = torch.stack(ids.aminmax()).tolist()
        if low < 0 or high >= num_nodes:
            raise ValueError(
                f"{name} holds node id {low if low < 0 else high}, but there are {num_nodes} "
                f"nodes, so ids run from 0 to {num_nodes - 1}"
            )


def as_pairs(pairs: Any, name: str) -> Tensor:
    """`pairs` as a plain tensor. Raises ValueError unless its shape is [2, E]."""
    if not isinstance(pairs, Tensor):
        raise ValueError(f"{name} must be a tensor, not {type(pairs).__name__}")
    if pairs.dim() != 2 or pairs.size(0) != 2:
        raise ValueError(f"{name} must have shape [2, E], not {list(pairs.shape)}")
    return pairs.as_tensor() if isinstance(pairs, EdgeIndex) else pairs


def check_row_pointers(
    ptr: Tensor, num_rows: int, num_entries: int, name: str, wait: bool = True
) -> None:
    """Raises ValueError unless `ptr` splits the entries into that many rows; see `check_ids`."""
    message = f"the row pointers of {name} must ascend from 0 to its number of entries"
    if num_rows < 0 or ptr.shape != (num_rows + 1,):
        raise ValueError(f"{message}, with one more than it has rows")
    ascends = (ptr[0] == 0) & (ptr[-1] == num_entries) & (ptr[1:] >= ptr[:-1]).all()
    if ptr.is_cuda and not wait:
        assert_async(ascends)
    elif not ascends:
        raise ValueError(message)


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges grouped by destination: node i's in-neighbours are `src[ptr[i] : ptr[i + 1]]`.

    Kernels trust these arrays, so build one through `of`, `from_edges` or `from_adjacency`.

    Attributes:
        ptr: int64 [destinations + 1].
        src: int32 [E].
        num_src: The number of source nodes.
        edge_id: [E], each edge's position in the input; None for the same order.
        rows_sorted: Whether each node's in-neighbours are known to ascend.

    Example:
        >>> data = Data(edge_index=torch.tensor([[2, 1, 0], [1, 0, 1]]), num_nodes=3)
        >>> graph = Graph.of(data).sort_rows()
        >>> graph.ptr.tolist(), graph.src.tolist(), graph.edge_id.tolist()
        ([0, 1, 3, 3], [1, 0, 2], [1, 2, 0])
    """

    ptr: Tensor
    src: Tensor
    num_src: int
    edge_id: Tensor | None = None
    rows_sorted: bool = False

    @property
    def num_dst(self) -> int:
        """The number of destination nodes."""
        return self.ptr.size(0) - 1

    @property
    def num_edges(self) -> int:
        """The number of edges."""
        return self.src.size(0)

    @classmethod
    def from_edges(
        cls, edge_index: Tensor, num_src: int, num_dst: int, wait: bool = True
    ) -> "Graph":
        """Checks (see `check_ids`) and compresses a [2, E] tensor of sources and destinations."""
        edge_index = as_pairs(edge_index, "edge_index")
        _check_size(num_src, num_dst)
        if edge_index.is_cpu and edge_index.dtype in (torch.int32, torch.int64):
            edge_index = edge_index.long().contiguous()
            if compressed := compress_sorted(edge_index, num_src, num_dst):
                return cls(*compressed, num_src)
        check_ids(edge_index[0], num_src, "edge_index", wait)
        check_ids(edge_index[1], num_dst, "edge_index", wait)
        ptr, src, edge_id = group_by(edge_index[1], edge_index[0], num_dst)
        return cls(ptr, src, num_src, edge_id)

    @classmethod
    def from_adjacency(cls, adj_t: Adj, wait: bool = True) -> tuple["Graph", Tensor | None]:
        """Compresses a sparse destination × source matrix; also returns its values, if any."""
        num_dst, num_src = adj_t.size(0), adj_t.size(1)
        _check_size(num_src, num_dst)
        if isinstance(adj_t, SparseTensor):
            ptr, src, values = adj_t.csr()
        elif adj_t.layout == torch.sparse_csr:
            ptr, src, values = adj_t.crow_indices(), adj_t.col_indices(), adj_t.values()
        else:
            edge_index, values = sparse_edges(adj_t)
            return cls.from_edges(edge_index, num_src, num_dst, wait), values
        check_ids(src, num_src, "adj_t", wait)
        if values is not None and len(values) != len(src):
            raise ValueError(f"a sparse matrix has {len(src)} indices but {len(values)} values")
        check_row_pointers(ptr, num_dst, len(src), "adj_t", wait)
        return cls(ptr.long(), src.int(), num_src), values

    @classmethod
    def of(cls, data: Data) -> "Graph":
        """The edges of a homogeneous `Data`, from `adjacency`, `edge_index` or `adj_t`."""
        if isinstance(data, CompressedData):
            return data.adjacency
        num_nodes = data.num_nodes
        return cls.between(data, num_nodes, num_nodes)

    @classmethod
    def between(cls, store: Any, num_src: int, num_dst: int) -> "Graph":
        """The edges of a `Data` or of an edge type's store, whose ends have these many nodes."""
        if "edge_index" in store:
            return cls.from_edges(store.edge_index, num_src, num_dst)
        name = "adj_t" if "adj_t" in store else "adjacency"
        graph = cls.from_adjacency(store.adj_t)[0] if name == "adj_t" else store.get(name)
        if not isinstance(graph, Graph):
            raise ValueError("data has neither edge_index nor adj_t")
        if (graph.num_src, graph.num_dst) != (num_src, num_dst):
            nodes = num_dst if num_src == num_dst else f"{num_dst} × {num_src}"
            raise ValueError(
                f"{name} is {graph.num_dst} × {graph.num_src}, but there are {nodes} nodes"
            )
        if name == "adjacency":
            return graph
        # Copies, since a loader outlives this check and the matrix may be edited in place.
        return replace(graph, ptr=graph.ptr.clone(), src=graph.src.clone())

    def edge_stats(self) -> EdgeStats:
        """A hash of the edges, whether each has a reverse, and the number of self-loops."""
        return edge_stats(self.ptr, self.src)

    def dst(self) -> Tensor:
        """Each edge's destination, as int64."""
        return torch.repeat_interleave(self.ptr.diff(), output_size=self.num_edges)

    def edge_index(self) -> Tensor:
        """The edges as an int64 [2, E] tensor, in this graph's order."""
        return torch.stack([self.src.long(), self.dst()])

    def arrange(self, edge_attr: Tensor) -> Tensor:
        """An attribute of the input's edges, in this graph's order."""
        return edge_attr if self.edge_id is None else edge_attr.index_select(0, self.edge_id)

    def positions(self, num_ids: int) -> Tensor:
        """The inverse of `edge_id`, for ids below `num_ids`; -1 where no edge has that id."""
        ids = self.edge_id
        if ids is None:
            return torch.arange(num_ids, device=self.ptr.device)
        order = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
        return ids.new_full((num_ids,), -1).index_put_((ids,), order)

    def transpose(self) -> "Graph":
        """The edges grouped by source; `edge_id` refers to this graph's order."""
        ptr, dst, order = group_by(self.src, self.dst(), self.num_src)
        return Graph(ptr, dst, self.num_dst, order)

    def sort_rows(self) -> "Graph":
        """The same graph with each node's in-neighbours ascending, for binary search."""
        if self.rows_sorted:
            return self
        src, order = sort_groups(self.ptr, self.src)
        edge_id = order if self.edge_id is None else self.edge_id.index_select(0, order)
        return replace(self, src=src, edge_id=edge_id, rows_sorted=True)

    def sort_by(self, key: Tensor) -> tuple["Graph", Tensor]:
        """On the CPU: orders each node's in-edges by an int64 key, given in this graph's order.

        Equal keys are in the input's order. Also returns the keys in their new order.
        """
        keys = (
            [self.edge_id.long(), key] if self.rows_sorted and self.edge_id is not None else [key]
        )
        order = sort_order(self.ptr, keys)
        edge_id = order if self.edge_id is None else self.edge_id.index_select(0, order)
        graph = Graph(self.ptr, self.src.index_select(0, order), self.num_src, edge_id)
        return graph, key.index_select(0, order)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Graph":
        """The same graph on that device."""
        tensors = {k: v for k, v in vars(self).items() if isinstance(v, Tensor)}
        moved: dict[str, Any] = {
            k: v.to(device, non_blocking=non_blocking) for k, v in tensors.items()
        }
        return replace(self, **moved)

    def cpu(self) -> "Graph":
        """The same graph on the CPU. `Data.cpu` passes over a value that lacks the method."""
        return self.to("cpu")

    def cuda(self, device: torch.device | str = "cuda", non_blocking: bool = False) -> "Graph":
        """The same graph on a GPU, for `Data.cuda`."""
        return self.to(device, non_blocking)


class CompressedData(Data):
    """A `Data` whose edges are the `Graph` in `adjacency`, in place of an `edge_index`.

    Loaders and `inference` take it with no conversion; batches are plain `Data` with an
    `edge_index`. Edge attributes are in the order that `adjacency.edge_id` refers to.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0, 1], [1, 2]]), 3, 3)
        >>> CompressedData(x=torch.randn(3, 8), adjacency=graph).num_edges
        2
    """

    _stored_dims: dict[str, int]  # Only in a store.

    @property
    def num_edges(self) -> int:
        """The number of edges."""
        return self.adjacency.num_edges

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        """PyG's, except where a store remembers another from the class that it was written from."""
        return getattr(self, "_stored_dims", {}).get(key, super().__cat_dim__(key, value))


def sparse_edges(adj_t: Tensor) -> tuple[Tensor, Tensor]:
    """The `edge_index` and values of a torch.sparse destination × source matrix."""
    coo = adj_t.to_sparse().coalesce()
    return coo.indices().flip(0), coo.values()


def _check_size(num_src: int, num_dst: int) -> None:
    if max(num_src, num_dst) > MAX_NODES:
        raise ValueError(f"a graph may have {MAX_NODES:,} nodes, not {max(num_src, num_dst):,}")
