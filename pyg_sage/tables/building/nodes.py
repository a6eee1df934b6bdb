"""Makes a node table's columns the graph's labels and features."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from pyg_sage.tables import errors, values
from pyg_sage.tables.building.encodings import Block, Encoding, unseen
from pyg_sage.tables.building.fitting import fit_encoding
from pyg_sage.tables.errors import ColumnError, TableError, check_limit, show, show_all
from pyg_sage.tables.io.layout import fold, names_ids
from pyg_sage.tables.io.table import Table

SPARSE_WIDTH, SPARSE_DENSITY = 256, 0.1

#: What R, databases and NumPy write in place of an empty cell.
_NO_LABEL = ["NA", "N/A", "n/a", "NULL", "\\N", "NaN", "nan", "<NA>", "?"]
_LABEL_FORMS = ("id", "code", "name", "num", "number", "index", "idx", "encoded", "label")


def choose_id(nodes: Table, id: str | None, ends: list[pa.ChunkedArray]) -> str:
    """The id column: by default the first, unless that is a row index or is unfit.

    A column called `id`, or the one after an index, stands in if its values are among the `ends`.
    """
    if id is not None:
        return nodes.require(id)
    first, named = nodes.names[0], nodes.find("id")
    after = next((n for n in nodes.names if n not in nodes.unnamed and n != "index"), None)
    order = [first, named] if after == first else [named, after, first]
    choices = [name for name in dict.fromkeys(order) if name]
    if len(choices) == 1:
        return first
    linked = {name: _count_linked(nodes.column(name)[:1000], ends) for name in choices}
    fit = [name for name in choices if 2 * linked[name] >= max(linked.values())]
    likely = (n for n in fit if names_ids([n], 1) or values.all_differ(nodes.column(n)))
    return next(likely, fit[0])


def _count_linked(column: pa.Array, ends: list[pa.ChunkedArray]) -> int:
    """How many of a column's distinct values are ends of edges."""
    try:
        ids = values.as_text(column).drop_null()
        found = [values.positions(values.as_text(end), ids) for end in ends]
    except ColumnError:
        return 0
    return int(np.count_nonzero(np.bincount(np.concatenate(found) + 1)[1:]))


def _labels(nodes: Table, label: str) -> pa.Array:
    """The class names, with null for an empty cell or what stands for one.

    Among numbers, that is `NA` and its like. Among words it is a spreadsheet's `#N/A` or, in a text
    file's column with no empty cell, one marker such as `NULL`. Beside `EU`, `NA` is a class.
    """
    names = values.as_names(nodes.column(label))
    numbers = values.without(names, values.MISSING)
    if values.number_share(numbers.unique()) == 1:
        return numbers
    distinct = names.unique()
    marked = values.positions(distinct, _NO_LABEL) >= 0
    codes = values.matches(distinct, r"^[A-Z]{2,5}$").all() and "NA" in distinct.to_pylist()
    if (
        nodes.delimiter
        and not names.null_count
        and marked.sum() == 1 < len(distinct) - 1
        and not codes
    ):
        names = values.blank(names, values.positions(names, _NO_LABEL) >= 0)
    return values.without(names, ("#n/a",))


def fit_classes(nodes: Table, label: str) -> list[str]:
    """The names of the classes: numbers in their order, else in alphabetical order.

    `Spam` and `spam` are one class; see `values.vocabulary`.
    """
    with nodes.blame(label):
        names, given = _labels(nodes, label), values.as_names(nodes.column(label))
        if markers := given.filter(names.is_null()).drop_null().unique().to_pylist():
            nodes.notes.append(
                f"{nodes.name}: took {show_all(markers)} in column {show(label)} for no label"
            )
        names = names.drop_null()
        distinct = pa.array(values.vocabulary(names, len(names)), values.TEXT)
        if not len(distinct):
            raise ColumnError("is empty; some rows need a label")
        example = show(distinct[0])
        if len(distinct) == 1:
            raise ColumnError(f"has only one class, {example}; at least two are needed")
        numeric = values.number_share(distinct) == 1
        fraction = values.matches(distinct, r"[.,]\d*[1-9]") & numeric
        count = f"{len(distinct):,} values in {len(names):,} rows"
        scattered = len(distinct) > len(names) / 2
        if fraction.any() and (len(distinct) > 20 or (scattered and len(distinct) > 2)):
            example = values.first(distinct, fraction)
            raise ColumnError(f"looks continuous, not like classes: {count}, such as {example}")
        if scattered and len(distinct) > 20:
            looks = "continuous" if numeric else "like names or free text"
            raise ColumnError(f"looks {looks}, not like classes: {count}, such as {example}")
        check_limit(
            f"{nodes.name}: column {show(label)}", len(distinct), errors.MAX_CLASSES, "classes"
        )
    whole = values.matches(distinct, r"^-?\d{1,18}$").all()
    return sorted(distinct.to_pylist(), key=int if whole else str)


