"""The five ways in which a column becomes features. Their names and fields are stored in models."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pyg_sage.tables import values
from pyg_sage.tables.errors import show
from pyg_sage.tables.io.table import Table

Features: TypeAlias = np.ndarray | sparse.coo_array


def _standardise(
    numbers: np.ndarray, mean: float | list, scale: float, flag: bool, outliers: bool = False
) -> Features:
    with np.errstate(all="ignore"):
        scores = (numbers - np.asarray(mean)) / scale
    if outliers:  # Nearly linear up to 4 and logarithmic beyond, so a long tail keeps its order.
        scores = 4 * np.arcsinh(scores / 4)
    block, finite = np.clip(scores, -100, 100, out=scores).astype(np.float32), np.isfinite(numbers)
    block[~finite] = 0
    return np.column_stack([block, ~finite.reshape(len(block), -1).any(1)] if flag else [block])


def _note_unknown(table: Table, column: str, unknown: pa.Array) -> None:
    if len(unknown := unknown.drop_null().unique()):
        table.note(
            f"column {show(column)} has values that the model does not know and ignores, such as "
            f"{show(unknown[0])} ({len(unknown):,} in all)"
        )


@dataclass(frozen=True)
class Number:
    """`(value - mean) / scale`, clipped to ±100. Missing and infinite values give 0."""

    column: str
    mean: float
    scale: float
    flag_missing: bool  #: Whether one more feature is 1 where the value is missing.
    decimal_mark: str | None = None  #: Training's, which settles what a later `1,234` means.
    outliers: bool = False  #: Whether `mean` and `scale` left some out. Far values then shrink.

    def encode(self, cells: pa.Array, table: Table) -> Features:
        numbers = values.as_numbers(cells, table.semicolons, self.decimal_mark)
        return _standardise(numbers, self.mean, self.scale, self.flag_missing, self.outliers)


@dataclass(frozen=True)
class Boolean:
    """1 for true, yes or 1, and 0 for false, no, 0, a missing value or any other word."""

    column: str
    flag_missing: bool

    def encode(self, cells: pa.Array, table: Table) -> Features:
        if values.is_text(cells):
            known = (*values.TRUTHS, *values.MISSING)
            other = values.matches(values.without(pc.utf8_trim_whitespace(cells), known), r"^\D*$")
            _note_unknown(table, self.column, cells.filter(other))
            cells = values.blank(cells, other)
        block = _standardise(values.as_flags(cells, table.semicolons), 0, 1, self.flag_missing)
        return sparse.coo_array(block) if np.count_nonzero(block) < block.size / 4 else block


@dataclass(frozen=True)
class Vector:
    """Lists of numbers of one length, as `Number`, with one `scale` so that distances keep."""

    column: str
    mean: list[float]
    scale: float
    flag_missing: bool
    separator: str | None  #: What parts the items in text without brackets, if that was seen.
    outliers: bool = False

    def encode(self, cells: pa.Array, table: Table) -> Features:
        matrix = values.as_matrix(cells, self.separator, len(self.mean))
        return _standardise(matrix, self.mean, self.scale, self.flag_missing, self.outliers)


@dataclass(frozen=True)
class Bag:
    """One feature for each of `tokens`: 1 if the row's list holds it. Others are ignored."""

    column: str
    tokens: list[str]
    separator: str | None

    def encode(self, cells: pa.Array, table: Table) -> Features:
        rows, items = values.as_lists(cells, self.separator)
        found = values.look_up(names := values.as_names(items), self.tokens)
        _note_unknown(table, self.column, names.filter(found < 0))
        entries, shape = (rows[found >= 0], found[found >= 0]), (len(cells), len(self.tokens))
        block = sparse.coo_array((np.ones(len(entries[0]), bool), entries), shape)
        return block.tocsr().astype(np.float32).tocoo()  # CSR merges an item that a row repeats.


@dataclass(frozen=True)
class Category:
    """One feature for each of `categories`. Missing and unseen values give all zeros."""

    column: str
    categories: list[str]

    def encode(self, cells: pa.Array, table: Table) -> Features:
        lists = pa.FixedSizeListArray.from_arrays(values.as_text(cells), 1)
        return Bag(self.column, self.categories, None).encode(lists, table)


Encoding: TypeAlias = Number | Boolean | Vector | Bag | Category
