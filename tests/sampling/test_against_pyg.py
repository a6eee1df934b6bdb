"""With every neighbour taken, a batch must equal PyG's field by field."""

import pytest
import torch
import torch_geometric.loader
from torch_geometric.sampler import NegativeSampling
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from torch_geometric.utils import coalesce

from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader
from tests.sampling.graphs import assert_same, assert_same_epoch, first, random_graph
from tests.sampling.typed import BUYS, FOLLOWS, shop, users

pytestmark = pytest.mark.skipif(not WITH_PYG_LIB, reason="needs pyg-lib")
MODES = [{}, {"disjoint": True}, {"subgraph_type": "induced"}, {"subgraph_type": "bidirectional"}]


@pytest.fixture(params=MODES, ids=str)
def options(request):
    if request.param.get("subgraph_type") == "induced" and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    return {"num_neighbors": [-1, -1], "batch_size": 4, "is_sorted": True, **request.param}


@pytest.fixture
def data():
    """Sorted by destination and source, since PyG's own sort is not stable."""
    data = random_graph(60, 150)
    data.edge_index, (data.edge_attr, data.weight) = coalesce(
        data.edge_index, [data.edge_attr, data.weight], sort_by_row=False
    )
    data.title, data.other, data.num_nodes = "a graph", torch.ones(3), 60
    return data


def comparable(loader, options):
    """PyG gives an edge that was drawn both ways the id of either; ours keeps its own."""
    for batch in loader:
        if options.get("subgraph_type") == "bidirectional":
            batch.update({key: batch[key].shape for key in ("e_id", "edge_attr", "weight")})
        batch.neg_mask = None
        yield batch


@pytest.mark.parametrize("seeds", [None, torch.arange(60) % 3 == 0, torch.tensor([9, 2, 58, 4, 0])])
def test_node_batches(data, options, seeds):
    kinds = NeighborLoader, torch_geometric.loader.NeighborLoader
    loaders = (kind(data, input_nodes=seeds, **options) for kind in kinds)
    assert_same_epoch(*(comparable(loader, options) for loader in loaders))


@pytest.mark.parametrize("label", [None, torch.arange(10) % 2])
def test_link_batches(data, options, label):
    options |= {"edge_label_index": torch.randint(60, (2, 10)), "edge_label": label}
    ours = LinkNeighborLoader(data, exclude=None, **options)
    theirs = torch_geometric.loader.LinkNeighborLoader(data, **options)
    assert_same_epoch(comparable(ours, options), comparable(theirs, options))


@pytest.mark.parametrize(("mode", "amount"), [("binary", 2), ("triplet", 1), ("triplet", 3)])
def test_link_batches_with_negatives(data, options, mode, amount):
    """Weights that leave one choice make the negatives equal too."""
    only = torch.eye(60)
    source = only[58] if mode == "binary" else None
    options |= {
        "edge_label_index": torch.randint(50, (2, 10)),
        "neg_sampling": NegativeSampling(mode, amount, src_weight=source, dst_weight=only[59]),
    }
    ours = LinkNeighborLoader(data, exclude=None, **options)
    theirs = torch_geometric.loader.LinkNeighborLoader(data, **options)
    assert first(ours).neg_mask.all()
    assert_same_epoch(comparable(ours, options), comparable(theirs, options))


def both_ways(kind, data, *args, **options):
    ours = {"exclude": None} if kind is LinkNeighborLoader else {}
    theirs = getattr(torch_geometric.loader, kind.__name__)(data, *args, **options)
    for one, other in zip(kind(data, *args, **options, **ours), theirs, strict=True):
        for store in one.stores:
            store.neg_mask = None
        assert_same(one, other)


def sorted_shop():
    data = shop()
    for store in data.edge_stores:
        store.edge_index, store.w = coalesce(store.edge_index, store.w, sort_by_row=False)
    return data


@pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional")
@pytest.mark.parametrize(
    "mode", [mode for mode in MODES if "induced" not in mode.values()], ids=str
)
def test_typed_batches(mode):
    data, options = sorted_shop(), {"batch_size": 4, "is_sorted": True, **mode}
    both_ways(NeighborLoader, data, [-1, -1, -1], "item", **options)
    fanouts = dict.fromkeys(data.edge_types, [-1, -1]) | {BUYS: [0, -1]}  # noqa: RUF024
    both_ways(NeighborLoader, data, fanouts, ("user", torch.arange(23) % 3 == 0), **options)
    for kind in BUYS, FOLLOWS:
        both_ways(LinkNeighborLoader, data, [-1, -1], kind, data[kind].w, **options)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize(("mode", "amount"), [("binary", 2), ("triplet", 1), ("triplet", 3)])
def test_typed_negatives(mode, amount, disjoint):
    data = sorted_shop()
    data["item"].num_nodes, data["item"].x = 18, None
    source = torch.eye(23)[5] if mode == "binary" else None
    negatives = NegativeSampling(mode, amount, source, torch.eye(18)[17])
    options = {"neg_sampling": negatives, "disjoint": disjoint, "batch_size": 4, "is_sorted": True}
    both_ways(LinkNeighborLoader, data, [-1, -1], BUYS, **options)


@pytest.mark.parametrize("times", ["nodes", "edges"])
@pytest.mark.parametrize(("strategy", "fanouts"), [("uniform", [-1, -1]), ("last", [2, 1, 2])])
@pytest.mark.parametrize("typed", [False, True])
def test_timed_batches_with_many_equal_times(times, strategy, fanouts, typed):
    data = shop(times)
    del data["marks"], data["tag"], data["empty"]  # Without times, PyG's order is not stable.
    options = {"time_attr": "time", "temporal_strategy": strategy, "batch_size": 4}
    seeds, form = ("user", data) if typed else (None, users(data))
    for until in [torch.arange(23) % 10] + [None] * (times == "nodes"):
        both_ways(NeighborLoader, form, fanouts, seeds, until, **options)
    for kind in [BUYS, FOLLOWS] if typed else [FOLLOWS]:
        until = torch.arange(data[kind].num_edges) % 10
        both_ways(
            LinkNeighborLoader, form, fanouts, kind if typed else None, None, until, **options
        )
