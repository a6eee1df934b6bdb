"""Guesses a column's type from its values and its name, so that CSV, Parquet and frames agree."""

import re
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.columns import fitting
from pyg_sage.tables.columns.dates import look_like_dates
from pyg_sage.tables.columns.encodings import Encoding, type_of
from pyg_sage.tables.columns.fitting import FEW, SAMPLE, Unusable
from pyg_sage.tables.columns.types import TYPES
from pyg_sage.tables.errors import ColumnError, option, show
from pyg_sage.tables.io.table import Table

__all__ = ["TYPES", "Guess", "fit_guessed", "guess_type"]

#: The names of columns whose numbers are no amounts, with their words set apart.
_CODE_NAME = re.compile(
    r"(.* )?(id|uid|key|(?<!of )code|zip|zip5|(zip|post|bar)code|postal|plz|fips|phone|ssn|isbn|sku"
    r"|(user|item|customer|product|order|account)id|account"
    r"|(account|acct|card|phone|order|invoice|customer|serial|id) (number|num|no|nr))"
)
_TIME_NAME = re.compile(r"(.* )?(timestamp|time|datetime|date|ts|at|created|updated)( .*)?")


class Guess(NamedTuple):
    """What a column is taken for."""

    type: str | None  #: One of `TYPES`, or None if the column is of no use.
    reason: str | None  #: Why it is left out unless it is asked for, or None if it is used.


def guess_type(table: Table, name: str, rows: np.ndarray | None = None) -> Guess:
    """The type of a column, as far as `rows` tell, which are indices or a mask."""
    seen, name = table if rows is None else table.take(rows), table.require(name)
    try:
        return Guess(type_of(fit_guessed(seen, name)), None)
    except ColumnError as error:
        with suppress(ColumnError):
            return Guess(type_of(fit_guessed(seen, name, asked=True)), str(error))
        return Guess(None, str(error))


def fit_guessed(
    table: Table, name: str, asked: bool = False, also: Container[str] = ()
) -> Encoding:
    """A column's encoding, or a `ColumnError` with the reason to leave it out.

    Names and ids count only if the column was `asked` for. So do "date" and "text", unless they are
    in `also`.
    """
    if name in table.unnamed and not asked:
        raise Unusable("has no name")
    return _Guesser(table, name, asked, TYPES if asked else also).fit()


