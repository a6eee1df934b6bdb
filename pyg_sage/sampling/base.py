"""What the two loaders share: the choice of sampler, and the way from a request to a batch."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from pyg_sage._compat import IndexSamplerMixin
from pyg_sage.graph import Graph
from pyg_sage.graph.typed import EDGES, NODES, EdgeType, has_edges
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.kernels.cpu.runtime import Array
from pyg_sage.sampling.batch import BatchBuilder, Fields
from pyg_sage.sampling.estimator import estimator_weight
from pyg_sage.sampling.neighbor_sampler import NeighborSampler
from pyg_sage.sampling.remote import is_remote
from pyg_sage.sampling.requests import Epoch, Inputs, Request, Requests, checked_index
from pyg_sage.sampling.sampler import Sample, TypedSample
from pyg_sage.sampling.settings import SamplerSettings


def choose_sampler(
    data: Any, settings: SamplerSettings, directed: bool, given: Any, options: dict[str, Any]
) -> Any:
    """A new `NeighborSampler`, or the given sampler, which may be of any class."""
    if not directed:
        warnings.warn("directed=False is deprecated; use subgraph_type='induced'", stacklevel=3)
    kind = SubgraphType(settings.subgraph_type if directed else "induced")
    settings = settings._replace(subgraph_type=kind)
    # Lightning builds a loader again from its attributes, the loader's own collate_fn among them.
    collate = options.get("collate_fn")
    if collate is not None and not isinstance(getattr(collate, "__self__", None), NativeLoader):
        raise ValueError("the loader collates its own batches: pass transform, not collate_fn")
    if given is None:
        return NeighborSampler(data, *settings, share_memory=options.get("num_workers", 0) > 0)
    _check_given(given, settings)
    if isinstance(given, NeighborSampler) and not _was_built_for(given, data):
        raise ValueError("the given neighbor_sampler was built for another graph")
    return given


def _check_given(sampler: Any, settings: SamplerSettings) -> None:
    """Refuses settings, other than the defaults, that a given sampler would not follow."""
    for name, value, default in zip(settings._fields, settings, SamplerSettings([]), strict=True):
        held = getattr(sampler, name, value)
        value, held = (NumNeighbors(v) if isinstance(v, dict) else v for v in (value, held))
        value, held = (v.values if isinstance(v, NumNeighbors) else v for v in (value, held))
        value = list(value) if isinstance(value, tuple | range) else value
        if value not in (default, held, None):
            raise ValueError(f"{name} is {value!r}, but the given neighbor_sampler has {held!r}")


def _was_built_for(sampler: NeighborSampler, data: Any) -> bool:
    if is_remote(data) or sampler.remote is not None:
        return is_remote(data) and getattr(sampler.remote, "graph_store", None) is data[1]
    if not isinstance(data, HeteroData if sampler.typed else Data):
        return False
    return data is sampler.data or _sizes(data) == _sizes(sampler.data)


def _sizes(data: Data | HeteroData) -> dict[Any, Any]:
    if isinstance(data, Data):
        return {NODES: data.num_nodes, EDGES: data.num_edges}
    sizes = {kind: store.num_nodes for kind, store in data.node_items()}
    for kind, store in data.edge_items():
        edges = store.adjacency if isinstance(store.get("adjacency"), Graph) else store
        sizes[kind] = edges.num_edges if has_edges(store) else 0
    return sizes


class NativeLoader(IndexSamplerMixin):
    """Runs one of PyG's loaders on our sampler. Without a `builder`, PyG's own methods run."""

    builder: BatchBuilder | None = None
    batch_sampler: Any
    custom_cls: Any
    dataset: Any
    generator: torch.Generator | None
    input_data: Any
    num_workers: int
    pin_memory: bool
    __call__: Any
    transform: Any
    transform_sampler_output: Any

    def _sample(self, index: Tensor, ids: Tensor, key: int) -> Sample | TypedSample:
        """Samples around the inputs at `index`, whose `input_id` is `ids`."""
        raise NotImplementedError

    def _fields(self, sample: Sample | TypedSample) -> Fields:
        """The batch's fields that describe its seeds."""
        raise NotImplementedError

    def _hidden_in(self, batch: Data | HeteroData) -> dict[EdgeType, Tensor]:
        """The pairs that were hidden when this batch was drawn."""
        return {}

    def _check_request(self, index: Array) -> None:
        """Runs in the parent process before each batch."""
        self._sampler.check_unchanged()
        if self._sampler.settings is not self._settings:
            raise ValueError("the sampler was changed after the loader was built: build it again")

    def _adopt(self, data: Any, sampler: NeighborSampler) -> None:
        """Takes over, once PyG's constructor has run."""
        self._sampler, self._settings, self._policies = sampler, sampler.settings, sampler.policies
        if sampler.remote is None:
            self.builder = BatchBuilder(data, sampler)
        else:
            self.builder = BatchBuilder(sampler.data, sampler, self.custom_cls)
        self._remote = sampler.remote and sampler.remote.with_features(data[0])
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
        if self._remote is not None:
            self._remote.fill(batch)
        return batch if self.transform is None else self.transform(batch)

    def estimator_weight(self, batch: Data | HeteroData) -> Any:
        """Weights under which a sum over a node's sampled edges estimates the sum over all.

        Hidden edges do not count. With `weight_attr`, which then needs `replace=True`, the estimate
        is of the sum weighted by that attribute, so do not multiply by it again.

        Args:
            batch: A directional batch of this loader with an `edge_index`, on any device, drawn
                without `time_attr`.

        Returns:
            A float32 weight for each of the batch's edges, [E], on their device. With types, a
            dict of them by edge type.

        Example:
            >>> from pyg_sage import NeighborLoader
            >>> data = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]), num_nodes=4)
            >>> loader = NeighborLoader(data, [2])
            >>> loader.estimator_weight(loader([0]))  # Two edges stand for three.
            tensor([1.5000, 1.5000])
        """
        if self.builder is None or self._settings.time_attr is not None:
            raise ValueError("estimator_weight needs pyg_sage's own sampler, and no time_attr")
        if self._settings.subgraph_type != SubgraphType.directional:
            raise ValueError("estimator_weight needs a directional batch's edge_index")
        if "n_id" in self.builder.data:
            raise ValueError("estimator_weight needs the sampler's n_id, which data.n_id replaces")
        sampler, hidden = self._sampler, self._hidden_in(batch)
        if not sampler.typed:
            return estimator_weight(sampler, EDGES, batch, batch.n_id, hidden.get(EDGES))
        return {
            kind: estimator_weight(
                sampler, kind, batch[kind], batch[kind[2]].n_id, hidden.get(kind)
            )
            for kind in sampler.graphs
        }
