"""Spreads a CPU kernel over threads.

A kernel is a serial Numba function over a range, `kernel(lo, hi, ...)`, that releases the GIL.
`parallel` runs its ranges on torch's own OpenMP threads. Numba's `parallel=True` would bring a
second pool, whose idle threads spin against torch's, which ignores `torch.set_num_threads`, and
which aborts the process after a fork or when two Python threads enter it.
"""

import ctypes
import os
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

_MIN_PARALLEL_WORK = 200_000
_RANGES_PER_THREAD = 4
_RANGE_WORK = 1_000_000  # Each range takes the GIL again, so only long jobs are cut finer.
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PID = os.getpid()


def num_threads() -> int:
    """Torch's thread count, or 1 in a forked child, where GNU OpenMP's threads are gone."""
    return torch.get_num_threads() if os.getpid() == _PID else 1


@cache
def _gomp_parallel() -> Any:
    """The entry point of the OpenMP runtime that torch links to, where it has GNU's interface."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if entry is not None:
        entry.argtypes = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        entry.restype = None
    return entry


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="pyg_sage")


def parallel(
    function: Callable[..., Any], n: int, work: int, *args: Any, ptr: np.ndarray | None = None
) -> list[Any]:
    """Calls `function(lo, hi, *args)` on ranges that cover `range(n)`; returns results in order.

    `work` is the job's rough count of simple operations: a small job stays on the calling thread.
    With `ptr`, the offsets of each item's edges, ranges even out edges as well as items.
    """
    threads = min(num_threads(), n) if work >= _MIN_PARALLEL_WORK else 1
    if threads <= 1:
        return [function(0, n, *args)]
    count = min(n, threads * min(_RANGES_PER_THREAD, 1 + work // (threads * _RANGE_WORK)))
    bounds = [n * i // count for i in range(count + 1)]
    if ptr is not None:
        costs = [(n + int(ptr[n])) * i // count for i in range(count + 1)]
        bounds = [bisect_left(range(n), cost, key=lambda i: i + ptr[i]) for cost in costs]
    pending = iter(range(count))
    results: list[Any] = [None] * count
    errors: list[BaseException] = []

    def drain(_: object) -> None:
        try:
            for i in pending:
                results[i] = function(bounds[i], bounds[i + 1], *args)
        except BaseException as error:  # It cannot cross the C frame, so it is raised below.
            errors.append(error)

    if entry := _gomp_parallel():
        entry(_Task(drain), None, threads, 0)
    else:
        list(_pool().map(drain, range(threads)))
    if errors:
        raise errors[0]
    return results