def encode_labels(nodes: Table, label: str, classes: list[str], num_nodes: int) -> np.ndarray:
    """Each node's position in `classes`, or -1."""
    y = np.full(num_nodes, -1, np.int64)
    with nodes.blame(label):
        y[: len(nodes)] = values.look_up(_labels(nodes, label), classes)
    return y


def fit_features(
    nodes: Table, id: str, label: str | None, asked: Sequence[str] | None, y: np.ndarray | None
) -> tuple[list[Encoding], dict[str, str]]:
    """The encodings of the usable columns, and the reason why each other one is left out."""
    if asked is not None:  # "a,b" is two columns, unless one is called so.
        asked = [
            part for name in asked for part in ([name] if nodes.find(name) else name.split(","))
        ]
    chosen = None if asked is None else dict.fromkeys(map(nodes.require, asked))
    for name, role in ((id, "id"), (label, "label")):
        if chosen and name in chosen:
            raise TableError(f"{nodes.name}: column {show(name)} is the {role}, so not a feature")
    encodings, left_out = [], {}
    for name in nodes.names:
        if name in (id, label):
            continue
        try:
            if chosen is not None and name not in chosen:
                raise ColumnError("is not among the features asked for")
            if chosen is None and name in nodes.unnamed:
                raise ColumnError("has no name")
            if chosen is None and label and y is not None and _restates(nodes.column(name), y):
                hidden = (y < 0).any() and _empty(nodes.column(name))[y < 0].all()
                if hidden or fold(name).removeprefix(fold(label)).strip(" _") in _LABEL_FORMS:
                    raise ColumnError("restates the label")
                nodes.notes.append(
                    f"{nodes.name}: column {show(name)} gives the label away; if it was made from "
                    "the label, leave it out with --features"
                )
            encodings.append(fit_encoding(nodes, name, chosen is not None))
        except ColumnError as error:
            if chosen and name in chosen and not str(error).startswith("is constant"):
                raise TableError(f"{nodes.name}: column {show(name)} {error}") from None
            left_out[name] = str(error)
    return encodings, left_out


def _empty(column: pa.Array) -> np.ndarray:
    if values.is_text(column):
        column = values.without(column, values.MISSING)
    return values.mask(column.is_null(nan_is_null=True))


def _restates(column: pa.Array, y: np.ndarray) -> bool:
    """Whether a column is the label under other names, such as a class's code beside its name."""
    labelled = y >= 0
    if pa.types.is_nested(column.type) or values.mask(column.is_null())[labelled].any():
        return False
    codes = column.filter(labelled).dictionary_encode().indices.to_numpy().astype(np.int64)
    classes = y.max() + 1
    return codes.max() + 1 == classes == len(np.unique(codes * classes + y[labelled]))


def note_unseen(nodes: Table, encodings: list[Encoding]) -> None:
    """Notes the categories and items that training did not see."""
    for encoding in encodings:
        with nodes.blame(encoding.column):
            new = unseen(encoding, nodes.column(encoding.column))
        if len(new):
            nodes.notes.append(
                f"{nodes.name}: column {show(encoding.column)} has values that the model does not "
                f"know and ignores, such as {show(new[0])} ({len(new):,} in all)"
            )


def encode_features(
    nodes: Table, encodings: list[Encoding], num_nodes: int
) -> np.ndarray | sparse.csr_array:
    """The float32 features; nodes past the table's end have every value missing.

    They are sparse when at least 256 wide and at most a tenth full.
    """
    blocks: list[Block] = []
    held = filled = 0
    for encoding in encodings:
        column = nodes.column(encoding.column)
        column = pa.concat_arrays([column, pa.nulls(num_nodes - len(column), column.type)])
        if encoding.kind == "vector":
            _check_size(nodes, held + num_nodes * encoding.width)
        with nodes.blame(encoding.column):
            blocks.append(block := encoding.encode(column, nodes.decimal_comma))
        filled += int(np.count_nonzero(block)) if isinstance(block, np.ndarray) else block.nnz
        _check_size(nodes, held := held + block.size)
    width = sum(encoding.width for encoding in encodings)
    if width >= SPARSE_WIDTH and filled <= SPARSE_DENSITY * num_nodes * width:
        return sparse.hstack([sparse.coo_array(block) for block in blocks], format="csr")
    _check_size(nodes, num_nodes * width)
    dense = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
    return np.ascontiguousarray(np.hstack(dense))


def _check_size(nodes: Table, count: int) -> None:
    check_limit(nodes.name, count, errors.MAX_FEATURE_VALUES, "feature values; choose --features")
