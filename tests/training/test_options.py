"""Each setting does what it says, or is refused."""

import inspect
import math
from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj, to_undirected

from pyg_sage.datasets import LinkData, Pairs, split_edges
from pyg_sage.nn.decoders import Decoder
from pyg_sage.training import (
    Execution,
    Metric,
    Settings,
    load_model,
    save_model,
    train_links,
    train_nodes,
)
from pyg_sage.training.model import networks
from pyg_sage.training.tasks.nodes import NodeTask
from tests.graphs import communities, same_weights
from tests.training.helpers import QUIET, task_for

TINY = Settings(fanouts=(3, 3), hidden=8, epochs=2, eval_every=2, batch_size=16)
BASES = {"nodes": replace(TINY, consistency=1.0), "links": replace(TINY, epochs=1, negatives=4)}
BASES["recommender"] = replace(
    BASES["links"], loss="multinomial", id_embeddings=True, project=False
)
BASES["views"] = replace(TINY, loss="cca")
BASES["state"] = replace(TINY, positions=4)
BASES["ids"] = replace(TINY, id_embeddings=True)
CHANGES = {
    "nodes": {
        "fanouts": (3, 2),
        "hidden": 6,
        "aggr": "max",
        "act": "gelu",
        "q_act": "relu",
        "last_act": False,
        "normalize": False,
        "norm": "layer",
        "residual": True,
        "head": False,
        "dropout": 0.1,
        "input_dropout": 0.3,
        "root_scale": 0.5,
        "reverse_edges": True,
        "self_loops": True,
        "diffusion": 2,
        "edge_weight": "ignore",
        "scaling": "rows",
        "positions": 4,
        "label_inputs": True,
        "epochs": 3,
        "eval_every": 1,
        "batch_size": 8,
        "max_steps": 1,
        "lr": 0.02,
        "schedule": "cosine",
        "weight_decay": 0.1,
        "averaging": 0.5,
        "precision": "bf16",
        "consistency": 0.5,
        "unlabelled_batch": 5,
        "sharpening": 0.2,
        "confidence": 0.9,
        "smoothing": 2,
    },
    "state": {"state_dropout": 0.5, "use_features": False},
    "links": {
        "loss": "bce",
        "temperature": 0.5,
        "negatives": 3,
        "shared_negatives": False,
        "degree_power": 0.0,
        "walk_length": 2,
        "exclude": "none",
        "decoder": "mlp",
    },
    "recommender": {
        "loss": "softmax",
        "popularity": True,
        "user_power": 0.5,
        "id_embeddings": False,
        "input_dropout": 0.5,
        "project": True,
        "root_scale": 0.5,
        "degree_norm": True,
        "message_passing": False,
        "temperature": 0.5,
        "negatives": 9,
        "degree_power": 0.0,
        "exclude": "none",
        "weight_decay": 0.5,
    },
    "views": {"edge_dropout": 0.5, "decorrelation": 1.0},
    "ids": {"id_dropout": 0.5, "feature_scale": 0.1, "averaging": 0.5},
}
TRAIN = dict.fromkeys(BASES, train_links) | dict.fromkeys(["nodes", "ids", "state"], train_nodes)


def weighted_and_directed():
    data, generator = communities(60), torch.Generator().manual_seed(0)
    data.edge_index = data.edge_index[:, torch.rand(data.num_edges, generator=generator) < 0.5]
    data.edge_weight = torch.rand(data.num_edges, generator=generator) + 0.1
    return data


@cache
def course(task, settings):
    """The losses and scores of a run."""
    return TRAIN[task](weighted_and_directed(), settings, execution=QUIET).best.history


def test_every_setting_is_tried():
    # See test_early_stopping, test_targets.py, test_typed_nodes.py and test_typed_links.py.
    tried = {"patience", "regression_loss", "class_weight", "recency", "history_dropout"}
    tried = tried.union(["other_relations", "partitions"], *CHANGES.values())
    assert tried == {field.name for field in fields(Settings)}


@pytest.mark.parametrize(("task", "name"), [(t, name) for t in CHANGES for name in CHANGES[t]])
def test_each_setting_changes_the_run(task, name, monkeypatch):
    for module in "kernels.cpu.matmul", "training.engine.precision":  # torch emulates bf16.
        monkeypatch.setattr(f"pyg_sage.{module}.has_bf16", lambda: True)
    base = BASES[task]
    assert course(task, base) == course.__wrapped__(task, base)
    assert course(task, replace(base, **{name: CHANGES[task][name]})) != course(task, base)


