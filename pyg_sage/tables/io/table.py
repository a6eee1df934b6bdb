"""A table in memory, and how its columns are found by name."""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pyg_sage.tables.errors import ColumnError, TableError, option, show, show_all
from pyg_sage.tables.io.layout import fold
from pyg_sage.tables.values import TEXT, as_ids, is_text, mask


def report_bad_rows(name: str, count: int, where: str, fault: str, skip: bool) -> str:
    """The note that `count` rows were skipped or, without `skip`, the error for the first."""
    if not skip:
        remedy = f"pass {option('skip_bad_rows', True)} to skip such rows"
        raise TableError(f"{name}: {where} {fault}; {remedy}")
    rows = "1 bad row," if count == 1 else f"{count:,} bad rows, such as"
    return f"{name}: skipped {rows} {where}, which {fault}"


@dataclass
class Table:
    """A table's columns. Text files give text columns, with null for an empty cell."""

    name: str  #: What messages call the table.
    names: list[str]  #: A column without a name, which is in `unnamed`, is called `column3` or so.
    columns: list[pa.ChunkedArray]
    delimiter: str | None = None  #: What separated the cells, if the table was a text file.
    notes: list[str] = field(default_factory=list)  #: What was set aside while reading.
    #: Each row's line in a text file, or else its row in the table as it was given, from 1.
    lines: np.ndarray | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        self.unnamed: set[str] = set()
        self.semicolons = self.delimiter == ";"  # Such files tend to have decimal commas.
        self._positions: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            if re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name):
                name = self.names[j] = f"column{j + 1}"
                self.unnamed.add(name)
            self._positions.setdefault(fold(name), []).append(j)
        types = zip(self.names, (column.type for column in self.columns), strict=True)
        self.categorical = {name for name, stored in types if pa.types.is_dictionary(stored)}

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def find(self, name: str, by_position: bool = True) -> str | None:
        """The column called `name`, in another letter case if need be; `column3` is the third."""
        alike = self._positions.get(fold(name), [])
        found = [j for j in alike if self.names[j] == name] or alike
        if len(found) > 1:
            raise self.error(f"has {len(found)} columns called {show(name)}")
        if found:
            return self.names[found[0]]
        position = re.fullmatch(r"column([1-9]\d*)", name)
        if by_position and position and int(position[1]) <= len(self.names):
            return self.names[int(position[1]) - 1]
        return None

    def require(self, name: str) -> str:
        """Like `find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            raise self.error(f"has no column {show(name)}; its columns are {show_all(self.names)}")
        return found

    def chunks(self, name: str) -> pa.ChunkedArray:
        """The values of a column, in pieces."""
        name = self.require(name)
        column = next(self.columns[j] for j in self._positions[fold(name)] if self.names[j] == name)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if getattr(column.type, "extension_name", None) == "arrow.uuid":
            return pa.chunked_array([[key and str(key) for key in column.to_pylist()]], TEXT)
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.cast(column.type.storage_type)
        if pa.types.is_floating(column.type):
            return column.cast(pa.float64())
        return column.cast(TEXT) if is_text(column) or pa.types.is_null(column.type) else column

    def column(self, name: str) -> pa.Array:
        """The values of a column."""
        return self.chunks(name).combine_chunks()

    def ids(self, name: str) -> pa.ChunkedArray:
        """Like `chunks`, with null for `NULL`, `\\N` and the like."""
        column, doubtful = as_ids(self.chunks(name))
        if doubtful:
            self.note(
                f"took {show_all(doubtful)} in column {show(name)} for an id; if it stands for "
                "none, empty those cells"
            )
        return column

    def require_values(self, names: Iterable[str], what: str = "id") -> None:
        """Refuses, or skips, the rows that lack a value in one of these columns."""
        for name in names:
            if (column := self.ids(name)).null_count:
                self.refuse(mask(column.is_null()), f"has no {what} in column {show(name)}")

    def refuse(self, bad: np.ndarray, fault: str) -> None:
        """Refuses the first `bad` row or, with `skip_bad_rows`, drops them all and notes it."""
        if not bad.any():
            return
        row = int(bad.argmax())
        cells = (column[row].as_py() for column in self.columns[:6])
        fault += f": {show(', '.join('' if cell is None else str(cell) for cell in cells))}"
        count, where = int(bad.sum()), self.where(row)
        self.notes.append(report_bad_rows(self.name, count, where, fault, self.skip_bad_rows))
        if bad.all():
            raise self.error(f"has only bad rows, such as {where}, which {fault}")
        good = self.take(~bad)
        self.columns, self.lines = good.columns, good.lines

    def take(self, rows: np.ndarray) -> "Table":
        """The table of some rows, given as indices or as a mask. It shares this one's notes."""
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        part = copy.copy(self)
        part.columns = [(c.cast(TEXT) if is_text(c) else c).take(rows) for c in self.columns]
        part.lines = rows + 1 if self.lines is None else self.lines[rows]
        return part

    def where(self, row: int) -> str:
        """Where the user finds a row: its line in a text file, or else its number."""
        number = row + 1 if self.lines is None else self.lines[row]
        return f"{'row' if self.delimiter is None else 'line'} {number:,}"

    def note(self, text: str) -> None:
        if (note := f"{self.name}: {text}") not in self.notes[-20:]:
            self.notes.append(note)

    def error(self, text: str) -> TableError:
        return TableError(f"{self.name}: {text}")

    @contextmanager
    def blame(self, name: str) -> Iterator[None]:
        """Names this table and a column in any `ColumnError` raised inside."""
        try:
            yield
        except ColumnError as error:
            where = "" if error.row is None else f"{self.where(error.row)}: "
            raise self.error(f"{where}column {show(name)} {error}") from None
