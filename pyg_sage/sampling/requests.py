"""Which inputs each batch of an epoch takes, and the key that it draws with."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

from pyg_sage.kernels.cpu.random import new_key, permutation_slice
from pyg_sage.kernels.cpu.runtime import Array

KEYS_PER_BATCH = 8
_MAX_STORED_SHUFFLE = 1 << 20


class Request(NamedTuple):
    """A batch to make. Its key is drawn in the parent, so workers do not change the batch."""

    inputs: Array
    key: int


@dataclass
class Inputs:
    """Like PyG's `range(n)` dataset, but it hands a request on whole."""

    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return range(self.size)[index] if isinstance(index, int) else index

    def __getitems__(self, request: Request) -> Request:
        return request


@dataclass
class Requests:
    """An epoch's requests: those of a `batch_sampler`, made with no Python lists if it is stock."""

    batches: Any
    size: int
    generator: torch.Generator | None
    check: Callable[[Array], None]  #: Sees each batch's index first.

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Request]:
        key = new_key(self.generator)
        for number, index in enumerate(self._indices()):
            self.check(index)
            yield Request(index, key + number * KEYS_PER_BATCH)

    def _indices(self) -> Iterable[Array]:
        order: Any = self.batches.sampler if type(self.batches) is BatchSampler else None
        shuffled = type(order) is RandomSampler and not order.replacement
        n = self.size
        if not (shuffled or type(order) is SequentialSampler) or not (
            len(order) == len(order.data_source) == n
        ):
            return (checked_index(index, n) for index in self.batches)
        step = self.batches.batch_size
        starts = range(0, len(self.batches) * step, step)
        if not shuffled:
            return (np.arange(start, min(start + step, n)) for start in starts)
        if n > _MAX_STORED_SHUFFLE:
            key = new_key(order.generator)
            return (permutation_slice(key, n, start, start + step) for start in starts)
        permutation = torch.randperm(n, generator=order.generator, device="cpu").numpy()
        return (permutation[start : start + step].copy() for start in starts)


@dataclass(eq=False)
class Epoch(Iterator[Any]):
    """An iterator that has a length, as DataLoader's has."""

    batches: Iterator[Any]
    requests: Requests

    def __len__(self) -> int:
        return len(self.requests)

    def __next__(self) -> Any:
        return next(self.batches)


def checked_index(index: Any, size: int) -> Array:
    """A user's choice among `size` inputs, as positions from 0."""
    positions = torch.as_tensor(index, device="cpu").reshape(-1)
    if positions.numel() and (positions.is_floating_point() or positions.dtype == torch.bool):
        raise IndexError(f"a batch is chosen by integer positions, not by {positions.dtype}")
    values = positions.long().numpy()
    outside = values[(values < -size) | (values >= size)]
    if len(outside):
        raise IndexError(f"position {outside[0]} is out of range for the loader's {size} inputs")
    return values % max(size, 1)
