"""Predicting classes or numbers on pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.graph.transforms import among, only_edges
from pyg_sage.training.baselines.edges import edge_baselines
from pyg_sage.training.defaults import links as link_defaults
from pyg_sage.training.metrics import Metric, label_metrics, one_class
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.targets import Numbers
from pyg_sage.training.problems.problem import NODE_LABELS, Baselines, Problem
from pyg_sage.training.settings import LINK_SETTINGS, PSEUDO_LABEL_SETTINGS, TIME_SETTINGS, Settings
from pyg_sage.training.tasks.edges import EdgeTask
from pyg_sage.training.tasks.pair_labels import PairLabels
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World

_NEARLY_ALL = 0.9
_EXTREME = 0.05  # The fraction of the numbers, at either end, that counts as a class.


def is_among(value: Any, passed: Sequence[Any]) -> bool:
    """Whether an attribute was passed as an argument too, perhaps in another dtype."""
    if any(value is given for given in passed):
        return True
    tensors = (given for given in passed if isinstance(given, Tensor))
    return isinstance(value, Tensor) and any(
        value.shape == given.shape and bool((value.cpu() == given.cpu()).all()) for given in tensors
    )


class EdgeProblem(Problem):
    foreign_settings = (
        "consistency",
        "state_dropout",
        "partitions",
        *TIME_SETTINGS,
        "positions",
        *PSEUDO_LABEL_SETTINGS,
        *LINK_SETTINGS,
    )

    def __init__(
        self, data: Data, pairs: Any, y: Any, time: Any, split: Sequence[Any], task: Any, seed: int
    ) -> None:
        graph = compress(data)
        passed = [key for key, value in data.items() if is_among(value, (pairs, y, time))]
        super().__init__(data, graph, (*NODE_LABELS, "side", *passed))
        self.identity = []
        self._adopt(PairLabels.of(pairs, y, time, split, task, graph.num_nodes, seed))
        self.edges = graph.adjacency.cpu().edge_index()
        linked = self._linked(self.edges)
        self.hides = self._edges_tell_labels(linked)
        # A recurring pair's edge may owe its weight, or its being there at all, to a later label.
        self.keeps_recurring = "edge_weight" not in graph and bool(linked[self.used].all())

    def _adopt(self, labels: PairLabels) -> None:
        self.labels, self.split, self.target = labels, labels.split, labels.target
        self.parts = labels.train, labels.valid, labels.test
        self.identity += [labels.pairs, labels.y, labels.time, *self.parts]
        self.used = torch.cat(self.parts)

    def _linked(self, edges: Tensor) -> Tensor:
        """The mask of the pairs that are among these edges, in either direction."""
        return among(self.labels.pairs, edges) | among(self.labels.pairs.flip(0), edges)

    def _edges_tell_labels(self, linked: Tensor) -> bool:
        """Whether pairs are edges by their labels, or all are. Otherwise the edges are history."""
        y, linked = self.labels.y[self.labels.train], linked[self.labels.train]
        kinds = [y.unique(return_inverse=True)[1]]
        if isinstance(self.target, Numbers):
            # As where only edges have an amount other than 0, or only the best ratings are edges.
            ordered, end = y.sort().values, int(_EXTREME * len(y))
            usual = kinds[0] == kinds[0].bincount().argmax()
            kinds = [kind.long() for kind in (usual, y <= ordered[end], y >= ordered[-1 - end])]
        fractions = (kind.bincount(linked.double()) / kind.bincount() for kind in kinds)
        return any((fraction >= _NEARLY_ALL).any() for fraction in fractions)

    def graph_given(self, known: Tensor) -> CompressedData:
        """The graph as it may be seen when those pairs' labels are `known`."""
        if not self.hides:
            return self.graph
        hidden = self._stand_for_others(self.edges, known, self.keeps_recurring)
        return only_edges(self.graph, ~hidden)

    def _stand_for_others(self, edges: Tensor, known: Tensor, keeps_recurring: bool) -> Tensor:
        """The mask of the edges that are pairs whose labels are not `known`."""
        pairs = self.labels.pairs
        others = pairs[:, torch.ones(pairs.size(1), dtype=torch.bool).index_fill_(0, known, False)]
        hidden = among(edges, others) | among(edges.flip(0), others)
        return hidden & ~among(edges, pairs[:, known]) if keeps_recurring else hidden

    def shape(self, settings: Settings) -> Shape:
        width = self.labels.summaries(self.labels.train[:0], 0).size(1) * settings.label_inputs
        return replace(super().shape(settings), on_pairs=True, num_summaries=width)

    def default_settings(self, metric: Metric) -> list[Settings]:
        return link_defaults.for_edges(self.graph, self.labels)

    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        y = self.labels.y[self.labels.train]
        return label_metrics(metric, self.labels.target, y, self.lacks)

    def lacks(self, metric: Metric) -> str | None:
        y = self.labels.y
        return one_class(metric, y[self.labels.valid], y[self.labels.test], "pairs")

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model = self.new_model(settings, shape)
        return EdgeTask(model, self.labels, self.graph_given, metrics, world)

    def baselines(self, metric: Metric, refit: bool) -> Baselines:
        return edge_baselines(self.labels, self.graph.num_nodes, metric)
