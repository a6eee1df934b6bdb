"""From what the user passed, flags or TOML, to a checked declaration."""

from dataclasses import replace

from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.declaring import shorthand
from pyg_sage.tables.declaring.declaration import Declaration, FileSpec, TargetSpec
from pyg_sage.tables.declaring.shorthand import Opened
from pyg_sage.tables.declaring.toml import read_declaration
from pyg_sage.tables.errors import OptionError, TableError, option, show, show_all
from pyg_sage.tables.options import Flags

#: The flags that may stand beside a TOML file, and overrule it.
_OF_THE_GRAPH, _OF_THE_TARGET = ("until", "skip_bad_rows", "text_model"), ("task", "metric")


def for_training(flags: Flags, earlier: Schema | None = None) -> Opened:
    """`earlier` is the schema of a model that training goes on from."""
    if flags.graph is None and earlier is not None and flags.two_sided is None:
        flags = replace(flags, two_sided=shorthand.SIDES[0] in earlier.declaration.tables)
    opened = shorthand.declare(flags) if flags.graph is None else _from_toml(flags)
    declaration = _overruled(opened.declaration, flags)
    declaration.check()
    if earlier is not None:
        _conform(declaration, earlier)
        _check_same_task(declaration, earlier)
    return opened


def for_serving(flags: Flags, schema: Schema) -> Opened:
    """The tables that a model is applied to, and any `rows` that are asked about."""
    saved = schema.declaration
    if flags.graph is None:
        used = [*(encoding.column for encoding in schema.features), saved.target.label]
        opened = shorthand.redeclare(flags, saved, schema.guessed, list(filter(None, used)))
    else:
        opened = _from_toml(flags)
    declaration, label = _overruled(opened.declaration, flags), saved.target.label
    _conform(declaration, schema)
    target = declaration.target
    if target.table not in (None, saved.subject):  # It declares another task.
        target = TargetSpec()
    if not target.time and (flags.rows is not None or target.file is not None):
        target = replace(target, time=saved.target.time)
    target = replace(target, key=target.key or saved.target.key)
    target.shift = target.shift or saved.target.shift
    _inherit_time_type(target, saved.target)
    if flags.rows is not None:
        delimiter = flags.delimiter if len(saved.ends) == 2 else None  # Ids alone have none.
        target = replace(target, file=flags.rows, header=None, delimiter=delimiter)
        target.encoding = flags.encoding or target.encoding
    declaration.target = replace(target, table=saved.subject, label=label)
    declaration.check_tables()
    return opened._replace(asking=True)


def _inherit_time_type(spec: FileSpec, before: FileSpec) -> None:
    """So that 03/04 is the same day as in training, whatever the column is called now."""
    for column, old in zip(spec.time, before.time, strict=False):
        if old in before.types:
            spec.types.setdefault(column, before.types[old])


def _from_toml(flags: Flags) -> Opened:
    allowed = ("graph", "rows", *_OF_THE_GRAPH, *_OF_THE_TARGET)
    if others := [name for name in flags.given() if name not in allowed]:
        raise OptionError(
            f"{option('graph')} declares the tables and their columns; drop {option(others[0])}"
        )
    return Opened(read_declaration(flags.graph), {})


def _overruled(declaration: Declaration, flags: Flags) -> Declaration:
    for part, names in (declaration, _OF_THE_GRAPH), (declaration.target, _OF_THE_TARGET):
        for name in set(names) & set(flags.given()):
            setattr(part, name, getattr(flags, name))
    return declaration


def _conform(declaration: Declaration, schema: Schema) -> None:
    """Refuses tables that make another kind of graph than the model's; gives them its order."""
    saved = schema.declaration.tables
    if set(declaration.tables) != set(saved):
        found = show_all(declaration.tables)
        raise TableError(f"the model was trained on the tables {show_all(saved)}, not {found}")
    declaration.tables = {name: declaration.tables[name] for name in saved}
    for name, spec in declaration.tables.items():
        before, needed = saved[name], [e.column for e in schema.encodings.get(name, ())]
        if spec.file is None and (columns := needed + before.time):
            flag = dict(zip(shorthand.SIDES, ("source_nodes", "target_nodes"), strict=True))
            how = option(flag.get(name, "nodes")) if name in (shorthand.NODES, *flag) else "file"
            raise TableError(f"column {show(columns[0])} needs the table {show(name)}; pass {how}")
        _inherit_time_type(spec, before)
        renamed = spec.holds_edges and [*spec.links.values()] == [*before.links.values()]
        if spec.links == before.links:
            spec.links = before.links
        for part, same in [
            ("links", spec.links == before.links or renamed),
            ("key", spec.holds_edges == before.holds_edges),
            ("time", bool(spec.time) == bool(before.time)),
            ("shift", spec.shift_seconds == before.shift_seconds),
            ("weight", (spec.weight is None) == (before.weight is None)),
            ("directed", spec.directed == before.directed),
        ]:
            if not same:
                value = getattr(before, part) or None
                raise TableError(f"the model was trained with {part} = {value} for {show(name)}")


def _check_same_task(declaration: Declaration, earlier: Schema) -> None:
    """A model that goes on learning keeps its inputs and its outputs."""
    saved, target = earlier.declaration, earlier.declaration.target
    if declaration.subject != saved.subject or bool(declaration.target.label) != bool(target.label):
        what = f"column {show(target.label)}" if target.label else "the links"
        raise TableError(f"the earlier model learnt {what} of {show(saved.subject)}; so must this")
    if declaration.target.task not in (None, target.task) and target.task is not None:
        raise TableError(f"the earlier model's task is {target.task}; so must this one's be")
    for name, spec in declaration.tables.items():
        before, used = saved.tables[name], {e.column for e in earlier.encodings.get(name, ())}
        types = {column: kind for column, kind in spec.types.items() if column not in spec.time}
        for part, same in [
            (
                "features",
                spec.features in (None, before.features) or set(spec.features or ()) == used,
            ),
            ("skipped columns", used.isdisjoint(spec.skip)),
            ("types", types.items() <= before.types.items()),
        ]:
            if not same:
                raise TableError(f"the earlier model fixes the {part} of {show(name)}")
