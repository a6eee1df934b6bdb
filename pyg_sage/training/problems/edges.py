"""Predicting classes or numbers on pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.splits import checked_times
from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.transforms import among, only_edges
from pyg_sage.training import defaults
from pyg_sage.training.baselines.edges import edge_baselines
from pyg_sage.training.metrics import NODE_METRICS, NUMBER_METRICS, Metric, one_class, resolve
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.model import new_model
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.targets import Numbers
from pyg_sage.training.problems.problem import Baselines, Problem
from pyg_sage.training.settings import LINK_SETTINGS, PSEUDO_LABEL_SETTINGS, Settings
from pyg_sage.training.tasks.edges import EdgeTask
from pyg_sage.training.tasks.pair_labels import PairLabels
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World

_NEARLY_ALL = 0.9


class EdgeProblem(Problem):
    foreign_settings = ("consistency", "positions", *PSEUDO_LABEL_SETTINGS, *LINK_SETTINGS)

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
            edge_time = checked_times(data.edge_time, graph.num_edges, "data.edge_time")
            self.edge_time = Graph.of(data).cpu().arrange(edge_time)
        parts = labels.train, labels.valid, labels.test
        self.identity = [labels.pairs, labels.y, labels.time, self.edge_time, *parts]
        self.edges = graph.adjacency.cpu().edge_index()
        self.hides = not timed and self._edges_tell_labels()

    def _edges_tell_labels(self) -> bool:
        """Whether pairs are edges by their labels, or all are. Otherwise the edges are history."""
        labels = self.labels
        pairs, y = labels.pairs[:, labels.train], labels.y[labels.train]
        linked = (among(pairs, self.edges) | among(pairs.flip(0), self.edges)).double()
        kind = y.unique(return_inverse=True)[1]
        if isinstance(
            self.target, Numbers
        ):  # As where pairs that are no edges have an amount of 0.
            kind = (kind == kind.bincount().argmax()).long()
        return bool((kind.bincount(linked) >= _NEARLY_ALL * kind.bincount()).any())

    def graph_given(self, known: Tensor) -> CompressedData:
        """The graph without the edges that come after the `known` pairs, or stand for others."""
        labels, edges = self.labels, self.edges
        unknown = torch.ones(len(labels.y), dtype=torch.bool).index_fill_(0, known, False)
        if self.edge_time is not None and labels.time is not None:
            later = labels.time[unknown]
            return (
                only_edges(self.graph, self.edge_time < later.min()) if len(later) else self.graph
            )
        if not self.hides:
            return self.graph
        hidden = labels.pairs[:, unknown]
        stands_for = among(edges, hidden) | among(edges.flip(0), hidden)
        # A pair that recurs stays, unless its weight may already count what is to come.
        if "edge_weight" not in self.graph:
            stands_for &= ~among(edges, labels.pairs[:, known])
        return only_edges(self.graph, ~stands_for)

    def shape(self, settings: Settings) -> Shape:
        width = self.labels.summaries(self.labels.train[:0], 0).size(1) * settings.label_inputs
        return replace(super().shape(settings), on_pairs=True, num_summaries=width)

    def default_settings(self) -> list[Settings]:
        return defaults.for_edges(self.graph, self.labels)

    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        known = NUMBER_METRICS if isinstance(self.target, Numbers) else NODE_METRICS
        if metric is not None:
            return (resolve(metric, known),)
        names = self.labels.target.default_metrics(self.labels.y[self.labels.train])
        return tuple(m for m in (resolve(name, known) for name in names) if not self.lacks(m))

    def lacks(self, metric: Metric) -> str | None:
        y = self.labels.y
        return one_class(metric, y[self.labels.valid], y[self.labels.test], "pairs")

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model = new_model(settings, shape, self.graph)
        return EdgeTask(model, self.labels, self.graph_given, metrics, world)

    def baselines(self, metric: Metric, refit: bool) -> Baselines:
        return edge_baselines(self.labels, self.graph.num_nodes, metric)
