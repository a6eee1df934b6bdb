"""One id space for all of a graph's types, which follow one another in a schema's order."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.typed import NodeType, naming
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.state import state_rows
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.model.typed.schema import Schema


def offsets(graph: TypedGraph, schema: Schema) -> dict[NodeType, int]:
    """Where each type begins."""
    return _offsets({kind: graph.nodes[kind].count for kind in schema.nodes})


def flat_edges(graph: TypedGraph, schema: Schema) -> CompressedData:
    """All the edges, both ways."""
    start, count = offsets(graph, schema), sum(nodes.count for nodes in graph.nodes.values())
    parts = [torch.empty(2, 0, dtype=torch.long)]
    for kind, edges in graph.edges.items():
        pairs = edges.graph.edge_index() + torch.tensor([[start[kind[0]]], [start[kind[2]]]])
        parts += [pairs] if graph.mirrors[kind] else [pairs, pairs.flip(0)]
    joined = Graph.from_edges(torch.cat(parts, 1), count, count)
    return CompressedData(adjacency=replace(joined, edge_id=None), num_nodes=count)


def flat_ids(graph: TypedGraph, schema: Schema, trained: Shape, ids: Any) -> Tensor | None:
    """From `ids` by type, each node's row in the state of the `trained` model, or -1."""
    if ids is None or trained.schema is None:
        return None
    if isinstance(ids, str) or (len(graph.nodes) == 1 and not isinstance(ids, dict)):
        ids = dict.fromkeys(graph.nodes, ids)
    if not isinstance(ids, dict) or ids.keys() != graph.nodes.keys():
        raise ValueError(
            f"ids must be 'same', or a dict with the keys {list(graph.nodes)}. To get the rows "
            "of some nodes only, pass nodes="
        )
    known = {k: n.count if trained.num_nodes else 0 for k, n in trained.schema.nodes.items()}
    start, parts = _offsets(known), []
    for kind in schema.nodes:
        count = graph.nodes[kind].count
        with naming(kind):
            rows = state_rows(ids[kind], count, known[kind])
        rows = torch.arange(count) if rows is None else rows
        parts.append((rows + start[kind]).where(rows >= 0, -1))
    return torch.cat(parts)


def _offsets(counts: dict[NodeType, int]) -> dict[NodeType, int]:
    return dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
