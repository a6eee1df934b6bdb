"""Builds the graph that a declaration describes."""

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.typing import EdgeType

from pyg_sage.tables.building import opening
from pyg_sage.tables.building.edges import Edges, merge_edges, read_weights
from pyg_sage.tables.building.examples import Examples
from pyg_sage.tables.building.features import encode_table, fit_table
from pyg_sage.tables.building.graph import Nodes, TableGraph, attach_labels, plain_data, typed_data
from pyg_sage.tables.building.linking import Linked, link
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.building.target import asked_examples, labelled_examples, last_training_time
from pyg_sage.tables.columns.encodings import Sentence
from pyg_sage.tables.declaring.declaration import Declaration
from pyg_sage.tables.declaring.shorthand import Opened
from pyg_sage.tables.declaring.sides import are_users_and_items
from pyg_sage.tables.errors import OptionError, TableError, option, show
from pyg_sage.tables.options import Flags


def read_graph(opened: Opened, flags: Flags, seed: int, earlier: Schema | None) -> TableGraph:
    """Reads a graph to train on, splits its labels, and fits a schema unless one is `earlier`."""
    declaration, linked = opened.declaration, link(opened)
    guessed = [role for role in ("source", "target", "id") if getattr(flags, role) is None]
    schema, examples = Schema(declaration.without_files(), guessed), None
    if declaration.target.label is not None:
        schema.classes, examples = labelled_examples(linked, seed, earlier)
        schema.declaration.target.task = "classification" if schema.classes else "regression"
    last = last_training_time(linked, examples)
    _note_undated(linked)
    if earlier is None:
        names = [name for name in declaration.tables if name in linked.sources]
        schema.encodings = {name: fit_table(linked, name, last, examples) for name in names}
    else:
        schema.encodings = earlier.encodings
    if declaration.text_model and not any(isinstance(e, Sentence) for e in schema.features):
        raise OptionError(f"{option('text_model')} is given, but no feature is a column of text")
    graph = _build(linked, schema, examples)
    schema.apart = graph.roles is not None and bool(graph.roles.max() < 3)
    if examples is not None and len(examples.nodes) == 1:
        attach_labels(graph, examples)
    return graph


def _note_undated(linked: Linked) -> None:
    """Such as an order's items, which would show an order before it is placed."""
    for name, source in linked.sources.items():
        spec = linked.declaration.tables.get(name)
        for column, other in spec.links.items() if spec and linked.times(name) is None else ():
            if time := linked.declaration.tables[other].time:
                source.table.note(
                    f"has no time, so its rows are seen even before those that {show(column)} "
                    f'links to; to date them alike, declare time = "{column}.{time[0]}"'
                )


def apply_schema(opened: Opened, schema: Schema) -> TableGraph:
    """Reads a graph, without labels, as an earlier one was read."""
    linked = link(opened)
    graph = _build(linked, schema, asked_examples(linked))
    if schema.apart and graph.roles is not None and (both := graph.roles == 3).any():
        ((name, ends),) = ((n, s.links) for n, s in opened.declaration.tables.items() if s.links)
        if are_users_and_items(ends):
            (ids,) = graph.ids.values()
            raise TableError(
                f"{graph.names[name]}: {show(ids[int(both.argmax())])} is in both columns, which "
                f"this model takes for one node; train again with {option('two_sided', True)}"
            )
    return graph


def load(flags: Flags, seed: int = 0) -> TableGraph:
    """The graph that training would get."""
    return read_graph(opening.for_training(flags), flags, seed, None)


