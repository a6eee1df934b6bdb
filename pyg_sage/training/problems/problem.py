"""One run's data, checked: what it may hold, how it is split, and the task that it poses."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.graph.attributes import STRUCTURE
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.features import is_constant, is_nearly_constant
from pyg_sage.training.model.graphs import checksum
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.start import Start
from pyg_sage.training.model.targets import Target
from pyg_sage.training.settings import Settings, changed
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World

Baselines = dict[str, dict[str, float]]  #: By name, and then by "valid" and "test".

NODE_LABELS = "y", "num_classes", "train_mask", "val_mask", "test_mask"

#: PyG's names for what would change the task, and which the trainer cannot use.
_UNUSABLE = {
    "edge_attr|edge_weights": "the trainer takes one number an edge, as data.edge_weight",
    "(.*_)?edge_label.*|(train|val|valid|test)_(.*_)?edge.*": (
        "the trainer learns nodes' labels from y, links from a graph or a split, and pairs' "
        "labels from the arguments of train_edges"
    ),
    "(edge|node)_type": "the trainer takes types as a HeteroData, which to_heterogeneous() gives",
    "((edge|node|input)_)?time|input_nodes": "this task takes no such times or seeds here",
}


class Problem(ABC):
    """Holds no setting, so every candidate of a run shares it."""

    split: str  #: Says how the data is split.
    graph: CompressedData  #: The one to train on.
    target: Target | None
    identity: list[Tensor | None]  #: The labels or pairs, by which a checkpoint knows its data.
    foreign_settings: tuple[str, ...]  #: Those that only other tasks read.
    parts: tuple[Tensor, ...] = ()  #: See `Report.parts`.
    start = Start()
    wants_state = True  #: Whether the defaults may add per-node state to features.

    def __init__(self, data: Data, graph: CompressedData, read: tuple[str, ...]) -> None:
        """Refuses or notes the attributes of `data` that are not `read`."""
        self.given = self.graph = graph
        self.notes: list[str] = []
        unread = sorted(set(data.keys()) - {*STRUCTURE, "x", "edge_weight", *read})
        self.note_unread([f"data.{key}" for key in unread])

    def note_unread(self, paths: list[str]) -> None:
        """Each path ends with a dot and an attribute's name."""
        for path in paths:
            for pattern, reason in _UNUSABLE.items():
                if re.fullmatch(pattern, path.rpartition(".")[2]):
                    raise ValueError(f"{path} would be ignored: {reason}. Remove it to go on")
        if paths:
            self.notes.append(f"Not used: {', '.join(paths)}.")

    @cached_property
    def checksum(self) -> str:
        return checksum(self.given, self.identity)

    def drop_constant_features(self) -> None:
        if "x" in self.graph and is_constant(self.graph.x):
            self.graph = copy.copy(self.graph)
            del self.graph.x
            self.notes.append("x is the same for every node, so training goes without it.")
        elif self.wants_state and "x" in self.graph and is_nearly_constant(self.graph.x):
            self.notes.append(
                "x is the same for nearly every node, so the model also knows nodes by their "
                "place in this graph."
            )

    def check(self, candidates: Sequence[Settings], metric: Metric) -> None:
        """Raises ValueError, before any training, unless these settings and this metric apply."""
        for settings in candidates:
            for name in changed(settings, self.foreign_settings):
                value = getattr(settings, name)
                raise ValueError(f"{name}={value!r} would be ignored: it is for another task")
        if lack := self.lacks(metric):
            raise ValueError(lack)

    def shape(self, settings: Settings) -> Shape:
        return Shape.of(settings, self.graph, (), self.target)

    def new_model(self, settings: Settings, shape: Shape, labels: Tensor | None = None) -> Model:
        """For `self.graph` and its nodes' training `labels`, from whatever the runs start with."""
        model = Model(settings, shape, self.start.network)
        model.fit_inputs(self.graph, labels)
        self.start.transfer(model, self.graph, self.start.ids)
        return model

    def baselines(self, metric: Metric, refit: bool) -> Baselines:
        """The scores of simple methods, given what the model was given."""
        return {}

    def follow_ups(self, best: Settings, metric: Metric) -> list[Settings]:
        """Further default candidates, once the best of the first ones is known."""
        return []

    def handicap(self, settings: Settings, metric: Metric, score: float) -> float:
        """What a default candidate's validation score counts less in the choice."""
        return 0.0

    def refitted(self, settings: Settings) -> "Problem | None":
        """The problem with more to train on, if the chosen settings are to be trained again."""
        return None

    @abstractmethod
    def default_settings(self, metric: Metric) -> list[Settings]:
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
