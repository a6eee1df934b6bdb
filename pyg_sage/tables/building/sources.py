"""Reads a declaration's tables, dates their rows, and drops those that are bad or too late."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.building.edges import check_weights
from pyg_sage.tables.columns.dates import read_times
from pyg_sage.tables.declaring.declaration import Declaration, FileSpec, TableSpec
from pyg_sage.tables.declaring.shorthand import Opened
from pyg_sage.tables.errors import OptionError, TableError, option, show
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table
from pyg_sage.tables.io.table import Table

ROWS = "[target]"  #: What the target's own file is called among the sources. No table can be.
_MAX_STEP = 10**7  # As seconds, four months from the start of 1970.


@dataclass
class Source:
    """A table that has been read. Its `spec` spells each column as the table does."""

    spec: TableSpec
    table: Table
    time: np.ndarray | None = None  #: int64, one a row.
    cut: bool = False  #: Whether rows were dropped for being too late.

    def __post_init__(self) -> None:
        self._lines = None if self.spec.key or self.spec.holds_edges else self.table.lines

    def row_numbers(self) -> pa.Array:
        """From 1, as they were before any row was dropped."""
        lines = np.arange(1, len(self.table) + 1) if self.table.lines is None else self.table.lines
        lines = lines if self._lines is None else self._lines.searchsorted(lines) + 1
        return pa.array(lines, pa.int64())

    def keep(self, rows: np.ndarray) -> None:
        self.table = self.table.take(rows)
        self.time = None if self.time is None else self.time[rows]
        if not len(self.table):
            raise self.table.error("has no rows left; " + "; ".join(self.table.notes[-1:]))


def read_sources(opened: Opened) -> dict[str, Source]:
    """Every table that has a file, and the target's."""
    declaration, tables = opened.declaration, opened.tables
    specs = {name: spec for name, spec in declaration.tables.items() if spec.file is not None}
    if declaration.target.file is not None:
        specs[ROWS] = _as_table(declaration)
    sources = {}
    for name, spec in specs.items():
        table = tables.pop(name) if name in tables else _read(name, spec, declaration.skip_bad_rows)
        if name == ROWS and opened.asking:
            spec = _as_asked(spec, table, declaration)
        elif name == ROWS and spec.holds_edges and not spec.time:
            spec = _dated(spec, table, declaration.tables[declaration.subject])
        sources[name] = source = Source(_respelt(spec, table), table)
        needed = source.spec.links if spec.holds_edges or name == ROWS else [source.spec.key]
        table.require_values([*filter(None, needed)])
        if source.spec.weight is not None:
            check_weights(table, source.spec.weight)
    target = declaration.target
    if target.file is None and target.time:  # Its bad rows must go before any row is dated.
        date_rows(sources[declaration.subject], sources, target)
    for source in sources.values():
        if source.spec.time:
            source.time = date_rows(source, sources, source.spec)
    until = None if declaration.until is None else until_time(declaration)
    _check_one_scale(sources, until)
    for name, source in sources.items() if until is not None else ():
        if name != ROWS and source.time is not None and (late := source.time > until).any():
            source.table.note(f"dropped {late.sum():,} rows dated after {declaration.until}")
            source.keep(~late)
            source.cut = True
    return sources


def _as_table(declaration: Declaration) -> TableSpec:
    """The target's file is a table that links to the nodes whose labels it holds."""
    target, subject = declaration.target, declaration.tables[declaration.subject]
    links = {target.key or subject.key or "id": declaration.subject}
    shared: dict[str, Any] = {
        name: value for name, value in vars(target).items() if name in vars(FileSpec())
    }
    return TableSpec(**shared, links=subject.links if subject.holds_edges else links)


def _dated(spec: TableSpec, table: Table, like: FileSpec) -> TableSpec:
    """Dated by the columns of `like`, if the table has them."""
    if like.time and all(table.find(c) or table.find(c.split(".")[0]) for c in like.time):
        return replace(spec, time=like.time, shift=like.shift, types=like.time_types | spec.types)
    return spec


def _as_asked(spec: TableSpec, table: Table, declaration: Declaration) -> TableSpec:
    """Rows to predict have the columns of training, or those of an output. Times are optional."""
    if not all(map(table.find, spec.links)):
        usual = ["source", "target"] if spec.holds_edges else ["id"]
        headless = table.names[0] == "column1" and not table.unnamed
        if headless or len(table.names) == len(usual) == 1:
            usual = [f"column{n + 1}" for n in range(len(usual))]
        if all(map(table.find, usual)):
            spec = replace(spec, links=dict(zip(usual, spec.links.values(), strict=True)))
    like = spec if spec.time or not spec.holds_edges else declaration.tables[declaration.subject]
    spec = _dated(replace(spec, time=[], shift=None, types={}), table, like)
    if not spec.time and declaration.timed and table.find("time"):
        types = dict(zip(["time"], like.time_types.values(), strict=False))
        return replace(spec, time=["time"], shift=like.shift, types=types)
    if like.time and not spec.time:
        table.note(f"has no column {show(like.time[0])}, so its rows get the default time")
    return spec


