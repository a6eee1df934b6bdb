"""Mini-batches around links, with the links themselves hidden where they would leak."""

import math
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
from torch_geometric.typing import InputEdges

from pyg_sage.graph import CompressedData
from pyg_sage.graph.csr import as_pairs
from pyg_sage.graph.typed import EDGES, EdgeType, find_edge_type, stores_of
from pyg_sage.kernels.cpu.runtime import Array
from pyg_sage.kernels.pool import empty
from pyg_sage.sampling.base import NativeLoader, choose_sampler
from pyg_sage.sampling.batch import Fields
from pyg_sage.sampling.exclusion import check_exclude
from pyg_sage.sampling.links import LinkSampler
from pyg_sage.sampling.neighbor_sampler import NeighborSampler
from pyg_sage.sampling.sampler import Sample, TypedSample
from pyg_sage.sampling.settings import SamplerSettings


class LinkNeighborLoader(NativeLoader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, with its arguments and its batches, on pyg_sage's own sampler.

    A batch has `NeighborLoader`'s fields, and its B pairs as rows of the batch: `edge_label_index`
    [2, B] and `edge_label`, both followed by any binary negatives; or in triplet mode `src_index`
    [B], `dst_pos_index` [B] and `dst_neg_index` [B] or [B, amount]. A negative is never an edge of
    `data`, a supervision pair or a self pair, unless nothing else is left to draw; `neg_mask` is
    False there. See `NeighborLoader` for the arguments that are not listed here.

    Args:
        edge_label_index: The supervision pairs, [2, P]. Every edge by default. With types, an edge
            type for all its edges, or a pair of one and its supervision pairs.
        edge_label: Their labels, [P, ...]. With binary negatives, labels from 0 are raised by one.
        edge_label_time: Each pair's time, with `time_attr`. Its negatives' nodes exist by then.
        neg_sampling: "binary" redraws both ends of a pair, and "triplet" only the destination. A
            `NegativeSampling` also sets the amount and the nodes' weights.
        neg_sampling_ratio: Short for `NegativeSampling("binary", neg_sampling_ratio)`.
        exclude: What is hidden from message passing, before any draw: "reverse" hides the batch's
            pairs in both directions, "self" only as given, and None nothing. "auto" is "reverse"
            if all positives are edges and are set against non-edges (drawn, given, or your own
            where there are no labels), and else None. `loader.exclude` shows the result.
            Where edges have times, a pair's earlier copies are its history, and stay.
        rev_edge_type: The edge type that holds the pairs' reverses. By default it is the one that
            `ToUndirected` would have named, or else any whose edges are exactly those reverses.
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
        rev_edge_type: EdgeType | None = None,
        shared_negatives: int = 0,
        **kwargs: Any,
    ) -> None:
        check_exclude(exclude)
        if neg_sampling is not None and neg_sampling_ratio:
            raise ValueError("neg_sampling_ratio would replace neg_sampling: pass one of them")
        edge_label = None if edge_label is None else torch.as_tensor(edge_label)
        draws = subgraph_type, replace, disjoint, temporal_strategy, time_attr, weight_attr
        settings = SamplerSettings(num_neighbors, *draws)
        sampler = choose_sampler(data, settings, directed, neighbor_sampler, kwargs)
        native = isinstance(sampler, NeighborSampler)
        inputs: Any = edge_label_index
        if native:
            settings, exclude = (
                sampler.settings,
                _either("exclude", exclude, sampler.exclude, "auto"),
            )
            rev_edge_type = _either("rev_edge_type", rev_edge_type, sampler.rev_edge_type, None)
            kind, pairs, are_edges = _supervision(sampler, data, edge_label_index)
            count = sampler.graphs[kind].num_edges if pairs is None else pairs.size(1)
            if edge_label is not None and len(edge_label) != count:
                raise ValueError(f"edge_label has {len(edge_label)} rows for {count} pairs")
            edge_label_time = sampler.checked_time(edge_label_time, count, "edge_label_time")
            inputs = _Unread(count)
            if not isinstance(data, Data):
                inputs = kind if sampler.typed else None, inputs
        elif exclude is not None or shared_negatives or rev_edge_type:
            raise ValueError(
                "the given neighbor_sampler is not pyg_sage's, so it cannot hide a batch's own "
                "links or share negatives. Pass exclude=None and no shared_negatives to go on."
            )
        self.exclude, self.shared_negatives = exclude, shared_negatives
        self.rev_edge_type = rev_edge_type
        super().__init__(
            data,
            edge_label_index=inputs,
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
        if native:
            self.edge_label_index = edge_label_index
            options = self.neg_sampling, exclude, rev_edge_type, shared_negatives
            self._links = LinkSampler(sampler, kind, *options)
            self._keep_inputs(pairs, edge_label_time)
            self._settle_exclusion(are_edges, edge_label)
            self._links.prepare(self.exclude is not None, None if are_edges else self._pairs)
            self.link_sampler = self._links.sampler
            self._adopt(data, self.link_sampler)
            graph = self.link_sampler.graphs.get(kind)
            listed = self._pairs is not None or graph.edge_id is None
            self._edge_positions = None if listed else graph.positions(graph.num_edges)

    def _keep_inputs(self, pairs: Tensor | None, time: Tensor | None) -> None:
        """Copies them to where the sampler runs, so that they stay as they were checked."""
        sampler, inputs = self.link_sampler, self.input_data
        self._labels = None if inputs.label is None else inputs.label.to(sampler.device)
        self._time, self._pairs = None if time is None else time.clone(), None
        if pairs is not None:
            self._links.check_pairs(pairs)
        elif time is not None:  # Each has a time of its own to be looked up by.
            graph = sampler.graphs[self._links.edge_type]
            pairs = graph.edge_index()[:, graph.positions(graph.num_edges)]
        if pairs is not None:
            self._pairs = empty(*pairs.shape, dtype=torch.int32, device=sampler.device).copy_(pairs)
            inputs.row, inputs.col = self._pairs

    def _settle_exclusion(self, are_edges: bool, label: Tensor | None) -> None:
        if self.exclude == "auto":
            leaks = label is None or self.neg_sampling is not None
            if self._pairs is not None and (not are_edges or self._time is not None):
                leaks = self._links.leaks(self._pairs, label, self._time)
            self.exclude = "reverse" if leaks else None
        self._largest_checked = 0 if self.exclude else math.inf

    def _positives(self, index: Tensor) -> tuple[Tensor, ...]:
        """The sources and destinations of the supervision pairs at `index`."""
        if self._pairs is not None:
            return self._pairs.index_select(1, index).long().unbind()
        graph = self._sampler.graphs[self._links.edge_type]
        positions = index if self._edge_positions is None else self._edge_positions[index].long()
        dst = torch.searchsorted(graph.ptr, positions, right=True) - 1
        return graph.src[positions].long(), dst

    def _hidden_in(self, batch: Data | HeteroData) -> dict[EdgeType, Tensor]:
        if not self.exclude:
            return {}
        kind = self._links.edge_type
        kinds = kind[0], kind, kind[2]
        src, edges, dst = (batch[kind] if self._sampler.typed else batch for kind in kinds)
        if self._links.is_triplet:
            rows = src.src_index, dst.dst_pos_index
        else:
            rows = edges.edge_label_index[:, : len(edges.input_id)]
        return self._links.hidden((src.n_id[rows[0]], dst.n_id[rows[1]]), None)

    def _check_request(self, index: Array) -> None:
        super()._check_request(index)
        if len(index) > self._largest_checked:
            self._largest_checked, links = len(index), self._links
            chosen = torch.from_numpy(index).to(self._sampler.device)
            until = None if self._time is None else links.ticks(self._time[chosen])
            hidden = links.hidden(self._positives(chosen), until)
            count = sum(int(self._policies[k].hide(v).hidden[-1]) for k, v in hidden.items())
            total = sum(self._policies[kind].graph.num_edges for kind in hidden)
            if 2 * count > total:
                self._largest_checked = math.inf
                warnings.warn(
                    f"a batch of {len(index):,} pairs hides {count:,} of {total:,} "
                    "edges from message passing: lower batch_size, or pass exclude=None",
                    stacklevel=2,
                )

    def _sample(self, index: Tensor, ids: Tensor, key: int) -> Sample | TypedSample:
        label = None if self._labels is None else self._labels.index_select(0, index)
        time = None if self._time is None else self._time.index_select(0, index)
        return self._links.sample(self._positives(index), label, time, ids, key, bool(self.exclude))

    def _fields(self, sample: Sample | TypedSample) -> Fields:
        return self._links.fields(sample)


class _Unread:
    """Stands in for the pairs in PyG's constructor, which would copy them all to the CPU."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __getitem__(self, end: int) -> Tensor:
        return torch.empty(0, dtype=torch.int64, device="cpu")

    def size(self, dim: int) -> int:
        return (2, self.count)[dim]


def _either(name: str, own: Any, held: Any, default: Any) -> Any:
    """An argument that the loader and a given sampler both take: whichever has set it."""
    if own != held and default not in (own, held):
        raise ValueError(f"{name} is {own!r}, but the given neighbor_sampler has {held!r}")
    return held if own == default else own


def _supervision(
    sampler: NeighborSampler, data: Any, given: Any
) -> tuple[EdgeType, Tensor | None, bool]:
    """The pairs' edge type; the pairs, or None for compressed edges; and whether they are those."""
    kind, pairs = EDGES, given
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    if sampler.typed:
        if not isinstance(given, tuple | list | str):
            raise ValueError(
                f"edge_label_index must be one of the edge types {list(sampler.graphs)}, or a pair "
                "of an edge type and its supervision pairs"
            )
        with_pairs = is_pair and not isinstance(given[1], str)
        name, pairs = (given[0], given[1]) if with_pairs else (given, None)
        kind = find_edge_type(name, sampler.graphs)
        if pairs is None and kind not in sampler.graphs:
            raise ValueError(f"edge_label_index names {kind}, but the graph has no such edges")
    elif is_pair and given[0] is None:  # PyG's form for stores without types.
        pairs = given[1]
    compressed = sampler.remote is not None or isinstance(data, CompressedData)
    edges = None if compressed else dict(stores_of(data)).get(kind, {}).get("edge_index")
    are_edges = pairs is None or pairs is edges
    pairs = edges if pairs is None else pairs
    return kind, None if pairs is None else as_pairs(pairs, "edge_label_index"), are_edges
