"""Builds a PyG graph from an edge list and a node table."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch_geometric.data import Data

from pyg_sage.tables.building.edges import choose_ends, merge_edges, read_weights
from pyg_sage.tables.building.encodings import Encoding
from pyg_sage.tables.building.ids import number_nodes
from pyg_sage.tables.building.nodes import (
    choose_id,
    encode_features,
    encode_labels,
    fit_classes,
    fit_features,
    note_unseen,
)
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.errors import TableError, show, show_all
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import Source, read_table
from pyg_sage.tables.io.table import Table


@dataclass(frozen=True)
class TableGraph:
    """A graph read from tables.

    Attributes:
        data: `num_nodes` and `edge_index`; `edge_weight` if there are weights; `x` (float32, dense
            or `torch.sparse_csr`) if there are features; `y` (-1 where empty) if there is a label.
        ids: The id of each node: the node table's, in its order, and then those seen only in edges,
            shortest first and then alphabetically. They are integers if the node table's are (or,
            without one, the edges') and all others can be; otherwise text.
        sides: For each node, 1 if it is only a source, 2 only a target, 3 both and 0 neither.
        schema: What `apply_schema` needs to read other tables the same way.
        left_out: Why each unused column of the node table makes no features.
        notes: Lines to show to the user: the columns left out, and whatever else was decided.
        edge_name, node_name: What messages call the two tables.
    """

    data: Data
    ids: pa.Array
    sides: np.ndarray
    schema: Schema
    left_out: dict[str, str]
    notes: list[str]
    edge_name: str
    node_name: str | None


def read_graph(
    edges: Source,
    nodes: Source | None = None,
    *,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    features: Sequence[str] | None = None,
    label: str | None = None,
    directed: bool = False,
    header: bool | None = None,
    node_header: bool | None = None,
) -> TableGraph:
    """Reads a graph to train on, and fits its schema. `pyg_sage.tables.options` has the options.

    Each table is a CSV, TSV or whitespace-separated file in UTF-8, gzipped or not, a Parquet file,
    a pandas data frame or an Arrow table. A frame's index counts as its first column if it has a
    name or holds the nodes' text ids. Ids match by their text: the integer 7 is `7`, but not `007`.

    Repeated rows are one edge with the sum of their weights. Unless the graph is directed, every
    edge runs both ways, and a pair listed both ways has the larger of its two weights. Nodes seen
    only in edges have missing features and no label.

    The limits are 200 million rows, 20,000 columns and 32 GiB a table, 2 MiB a line, 1,000 classes
    and 2^31 stored feature values; a column keeps its 20,000 commonest categories or tokens. Tables
    are held in memory, and a text file may pass through a copy in the temporary folder.

    Raises:
        TableError: With one line that names the file and the cause.
    """
    asked = None if features is None else as_strings(features)
    keys = {"source": source, "target": target, "id": id}
    defaulted = [role for role, name in keys.items() if name is None]
    if nodes is None and (needed := label or id or next(iter(asked or ()), None)):
        raise TableError(f"column {show(needed)} needs a node table; pass one with --nodes")
    named = [part for name in asked or () for part in (name, *name.split(","))]
    node_table = _read_nodes(nodes, [id, label, *named], header, node_header)
    edge_table = read_table(edges, Hints(2, _given(source, target, weight), header))
    weight = None if weight is None else edge_table.require(weight)
    source, target = choose_ends(edge_table, source, target, weight)

    y = None
    classes: list[str] = []
    encodings: list[Encoding] = []
    left_out: dict[str, str] = {}
    if node_table is not None:
        id = choose_id(node_table, id, [edge_table.chunks(end) for end in (source, target)])
        if label is not None:
            if (label := node_table.require(label)) == id:
                raise TableError(
                    f"{node_table.name}: column {show(id)} is both id and label; pass --id"
                )
            classes = fit_classes(node_table, label)
            y = encode_labels(node_table, label, classes, len(node_table))
        encodings, left_out = fit_features(node_table, id, label, asked, y)
        node_table.notes += [
            f"{node_table.name}: left out column {show(name)}, which {reason}"
            for name, reason in left_out.items()
        ]
    if unused := [name for name in edge_table.names if name not in (source, target, weight)]:
        edge_table.notes.append(
            f"{edge_table.name}: left out {show_all(unused)}: edges use only ids and a --weight"
        )
    schema = Schema(
        source, target, id, weight, label, defaulted, directed, False, classes, encodings
    )
    graph = _build(schema, edge_table, (source, target), node_table, id, left_out)
    return replace(graph, schema=replace(schema, two_sided=bool(graph.sides.max() < 3)))


def apply_schema(
    schema: Schema,
    edges: Source,
    nodes: Source | None = None,
    *,
    header: bool | None = None,
    node_header: bool | None = None,
) -> TableGraph:
    """Reads a graph with the column choices and encodings of an earlier one. See `read_graph`.

    Columns are found by name, in any order and of any stored type. The weights and every feature
    column must be there. The label need not: `y` is then absent, and is -1 for an unseen class.
    """
    columns = [encoding.column for encoding in schema.features]
    if nodes is None and columns:
        raise TableError(f"the features {show_all(columns)} need a node table; pass --nodes")
    node_table = _read_nodes(nodes, [schema.id, schema.label, *columns], header, node_header)
    wanted = _given(schema.source, schema.target, schema.weight)
    edge_table = read_table(edges, Hints(2, wanted, header))

    def choice(table: Table, role: str) -> str | None:
        name = getattr(schema, role)
        gone = name is None or table.find(name, by_position=False) is None
        return None if role in schema.defaulted and gone else name

    weight = None if schema.weight is None else edge_table.require(schema.weight)
    source, target = choice(edge_table, "source"), choice(edge_table, "target")
    if {"source", "target"} <= set(schema.defaulted) and None in (source, target):
        source = target = None
    ends = choose_ends(edge_table, source, target, weight)
    id = None
    if node_table is not None:
        id = choose_id(
            node_table, choice(node_table, "id"), [edge_table.chunks(end) for end in ends]
        )
        if id in (
            node_table.find(name, by_position=False) for name in _given(schema.label, *columns)
        ):
            raise TableError(
                f"{node_table.name}: has no column {show(schema.id)} of ids; name it with --id"
            )
        note_unseen(node_table, schema.features)
    return _build(schema, edge_table, ends, node_table, id, {})


def as_strings(given: object) -> list[str]:
    """One name or id, or several, as a list of text."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(str, given))
    return [str(given)]


