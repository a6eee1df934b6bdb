"""Builds a PyG graph from an edge list and a node table."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from pyg_sage.tables.building.edges import choose_ends, merge_edges, read_weights
from pyg_sage.tables.building.features import encode_features, fit_features, note_unseen
from pyg_sage.tables.building.ids import choose_id, number_nodes
from pyg_sage.tables.building.labels import fit_labels
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.errors import TableError, show, show_all
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import Source, read_table
from pyg_sage.tables.io.table import Table
from pyg_sage.tables.options import Declaration

_ID_ROLES = ("source", "target", "id")


@dataclass(frozen=True)
class TableGraph:
    """A graph read from tables."""

    data: Data  #: With `edge_weight`, `x` (dense or CSR) and `y` (-1 for none) where there are any.
    ids: pa.Array  #: Each node's id.
    sides: np.ndarray  #: 1 for a node that is only a source, 2 only a target, 3 both, 0 neither.
    schema: Schema
    notes: list[str]  #: Lines for the user: what was left out or decided.
    edge_name: str  #: What messages call the two tables.
    node_name: str | None


def read_graph(edges: Source, nodes: Source | None, choices: Declaration) -> TableGraph:
    """Reads a graph to train on, and fits its schema."""
    named = [part for name in choices.features or () for part in (name, *name.split(","))]
    edge_table, node_table = _read(edges, nodes, choices, [choices.id, choices.label, *named])
    weight = None if choices.weight is None else edge_table.require(choices.weight)
    ends = choose_ends(edge_table, choices.source, choices.target, weight)
    defaulted = [role for role in _ID_ROLES if getattr(choices, role) is None]
    schema, y = Schema(*ends, None, weight, None, defaulted, choices.directed), None
    if node_table is not None:
        schema.id = choose_id(node_table, choices.id, edge_table, ends)
        if choices.label is not None:
            schema.label = node_table.require(choices.label)
            if schema.label == schema.id:
                raise node_table.error(f"column {show(schema.id)} is both id and label; pass --id")
            schema.classes, y = fit_labels(node_table, schema.label)
        schema.features = fit_features(node_table, schema.id, schema.label, choices.features, y)
    if unused := [name for name in edge_table.names if name not in (*ends, weight)]:
        edge_table.note(f"left out {show_all(unused)}: edges use only ids and a --weight")
    graph = _build(schema, edge_table, node_table)
    schema.two_sided = bool(graph.sides.max() < 3)
    if y is not None:
        graph.data.y = torch.tensor(np.pad(y, (0, len(graph.ids) - len(y)), constant_values=-1))
    return graph


def apply_schema(
    schema: Schema, edges: Source, nodes: Source | None, choices: Declaration
) -> TableGraph:
    """Reads a graph, without labels, as an earlier one was read. `choices` may rename columns."""
    if choices.weight is not None and schema.weight is None:
        raise TableError("the model was trained without --weight, so it cannot use one")
    guessed = {role for role in schema.defaulted if getattr(choices, role) is None}
    names = {
        role: getattr(choices, role) or getattr(schema, role) for role in (*_ID_ROLES, "weight")
    }
    choices, columns = replace(choices, **names), [encoding.column for encoding in schema.features]
    wanted = [] if nodes is None else [choices.id, schema.label]
    edge_table, node_table = _read(edges, nodes, choices, [*wanted, *columns])

    def kept(table: Table, role: str) -> str | None:
        """The column's name, or None if it was guessed and this table calls it otherwise."""
        gone = names[role] is None or table.find(names[role], by_position=False) is None
        return None if role in guessed and gone else names[role]

    weight = None if choices.weight is None else edge_table.require(choices.weight)
    source, target = kept(edge_table, "source"), kept(edge_table, "target")
    if {"source", "target"} <= guessed and None in (source, target):
        source = target = None
    ends, id = choose_ends(edge_table, source, target, weight), None
    if node_table is not None:
        id = choose_id(node_table, kept(node_table, "id"), edge_table, ends)
        others = filter(None, [schema.label, *columns])
        if id in (node_table.find(name, by_position=False) for name in others):
            raise node_table.error(f"has no column {show(choices.id)} of ids; name it with --id")
        note_unseen(node_table, schema.features)
    schema = replace(schema, source=ends[0], target=ends[1], id=id, weight=weight)
    return _build(schema, edge_table, node_table)


def _read(
    edges: Source, nodes: Source | None, choices: Declaration, node_columns: list[str | None]
) -> tuple[Table, Table | None]:
    if nodes is None and (needed := next(filter(None, node_columns), None)):
        raise TableError(f"column {show(needed)} needs a node table; pass one with --nodes")
    node_hints = Hints(1, node_columns, choices.node_header, assume_header=bool(choices.header))
    node_table = None if nodes is None else read_table(nodes, node_hints)
    edge_hints = Hints(2, [choices.source, choices.target, choices.weight], choices.header)
    return read_table(edges, edge_hints), node_table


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
