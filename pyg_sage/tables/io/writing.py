"""Makes the tables of results, and writes tables as Parquet, CSV or TSV."""

from __future__ import annotations

import gzip
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import ArrayLike

from pyg_sage.files import PathLike, atomic_path
from pyg_sage.tables.errors import TableError
from pyg_sage.tables.io.escaping import escape
from pyg_sage.tables.values import TEXT, is_list, is_text

SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".csv.gz", ".tsv.gz")


def embedding_table(ids: pa.Array, embeddings: ArrayLike) -> pa.Table:
    """Columns `id`, `embedding_0`, `embedding_1`...: a node table whose features they are."""
    columns = np.ascontiguousarray(np.asarray(embeddings, np.float32).T)
    return pa.table({"id": ids, **{f"embedding_{j}": c for j, c in enumerate(columns)}})


def prediction_table(ids: pa.Array, classes: Sequence[str], probabilities: ArrayLike) -> pa.Table:
    """Columns `id`, `class` and `probability`, from a [nodes, classes] matrix of probabilities."""
    matrix = np.asarray(probabilities, np.float32)
    best = pa.array(classes, TEXT).take(matrix.argmax(1))
    return pa.table({"id": ids, "class": best, "probability": matrix.max(1)})


def recommendation_table(
    ids: pa.Array, sources: ArrayLike, targets: ArrayLike, scores: ArrayLike
) -> pa.Table:
    """Columns `source`, `target`, `rank` (from 1) and `score`.

    Args:
        ids: The id of every node.
        sources: The [n] node numbers to recommend for.
        targets: Their [n, k] recommended node numbers, best first.
        scores: Their [n, k] scores. Places that score minus infinity are left out.
    """
    score = np.asarray(scores, np.float32)
    row, place = np.nonzero(~np.isneginf(score))
    source, target = ids.take(np.asarray(sources)[row]), ids.take(np.asarray(targets)[row, place])
    return pa.table(
        {"source": source, "target": target, "rank": place + 1, "score": score[row, place]}
    )


def check_output(path: PathLike, force: bool = False) -> None:
    """Refuses a path that `write_table` would refuse, so that a command can do so at its start."""
    target = Path(path)
    if not target.name.lower().endswith(SUFFIXES):
        raise TableError(f"{target}: the name must end in one of {', '.join(SUFFIXES)}")
    if os.path.isdir(target):
        raise TableError(f"{target}: is a folder; name a file")
    if os.path.lexists(target) and not force:
        raise TableError(f"{target}: already exists; pass --force to replace it")
    check_writable(target)


def check_writable(path: PathLike) -> None:
    """Refuses a path beside which nothing can be made."""
    folder = next(parent for parent in Path(path).resolve().parents if os.path.exists(parent))
    try:
        os.rmdir(tempfile.mkdtemp(prefix=".tmp-", dir=folder))
    except OSError:
        raise TableError(
            f"{path}: cannot be written, as {folder} is not a writable folder"
        ) from None


def write_table(table: pa.Table | Iterable[pa.Table], path: PathLike, force: bool = False) -> None:
    """Writes a table, or chunks of one as they come, in the format that the suffix names.

    The file appears whole or not at all, and replaces one that exists only with `force`. Parquet
    keeps every value exactly. CSV and TSV put an apostrophe before text that a spreadsheet would
    run as a formula, which reading takes off again. A data frame's index is not written.
    """
    check_output(path, force)
    chunks = _chunks(table)
    if (head := next(chunks, None)) is None:
        raise TableError(f"{path}: there is nothing to write")
    chunks = itertools.chain([head], (chunk.cast(head.schema) for chunk in chunks))
    name = Path(path).name.lower()
    try:
        with atomic_path(path) as new:
            with gzip.open(new, "wb", 4) if name.endswith(".gz") else new.open("wb") as file:
                if name.endswith((".parquet", ".pq")):
                    writer = pyarrow.parquet.ParquetWriter(file, head.schema)
                else:
                    delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
                    options = pyarrow.csv.WriteOptions(delimiter=delimiter)
                    schema = _for_text(head.slice(0, 0)).schema
                    writer = pyarrow.csv.CSVWriter(file, schema, write_options=options)
                    chunks = map(_for_text, chunks)
                with writer:
                    for chunk in chunks:
                        writer.write_table(chunk)
            check_output(path, force)  # It may have appeared while the chunks were computed.
    except OSError as error:
        raise TableError(f"{path}: cannot be written: {error.strerror or error}") from None


def _chunks(table: pa.Table | Iterable[pa.Table]) -> Iterator[pa.Table]:
    for chunk in [table] if hasattr(table, "columns") else table:
        is_arrow = isinstance(chunk, pa.Table)
        yield chunk if is_arrow else pa.Table.from_pandas(chunk, preserve_index=False)


def _for_text(table: pa.Table) -> pa.Table:
    columns = []
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if is_list(column):
            lists = [None if items is None else json.dumps(items) for items in column.to_pylist()]
            column = pa.array(lists, TEXT)
        columns.append(escape(column.cast(TEXT)) if is_text(column) else column)
    return pa.table(columns, escape(pa.array(table.column_names, TEXT)).to_pylist())
