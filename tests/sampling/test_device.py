"""The GPU's sampler against the CPU's: in Triton's interpreter, and on a card if there is one."""

import copy
import itertools
import os

import pytest
import torch
from torch_geometric.sampler import NegativeSampling

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader, random_walk_pairs, sampler
from tests.sampling.graphs import assert_same_epoch, first, graph, random_graph, star
from tests.sampling.typed import BUYS, EMPTY, FOLLOWS, shop
from tests.waits import count_waits

pytest.importorskip("triton")

WEIGHT = torch.arange(60.0) % 5
LINK_OPTIONS = [
    {"exclude": "self", "edge_label": torch.arange(400)},
    {"neg_sampling": "binary", "exclude": None},
    {"neg_sampling": NegativeSampling("binary", 1.5, WEIGHT, WEIGHT), "replace": True},
    {"neg_sampling": NegativeSampling("triplet", 2, dst_weight=WEIGHT)},
    {"neg_sampling": NegativeSampling("triplet", dst_weight=WEIGHT), "shared_negatives": 9},
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_device(request, monkeypatch):
    """Builds a loader that runs the GPU's sampler."""
    if request.param == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("needs TRITON_INTERPRET=1")

    def build(kind, data, *args, **options):
        with monkeypatch.context() as patch:
            if request.param == "cpu":
                patch.setattr(sampler, "runs_triton", lambda *_: True)
            loader = kind(copy.copy(data).to(request.param), *args, **options)
        assert loader.builder.sampler.backend.speculative
        return loader

    build.device = request.param
    return build


def two_batches(loader):
    torch.manual_seed(3)
    return list(itertools.islice(loader, 2))


def check(on_device, kind, data, *args, **options):
    options = {"batch_size": 12, "shuffle": True, **options}
    expected = two_batches(kind(data, *args, **options))
    loader = on_device(kind, data, *args, **options)
    with torch.device("meta"):  # A tensor made without naming its device now fails or shows.
        loader.collate_fn([0])
    got = two_batches(loader)
    assert_same_epoch(expected, got)
    tensors = [
        value for store in got[0].stores for value in store.values() if torch.is_tensor(value)
    ]
    assert {tensor.device.type for tensor in tensors} == {on_device.device}


@pytest.mark.parametrize("fanouts", [[5, 3, 2], [1], [16, 1], [2, 0, 2], [-1, 2], [2, -1]])
@pytest.mark.parametrize("replace", [False, True])
def test_node_batches_are_the_cpus(on_device, fanouts, replace):
    seeds = torch.arange(120) // 2 % 20 * 3
    check(on_device, NeighborLoader, random_graph(), fanouts, seeds, replace=replace)


def test_large_batches_and_hubs(on_device):
    check(on_device, NeighborLoader, random_graph(900, 9_000), [7, 3], batch_size=500)
    check(on_device, NeighborLoader, star(100_000), [40], [0, 0, 1])


@pytest.mark.parametrize("options", LINK_OPTIONS)
@pytest.mark.parametrize("compressed", [False, True])
def test_link_batches_are_the_cpus(on_device, options, compressed):
    data, pairs = random_graph(), torch.randint(60, (2, 400))
    pairs[:, ::2] = data.edge_index[:, ::2]
    if compressed:
        data, pairs = CompressedData(x=data.x, adjacency=Graph.of(data)), None
    check(on_device, LinkNeighborLoader, data, [3, 2], pairs, **options)


@pytest.mark.parametrize("fanouts", [[3, 2, 2], [-1, 0, 2]])
@pytest.mark.parametrize(("seeds", "replace"), [("item", False), ("user", True), ("lonely", False)])
def test_typed_node_batches_are_the_cpus(on_device, fanouts, seeds, replace):
    check(on_device, NeighborLoader, shop(), fanouts, seeds, replace=replace)


@pytest.mark.parametrize(
    ("pairs", "options"),
    [
        (BUYS, {"neg_sampling": "binary"}),
        (BUYS, {"neg_sampling": "triplet", "shared_negatives": 9}),
        (FOLLOWS, {"neg_sampling": NegativeSampling("triplet", 2)}),
        ((EMPTY, torch.tensor([[3, 3, 0], [4, 1, 4]])), {"neg_sampling": "triplet"}),
        ((("lonely", "to", "tag"), torch.tensor([[3, 3], [4, 4]])), {}),
    ],
)
def test_typed_link_batches_are_the_cpus(on_device, pairs, options):
    check(on_device, LinkNeighborLoader, shop(), [3, 2], pairs, **options)


@pytest.mark.parametrize(("kind", "inputs"), [(NeighborLoader, "item"), (LinkNeighborLoader, BUYS)])
def test_the_host_waits_once_a_hop_for_all_types(on_device, kind, inputs):
    batches = iter(on_device(kind, shop(), [2, 2], inputs, batch_size=4))
    next(batches)
    assert count_waits(batches.__next__, on_device.device) == 2


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_every_edge_hidden_and_hardly_a_negative_left(on_device, mode):
    data = graph(list(itertools.permutations(range(12), 2))[1:], 12)
    check(on_device, LinkNeighborLoader, data, [2, -1], neg_sampling=mode, batch_size=131)


@pytest.mark.parametrize(
    ("kind", "options"), [(NeighborLoader, {}), *((LinkNeighborLoader, o) for o in LINK_OPTIONS)]
)
def test_the_host_waits_once_a_hop(on_device, kind, options):
    batches = iter(on_device(kind, random_graph(), [3, 2, 2], batch_size=8, **options))
    next(batches)
    assert count_waits(batches.__next__, on_device.device) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
@pytest.mark.parametrize(
    "options",
    [
        {"weight_attr": "weight"},
        {"disjoint": True},
        {"subgraph_type": "induced"},
        {"subgraph_type": "bidirectional"},
        {"num_neighbors": [500]},
        {"num_workers": 1},
        {"pin_memory": True},
    ],
)
def test_the_cpu_feeds_the_card(kind, options):
    data, options = random_graph(), {"num_neighbors": [3, 2], "batch_size": 9, **options}
    got = two_batches(kind(copy.copy(data).to("cuda"), **options))
    assert_same_epoch(two_batches(kind(data, **options)), got)
    assert all(value.is_cuda for _, value in got[0] if isinstance(value, torch.Tensor))


@pytest.mark.gpu
def test_features_stay_where_they_are():
    data = random_graph()
    x, data.edge_index = data.x, data.edge_index.cuda()
    for data.x in x, x.cuda(), x.to_sparse_csr().cuda():
        batch = first(NeighborLoader(data, [3], batch_size=9))
        assert batch.edge_index.is_cuda and batch.x.device == data.x.device
        assert torch.equal(batch.x.cpu().to_dense(), x[batch.n_id.cpu()])
    assert random_walk_pairs(Graph.of(data), 1, 2).is_cuda


def test_the_estimator_weight_is_the_cpus_and_needs_no_wait(on_device):
    data, weights = random_graph(), []
    for loader in LinkNeighborLoader(data, [3, 2]), on_device(LinkNeighborLoader, data, [3, 2]):
        torch.manual_seed(0)
        batch = loader(range(20))
        weights.append(loader.estimator_weight(batch).cpu())
    assert torch.equal(*weights)
    assert count_waits(lambda: loader.estimator_weight(batch), on_device.device) == 0
