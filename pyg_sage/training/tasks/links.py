"""Learning without labels: the decoder tells linked pairs from others by their embeddings."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling

from pyg_sage.datasets.links import LinkData
from pyg_sage.graph import CompressedData
from pyg_sage.nn import link_bce_loss, link_softmax_loss
from pyg_sage.nn.decoders import Decoder
from pyg_sage.sampling import LinkNeighborLoader, random_walk_pairs
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.tasks.task import Part, Task
from pyg_sage.training.world import World

_MIN_STEPS = 8  # A step hides its pairs and their reverses: a quarter of the edges at most.


def pairs_a_step(batch_size: int, num_pairs: int) -> int:
    """The batch size, or less where a batch would hide too much of the graph."""
    return max(1, min(batch_size, num_pairs // _MIN_STEPS))


class LinkTask(Task):
    """Positives are edges or pairs from random walks; negatives replace their destinations."""

    def __init__(
        self,
        model: Model,
        data: CompressedData,
        links: LinkData,
        metrics: tuple[Metric, ...],
        world: World,
    ) -> None:
        super().__init__(model, data, metrics, world)
        self.links, self.graph, settings = links, links.data.adjacency, self.settings
        if settings.walk_length:  # Each epoch has a loader of its own, and they share the sort.
            self.data.adjacency = self.data.adjacency.sort_rows()
            self.num_items = self.graph.num_dst * settings.walk_length
            if links.train is not None:
                self.notes.append("Random walks give the positives, in place of LinkData.train.")
        else:
            self.loader = self._loader(self._positives())
            self.num_items = len(self.loader.dataset)
        self.batch_size = pairs_a_step(settings.batch_size, self.num_items)

    def _positives(self) -> Tensor | None:
        """The supervision pairs, less self pairs; None where the graph's own edges serve."""
        pairs, graph = self.links.train, self.graph
        if pairs is None:
            changed = self.data.num_edges != graph.num_edges or self.settings.diffusion
            # A few self pairs teach nothing and do no harm, and spare a copy of every edge.
            if not changed and 100 * graph.edge_stats().loops < graph.num_edges:
                return None
            pairs = graph.edge_index()
        loops = pairs[0] == pairs[1]
        return pairs[:, ~loops] if loops.any() else pairs

    def _loader(self, pairs: Tensor | None) -> LinkNeighborLoader:
        if pairs is not None and pairs.size(1) == 0:
            raise ValueError("the graph has no edges between different nodes to learn from")
        s = self.settings
        weight = self.graph.ptr.diff().cpu().float().pow(s.degree_power) if s.degree_power else None
        amount, shared = (1, s.negatives) if s.shared_negatives else (s.negatives, 0)
        return LinkNeighborLoader(
            self.data,
            edge_label_index=pairs,
            neg_sampling=NegativeSampling("triplet", amount, dst_weight=weight),
            shared_negatives=shared,
            exclude=None if s.exclude == "none" else s.exclude,
            **self.loader_options,
        )

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        if self.settings.walk_length:
            pairs = random_walk_pairs(self.graph, 1, self.settings.walk_length, order)
            self.loader = self._loader(pairs)
        for items, weight in self.shard_batches(len(self.loader.dataset), order):
            yield self.sample(items, weight)

    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        s = self.settings
        rows = batch.src_index, batch.dst_pos_index, batch.dst_neg_index.flatten()
        src, pos, neg = out.index_select(0, torch.cat(rows)).split([len(r) for r in rows])
        neg = neg if s.shared_negatives else neg.view(len(src), s.negatives, -1)
        loss = link_softmax_loss if s.loss == "softmax" else link_bce_loss
        return loss(src, pos, neg, s.temperature, batch.neg_mask, decoder) * batch.loss_weight

    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        pairs = self.links.valid if part == "valid" else self.links.test
        if pairs.pos.size(1) == 0:
            return {}
        assert self.model.decoder is not None
        score = self.model.decoder.score_ids
        positives = score(out, pairs.pos[0], pairs.pos[1, :, None])[:, 0].cpu()
        if pairs.neg is not None:
            negatives = score(out, pairs.neg[0], pairs.neg[1, :, None])[:, 0].cpu()
        else:
            assert pairs.neg_dst is not None
            negatives = score(out, pairs.pos[0], pairs.neg_dst).cpu()
        usable = [metric for metric in self.metrics if negatives.size(-1) >= metric.min_negatives]
        return {metric.name: float(metric.score(positives, negatives)) for metric in usable}
