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
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from pyg_sage._compat import torch_library
from pyg_sage.kernels import switched_on

_MIN_PARALLEL_WORK = 200_000
_MIN_PARALLEL_PRODUCT = 16_000_000
_RANGES_PER_THREAD = 16
_RANGE_WORK = 1_000_000  # Each range takes the GIL again, so only long jobs are cut finer.
_PID = os.getpid()
_Task = ctypes.CFUNCTYPE(None)
_executor = ThreadPoolExecutor(thread_name_prefix="pyg_sage")  # It starts no thread until used.
_torch = ctypes.CDLL(torch_library()) if switched_on("PYG_SAGE_OPENMP") else None
_openmp = getattr(_torch, "GOMP_parallel", None)  # Where torch's runtime has GNU's interface.
_set_mkl_threads = getattr(_torch, "MKL_Set_Num_Threads_Local", None)  # For the calling thread.
_sharing: set[int] = set()  # The threads that are in a job of `share_out`.


def num_threads() -> int:
    """Torch's thread count; 1 in a forked child, where OpenMP's threads are gone, or in a job."""
    alone = os.getpid() != _PID or threading.get_ident() in _sharing
    return 1 if alone else torch.get_num_threads()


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


def share_out(
    calls: Mapping[Any, Callable[[], Any]], work: dict[Any, int] | None, divisible: bool = True
) -> dict[Any, Any]:
    """The results of `calls`, which threads share out by their `work`, the largest first.

    That wakes the threads once, where `parallel` in each call would wake them many times. Calls
    run in turn if `work` is None, or if they use `parallel` (`divisible`) and are too uneven.
    """
    total = sum(work.values()) if work and len(work) > 1 else 0
    threads = num_threads() if total >= _MIN_PARALLEL_WORK else 1
    if not work or threads == 1 or (divisible and max(work.values()) * threads > total):
        return {key: call() for key, call in calls.items()}
    results, waiting = dict.fromkeys(calls), iter(sorted(work, key=work.__getitem__, reverse=True))

    def drain(lo: int, hi: int) -> None:
        _sharing.add(threading.get_ident())
        try:
            for key in waiting:
                results[key] = calls[key]()
        finally:
            _sharing.discard(threading.get_ident())

    try:
        parallel(drain, min(len(work), threads), total)
    finally:  # Ctrl-C may have struck just before the same line above.
        _sharing.discard(threading.get_ident())
    return results


def with_products(size: int, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, whose matrix products have at most `size` multiply-adds.

    Small ones stay on this thread, where their inputs are cached. Torch makes MKL split them all.
    """
    threads = torch.get_num_threads()
    if size >= _MIN_PARALLEL_PRODUCT or threads == 1 or _set_mkl_threads is None:
        return function(*args)
    try:
        _set_mkl_threads(1)
        return function(*args)
    finally:
        _set_mkl_threads(threads)
