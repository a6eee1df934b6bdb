"""Settings picked from a graph with types, times or edge features, for when none are given.

With times, they follow only what is dated within the training period.
"""

import math
from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor

from pyg_sage.graph.typed import NodeType
from pyg_sage.training.defaults.nodes import with_length, with_loss
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.typed.graph import TypedGraph, on_one_scale
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.labels import Labels

_SEARCH_UP_TO = 2_000_000  # Nodes and edges together.
_NODES_A_SEED = 250
_WIDE = 256  # Features. So many can stand in for one another.
_MANY_LABELS = 100_000


def for_nodes(
    graph: TypedGraph,
    kind: NodeType,
    labels: Labels,
    until: Tensor | None,
    stateless: bool,
    metric: Metric,
) -> list[Settings]:
    """The candidates for labels on nodes of that kind. `until` ends the training period."""
    widths = [nodes.x.size(1) for nodes in graph.nodes.values() if nodes.x is not None]
    base = Settings(
        hidden=64,
        scaling="mixed",
        reverse_edges=True,
        dropout=0.1,
        input_dropout=0.6 if max(widths, default=0) >= _WIDE else 0.1,
        lr=0.005,
        weight_decay=1e-4,
    )
    base, branching = with_loss(base, labels.target, metric), _Branching(graph, kind, until)
    if until is not None:
        return _with_times(base, branching, len(labels.train))
    return _without_times(base, graph, branching, len(labels.train), stateless)


class _Branching:
    """Estimates the size of a seed's neighbourhood from each relation's mean degree."""

    def __init__(self, graph: TypedGraph, kind: NodeType, until: Tensor | None) -> None:
        self.kind, self.degrees = kind, []
        for edge, own in graph.edges.items():
            ends, when = own.graph.edge_index(), graph.when(edge)
            if when is not None and until is not None:
                ends = ends[:, torch.le(*on_one_scale([when, until]))]
            for src, dst in [(0, 1)] if graph.mirrors[edge] else [(0, 1), (1, 0)]:
                linked = max(1, int(ends[dst].bincount().count_nonzero()))
                self.degrees.append((edge[2 * src], edge[2 * dst], ends.size(1) / linked))

    def size(self, fanouts: tuple[int, ...]) -> float:
        frontier, total = {self.kind: 1.0}, 0.0
        for fanout in fanouts:
            reached: Counter[NodeType] = Counter()
            for src, dst, degree in self.degrees:
                reached[src] += frontier.get(dst, 0) * min(degree, fanout)  # type: ignore[assignment]
            frontier, total = dict(reached), total + sum(reached.values())
        return total

    def fanouts(self, first: int, hops: int) -> tuple[int, ...]:
        """The largest fan-outs, from `first` on, that keep a seed's neighbourhood small."""
        tried = [(first, *[later] * (hops - 1)) for later in (16, 8, 4, 3, 2)]
        return next((f for f in tried if self.size(f) <= _NODES_A_SEED), tried[-1])


def _with_times(base: Settings, branching: _Branching, train: int) -> list[Settings]:
    """The recent past from nearby and from further off, and the long run."""
    many = train > _MANY_LABELS
    base = replace(base, normalize=False, schedule="cosine", batch_size=512 if many else 128)
    base = replace(base, hidden=128 if many else 64, history_dropout=0.5)
    near = replace(base, fanouts=(24,), recency=1.5)
    far = replace(base, fanouts=branching.fanouts(12, 2), recency=1.5)
    steady = replace(base, fanouts=branching.fanouts(24, 2), recency=0.3)
    steps = min(3000, max(250, 3 * train // base.batch_size))
    candidates = [replace(s, max_steps=math.ceil(steps / 10)) for s in (near, far, steady)]
    lasting = (with_length(s, steps, train, min_epochs=1) for s in candidates)
    return [replace(s, eval_every=math.ceil(s.epochs / 10)) for s in lasting]


def _without_times(
    base: Settings, graph: TypedGraph, branching: _Branching, train: int, stateless: bool
) -> list[Settings]:
    size = sum(nodes.count for nodes in graph.nodes.values())
    size += sum(edges.graph.num_edges for edges in graph.edges.values())
    bare = not stateless and all(nodes.x is None for nodes in graph.nodes.values())
    base = replace(base, batch_size=min(1024, max(256, math.ceil(train / 4))), dropout=0.2)
    placed = replace(base, positions=min(64, max(2, size // 16)), label_inputs=True)
    if size > _SEARCH_UP_TO:
        large = replace(placed if bare else base, fanouts=(15, 10), hidden=256, norm="layer")
        large = replace(large, residual=True, schedule="cosine", weight_decay=0.0, patience=5)
        return [with_length(replace(large, batch_size=1024), 1000, train, min_epochs=10)]

    short = replace(base, fanouts=branching.fanouts(10, 2), act="elu", root_scale=0.1)
    deep = replace(base, fanouts=branching.fanouts(10, 3), norm="layer", residual=True)
    candidates = [] if bare else [short, replace(deep, schedule="cosine")]
    if not stateless:
        state = {"positions": placed.positions, "label_inputs": True, "state_dropout": 0.2}
        candidates.append(replace(short, **state))  # type: ignore[arg-type]
    if all(edges.attr is None for edges in graph.edges.values()):
        # Layers without weights leave little to overfit, where labels are few.
        light = replace(short, project=False, lr=0.01, weight_decay=5e-4)
        lights = [light, replace(light, fanouts=branching.fanouts(8, 4))]
        candidates += [] if bare else lights
        if not stateless:
            candidates += [replace(s, id_embeddings=True, id_dropout=0.2) for s in lights]
    lasting = (with_length(s, 150, train, min_epochs=10) for s in candidates)
    return [replace(s, eval_every=math.ceil(s.epochs / 15)) for s in lasting]
