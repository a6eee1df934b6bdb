"""Chooses the columns and the rows of a table that its features are fitted on."""

import torch
from torch import Tensor

from pyg_sage.tables.building.linking import Linked
from pyg_sage.tables.columns.encodings import Date, Encoding
from pyg_sage.tables.columns.features import Label, encode_features, fit_features, raw_dates
from pyg_sage.tables.errors import show_all
from pyg_sage.tables.io.table import Table


def fit_table(linked: Linked, name: str, last: int | None, label: Label | None) -> list[Encoding]:
    """The encodings of the columns that have no other role, from the rows dated up to `last`."""
    declaration, source = linked.declaration, linked.sources[name]
    table, spec, target = source.table, source.spec, declaration.target
    taken = {spec.key, spec.weight, *spec.links}
    taken |= {*map(table.find, spec.time), *map(table.require, spec.skip)}
    label = label if name == declaration.subject else None
    if label is not None:
        taken |= {label.column, table.find(target.split or ""), *map(table.find, target.time)}
    columns = [column for column in table.names if column not in taken]
    if spec.holds_edges and spec.features == []:
        if columns:
            table.note(f"left out {show_all(columns)}, as edges use only the features asked for")
        return []
    rows = None if last is None or source.time is None else source.time <= last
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


def encode_table(
    table: Table, encodings: list[Encoding], size: int, timed: bool
) -> tuple[Tensor | None, Tensor | None]:
    """`x` and, in a graph with times, the dates, which the trainer counts from each seed's time."""
    dates = [encoding for encoding in encodings if timed and isinstance(encoding, Date)]
    others = [encoding for encoding in encodings if encoding not in dates]
    x = encode_features(table, others, size) if others else None
    return x, torch.from_numpy(raw_dates(table, dates, size)) if dates else None
