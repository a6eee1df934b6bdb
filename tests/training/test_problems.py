"""What the trainer makes of the data that it is given."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

from pyg_sage.datasets import LinkData, Pairs, split_edges
from pyg_sage.training import (
    Metric,
    Settings,
    load_model,
    placement,
    save_model,
    train_edges,
    train_links,
    train_nodes,
)
from pyg_sage.training.defaults import nodes as defaults
from pyg_sage.training.model import scaling
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.tasks.labels import Labels
from tests.graphs import communities, same_weights
from tests.training.helpers import QUIET, task_for

SMALL = Settings(fanouts=(5,), hidden=16, epochs=2, batch_size=64, lr=0.03, dropout=0.0)


@pytest.fixture
def short_defaults(monkeypatch):
    """The default settings, for a few steps only."""
    lasting = defaults.with_length
    monkeypatch.setattr(defaults, "with_length", lambda s, _, n, min_epochs: lasting(s, 2, n, 1))


def default_scaling(data):
    return defaults.scaled_inputs(compress(data)).scaling


def scaled(x, name):
    return scaling.scaled(x, name, scaling.fitted(x, name)).to_dense()


def standard(x):
    return ((x - x.mean(0)) / x.std(0, correction=0)).float()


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
    settings = replace(SMALL, scaling=default_scaling(data), epochs=15)
    assert train_nodes(data, settings, execution=QUIET).test[0] > 0.85


def test_robust_scaling_is_standard_scaling_of_the_inliers_and_keeps_the_order():
    x = torch.stack([torch.rand(500), torch.rand(500).lt(0.2), torch.rand(500).lt(0.2) * 7.0], 1)
    assert_close(scaled(x, "columns"), standard(x))
    far = torch.cat([x, torch.tensor([[1e6], [1e9]]).expand(2, 3)])
    z = scaled(far, "robust")
    assert_close(z[:500], (x - x.mean(0)) / x.std(0, correction=0))
    assert (z[500] > 4).all() and (z[500] < z[501]).all() and (z[501] < 30).all()


@pytest.mark.parametrize("sentinels", [{-9999: 330}, {9999: 540}, {-9999: 200, 999_999: 200}])
@pytest.mark.parametrize("values", [2, 60])
def test_sentinels_may_outnumber_the_real_values(sentinels, values):
    marks = torch.tensor(list(sentinels)).repeat_interleave(torch.tensor(list(sentinels.values())))
    real = torch.randint(values, (600 - len(marks),)).float()
    z = scaled(torch.cat([real, marks])[:, None], "robust")[:, 0]
    assert_close(z, torch.cat([standard(real), 4.0 * marks.sign()]))


def test_common_values_far_from_the_rest_stay_apart():
    levels = torch.tensor([0.0, 100, 200])
    z = scaled(torch.cat([levels.repeat(100), 73 + torch.rand(30)])[:, None], "robust")[:3, 0]
    assert (z.diff() > 1).all()


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize(
    "column",
    [
        lambda u: 18 + 60 * u,
        lambda u: u - 0.5,
        lambda u: u.gt(0.3) * u / 1000,
        lambda u: (u - 0.6).relu() * 50_000,
        lambda u: 1.7e9 + 60 * u.double(),
    ],
)
def test_numbers_among_sparse_columns_are_scaled_by_column(layout, column):
    number = column(torch.rand(200, 1))
    words = (torch.rand(200, 200).argsort(1) < 4).float()
    data = unsplit(torch.arange(200) % 2).update({"x": layout(words)})
    assert default_scaling(data) == "rows"
    data.x = layout(torch.cat([number, words], 1))
    x = task_for(data, replace(SMALL, scaling=default_scaling(data))).data.x
    assert x.layout == torch.sparse_csr
    assert_close(x.to_dense(), torch.cat([words, standard(number)], 1) / 2)


def test_counts_of_words_are_no_numbers():
    rates = 1 / torch.arange(1.0, 401).expand(200, -1)
    data = unsplit(torch.arange(200) % 2).update({"x": torch.poisson(rates)})
    assert default_scaling(data) == "rows"


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize("rate", [0.01, 1.0])
def test_binary_scaling_counts_each_word_once(layout, rate):
    counts = torch.poisson(torch.full((200, 200), rate)) * torch.tensor([3.0, -0.5]).repeat(100)
    data = unsplit(torch.arange(200) % 2).update({"x": layout(counts)})
    x = task_for(data, replace(SMALL, scaling="binary")).data.x
    words = counts.count_nonzero(1).clamp(min=1)[:, None]
    assert_close(x.to_dense(), ((counts > 0).float() - (counts < 0).float()) / words.sqrt())


def test_binary_scaling_refuses_measurements_that_it_would_erase():
    data = unsplit(torch.arange(200) % 2).update({"x": 1 + torch.rand(200, 4)})
    with pytest.raises(ValueError, match="keeps only the signs"):
        task_for(data, replace(SMALL, scaling="binary"))


@pytest.mark.parametrize(("dtype", "width"), [(torch.float64, 0), (torch.int64, 200)])
def test_large_offsets_lose_no_digits_in_training_or_serving(dtype, width, tmp_path):
    age = torch.randint(18, 78, (200, 1))
    x = torch.cat([age, torch.eye(200)[:, :width]], 1).to(dtype)
    near, far = (unsplit((age[:, 0] > 45).long()).update({"x": x.clone()}) for _ in range(2))
    far.x[:, 0] += 1_700_000_000
    settings = replace(SMALL, scaling=default_scaling(far))
    save_model(train_nodes(far, settings, execution=QUIET).model, tmp_path / "m")
    expected = train_nodes(near, settings, execution=QUIET).model.predict(near)
    assert_close(load_model(tmp_path / "m").predict(far), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["none", "rows", "columns"])
def test_the_other_scalings_read_float64_as_float32(name):
    data, settings = communities(30), replace(SMALL, scaling=name)
    data.x = data.x.double() + 1000 / 3
    wide = task_for(data, settings).data.x
    assert torch.equal(wide, task_for(data.update({"x": data.x.float()}), settings).data.x)
    with pytest.raises(ValueError, match="x is the same for every node"):
        task_for(data.update({"x": data.x.double() + 1e12}), settings)


def test_nearly_constant_features_get_positions_too(short_defaults):
    data = communities(60).update({"x": torch.ones(60, 1)})
    data.x[0] = 2
    for train in train_nodes, train_links:
        report = train(data, execution=QUIET)
        assert report.settings.positions and report.model.shape.num_features == 1
        assert "the same for nearly every node" in str(report)
    pairs = data.edge_index
    assert not train_edges(data, pairs, data.y[pairs[0]], execution=QUIET).settings.positions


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
        ({"tr_idx": torch.arange(9)}, r"data\.tr_idx looks like a split"),
        ({"teIds": [1, 2]}, r"data\.teIds looks like a split"),
        ({"holdout_mask": torch.arange(60) < 8}, r"data\.holdout_mask looks like a split"),
        ({"isTest": np.arange(60) < 8}, r"data\.isTest looks like a split"),
        ({"is_test": torch.arange(60) < 8}, "is_test, but no train_mask"),
        ({"mask": torch.arange(60) < 8}, r"data\.mask looks like a split"),
        ({"role": np.array(["train", "test"] * 30)}, r"data\.role looks like a split"),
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
        (torch.tensor([100, 150, 199]).repeat(200), "look like amounts"),
        (torch.tensor(np.random.default_rng(0).poisson(6, 600)), "look like amounts"),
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


def test_other_attributes_are_no_split():
    more = {"is_bot": torch.arange(60) < 8, "holdings": torch.rand(60), "names": ["a"] * 60}
    assert "random" in Labels.of(unsplit(torch.arange(60) % 3).update(more), 60).split


@pytest.mark.parametrize(
    ("y", "note"),
    [
        (torch.arange(200) % 4 - 1, "50 of the 200 nodes have y = -1, and are taken as unlabelled"),
        (torch.tensor([0, 1, torch.nan, 1]).repeat(50), "50 of the 200 nodes have y = nan"),
        (F.one_hot(torch.arange(200) % 3), "pass y.argmax(1)"),
        (torch.tensor(np.random.default_rng(0).poisson(2, 200)), "thin out as counts do"),
        (torch.arange(200) % 5 + 1, "6 classes in no order, though only 5 of them occur"),
    ],
)
def test_the_report_says_how_doubtful_labels_were_read(y, note):
    assert note in str(train_nodes(unsplit(y), SMALL, execution=QUIET))


def test_classes_may_be_rare_absent_or_sorted_by_size():
    sizes = (300 / torch.arange(1, 48) ** 1.2).long()
    gaps = sizes[torch.randperm(47)].index_fill(0, torch.arange(3, 47, 3), 0)
    for y in map(torch.repeat_interleave, (sizes, sizes.flip(0), gaps)):
        assert Labels.of(Data(y=y), len(y)).target.width == 47


@pytest.mark.parametrize(("counts", "more"), [([98, 98, 4], ["macro_f1"]), ([80, 80, 40], [])])
def test_macro_f1_is_reported_beside_accuracy_where_a_class_is_rare(counts, more):
    data = unsplit(torch.repeat_interleave(torch.tensor(counts)))
    report = train_nodes(data, SMALL, execution=QUIET)
    assert report.metric == "accuracy" and list(report.best.test) == ["accuracy", *more]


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
@pytest.mark.parametrize("name", ["edge_weights", "edge_label", "edge_type", "input_time"])
def test_attributes_that_would_be_ignored_are_refused(train, name):
    data = communities(30)
    data[name] = torch.ones(data.num_edges)
    with pytest.raises(ValueError, match=rf"data\.{name} would be ignored"):
        train(data, SMALL, execution=QUIET)


def test_a_part_of_pygs_link_split_is_refused_and_other_attributes_are_named():
    data = communities(30).update({"colour": torch.ones(30)})
    with pytest.raises(ValueError, match="edge_label would be ignored"):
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
