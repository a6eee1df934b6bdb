import numpy as np
import pytest
import torch

from pyg_sage.kernels import pool as buffers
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


def test_sizes_may_vary_and_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "_MAX_IDLE_BYTES", 20_000_000)
    counts = 0, 50_000, 900_000, 950_000, 40_000, 900_000, 2_000_000
    arrays = [empty_array(count, np.int64) for count in counts]
    for count, values in zip(counts, arrays, strict=True):
        values[:] = count
    assert [values.sum() for values in arrays] == [count**2 for count in counts]
    del arrays, values
    assert 0 < sum(len(buffer) for buffer, _ in buffers._POOL.idle) <= 20_000_000
    release_memory()
    assert not buffers._POOL.idle


def test_tensors_work_with_autograd():
    x = empty(*SHAPE, dtype=torch.float32).fill_(2)
    scale = torch.ones((), requires_grad=True)
    x.mul_(scale).mean().backward()
    assert scale.grad == pytest.approx(2)
