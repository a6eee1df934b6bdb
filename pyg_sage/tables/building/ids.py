"""Numbers the nodes of one table, from its key and from the columns that link to it."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.errors import ColumnError, show
from pyg_sage.tables.io.table import Table

_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_DAMAGED = r"^(\d\.\d+E\+\d\d|#REF!|#VALUE!|#NAME\?)$"


class IdColumn(NamedTuple):
    table: Table
    name: str
    optional: bool = False  #: Whether a row may have no id there.


@dataclass
class Numbering:
    """The nodes are the key's rows, and then, sorted, the ids that only links hold."""

    key: IdColumn | None
    links: list[IdColumn]
    text: pa.Array  #: Each node's id.
    listed: int  #: How many the key has.
    nodes: list[np.ndarray]  #: For each link, each row's node, or -1 where it has no id.
    reached: list[np.ndarray]  #: For each link, its distinct nodes.

    @classmethod
    def of(cls, key: IdColumn | None, links: list[IdColumn]) -> "Numbering":
        with ThreadPoolExecutor(2) as pool:
            encoded = list(pool.map(_distinct, links))
        known = pa.array([], values.TEXT) if key is None else _listed(key)
        distinct = [ids for ids, _ in encoded]
        _check_spelling(links, [*distinct, known])
        merged = pa.concat_arrays([known, *distinct]).dictionary_encode()
        extra = merged.dictionary[len(known) :]
        keys = pa.table({"length": pc.binary_length(extra), "text": extra})
        order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
        number = np.arange(len(merged.dictionary), dtype=np.int32)
        number[len(known) :][order] = number[len(known) :].copy()
        numbers = np.append(number, np.int32(-1))[merged.indices.fill_null(-1).to_numpy()]
        reached = np.split(numbers, np.cumsum([len(known), *map(len, distinct)]))[1:-1]
        nodes = [found[codes] for found, (_, codes) in zip(reached, encoded, strict=True)]
        text = pa.concat_arrays([known, extra.take(order)])
        return cls(key, links, text, len(known), nodes, [found[found >= 0] for found in reached])

    def ids(self) -> pa.Array:
        """As integers, if they were given as numbers and all of them can be."""
        origins = [c.table.chunks(c.name).type for c in ([self.key] if self.key else self.links)]
        if all(pa.types.is_integer(origin) or origin == pa.float64() for origin in origins):
            for integer in (pa.int64(), pa.uint64()):
                with suppress(pa.ArrowInvalid):
                    if (numbers := self.text.cast(integer)).cast(values.TEXT).equals(self.text):
                        return numbers
        return self.text

    def check_match(self, has_features: bool) -> None:
        """Refuses a key whose ids miss the links'. A table of labels alone may list just a few."""
        if self.key is None or not self.links:
            return
        known, extra = self.text[: self.listed], self.text[self.listed :]
        nodes, column = self.key.table, f"column {show(self.key.name)}"
        linked = np.zeros(len(self.text), bool)
        linked[np.concatenate(self.reached)] = True
        linked = linked[: self.listed]
        if _TOTALS.fullmatch(known[-1].as_py()) and not linked[-1]:
            raise nodes.error(
                f"the last row, with {show(known[-1])} in {column}, looks like a row of totals; "
                "remove it, or move it up if it is a node"
            )
        for table in {id(link.table): link.table for link in self.links}.values():
            own = [n for link, n in zip(self.links, self.nodes, strict=True) if link.table is table]
            unlisted = np.mean([(n >= self.listed).sum() / (n >= 0).sum().clip(1) for n in own])
            if unlisted > 0.5 and (has_features or linked.mean() < 0.5):
                example = self.text[int(max(n.max() for n in own))]
                raise table.error(
                    f"{unlisted:.0%} of the ids match no node, such as {show(example)}; the ids "
                    f"in {column} of {nodes.name} look like {show(known[0])}"
                )
        lonely = known.filter(~linked)
        twins = values.positions(_loose(extra), _loose(lonely)) if len(lonely) else np.empty(0)
        if (twins >= 0).any():
            node = self.listed + int((twins >= 0).argmax())
            link = next(
                c for c, found in zip(self.links, self.reached, strict=True) if node in found
            )
            twin = lonely[int(twins[twins >= 0][0])]
            raise link.table.error(
                f"has the id {show(self.text[node])}, which {column} of {nodes.name} spells "
                f"{show(twin)}; letter case and leading zeros must match"
            )


def _loose(ids: pa.Array) -> pa.Array:
    """Ids without what a spreadsheet or a person may change in them."""
    return pc.replace_substring_regex(pc.utf8_lower(values.as_names(ids)), r"^0+(\d+)$", r"\1")


def _distinct(ids: IdColumn) -> tuple[pa.Array, np.ndarray]:
    """A column's distinct ids as text, and each row's position among them."""
    table, name = ids.table, ids.name
    with table.blame(name):
        if pa.types.is_nested((column := table.chunks(name)).type):
            raise ColumnError(f"holds lists or records, not ids, such as {show(column[0])}")
        column = table.ids(name) if ids.optional else column
        encoded = column.dictionary_encode(null_encoding="encode")
        text = values.as_text(encoded.chunks[-1].dictionary)
        if values.is_text(column) and (damaged := values.matches(text, _DAMAGED)).any():
            raise ColumnError(
                f"has {values.first(text, damaged)}, which is what an export makes of a lost id; "
                "remove such rows, or export the ids as text"
            )
        if pa.types.is_floating(column.type) and (bad := values.matches(text, r"[^-\d]")).any():
            raise ColumnError(f"has {values.first(text, bad)}; ids must be text or exact integers")
    return text, np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])


def _check_spelling(links: list[IdColumn], columns: list[pa.Array]) -> None:
    """Refuses a column of `1.0`, `2.0`... beside one of `1`, `2`...: they would never meet."""
    samples = [ids[:1000].drop_null() for ids in columns]
    integers = any(len(ids) and values.matches(ids, r"^\d+$").all() for ids in samples)
    for link, ids in zip(links, samples, strict=False):
        if integers and len(ids) and values.matches(ids, r"^\d+\.0$").all():
            raise link.table.error(
                f"column {show(link.name)} has ids such as {show(ids[0])}, and other ids have no "
                "decimal point; write them all as integers"
            )


def _listed(key: IdColumn) -> pa.Array:
    ids, codes = _distinct(key)
    if len(ids) < len(codes):
        one, two = np.flatnonzero(codes == (np.bincount(codes) > 1).argmax())[:2].tolist()
        where = f"{show(ids[int(codes[one])])} in {key.table.where(one)} and {key.table.where(two)}"
        raise key.table.error(f"column {show(key.name)} has duplicate ids, such as {where}")
    return ids
