"""Writes tables as Parquet, CSV or TSV, and keeps an output from replacing what it should not."""

import gzip
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from pyg_sage.files import PathLike, atomic_path
from pyg_sage.tables.errors import TableError, option
from pyg_sage.tables.io.escaping import escape
from pyg_sage.tables.values import is_text

SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".csv.gz", ".tsv.gz")


def check_place(out: PathLike, inputs: Iterable[object]) -> None:
    """Refuses an output that is or holds one of the input files, or that cannot be made."""
    for path in inputs if os.path.exists(out) else ():
        if isinstance(path, str | os.PathLike) and os.path.exists(path):
            real = Path(path).resolve()
            if any(place.samefile(out) for place in (real, *real.parents)):
                raise TableError(f"{out}: writing it would replace the input {path}; name another")
    folder = next(filter(os.path.exists, Path(out).resolve().parents), out)
    try:
        os.rmdir(tempfile.mkdtemp(prefix=".tmp-", dir=folder))
    except OSError:
        raise TableError(f"{out}: cannot be written: {folder} is not a writable folder") from None


def check_file(path: PathLike, force: bool) -> None:
    """Refuses a name of no known format, a folder and, without `force`, a file that exists."""
    if not Path(path).name.lower().endswith(SUFFIXES):
        raise TableError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    if os.path.isdir(path):
        raise TableError(f"{path}: is a folder; name a file")
    if os.path.lexists(path) and not force:
        raise TableError(f"{path}: already exists; pass {option('force', True)} to replace it")


@contextmanager
def writing(path: PathLike, check: Callable[[], None]) -> Iterator[Path]:
    """`atomic_path`, with a `check` before and after, as something may be put there meanwhile."""
    try:
        check()
        with atomic_path(path) as new:
            yield new
            check()
    except OSError as error:
        raise TableError(f"{path}: cannot be written: {error.strerror or error}") from None


def write_table(chunks: Iterable[pa.Table], path: PathLike, force: bool = False) -> None:
    """Writes one or more chunks of a table as they come, in the format that the suffix names."""
    name = Path(path).name.lower()
    as_text, chunks = not name.endswith((".parquet", ".pq")), iter(chunks)
    with writing(path, lambda: check_file(path, force)) as new:
        head = next(chunks)
        with gzip.open(new, "wb", 4) if name.endswith(".gz") else new.open("wb") as file:
            if as_text:
                options = csv.WriteOptions(delimiter="\t" if ".tsv" in name[-7:] else ",")
                writer = csv.CSVWriter(file, head.schema, write_options=options)
            else:
                writer = parquet.ParquetWriter(file, head.schema)
            with writer:
                for chunk in itertools.chain([head], chunks):
                    columns = [escape(c) if as_text and is_text(c) else c for c in chunk.columns]
                    writer.write_table(pa.table(columns, schema=head.schema))
