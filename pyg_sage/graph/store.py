"""A graph on disk that is mapped into memory and may be larger than memory: see docs/storage.md."""

import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage import files
from pyg_sage.files import PathLike, checksum
from pyg_sage.graph.attributes import Level, cat_dim, level_of, select, split_attributes
from pyg_sage.graph.csr import MAX_NODES, CompressedData, Graph, check_ids, check_row_pointers
from pyg_sage.graph.mapped import map_tensor
from pyg_sage.graph.typed import (
    EDGES,
    NODES,
    CompressedHeteroData,
    has_edges,
    naming,
    store_of,
    stores_of,
    typed_graphs,
)

_FORMAT = files.Format("pyg_sage store", 2)
_MANIFEST = "manifest.json"
_ARRAY_FILE = re.compile(r"\d+\.bin")
_DTYPE = re.compile(r"bool|(u?int|b?float|complex)(8|16|32|64|128)\w*")  # None is quantised.
_EDGE_IDS = re.compile(r"(^|_)(edge_(idx|indices)|(train|val|valid|test)_(edges|edge_ids|eids))$")
_CHUNK_BYTES = 16 << 20
_CHECKED_BYTES = 64 << 20
_SAMPLES, _SAMPLE_BYTES = 64, 4096


def write_store(data: Data | HeteroData, path: PathLike, half: bool = False) -> None:
    """Saves a graph, with or without types, as a store, whole or not at all.

    Edges are sorted by destination, then source, and their attributes follow them. Tensors are
    written in chunks, so they may map files larger than memory; the edges must fit in memory.

    Args:
        data: A graph whose attributes are dense tensors or JSON values.
        path: A new or empty folder, or a store to replace. Other files are never replaced.
        half: Whether `x` is stored as float16. A value too large for that is refused.

    Example:
        >>> write_store(Data(x=torch.eye(2), edge_index=torch.tensor([[0], [1]])), "pair.store")
    """
    files.check_replaceable(path, "store", _own_files)
    if not isinstance(data, Data | HeteroData):
        raise ValueError(f"data must be a Data or a HeteroData, not {type(data).__name__}")
    if isinstance(data, Data) and not has_edges(data):
        raise ValueError("data has neither edge_index nor adj_t")
    counts, graphs = typed_graphs(data)
    parts: dict[Any, _Part] = {}
    if isinstance(data, Data):
        whole = _Part(data, data.stores[0], counts[NODES], graphs.pop(EDGES))
    else:
        whole, stores = _Part(data, data.stores[0], None, None), dict(stores_of(data))
        for name, size in counts.items():
            with naming(name):
                parts[name] = _Part(data, stores.get(name, {}), size, None)
        for edge_type in list(graphs):
            with naming(edge_type):  # Popped, as the part holds a sorted copy.
                parts[edge_type] = _Part(data, stores[edge_type], None, graphs.pop(edge_type))

    with files.atomic_path(path) as folder:
        folder.mkdir()
        names = (folder / f"{number}.bin" for number in count())
        manifest = whole.write(names, half)
        if isinstance(data, HeteroData):
            manifest |= {"node_types": [], "edge_types": []}
        for kind, part in parts.items():
            entry = {"name": kind} | ({"num_nodes": counts[kind]} if kind in counts else {})
            with naming(kind):
                entry |= part.write(names, half)
            manifest["node_types" if kind in counts else "edge_types"].append(entry)
        (folder / _MANIFEST).write_text(_FORMAT.dumps(manifest))
        files.check_replaceable(path, "store", _own_files)  # Something may be there by now.


