"""Learning without labels: tell linked pairs from others by the dot product of their embeddings."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.nn import link_bce_loss, link_softmax_loss
from pyg_sage.sampling import LinkNeighborLoader, random_walk_pairs
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import new_model
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.task import Part, Task
from pyg_sage.training.world import World

_MIN_STEPS = 8  # A step hides its pairs and their reverses: a quarter of the edges at most.
_SCORE_CHUNK_VALUES = 1 << 20


def pairs_a_step(batch_size: int, num_pairs: int) -> int:
    """The batch size, or less where a batch would hide too much of the graph."""
    return max(1, min(batch_size, num_pairs // _MIN_STEPS))


class LinkTask(Task):
    """Positives are edges or pairs from random walks; negatives replace their destinations."""

    def __init__(
        self,
        links: LinkData,
        settings: Settings,
        metrics: tuple[Metric, ...],
        world: World,
        whole: CompressedData | None = None,
    ) -> None:
        super().__init__(
            new_model(settings, links.data, whole=whole), links.data, metrics[0], world
        )
        self.links, self.metrics, self.graph = links, metrics, links.data.adjacency
        for part, pairs in ("validation", links.valid), ("test", links.test):
            _check_held_out(pairs, self.graph, part, self.metric)
        if links.valid.pos.size(1) == 0:
            raise ValueError("there are no validation pairs to stop on")
        if settings.walk_length:  # Each epoch has a loader of its own, and they share the sort.
            self.data.adjacency = self.data.adjacency.sort_rows()
            self.num_pairs = self.graph.num_dst * settings.walk_length
        else:
            self.loader = self._loader(self._positives())
            self.num_pairs = len(self.loader.dataset)
        self.batch_size = pairs_a_step(settings.batch_size, self.num_pairs)

    def _positives(self) -> Tensor | None:
        """The supervision pairs, less self pairs; None where the graph's own edges serve."""
        pairs, graph = self.links.train, self.graph
        if pairs is None:
            changed = self.data.num_edges != graph.num_edges  # By loops or reverses of ours.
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

    def num_steps(self) -> int:
        return self.settings.steps(self.num_pairs, self.batch_size)

    def identity(self) -> list[Tensor | None]:
        links = self.links
        return [links.train, *vars(links.valid).values(), *vars(links.test).values()]

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        if self.settings.walk_length:
            pairs = random_walk_pairs(self.graph, 1, self.settings.walk_length, order)
            self.loader = self._loader(pairs)
        for items, share in self.deal(len(self.loader.dataset), self.batch_size, order):
            batch = self.loader(items)
            batch.share = share
            yield batch

    def loss(self, net: torch.nn.Module, batch: Data) -> Tensor:
        h, s = self.forward(net, batch), self.settings
        rows = batch.src_index, batch.dst_pos_index, batch.dst_neg_index.flatten()
        src, pos, neg = h.index_select(0, torch.cat(rows)).split([len(r) for r in rows])
        neg = neg if s.shared_negatives else neg.view(len(src), s.negatives, -1)
        loss = link_softmax_loss if s.loss == "softmax" else link_bce_loss
        return loss(src, pos, neg, s.temperature, batch.neg_mask) * batch.share

    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        pairs = self.links.valid if part == "valid" else self.links.test
        if pairs.pos.size(1) == 0:
            return {}
        positives = _dots(out, pairs.pos[0], pairs.pos[1, :, None])[:, 0]
        if pairs.neg is not None:
            negatives = _dots(out, pairs.neg[0], pairs.neg[1, :, None])[:, 0]
        else:
            assert pairs.neg_dst is not None
            negatives = _dots(out, pairs.pos[0], pairs.neg_dst)
        usable = [metric for metric in self.metrics if negatives.size(-1) >= metric.min_negatives]
        return {metric.name: metric.score(positives, negatives) for metric in usable}


def _check_held_out(pairs: Pairs, graph: Graph, part: str, metric: Metric) -> None:
    negatives = pairs.neg_dst if pairs.neg is None else pairs.neg
    assert negatives is not None
    for ids in pairs.pos, negatives:
        check_ids(ids, graph.num_dst, f"a {part} pair")
    if pairs.pos.size(1) == 0:
        return
    if negatives.size(1) < metric.min_negatives:
        raise ValueError(f"{negatives.size(1)} {part} negatives are too few for {metric.name}")
    # Some may recur, as collaborations do, so only a split that hid none is refused.
    sample = pairs.pos[:, :: max(1, pairs.pos.size(1) // 200)].t().tolist()
    if all(a in graph.src[graph.ptr[b] : graph.ptr[b + 1]] for a, b in sample):
        raise ValueError(f"the {part} pairs are still edges of the graph: see split_edges")


def _dots(h: Tensor, src: Tensor, dst: Tensor) -> Tensor:
    """`h[src[p]] · h[dst[p, k]]`, on the CPU, in bounded memory."""
    budget = _SCORE_CHUNK_VALUES * (1 if h.is_cpu else 128)
    step = max(1, budget // (dst.size(1) * h.size(1)))
    out = h.new_empty(dst.shape)
    for start in range(0, len(src), step):
        a, b = (ids[start : start + step].to(h.device) for ids in (src, dst))
        rows = h.index_select(0, b.flatten()).view(*b.shape, -1)
        out[start : start + step] = rows.mul_(h[a, None]).sum(-1)
    return out.cpu()
