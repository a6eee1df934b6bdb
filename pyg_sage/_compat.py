"""Every private name of torch and PyG that the package uses."""

from typing import Any

import torch
from torch import Tensor


def assert_async(condition: Tensor) -> None:
    """A device-side assertion, for which the host does not wait."""
    torch._assert_async(condition)


def version(tensor: Tensor) -> int | None:
    """A count of the changes made in place; None for an inference tensor, which keeps none."""
    return None if tensor.is_inference() else tensor._version


def attributes(data: Any) -> dict[str, Any]:
    """The dictionary in which a `Data` keeps its attributes."""
    return data._store._mapping


def set_attributes(data: Any, values: dict[str, Any]) -> None:
    """Replaces all of a `Data`'s attributes at once."""
    data._store._mapping = values


def shared_storage(size: int) -> torch.UntypedStorage:
    """Bytes that another process can map."""
    return torch.UntypedStorage._new_shared(size)


def torch_library() -> str:
    """The path of torch's compiled module, through which its OpenMP runtime is found."""
    return torch._C.__file__


class IndexSamplerMixin:
    """Lets a `DataLoader` replace the iterable of indices that its iterators read."""

    def index_sampler(self, stock: Any) -> Any:
        return stock

    @property
    def _index_sampler(self) -> Any:
        return self.index_sampler(super()._index_sampler)  # type: ignore[misc]


def lerp_all(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """`Tensor.lerp_` on each pair, in a few kernel launches."""
    torch._foreach_lerp_(tensors, ends, weight)


def storage_of(data: Any) -> Any:
    """The `GlobalStorage` of a `Data`, which `__cat_dim__` takes."""
    return data._store
