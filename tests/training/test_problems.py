"""What the trainer makes of the data that it is given."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

from pyg_sage.datasets import LinkData, Pairs, split_edges
from pyg_sage.training import Metric, Settings, defaults, placement, train_links, train_nodes
from pyg_sage.training.model import features
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.tasks.labels import Labels
from tests.graphs import communities, same_weights
from tests.training.helpers import QUIET, task_for

SMALL = Settings(fanouts=(5,), hidden=16, epochs=2, batch_size=64, lr=0.03, dropout=0.0)


@pytest.fixture
def short_defaults(monkeypatch):
    """The default settings, for a few steps only."""
    lasting = defaults._lasting
    monkeypatch.setattr(defaults, "_lasting", lambda s, _, n, min_epochs: lasting(s, 2, n, 1))


def unsplit(y):
    data = communities(len(y))
    return Data(x=data.x, edge_index=data.edge_index, y=y)


@pytest.mark.parametrize("train", [train_nodes, train_links])
@pytest.mark.parametrize("x", [torch.ones(60, 1), torch.zeros(60, 200).to_sparse_csr()])
def test_constant_features_are_as_none(short_defaults, train, x):
    data = communities(60)
    bare = Data(edge_index=data.edge_index, y=data.y, num_nodes=60)
    constant = bare.clone().update({"x": x})
    report = train(constant, runs=2, execution=QUIET)
    assert same_weights(report.models[1], train(bare, runs=2, execution=QUIET).models[1])
    assert "x is the same for every node" in str(report)
    assert_close(report.model.embed(constant), report.model.embed(bare))
    with pytest.raises(ValueError, match="x is the same for every node"):
        train(constant, SMALL, execution=QUIET)


@pytest.mark.parametrize("outliers", [[999_999], [-3e38, 3e38], [-9999] * 15])
def test_outliers_do_not_wreck_the_default_scaling(outliers):
    age = 18 + 60 * torch.rand(300)
    data = unsplit((age > 45).long())
    data.x = torch.stack([age, torch.randn(300)], 1)
    data.x[: len(outliers), 0] = torch.tensor(outliers)
    scaling = {s.scaling for s in defaults.for_nodes(compress(data), Labels.of(data, 300))}
    settings = replace(SMALL, scaling=scaling.pop(), epochs=15)
    assert not scaling and train_nodes(data, settings, execution=QUIET).test[0] > 0.85


def test_robust_scaling_is_standard_scaling_of_the_inliers_and_keeps_the_order():
    x = torch.stack([torch.rand(500), torch.rand(500).lt(0.2), torch.rand(500).lt(0.2) * 7.0], 1)
    assert_close(
        features.column_moments(x, False), torch.stack([x.mean(0), x.std(0, correction=0)])
    )
    far = torch.cat([x, torch.tensor([[1e6], [1e9]]).expand(2, 3)])
    z = features.standardized(far, features.column_moments(far, True), True)
    assert_close(z[:500], (x - x.mean(0)) / x.std(0, correction=0))
    assert (z[500] > 4).all() and (z[500] < z[501]).all() and (z[501] < 30).all()


@pytest.mark.parametrize(
    "names",
    [
        ("train_idx", "val_idx", "test_idx"),
        ("train_index", "valid_index", "test_index"),
        ("idx_train", "idx_val", "idx_test"),
        ("train_mask", "valid_mask", "test_nodes"),
    ],
)
def test_a_split_is_used_under_its_usual_names(names):
    data = communities(60)
    other = unsplit(data.y)
    for name, mask in zip(names, (data.train_mask, data.val_mask, data.test_mask), strict=True):
        other[name] = mask.long() if "mask" in name else mask.nonzero()[:, 0]
    report = train_nodes(other, SMALL, execution=QUIET)
    assert same_weights(report.model, train_nodes(data, SMALL, execution=QUIET).model)
    assert f"Split: {', '.join(names)} (36 / 12 / 12 nodes)" in str(report)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"split": torch.arange(60) % 3}, r"data\.split looks like a split"),
        ({"split_idx": {"train": torch.arange(9)}}, r"data\.split_idx looks like a split"),
        ({"test_idx": torch.arange(9)}, "test_idx, but no train_mask"),
        ({"train_idx": torch.arange(9), "train_mask": torch.arange(60) < 8}, "different nodes"),
        ({"train_idx": torch.arange(30), "test_rows": torch.arange(30, 60)}, r"data\.test_rows"),
    ],
)
def test_a_split_that_cannot_be_read_is_refused(more, message):
    with pytest.raises(ValueError, match=message):
        train_nodes(unsplit(torch.arange(60) % 3).update(more), SMALL, execution=QUIET)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (torch.arange(600) % 3 - 1, "number the classes from 0"),
        (torch.arange(600) % 5 - 2, "number the classes from 0"),
        (torch.arange(600) * 7 % 456, "look like amounts"),
        (torch.arange(600) % 50 + 18, "look like amounts"),
        (torch.arange(600) % 12 * 25, "look like amounts"),
        (torch.arange(600.0) % 40, "look like amounts"),
    ],
)
def test_labels_that_read_two_ways_name_the_choice(y, message):
    data = unsplit(y)
    with pytest.raises(ValueError, match=message):
        Labels.of(data, 600)
    data.num_classes = int(y.max()) + 1
    labels = Labels.of(data, 600)
    assert labels.target.width == data.num_classes
    assert len(labels.train) + len(labels.valid) + len(labels.test) == (y >= 0).sum()


def test_many_classes_and_classes_of_the_test_set_alone_have_their_outputs():
    assert Labels.of(unsplit(torch.arange(600) % 42), 600).target.width == 42
    data = communities(60)
    data.y[data.test_mask] = 4
    assert train_nodes(data, SMALL, execution=QUIET).model.predict(data).shape == (60, 5)


@pytest.mark.parametrize(
    ("counts", "metric"),
    [
        ([490, 10], "average_precision"),
        ([10, 490], "macro_f1"),
        ([470, 15, 15], "macro_f1"),
        ([300, 200], "accuracy"),
    ],
)
def test_the_default_metric_sees_a_rare_class(counts, metric):
    report = train_nodes(
        unsplit(torch.repeat_interleave(torch.tensor(counts))), SMALL, execution=QUIET
    )
    assert report.metric == report.best.stopped_on == metric
    assert report.test[0] < 0.7  # The labels are noise, which accuracy would put near 98%.


@pytest.mark.parametrize("train", [train_nodes, train_links])
@pytest.mark.parametrize("name", ["edge_attr", "edge_label", "edge_type", "node_time"])
def test_attributes_that_would_be_ignored_are_refused(train, name):
    data = communities(30)
    data[name] = torch.ones(data.num_edges)
    with pytest.raises(ValueError, match=rf"data\.{name} would be ignored"):
        train(data, SMALL, execution=QUIET)


def test_a_part_of_pygs_link_split_is_refused_and_other_attributes_are_named():
    data = communities(30).update({"colour": torch.ones(30)})
    with pytest.raises(ValueError, match="LinkData"):
        train_links(RandomLinkSplit(is_undirected=True)(data)[0], SMALL, execution=QUIET)
    assert train_nodes(data, SMALL, execution=QUIET).notes == ["Not used: data.colour."]


@pytest.mark.parametrize("train", [train_nodes, train_links])
def test_nan_outputs_and_scores_are_errors(train, monkeypatch):
    with pytest.raises(ValueError, match="validation broken is NaN"):
        train(
            communities(30), SMALL, metric=Metric("broken", lambda *_: torch.nan), execution=QUIET
        )
    monkeypatch.setattr(placement, "inference", lambda *_, **__: torch.full((30, 3), torch.nan))
    with pytest.raises(ValueError, match="outputs became NaN"):
        train(communities(30), SMALL, execution=QUIET)


def random_links():
    """A split of a random graph, and the same with each held-out pair's reverse left in."""
    edges = to_undirected(torch.randint(80, (2, 300)))
    links = split_edges(Data(x=torch.eye(80), edge_index=edges), 0.1, 0.2)
    reverses = torch.cat([links.valid.pos, links.test.pos], 1).flip(0)
    leaky = Data(x=torch.eye(80), edge_index=torch.cat([links.data.edge_index, reverses], 1))
    return links, replace(links, data=leaky)


