"""The one rule for what an attribute of a `Data` describes, and for masks versus ids."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import TensorFrame
from torch_geometric.utils import is_sparse

from pyg_sage._compat import storage_of
from pyg_sage.graph.csr import Graph, check_ids
from pyg_sage.graph.sparse import is_csr
from pyg_sage.kernels.cpu.gather import gather_csr_rows, gather_rows

STRUCTURE = frozenset({"edge_index", "adj_t", "adjacency", "num_nodes"})

_SPLIT = "(train|training|val|valid|validation|test|eval|seed|labell?ed|unlabell?ed)"
_IDS = "(idx|index|indices|ids|nodes|edges)"
_ID_LIST = re.compile(f"{_SPLIT}_(node_|edge_)?{_IDS}|{_IDS}_{_SPLIT}|face")
_SUPERVISION = re.compile(f"(^|_)(label|pos|neg|{_SPLIT})_")
_FEATURES = ("x", "y", "pos", "feat", "features")
_MIN_MASK_LENGTH = 32  # Shorter lists of zeros and ones may well be repeated ids.


class Level(NamedTuple):
    """What an attribute has an entry for, and along which dimension."""

    kind: Literal["node", "edge", "matrix", "graph"]  #: A matrix is node × node.
    dim: int = 0


def other_keys(data: Any) -> list[str]:
    """The attributes beside the graph's structure. An `adjacency` that is no `Graph` is one."""
    structure = STRUCTURE if isinstance(data.get("adjacency"), Graph) else STRUCTURE - {"adjacency"}
    return [key for key, _ in data.items() if key not in structure]


def level_of(
    data: Data | HeteroData,
    key: str,
    num_nodes: int | None,
    num_edges: int | None,
    on_edges: bool = False,
    store: Any = None,
) -> Level:
    """What `data[key]` describes; "graph" is whatever stays whole when nodes or edges are picked.

    As in PyG, the size along `__cat_dim__` decides, and where there are as many nodes as edges,
    "edge" in the name (or `on_edges`). Lists of pairs or of ids, and their labels, stay whole
    whatever their size. For a `HeteroData`, give a type's `store`, and None for the count it lacks.
    """
    store = storage_of(data) if store is None else store
    value, shape = store[key], shape_of(store[key])
    listed = num_edges if num_nodes is None else num_nodes
    if shape and (_describes_pairs(store, key, num_edges) or _lists_ids(store, key, listed or 0)):
        return Level("graph")
    named = "adj" in key
    sparse = is_sparse(value) or hasattr(value, "tocsr")
    if shape[:2] == (num_nodes, num_nodes) and (named or (sparse and key not in _FEATURES)):
        return Level("matrix")

    on_edges = on_edges or "edge" in key or key == "e_id"
    sizes = {"edge": num_edges, "node": num_nodes}
    kinds: list[Any] = ["edge", "node"] if on_edges else ["node", "edge"]
    required: Any = {"x": "node", "edge_weight": "edge", "edge_attr": "edge"}.get(key)
    if sizes.get(required) is None:
        required = None
    if "edge_label" in key and num_edges is not None:
        kinds = ["edge"]
    dim = cat_dim(data, key, value, store)
    for kind in [required] if required else kinds:
        if shape and shape[dim] == sizes[kind]:
            return Level(kind, dim)
    if required and (shape or required == "edge"):
        rows = shape[dim] if shape else "no"
        raise ValueError(f"data.{key} has {rows} rows, but there are {sizes[required]} {required}s")
    # PyG looks at one dimension only, and would leave these out of step with the graph.
    if (on_edges or num_nodes is None) and shape.count(num_edges) == 1 and (num_edges or 0) > 2:
        return Level("edge", shape.index(num_edges))
    per_node = "node" in kinds and shape[:1] == (num_nodes,) and (num_nodes or 0) > 2
    return Level("node" if per_node else "graph")


def cat_dim(data: Data | HeteroData, key: str, value: Any, store: Any = None) -> int:
    """The dimension, counted from 0, along which `data` says that an attribute has its entries."""
    is_array = isinstance(value, Tensor | np.ndarray) and value.ndim > 0
    store = storage_of(data) if store is None else store
    dim = data.__cat_dim__(key, value, store) if is_array else None
    return dim % value.ndim if isinstance(dim, int) else 0


def select(value: Any, index: Tensor, level: Level) -> Any:
    """The entries at `index` of a node, edge or matrix attribute. NumPy numbers become tensors."""
    if level.kind == "matrix":
        return select(select(value, index, Level("node", 0)), index, Level("node", 1))
    if isinstance(value, Tensor):
        index = index.to(value.device)
        if level.dim == 0 and value.layout == torch.strided:
            return gather_rows(value, index)
        if level.dim == 0 and is_csr(value):
            return gather_csr_rows(value, index)
        if value.layout in (torch.strided, torch.sparse_coo):
            return value.index_select(level.dim, index)
        return value.to_sparse().index_select(level.dim, index).to_sparse(layout=value.layout)
    if isinstance(value, list | tuple):
        return [value[i] for i in index.tolist()]
    if hasattr(value, "take"):  # NumPy and pandas.
        value = value.take(index.cpu().numpy(), axis=level.dim)
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
        return torch.from_numpy(value) if numeric else value
    rows: Any = index
    if hasattr(value, "tocsr"):  # SciPy.
        value, rows = value.tocsr(), index.cpu().numpy()
    return value[:, rows] if level.dim else value[rows]