class _Part:
    """The checked contents of a `Data`, or of one of the stores of a `HeteroData`."""

    def __init__(self, data: Any, store: Any, num_nodes: int | None, graph: Graph | None) -> None:
        sizes = num_nodes, None if graph is None else graph.num_edges
        on_edges, others = split_attributes(data, store, *sizes)
        check_no_edge_ids(others)
        attributes, self.orders = others | on_edges, {}
        if graph is not None:
            if "adjacency" in attributes:
                raise ValueError("a store keeps its edges as data.adjacency: rename that attribute")
            # With no attributes, sorting has no positions to carry along.
            graph = (graph if on_edges else replace(graph, edge_id=None)).sort_rows()
            for key, value in on_edges.items():
                level = level_of(data, key, *sizes, store=store) if key in store else Level("edge")
                if isinstance(value, Tensor) and level.dim == 0:
                    self.orders[key] = graph.edge_id  # Applied chunk by chunk.
                else:
                    ids = graph.arrange(torch.arange(graph.num_edges))
                    attributes[key] = select(value, ids, level)
        self.graph = graph
        self.tensors = {
            key: value for key, value in attributes.items() if isinstance(value, Tensor)
        }
        self.values = {key: value for key, value in attributes.items() if key not in self.tensors}
        for key, value in attributes.items():
            if key in self.tensors and value.layout != torch.strided:
                raise ValueError(f"a store holds dense tensors, but {key} is {value.layout}")
            if key in self.values and not _is_json(value):
                raise ValueError(f"{key} is neither a tensor nor a JSON value: {value!r:.60}")
        self.dims = {key: cat_dim(data, key, value, store) for key, value in self.tensors.items()}

    def write(self, names: Iterator[Path], half: bool) -> dict[str, Any]:
        """Writes the arrays to the next files, and returns the entries for the manifest."""
        entries = {}
        if self.graph is not None:
            arrays = {"ptr": self.graph.ptr, "src": self.graph.src}
            entries["adjacency"] = {k: _write_array(v, next(names)) for k, v in arrays.items()}
        entries["tensors"] = {
            key: _write_array(tensor, next(names), self.orders.get(key), half and key == "x")
            for key, tensor in self.tensors.items()
        }
        return entries | {"values": self.values, "cat_dims": self.dims}


def open_store(path: PathLike, verify: bool = True) -> CompressedData | CompressedHeteroData:
    """Maps a store into memory, for the loaders and the trainer. A damaged one raises ValueError.

    Args:
        path: The folder that `write_store` wrote.
        verify: Whether to check every byte, which reads the store once. With False, attributes
            over 64 MiB are checked at 64 places only.

    Returns:
        The graph, whose pages all processes share. Changes in place never reach the files. One
        that was written from a `HeteroData` is a `CompressedHeteroData`.

    Example:
        >>> write_store(Data(x=torch.eye(2), edge_index=torch.tensor([[0], [1]])), "graph.store")
        >>> open_store("graph.store").adjacency.edge_index().tolist()
        [[0], [1]]
    """
    path = Path(path)
    files.clear_leftovers(path)
    if not files.exists(path / _MANIFEST):
        raise FileNotFoundError(f"there is no store at {path}: it has no {_MANIFEST}")
    try:
        return _open(path, verify)
    except (*files.DAMAGE, FileNotFoundError, IsADirectoryError) as error:
        cause = files.one_line(error)
        raise ValueError(f"the store at {path} is damaged or too new: {cause}") from error


def check_no_edge_ids(attributes: dict[str, Any]) -> None:
    """Refuses lists of positions in `edge_index`, which reordered edges would not match."""
    for key, value in attributes.items():
        if _EDGE_IDS.search(key) and np.ndim(value) == 1:
            raise ValueError(f"{key} lists edges by position, which changes here: make it a mask")


def _open(path: Path, verify: bool) -> CompressedData | CompressedHeteroData:
    manifest = _FORMAT.loads((path / _MANIFEST).read_bytes())
    version, typed = manifest["version"], "node_types" in manifest
    data = CompressedHeteroData() if typed else CompressedData()

    def fill(store: Any, entry: dict[str, Any], nodes: int | None, graph: Graph | None) -> None:
        tensors = {k: _read_array(path, e, version, verify) for k, e in entry["tensors"].items()}
        for key, value in {"adjacency": graph, "num_nodes": nodes}.items():
            store[key] = value
        for key, value in (tensors | entry["values"]).items():
            if key in store:
                raise ValueError(f"{key} is there twice")
            store[key] = value
        store._stored_dims = {key: int(dim) for key, dim in entry.get("cat_dims", {}).items()}
        for key in {"x", "edge_weight", "edge_attr"}.intersection(store.keys()):
            edges = None if graph is None else graph.num_edges
            level_of(data, key, nodes, edges, store=store)  # Refuses a wrong length.

    if not typed:
        graph = _read_graph(path, manifest["adjacency"], version, None)
        fill(data.stores[0], manifest, graph.num_dst, graph)
        return data
    counts = {entry["name"]: entry["num_nodes"] for entry in manifest["node_types"]}
    if not all(
        type(k) is str and type(n) is int and 0 <= n <= MAX_NODES for k, n in counts.items()
    ):
        raise ValueError("each node type must have a name and a number of nodes")
    for entry in manifest["node_types"]:
        fill(store_of(data, entry["name"]), entry, entry["num_nodes"], None)
    for entry in manifest["edge_types"]:
        src, name, dst = entry["name"]
        graph = _read_graph(path, entry["adjacency"], version, (counts[src], counts[dst]))
        fill(store := store_of(data, (src, name, dst)), entry, None, graph)
        store.num_edges = graph.num_edges  # PyG would find none.
    fill(data.stores[0], manifest, None, None)
    return data


