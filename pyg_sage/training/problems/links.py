"""Predicting links, and recommending."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.links import LinkData
from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.graph.sides import across, evident_side
from pyg_sage.graph.transforms import among, as_edges, with_pairs
from pyg_sage.training.baselines.links import link_baselines
from pyg_sage.training.defaults import links as link_defaults
from pyg_sage.training.metrics import LINK_METRICS, Metric, link_metric
from pyg_sage.training.model.graphs import checksum, compress, fingerprint
from pyg_sage.training.model.links import Links
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.problems.link_splits import NO_PAIRS, random_parts
from pyg_sage.training.problems.problem import NODE_LABELS, Baselines, Problem
from pyg_sage.training.settings import (
    LABEL_SETTINGS,
    PSEUDO_LABEL_SETTINGS,
    TIME_SETTINGS,
    Settings,
)
from pyg_sage.training.tasks.held_out import sealed
from pyg_sage.training.tasks.link_scores import HeldOut
from pyg_sage.training.tasks.links import LinkTask
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.tasks.views import ViewTask
from pyg_sage.training.world import World

_FEW_CANDIDATES = 100  # Recall@20 among so few is near 1 whatever the order.


class LinkProblem(Problem):
    foreign_settings = (
        "consistency",
        "state_dropout",
        "partitions",
        *TIME_SETTINGS,
        *LABEL_SETTINGS,
        *PSEUDO_LABEL_SETTINGS,
    )
    has_other_relations = False

    def __init__(
        self,
        data: Data | LinkData,
        seed: int,
        refit: bool | Data | None = False,
        find_sides: bool = False,
        split: Any = None,
    ) -> None:
        """`refit` and `split` are those of `train_links`. `find_sides` takes evident sides."""
        plain: Data = data.data if isinstance(data, LinkData) else data
        graph = compress(plain, sided=True)
        super().__init__(plain, graph, (*NODE_LABELS, "side"))
        if find_sides and "side" not in graph:
            self._find_sides(data)
        #: The graph that a refit trains on, if that is not this one with the validation pairs.
        self.whole = None if isinstance(refit, bool | None) else compress(refit, sided=True)
        if self.whole is not None:
            _check_refit(self.whole, graph)
        origin = None
        if isinstance(data, LinkData):
            links, notes = sealed(replace(data, data=graph))
            self.split, self.notes = "the given LinkData", self.notes + notes
        else:
            data, self.split = random_parts(graph, split, seed)
            self.given = compress(data.data, sided=True)
            links = replace(data, data=self.given)
            if data.test.pos.size(1) == 0:
                origin, self.whole = graph.adjacency, graph if self.whole is None else self.whole
        self.refit = refit if isinstance(refit, bool | None) else True
        self.target, self.identity = None, []
        self._note_parts(data)
        self.identity.append(graph.get("side"))
        self.versions = [graph]  #: Other forms of the graph, which per-node state serves too.
        self._rest = links.data  #: Without any held-out pair, even in a refit.
        self._adopt(links, links.valid.pos, origin)

    def _note_parts(self, links: LinkData) -> None:
        self.split += f" ({links.valid.pos.size(1):,} / {links.test.pos.size(1):,} held-out pairs)"
        self.parts = links.valid.pos, links.test.pos
        self.identity.append(links.train)
        for pairs in links.valid, links.test:
            self.identity += [pairs.pos, pairs.neg, pairs.neg_dst]
            if "side" in self.graph and not across(pairs.pos, self.graph.side).all():
                raise ValueError("a held-out pair does not join a user and an item: see data.side")

    def _adopt(self, links: LinkData, earlier: Tensor | None, origin: Graph | None = None) -> None:
        self.links, self.graph, known = links, links.data, Links(links.data)
        self.held_out = {
            "valid": HeldOut("valid", links.valid, known, origin=origin),
            "test": HeldOut("test", links.test, known, earlier),
        }
        self._baselines: dict[tuple[str, bool], Baselines] = {}

    def _find_sides(self, data: Data | LinkData) -> None:
        side = evident_side(self.graph.adjacency)
        held = [data.valid.pos, data.test.pos] if isinstance(data, LinkData) else []
        for pairs in held:
            check_ids(pairs, self.graph.num_nodes, "a held-out pair")
        if side is not None and all(across(pairs, side).all() for pairs in held):
            self.graph.side, items = side, int(side.sum())
            self.notes.append(
                f"Every edge joins one of {len(side) - items:,} users and one of {items:,} items, "
                "so only items are recommended to users. data.side would overrule this."
            )

    def _fingerprints(self) -> Iterator[str]:
        yield from (fingerprint(graph.adjacency) for graph in self.versions)
        if self.whole is not None:
            yield fingerprint(self.whole.adjacency)
            return
        # What the user split is most likely this, with the held-out pairs back in.
        valid, test = self.links.valid.pos, self.links.test.pos
        for pairs in valid, torch.cat([valid, test], 1):
            yield fingerprint(self._rest.adjacency, as_edges(self._rest, pairs))

    def shape(self, settings: Settings) -> Shape:
        return Shape.of(settings, self.graph, self._fingerprints(), None)

    def default_settings(self, metric: Metric) -> list[Settings]:
        return link_defaults.for_links(self.graph)

    def metrics(self, metric: str | Metric | None) -> tuple[Metric, ...]:
        parts, side = (self.links.valid, self.links.test), self.graph.get("side")
        if metric is not None:
            return (link_metric(metric),)
        bare = any(p.pos.size(1) and p.neg is None and p.neg_dst is None for p in parts)
        if side is None and not bare:
            return LINK_METRICS
        few = (self.graph.num_nodes if side is None else side.sum()) <= _FEW_CANDIDATES
        names = ("ndcg", "recall", "map") if few else ("recall", "ndcg", "map")
        return tuple(link_metric(f"{name}@20") for name in names)

    def check(self, candidates: Sequence[Settings], metric: Metric) -> None:
        super().check(candidates, metric)
        if not self.has_other_relations and not all(s.other_relations for s in candidates):
            raise ValueError("other_relations would be ignored: the graph has one relation")
        if self.start.init is not None and self.start.init.settings.id_embeddings:
            self.notes.append("Held-out links that init was trained on make the scores too high.")

    def lacks(self, metric: Metric) -> str | None:
        for name, part in zip(("validation", "test"), self.held_out.values(), strict=True):
            pairs = part.pairs
            negatives = pairs.neg_dst if pairs.neg is None else pairs.neg
            count = 0 if negatives is None else negatives.size(1)
            if pairs.pos.size(1) and not metric.top and count < metric.min_negatives:
                return f"{count} {name} negatives are too few for {metric.name}"
            if pairs.pos.size(1) and metric.top:
                sources, _, total = part.sources
                if total == 0:
                    return f"{metric.name} ranks new links, and every {name} pair is known already"
                note = f"{metric.name} is a mean over a random {len(sources):,} {name} sources."
                self.notes += [note] * (len(sources) < total)
        return None

    def task(
        self, settings: Settings, shape: Shape, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        model = self.new_model(settings, shape)
        return self._task(model, model.preprocessor(self.graph), metrics, world)

    def _task(
        self, model: Model, inputs: CompressedData, metrics: tuple[Metric, ...], world: World
    ) -> Task:
        if model.settings.loss == "cca":
            task = ViewTask(model, inputs, self.held_out, metrics, world)
            if self.links.train is not None:
                task.notes.append("loss='cca' takes no positives, so LinkData.train is not used.")
            return task
        known = self.held_out["valid"].links
        return LinkTask(model, inputs, self.links.train, known, self.held_out, metrics, world)

    def baselines(self, metric: Metric, refit: bool) -> Baselines:
        tested = self._larger if refit and self.whole is None else self
        if (key := (metric.name, refit)) not in self._baselines:
            parts = self.held_out["valid"], tested.held_out["test"]
            self._baselines[key] = link_baselines(*parts, metric)
        return self._baselines[key]

    def refitted(self, settings: Settings) -> Problem | None:
        by_default = self.whole is not None and settings.id_embeddings
        return self._larger if (by_default if self.refit is None else self.refit) else None

    @property
    def _refit_note(self) -> str:
        if self.whole is None:
            return "The model was trained again with the validation pairs, and then tested."
        return "The model was trained again on all the edges, after these scores were taken."

    @cached_property
    def _larger(self) -> "LinkProblem":
        larger, links = copy.copy(self), self.links
        if self.whole is None:
            valid, test = links.valid.pos, links.test.pos
            added = valid[:, ~among(valid, torch.cat([test, test.flip(0)], 1))]
            train = None if links.train is None else torch.cat([links.train, added], 1)
            links = replace(links, data=with_pairs(self.graph, added), train=train)
        else:
            graph = copy.copy(self.whole)
            graph.side = self.graph.get("side")
            if "x" not in self.graph:
                graph.pop("x", None)
            links = LinkData(graph, links.valid, NO_PAIRS)
        larger._adopt(links, None)
        larger.versions, larger.notes = [*self.versions, self.graph], [self._refit_note]
        larger.checksum = checksum(links.data, self.identity)
        return larger


def _check_refit(whole: CompressedData, graph: CompressedData) -> None:
    """The settings that are chosen on `graph` must mean the same on `whole`."""

    def described(data: CompressedData) -> str:
        features, weights = data.x.size(1) if "x" in data else "no", "edge_weight" in data
        return f"{data.num_nodes} nodes, {features} features and {'' if weights else 'no '}weights"

    if described(whole) != described(graph):
        raise ValueError(f"refit has {described(whole)}, but data has {described(graph)}")
    if "side" in whole and "side" in graph and not whole.side.equal(graph.side):
        raise ValueError("refit and data differ in side")