def _given(*names: str | None) -> list[str]:
    return [name for name in names if name is not None]


def _read_nodes(
    nodes: Source | None, wanted: list[str | None], header: bool | None, node_header: bool | None
) -> Table | None:
    role = Hints(1, _given(*wanted), node_header, assume_header=bool(header))
    return None if nodes is None else read_table(nodes, role)


def _build(
    schema: Schema,
    edges: Table,
    ends: tuple[str, str],
    nodes: Table | None,
    id: str | None,
    left_out: dict[str, str],
) -> TableGraph:
    weights = None if schema.weight is None else read_weights(edges, schema.weight)
    ids, source, target, sides = number_nodes(
        edges, ends, nodes, id, featured=bool(schema.features)
    )
    edges.columns.clear()
    pa.default_memory_pool().release_unused()
    edge_index, edge_weight, repeats = merge_edges(
        source, target, weights, len(ids), schema.directed
    )
    data = Data(edge_index=edge_index, edge_weight=edge_weight, num_nodes=len(ids))
    notes = list(edges.notes)
    if repeats:
        summed = "" if weights is None else ", and their weights added"
        notes.append(f"{edges.name}: {repeats:,} repeated rows were merged{summed}")
    if nodes is not None:
        notes += nodes.notes
        if len(ids) > len(nodes):
            notes.append(
                f"{nodes.name}: has no row for {len(ids) - len(nodes):,} ids in the edges, such as "
                f"{show(ids[len(nodes)])}; they are nodes with every value missing"
            )
        if schema.features:
            data.x = _tensor(encode_features(nodes, schema.features, len(ids)))
        if schema.label is not None and nodes.find(schema.label):
            data.y = torch.from_numpy(encode_labels(nodes, schema.label, schema.classes, len(ids)))
    return TableGraph(
        data, ids, sides, schema, left_out, notes, edges.name, nodes.name if nodes else None
    )


def _tensor(x: np.ndarray | sparse.csr_array) -> torch.Tensor:
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x)
    x.sort_indices()
    parts = (x.indptr.astype(np.int64), x.indices.astype(np.int64), x.data)
    crow, col, value = map(torch.from_numpy, parts)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch calls CSR tensors beta.
        return torch.sparse_csr_tensor(crow, col, value, x.shape, check_invariants=False)