def _build(linked: Linked, schema: Schema, examples: Examples | None) -> TableGraph:
    declaration, sources, nodes = linked.declaration, linked.sources, {}
    plain = _is_plain(declaration, schema)
    for name, numbering in linked.numberings.items():
        if not (name in sources and sources[name].cut):
            numbering.check_match(bool(schema.encodings.get(name)))
        nodes[name] = _nodes(linked, name, schema, schema.declaration.timed and not plain)
    roles, latest = _roles(linked) if plain and len(nodes) == 1 else None, linked.latest()
    linked.numberings.clear()  # They hold on to the tables.
    edges: dict[EdgeType, Edges] = {}
    for name, spec in declaration.tables.items():
        if spec.holds_edges:
            source, target = spec.links.values()
            both_ways = source == target and not spec.directed
            size = max(len(nodes[source].ids), len(nodes[target].ids))
            edges[source, name, target] = _edges(linked, name, schema, size, both_ways)
            continue
        for (column, other), found in zip(spec.links.items(), linked.ends[name], strict=True):
            rows = np.flatnonzero(found >= 0)
            # PyG joins a type's names with two underscores.
            relation = column.replace("_", "_-") if "__" in column else column
            edges[name, relation, other] = Edges(torch.from_numpy(np.stack([rows, found[rows]])))
    if plain:
        (((source, _, target), only),) = edges.items()
        nodes = {name: nodes[name] for name in (source, target)}
        data = plain_data(list(nodes.values()), only)
    else:
        data = typed_data(nodes, edges)
    ids = {name: table.ids for name, table in nodes.items()}
    notes = [note for source in sources.values() for note in source.table.notes]
    names = {name: source.table.name for name, source in sources.items()}
    return TableGraph(data, ids, examples, schema, notes, names, roles, latest)


def _is_plain(declaration: Declaration, schema: Schema) -> bool:
    """Whether the graph is one edge list and its ends, with times only to split edges by."""
    tables = declaration.tables
    linking = [name for name, spec in tables.items() if spec.links]
    if len(linking) > 1 or not tables[name := linking[0]].holds_edges or schema.encodings.get(name):
        return False
    ends = set(tables[name].links.values())
    if len(tables) > len(ends) + 1 or any(tables[end].time for end in ends):
        return False
    return declaration.subject == name or (len(ends) == 1 and not schema.declaration.timed)


def _nodes(linked: Linked, name: str, schema: Schema, timed: bool) -> Nodes:
    ids, source = linked.ids(name), linked.sources.get(name)
    if source is None:
        return Nodes(ids)
    if len(ids) > len(source.table):
        source.table.note(
            f"has no row for {len(ids) - len(source.table):,} ids in the edges, such as "
            f"{show(ids[len(source.table)])}; they are nodes with every value missing"
        )
    x, dates = encode_table(source.table, schema.encodings.get(name, []), len(ids), timed)
    return Nodes(ids, x, None if source.time is None else torch.from_numpy(source.time), dates)


def _roles(linked: Linked) -> np.ndarray:
    (numbering,) = linked.numberings.values()
    roles = np.zeros(len(numbering.text), np.int8)
    roles[numbering.reached[0]] = 1
    roles[numbering.reached[1]] |= 2
    return roles


def _edges(linked: Linked, name: str, schema: Schema, size: int, both_ways: bool) -> Edges:
    """Rows with times or features are events, and stay apart. Other repeated rows are merged."""
    source = linked.sources[name]
    table, ends = source.table, linked.ends[name]
    weights = None if source.spec.weight is None else read_weights(table, source.spec.weight)
    x = encode_table(table, schema.encodings.get(name, []), len(table), timed=False)[0]
    if source.time is not None or x is not None:
        events = Edges(
            torch.from_numpy(np.stack(ends)).long(),
            None if weights is None else torch.tensor(weights).float(),
            None if source.time is None else torch.from_numpy(source.time),
            None if x is None else x.to_dense(),
        )
        return events.both_ways() if both_ways else events
    table.columns, table.lines = [], None
    pa.default_memory_pool().release_unused()
    edge_index, weight, repeats = merge_edges(ends[0], ends[1], weights, size, not both_ways)
    if repeats:
        summed = "" if weights is None else ", and their weights added"
        table.note(f"{repeats:,} repeated rows were merged{summed}")
    return Edges(edge_index, weight)
