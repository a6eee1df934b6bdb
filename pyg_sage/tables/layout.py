"""Tells from a text table's first lines what separates its cells and where its data start.

A general sniffer will not do: it takes the first edge of a list of names for a header, and skips
rows that do not fit. Here a row is only set aside on evidence, and doubt is an error.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pyg_sage.tables.errors import TableError, show
from pyg_sage.tables.values import MISSING, TRUTHS

_NUMBER = re.compile(r"[+\-−]?[.,]?\d[\d.,]*(e[+-]?\d+)?|[+-]?inf", re.IGNORECASE)
_KEY_NAME = re.compile(
    r"(source|target|src|dst|dest|destination|from|to|start|end|head|tail|node|vertex|user|item"
    r"|name|key|index|id)([ _.-]?(node|id|name))*([ _.-]?[012ab])?|.*[ _.:]id|(?-i:.*[a-z]I[dD])",
    re.IGNORECASE,
)
_END_WORD = re.compile(
    r"(source|target|src|dst|dest|destination|origin|from|to|start|end|head|tail|left|right|first"
    r"|second|node|vertex|id|key|name|user|item|parent|child|sender|receiver|recipient|caller|callee"
    r"|follower|followee|followed|following|citing|cited|subject|object|customer|product|author"
    r"|paper|page|account|person|friend|movie|[abijstuvxy])s?"
)
_MANY_IDS = 30
_LONG_CELL = re.compile(r'[^"\r\n]{10000,}')

Row = list[str]


@dataclass(frozen=True)
class Role:
    """What is known of a table before it is read.

    Attributes:
        keys: How many leading columns hold ids: 2 in an edge list, 1 in a node table.
        wanted: Names of columns that the user asked for.
        header: Whether the first row is a header, if the user said so.
        assume_header: Whether to take a header where none can be told from data.
    """

    keys: int
    wanted: Sequence[str] = ()
    header: bool | None = None
    assume_header: bool = False


@dataclass(frozen=True)
class Layout:
    """How a text table is laid out.

    Attributes:
        delimiter: What separates cells; a space stands for any run of spaces and tabs.
        skip: The number of lines above the data.
        width: The number of columns.
        header: The header's cells, if there is one.
        titles: The title rows that were set aside.
        marks: What the comment lines on top start with.
    """

    delimiter: str
    skip: int
    width: int
    header: Row | None
    titles: list[str]
    marks: set[str]


def fold(name: str) -> str:
    """A column's name without letter case and stray spaces."""
    return " ".join(name.split()).casefold()


def names_keys(row: Row, keys: int) -> bool:
    """Whether a row starts with the usual names of id columns, such as `source` and `target`."""
    cells = row[1:] if len(row) > keys and not row[0] else row
    return all(_KEY_NAME.fullmatch(cell) for cell in cells[:keys])


def find_layout(name: str, lines: list[str], role: Role) -> Layout:
    """The layout of the file `name`, which starts with `lines`."""
    if lines and lines[0].startswith("%%MatrixMarket"):
        raise TableError(f"{name}: is a Matrix Market file; remove its first line and its sizes")
    lines = [_LONG_CELL.sub(_shorten, line) for line in lines]
    filled = [line for line in lines if line.strip()]
    delimiter = _delimiter([x for x in filled if not _marked(x)] or filled, role.keys)
    width = _usual_width(_rows([x for x in filled if not _marked(x)] or filled[-1:], delimiter))

    top = 0
    while top < len(lines) and _is_comment(lines[top], delimiter, width):
        top += 1
    comments = [line for line in lines[:top] if line.strip()]
    numbered = _rows(lines[top:], delimiter)
    if not numbered:
        raise TableError(f"{name}: is empty" + (", but for comments" if comments else ""))
    rows = [row for *_, row in numbered]

    start = _count_titles(rows, width, role)
    begin, end, row = numbered[start]
    is_header = _is_header(row, rows[start + 1 :], role) if role.header is None else role.header
    if is_header is None and not role.assume_header:
        flag = "header" if role.keys == 2 else "node-header"
        raise TableError(
            f"{name}: cannot tell whether line {top + begin + 1}, {show(delimiter.join(row))}, "
            f"is a header or data; pass --{flag} or --no-{flag}"
        )
    while len(row) > width and not row[-1]:
        row = row[:-1]
    header = None if is_header is False else row
    skip = top + (begin if header is None else end)
    if header is None and comments:
        for *_, cells in _rows([comments[-1].lstrip("#%/ ")], delimiter):
            header = cells if len(cells) == len(row) and _names_wanted(cells, role) else None
    titles = [delimiter.join(filter(None, title)) for title in rows[:start]]
    return Layout(
        delimiter, skip, len(row), header, titles, {line.lstrip()[0] for line in comments} - {"/"}
    )


def _shorten(stretch: re.Match[str]) -> str:
    """Cuts cells that would pass the csv module's limit, which is global to the process."""
    return re.sub(r"([^,;|\t ]{200})[^,;|\t ]+", r"\1", stretch.group())[:100_000]


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, int, Row]]:
    """The first line, the line after the last and the cells of each row that is not blank."""
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, begin = [], 0
    try:
        for cells in reader:
            if any(row := [cell.strip() for cell in cells]):
                rows.append((begin, reader.line_num, row))
            begin = reader.line_num
    except csv.Error:  # A quote left open; reading the data reports its line.
        pass
    return rows


