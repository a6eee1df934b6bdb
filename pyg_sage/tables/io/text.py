"""Reads a CSV, TSV or other text table, block by block."""

import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import errors
from pyg_sage.tables.errors import TableError, check_limit, option, show
from pyg_sage.tables.io.cells import after_whole_rows, content, split_cells
from pyg_sage.tables.io.escaping import unescape
from pyg_sage.tables.io.layout import STAND_IN, Hints, Layout, find_layout, names_ids
from pyg_sage.tables.io.table import Table, report_bad_rows
from pyg_sage.tables.values import blank, mask

_BLOCK_SIZE = 2**24


def read_text(name: str, text: TextIO, hints: Hints) -> Table:
    """Reads a stream opened with `newline=""` and `errors="surrogateescape"`."""
    head = _head(name, text)
    layout = find_layout(name, head, hints)
    check_limit(name, len(layout.names), errors.MAX_COLUMNS, "columns")
    parts, lines, faults, num_bad, num_stray = [], [], [], 0, 0
    for block, start, stray_quotes in _blocks(name, head, text, layout):
        cells = split_cells(block, layout, stray_quotes)
        parts.append(cells.rows)
        lines.append((cells.lines + start).astype(np.int32))
        num_bad += len(cells.bad)
        num_stray += cells.num_comments
        if cells.bad:
            faults.append((f"line {start + min(cells.bad):,}", cells.bad[min(cells.bad)]))
            if not hints.skip_bad_rows:
                break
    notes = [f"{name}: skipped the title {show(title)}" for title in layout.titles]
    if num_bad:
        notes.append(report_bad_rows(name, num_bad, *faults[0], hints.skip_bad_rows))
        if not any(map(len, parts)):
            raise TableError(f"{name}: has only bad rows, such as {', which '.join(faults[0])}")

    columns = pa.concat_tables(parts).columns
    del parts, cells
    for j, column in enumerate(columns):
        columns[j] = pa.chunked_array([_clean(c, layout) for c in column.chunks], pa.string())
    names = unescape(pa.array(layout.names)).to_pylist()
    table = Table(name, names, columns, layout.written, notes, np.concatenate(lines))
    repeats = _repeats_of_header(columns, layout.names, hints)
    if num_stray := num_stray + len(repeats):
        table.note(f"skipped {num_stray:,} comment lines or repeats of the header")
    return table.take(np.delete(np.arange(len(table)), repeats)) if len(repeats) else table


def _repeats_of_header(
    columns: list[pa.ChunkedArray], names: list[str], hints: Hints
) -> np.ndarray:
    """The rows at which files were joined end to end."""
    if not names_ids(names, hints.num_ids):
        return np.empty(0, int)
    same = np.full(len(columns[0]), any(names))
    for column, name in zip(columns, names, strict=True):
        if name and same.any():
            same &= mask(pc.equal(column, name))
    return np.flatnonzero(same)


def _head(name: str, text: TextIO) -> list[str]:
    """The first 500 lines that are no comments, or as few as 20 if they are long."""
    lines: list[str] = []
    size = plain = 0
    while plain < 500 and (size < 2**20 or (plain < 20 and len(lines) < 10**5)):
        line = text.readline(errors.MAX_LINE_BYTES + 1)
        if not (line := line if lines else line.removeprefix("\ufeff")):
            break
        check_limit(name, len(line), errors.MAX_LINE_BYTES, "bytes in a line")
        lines.append(line)
        size += len(line)
        plain += line[0] not in "#%\r\n"
    _check_decoded(name, "".join(lines), 1, text.encoding)
    return lines


def _check_decoded(name: str, block: str, line: int, encoding: str) -> None:
    suspect = "\0" in block or not block.isascii()
    if suspect and (bad := re.search("[\0\udc80-\udcff]", block)):
        line += block.count("\n", 0, bad.start())
        wide = block.count("\0", 0, 100) > len(block[:100]) / 4
        if bad[0] == "\0" and not wide:
            raise TableError(f"{name}: line {line:,} has a NUL character; remove it")
        example = option("encoding", "utf-16" if wide else "cp1252")
        raise TableError(
            f"{name}: line {line:,} is not {encoding.upper()} text; pass the file's encoding, "
            f"as in {example}"
        )


def _blocks(
    name: str, head: list[str], text: TextIO, layout: Layout
) -> Iterator[tuple[str, int, bool]]:
    """Blocks of whole rows, each with its first line's number and whether it has a stray quote."""
    # After a quoted header that ends in a bare line feed, as ours do, a return is quoted text.
    keep_returns = head[0].startswith('"') and head[0].endswith('"\n')
    rest, line, size, ended = "".join(head[layout.skip :]), layout.skip + 1, 0, False
    while not ended:
        more, last = text.read(_BLOCK_SIZE), text.readline(errors.MAX_LINE_BYTES + 1)
        check_limit(name, len(last), errors.MAX_LINE_BYTES, "bytes in a line")
        check_limit(name, size := size + len(more), errors.MAX_FILE_BYTES, "bytes")
        ended = not last.endswith(("\n", "\r"))
        block = rest + more + last
        if ended and not block.endswith("\n"):
            block += "\n"
        if "\r" in block and not keep_returns:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if layout.delimiter == STAND_IN:
            block = block.replace(layout.written, STAND_IN)
        elif layout.delimiter == " ":
            block = block.replace("\t", " ")
            while "  " in block:
                block = block.replace("  ", " ")
            block = block.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
        _check_decoded(name, block, line, text.encoding)
        rest = after_whole_rows(block, layout.delimiter) if '"' in block else ""
        # A quoted cell may go on in the next block, but not past the end or the longest line.
        stray_quotes = bool(rest) and (ended or len(rest) > errors.MAX_LINE_BYTES)
        rest = "" if stray_quotes else rest
        block = block[: len(block) - len(rest)]
        yield block, line, stray_quotes
        line += block.count("\n")
        check_limit(name, line - layout.skip - 2, errors.MAX_ROWS, "rows")


def _clean(cells: pa.Array, layout: Layout) -> pa.Array:
    if content(cells).min(initial=127) > ord("'"):  # ASCII with no space or apostrophe.
        return cells
    if layout.delimiter == STAND_IN:  # It was inside quotes.
        cells = pc.replace_substring(cells, STAND_IN, layout.written)
    cells = unescape(cells)
    return blank(cells, mask(pc.equal(cells, "")))
