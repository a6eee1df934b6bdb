"""Chooses the columns and the rows of a table that its features are fitted on."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_sage.tables.building.examples import Examples, labelled
from pyg_sage.tables.building.linking import Linked
from pyg_sage.tables.building.sources import ROWS
from pyg_sage.tables.columns.encodings import Date, Encoding
from pyg_sage.tables.columns.features import Label, encode_features, fit_features, raw_dates
from pyg_sage.tables.errors import show_all
from pyg_sage.tables.io.table import Table

_FEWEST_LABELS = 20  # With fewer, another table's column may match them by chance.


def fit_table(
    linked: Linked, name: str, last: int | None, examples: Examples | None
) -> list[Encoding]:
    """The encodings of the columns that have no other role, from the rows dated up to `last`."""
    declaration, source = linked.declaration, linked.sources[name]
    table, spec, target = source.table, source.spec, declaration.target
    taken = {spec.key, spec.weight, *spec.links}
    taken |= {*map(table.find, spec.time), *map(table.require, spec.skip)}
    label = None
    if examples is not None and name == declaration.subject and ROWS not in linked.sources:
        label = Label(table.require(target.label or ""), np.asarray(examples.y))
        taken |= {label.column, table.find(target.split or ""), *map(table.find, target.time)}
    columns = [column for column in table.names if column not in taken]
    if spec.holds_edges and spec.features == []:
        if columns:
            table.note(f"left out {show_all(columns)}, as edges use only the features asked for")
        return []
    if examples is not None and label is None and columns:
        label = _borrowed_label(linked, name, last, examples)
    time = linked.times(name)
    rows = None if last is None or time is None else time <= last
    if rows is not None and not rows.any() and columns:
        table.note("has no row from the time of training, so its columns are left out")
        return []
    return fit_features(
        table,
        columns,
        asked=spec.features,
        types=spec.types,
        rows=rows,
        label=label,
        dates=declaration.timed and not spec.holds_edges,
        text_model=declaration.text_model,
    )


def _borrowed_label(linked: Linked, name: str, last: int | None, rows: Examples) -> Label | None:
    """The labels, for a table that does not hold them: each on one row that its prediction sees.

    Of rows with times, only those at the label's own time count: an earlier value is history.
    """
    declaration, source, y = linked.declaration, linked.sources[name], np.asarray(rows.y)
    subject, links = declaration.subject, list(source.spec.links.values())
    own, theirs = [np.arange(len(source.table))], rows.nodes
    if len(theirs) == 2:
        if links != declaration.ends or source.time is not None:
            return None
        own = linked.ends[name]
    elif name != subject and subject in links:
        own = [linked.ends[name][links.index(subject)]]
        if source.time is not None and rows.time is not None and np.ptp(rows.time):
            own, theirs = [*own, source.time], [*theirs, rows.time]
    elif name != subject:
        if name not in (parents := list(declaration.tables[subject].links.values())):
            return None
        parent = np.append(linked.ends[subject][parents.index(name)], -1)
        theirs = [parent.take(theirs[0], mode="clip")]
    known = labelled(y) if last is None or rows.time is None else labelled(y) & (rows.time <= last)
    ours = pd.DataFrame(np.column_stack(own)).drop_duplicates().reset_index(names="row")
    asked = pd.DataFrame(np.column_stack(theirs))[known].drop_duplicates().reset_index(names="at")
    if len(matched := ours.merge(asked)) < _FEWEST_LABELS:
        return None
    found = np.full(len(source.table), np.nan if y.dtype.kind == "f" else -1)
    found[matched["row"]] = y[matched["at"]]
    return Label(declaration.target.label or "", found)


def encode_table(
    table: Table, encodings: list[Encoding], size: int, timed: bool
) -> tuple[Tensor | None, Tensor | None]:
    """`x` and, in a graph with times, the dates, which the trainer counts from each seed's time."""
    dates = [encoding for encoding in encodings if timed and isinstance(encoding, Date)]
    others = [encoding for encoding in encodings if encoding not in dates]
    x = encode_features(table, others, size) if others else None
    return x, torch.from_numpy(raw_dates(table, dates, size)) if dates else None
