"""Finds the columns that follow from the label, and would give it away."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.columns.fitting import FEW, Unusable
from pyg_sage.tables.errors import ColumnError, option, show
from pyg_sage.tables.io.table import Table

_SAMPLE = 20_000
#: How far one column must follow from the other, from 0 for not at all to 1 for exactly.
_PARTLY, _MOSTLY, _WHOLLY = 0.3, 0.75, 0.95


class Label(NamedTuple):
    """A table's column of labels."""

    column: str
    y: np.ndarray  #: A row's class as an integer, with -1 for none, or a float, with NaN for none.


def check_leak(table: Table, name: str, label: Label) -> None:
    """Raises `Unusable` for a column that was made from the label, and notes one that may be.

    A column that tells the label may just be a good feature. It was made from the label if it is
    also empty where the label is, or is named after it.
    """
    column, amounts = table.column(name), label.y.dtype.kind == "f"
    labelled = ~np.isnan(label.y) if amounts else label.y >= 0
    filled = _filled(column)
    absent = _absent_with_label(filled, labelled)
    named = _named_after(name, label.column)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labelled))[:_SAMPLE]
    if len(rows) < 3 or (pa.types.is_nested(column.type) and not (absent or named)):
        return
    (x, x_amounts), y = _ranks(column.take(rows), table.semicolons), label.y[rows]
    y = np.unique(y, return_inverse=True)[1]
    tells = _dependence(x, y, amounts)
    if max(FEW, len(rows) / 3) <= (known := filled[rows]).sum() < len(rows):
        tells = max(tells, _dependence(x[known], y[known], amounts))
    if (absent or named) and max(tells, _dependence(y, x, x_amounts)) >= _MOSTLY:
        why = "is empty where the label is" if absent else "is named after it"
        raise Unusable(f"restates the label, and {why}; to use it, name it in {option('features')}")
    if tells >= _WHOLLY or (absent and tells >= _PARTLY):
        fault = "is empty where the label is" if absent else "gives the label away"
        table.note(
            f"column {show(name)} {fault}; if it was made from the label, leave it out with "
            f"{option('skip')}"
        )


def _filled(column: pa.Array) -> np.ndarray:
    if values.is_list(column):
        return pc.list_value_length(column).fill_null(0).to_numpy() > 0
    column = values.without(column, values.MISSING) if values.is_text(column) else column
    return ~values.mask(column.is_null(nan_is_null=True))


def _absent_with_label(filled: np.ndarray, labelled: np.ndarray) -> bool:
    """Whether a column is filled ten times as often in rows with a label as in the others."""
    if labelled.all() or not labelled.any():
        return False
    return bool(filled[~labelled].mean() < filled[labelled].mean() / 10)


def _named_after(name: str, label: str) -> bool:
    """As `topic_code` and `subtopic` are after `topic`. A label called `y` must be a whole word."""
    words, stem = (" ".join(values.words_of(text)) for text in (name, label))
    return bool(stem) and (f" {stem} " in f" {words} " or (len(stem) > 3 and stem in words))


def _ranks(column: pa.Array, semicolons: bool) -> tuple[np.ndarray, bool]:
    """Each value's place among the distinct ones, and whether they are numbers."""
    if pa.types.is_nested(column.type):
        column = pa.array(map(str, column.to_pylist()), values.TEXT)
    with suppress(ColumnError):
        return np.unique(values.as_numbers(column, semicolons), return_inverse=True)[1], True
    return pc.rank(values.as_names(column), tiebreaker="dense").to_numpy().astype(np.int64), False


def _dependence(x: np.ndarray, y: np.ndarray, amounts: bool) -> float:
    """How far `y` is a function of `x`: Chatterjee's coefficient, for classes as well as `amounts`.

    With the rows sorted by `x`, it compares how far `y` moves from one row to the next with how far
    it would by chance. Where many neighbours have the same `x`, those pairs are judged alone too.
    """
    order = np.argsort(x, kind="stable")
    before, after, tied = y[order][:-1], y[order][1:], np.diff(x[order]) == 0
    if tied.any() and np.ptp(x) == np.ptp(y) > 0 and np.array_equal(tied, before == after):
        return 1.0  # One to one, which even a few rows show.
    found = _agreement(before, after, amounts)
    if tied.mean() >= 1 / 3:
        found = max(found, _agreement(before[tied], after[tied], amounts))
    return found


def _agreement(before: np.ndarray, after: np.ndarray, amounts: bool) -> float:
    frequency = np.bincount(np.concatenate([before, after])) / (2 * len(before))
    if amounts:
        below = np.cumsum(frequency)
        moved, chance = abs(before - after).mean(), 2 * (below * (1 - below)).sum()
    else:
        moved, chance = (before != after).mean(), 1 - (frequency**2).sum()
    return float(1 - moved / chance) if chance > 1e-9 else 0.0
