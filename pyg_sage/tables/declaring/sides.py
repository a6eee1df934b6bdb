"""Tells whether equal ids in an edge list's two columns are one node, or two kinds of thing."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.declaring.guesses import ROLES, is_id_name, words
from pyg_sage.tables.errors import ColumnError, option, show
from pyg_sage.tables.io.table import Table

_USERS = r"uid|(user|customer|client|buyer|shopper|student|reviewer|visitor|listener)s?"
_ITEMS = (
    r"iid|asin|isbn|(item|product|order|movie|film|book|song|track|game|course|sku|article"
    r"|artist|business|video|recipe|place|venue)s?"
)
_CHANCE = 1e-4


def has_two_sides(edges: Table, ends: tuple[str, str], listed: bool) -> bool:
    """Whether the ends are of two kinds that share ids. In doubt it asks.

    Args:
        listed: Whether a node table of both ends suggests one kind.
    """
    names = [" ".join(words(end)) for end in ends]
    evident = are_users_and_items(ends)
    kinds = [{w for w in name.split() if w not in ROLES and not w.isdigit()} for name in names]
    unlike = all(kinds) and kinds[0] != kinds[1] and all(is_id_name(end) for end in ends)
    alike = kinds[0] == kinds[1] and kinds[0] not in (set(), {"column"})
    if evident or (unlike and not listed):
        if (shared := shared_id(edges, ends)) is None:
            return False
        if evident:
            return True
        cause = f"share ids, such as {show(shared)}, but are named as two kinds of thing"
    elif not (alike or listed) and (tops := _two_ranges(edges, ends)):
        cause = f"look like two kinds of id, which count up to {tops[0]} and to {tops[1]}"
    else:
        return False
    raise edges.error(
        f"columns {show(ends[0])} and {show(ends[1])} {cause}; pass {option('two_sided', True)} if "
        f"they are, or {option('two_sided', False)} if equal ids are one node"
    )


def are_users_and_items(ends: Collection[str]) -> bool:
    """Whether two columns' names say so."""
    names = [" ".join(words(end)) for end in ends]
    return all(any(re.fullmatch(kind, name) for name in names) for kind in (_USERS, _ITEMS))


def shared_id(edges: Table, ends: tuple[str, str]) -> str | None:
    """An id that both columns hold, if there is one."""
    try:
        a, b = (values.as_text(edges.chunks(end).unique()).drop_null() for end in ends)
    except (ColumnError, pa.ArrowException):  # Numbering the nodes will say what is wrong.
        return None
    shared = a.filter(values.positions(a, b) >= 0)
    return shared[0].as_py() if len(shared) else None


def _two_ranges(edges: Table, ends: tuple[str, str]) -> list[int] | None:
    """The columns' largest ids, if one's stop so far short of the other's that chance is no cause.

    Lists of one kind do that too where each pair is sorted, or where the nodes were numbered as a
    crawl found them. The order of the pairs and their reverses give most of those away.
    """
    try:
        for end in ends:
            edges.chunks(end)[:100].cast(pa.int64())  # So that text ids fail at once.
        pairs = [edges.chunks(end).cast(pa.int64()).to_numpy() for end in ends]
    except pa.ArrowException:
        return None
    if any(edges.chunks(end).null_count for end in ends):
        return None
    tops = [int(ids.max()) for ids in pairs]
    short, long = pairs if tops[0] < tops[1] else pairs[::-1]
    if short.min() not in (0, 1) or not ((short < long).any() and (short > long).any()):
        return None
    top = min(tops)
    start = top - max(20, top // 10)
    own, others = (pc.unique(ids[ids > start]).to_numpy() for ids in (short, long))
    missed = np.setdiff1d(others[others <= top], own)
    chance = ((len(missed) + 1) / (len(own) + len(missed) + 2)) ** (others > top).sum()
    return tops if chance < _CHANCE and not _reciprocal(short, long, top) else None


def _reciprocal(a: np.ndarray, b: np.ndarray, top: int) -> bool:
    """Whether pairs are listed both ways far more often than the same ids in random pairs are."""
    inside = (b >= 0) & (b <= top) & (a != b) & (top < 2**31)
    a, b = a[inside], b[inside]

    def both_ways(b: np.ndarray) -> int:
        return int(np.isin(a << 32 | b, b << 32 | a)[a != b].sum())

    return both_ways(b) > 2 * both_ways(np.random.default_rng(0).permutation(b)) + 10