def _usual_width(rows: list[tuple[int, int, Row]]) -> int:
    widths = Counter(len(row) for *_, row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _delimiter(lines: list[str], keys: int) -> str:
    def fit(delimiter: str) -> float:
        rows = _rows(lines, delimiter)
        width = _usual_width(rows)
        return sum(len(row) == width > 1 for *_, row in rows) / max(len(rows), 1)

    if all(re.match(r"\s*\d+ +\d+(\s|$)", line) for line in lines):
        return " "
    fits = {delimiter: fit(delimiter) for delimiter in "\t;,|"}
    best = max(fits, key=fits.__getitem__)
    if keys == 1 and _KEY_NAME.fullmatch(lines[0].strip(' \r\n"')) and not fits[best]:
        return ","
    if fits[best] == 1 or (fits[best] > 0.25 and best != "\t"):
        return best
    return " " if fit(" ") > fits[best] else best


def _marked(line: str) -> bool:
    return line.lstrip().startswith(("#", "%", "//"))


def _is_comment(line: str, delimiter: str, width: int) -> bool:
    """Whether a line on top is blank or a comment. `#python,#java` is an edge between hashtags."""
    rows = _rows([line], delimiter)
    if not rows or not _marked(line):
        return not rows
    row = rows[0][2]
    if row[0] in ("#", "%") and delimiter != " " and len(row) == width and all(row[1:]):
        return False
    return len(row) != width or not re.fullmatch(r"(#|%|//)[^\s#%]+", row[0])


def _names_wanted(row: Row, role: Role) -> bool:
    wanted = {fold(name) for name in role.wanted if not _NUMBER.fullmatch(name)}
    return any(fold(cell) in wanted for cell in row)


def _count_titles(rows: list[Row], width: int, role: Role) -> int:
    """How many rows stand above the header, or above the data as a lone cell of text."""

    def thin(row: Row) -> bool:
        return width > 1 and sum(map(bool, row)) == 1 and not _NUMBER.fullmatch(row[0])

    def named(row: Row) -> bool:
        return names_keys(row, role.keys) or _names_wanted(row, role)

    lone, all_thin = 0, True
    for i, row in enumerate(rows[: min(10, len(rows) - 1)]):
        if thin(row):
            lone += lone == i and len(row) == 1
            continue
        header = _is_header(row, rows[i + 1 :], role)
        if len(row) == width and role.header is not False:
            if header and named(row):
                return i
            if all_thin and (header or role.header) and not named(rows[i + 1]):
                return i
        prose = any(" " in cell or cell.endswith(":") for cell in row)
        if not prose or (header is False and len(row) == width and not named(rows[i + 1])):
            break
        all_thin = all_thin and len(row) < width
    return lone


def _kind(cell: str) -> str:
    if _NUMBER.fullmatch(cell):
        return "number"
    if cell.lower() in ("true", "false"):
        return "flag"
    return "list" if cell[:1] + cell[-1:] in ("[]", "{}") else "text"


def _shape(cell: str) -> str:
    hexadecimal = re.fullmatch(r"[\da-f-]{12,}", cell, re.IGNORECASE)
    return "0" * len(cell) if hexadecimal else re.sub(r"\d+", "0", cell)


def _names_ends(row: Row) -> bool:
    """Whether a row starts as an edge list's header might: `citing,cited` or `gene1,gene2`."""
    one, two, *_ = *filter(None, row), "", ""
    words = [re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", cell) for cell in (one, two)]
    paired = one[:-1] == two[:-1] and (one[-1:] + two[-1:]).lower() in ("01", "12", "ab")
    return paired or all(any(_END_WORD.fullmatch(w.lower()) for w in cell) for cell in words)


def _is_header(row: Row, body: list[Row], role: Role) -> bool | None:
    """Whether `row` names the columns of `body`, or None if the evidence is absent or mixed."""
    named = names_keys(row, role.keys) or {"source", "target"} <= set(map(fold, row))
    body = [other for other in body if len(other) >= len(row) and not (named and other == row)]
    columns = [{other[j] for other in body if other[j]} for j in range(len(row))]
    ids = set().union(*columns[: role.keys])
    shapes = set(map(_shape, ids))
    patterned = len(ids) >= 10 and all(len(set(map(_shape, c))) == 1 for c in columns[: role.keys])
    odd = 0
    differs = odd_ids = alike = recurs = False
    for j, (cell, column) in enumerate(zip(row, columns, strict=True)):
        kinds = {_kind(value) for value in column if value.lower() not in MISSING}
        if cell.lower() in MISSING:
            continue
        if _kind(cell) != "text":
            alike = True
        elif kinds and "text" not in kinds:
            differs |= j >= role.keys
            odd_ids, odd = True, odd + (j < role.keys)
        elif j < role.keys:
            recurs |= cell in ids or (_shape(cell) != cell and _shape(cell) in shapes)
            if patterned and _shape(cell) not in shapes:
                odd_ids, odd = True, odd + 1
        else:
            recurs |= cell in column
            differs |= bool(column) and {*map(str.lower, column), "y"} <= TRUTHS.keys() - {cell}
    if _names_wanted(row, role) and not recurs:
        return True
    if not row[0] and row[1:] == [str(j) for j in range(len(row) - 1)]:  # As pandas numbers them.
        return True
    plain = odd == role.keys and len(ids) >= _MANY_IDS and not re.search(r"\d\d", "".join(row[:2]))
    if odd_ids and not (differs or named or plain or role.keys == 1 or _names_ends(row)):
        return None  # That `ann,fay` is unlike a few ids below does not make it a header.
    differs |= odd_ids
    if named or differs:
        return True if (named and differs) or not (alike or recurs) else None
    return False if alike or recurs else None
