"""Mini-batches around links, with the links themselves hidden."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.kernels.pool import empty
from pyg_sage.sampling.base import NativeLoader, needs_pyg, require_extension, resolve_subgraph_type
from pyg_sage.sampling.host import HostBackend
from pyg_sage.sampling.negatives import Negatives
from pyg_sage.sampling.sample import Hide, Sample
from pyg_sage.sampling.sampler import NeighborSampler


class LinkNeighborLoader(NativeLoader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, with its arguments and its batches, on our sampler.

    A negative is never an edge of `data`, a supervision pair or a self pair, unless nothing else
    is left to draw; `batch.neg_mask` is False there. See `NeighborLoader` for the other arguments.

    Args:
        edge_label_index: The supervision pairs, [2, P]. Every edge by default.
        edge_label: Their labels. With binary negatives, labels that start at 0 are raised by one.
        neg_sampling: "binary" redraws both ends of a pair, and "triplet" only the destination.
        exclude: What is hidden from message passing, before any draw: "reverse" hides the batch's
            pairs in both directions, "self" only as given, and None nothing.
        shared_negatives: In triplet mode, draws this many destinations once for the whole batch.
            `dst_neg_index` is then [S], and `neg_mask` [pairs, S] is False where the source and
            the negative are an edge, a supervision pair or one node.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        exclude: Literal["reverse", "self"] | None = "reverse",
        shared_negatives: int = 0,
        **kwargs: Any,
    ) -> None:
        if exclude not in ("reverse", "self", None):
            raise ValueError(f"exclude must be 'reverse', 'self' or None, not {exclude!r}")
        self.exclude, self.shared_negatives = exclude, shared_negatives
        subgraph_type = resolve_subgraph_type(subgraph_type, directed)
        case = needs_pyg(data, time_attr, neighbor_sampler)
        pairs = edge_label_index
        if case is None:
            if neighbor_sampler is None:
                neighbor_sampler = NeighborSampler(
                    data,
                    num_neighbors,
                    replace,
                    subgraph_type,
                    disjoint,
                    weight_attr,
                    sort_rows=bool(exclude or neg_sampling is not None or neg_sampling_ratio),
                    on_host=kwargs.get("num_workers", 0) > 0,
                )
            pairs = _checked_pairs(data, edge_label_index, neighbor_sampler)
            count = neighbor_sampler.num_edges if pairs is None else pairs.size(1)
            if edge_label is not None and len(edge_label) != count:
                raise ValueError(f"edge_label has {len(edge_label)} rows for {count} pairs")
        elif exclude is not None or shared_negatives:
            raise ValueError(
                f"pyg_sage leaves {case} to PyG's sampler, which cannot hide a batch's own links "
                "or share negatives. Pass exclude=None and no shared_negatives to accept that."
            )
        elif neighbor_sampler is None:
            require_extension(case, time_attr is not None)
        torch_geometric.loader.LinkNeighborLoader.__init__(
            self,
            data,
            num_neighbors,
            edge_label_index=pairs if case else _Unread(count),
            edge_label=edge_label,
            edge_label_time=edge_label_time,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            time_attr=time_attr,
            weight_attr=weight_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            is_sorted=is_sorted,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=neighbor_sampler,
            **kwargs,
        )
        if case is None:
            self.edge_label_index = edge_label_index
            self._check_settings()
            self._adopt(data, neighbor_sampler)
            self._prepare(pairs, edge_label_index is None or edge_label_index is data.edge_index)

    def _check_settings(self) -> None:
        sampler, negatives = self.link_sampler, self.neg_sampling
        if self.exclude == "self" and sampler.subgraph_type == SubgraphType.bidirectional:
            raise ValueError(
                "exclude='self' cannot hold with subgraph_type='bidirectional', which would "
                "restore a hidden link from its reverse; use exclude='reverse'"
            )
        if (self.exclude or negatives is not None) and not sampler.backend.whole.rows_sorted:
            raise ValueError("a neighbor_sampler for links must be built with sort_rows=True")
        if not isinstance(self.shared_negatives, int) or self.shared_negatives < 0:
            raise ValueError(f"shared_negatives must be a count, not {self.shared_negatives!r}")
        if self.shared_negatives and (not self._is_triplet or sampler.disjoint):
            raise ValueError("shared_negatives needs neg_sampling='triplet' and disjoint=False")

    def _prepare(self, pairs: Tensor | None, are_edges: bool) -> None:
        """Puts the pairs, their labels and the negatives' tables where the sampler runs."""
        sampler, inputs = self.link_sampler, self.input_data
        self._labels, self._input_id = (
            None if tensor is None else tensor.to(sampler.device)
            for tensor in (inputs.label, inputs.input_id)
        )
        self._pairs = self._places = None
        if pairs is None and (ids := sampler.backend.whole.edge_id) is not None:
            order = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
            self._places = torch.empty_like(ids).index_put_((ids,), order)
        if pairs is not None:  # A copy, so that they stay as they were checked.
            self._pairs = empty(*pairs.shape, dtype=torch.int32, device=sampler.device).copy_(pairs)
            inputs.row, inputs.col = self._pairs
        if self.neg_sampling is not None:
            supervision = None
            if self._pairs is not None and not are_edges:
                n, known = sampler.num_nodes, self._pairs
                if self.exclude == "reverse" and sampler.backend.whole.edge_stats().symmetric:
                    known = torch.cat([known, known.flip(0)], 1)  # One link, listed either way.
                supervision = Graph.from_edges(known, n, n).sort_rows()
            self._negatives = Negatives(sampler.backend, supervision, self.neg_sampling)

    @property
    def _is_triplet(self) -> bool:
        return self.neg_sampling is not None and self.neg_sampling.is_triplet()

    def _positives(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The [2, n] pairs at these positions, and their numbers among the user's pairs."""
        if self._pairs is not None:
            return self._pairs.index_select(1, positions).long(), positions
        graph = self.link_sampler.backend.whole
        places = positions if self._places is None else self._places[positions].long()
        dst = torch.searchsorted(graph.ptr, places, right=True) - 1
        return torch.stack([graph.src[places].long(), dst]), positions

    def _sample(self, positions: Tensor, key: int, hasty: bool = True) -> Sample:
        """A GPU takes its first tries at negatives on trust, and starts again if any failed."""
        sampler, settings = self.link_sampler, self.neg_sampling
        hasty &= not (isinstance(sampler.backend, HostBackend) or self.shared_negatives)
        pairs, ids = self._positives(positions)
        src, dst, count = pairs[0], pairs[1], ids.numel()
        label = None if self._labels is None else self._labels.index_select(0, ids)
        ends, mask = [src, dst], None
        if self.shared_negatives:
            negative, mask = self._negatives.shared(src, self.shared_negatives, key + 1)
            ends.append(negative)
        elif self._is_triplet:
            sources = src.repeat(settings.amount) if settings.amount > 1 else src
            negative, mask = self._negatives.destinations(sources, key + 1, hasty)
            ends.append(negative)
        elif settings is not None:
            extra = math.ceil(count * settings.amount)
            neg_src, neg_dst, mask = self._negatives.pairs(extra, key + 1, hasty)
            ends = [src, neg_src, dst, neg_dst]
            label = torch.ones(count, device=src.device) if label is None else label
            label = torch.constant_pad_nd(label, [0, 0] * (label.dim() - 1) + [0, extra])

        hide = None if self.exclude is None else Hide(pairs, self.exclude == "reverse")
        seeds = torch.cat(ends)
        final = mask.all().to("cpu", non_blocking=True) if hasty and mask is not None else None
        out = sampler.sample(seeds, key, hide, merge=not sampler.disjoint)
        if final is not None and not final.numpy():  # The first hop's wait saw that copy through.
            return self._sample(positions, key, hasty=False)
        rows = out.seed_rows
        if sampler.disjoint:
            rows = torch.arange(seeds.numel(), device=seeds.device)
            out.batch %= max(count, 1)
        ids = ids if self._input_id is None else self._input_id.index_select(0, ids)
        if self._is_triplet:
            neg_rows = rows[2 * count :]
            if not self.shared_negatives and settings.amount > 1:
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


def _checked_pairs(data: Any, pairs: Any, sampler: NeighborSampler) -> Tensor | None:
    """The supervision pairs, or None for all the edges of data that has no `edge_index`."""
    if pairs is None and (isinstance(data, CompressedData) or "edge_index" not in data):
        return None
    pairs = data.edge_index if pairs is None else pairs
    if isinstance(pairs, EdgeIndex):
        pairs = pairs.as_tensor()
    if not isinstance(pairs, Tensor) or pairs.dim() != 2 or pairs.size(0) != 2:
        found = list(pairs.shape) if isinstance(pairs, Tensor) else type(pairs).__name__
        raise ValueError(f"edge_label_index must be a tensor of shape [2, P], not {found}")
    check_ids(pairs, sampler.num_nodes, "edge_label_index")
    return pairs
