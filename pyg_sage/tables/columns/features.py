"""Chooses a table's feature columns, and makes them one matrix."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from pyg_sage.graph.sparse import from_scipy
from pyg_sage.tables import errors
from pyg_sage.tables.columns.dates import read_dates
from pyg_sage.tables.columns.encodings import Date, Encoding, Sentence, Vector, type_of
from pyg_sage.tables.columns.fitting import Constant, Unusable, fit_declared, fit_sentence
from pyg_sage.tables.columns.guessing import fit_guessed
from pyg_sage.tables.columns.leaks import Label, check_leak
from pyg_sage.tables.columns.types import parse_type
from pyg_sage.tables.errors import ColumnError, check_limit, option, show
from pyg_sage.tables.io.table import Table

__all__ = ["Label", "encode_features", "fit_features", "raw_dates"]


def fit_features(
    table: Table,
    names: Sequence[str],
    *,
    asked: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    rows: np.ndarray | None = None,
    label: Label | None = None,
    dates: bool = False,
    text_model: str | None = None,
) -> list[Encoding]:
    """The encodings of the usable columns among `names`. Each other gets a note with the reason.

    Args:
        asked: The columns that the user chose, if any were.
        types: The types that the user declared, by column.
        rows: The indices or the mask of the only rows that anything may be learnt from.
        label: Each row's label, so that columns made from it are left out.
        dates: Whether to use columns of dates that nobody asked for.
        text_model: The sentence-transformers model for text, which is otherwise a bag of words.
    """
    declared = {table.require(name): parse_type(name, kind) for name, kind in (types or {}).items()}
    chosen = _chosen(table, names, asked, label)
    seen = table if rows is None else table.take(rows)
    if label is not None:
        y = np.asarray(label.y)
        label = Label(label.column, y if rows is None else y[np.asarray(rows)])
    also = ["date"] * dates + ["text"] * (text_model is not None)
    encodings = []
    for name in map(table.require, names):
        num_notes = len(table.notes)
        try:
            if asked is not None and name not in chosen:
                raise Unusable("is not among the features asked for")
            if name in declared:
                encoding = fit_declared(seen, name, *declared[name])
            else:
                encoding = fit_guessed(seen, name, name in chosen, also)
            if label is not None and name not in chosen:
                check_leak(seen, name, label)
        except ColumnError as error:
            contradicts = name in declared and not isinstance(error, Unusable)
            if contradicts or (name in chosen and not isinstance(error, Constant)):
                with seen.blame(name):
                    raise
            del table.notes[num_notes:]  # What it was taken for no longer matters.
            table.note(f"left out column {show(name)}, which {error}")
            continue
        if text_model is not None and type_of(encoding) == "text":
            encoding = fit_sentence(name, text_model)
        encodings.append(encoding)
    return encodings


def _chosen(
    table: Table, names: Sequence[str], asked: Sequence[str] | None, label: Label | None
) -> set[str]:
    # "a,b" is two columns, unless one is called so.
    parts = [part for n in asked or () for part in ([n] if table.find(n) else n.split(","))]
    chosen = set(map(table.require, parts))
    for name in sorted(chosen - set(names)):
        role = "is the label" if label and name == label.column else "is an id or has another use"
        raise table.error(f"column {show(name)} {role}, so it is not a feature")
    return chosen


def encode_features(
    table: Table, encodings: Sequence[Encoding], num_rows: int | None = None
) -> torch.Tensor:
    """The features, as CSR if they are many and mostly zero. Rows past the table have no values."""
    num_rows = len(table) if num_rows is None else num_rows
    limit = errors.MAX_FEATURE_VALUES, f"feature values; choose {option('features')}"
    blocks, held, filled = [np.empty((num_rows, 0), np.float32)], 0, 0
    for encoding in encodings:
        if isinstance(encoding, Vector | Sentence):
            check_limit(table.name, held + num_rows * encoding.width, *limit)
        with table.blame(encoding.column):
            block = encoding.encode(_padded(table, encoding.column, num_rows), table)
        blocks.append(block)
        filled += int(np.count_nonzero(block)) if isinstance(block, np.ndarray) else block.nnz
        check_limit(table.name, held := held + block.size, *limit)
    width = sum(block.shape[1] for block in blocks)
    if width >= 256 and filled <= 0.1 * num_rows * width:
        x = sparse.hstack([sparse.coo_array(block) for block in blocks[1:]], format="csr")
        return from_scipy(x.sorted_indices())
    check_limit(table.name, num_rows * width, *limit)
    dense = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
    return torch.from_numpy(np.hstack(dense)).contiguous()


def raw_dates(
    table: Table, encodings: Sequence[Encoding], num_rows: int | None = None
) -> np.ndarray:
    """A float64 column of seconds since 1970 for each `Date`, with NaN where it is missing."""
    dates = [encoding for encoding in encodings if isinstance(encoding, Date)]
    seconds = np.full((len(table) if num_rows is None else num_rows, len(dates)), np.nan)
    for j, date in enumerate(dates):
        with table.blame(date.column):
            column = table.column(date.column)
            seconds[: len(table), j] = read_dates(column, date.column, date.format)[0]
    return seconds


def _padded(table: Table, name: str, num_rows: int) -> pa.Array:
    column = table.column(name)
    return pa.concat_arrays([column, pa.nulls(num_rows - len(column), column.type)])
