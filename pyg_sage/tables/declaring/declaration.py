"""What the user says about a graph's tables. Flags, TOML and saved models all come down to this."""

import re
from dataclasses import dataclass, field, fields, is_dataclass, replace
from types import UnionType
from typing import Any, Self, get_args, get_origin

from pyg_sage.tables.errors import TableError, show, show_all

TASKS = ("classification", "regression")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
_SHIFT = re.compile(r"([+-]?\d{1,12}) ?([smhd]?)")
_WORDS = {str: "text", bool: "true or false", list: "a list of text", dict: "a table of text"}


@dataclass
class FileSpec:
    """Where a table is, and how it is read."""

    file: object = None  #: A path or a table, as `read_table` checks.
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    #: A date, and perhaps a time of day. `raceId.date` is a column of the row that raceId links to.
    time: list[str] = field(default_factory=list)
    shift: str | None = None  #: Added to the time, as in "-1d".
    types: dict[str, str] = field(default_factory=dict)

    @property
    def time_types(self) -> dict[str, str]:
        return {column: self.types[column] for column in self.time if column in self.types}

    @property
    def shift_seconds(self) -> int:
        if (found := _SHIFT.fullmatch(self.shift or "0")) is None:
            raise TableError(f'shift must be such as "-1d", "6h" or "30s", not {show(self.shift)}')
        return int(found[1]) * _SECONDS[found[2]]


@dataclass
class TableSpec(FileSpec):
    """A table of nodes or of edges. Without a file, its nodes are the ids that links to it hold."""

    key: str | None = None
    links: dict[str, str] = field(default_factory=dict)  #: The table that each column refers to.
    weight: str | None = None
    directed: bool = False
    features: list[str] | None = None  #: None for all that are usable.
    skip: list[str] = field(default_factory=list)

    @property
    def holds_edges(self) -> bool:
        return self.key is None and len(self.links) == 2


@dataclass
class TargetSpec(FileSpec):
    """What to learn: a label of a table's rows, in it or in `file`; without one, its edges."""

    table: str | None = None
    key: str | None = None  #: The column of ids in `file`, if it is not called as in the table.
    label: str | None = None
    split: str | None = None
    task: str | None = None
    metric: str | None = None


