"""With no settings, the trainer learns graphs that a fixed recipe would not."""

import math
from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

from pyg_sage.training import train_links, train_nodes
from pyg_sage.training.defaults import nodes as defaults
from pyg_sage.training.engine.runs import Runner
from tests.graphs import communities
from tests.training.helpers import QUIET, candidates, task_for


@pytest.fixture
def hurried(monkeypatch):
    """Every default candidate for nodes, with an eighth of its epochs to reach the same score."""
    for_nodes = defaults.for_nodes

    def shortened(*arguments, **options):
        return [
            replace(s, epochs=math.ceil(s.epochs / 8)) for s in for_nodes(*arguments, **options)
        ]

    monkeypatch.setattr(defaults, "for_nodes", shortened)


def without_features():
    data = communities(150)
    return Data(edge_index=data.edge_index, y=data.y, num_nodes=150)


@pytest.mark.filterwarnings("ignore:this model holds state")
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


def test_a_small_graph_still_gets_over_a_hundred_steps():
    for data in communities(150), without_features():
        for settings in candidates(data):
            assert settings.epochs * task_for(data, settings).num_steps() >= 150


def test_binary_scaling_is_tried_only_on_words_with_very_few_labels():
    def tries_binary(x, train):
        data = communities().update({"x": x})
        data.train_mask[train:] = False
        return any(settings.scaling == "binary" for settings in candidates(data))

    words = torch.poisson(torch.full((300, 200), 0.05))
    assert tries_binary(words, 60) and not tries_binary(words, 300)
    assert not tries_binary(torch.cat([words, 100 + torch.randn(300, 1)], 1), 60)
    assert not tries_binary(1 + torch.rand(300, 200), 60)


def test_a_weak_column_does_not_ruin_a_model(hurried):
    data = without_features().update({"x": torch.randint(10**14, 10**15, (150, 1))})
    report = train_nodes(data, execution=QUIET)
    assert report.test[0] > 0.9 and report.settings.has_state
    assert not train_nodes(data, inductive=True, execution=QUIET).settings.has_state
    stateless = {"positions": 0, "label_inputs": False, "epochs": 1}
    assert not train_nodes(data, stateless, execution=QUIET).settings.has_state


@pytest.mark.parametrize(
    ("noise", "gain", "chosen"),
    [(0.1, 0.01, "features"), (0.1, 0.1, "both"), (1e3, 0.01, "both"), (1e3, 0.1, "state")],
)
def test_a_model_that_serves_less_must_win_by_more_than_noise(noise, gain, chosen, monkeypatch):
    """With 60 validation nodes at 80%, half a standard error is 2.6 points."""
    run = Runner.run

    def scored(runner, name, problem, settings, *others):
        model, record = run(runner, name, problem, replace(settings, epochs=1), *others)
        record.valid["accuracy"] = 0.8 + gain * ("follow-up" in name)
        return model, record

    monkeypatch.setattr(Runner, "run", scored)
    settings = train_nodes(communities(noise=noise), execution=QUIET).settings
    inputs = "both" if settings.use_features else "state"
    assert (inputs if settings.has_state else "features") == chosen
