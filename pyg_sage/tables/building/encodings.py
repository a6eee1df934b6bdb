"""The five ways in which a column becomes features. Their fields are stored in saved models."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pyg_sage.tables import values
from pyg_sage.tables.errors import ColumnError

Block: TypeAlias = np.ndarray | sparse.coo_array

CLIP = 100.0


def _standardise(
    numbers: np.ndarray, mean: float | list[float], scale: float, missing: np.ndarray | None
) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        scores = (numbers - np.asarray(mean)) / scale
    block = np.clip(scores, -CLIP, CLIP, out=scores).astype(np.float32)
    block[~np.isfinite(numbers)] = 0
    return np.column_stack([block] if missing is None else [block, missing])


def _indicators(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.coo_array:
    known = columns >= 0
    ones = np.ones(known.sum(), bool)
    block = sparse.coo_array((ones, (rows[known], columns[known])), shape)
    return block.tocsr().astype(np.float32).tocoo()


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
    """`(value - mean) / scale`, clipped to ±100. Missing and infinite values give 0.

    With `flag_missing`, a second feature is 1 for those rows. `decimal_mark` is training's, if its
    text showed one, and settles what a later `1,234` means.
    """

    kind: ClassVar[str] = "number"
    column: str
    mean: float
    scale: float
    flag_missing: bool
    decimal_mark: str | None = None

    @property
    def width(self) -> int:
        """The number of features."""
        return 1 + self.flag_missing

    def encode(self, column: pa.Array, decimal_comma: bool) -> Block:
        """The features of each row."""
        numbers = values.as_numbers(column, decimal_comma, self.decimal_mark)
        missing = ~np.isfinite(numbers) if self.flag_missing else None
        return _standardise(numbers, self.mean, self.scale, missing)


@dataclass(frozen=True)
class Boolean:
    """1 for true, yes or 1, and 0 for false, no, 0, a missing value or any other word.

    With `flag_missing`, a second feature is 1 where the value is missing.
    """

    kind: ClassVar[str] = "boolean"
    column: str
    flag_missing: bool

    @property
    def width(self) -> int:
        """The number of features."""
        return 1 + self.flag_missing

    def encode(self, column: pa.Array, decimal_comma: bool) -> Block:
        """The features of each row."""
        if values.is_text(column):
            column = values.blank(column, _other_words(column))
        flags = values.as_flags(column, decimal_comma)
        block = _standardise(flags, 0, 1, ~np.isfinite(flags) if self.flag_missing else None)
        return sparse.coo_array(block) if np.count_nonzero(block) < block.size / 4 else block


@dataclass(frozen=True)
class Category:
    """One feature for each of `categories`. Missing and unseen values give all zeros."""

    kind: ClassVar[str] = "category"
    column: str
    categories: list[str]

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.categories)

    def encode(self, column: pa.Array, decimal_comma: bool) -> Block:
        """The features of each row."""
        found = values.look_up(values.as_names(column), self.categories)
        return _indicators(np.arange(len(column)), found, (len(column), self.width))


@dataclass(frozen=True)
class Vector:
    """Lists of numbers of one length, as `Number`, with one `scale` so that distances keep.

    `separator` is what parts the numbers in text without brackets, if that was seen.
    """

    kind: ClassVar[str] = "vector"
    column: str
    mean: list[float]
    scale: float
    flag_missing: bool
    separator: str | None

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.mean) + self.flag_missing

    def encode(self, column: pa.Array, decimal_comma: bool) -> Block:
        """The features of each row."""
        matrix = as_matrix(column, self.separator, len(self.mean))
        missing = ~np.isfinite(matrix).any(1) if self.flag_missing else None
        return _standardise(matrix, self.mean, self.scale, missing)


@dataclass(frozen=True)
class Bag:
    """One feature for each of `tokens`: 1 if the row's list holds it. Others are ignored.

    `separator` is what parts the tokens in text without brackets, if that was seen.
    """

    kind: ClassVar[str] = "bag"
    column: str
    tokens: list[str]
    separator: str | None

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.tokens)

    def encode(self, column: pa.Array, decimal_comma: bool) -> Block:
        """The features of each row."""
        rows, items = values.as_lists(column, self.separator)
        found = values.look_up(values.as_names(items), self.tokens)
        return _indicators(rows, found, (len(column), self.width))


Encoding: TypeAlias = Number | Boolean | Category | Vector | Bag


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