@dataclass
class Declaration:
    """A graph's tables. It names every key and link, and leaves only column types to a guess."""

    tables: dict[str, TableSpec]
    target: TargetSpec = field(default_factory=TargetSpec)
    until: str | None = None  #: Rows dated after this are dropped.
    skip_bad_rows: bool = False
    text_model: str | None = None

    @property
    def files(self) -> list[object]:
        return [spec.file for spec in (*self.tables.values(), self.target)]

    @property
    def timed(self) -> bool:
        return any(spec.time for spec in self.tables.values())

    @property
    def subject(self) -> str:
        """The name of the table that is learnt."""
        if self.target.table is not None:
            return self.target.table
        edges = [name for name, spec in self.tables.items() if spec.holds_edges]
        if len(edges) != 1 or self.target.label is not None:
            raise TableError(f"[target] needs a table, one of {show_all(self.tables)}")
        return edges[0]

    @property
    def ends(self) -> list[str]:
        """The node tables of what is learnt: one for nodes, and two for edges."""
        spec = self.tables[self.subject]
        return list(spec.links.values()) if spec.holds_edges else [self.subject]

    def without_files(self) -> Self:
        tables = {name: replace(spec, file=None) for name, spec in self.tables.items()}
        return replace(self, tables=tables, target=replace(self.target, file=None))

    def to_dict(self) -> dict[str, Any]:
        """As TOML holds it: without what is at its default."""
        tables = {name: _changed(spec) for name, spec in self.tables.items()}
        return _changed(self.without_files()) | {"tables": tables, "target": _changed(self.target)}

    @classmethod
    def from_dict(cls, given: dict[str, Any]) -> Self:
        """Checks each name and type; `check` looks at how the parts fit together."""
        tables = given.get("tables")
        if not isinstance(tables, dict) or not tables:
            raise TableError("no table is declared; each needs a section such as [tables.orders]")
        parts = {
            "tables": {n: _parse(TableSpec, spec, f"[tables.{n}]") for n, spec in tables.items()},
            "target": _parse(TargetSpec, given.get("target", {}), "[target]"),
        }
        if (until := given.get("until")) is not None:  # TOML has dates of its own.
            parts["until"] = str(until)
        return _parse(cls, given | parts, "the top of the file")

    def check(self) -> None:
        """Refuses a declaration that makes no graph, or of which a part would be ignored."""
        self.check_tables()
        if cause := self._target_fault():
            raise TableError(f"[target] {cause}")

    def check_tables(self) -> None:
        """The part of `check` that serving needs."""
        for name, spec in self.tables.items():
            if cause := self._table_fault(name, spec):
                raise TableError(f"[tables.{name}] {cause}")
        if not any(spec.links for spec in self.tables.values()):
            raise TableError('no table has links, such as links = { userId = "users" }')
        if self.until is not None and not self.timed:
            raise TableError("until drops rows by their time, but no table has one")

    def _table_fault(self, name: str, spec: TableSpec) -> str | None:
        linked = any(name in other.links.values() for other in self.tables.values())
        if not re.fullmatch(r"[^\W_]+([_-][^\W_]+)*", name):
            return "needs a name of letters and digits, with single _ or - between them"
        if spec.file is None and (_changed(spec) or not linked):
            return "needs a file"
        if spec.file is not None and spec.key is None and linked:
            return "needs a key, as another table links to it"
        if unknown := [table for table in spec.links.values() if table not in self.tables]:
            return f"links to {show(unknown[0])}, which is not among {show_all(self.tables)}"
        if not spec.holds_edges and (spec.weight is not None or spec.directed):
            return "can have a weight or be directed only as edges, with two links and no key"
        if spec.directed and len(set(spec.links.values())) > 1:
            return "cannot be directed: between two tables, messages pass both ways"
        return _time_fault(spec)

    def _target_fault(self) -> str | None:
        target = self.target
        if target.table is not None and target.table not in self.tables:
            return f"has the table {show(target.table)}, which is not among {show_all(self.tables)}"
        if target.task not in (None, *TASKS):
            return f"has the task {show(target.task)}, which is not among {show_all(TASKS)}"
        if target.time and not self.timed:
            return "has a time, but no table has one to compare it with"
        spec, given = self.tables[self.subject], set(_changed(target))
        if target.label is None:
            if not spec.holds_edges or given - {"table", "metric"}:
                return "needs a label"
        elif target.file is None:
            if extra := given & {"key", "header", "delimiter", "encoding", "types"}:
                return f"has {show_all(sorted(extra))}, but no file"
            if spec.holds_edges and target.time:
                return "takes no time without a file: an edge is predicted at its own"
            if spec.file is None:
                return f"needs a file of labels, as [tables.{self.subject}] has no file"
        elif spec.holds_edges and target.key is not None:
            return "takes no key for edges: its file has the columns that their links name"
        elif not spec.holds_edges and not (target.key or spec.key):
            return "needs a key, the column of ids in its file"
        return _time_fault(target)


def _time_fault(spec: FileSpec) -> str | None:
    if len(spec.time) > 2:
        return "takes one column as its time, or two for a date and a time of day"
    return "has a shift, but no time" if spec.shift_seconds and not spec.time else None


def _changed(spec: Any) -> dict[str, Any]:
    """The fields that are not at their default."""
    blank = Declaration({}) if isinstance(spec, Declaration) else type(spec)()
    return {
        name: value
        for name, value in vars(spec).items()
        if value is not None and (name == "file" or value != getattr(blank, name))
    }


def _parse[Spec: FileSpec | Declaration](kind: type[Spec], given: Any, where: str) -> Spec:
    if not isinstance(given, dict):
        raise TableError(f"{where} must be a section, not {show(given)}")
    types, given = {entry.name: entry.type for entry in fields(kind)}, dict(given)
    for name, value in given.items():
        if name not in types:
            raise TableError(f"{where} has {show(name)}; it takes {show_all(types, 20)}")
        if name in ("time", "features", "skip") and isinstance(value, str):
            given[name] = [value]
        elif not has_type(value, types[name]):
            plain: Any = next(iter(get_args(types[name] | None)))  # type: ignore[operator]
            wanted = _WORDS[get_origin(plain) or plain]
            raise TableError(f"{name} in {where} must be {wanted}, not {show(value)}")
        elif name == "types":  # Reading adds to them.
            given[name] = dict(value)
    return kind(**given)


def has_type(value: Any, kind: Any) -> bool:
    """Whether a value fits an annotation, down to a dataclass's fields and a list's items."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return any(has_type(value, part) for part in parts)
    if kind is bool:  # A flag that was given as 1 was saved so.
        return value in (0, 1)
    if kind is object:
        return True
    if not isinstance(value, origin or kind):
        return False
    if is_dataclass(value):
        return all(has_type(getattr(value, entry.name), entry.type) for entry in fields(value))
    items = value.values() if origin is dict else value
    return origin is None or all(has_type(item, parts[-1]) for item in items)
