"""Matches a graph's nodes with those for which a model holds state, such as id embeddings."""

from dataclasses import replace
from itertools import accumulate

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

Ids = Tensor | dict[str, Tensor]

_SAMPLED_EDGES, _HASH_BITS, _MOST = 256, 48, 0.75


def add_graph(model: Model, name: str) -> None:
    """Lets a model's per-node state serve one more graph: the one before links were held out."""
    model.shape = replace(model.shape, graphs=tuple(sorted({*model.shape.graphs, name})))


def remember(model: Model, graph: TableGraph) -> dict[str, pa.Array] | None:
    """The ids that a model with per-node state needs. It also learns to recognise the graph."""
    if not model.shape.num_nodes:
        return None
    edges, size = _all_edges(graph), model.shape.num_nodes
    add_graph(model, fingerprint(Graph.from_edges(edges, size, size)))
    model.extra["edges"] = distinct(_hashed(edges))[:_SAMPLED_EDGES].tolist()
    return {name: ids.cast(TEXT) for name, ids in graph.ids.items()}


def model_ids(graph: TableGraph, known: dict[str, pa.Array]) -> Ids:
    """Each node's place among the `known` ids, or -1, in the form that a model takes as `ids`."""
    found = _by_table(graph, known)
    return found if graph.typed else _joined(found, known)


def ids_to_serve(
    model: Model, graph: TableGraph, known: dict[str, pa.Array], same_ids: bool
) -> Ids:
    """As `model_ids`, unless the ids may merely coincide."""
    found, size = _by_table(graph, known), model.shape.num_nodes
    edges = _joined(found, known)[_all_edges(graph)]
    edges = edges[:, (edges >= 0).all(0)]
    same_ids = same_ids or _has_grown_from(model, edges)
    if same_ids or fingerprint(Graph.from_edges(edges, size, size)) in model.shape.graphs:
        if new := sum(int((rows < 0).sum()) for rows in found.values()):
            graph.notes.append(f"{new:,} ids are new, and are served from their links")
    else:
        other, flag = (
            "this is not the graph that the model was trained on",
            option("same_ids", True),
        )
        if not model.serves_other_graphs:
            raise TableError(
                f"{other}, and it knows nodes only by ids; if those match, pass {flag}"
            )
        graph.notes.append(f"{other}, so only features are used; {flag} would use the ids too")
        found = {name: torch.full_like(rows, -1) for name, rows in found.items()}
    return found if graph.typed else _joined(found, known)


def _by_table(graph: TableGraph, known: dict[str, pa.Array]) -> dict[str, Tensor]:
    found = {name: positions(ids.cast(TEXT), known[name]) for name, ids in graph.ids.items()}
    return {name: torch.tensor(rows).long() for name, rows in found.items()}


def _joined(found: dict[str, Tensor], known: dict[str, pa.Array]) -> Tensor:
    """In one numbering, in which each table's known nodes follow the last one's."""
    starts = accumulate((len(known[name]) for name in found), initial=0)
    parts = zip(found.values(), starts, strict=False)
    return torch.cat([rows.where(rows < 0, rows + start) for rows, start in parts])


def _all_edges(graph: TableGraph) -> Tensor:
    """In one numbering of all the tables' nodes."""
    if not graph.typed:
        return graph.data.edge_index
    first = dict(zip(graph.ids, accumulate(map(len, graph.ids.values()), initial=0), strict=False))
    parts = graph.data.edge_index_dict.items()
    return torch.cat([e + torch.tensor([[first[a]], [first[b]]]) for (a, _, b), e in parts], 1)


def _hashed(edges: Tensor) -> np.ndarray:
    return hashes(pack(*edges.numpy()), _HASH_BITS)


def _has_grown_from(model: Model, edges: Tensor) -> bool:
    """Whether most training edges are among these, which ids that merely coincide would not do."""
    sample = model.extra.get("edges")
    if not isinstance(sample, list) or len(sample) < _SAMPLED_EDGES:
        return False
    found = _hashed(edges)
    return len(np.unique(found[contains(np.sort(sample), found)])) >= _MOST * len(sample)
