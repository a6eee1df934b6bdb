"""Reads a dataset from the files of ogb's folder layout."""

import pickle
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.datasets.ogb.folders import PARTS, Dataset
from pyg_sage.graph import check_ids
from pyg_sage.graph.pair_keys import distinct, pack, unpack


def read_nodes(dataset: Dataset, folder: Path) -> Data:
    """The graph with `y` and the three masks."""
    data = _read_graph(dataset, folder)
    n = data.num_nodes
    data.y = _table(folder / "raw/node-label.csv.gz", np.int64, n, 1)[:, 0]
    for mask, nodes in zip(("train", "val", "test"), _read_split(dataset, folder), strict=True):
        data[f"{mask}_mask"] = index_to_mask(_ids(nodes, n, folder), n)
    return data


def read_links(dataset: Dataset, folder: Path) -> LinkData:
    """The graph, which holds the training edges only, and the official pairs."""
    train, *held_out = _read_split(dataset, folder)
    data = _read_graph(dataset, folder)

    def ids(part: dict[str, Any], key: str) -> Tensor:
        return _ids(part[key], data.num_nodes, folder)

    def positives(part: dict[str, Any]) -> Tensor:
        if "edge" in part:
            return ids(part, "edge").T
        return torch.stack([ids(part, "source_node"), ids(part, "target_node")])

    valid, test = (
        Pairs(positives(part), neg=ids(part, "edge_neg").T)
        if "edge" in part
        else Pairs(positives(part), neg_dst=ids(part, "target_node_neg"))
        for part in held_out
    )
    return LinkData(data, valid, test, positives(train))


def _read_graph(dataset: Dataset, folder: Path) -> Data:
    raw = folder / "raw"
    n, m = (int(_table(raw / f"num-{of}-list.csv.gz", np.int64, 1, 1)) for of in ("node", "edge"))
    edges = _table(raw / "edge.csv.gz", np.int32, m, 2)
    check_ids(edges, n, str(raw / "edge.csv.gz"))
    src, dst = edges.numpy().T
    if dataset.add_inverse_edge:  # Parallel edges stay: collab has one for each year.
        edge_index = unpack(pack(src, dst), reverses=True)
    else:  # Papers that cite each other are linked once each way.
        edge_index = unpack(distinct(np.concatenate([pack(src, dst), pack(dst, src)])))
    del edges, src, dst
    data = Data(edge_index=edge_index, num_nodes=n)
    if dataset.features:
        data.x = _table(raw / "node-feat.csv.gz", np.float32, n)
    if dataset.weighted:
        data.edge_weight = _table(raw / "edge_weight.csv.gz", np.float32, m, 1)[:, 0].repeat(2)
    return data


def _read_split(dataset: Dataset, folder: Path) -> list[Any]:
    split = folder / "split" / dataset.split
    if (split / "split_dict.pt").is_file():
        parts = _load_arrays(split / "split_dict.pt")
        return [parts[part] for part in PARTS]
    if dataset.links:
        return [_load_arrays(split / f"{part}.pt") for part in PARTS]
    return [_table(split / f"{part}.csv.gz", np.int64, None, 1)[:, 0] for part in PARTS]


def _ids(values: Any, num_nodes: int, folder: Path) -> Tensor:
    ids = torch.as_tensor(values)
    check_ids(ids, num_nodes, str(folder / "split"))
    return ids.long()


def _table(path: Path, dtype: type, rows: int | None, columns: int | None = None) -> Tensor:
    """A gzipped table of numbers, which must have the `rows` and `columns` that are given."""
    try:
        table: Any = np.loadtxt(path, dtype, delimiter=",", ndmin=2)
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}): restore it from the download") from error
    expected = rows or len(table), columns or table.shape[1]
    if table.shape != expected:
        raise ValueError(f"{path} must have {expected} rows and columns, not {table.shape}")
    return torch.from_numpy(table)


def _load_arrays(path: Path) -> Any:
    """`torch.load` with `weights_only`, allowing NumPy's integer and float arrays for this call."""
    rebuild = np.empty(0).__reduce__()[0]
    wanted: list[Any] = [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "bhilqfd"}]
    wanted += [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    allowed = torch.serialization.get_safe_globals()  # Leaving the context would revoke these too.
    try:
        with torch.serialization.safe_globals([item for item in wanted if item not in allowed]):
            return torch.load(path, weights_only=True)
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{path} is damaged, or holds more than arrays: restore it from the download"
        ) from error
