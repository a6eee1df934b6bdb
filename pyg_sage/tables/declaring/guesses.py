"""Guesses which columns hold an edge list's ends, and a node table's ids. Doubt is a question."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from pyg_sage.tables import values
from pyg_sage.tables.errors import ColumnError, option, show, show_all
from pyg_sage.tables.io.layout import names_ids
from pyg_sage.tables.io.table import Table

USUAL_ENDS = [
    *[("source", "target"), ("src", "dst"), ("from", "to"), ("row", "col"), ("src", "dest")],
    *[("source", "destination"), ("start", "end"), ("sender", "receiver"), ("sender", "recipient")],
]
#: Words that give an end's role and not its kind, so that the other end may be of the same kind.
ROLES = {word for pair in USUAL_ENDS for word in pair} | {
    *("a", "b", "u", "v", "x", "y", "left", "right", "head", "tail", "first", "second", "other"),
    *("parent", "child", "follower", "followee", "following", "followed", "friend", "citing"),
    *("cited", "manager", "boss", "seller", "payer", "payee", "origin", "neighbor", "neighbour"),
    *("caller", "callee", "next", "previous", "related", "similar", "referrer", "winner", "loser"),
}
_ROW_NUMBER = re.compile(r"index|row|(row|edge)[ _]?(id|no|number)|#", re.IGNORECASE)
_OF_TIME = {"date", "time", "timestamp", "valid", "year", "day", "at", "ts"}
_SAMPLE = 100_000


def words(name: str) -> list[str]:
    """A name's words, without those that only say it is an id: `fromAccount_ID` has two."""
    found = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = [re.sub(r"(?<=...)(node)?id$|node$", "", word) for word in found if word != "id"]
    return [stem for stem in stems if stem]


def is_id_name(name: str) -> bool:
    """Whether a name is such as `id`, `uid`, `user_id` or `userId`."""
    return bool(re.search(r"(?i:(^|[ _.~:])id)$|[a-z]I[dD]$|^[a-z]id$", name))


def choose_ends(
    edges: Table, source: str | None, target: str | None, taken: list[str]
) -> tuple[str, str]:
    """The source and target columns, guessed where None, from those that are not `taken`."""
    chosen = [None if name is None else edges.require(name) for name in (source, target)]
    free = [name for name in edges.names if name not in (*chosen, *taken)]
    while len(free) > chosen.count(None) and (
        free[0] in edges.unnamed or (_ROW_NUMBER.fullmatch(free[0]) and _never_repeats(edges, free))
    ):
        if free[0].lower() == "row" and "col" in map(str.lower, free):
            break
        free.pop(0)  # The row index that pandas and R write, or a sheet's empty margin.
    if None in chosen and (usual := _usual_ends(edges, chosen, free)):
        return usual
    if not any(chosen) and len(free) > 2 and _names_the_edges(edges, free):
        raise edges.error(
            f"has three columns of ids, {show_all(free[:3])}, and the first never repeats; {_ask()}"
        )
    if len(free) < chosen.count(None):
        only = f"{show_all(edges.names)}, as in {show(edges.columns[0][0])}"
        raise edges.error(f"needs a source and a target column, but has only {only}")
    source, target = (name or free.pop(0) for name in chosen)
    if source == target:
        raise edges.error(f"column {show(source)} is both source and target")
    return source, target


def _ask() -> str:
    return f"name the two ends of an edge with {option('source')} and {option('target')}"


def _never_repeats(edges: Table, free: list[str]) -> bool:
    return values.all_differ(edges.chunks(free[0])[:_SAMPLE])


def _usual_ends(edges: Table, chosen: list[str | None], free: list[str]) -> tuple[str, str] | None:
    """Two columns such as `~from` and `~to`, or `from_account` and `to_account`."""
    candidates = {tuple(words(name)): name for name in [*free[::-1], *filter(None, chosen)]}
    pairs = [
        (bool(rest), first, name, other)
        for first, second in USUAL_ENDS
        for parts, name in reversed(candidates.items())
        if first in parts and _OF_TIME.isdisjoint(rest := set(parts) - {first})
        if (other := candidates.get(tuple(second if part == first else part for part in parts)))
        if chosen[0] in (None, name) and chosen[1] in (None, other)
    ]
    for words_of_ends in USUAL_ENDS[:4] if any(chosen) and not pairs else ():
        a, b = (c or candidates.get((w,)) for c, w in zip(chosen, words_of_ends, strict=True))
        if a and b and a != b:
            return a, b
    if not pairs:
        return None
    qualified, first, *ends = min(pairs, key=lambda pair: pair[0])
    leading = any(chosen) or set(ends) & set(free[:2])
    if first == "start":  # As a rule these are times, unless they are called ids.
        found = names_ids(ends, 2) and all("id" in end.lower() for end in ends)
        return (ends[0], ends[1]) if found else None
    if leading or (first == "source" and not qualified):
        return ends[0], ends[1]
    numbered = not words(free[0]) and _never_repeats(edges, free)
    if qualified or numbered or first != "from":  # In `person,employer,from,to` they are dates.
        raise edges.error(f"may link {show_all(free[:2])}, or {show_all(ends)}; {_ask()}")
    return None


def _names_the_edges(edges: Table, free: list[str]) -> bool:
    """Whether the first of three columns may be the edge's own id, as in `txn,payer,payee`."""
    if not _never_repeats(edges, free):
        return False
    if names_ids(free[:3], 3):
        return True
    roles = [not ROLES.isdisjoint(words(name)) for name in free[:3]]
    if not names_ids(free[:1], 1) and roles != [False, True, True]:
        return False
    try:
        a, b, c = (values.as_text(edges.chunks(name)[:_SAMPLE]).unique() for name in free[:3])
    except ColumnError:
        return False
    return _overlap(b, c) > _overlap(a, b)


def _overlap(a: pa.Array, b: pa.Array) -> float:
    both = int((values.positions(a, b) >= 0).sum())
    return both / (len(a) + len(b) - both)


def choose_key(nodes: Table, edges: Table, ends: list[str]) -> str:
    """The id column: the first or, if the edges fit it better, `id` or the one after an index."""
    if len(ends) == 1 and not ends[0].startswith("column") and (same := nodes.find(ends[0])):
        return same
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
