"""Makes the node table's column the graph's labels."""

import numpy as np
import pyarrow as pa

from pyg_sage.tables import errors, values
from pyg_sage.tables.errors import ColumnError, show, show_all
from pyg_sage.tables.io.table import Table

#: What R, databases and NumPy write in place of an empty cell.
_NO_LABEL = ["NA", "N/A", "n/a", "NULL", "\\N", "NaN", "nan", "<NA>", "?"]


def fit_labels(nodes: Table, label: str) -> tuple[list[str], np.ndarray]:
    """The classes, in numeric or else alphabetical order, and each row's among them, or -1."""
    with nodes.blame(label):
        given = values.as_names(nodes.column(label))
        names = _without_markers(given, from_text=nodes.delimiter is not None)
        if markers := given.filter(names.is_null()).drop_null().unique().to_pylist():
            nodes.note(f"took {show_all(markers)} in column {show(label)} for no label")
        classes = values.vocabulary(names, len(names))
        _check_classes(pa.array(classes, values.TEXT), len(names) - names.null_count)
    if values.matches(pa.array(classes), r"^-?\d{1,18}$").all():
        classes.sort(key=int)
    return classes, values.look_up(names, classes).astype(np.int64)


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


def _check_classes(classes: pa.Array, rows: int) -> None:
    if not len(classes):
        raise ColumnError("is empty; some rows need a label")
    example, count = show(classes[0]), f"{len(classes):,} values in {rows:,} rows"
    if len(classes) == 1:
        raise ColumnError(f"has only one class, {example}; at least two are needed")
    numeric, scattered = values.numeric_fraction(classes) == 1, len(classes) > rows / 2
    decimal = values.matches(classes, r"[.,]\d*[1-9]") & numeric
    if decimal.any() and (len(classes) > 20 or (scattered and len(classes) > 2)):
        example = values.first(classes, decimal)
        raise ColumnError(f"looks continuous, not like classes: {count}, such as {example}")
    if scattered and len(classes) > 20:
        looks = "continuous" if numeric else "like names or free text"
        raise ColumnError(f"looks {looks}, not like classes: {count}, such as {example}")
    if len(classes) > errors.MAX_CLASSES:
        raise ColumnError(f"has more than the limit of {errors.MAX_CLASSES:,} classes")
