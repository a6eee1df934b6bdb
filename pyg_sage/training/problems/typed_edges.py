"""Predicting classes or numbers on pairs, on a graph with types, times or edge features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.graph.typed import EdgeType
from pyg_sage.training.defaults import links as link_defaults
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.problems.edges import EdgeProblem
from pyg_sage.training.problems.relations import echoes_of
from pyg_sage.training.problems.typed_pairs import TypedPairs
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.edges import EdgeTask
from pyg_sage.training.tasks.pair_labels import PairLabels
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World


class TypedEdgeProblem(EdgeProblem, TypedPairs):
    """The labelled pairs have their ids in the `FlatGraph`."""

    def __init__(
        self,
        data: Data | HeteroData,
        pairs: Any,
        y: Any,
        time: Any,
        split: Sequence[Any],
        task: Any,
        seed: int,
        edge_type: Any = None,
    ) -> None:
        self.whole = self.flat = whole = self.read(data, edge_type, (pairs, y, time))
        self.graph, typed, pairs = whole.messages, whole.typed, whole.placed_pairs(pairs, "pairs")
        own = typed.edges.get(whole.target)
        if time is None and own is not None and own.time is not None:
            raise ValueError("the edges have times, so the pairs need theirs: pass time")
        if time is None and whole.times:
            self.notes.append("The pairs have no time of their own, and see all times.")
        if time is not None and typed.all_times:
            time = typed.times(time, pairs.size(1), "time")
        labels = PairLabels.of(pairs, y, time, split, task, whole.num_nodes, seed)
        self._adopt(labels)
        self.timed = labels.time is not None and bool(typed.all_times)
        self.telling = self._telling_relations()
        if self.timed:
            assert labels.time is not None
            self.flat = whole.through(labels.time[labels.train].max())
            self.until = labels.time[labels.valid].max()
            self.forms.append(whole.through(self.until))

    def _telling_relations(self) -> dict[EdgeType, bool]:
        """Those whose edges may follow from labels, and whether each keeps recurring pairs."""
        graph, found = self.whole, {}
        echoes = echoes_of(graph, self.labels.pairs)
        for kind, edges in graph.typed.edges.items():
            if {*kind[::2]} != {*graph.target[::2]} or (self.timed and edges.time is not None):
                continue
            linked = self._linked(graph.pairs(kind))
            bare = edges.weight is None and edges.attr is None
            if kind in echoes or self._edges_tell_labels(linked):
                found[kind] = bare and bool(linked[self.used].all())
        return found

    def snapshot(self, known: Tensor) -> FlatGraph:
        """The graph without the edges that come after the `known` pairs, or stand for others."""
        graph, labels = self.whole, self.labels
        graph = graph.only(
            {
                kind: ~self._stand_for_others(graph.pairs(kind), known, keeps_recurring)
                for kind, keeps_recurring in self.telling.items()
            }
        )
        if not self.timed or labels.time is None:
            return graph
        for part in labels.train, labels.valid, labels.test:
            if len(later := labels.time[part[~torch.isin(part, known)]]):
                return graph.before(later.min(), later.max())
        return graph

    def default_settings(self, metric: Metric) -> list[Settings]:
        return link_defaults.for_typed_edges(self.flat, self.labels)

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model = self.new_model(settings, shape)
        return EdgeTask(
            model, self.labels, lambda known: model.flattened(self.snapshot(known)), metrics, world
        )
