"""The simple methods beside which a report shows a model of nodes."""

from collections import deque

import pytest
import torch
from sklearn.metrics import r2_score
from torch_geometric.data import Data
from torch_geometric.utils import add_self_loops, to_dense_adj

from pyg_sage.training import Settings, train_nodes
from pyg_sage.training.baselines import boosting, nodes
from pyg_sage.training.baselines.boosting import capped
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.problems import NodeProblem
from tests.graphs import communities
from tests.training.helpers import QUIET

SPREAD, MEANS = "label propagation", "boosting with neighbours' means"
LABELS = "boosting with neighbours' labels"

ROUNDS = {name: getattr(boosting, name) for name in ("_ROUNDS", "_MIN_ROUNDS")}


@pytest.fixture(autouse=True)
def full_boosting(monkeypatch):
    """Undoes `short_boosting`."""
    for name, value in ROUNDS.items():
        monkeypatch.setattr(boosting, name, value)
    monkeypatch.setattr(nodes, "_recent", deque())


def baselines(data, metric=None):
    problem = NodeProblem(data, compress(data), 0)
    return problem.baselines(problem.metrics(metric)[0], False)


def test_label_propagation_is_the_sum_of_the_normalised_powers():
    data = communities(90)
    data.y, data.edge_weight = data.y + torch.randn(90), data.edge_index.sum(0) / 90
    step = to_dense_adj(data.edge_index, edge_attr=data.edge_weight)[0]
    step = step / (step.sum(0) * step.sum(1)[:, None]).sqrt()
    scores = []
    for decay in 0.1, 0.5, 0.8, 0.95:
        reach = sum((decay * step).matrix_power(k) for k in range(1, 21))[:, data.train_mask]
        found = reach @ data.y[data.train_mask] / reach.sum(1)
        scores.append(
            [r2_score(data.y[m].numpy(), found[m].numpy()) for m in (data.val_mask, data.test_mask)]
        )
    assert list(baselines(data, "r2")[SPREAD].values()) == pytest.approx(max(scores), abs=1e-4)


@pytest.mark.parametrize("kind", ["classes", "labels", "numbers"])
def test_each_baseline_learns_each_kind_of_label(kind):
    data = communities(noise=1.0)
    several = torch.stack([data.y > 0, data.y < 2], 1).float()
    gaps = (several + 0.5).masked_fill(torch.rand(300, 2) < 0.2, torch.nan)
    data.y = {"classes": data.y, "labels": several, "numbers": gaps}[kind]
    found = baselines(data)
    assert list(found) == [SPREAD, MEANS, LABELS]
    assert min(scores["test"] for scores in found.values()) > 0.7


def test_no_label_reaches_its_own_node():
    """A loop that leaked would have the trees trust it, and miss the column that tells."""
    data = communities().update({"y": torch.randint(2, (300,))})
    data.x, data.edge_index = torch.randn(300, 1), torch.empty(2, 0, dtype=torch.long)
    data.x[:, 0] += 3 * data.y
    data.edge_index = add_self_loops(data.edge_index, num_nodes=300)[0]
    found = baselines(data)
    assert found[LABELS]["test"] > 0.8 and found[SPREAD]["test"] < 0.7


@pytest.mark.parametrize("width", [8, 100])
def test_no_held_out_label_reaches_the_trees_inputs(width, monkeypatch):
    inputs = []

    def record(columns, _, parts, *rest):
        inputs.append([columns, *(columns for columns, _ in parts.values())])
        return {}

    monkeypatch.setattr(nodes, "boosted_scores", record)
    data = communities().update({"x": torch.randn(300, width)})
    for y in data.y, torch.where(data.train_mask, data.y, torch.randint(3, (300,))):
        baselines(data.update({"y": y}))
    torch.testing.assert_close(inputs[:2], inputs[2:], equal_nan=True)


def test_boosting_sees_features_two_hops_away():
    """Each of 300 paths has its label at one end, and what tells it at the other."""
    y, start = torch.arange(300) % 2, torch.arange(300)
    x = torch.cat([torch.zeros(600), y + 0.1 * torch.randn(300)])[:, None]
    edges = torch.stack([torch.cat([start, start + 300]), torch.cat([start + 300, start + 600])])
    data = Data(x, edges, y=torch.cat([y, torch.full((600,), -1)]), num_classes=2)
    assert baselines(data)[MEANS]["test"] > 0.8


def test_boosting_corrects_a_neighbors_label_by_their_difference():
    """Both nodes of a pair have much in common, and differ in label as they do in features."""
    x = (1000 * torch.randn(600, 1)).repeat(2, 1) + torch.randn(1200, 1)
    y = (torch.randn(600).repeat(2) + x[:, 0] - x[:600, 0].repeat(2)).double()
    first = torch.arange(600)
    data = Data(x, torch.stack([first, first + 600]), y=y)
    data.train_idx = torch.cat([first, first[:400] + 600])
    data.val_idx, data.test_idx = (first[400:] + 600).split(100)
    assert baselines(data, "r2")[LABELS]["test"] > 0.5


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize("density", [0.03, 0.5])
def test_one_telling_column_among_hundreds_is_found(layout, density):
    x, y = (torch.rand(300, 200) < density).float(), torch.arange(300) % 2
    x[:, 77] = y
    data = Data(x=layout(x), y=y, edge_index=torch.randint(300, (2, 600)))
    assert baselines(data)[MEANS]["test"] > 0.95


def test_a_report_says_that_the_model_loses_and_runs_share_the_work():
    untrained = Settings(fanouts=(1,), hidden=2, epochs=1, lr=1e-9)
    report = train_nodes(communities(90), untrained, runs=2, execution=QUIET)
    assert f"The model loses to {SPREAD} on validation and test" in str(report)
    assert len(nodes._recent) == 1
    other = communities(90).update({"y": torch.randint(3, (90,))})
    assert baselines(other)[SPREAD]["valid"] < report.baselines[SPREAD]["valid"][0]


def test_a_target_that_the_sampled_rows_lack_gets_its_usual_value(monkeypatch):
    monkeypatch.setattr(nodes, "_MAX_ROWS", 60)
    data = communities(noise=0.1)
    train = data.train_mask.nonzero()[:, 0]
    data.y = torch.stack([data.y + 0.5, torch.full((300,), torch.nan)], 1)
    data.y[train[~torch.isin(train, capped(train, 60))][:2], 1] = torch.tensor([1.0, 2.0])
    assert baselines(data)[MEANS]["test"] > 0.7
