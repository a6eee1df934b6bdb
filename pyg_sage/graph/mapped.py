"""Tensors that read a file through a memory map, which worker processes map again."""

import math
import mmap
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_storage

from pyg_sage._compat import version

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13 on.


class _FileStorage(torch.UntypedStorage):
    """Goes to a spawned process by its path, where torch would copy it into shared memory."""

    path: Path | None
    identity: tuple[int, ...]
    changes: Tensor  # Has no data, but shares the tensor's count of in-place changes.

    def clone(self) -> Any:  # Torch's would be of this class, which `deepcopy` refuses.
        return torch.UntypedStorage(self.nbytes()).copy_(self)

    def __reduce__(self) -> Any:
        unchanged = version(self.changes) == 0 and not self.is_shared()
        if unchanged and self.path and self.path.exists() and _identity(self.path) == self.identity:
            return _map_again, (self.path, self.identity, self.nbytes())
        return reduce_storage(self)


@torch.inference_mode(False)  # Inference tensors do not count their in-place changes.
def map_tensor(path: Path, dtype: torch.dtype, shape: list[int]) -> Tensor:
    """The file as a copy-on-write tensor. Raises ValueError unless it has exactly that size."""
    size = math.prod(shape) * dtype.itemsize
    with path.open("rb") as file:
        identity = _identity(file.fileno())
        if identity[0] != size:
            raise ValueError(f"{path.name} has {identity[0]:,} bytes, not {size:,}")
        if size == 0:
            return torch.empty(shape, dtype=dtype)
        if sys.platform == "linux":  # It would refuse a private map that is larger than memory.
            pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
        else:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    tensor = torch.frombuffer(pages, dtype=dtype).view(shape)
    storage: Any = tensor.untyped_storage()
    storage.__class__ = _FileStorage
    storage.path, storage.identity, storage.changes = path.resolve(), identity, tensor.detach()
    storage.changes.data = torch.empty(0, dtype=dtype)  # Else the storage would keep itself alive.
    return tensor


def _identity(file: Any) -> tuple[int, ...]:
    status = os.stat(file)
    return status.st_size, status.st_ino, status.st_mtime_ns


def _map_again(path: Path, identity: tuple[int, ...], size: int) -> torch.UntypedStorage:
    storage: Any = map_tensor(path, torch.uint8, [size]).untyped_storage()
    if storage.identity != identity:
        raise ValueError(f"{path} was replaced while a worker process started")
    storage.path = None  # Its new tensor counts changes apart.
    return storage
