"""Reads a column of labels as classes or as numbers."""

import numpy as np
import pyarrow as pa

from pyg_sage.tables import errors, values
from pyg_sage.tables.errors import ColumnError, option, show, show_all
from pyg_sage.tables.io.table import Table

#: What R, databases and NumPy write in place of an empty cell.
_NO_LABEL = ["NA", "N/A", "n/a", "NULL", "\\N", "NaN", "nan", "<NA>", "?"]
_FEW = 20


def read_labels(
    table: Table, label: str, task: str | None, on_edges: bool, known: list[str] | None = None
) -> tuple[list[str], np.ndarray]:
    """The classes, and each row's among them or -1; or no classes, and its number or NaN.

    Classes are in numeric or else alphabetical order, unless they are `known` from earlier.
    """
    with table.blame(label):
        if task == "regression":
            return [], _numbers(table, label)
        given = values.as_names(table.column(label))
        names = _without_markers(given, from_text=table.delimiter is not None)
        classes, rows = values.vocabulary(names, len(names)), len(names) - names.null_count
        if task is None and _are_amounts(pa.array(classes, values.TEXT), rows, on_edges):
            return [], _numbers(table, label)
        if markers := given.filter(names.is_null()).drop_null().unique().to_pylist():
            table.note(f"took {show_all(markers)} in column {show(label)} for no label")
        _check_classes(classes, rows if task is None else None)
        if values.matches(pa.array(classes), r"^-?\d{1,18}$").all():
            classes.sort(key=int)
        y = values.look_up(names, known or classes).astype(np.int64)
        if (new := values.mask(names.is_valid()) & (y < 0)).any():
            raise ColumnError(f"has {values.first(names, new)}, a class that the model lacks")
    if task is None and len(classes) >= 5 and values.numeric_fraction(pa.array(classes)) == 1:
        table.note(
            f"took the numbers in column {show(label)} for {len(classes)} classes; pass "
            f"{option('task', 'regression')} if they are amounts"
        )
    return known or classes, y


def _numbers(table: Table, label: str) -> np.ndarray:
    y = values.as_numbers(column := table.column(label), table.semicolons)
    if np.isinf(y).any():
        raise ColumnError(f"has {values.first(column, np.isinf(y))}, which cannot be learnt")
    if np.isnan(y).all():
        raise ColumnError("is empty; some rows need a label")
    if np.nanmin(y) == np.nanmax(y):
        raise ColumnError(f"is always {np.nanmin(y):g}, so there is nothing to learn")
    return y


def _without_markers(names: pa.Array, from_text: bool) -> pa.Array:
    """`names` with null for what stands for an empty cell.

    Among numbers, that is `NA` and its like. Among words it is a spreadsheet's `#N/A` or, in a text
    file's column with no empty cell, one marker such as `NULL`. Beside `EU`, `NA` is a class.
    """
    numbers = values.without(names, values.MISSING)
    if values.numeric_fraction(numbers.unique()) == 1:
        return numbers
    distinct = names.unique()
    one_marker = (values.positions(distinct, _NO_LABEL) >= 0).sum() == 1 < len(distinct) - 1
    codes = values.matches(distinct, r"^[A-Z]{2,5}$").all() and "NA" in distinct.to_pylist()
    if from_text and not names.null_count and one_marker and not codes:
        names = values.blank(names, values.positions(names, _NO_LABEL) >= 0)
    return values.without(names, ("#n/a",))


def _are_amounts(distinct: pa.Array, rows: int, on_edges: bool) -> bool:
    """Whether these are numbers that hardly repeat, or many with decimals, or edges' ratings."""
    if len(distinct) <= 2 or values.numeric_fraction(distinct) < 1:
        return False
    many, scattered = len(distinct) > _FEW, len(distinct) > rows / 2
    decimal = values.matches(distinct, r"[.,]\d*[1-9]").any()
    return bool(decimal and (many or scattered or on_edges)) or (many and scattered)


def _check_classes(classes: list[str], rows: int | None) -> None:
    """`rows` is None if the user has said that these are classes."""
    if not classes:
        raise ColumnError("is empty; some rows need a label")
    if len(classes) == 1:
        raise ColumnError(f"has only one class, {show(classes[0])}; at least two are needed")
    if rows is not None and len(classes) > max(_FEW, rows / 2):
        count = f"{len(classes):,} values in {rows:,} rows, such as {show(classes[0])}"
        raise ColumnError(f"looks like names or free text, not like classes: {count}")
    if len(classes) > errors.MAX_CLASSES:
        raise ColumnError(
            f"has more than the limit of {errors.MAX_CLASSES:,} classes; for amounts, pass "
            f"{option('task', 'regression')}"
        )
