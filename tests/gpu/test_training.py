"""The trainer on a card, with the graph there or in host memory."""

import threading
from dataclasses import replace
from functools import partial
from unittest.mock import MagicMock

import pytest
import torch
from torch_geometric.data import Data

from pyg_sage import NeighborLoader, SAGENet
from pyg_sage.datasets import split_edges, two_sided
from pyg_sage.training import (
    Execution,
    Settings,
    load_model,
    placement,
    save_model,
    train_edges,
    train_links,
    train_nodes,
)
from pyg_sage.training.engine import loop
from pyg_sage.training.engine.precision import precision
from pyg_sage.training.model.graphs import compress
from tests.commands import torchrun
from tests.graphs import communities, same_weights, tastes
from tests.sampling.graphs import assert_same_epoch, random_graph
from tests.training.test_edges import SMALL, ratings
from tests.training.test_recommending import LIGHT
from tests.waits import count_waits

CARD = torch.device("cuda", 0)
ON_CARD, ON_CPU = Execution(str(CARD), False), Execution("cpu", False)
NODES = Settings(fanouts=(5, 5), hidden=16, epochs=10, batch_size=61, lr=0.03)
LINKS = Settings(fanouts=(5,), hidden=16, epochs=3, dropout=0.0, last_act=False, negatives=16)


@pytest.fixture(params=["card", "host"])
def home(request, monkeypatch):
    if request.param == "host":
        monkeypatch.setattr(placement, "free_bytes", lambda device: 0)
    return request.param


def graph(kind=""):
    data = communities(600)
    if kind == "weights":
        data.edge_weight = torch.rand(data.num_edges) + 0.5
    elif kind == "sparse":
        data.x = torch.nn.functional.pad(data.x, (0, 192)).to_sparse_csr()
    elif kind == "half":
        data.x = data.x.half()
    elif kind == "multilabel":
        data.y = torch.eye(3)[data.y]
    return data


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("", {"precision": "tf32", "averaging": 0.9, "norm": "batch"}),
        ("half", {"precision": "bf16", "consistency": 0.5, "smoothing": 1}),
        ("", {"label_inputs": True, "positions": 8, "self_loops": True, "scaling": "columns"}),
        ("sparse", {"label_inputs": True, "input_dropout": 0.1}),
        ("weights", {"aggr": "sum"}),
        ("weights", {"edge_weight": "draw"}),
        ("multilabel", {"aggr": "max"}),
    ],
)
def test_nodes_score_as_on_the_cpu_and_the_saved_model_agrees(home, kind, changes, tmp_path):
    data, settings = graph(kind), replace(NODES, **changes)
    report = train_nodes(data, settings, execution=ON_CARD)
    assert report.valid[0] > train_nodes(data, settings, execution=ON_CPU).valid[0] - 0.1
    save_model(report.model, tmp_path / "model")
    expected = load_model(tmp_path / "model").predict(data)
    for model in report.model, load_model(tmp_path / "model", CARD):
        torch.testing.assert_close(model.predict(data), expected, rtol=0, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "changes",
    [{"precision": "bf16"}, {"shared_negatives": False, "loss": "bce"}, {"walk_length": 3}],
)
def test_links_score_as_on_the_cpu(home, changes):
    settings = replace(LINKS, **changes)
    ours, cpu = (train_links(graph(), settings, execution=e).valid[0] for e in (ON_CARD, ON_CPU))
    assert ours > cpu - 0.05


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["cpu", CARD])
@pytest.mark.parametrize(
    "changes",
    [
        {"negatives": 64, "id_dropout": 0.2},
        {"fanouts": (5, 5), "batch_size": 512, "averaging": 0.9},
        {"loss": "softmax", "exclude": "reverse", "decoder": "mlp", "precision": "bf16"},
        {"loss": "squared", "popularity": False, "decoder": "distmult", "batch_size": 512},
    ],
)
def test_id_embeddings_recommend_as_on_the_cpu(home, where, changes, tmp_path):
    data, settings = (
        two_sided(tastes(), edge_weight=torch.rand(2400) + 1),
        replace(LIGHT, **changes),
    )
    cpu = train_links(
        split_edges(data, 0.2, 0.2, by="user"), settings, refit=True, execution=ON_CPU
    )
    moved = data.clone().to(where)
    links = split_edges(moved, 0.2, 0.2, by="user")
    ours = train_links(links, settings, refit=True, execution=ON_CARD)
    assert ours.test[0] > cpu.test[0] - 0.1 and ours.baselines == cpu.baselines
    save_model(ours.model, tmp_path / "model")
    expected = load_model(tmp_path / "model").recommend(data, k=5)[1]
    for model in ours.model, load_model(tmp_path / "model", CARD):
        items, scores = model.recommend(moved, k=5)
        assert items.device == scores.device == torch.device(where)
        torch.testing.assert_close(scores.cpu(), expected, rtol=0, atol=1e-3)
        pairs = torch.stack([torch.zeros_like(items[0]), items[0]])
        torch.testing.assert_close(model.score(moved, pairs), scores[0], rtol=0, atol=1e-3)


