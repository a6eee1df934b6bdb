"""Learning without labels: the decoder tells linked pairs from others by their embeddings."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.block import Block
from pyg_sage.graph.pair_keys import distinct, pack, unpack
from pyg_sage.graph.sides import across, user_first
from pyg_sage.graph.transforms import without_edges
from pyg_sage.kernels.cpu.matmul import without_autocast
from pyg_sage.nn import link_bce_loss, link_softmax_loss
from pyg_sage.nn.decoders import Decoder, DotDecoder
from pyg_sage.nn.ranking import neighbors
from pyg_sage.nn.source_losses import multinomial_loss, squared_loss
from pyg_sage.sampling import LinkNeighborLoader, random_walk_pairs
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.links import Links
from pyg_sage.training.model.model import Model
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.link_scores import HeldOut
from pyg_sage.training.tasks.task import Part, Task
from pyg_sage.training.world import World

_MIN_STEPS = 8  # A step hides its pairs and their reverses: a quarter of the edges at most.
_GROUP = 256  # Sources that share negatives in a step on the whole graph.
_SAMPLING_COST = 3  # Of an edge in a sampled batch, against one in the whole graph.


def pairs_a_step(batch_size: int, num_pairs: int) -> int:
    """The batch size, or less where a batch would hide too much of the graph."""
    return max(1, min(batch_size, num_pairs // _MIN_STEPS))


def whole_graph_is_cheaper(settings: Settings, graph: Graph, seeds: int) -> bool:
    """Whether a step on the whole graph computes what a batch would, and with less work."""
    if set(settings.fanouts) != {-1} or settings.norm == "batch" or settings.walk_length:
        return False
    degree, size = graph.ptr.diff().double(), graph.num_edges + graph.num_dst
    branching = 1 + float(degree @ degree) / max(1, graph.num_edges)  # Edges lead to hubs.
    hops = range(1, len(settings.fanouts) + 1)
    sampled = sum(min(size, seeds * branching**hop) for hop in hops)
    return _SAMPLING_COST * sampled > size * len(hops)


class HeldOutTask(Task):
    """Held-out links choose the epoch. They join the graph's first nodes, which may be all."""

    def __init__(
        self,
        model: Model,
        data: CompressedData,
        held_out: dict[str, HeldOut],
        metrics: tuple[Metric, ...],
        world: World,
    ) -> None:
        super().__init__(model, data, metrics, world)
        self.held_out, self.test_data = held_out, self.data

    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        held_out = self.held_out[part]
        return held_out.scores(self.model.scorer(out, held_out.links), self.metrics)


