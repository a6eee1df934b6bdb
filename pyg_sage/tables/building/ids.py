"""Numbers the nodes, from the ids in an edge list and a node table."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.errors import ColumnError, show
from pyg_sage.tables.io.layout import names_ids
from pyg_sage.tables.io.table import Table

_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_DAMAGED = r"^(\d\.\d+E\+\d\d|#N/A|#REF!|#VALUE!|#NAME\?|\\N)$"
_USERS = r"(?i)(user|customer|client|buyer|shopper|student)[ _]?(id)?"
_ITEMS = r"(?i)(item|product|order|movie|film|book|song|track|game|course|sku)[ _]?(id)?"


def choose_id(nodes: Table, id: str | None, edges: Table, ends: tuple[str, str]) -> str:
    """The id column: the first or, if the edges fit it better, `id` or the one after an index."""
    if id is not None:
        return nodes.require(id)
    first, named = nodes.names[0], nodes.find("id")
    after = next((n for n in nodes.names if n not in nodes.unnamed and n != "index"), None)
    order = [first, named] if after == first else [named, after, first]
    choices = [name for name in dict.fromkeys(order) if name]
    if len(choices) == 1:
        return first
    linked = dict.fromkeys(choices, 0)
    for name in choices:
        with suppress(ColumnError):
            ids = values.as_text(nodes.column(name)[:1000]).drop_null()
            found = [values.positions(values.as_text(edges.chunks(end)), ids) for end in ends]
            linked[name] = int(np.count_nonzero(np.bincount(np.concatenate(found) + 1)[1:]))
    fit = [name for name in choices if 2 * linked[name] >= max(linked.values())]
    return next((n for n in fit if names_ids([n], 1) or values.all_differ(nodes.column(n))), fit[0])


def number_nodes(
    edges: Table, nodes: Table | None, schema: Schema
) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
    """The ids (the node table's, then the others sorted), the edges' two ends, and the sides."""
    ends = schema.source, schema.target
    with ThreadPoolExecutor(2) as pool:
        source, target = pool.map(lambda name: _distinct(edges, name), ends)
    known = _listed(nodes, schema.id) if nodes and schema.id else pa.array([], values.TEXT)
    _check_spelling(edges, ends, [source.dictionary, target.dictionary, known])

    merged = pa.concat_arrays([known, source.dictionary, target.dictionary]).dictionary_encode()
    extra = merged.dictionary[len(known) :]
    keys = pa.table({"length": pc.binary_length(extra), "text": extra})
    order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
    number = np.arange(len(merged.dictionary), dtype=np.int32)
    number[len(known) :][order] = number[len(known) :].copy()
    numbers = np.split(number[merged.indices.to_numpy()[len(known) :]], [len(source.dictionary)])
    pairs = numbers[0][source.indices.to_numpy()], numbers[1][target.indices.to_numpy()]
    ids = pa.concat_arrays([known, extra.take(order)])

    sides = np.zeros(len(ids), np.int8)
    sides[numbers[0]] = 1
    sides[numbers[1]] |= 2
    two_kinds = all(any(re.fullmatch(kind, end) for end in ends) for kind in (_USERS, _ITEMS))
    if two_kinds and (sides == 3).any():
        raise edges.error(
            f"columns {show(ends[0])} and {show(ends[1])} share ids, such as "
            f"{values.first(ids, sides == 3)}, which would be one node; put a prefix before the "
            "ids of one, or rename the columns if they do hold the same nodes"
        )
    if nodes is not None:
        _check_match(edges, nodes, schema, ids, pairs, linked=sides[: len(known)] > 0)
    origins = [nodes.chunks(schema.id)] if nodes and schema.id else list(map(edges.chunks, ends))
    return _as_given(ids, [origin.type for origin in origins]), *pairs, sides


def _check_match(
    edges: Table, nodes: Table, schema: Schema, ids: pa.Array, pairs: tuple, linked: np.ndarray
) -> None:
    """Refuses a node table whose ids miss the edges'. One of labels alone may list just a few."""
    known, extra = ids[: len(nodes)], ids[len(nodes) :]
    column = f"column {show(schema.id)}"
    if _TOTALS.fullmatch(known[-1].as_py()) and not linked[-1]:
        raise nodes.error(
            f"the last row, with {show(known[-1])} in {column}, looks like a row of totals; "
            "remove it, or move it up if it is a node"
        )
    unlisted = [(end >= len(known)).mean() for end in pairs]
    if np.mean(unlisted) > 0.5 and (schema.features or linked.mean() < 0.5):
        example = ids[int(pairs[np.argmax(unlisted)].max())]
        raise edges.error(
            f"{np.mean(unlisted):.0%} of the ids match no node, such as {show(example)}; the ids "
            f"in {column} of {nodes.name} look like {show(known[0])}"
        )
    lonely = known.filter(~linked)
    twins = values.positions(_loose(extra), _loose(lonely)) if len(lonely) else np.empty(0)
    if (twins >= 0).any():
        raise edges.error(
            f"has the id {values.first(extra, twins >= 0)}, which {column} of {nodes.name} spells "
            f"{show(lonely[int(twins[twins >= 0][0])])}; letter case and leading zeros must match"
        )


def _loose(ids: pa.Array) -> pa.Array:
    """Ids without what a spreadsheet or a person may change in them."""
    return pc.replace_substring_regex(pc.utf8_lower(values.as_names(ids)), r"^0+(\d+)$", r"\1")


def _distinct(table: Table, name: str) -> pa.DictionaryArray:
    """A column of ids as its distinct values in text, and each row's position among them."""
    column = table.chunks(name)
    with table.blame(name):
        if pa.types.is_nested(column.type):
            raise ColumnError(f"holds lists or records, not ids, such as {show(column[0])}")
        encoded = column.dictionary_encode(null_encoding="encode")
        distinct = encoded.chunks[-1].dictionary
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
        text = values.as_text(distinct)
        if text.null_count:
            row = int(values.mask(text.is_null())[codes].argmax())
            cells = ", ".join(str(other[row].as_py() or "") for other in table.columns[:6])
            raise ColumnError(f"has no id in row {row + 1:,} of the data: {show(cells)}")
        real = values.without(text, values.MISSING)
        if real.null_count and len(real) > 5 and values.matches(real.drop_null(), r"^\d+$").all():
            example = values.first(text, values.mask(real.is_null()))
            raise ColumnError(f"has {example} among numeric ids; remove the rows without an id")
        if values.is_text(column) and (damaged := values.matches(text, _DAMAGED)).any():
            raise ColumnError(
                f"has {values.first(text, damaged)}, which is what an export makes of a lost id; "
                "remove such rows, or export the ids as text"
            )
        if pa.types.is_floating(column.type) and (bad := ~values.matches(text, r"^-?\d+$")).any():
            raise ColumnError(f"has {values.first(text, bad)}; ids must be text or exact integers")
    return pa.DictionaryArray.from_arrays(codes, text)


def _check_spelling(edges: Table, ends: tuple[str, str], columns: list[pa.Array]) -> None:
    """Refuses a column of `1.0`, `2.0`... beside one of `1`, `2`...: they would never meet."""
    integers = any(len(ids) and values.matches(ids[:1000], r"^\d+$").all() for ids in columns)
    for name, ids in zip(ends, columns, strict=False):
        if integers and values.matches(ids[:1000], r"^\d+\.0$").all():
            raise edges.error(
                f"column {show(name)} has ids such as {show(ids[0])}, and other ids have no "
                "decimal point; write them all as integers"
            )


def _listed(nodes: Table, id: str) -> pa.Array:
    ids = _distinct(nodes, id)
    if len(ids.dictionary) < len(ids):
        codes = ids.indices.to_numpy()
        one, two = np.flatnonzero(codes == (np.bincount(codes) > 1).argmax())[:2].tolist()
        where = f"{show(ids[one])} in rows {one + 1:,} and {two + 1:,} of the data"
        raise nodes.error(f"column {show(id)} has duplicate ids, such as {where}")
    return ids.dictionary


def _as_given(ids: pa.Array, origins: list[pa.DataType]) -> pa.Array:
    """`ids` as integers, if they were given as numbers and all of them can be."""
    if all(pa.types.is_integer(origin) or origin == pa.float64() for origin in origins):
        for integer in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                if (numbers := ids.cast(integer)).cast(values.TEXT).equals(ids):
                    return numbers
    return ids
