import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from pyg_sage.kernels import pool
from pyg_sage.kernels.pool import empty, empty_array, release_memory

SHAPE = 1_000, 100


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x[3],
        lambda x: x.numpy()[5:],
        lambda x: x.untyped_storage(),
        lambda x: (x * torch.ones(100, requires_grad=True)).sum(),  # Saved for backward.
    ],
)
def test_memory_is_reused_only_when_nothing_refers_to_it(keep):
    release_memory()
    x = empty(*SHAPE, dtype=torch.float32)
    address, kept = x.data_ptr(), keep(x)
    del x
    other = empty(*SHAPE, dtype=torch.float32)
    assert other.data_ptr() != address
    del kept
    assert empty(*SHAPE, dtype=torch.float32).data_ptr() == address


def test_views_of_an_array_keep_its_memory():
    release_memory()
    view = empty_array(100_000, np.int64)[5:].reshape(5, -1)[1]
    assert not np.shares_memory(view, empty_array(100_000, np.int64))


def test_sizes_may_vary_and_idle_memory_is_bounded(monkeypatch, traced):
    monkeypatch.setattr(pool, "_MAX_TOTAL_BYTES", 20_000_000)
    counts = 0, 50_000, 900_000, 950_000, 40_000, 900_000, 2_000_000
    arrays = [empty_array(count, np.int64) for count in counts]
    for count, values in zip(counts, arrays, strict=True):
        values[:] = count
    assert [values.sum() for values in arrays] == [count**2 for count in counts]
    del arrays, values
    assert 10_000_000 < traced()[0] <= 20_000_000
    empty_array(2_000_000, np.int64)  # The idle ones make room for it.
    assert 16_000_000 < traced()[0] <= 20_000_000
    release_memory()
    assert traced()[0] < 100_000


def test_idle_buffers_add_a_bounded_amount_to_the_peak(monkeypatch, traced):
    monkeypatch.setattr(pool, "_MAX_IDLE_BYTES", 2_000_000)
    arrays = [empty_array(1_000_000, np.uint8) for _ in range(10)]
    del arrays
    large = empty_array(8_000_000, np.uint8)
    assert large.nbytes < traced()[0] <= 9_100_000 + 2_000_000


def test_a_buffer_that_nothing_fits_is_given_back(traced):
    empty_array(10_000_000, np.uint8)
    assert traced()[0] > 10_000_000
    for _ in range(pool._MAX_AGE):
        empty_array(300_000, np.uint8)
    assert traced()[0] < 1_000_000


def test_releasing_spares_tensors_in_use():
    x = empty(*SHAPE, dtype=torch.float32).fill_(1)
    release_memory()
    empty(*SHAPE, dtype=torch.float32).fill_(2)
    assert (x == 1).all()


def test_threads_never_share_a_buffer():
    def fill(value):
        for _ in range(300):
            values = empty_array(300_000, np.uint8)
            values[:] = value
            time.sleep(0)
            assert values.min() == values.max() == value

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(fill, range(4)))


def test_freeing_runs_no_python_code_that_could_swallow_ctrl_c():
    x, calls = empty(*SHAPE, dtype=torch.float32), []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    del x
    sys.setprofile(None)
    assert "call" not in calls


@pytest.mark.parametrize(("value", "pooled"), [("0", False), ("1", True), ("", True)])
def test_the_switch(value, pooled, monkeypatch, traced):
    monkeypatch.setenv("PYG_SAGE_POOL", value)
    fresh = runpy.run_path(pool.__file__)
    fresh["empty"](1_000_000, dtype=torch.uint8)
    fresh["empty_array"](3_000_000, np.uint8)
    assert (traced()[0] > 1_000_000) == pooled


def test_a_switch_that_is_neither_0_nor_1_is_refused(monkeypatch):
    monkeypatch.setenv("PYG_SAGE_POOL", "off")
    with pytest.raises(ValueError, match="PYG_SAGE_POOL must be 0 or 1, not 'off'"):
        runpy.run_path(pool.__file__)


def test_tensors_work_with_autograd():
    x = empty(*SHAPE, dtype=torch.float32).fill_(2)
    scale = torch.ones((), requires_grad=True)
    x.mul_(scale).mean().backward()
    assert scale.grad == pytest.approx(2)
