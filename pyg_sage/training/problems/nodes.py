"""Classifying nodes."""

from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.training import defaults
from pyg_sage.training.baselines.nodes import node_baselines
from pyg_sage.training.metrics import Metric, label_metrics, one_class
from pyg_sage.training.model.model import new_model
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.problems.problem import Baselines, Problem
from pyg_sage.training.settings import LINK_SETTINGS, Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.nodes import NodeTask
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World


class NodeProblem(Problem):
    foreign_settings = LINK_SETTINGS

    def __init__(
        self, data: Data, graph: CompressedData, seed: int, task: str | None = None
    ) -> None:
        self.labels = labels = Labels.of(data, graph.num_nodes, seed, task)
        super().__init__(data, graph, labels.read)
        self.notes += labels.notes
        self.split, self.target = labels.split, labels.target
        self.identity = [labels.train, labels.valid, labels.test, labels.y]

    def default_settings(self, metric: Metric) -> list[Settings]:
        return defaults.for_nodes(self.graph, self.labels, metric)

    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        y = self.labels.y[self.labels.train]
        return label_metrics(metric, self.labels.target, y, self.lacks)

    def lacks(self, metric: Metric) -> str | None:
        y = self.labels.y
        return one_class(metric, y[self.labels.valid], y[self.labels.test], "nodes")

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model = new_model(settings, shape, self.graph, self.labels.known())
        return NodeTask(model, model.preprocessor(self.graph), self.labels, metrics, world)

    def baselines(self, metric: Metric, refit: bool) -> Baselines:
        return node_baselines(self.graph, self.labels, metric)
