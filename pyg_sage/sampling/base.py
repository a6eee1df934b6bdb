"""What the two loaders share: the choice of sampler, and the way from a request to a batch."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch_geometric.typing
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, FeatureStore, HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.sampler import NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from pyg_sage._compat import IndexSamplerMixin
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.kernels.cpu.runtime import Array
from pyg_sage.sampling.batch import BatchBuilder
from pyg_sage.sampling.requests import Epoch, Inputs, Request, Requests, checked_index
from pyg_sage.sampling.sampler import NeighborSampler, Sample

_TEMPORAL = "temporal sampling"


class SamplerSettings(NamedTuple):
    """The loaders' arguments that belong to the sampler, with their defaults."""

    num_neighbors: Any
    replace: bool = False
    subgraph_type: Any = SubgraphType.directional
    disjoint: bool = False
    weight_attr: str | None = None
    time_attr: str | None = None
    temporal_strategy: str = "uniform"


def choose_sampler(
    data: Any, settings: SamplerSettings, directed: bool, given: Any, options: dict[str, Any]
) -> tuple[Any, str | None]:
    """The sampler, or None for PyG's own; and what our sampler does not cover here, if anything."""
    if not directed:
        warnings.warn("directed=False is deprecated; use subgraph_type='induced'", stacklevel=3)
    kind = SubgraphType(settings.subgraph_type if directed else "induced")
    settings = settings._replace(subgraph_type=kind)
    # Lightning builds a loader again from its attributes, the loader's own collate_fn among them.
    collate = options.get("collate_fn")
    if collate is not None and not isinstance(getattr(collate, "__self__", None), NativeLoader):
        raise ValueError("the loader collates its own batches: pass transform, not collate_fn")
    if given is not None:
        _check_given(given, settings, data)
        return given, None if isinstance(given, NeighborSampler) else "a given neighbor_sampler"
    if settings.time_attr is None and settings.temporal_strategy != "uniform":
        raise ValueError("temporal_strategy needs time_attr")
    if isinstance(data, Data) and settings.time_attr is None:
        return NeighborSampler(data, *settings[:5], options.get("num_workers", 0) > 0), None

    first = data[0] if isinstance(data, tuple | list) and len(data) == 2 else None
    remote = isinstance(first, FeatureStore) and not isinstance(first, BaseData)
    if not (isinstance(data, Data | HeteroData) or remote):
        raise ValueError(
            f"data must be one graph, not {type(data).__name__}. To sample from several, join them "
            "with Batch.from_data_list; for batches of whole graphs, use PyG's DataLoader."
        )
    if settings.time_attr is not None:
        return None, _TEMPORAL
    return None, "a remote store" if remote else "a heterogeneous graph"


def require_extension(case: str | None) -> None:
    """Raises ImportError unless PyG's sampler can run."""
    temporal, found = case == _TEMPORAL, torch_geometric.typing
    if not (found.WITH_PYG_LIB or (found.WITH_TORCH_SPARSE and not temporal)):
        raise ImportError(
            f"pyg_sage leaves {case} to PyG's sampler, which needs pyg-lib"
            f"{'' if temporal else ' or torch-sparse'}. Install it as PyG's installation guide "
            "describes, or with `conda install -c conda-forge pyg-lib`."
        )


def _check_given(sampler: Any, settings: SamplerSettings, data: Any) -> None:
    """Refuses settings, other than the defaults, that a given sampler would not follow."""
    ours = isinstance(sampler, NeighborSampler)
    for name, value, default in zip(settings._fields, settings, SamplerSettings([]), strict=True):
        held = getattr(sampler, name, default if ours else value)
        value, held = (v.values if isinstance(v, NumNeighbors) else v for v in (value, held))
        value = list(value) if isinstance(value, tuple | range) else value
        if value not in (default, held, None):
            raise ValueError(f"{name} is {value!r}, but the given neighbor_sampler has {held!r}")
    if ours and (data.num_nodes, data.num_edges) != (sampler.num_nodes, sampler.data.num_edges):
        raise ValueError("the given neighbor_sampler was built for another graph")


