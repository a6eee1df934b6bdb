"""Spreads a CPU kernel over threads.

A kernel is a serial Numba function over a range, `kernel(lo, hi, ...)`, that releases the GIL.
`parallel` runs its ranges on torch's own OpenMP threads. Numba's `parallel=True` would bring a
second pool, whose idle threads spin against torch's, which ignores `torch.set_num_threads`, and
which aborts the process after a fork or when two Python threads enter it.
"""

import ctypes
import os
import signal
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from pyg_sage._compat import torch_library
from pyg_sage.kernels import switched_on

_MIN_PARALLEL_WORK = 200_000
_RANGES_PER_THREAD = 4
_RANGE_WORK = 1_000_000  # Each range takes the GIL again, so only long jobs are cut finer.
_PID = os.getpid()
_Task = ctypes.CFUNCTYPE(None)
_executor = ThreadPoolExecutor(thread_name_prefix="pyg_sage")  # It starts no thread until used.
_openmp = None  # The entry point of torch's OpenMP runtime, where that has GNU's interface.
if switched_on("PYG_SAGE_OPENMP"):
    _openmp = getattr(ctypes.CDLL(torch_library()), "GOMP_parallel", None)


def num_threads() -> int:
    """Torch's thread count, or 1 in a forked child, where GNU OpenMP's threads are gone."""
    return torch.get_num_threads() if os.getpid() == _PID else 1


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Holds Ctrl-C back until the end of a block that would lose it, or leave a lock held."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received = []  # Not the frame, whose objects would be finalised after the block.
    signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(signal.SIGINT, None)


def parallel(
    function: Callable[..., Any], n: int, work: int, *args: Any, ptr: np.ndarray | None = None
) -> list[Any]:
    """Calls `function(lo, hi, *args)` on ranges that cover `range(n)`; returns results in order.

    `work` is the job's rough count of simple operations: a small job stays on the calling thread.
    With `ptr`, the offsets of each item's edges, ranges even out edges as well as items.
    """
    threads = num_threads() if work >= _MIN_PARALLEL_WORK and n > 1 else 1
    if threads == 1:
        return [function(0, n, *args)]
    count = min(n, threads * min(_RANGES_PER_THREAD, 1 + work // (threads * _RANGE_WORK)))
    bounds = [n * i // count for i in range(count + 1)]
    if ptr is not None:
        costs = [(n + int(ptr[n])) * i // count for i in range(count + 1)]
        bounds = [bisect_left(range(n), cost, key=lambda i: i + ptr[i]) for cost in costs]
    pending = iter(range(count))
    results: list[Any] = [None] * count
    errors: list[BaseException] = []

    def drain() -> Iterator[None]:
        # No exception crosses a C frame, and Ctrl-C can strike before a function's first line.
        # So a thread resumes this generator, which is already waiting inside its `try`.
        try:
            yield
            for i in pending:
                results[i] = function(bounds[i], bounds[i + 1], *args)
        except BaseException as error:
            errors.append(error)

    workers = [drain() for _ in range(threads)]
    for worker in workers:
        next(worker)
    if _openmp:
        # Always the full team: OpenMP ends the threads that a smaller one leaves out.
        _openmp(_Task(map(list, workers).__next__), None, threads, 0)
    elif threading.main_thread().is_alive():  # Python closes the pool when that thread ends.
        with defer_interrupt():
            list(_executor.map(list, workers))
    for worker in workers:  # Those that got no thread.
        list(worker)
    if errors:
        raise errors[0]
    return results
