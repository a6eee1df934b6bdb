"""The ways in which a column becomes features. Their names and fields are stored in models."""

from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pyg_sage.tables import values
from pyg_sage.tables.columns.dates import read_dates
from pyg_sage.tables.columns.sentences import embed_text
from pyg_sage.tables.errors import ColumnError, show
from pyg_sage.tables.io.table import Table

type Features = np.ndarray | sparse.coo_array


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
    if len(unknown := values.without_nulls(unknown.unique()).drop_null()):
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
class Date:
    """Seconds since 1970, as `Number`."""

    column: str
    mean: float
    scale: float
    flag_missing: bool
    format: str | None  #: Training's, which settles what a later `01/02/2024` or `2024` means.
    outliers: bool

    def encode(self, cells: pa.Array, table: Table) -> Features:
        seconds = read_dates(cells, self.column, self.format)[0]
        return _standardise(seconds, self.mean, self.scale, self.flag_missing, self.outliers)


@dataclass(frozen=True)
class Boolean:
    """1 for true, yes or 1, and 0 for false, no, 0, a missing value or any other word."""

    column: str
    flag_missing: bool
    strict: bool = False  #: Whether any other value is an error, as the type was declared.

    def encode(self, cells: pa.Array, table: Table) -> Features:
        if self.strict:
            cells = pa.array(values.as_truths(cells))
        elif values.is_text(cells):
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

    @property
    def width(self) -> int:
        return len(self.mean)

    def encode(self, cells: pa.Array, table: Table) -> Features:
        matrix = values.as_matrix(cells, self.separator, self.width)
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


@dataclass(frozen=True)
class Sentence:
    """Text as a sentence-transformers model's vector of unit length. Missing text gives zeros."""

    column: str
    model: str  #: Its name on the Hugging Face Hub, or its folder.
    width: int

    def encode(self, cells: pa.Array, table: Table) -> Features:
        vectors = embed_text(cells, self.model)
        if vectors.shape[1] != self.width:
            raise ColumnError(
                f"had {self.width} features from the text model {show(self.model)}, which now "
                f"gives {vectors.shape[1]}"
            )
        return vectors


Encoding = Number | Boolean | Date | Vector | Bag | Category | Sentence
_KINDS = {kind.__name__.lower(): kind for kind in get_args(Encoding)}


def type_of(encoding: Encoding) -> str:
    """The type that a user would declare to get this encoding."""
    if isinstance(encoding, Bag):
        return "text" if encoding.separator == values.WORDS else "tags"
    return "text" if isinstance(encoding, Sentence) else type(encoding).__name__.lower()


def to_dict(encoding: Encoding) -> dict[str, Any]:
    """An encoding as JSON's types."""
    return {"kind": type(encoding).__name__.lower(), **asdict(encoding)}


def from_dict(saved: dict[str, Any]) -> Encoding:
    """Undoes `to_dict`."""
    fields = dict(saved)
    return _KINDS[fields.pop("kind")](**fields)