@pytest.mark.parametrize("loss", ["multinomial", "squared"])
def test_steps_on_the_whole_graph_have_the_cpus_losses(device, loss, monkeypatch):
    data = two_sided(tastes(10, 10, each=4))
    settings = replace(LIGHT, fanouts=(-1,), loss=loss, popularity=False, epochs=2, eval_every=1)
    ours = train_links(data, settings, refit=False, execution=Execution(device, False))
    monkeypatch.undo()
    cpu = train_links(data, settings, refit=False, execution=ON_CPU)
    for got, expected in zip(ours.best.history, cpu.best.history, strict=True):
        assert got["loss"] == pytest.approx(expected["loss"], rel=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["cpu", CARD])
@pytest.mark.parametrize("timed", [False, True])
def test_labels_on_pairs_score_as_on_the_cpu(home, where, timed, tmp_path):
    (data, pairs, y), settings = ratings(), replace(SMALL, id_embeddings=not timed)
    data.edge_time = time = torch.arange(len(y)) if timed else None
    cpu = train_edges(data, pairs, y, settings, time=time, execution=ON_CPU)
    moved = data.clone().to(where), pairs.to(where)
    ours = train_edges(*moved, y.to(where), settings, time=time, execution=ON_CARD)
    assert ours.test[0] < 1.3 * cpu.test[0]
    save_model(ours.model, tmp_path / "model")
    expected = load_model(tmp_path / "model").score(data, pairs)
    torch.testing.assert_close(ours.model.score(*moved).cpu(), expected, rtol=0, atol=1e-2)


def test_two_steps_of_the_trainer_give_the_cpus_model(device, monkeypatch):
    data = communities(24)
    extras = {"label_inputs": True, "consistency": 0.5, "smoothing": 1, "weight_decay": 0.01}
    settings = replace(NODES, epochs=2, max_steps=1, dropout=0.0, **extras)
    ours = train_nodes(data, settings, execution=Execution(device, False))
    monkeypatch.undo()
    cpu = train_nodes(data, settings, execution=ON_CPU)
    for got, expected in zip(ours.best.history, cpu.best.history, strict=True):
        assert got["loss"] == pytest.approx(expected["loss"], rel=1e-3)
    torch.testing.assert_close(ours.model.predict(data), cpu.model.predict(data), rtol=0, atol=5e-3)


@pytest.mark.gpu
def test_a_graph_that_is_on_the_card_already():
    data = graph("weights").to(CARD)
    report = train_nodes(data, replace(NODES, positions=8, label_inputs=True), execution=ON_CARD)
    assert report.valid[0] > 0.7 and report.model.predict(data).device == CARD
    assert train_links(data, LINKS, execution=ON_CARD).valid[0] > 0.6