def _read_graph(
    folder: Path, entries: dict[str, Any], version: int, size: tuple[int, int] | None
) -> Graph:
    """Edges between these numbers of sources and destinations, or else within one set of nodes."""
    ptr, src = (_read_array(folder, entries[key], version, True) for key in ("ptr", "src"))
    if (ptr.dtype, ptr.dim(), src.dtype, src.dim()) != (torch.int64, 1, torch.int32, 1):
        raise ValueError("the adjacency must be an int64 and an int32 vector")
    num_src, num_dst = size or (len(ptr) - 1, len(ptr) - 1)
    check_row_pointers(ptr, num_dst, len(src), "the adjacency")
    check_ids(src, num_src, "the adjacency")
    return Graph(ptr, src, num_src, rows_sorted=True)


def _own_files(path: Path) -> set[str]:
    manifest = _FORMAT.parse((path / _MANIFEST).read_bytes())
    parts = [manifest, *manifest.get("node_types", []), *manifest.get("edge_types", [])]
    groups = [group for part in parts for group in (part.get("adjacency", {}), part["tensors"])]
    return {_MANIFEST, *(entry["file"] for group in groups for entry in group.values())}


def _is_json(value: Any) -> bool:
    """Whether JSON gives the value back, which it does not for a dict with numbers as keys."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | int | float)


def _write_array(
    tensor: Tensor, path: Path, order: Tensor | None = None, half: bool = False
) -> dict[str, Any]:
    """Writes the rows of `tensor`, in `order` if given, and returns its entry in the manifest."""
    dtype = torch.float16 if half else tensor.dtype
    rows = torch.atleast_1d(tensor.detach())
    step = max(_CHUNK_BYTES // max(math.prod(rows.shape[1:]) * rows.element_size(), 1), 1)
    with path.open("wb") as file:
        for lo in range(0, len(rows) if rows.numel() else 0, step):
            chunk = rows[lo : lo + step] if order is None else rows[order[lo : lo + step]]
            file.write(_bytes((_to_half(chunk, lo) if half else chunk).cpu()).data)
    content = _bytes(map_tensor(path, dtype, list(tensor.shape)))
    return {
        "file": path.name,
        "dtype": str(dtype).removeprefix("torch."),
        "shape": tensor.shape,
        "checksum": checksum(content),
        "sample_checksum": checksum(_sample(content)),
    }


def _read_array(folder: Path, entry: dict[str, Any], version: int, in_full: bool) -> Tensor:
    name, dtype, shape = entry["file"], entry["dtype"], entry["shape"]
    sizes = all(isinstance(size, int) and size >= 0 for size in shape)
    if not (_ARRAY_FILE.fullmatch(name) and _DTYPE.fullmatch(dtype) and sizes):
        raise ValueError(f"{entry} does not describe an array")
    tensor = map_tensor(folder / name, getattr(torch, dtype), shape)
    content = _bytes(tensor)
    if version > 1 and (in_full or len(content) <= _CHECKED_BYTES):
        whole = checksum(folder / name) == entry["checksum"]  # The map would keep what it read.
    elif version > 1:
        whole = checksum(_sample(content)) == entry["sample_checksum"]
    elif "checksum" in entry:  # Format 1 sums the elements' bits, and only of small attributes.
        bits = content.view(f"u{min(tensor.element_size(), 8)}")
        whole = int(bits.sum(dtype=np.uint64)) == entry["checksum"]
    else:
        whole = True
        if in_full:
            warnings.warn(f"{folder / name} has no checksum to verify in format 1", stacklevel=1)
    if not whole:
        raise ValueError(f"{name} does not match its checksum")
    return tensor


def _to_half(rows: Tensor, first_node: int) -> Tensor:
    result = rows.half()
    infinite = result.isinf()
    if infinite.any() and len(lost := (infinite & rows.isfinite()).nonzero()):
        raise ValueError(
            f"node {first_node + int(lost[0, 0])} has the feature {rows[tuple(lost[0])]:g}, but "
            "float16 holds at most 65,504: scale the features, or store them with half=False"
        )
    return result


def _bytes(tensor: Tensor) -> np.ndarray[Any, Any]:
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8).numpy()


def _sample(content: np.ndarray[Any, Any]) -> bytes:
    """Evenly spaced pieces, from the first bytes to the last."""
    last = max(len(content) - _SAMPLE_BYTES, 0)
    starts = (last * i // (_SAMPLES - 1) for i in range(_SAMPLES))
    return b"".join(content[start : start + _SAMPLE_BYTES].data for start in starts)
