"""Mini-batches around seed nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch_geometric.loader
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.sampler import BaseSampler
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.typing import EdgeType, InputNodes

from pyg_sage.graph.attributes import mask_or_ids
from pyg_sage.sampling.base import NativeLoader, choose_sampler
from pyg_sage.sampling.batch import Fields
from pyg_sage.sampling.neighbor_sampler import NeighborSampler
from pyg_sage.sampling.sampler import Sample, TypedSample
from pyg_sage.sampling.settings import SamplerSettings


class NeighborLoader(NativeLoader, torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader`, with its arguments and its batches, on pyg_sage's own sampler.

    It needs neither pyg-lib nor torch-sparse, and samples on the GPU when the graph is there.

    A batch is a `Data` with the rows of every node and edge attribute. Its first `batch_size` nodes
    are the seeds, and `input_id` holds their places in `input_nodes` (for a mask, their ids).
    `n_id` [n] and `e_id` [e] are ids in `data`. `edge_index` [2, e] is ordered by hop and then by
    destination, and `num_sampled_nodes` and `num_sampled_edges` count by hop. A `HeteroData` has
    these fields in each type's store.

    Args:
        data: A `Data` with `edge_index` [2, E] or `adj_t`, a `HeteroData`, either in its
            compressed form, or a `(FeatureStore, GraphStore)`.
        num_neighbors: In-neighbours to draw for each node, hop by hop from the seeds; -1 is all.
            With types, it holds for each edge type, or is a dict by edge type.
        input_nodes: The seeds, as ids or as a mask [N]. Every node by default. With types, a node
            type, or a pair of one and its seeds.
        input_time: Each seed's time, with `time_attr`. Its own by default.
        replace: Whether to draw with replacement.
        subgraph_type: "directional" for the drawn edges, "bidirectional" for their reverses too,
            or "induced" for every edge among the drawn nodes.
        disjoint: Whether each seed gets a subgraph of its own, numbered in `batch.batch`.
        temporal_strategy: "uniform" draws from all of a seed's past, and "last" takes the latest.
        time_attr: The node or edge attribute of times. Each seed then gets a subgraph of its own,
            of what is dated up to and including its time.
        weight_attr: The edge attribute [E] that draws are proportional to. Zero is never drawn.
        transform: A function from a batch to what the loader yields.
        transform_sampler_output: A function applied to the `SamplerOutput`, before the gather.
        is_sorted: Not needed: the order of the edges is detected.
        filter_per_worker: Whether workers gather the attributes too. They do, off the GPU.
        neighbor_sampler: A `NeighborSampler`, such as another loader's `node_sampler`, or one of
            PyG's samplers.
        directed: Deprecated. False means `subgraph_type="induced"`.
        **kwargs: Those of `torch.utils.data.DataLoader`. `generator` also drives the draws.

    Example:
        >>> data = Data(x=torch.randn(4, 8), edge_index=torch.tensor([[1, 2, 3], [0, 0, 1]]))
        >>> batch = next(iter(NeighborLoader(data, [5, 5], input_nodes=[0], batch_size=32)))
        >>> batch.n_id, batch.num_sampled_nodes
        (tensor([0, 1, 2, 3]), [1, 2, 1])
    """

    def __init__(
        self,
        data: Data | HeteroData | tuple[FeatureStore, GraphStore],
        num_neighbors: Sequence[int] | dict[EdgeType, list[int]],
        input_nodes: InputNodes | ArrayLike = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        draws = subgraph_type, replace, disjoint, temporal_strategy, time_attr, weight_attr
        settings = SamplerSettings(num_neighbors, *draws)
        sampler = choose_sampler(data, settings, directed, neighbor_sampler, kwargs)
        native = isinstance(sampler, NeighborSampler)
        if native:
            settings, (self._type, seeds) = sampler.settings, _checked_seeds(sampler, input_nodes)
            input_nodes = (self._type, seeds) if sampler.typed else seeds
            count = int(seeds.sum()) if seeds.dtype == torch.bool else len(seeds)
            input_time = sampler.checked_time(input_time, count, "input_time")
        elif isinstance(data, Data) and input_nodes is not None:
            input_nodes = mask_or_ids(input_nodes, data.num_nodes, "input_nodes")
        super().__init__(
            data,
            input_nodes=input_nodes,
            input_time=input_time,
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
            self._adopt(data, sampler)
            self._seeds = self.input_data.node.to(sampler.device, copy=True)  # Stay as checked.
            self._time = None if input_time is None else input_time.clone()
            self._until = sampler.times and sampler.times.of_seeds(
                self._type, self._seeds, self._time
            )

    def _sample(self, index: Tensor, ids: Tensor, key: int) -> Sample | TypedSample:
        until = None if self._until is None else self._until.index_select(0, index)
        out = self._sampler.sample({self._type: self._seeds.index_select(0, index)}, key, until)
        out.metadata = ids, None if self._time is None else self._time.index_select(0, index)
        return out

    def _fields(self, sample: Sample | TypedSample) -> Fields:
        ids, time = sample.metadata
        return [(self._type, {"input_id": ids, "seed_time": time, "batch_size": ids.size(0)})]


def _checked_seeds(sampler: NeighborSampler, input_nodes: Any) -> tuple[str, Tensor]:
    """The seeds' node type, and their ids or their mask."""
    kind, is_pair = None, isinstance(input_nodes, tuple | list) and len(input_nodes) == 2
    if isinstance(input_nodes, str):
        kind, input_nodes = input_nodes, None
    elif is_pair and isinstance(input_nodes[0], str):
        kind, input_nodes = input_nodes
    kind = sampler.node_type(kind)
    if input_nodes is None:
        return kind, torch.arange(sampler.node_counts[kind], device="cpu")
    return kind, mask_or_ids(input_nodes, sampler.node_counts[kind], "input_nodes")
