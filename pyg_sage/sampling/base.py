"""What the two loaders share: the order of seeds, each batch's key, and the route to PyG."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_geometric.typing
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler
from torch_geometric.data import Data
from torch_geometric.sampler.base import DataType

from pyg_sage.kernels.cpu.random import new_key, permutation_slice
from pyg_sage.kernels.cpu.runtime import Array
from pyg_sage.sampling.attributes import Attributes
from pyg_sage.sampling.sample import Sample
from pyg_sage.sampling.sampler import NeighborSampler

KEYS_PER_BATCH = 8
_MAX_STORED_SHUFFLE = 1 << 20


class Request(NamedTuple):
    """A batch to make. Its key is drawn in the parent, so workers do not change the batch."""

    positions: Array
    key: int


class _Positions:
    """Like PyG's `range(n)` dataset, but it hands a request on whole."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return range(self.size)[index] if isinstance(index, int) else index

    def __getitems__(self, request: Request) -> Request:
        return request


class _Requests:
    """An epoch's requests: those of a `batch_sampler`, made with no Python lists if it is stock."""

    def __init__(self, batches: Any, size: int, generator: torch.Generator | None) -> None:
        self.batches, self.size, self.generator = batches, size, generator

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Request]:
        key = new_key(self.generator)
        for number, positions in enumerate(self._positions()):
            yield Request(positions, key + number * KEYS_PER_BATCH)

    def _positions(self) -> Iterable[Array]:
        order: Any = self.batches.sampler if type(self.batches) is BatchSampler else None
        shuffled = type(order) is RandomSampler and not order.replacement
        n = self.size
        if not (shuffled or type(order) is SequentialSampler) or not (
            len(order) == len(order.data_source) == n
        ):
            return (_checked(index, n) for index in self.batches)
        step = self.batches.batch_size
        starts = range(0, len(self.batches) * step, step)
        if not shuffled:
            return (np.arange(start, min(start + step, n)) for start in starts)
        if n > _MAX_STORED_SHUFFLE:
            key = new_key(order.generator)
            return (permutation_slice(key, n, start, start + step) for start in starts)
        permutation = torch.randperm(n, generator=order.generator, device="cpu").numpy()
        return (permutation[start : start + step].copy() for start in starts)


def _checked(index: Any, size: int) -> Array:
    positions = torch.as_tensor(index, device="cpu").reshape(-1)
    if positions.numel() and (positions.is_floating_point() or positions.dtype == torch.bool):
        raise IndexError(f"a batch is chosen by integer positions, not by {positions.dtype}")
    values = positions.long().numpy()
    outside = values[(values < -size) | (values >= size)]
    if len(outside):
        raise IndexError(f"position {outside[0]} is out of range for the loader's {size} inputs")
    return values % max(size, 1)


class NativeLoader(DataLoader[Any]):
    """Runs one of PyG's loaders on our sampler. Without `attributes`, PyG's own methods run."""

    attributes: Attributes | None = None
    dataset: Any
    transform: Any
    transform_sampler_output: Any
    filter_per_worker: bool

    def _sample(self, positions: Tensor, key: int) -> Sample:
        """Samples around the inputs at these positions."""
        raise NotImplementedError

    def _fields(self, sample: Sample) -> dict[str, Any]:
        """The batch's fields that describe its seeds."""
        raise NotImplementedError

    def _adopt(self, data: Data, sampler: NeighborSampler) -> None:
        """Takes over, once PyG's constructor has run."""
        self.attributes = Attributes(data, sampler)
        vars(self)["dataset"] = _Positions(len(self.dataset))  # DataLoader forbids assigning it.
        # The class has this method too. Bound, it is a cycle that keeps a dropped loader's graph.
        vars(self).pop("collate_fn", None)
        if sampler.data_device.type != "cpu":  # A worker cannot reach it, and it cannot be pinned.
            self.filter_per_worker = self.pin_memory = False
        if self.num_workers > 0 and sampler.device.type != "cpu":
            raise ValueError("a neighbor_sampler that runs on the GPU needs num_workers=0")

    @property
    def _index_sampler(self) -> Any:
        if self.attributes is None or self.batch_sampler is None:
            return super()._index_sampler
        return _Requests(self.batch_sampler, len(self.dataset), self.generator)

    def collate_fn(self, index: Any) -> Any:  # type: ignore[override]
        """Samples the batch of the inputs at `index`."""
        if self.attributes is None:
            return super().collate_fn(index)  # type: ignore[misc]
        if not isinstance(index, Request):
            generator = None if torch.utils.data.get_worker_info() else self.generator
            index = Request(_checked(index, len(self.dataset)), new_key(generator))
        positions = torch.from_numpy(index.positions)
        device = self.attributes.sampler.device
        out = self._sample(positions.to(device, non_blocking=True), index.key)
        return self.filter_fn(out) if self.filter_per_worker else out

    def filter_fn(self, out: Any) -> Any:
        """Gathers the attributes of a sample, and applies the transforms."""
        if self.attributes is None:
            return super().filter_fn(out)  # type: ignore[misc]
        if self.transform_sampler_output is not None:
            out = self.attributes.checked(self.transform_sampler_output(out))
        batch = self.attributes.batch(out, self._fields(out))
        return batch if self.transform is None else self.transform(batch)


def needs_pyg(data: Any, time_attr: str | None, neighbor_sampler: Any) -> str | None:
    """Names what our sampler does not cover here, or returns None."""
    if neighbor_sampler is not None:
        return None if isinstance(neighbor_sampler, NeighborSampler) else "a given neighbor_sampler"
    kind = DataType.from_data(data)
    if time_attr is not None:
        return "temporal sampling"
    names = {DataType.heterogeneous: "a heterogeneous graph", DataType.remote: "a remote store"}
    return names.get(kind)


def require_extension(case: str, temporal: bool) -> None:
    """Raises ImportError unless PyG's sampler can run."""
    found = torch_geometric.typing
    if not (found.WITH_PYG_LIB or (found.WITH_TORCH_SPARSE and not temporal)):
        raise ImportError(
            f"pyg_sage leaves {case} to PyG's sampler, which needs pyg-lib"
            f"{'' if temporal else ' or torch-sparse'}. Install it as PyG's installation guide "
            "describes, or with `conda install -c conda-forge pyg-lib`."
        )


def resolve_subgraph_type(subgraph_type: Any, directed: bool) -> Any:
    """Applies PyG's deprecated `directed` argument."""
    if directed:
        return subgraph_type
    warnings.warn("directed=False is deprecated; use subgraph_type='induced'", stacklevel=3)
    return "induced"
