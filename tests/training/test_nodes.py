from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.datasets import open_store, write_store
from pyg_sage.training import Execution, Metric, Settings, train_nodes
from pyg_sage.training.tasks.labels import Labels
from tests.graphs import communities, same_weights
from tests.training.helpers import task_for

SMALL = Settings(fanouts=(5, 5), hidden=16, epochs=12, batch_size=64, lr=0.03, dropout=0.1)
EVERYTHING = replace(
    SMALL, consistency=0.5, smoothing=2, averaging=0.8, label_inputs=True, norm="batch"
)


def train(data, settings=SMALL, **options):
    return train_nodes(data, settings, execution=Execution("cpu", progress=False), **options)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"head": False, "self_loops": True, "scaling": "rows"},
        {"aggr": "sum", "scaling": "columns", "schedule": "cosine"},
        {"precision": "bf16", "norm": "layer", "residual": True},
        {"diffusion": 4, "fanouts": (8,), "edge_weight": "draw", "aggr": "sum", "normalize": False},
        vars(EVERYTHING),
    ],
)
def test_it_learns_from_the_graph_and_reports_the_kept_model(changes):
    data = communities()
    report = train(data, replace(SMALL, **changes))
    record = report.records[0]
    right = report.model.predict(data).argmax(1) == data.y
    assert report.test[0] > 0.85  # The features alone allow about 0.63.
    assert report.test[0] == pytest.approx(float(right[data.test_mask].float().mean()), abs=0.02)
    assert report.valid[0] == max(point["valid"] for point in record.history)
    assert report.valid[0] == record.history[record.best_epoch - 1]["valid"]


@pytest.mark.parametrize("native", [False, True])
def test_bf16_needs_the_processors_instructions_and_says_so(native, monkeypatch):
    monkeypatch.setattr("pyg_sage.training.engine.precision.has_bf16", lambda: native)
    short = replace(SMALL, epochs=2)
    exact, report = (train(communities(), replace(short, precision=p)) for p in ("float32", "bf16"))
    assert same_weights(exact.model, report.model) != native
    assert ("no bf16 instructions" in str(report)) != native


def test_runs_repeat_differ_by_seed_and_leave_the_callers_state_alone():
    data, state = communities(), torch.get_rng_state()
    before = data.clone()
    two, again = train(data, EVERYTHING, runs=2), train(data, EVERYTHING, first_seed=1)
    assert same_weights(two.models[1], again.model)
    assert not same_weights(*two.models)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(data.to_dict(), before.to_dict())
    assert two.to_dict()["test_std"] == pytest.approx(float(torch.tensor(two.test).std()), abs=1e-6)


def test_held_out_labels_never_enter_training():
    data, settings = communities(), replace(EVERYTHING, epochs=4)
    other = data.clone()
    other.y[~data.train_mask] = (other.y[~data.train_mask] + 1) % 3
    last_epoch = Metric("constant", lambda logits, y: 0.0)
    first, second = (train(graph, settings, metric=last_epoch).model for graph in (data, other))
    assert same_weights(first.net, second.net)  # Validation calibrates the rest.
    unaided = train(data, replace(settings, consistency=0.0), metric=last_epoch).model
    assert not same_weights(first.net, unaided.net)  # So the pseudo-labels were in play.


def test_early_stopping():
    record = train(communities(), replace(SMALL, epochs=500, patience=3)).records[0]
    scores = [point["valid"] for point in record.history]
    assert record.epochs == scores.index(max(scores)) + 1 + 3


def test_validation_chooses_among_several_settings():
    report = train(communities(), [replace(SMALL, lr=1e-9), SMALL], runs=2)
    assert [model.settings for model in report.models] == [SMALL, SMALL]


def test_several_labels_a_node():
    data = communities()
    data.y = torch.stack([data.y == 0, data.y != 1], 1)
    report = train(data)
    assert report.metric == "micro_f1" and report.test[0] > 0.85
    assert ((report.model.predict(data) > 0.5) == data.y).float().mean() > 0.85


def test_without_masks_the_labelled_nodes_are_split():
    data = communities()
    data = Data(x=data.x, edge_index=data.edge_index, y=data.y.masked_fill(data.test_mask, -1))
    labels = Labels.of(data, 300)
    assert [len(part) for part in (labels.train, labels.valid, labels.test)] == [144, 48, 48]
    assert train(data).test[0] > 0.8


def test_a_store_trains_as_its_graph_does(tmp_path):
    data = communities()
    data.x = data.x.half().float()
    write_store(data, tmp_path / "store", half=True)
    assert same_weights(train(open_store(tmp_path / "store")).model, train(data).model)


