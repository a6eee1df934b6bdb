"""Several graphs as one, split graph by graph."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset, HeteroData
from torch_geometric.data.data import BaseData

from pyg_sage.graph import CompressedData, CompressedHeteroData
from pyg_sage.graph.typed import NodeType, store_of
from pyg_sage.training.model.typed.graph import PLAIN
from pyg_sage.training.tasks.labels import is_regression

#: By node type, whether each node is for training (0), validation (1) or the test (2).
Parts = dict[NodeType, Tensor]

_NAMES = {"train": 0, "val": 1, "valid": 1, "test": 2}
_MASKS = "train_mask", "val_mask", "test_mask"
_MIN_GRAPHS = 3  # Fewer cannot be split as wholes.


def is_several(data: object) -> bool:
    listed = isinstance(data, Mapping | Sequence | Dataset)
    return listed and not isinstance(data, BaseData | str)


def merged(graphs: Any, seed: int, task: str | None) -> tuple[Data | HeteroData, Parts | None, str]:
    """The union of a list of graphs, or of a dict of lists by part; and how it is split.

    Graphs with masks of their own keep those, and then there are no parts.
    """
    part = None
    if isinstance(graphs, Mapping):
        if not graphs.keys() <= _NAMES.keys() or "train" not in graphs:
            raise ValueError(f"data's keys must be 'train', 'valid' and 'test', not {list(graphs)}")
        lists = {name: list(own) if is_several(own) else [own] for name, own in graphs.items()}
        if not lists["train"]:
            raise ValueError("data['train'] has no graph")
        part = torch.tensor([_NAMES[name] for name, own in lists.items() for _ in own])
        graphs = [graph for own in lists.values() for graph in own]
    graphs = list(graphs)
    out, has_masks = _union(graphs), _has_masks(graphs)
    if has_masks and part is not None:
        raise ValueError("the graphs are given by part, and have masks too: keep one of the two")
    if has_masks or (part is None and len(graphs) < _MIN_GRAPHS):
        part = None
    elif part is None:
        part = _random_parts(len(graphs), (0.6, 0.2, 0.2), seed)
    elif not (part == 1).any() and (part == 0).sum() > 1:
        part[part == 0] = _random_parts(int((part == 0).sum()), (0.8, 0.2, 0.0), seed)
    kinds = out.node_types if isinstance(out, HeteroData) else [PLAIN]
    owners = {kind: store_of(out, kind).pop("batch") for kind in kinds}
    if part is None:
        return out, None, f"{len(graphs):,} graphs"
    parts = {kind: part[owner.cpu()] for kind, owner in owners.items()}
    for kind in kinds:
        _add_masks(store_of(out, kind), parts[kind], task)
    return out, parts, "{:,} / {:,} / {:,} whole graphs".format(*part.bincount(minlength=3))


def _union(graphs: list[Any]) -> Any:
    if not graphs or not all(isinstance(graph, Data | HeteroData) for graph in graphs):
        raise ValueError("data must be a graph, a list of graphs, or a dict of such lists by part")
    for i, graph in enumerate(graphs):
        if isinstance(graph, CompressedData | CompressedHeteroData):
            raise ValueError(f"graph {i} is an opened store, which cannot be one of several")
        if other := set(graph.keys()) ^ set(graphs[0].keys()):
            raise ValueError(f"graph {i} and graph 0 must both have {min(other)}, or neither")
    try:
        out = Batch.from_data_list(graphs, exclude_keys=["num_classes", "batch", "ptr"])
    except (RuntimeError, KeyError) as error:
        raise ValueError(f"the graphs must have the same types and columns: {error}") from None
    for store, first in zip(out.node_stores, graphs[0].node_stores, strict=True):
        store.pop("ptr", None)
        store.num_classes = first.get("num_classes")
    return out


def _has_masks(graphs: list[Any]) -> bool:
    """Lists of ids would not be shifted with their graphs' nodes."""
    values = [
        (key, value)
        for graph in graphs
        for store in graph.node_stores
        for key, value in store.items()
        if re.search("(^|_)(train|val|valid|test)(_|$)|input_nodes", key)
    ]
    for key, value in values:
        if getattr(value, "dtype", None) != torch.bool:
            raise ValueError(f"with several graphs, {key} must be a boolean mask")
    return bool(values)


def _random_parts(count: int, fractions: Sequence[float], seed: int) -> Tensor:
    """Each held-out part that has a fraction gets a graph at least."""
    valid, test = (max(fraction > 0, round(fraction * count)) for fraction in fractions[1:])
    sizes = torch.tensor([count - valid - test, valid, test])
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return torch.arange(3).repeat_interleave(sizes)[order]


def _add_masks(store: Any, part: Tensor, task: str | None) -> None:
    """A class of -1 is left out of them. `Labels` leaves out numbers that are NaN."""
    if "y" in store and len(y := torch.as_tensor(store.y).cpu()) == len(part):
        y = y.reshape(len(part), -1)
        labelled = ~y.isnan().all(1) & (y != -1).any(1) | is_regression(store, y, task)
        for i, name in enumerate(_MASKS):
            store[name] = (part == i) & labelled if (part == i).any() else None
