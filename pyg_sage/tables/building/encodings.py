"""The five ways in which a column becomes features. Their names and fields are stored in models."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pyg_sage.tables import values
from pyg_sage.tables.errors import ColumnError

Features = np.ndarray | sparse.coo_array

CLIP = 100.0


def _standardise(
    numbers: np.ndarray, mean: float | list[float], scale: float, missing: np.ndarray | None
) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        scores = (numbers - np.asarray(mean)) / scale
    block = np.clip(scores, -CLIP, CLIP, out=scores).astype(np.float32)
    block[~np.isfinite(numbers)] = 0
    return np.column_stack([block] if missing is None else [block, missing])


def _indicators(size: int, rows: np.ndarray, items: pa.Array, known: list[str]) -> Features:
    columns = values.look_up(values.as_names(items), known)
    entries = rows[columns >= 0], columns[columns >= 0]
    block = sparse.coo_array((np.ones(len(entries[0]), bool), entries), (size, len(known)))
    return block.tocsr().astype(np.float32).tocoo()  # CSR merges an item that a row repeats.


def _other_words(text: pa.Array) -> np.ndarray:
    """Where text is neither true, false, a number nor missing."""
    words = values.without(pc.utf8_trim_whitespace(text), (*values.TRUTHS, *values.MISSING))
    return values.matches(words, r"^\D*$")


def as_matrix(column: pa.Array, separator: str | None, width: int | None = None) -> np.ndarray:
    """Lists of `width` numbers as rows of float64, with NaN where a list is missing or empty."""
    rows, items = values.as_lists(column, separator)
    lengths = np.bincount(rows, minlength=len(column))
    width = width or int(lengths[lengths.astype(bool).argmax()])
    if (wrong := (lengths != 0) & (lengths != width)).any():
        example = values.first(column, wrong)
        raise ColumnError(f"has a list of {lengths[wrong][0]} numbers, not {width}: {example}")
    matrix = np.full((len(column), width), np.nan)
    matrix[lengths > 0] = values.as_flags(items).reshape(-1, width)
    return matrix


@dataclass(frozen=True)
class Number:
    """`(value - mean) / scale`, clipped to ±100. Missing and infinite values give 0."""

    column: str
    mean: float
    scale: float
    flag_missing: bool  #: Whether one more feature is 1 where the value is missing.
    decimal_mark: str | None = None  #: Training's, which settles what a later `1,234` means.

    def encode(self, column: pa.Array, decimal_comma: bool) -> Features:
        numbers = values.as_numbers(column, decimal_comma, self.decimal_mark)
        missing = ~np.isfinite(numbers) if self.flag_missing else None
        return _standardise(numbers, self.mean, self.scale, missing)


@dataclass(frozen=True)
class Boolean:
    """1 for true, yes or 1, and 0 for false, no, 0, a missing value or any other word."""

    column: str
    flag_missing: bool

    def encode(self, column: pa.Array, decimal_comma: bool) -> Features:
        if values.is_text(column):
            column = values.blank(column, _other_words(column))
        flags = values.as_flags(column, decimal_comma)
        block = _standardise(flags, 0, 1, ~np.isfinite(flags) if self.flag_missing else None)
        return sparse.coo_array(block) if np.count_nonzero(block) < block.size / 4 else block


@dataclass(frozen=True)
class Category:
    """One feature for each of `categories`. Missing and unseen values give all zeros."""

    column: str
    categories: list[str]

    def encode(self, column: pa.Array, decimal_comma: bool) -> Features:
        return _indicators(len(column), np.arange(len(column)), column, self.categories)


@dataclass(frozen=True)
class Vector:
    """Lists of numbers of one length, as `Number`, with one `scale` so that distances keep."""

    column: str
    mean: list[float]
    scale: float
    flag_missing: bool
    separator: str | None  #: What parts the items in text without brackets, if that was seen.

    def encode(self, column: pa.Array, decimal_comma: bool) -> Features:
        matrix = as_matrix(column, self.separator, len(self.mean))
        missing = ~np.isfinite(matrix).any(1) if self.flag_missing else None
        return _standardise(matrix, self.mean, self.scale, missing)


@dataclass(frozen=True)
class Bag:
    """One feature for each of `tokens`: 1 if the row's list holds it. Others are ignored."""

    column: str
    tokens: list[str]
    separator: str | None

    def encode(self, column: pa.Array, decimal_comma: bool) -> Features:
        return _indicators(len(column), *values.as_lists(column, self.separator), self.tokens)


Encoding = Number | Boolean | Category | Vector | Bag


def unseen(encoding: Encoding, column: pa.Array) -> pa.Array:
    """The distinct values of a column for which its encoding has no feature."""
    if isinstance(encoding, Category):
        names, known = values.as_names(column.unique()), encoding.categories
    elif isinstance(encoding, Bag):
        items = values.as_lists(column, encoding.separator)[1]
        names, known = values.as_names(items.unique()), encoding.tokens
    elif isinstance(encoding, Boolean) and values.is_text(column):
        return column.filter(_other_words(column)).unique()
    else:
        return pa.array([], values.TEXT)
    return names.filter(values.look_up(names, known) < 0).drop_null()
