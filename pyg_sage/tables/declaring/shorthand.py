"""Turns flags into a declaration: an edge list between one table of nodes, or two."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from pyg_sage.tables.declaring.declaration import TASKS, Declaration, TableSpec, TargetSpec
from pyg_sage.tables.declaring.guesses import choose_ends, choose_key
from pyg_sage.tables.declaring.sides import has_two_sides
from pyg_sage.tables.errors import OptionError, TableError, option, show, show_all
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table
from pyg_sage.tables.io.table import Table
from pyg_sage.tables.options import Flags

EDGES, NODES, SIDES = "edges", "nodes", ("sources", "targets")


class Opened(NamedTuple):
    """A declaration, and those of its tables that had to be read to make it."""

    declaration: Declaration
    tables: dict[str, Table]
    asking: bool = False  #: Whether the target's file holds rows to predict, and not labels.


def declare(flags: Flags) -> Opened:
    """For training. Each column that a flag names is looked for in the tables that may have it."""
    if flags.task not in (None, *TASKS):
        raise OptionError(f"{option('task')} must be {' or '.join(TASKS)}, not {show(flags.task)}")
    for name in ("task", "split"):
        if getattr(flags, name) is not None and flags.label is None:
            raise OptionError(f"{option(name)} needs {option('label')}")
    listed = [part for name in flags.features or () for part in (name, *name.split(","))]
    edges, nodes = _read(flags, [flags.id, flags.label, flags.node_time, *listed])
    named = [flags.weight, flags.time, *(flags.edge_features or ())]
    if not any(table.find(flags.label or "") for table in nodes.values()):
        named += [flags.label, flags.split]
    ends = choose_ends(edges, flags.source, flags.target, _found(edges, named))
    if flags.skip_bad_rows:  # They would hide that the other ids are numbers.
        edges.require_values(ends)
    nodes, names = _sides(flags, edges, ends, nodes)
    if flags.directed and names == SIDES:
        raise OptionError(f"messages pass both ways between two sides; drop {option('directed')}")
    specs, tables = _specs(flags, edges, ends, nodes, names), {**nodes, EDGES: edges}
    specs[EDGES].features = [edges.require(n) for n in _split(flags.edge_features, [edges])]
    _spread(flags, specs, nodes, edges)
    target = TargetSpec(task=flags.task, metric=flags.metric, split=flags.split)
    if flags.label is not None:
        holders = _holders(flags.label, nodes, edges)
        if len(holders) > 1:
            raise OptionError(f"both node tables have a column {show(flags.label)}; rename one")
        target.table, target.label = holders[0], tables[holders[0]].require(flags.label)
    if flags.until is not None and not any(spec.time for spec in specs.values()):
        raise OptionError(f"{option('until')} needs {option('time')}")
    return Opened(Declaration(specs, target), tables)


def redeclare(flags: Flags, saved: Declaration, guessed: list[str], used: list[str]) -> Opened:
    """For serving: as in training, but for the files and the columns that have new names.

    Args:
        guessed: The flags that training left to a guess. If that column is gone, it guesses again.
        used: The columns of the features and the label.
    """
    if EDGES not in saved.tables or set(saved.tables) - {EDGES, NODES, *SIDES}:
        raise OptionError(f"the model was trained on several tables; pass {option('graph')}")
    known = saved.tables[EDGES]
    names, sides = tuple(known.links.values()), [saved.tables[n] for n in known.links.values()]
    for name, had in [
        ("weight", known.weight),
        ("time", saved.timed),
        ("node_time", any(spec.time for spec in sides)),
        *((name, names == SIDES) for name in ("source_nodes", "target_nodes")),
    ]:
        if getattr(flags, name) is not None and not had:
            raise TableError(f"the model was trained without {option(name)}, so it cannot use one")
    flags = replace(flags, weight=flags.weight or known.weight)
    keys = [spec.key for spec in sides]
    edges, nodes = _read(flags, [flags.id, *keys, *used], [*known.links, *known.time])
    if names == SIDES and NODES in nodes:
        if sum(map(bool, keys)) != 1 or len(nodes) > 1:
            raise _which_side()
        nodes = {SIDES[keys[0] is None]: nodes[NODES]}

    def same(table: Table, role: str, column: str | None) -> str | None:
        gone = column is None or (role in guessed and not table.find(column, False))
        return getattr(flags, role) or (None if gone else column)

    given = [same(edges, *pair) for pair in zip(("source", "target"), known.links, strict=True)]
    if None in given and not (flags.source or flags.target) and {"source", "target"} <= {*guessed}:
        given = [None, None]
    ends = choose_ends(edges, given[0], given[1], _found(edges, [flags.weight, *known.time]))
    chosen = {name: same(table, "id", saved.tables[name].key) for name, table in nodes.items()}
    specs = _specs(replace(flags, directed=known.directed), edges, ends, nodes, names, chosen)
    for name, table in nodes.items():
        if specs[name].key in _found(table, used, by_position=False):
            key = show(flags.id or saved.tables[name].key)
            raise table.error(f"has no column {key} of ids; name it with {option('id')}")
    for name in (*nodes, EDGES):
        renamed = flags.time if name == EDGES else flags.node_time or flags.time
        before = saved.tables[name]
        specs[name].time = [renamed] if renamed and before.time else before.time
        specs[name].shift = before.shift
    return Opened(Declaration(specs, TargetSpec(table=saved.subject)), {**nodes, EDGES: edges})


def _read(
    flags: Flags, node_columns: list[str | None], edge_columns: Iterable[str] = ()
) -> tuple[Table, dict[str, Table]]:
    if flags.edges is None:
        raise OptionError(f"pass {option('edges')} or {option('graph')}")
    shared = Hints(
        1, delimiter=flags.delimiter, encoding=flags.encoding, skip_bad_rows=flags.skip_bad_rows
    )
    hints = shared._replace(
        wanted=node_columns, header=flags.node_header, assume_header=bool(flags.header)
    )
    nodes = {
        name: read_table(file, hints._replace(name=f"the {name[:-1]} table"))
        for name, file in _node_files(flags).items()
        if file is not None
    }
    if flags.node_header is not None and not nodes:
        raise OptionError(f"{option('node_header')} needs a node table")
    wanted = [flags.source, flags.target, flags.weight, flags.time, *(flags.edge_features or ())]
    wanted += [*edge_columns, None if nodes else flags.label]
    hints = shared._replace(num_ids=2, wanted=wanted, header=flags.header)
    return read_table(flags.edges, hints), nodes


def _node_files(flags: Flags) -> dict[str, object]:
    return {NODES: flags.nodes, SIDES[0]: flags.source_nodes, SIDES[1]: flags.target_nodes}


def _sides(
    flags: Flags, edges: Table, ends: tuple[str, str], nodes: dict[str, Table]
) -> tuple[dict[str, Table], tuple[str, ...]]:
    """The node tables by their final names, and the name of each end's."""
    two_sided = flags.two_sided
    if set(nodes) & set(SIDES):
        if two_sided is False or NODES in nodes:
            raise _which_side()
        return nodes, SIDES
    # A table such as movies.csv has the column of just one end.
    fits = [bool(NODES in nodes and nodes[NODES].find(end, False)) for end in ends]
    one_side = sum(fits) == 1 and not ends[fits[1]].startswith("column")
    if two_sided is None and (two_sided := has_two_sides(edges, ends, bool(nodes) > one_side)):
        edges.note(
            f"took {show(ends[0])} and {show(ends[1])} for two sides; with "
            f"{option('two_sided', False)}, equal ids would be one node"
        )
    if not two_sided:
        return nodes, (NODES, NODES)
    if nodes and not one_side:
        raise _which_side()
    return ({SIDES[fits[1]]: nodes[NODES]} if nodes else {}), SIDES


