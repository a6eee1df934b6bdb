"""Samples around pairs of nodes: draws their negatives, hides their links and finds their rows."""

import math
import numbers
import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph import Graph, check_ids
from pyg_sage.graph.typed import EdgeType
from pyg_sage.sampling import exclusion
from pyg_sage.sampling.negatives import Negatives, TimedNegatives
from pyg_sage.sampling.sampler import HopSampler, Sample, TypedSample


class LinkSampler:
    """Serves the pairs of one edge type, which need not be among the graph's.

    `sampler` is replaced by one with sorted rows wherever pairs have to be looked up.
    """

    def __init__(
        self,
        sampler: HopSampler,
        edge_type: EdgeType,
        neg_sampling: NegativeSampling | None,
        exclude: str | None,
        rev_edge_type: Any = None,
        shared: int = 0,
    ) -> None:
        self.sampler: Any = sampler
        self.edge_type, self.neg_sampling, self.shared = edge_type, neg_sampling, shared
        self.one_type = edge_type[0] == edge_type[2]
        self.is_triplet = neg_sampling is not None and neg_sampling.is_triplet()
        self._check(exclude, rev_edge_type)
        self.reverses = None
        if exclude in ("auto", "reverse"):
            self.reverses = exclusion.reverse_types(sampler, edge_type, rev_edge_type)
        self.ways = exclusion.ways_of(sampler, edge_type, self.reverses) if exclude else {}

    def _check(self, exclude: str | None, rev_edge_type: Any) -> None:
        sampler, shared, negatives = self.sampler, self.shared, self.neg_sampling
        if exclude == "self" and sampler.settings.subgraph_type == SubgraphType.bidirectional:
            raise ValueError(
                "exclude='self' cannot hold with subgraph_type='bidirectional', which would "
                "restore a hidden link from its reverse; use exclude='reverse'"
            )
        if rev_edge_type is not None and not (sampler.typed and exclude in ("auto", "reverse")):
            raise ValueError("rev_edge_type needs edge types, and exclude='auto' or 'reverse'")
        if not isinstance(shared, numbers.Integral) or shared < 0:
            raise ValueError(f"shared_negatives must be a count, not {shared!r}")
        if shared and (not self.is_triplet or sampler.grows_trees):
            raise ValueError(
                "shared_negatives needs neg_sampling='triplet', disjoint=False and no time_attr"
            )
        if negatives is not None and shared and negatives.amount != 1:
            raise ValueError("shared_negatives replaces neg_sampling's amount: pass one of them")
        if negatives is not None and self.is_triplet and negatives.src_weight is not None:
            warnings.warn("src_weight has no effect: triplets keep their source", stacklevel=4)

    def check_pairs(self, pairs: Any) -> None:
        """Raises ValueError unless the sources and destinations are nodes of the right types."""
        for ids, kind in zip(pairs, self.edge_type[::2], strict=True):
            if kind not in self.sampler.node_counts:
                raise ValueError(f"the pairs join {kind!r} nodes, but the graph has no such type")
            check_ids(ids, self.sampler.node_counts[kind], "edge_label_index")

    def ticks(self, time: Tensor | None) -> Tensor | None:
        return None if time is None else self.sampler.times.ticks(time)

    def leaks(self, pairs: Tensor, label: Tensor | None, time: Tensor | None) -> bool:
        """Whether being an edge gives these pairs' labels away."""
        sampler, draws = self.sampler.with_sorted_rows(self.ways), self.neg_sampling is not None
        pairs_and_labels = pairs, self.ticks(time), label, draws
        leaks = exclusion.gives_labels_away(sampler, self.edge_type, self.ways, *pairs_and_labels)
        if leaks or draws:  # Otherwise neighbours stay in the input's order, as in PyG.
            self.sampler = sampler
        return leaks

    def prepare(self, hides: bool, known: Tensor | None) -> None:
        """Gets ready for batches. No negative will be among the `known` pairs."""
        kind, settings = self.edge_type, self.neg_sampling
        if hides:
            self.sampler = self.sampler.with_sorted_rows(self.ways)
        if settings is None:
            return
        own = [kind] if kind in self.sampler.graphs else []
        self.sampler = sampler = self.sampler.with_sorted_rows(own)
        graphs = [sampler.graphs[kind] for kind in own]
        if known is None and not graphs:
            known = torch.zeros(2, 0, dtype=torch.int64, device=sampler.device)
        if known is not None:
            # On an undirected graph a pair is one link, listed either way.
            both_ways = self.reverses is not None and self.one_type and graphs
            if both_ways and graphs[0].edge_stats().symmetric:
                known = torch.cat([known, known.flip(0)], 1)
            sizes = sampler.node_counts[kind[0]], sampler.node_counts[kind[2]]
            graphs.append(Graph.from_edges(known, *sizes).sort_rows())
        arguments = sampler.backend, graphs, settings, self.one_type
        times = tuple(map(sampler.times.of_nodes.get, kind[::2])) if sampler.times else ()
        timed = any(time is not None for time in times)
        self.negatives = TimedNegatives(*arguments, times) if timed else Negatives(*arguments)

    def hidden(self, pairs: tuple[Tensor, ...], until: Tensor | None) -> dict[EdgeType, Tensor]:
        """What a batch of these sources and destinations hides."""
        return exclusion.hidden_links(self.sampler, self.ways, pairs, until)

    def sample(
        self,
        pairs: tuple[Tensor, ...],
        label: Tensor | None,
        time: Tensor | None,
        ids: Tensor | None,
        key: int,
        hides: bool,
        speculative: bool = True,
    ) -> Sample | TypedSample:
        """The sample around checked int64 pairs, with PyG's `metadata`.

        A GPU takes its first tries at negatives on trust, and starts again if any failed.
        """
        sampler, (src, dst), count = self.sampler, pairs, pairs[0].numel()
        speculative &= sampler.backend.speculative and not self.shared
        until = self.ticks(time)
        neg_src, neg_dst, mask = self._negatives(src, until, key + 1, speculative)
        sources = [src] if neg_src is None else [src, neg_src]
        targets = [dst] if neg_dst is None else [dst, neg_dst]
        if self.one_type:
            seeds = {self.edge_type[0]: torch.cat(sources + targets)}
        else:
            seeds = {self.edge_type[0]: torch.cat(sources), self.edge_type[2]: torch.cat(targets)}
        owner = None  # The positive that each seed belongs with, whose subgraph and time it shares.
        if sampler.grows_trees:
            owner = torch.cat([_cycle(len(ends), count) for ends in sources + targets])

        final = None
        if speculative and mask is not None:
            final = mask.all().to("cpu", non_blocking=True)
        hidden = self.hidden(pairs, until) if hides else None
        out = sampler.sample(
            seeds, key, None if until is None else until[owner], hidden, merge=True
        )
        if final is not None and not final.numpy():  # The first hop's wait saw that copy through.
            return self.sample(pairs, label, time, ids, key, hides, speculative=False)
        if owner is not None and sampler.typed:
            out.batch = {kind: owner.take(trees) for kind, trees in out.batch.items()}
        elif owner is not None:
            out.batch = owner.take(out.batch)
        out.neg_mask = mask
        out.metadata = ids, *self._describe(out, count, label, time)
        return out

    def _negatives(
        self, src: Tensor, until: Tensor | None, key: int, speculative: bool
    ) -> tuple[Tensor | None, ...]:
        """The negatives' sources, if they have their own; their destinations; and their mask."""
        if self.neg_sampling is None:
            return None, None, None
        negatives, amount = self.negatives, self.neg_sampling.amount
        if self.shared:
            return None, *negatives.shared(src, self.shared, key)
        count = math.ceil(src.numel() * amount)
        given = None if not self.is_triplet else src.repeat(amount) if amount > 1 else src
        if isinstance(negatives, TimedNegatives) and until is not None:
            u, v, mask = negatives.existing(given, until[_cycle(count, len(src))], key)
            return u if given is None else None, v, mask
        if given is None:
            return negatives.pairs(count, key, speculative)
        return None, *negatives.destinations(given, key, speculative)

    def _describe(
        self, out: Any, count: int, label: Tensor | None, time: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        """The values of the batch's `fields`, after the first."""
        rows, settings = out.seed_rows, self.neg_sampling
        if settings is not None and self.is_triplet:
            neg_rows = rows[2 * count :]
            if settings.amount > 1:
                neg_rows, out.neg_mask = (
                    part.view(settings.amount, count).t().contiguous()
                    for part in (neg_rows, out.neg_mask)
                )
            return rows[:count], rows[count : 2 * count], neg_rows, time
        total = rows.numel() // 2
        if settings is not None:
            label = torch.ones(count, device=rows.device) if label is None else label
            label = torch.constant_pad_nd(label, [0, 0] * (label.dim() - 1) + [0, total - count])
            time = None if time is None else time[_cycle(total, count)]
        return rows.view(2, total), label, time

    def fields(self, sample: Sample | TypedSample) -> list[tuple[Any, dict[str, Any]]]:
        """The batch's fields that describe its pairs, by the type that holds them."""
        input_id, *values = sample.metadata
        own = {"input_id": input_id, "neg_mask": sample.neg_mask}
        if not self.is_triplet:
            names = "edge_label_index", "edge_label", "edge_label_time"
            return [(self.edge_type, own | dict(zip(names, values, strict=True)))]
        src, positive, negative, time = values
        targets = {"dst_pos_index": positive, "dst_neg_index": negative, "seed_time": time}
        return [
            (self.edge_type, own | {"edge_label_index": None, "edge_label_time": None}),
            (self.edge_type[0], {"src_index": src, "seed_time": time}),
            (self.edge_type[2], targets),
        ]


def _cycle(length: int, count: int) -> Tensor:
    """0 to `count - 1`, again and again."""
    return torch.arange(length, device="cpu") % max(count, 1)
