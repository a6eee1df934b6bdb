"""Predicting classes or numbers on nodes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.graph.attributes import node_ids
from pyg_sage.training.baselines.nodes import node_baselines
from pyg_sage.training.defaults import nodes as defaults
from pyg_sage.training.defaults import state as state_defaults
from pyg_sage.training.metrics import Metric, label_metrics, one_class
from pyg_sage.training.model.graphs import subgraph
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.targets import Numbers
from pyg_sage.training.model.typed.graph import PLAIN
from pyg_sage.training.problems.graph_lists import Parts
from pyg_sage.training.problems.problem import Baselines, Problem
from pyg_sage.training.settings import (
    LINK_SETTINGS,
    STATE_SETTINGS,
    TIME_SETTINGS,
    Settings,
    changed,
)
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.nodes import NodeTask
from pyg_sage.training.tasks.partitions import PartitionTask
from pyg_sage.training.tasks.presummed import PresummedTask, model_obstacle
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World


class NodeProblem(Problem):
    foreign_settings: tuple[str, ...] = (*LINK_SETTINGS, *TIME_SETTINGS)
    kind = PLAIN  #: The labelled type.
    #: If inductive, the graphs of training, validation and test. Each begins with the one before.
    stages: Sequence[Any] = ()

    def __init__(
        self,
        data: Data,
        graph: CompressedData,
        seed: int,
        task: str | None = None,
        inductive: bool | Parts = False,
    ) -> None:
        """`inductive` may say itself which nodes are held out."""
        labels = Labels.of(data, graph.num_nodes, seed, task)
        super().__init__(data, graph, labels.read)
        self._adopt(labels)
        if inductive:
            self._hold_out(graph, data, inductive)
            self.graph = self.stages[0]

    def _adopt(self, labels: Labels) -> None:
        self.labels, self.split, self.target = labels, labels.split, labels.target
        self.notes += labels.notes
        self.parts = labels.train, labels.valid, labels.test
        self.identity = [*self.parts, labels.y]

    def _hold_out(self, graph: Any, data: Data, parts: bool | Parts) -> Tensor:
        """Sets `stages`, and numbers the labels' nodes as those do. Returns their old numbers."""
        labels = self.labels
        if not isinstance(parts, dict):
            part = torch.zeros(len(labels.y), dtype=torch.long)
            for name in labels.read:  # Also the held-out nodes that have no label.
                if found := re.search("val|dev|test", name.lower()):
                    part[node_ids(data[name], len(part), name)] = 2 if found[0] == "test" else 1
            part[labels.train], part[labels.valid], part[labels.test] = 0, 1, 2
            parts = {self.kind: part}
        orders = {kind: part.argsort(stable=True) for kind, part in parts.items()}
        self.stages = [
            self._subgraph(graph, {k: ids[parts[k][ids] <= stage] for k, ids in orders.items()})
            for stage in range(3)
        ]
        order = orders[self.kind]
        place = order.argsort()
        train, valid, test = (place[nodes] for nodes in self.parts)
        self.labels = replace(labels, y=labels.y[order], train=train, valid=valid, test=test)
        self.identity += parts.values()
        self.sizes = [int((parts[self.kind] <= stage).sum()) for stage in range(3)]
        return order

    def _subgraph(self, graph: Any, kept: dict[str, Tensor]) -> Any:
        return subgraph(graph, kept[self.kind])

    def _labels_at(self, stage: int) -> Labels:
        """The labels of the nodes that are there at that stage."""
        if not self.stages:
            return self.labels
        labels, count = self.labels, self.sizes[stage]
        valid, test = (nodes[nodes < count] for nodes in (labels.valid, labels.test))
        return replace(labels, y=labels.y[:count], valid=valid, test=test)

    def default_settings(self, metric: Metric) -> list[Settings]:
        if not self.stages:
            stateless = not self.wants_state and "x" in self.graph
            return defaults.for_nodes(self.graph, self.labels, metric, stateless)
        if "x" not in self.graph:
            raise ValueError("nodes that training never sees can be told apart only by x")
        return defaults.for_nodes(self.stages[1], self._labels_at(1), metric, stateless=True)

    def follow_ups(self, best: Settings, metric: Metric) -> list[Settings]:
        if not self.wants_state or not defaults.is_searched(self.graph):
            return []
        evidence = state_defaults.Evidence.of(self.graph, self.labels, metric)
        return state_defaults.other_inputs(best, self.graph, self.labels, evidence)

    def handicap(self, settings: Settings, metric: Metric, score: float) -> float:
        return state_defaults.handicap(settings, self.labels, metric, score)

    def check(self, candidates: Sequence[Settings], metric: Metric) -> None:
        super().check(candidates, metric)
        for settings in candidates if self.stages else ():
            for name in changed(settings, STATE_SETTINGS):
                raise ValueError(f"{name} is per-node state, which inductive training excludes")

    def shape(self, settings: Settings) -> Shape:
        return replace(super().shape(settings), calibrated=not isinstance(self.target, Numbers))

    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        y = self.labels.y[self.labels.train]
        return label_metrics(metric, self.labels.target, y, self.lacks)

    def lacks(self, metric: Metric) -> str | None:
        y = self.labels.y
        return one_class(metric, y[self.labels.valid], y[self.labels.test], "nodes")

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        seen = self._labels_at(0)
        model = self.new_model(settings, shape, seen.known())
        inputs = model.preprocessor(self.graph)
        task = _node_task(model, inputs, self.labels, metrics, world, seen)
        if self.stages:
            held = (task.place(model.preprocessor(graph))[0] for graph in self.stages[1:])
            task.valid_data, task.test_data = held
        else:
            task.infer_parts_alone()
        return task

    def baselines(self, metric: Metric, refit: bool) -> Baselines:
        return node_baselines(self.stages[2] if self.stages else self.graph, self.labels, metric)


def _node_task(model: Model, inputs: CompressedData, *others: Any) -> NodeTask:
    """The kind of task that the model's settings call for."""
    fanouts = model.settings.fanouts
    if model.settings.partitions:
        return PartitionTask(model, inputs, *others)
    if fanouts[-1] != -1:
        return NodeTask(model, inputs, *others)
    if (obstacle := model_obstacle(model, inputs.x)) is None:
        return PresummedTask(model, inputs, *others)
    task = NodeTask(model, inputs, *others)
    if set(fanouts) != {-1}:  # Such a run was not meant to read most of the graph at each step.
        task.notes.append(
            f"With {obstacle}, the last fan-out of -1 cannot be summed once for all steps, so each "
            "step gathers that whole hop."
        )
    return task
