"""Mini-batches around links, with the links themselves hidden where they would leak."""

import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch_geometric.loader
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.sampler import BaseSampler, NegativeSampling
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.typing import EdgeType, InputEdges

from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.graph.csr import as_pairs
from pyg_sage.kernels.cpu.runtime import Array
from pyg_sage.kernels.pool import empty
from pyg_sage.sampling.base import NativeLoader, SamplerSettings, choose_sampler, require_extension
from pyg_sage.sampling.exclusion import gives_labels_away
from pyg_sage.sampling.negatives import Negatives
from pyg_sage.sampling.sampler import Sample


class LinkNeighborLoader(NativeLoader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, with its arguments and its batches, on pyg_sage's own sampler.

    A batch has `NeighborLoader`'s fields, and its B pairs as rows of the batch: `edge_label_index`
    [2, B] and `edge_label`, both followed by any binary negatives; or in triplet mode `src_index`
    [B], `dst_pos_index` [B] and `dst_neg_index` [B] or [B, amount]. A negative is never an edge of
    `data`, a supervision pair or a self pair, unless nothing else is left to draw; `neg_mask` is
    False there. See `NeighborLoader` for the arguments that are not listed here.

    Args:
        edge_label_index: The supervision pairs, [2, P]. Every edge by default.
        edge_label: Their labels, [P, ...]. With binary negatives, labels from 0 are raised by one.
        edge_label_time: Each pair's time, with `time_attr`.
        neg_sampling: "binary" redraws both ends of a pair, and "triplet" only the destination. A
            `NegativeSampling` also sets the amount and the nodes' weights.
        neg_sampling_ratio: Short for `NegativeSampling("binary", neg_sampling_ratio)`.
        exclude: What is hidden from message passing, before any draw: "reverse" hides the batch's
            pairs in both directions, "self" only as given, and None nothing. "auto" is "reverse"
            if all positives are edges and are set against non-edges (drawn, given, or your own
            where there are no labels), and else None. `loader.exclude` shows the result.
        shared_negatives: In triplet mode, draws this many destinations once for the whole batch.
            `dst_neg_index` is then [S], and `neg_mask` [B, S] marks the true negatives.

    Example:
        >>> data = Data(edge_index=torch.randint(100, (2, 500)), num_nodes=100)
        >>> loader = LinkNeighborLoader(data, [5, 5], neg_sampling="binary", batch_size=2)
        >>> loader.exclude, next(iter(loader)).edge_label
        ('reverse', tensor([1., 1., 0., 0.]))
    """

    link_sampler: Any

    def __init__(
        self,
        data: Data | HeteroData | tuple[FeatureStore, GraphStore],
        num_neighbors: Sequence[int] | dict[EdgeType, list[int]],
        edge_label_index: InputEdges = None,
        edge_label: Tensor | ArrayLike | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | str | dict[str, Any] | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
        exclude: Literal["auto", "reverse", "self"] | None = "auto",
        shared_negatives: int = 0,
        **kwargs: Any,
    ) -> None:
        if exclude not in ("auto", "reverse", "self", None):
            raise ValueError(f"exclude must be 'auto', 'reverse', 'self' or None, not {exclude!r}")
        if neg_sampling is not None and neg_sampling_ratio:
            raise ValueError("neg_sampling_ratio would replace neg_sampling: pass one of them")
        self.exclude, self.shared_negatives = exclude, shared_negatives
        edge_label = None if edge_label is None else torch.as_tensor(edge_label)
        settings = SamplerSettings(
            num_neighbors,
            replace,
            subgraph_type,
            disjoint,
            weight_attr,
            time_attr,
            temporal_strategy,
        )
        sampler, uncovered = choose_sampler(data, settings, directed, neighbor_sampler, kwargs)
        if not uncovered:
            pairs = _checked_pairs(data, edge_label_index, sampler.num_nodes)
            count = sampler.num_edges if pairs is None else pairs.size(1)
            if edge_label is not None and len(edge_label) != count:
                raise ValueError(f"edge_label has {len(edge_label)} rows for {count} pairs")
        elif exclude is not None or shared_negatives:
            raise ValueError(
                f"pyg_sage leaves {uncovered} to PyG's sampler, which cannot hide a batch's own "
                "links or share negatives. Pass exclude=None and no shared_negatives to go on."
            )
        if sampler is None:
            require_extension(uncovered)
        super().__init__(
            data,
            edge_label_index=edge_label_index if uncovered else _Unread(count),
            edge_label=edge_label,
            edge_label_time=edge_label_time,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            is_sorted=is_sorted,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=sampler,
            directed=directed,
            **settings._asdict(),
            **kwargs,
        )
        if not uncovered:
            self.edge_label_index = edge_label_index
            self._check_settings()
            edges = getattr(data, "edge_index", None)
            are_edges = edge_label_index is None or edge_label_index is edges
            self._settle_exclusion(None if are_edges else pairs, edge_label)
            self._adopt(data, self.link_sampler)
            self._prepare(pairs, are_edges, both_ways=exclude in ("auto", "reverse"))

    def _check_settings(self) -> None:
        sampler, shared = self.link_sampler, self.shared_negatives
        self._is_triplet = self.neg_sampling is not None and self.neg_sampling.is_triplet()
        if self.exclude == "self" and sampler.subgraph_type == SubgraphType.bidirectional:
            raise ValueError(
                "exclude='self' cannot hold with subgraph_type='bidirectional', which would "
                "restore a hidden link from its reverse; use exclude='reverse'"
            )
        if not isinstance(shared, numbers.Integral) or shared < 0:
            raise ValueError(f"shared_negatives must be a count, not {shared!r}")
        if shared and (not self._is_triplet or sampler.disjoint):
            raise ValueError("shared_negatives needs neg_sampling='triplet' and disjoint=False")
        if shared and self.neg_sampling.amount != 1:
            raise ValueError("shared_negatives replaces neg_sampling's amount: pass one of them")
        if self._is_triplet and self.neg_sampling.src_weight is not None:
            warnings.warn("src_weight has no effect: triplets keep their source", stacklevel=3)

    def _settle_exclusion(self, pairs: Tensor | None, label: Tensor | None) -> None:
        """Decides "auto", and sorts the rows if batches look pairs up. No `pairs` are the edges."""
        sampler, draws = self.link_sampler, self.neg_sampling is not None
        if self.exclude == "auto":
            leaks = label is None or draws
            if pairs is not None:
                sampler = sampler.sort_rows()
                leaks = gives_labels_away(sampler, pairs, label, draws)
            self.exclude = "reverse" if leaks else None
        if self.exclude or draws:
            self.link_sampler = sampler.sort_rows()
        self._largest_checked = 0 if self.exclude else math.inf

    def _prepare(self, pairs: Tensor | None, are_edges: bool, both_ways: bool) -> None:
        """Puts the pairs, their labels and the negatives' tables where the sampler runs."""
        sampler, inputs, graph = self._sampler, self.input_data, self._sampler.graph
        self._labels = None if inputs.label is None else inputs.label.to(sampler.device)
        self._pairs = self._edge_positions = None
        if pairs is not None:  # A copy, so that they stay as they were checked.
            self._pairs = empty(*pairs.shape, dtype=torch.int32, device=sampler.device).copy_(pairs)
            inputs.row, inputs.col = self._pairs
        elif (ids := graph.edge_id) is not None:
            order = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
            self._edge_positions = torch.empty_like(ids).index_put_((ids,), order)
        if self.neg_sampling is not None:
            graphs = [graph]
            if self._pairs is not None and not are_edges:
                n, known = sampler.num_nodes, self._pairs
                # On an undirected graph a pair is one link, listed either way.
                if both_ways and graph.edge_stats().symmetric:
                    known = torch.cat([known, known.flip(0)], 1)
                graphs.append(Graph.from_edges(known, n, n).sort_rows())
            self._negatives = Negatives(sampler.backend, graphs, self.neg_sampling)

    def _positives(self, index: Tensor) -> tuple[Tensor, ...]:
        """The sources and destinations of the supervision pairs at `index`."""
        if self._pairs is not None:
            return self._pairs.index_select(1, index).long().unbind()
        graph = self._sampler.graph
        positions = index if self._edge_positions is None else self._edge_positions[index].long()
        dst = torch.searchsorted(graph.ptr, positions, right=True) - 1
        return graph.src[positions].long(), dst

    def _hidden(self, src: Tensor, dst: Tensor) -> Tensor | None:
        ends = [src, dst, dst, src] if self.exclude == "reverse" else [src, dst]
        return torch.cat(ends).view(2, len(ends) // 2 * src.numel()) if self.exclude else None

    def _hidden_in(self, batch: Data) -> Tensor | None:
        if self._is_triplet:
            return self._hidden(batch.n_id[batch.src_index], batch.n_id[batch.dst_pos_index])
        return self._hidden(*batch.n_id[batch.edge_label_index[:, : len(batch.input_id)]])

    def _check_request(self, index: Array) -> None:
        super()._check_request(index)
        if len(index) > self._largest_checked:
            self._largest_checked, policy = len(index), self._policy
            pairs = self._positives(torch.from_numpy(index).to(self._sampler.device))
            count = int(policy.edges.hide(self._hidden(*pairs)).hidden[-1])
            if 2 * count > (total := policy.graph.num_edges):
                self._largest_checked = math.inf
                warnings.warn(
                    f"a batch of {len(index):,} pairs hides {count:,} of {total:,} "
                    "edges from message passing: lower batch_size, or pass exclude=None",
                    stacklevel=2,
                )

    def _sample(self, index: Tensor, ids: Tensor, key: int, speculative: bool = True) -> Sample:
        """A GPU takes its first tries at negatives on trust, and starts again if any failed."""
        sampler, settings = self._sampler, self.neg_sampling
        speculative &= sampler.backend.speculative and not self.shared_negatives
        (src, dst), count = self._positives(index), index.numel()
        label = None if self._labels is None else self._labels.index_select(0, index)
        ends, mask = [src, dst], None
        if self.shared_negatives:
            negative, mask = self._negatives.shared(src, self.shared_negatives, key + 1)
            ends.append(negative)
        elif self._is_triplet:
            sources = src.repeat(settings.amount) if settings.amount > 1 else src
            negative, mask = self._negatives.destinations(sources, key + 1, speculative)
            ends.append(negative)
        elif settings is not None:
            extra = math.ceil(count * settings.amount)
            neg_src, neg_dst, mask = self._negatives.pairs(extra, key + 1, speculative)
            ends = [src, neg_src, dst, neg_dst]
            label = torch.ones(count, device=src.device) if label is None else label
            label = torch.constant_pad_nd(label, [0, 0] * (label.dim() - 1) + [0, extra])

        final = (
            mask.all().to("cpu", non_blocking=True) if speculative and mask is not None else None
        )
        out = sampler.sample(torch.cat(ends), key, self._hidden(src, dst), merge=True)
        if final is not None and not final.numpy():  # The first hop's wait saw that copy through.
            return self._sample(index, ids, key, speculative=False)
        rows = out.seed_rows
        assert rows is not None
        if sampler.disjoint and count:  # A pair's ends, and its negatives, share one subgraph.
            out.batch = out.batch % (count if self._is_triplet else len(rows) // 2) % count
        if self._is_triplet:
            neg_rows = rows[2 * count :]
            if settings.amount > 1:
                assert mask is not None
                neg_rows, mask = (
                    part.view(settings.amount, count).t().contiguous() for part in (neg_rows, mask)
                )
            out.metadata = ids, rows[:count], rows[count : 2 * count], neg_rows, None
        else:
            out.metadata = ids, rows.view(2, rows.numel() // 2), label, None
        out.neg_mask = mask
        return out

    def _fields(self, sample: Sample) -> dict[str, Any]:
        fields = {"edge_label_index": None, "edge_label_time": None, "neg_mask": sample.neg_mask}
        names = ["input_id", "edge_label_index", "edge_label", "edge_label_time"]
        if self._is_triplet:
            names = ["input_id", "src_index", "dst_pos_index", "dst_neg_index", "seed_time"]
        return fields | dict(zip(names, sample.metadata, strict=True))


class _Unread:
    """Stands in for the pairs in PyG's constructor, which would copy them all to the CPU."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __getitem__(self, end: int) -> Tensor:
        return torch.empty(0, dtype=torch.int64, device="cpu")

    def size(self, dim: int) -> int:
        return (2, self.count)[dim]


def _checked_pairs(data: Any, pairs: Any, num_nodes: int) -> Tensor | None:
    """The supervision pairs, or None for all the edges of data that has no `edge_index`."""
    if pairs is None and (isinstance(data, CompressedData) or "edge_index" not in data):
        return None
    pairs = as_pairs(data.edge_index if pairs is None else pairs, "edge_label_index")
    check_ids(pairs, num_nodes, "edge_label_index")
    return pairs