def _which_side() -> OptionError:
    return OptionError(
        f"a graph of two sides takes {option('source_nodes')} and {option('target_nodes')}, and "
        f"any other takes {option('nodes')}"
    )


def _specs(
    flags: Flags,
    edges: Table,
    ends: tuple[str, str],
    nodes: dict[str, Table],
    names: tuple[str, ...],
    keys: dict[str, str | None] | None = None,
) -> dict[str, TableSpec]:
    """The tables' files, keys and links."""
    shared = TableSpec(delimiter=flags.delimiter, encoding=flags.encoding)
    specs, links = {name: TableSpec() for name in names}, dict(zip(ends, names, strict=True))
    if keys is None:
        keys = dict.fromkeys(_holders(flags.id, nodes) if flags.id else (), flags.id)
    for name, table in nodes.items():
        own = [end for end in ends if links[end] == name]
        key = table.require(keys.get(name) or choose_key(table, edges, own))
        file = _node_files(flags)[name]
        file = flags.nodes if file is None else file
        specs[name] = replace(shared, file=file, key=key, header=flags.node_header)
    weight = None if flags.weight is None else edges.require(flags.weight)
    specs[EDGES] = replace(shared, file=flags.edges, links=links, header=flags.header)
    specs[EDGES].weight, specs[EDGES].directed = weight, bool(flags.directed)
    return specs


