"""Matches a graph's nodes with those for which a model holds state, such as id embeddings."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.graph.pair_keys import contains, distinct, hashes, pack
from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.tables.errors import TableError, option
from pyg_sage.tables.values import TEXT, positions
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.model.model import Model

_SAMPLED_EDGES, _HASH_BITS, _MOST = 256, 48, 0.75


def add_graph(model: Model, name: str) -> None:
    """Lets a model's per-node state serve one more graph: the one before links were held out."""
    model.shape = replace(model.shape, graphs=tuple(sorted({*model.shape.graphs, name})))


def remember(model: Model, graph: TableGraph) -> dict[str, pa.Array] | None:
    """The ids that a model with per-node state needs. It also learns to recognise the graph."""
    if not model.shape.num_nodes:
        return None
    add_graph(model, fingerprint(Graph.of(graph.data)))
    model.extra["edges"] = distinct(_hashed(graph.data.edge_index))[:_SAMPLED_EDGES].tolist()
    return {name: ids.cast(TEXT) for name, ids in graph.ids.items()}


def rows_by_id(graph: TableGraph, known: dict[str, pa.Array]) -> Tensor:
    """Each node's row in the state of a model that knows these ids, or -1."""
    parts, start = [], 0
    for name, ids in graph.ids.items():
        found = positions(ids.cast(TEXT), known[name]).astype(np.int64)
        parts.append(torch.from_numpy(np.where(found < 0, -1, found + start)))
        start += len(known[name])
    return torch.cat(parts)


def rows_to_serve(
    model: Model, graph: TableGraph, known: dict[str, pa.Array], same_ids: bool
) -> Tensor:
    """As `rows_by_id`, unless the ids may merely coincide."""
    rows, size = rows_by_id(graph, known), model.shape.num_nodes
    name = [*graph.names.values()][-1]
    edges = rows[graph.data.edge_index]
    edges = edges[:, (edges >= 0).all(0)]
    same_ids = same_ids or _has_grown_from(model, edges)
    if same_ids or fingerprint(Graph.from_edges(edges, size, size)) in model.shape.graphs:
        if new := int((rows < 0).sum()):
            graph.notes.append(f"{new:,} ids are new, and are served from their links")
        return rows
    other, flag = (
        f"{name}: is not the graph that the model was trained on",
        option("same_ids", True),
    )
    if not model.serves_other_graphs:
        raise TableError(
            f"{other}, and the model knows nodes only by their ids; if they match, pass {flag}"
        )
    graph.notes.append(f"{other}, so only features are used; {flag} would use the ids too")
    return torch.full_like(rows, -1)


def _hashed(edges: Tensor) -> np.ndarray:
    return hashes(pack(*edges.numpy()), _HASH_BITS)


def _has_grown_from(model: Model, edges: Tensor) -> bool:
    """Whether most training edges are among these, which ids that merely coincide would not do."""
    sample = model.extra.get("edges")
    if not isinstance(sample, list) or len(sample) < _SAMPLED_EDGES:
        return False
    found = _hashed(edges)
    return len(np.unique(found[contains(np.sort(sample), found)])) >= _MOST * len(sample)
