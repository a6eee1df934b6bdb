import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage import NeighborLoader, SAGENet
from pyg_sage.graph.block import Block, attach_blocks, carried_blocks, trim
from tests.graphs import communities

NODES, EDGES = [1, 2, 2], [2, 3]


def sampled():
    edge_index = torch.tensor([[1, 2, 3, 0, 4], [0, 0, 1, 2, 2]])
    attach_blocks(edge_index, NODES, EDGES, torch.arange(5))
    return edge_index


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_blocks_travel_with_a_batch_and_add_no_key():
    batch = Data(edge_index=sampled(), num_nodes=5).to("cpu")
    blocks = carried_blocks(batch.edge_index)
    assert (blocks.nodes_per_hop, blocks.edges_per_hop) == (NODES, EDGES)
    assert blocks.graph(batch.edge_index).ptr.tolist() == [0, 2, 3, 5, 5, 5]
    assert sorted(batch.keys()) == ["edge_index", "num_nodes"]


@pytest.mark.parametrize(
    "duplicate",
    [
        torch.clone,
        copy.copy,
        copy.deepcopy,
        saved_and_loaded,
        lambda tensor: pickle.loads(pickle.dumps(tensor)),
    ],
)
def test_a_copy_carries_nothing(duplicate):
    edge_index = sampled()
    other = duplicate(edge_index)
    assert torch.equal(other, edge_index) and carried_blocks(other) is None
    assert carried_blocks(edge_index) is not None


@pytest.mark.parametrize("through", [lambda t: t, lambda t: t.data, lambda t: t.numpy()])
def test_a_change_in_place_is_followed(through):
    torch.manual_seed(0)
    net, x, edge_index = SAGENet(3, 4, 2, act=None), torch.randn(5, 3), sampled()
    before = net(x, edge_index, None, NODES, EDGES)
    through(edge_index)[0, 0] = 4
    after = net(x, edge_index, None, NODES, EDGES)
    assert_close(after, net(x, edge_index.clone())[:1])
    assert not torch.allclose(before, after)


def test_blocks_are_dropped_with_a_change_and_freed_with_the_tensor():
    edge_index = sampled()
    blocks = weakref.ref(carried_blocks(edge_index))
    edge_index[0].add_(0)
    assert carried_blocks(edge_index) is None
    gc.disable()
    try:
        del edge_index
        assert blocks() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("carried", [False, True])
def test_a_gpu_takes_its_blocks_from_the_counts(carried, monkeypatch):
    edge_index = sampled()
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", False)
        patch.setattr(torch.Tensor, "is_cuda", True)
        whole = Block.of(edge_index if carried else edge_index.clone(), None, 5, 5)
        graphs = [block.graph for block in trim(whole, 2, NODES, EDGES)]
        with pytest.raises(RuntimeError):  # Counts that add up, but not to these hops.
            trim(whole, 2, NODES, [3, 2])
        assert (whole.graph is Block.of(edge_index, None, 5, 5).graph) == carried
    found = [(graph.ptr.tolist(), graph.src.tolist(), graph.num_src) for graph in graphs]
    assert found == [([0, 2, 3, 5], [1, 2, 3, 0, 4], 5), ([0, 2], [1, 2], 3)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_batch_can_be_saved_and_used(workers):
    torch.manual_seed(0)
    data = communities(30)
    batch = next(iter(NeighborLoader(data, [-1], batch_size=4, num_workers=workers)))
    assert workers or torch.equal(carried_blocks(batch.edge_index).edge_id, batch.e_id)
    net, edge_index = SAGENet(8, 4, 1), saved_and_loaded(batch.edge_index)
    expected = net(data.x, data.edge_index)[:4]
    for edges in batch.edge_index, edge_index:
        assert_close(net(batch.x, edges, None, batch.num_sampled_nodes), expected)
