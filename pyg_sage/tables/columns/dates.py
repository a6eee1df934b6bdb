"""Reads a column of dates or times as seconds since 1970, in UTC where no offset is given."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.columns.types import parse_type
from pyg_sage.tables.errors import ColumnError, option, show
from pyg_sage.tables.io.table import Table

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WORDED = rf"^([A-Za-z]+,? )?({_MONTH} \d\d?,? \d{{4}}|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?)(,? \d.*)?$"
_YEAR_FIRST = r"^\d{4}[-/]\d\d?[-/]\d\d?([ T]\d.*)?$"
_YEAR_LAST = r"^(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<year>\d{4}|\d\d)(?P<time>,?[ T]\d.*)?$"
_VERSION = r"^\d+\.\d+\.\d\d$"


def look_like_dates(text: pa.Array) -> bool:
    """Whether nearly all of `text` is written as dates are."""
    dates = values.matches(text, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_WORDED}")
    return bool(len(text) and (dates & ~values.matches(text, _VERSION)).mean() > 0.9)


def read_times(
    table: Table, name: str, declared: str | None = None
) -> tuple[np.ndarray, str | None]:
    """Each row's time as int64 seconds. Steps that are no dates, such as 1, 2, 3, stay as they are.

    `declared` is the column's type, if the user gave one: `date:FORMAT` settles how it is read.
    The second result is such a type, if these cells settled what others might leave open.
    """
    kind, format = parse_type(name, declared or "date")
    column = table.column(name)
    with table.blame(name):
        if kind not in ("date", "number"):
            raise ColumnError(f"holds the times, so its type is date or number, not {kind}")
        seconds, used = read_dates(column, name, "s" if kind == "number" else format)
        if (missing := np.isnan(seconds)).any():
            raise ColumnError("has no time", int(missing.argmax()))
        if (huge := abs(seconds) >= 2**53).any():
            raise values.wrong_value(column, huge, "a time in seconds")
        # Unix times lose their fractions of a second, but small steps would lose their order.
        steps = used == "s" and abs(seconds).max() < 1e8
        if steps and (split := seconds % 1 != 0).any():
            raise values.wrong_value(column, split, "a date, a Unix time or a whole number")
    if declared in (None, "date") and (steps or used == "year"):
        meaning = "steps, not dates" if steps else "years"
        table.note(f"took the numbers in column {show(name)} for {meaning}")
    times = np.floor(seconds + 1e-6).astype(np.int64)  # Float64 may put nanoseconds just short.
    return times, "number" if steps else f"date:{used}" if used in ("dmy", "mdy") else None


def read_dates(column: pa.Array, name: str, format: str | None) -> tuple[np.ndarray, str | None]:
    """Float64 seconds, with NaN where they are missing, and the format that was used or found."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        stamps = column if pa.types.is_timestamp(column.type) else column.cast(pa.timestamp("ms"))
        return values.as_numbers(stamps.cast(pa.int64())) / _PER_SECOND[stamps.type.unit], format
    numeric = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    cells = column if numeric else values.as_text(column)
    if not numeric and "%" not in (format or "") and values.matches(cells[:100], _YEAR_FIRST).any():
        with suppress(pa.ArrowInvalid):  # Arrow reads the commonest form far faster.
            return read_dates(cells.cast(pa.timestamp("us")), name, format)
    return values.read_distinct(cells, lambda distinct: _from_distinct(distinct, name, format))


