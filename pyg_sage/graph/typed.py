"""Node and edge types. A homogeneous graph is the case of one of each, `NODES` and `EDGES`."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage._compat import storage_of
from pyg_sage.graph.csr import Graph, as_pairs

NodeType = str
EdgeType = tuple[str, str, str]

NODES: NodeType = ""
EDGES: EdgeType = (NODES, "", NODES)


class CompressedHeteroData(HeteroData):
    """A `HeteroData` in which each edge type has a `Graph` as `adjacency`, for its `edge_index`.

    Loaders take it with no conversion; batches are plain `HeteroData` with an `edge_index`.

    Example:
        >>> data = CompressedHeteroData(user={"num_nodes": 2}, item={"num_nodes": 3})
        >>> pairs = torch.tensor([[0, 1], [2, 2]])
        >>> data["user", "likes", "item"].adjacency = Graph.from_edges(pairs, 2, 3)
        >>> data.num_edges
        2
    """

    @property
    def num_edges(self) -> int:
        """The number of edges of all types."""
        return sum(graph.num_edges for graph in typed_graphs(self)[1].values())

    def __cat_dim__(self, key: str, value: Any, store: Any = None, *args: Any, **kw: Any) -> Any:
        """PyG's, except where a store remembers another from the class that it was written from."""
        return getattr(store, "_stored_dims", {}).get(key, super().__cat_dim__(key, value, store))


def stores_of(data: Data | HeteroData) -> list[tuple[Any, Any]]:
    """Each node and edge type with the store of its attributes. A `Data` has one, under `EDGES`."""
    if isinstance(data, Data):
        return [(EDGES, storage_of(data))]
    return data.node_items() + data.edge_items()


def store_of(data: Data | HeteroData, kind: NodeType | EdgeType) -> Any:
    """The store of one type, made if need be. `data[kind]` would guess at what a name means."""
    if isinstance(data, Data):
        return storage_of(data)
    return data.get_node_store(kind) if isinstance(kind, str) else data.get_edge_store(*kind)


def typed_graphs(data: Data | HeteroData) -> tuple[dict[NodeType, int], dict[EdgeType, Graph]]:
    """Counts the nodes of each type, and checks and compresses the edges of each type.

    Args:
        data: Edges are read from `adjacency`, `edge_index` or `adj_t`; without any there are none.
            A node type whose size PyG cannot infer gets the least that its edges and tensors need.

    Returns:
        The number of nodes by node type, and a `Graph` by edge type.

    Example:
        >>> data = HeteroData(user={"num_nodes": 2}, item={"x": torch.ones(3, 8)})
        >>> data["user", "likes", "item"].edge_index = torch.tensor([[0, 1], [2, 2]])
        >>> counts, graphs = typed_graphs(data)
        >>> counts, graphs["user", "likes", "item"].ptr.tolist()
        ({'user': 2, 'item': 3}, [0, 0, 0, 2])
    """
    if isinstance(data, Data):
        n = None if has_edges(data) else data.num_nodes or 0
        graph = Graph.of(data) if n is None else _without_edges(n, n, torch.device("cpu"))
        if graph.num_src != graph.num_dst:
            raise ValueError(
                f"a Data needs one set of nodes, not {graph.num_src} and {graph.num_dst}"
            )
        return {NODES: graph.num_dst}, {EDGES: graph}

    counts, graphs = _node_counts(data), {}
    for edge_type, store in data.edge_items():
        with naming(edge_type):
            if has_edges(store):
                graphs[edge_type] = Graph.between(store, counts[edge_type[0]], counts[edge_type[2]])
            elif "adj" in store:
                raise ValueError("edges must be given as edge_index or adj_t, not as adj")
    device = next((graph.ptr.device for graph in graphs.values()), torch.device("cpu"))
    return counts, {
        kind: graphs.get(kind) or _without_edges(counts[kind[0]], counts[kind[2]], device)
        for kind in data.edge_types
    }


def has_edges(store: Any) -> bool:
    """Whether a `Data` or an edge type's store lists edges in any form, even if it lists none."""
    return "edge_index" in store or "adj_t" in store or isinstance(store.get("adjacency"), Graph)


def named_reverse(edge_type: EdgeType, edge_types: Collection[EdgeType]) -> EdgeType | None:
    """The edge type that `ToUndirected` made from this one, or made this one from."""
    src, name, dst = edge_type
    names = [f"rev_{name}", name[4:]] if name.startswith("rev_") else [f"rev_{name}"]
    return next(((dst, other, src) for other in names if (dst, other, src) in edge_types), None)


def find_edge_type(given: Any, edge_types: Collection[EdgeType]) -> EdgeType:
    """An edge type from any of PyG's short forms: its name alone, or its two node types."""
    parts = (given,) if isinstance(given, str) else given
    if not (isinstance(parts, tuple | list) and all(isinstance(part, str) for part in parts)):
        parts = ()
    if len(parts) == 3:
        return parts[0], parts[1], parts[2]
    found = [kind for kind in edge_types if tuple(parts) in (kind[1:2], kind[::2])]
    if len(found) == 1:
        return found[0]
    if len(parts) == 2 and not found:
        return parts[0], "to", parts[1]
    raise ValueError(f"{given!r:.80} does not name one of the edge types {list(edge_types)}")


class naming:  # Not `contextmanager`, which costs a small batch too much.
    """Makes a ValueError say which node or edge type it is about."""

    def __init__(self, kind: NodeType | EdgeType) -> None:
        self.kind = kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> None:
        if isinstance(error, ValueError) and self.kind not in (NODES, EDGES):
            raise ValueError(f"for {self.kind!r}, {error}") from None


def _without_edges(num_src: int, num_dst: int, device: torch.device) -> Graph:
    ptr = torch.zeros(num_dst + 1, dtype=torch.int64, device=device)
    return Graph(ptr, ptr.new_empty(0, dtype=torch.int32), num_src, rows_sorted=True)


def _node_counts(data: HeteroData) -> dict[NodeType, int]:
    stores = dict(data.node_items())
    counts = {kind: store.num_nodes for kind, store in stores.items()}  # PyG warns of a None.
    ends = [end for kind in data.edge_types for end in kind[::2]]
    for kind in dict.fromkeys([*stores, *ends]):
        if counts.get(kind) is None:
            tensors = [value for value in stores.get(kind, {}).values() if torch.is_tensor(value)]
            needs = [len(tensor) for tensor in tensors if tensor.dim()]
            for edge_type, store in data.edge_items():
                with naming(edge_type):
                    needs += [_size(store, end) for end in (0, 1) if edge_type[2 * end] == kind]
            counts[kind] = max(needs, default=0)
    return {kind: int(count) for kind, count in counts.items()}


def _size(store: Any, end: int) -> int:
    """The nodes that an edge type needs at its sources (0) or its destinations (1)."""
    if isinstance(graph := store.get("adjacency"), Graph):
        return (graph.num_src, graph.num_dst)[end]
    if "edge_index" in store:
        ids: Tensor = as_pairs(store.edge_index, "edge_index")[end]
        return int(ids.max()) + 1 if ids.numel() else 0
    return store.adj_t.size(1 - end) if "adj_t" in store else 0
