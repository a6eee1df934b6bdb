"""Reads the cells of a CSV, TSV or whitespace-separated file."""

import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pyg_sage.tables import errors
from pyg_sage.tables.errors import TableError, check_limit, show
from pyg_sage.tables.io.escaping import unescape
from pyg_sage.tables.io.layout import Hints, Layout, find_layout, names_ids
from pyg_sage.tables.io.table import Table
from pyg_sage.tables.values import blank, mask

_BLOCK_SIZE = 2**24
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


def read_text(name: str, text: TextIO, hints: Hints) -> Table:
    """Reads a stream opened with `newline=""` and `errors="surrogateescape"`."""
    head = _head(name, text)
    layout = find_layout(name, head, hints)
    check_limit(name, len(layout.names), errors.MAX_COLUMNS, "columns")
    parts = [_parse(name, *block, layout) for block in _blocks(name, head, text, layout)]
    columns = pa.concat_tables(parts).columns
    del parts
    for j, column in enumerate(columns):
        columns[j] = pa.chunked_array(map(_clean, column.chunks), pa.string())

    stray = np.zeros(len(columns[0]), bool)
    for mark in layout.comment_marks:  # Comments among the data that happen to have as many cells.
        if layout.delimiter == " ":
            stray |= mask(pc.equal(columns[0], mark))
        else:
            stray |= mask(pc.starts_with(columns[0], f"{mark} "))
    if names_ids(layout.names, hints.num_ids):  # Files joined end to end.
        pairs = zip(columns, layout.names, strict=True)
        stray |= np.logical_and.reduce([mask(pc.equal(c, cell)) for c, cell in pairs if cell])
    notes = [f"{name}: skipped the title {show(title)}" for title in layout.titles]
    if stray.any():
        columns = [column.filter(~stray) for column in columns]
        notes.append(f"{name}: skipped {stray.sum():,} comment lines or repeats of the header")
    names = unescape(pa.array(layout.names)).to_pylist()
    return Table(name, names, columns, layout.delimiter, notes)


def _head(name: str, text: TextIO) -> list[str]:
    """The first 500 lines that are no comments, or as few as 20 if they are long."""
    lines: list[str] = []
    size = plain = 0
    while plain < 500 and (size < 2**20 or (plain < 20 and len(lines) < 10**5)):
        if not (line := text.readline(errors.MAX_LINE_BYTES + 1)):
            break
        check_limit(name, len(line), errors.MAX_LINE_BYTES, "bytes in a line")
        lines.append(line)
        size += len(line)
        plain += line[0] not in "#%\r\n"
    _check_utf8(name, "".join(lines), 1)
    return lines


def _check_utf8(name: str, block: str, line: int) -> None:
    suspect = "\0" in block or not block.isascii()
    if suspect and (bad := re.search("[\0\udc80-\udcff]", block)):
        line += block.count("\n", 0, bad.start())
        raise TableError(f"{name}: line {line:,} is not UTF-8; save it as CSV UTF-8 or as Parquet")


def _blocks(name: str, head: list[str], text: TextIO, layout: Layout) -> Iterator[tuple[str, int]]:
    """The data as blocks of whole rows, each with the number of its first line."""
    # After a quoted header that ends in a bare line feed, as ours do, a return is quoted text.
    keep_returns = head[0].startswith('"') and head[0].endswith('"\n')
    rest, line, size, ended = "".join(head[layout.skip :]), layout.skip + 1, 0, False
    while not ended:
        more, last = text.read(_BLOCK_SIZE), text.readline(errors.MAX_LINE_BYTES + 1)
        check_limit(name, len(last), errors.MAX_LINE_BYTES, "bytes in a line")
        check_limit(name, size := size + len(more), errors.MAX_FILE_BYTES, "bytes")
        ended = not last.endswith(("\n", "\r"))
        block = rest + more + last + "\n" * ended
        if "\r" in block and not keep_returns:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if layout.delimiter == " ":
            block = block.replace("\t", " ")
            while "  " in block:
                block = block.replace("  ", " ")
            block = block.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
        _check_utf8(name, block, line)
        rest = _after_whole_rows(block, layout.delimiter) if '"' in block else ""
        block = block[: len(block) - len(rest)]
        yield block, line
        line += block.count("\n")
        check_limit(name, line - layout.skip - 2, errors.MAX_ROWS, "rows")
        if rest and (ended or len(rest) > errors.MAX_LINE_BYTES):
            raise TableError(
                f"{name}: line {line:,} has a quote that is not closed, or text after a closing "
                f"quote: {show(rest.splitlines()[0])}"
            )


def _cell(delimiter: str) -> str:
    """The regular expression of a cell, whose quotes may have spaces around them."""
    spaces = "" if delimiter == " " else " *"
    return rf'{spaces}(?:{_QUOTED}{spaces}|[^" {delimiter}\r\n][^{delimiter}\r\n]*)?'


def _after_whole_rows(block: str, delimiter: str) -> str:
    """`block` from the first row with a bad or open quote, which Arrow would take in silence."""
    rows = rf"^(?:{_cell(delimiter)}(?:[{delimiter}]{_cell(delimiter)})*[\r\n])*"
    return pc.replace_substring_regex(block, rows, "").as_py()


def _parse(name: str, block: str, line: int, layout: Layout) -> pa.Table:
    delimiter, width = layout.delimiter, len(layout.names)
    if delimiter != " " and '"' in block and ' "' in block:  # Arrow sees no quote after a space.
        block = re.sub(rf"(?<![^{delimiter}\r\n]) *({_QUOTED})", r"\1", block)
    rows = _tokenise(block, delimiter, width)
    if not isinstance(rows, pa.Table):  # Rows may end in delimiters that the header lacks.
        cell = f"(?>{_cell(delimiter)})"
        padded = rf"(?m)^((?:{cell}[{delimiter}]){{{width - 1}}}{cell})[{delimiter} ]*$"
        rows = _tokenise(block := re.sub(padded, r"\1", block), delimiter, width)
    if not isinstance(rows, pa.Table):
        line += block.count("\n", 0, f"\n{block}".find(f"\n{rows.text}\n"))
        amount = "fewer" if rows.actual_columns < width else "more"
        raise TableError(
            f"{name}: line {line:,} has {amount} cells than the {width} of the first row: "
            f"{show(rows.text)}"
        )
    return rows


def _tokenise(block: str, delimiter: str, width: int) -> pa.Table | csv.InvalidRow:
    """The cells as text, or else the first row of another width that is no blank or comment."""
    ragged = []

    def on_ragged(row: csv.InvalidRow) -> str:
        if not row.text.strip(f"{delimiter} \t") or re.match(r"\s*[#%]+(\s|$)", row.text):
            return "skip"
        ragged.append(row)
        return "error"

    content, types = f"{block}\n".encode(), {str(j): pa.string() for j in range(width)}
    read = csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=list(types))
    parse = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    parse.invalid_row_handler = on_ragged
    convert = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    try:
        return csv.read_csv(pa.BufferReader(content), read, parse, convert)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        return ragged[0]


def _clean(cells: pa.Array) -> pa.Array:
    content = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    if content.min(initial=127) > ord("'"):  # ASCII with no space or apostrophe: nothing to do.
        return cells
    cells = unescape(cells)
    return blank(cells, mask(pc.equal(cells, "")))