def _from_distinct(cells: pa.Array, name: str, format: str | None) -> tuple[np.ndarray, str | None]:
    if format is None or format in (*_PER_SECOND, "year"):
        sample = values.without(values.as_text(cells[:100]), values.MISSING).drop_null()
        if not len(sample) or values.numeric_fraction(sample) > 0.5:
            return _from_numbers(cells, format)
    text = values.without(pc.utf8_trim_whitespace(values.as_text(cells)), values.MISSING)
    if format and "%" in format:
        seconds = _parse(text, format)
        if (bad := np.isnan(seconds) & values.mask(text.is_valid())).any():
            raise values.wrong_value(cells, bad, f"a date like {format}")
        return seconds, format
    if (year_last := values.matches(text, _YEAR_LAST)).any():
        format = format if format in ("dmy", "mdy") else _order(text.filter(year_last), name)
        day, month = (r"\2", r"\1") if format == "mdy" else (r"\1", r"\2")
        text = pc.replace_substring_regex(text, _YEAR_LAST, rf"\3-{month}-{day}\4")
        text = pc.replace_substring_regex(text, r"^((69|[7-9]\d)-\d\d?-\d)", r"19\1")
        text = pc.replace_substring_regex(text, r"^(\d\d-\d\d?-\d)", r"20\1")
    seconds = _parse(values.blank(text, ~values.matches(text, r"^\d{4}")), "ISO8601")
    # The general parser takes words and AM or PM, but would also read 2024-13-01 as a date.
    valid_month = values.matches(text, r"^\d{4}[-/](0?[1-9]|1[0-2])[-/]\d\d?,?[ T]")
    rest = np.isnan(seconds) & (valid_month | values.matches(text, _WORDED))
    seconds[rest] = _parse(text.filter(rest), "mixed")
    if (bad := np.isnan(seconds) & values.mask(text.is_valid())).any():
        raise values.wrong_value(cells, bad, "a date such as 2024-01-31 or 2024-01-31 18:30:00")
    return seconds, format


def _parse(text: pa.Array, format: str) -> np.ndarray:
    cells = text.to_numpy(zero_copy_only=False)
    try:
        stamps = pd.to_datetime(cells, format=format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise ColumnError(f"cannot be read as {format}: {error}") from None
    return np.where(stamps.isna(), np.nan, stamps.asi8 / _PER_SECOND[stamps.unit])


def _order(text: pa.Array, name: str) -> str | None:
    """Whether the day or the month comes first, or None if that makes no difference."""
    parts = pc.extract_regex(text, _YEAR_LAST)
    a, b = (values.as_numbers(parts.field(part)) for part in "ab")
    if a.max() > 12 or b.max() > 12:
        return "dmy" if (a > 12).sum() >= (b > 12).sum() else "mdy"
    if values.matches(text, r"^\d+\.").all():  # Nobody writes the month first with dots.
        return "dmy"
    if (a == b).all():
        return None
    raise ColumnError(
        f"has dates such as {values.first(text, a != b)}, where the day or the month may be first; "
        f"pass {option('types', {name: 'date:dmy'})} or date:mdy"
    )


def _from_numbers(cells: pa.Array, format: str | None) -> tuple[np.ndarray, str | None]:
    numbers = values.as_numbers(cells)
    if np.isinf(numbers).any():
        raise values.wrong_value(cells, np.isinf(numbers), "a time")
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return numbers, format
    format = format or _unit(known)
    if format in _PER_SECOND:
        return numbers / _PER_SECOND[format], format
    if format != "year":
        return _from_distinct(cells, "", format)
    if (bad := (numbers % 1 > 0) | (numbers < 1) | (numbers > 9999)).any():
        raise values.wrong_value(cells, bad, "a year")
    starts = (np.nan_to_num(numbers) - 1970).astype(int).astype("datetime64[Y]")
    return np.where(np.isnan(numbers), np.nan, starts.astype("datetime64[s]").astype(float)), format


def _unit(numbers: np.ndarray) -> str:
    """What numbers count, by their size."""
    low, high, whole = numbers.min(), numbers.max(), not (numbers % 1).any()
    if whole and low >= 1500 and high <= 2200:
        return "year"
    if whole and low >= 1500_01_01 and high <= 2200_12_31 and (numbers % 10_000 <= 12_31).all():
        return "%Y%m%d"
    size = np.median(abs(numbers))
    return next((unit for unit, count in _PER_SECOND.items() if size < 1e11 * count), "ns")
