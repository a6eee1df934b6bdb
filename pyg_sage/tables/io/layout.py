"""Tells from a text table's first lines what separates its cells and where its data start.

A general sniffer will not do: it takes the first edge of a list of names for a header, and skips
rows that do not fit. Here a row is only set aside on evidence, and doubt is an error.
"""

import csv
import re
from collections.abc import Sequence
from itertools import takewhile
from statistics import multimode
from typing import NamedTuple

from pyg_sage.tables import errors
from pyg_sage.tables.errors import OptionError, TableError, check_limit, option, show
from pyg_sage.tables.values import MISSING

#: A number, a truth value, a hash or a list: what no column is called.
_VALUE = re.compile(
    r"(?is)[+\-−]?[.,]?\d[\d.,]*(e[+-]?\d+)?|[+-]?inf|true|false|yes|no|[\da-f-]{12,}|[\[{].*[\]}]"
)
_ID_NAME = re.compile(
    r"(?i)(source|target|src|dst|dest|destination|from|to|start|end|head|tail|node|vertex|user|item"
    r"|customer|product|movie|sender|receiver|follow(er|ee)|cit(ing|ed)|name|key|index|id)"
    r"([ _.-]?(node|id|name))*([ _.-]?[012ab])?|.*[ _.:]id|(?-i:.*[a-z]I[dD])"
)
_COMMENT_MARKS = ("#", "%", "//")
_USUAL_DELIMITERS = ("\t", ";", ",", "|")
#: Takes the place of any other delimiter while parsing, as the parsers take one ASCII character.
STAND_IN = "\x01"

Row = list[str]


class Hints(NamedTuple):
    """What is known of a table before it is read."""

    num_ids: int  #: Its leading columns of ids: 2 in an edge list, 1 in a node table, 0 if unknown.
    wanted: Sequence[str | None] = ()  #: The columns that the user named.
    header: bool | None = None  #: Whether the first row is a header, if the user said so.
    assume_header: bool = False  #: Whether to take a header where the file does not tell.
    delimiter: str | None = None  #: Any text; a space stands for any run of spaces and tabs.
    encoding: str | None = None  #: One of Python's; None is UTF-8.
    skip_bad_rows: bool = False
    header_option: str | None = None  #: The keyword by which the user gives `header`.
    name: str | None = None  #: What messages call a table that is no file.


class Layout(NamedTuple):
    """How a text table is laid out."""

    delimiter: str  #: A space stands for any run of spaces and tabs.
    skip: int  #: The number of lines above the data.
    names: Row
    titles: list[str]
    comment_marks: set[str]
    written: str  #: The delimiter as the file has it, where `delimiter` is the `STAND_IN`.

    def restore(self, text: str) -> str:
        """`text` as the file has it."""
        return text.replace(self.delimiter, self.written)


def fold(name: str) -> str:
    """A column's name without letter case and stray spaces."""
    return " ".join(name.split()).casefold()


def names_ids(row: Row, count: int) -> bool:
    """Whether a row starts with the usual names of id columns, such as `source` and `target`."""
    cells = row[1:] if len(row) > count and not row[0] else row
    return all(_ID_NAME.fullmatch(cell.lstrip("#")) for cell in cells[:count])


def find_layout(name: str, lines: list[str], hints: Hints) -> Layout:
    """The layout of the file `name`, which starts with `lines`."""
    if lines and lines[0].startswith("%%MatrixMarket"):
        raise TableError(f"{name}: is a Matrix Market file; remove its first line and its sizes")
    if not hints.num_ids:  # Where the user names no column, the names are shown before any use.
        keyword = hints.header_option or "header"
        hints = hints._replace(
            num_ids=1, assume_header=not any(hints.wanted), header_option=keyword
        )
    filled = [line for line in lines if line.strip()]
    plain = [line for line in filled if not line.lstrip().startswith(_COMMENT_MARKS)]
    if hints.delimiter is None:
        written = _delimiter(name, plain or filled, hints.num_ids)
    else:
        written = _given_delimiter(name, filled, hints.delimiter)
    delimiter = written if written in (*_USUAL_DELIMITERS, " ") else STAND_IN
    lines = [line.replace(written, delimiter) for line in lines]
    sample = [line.replace(written, delimiter) for line in plain or filled[-1:]]
    width = max(multimode(map(len, _rows(sample, delimiter).values())), default=1)
    check_limit(name, width, errors.MAX_COLUMNS, "columns")

    top = len(list(takewhile(lambda line: _is_comment(line, delimiter, width), lines)))
    comments = [line.lstrip() for line in lines[:top] if line.strip()]
    if not (numbered := _rows(lines[top:], delimiter)):
        raise TableError(f"{name}: is empty" + (", but for comments" if comments else ""))
    rows, ends = list(numbered.values()), [top + end for end in (0, *numbered)]

    start = _count_titles(rows, width, hints)
    names, is_header = rows[start], _is_header(rows[start], rows[start + 1 :], hints)
    if is_header is None and not hints.assume_header:
        keyword = hints.header_option or ("header" if hints.num_ids == 2 else "node_header")
        raise TableError(
            f"{name}: cannot tell whether line {ends[start + 1]}, {show(written.join(names))}, "
            f"is a header or data; pass {option(keyword, True)} or {option(keyword, False)}"
        )
    while len(names) > width and not names[-1]:
        names.pop()
    if is_header is False:
        count = width if hints.skip_bad_rows else len(names)  # The first row may be a bad one.
        names = [f"column{j + 1}" for j in range(count)]
        for cells in _rows([line.lstrip("#%/ ") for line in comments[-1:]], delimiter).values():
            if len(cells) == len(names) and _names_wanted(cells, hints):  # As in "# from to cost".
                names = cells
    titles = [written.join(filter(None, title)) for title in rows[:start]]
    skip = ends[start] if is_header is False else ends[start + 1]
    names = [cell.replace(delimiter, written) for cell in names]
    return Layout(delimiter, skip, names, titles, {line[0] for line in comments}, written)


