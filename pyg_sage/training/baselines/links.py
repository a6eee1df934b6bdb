"""Link scores from counting: popularity, and short paths."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_sage.kernels.cpu.paths import path_rows, path_sums
from pyg_sage.nn.ranking import Fill, Scorer
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.links import Links
from pyg_sage.training.tasks.link_scores import HeldOut

_POWERS = (0.0, 0.3, 0.6)  # Of an item's degree, by which the walk's score is divided.
_ROW_VALUES = 1 << 23


class Popularity:
    """The source's out-degree times the destination's in-degree."""

    device = torch.device("cpu")

    def __init__(self, links: Links) -> None:
        self.sent, self.received = links.known.ptr.diff().float(), links.degree

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return self.sent[src.cpu(), None].double() * self.received[dst.cpu()]

    def against(self, candidates: Tensor) -> Fill:
        return lambda src, out: out.copy_(self.received[candidates])


@dataclass(frozen=True)
class Paths:
    """Resource allocation or, between two sides, the three-step walk that is known as RP3β."""

    links: Links
    power: float = 0.0
    device = torch.device("cpu")

    @property
    def _steps(self) -> int:
        return 2 if self.links.side is None else 3

    def _discount(self, ends: Tensor) -> Tensor:
        return self.links.degree[ends].clamp(min=1).pow(-self.power)

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        graph, starts, ends = self.links.undirected, src.cpu(), dst.cpu()
        if ends.size(1) == 1:  # Starting from the better linked end, a hub's row is read once.
            turn = graph.ptr.diff()[ends[:, 0]] > graph.ptr.diff()[starts]
            turn &= self._steps == 2
            starts, ends = (
                ends[:, 0].where(turn, starts),
                starts[:, None].where(turn[:, None], ends),
            )
        order, out = starts.argsort(), torch.empty(ends.shape)
        out[order] = path_sums(graph.ptr, graph.src, self._steps, starts[order], ends[order])
        return out * self._discount(dst.cpu())

    def against(self, candidates: Tensor) -> Fill:
        graph, discount = self.links.undirected, self._discount(candidates)
        step = max(8, _ROW_VALUES // graph.num_dst)

        def fill(src: Tensor, out: Tensor) -> None:
            for starts, rows in zip(src.split(step), out.split(step), strict=True):
                sums = path_rows(graph.ptr, graph.src, self._steps, starts)
                torch.mul(sums.index_select(1, candidates), discount, out=rows)

        return fill


def link_baselines(valid: HeldOut, test: HeldOut, metric: Metric) -> dict[str, dict[str, float]]:
    """Each baseline's scores, from the links that the model had."""

    def score(part: HeldOut, scorer: Scorer) -> float | None:
        return part.scores(scorer, (metric,)).get(metric.name)

    trained_on, tested_on, two_sided = valid.links, test.links, valid.links.side is not None
    tried = {
        p: score(valid, Paths(trained_on, p)) or 0.0 for p in (_POWERS if two_sided else [0.0])
    }
    power = max(tried, key=lambda p: metric.merit(tried[p]))
    found = {
        "popularity": (score(valid, Popularity(trained_on)), score(test, Popularity(tested_on))),
        "a three-step walk" if two_sided else "resource allocation": (
            tried[power],
            score(test, Paths(tested_on, power)),
        ),
    }
    return {
        name: {part: s for part, s in zip(("valid", "test"), scores, strict=True) if s is not None}
        for name, scores in found.items()
    }
