"""A `(FeatureStore, GraphStore)` gives the batches of the graph that it holds."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.testing import MyFeatureStore, MyGraphStore

from pyg_sage import LinkNeighborLoader, NeighborLoader
from tests.sampling.graphs import assert_same_epoch, first
from tests.sampling.typed import BUYS, FOLLOWS, shop, users


class Features(MyFeatureStore):
    requests = 0

    def multi_get_tensor(self, attrs):
        self.requests += 1
        return super().multi_get_tensor(attrs)


def stores(data, layout="coo", sized=True):
    """Also puts the edges of `data` in the order that the layout gives them."""
    features, edges, typed = Features(), MyGraphStore(), isinstance(data, HeteroData)
    for kind, store in data.edge_items() if typed else [(None, data.stores[0])]:
        end = {"csr": 0, "csc": 1}.get(layout)
        if end is not None:
            order = store.edge_index[end].argsort(stable=True)
            for key in store.edge_attrs():
                store[key] = store[key][..., order]
        ends = list(store.edge_index)
        if end is not None:
            ends[end] = torch.searchsorted(ends[end], torch.arange(store.size(end) + 1))
        edges.put_edge_index(tuple(ends), kind, layout, size=store.size() if sized else None)
    for kind, store in data.node_items() + data.edge_items() if typed else [(None, data)]:
        for key in {"x", "w", "time"}.intersection(store.keys()):
            features.put_tensor(store[key], group_name=kind, attr_name=key, index=None)
    return features, edges


def epoch(kind, data, *args, **options):
    torch.manual_seed(0)
    return list(kind(data, [2, 2], *args, batch_size=12, **options))


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("times", ["", "nodes", "edges"])
@pytest.mark.parametrize("typed", [False, True])
def test_the_batches_are_the_graphs(layout, times, typed):
    data = shop(times) if typed else users(shop(times))
    data.title = None
    remote, options = stores(data, layout), {"time_attr": "time"} if times else {"weight_attr": "w"}
    nodes = "user" if typed else None, [6] * 23 if times else None
    links = FOLLOWS if typed else None, None, [6] * 50 if times else None
    for kind, args, more in (
        (NeighborLoader, nodes, {}),
        (LinkNeighborLoader, links, {"neg_sampling": "binary"}),
    ):
        assert_same_epoch(*(epoch(kind, form, *args, **options, **more) for form in (data, remote)))


def test_one_request_a_batch_and_a_class_of_ones_own():
    class Own(HeteroData):
        pass

    remote = stores(shop())
    batches = epoch(LinkNeighborLoader, remote, BUYS, custom_cls=Own)
    assert remote[0].requests == len(batches) == 6 and type(batches[0]) is Own


def test_sizes_come_from_the_features_or_the_ids():
    data = shop()
    remote = stores(data, sized=False)
    assert len(NeighborLoader(remote, [1], "user")) == 23
    assert len(NeighborLoader(remote, [1], "tag")) == data["marks"].edge_index[0].max() + 1


def test_a_graph_as_its_own_stores():
    data = Data(x=torch.arange(4.0), edge_index=torch.tensor([[2, 1], [0, 0]]))
    assert first(NeighborLoader((data, data), [-1])).x.tolist() == [0, 2, 1]


def test_a_shared_sampler_needs_the_same_graph_store():
    features, edges = stores(shop())
    sampler = NeighborLoader((features, edges), [1], "user").node_sampler
    other = stores(shop(seed=1))
    batch = first(NeighborLoader((other[0], edges), [1], "user", neighbor_sampler=sampler))
    assert torch.equal(batch["user"].x[0], shop(seed=1)["user"].x[0])
    with pytest.raises(ValueError, match="another graph"):
        NeighborLoader(other, [1], "user", neighbor_sampler=sampler)
