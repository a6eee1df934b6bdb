"""The hop loop behind the interface of PyG's samplers."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
)
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph import check_ids
from pyg_sage.graph.typed import EDGES, NODES, EdgeType, NodeType, find_edge_type
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.sampling.exclusion import check_exclude
from pyg_sage.sampling.links import LinkSampler
from pyg_sage.sampling.remote import Remote, is_remote
from pyg_sage.sampling.sampler import HopSampler, Sample, TypedSample
from pyg_sage.sampling.settings import SamplerSettings
from pyg_sage.sampling.times import check_times


class NeighborSampler(HopSampler, BaseSampler):
    """pyg_sage's sampler, for PyG's `NodeLoader`, `LinkLoader` and Lightning data modules.

    It takes the arguments of PyG's `NeighborSampler`, and `NeighborLoader` describes those that are
    not listed here. Each is an attribute too, which may be set later, as `eval_loader_kwargs` does.
    Its outputs are PyG's, and their `edge` holds the ids that edges have in `data`.

    Args:
        share_memory: Whether worker processes will use it. It then never samples on the GPU.
        exclude: As in `LinkNeighborLoader`, but a sampler sees one batch at a time: "auto" is
            decided for each batch, and negatives avoid only edges and self pairs.
        rev_edge_type: As in `LinkNeighborLoader`.

    Example:
        >>> from torch_geometric.loader import NodeLoader
        >>> data = Data(x=torch.randn(4, 8), edge_index=torch.tensor([[1, 2, 3], [0, 0, 1]]))
        >>> sampler = NeighborSampler(data, [5, 5])
        >>> NodeLoader(data, sampler)([0]).n_id
        tensor([0, 1, 2, 3])
        >>> sampler.sample_from_nodes(NodeSamplerInput(None, torch.tensor([1]))).node
        tensor([1, 3])
    """

    def __init__(
        self,
        data: Data | HeteroData | tuple[FeatureStore, GraphStore],
        num_neighbors: Sequence[int] | dict[EdgeType, list[int]] | NumNeighbors,
        subgraph_type: SubgraphType | str = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        *,
        exclude: Literal["auto", "reverse", "self"] | None = "auto",
        rev_edge_type: EdgeType | None = None,
    ) -> None:
        self.remote = Remote(*data) if is_remote(data) else None
        if self.remote is None and not isinstance(data, Data | HeteroData):
            raise ValueError(
                f"data must be one graph, not {type(data).__name__}. To sample from several, join "
                "them with Batch.from_data_list; for batches of whole graphs, use PyG's DataLoader."
            )
        self.exclude, self.rev_edge_type = exclude, rev_edge_type
        draws = subgraph_type, replace, disjoint, temporal_strategy, time_attr, weight_attr
        graph = data if self.remote is None else self.remote.structure
        super().__init__(graph, SamplerSettings(num_neighbors, *draws), share_memory)

    def configure(self, settings: SamplerSettings) -> None:
        """Takes on checked settings. The compressed edges are kept."""
        if self.remote is not None:
            self.remote.load([settings.time_attr, settings.weight_attr])
        super().configure(settings)
        self.__dict__.update(settings._asdict(), disjoint=self.grows_trees)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SamplerSettings._fields:
            self.configure(self.settings._replace(**{name: value}).checked())
            return
        if name == "exclude":
            check_exclude(value)
        super().__setattr__(name, value)
        if name == "share_memory":
            self.on_host = value
            self.configure(self.settings)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_links": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._links: tuple[Any, LinkSampler] | None = None

    def node_type(self, given: Any) -> NodeType:
        """The checked type of some seeds, given None if the graph has no types."""
        kind = NODES if given is None and not self.typed else given
        if not isinstance(kind, str) or kind not in self.node_counts:
            if not self.typed:
                raise ValueError(f"input_nodes names the type {given!r}, but the graph has none")
            raise ValueError(
                f"input_nodes must be one of the node types {list(self.node_counts)}, or a pair of "
                "such a type and its seeds"
            )
        return kind

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: Any) -> Sample | TypedSample:
        """The sample around the seeds in `index`, as `NodeLoader` asks for it."""
        self.check_unchanged()
        kind, until = self.node_type(index.input_type), None
        check_ids(index.node, self.node_counts[kind], "input_nodes")
        seeds = index.node.to(self.device, torch.int64)
        time = self.checked_time(index.time, len(seeds), "input_time")
        if self.times is not None:
            until = self.times.of_seeds(kind, seeds, time)
        out = self.sample({kind: seeds}, new_key(), until)
        out.metadata = index.input_id, index.time
        return out

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> Sample | TypedSample:
        """The sample around the pairs in `index` and their negatives, as `LinkLoader` asks."""
        self.check_unchanged()
        kind = find_edge_type(index.input_type, self.graphs) if self.typed else EDGES
        links = self._link_sampler(kind, neg_sampling)
        links.check_pairs((index.row, index.col))
        pairs = torch.stack([index.row, index.col]).to(self.device, torch.int64)
        time = self.checked_time(index.time, pairs.size(1), "edge_label_time")
        if time is None and self.times is not None:
            raise ValueError("time_attr needs the pairs' times, as edge_label_time")
        label = None if index.label is None else index.label.to(self.device)
        hides = links.leaks(pairs, label, time) if self.exclude == "auto" else bool(self.exclude)
        return links.sample(pairs.unbind(), label, time, index.input_id, new_key(), hides)

    def checked_time(self, time: Any, count: int, name: str) -> Any:
        """The times of `count` seeds or pairs as a CPU tensor, or None for None."""
        if time is not None and self.times is None:
            raise ValueError(f"{name} needs time_attr")
        return None if time is None else check_times(time, count, name)

    def _link_sampler(self, kind: EdgeType, negatives: NegativeSampling | None) -> LinkSampler:
        """The last one is kept, with its sorted rows and its tables for drawing negatives."""
        purpose, kept = (kind, id(negatives), self.exclude, self.rev_edge_type), self._links
        if kept is None or kept[0] != purpose:
            sampler = self if kept is None else kept[1].sampler
            links = LinkSampler(sampler, kind, negatives, self.exclude, self.rev_edge_type)
            links.prepare(self.exclude is not None, None)
            self._links = kept = purpose, links
        return kept[1]
