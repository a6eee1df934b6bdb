"""Turns a file or a data frame into Arrow columns, with no guess at their meaning."""

from __future__ import annotations

import glob
import gzip
import io
import mmap
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeAlias

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pyg_sage.tables import errors
from pyg_sage.tables.errors import ColumnError, TableError, check_limit, show, show_all
from pyg_sage.tables.escaping import unescape
from pyg_sage.tables.layout import Layout, Role, find_layout, fold, names_keys
from pyg_sage.tables.values import TEXT, blank, is_text, mask

if TYPE_CHECKING:
    import pandas as pd

Frame: TypeAlias = "pd.DataFrame | pa.Table"
Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pa.Table"

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_GZIP = b"\x1f\x8b"
_HEAD_LINES, _HEAD_SIZE, _CHUNK_SIZE, _MAX_REJECTS = 500, 2**20, 2**22, 100_000


@dataclass
class Table:
    """A table's columns. Text files give text columns, with null for an empty cell.

    Attributes:
        name: What messages call the table.
        names: The columns' names; a column without one is `column1`, `column2`... by position.
        unnamed: The columns that a header left without a name, such as a frame's row index.
        delimiter: What separated the cells, if the table was a text file.
        notes: What was set aside while reading.
    """

    name: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    unnamed: set[str] = field(default_factory=set)
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            if _UNNAMED.fullmatch(name):
                name = self.names[j] = f"column{j + 1}"
                self.unnamed.add(name)
            self._exact.setdefault(name, []).append(j)
            self._folded.setdefault(fold(name), []).append(j)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @property
    def decimal_comma(self) -> bool:
        """Whether the file is separated by semicolons, as is usual beside decimal commas."""
        return self.delimiter == ";"

    def find(self, name: str, by_position: bool = True) -> str | None:
        """The column called `name`, in another letter case if need be; `column3` is the third."""
        found = self._exact.get(name) or self._folded.get(fold(name), [])
        if len(found) > 1:
            raise TableError(f"{self.name}: has {len(found)} columns called {show(name)}")
        if found:
            return self.names[found[0]]
        position = re.fullmatch(r"column([1-9]\d*)", name)
        if by_position and position and int(position[1]) <= len(self.names):
            return self.names[int(position[1]) - 1]
        return None

    def require(self, name: str) -> str:
        """Like `find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            raise TableError(
                f"{self.name}: has no column {show(name)}; its columns are {show_all(self.names)}"
            )
        return found

    def stored(self, name: str) -> pa.ChunkedArray:
        """A column in the type that it was stored with."""
        return self.columns[self._exact[self.require(name)][0]]

    def chunks(self, name: str) -> pa.ChunkedArray:
        """The values of a column, in pieces."""
        column = self.stored(name)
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

    @contextmanager
    def blame(self, name: str) -> Iterator[None]:
        """Names this table and a column in any `ColumnError` raised inside."""
        try:
            yield
        except ColumnError as error:
            raise TableError(f"{self.name}: column {show(name)} {error}") from None


def read_table(source: Source, role: Role) -> Table:
    """Reads a file or a frame, without its blank rows."""
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), role)
    else:
        table = _read_frame(source, "the edge table" if role.keys == 2 else "the node table", role)
    check_limit(table.name, len(table), errors.MAX_ROWS, "rows")
    check_limit(table.name, len(table.names), errors.MAX_COLUMNS, "columns")
    if table.columns and all(column.null_count for column in table.columns):
        filled = np.logical_or.reduce([mask(column.is_valid()) for column in table.columns])
        table.columns = [column.filter(filled) for column in table.columns]
    if not len(table):
        raise TableError(f"{table.name}: is empty: it has no rows of data")
    return table


def _read_frame(frame: Frame, name: str, role: Role) -> Table:
    if isinstance(frame, pa.Table):
        return _read_arrow(frame, name, role)
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TableError(f"{name}: must be a path or a data frame, not {type(frame).__name__}")
    series = [(str(label), values) for label, values in frame.items()]
    for level, label in reversed(list(enumerate(frame.index.names))):
        if _holds_ids(label, frame.index.inferred_type == "string", role) and label not in frame:
            series.insert(0, (str(label or ""), frame.index.get_level_values(level)))
    columns = []
    for _, values in series:
        try:
            array = pa.array(values, from_pandas=True)
            if pa.types.is_dictionary(array.type) and not pa.types.is_integer(
                array.type.value_type
            ):
                array = array.cast(array.type.value_type)
        except (pa.ArrowException, OverflowError, TypeError):  # Mixed types or intervals.
            cells = [str(v.tolist() if isinstance(v, np.ndarray) else v) for v in values]
            array = pa.array(cells, TEXT, mask=np.asarray(values.isna()))
        columns.append(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))
    return Table(name, [label for label, _ in series], columns)


def _holds_ids(label: object, text: bool, role: Role) -> bool:
    """Whether a frame's index counts as its first column."""
    return label is not None or (text and role.keys == 1)