def take_apart(data: Data) -> tuple[Graph, dict[str, Any], dict[str, Any]]:
    """The graph, the edge attributes in the input's order, and the other attributes.

    The values of an `adj_t` become `edge_weight`. An edge attribute may be a list or an array, or
    have its edges along a later dimension: pick from it with `select_edges`.
    """
    if not isinstance(data, Data):
        raise ValueError(f"data must be a homogeneous Data, not {type(data).__name__}")
    graph = Graph.of(data)
    return graph, *split_attributes(data, storage_of(data), graph.num_dst, graph.num_edges)


def split_attributes(
    data: Data | HeteroData, store: Any, num_nodes: int | None, num_edges: int | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """As `take_apart`, the edge attributes and the others of one store of `data`."""
    others = {key: store[key] for key in other_keys(store)}
    on_edges = {
        key: others.pop(key)
        for key in list(others)
        if level_of(data, key, num_nodes, num_edges, store=store).kind == "edge"
    }
    if "edge_weight" in on_edges:
        on_edges["edge_weight"] = torch.as_tensor(on_edges["edge_weight"])
    elif "adj_t" in store and "edge_index" not in store:
        values = Graph.from_adjacency(store.adj_t)[1]
        if values is not None:
            on_edges["edge_weight"] = values
    return on_edges, others


def edge_level(data: Data, key: str, graph: Graph) -> Level:
    """The level of an edge attribute that `take_apart` gave."""
    return level_of(data, key, graph.num_dst, graph.num_edges) if key in data else Level("edge")


def select_edges(data: Data, graph: Graph, on_edges: dict[str, Any], ids: Tensor) -> dict[str, Any]:
    """The edge attributes that `take_apart(data)` gave, for the edges with these ids."""
    return {k: select(value, ids, edge_level(data, k, graph)) for k, value in on_edges.items()}


def mask_or_ids(nodes: Any, num_nodes: int, name: str) -> Tensor:
    """A choice of nodes as a checked bool mask or as checked int64 ids, on the CPU.

    Booleans are a mask, and so is a 0 or a 1 for each node. In a graph of up to three nodes that
    may well be a list of ids, so there integers other than uint8 are ids, as in PyG.
    """
    try:
        values = nodes.cpu() if isinstance(nodes, Tensor) else torch.from_numpy(np.array(nodes))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be node ids or a mask, not {nodes!r:.60}") from None
    if values.dim() != 1:
        hint = ": pick one split's column" if values.dim() == 2 else ""
        raise ValueError(f"{name} must have one dimension, not shape {list(values.shape)}{hint}")
    count, is_mask = len(values), values.dtype == torch.bool
    if not is_mask and count > 0 and ((values == 0) | (values == 1)).all():
        never_ids = values.is_floating_point() or values.dtype == torch.uint8
        is_mask = count == num_nodes and (num_nodes > 3 or never_ids)
        if max(num_nodes // 2, _MIN_MASK_LENGTH) < count < 2 * num_nodes:
            is_mask |= len(values.unique()) == 2  # A mask for another graph, which is refused.
    if is_mask:
        if count != num_nodes:
            raise ValueError(f"{name} masks {count} nodes, but there are {num_nodes}")
        return values.bool()
    if count > 0:
        check_ids(values if values.is_floating_point() else values.long(), num_nodes, name)
    return values.long()


def node_ids(nodes: Any, num_nodes: int, name: str) -> Tensor:
    """The int64 ids that `mask_or_ids` reads. Given ids keep their order and their repeats."""
    values = mask_or_ids(nodes, num_nodes, name)
    return values.nonzero().view(-1) if values.dtype == torch.bool else values


def shape_of(value: Any) -> tuple[int, ...]:
    """The sizes of any kind of attribute; empty for one that cannot be cut."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    if isinstance(value, list | tuple):
        return (len(value),)
    if hasattr(value, "sparse_sizes"):  # torch-sparse.
        return tuple(value.sizes())
    return (len(value),) if isinstance(value, TensorFrame) else ()


def _describes_pairs(data: Any, key: str, num_edges: int | None) -> bool:
    """Whether `key` is a second list of pairs, such as `edge_label_index`, or goes with one."""
    for name, value in data.items():
        stem, shape = name.removesuffix("_index"), shape_of(value)
        if name in ("edge_index", stem) or len(shape) != 2 or shape[0] != 2:
            continue
        if _SUPERVISION.search(name) or ("edge" in name and shape[1] != num_edges):
            named_after = "edge" in stem and f"{key}_".startswith(f"{stem}_")
            if key == name or (named_after and shape[1] in shape_of(data[key])):
                return True
    return key.startswith(("pos_edge_label", "neg_edge_label"))


def _lists_ids(data: Any, key: str, num_nodes: int) -> bool:
    """Whether `key` lists ids, as `train_idx` does, or their labels, as `train_y` beside it."""
    split, _, rest = key.partition("_")
    if rest in ("y", "label", "labels"):
        key = f"{split}_idx"
    named_mask = rest == "mask" and re.fullmatch(_SPLIT, split)
    if key not in data or not (named_mask or _ID_LIST.fullmatch(key)):
        return False
    values = data[key]
    if isinstance(values, Tensor) and (values.is_floating_point() or values.dtype == torch.bool):
        return False
    if isinstance(values, list | tuple) and any(map(shape_of, values[:1])):
        return not named_mask  # A list for each of several splits.
    values = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if values.dtype.kind not in "iu":
        return False
    per_node, binary = values.shape[:1] == (num_nodes,), values.max(initial=0) <= 1
    return not (per_node or binary) if named_mask else not (per_node and binary and num_nodes > 3)
