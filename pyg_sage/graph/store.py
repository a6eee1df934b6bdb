"""A graph on disk that opens at once and may be larger than memory.

A store is a folder. In format version 1, `manifest.json` holds:

- `format` ("pyg_sage store") and `version`;
- `adjacency`: the arrays `ptr` (int64) and `src` (int32) of a `Graph`, with each row ascending;
- `tensors`: the other arrays by attribute name, those of edges in the order of `src`;
- `values`: the attributes that are not tensors, as JSON.

Each array is described by its `file` (a number and ".bin": raw, little-endian, row-major), `dtype`
(torch's name) and `shape`. The adjacency and all arrays up to 64 MiB also have a `checksum`, the
sum of their elements' bit patterns modulo 2^64. Larger ones are not read on opening, so only their
size is checked.
"""

import json
import math
import re
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.files import PathLike, atomic_path
from pyg_sage.graph.attributes import edge_level, select_edges, take_apart
from pyg_sage.graph.csr import CompressedData, Graph, check_ids
from pyg_sage.graph.mapped import map_tensor

FORMAT_VERSION = 1
_FORMAT = "pyg_sage store"
_MANIFEST = "manifest.json"
_ARRAY_FILE = re.compile(r"\d+\.bin")
_CHUNK_BYTES = 16 << 20
_CHECKED_BYTES = 64 << 20


def write_store(data: Data, path: PathLike, half: bool = False) -> None:
    """Saves a homogeneous graph as a store, atomically. Only another store is ever replaced.

    Tensors are written a chunk at a time, so they may map files larger than memory; the edges must
    fit in memory. With `half`, `x` is stored as float16, and a value too large for that is refused.
    Attributes must be dense tensors or JSON values.
    """
    path = Path(path)
    if path.exists() and not _is_replaceable(path):
        raise FileExistsError(f"{path} holds something other than a store: choose another path")
    graph, on_edges, others = take_apart(data)
    # Only a tensor's rows can be put in order a chunk at a time.
    in_memory = {
        key: on_edges.pop(key)
        for key, value in list(on_edges.items())
        if not isinstance(value, Tensor) or edge_level(data, key, graph).dim
    }
    if in_memory:
        graph = graph.sort_rows()
        order = torch.arange(graph.num_edges) if graph.edge_id is None else graph.edge_id
        others |= select_edges(data, graph, in_memory, order)
    tensors = {key: value for key, value in others.items() if isinstance(value, Tensor)} | on_edges
    values = {key: value for key, value in others.items() if key not in tensors}
    for key, tensor in tensors.items():
        if tensor.layout != torch.strided:
            raise ValueError(f"a store holds dense tensors, but {key} is {tensor.layout}")
    for key, value in values.items():
        try:
            json.dumps(value)
        except TypeError as error:
            raise ValueError(f"{key} is neither a tensor nor a JSON value: {error}") from None
    if "x" in tensors and len(tensors["x"]) != graph.num_dst:
        raise ValueError(f"x has {len(tensors['x'])} rows, but there are {graph.num_dst} nodes")
    if not on_edges:  # Sorting then has no positions to carry along.
        graph = Graph(graph.ptr, graph.src, graph.num_src, rows_sorted=graph.rows_sorted)
    graph = graph.sort_rows()

    with atomic_path(path) as folder:
        folder.mkdir()
        files = (folder / f"{number}.bin" for number in count())
        manifest = {
            "format": _FORMAT,
            "version": FORMAT_VERSION,
            "adjacency": {
                "ptr": _write_array(graph.ptr, next(files), checked=True),
                "src": _write_array(graph.src, next(files), checked=True),
            },
            "tensors": {
                key: _write_array(
                    tensor,
                    next(files),
                    order=graph.edge_id if key in on_edges else None,
                    half=half and key == "x",
                )
                for key, tensor in tensors.items()
            },
            "values": values,
        }
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def open_store(path: PathLike) -> CompressedData:
    """Maps a store into memory. Its tensors may be changed in place; the files never are.

    Processes that open one store share its pages, and `DataLoader` workers map it too. A store that
    is damaged, or comes from a newer release, raises ValueError.
    """
    path = Path(path)
    if not (path / _MANIFEST).is_file():
        raise FileNotFoundError(f"there is no store at {path}: it has no {_MANIFEST}")
    try:
        manifest = _read_manifest(path)
        if manifest["version"] <= FORMAT_VERSION:
            return _open(path, manifest)
    except (AttributeError, FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"the store at {path} is damaged ({type(error).__name__}: {error}). "
            "Remove it and convert the graph again."
        ) from error
    raise ValueError(
        f"the store at {path} has format version {manifest['version']}, but this release reads "
        f"up to {FORMAT_VERSION}: upgrade pyg-sage"
    )


