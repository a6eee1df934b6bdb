"""The first layer's sums, taken once, and validation on the rows that it needs."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph

from pyg_sage.graph.store import open_store, write_store
from pyg_sage.nn import presummed
from pyg_sage.nn.partial_inference import PartialInference
from pyg_sage.training import Execution, Settings, train_nodes
from pyg_sage.training.metrics import Metric
from pyg_sage.training.tasks import presummed as presummed_task
from pyg_sage.training.tasks.presummed import PresummedTask
from tests.training.helpers import QUIET, task_for

BASE = Settings(fanouts=(3, -1), hidden=8, dropout=0.0, epochs=3, batch_size=32)
VARIANTS = [
    {},
    {"aggr": "sum"},
    {"fanouts": (-1,)},
    {"fanouts": (-1, -1, -1), "norm": "layer", "residual": True},
    {"head": False, "act": "elu"},
    {"aggr": "sum", "degree_norm": True, "self_loops": True, "normalize": False},
    {"reverse_edges": True, "scaling": "columns", "positions": 4},
]
OBSTACLES = [
    {"input_dropout": 0.1},
    {"label_inputs": True},
    {"id_embeddings": True},
    {"project": False},
    {"q_act": "relu"},
    {"aggr": "max"},
    {"state_dropout": 0.1, "positions": 4},
]


def graph(weighted=False, nodes=300, edges=700, width=5):
    """Directed, with some nodes that have no in-neighbour."""
    torch.manual_seed(0)
    data = Data(torch.randn(nodes, width), torch.randint(nodes, (2, edges)))
    data.y, ids = data.x[:, :3].argmax(1), torch.randperm(nodes)
    data.train_idx, data.val_idx, data.test_idx = ids[:100], ids[100:110], ids[110:130]
    data.edge_weight = torch.rand(edges) + 0.1 if weighted else None
    return data


def with_random_biases(net):
    for weight in net.parameters():
        if weight.dim() == 1 and weight.requires_grad:
            weight.data.normal_()
    return net


def plain_output(net, inputs):
    """By the formula in torch operations: a hook keeps each conv off the fused path."""
    hooks = [conv.register_message_forward_hook(lambda *_: None) for conv in net.convs]
    weight = inputs.get("edge_weight")
    weight = None if weight is None else inputs.adjacency.arrange(weight)
    out = net(inputs.x, inputs.adjacency.edge_index(), weight)
    for hook in hooks:
        hook.remove()
    return out


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_a_step_has_the_outputs_and_gradients_of_the_whole_graph(changes, weighted, monkeypatch):
    monkeypatch.setattr(presummed, "_CHUNK_VALUES", 500)
    data = graph(weighted)
    if weighted and not changes:
        data.edge_weight = torch.randn(data.num_edges) * (torch.rand(data.num_edges) < 0.7)
    task = task_for(data, replace(BASE, **{"fanouts": (50, -1)} | changes))
    assert isinstance(task, PresummedTask)
    net, batch = with_random_biases(task.model.net), next(task.batches(torch.Generator()))
    assert batch.num_sampled_edges[-1] == 0
    outputs = task.forward(net, batch), plain_output(net, task.data)[batch.seeds]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    losses = (F.cross_entropy(out, batch.y) for out in outputs)
    gradients = (torch.autograd.grad(loss, list(net.parameters())) for loss in losses)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("changes", OBSTACLES, ids=str)
def test_what_cannot_be_summed_once_is_sampled_and_noted(changes):
    task = task_for(graph(), replace(BASE, **changes))
    assert next(task.batches(torch.Generator())).num_sampled_edges[-1] > 0
    assert f"With {next(iter(changes))}=" in task.notes[-1]
    assert not task_for(graph(), replace(BASE, fanouts=(-1, -1), **changes)).notes


def test_sparse_or_huge_features_are_sampled_and_noted(monkeypatch):
    data = graph(width=200)
    data.x *= data.x > 2
    assert "With sparse features" in task_for(data, BASE).notes[-1]
    monkeypatch.setattr(presummed_task, "_MAX_BYTES", 1000)
    assert "sums would take" in task_for(graph(), BASE).notes[-1]


@pytest.mark.parametrize("edges", [300, 700, 6000])
@pytest.mark.parametrize("changes", [*VARIANTS, *OBSTACLES, {"fanouts": (2, 2, 2)}], ids=str)
def test_each_part_gets_its_rows_of_the_whole_graph(changes, edges):
    task = task_for(graph(True, edges=edges), replace(BASE, dropout=0.5, **changes))
    with_random_biases(task.model.net)
    whole = task.infer(task.data)
    for part, data in ("valid", task.valid_data), ("test", task.test_data):
        assert isinstance(data, PartialInference)
        expected = whole[getattr(task.labels, part)]
        torch.testing.assert_close(
            task.rows(task.infer(data), part), expected, atol=1e-4, rtol=1e-4
        )


def test_validation_computes_only_the_rows_that_it_depends_on():
    data, rows = graph(edges=400), [0, 0, 0]
    task = task_for(data, replace(BASE, fanouts=(2, 2, -1)))
    for i, norm in enumerate(task.model.net.norms):
        norm.register_forward_hook(lambda _, __, out, i=i: rows.__setitem__(i, rows[i] + len(out)))
    task.infer(task.valid_data)
    reached = [
        k_hop_subgraph(data.val_idx, hops, data.edge_index, num_nodes=300)[0] for hops in (2, 1, 0)
    ]
    assert rows == list(map(len, reached))


@pytest.mark.parametrize("form", ["plain", "no test", "large test", "inductive", "half", "sparse"])
def test_the_reported_scores_are_those_of_the_served_model(form, tmp_path):
    data = graph(width=200 if form == "sparse" else 5)
    if form == "large test":
        data.train_idx, data.val_idx, data.test_idx = torch.arange(300).split([50, 20, 230])
    if form == "sparse":
        data.x *= data.x > 2
    valid, test = data.val_idx, data.pop("test_idx") if form == "no test" else data.test_idx
    if form == "half":
        write_store(data, tmp_path / "store", half=True)
        data = open_store(tmp_path / "store")
    settings = replace(BASE, epochs=6, lr=0.05, averaging=0.5)
    execution = replace(QUIET, baselines=False)
    report = train_nodes(data, settings, inductive=form == "inductive", execution=execution)
    right = (report.model.classify(data) == data.y).double()
    assert not report.baselines and "accuracy" in str(report).lower()
    if form != "inductive":  # There validation goes without the test nodes.
        assert report.valid[0] == pytest.approx(float(right[valid].mean()))
    if form != "no test":
        assert report.test[0] == pytest.approx(float(right[test].mean()))


@pytest.mark.parametrize("fanouts", [(3, -1), (3, 3)])
def test_a_stopped_run_is_tested_with_its_best_epochs_batch_statistics(fanouts):
    data, scores = graph(weighted=True), iter([0.0, 1.0, 0.0, 0.0])
    data.y = data.x[:, 0]

    def score(out, y):
        """The second epoch wins, and the test gets its error."""
        return next(scores) if len(y) == len(data.val_idx) else float((out - y).abs().mean())

    settings = replace(BASE, fanouts=fanouts, epochs=9, lr=0.05, norm="batch", averaging=0.5)
    execution = replace(QUIET, on_epoch=lambda now: now.epoch == 4, baselines=False)
    report = train_nodes(data, settings, metric=Metric("own", score), execution=execution)
    error = (report.model.predict(data) - data.y)[data.test_idx].abs().mean()
    assert (report.best.best_epoch, report.best.epochs) == (2, 4)
    assert report.test == [pytest.approx(float(error), rel=1e-5)]


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, capsys):
    def interrupt(now):
        if now.epoch == 2:
            raise KeyboardInterrupt

    saving = Execution("cpu", False, tmp_path, baselines=False)
    with pytest.raises(KeyboardInterrupt):
        train_nodes(graph(), BASE, execution=replace(saving, on_epoch=interrupt))
    resumed = train_nodes(graph(), BASE, execution=replace(saving, resume=True))
    unbroken = train_nodes(graph(), BASE, execution=replace(saving, checkpoint=None))
    assert "after epoch 1" in capsys.readouterr().err
    assert resumed.test == unbroken.test and resumed.best.history == unbroken.best.history
