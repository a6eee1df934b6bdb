"""Classes and numbers on pairs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.training import Settings, load_model, save_model, train_edges
from pyg_sage.training.problems import EdgeProblem, TypedEdgeProblem
from tests.graphs import communities, same_weights
from tests.training.helpers import QUIET

SMALL = Settings(
    fanouts=(5,), hidden=16, act="elu", dropout=0.0, normalize=False, label_inputs=True, epochs=40
)
SMALL = replace(SMALL, eval_every=10, lr=0.02)


@pytest.fixture(autouse=True)
def few_trees(monkeypatch, short_boosting):
    monkeypatch.setattr("pyg_sage.training.baselines.boosting._ROUNDS", 25)


def ratings(count=3000):
    """A rating is the target's quality plus the source's leniency."""
    pairs, (leniency, quality) = torch.randint(100, (2, count)), torch.randn(2, 100)
    y = 50 + leniency[pairs[0]] + 2 * quality[pairs[1]] + 0.3 * torch.randn(count)
    return Data(edge_index=pairs, num_nodes=100), pairs, y


@pytest.mark.parametrize("time", [None, torch.arange(3000) // 7])
def test_ratings_are_learnt_from_other_ratings(time, tmp_path):
    data, pairs, y = ratings()
    report = train_edges(data, pairs, y, SMALL, time=time, execution=QUIET)
    mean, boosting = (scores["test"][0] for scores in report.baselines.values())
    assert report.metric == "rmse" and max(report.test[0], boosting) < mean / 2
    assert mean == pytest.approx(float(y.std()), rel=0.1)

    save_model(report.model, tmp_path / "model")
    problem = EdgeProblem(data, pairs, y, time, (0.7, 0.1, 0.2), None, 0)
    labels = problem.labels
    graph = problem.graph_given(torch.cat([labels.train, labels.valid]))
    found = load_model(tmp_path / "model").score(graph, pairs[:, labels.test], ids="same")
    assert report.test[0] == pytest.approx(float((found - y[labels.test]).square().mean().sqrt()))


def test_classes_are_learnt_from_features():
    data = communities()
    pairs = data.edge_index
    report = train_edges(data, pairs, data.y[pairs[1]], SMALL, execution=QUIET)
    assert report.metric == "accuracy" and report.test[0] > 0.9
    assert_close(report.model.score(data, pairs[:, :4]).sum(1), torch.ones(4))


@pytest.mark.parametrize("leak", ["reverse", "weight", "edge"])
@pytest.mark.parametrize("timed", [False, True])
def test_a_pairs_own_label_never_reaches_the_model(leak, timed):
    """Each node is in one pair, with a random label, so whatever a model learns is a leak."""
    pairs, y = torch.arange(2000).view(2, -1), torch.randint(2, (1000,))
    both, time = torch.cat([pairs, pairs.flip(0)], 1), torch.arange(1000).repeat(2)
    edges = both[:, y.repeat(2) == 1] if leak == "edge" else both
    data = Data(x=torch.rand(2000, 1) + 1, edge_index=edges)
    data.edge_weight = y.repeat(2).float() if leak == "weight" else None
    settings, time = replace(SMALL, aggr="sum", epochs=20), time if timed else None
    report = train_edges(data, both, y.repeat(2), settings, time=time, execution=QUIET)
    assert report.test[0] < 0.62 and report.best.history[-1]["loss"] > 0.6


@pytest.mark.parametrize("time", [None, torch.arange(3000)])
def test_test_labels_change_nothing(time):
    data, pairs, y = ratings()
    test = EdgeProblem(data, pairs, y, time, (0.7, 0.1, 0.2), None, 0).labels.test
    first, second = (
        train_edges(data, pairs, labels, replace(SMALL, epochs=3), time=time, execution=QUIET)
        for labels in (y, y.index_fill(0, test, -7))
    )
    assert same_weights(first.model, second.model) and first.valid == second.valid


def test_history_stays_and_the_future_goes():
    data, pairs, y = ratings(400)
    data.edge_index, y = pairs[:, ::2], (y > 50).long()  # Half of each class are edges already.
    problem = EdgeProblem(data, pairs, y, None, (0.7, 0.1, 0.2), None, 0)
    assert problem.graph_given(problem.labels.train).num_edges == 200
    data.edge_time = torch.arange(200) * 2
    problem = TypedEdgeProblem(data, pairs, y, torch.arange(400), (0.5, 0.25, 0.25), None, 0)
    assert problem.snapshot(problem.labels.train).messages.num_edges == 100
    for seed in range(5):
        known, asked = problem.labels.fold(torch.Generator().manual_seed(seed))
        assert known.max() < asked.min() <= asked.max() < 200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": torch.arange(300) % 5 + 1}, "task='regression'"),
        ({"labels": torch.ones(300)}, "every training pair"),
        ({"labels": torch.ones(299)}, r"shape \[300\]"),
        ({"labels": torch.arange(300.0).log()}, "pair 0 is -inf"),
        ({"labels": ["good", "bad"] * 150}, "labels must hold numbers"),
        ({"settings": replace(SMALL, label_inputs=False)}, "set label_inputs"),
        ({"task": "ranking"}, "task must be"),
        ({"time": torch.zeros(300)}, "too much alike"),
        ({"split": (0.5, 0.1, 0.1)}, "add up to 1"),
        ({"split": [range(200), range(100, 250), []]}, "more than one part"),
        (
            {"split": [range(100, 300), range(100), []], "time": torch.arange(300)},
            "must end before",
        ),
        (
            {"pairs": torch.tensor([[0, 1], [1, 0]]).repeat(1, 150), "split": [[0], [1], []]},
            "reversed",
        ),
        ({"metric": "accuracy"}, "rmse, mae, r2"),
        ({"settings": replace(SMALL, loss="bce")}, "another task"),
    ],
)
def test_bad_arguments_are_named(change, message):
    data, pairs, y = ratings(300)
    with pytest.raises(ValueError, match=message):
        train_edges(data, **{"pairs": pairs, "labels": y, "settings": SMALL} | change)


def edges_given_training(data, pairs, y, time=None, split=(0.7, 0.1, 0.2)):
    problem = EdgeProblem(data, pairs, y, time, split, None, 0)
    return problem.graph_given(problem.labels.train).adjacency.edge_index(), problem.labels


@pytest.mark.parametrize("sign", [1, -1])
def test_edges_that_are_the_extreme_ratings_are_hidden(sign):
    pairs, y = torch.arange(2000).view(2, -1), torch.randn(1000)
    data = Data(edge_index=pairs[:, sign * y > 0.5], num_nodes=2000)
    edges, labels = edges_given_training(data, pairs, y)
    assert set(edges[0].tolist()) == {i for i in labels.train.tolist() if sign * y[i] > 0.5}


def test_a_recurring_pair_is_no_edge_by_its_later_label():
    pairs, y = torch.arange(400).view(2, -1).repeat(1, 2), torch.randint(2, (400,))
    split = range(200), range(200, 300), range(300, 400)
    first, second = (
        edges_given_training(
            Data(edge_index=pairs[:, labels == 1], num_nodes=400), pairs, labels, range(400), split
        )[0]
        for labels in (y, torch.cat([y[:200], 1 - y[200:]]))
    )
    assert torch.equal(first, second)


def test_early_pairs_in_no_part_leave_the_history():
    data, pairs, y = ratings(400)
    data.edge_time = time = torch.arange(400)
    split = range(100, 300), range(300, 350), range(350, 400)
    problem = TypedEdgeProblem(data, pairs, y, time, split, None, 0)
    assert problem.snapshot(problem.labels.train).messages.num_edges == 300
    with pytest.raises(ValueError, match="all be dates"):
        train_edges(data, pairs, y, time=np.arange(400).astype("M8[s]"))


def test_pandas_columns_are_read_in_their_order():
    data, pairs, y = ratings(300)
    table = pd.DataFrame(pairs.t().numpy().astype("uint32"), index=range(400, 100, -1))
    table["y"], table["day"] = y.numpy(), pd.date_range("2020", periods=300, tz="Asia/Tokyo")
    settings, ends = replace(SMALL, epochs=1), table[[0, 1]].T
    ours = train_edges(data, ends, table.y, settings, time=table.day, execution=QUIET).model
    plain = train_edges(data, pairs, y, settings, time=torch.arange(300), execution=QUIET).model
    assert_close(ours.score(data, ends), plain.score(data, pairs))