@pytest.mark.parametrize("sparse", [False, True])
def test_no_copy_of_a_seed_carries_its_own_label(sparse):
    data = communities()
    data.x = torch.eye(300) if sparse else data.x
    task = task_for(data, replace(SMALL, label_inputs=True))
    seeds = torch.tensor([0, 1, 0, 2])
    batch = task.loader(torch.cat([seeds, seeds]))
    batch.num_labelled = 4
    task.forward(task.model.net, batch)
    assert (batch.x.layout == torch.sparse_csr) == sparse
    visible = data.train_mask[batch.n_id] & ~torch.isin(batch.n_id, seeds)
    expected = torch.eye(3)[data.y[batch.n_id]] * visible[:, None]
    assert visible.any()
    assert_close(batch.x.to_dense(), torch.cat([data.x[batch.n_id], expected], 1))


@pytest.mark.parametrize(
    "changes",
    [
        {"edge_weight": "draw"},
        {"aggr": "sum"},
        {"edge_weight": "draw", "aggr": "sum"},
        {"fanouts": (-1,)},
    ],
)
def test_training_and_inference_agree_on_weights(changes):
    """With a linear layer, the mean over sampled batches is exact inference."""
    data = communities(30)
    data.edge_weight = torch.rand(data.num_edges) ** 3 + 0.02
    task = task_for(data, replace(SMALL, **{"fanouts": (3,), "act": "none"} | changes))
    net = task.model.net.eval()
    net.convs[0].normalize = False
    samples = task.forward(net, task.sample(torch.arange(30).repeat(3000), 1)).view(3000, 30, -1)
    error = samples.mean(0) - net.inference(data, data.edge_weight)
    assert (error.abs() <= 5 * samples.std(0) / 3000**0.5 + 1e-4).all()


def spoil(key, index, value):
    def change(data):
        data[key][index] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil("x", (17, 2), torch.nan), "node 17 has a NaN"),
        (spoil("x", (18, 2), -torch.inf), "node 18 has a NaN or infinite"),
        (lambda d: d.update({"x": (d.x / (d.y != 2)[:, None]).to_sparse()}), "node 2 has a NaN"),
        (spoil("y", 4, -1), "node 4 has the label -1"),
        (spoil("y", 13, 10**9), "node 13 has the label 1000000000"),
        (lambda d: d.update({"num_classes": 2}), "node 2 has the label 2"),
        (lambda d: d.update({"y": d.y + 0.5, "num_classes": 3}), "integers"),
        (spoil("y", slice(None), 1), "every training node has class 1"),
        (spoil("train_mask", slice(None), False), "training set is empty"),
        (spoil("test_mask", 0, True), "node 0 is in more than one"),
        (spoil("edge_index", (0, 0), 300), "node id 300"),
        (lambda d: d.update({"edge_weight": torch.full((d.num_edges,), torch.nan)}), "edge 0"),
        (lambda d: d.update({"train_mask": d.train_mask[:, None]}), "one split's column"),
        (lambda d: d.pop("y"), "no y"),
    ],
)
def test_bad_data_is_named_before_training(change, message):
    data = communities()
    change(data)
    with pytest.raises(ValueError, match=message):
        train(data)


@pytest.mark.parametrize(
    "changes",
    [
        {"fanouts": ()},
        {"lr": 0},
        {"dropout": 1},
        {"aggr": "avg"},
        {"epochs": 2.5},
        {"hidden": True},
        {"positions": True},
        {"consistency": True},
        {"fanouts": (True,)},
    ],
)
def test_bad_settings_are_named(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        Settings(**changes)


def test_small_integer_labels_and_unlabelled_test_nodes():
    data = communities()
    data.y = data.y.masked_fill(torch.arange(300) == 12, -1).to(torch.int8)
    assert data.test_mask[12] and len(Labels.of(data, 300).test) == 59


def test_batch_norm_on_a_lone_seed():
    data = communities(30)
    data.edge_index = data.edge_index[:, :0]
    model = train(data, replace(SMALL, norm="batch", batch_size=1, epochs=1)).model
    assert model.predict(data).isfinite().all()


def test_a_weighted_model_asks_for_weights():
    data = communities(30).update({"edge_weight": torch.ones(communities(30).num_edges)})
    with pytest.raises(ValueError, match="no edge_weight"):
        train(data, replace(SMALL, epochs=1)).model.predict(communities(30))
