"""Link scores from counting: popularity, and short paths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.kernels.cpu.paths import path_rows, path_sums
from pyg_sage.nn.ranking import Fill, Scorer
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.links import DatedLinks, Links
from pyg_sage.training.tasks.link_scores import HeldOut

_ITEM_POWERS, _NEIGHBOR_POWERS = (0.0, 0.3, 0.6), (1.0, 0.5, 0.0)  # Validation picks one.
_HALF_LIVES = (0.3, 0.1, 0.03, 0.01)
_ROW_VALUES = 1 << 23


class Popularity:
    """The source's out-degree times the destination's in-degree, or their whole degrees."""

    device = torch.device("cpu")

    def __init__(self, links: Links, directed: bool) -> None:
        self.sent, self.received = links.known.ptr.diff().float(), links.degree
        if not directed:
            self.sent = self.received = links.undirected.ptr.diff().float()

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return self.sent[src.cpu(), None].double() * self.received[dst.cpu()]

    def against(self, candidates: Tensor) -> Fill:
        return lambda src, out: out.copy_(self.received[candidates])


class RecentPopularity(Popularity):
    """The product of both ends' recent degrees."""

    def __init__(self, links: DatedLinks, half_life: float) -> None:
        self.sent = self.received = 1 + links.recent(half_life)


@dataclass(frozen=True)
class Paths:
    """Common neighbours, each divided by its degree to the `power`: 1 is resource allocation.

    Between two sides, the three-step walk RP3β, divided by the item's degree to the `power`.
    """

    links: Links
    power: float = 0.0
    device = torch.device("cpu")

    @property
    def _steps(self) -> int:
        return 2 if self.links.side is None else 3

    def _discount(self, ends: Tensor) -> Tensor:
        return self.links.degree[ends].clamp(min=1).pow(-self.power * (self._steps == 3))

    @cached_property
    def _paths(self) -> tuple[Tensor, Tensor, Tensor, int]:
        graph, power = self.links.undirected, self.power if self._steps == 2 else 1
        return graph.ptr, graph.src, graph.ptr.diff().clamp(min=1).double() ** -power, self._steps

    def _cost(self, starts: Tensor, ends: Tensor) -> Tensor:
        """The edges read for each pair. Those with one start share the paths from it."""
        graph = self.links.undirected
        work = degree = graph.ptr.diff()
        if self._steps == 3:
            work = F.pad(degree[graph.src].cumsum(0), (1, 0))[graph.ptr].diff()
        return work[starts] / starts.bincount()[starts] + degree[ends]

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        starts, ends = src.cpu(), dst.cpu()
        if ends.size(1) == 1 or self._steps == 3:
            pairs = torch.stack([starts.repeat_interleave(ends.size(1)), ends.flatten()])
            turn = self._cost(*pairs.flip(0)) < self._cost(*pairs)
            starts, ends = pairs.flip(0).where(turn, pairs)
            ends = ends[:, None]
        order, out = starts.argsort(), torch.empty(ends.shape)
        out[order] = path_sums(*self._paths, starts[order], ends[order])
        return out.view(dst.shape) * self._discount(dst.cpu())

    def against(self, candidates: Tensor) -> Fill:
        graph, discount = self.links.undirected, self._discount(candidates)
        step = max(8, _ROW_VALUES // graph.num_dst)

        def fill(src: Tensor, out: Tensor) -> None:
            for starts, rows in zip(src.split(step), out.split(step), strict=True):
                sums = path_rows(*self._paths, starts)
                torch.mul(sums.index_select(1, candidates), discount, out=rows)

        return fill


def link_baselines(valid: HeldOut, test: HeldOut, metric: Metric) -> dict[str, dict[str, float]]:
    """Each baseline's scores, from the links that the model had."""

    def tuned(scorer: Callable[[Any, Any], Scorer], choices: Sequence[Any]) -> dict[str, float]:
        tried = {c: valid.scores(scorer(valid.links, c), (metric,))[metric.name] for c in choices}
        best = max(tried, key=lambda choice: metric.merit(tried[choice]))
        tested = test.scores(scorer(test.links, best), (metric,))
        return {"valid": tried[best]} | ({"test": tested[metric.name]} if tested else {})

    found = {"popularity": tuned(Popularity, [True] if valid.links.symmetric else [True, False])}
    if isinstance(valid.links, DatedLinks):
        found["recent popularity"] = tuned(RecentPopularity, _HALF_LIVES)
    if valid.links.side is None:
        return found | {"common neighbours": tuned(Paths, _NEIGHBOR_POWERS)}
    return found | {"a three-step walk": tuned(Paths, _ITEM_POWERS)}