class LinkTask(HeldOutTask):
    """Positives are edges or pairs from random walks; negatives replace their destinations."""

    def __init__(
        self,
        model: Model,
        data: CompressedData,
        train: Tensor | None,
        links: Links,
        held_out: dict[str, HeldOut],
        metrics: tuple[Metric, ...],
        world: World,
    ) -> None:
        """`train` lists the positives, if the `links` are not them."""
        super().__init__(model, data, held_out, metrics, world)
        self.links, self.graph, s = links, links.data.adjacency, self.settings
        self.weights = links.negative_weights(s.degree_power)
        if others := data.num_nodes - self.graph.num_dst:  # Nodes of other types are no negatives.
            weights = torch.ones(self.graph.num_dst) if self.weights is None else self.weights
            self.weights = F.pad(weights, (0, others))
        if s.walk_length:  # Each epoch has a loader of its own, and they share the sort.
            self.data.adjacency = self.data.adjacency.sort_rows()
            self.pairs, self.num_items = None, self.graph.num_dst * s.walk_length
            if train is not None:
                self.notes.append("Random walks give the positives, in place of LinkData.train.")
        else:
            self.pairs = self._positives(train)
            self.num_items = self.graph.num_edges if self.pairs is None else self.pairs.size(1)
        if self.num_items == 0:
            raise ValueError("the graph has no edges between different nodes to learn from")
        self.batch_size = pairs_a_step(s.batch_size, self.num_items)
        if s.by_source and s.exclude == "none":
            self.batch_size = min(s.batch_size, self.num_items)
        seeds = 2 * self.batch_size + s.negatives * (1 if s.shared_negatives else self.batch_size)
        at_hand = self.data.adjacency.ptr.device.type == world.device.type
        self.whole = at_hand and whole_graph_is_cheaper(s, self.data.adjacency, seeds)
        self._by_rows = self.whole and s.by_source and s.exclude == "none"
        if self.whole:
            self.loader_options["num_neighbors"] = []
        if not (s.walk_length or (self.whole and s.by_source)):
            self.loader = self._loader(self.pairs)

    def _positives(self, pairs: Tensor | None) -> Tensor | None:
        """The supervision pairs, less self pairs; None where the graph's own edges serve."""
        graph, s = self.graph, self.settings
        if pairs is None:
            changed = self.data.num_edges != graph.num_edges or s.diffusion
            changed = changed or self.model.shape.schema is not None
            listed = s.by_source or self.links.side is not None or set(s.fanouts) == {-1}
            # A few self pairs teach nothing and do no harm, and spare a copy of every edge.
            if not (changed or listed) and 100 * graph.edge_stats().loops < graph.num_edges:
                return None
            pairs = graph.edge_index()
        elif s.by_source and self.links.symmetric:  # Each end's row has to hold the pair.
            pairs = torch.cat([pairs, pairs.flip(0)], 1)
        pairs = self._eligible(pairs)
        if s.by_source or self.links.side is not None:
            pairs = unpack(distinct(pack(*pairs.cpu().numpy())))
        return pairs

    def _eligible(self, pairs: Tensor) -> Tensor:
        side = self.links.side
        kept = pairs[0] != pairs[1] if side is None else across(pairs, side)
        pairs = pairs if kept.all() else pairs[:, kept]
        return pairs if side is None else user_first(pairs, side)

    def _loader(self, pairs: Tensor | None) -> LinkNeighborLoader:
        """For steps on the whole graph, it draws only the negatives."""
        if pairs is not None and pairs.size(1) == 0:
            raise ValueError("the graph has no edges between different nodes to learn from")
        s = self.settings
        amount, shared = (1, s.negatives) if s.shared_negatives else (s.negatives, 0)
        return LinkNeighborLoader(
            self.data,
            edge_label_index=pairs,
            neg_sampling=NegativeSampling("triplet", amount, dst_weight=self.weights),
            shared_negatives=shared,
            exclude=None if s.exclude == "none" else s.exclude,
            **self.loader_options,
        )

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        if self.settings.walk_length:
            walks = random_walk_pairs(self.graph, 1, self.settings.walk_length, order)
            self.pairs = self._eligible(walks)
            self.loader = self._loader(self.pairs)
        if self._by_rows and self.batch_size == self.num_items >= self.world.size:
            yield self._with_negatives(copy.copy(self._all_pairs), None)
            return
        count = self.num_items if self.pairs is None else self.pairs.size(1)
        for items, weight in self.shard_batches(count, order):
            if self.whole:
                yield self._with_negatives(self._whole_graph(items, weight), items)
            else:
                yield self._grouped(self.sample(items, weight))

    def shuffled(self, count: int, visited: int, order: torch.Generator) -> Tensor:
        """Where a source costs the same with one pair as with all, its pairs stay together."""
        if not self._by_rows:
            return super().shuffled(count, visited, order)
        assert self.pairs is not None
        degree = self.pairs[0].bincount()
        rows = Graph(F.pad(degree.cumsum(0), (1, 0)), torch.arange(count), count)
        return neighbors(rows, torch.randperm(len(degree), generator=order))[1][:visited]

    @cached_property
    def _all_edges(self) -> Data:
        return _as_batch(self.data)

    @cached_property
    def _all_pairs(self) -> Data:
        """This process's part of a step that takes every pair, which is the same each time."""
        items = torch.arange(self.num_items)[self.world.rows(self.num_items)]
        return self._whole_graph(items, len(items) * self.world.size / self.num_items)

    def _whole_graph(self, items: Tensor, loss_weight: float) -> Data:
        """A step on those pairs, without its negatives."""
        assert self.pairs is not None
        pairs, exclude = self.pairs[:, items].to(self.world.device).long(), self.settings.exclude
        if exclude == "none":
            batch = copy.copy(self._all_edges)
        else:
            hidden = pairs if exclude == "self" else torch.cat([pairs, pairs.flip(0)], 1)
            batch = _as_batch(without_edges(self.data, hidden))
        batch.loss_weight = loss_weight
        batch.src_index, batch.dst_pos_index = pairs
        return self._grouped(batch)

    def _with_negatives(self, batch: Data, items: Tensor | None) -> Data:
        count, device = self.settings.negatives, self.world.device
        if not self.settings.by_source:
            drawn = self.loader(items)
            batch.dst_neg_index, batch.neg_mask = drawn.n_id[drawn.dst_neg_index], drawn.neg_mask
        elif count >= len(self._candidates[0]):
            batch.dst_neg_index, batch.neg_chance = (t.to(device) for t in self._candidates)
        else:
            (nodes, chance), groups = self._candidates, math.ceil(len(batch.sources) / _GROUP)
            # Evenly spaced draws from one random start vary less than independent ones.
            spots = (torch.arange(groups * count).double() + torch.rand(())) / (groups * count)
            drawn = torch.searchsorted(chance.double().cumsum(0)[:-1], spots)
            drawn = drawn[torch.randperm(len(drawn))].view(groups, count)
            batch.dst_neg_index = nodes[drawn].to(device)
        return batch

    @cached_property
    def _candidates(self) -> tuple[Tensor, Tensor]:
        """The nodes that can be negatives, and each one's chance."""
        weights = torch.ones(self.graph.num_dst) if self.weights is None else self.weights
        nodes = weights.nonzero()[:, 0]
        return nodes, weights[nodes] / weights.sum()

    @cached_property
    def _out_degree(self) -> Tensor:
        """How many positives each source has in all."""
        pairs = self.graph.edge_index() if self.pairs is None else self.pairs
        return pairs[0].bincount(minlength=self.graph.num_dst).clamp(min=1).to(self.world.device)

    def _grouped(self, batch: Data) -> Data:
        """Adds the distinct `sources` and, as edges into those, their `positives`."""
        if self.settings.by_source:
            batch.sources, place = batch.src_index.unique(return_inverse=True)
            batch.positive_index = torch.stack([batch.dst_pos_index, place])
            batch.blocks = {}  # Made on the model's device, and shared by copies of the batch.
        return batch

    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        s = self.settings
        if s.by_source:
            assert isinstance(decoder, DotDecoder)
            return self._source_loss(batch, out, decoder) * batch.loss_weight
        rows = batch.src_index, batch.dst_pos_index, batch.dst_neg_index.flatten()
        src, pos, neg = out.index_select(0, torch.cat(rows)).split([len(r) for r in rows])
        neg = neg if s.shared_negatives else neg.view(len(src), s.negatives, -1)
        loss = link_softmax_loss if s.loss == "softmax" else link_bce_loss
        return loss(src, pos, neg, s.temperature, batch.neg_mask, decoder) * batch.loss_weight

    def _source_loss(self, batch: Data, out: Tensor, decoder: DotDecoder) -> Tensor:
        s, rows, negatives = self.settings, batch.sources, torch.atleast_2d(batch.dst_neg_index)
        if not batch.blocks:
            graph = Graph.from_edges(batch.positive_index, len(out), len(rows))
            batch.blocks["positives"] = Block(graph)
        block = batch.blocks["positives"]
        degree = self._out_degree[batch.n_id[rows] if "n_id" in batch else rows]
        chance = batch.get("neg_chance", out.new_full(negatives.shape[1:], 1 / negatives.size(1)))
        with without_autocast(out.device.type):
            scored = decoder.query(out.index_select(0, rows)) / s.temperature, out, block, negatives
            if s.loss == "multinomial":
                return multinomial_loss(*scored, chance, degree.float() ** -s.user_power)
            nodes = chance * len(self._candidates[0])
            return squared_loss(*scored, nodes, block.graph.ptr.diff() / degree)


def _as_batch(data: CompressedData) -> Data:
    """The whole graph. Its rows are the nodes, so it has no `n_id`."""
    graph, weight = data.adjacency, data.get("edge_weight")
    block = Block(Graph(graph.ptr, graph.src, graph.num_src), weight)
    return Data(x=data.x, edge_index=graph.edge_index(), edge_weight=weight, block=block)
