"""Numbers on nodes, and the losses of each kind of label."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.training import Settings, load_model, save_model, train_links, train_nodes
from pyg_sage.training.model.targets import Classes, MultiLabel, Numbers
from pyg_sage.training.tasks.labels import Labels
from tests.graphs import communities
from tests.training.helpers import QUIET, candidates

SMALL = Settings(fanouts=(5,), hidden=16, epochs=12, batch_size=64, lr=0.03, dropout=0.0)
NAN = torch.nan


def test_several_targets_with_gaps_are_learnt_and_saved(tmp_path):
    data = communities()
    truth = torch.stack([1.7e9 + data.x[:, 0].double(), -0.001 * data.x[:, 1].double()], 1)
    data.y = truth.masked_fill(torch.rand(300, 2) < 0.3, NAN)
    report = train_nodes(data, SMALL, execution=QUIET)
    save_model(report.model, tmp_path / "m")
    found = load_model(tmp_path / "m").predict(data)
    assert found.shape == (300, 2) and metrics.r2_score(truth.numpy(), found.numpy()) > 0.8
    asked = (data.test_mask[:, None] & ~data.y.isnan()).t()
    for name, score in [
        ("r2", metrics.r2_score),
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
    ]:
        each = [score(truth[asked[k], k].numpy(), found[asked[k], k].numpy()) for k in range(2)]
        assert report.best.test[name] == pytest.approx(sum(each) / 2, rel=1e-4)
    assert report.metric == "r2" and "training nodes have y = nan" in str(report)


def test_heavy_tails_and_a_wild_label_do_not_drown_the_rest():
    data = communities()
    truth = data.x[:, 0].exp()
    data.y = truth.clone().index_fill_(0, torch.tensor(0), 1e12)
    report = train_nodes(data, SMALL, execution=QUIET)
    found = report.model.predict(data)
    assert report.metric == "mae" and found.shape == (300,)
    assert (found - truth).abs().median() < 0.4 * (truth - truth.median()).abs().median()


@pytest.mark.parametrize("power", [1, 8])
@pytest.mark.parametrize(("kind", "aim"), [("squared", torch.mean), ("absolute", torch.median)])
def test_a_loss_is_least_at_the_mean_or_the_median(kind, aim, power):
    y = torch.empty(101, dtype=torch.float64).exponential_() ** power
    target = Numbers.of(y)
    assert any(target.tail) == (power > 1)
    assert_close(target.predict(target.encode(y)), y, rtol=1e-4, atol=1e-5)
    loss = target.criterion(Settings(regression_loss=kind), y)
    best = target.encode(aim(y)[None]).double().expand(101, 1)
    assert loss(best - 0.02, y) > loss(best, y) < loss(best + 0.02, y)


@pytest.mark.parametrize(("metric", "kind"), [("mae", "absolute"), ("r2", "squared")])
def test_the_default_loss_suits_the_metric(metric, kind):
    data = communities(30).update({"y": torch.rand(30)})
    assert {settings.regression_loss for settings in candidates(data, metric)} == {kind}


def test_class_weights_are_scikit_learns():
    y, out = torch.tensor([0] * 16 + [1] * 3 + [2]), torch.randn(20, 4)
    weight = compute_class_weight("balanced", classes=y.unique().numpy(), y=y.numpy())
    weight, balanced = torch.tensor([*weight, 0]).float(), Settings(class_weight="balanced")
    assert_close(Classes(4).criterion(balanced, y)(out, y), F.cross_entropy(out, y, weight))
    several, flat = F.one_hot(y).float(), torch.zeros(20, 3, requires_grad=True)
    MultiLabel(3).criterion(balanced, several)(flat, several).backward()
    assert_close(flat.grad.sum(0), torch.zeros(3))  # Yes and no weigh the same.


def test_task_settles_what_whole_numbers_are():
    data = Data(y=torch.arange(200) % 40 + 18)
    labels = Labels.of(data, 200, task="regression")
    assert isinstance(labels.target, Numbers) and len(labels.train) == 120
    assert labels.known().isnan().sum() == 80
    assert Labels.of(data, 200, task="classification").target == Classes(58)


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        (torch.arange(200) % 40 + 18, None, "task='regression'"),
        (torch.arange(200) % 5 - 2, None, "task='regression'"),
        (torch.arange(400).view(200, 2), None, "task='regression'"),
        (torch.arange(200) / 7, "classification", "classes are integers"),
        (torch.arange(200) / 7, "regress", "task must be"),
        (1 / torch.arange(200), None, "node 0 has the label inf"),
        (torch.full((200,), 0.5), None, "y needs two different values"),
        (torch.rand(200, 2) * torch.tensor([1, NAN]), None, r"y\[:, 1\] needs two"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused(y, task, message):
    with pytest.raises(ValueError, match=message):
        Labels.of(Data(y=y), 200, task=task)


@pytest.mark.parametrize(
    ("train", "more", "changes"),
    [
        (train_nodes, {}, {"regression_loss": "huber"}),
        (train_nodes, {"task": "regression"}, {"class_weight": "sqrt"}),
        (train_links, {}, {"class_weight": "sqrt"}),
    ],
)
def test_a_loss_for_other_labels_is_refused(train, more, changes):
    with pytest.raises(ValueError, match="would be ignored"):
        train(communities(30), replace(SMALL, **changes), **more, execution=QUIET)
