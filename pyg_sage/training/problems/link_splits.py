"""The ways in which `train_links` comes by its held-out pairs."""

import copy
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.datasets.splits import split_edges, time_parts
from pyg_sage.graph import CompressedData
from pyg_sage.graph.sides import across, user_first
from pyg_sage.graph.transforms import among
from pyg_sage.graph.typed import find_edge_type, stores_of
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.model.typed.graph import on_one_scale
from pyg_sage.training.model.typed.seeds import Seeds

NO_PAIRS = Pairs(torch.empty(2, 0, dtype=torch.long))

_REDRAWS = 10  # Of a negative that turns out to be a link.
_LABELS = [f"{sign}edge_label{end}" for sign in ("", "pos_", "neg_") for end in ("", "_index")]


def _fractions(split: Any, valid: float) -> tuple[float, float]:
    """Those of validation and the test."""
    if split is None:
        return valid, 0.0
    numbers = isinstance(split, Sequence) and all(isinstance(part, Real) for part in split)
    three = numbers and len(split) == 3 and abs(sum(split) - 1) < 1e-6
    if not three or min(split[:2]) <= 0 or split[2] < 0:
        raise ValueError(
            "split must be three fractions that add up to 1, the first two above 0, or for links "
            f"with times the two at which validation and the test begin, not {split!r:.60}"
        )
    return split[1], split[2]


def random_parts(graph: CompressedData, split: Any, seed: int) -> tuple[LinkData, str]:
    """The split of links without times, and its description."""

    def described(valid: float, test: float, what: str) -> str:
        return f"a random {100 * valid:g}% of {what} to validate" + (
            f" and {100 * test:g}% to test" if test else ""
        )

    if "side" in graph:
        parts = _fractions(split, 0.1)
        links = split_edges(graph, *parts, seed, by="user")
        if links.valid.pos.size(1) and (links.test.pos.size(1) or not parts[1]):
            return links, described(*parts, "each user's links")
    parts = _fractions(split, 0.05)
    undirected = not parts[1] or graph.adjacency.edge_stats().symmetric
    return split_edges(graph, *parts, seed, undirected), described(*parts, "the linked pairs")


def first_links(graph: FlatGraph) -> tuple[Tensor, Tensor]:
    """The distinct pairs that can be predicted and when each was first linked, in that order."""
    pairs, time = graph.pairs(graph.target), graph.times[graph.target]
    kept = pairs[0] != pairs[1] if graph.side is None else across(pairs, graph.side)
    order = kept.nonzero()[:, 0][time[kept].argsort(stable=True)]
    pairs = pairs[:, order] if graph.side is None else user_first(pairs[:, order], graph.side)
    keys, place = (pairs[0] << 32 | pairs[1]).sort(stable=True)
    first = place[keys.diff(prepend=keys.new_full((1,), -1)) != 0].sort().values
    return pairs[:, first], time[order[first]]


def period_starts(graph: FlatGraph, split: Any) -> list[Tensor]:
    """The times at which validation and any test begin."""
    time = graph.times[graph.target]
    if isinstance(split, Sequence) and len(split) == 2:
        given = (Seeds.at(graph.typed, graph.target[0], torch.arange(1), t, "split") for t in split)
        return [seeds.time[0] for seeds in given if seeds.time is not None]
    sizes = [math.ceil(round(part * len(time), 6)) for part in _fractions(split, 0.1)]
    masks = time_parts(time.numpy(), sizes) if len(time) else []
    return [time[mask].min() for mask, size in zip(masks, sizes, strict=False) if size]


def period(graph: FlatGraph, start: Tensor, seed: int) -> Pairs:
    """The pairs that are first linked from `start` on.

    Each has a negative with the same source, whose destination exists at the pair's time.
    """
    links, time = first_links(graph)
    later = torch.ge(*on_one_scale([time, start]))
    pairs, time, kind = links[:, later], time[later], graph.target[2]
    nodes, born = torch.arange(graph.num_nodes)[graph.rows(kind)], graph.typed.nodes[kind].time
    eligible = torch.ones_like(nodes).bool() if graph.side is None else graph.side[nodes]
    nodes, count = nodes[eligible], torch.full(time.shape, int(eligible.sum()))
    if born is not None:
        born, order = born[eligible].sort(stable=True)
        nodes, count = nodes[order], torch.searchsorted(*on_one_scale([born, time]), right=True)
    negatives, generator = pairs.clone(), torch.Generator().manual_seed(seed)
    bad, linked = torch.ones_like(time).bool(), torch.cat([links, links.flip(0)], 1)
    for _ in range(_REDRAWS):
        drawn = torch.rand(len(time), generator=generator, dtype=torch.float64) * count
        negatives[1, bad] = nodes[drawn.long()[bad]]
        bad = among(negatives, linked) | (negatives[0] == negatives[1])
        if not bad.any():
            break
    return Pairs(pairs, negatives[:, ~bad])


def from_pyg(parts: Sequence[Any], edge_type: Any) -> tuple[LinkData, Any]:
    """The three graphs of PyG's `RandomLinkSplit` as a split, and the relation that it is of.

    The validation graph has all the training links, whatever `disjoint_train_ratio` was.
    """
    advice = "a list or tuple as data must be the three graphs that RandomLinkSplit returns"
    if len(parts) != 3 or not all(isinstance(part, Data | HeteroData) for part in parts):
        raise ValueError(advice)
    graph, typed = copy.copy(parts[1]), isinstance(parts[1], HeteroData)
    kinds = [kind for kind, store in stores_of(graph) if any(key in store for key in _LABELS)]
    if typed and edge_type is not None:
        kinds = [kind for kind in kinds if kind == find_edge_type(edge_type, graph.edge_types)]
    if len(kinds) != 1:
        raise ValueError(f"{kinds} were all split: name one as edge_type" if kinds else advice)
    valid, test = (_labelled(dict(stores_of(part))[kinds[0]]) for part in parts[1:])
    for _, store in stores_of(graph):
        for key in _LABELS:
            store.pop(key, None)
    return LinkData(graph, valid, test), kinds[0] if typed else edge_type


def _labelled(store: Any) -> Pairs:
    if "pos_edge_label_index" in store:
        return Pairs(store.pos_edge_label_index, store.get("neg_edge_label_index"))
    if "edge_label_index" not in store or "edge_label" not in store:
        raise ValueError("the validation and test graphs need edge_label_index and edge_label")
    pairs, positive = store.edge_label_index, store.edge_label > 0
    return Pairs(pairs[:, positive], None if positive.all() else pairs[:, ~positive])