@pytest.mark.parametrize(
    ("task", "name"),
    [("nodes", name) for name in CHANGES["links"]]
    + [("links", name) for name in ("consistency", "smoothing", "confidence", "label_inputs")],
)
def test_another_tasks_setting_is_refused(task, name):
    value = (CHANGES["nodes"] | CHANGES["links"])[name]
    with pytest.raises(ValueError, match=name):
        TRAIN[task](communities(30), [TINY, replace(TINY, **{name: value})], execution=QUIET)


@pytest.mark.parametrize(
    "changes",
    [
        {"smoothing": 2},
        {"consistency": 1.0, "epochs": 1},
        {"residual": True, "fanouts": (3,)},
        {"norm": "layer", "fanouts": (3,), "head": False},
    ],
)
def test_a_setting_that_others_switch_off_is_named(changes):
    report = train_nodes(communities(30), replace(TINY, **changes), execution=QUIET)
    assert f"{next(iter(changes))} has no effect" in str(report)


def test_drawing_by_weight_needs_weights():
    with pytest.raises(ValueError, match=r"needs data\.edge_weight"):
        train_nodes(communities(30), replace(TINY, edge_weight="draw"), execution=QUIET)


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
@pytest.mark.parametrize("averaging", [0.0, 0.6])
def test_the_loop_is_adam_with_its_schedule_and_an_ema(schedule, averaging):
    data, steps = communities(60), 25
    settings = Settings(fanouts=(-1, -1), hidden=8, dropout=0.0, act="elu", weight_decay=0.01)
    settings = replace(
        settings, epochs=steps, eval_every=steps, schedule=schedule, averaging=averaging
    )
    torch.manual_seed(0)
    net = task_for(data, settings).model.net
    mean = [p.detach().clone() for p in net.parameters()]
    optimizer = torch.optim.Adam(net.parameters(), 0.01, weight_decay=0.01)
    for step in range(1, steps + 1):
        done = (step - 0.5) / steps
        if schedule == "cosine":
            optimizer.param_groups[0]["lr"] = 0.01 * min(
                20 * done, math.cos(math.pi * done / 2) ** 2
            )
        optimizer.zero_grad()
        out = net(data.x, data.edge_index)
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        decay = min(averaging, step / (step + 9))
        mean = [decay * m + (1 - decay) * p for m, p in zip(mean, net.parameters(), strict=True)]
    trained = train_nodes(data, settings, execution=QUIET).model.net
    assert_close(list(trained.parameters()), mean, atol=1e-4, rtol=0)


def test_the_averaged_network_has_the_trained_ones_batch_statistics():
    settings = replace(TINY, norm="batch")
    plain, averaged = (
        train_nodes(communities(60), replace(settings, averaging=decay), execution=QUIET).model.net
        for decay in (0.0, 0.9)
    )
    assert list(plain.buffers()) and not same_weights(plain, averaged)
    assert_close(list(averaged.buffers()), list(plain.buffers()))


def test_each_epoch_has_its_own_order_and_its_own_noise(monkeypatch):
    orders, noise, batches = [], [], NodeTask.batches

    def noted(task, order):
        noise.append(float(torch.rand(())))
        epoch = list(batches(task, order))
        orders.append(torch.cat([batch.n_id[: batch.batch_size] for batch in epoch]).tolist())
        return iter(epoch)

    monkeypatch.setattr(NodeTask, "batches", noted)
    data = communities(60)
    train_nodes(data, TINY, execution=QUIET)
    assert sorted(orders[0]) == sorted(orders[1]) == data.train_mask.nonzero()[:, 0].tolist()
    assert orders[0] != orders[1] and noise[0] != noise[1]


def test_the_first_fanout_is_the_seeds():
    batch = task_for(communities(90), replace(TINY, fanouts=(2, 1))).sample(torch.tensor([0]), 1)
    assert list(batch.num_sampled_edges) == [2, 2]


def test_root_scale_shrinks_the_weights_of_a_nodes_own_features():
    data = communities(30)
    net = task_for(data, replace(TINY, fanouts=(-1,), root_scale=0.0)).model.net.eval()
    changed = data.x.index_fill(0, torch.tensor([0]), 9.0)
    moved = (net(changed, data.edge_index) != net(data.x, data.edge_index)).any(1)
    assert torch.equal(moved, to_dense_adj(data.edge_index)[0, 0].bool())


