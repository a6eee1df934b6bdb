"""A graph's links as a recommender sees them: what is known, what is eligible, what is popular."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.transforms import with_reverses
from pyg_sage.nn.ranking import Scorer, best_links

_HALF_LIVES = (0.1, 0.01)


class Links:
    """On the CPU, wherever the graph is."""

    def __init__(self, data: CompressedData) -> None:
        self.data = CompressedData(adjacency=data.adjacency.cpu(), num_nodes=data.num_nodes)
        self.side: Tensor | None = data.side.cpu() if "side" in data else None
        self.data.side = self.side

    @cached_property
    def symmetric(self) -> bool:
        return self.data.adjacency.edge_stats().symmetric

    @cached_property
    def undirected(self) -> Graph:
        return with_reverses(self.data).adjacency

    @cached_property
    def known(self) -> Graph:
        """Each node's row lists those that it links to. Between two sides, direction is ignored."""
        if self.symmetric or self.side is not None:
            return self.undirected
        return self.data.adjacency.transpose()

    @cached_property
    def degree(self) -> Tensor:
        """How often each node is a link's destination."""
        return (self.data.adjacency if self.side is None else self.undirected).ptr.diff().float()

    @cached_property
    def popularity(self) -> Tensor:
        """What a model's `popularity` term takes the logarithm of."""
        return self.degree.clamp(min=1)

    @cached_property
    def eligible(self) -> Tensor:
        """The mask of the nodes that may be recommended."""
        return torch.ones(self.data.num_nodes, dtype=torch.bool)

    def negative_weights(self, power: float) -> Tensor | None:
        """What a negative destination is drawn in proportion to; None for uniformly."""
        if self.side is not None:
            return self.degree.pow(power) * self.side
        return self.degree.pow(power) if power else None

    def best(
        self, scorer: Scorer, sources: Tensor, k: int, kinds: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The [sources, k] best new partners and their scores; see `best_links`.

        Partners share no bit of `kinds`, which by default are the sides.
        """
        if kinds is None:
            kinds = torch.zeros_like(self.degree).long() if self.side is None else 1 + self.side
        targets = torch.empty(len(sources), k, dtype=torch.long)
        scores = torch.empty(len(sources), k)
        for kind in kinds[sources].unique():
            mask = kinds[sources] == kind
            candidates = ((kinds & kind == 0) & self.eligible).nonzero()[:, 0]
            blocks = best_links(scorer, self.known, sources[mask], candidates, k)
            targets[mask], scores[mask] = map(torch.cat, zip(*blocks, strict=True))
        return targets, scores


class DatedLinks(Links):
    """Links up to some moment. Recent ones count for more, and some nodes may not exist yet."""

    def __init__(self, data: CompressedData, pairs: Tensor, time: Tensor, eligible: Tensor) -> None:
        """`pairs` are the links, and `time` theirs."""
        super().__init__(data)
        self.pairs, self.time, self.eligible = pairs, time, eligible[: data.num_nodes]

    def recent(self, half_life: float) -> Tensor:
        """The degree, where a link counts half once that fraction of the links has followed it."""
        later = len(self.time) - torch.searchsorted(self.time.sort().values, self.time, right=True)
        weight = 0.5 ** (later / (half_life * len(self.time))).clamp(max=30)
        return self.pairs.flatten().bincount(weight.repeat(2), self.data.num_nodes).float()

    @cached_property
    def popularity(self) -> Tensor:
        return 1 + torch.stack([self.recent(half_life) for half_life in _HALF_LIVES]).sum(0)

    def negative_weights(self, power: float) -> Tensor:
        weights = self.popularity.pow(power) * self.eligible
        return weights if self.side is None else weights * self.side
