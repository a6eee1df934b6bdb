"""Splits a block of a text table into cells, and tells the line of each row."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pyg_sage.tables.errors import show
from pyg_sage.tables.io.layout import STAND_IN, Layout
from pyg_sage.tables.values import mask, matches

#: Files with these delimiters seldom quote their cells, so a stray quote is part of the text.
UNQUOTED = ("\t", "|", STAND_IN)

_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_MARK = r"(#+|%+|//)"


class Cells(NamedTuple):
    """A block's rows as text, and what was set aside. Lines count from 0."""

    rows: pa.Table
    lines: np.ndarray
    bad: dict[int, str]  #: What is wrong with each bad line.
    num_comments: int  #: Of those that have as many cells as a row.


def after_whole_rows(block: str, delimiter: str) -> str:
    """`block` from the first row with a bad or open quote, which Arrow would take in silence."""
    rows = rf"^(?:{_cell(delimiter)}(?:[{delimiter}]{_cell(delimiter)})*[\r\n])*"
    return pc.replace_substring_regex(block, rows, "").as_py()


def split_cells(block: str, layout: Layout, stray_quotes: bool) -> Cells:
    """The cells of whole lines, which may have `stray_quotes`."""
    delimiter, width = layout.delimiter, len(layout.names)
    bad: dict[int, str] = {}
    if stray_quotes and delimiter in UNQUOTED:
        block = re.sub(rf'(?<![^{delimiter}\r\n]) *"[^{delimiter}\r\n]*', _quote, block)
    elif stray_quotes:
        block, bad = _blank_stray_quotes(block, delimiter)
    if delimiter != " " and '"' in block and ' "' in block:  # Arrow sees no quote after a space.
        block = re.sub(rf"(?<![^{delimiter}\r\n]) *({_QUOTED})", r"\1", block)
    try:
        rows, skipped = _tokenise(block, delimiter, width, strict=True)
    except pa.ArrowInvalid:  # Rows may end in delimiters that the header lacks.
        cell = f"(?>{_cell(delimiter)})"
        padded = rf"(?m)^((?:{cell}[{delimiter}]){{{width - 1}}}{cell})[{delimiter} ]*$"
        rows, skipped = _tokenise(re.sub(padded, r"\1", block), delimiter, width, strict=False)

    lines, skipped_lines = _line_numbers(rows, skipped, quoted='"' in block)
    for row, line in zip(skipped, skipped_lines.tolist(), strict=True):
        if not _is_filler(row, delimiter):
            amount, text = "fewer" if row.actual_columns < width else "more", row.text
            bad[line] = f"has {amount} cells than the table's {width}: {show(layout.restore(text))}"
    comments, doubtful = _find_comments(block, rows.column(0), lines, layout)
    for row in np.flatnonzero(doubtful).tolist():
        cell = show(rows.column(0)[row])
        bad[int(lines[row])] = f"may be a comment; if it is data, put {cell} in double quotes"
    dropped = comments | doubtful
    if all(column.null_count for column in rows.columns):
        dropped |= np.logical_and.reduce([mask(column.is_null()) for column in rows.columns])
    if dropped.any():
        rows, lines = rows.filter(~dropped), lines[~dropped]
    return Cells(rows, lines, bad, int(comments.sum()))


def content(cells: pa.Array) -> np.ndarray:
    """The bytes of all cells of text, with negative numbers for those that are not ASCII."""
    return np.frombuffer(cells.buffers()[2] or b"", np.int8)


def _cell(delimiter: str) -> str:
    """The regular expression of a cell, whose quotes may have spaces around them."""
    spaces = "" if delimiter == " " else " *"
    return rf'{spaces}(?:{_QUOTED}{spaces}|[^" {delimiter}\r\n][^{delimiter}\r\n]*)?'


def _quote(cell: re.Match[str]) -> str:
    text = cell[0].strip(" ")
    return text if re.fullmatch(_QUOTED, text) else '"' + text.replace('"', '""') + '"'


def _blank_stray_quotes(block: str, delimiter: str) -> tuple[str, dict[int, str]]:
    """`block` with the lines that have a stray quote made blank, and those that are no comments."""
    cell = f"(?>{_cell(delimiter)})"
    rows_then_line = re.compile(rf"((?:{cell}(?:[{delimiter}]{cell})*+[\r\n])*+)([^\n]*)")
    pieces, bad, line = [], {}, 0
    for rows, stray in rows_then_line.findall(block):
        pieces.append(rows)
        line += rows.count("\n")
        if stray and not re.match(rf"\s*{_MARK}\s", stray):
            fault = "has a quote that is not closed, or text after a closing quote"
            bad[line] = f"{fault}: {show(stray)}"
    return "".join(pieces), bad


def _is_filler(row: csv.InvalidRow, delimiter: str) -> bool:
    """Whether a row of another width is blank or a comment."""
    return not row.text.strip(f"{delimiter} \t") or bool(re.match(rf"\s*{_MARK}(\s|$)", row.text))


def _tokenise(
    block: str, delimiter: str, width: int, strict: bool
) -> tuple[pa.Table, list[csv.InvalidRow]]:
    """The rows of `width` cells, and the others. If `strict`, one that has data is an error."""
    skipped = []

    def on_ragged(row: csv.InvalidRow) -> str:
        skipped.append(row)
        return "error" if strict and not _is_filler(row, delimiter) else "skip"

    data, types = block.encode() or b"\n", {str(j): pa.string() for j in range(width)}
    read = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(types))
    parse = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False)
    parse.invalid_row_handler = on_ragged
    convert = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    return csv.read_csv(pa.BufferReader(data), read, parse, convert), skipped


def _line_numbers(
    rows: pa.Table, skipped: list[csv.InvalidRow], quoted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The first line of each row, and of each skipped one. A quoted cell may span several."""
    kept = np.ones(len(rows) + len(skipped), bool)
    kept[[row.number - 1 for row in skipped]] = False
    lines = np.arange(len(kept))
    if quoted:
        breaks = np.zeros_like(lines)
        breaks[~kept] = [row.text.count("\n") for row in skipped]
        for column in rows.columns:
            if any((content(chunk) == ord("\n")).any() for chunk in column.chunks):
                breaks[kept] += pc.count_substring(column, "\n").fill_null(0).to_numpy()
        lines += np.cumsum(breaks) - breaks
    return lines[kept], lines[~kept]


def _find_comments(
    block: str, firsts: pa.ChunkedArray, lines: np.ndarray, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are comments that happen to have as many cells, and which may be, by first cell.

    `#python` is an id. `# added in May` is a comment if the file starts with such, or if the other
    rows' first cells have no spaces.
    """
    comments = doubtful = np.zeros(len(firsts), bool)
    if not any(mark in block for mark in "#%/") or not matches(firsts, f"^ *{_MARK}").any():
        return comments, doubtful
    raw = pa.array(block.split("\n"))  # Here a cell in quotes, which is data, still has them.
    marked = matches(raw, f"^ *{_MARK}").take(lines, mode="clip")
    firsts = pc.utf8_trim_whitespace(firsts)
    others = firsts.filter(~marked).drop_null()
    set_off = marked & matches(firsts, f"^{_MARK}" + ("$" if layout.delimiter == " " else " "))
    for mark in layout.comment_marks:
        comments = comments | (set_off & mask(pc.starts_with(firsts, mark)))
    if not len(others):
        return comments, doubtful
    if not matches(others, " ").any():
        comments = comments | set_off | (marked & matches(firsts, r" \S"))
    among_numbers = matches(others, r"^\d+$").all()
    return comments, (marked if among_numbers else set_off) & ~comments