def _open(path: Path, manifest: dict[str, Any]) -> CompressedData:
    ptr, src = (_read_array(path, manifest["adjacency"][key]) for key in ("ptr", "src"))
    if (ptr.dtype, ptr.dim(), src.dtype, src.dim()) != (torch.int64, 1, torch.int32, 1):
        raise ValueError("the adjacency must be an int64 and an int32 vector")
    num_nodes = len(ptr) - 1
    if num_nodes < 0 or ptr[0] != 0 or ptr[-1] != len(src) or (ptr[1:] < ptr[:-1]).any():
        raise ValueError("the row pointers must ascend from 0 to the number of edges")
    check_ids(src, num_nodes, "the adjacency")
    tensors = {key: _read_array(path, entry) for key, entry in manifest["tensors"].items()}
    for key, rows in ("x", num_nodes), ("edge_weight", len(src)):
        if key in tensors and tensors[key].shape[:1] != (rows,):
            raise ValueError(f"{key} must have {rows} rows")
    graph = Graph(ptr, src, num_nodes, rows_sorted=True)
    return CompressedData(adjacency=graph, num_nodes=num_nodes, **tensors, **manifest["values"])


def _read_manifest(path: Path) -> dict[str, Any]:
    manifest = json.loads((path / _MANIFEST).read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise ValueError(f"{_MANIFEST} does not describe a store")
    return manifest


def _is_replaceable(path: Path) -> bool:
    """Whether `path` is an empty folder, or a store with nothing else in it."""
    try:
        names = [entry.name for entry in path.iterdir()]
        if names:
            _read_manifest(path)
    except (OSError, ValueError):
        return False
    return all(name == _MANIFEST or _ARRAY_FILE.fullmatch(name) for name in names)


def _write_array(
    tensor: Tensor,
    path: Path,
    order: Tensor | None = None,
    half: bool = False,
    checked: bool = False,
) -> dict[str, Any]:
    """Writes the rows of `tensor`, in `order` if given, and returns its entry in the manifest."""
    dtype = torch.float16 if half else tensor.dtype
    checked = checked or tensor.numel() * dtype.itemsize <= _CHECKED_BYTES
    rows = torch.atleast_1d(tensor.detach())
    step = max(_CHUNK_BYTES // max(math.prod(rows.shape[1:]) * rows.element_size(), 1), 1)
    checksum = 0
    with path.open("wb") as file:
        for lo in range(0, len(rows) if rows.numel() else 0, step):
            chunk = rows[lo : lo + step] if order is None else rows[order[lo : lo + step]]
            chunk = (_to_half(chunk, lo) if half else chunk).cpu()
            file.write(_bits(chunk).data)
            checksum += _checksum(chunk) if checked else 0
    entry = {"file": path.name, "dtype": str(dtype).removeprefix("torch."), "shape": tensor.shape}
    return {**entry, "checksum": checksum % 2**64} if checked else entry


def _read_array(folder: Path, entry: dict[str, Any]) -> Tensor:
    name, dtype, shape = entry["file"], getattr(torch, entry["dtype"]), entry["shape"]
    if not (
        _ARRAY_FILE.fullmatch(name) and isinstance(dtype, torch.dtype) and min([0, *shape]) == 0
    ):
        raise ValueError(f"{entry} does not describe an array")
    tensor = map_tensor(folder / name, dtype, shape)
    if "checksum" in entry and _checksum(tensor) != entry["checksum"]:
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


def _bits(tensor: Tensor) -> np.ndarray[Any, Any]:
    """A CPU tensor's elements as a flat array of unsigned integers."""
    flat = tensor.contiguous().as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().view(f"u{min(tensor.element_size(), 8)}")


def _checksum(tensor: Tensor) -> int:
    return int(_bits(tensor).sum(dtype=np.uint64))