def _read(name: str, spec: TableSpec, skip_bad_rows: bool) -> Table:
    hints = Hints(
        0,
        [spec.key, *spec.links, *spec.time, *(("id", "source") if name == ROWS else ())],
        spec.header,
        delimiter=spec.delimiter,
        encoding=spec.encoding,
        skip_bad_rows=skip_bad_rows,
        header_option="header",
        name="the rows" if name == ROWS else f"the table {name}",
    )
    return read_table(spec.file, hints)


def _respelt(spec: TableSpec, table: Table) -> TableSpec:
    links = {table.require(column): other for column, other in spec.links.items()}
    if len(links) < len(spec.links):
        raise table.error("has one column for two of its links")
    key, weight = (None if c is None else table.require(c) for c in (spec.key, spec.weight))
    if typed := [c for c in map(table.find, spec.types) if c and c in (key, *links)]:
        raise table.error(f"column {show(typed[0])} holds ids, which take no type")
    return replace(spec, key=key, links=links, weight=weight)


def date_rows(source: Source, sources: dict[str, Source], spec: FileSpec) -> np.ndarray:
    """Each row's time, by the columns and the shift of `spec`. A row without one is a bad row."""
    table = source.table

    def column(name: str) -> tuple[pa.Array, str | None]:
        """Its values and its declared type."""
        link, _, other = name.partition(".")
        if table.find(name) or table.find(link) not in source.spec.links:
            return table.column(name), (source.spec.types | spec.types).get(name)
        linked = sources.get(source.spec.links[link := table.require(link)])
        if linked is None or linked.spec.key is None:
            raise table.error(f"takes its time from {show(name)}, but that table has no file")
        with table.blame(link), linked.table.blame(linked.spec.key):
            keys = values.as_text(linked.table.column(linked.spec.key))
            rows = values.positions(values.as_text(table.column(link)), keys)
        cells = linked.table.column(other).take(pa.array(rows, mask=rows < 0))
        return cells, linked.spec.types.get(other)

    name = spec.time[0]
    if table.find(name):
        table.require_values([table.require(name)], "time")
    else:
        table.refuse(
            values.mask(_filled(column(name)[0]).is_null()), f"has no time in {show(name)}"
        )
    cells, kind = column(name)
    dated = table
    if len(spec.time) > 1:
        day, hour = values.as_text(cells), _filled(column(spec.time[1])[0])
        cells = pc.coalesce(pc.binary_join_element_wise(day, hour, pa.scalar(" ", day.type)), day)
    if len(spec.time) > 1 or not table.find(name):
        dated = Table(
            table.name, [name], [pa.chunked_array([cells])], table.delimiter, lines=table.lines
        )
    times, settled = read_times(dated, dated.require(name), kind)
    if settled and table.find(name):  # It is saved, as a later table may not show it.
        source.spec.types[name] = settled
    return times + spec.shift_seconds


def _filled(cells: pa.Array) -> pa.Array:
    return values.without(values.as_text(cells), values.MISSING)


def until_time(declaration: Declaration) -> int:
    """As a cell of a column of times would be read. Among steps, 2000 is no year."""
    text, specs = declaration.until, declaration.tables.values()
    steps = any(spec.types.get(name) == "number" for spec in specs for name in spec.time)
    try:
        table = Table("until", ["time"], [pa.chunked_array([[text]], values.TEXT)])
        return int(read_times(table, "time", "number" if steps else None)[0][0])
    except TableError:
        raise OptionError(f"until must be a time such as 2024-12-31, not {show(text)}") from None


def _check_one_scale(sources: dict[str, Source], until: int | None) -> None:
    """Refuses steps such as 1, 2, 3 beside dates, which would all seem to come after them."""
    sizes: dict[str, float] = {
        s.table.name: float(abs(s.time).max()) for s in sources.values() if s.time is not None
    }
    sizes |= {} if until is None else {option("until"): abs(until)}
    if sizes and min(sizes.values()) < _MAX_STEP and max(sizes.values()) > 10 * _MAX_STEP:
        steps, dates = (pick(sizes, key=sizes.__getitem__) for pick in (min, max))
        raise TableError(
            f"{steps} counts time in steps, but {dates} in dates; use one kind for all"
        )
