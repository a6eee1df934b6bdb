import tracemalloc

import pytest
import torch

from pyg_sage import WeightedSAGEConv, release_memory

NODES, EDGES, CHANNELS = 50, 20_000, 64


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_no_edges_by_channels_tensor_is_built(aggr):
    x = torch.randn(NODES, CHANNELS, requires_grad=True)
    edge_index, weight = torch.randint(NODES, (2, EDGES)), torch.rand(EDGES, requires_grad=True)
    conv = WeightedSAGEConv(CHANNELS, CHANNELS, aggr)
    conv(x, edge_index, weight).sum().backward()  # Compiling takes memory too.
    release_memory()

    # Torch's profiler sees only torch's allocator. The pool's buffers come from NumPy.
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        conv(x, edge_index, weight).sum().backward()
        numpy_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    torch_largest = max(event.cpu_memory_usage for event in profile.events())
    assert 0 < torch_largest < EDGES * CHANNELS
    assert 0 < numpy_peak < EDGES * CHANNELS
