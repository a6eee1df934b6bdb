"""Makes examples of the declaration's target: its rows, their times, labels and parts."""

import math

import numpy as np
import pyarrow as pa

from pyg_sage.datasets.splits import time_parts
from pyg_sage.graph.pair_keys import pack
from pyg_sage.tables.building.examples import Examples, labelled, read_parts, split
from pyg_sage.tables.building.labels import read_labels
from pyg_sage.tables.building.linking import Linked
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.building.sources import ROWS, Source, date_rows
from pyg_sage.tables.columns.types import parse_type
from pyg_sage.tables.errors import option, show, show_all

LINK_SPLIT = (0.8, 0.1, 0.1)  #: Of links with times, or among several tables.

_TASK_OF_TYPE = {"number": "regression", "category": "classification", "boolean": "classification"}


def asked_examples(linked: Linked) -> Examples | None:
    """What a model predicts: the target's file, or else every row of the table that it learnt."""
    target, subject = linked.declaration.target, linked.declaration.subject
    if ROWS not in linked.sources and target.label is None:
        return None
    examples = _rows(linked)
    if ROWS not in linked.sources and len(examples.nodes) == 1 and examples.time is None:
        examples.nodes = [np.arange(linked.size(subject))]
    return examples


def _rows(linked: Linked) -> Examples:
    """One example for each row of the table that has the labels."""
    target, subject = linked.declaration.target, linked.declaration.subject
    own = linked.sources.get(subject)
    name, on_edges = ROWS if ROWS in linked.sources else subject, len(linked.declaration.ends) == 2
    if (rows := linked.sources.get(name)) is None:
        return Examples([np.arange(linked.size(subject))])
    if name == ROWS or on_edges:
        examples = Examples(linked.ends[name], rows.time, _stamp(rows))
    else:
        time = date_rows(rows, linked.sources, target) if target.time else None
        examples = Examples([np.arange(len(rows.table))], time)
    if examples.time is None and not on_edges and own is not None and own.time is not None:
        examples.time = own.time[examples.nodes[0]]
    for table, nodes in zip(linked.declaration.ends, examples.nodes, strict=True):
        source = linked.sources.get(table)
        if source is None or source.time is None or examples.time is None:
            continue
        if (early := examples.time < source.time[nodes]).any():
            where = rows.table.where(int(early.argmax()))
            raise rows.table.error(f"{where} asks about a node before that node's own time")
    return examples


def _stamp(source: Source) -> pa.Array | None:
    name = source.table.find(source.spec.time[0]) if source.spec.time else None
    return None if name is None else source.table.column(name)


def labelled_examples(
    linked: Linked, seed: int, earlier: Schema | None
) -> tuple[list[str], Examples]:
    """The classes if there are any, and the examples."""
    declaration, examples = linked.declaration, _rows(linked)
    target, on_edges = declaration.target, len(examples.nodes) == 2
    source = linked.sources.get(ROWS) or linked.sources[declaration.subject]
    table, label = source.table, source.table.require(target.label or "")
    _check_role(source, label, "label")
    task = target.task
    types = {table.require(column): kind for column, kind in source.spec.types.items()}
    if (kind := types.get(label)) is not None:
        if (implied := _TASK_OF_TYPE.get(parse_type(label, kind)[0])) is None:
            raise table.error(f"the label's type must be one of {show_all(_TASK_OF_TYPE)}")
        task = task or implied
    if earlier is not None:
        task = "classification" if earlier.classes else "regression"
    classes, y = read_labels(table, label, task, on_edges, earlier.classes if earlier else None)
    given, pairs = None, None
    if target.split is not None:
        _check_role(source, table.require(target.split), "split")
        given = read_parts(table, table.require(target.split))
    if on_edges and examples.time is None and declaration.tables[declaration.subject].time:
        raise table.error("needs a time for each label, as the edges have times")
    if on_edges:
        first, second = declaration.ends
        pairs = [examples.nodes[0], examples.nodes[1] + linked.size(first) * (first != second)]
    elif examples.time is None:
        _check_once(source, examples.nodes[0])
    try:
        examples.y, examples.part = y, split(y, given, examples.time, pairs, seed)
    except ValueError as error:
        raise table.error(str(error)) from None
    if pairs is not None and given is not None and examples.time is None:
        _check_apart(source, pack(pairs[0], pairs[1], undirected=True), examples.part)
    if (unused := labelled(y) & (examples.part < 0)).any():
        table.note(f"{unused.sum():,} labels are in no part of the split, and are not used")
    if examples.time is None and declaration.timed and not on_edges:
        table.note(
            "the labels have no time, so each is learnt from the whole graph; to see only their "
            f"past, date them with {option('node_time')}"
        )
        examples.time = np.full(len(y), linked.latest())
    return classes, examples


def _check_role(source: Source, column: str, role: str) -> None:
    spec = source.spec
    times = [source.table.find(name) for name in spec.time]
    for other, columns in (
        ("id", [spec.key, *spec.links]),
        ("weight", [spec.weight]),
        ("time", times),
    ):
        if column in columns:
            raise source.table.error(f"column {show(column)} is both {other} and {role}")


def _check_once(source: Source, nodes: np.ndarray) -> None:
    if (counts := np.bincount(nodes)).max() > 1:
        one, two = map(source.table.where, np.flatnonzero(nodes == counts.argmax())[:2])
        raise source.table.error(f"{one} and {two} label the same node; give each row a time")


def _check_apart(source: Source, pairs: np.ndarray, part: np.ndarray) -> None:
    rows = np.flatnonzero(part >= 0)
    rows = rows[pairs[rows].argsort(kind="stable")]
    if (clash := (np.diff(pairs[rows]) == 0) & (np.diff(part[rows]) != 0)).any():
        one, two = map(source.table.where, rows[clash.argmax() :][:2])
        raise source.table.error(
            f"{one} and {two} link the same nodes in two parts of the split, so one would give "
            "the other away; keep them in one part, or give the rows times"
        )


def last_training_time(linked: Linked, examples: Examples | None) -> int | None:
    """No statistic of a feature may come from a row that is dated later. None without times."""
    if examples is None:
        time = linked.times(linked.declaration.subject)
        if time is None:
            return None
        valid, test = time_parts(time, [math.ceil(part * len(time)) for part in LINK_SPLIT[1:]])
        return int(time[~valid & ~test].max())
    train = examples.mask(0).numpy()
    return None if examples.time is None or not train.any() else int(examples.time[train].max())
