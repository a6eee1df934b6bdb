"""Numbers the nodes, from the ids in an edge list and a node table."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.errors import ColumnError, TableError, show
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


def number_nodes(
    edges: Table, ends: tuple[str, str], nodes: Table | None, id: str | None, featured: bool
) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
    """Every node's id, the node numbers of every edge's source and target, and every node's side.

    The side is 1 for a node that is only a source, 2 for one that is only a target, 3 for one that
    is both and 0 for one without edges.

    A node table that is not `featured` may list just a few of the nodes, to give their labels.
    """
    with ThreadPoolExecutor(2) as pool:
        source, target = pool.map(lambda name: _distinct(edges, name), ends)
    listed = None if nodes is None or id is None else _listed(nodes, id)
    _check_spelling(edges, ends, source, target, listed)
    known = pa.array([], values.TEXT) if listed is None else listed.text

    merged = pa.concat_arrays([known, source.text, target.text]).dictionary_encode()
    extra = merged.dictionary[len(known) :]
    keys = pa.table({"length": pc.binary_length(extra), "text": extra})
    order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
    number = np.arange(len(merged.dictionary), dtype=np.int32)
    number[len(known) :][order] = number[len(known) :].copy()
    numbers = np.split(number[merged.indices.to_numpy()[len(known) :]], [len(source.text)])
    rows, columns = numbers[0][source.codes], numbers[1][target.codes]
    ids = pa.concat_arrays([known, extra.take(order)])

    sides = np.zeros(len(ids), np.int8)
    sides[numbers[0]] = 1
    sides[numbers[1]] |= 2
    if (sides == 3).any() and all(any(map(kind.fullmatch, ends)) for kind in (_PEOPLE, _THINGS)):
        raise TableError(
            f"{edges.name}: columns {show(ends[0])} and {show(ends[1])} share ids, such as "
            f"{values.first(ids, sides == 3)}, which would be one node; put a prefix before the "
            "ids of one, or rename the columns if they do hold the same nodes"
        )

    totals = len(known) and _TOTALS.fullmatch(known[-1].as_py())
    if nodes is not None and totals and not sides[len(known) - 1]:
        raise TableError(
            f"{nodes.name}: the last row, with {show(known[-1])} in column {show(id)}, looks like "
            "a row of totals; remove it, or move it up if it is a node"
        )
    if nodes is not None and len(extra):
        strangers = [(end >= len(known)) for end in (rows, columns)]
        share = sum(stranger.mean() for stranger in strangers) / 2
        linked = np.count_nonzero(sides[: len(known)])
        if share > 0.5 and (featured or linked < len(known) / 2):
            side = int(strangers[1].sum() > strangers[0].sum())
            example = ids[int((rows, columns)[side][strangers[side].argmax()])]
            raise TableError(
                f"{edges.name}: {share:.0%} of the ids match no node, such as {show(example)} in "
                f"column {show(ends[side])}; the ids in column {show(id)} of {nodes.name} look "
                f"like {show(known[0])}"
            )
        lonely = known.filter(sides[: len(known)] == 0)
        if len(lonely) and (twins := values.positions(_loose(extra), _loose(lonely))).max() >= 0:
            raise TableError(
                f"{edges.name}: has the id {values.first(extra, twins >= 0)}, which column "
                f"{show(id)} of {nodes.name} spells {show(lonely[int(twins[twins >= 0][0])])}; "
                "ids must match exactly, in letter case and leading zeros too"
            )
    return _as_given(ids, [listed] if listed else [source, target]), rows, columns, sides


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
                raise TableError(
                    f"{edges.name}: column {show(name)} has ids such as {show(sample[0])}, and "
                    "other ids have no decimal point; write them all as integers"
                )


def _listed(nodes: Table, id: str) -> _Distinct:
    listed = _distinct(nodes, id)
    if len(listed.text) < len(listed.codes):
        code = int((np.bincount(listed.codes) > 1).argmax())
        one, two = np.flatnonzero(listed.codes == code)[:2] + 1
        raise TableError(
            f"{nodes.name}: column {show(id)} has duplicate ids, such as "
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