def _read_arrow(arrow: pa.Table, name: str, role: Role) -> Table:
    """Reads a table as the frame that it was: pandas stores an index last, or as a range."""
    front, stored = [], (arrow.schema.pandas_metadata or {}).get("index_columns", [])
    for index in stored:
        if isinstance(index, dict):
            label, rows = index["name"], np.arange(index["start"], index["stop"], index["step"])
            if label is not None and label not in arrow.column_names and len(rows) == len(arrow):
                front.append((str(label), pa.chunked_array([rows])))
        elif index in arrow.column_names:
            if _holds_ids(
                None if _UNNAMED.fullmatch(index) else index, is_text(arrow[index]), role
            ):
                front.append((index, arrow[index]))
            arrow = arrow.drop_columns(index)
    names = [*(label for label, _ in front), *arrow.column_names]
    return Table(name, names, [*(column for _, column in front), *arrow.columns])


def _read_file(path: Path, role: Role) -> Table:
    name = str(path)
    try:
        if path.exists() and not path.is_file():
            raise TableError(f"{name}: is not a file")
        check_limit(name, path.stat().st_size, errors.MAX_FILE_BYTES, "bytes")
        with path.open("rb") as file:
            magic = file.read(4)
            if magic == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
                parquet = pyarrow.parquet.ParquetFile(file)
                check_limit(name, parquet.metadata.num_rows, errors.MAX_ROWS, "rows")
                return _read_arrow(parquet.read(), name, role)
        with tempfile.TemporaryDirectory() as scratch, _connect(scratch) as database:
            opener = gzip.open if magic.startswith(_GZIP) else open
            with opener(path, "rt", encoding="utf-8-sig", newline="") as text:
                return _read_text(database, path, text, Path(scratch, "rows.csv"), role)
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 15, 0) : error.end + 15]
        raise TableError(
            f"{name}: is not UTF-8 text, near {near!r}; save it as CSV UTF-8 or as Parquet"
        ) from None
    except (OSError, EOFError, zlib.error, duckdb.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise TableError(f"{name}: cannot be read: {cause}") from None


def _connect(scratch: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": scratch,
        }
    )
    database.execute("SET enable_progress_bar = false")
    return database


def _literal(path: Path) -> str:
    """A SQL string that matches `path` alone: DuckDB takes every path as a pattern."""
    return "'" + glob.escape(path.as_posix()).replace("'", "''") + "'"


def _read_text(
    database: duckdb.DuckDBPyConnection, path: Path, text: TextIO, copy: Path, role: Role
) -> Table:
    name = str(path)
    head = _head(name, text)
    layout = find_layout(name, head, role)
    check_limit(name, layout.width, errors.MAX_COLUMNS, "columns")
    file, skip = path.resolve(), layout.skip
    if (line_end := _plain_line_end(file, head, layout)) is None:
        _copy_rows(name, head, text, layout, copy)
        file, skip, line_end = copy, 0, r"\n"
    types = ", ".join(f"c{j}: 'VARCHAR'" for j in range(layout.width))
    arrow = database.sql(
        f"""FROM read_csv({_literal(file)}, auto_detect = false, header = false, skip = {skip},
            delim = '{layout.delimiter}', quote = '"', escape = '"', new_line = '{line_end}',
            columns = {{{types}}}, max_line_size = {errors.MAX_LINE_BYTES},
            compression = 'none', hive_partitioning = false,
            store_rejects = true, rejects_limit = {_MAX_REJECTS})"""
    ).to_arrow_table()
    _check_rejects(database, name, layout, layout.skip - skip)

    columns = arrow.columns
    del arrow
    for j in range(len(columns)):
        columns[j] = pa.chunked_array(map(_clean, columns[j].chunks), pa.string())
    stray = np.zeros(len(columns[0]), bool)
    for mark in layout.marks:  # Comments among the data that happen to have as many cells.
        spaced = layout.delimiter == " "
        stray |= mask(
            pc.equal(columns[0], mark) if spaced else pc.starts_with(columns[0], f"{mark} ")
        )
    if layout.header and names_keys(layout.header, role.keys):  # Files joined end to end.
        pairs = zip(columns, layout.header, strict=True)
        stray |= np.logical_and.reduce([mask(pc.equal(c, cell)) for c, cell in pairs if cell])
    if stray.any():
        columns = [column.filter(~stray) for column in columns]

    names = layout.header or [f"column{j + 1}" for j in range(layout.width)]
    notes = [f"{name}: skipped the title {show(title)}" for title in layout.titles]
    if stray.any():
        notes.append(f"{name}: skipped {stray.sum():,} comment lines or repeats of the header")
    names = unescape(pa.array(names)).to_pylist()
    return Table(name, names, columns, delimiter=layout.delimiter, notes=notes)


