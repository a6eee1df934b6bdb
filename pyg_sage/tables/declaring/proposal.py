"""Proposes a declaration for some files, from their columns' names and values."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from pyg_sage.files import PathLike
from pyg_sage.tables import values
from pyg_sage.tables.columns.guessing import guess_type
from pyg_sage.tables.declaring.declaration import Declaration, TableSpec
from pyg_sage.tables.declaring.guesses import USUAL_ENDS, choose_ends, is_id_name, words
from pyg_sage.tables.declaring.sides import has_two_sides, shared_id
from pyg_sage.tables.declaring.toml import as_toml
from pyg_sage.tables.errors import ColumnError, OptionError, TableError, show
from pyg_sage.tables.io.layout import Hints, names_ids
from pyg_sage.tables.io.reading import read_table
from pyg_sage.tables.io.table import Table

_SAMPLE = 100_000
_MOST = 0.9  # Of a link's ids are found in the key.
_OF_THE_NODE = {"dob", "birth", "birthday", "birthdate", "born", "founded", "expiry", "due"}
_END_WORDS = {word for pair in USUAL_ENDS for word in pair}
_TARGET = """
# To learn a label, name it. Without one, the model learns the links of a table of edges.
# [target]
# table = "..."
# label = "..."
"""


def propose(
    files: Sequence[PathLike], delimiter: str | None, encoding: str | None, skip_bad_rows: bool
) -> str:
    """What `tables.inspect` does."""
    files = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not files or not all(isinstance(file, str | os.PathLike) for file in files):
        raise OptionError("inspect takes the paths of one or more files")
    hints = Hints(0, delimiter=delimiter, encoding=encoding, skip_bad_rows=skip_bad_rows)
    tables: dict[str, Table] = {}
    specs: dict[str, TableSpec] = {}
    for file in files:
        name = _new_name(Path(file).name.split(".")[0], specs)
        tables[name] = table = read_table(file, hints)
        specs[name] = TableSpec(file, delimiter=delimiter, encoding=encoding, key=_key(name, table))
    comments = {
        name: [n.removeprefix(f"{t.name}: ") for n in t.notes] for name, t in tables.items()
    }
    for name, spec in specs.items():  # One row for each of another table's is a link, not a key.
        named = [other for other in specs if _names_table(spec.key or "", other)]
        spec.key = spec.key if name in named or not named else None
    for name in tables:
        _add_links(name, tables, specs)
    for name, table in tables.items():
        comments[name] += _add_implied_links(table, specs[name], specs)
        _add_time(table, specs[name])
    for name, table in tables.items():
        _borrow_time(specs[name], specs)
        comments[name] += _describe_columns(table, specs[name])
    return as_toml(Declaration(specs, skip_bad_rows=skip_bad_rows), ".", comments) + _TARGET


def _new_name(wish: str, taken: dict[str, TableSpec]) -> str:
    name = stem = "_".join(re.findall(r"[^\W_]+", wish)) or "table"
    for number in range(2, len(taken) + 2):
        name = f"{stem}_{number}" if name in taken else name
    return name


def _names_table(column: str, table: str) -> bool:
    """Whether a column is called after a table, as `driverId` or `home_team_id` are."""
    ours, theirs = words(column), words(table)
    last = ours[-len(theirs) :] if theirs else []
    return len(last) == len(theirs) > 0 and all(
        (b.startswith(a.removesuffix("y")) and len(b) - len(a) <= 3) or a == b
        for a, b in zip(last, theirs, strict=True)
    )


def _key(name: str, table: Table) -> str | None:
    """A column that never repeats, and is called `id` or after the table, or else is the first."""
    named = [c for c in table.names if is_id_name(c) and (not words(c) or _names_table(c, name))]
    first = next((c for c in table.names if c not in table.unnamed), table.names[0])
    if not _END_WORDS.isdisjoint(words(first)):
        named = []
    elif not named and (is_id_name(first) or guess_type(table, first).reason):
        named = [first]
    return next((column for column in named if values.all_differ(table.chunks(column))), None)


def _ids(table: Table, column: str, rows: int | None = None) -> pa.Array:
    with suppress(ColumnError, pa.ArrowException):
        return values.without_nulls(
            values.as_text(table.chunks(column)[:rows].unique())
        ).drop_null()
    return pa.array([], values.TEXT)


def _add_links(name: str, tables: dict[str, Table], specs: dict[str, TableSpec]) -> None:
    """Links each column whose values are in a key. Numbers also need a name that says so."""
    table, spec = tables[name], specs[name]
    keys = {other: _ids(tables[other], s.key) for other, s in specs.items() if s.key}
    for column in table.names:
        ids = _ids(table, column, _SAMPLE)
        plainly_ids = len(ids) > 2 and values.numeric_fraction(ids[:100]) < 0.5
        is_end = not _END_WORDS.isdisjoint(words(column)) or not any(
            map(str.isalpha, words(column))
        )
        fits = {}
        for other, known in keys.items():
            same = bool(words(column)) and words(column) == words(specs[other].key or "")
            named = same or _names_table(column, other)
            found = (values.positions(ids, known) >= 0).mean() if len(ids) else 0
            likely = plainly_ids or (is_end and other != name and spec.key is None)
            if column != spec.key and ((named and found >= 0.5) or (likely and found >= _MOST)):
                fits[other] = named, found, -len(known)
        if fits:
            spec.links[column] = max(fits, key=fits.__getitem__)


def _add_implied_links(table: Table, spec: TableSpec, specs: dict[str, TableSpec]) -> list[str]:
    """An edge list's ends are nodes even if no file lists them. Returns any doubts."""
    if spec.key is not None or len(spec.links) > 1 or len(table.names) < 2:
        return []
    try:
        free = [c for c in table.names if c in spec.links or is_id_name(c)]
        ends = (free[0], free[1]) if len(free) == 2 else choose_ends(table, None, None, [])
    except TableError:
        return ['Which columns are links? Name them, as in links = { a = "nodes", b = "nodes" }']
    if not set(spec.links) <= set(ends):
        return []
    if not _may_be_ends(table, spec, ends):
        spec.links = spec.links or {c: _implied_name(c, specs) for c in ends if is_id_name(c)}
        specs |= {other: TableSpec() for other in spec.links.values() if other not in specs}
        return []
    doubts = []
    try:
        two_sided = shared_id(table, ends) is None or has_two_sides(table, ends, listed=False)
    except TableError:
        two_sided = True
        doubts = ["If equal ids in the two links are one node, link both to one table"]
    one = next(iter(spec.links.values()), "nodes")
    links = {
        end: spec.links.get(end) or (_implied_name(end, specs) if two_sided else one)
        for end in ends
    }
    for other in links.values():
        specs.setdefault(other, TableSpec())
    spec.links = links
    return doubts