def test_scaling_by_columns_gives_standard_scores_however_far_they_lie():
    data = communities(60)
    data.x[0, 0] = 1000
    x = task_for(data, replace(TINY, scaling="columns")).data.x
    assert_close(x, (data.x - data.x.mean(0)) / data.x.std(0, correction=0))


def test_positions_lie_close_together_within_a_community():
    data = communities(150)
    place = task_for(data, replace(TINY, positions=4)).model.preprocessor.positions
    nearest = torch.cdist(place, place).fill_diagonal_(torch.inf).argmin(1)
    assert (data.y[nearest] == data.y).float().mean() > 0.95


@pytest.mark.parametrize(("epoch", "weight"), [(1, 0.3), (5, 1.5), (10, 3), (39, 3)])
def test_the_consistency_loss_comes_in_over_a_quarter_of_the_epochs(epoch, weight):
    data = communities(30)
    task = task_for(data, replace(TINY, consistency=3.0, epochs=40, batch_size=64))
    task.epoch, task.state["pseudo_labels"] = epoch, torch.randn(30, 3).softmax(1)
    (batch,) = task.batches(torch.Generator())
    seeds, out = batch.n_id[:30], torch.randn(30, 3)
    labelled = data.train_mask[seeds]
    supervised = F.cross_entropy(out[labelled], data.y[seeds[labelled]])
    consistency = F.cross_entropy(out[~labelled], task.state["pseudo_labels"][seeds[~labelled]])
    assert_close(task.loss(batch, out, None), supervised + weight * consistency)


def link_task(edge_index, **changes):
    """On exactly these edges: the held-out pairs are among three further nodes."""
    n = int(edge_index.max()) + 4
    held_out = Pairs(torch.tensor([[n - 1], [n - 2]]), torch.tensor([[n - 1], [n - 3]]))
    links = LinkData(Data(x=torch.eye(n), edge_index=edge_index), held_out, held_out)
    return task_for(links, replace(TINY, **changes), links=True)


def ring(size):
    return to_undirected(torch.stack([torch.arange(size), torch.arange(size).roll(1)]))


@pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
def test_negatives_are_drawn_by_degree_to_its_power(power):
    star = to_undirected(torch.stack([torch.full((16,), 40), torch.arange(41, 57)]))
    edges = torch.cat([ring(40), star], 1)
    batch = link_task(edges, degree_power=power, negatives=20_000).sample(torch.tensor([0]), 1)
    found = batch.n_id[batch.dst_neg_index].flatten().bincount(minlength=60) / 20_000
    assert_close(
        found, F.normalize(edges[1].bincount(minlength=60) ** power, 1, 0), atol=0.01, rtol=0
    )


@pytest.mark.parametrize("loss", ["softmax", "bce"])
def test_the_link_loss_is_the_named_one_over_the_negatives_that_are_no_neighbours(loss):
    task = link_task(ring(8), loss=loss, negatives=30, temperature=0.5)
    batch, linked = task.sample(torch.tensor([0]), 1), to_dense_adj(ring(8), max_num_nodes=11)[0]
    out = torch.randn(batch.num_nodes, 4)
    (src,), negatives = batch.src_index, batch.dst_neg_index.flatten()
    false = (linked + torch.eye(11))[batch.n_id[src], batch.n_id[negatives]].bool()
    pos, neg = (out[rows] @ out[src] / 0.5 for rows in (batch.dst_pos_index, negatives[~false]))
    expected = {
        "softmax": -torch.cat([pos, neg]).log_softmax(0)[0],
        "bce": (F.softplus(-pos).mean() + F.softplus(neg).mean()) / 2,
    }
    assert false.any()
    assert_close(task.loss(batch, out, task.model.decoder), expected[loss])


@pytest.mark.parametrize(
    ("exclude", "visible"), [("reverse", [0, 0]), ("self", [0, 1]), ("none", [1, 1])]
)
def test_exclude_hides_a_positive_and_its_reverse_as_it_says(exclude, visible):
    batch = link_task(ring(8), exclude=exclude, negatives=1).sample(torch.tensor([0]), 1)
    a, b = int(batch.src_index), int(batch.dst_pos_index)
    assert [batch.edge_index.T.tolist().count(pair) for pair in ([a, b], [b, a])] == visible


def test_walks_reach_as_far_as_their_length():
    task = link_task(ring(40), walk_length=3, negatives=1)
    apart = torch.cat(
        [b.n_id[b.src_index] - b.n_id[b.dst_pos_index] for b in task.batches(torch.Generator())]
    )
    assert torch.minimum(apart % 40, -apart % 40).unique().tolist() == [1, 2, 3]


