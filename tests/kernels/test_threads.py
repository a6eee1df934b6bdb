import _thread
import ctypes
import operator
import re
import runpy
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch.__config__ import parallel_info

from pyg_sage import WeightedSAGEConv
from pyg_sage.kernels import threads
from pyg_sage.kernels.threads import defer_interrupt, parallel, share_out
from tests.commands import ENVIRONMENT

LARGE = 10**9
OPENMP = threads._openmp
needs_openmp = pytest.mark.skipif(OPENMP is None, reason="needs torch's OpenMP runtime")


@pytest.fixture(params=[pytest.param("openmp", marks=needs_openmp), "one thread given", "executor"])
def runtime(request, monkeypatch, set_threads):
    set_threads(2)
    entries = {"openmp": OPENMP, "one thread given": lambda task, *_: task(), "executor": None}
    monkeypatch.setattr(threads, "_openmp", entries[request.param])
    return request.param


def items(lo, hi):
    return list(range(lo, hi))


@pytest.mark.parametrize("n", [0, 1, 3, 1_000])
@pytest.mark.parametrize("by_edges", [False, True])
def test_ranges_cover_the_items_once_and_in_order(runtime, n, by_edges):
    ptr = np.arange(n + 1) ** 3 if by_edges else None
    assert [i for part in parallel(items, n, LARGE, ptr=ptr) for i in part] == list(range(n))


def test_the_conv_gives_what_one_thread_gives(runtime, set_threads):
    torch.manual_seed(0)
    conv, x = WeightedSAGEConv(64, 64), torch.randn(3_000, 64, requires_grad=True)
    edge_index, grad = torch.randint(3_000, (2, 60_000)), torch.randn(3_000, 64)

    def step():
        out = conv(x, edge_index)
        return out, torch.autograd.grad(out, x, grad)

    on_two = step()
    set_threads(1)
    torch.testing.assert_close(on_two, step())


@pytest.mark.parametrize(("largest", "inner_threads"), [(LARGE, 1), (10 * LARGE, 2)])
def test_calls_are_shared_out_if_they_fill_the_threads(runtime, largest, inner_threads):
    work = {"a": LARGE // 2, "b": largest, "c": LARGE}
    calls = {key: lambda key=key: (key, len(parallel(items, 2, LARGE))) for key in work}
    assert list(share_out(calls, work).items()) == [(key, (key, inner_threads)) for key in work]
    with pytest.raises(ZeroDivisionError):
        share_out(calls | {"b": lambda: 1 / 0}, work)
    assert threads.num_threads() == 2


@pytest.mark.skipif(threads._set_mkl_threads is None, reason="needs torch's MKL")
def test_small_products_stay_on_one_thread_and_later_ones_do_not(set_threads):
    def mkl_threads():
        return int(re.findall(r"mkl_get_max_threads\(\) : (\d+)", parallel_info())[0])

    set_threads(2)
    assert [threads.with_products(size, mkl_threads) for size in (1_000, LARGE)] == [1, 2]
    with pytest.raises(ZeroDivisionError):
        threads.with_products(1_000, operator.truediv, 1, 0)
    assert mkl_threads() == 2


def test_an_error_reaches_the_caller(runtime):
    with pytest.raises(ZeroDivisionError):
        parallel(lambda lo, hi: 1 / (hi - 100), 100, LARGE)


def test_calls_may_nest(set_threads):
    set_threads(2)
    assert parallel(lambda lo, hi: sum(parallel(max, 2, LARGE)), 2, LARGE) == [3, 3]


@pytest.mark.parametrize("value", [pytest.param("1", marks=needs_openmp), "0"])
def test_the_switch_decides_whose_two_threads_run_at_once(value, monkeypatch, set_threads):
    set_threads(2)
    monkeypatch.setenv("PYG_SAGE_OPENMP", value)
    both = threading.Barrier(2, timeout=60)

    def meet(lo, hi):
        both.wait()
        return threading.current_thread().name.startswith("pyg_sage")

    assert runpy.run_path(threads.__file__)["parallel"](meet, 2, LARGE) == [value == "0"] * 2


def test_the_python_pool_is_not_needed_once_the_main_thread_has_ended():
    code = """
import atexit, torch
from pyg_sage.kernels.threads import parallel
torch.set_num_threads(2)
atexit.register(lambda: print(sum(parallel(lambda lo, hi: hi - lo, 100, 10**9))))
"""
    env = ENVIRONMENT | {"PYG_SAGE_OPENMP": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "100\n"


@needs_openmp
def test_a_job_of_few_ranges_gets_the_full_team(set_threads):
    set_threads(5)
    team_size = ctypes.CDLL(threads.torch_library()).omp_get_num_threads
    assert parallel(lambda lo, hi: team_size(), 2, LARGE) == [5, 5]


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_just_before_a_thread_starts_is_raised(monkeypatch, set_threads):
    def openmp(task, *_):
        # No Python code runs between the two calls, as inside the real runtime.
        list(map(operator.call, [_thread.interrupt_main, task]))

    set_threads(2)
    monkeypatch.setattr(threads, "_openmp", openmp)
    with pytest.raises(KeyboardInterrupt):
        parallel(items, 100, LARGE)


@pytest.mark.usefixtures("ctrl_c")
def test_no_range_is_still_running_after_ctrl_c(runtime):
    running = set()

    def work(lo, hi):
        if lo == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if threading.current_thread() is not threading.main_thread():
            running.add(lo)
            threading.Event().wait(0.02)
            running.remove(lo)

    with pytest.raises(KeyboardInterrupt):
        parallel(work, 4, LARGE)
    assert not running


@pytest.mark.usefixtures("ctrl_c")
def test_a_deferred_interrupt_comes_at_the_end_of_the_block():
    done = []
    with pytest.raises(KeyboardInterrupt), defer_interrupt():
        signal.raise_signal(signal.SIGINT)
        done.append(True)
    assert done
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
