"""One run's data, checked: what it may hold, how it is split, and the task that it poses."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.links import LinkData
from pyg_sage.datasets.splits import split_edges
from pyg_sage.graph import CompressedData
from pyg_sage.graph.attributes import STRUCTURE
from pyg_sage.training import defaults
from pyg_sage.training.metrics import LINK_METRICS, Metric, node_metric, resolve
from pyg_sage.training.model.features import is_constant
from pyg_sage.training.model.graphs import checksum, compress
from pyg_sage.training.model.model import Shape, new_model
from pyg_sage.training.model.targets import Target
from pyg_sage.training.settings import LINK_SETTINGS, PSEUDO_LABEL_SETTINGS, Settings, changed
from pyg_sage.training.tasks.held_out import sealed
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.links import LinkTask
from pyg_sage.training.tasks.nodes import NodeTask
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World

#: PyG's names for what would change the task, and which the trainer cannot use.
_UNUSABLE = {
    "edge_attr|edge_weights": "the trainer takes one number an edge, as data.edge_weight",
    "(.*_)?edge_label.*|(train|val|valid|test)_(.*_)?edge.*": (
        "the trainer learns nodes' labels from y, and links from a graph or a LinkData"
    ),
    "(edge|node)_type|((edge|node)_)?time": "the trainer takes no types or times",
}


class Problem(ABC):
    """Holds no setting, so every candidate of a run shares it."""

    split: str  #: Says how the data is split.
    graphs: list[CompressedData]  #: The one to train on, and then that before edges were held out.
    target: Target | None
    identity: list[Tensor | None]  #: The labels or pairs, by which a checkpoint knows its data.
    foreign_settings: tuple[str, ...]  #: Those that only other tasks read.

    def __init__(self, data: Data, graph: CompressedData, read: tuple[str, ...]) -> None:
        """Refuses or notes the attributes of `data` that are not `read`."""
        self.given, self.notes = graph, []
        unread = sorted(set(data.keys()) - {*STRUCTURE, "x", "edge_weight", *read})
        for key in unread:
            for pattern, reason in _UNUSABLE.items():
                if re.fullmatch(pattern, key):
                    raise ValueError(f"data.{key} would be ignored: {reason}. Remove it to go on")
        if unread:
            self.notes.append(f"Not used: {', '.join(f'data.{key}' for key in unread)}.")

    @cached_property
    def checksum(self) -> str:
        return checksum(self.given, self.identity)

    def drop_constant_features(self) -> None:
        if "x" in self.graphs[0] and is_constant(self.graphs[0].x):
            self.graphs[0] = copy.copy(self.graphs[0])
            del self.graphs[0].x
            self.notes.append("x is the same for every node, so training goes without it.")

    def check(self, candidates: Sequence[Settings], metric: Metric) -> None:
        """Raises ValueError, before any training, unless these settings and this metric apply."""
        listed = isinstance(candidates, Sequence) and len(candidates) > 0
        if not listed or not all(isinstance(settings, Settings) for settings in candidates):
            raise ValueError(f"settings must be a Settings, several, or None, not {candidates!r}")
        for settings in candidates:
            for name in changed(settings, self.foreign_settings):
                value = getattr(settings, name)
                raise ValueError(f"{name}={value!r} would be ignored: it is for another task")
        if lack := self.lacks(metric):
            raise ValueError(lack)

    def shape(self, settings: Settings) -> Shape:
        return Shape.of(settings, self.graphs, self.target)

    @abstractmethod
    def default_settings(self) -> list[Settings]:
        """The candidates, for when the user gives none."""

    @abstractmethod
    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        """The user's metric, or the default ones. The first chooses the epoch."""

    @abstractmethod
    def lacks(self, metric: Metric) -> str | None:
        """Why the held-out parts cannot be scored by this metric, if they cannot."""

    @abstractmethod
    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        """The task of training a new model."""


class NodeProblem(Problem):
    foreign_settings = LINK_SETTINGS

    def __init__(self, data: Data, graph: CompressedData, seed: int) -> None:
        self.labels = labels = Labels.of(data, graph.num_nodes, seed)
        super().__init__(data, graph, labels.read)
        self.split, self.graphs, self.target = labels.split, [graph], labels.target
        self.identity = [labels.train, labels.valid, labels.test, labels.y]

    def default_settings(self) -> list[Settings]:
        return defaults.for_nodes(self.graphs[0], self.labels)

    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        if metric is not None:
            return (node_metric(metric),)
        names = self.labels.target.default_metrics(self.labels.y[self.labels.train])
        return tuple(metric for metric in map(node_metric, names) if not self.lacks(metric))

    def lacks(self, metric: Metric) -> str | None:
        for part, nodes in ("validation", self.labels.valid), ("test", self.labels.test):
            y = self.labels.y[nodes]
            if metric.name in ("roc_auc", "average_precision") and len(y) and (y == y[0]).all():
                return f"{metric.name} needs two classes, but the {part} nodes have one"
        return None

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model, data = new_model(settings, shape, self.graphs[0], self.labels.known())
        return NodeTask(model, data, self.labels, metrics, world)


class LinkProblem(Problem):
    foreign_settings = ("consistency", *PSEUDO_LABEL_SETTINGS)

    def __init__(self, data: Data | LinkData, seed: int) -> None:
        plain = data.data if isinstance(data, LinkData) else data
        graph = compress(plain)
        super().__init__(plain, graph, ("y", "num_classes", "train_mask", "val_mask", "test_mask"))
        if isinstance(data, LinkData):
            links, notes = sealed(replace(data, data=graph))
            self.split, self.notes = "the given LinkData", self.notes + notes
        else:
            data = split_edges(graph, 0.05, 0.0, seed)
            self.given = compress(data.data)
            links = replace(data, data=self.given)
            self.split = "a random 5% of the linked pairs to validate"
        self.split += f" ({links.valid.pos.size(1):,} / {links.test.pos.size(1):,} held-out pairs)"
        self.links, self.graphs, self.target = links, [links.data, graph], None
        self.identity = [data.train]
        for pairs in data.valid, data.test:
            self.identity += [pairs.pos, pairs.neg, pairs.neg_dst]

    def default_settings(self) -> list[Settings]:
        return defaults.for_links(self.graphs[0])

    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        return LINK_METRICS if metric is None else (resolve(metric, LINK_METRICS),)

    def lacks(self, metric: Metric) -> str | None:
        for part, pairs in ("validation", self.links.valid), ("test", self.links.test):
            negatives = pairs.neg_dst if pairs.neg is None else pairs.neg
            count = 0 if negatives is None else negatives.size(1)
            if pairs.pos.size(1) and count < metric.min_negatives:
                return f"{count} {part} negatives are too few for {metric.name}"
        return None

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model, data = new_model(settings, shape, self.graphs[0])
        return LinkTask(model, data, self.links, metrics, world)