def _spread(
    flags: Flags, specs: dict[str, TableSpec], nodes: dict[str, Table], edges: Table
) -> None:
    """Gives each table those of the times, features and types that name a column of its own."""
    if flags.time is not None:
        specs[EDGES].time = _found(edges, [flags.time])
        for name, table in nodes.items() if flags.node_time is None else ():
            specs[name].time = _found(table, [flags.time], by_position=not specs[EDGES].time)
        if not any(spec.time for spec in specs.values()):
            edges.require(flags.time)
    for name in () if flags.node_time is None else _holders(flags.node_time, nodes):
        specs[name].time = _found(nodes[name], [flags.node_time])
    asked, skipped = (_split(given, nodes.values()) for given in (flags.features, flags.skip))
    for column in (*asked, *skipped):
        _holders(column, nodes)
    for name, table in nodes.items():
        specs[name].features = None if flags.features is None else _found(table, asked)
        specs[name].skip = _found(table, skipped)
    tables = {**nodes, EDGES: edges}
    for column, kind in (flags.types or {}).items():
        holders = _holders(column, nodes, edges)
        spec = specs[EDGES]
        if edges.find(column) in (*spec.time, *(spec.features or ())):
            holders.append(EDGES)
        elif holders == [EDGES] and column != flags.label:
            raise OptionError(f"{show(column)} has a type, but is not in {option('edge_features')}")
        for name in holders:
            specs[name].types = specs[name].types | {tables[name].require(column): kind}


def _holders(column: str, nodes: dict[str, Table], edges: Table | None = None) -> list[str]:
    """The names of the node tables that have a column, or else that of the edges."""
    if found := [name for name, table in nodes.items() if table.find(column)]:
        return found
    if edges is not None and edges.find(column):
        return [EDGES]
    if not nodes:
        other = "" if edges is None else f" is not among {show_all(edges.names)}, so it"
        raise TableError(
            f"column {show(column)}{other} needs a node table; pass one with {option('nodes')}"
        )
    return [next(iter(nodes.values())).require(column)]


def _found(table: Table, columns: Iterable[str | None], by_position: bool = True) -> list[str]:
    return [name for column in columns if column and (name := table.find(column, by_position))]


def _split(columns: Iterable[str] | None, tables: Iterable[Table]) -> list[str]:
    """`a,b` is two columns, unless one is called so."""
    whole = [name for name in columns or () if any(table.find(name) for table in tables)]
    return [part for n in columns or () for part in ([n] if n in whole else n.split(","))]
