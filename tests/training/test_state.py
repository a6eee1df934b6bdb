"""Positions and labels as inputs, on the training graph and on others."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import subgraph, to_dense_adj

from pyg_sage.training import Settings, load_model, save_model, train_nodes
from pyg_sage.training.model.graphs import compress
from tests.graphs import communities
from tests.training.helpers import QUIET, task_for

SMALL = Settings(fanouts=(10,), hidden=16, epochs=15, batch_size=64, lr=0.03, dropout=0.0)


def accuracy(found, y):
    return (found.argmax(1) == y).float().mean()


@pytest.mark.parametrize("kind", ["labels", "number", "numbers"])
def test_every_kind_of_label_serves_as_an_input(kind, tmp_path):
    data = communities()
    several = torch.stack([data.y > 0, data.y < 2], 1).float()
    gaps = (several + 0.5).masked_fill(torch.rand(300, 2) < 0.2, torch.nan)
    data.y = {"labels": several, "number": data.y + 0.5, "numbers": gaps}[kind]
    settings = replace(SMALL, label_inputs=True, use_features=False)
    report = train_nodes(data, settings, execution=QUIET)
    score = report.best.test["micro_f1" if kind == "labels" else "r2"]
    assert score > (0.95 if kind == "labels" else 0.6)
    save_model(report.model, tmp_path / "m")
    bare = Data(edge_index=data.edge_index, num_nodes=300)
    assert_close(load_model(tmp_path / "m").predict(bare), report.model.predict(data))
    task = task_for(data, settings)
    assert not task.data.x[~data.train_mask].any()


def test_new_nodes_lie_amid_their_known_neighbours():
    data = communities()
    known = Data(edge_index=subgraph(torch.arange(240), data.edge_index)[0], y=data.y[:240])
    known.num_nodes = 240
    model = train_nodes(known, replace(SMALL, positions=16), execution=QUIET).model
    chain = torch.tensor([[299, 300], [300, 301]])
    grown = Data(edge_index=torch.cat([data.edge_index, chain], 1), num_nodes=303)
    assert accuracy(model.predict(grown, ids="same")[240:300], data.y[240:]) > 0.9
    graph, preprocessor = compress(grown), model.preprocessor
    (found,) = preprocessor.state(graph, preprocessor.rows(graph, "same"))
    linked = to_dense_adj(data.edge_index)[0, 240:, :240]
    assert_close(found[:240], preprocessor.positions)
    assert_close(found[240:300, :-1], F.normalize(linked @ preprocessor.positions)[:, :-1])
    assert F.cosine_similarity(found[301], found[299], 0) > 0.95 and not found[302].any()


def test_a_model_with_state_serves_an_unrelated_graph_from_features():
    data, other = communities(), communities(seed=1)
    both = replace(SMALL, positions=8, label_inputs=True, state_dropout=0.2)
    plain, model = (train_nodes(data, s, execution=QUIET).model for s in (SMALL, both))
    order = torch.randperm(300)
    shuffled = Data(x=other.x[order], edge_index=order.argsort()[other.edge_index])
    with pytest.warns(UserWarning, match="only features are used"):
        found, again = model.predict(other), model.predict(shuffled)
    assert_close(again, found[order])  # The ids bring nothing with them.
    assert accuracy(found, other.y) > accuracy(plain.predict(other), other.y) - 0.05
    with pytest.raises(ValueError, match="this graph is another"):
        task_for(data, replace(both, state_dropout=0.0)).model.predict(other)


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
def test_a_step_hides_some_positions_or_else_all_state(layout):
    settings = replace(SMALL, positions=4, label_inputs=True, state_dropout=0.25)
    preprocessor, steps = task_for(communities(30), settings).model.preprocessor, []
    for _ in range(200):
        x = layout(torch.ones(30, 9))
        preprocessor.hide(x, torch.arange(30), torch.tensor([3]))
        steps.append(x.to_dense())
    own, positions, labels = torch.stack(steps).split([2, 4, 3], 2)
    some = labels.any(2).any(1)
    assert own.all() and not labels[:, 3].any() and labels[some][:, 4:].all()
    assert not positions[~some].any()
    assert_close(some.float().mean(), torch.tensor(0.75), atol=0.08, rtol=0)
    assert_close(positions[some].mean(), torch.tensor(0.75), atol=0.02, rtol=0)


@pytest.mark.parametrize("scaling", ["rows", "columns", "robust", "mixed"])
def test_a_gradient_passes_through_the_scaling(scaling):
    data = communities(60)
    data.x = torch.cat([data.x[:, :2] ** 5, torch.eye(200)[:60]], 1)
    preprocessor = task_for(data, replace(SMALL, scaling=scaling)).model.preprocessor
    x, step = data.x.clone().requires_grad_(), 0.002 * data.x * torch.randn(60, 202)
    out, weights = preprocessor.features(x, []), torch.randn(60, 202)
    (out * weights).sum().backward()
    low, same, high = (preprocessor.features(data.x + k * step, []).to_dense() for k in (-1, 0, 1))
    assert_close(out, same)
    assert_close((x.grad * step).sum(), ((high - low) * weights).sum() / 2, rtol=0.02, atol=1e-4)


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
def test_labels_do_not_follow_edges_that_merely_coincide(layout, tmp_path):
    data = communities()
    save_model(task_for(data, replace(SMALL, label_inputs=True, state_dropout=0.1)).model, tmp_path)
    model, other = load_model(tmp_path), Data(layout(data.x.flip(0)), data.edge_index)
    with pytest.warns(UserWarning, match="only features are used"):
        assert_close(model.predict(other), model.predict(other, ids=torch.full((300,), -1)))
    data.x[:100] += 1
    updated = Data(layout(data.x.half().float()), data.edge_index)
    assert_close(model.predict(updated), model.predict(updated, ids="same"))
