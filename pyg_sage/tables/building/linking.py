"""Finds the node that each link of each row refers to."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pyg_sage.tables.building.ids import IdColumn, Numbering
from pyg_sage.tables.building.sources import ROWS, Source, read_sources, until_time
from pyg_sage.tables.declaring.declaration import Declaration
from pyg_sage.tables.declaring.shorthand import Opened
from pyg_sage.tables.errors import show
from pyg_sage.tables.io.table import Table


@dataclass
class Linked:
    """A declaration's tables, with their nodes numbered."""

    declaration: Declaration
    sources: dict[str, Source]
    numberings: dict[str, Numbering]  #: For each table of nodes.
    ends: dict[str, list[np.ndarray]]  #: For each link of a table, each row's node, or -1.

    def size(self, name: str) -> int:
        """A table with times has no node but its rows, as no other would have a time."""
        source = self.sources.get(name)
        if source is not None and (source.time is not None or source.spec.key is None):
            return len(source.table)
        return len(self.numberings[name].text)

    def ids(self, name: str) -> pa.Array:
        """Rows without a key go by their number, from 1."""
        if name in self.sources and self.sources[name].spec.key is None:
            return self.sources[name].row_numbers()
        return self.numberings[name].ids()[: self.size(name)]

    def times(self, name: str) -> np.ndarray | None:
        """Each row's time. An edge without one is as old as the later of its ends."""
        source = self.sources[name]
        if source.time is not None or not source.spec.holds_edges:
            return source.time
        ends = zip(map(self.sources.get, source.spec.links.values()), self.ends[name], strict=True)
        times = [end.time[nodes] for end, nodes in ends if end and end.time is not None]
        return np.max(times, 0) if times else None

    def latest(self) -> int | None:
        """The time up to which the tables are known."""
        if self.declaration.until is not None:
            return until_time(self.declaration)
        times = [source.time for name, source in self.sources.items() if name != ROWS]
        return max((int(time.max()) for time in times if time is not None), default=None)


def link(opened: Opened) -> Linked:
    """Reads the tables. A link to a row that a table with times lacks is dropped, and noted."""
    declaration = opened.declaration
    sources = read_sources(opened)
    linked = Linked(declaration, sources, {}, {name: [] for name in (*declaration.tables, ROWS)})
    found: dict[tuple[str, str], np.ndarray] = {}
    for name in (name for name, spec in declaration.tables.items() if not spec.holds_edges):
        links = {
            (owner, column): IdColumn(source.table, column, not _needs_its_links(owner, source))
            for owner, source in sources.items()
            for column, other in source.spec.links.items()
            if other == name
        }
        own = sources.get(name)
        key = IdColumn(own.table, own.spec.key) if own and own.spec.key else None
        if own and key is None and links:  # The target's file names its rows by their numbers.
            key = IdColumn(
                Table(own.table.name, ["row"], [pa.chunked_array([own.row_numbers()])]), "row"
            )
        linked.numberings[name] = numbering = Numbering.of(key, list(links.values()))
        found |= dict(zip(links, numbering.nodes, strict=True))
    for name, source in sources.items():
        for column, other in source.spec.links.items():
            nodes = found[name, column]
            if (absent := nodes >= linked.size(other)).any():
                example = linked.numberings[other].text[int(nodes[absent.argmax()])]
                source.table.note(
                    f"dropped {absent.sum():,} links in column {show(column)} to ids such as "
                    f"{show(example)}, which have no row in {sources[other].table.name}"
                )
                nodes = np.where(absent, -1, nodes)
            linked.ends[name].append(nodes)
        if _needs_its_links(name, source) and min(nodes.min() for nodes in linked.ends[name]) < 0:
            source.keep(whole := np.min(linked.ends[name], 0) >= 0)
            linked.ends[name] = [nodes[whole] for nodes in linked.ends[name]]
    return linked


def _needs_its_links(name: str, source: Source) -> bool:
    return name == ROWS or source.spec.holds_edges
