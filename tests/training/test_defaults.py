"""With no settings, the trainer learns graphs that a fixed recipe would not."""

import math
from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

from pyg_sage.training import defaults, train_links, train_nodes
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.tasks.labels import Labels
from tests.graphs import communities
from tests.training.helpers import QUIET, task_for


@pytest.fixture
def hurried(monkeypatch):
    """Every default candidate for nodes, with an eighth of its epochs to reach the same score."""
    for_nodes = defaults.for_nodes

    def shortened(*arguments):
        return [replace(s, epochs=math.ceil(s.epochs / 8)) for s in for_nodes(*arguments)]

    monkeypatch.setattr(defaults, "for_nodes", shortened)


def without_features():
    data = communities(150)
    return Data(edge_index=data.edge_index, y=data.y, num_nodes=150)


def test_a_model_on_badly_scaled_features_serves_a_new_graph(hurried):
    data, other = communities(150), communities(150, seed=1)
    for graph in data, other:
        graph.x = graph.x * torch.logspace(-3, 4, 8) + 50
    model = train_nodes(data, execution=QUIET).model
    assert (model.predict(other).argmax(1) == other.y).float().mean() > 0.8


@pytest.mark.parametrize(("train", "floor"), [(train_nodes, 0.9), (train_links, 0.7)])
def test_no_features(hurried, train, floor):
    assert train(without_features(), execution=QUIET).valid[0] > floor


@pytest.mark.parametrize("features", [False, True])
def test_nodes_that_only_send_are_learnt(hurried, features):
    generator = torch.Generator().manual_seed(0)
    users = torch.arange(120).repeat(4)
    items = 120 + 2 * torch.randint(20, (480,), generator=generator) + users % 2
    data = Data(edge_index=torch.stack([users, items]), y=torch.arange(160) % 2, num_nodes=160)
    if features:  # Only the items have any, so the users need messages against the edges.
        data.x = torch.cat([torch.zeros(120, 2), torch.eye(2)[data.y[120:]]])
    assert train_nodes(data, execution=QUIET).test[0] > 0.9


def test_a_small_graph_still_gets_hundreds_of_steps():
    for data in communities(150), without_features():
        for settings in defaults.for_nodes(compress(data), Labels.of(data, 150)):
            assert settings.epochs * task_for(data, settings).num_steps() >= 200


def test_only_a_graph_without_features_gets_per_node_state():
    for data in communities(150), without_features():
        for settings in defaults.for_nodes(compress(data), Labels.of(data, 150)):
            assert settings.label_inputs == bool(settings.positions) == ("x" not in data)
