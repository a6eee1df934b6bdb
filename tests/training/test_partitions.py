"""Steps on the subgraphs of random parts of the nodes."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.utils import subgraph, to_dense_adj

from pyg_sage.training import Settings, train_links, train_nodes
from pyg_sage.training.world import World
from tests.graphs import communities, library
from tests.training.helpers import QUIET, task_for

PARTS = Settings(fanouts=(-1, -1), hidden=16, dropout=0.0, partitions=3, epochs=10, lr=0.03)


def epoch(task, seed=0):
    return list(task.batches(torch.Generator().manual_seed(seed)))


def loss(task, batch):
    return task.loss(batch, task.forward(task.model.net, batch), None)


@pytest.mark.parametrize("parts", [1, 3])
def test_an_epoch_has_each_node_once_with_the_edges_and_training_labels_of_its_part(parts):
    data = communities(60)
    data.edge_weight = torch.rand(data.num_edges)
    task = task_for(data, replace(PARTS, partitions=parts))
    batches = epoch(task)
    assert len(batches) == task.num_steps() == parts
    assert sorted(torch.cat([batch.n_id for batch in batches]).tolist()) == list(range(60))
    assert not torch.equal(batches[0].n_id, epoch(task, 1)[0].n_id)
    for batch in batches:
        nodes, train = batch.n_id, data.train_mask[batch.n_id]
        edges = subgraph(nodes, data.edge_index, data.edge_weight, relabel_nodes=True)
        out = task.model.net(data.x[nodes], *edges)
        assert_close(loss(task, batch), F.cross_entropy(out[train], data.y[nodes][train]))


def test_sums_are_those_of_the_whole_graph_on_average():
    data = communities(60)
    task = task_for(data, replace(PARTS, aggr="sum", self_loops=True))
    total = sum(
        to_dense_adj(batch.n_id[batch.edge_index], edge_attr=batch.edge_weight, max_num_nodes=60)[0]
        for seed in range(30)
        for batch in epoch(task, seed)
    )
    assert (total.diag() == 30).all()
    assert total[*data.edge_index].mean() / 30 == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("size", [2, 20])
def test_the_processes_losses_average_to_that_of_one(size):
    task = task_for(communities(60), PARTS)
    expected, total = loss(task, epoch(task)[0]), 0
    for rank in range(size):
        task.world = World(torch.device("cpu"), rank, size)
        total += loss(task, epoch(task)[0])
    assert_close(total / size, expected)


def test_it_learns_and_keeps_to_max_steps():
    report = train_nodes(communities(), replace(PARTS, max_steps=2), execution=QUIET)
    assert report.valid[0] > 0.85 and report.best.steps == 20


@pytest.mark.parametrize(
    ("train", "make", "changes", "message"),
    [
        (train_nodes, communities, {"fanouts": (5, -1)}, "fan-outs of -1"),
        (train_nodes, communities, {"batch_size": 8}, "batch_size is for batches"),
        (train_nodes, communities, {"label_inputs": True}, "label_inputs is for batches"),
        (train_nodes, communities, {"consistency": 1.0}, "consistency is for batches"),
        (train_nodes, communities, {"partitions": 200}, "only 180 training nodes"),
        (train_nodes, library, {}, "partitions is for graphs without types"),
        (train_links, communities, {}, "partitions=3 would be ignored"),
    ],
)
def test_what_does_not_go_with_it_is_refused(train, make, changes, message):
    with pytest.raises(ValueError, match=message):
        train(make(), replace(PARTS, **changes), execution=QUIET)