def _rows(lines: list[str], delimiter: str) -> dict[int, Row]:
    """The rows that are not blank, by the number of their last line."""
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    usual_limit = csv.field_size_limit(2**30)  # It is global to the process, so it is put back.
    try:
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return {line: row for line, row in rows if any(row)}
    finally:
        csv.field_size_limit(usual_limit)


def _given_delimiter(name: str, lines: list[str], given: str) -> str:
    if not isinstance(given, str) or not re.fullmatch(r'[^"\r\n]+', given):
        raise OptionError(
            f"{option('delimiter')} must be text with no quote or line end, not {given!r}"
        )
    delimiter = "\t" if given in ("tab", r"\t") else given
    text = "".join(lines)
    if delimiter not in f"{text} " and any(
        all(usual in line for line in lines[-20:]) for usual in _USUAL_DELIMITERS if lines
    ):
        raise TableError(
            f"{name}: its cells are not separated by {show(given)}, the {option('delimiter')} "
            f"given: {show(lines[-1].strip())}"
        )
    return delimiter


def _delimiter(name: str, lines: list[str], num_ids: int) -> str:
    def fit(delimiter: str) -> float:
        widths = [len(row) for row in _rows(lines, delimiter).values()] or [1]
        usual = max(multimode(widths))
        return widths.count(usual) / len(widths) if usual > 1 else 0

    if all(re.match(r"\s*\d+ +\d+(\s|$)", line) for line in lines):
        return " "
    fits = {delimiter: fit(delimiter) for delimiter in _USUAL_DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    if fits[best] < 1 and all("::" in line for line in lines) and fit(" ") < 1:
        raise TableError(
            f"{name}: cannot tell what separates the cells of {show(lines[0].strip())}; "
            f"pass it, as in {option('delimiter', '::')}"
        )
    if num_ids == 1 and _ID_NAME.fullmatch(lines[0].strip(' \r\n"')) and not fits[best]:
        return ","  # One column of ids, which may hold spaces.
    if fits[best] == 1 or (fits[best] > 0.25 and best != "\t"):
        return best
    return " " if fit(" ") > fits[best] else best


def _is_comment(line: str, delimiter: str, width: int) -> bool:
    """Whether a line on top is blank or a comment. `#python,#java` is an edge between hashtags."""
    row = _rows([line], delimiter).get(1)
    if not row or not line.lstrip().startswith(_COMMENT_MARKS):
        return not row
    if row[0] in ("#", "%") and delimiter != " " and len(row) == width and all(row[1:]):
        return False
    return len(row) != width or not re.fullmatch(r"(#|%|//)[^\s#%]+", row[0])


def _names_wanted(row: Row, hints: Hints) -> bool:
    wanted = {fold(name) for name in hints.wanted if name and not _VALUE.fullmatch(name)}
    return any(fold(cell) in wanted for cell in row)


def _count_titles(rows: list[Row], width: int, hints: Hints) -> int:
    """How many rows are titles: any prose above a header of known names, or else lone cells."""
    lone = 0
    for i, row in enumerate(rows[:-1][:10]):
        if width > 1 and sum(map(bool, row)) == 1 and not _VALUE.fullmatch(row[0]):
            lone += lone == i and len(row) == 1
            continue
        known = names_ids(row, hints.num_ids) or _names_wanted(row, hints)
        below_lone = all(sum(map(bool, above)) == 1 for above in rows[:i])
        if (known or below_lone) and _is_header(row, rows[i + 1 :], hints):
            return i
        if not any(" " in cell or cell.endswith(":") for cell in row) or (i and len(row) == width):
            break
    return lone


def _pattern(cell: str) -> str:
    """What ids or values of one kind have in common: `u17` and `u5` both give `u0`."""
    return "0" if _VALUE.fullmatch(cell) else re.sub(r"\d+", "0", cell)


def _is_header(row: Row, body: list[Row], hints: Hints) -> bool | None:
    """Whether `row` names the columns of `body`, or None if the evidence is absent or mixed."""
    if hints.header is not None:
        return hints.header
    if row == ["", *map(str, range(len(row) - 1))]:  # As pandas numbers a frame's columns.
        return True
    n = hints.num_ids
    named = names_ids(row, n) or {"source", "target"} <= set(map(fold, row))
    body = [other for other in body if len(other) >= len(row) and not (named and other == row)]
    ids = {cell for other in body for cell in other[:n]}
    like_data, unlike_data, above_numbers = False, False, []
    for j, cell in enumerate(row):
        below = {_pattern(other[j]) for other in body if other[j].lower() not in MISSING}
        if cell.lower() in MISSING:
            continue
        if _pattern(cell) in {"0", *below} or (j < n and cell in ids):
            like_data = True
        elif _names_wanted([cell], hints):
            return True
        elif below == {"0"}:
            above_numbers.append(j)
        elif below and all("0" in pattern for pattern in below):
            unlike_data |= len(below) == 1 or "0" not in _pattern(cell)
    # `ann,fay` may be an edge above a few numeric ids, but `u,v` is none, nor are words above many.
    words = "".join(row[:n]).lower()
    many = len(ids) >= 30 and not re.search(r"\d\d", words)
    sure = n == 1 or many or words in ("ab", "ij", "st", "uv", "xy", "leftright")
    if named or max(above_numbers, default=0) >= n or (len(above_numbers) == n and sure):
        return True if (named and above_numbers) or not like_data else None
    return False if like_data and not (above_numbers or unlike_data) else None
