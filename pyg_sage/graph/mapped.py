"""Tensors that read a file through a memory map, which worker processes map again.

Torch sends a tensor to a spawned process by copying all of it into shared memory. Once a file has
been mapped, that step first asks whether the tensor still shows such a file, and then sends the
path. All other tensors, and `pickle` and `torch.save`, are unaffected.
"""

import math
import mmap
import os
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13 on.
_files: WeakKeyDictionary[torch.UntypedStorage, tuple[Path, tuple[int, ...]]] = WeakKeyDictionary()


@torch.inference_mode(False)  # Inference tensors do not count their in-place changes.
def map_tensor(path: Path, dtype: torch.dtype, shape: list[int]) -> Tensor:
    """The file at `path` as a tensor. Raises ValueError unless it has exactly that size.

    The map is copy-on-write, so writing to the tensor never changes the file. After an in-place
    torch operation, or once the file is replaced, spawned workers get a copy. Torch cannot see a
    write made through `.numpy()` or `.data`, and nor will they: `clone()` first.
    """
    size = math.prod(shape) * dtype.itemsize
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size != size:
            raise ValueError(f"{path.name} has {status.st_size:,} bytes, not {size:,}")
        if size == 0:
            return torch.empty(shape, dtype=dtype)
        if sys.platform == "linux":  # It would refuse a private map that is larger than memory.
            pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
        else:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    tensor = torch.frombuffer(pages, dtype=dtype).view(shape)
    _files[tensor.untyped_storage()] = path.resolve(), _identity(status)
    ForkingPickler.register(Tensor, _reduce_for_worker)
    return tensor


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _reduce_for_worker(tensor: Tensor) -> Any:
    plain = tensor.layout == torch.strided and not (tensor.requires_grad or tensor.is_inference())
    if plain and (storage := tensor.untyped_storage()) in _files:
        path, identity = _files[storage]
        if tensor._version == 0 and path.is_file() and _identity(path.stat()) == identity:
            view = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
            return _map_again, (path, tensor.dtype, storage.nbytes(), view)
        del _files[storage]
    return reduce_tensor(tensor)


def _map_again(path: Path, dtype: torch.dtype, size: int, view: tuple[Any, ...]) -> Tensor:
    return map_tensor(path, dtype, [size // dtype.itemsize]).as_strided(*view)
