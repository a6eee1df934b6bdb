"""Scores a model or a baseline on held-out links: against given negatives, or against all nodes."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_sage.datasets.links import Pairs
from pyg_sage.graph import Graph
from pyg_sage.graph.pair_keys import distinct, pack, unpack
from pyg_sage.graph.sides import user_first
from pyg_sage.graph.transforms import among, with_pairs
from pyg_sage.nn.ranking import Scorer
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.links import Links

#: For validation and test: the sources that are always ranked, and the scores and the edges that
#: ranking more of them may take in all.
_BUDGETS = {"valid": (1_000, 2e8, 1e10), "test": (2_000, 4e9, 1e11)}


class HeldOut:
    """One part's pairs, and the `links` that a scorer may read."""

    def __init__(
        self,
        part: str,
        pairs: Pairs,
        links: Links,
        earlier: Tensor | None = None,
        origin: Graph | None = None,
    ) -> None:
        """The `earlier` pairs, such as those of validation, are no candidates either.

        Pairs that were taken from `origin` without regard to direction get theirs back from it.
        """
        self.origin = origin
        self.part, self.pairs, self.links, self.earlier = part, pairs, links, earlier

    @cached_property
    def known(self) -> Links:
        if self.earlier is None:
            return self.links
        return Links(with_pairs(self.links.data, self.earlier.cpu()))

    @cached_property
    def wanted(self) -> Tensor:
        """The distinct pairs to recommend, ordered by source. One that is known already is not."""
        pairs, known = self.pairs.pos.cpu().long(), self.known
        if known.side is not None:
            pairs = user_first(pairs, known.side)
        elif known.symmetric:
            pairs = torch.cat([pairs, pairs.flip(0)], 1)
        elif self.origin is not None:
            pairs = torch.cat([pairs, pairs.flip(0)], 1)
            pairs = pairs[:, among(pairs, self.origin.edge_index())]
        pairs = unpack(distinct(pack(*pairs.numpy())))
        return pairs[:, ~among(pairs, known.known.edge_index().flip(0)) & (pairs[0] != pairs[1])]

    @cached_property
    def sources(self) -> tuple[Tensor, Tensor, int]:
        """The sources that are ranked, their numbers of pairs, and how many sources there are."""
        sources, counts = self.wanted[0].unique_consecutive(return_counts=True)
        (least, scores, edges), side = _BUDGETS[self.part], self.known.side
        candidates = self.known.data.num_nodes if side is None else int(side.sum())
        most = max(least, int(min(scores / candidates, edges / max(1, self.known.known.num_edges))))
        chosen = torch.randperm(len(sources), generator=torch.Generator().manual_seed(0))[:most]
        return sources[chosen], counts[chosen], len(sources)

    def scores(self, scorer: Scorer, metrics: tuple[Metric, ...]) -> dict[str, float]:
        """By name. Empty where nothing is held out."""
        if self.pairs.pos.size(1) == 0:
            return {}
        found = {}
        if top := max(metric.top for metric in metrics):
            sources, counts, _ = self.sources
            best = self.known.best(scorer, sources, top)[0]
            pairs = torch.stack([sources.repeat_interleave(top), best.clamp(min=0).flatten()])
            hits = among(pairs, self.wanted).view_as(best) & (best >= 0)
            found = {m.name: float(m.score(hits[:, : m.top], counts)) for m in metrics if m.top}
        if others := [metric for metric in metrics if not metric.top]:
            positives, negatives = self._pair_scores(scorer)
            usable = [metric for metric in others if negatives.size(-1) >= metric.min_negatives]
            found |= {metric.name: float(metric.score(positives, negatives)) for metric in usable}
        return found

    def _pair_scores(self, scorer: Scorer) -> tuple[Tensor, Tensor]:
        pos, neg, neg_dst = self.pairs.pos, self.pairs.neg, self.pairs.neg_dst
        positives = scorer.pairs(pos[0], pos[1, :, None])[:, 0].cpu()
        if neg is not None:
            return positives, scorer.pairs(neg[0], neg[1, :, None])[:, 0].cpu()
        assert neg_dst is not None
        return positives, scorer.pairs(pos[0], neg_dst).cpu()