@pytest.mark.parametrize(
    "changes",
    [{}, {"reverse_edges": True}, {"positions": 8}, {"walk_length": 2}, {"diffusion": 2}],
)
def test_held_out_pairs_reach_training_by_no_route(changes):
    clean, leaky = (
        train_links(links, replace(SMALL, epochs=1, **changes), execution=QUIET)
        for links in random_links()
    )
    assert same_weights(clean.model, leaky.model) and clean.test == leaky.test
    assert "held-out pairs are left out" in str(leaky)


def test_held_out_pairs_among_the_training_pairs():
    links, leaky = random_links()
    pairs = task_for(replace(links, train=leaky.data.edge_index), SMALL, links=True).pairs
    assert sorted(pairs.t().tolist()) == sorted(
        [a, b] for a, b in links.data.edge_index.t().tolist() if a != b
    )
    everything = torch.cat([links.data.edge_index, links.valid.pos], 1)
    with pytest.raises(ValueError, match="validation pairs are still"):
        task_for(replace(links, train=everything), SMALL, links=True)


def test_pairs_that_recur_stay():
    links = random_links()[0]
    again = torch.cat([links.test.pos, links.data.edge_index[:, :20]], 1)
    links = LinkData(links.data, links.valid, Pairs(again, links.test.neg))
    assert task_for(links, SMALL, links=True).data.num_edges == links.data.num_edges
    assert "recur in training" in str(train_links(links, replace(SMALL, epochs=1), execution=QUIET))
