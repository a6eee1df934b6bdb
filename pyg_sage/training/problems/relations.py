"""Which relation of a typed graph is to be predicted, and which others only repeat one."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from pyg_sage.graph.transforms import among
from pyg_sage.graph.typed import EdgeType, find_edge_type, named_reverse
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.model.typed.graph import TypedGraph

_NEARLY_ALL = 0.9


def mirrors_of(graph: TypedGraph, target: EdgeType | None) -> dict[EdgeType, EdgeType]:
    """The relations that list just another's pairs in reverse, each with that other one.

    Of two such, the target is the original, or else the one with times or more attributes.
    """

    def rank(kind: EdgeType) -> tuple[bool, bool, int, bool]:
        own = graph.edges[kind]
        lacks = (own.attr is None) + (own.weight is None)
        return kind != target, own.time is None, lacks, kind[1].startswith("rev_")

    found: dict[EdgeType, EdgeType] = {}
    kinds = sorted(graph.edges, key=rank)
    for i, kind in enumerate(kinds):
        for other in kinds[:i]:
            if other not in found and _reverses(graph, kind, other):
                found[kind] = other
    return found


def _reverses(graph: TypedGraph, kind: EdgeType, other: EdgeType) -> bool:
    if kind[::2] != other[::-2]:
        return False
    pairs, others = (graph.edges[k].graph.edge_index() for k in (kind, other))
    if pairs.size(1) == 0:
        return others.size(1) == 0 and named_reverse(kind, [other]) is not None
    return bool(among(pairs.flip(0), others).all() and among(others.flip(0), pairs).all())


def check_reverses_have_times(graph: TypedGraph) -> None:
    """A relation without times always exists, so it must not repeat one that has them."""
    timed = [kind for kind, edges in graph.edges.items() if edges.time is not None]
    for kind in (kind for kind in graph.edges if kind not in timed):
        for other in timed:
            if named_reverse(kind, [other]) or _reverses(graph, kind, other):
                refuse_untimed(kind, other)


def refuse_untimed(kind: EdgeType, timed: EdgeType) -> NoReturn:
    raise ValueError(
        f"{kind} repeats the links of {timed} without their times, and would show the future: "
        "give it times, or remove it"
    )


def target_relation(graph: TypedGraph, given: Any, may_be_new: bool) -> EdgeType:
    """From the trainer's `edge_type`. If it `may_be_new`, only its node types need to exist."""
    kinds = list(graph.edges)
    if given is None:
        mirrors = mirrors_of(graph, None)
        named = [k for k in kinds if k[1].startswith("rev_") and named_reverse(k, kinds)]
        found = [kind for kind in kinds if kind not in mirrors and kind not in named]
        if len(found) != 1:
            raise ValueError(f"data has the relations {found}: name one to predict as edge_type")
        return found[0]
    kind = find_edge_type(given, kinds)
    if kind not in kinds and not (may_be_new and {*kind[::2]} <= graph.nodes.keys()):
        raise ValueError(f"edge_type is {given!r}, but the edge types are {kinds}")
    return kind


def echoes_of(graph: FlatGraph, links: Tensor) -> list[EdgeType]:
    """The other relations in which being an edge all but says that a pair is one of the `links`."""
    target, links, found = graph.target, torch.cat([links, links.flip(0)], 1), []
    for kind in graph.typed.edges:
        if kind != target and {*kind[::2]} == {*target[::2]}:
            repeats = among(graph.pairs(kind), links).double().mean() >= _NEARLY_ALL
            found += [kind] * bool(repeats or named_reverse(kind, [target]))
    return found
