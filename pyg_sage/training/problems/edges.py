"""Predicting classes or numbers on pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.splits import checked_times
from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.arrays import as_dates
from pyg_sage.graph.transforms import among, only_edges
from pyg_sage.training import link_defaults
from pyg_sage.training.baselines.edges import edge_baselines
from pyg_sage.training.metrics import Metric, label_metrics, one_class
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.targets import Numbers
from pyg_sage.training.problems.problem import Baselines, Problem
from pyg_sage.training.settings import LINK_SETTINGS, PSEUDO_LABEL_SETTINGS, Settings
from pyg_sage.training.tasks.edges import EdgeTask
from pyg_sage.training.tasks.pair_labels import PairLabels
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World

_NEARLY_ALL = 0.9
_EXTREME = 0.05  # The fraction of the numbers, at either end, that counts as a class.


class EdgeProblem(Problem):
    foreign_settings = (
        "consistency",
        "state_dropout",
        "positions",
        *PSEUDO_LABEL_SETTINGS,
        *LINK_SETTINGS,
    )

    def __init__(
        self, data: Data, pairs: Any, y: Any, time: Any, split: Sequence[Any], task: Any, seed: int
    ) -> None:
        graph, timed = compress(data), time is not None and "edge_time" in data
        passed = [key for key, value in data.items() if any(value is v for v in (pairs, y, time))]
        unused = "y", "num_classes", "train_mask", "val_mask", "test_mask", "side"
        super().__init__(data, graph, (*unused, *passed, *["edge_time"] * timed))
        self.labels = labels = PairLabels.of(pairs, y, time, split, task, graph.num_nodes, seed)
        self.split, self.target = labels.split, labels.target
        self.edge_time = None
        if timed:
            if (as_dates(time) is None) != (as_dates(data.edge_time) is None):
                raise ValueError("time and data.edge_time must both be dates, or both be numbers")
            edge_time = checked_times(data.edge_time, graph.num_edges, "data.edge_time")
            self.edge_time = Graph.of(data).cpu().arrange(edge_time)
        self.parts = parts = labels.train, labels.valid, labels.test
        self.identity = [labels.pairs, labels.y, labels.time, self.edge_time, *parts]
        self.edges = graph.adjacency.cpu().edge_index()
        self.used = torch.zeros(len(labels.y), dtype=torch.bool).index_fill_(
            0, torch.cat(parts), True
        )
        linked = among(labels.pairs, self.edges) | among(labels.pairs.flip(0), self.edges)
        self.hides = not timed and self._edges_tell_labels(linked[labels.train])
        # A recurring pair's edge may owe its weight, or its being there at all, to a later label.
        self.keeps_recurring = "edge_weight" not in graph and bool(linked[self.used].all())

    def _edges_tell_labels(self, linked: Tensor) -> bool:
        """Whether pairs are edges by their labels, or all are. Otherwise the edges are history."""
        y = self.labels.y[self.labels.train]
        kinds = [y.unique(return_inverse=True)[1]]
        if isinstance(self.target, Numbers):
            # As where only edges have an amount other than 0, or only the best ratings are edges.
            ordered, end = y.sort().values, int(_EXTREME * len(y))
            usual = kinds[0] == kinds[0].bincount().argmax()
            kinds = [kind.long() for kind in (usual, y <= ordered[end], y >= ordered[-1 - end])]
        fractions = (kind.bincount(linked.double()) / kind.bincount() for kind in kinds)
        return any((fraction >= _NEARLY_ALL).any() for fraction in fractions)

    def graph_given(self, known: Tensor) -> CompressedData:
        """The graph without the edges that come after the `known` pairs, or stand for others."""
        labels, edges = self.labels, self.edges
        unknown = torch.ones(len(labels.y), dtype=torch.bool).index_fill_(0, known, False)
        if self.edge_time is not None and labels.time is not None:
            later = labels.time[unknown & self.used]
            return (
                only_edges(self.graph, self.edge_time < later.min()) if len(later) else self.graph
            )
        if not self.hides:
            return self.graph
        hidden = labels.pairs[:, unknown]
        stands_for = among(edges, hidden) | among(edges.flip(0), hidden)
        if self.keeps_recurring:
            stands_for &= ~among(edges, labels.pairs[:, known])
        return only_edges(self.graph, ~stands_for)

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
