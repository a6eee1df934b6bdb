"""Predicting classes or numbers on the nodes of a graph with types, times or edge features."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.datasets.splits import time_parts
from pyg_sage.graph.typed import NodeType
from pyg_sage.training.baselines.typed_nodes import typed_baselines
from pyg_sage.training.defaults import typed_nodes as typed_defaults
from pyg_sage.training.defaults.state import margin
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.typed.flat_ids import flat_edges, flat_ids
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.model.typed.inputs import TypedInputs
from pyg_sage.training.model.typed.node_model import TypedModel
from pyg_sage.training.model.typed.seeds import Seeds
from pyg_sage.training.problems.graph_lists import Parts
from pyg_sage.training.problems.nodes import NodeProblem
from pyg_sage.training.problems.problem import Baselines
from pyg_sage.training.problems.relations import check_reverses_have_times
from pyg_sage.training.settings import (
    LINK_SETTINGS,
    STATE_SETTINGS,
    TIME_SETTINGS,
    Settings,
    changed,
)
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.tasks.typed_nodes import TypedNodeTask
from pyg_sage.training.world import World

_FOR_PLAIN_GRAPHS = (
    *("self_loops", "diffusion", "degree_norm", "message_passing"),
    *("feature_scale", "use_features", "partitions"),
)
_SEEDS = "input_nodes", "input_time"
_HELD_OUT = 0.15  # The latest labels, for validation and again for the test.


class TypedNodeProblem(NodeProblem):
    """`graph` has all the types in one id space, without features."""

    foreign_settings = LINK_SETTINGS

    def __init__(
        self,
        data: Data | HeteroData,
        node_type: NodeType | None,
        seed: int,
        task: str | None = None,
        inductive: bool | Parts = False,
    ) -> None:
        self.typed = typed = TypedGraph.of(data)
        self.kind, self.notes = _labelled_type(typed, node_type), []
        self.seeds, own = Seeds.of(typed, self.kind), typed.others[self.kind]
        self.seeds.check_born(typed)
        self.one_a_node = "input_nodes" not in own
        check_reverses_have_times(typed)
        if typed.all_times and not typed.edges:
            raise ValueError("the graph has times, but no edges")
        table = Data(**{key: value for key, value in own.items() if key not in _SEEDS})
        labels = Labels.of(table, len(self.seeds.nodes), seed, task)
        if self.seeds.time is not None and len(self.seeds.time.unique()) > 1:
            labels = _split_by_time(labels, table, self.seeds.time, task)
        elif self.seeds.time is not None and "input_time" not in own:
            self.notes.append("The labelled nodes have no time of their own, and see all times.")
        read = *labels.read, *_SEEDS
        self.note_unread(typed.unread(lambda kind, key, _: kind == self.kind and key in read))
        self._adopt(labels)
        self.identity += [*typed.tensors, *self.seeds[1:]]
        if inductive and not self.one_a_node:
            raise ValueError("inductive holds out nodes, and with input_nodes the split is of rows")
        if inductive:
            order = self._hold_out(typed, table, inductive)
            self.seeds = self.seeds._replace(time=self.seeds.take(order).time)
            self.typed = self.stages[0]
        self.given = self.graph = flat_edges(self.typed, self.typed.schema(Settings(), self.kind))

    def _subgraph(self, graph: Any, kept: dict[str, Tensor]) -> Any:
        return graph.subgraph(kept)

    @property
    def _until(self) -> Tensor | None:
        """The end of the training period."""
        return None if self.seeds.time is None else self.seeds.time[self.labels.train].max()

    def default_settings(self, metric: Metric) -> list[Settings]:
        stateless = not (self.wants_state and self.one_a_node)
        where = self.typed, self.kind, self._labels_at(0), self._until
        return typed_defaults.for_nodes(*where, stateless, metric)

    def follow_ups(self, best: Settings, metric: Metric) -> list[Settings]:
        """Hiding the latest history harms where the latest event decides the label."""
        return [replace(best, history_dropout=0.0)] if best.history_dropout else []

    def handicap(self, settings: Settings, metric: Metric, score: float) -> float:
        """With times, a model without `history_dropout` gives up serving from old data."""
        if self.seeds.time is None:
            return super().handicap(settings, metric, score)
        return (not settings.history_dropout) * margin(self.labels, metric, score)

    def check(self, candidates: Sequence[Settings], metric: Metric) -> None:
        super().check(candidates, metric)
        if self.start.network is not None:
            raise ValueError("network is for graphs without types, times or edge features")
        for settings in candidates:
            drawn = ["edge_weight='draw'"] * (settings.edge_weight == "draw")
            for name in changed(settings, _FOR_PLAIN_GRAPHS) + drawn:
                raise ValueError(f"{name} is for graphs without types, times or edge features")
            for name in changed(settings, TIME_SETTINGS) if self.seeds.time is None else ():
                raise ValueError(f"{name} needs times")
            for name in changed(settings, (*STATE_SETTINGS, "consistency")):
                if self.seeds.time is not None:
                    raise ValueError(f"{name} reads the whole graph, and so each seed's future")
                if not self.one_a_node:
                    raise ValueError(f"{name} needs one label a node, and so no input_nodes")

    def shape(self, settings: Settings) -> Shape:
        schema = self.typed.schema(settings, self.kind, self._until)
        schema = replace(schema, span=self.typed.span(self._until))
        return replace(super().shape(settings), schema=schema)

    def baselines(self, metric: Metric, refit: bool) -> Baselines:
        graph = self.stages[2] if self.stages else self.typed
        return typed_baselines(graph, self.seeds, self.labels, self.typed.span(self._until), metric)

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model, labels, seen = TypedModel(settings, shape), self.labels, self._labels_at(0)
        self.typed.check(model.schema)
        model.moments.fit(self.typed, self._until)
        if settings.has_state:
            others = self.graph.num_nodes - len(seen.y)
            y = torch.cat([seen.y, seen.y.new_empty(others, *seen.y.shape[1:])])
            model.preprocessor.fit(self.graph, replace(seen, y=y).known())
        if (init := self.start.init) is not None and (old := init.shape.schema) is not None:
            # With another labelled type, the same graph has another numbering.
            known = init.shape.graphs
            same = known and fingerprint(flat_edges(self.typed, old).adjacency) in known
            ids = "same" if same and self.start.ids is None else self.start.ids
            ids = flat_ids(self.typed, model.schema, init.shape, ids)
            self.start.transfer(model, self.graph, ids)
        inputs = TypedInputs(model, self.typed)
        seeds = self.seeds.take(torch.arange(len(seen.y)))
        task = TypedNodeTask(model, (inputs, seeds), labels, metrics, world, seen)
        if self.stages or inputs.timed:
            valid, test = [TypedInputs(model, graph) for graph in self.stages[1:]] or [inputs] * 2
            task.valid_data = valid, self.seeds.take(labels.valid)
            task.test_data = (test, self.seeds.take(labels.test)) if len(labels.test) else None
        return task


def _labelled_type(graph: TypedGraph, given: NodeType | None) -> NodeType:
    found = [kind for kind in graph.nodes if "y" in graph.others[kind]]
    if given is not None and given not in found:
        raise ValueError(f"node_type is {given!r}, but the node types with y are {found}")
    if not found:
        raise ValueError("no node type has y: use train_links to train without labels")
    split = [kind for kind in found if "train_mask" in graph.others[kind]]
    if given is None and len(found) > 1 and len(split) != 1:
        raise ValueError(f"the node types {found} all have y: name one as node_type")
    return given or (split or found)[0]


def _split_by_time(labels: Labels, table: Data, time: Tensor, task: str | None) -> Labels:
    """Where a part was drawn at random, the latest labels take its place."""
    if "random" not in labels.split:
        return labels
    given = any(name not in ("y", "num_classes") for name in labels.read)
    rows = torch.cat([labels.train, labels.valid, *[labels.test] * (not given)])
    size = math.ceil(_HELD_OUT * len(rows))
    valid, test = map(torch.from_numpy, time_parts(time[rows].numpy(), [size, size * (not given)]))
    train, valid, test = rows[~valid & ~test], rows[valid], labels.test if given else rows[test]
    masks = {
        f"{name}_mask": torch.zeros(len(time), dtype=torch.bool).index_fill_(0, part, True)
        for name, part in {"train": train, "val": valid, "test": test}.items()
    }
    masked = Data(y=table.y, num_classes=table.get("num_classes"), **masks)
    out, how = Labels.of(masked, len(time), 0, task), "by time"
    if given:
        how = f"{labels.split.partition(', and')[0]}, and the latest to validate"
    sizes = f"({len(train):,} / {len(valid):,} / {len(test):,} labels)"
    return replace(out, split=f"{how} {sizes}", read=labels.read, notes=labels.notes)
