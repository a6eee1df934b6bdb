"""A graph's links as a recommender sees them: what is known, what is eligible, what is popular."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.transforms import with_reverses
from pyg_sage.nn.ranking import Scorer, best_links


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
            mask, candidates = kinds[sources] == kind, (kinds & kind == 0).nonzero()[:, 0]
            blocks = best_links(scorer, self.known, sources[mask], candidates, k)
            targets[mask], scores[mask] = map(torch.cat, zip(*blocks, strict=True))
        return targets, scores