def _may_be_ends(table: Table, spec: TableSpec, ends: tuple[str, str]) -> bool:
    """Beside a column of ids, another is an end only by its name; dates never are."""
    others = [end for end in ends if end not in spec.links and not is_id_name(end)]
    if len(others) == 1 and not (names_ids(others, 1) or _END_WORDS & {*words(others[0])}):
        return len(table.names) == 2 and guess_type(table, others[0]).type == "category"
    return all(guess_type(table, end).type != "date" for end in others)


def _implied_name(column: str, specs: dict[str, TableSpec]) -> str:
    """Columns of one name share a table, but not with a file."""
    with_files = {name: spec for name, spec in specs.items() if spec.file is not None}
    return _new_name("_".join(words(column)) or column, with_files)


def _add_time(table: Table, spec: TableSpec) -> None:
    """The first column of dates that has no gaps, and is not such as a birthday."""
    for column in table.names:
        if column in (spec.key, *spec.links) or not _OF_THE_NODE.isdisjoint(words(column)):
            continue
        if guess_type(table, column).type == "date" and not table.ids(column).null_count:
            hours = table.find("time") if words(column) == ["date"] else None
            timed = hours and values.matches(_ids(table, hours, _SAMPLE), r"^\d\d?:\d\d").any()
            spec.time = [column, hours] if hours and timed else [column]
            return


def _borrow_time(spec: TableSpec, specs: dict[str, TableSpec]) -> None:
    """A row without a date, such as an order's item, gets that of the one dated row it links to."""
    own = {c: specs[other].time for c, other in spec.links.items() if specs[other].time}
    own = {column: time for column, time in own.items() if "." not in time[0]}
    if not spec.time and len(own) == 1:
        ((column, time),) = own.items()
        spec.time = [f"{column}.{name}" for name in time]


def _describe_columns(table: Table, spec: TableSpec) -> list[str]:
    """Gives each other column a type, or skips it. Returns the reasons for skipping."""
    reasons = []
    for column in table.names:
        if column not in (spec.key, *spec.links, *spec.time):
            kind, reason = guess_type(table, column)
            if kind is not None and (reason is None or kind == "date"):
                spec.types[column] = kind
            else:
                spec.skip.append(column)
                reasons.append(f"{show(column)} {(reason or '').split('; ')[0]}")
    return reasons