def test_pseudo_labels_are_smoothed_cut_and_sharpened():
    data = communities(30)
    settings = replace(TINY, consistency=1.0, smoothing=2, confidence=0.6, sharpening=0.25)
    task = task_for(data, settings)
    out = torch.randn(30, 3, generator=torch.Generator().manual_seed(0)) + torch.eye(3)[data.y]
    task.after_epoch(lambda: out)
    mean = torch.zeros(30, 30).index_put((*data.edge_index.flip(0),), torch.ones(()))
    belief = start = torch.where(data.train_mask[:, None], torch.eye(3)[data.y], out.softmax(1))
    for _ in range(2):
        belief = 0.8 * F.normalize(mean, p=1) @ belief + 0.2 * start
    sure = belief.amax(1) >= 0.6
    out = F.normalize(belief**4, p=1) * sure[:, None]
    assert_close(task.state["pseudo_labels"], out)
    task = task_for(data, replace(settings, confidence=float(belief.amax(1).median())))
    task.after_epoch(lambda: start.log())
    assert 14 <= task.state["pseudo_labels"].any(1).sum() <= 16


@pytest.mark.parametrize("epochs", [6, 60])
def test_how_often_one_validates_never_changes_what_is_learnt(epochs):
    settings = replace(BASES["nodes"], epochs=epochs, batch_size=64, norm="batch", averaging=0.5)
    last_epoch = Metric("constant", lambda logits, y: 0.0)
    first, *others = (
        train_nodes(
            communities(30), replace(settings, **c), metric=last_epoch, execution=QUIET
        ).model
        for c in ({"eval_every": 1}, {"eval_every": 5}, {"eval_every": 99})
    )
    assert all(same_weights(first, other) for other in others)


def test_a_metric_may_be_one_to_minimise():
    loss = Metric("log_loss", F.cross_entropy, maximize=False, percent=False)
    settings = [replace(TINY, epochs=8, eval_every=1, patience=2, lr=lr) for lr in (1e-6, 0.03)]
    report = train_nodes(communities(60), settings, runs=2, metric=loss, execution=QUIET)
    assert report.settings == settings[1] and report.best.valid["log_loss"] == min(report.valid)
    for record in report.records:
        scores = [point["valid"] for point in record.history]
        assert record.valid["log_loss"] == min(scores) < max(scores)
    assert f"log_loss: valid {np.mean(report.valid):.4g} ± " in str(report)


def test_a_decoder_is_trained_averaged_and_saved_with_its_model(monkeypatch, tmp_path):
    class Weighted(Decoder):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(8))

        def forward(self, src, dst):
            return (src * dst * self.weight).sum(-1)

    monkeypatch.setattr(networks, "DotDecoder", Weighted)
    links = split_edges(communities(60))
    plain, averaged = (
        train_links(links, replace(BASES["links"], averaging=decay), execution=QUIET)
        for decay in (0.0, 0.9)
    )
    weights = [report.model.decoder.weight for report in (plain, averaged)]
    assert (weights[0] != 1).all() and (weights[1] != 1).all() and not torch.equal(*weights)
    save_model(averaged.model, tmp_path / "model")
    model = load_model(tmp_path / "model")
    z = model.embed(links.data)
    pos, neg = (model.decoder(z[p[0]], z[p[1]]) for p in (links.test.pos, links.test.neg))
    assert averaged.test[0] == pytest.approx(float((pos[:, None] > neg).float().mean()), abs=1e-3)


def test_numpy_and_torch_values_are_settings_too(tmp_path):
    settings = Settings(
        fanouts=np.array([3, 3]),
        hidden=np.int64(8),
        epochs=torch.tensor(2),
        eval_every=np.uint8(2),
        batch_size=np.arange(17)[-1],
        dropout=np.float32(0.5),
        head=np.True_,
        aggr=np.array(["mean"])[0],
    )
    assert repr(settings) == repr(TINY)
    seeds = {"runs": np.int64(1), "first_seed": np.int32(3)}
    execution = Execution("cpu", False, tmp_path / "checkpoints")
    save_model(
        train_nodes(communities(30), settings, execution=execution, **seeds).model, tmp_path / "m"
    )


def test_help_describes_every_field():
    for kind in Settings, Execution:
        assert all(f"\n    {field.name}: " in inspect.getdoc(kind) for field in fields(kind))
