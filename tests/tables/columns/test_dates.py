from datetime import UTC, date, datetime

import pandas as pd
import pytest

from pyg_sage.tables.columns.dates import read_times
from pyg_sage.tables.errors import OptionError, TableError
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table


def times(column, declared=None):
    table = read_table(pd.DataFrame({"id": range(len(column)), "t": column}), Hints(1))
    return read_times(table, "t", declared)[0].tolist()


def seconds(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp())


DAYS = [seconds(2024, 2, 1), seconds(1999, 12, 31)]
MOMENTS = [seconds(2024, 2, 1, 18, 30, 5), seconds(1999, 12, 31)]


@pytest.mark.parametrize(
    "column",
    [
        ["2024-02-01", "1999-12-31"],
        ["2024/2/1", " 1999/12/31 "],
        ["01/02/2024", "31/12/1999"],
        ["2/1/24", "12/31/99"],
        ["1.2.2024", "31.12.1999"],
        ["Feb 1, 2024", "31-Dec-1999"],
        [20240201, 19991231],
        ["20240201", "19991231"],
        [date(2024, 2, 1), date(1999, 12, 31)],
    ],
)
def test_dates(column):
    assert times(column) == DAYS


@pytest.mark.parametrize(
    "column",
    [
        ["2024-02-01 18:30:05", "1999-12-31"],
        ["2024-02-01T19:30:05.75+01:00", "1999-12-31T00:00:00Z"],
        ["2024-02-01 18:30:05 UTC", "1999-12-31 00:00"],
        ["2/1/2024 6:30:05 PM", "12/31/1999 12:00 AM"],
        ["Thu, 01 Feb 2024 18:30:05 GMT", "December 31, 1999"],
        pd.to_datetime(MOMENTS, unit="s"),
        pd.to_datetime(MOMENTS, unit="s", utc=True).tz_convert("Asia/Tokyo"),
        [f"{moment}.73" for moment in MOMENTS],
        *([moment * unit for moment in MOMENTS] for unit in (1, 10**3, 10**6, 10**9)),
    ],
)
def test_times_of_day(column):
    assert times(column) == MOMENTS


def test_years_steps_and_dates_before_1970():
    assert times([1950, 2009]) == times(["1950", "2009.0"]) == times(["1950-01-01", "2009-01-01"])
    assert times([1950, 2009]) == [seconds(1950, 1, 1), seconds(2009, 1, 1)]
    assert times([3, 0, -2, 2009]) == [3, 0, -2, 2009]
    assert times([1950, 2009], "number") == times([1950, 2009], "date:s") == [1950, 2009]


def test_a_format_settles_the_order_of_day_and_month():
    column = ["01/02/2024"]
    with pytest.raises(TableError, match=r"'01/02/2024'.*types=\{'t': 'date:dmy'\}"):
        times(column)
    assert times(column, "date:dmy") == times(column, "date:%d/%m/%Y") == DAYS[:1]
    assert times(column, "date:mdy") == [seconds(2024, 1, 2)]
    with pytest.raises(OptionError, match="a date's format"):
        times(column, "date:european")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["2024-02-01", "2024-02-01", "\\N"], "has no time"),
        (["2024-02-01", "2024-02-01", "today"], "'today', which is not a date"),
        (["2024-02-01", "2024-02-01", "2024-13-01"], "'2024-13-01', which is not a date"),
        (["2024-02-01", "2024-02-01", "2024-02-30 10:00"], "which is not a date"),
        (["13/01/2024", "14/01/2024", "01/13/2024 10:00"], "which is not a date"),
        (["2024-02-01", "2024-02-01", "06:00:00"], "which is not a date"),
        ([1, 1, 1.5], "'1.5', which is not .* a whole number"),
        ([1, 1, float("inf")], "not a time"),
    ],
)
def test_a_bad_time_has_its_row(column, message):
    with pytest.raises(TableError, match=f"row 3: column 't' .*{message}"):
        times(column)
