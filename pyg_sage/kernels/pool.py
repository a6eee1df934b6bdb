"""Large CPU arrays, whose memory is used again once nothing refers to it any more.

Touching fresh memory can cost several times as much as the work that fills it, and malloc hands
large blocks back to the system at once. So they come from NumPy, which asks for huge pages where
torch does not, and a bounded amount waits here for the next batch or step.
"""

import threading

import numpy as np
import torch
from torch import Tensor

_MIN_BYTES = 1 << 18  # Below this, malloc keeps freed memory by itself.
_MAX_BYTES = 1 << 29
_MAX_IDLE_BYTES = 3 << 29
_MAX_IDLE_REQUESTS = 512  # A buffer that suited none of this many requests is given back.
_CACHE_LINE = 64


class _Pool:
    """The lock is never waited for: a buffer can come back during a request, from the collector."""

    def __init__(self) -> None:
        self.idle: list[tuple[np.ndarray, int]] = []  # With the request count on return.
        self.lock, self.requests = threading.Lock(), 0

    def take(self, size: int) -> np.ndarray:
        if self.lock.acquire(blocking=False):
            try:
                self.requests += 1
                fits = [
                    (len(buffer), -i)
                    for i, (buffer, _) in enumerate(self.idle)
                    if size <= len(buffer) <= 2 * size
                ]
                if fits:
                    return self.idle.pop(-min(fits)[1])[0]
                if size > _MAX_BYTES:
                    self.idle.clear()
            finally:
                self.lock.release()
        return np.empty(size if size > _MAX_BYTES else size + size // 8, np.uint8)

    def give(self, buffer: np.ndarray) -> None:
        if len(buffer) <= _MAX_BYTES and self.lock.acquire(blocking=False):
            try:
                idle, oldest = self.idle, self.requests - _MAX_IDLE_REQUESTS
                idle.append((buffer, self.requests))
                while idle[0][1] < oldest or sum(len(b) for b, _ in idle) > _MAX_IDLE_BYTES:
                    del idle[0]
            finally:
                self.lock.release()


_POOL = _Pool()


class _Lease:
    """Owns a buffer for every array and tensor that views it, and outlives them all."""

    def __init__(self, size: int) -> None:
        self.pool, self.buffer = _POOL, _POOL.take(size + _CACHE_LINE)
        address = self.buffer.__array_interface__["data"][0]
        data = address + -address % _CACHE_LINE, False
        self.__array_interface__ = {"data": data, "shape": (size,), "typestr": "|u1", "version": 3}

    def __del__(self) -> None:
        if hasattr(self, "buffer"):  # Absent where the allocation failed.
            self.pool.give(self.buffer)


def empty_array(count: int, dtype: type[np.generic]) -> np.ndarray:
    """Like `np.empty(count, dtype)`."""
    size = count * np.dtype(dtype).itemsize
    return np.empty(count, dtype) if size < _MIN_BYTES else np.asarray(_Lease(size)).view(dtype)


def empty(*shape: int, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """Like `torch.empty`."""
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    if size < _MIN_BYTES or str(device) != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.frombuffer(np.asarray(_Lease(size)).data, dtype=dtype).resize_(shape)


def release_memory() -> None:
    """Gives the idle buffers, at most 1.5 GiB, back to the system."""
    with _POOL.lock:
        _POOL.idle.clear()
