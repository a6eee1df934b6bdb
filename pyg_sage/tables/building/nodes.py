"""Makes the node table's columns the graph's labels and features."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from pyg_sage.graph.sparse import from_scipy
from pyg_sage.tables import errors, values
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.columns.encodings import Encoding, Vector
from pyg_sage.tables.columns.fitting import fit_encoding
from pyg_sage.tables.errors import ColumnError, check_limit, show, show_all
from pyg_sage.tables.io.layout import fold
from pyg_sage.tables.io.table import Table

#: What R, databases and NumPy write in place of an empty cell.
_NO_LABEL = ["NA", "N/A", "n/a", "NULL", "\\N", "NaN", "nan", "<NA>", "?"]
_LABEL_FORMS = ("id", "code", "name", "num", "number", "index", "idx", "encoded", "label")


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


def fit_features(
    nodes: Table, schema: Schema, asked: Sequence[str] | None, y: np.ndarray | None
) -> list[Encoding]:
    """The encodings of the usable columns. Each other one gets a note with the reason."""
    # "a,b" is two columns, unless one is called so.
    parts = [part for n in asked or () for part in ([n] if nodes.find(n) else n.split(","))]
    chosen = set(map(nodes.require, parts))
    for name, role in ((schema.id, "id"), (schema.label, "label")):
        if name in chosen:
            raise nodes.error(f"column {show(name)} is the {role}, so not a feature")
    encodings = []
    for name in (name for name in nodes.names if name not in (schema.id, schema.label)):
        try:
            if asked is not None and name not in chosen:
                raise ColumnError("is not among the features asked for")
            if asked is None and name in nodes.unnamed:
                raise ColumnError("has no name")
            if asked is None and schema.label and y is not None:
                _check_leak(nodes, name, schema.label, y)
            encodings.append(fit_encoding(nodes, name, name in chosen))
        except ColumnError as error:
            if name in chosen and not str(error).startswith("is constant"):
                raise nodes.error(f"column {show(name)} {error}") from None
            nodes.note(f"left out column {show(name)}, which {error}")
    return encodings


def _check_leak(nodes: Table, name: str, label: str, y: np.ndarray) -> None:
    """Refuses, or warns of, a column that is the label under other names, such as its code."""
    column, labelled = nodes.column(name), y >= 0
    if pa.types.is_nested(column.type) or values.mask(column.is_null())[labelled].any():
        return
    codes = column.filter(labelled).dictionary_encode().indices.to_numpy().astype(np.int64)
    classes = y.max() + 1
    if codes.max() + 1 != classes or len(np.unique(codes * classes + y[labelled])) != classes:
        return
    rest = column.filter(~labelled)
    rest = values.without(rest, values.MISSING) if values.is_text(rest) else rest
    empty_with_label = len(rest) and values.mask(rest.is_null(nan_is_null=True)).all()
    if empty_with_label or fold(name).removeprefix(fold(label)).strip(" _") in _LABEL_FORMS:
        raise ColumnError("restates the label")
    nodes.note(
        f"column {show(name)} gives the label away; if it was made from the label, leave it out "
        "with --features"
    )


def encode_features(nodes: Table, encodings: list[Encoding], num_nodes: int) -> torch.Tensor:
    """`x`, as CSR if it is wide and mostly zero. Nodes past the table's end have no values."""
    limit = errors.MAX_FEATURE_VALUES, "feature values; choose --features"
    blocks, held, filled = [], 0, 0
    for encoding in encodings:
        column = nodes.column(encoding.column)
        column = pa.concat_arrays([column, pa.nulls(num_nodes - len(column), column.type)])
        if isinstance(encoding, Vector):
            check_limit(nodes.name, held + num_nodes * len(encoding.mean), *limit)
        with nodes.blame(encoding.column):
            blocks.append(block := encoding.encode(column, nodes))
        filled += int(np.count_nonzero(block)) if isinstance(block, np.ndarray) else block.nnz
        check_limit(nodes.name, held := held + block.size, *limit)
    width = sum(block.shape[1] for block in blocks)
    if width >= 256 and filled <= 0.1 * num_nodes * width:
        x = sparse.hstack([sparse.coo_array(block) for block in blocks], format="csr")
        return from_scipy(x.sorted_indices())
    check_limit(nodes.name, num_nodes * width, *limit)
    dense = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
    return torch.from_numpy(np.hstack(dense)).contiguous()
