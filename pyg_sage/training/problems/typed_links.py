"""Predicting one relation's links on a graph with types, times or edge features."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.graph import CompressedData
from pyg_sage.graph.transforms import among
from pyg_sage.graph.typed import EdgeType
from pyg_sage.training.defaults import links as link_defaults
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.graphs import checksum
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.problems import link_splits
from pyg_sage.training.problems.links import LinkProblem
from pyg_sage.training.problems.relations import echoes_of, refuse_untimed
from pyg_sage.training.problems.typed_pairs import TypedPairs
from pyg_sage.training.settings import Settings, changed
from pyg_sage.training.tasks.held_out import sealed
from pyg_sage.training.tasks.link_scores import HeldOut
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.tasks.timed_links import TimedLinkTask
from pyg_sage.training.world import World


class TypedLinkProblem(TypedPairs, LinkProblem):
    """`graph` has the target relation's links alone, and `flat` all that messages pass over."""

    wider: FlatGraph  #: `flat` with the validation pairs.

    def __init__(
        self,
        data: Data | HeteroData | LinkData,
        seed: int,
        refit: bool | Data | HeteroData | None = False,
        find_sides: bool = False,
        split: Any = None,
        edge_type: Any = None,
    ) -> None:
        plain: Any = data.data if isinstance(data, LinkData) else data
        whole, self.target, self._baselines = self.read(plain, edge_type), None, {}
        if find_sides and whole.side is None and isinstance(plain, Data):
            self.graph = copy.copy(whole.links)
            self._find_sides(data)
            whole = replace(whole, side=self.graph.get("side"))
        self.has_other_relations = len(whole.schema.edges) > 1
        self.timed = whole.target in whole.times
        if self.timed and isinstance(data, LinkData):
            raise ValueError("links with times are split by time: pass the whole graph, and split=")
        if self.timed:
            self._split_by_time(whole, split, seed)
        else:
            self._split_at_random(whole, data, split, seed)
        self.forms += [self.wider]
        self.refit = refit if isinstance(refit, bool | None) else True
        self.whole: Any = None
        if not isinstance(refit, bool | None):
            self.whole = _to_refit(refit, whole)
            self.forms += [self.whole]
        elif not (isinstance(data, LinkData) or self.links.test.pos.size(1)):
            self.whole = whole
        self._note_parts(self.links)
        starts = torch.tensor([[0], [whole.rows(whole.target[2]).start]])
        self.parts = tuple(pairs - starts for pairs in self.parts)

    def _split_at_random(self, whole: FlatGraph, data: Any, split: Any, seed: int) -> None:
        if whole.times:
            self.notes.append("The links to predict have no time of their own, and see all times.")
        given = isinstance(data, LinkData)
        if given:
            train = None if data.train is None else whole.placed_pairs(data.train, "train")
            parts = _placed(data.valid, whole), _placed(data.test, whole)
            links, notes = sealed(LinkData(whole.links, parts[0], parts[1], train))
            self.split, self.notes = "the given LinkData", self.notes + notes
        else:
            links, self.split = link_splits.random_parts(whole.links, split, seed)
        valid, test = links.valid.pos, links.test.pos
        held, pairs = torch.cat([valid, test], 1), whole.pairs(whole.target)
        echoes = echoes_of(whole, torch.cat([pairs, held], 1))
        self.notes += [f"{kind} repeats the links, and loses the held-out ones." for kind in echoes]
        if given:
            kept = among(pairs, links.data.adjacency.edge_index())
            self.flat = _without(whole, held, echoes).only({whole.target: kept})
            self.wider = replace(self.flat, added=valid[:, ~among(valid, _both_ways(test))])
            for form in whole, self.flat:  # What the user split is most likely one of these.
                self.forms += [replace(form, added=valid), replace(form, added=held)]
        else:
            self.flat, self.wider = (
                _without(whole, gone, [whole.target, *echoes]) for gone in (held, test)
            )
        origin = None if given or test.size(1) else whole.links.adjacency
        self._adopt(replace(links, data=self.flat.links), valid, origin)

    def _split_by_time(self, whole: FlatGraph, split: Any, seed: int) -> None:
        edges = whole.typed.edges
        for kind in echoes_of(whole, whole.pairs(whole.target)):
            if edges[kind].time is None and edges[whole.target].time is not None:
                refuse_untimed(kind, whole.target)
        starts = link_splits.period_starts(whole, split)
        if not starts:
            raise ValueError(f"{whole.target} has no edges to learn from")
        self.flat, self.wider = _up_to(whole, starts[0]), _up_to(whole, *starts[1:])
        if len(link_splits.first_links(self.flat)[1].unique()) < 2:
            raise ValueError(
                "the training links must have two times or more, so that the earlier ones can "
                "predict the later: change split, or remove the times"
            )
        valid = link_splits.period(self.wider, starts[0], seed)
        test = link_splits.period(whole, starts[1], seed) if starts[1:] else link_splits.NO_PAIRS
        for name, pairs, _ in zip(("validation", "test"), (valid, test), starts, strict=False):
            if pairs.pos.size(1) == 0:
                raise ValueError(f"no pair is first linked in the {name} period: change split")
        #: What each part is scored from: the edges before it, and the nodes that exist by its end.
        self.pasts = (
            replace(self.flat, horizon=self.wider.horizon),
            replace(self.wider, horizon=None),
        )
        self.split, self.until = "by time", self.flat.horizon
        self.graph, self.links = self.flat.links, LinkData(self.flat.links, valid, test)
        self.held_out = {
            "valid": HeldOut("valid", valid, self.pasts[0].known()),
            "test": HeldOut("test", test, self.pasts[1].known()),
        }

    def default_settings(self, metric: Metric) -> list[Settings]:
        return link_defaults.for_typed_links(self.flat)

    def follow_ups(self, best: Settings, metric: Metric) -> list[Settings]:
        """Another relation may mislead, as that of the films that a user disliked does."""
        return [replace(best, other_relations=False)] * self.has_other_relations

    def check(self, candidates: Sequence[Settings], metric: Metric) -> None:
        super().check(candidates, metric)
        for settings in candidates if self.timed else ():
            for name in changed(settings, ("positions", "walk_length")):
                raise ValueError(f"{name} reads the whole graph, and so each link's future")

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model = self.new_model(settings, shape)

        def inputs(graph: FlatGraph) -> CompressedData:
            return model.preprocessor(model.flattened(graph))

        if self.timed and settings.loss != "cca":
            links, time = link_splits.first_links(self.flat)
            task: Task = TimedLinkTask(
                model, inputs, self.flat, (links, time), self.held_out, metrics, world
            )
        else:
            task = self._task(model, inputs(self.flat), metrics, world)
        if self.timed:
            task.valid_data, task.test_data = (task.place(inputs(g))[0] for g in self.pasts)
        return task

    @cached_property
    def _larger(self) -> "TypedLinkProblem":
        larger, links = copy.copy(self), self.links
        larger.flat = flat = self.wider if self.whole is None else self.whole
        train, test = None, links.test if self.whole is None else link_splits.NO_PAIRS
        if links.train is not None and flat.added is not None:
            train = torch.cat([links.train, flat.added], 1)
        if self.timed:
            larger.held_out = self.held_out | {"test": HeldOut("test", test, self.pasts[1].known())}
        else:
            larger._adopt(LinkData(flat.links, links.valid, test, train), None)
        larger.forms, larger.notes = [*self.forms, self.flat], [self._refit_note]
        larger.checksum = checksum(flat.messages, [*self.identity, *flat.typed.tensors])
        return larger