class _Guesser:
    def __init__(self, table: Table, name: str, asked: bool, also: Container[str]) -> None:
        self.table, self.name, self.asked, self.also = table, name, asked, also
        self.column = table.column(name)
        self.words = " ".join(values.words_of(name))

    def fit(self) -> Encoding:
        column = self.column
        if self.name in self.table.categorical and pa.types.is_integer(column.type):
            return self.category()  # pandas' categorical: codes, not amounts.
        if values.is_list(column):
            return self.lists(None)
        if column.type == pa.float64() or pa.types.is_integer(column.type):
            return self.numbers(values.as_numbers(column))
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return self.dates()
        filled = values.without_nulls(values.as_text(column)).drop_null()
        sample = filled.take(np.arange(0, len(filled), max(len(filled) // SAMPLE, 1)))
        try:
            if len(column) > SAMPLE:  # Most text fails here already, and far sooner.
                values.read_numbers(column[:SAMPLE], self.table.semicolons)
            numbers, mark = values.read_numbers(column, self.table.semicolons)
        except ColumnError as error:
            return self.text(sample, error)
        if values.matches(sample, r"^0\d+$").any():
            return self.category()  # Codes such as 007, not amounts.
        return self.numbers(numbers, mark)

    def declare(self, kind: str) -> str:
        return option("types", {self.name: kind})

    def numbers(self, numbers: np.ndarray, mark: str | None = None) -> Encoding:
        finite = numbers[np.isfinite(numbers)]
        if ((finite == 0) | (finite == 1)).all():
            return fitting.fit_boolean(self.name, numbers)
        number = fitting.fit_number(self.name, numbers, mark)
        counts_up = np.array_equal(finite, finite[0] + np.arange(len(numbers)))
        if counts_up and finite[0] in (0, 1) and len(finite) > FEW and not self.asked:
            raise Unusable("only numbers the rows")
        if _TIME_NAME.fullmatch(self.words) and _are_unix_times(finite):
            return fitting.fit_date(self.name, self.column)
        if (finite % 1).any() or finite.min() < -1:
            return number
        if not _CODE_NAME.fullmatch(self.words) and (self.asked or not _are_long_codes(finite)):
            return number
        remedy = f"if they are amounts, pass {self.declare('number')}"
        if _near_unique(len(np.unique(finite)), len(finite)) and not self.asked:
            raise Unusable(f"holds ids or codes, such as {finite[0]:.0f}; {remedy}")
        self.table.note(f"took the numbers in column {show(self.name)} for categories; {remedy}")
        return fitting.fit_category(self.name, self.column)

    def dates(self) -> Encoding:
        if "date" in self.also or self.column.null_count == len(self.column):
            return fitting.fit_date(self.name, self.column)
        example = show(self.column.drop_null()[0])
        raise Unusable(f"holds dates, such as {example}; to use them, pass {self.declare('date')}")

    def text(self, sample: pa.Array, not_numbers: ColumnError) -> Encoding:
        trimmed = values.without(pc.utf8_trim_whitespace(sample), values.MISSING).drop_null()
        if look_like_dates(trimmed):
            return self.dates()
        counts = pc.utf8_trim_whitespace(values.as_text(self.column)).value_counts()
        text = values.without(counts.field("values"), values.MISSING)
        text, counts = text.drop_null(), counts.field("counts").filter(text.is_valid()).to_numpy()
        words = pc.utf8_lower(text)
        if (values.positions(words, [*values.TRUTHS, "0", "1"]) >= 0).all():
            return fitting.fit_boolean(self.name, values.as_flags(self.column))
        square = values.matches(text, r"^\[.*\]$")
        if counts[square].sum() > counts.sum() / 2 or values.matches(text, values.BRACKETED).all():
            return self.lists(None)
        numeric = values.numeric_fraction(sample.unique())
        near_unique = _near_unique(len(words), counts.sum())
        mostly = (numeric >= 0.8 and len(words) >= 10) or (numeric >= 0.75 and near_unique)
        if numeric == 1 or mostly:
            if _CODE_NAME.fullmatch(self.words):  # As 10001 beside 10001-1234.
                return self.category()
            raise not_numbers
        for separator in "|;, ":
            if values.matches(sample, f"[{separator}]").mean() < 0.1:
                continue
            items = values.as_lists(sample, separator)[1]
            repeats = len(items.unique()) <= len(items) / 2
            if separator == " ":
                if near_unique and values.matches(items, r"\d").mean() < 0.9:
                    return self.prose(text[0])
                if not near_unique and values.numeric_fraction(items) < 1:
                    continue
            elif separator == "," and values.matches(items, r"\s.*\s").mean() > 0.2:
                continue
            tags = separator == "|" and len(items.unique()) <= max(FEW, 0.9 * len(items))
            if repeats or self.asked or tags or values.numeric_fraction(items) == 1:
                return self.lists(separator)
        return self.category()

    def prose(self, example: pa.Scalar) -> Encoding:
        if "text" in self.also:
            return fitting.fit_bag(self.name, self.column, values.WORDS)
        raise Unusable(
            f"is free text, such as {show(example)}; to use it, pass {self.declare('text')} or a "
            f"{option('text_model')}"
        )

    def category(self) -> Encoding:
        names = values.without_nulls(values.as_names(self.column)).drop_null()
        if (
            _near_unique(distinct := pc.count_distinct(names).as_py(), len(names))
            and not self.asked
        ):
            count = f"{distinct:,} values in {len(names):,} rows"
            raise Unusable(f"is near-unique: {count}, as {show(names[0])}")
        return fitting.fit_category(self.name, self.column)

    def lists(self, separator: str | None) -> Encoding:
        rows, items = values.as_lists(self.column, separator)
        if len(items) == items.null_count:
            raise Unusable("is empty")
        brackets = values.is_text(items) and values.matches(items[:SAMPLE], r"^[\[{:]").mean() > 0.1
        if brackets or pa.types.is_nested(items.type):
            raise ColumnError("holds nested lists or records; flatten them")
        try:
            numbers = (
                values.as_flags(items) if items.type == pa.bool_() else values.as_numbers(items)
            )
        except ColumnError:
            numbers = np.empty(0)
        finite, lengths = numbers[np.isfinite(numbers)], np.bincount(rows)
        whole, width = not (finite % 1).any(), lengths.max()
        if not len(finite) or (whole and width > lengths[lengths > 0].min()):
            return fitting.fit_bag(self.name, self.column, separator)
        if whole and width > 1 and _could_be_sets(matrix := numbers.reshape(-1, width)[:SAMPLE]):
            tags = separator == "|" or _columns_share_values(matrix)
            taken, other = ("tags", "vector") if tags else ("vectors", "tags")
            self.table.note(
                f"took the lists of {width} whole numbers in column {show(self.name)} for {taken}; "
                f"if they are not, pass {self.declare(other)}"
            )
            if tags:
                return fitting.fit_bag(self.name, self.column, separator)
        return fitting.fit_vector(self.name, self.column, separator)


def _near_unique(distinct: int, filled: int) -> bool:
    return distinct == filled > 2 or distinct > max(FEW, filled / 2)


def _are_unix_times(numbers: np.ndarray) -> bool:
    """Whether they lie between 1973 and 2100, in seconds or a smaller unit."""
    low, high = numbers.min(), numbers.max()
    return any(1e8 * unit <= low and high <= 4.1e9 * unit for unit in (1, 1e3, 1e6, 1e9))


def _are_long_codes(numbers: np.ndarray) -> bool:
    """Whether most have the same nine digits or more, and are not round, as amounts would be."""
    digits = np.floor(np.log10(max(numbers.max(), 1))) + 1
    full_length = numbers >= 10 ** (digits - 1)
    return digits >= 9 and full_length.mean() >= 0.8 and (numbers % 100 == 0).mean() < 0.5


def _could_be_sets(matrix: np.ndarray) -> bool:
    """Whether no item is negative, and most rows repeat none."""
    repeats = (np.diff(np.sort(matrix)) == 0).any(1)
    return bool(matrix.min() >= 0 and repeats.mean() < 0.5)


def _columns_share_values(matrix: np.ndarray) -> bool:
    """Whether items move between places, yet never meet in a row, as by chance they would."""
    codes = np.unique(matrix, return_inverse=True)[1].reshape(matrix.shape)
    in_all = np.bincount(codes.ravel()) ** 2
    in_one_place = sum((np.bincount(place) ** 2).sum() for place in codes.T)
    by_chance = (in_all.sum() - in_one_place) / 2 / len(matrix)
    return bool(by_chance >= 5 and np.diff(np.sort(codes)).all())
