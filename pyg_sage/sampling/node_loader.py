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
from pyg_sage.sampling.base import NativeLoader, SamplerSettings, choose_sampler, require_extension
from pyg_sage.sampling.sampler import Sample


class NeighborLoader(NativeLoader, torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader`, with its arguments and its batches, on pyg_sage's own sampler.

    It needs neither pyg-lib nor torch-sparse, and samples on the GPU when the graph is there.
    Heterogeneous, temporal and remote data go to PyG's sampler, which does need them.

    A batch is a `Data` with the rows of every node and edge attribute. Its first `batch_size` nodes
    are the seeds, and `input_id` holds their places in `input_nodes` (for a mask, their ids).
    `n_id` [n] and `e_id` [e] are ids in `data`. `edge_index` [2, e] is ordered by hop and then by
    destination, and `num_sampled_nodes` and `num_sampled_edges` count by hop.

    Args:
        data: A `Data` with `edge_index` [2, E] or `adj_t`, or a `CompressedData`.
        num_neighbors: In-neighbours to draw for each node, hop by hop from the seeds; -1 is all.
        input_nodes: The seeds, as ids or as a mask [N]. Every node by default.
        input_time: Each seed's time, with `time_attr`.
        replace: Whether to draw with replacement.
        subgraph_type: "directional" for the drawn edges, "bidirectional" for their reverses too,
            or "induced" for every edge among the drawn nodes.
        disjoint: Whether each seed gets a subgraph of its own, numbered in `batch.batch`.
        temporal_strategy: "uniform" or "last", with `time_attr`.
        time_attr: The node or edge attribute of times, for sampling only a seed's past.
        weight_attr: The edge attribute [E] that draws are proportional to. Zero is never drawn.
        transform: A function from a batch to what the loader yields.
        transform_sampler_output: A function applied to the `SamplerOutput`, before the gather.
        is_sorted: Not needed: the order of the edges is detected.
        filter_per_worker: Whether workers gather the attributes too. They do, off the GPU.
        neighbor_sampler: Another loader's `node_sampler` to share, or one of PyG's samplers.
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
        if isinstance(data, Data):
            n = data.num_nodes if uncovered else sampler.num_nodes
            chosen = None if input_nodes is None else mask_or_ids(input_nodes, n, "input_nodes")
            input_nodes = torch.arange(n, device="cpu") if chosen is None else chosen
        if sampler is None:
            require_extension(uncovered)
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
        if not uncovered:
            self._adopt(data, sampler)
            self._seeds = self.input_data.node.to(sampler.device, copy=True)  # Stay as checked.

    def _sample(self, index: Tensor, ids: Tensor, key: int) -> Sample:
        out = self._sampler.sample(self._seeds.index_select(0, index), key)
        out.metadata = ids, None
        return out

    def _fields(self, sample: Sample) -> dict[str, Any]:
        input_id, seed_time = sample.metadata
        return {"input_id": input_id, "seed_time": seed_time, "batch_size": input_id.size(0)}
