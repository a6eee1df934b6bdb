"""`NeighborSampler` under PyG's own loaders and Lightning data modules."""

import copy
import pickle

import pytest
import torch
from torch_geometric.data.lightning import datamodule
from torch_geometric.loader import LinkLoader, NodeLoader

from pyg_sage import LinkNeighborLoader, NeighborLoader, NeighborSampler
from tests.sampling.graphs import assert_same, first
from tests.sampling.typed import BUYS, FOLLOWS, SOLD, assert_drawn, copies, links_of, shop, users


def same_draw(*loaders):
    batches = []
    for loader in loaders:
        torch.manual_seed(0)
        batches.append(loader([4, 0, 9]))
    for store in batches[0].stores:
        store.neg_mask = None  # PyG's loader does not know of it.
    assert_same(*batches)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("times", ["", "nodes", "edges"])
def test_pygs_loaders_give_our_batches(typed, times):
    data, time_attr = shop(times) if typed else users(shop(times)), "time" if times else None
    sampler = pickle.loads(pickle.dumps(NeighborSampler(data, [2, 2], time_attr=time_attr)))
    inputs = "user" if typed else None, torch.arange(23) if times else None
    ours = NeighborLoader(data, [2, 2], *inputs, time_attr=time_attr)
    same_draw(ours, NodeLoader(data, sampler, *inputs))
    inputs = FOLLOWS if typed else None, None, torch.full((50,), 9) if times else None
    for mode in "binary", "triplet", None:
        ours = LinkNeighborLoader(data, [2, 2], *inputs, time_attr=time_attr, neg_sampling=mode)
        same_draw(ours, LinkLoader(data, sampler, *inputs, neg_sampling=mode))


@pytest.mark.parametrize(
    ("exclude", "label", "hides"),
    [
        ("auto", None, True),
        ("auto", torch.arange(70), False),
        ("reverse", torch.arange(70), True),
        (None, None, False),
    ],
)
def test_exclusion(exclude, label, hides):
    data = shop()
    sampler = NeighborSampler(data, [-1], exclude=exclude)
    ours = LinkNeighborLoader(data, [-1], BUYS, label, neighbor_sampler=sampler)
    for loader in ours, LinkLoader(data, sampler, BUYS, label):
        batch = loader([0, 1, 2])
        links = links_of(batch, BUYS)[0]
        hidden = copies(data, BUYS, links) | copies(data, SOLD, [pair[::-1] for pair in links])
        assert_drawn(
            batch, data, dict.fromkeys(data.edge_types, (-1,)), hidden=hidden if hides else ()
        )


@pytest.mark.parametrize(
    "changes",
    [
        {"num_neighbors": [-1]},
        {"replace": True, "weight_attr": "w"},
        {"subgraph_type": "induced"},
        {"disjoint": True, "share_memory": True},
        {"time_attr": "time", "temporal_strategy": "last"},
    ],
    ids=str,
)
def test_settings_change_on_a_copy_alone(changes):
    data = users(shop("nodes"))
    sampler = NeighborSampler(data, [1, 1])
    NodeLoader(data, sampler)([0])
    other = copy.copy(sampler)
    for name, value in changes.items():
        setattr(other, name, value)
    same_draw(NeighborLoader(data, [1, 1]), NodeLoader(data, sampler))
    fresh = NeighborSampler(data, **{"num_neighbors": [1, 1], **changes})
    same_draw(NodeLoader(data, fresh), NodeLoader(data, other))


def test_what_a_sampler_refuses():
    data = users(shop("edges"))
    loader = NeighborLoader(data, [1])
    with pytest.raises(ValueError, match="-1 for all"):
        loader.node_sampler.num_neighbors = [-3]
    loader.node_sampler.num_neighbors = [2]
    with pytest.raises(ValueError, match="sampler was changed"):
        first(loader)
    with pytest.raises(ValueError, match="exclude must be"):
        NeighborSampler(data, [1], exclude="all")
    with pytest.raises(ValueError, match=r"exclude is 'self', but.* None"):
        LinkNeighborLoader(
            data, [], exclude="self", neighbor_sampler=NeighborSampler(data, [1], exclude=None)
        )
    with pytest.raises(ValueError, match="edge_label_time"):
        first(LinkLoader(data, NeighborSampler(data, [1], time_attr="time")))
    with pytest.raises(ValueError, match="node id 23"):
        first(LinkLoader(data, NeighborSampler(data, [1]), torch.tensor([[0], [23]])))


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("links", [False, True])
def test_lightning_data_modules(links, monkeypatch):
    monkeypatch.setattr(datamodule, "_pl_is_available", True)  # Only a `Trainer` needs it.
    data = shop()
    sampler = NeighborSampler(data, [1, 1])
    options = {"batch_size": 10, "eval_loader_kwargs": {"num_neighbors": [-1], "exclude": None}}
    if links:
        inputs = {"input_train_edges": BUYS, "input_val_edges": BUYS, "neg_sampling": "binary"}
        module = datamodule.LightningLinkData(data, link_sampler=sampler, **inputs, **options)
    else:
        inputs = {"input_train_nodes": "item", "input_val_nodes": "item"}
        module = datamodule.LightningNodeData(data, node_sampler=sampler, **inputs, **options)
    for loader, fanouts in (module.train_dataloader(), [1, 1]), (module.val_dataloader(), [-1]):
        batch = first(loader)
        pairs = links_of(batch, BUYS)[0] if links and fanouts != [-1] else []
        hidden = copies(data, BUYS, pairs) | copies(data, SOLD, [pair[::-1] for pair in pairs])
        assert_drawn(batch, data, dict.fromkeys(data.edge_types, fanouts), hidden=hidden)
