"""Numbers the nodes, from the ids in an edge list and a node table."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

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
_PEOPLE = re.compile(r"(user|customer|client|buyer|shopper|student)[ _]?(id)?", re.IGNORECASE)
_THINGS = re.compile(
    r"(item|product|order|movie|film|book|song|track|game|course|sku)[ _]?(id)?", re.IGNORECASE
)


@dataclass(frozen=True)
class _Distinct:
    """A column of ids as its distinct values in text, and each row's position among them."""

    text: pa.Array
    codes: np.ndarray
    type: pa.DataType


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
    """Every node's id, the numbers of every edge's source and target, and every node's side.

    The node table's ids come first, in its order; then the others, by length and alphabetically.
    """
    ends = schema.source, schema.target
    with ThreadPoolExecutor(2) as pool:
        source, target = pool.map(lambda name: _distinct(edges, name), ends)
    listed = None if nodes is None or schema.id is None else _listed(nodes, schema.id)
    _check_spelling(edges, ends, source, target, listed)
    known = pa.array([], values.TEXT) if listed is None else listed.text

    merged = pa.concat_arrays([known, source.text, target.text]).dictionary_encode()
    extra = merged.dictionary[len(known) :]
    keys = pa.table({"length": pc.binary_length(extra), "text": extra})
    order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
    number = np.arange(len(merged.dictionary), dtype=np.int32)
    number[len(known) :][order] = number[len(known) :].copy()
    numbers = np.split(number[merged.indices.to_numpy()[len(known) :]], [len(source.text)])
    pairs = numbers[0][source.codes], numbers[1][target.codes]
    ids = pa.concat_arrays([known, extra.take(order)])

    sides = np.zeros(len(ids), np.int8)
    sides[numbers[0]] = 1
    sides[numbers[1]] |= 2
    if (sides == 3).any() and all(any(map(kind.fullmatch, ends)) for kind in (_PEOPLE, _THINGS)):
        raise edges.error(
            f"columns {show(ends[0])} and {show(ends[1])} share ids, such as "
            f"{values.first(ids, sides == 3)}, which would be one node; put a prefix before the "
            "ids of one, or rename the columns if they do hold the same nodes"
        )
    if nodes is not None:
        _check_match(edges, nodes, schema, ids, pairs, linked=sides[: len(known)] > 0)
    return _as_given(ids, [listed] if listed else [source, target]), *pairs, sides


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


def _distinct(table: Table, name: str) -> _Distinct:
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
        if pa.types.is_floating(column.type):
            if (inexact := ~values.matches(text, r"^-?\d+$")).any():
                example = values.first(distinct, inexact)
                raise ColumnError(f"has {example}; ids must be text or exact integers")
            return _Distinct(text, codes, pa.int64())
    return _Distinct(text, codes, column.type)


def _check_spelling(edges: Table, ends: tuple[str, str], *columns: _Distinct | None) -> None:
    """Refuses a column of `1.0`, `2.0`... beside one of `1`, `2`...: they would never meet."""
    samples = [column.text[:1000] for column in columns if column is not None]
    if any(values.matches(sample, r"^\d+$").all() for sample in samples):
        for name, sample in zip(ends, samples, strict=False):
            if values.matches(sample, r"^\d+\.0$").all():
                raise edges.error(
                    f"column {show(name)} has ids such as {show(sample[0])}, and "
                    "other ids have no decimal point; write them all as integers"
                )


def _listed(nodes: Table, id: str) -> _Distinct:
    listed = _distinct(nodes, id)
    if len(listed.text) < len(listed.codes):
        code = int((np.bincount(listed.codes) > 1).argmax())
        one, two = np.flatnonzero(listed.codes == code)[:2] + 1
        raise nodes.error(
            f"column {show(id)} has duplicate ids, such as "
            f"{show(listed.text[code])} in rows {one:,} and {two:,} of the data"
        )
    return listed


def _as_given(ids: pa.Array, origins: list[_Distinct]) -> pa.Array:
    """`ids` as integers, if they were given so and all of them can be."""
    if all(pa.types.is_integer(origin.type) for origin in origins):
        for integer in (pa.int64(), pa.uint64()):
            try:
                numbers = ids.cast(integer)
            except pa.ArrowInvalid:
                continue
            if numbers.cast(values.TEXT).equals(ids):
                return numbers
    return ids