def _up_to(graph: FlatGraph, end: Tensor | None = None) -> FlatGraph:
    """All that is dated up to the last edge before `end`."""
    return graph if end is None else graph.through(graph.before(end, None).now)


def _both_ways(pairs: Tensor) -> Tensor:
    return torch.cat([pairs, pairs.flip(0)], 1)


def _without(graph: FlatGraph, pairs: Tensor, kinds: list[EdgeType]) -> FlatGraph:
    """Those relations lose the pairs, in either direction."""
    return graph.only({kind: ~among(graph.pairs(kind), _both_ways(pairs)) for kind in kinds})


def _placed(part: Pairs, graph: FlatGraph) -> Pairs:
    name, kind = "a held-out pair", graph.target[2]
    return Pairs(
        graph.placed_pairs(part.pos, name),
        None if part.neg is None else graph.placed_pairs(part.neg, name),
        None if part.neg_dst is None else graph.placed(part.neg_dst, kind, name),
    )


def _to_refit(refit: Data | HeteroData, graph: FlatGraph) -> FlatGraph:
    whole = FlatGraph.of(TypedGraph.of(refit), graph.schema)
    for kind, nodes in graph.typed.nodes.items():
        if (count := whole.typed.nodes[kind].count) != nodes.count:
            raise ValueError(f"refit has {count} nodes of {kind!r}, but data has {nodes.count}")
    return replace(whole, side=graph.side)
