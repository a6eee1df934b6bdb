"""Large CPU arrays, whose memory is used again once nothing refers to it any more.

Touching fresh memory can cost several times as much as the work that fills it, and malloc hands
large blocks back to the system at once. So they come from NumPy, which asks for huge pages where
torch does not, and a bounded amount is kept here for the next batch or step.

There is no finaliser, which would swallow Ctrl-C, and no lock, which Ctrl-C could leave held. A
buffer is idle once the array that was lent is gone, and belongs to the thread that pops it.
"""

import itertools
import math
import weakref

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels import switched_on

_MIN_BYTES = 1 << 18 if switched_on("PYG_SAGE_POOL") else math.inf  # Malloc keeps smaller blocks.
_MAX_BYTES = 1 << 29
_MAX_IDLE_BYTES = 3 << 29  # Beside a new buffer, so the pool adds no more to the peak.
_MAX_TOTAL_BYTES = 3 << 30
_MAX_AGE = 512  # A buffer that served none of this many requests leaves the pool.
_CACHE_LINE = 64

_requests = itertools.count()
#: By the number of its last request: a buffer's size, the array that it was lent as, and itself.
_buffers: dict[int, tuple[int, weakref.ref[np.ndarray], np.ndarray]] = {}


def _allocate(size: int) -> np.ndarray:
    buffer = np.empty(size + _CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE :][:size]


def _lend(size: int) -> np.ndarray:
    request = next(_requests)
    _buffers.pop(request - _MAX_AGE, None)
    pooled = _buffers.copy()  # Other threads may change the original.
    best, limit = -1, 2 * size
    for key, (length, lent, _) in pooled.items():  # The smallest that fits, then the latest.
        if size <= length <= limit and lent() is None:
            best, limit = key, length
    if entry := _buffers.pop(best, None):
        buffer = entry[2]
    elif size > _MAX_BYTES:
        release_memory()
        return _allocate(size)
    else:
        buffer = _allocate(size + size // 8)
        idle = {key: length for key, (length, lent, _) in pooled.items() if lent() is None}
        total = len(buffer) + sum(length for length, *_ in pooled.values())
        excess = max(total - _MAX_TOTAL_BYTES, sum(idle.values()) - _MAX_IDLE_BYTES)
        for key, length in idle.items():
            if excess > 0:
                _buffers.pop(key, None)
                excess -= length
        if excess > 0:
            return buffer[:size]
    array = np.frombuffer(buffer.data, np.uint8, size)  # Unlike a slice, it outlives its views.
    _buffers[request] = len(buffer), weakref.ref(array), buffer
    return array


def empty_array(count: int, dtype: type[np.generic]) -> np.ndarray:
    """Like `np.empty(count, dtype)`."""
    size = count * np.dtype(dtype).itemsize
    return np.empty(count, dtype) if size < _MIN_BYTES else _lend(size).view(dtype)


def empty(*shape: int, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """Like `torch.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < _MIN_BYTES or str(device) != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.frombuffer(_lend(size).data, dtype=dtype).resize_(shape)


def release_memory() -> None:
    """Gives back the CPU memory, at most 3 GiB, that is kept for later batches and steps.

    Tensors that are in use stay valid, and their memory is freed with them.

    Example:
        >>> import pyg_sage
        >>> pyg_sage.release_memory()
    """
    _buffers.clear()