@pytest.mark.gpu
def test_a_resumed_run_ends_as_an_unbroken_one(home, deterministic, tmp_path, monkeypatch):
    settings = replace(NODES, epochs=3, consistency=0.5)
    whole = train_nodes(graph(), settings, execution=ON_CARD)
    execution, save = replace(ON_CARD, checkpoint=tmp_path, resume=True), loop.Checkpoint.save

    def save_and_stop(*args):
        save(*args)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(loop.Checkpoint, "save", save_and_stop)
        train_nodes(graph(), settings, execution=execution)
    assert same_weights(train_nodes(graph(), settings, execution=execution).model, whole.model)


@pytest.mark.gpu
def test_each_further_step_waits_once_a_hop():
    def waits(steps):
        settings = replace(NODES, epochs=1, max_steps=steps, label_inputs=True)
        return count_waits(lambda: train_nodes(graph(), settings, execution=ON_CARD), "cuda")

    waits(1)
    assert waits(5) - waits(2) == 3 * len(NODES.fanouts)


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["cpu", CARD])
def test_fed_batches_outlast_a_busy_card_and_reused_buffers(where):
    data = random_graph(20_000, 200_000)
    data.x = torch.randn(20_000, 64)

    def batches(data):
        torch.manual_seed(1)
        return iter(NeighborLoader(data, [5, 5], batch_size=1000, shuffle=True))

    got = []
    for batch in placement.feed(batches(data.clone().to(where)), CARD):
        torch.cuda._sleep(20_000_000)  # The batch is dropped long before this stream reads it.
        got.append(batch.clone())
    assert got[0].x.device == CARD
    assert_same_epoch(list(batches(data)), got)


@pytest.mark.gpu
def test_the_placement_follows_free_memory_and_is_named(home):
    placed, note = placement.place(compress(graph()), SAGENet(8, 16, 2, 3), CARD)
    assert placed.x.is_cuda == placed.adjacency.src.is_cuda == (home == "card")
    assert ("host memory" in note) == (home == "host")


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs a card for each rank")
def test_two_cards_end_with_the_same_weights(tmp_path):
    torchrun("tests/training/two_ranks.py", tmp_path, "cuda")
    for name in "nodes", "lone", "links":
        assert same_weights(*(load_model(tmp_path / f"{name}{rank}") for rank in (0, 1)))


def test_host_batches_are_made_one_ahead_in_order_and_errors_come_through(monkeypatch):
    for name in "current_stream", "stream", "device":
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(placement, "_side_stream", MagicMock())
    monkeypatch.setattr(placement, "_upload", lambda tensor, device: tensor + 10)
    made = [threading.Event() for _ in range(4)]

    def batches():
        for i, event in enumerate(made):
            event.set()
            yield Data(x=torch.tensor([i]), share=0.5)
        raise LookupError

    fed = placement.feed(batches(), CARD)
    assert next(fed).to_dict() == {"x": 10, "share": 0.5}
    assert made[1].wait(30) and not made[2].is_set()
    assert [int(next(fed).x) for _ in range(3)] == [11, 12, 13]
    with pytest.raises(LookupError):
        next(fed)
    assert not any("feed" in thread.name for thread in threading.enumerate())


def test_a_graph_that_does_not_fit_stays_on_the_host(monkeypatch):
    monkeypatch.setattr(placement, "free_bytes", lambda device: 100_000)
    placed, note = placement.place(compress(graph("sparse")), SAGENet(200, 16, 2, 3), CARD)
    assert placed.x.is_cpu and placed.x.layout == torch.sparse_csr and "host memory" in note


@pytest.mark.parametrize("before", ["ieee", "tf32"])
def test_tf32_is_set_and_put_back_under_either_of_torchs_flags(before, request):
    matmul = torch.backends.cuda.matmul
    new = hasattr(matmul, "fp32_precision")
    flag, on = ("fp32_precision", "tf32") if new else ("allow_tf32", True)
    before = before if new else before == "tf32"
    request.addfinalizer(partial(setattr, matmul, flag, getattr(matmul, flag)))
    setattr(matmul, flag, before)
    with precision("tf32", CARD):
        assert getattr(matmul, flag) == on
    assert getattr(matmul, flag) == before