def _clean(cells: pa.Array) -> pa.Array:
    content = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    if content.min(initial=127) > ord("'"):  # ASCII with no space or apostrophe: nothing to do.
        return cells
    cells = unescape(cells)
    return blank(cells, mask(pc.equal(cells, "")))


def _head(name: str, text: TextIO) -> list[str]:
    """The first lines, reaching well past any comments."""
    lines: list[str] = []
    size = plain = 0
    while plain < _HEAD_LINES and (size < _HEAD_SIZE or (plain < 20 and len(lines) < 10**5)):
        if not (line := text.readline(errors.MAX_LINE_BYTES + 1)):
            break
        check_limit(name, len(line), errors.MAX_LINE_BYTES, "bytes in a line")
        if "\0" in line:
            raise TableError(
                f"{name}: is not UTF-8 text, as line {len(lines) + 1} holds a NUL byte; "
                "save it as CSV UTF-8 or as Parquet"
            )
        lines.append(line)
        size += len(line)
        plain += line[0] not in "#%\r\n"
    return lines


def _plain_line_end(path: Path, head: list[str], layout: Layout) -> str | None:
    """The line end, if DuckDB can be given the file itself, which saves `_copy_rows`."""
    if layout.delimiter == " " or '"' in "".join(head[: layout.skip]) or "\\" in _literal(path):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        small = len(content) < 4 * errors.MAX_ROWS  # Or else the copy counts its rows.
        if not small or content[:2] == _GZIP:
            return None
        if content.find(b"\r") < 0:
            return r"\n"
        if content.find(b'"') >= 0 or content[:1] == b"\n" or content[-1:] == b"\r":
            return None
        starts = range(0, len(content), _CHUNK_SIZE)
        chunks = (np.frombuffer(content[i : i + _CHUNK_SIZE + 1], np.uint8) for i in starts)
        paired = all(np.array_equal(c[:-1] == ord("\r"), c[1:] == ord("\n")) for c in chunks)
        return r"\r\n" if paired else None


def _copy_rows(name: str, head: list[str], rest: TextIO, layout: Layout, copy: Path) -> None:
    """Writes the rows of data to `copy`, with one kind of line end and single spaces.

    Given the file itself, DuckDB fails on mixed line ends, loses rows after a comment with a quote
    in it, and takes a truncated gzip file for a whole one.
    """
    # After a quoted header that ends in a bare line feed, as ours do, a return is quoted text.
    keep_returns = head[0].startswith('"') and head[0].endswith('"\n')
    chunk, size, lines = "".join(head[layout.skip :]), 0, 0
    with copy.open("w", encoding="utf-8", newline="") as out:
        while True:
            if not keep_returns and "\r" in chunk:
                chunk = io.IncrementalNewlineDecoder(None, True).decode(chunk, final=True)
            if layout.delimiter == " ":
                chunk = chunk.replace("\t", " ")
                while "  " in chunk:
                    chunk = chunk.replace("  ", " ")
                chunk = chunk.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
            size, lines = size + out.write(chunk), lines + chunk.count("\n")
            check_limit(name, size, errors.MAX_FILE_BYTES, "bytes")
            check_limit(name, lines, errors.MAX_ROWS, "rows")
            if not (chunk := rest.read(_CHUNK_SIZE) + rest.readline(errors.MAX_LINE_BYTES)):
                return


def _check_rejects(
    database: duckdb.DuckDBPyConnection, name: str, layout: Layout, offset: int
) -> None:
    """Refuses a file with a line that DuckDB set aside, unless it is blank or a comment."""
    query = "SELECT line, error_type, csv_line FROM reject_errors ORDER BY line"
    rejects = database.sql(query).fetchall()
    for line, kind, text in rejects:
        text = text.strip()
        ragged = kind in ("MISSING COLUMNS", "TOO MANY COLUMNS")
        if ragged and (not text.strip(layout.delimiter + " \t") or re.match(r"[#%]+(\s|$)", text)):
            continue
        if ragged:
            amount = "fewer" if kind == "MISSING COLUMNS" else "more"
            cause = f"has {amount} cells than the {layout.width} of the first row"
        elif kind == "UNQUOTED VALUE":
            cause = "has a quote that is not closed, or text after a closing quote"
        elif kind == "INVALID ENCODING":
            cause = "is not UTF-8 text; save the file as CSV UTF-8 or as Parquet"
        else:
            cause = f"is over the limit of {errors.MAX_LINE_BYTES:,} bytes in a line"
        raise TableError(f"{name}: line {line + offset:,} {cause}: {show(text)}")
    check_limit(name, len(rejects), _MAX_REJECTS - 1, "blank or comment lines among the data")
