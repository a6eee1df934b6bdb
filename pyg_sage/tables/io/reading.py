"""Turns a file, a data frame or an Arrow table into a `Table`."""

import gzip
import os
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from pyg_sage.files import DAMAGE, one_line
from pyg_sage.tables import errors
from pyg_sage.tables.errors import OptionError, TableError, check_limit, option
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.table import Table
from pyg_sage.tables.io.text import read_text
from pyg_sage.tables.values import TEXT, mask


def read_table(source: object, hints: Hints) -> Table:
    """Reads a table, without its blank rows."""
    name = hints.name or ("the table", "the node table", "the edge table")[hints.num_ids]
    try:
        "".encode(hints.encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise OptionError(
            f"{option('encoding')} must be one that Python knows, such as latin-1, cp1252 or "
            f"utf-16, not {hints.encoding!r}"
        ) from None
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), hints)
    elif isinstance(source, pa.Table):
        table = _read_arrow(name, source, hints)
    elif isinstance(source, pd.DataFrame):
        table = _read_frame(name, source, hints)
    else:
        raise TableError(f"{name}: must be a path or a data frame, not {type(source).__name__}")
    check_limit(table.name, len(table), errors.MAX_ROWS, "rows")
    table.skip_bad_rows = hints.skip_bad_rows
    if table.columns and all(column.null_count for column in table.columns):
        filled = np.logical_or.reduce([mask(column.is_valid()) for column in table.columns])
        table = table if filled.all() else table.take(filled)
    if not len(table):
        raise table.error("is empty: it has no rows of data")
    return table


def _read_file(path: Path, hints: Hints) -> Table:
    name = str(path)
    try:
        if path.exists() and not path.is_file():
            raise TableError(f"{name}: is not a file")
        check_limit(name, path.stat().st_size, errors.MAX_FILE_BYTES, "bytes")
        # Given a Python file, Arrow's threads can abort the process as it exits.
        with pa.OSFile(os.fsencode(path)) as file:
            magic = file.read(4)
            if magic == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
                parquet = pyarrow.parquet.ParquetFile(file)
                check_limit(name, parquet.metadata.num_rows, errors.MAX_ROWS, "rows")
                check_limit(name, len(parquet.schema_arrow), errors.MAX_COLUMNS, "columns")
                return _read_arrow(name, parquet.read(), hints)
        opener = gzip.open if magic.startswith(b"\x1f\x8b") else open
        encoding = hints.encoding or "utf-8"
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as text:
            return read_text(name, text, hints)
    except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or one_line(error)
        raise TableError(f"{name}: cannot be read: {cause}") from None


def _read_arrow(name: str, arrow: pa.Table, hints: Hints) -> Table:
    """Reads a table as the frame that it was, as pandas stores an index last or as a range."""
    check_limit(name, arrow.num_columns, errors.MAX_COLUMNS, "columns")
    arrow.validate(full=True)
    if b"pandas" not in (arrow.schema.metadata or {}):
        return Table(name, arrow.column_names, arrow.columns)
    try:
        frame = arrow.to_pandas(types_mapper=pd.ArrowDtype)
    except (*DAMAGE, AssertionError, SyntaxError) as error:
        raise TableError(f"{name}: its pandas metadata is damaged: {one_line(error)}") from None
    return _read_frame(name, frame, hints)


def _read_frame(name: str, frame: pd.DataFrame, hints: Hints) -> Table:
    """An index counts as the first column if it has a name, or is the nodes' text ids."""
    check_limit(name, len(frame.columns), errors.MAX_COLUMNS, "columns")
    text_ids = hints.num_ids < 2 and frame.index.inferred_type == "string"
    series = [
        (label or "", frame.index.get_level_values(level))
        for level, label in enumerate(frame.index.names)
        if (label is not None or text_ids) and label not in frame
    ]
    series += frame.items()
    return Table(name, [str(label) for label, _ in series], [_column(s) for _, s in series])


def _column(series: pd.Series | pd.Index) -> pa.ChunkedArray:
    try:
        array = pa.array(series, from_pandas=True)
        if pa.types.is_dictionary(array.type) and not pa.types.is_integer(array.type.value_type):
            array = array.cast(array.type.value_type)
    except (pa.ArrowException, OverflowError, TypeError):  # Mixed types or intervals.
        cells = [str(v.tolist() if isinstance(v, np.ndarray) else v) for v in series]
        array = pa.array(cells, TEXT, mask=np.asarray(series.isna()))
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
