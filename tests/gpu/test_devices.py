"""Which device things end up on, and when they let go of it. "meta" stands in for a card."""

import gc
import weakref
from subprocess import CalledProcessError
from unittest.mock import Mock

import pytest
import torch

from pyg_sage import LinkNeighborLoader, NeighborLoader, SAGENet
from pyg_sage.graph import CompressedData, Graph
from pyg_sage.kernels import devices
from pyg_sage.training import Execution, Settings, placement, train_links, train_nodes
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.world import World
from tests.graphs import communities
from tests.sampling.graphs import first

CARD = torch.device("cuda", 0)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
def test_a_dropped_loader_frees_its_graph_at_once(kind, no_collector):
    loader = kind(communities(24), [2], batch_size=8)
    first(loader)
    sampler = weakref.ref(loader.builder.sampler)
    del loader
    assert sampler() is None


@pytest.mark.parametrize("train", [train_nodes, train_links])
def test_a_run_frees_its_graph_before_the_next_is_placed(train, no_collector, monkeypatch):
    place, placed, alive = placement.place, [], []

    def watched(*args, **options):
        alive.append(sum(graph() is not None for graph in placed))
        data, note = place(*args, **options)
        placed.append(weakref.ref(data.adjacency))
        return data, note

    monkeypatch.setattr(placement, "place", watched)
    settings = Settings(fanouts=(2,), hidden=4, epochs=1, max_steps=1)
    train(communities(60), settings, runs=3, execution=Execution("cpu", False))
    assert alive == [0, 0, 0]


@pytest.mark.parametrize(("free", "layout"), [(2**30, torch.strided), (2**22, torch.sparse_csr)])
def test_sparse_features_become_dense_only_with_room_to_spare(free, layout, monkeypatch):
    data = communities(60)
    data.x = torch.nn.functional.pad(data.x, (0, 20_000)).to_sparse_csr()  # 4.8 MB if dense.
    data, net = compress(data), SAGENet(-1, 16, 2, 3)
    monkeypatch.setattr(placement, "free_bytes", lambda device: free)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *args, **options: tensor)
    placed, note = placement.place(data, net, CARD)
    assert placed.x.layout == layout and "on cuda:0" in note


@pytest.mark.gpu
def test_features_that_stay_sparse_on_the_card_train(monkeypatch):
    monkeypatch.setattr(placement, "_DENSE", 0)
    data = communities(600)
    data.x = torch.nn.functional.pad(data.x, (0, 192)).to_sparse_csr()
    settings = Settings(fanouts=(5, 5), hidden=16, epochs=10, batch_size=61, lr=0.03)
    card, cpu = (
        train_nodes(data, settings, execution=Execution(d, False)) for d in ("cuda", "cpu")
    )
    assert card.valid[0] > cpu.valid[0] - 0.1


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_batches_follow_data_that_moves_after_the_loader_is_built(device):
    data = communities(24)
    loader = NeighborLoader(data, [2], batch_size=8)
    data.to(device)
    if device == "meta":  # It has no values to compare with the old edges.
        loader.builder.sampler.check_unchanged = lambda: None
    tensors = [value for _, value in first(loader) if isinstance(value, torch.Tensor)]
    assert {tensor.device.type for tensor in tensors} == {device}


def test_compressed_edges_move_with_the_data(monkeypatch):
    data = CompressedData(adjacency=Graph.of(communities(24)))
    monkeypatch.setattr(Graph, "to", moved := Mock(return_value=data.adjacency))
    data.cuda().cpu()
    assert [call.args[0] for call in moved.call_args_list] == ["cuda", "cpu"]


@pytest.mark.parametrize(("rank", "index"), [("", 3), ("0", 0), ("1", 1)])
def test_cuda_means_the_ranks_card_or_else_the_current_one(rank, index, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", rank)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch, "empty", Mock())
    assert World.join("cuda").device == torch.device("cuda", index)


def test_a_triton_that_cannot_build_its_driver_is_passed_over(monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("CC", "gcc")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(triton.runtime, "driver", driver := Mock())
    assert devices._can_start.__wrapped__(CARD)
    driver.active.get_current_target.side_effect = CalledProcessError(1, "gcc")
    with pytest.warns(UserWarning, match="python3-dev"):
        assert not devices._can_start.__wrapped__(CARD)
