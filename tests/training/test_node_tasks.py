"""Calibration, several graphs, inductive training, own networks, callbacks and fine-tuning."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from sklearn.metrics import f1_score
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GraphSAGE

from pyg_sage.training import (
    Execution,
    Metric,
    Settings,
    load_model,
    save_model,
    train_links,
    train_nodes,
)
from pyg_sage.training.model.calibration import Calibration
from pyg_sage.training.model.graphs import compress
from tests.graphs import communities, same_weights
from tests.training.helpers import QUIET

SMALL = Settings((5, 5), 16, dropout=0.0, epochs=15, lr=0.03, scaling="robust")
ONCE = replace(SMALL, epochs=1)
LAST = Metric("constant", lambda logits, y: 0.0)


def train(data, settings=SMALL, **options):
    return train_nodes(data, settings, **{"execution": QUIET} | options)


def test_the_temperature_minimises_the_validation_log_loss():
    logits = torch.randn(2000, 4) * 2
    y, calibration = torch.multinomial(logits.softmax(1), 1)[:, 0], Calibration(4)
    calibration.fit(5 * logits, y, y, LAST, weighted=False)
    best = minimize_scalar(lambda t: float(F.cross_entropy(5 * t * logits, y)), (0.1, 1)).x
    assert float(calibration.scale) == pytest.approx(best, rel=0.01)
    assert not calibration.bias.any() and not calibration.offset.any()


@pytest.mark.parametrize("several", [False, True])
def test_rare_classes_get_true_probabilities_and_a_threshold(several):
    x = torch.randn(4000, 2)
    y = torch.rand(4000, 2) < (1.5 * x - 3.5).sigmoid()
    data = Data(
        x=x, y=y.float() if several else y[:, 0].long(), edge_index=torch.zeros(2, 1).long()
    )
    report = train(data, replace(SMALL, class_weight="balanced"), metric="macro_f1")
    model, test = report.model, report.parts[0][2]
    chance, found = model.predict(data), model.classify(data)
    chance = chance if several else chance[:, 1]
    assert float(chance.mean()) == pytest.approx(float(data.y.float().mean()), abs=0.015)
    assert (model.threshold < 0.4).all() and torch.equal(found.bool(), chance > model.threshold)
    assert report.test[0] == pytest.approx(f1_score(data.y[test], found[test], average="macro"))
    assert report.test[0] > f1_score(data.y[test], chance[test] > 0.5, average="macro")


def test_the_test_labels_do_not_reach_the_calibration():
    data = communities(60)
    other = data.clone().update({"y": data.y.where(~data.test_mask, 0)})
    assert_close(*(train(graph, ONCE).model.predict(data) for graph in (data, other)))


def whole_graphs(count):
    graphs = [communities(45, seed=seed) for seed in range(count)]
    return [Data(x=graph.x, y=graph.y, edge_index=graph.edge_index) for graph in graphs]


def test_several_graphs_are_split_as_wholes():
    graphs = whole_graphs(5)
    report = train(graphs)
    assert report.split.startswith("3 / 1 / 1 whole graphs")
    (tested,) = (report.parts[0][2] // 45).unique().tolist()
    right = report.model.classify(graphs[tested]) == graphs[tested].y
    assert right.double().mean() == report.test[0] > 0.6


def test_held_out_graphs_do_not_touch_the_weights():
    a, b, c, d = whole_graphs(4)
    d.x, d.y[:9] = d.x * 9, -1
    steps = replace(SMALL, epochs=3, consistency=1.0)
    first, second = (train({"train": [a, b], "valid": v}, steps, metric=LAST).model for v in (c, d))
    assert same_weights(first.net, second.net)
    assert same_weights(first.preprocessor, second.preprocessor)


def test_minus_one_is_a_number_in_several_graphs_too():
    graphs = [graph.update({"y": graph.y - 1}) for graph in whole_graphs(3)]
    assert [len(part) for part in train(graphs, ONCE, task="regression").parts[0]] == [45] * 3
    assert [len(part) for part in train(graphs, ONCE).parts[0]] == [30] * 3
    with pytest.raises(ValueError, match="has no graph"):
        train({"train": [], "test": graphs})


def test_graphs_with_masks_keep_them():
    graphs = [communities(45, seed=seed) for seed in range(3)]
    test = train(graphs, ONCE).parts[0][2]
    assert test.tolist() == torch.cat([g.test_mask for g in graphs]).nonzero()[:, 0].tolist()
    for graph in graphs:
        graph.test_mask = graph.test_mask.nonzero()[:, 0]
    with pytest.raises(ValueError, match="test_mask must be a boolean mask"):
        train(graphs, ONCE)


def test_each_of_several_graphs_is_served_as_it_was_scored():
    graphs = [communities(60, seed=seed) for seed in range(2)]
    for graph in graphs:
        graph.x = torch.randn(60, 2)  # On one graph, this would bring per-node state.
    report = train(graphs, {"epochs": 1})
    right = torch.cat([(report.model.classify(g) == g.y)[g.test_mask] for g in graphs])
    assert not report.settings.has_state and right.double().mean() == report.test[0]
    with pytest.raises(ValueError, match="graph 0 is an opened store"):
        train([compress(graph) for graph in graphs])


def changed_at(data, nodes):
    other = data.clone()
    other.x[nodes] = 7.0
    other.edge_index = data.edge_index[:, ~nodes[data.edge_index].any(0)]
    return other


def test_inductive_training_sees_no_held_out_node():
    data, steps = communities(), replace(SMALL, epochs=3, consistency=1.0)
    data.y[data.test_mask.nonzero()[:5]] = -1
    other = changed_at(data, ~data.train_mask)
    for inductive in True, False:
        a, b = (train(g, steps, inductive=inductive, metric=LAST).model for g in (data, other))
        assert same_weights(a.net, b.net) == inductive
        assert same_weights(a.preprocessor, b.preprocessor) == inductive
    report = train(data, inductive=True)
    assert same_weights(report.model, train(changed_at(data, data.test_mask), inductive=True).model)
    right = report.model.classify(data) == data.y
    assert right[report.parts[0][2]].double().mean() == report.test[0] > 0.9
    with pytest.raises(ValueError, match="positions is per-node state"):
        train(data, replace(ONCE, positions=4), inductive=True)


def test_a_validation_node_without_a_label_is_held_out_too():
    data = communities(90)
    gaps = data.val_mask & (data.y == 0)
    data.y = (data.y + 0.5).masked_fill(gaps, torch.nan)
    a, b = (train(g, ONCE, inductive=True).model for g in (data, changed_at(data, gaps)))
    assert same_weights(a, b)


@pytest.mark.parametrize("kind", [GAT, GCN])
def test_a_users_network_is_trained_scored_and_saved(kind, tmp_path):
    def network(in_channels, out_channels):
        return kind(in_channels, 16, 2, out_channels)

    data = communities()
    report = train(
        data, {"epochs": 20, "lr": 0.03, "eval_every": 10, "scaling": "none"}, network=network
    )
    save_model(report.model, tmp_path)
    model = load_model(tmp_path, network=network)
    found = model.net.module(data.x, data.edge_index).argmax(1)
    assert torch.equal(model.classify(data, nodes=[3, 8]), found[[3, 8]])
    assert (model.classify(data) == data.y)[data.test_mask].double().mean() == report.test[0] > 0.9
    with pytest.raises(ValueError, match="trained with a network="):
        load_model(tmp_path)
    with pytest.raises(ValueError, match="hidden would be ignored"):
        train(data, SMALL, network=network)


def test_a_network_that_drops_weights_is_refused():
    data = communities(30)
    data.edge_weight = torch.ones(data.num_edges)
    with pytest.raises(ValueError, match="takes no edge_weight"):
        train(data, Settings(epochs=1), network=lambda i, o: GAT(i, 8, 2, o))


SHARED = GCN(8, 4, 2, 3)


@pytest.mark.parametrize(
    ("network", "changes", "message"),
    [
        (lambda i, o: SHARED, {}, "a new module at each call"),
        (lambda i, o: GCN(i, 4, 2, o, cached=True), {}, "cached=True"),
        (torch.nn.Linear, {}, r"must take \(x, edge_index\)"),
        (lambda i, o: GAT(i, 4, 2, o), {"degree_norm": True}, "degree_norm weighs the edges"),
        (lambda i, o: GAT(i, 4, 2, o), {"dropout": Settings.dropout}, "dropout would be ignored"),
    ],
)
def test_a_network_that_would_go_wrong_is_refused(network, changes, message):
    with pytest.raises(ValueError, match=message):
        train(communities(30), {"epochs": 1} | changes, network=network)


def test_a_deep_lazy_network_is_averaged_and_fine_tuned():
    def network(_, out_channels):
        return GraphSAGE(-1, 8, 3, out_channels)

    data = communities(60)
    old = train(data, Settings(epochs=2, averaging=0.5), network=network).model
    assert old.settings.fanouts == (15, 10, 5)
    new = train(data, Settings(epochs=1, lr=1e-9), network=network, init=old).model
    assert_close(new.net.state_dict(), old.net.state_dict())
    with pytest.raises(ValueError, match="other layers"):
        train(data, Settings(epochs=1), network=lambda i, o: GCN(i, 8, 3, o), init=old)


def test_changes_drop_the_candidates_that_cannot_take_them():
    data = communities(90)
    data.train_mask &= torch.arange(90) < 25  # So few labels bring a candidate that draws.
    assert train(data, {"epochs": 1, "aggr": "max"}).settings.aggr == "max"
    bare = train(data, {"epochs": 1, "use_features": False, "positions": 4}).model
    assert bare.shape.num_features == 0
    with pytest.raises(ValueError, match="aggr must be"):
        train(data, {"aggr": "median"})


def test_a_callback_sees_each_epoch_and_can_stop_the_run():
    seen, steps = [], replace(SMALL, eval_every=2, averaging=0.5, norm="batch")

    def callback(now):
        seen.append((now.run, now.epoch, now.valid is not None))
        now.model.predict(communities(60))
        return now.epoch == 3 or len(seen)  # A count is no request to stop.

    stopped = train(communities(60), steps, execution=replace(QUIET, on_epoch=callback))
    assert seen == [("run 0", 1, False), ("run 0", 2, True), ("run 0", 3, False)]
    assert same_weights(stopped.model, train(communities(60), replace(steps, epochs=3)).model)
    with pytest.raises(ValueError, match="on_epoch must be a function"):
        train(communities(60), execution=Execution(on_epoch=3))


@pytest.mark.parametrize("state", [{}, {"positions": 4, "id_embeddings": True}])
def test_fine_tuning_starts_from_the_model_and_leaves_it_alone(state):
    data, still = communities(), Settings(epochs=1, lr=1e-9)
    old = train(data, replace(SMALL, **state)).model
    before = {name: value.clone() for name, value in old.state_dict().items()}
    data.x += 1  # The scaling must stay the old one.
    assert_close(train(data, still, init=old).model.predict(data).argmax(1), old.classify(data))
    data.y = data.y.double() * 1.5
    new = train(data, still, init=old).model
    assert_close(new.embed(data), old.embed(data), atol=1e-5, rtol=0)
    assert train(data, {"epochs": 40, "lr": 0.03}, init=old, metric="r2").test[0] > 0.7
    assert_close(old.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(ValueError, match="init was built with hidden=16"):
        train(data, Settings(hidden=32), init=old)
    with pytest.raises(ValueError, match="init was built with hidden=16"):
        train(data, {"hidden": Settings.hidden}, init=old)


def test_fine_tuning_replaces_the_head_for_another_task_of_its_width():
    data = communities(60)
    old = train(data, ONCE).model
    data.y = torch.rand(60, 3)
    new = train(data, Settings(epochs=1, lr=1e-9), init=old).model
    assert (new.net.head.weight - old.net.head.weight).abs().max() > 0.01


def test_embeddings_of_links_are_fine_tuned_on_labels():
    data = communities()
    old = train_links(data, replace(SMALL, epochs=2), execution=QUIET).model
    still = train(data, Settings(epochs=1, lr=1e-9), init=old).model
    assert_close(still.embed(data), old.embed(data), atol=1e-5, rtol=0)
    assert train(data, {"epochs": 30}, init=old).test[0] > 0.9


def test_a_model_with_labels_as_inputs_is_fine_tuned_on_links():
    data = communities(90)
    old = train(data, replace(ONCE, label_inputs=True, state_dropout=0.1)).model
    for settings in {"epochs": 1, "lr": 1e-9}, Settings(epochs=1, lr=1e-9):
        new = train_links(data, settings, init=old, execution=QUIET).model
        assert_close(new.net.convs[0].Q.weight, old.net.convs[0].Q.weight[:, :8])


def test_labels_as_inputs_may_change_their_classes():
    data = communities()
    old = train(data, replace(ONCE, label_inputs=True)).model
    data.y = data.y % 2
    new = train(data, Settings(epochs=1, lr=1e-9), init=old).model
    assert_close(new.net.convs[0].Q.weight[:, :8], old.net.convs[0].Q.weight[:, :8])
    assert new.predict(data).shape == (300, 2)


def test_state_is_not_handed_to_another_graphs_nodes():
    old = train(communities(), replace(ONCE, id_embeddings=True)).model
    with pytest.raises(ValueError, match="init_ids='same'"):
        train(communities(seed=1), Settings(epochs=1), init=old)
    with pytest.raises(ValueError, match="init_ids would be ignored"):
        train(communities(), init=train(communities(30), ONCE).model, init_ids="same")


def test_a_model_that_serves_other_graphs_is_fine_tuned_on_them():
    old = train(communities(60), replace(ONCE, positions=4, state_dropout=0.1)).model
    with pytest.warns(UserWarning, match="taken as new"):
        new = train(communities(60, seed=1), Settings(epochs=1), init=old).model
    assert not new.preprocessor.positions.any()
