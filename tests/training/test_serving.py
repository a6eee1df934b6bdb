"""Chosen nodes are served from their neighbourhoods, and `forward` includes the preprocessing."""

import copy
import gc
import pickle
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from pyg_sage import NeighborLoader
from pyg_sage.training import Settings, placement, train_nodes
from pyg_sage.training.model import pipeline
from tests.graphs import communities
from tests.training.helpers import QUIET

ONCE = Settings((3, 3), 8, epochs=1, scaling="robust")
CHANGES = [
    {"norm": "batch", "residual": True, "fanouts": (2, 2, 2), "scaling": "rows"},
    {"reverse_edges": True, "self_loops": True, "aggr": "max", "head": False},
    {"positions": 4, "label_inputs": True, "id_embeddings": True, "scaling": "mixed"},
    {"diffusion": 3, "aggr": "sum", "edge_weight": "draw", "scaling": "columns"},
    {"project": False, "degree_norm": True, "aggr": "sum"},
]


def graph():
    data, generator = communities(), torch.Generator().manual_seed(0)
    data.edge_index = data.edge_index[:, torch.rand(data.num_edges, generator=generator) < 0.3]
    data.edge_weight = torch.rand(data.num_edges, generator=generator) + 0.1
    return data


def trained(data, **changes):
    return train_nodes(data, replace(ONCE, **changes), execution=QUIET).model


@pytest.mark.parametrize("changes", CHANGES)
def test_every_route_gives_the_whole_graphs_rows(changes, monkeypatch):
    data, nodes = graph(), [250, 3, 250, 17]
    model = trained(data, **changes)
    chances, embeddings = model.predict(data), model.embed(data)
    monkeypatch.delattr(placement, "inference")
    assert_close(model.embed(data, nodes=nodes), embeddings[nodes])
    assert_close(model(data).softmax(1), chances)
    x = data.x.clone().requires_grad_()
    model(x, data.edge_index, data.edge_weight)[3, 0].backward()
    assert x.grad[3].any() and any(p.grad is not None for p in model.parameters())
    monkeypatch.delattr(pipeline, "compress")  # The first call has prepared the graph.
    assert_close(model.predict(data, nodes=nodes), chances[nodes])


def test_forward_takes_a_loaders_batch():
    data = graph()
    model = trained(data, positions=4)
    batch = next(iter(NeighborLoader(data, [-1, -1], input_nodes=[5, 9], batch_size=2)))
    assert_close(model(batch, ids=batch.n_id)[:2].softmax(1), model.predict(data)[[5, 9]])


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.x.mul_(2),
        lambda data: data.x.numpy().fill(1),
        lambda data: data.edge_index[0].fill_(7),
        lambda data: data.edge_weight.copy_(data.edge_weight**9),
        lambda data: data.update({"edge_index": data.edge_index.flip(0)}),
    ],
)
def test_a_changed_graph_is_served_as_it_is_now(change):
    data, nodes = graph(), [0, 1, 2, 3, 4]
    model = trained(data)
    before = model.predict(data, nodes=nodes)
    change(data)
    assert_close(model.predict(data, nodes=nodes), model.predict(data)[nodes])
    assert not torch.equal(model.predict(data, nodes=nodes), before)


def test_changed_ids_are_served_as_they_are_now():
    data, ids = graph(), torch.arange(300)
    model = trained(data, positions=4)
    model.predict(data, ids, nodes=[0])
    ids[:100] = -1
    assert_close(model.predict(data, ids, nodes=[0]), model.predict(data, ids)[:1])


def test_what_is_prepared_goes_with_the_graph_and_not_into_copies():
    data = graph()
    model = trained(data)
    model.predict(data, nodes=[0])
    assert model._served.entries and not copy.deepcopy(model)._served.entries
    assert_close(pickle.loads(pickle.dumps(model)).predict(data), model.predict(data))
    del data
    gc.collect()
    assert not model._served.entries


def test_forward_refuses_weights_that_it_would_ignore():
    data = graph()
    with pytest.raises(ValueError, match="edge_weight would be ignored"):
        trained(communities(30))(data.x, data.edge_index, data.edge_weight)