class NativeLoader(IndexSamplerMixin):
    """Runs one of PyG's loaders on our sampler. Without a `builder`, PyG's own methods run."""

    builder: BatchBuilder | None = None
    batch_sampler: Any
    dataset: Any
    generator: torch.Generator | None
    input_data: Any
    num_workers: int
    pin_memory: bool
    __call__: Any
    transform: Any
    transform_sampler_output: Any

    def _sample(self, index: Tensor, ids: Tensor, key: int) -> Sample:
        """Samples around the inputs at `index`, whose `input_id` is `ids`."""
        raise NotImplementedError

    def _fields(self, sample: Sample) -> dict[str, Any]:
        """The batch's fields that describe its seeds."""
        raise NotImplementedError

    def _hidden_in(self, batch: Data) -> Tensor | None:
        """The pairs that were hidden when this batch was drawn."""
        return None

    def _check_request(self, index: Array) -> None:
        """Runs in the parent process before each batch."""
        self._sampler.check_unchanged()

    def _adopt(self, data: Data, sampler: NeighborSampler) -> None:
        """Takes over, once PyG's constructor has run."""
        self._sampler, self._policy = sampler, sampler.policy
        self.builder = BatchBuilder(data, sampler)
        ids = self.input_data.input_id
        self._input_id = None if ids is None else ids.to(sampler.device)
        vars(self)["dataset"] = Inputs(len(self.dataset))  # DataLoader forbids assigning it.
        # The class has this method too. Bound, it is a cycle that keeps a dropped loader's graph.
        vars(self).pop("collate_fn", None)
        if sampler.data_device.type != "cpu":  # A worker cannot reach it, and it cannot be pinned.
            self.filter_per_worker = self.pin_memory = False
        if self.num_workers > 0 and sampler.device.type != "cpu":
            raise ValueError("a neighbor_sampler that runs on the GPU needs num_workers=0")

    def __iter__(self) -> Iterator[Any]:
        requests = self.index_sampler(None)
        if requests is None or self.num_workers or self.pin_memory:
            return super().__iter__()  # type: ignore[misc]
        # DataLoader's iterator would take a fifth of a small batch's time. It draws this number
        # even without workers, so skipping that would change the batches of a seed.
        torch.empty((), dtype=torch.int64, device="cpu").random_(generator=self.generator)
        return Epoch(map(self, requests), requests)

    def index_sampler(self, stock: Any) -> Any:
        if self.builder is None or self.batch_sampler is None:
            return stock
        return Requests(self.batch_sampler, len(self.dataset), self.generator, self._check_request)

    def collate_fn(self, index: Any) -> Any:
        """Samples the batch of the inputs at `index`."""
        if self.builder is None:
            return super().collate_fn(index)  # type: ignore[misc]
        if not isinstance(index, Request):
            in_parent = get_worker_info() is None
            key = new_key(self.generator if in_parent else None)
            index = Request(checked_index(index, len(self.dataset)), key)
            if in_parent:
                self._check_request(index.inputs)
        inputs = torch.from_numpy(index.inputs).to(self._sampler.device, non_blocking=True)
        ids = inputs if self._input_id is None else self._input_id.index_select(0, inputs)
        out = self._sample(inputs, ids, index.key)
        return self.filter_fn(out) if self.filter_per_worker else out

    def filter_fn(self, out: Any) -> Any:
        """Gathers the attributes of a sample, and applies the transforms."""
        if self.builder is None:
            return super().filter_fn(out)  # type: ignore[misc]
        if self.transform_sampler_output is not None:
            out = self.builder.checked(self.transform_sampler_output(out))
        batch = self.builder.build(out, self._fields(out))
        return batch if self.transform is None else self.transform(batch)

    def estimator_weight(self, batch: Data) -> Tensor:
        """Weights under which a sum over a node's sampled edges estimates the sum over all.

        Hidden edges do not count. With `weight_attr`, which then needs `replace=True`, the estimate
        is of the sum weighted by that attribute, so do not multiply by it again.

        Args:
            batch: A directional batch of this loader with an `edge_index`, on any device.

        Returns:
            A float32 weight for each of the batch's edges, [E], on their device.

        Example:
            >>> from pyg_sage import NeighborLoader
            >>> data = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]), num_nodes=4)
            >>> loader = NeighborLoader(data, [2])
            >>> loader.estimator_weight(loader([0]))  # Two edges stand for three.
            tensor([1.5000, 1.5000])
        """
        if self.builder is None or "num_sampled_edges" not in batch or "edge_index" not in batch:
            raise ValueError("estimator_weight needs a homogeneous, directional batch's edge_index")
        sampler, policy, dst = self._sampler, self._policy, batch.edge_index[1]
        if "n_id" in self.builder.data:
            raise ValueError("estimator_weight needs the sampler's n_id, which data.n_id replaces")
        if sampler.weight_attr and not sampler.replace and max(sampler.fanouts, default=0) > 0:
            raise ValueError("estimator_weight needs replace=True when draws follow weight_attr")
        hidden = self._hidden_in(batch)
        gaps = None if hidden is None else policy.edges.hide(hidden.to(sampler.device))
        degree = policy.weighted_degree(batch.n_id.to(sampler.device), gaps).to(dst.device)
        drawn = torch.zeros_like(batch.n_id).index_add_(0, dst, torch.ones_like(dst))
        weight, start = (degree / drawn).float()[dst], 0
        for fanout, count in zip(sampler.fanouts, batch.num_sampled_edges, strict=True):
            hop, start = slice(start, start + count), start + count
            if fanout < 0 and sampler.weight_attr:  # Each edge was taken once, whatever its weight.
                weight[hop] = torch.as_tensor(batch[sampler.weight_attr][hop]).view(-1)
        return weight
