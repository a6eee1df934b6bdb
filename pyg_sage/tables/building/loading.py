"""Builds a PyG graph from an edge list and a node table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from pyg_sage.tables.building.edges import choose_ends, merge_edges, read_weights
from pyg_sage.tables.building.ids import choose_id, number_nodes
from pyg_sage.tables.building.nodes import fit_labels
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.columns.features import Label, encode_features, fit_features
from pyg_sage.tables.errors import TableError, show, show_all
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table
from pyg_sage.tables.io.table import Table
from pyg_sage.tables.options import Declaration

_ID_ROLES = ("source", "target", "id")


class TableGraph(NamedTuple):
    """A graph read from tables."""

    data: Data  #: With `edge_weight`, `x` (dense or CSR) and `y` (-1 for none) where there are any.
    ids: pa.Array  #: Each node's id.
    sides: np.ndarray  #: 1 for a node that is only a source, 2 only a target, 3 both, 0 neither.
    schema: Schema
    notes: list[str]  #: Lines for the user: what was left out or decided.
    edge_name: str  #: What messages call the two tables.
    node_name: str | None


def read_graph(declared: Declaration) -> TableGraph:
    """Reads a graph to train on, and fits its schema."""
    named = [part for name in declared.features or () for part in (name, *name.split(","))]
    edges, nodes = _read(declared, [declared.id, declared.label, *named])
    schema, y = _choose_columns(declared, edges, nodes), None
    if nodes is not None:
        if declared.label is not None:
            schema.label = nodes.require(declared.label)
            if schema.label == schema.id:
                raise nodes.error(f"column {show(schema.id)} is both id and label; pass --id")
            schema.classes, y = fit_labels(nodes, schema.label)
        names = [name for name in nodes.names if name not in (schema.id, schema.label)]
        label = Label(schema.label, y) if schema.label and y is not None else None
        schema.features = fit_features(nodes, names, asked=declared.features, label=label)
    if unused := [n for n in edges.names if n not in (schema.source, schema.target, schema.weight)]:
        edges.note(f"left out {show_all(unused)}: edges use only ids and a --weight")
    graph = _build(schema, edges, nodes)
    schema.two_sided = bool(graph.sides.max() < 3)
    if y is not None:  # Nodes past the table's end have no label.
        graph.data.y = torch.tensor(np.pad(y, (0, len(graph.ids) - len(y)), constant_values=-1))
    return graph


def apply_schema(schema: Schema, declared: Declaration) -> TableGraph:
    """Reads a graph, without labels, as an earlier one was read. Its columns may have new names."""
    if declared.weight is not None and schema.weight is None:
        raise TableError("the model was trained without --weight, so it cannot use one")
    guessed = {role for role in schema.defaulted if getattr(declared, role) is None}
    names = {r: getattr(declared, r) or getattr(schema, r) for r in (*_ID_ROLES, "weight")}
    declared, features = replace(declared, **names), [e.column for e in schema.features]
    optional: list = [] if declared.nodes is None else [declared.id, schema.label]
    edges, nodes = _read(declared, [*optional, *features])
    for role, table in zip(_ID_ROLES, (edges, edges, nodes), strict=True):
        if role in guessed and not (table and names[role] and table.find(names[role], False)):
            setattr(declared, role, None)  # What was guessed, and is gone, is guessed again.
    if {"source", "target"} <= guessed and None in (declared.source, declared.target):
        declared.source = declared.target = None
    chosen = replace(_choose_columns(declared, edges, nodes), directed=schema.directed)
    others = filter(None, [schema.label, *features])
    if nodes is not None and chosen.id in (nodes.find(name, False) for name in others):
        raise nodes.error(f"has no column {show(names['id'])} of ids; name it with --id")
    return _build(replace(chosen, features=schema.features), edges, nodes)


def _read(declared: Declaration, node_columns: list[str | None]) -> tuple[Table, Table | None]:
    if declared.nodes is None and (needed := next(filter(None, node_columns), None)):
        raise TableError(f"column {show(needed)} needs a node table; pass one with --nodes")
    node_hints = Hints(1, node_columns, declared.node_header, assume_header=bool(declared.header))
    nodes = None if declared.nodes is None else read_table(declared.nodes, node_hints)
    edge_hints = Hints(2, [declared.source, declared.target, declared.weight], declared.header)
    return read_table(declared.edges, edge_hints), nodes


def _choose_columns(declared: Declaration, edges: Table, nodes: Table | None) -> Schema:
    weight = None if declared.weight is None else edges.require(declared.weight)
    ends = choose_ends(edges, declared.source, declared.target, weight)
    id = None if nodes is None else choose_id(nodes, declared.id, edges, ends)
    defaulted = [role for role in _ID_ROLES if getattr(declared, role) is None]
    return Schema(*ends, id, weight, None, defaulted, declared.directed)


def _build(schema: Schema, edges: Table, nodes: Table | None) -> TableGraph:
    weights = None if schema.weight is None else read_weights(edges, schema.weight)
    ids, source, target, sides = number_nodes(edges, nodes, schema)
    edges.columns.clear()
    pa.default_memory_pool().release_unused()
    edge_index, weight, repeats = merge_edges(source, target, weights, len(ids), schema.directed)
    data = Data(edge_index=edge_index, edge_weight=weight, num_nodes=len(ids))
    if repeats:
        summed = "" if weights is None else ", and their weights added"
        edges.note(f"{repeats:,} repeated rows were merged{summed}")
    if nodes is None:
        return TableGraph(data, ids, sides, schema, edges.notes, edges.name, None)
    if len(ids) > len(nodes):
        nodes.note(
            f"has no row for {len(ids) - len(nodes):,} ids in the edges, such as "
            f"{show(ids[len(nodes)])}; they are nodes with every value missing"
        )
    if schema.features:
        data.x = encode_features(nodes, schema.features, len(ids))
    return TableGraph(data, ids, sides, schema, edges.notes + nodes.notes, edges.name, nodes.name)
