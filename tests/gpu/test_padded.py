"""Batches of fixed shapes, and the CUDA graphs that hold them, against the usual steps."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from pyg_sage import NeighborLoader
from pyg_sage.graph import Graph
from pyg_sage.graph.block import PaddedBlock
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.nn._fused.padded_norm import normalized
from pyg_sage.sampling.padded import PaddedSampler
from pyg_sage.training import Execution, Settings, train_nodes
from pyg_sage.training.engine import loop
from pyg_sage.training.tasks import padded
from tests.graphs import communities
from tests.reference import shaken
from tests.sampling.graphs import random_graph
from tests.waits import count_waits

SETTINGS = Settings(fanouts=(3, 2), hidden=8, epochs=3, batch_size=61, lr=0.01, schedule="cosine")


def check_blocks(device, data, seeds, fanouts, direct):
    torch.manual_seed(5)
    batch = NeighborLoader(data, list(fanouts), input_nodes=seeds)(range(len(seeds)))
    torch.manual_seed(5)
    key = torch.tensor([new_key()], device=device)
    sampler = PaddedSampler(Graph.of(data).to(device), fanouts, direct)
    nodes, blocks = sampler.sample(seeds.to(device), key)
    ends = torch.tensor(batch.num_sampled_nodes).cumsum(0)[: len(fanouts) + (not direct)]
    assert [int(block.real_rows) for block in blocks[::-1]] == ends[: len(fanouts)].tolist()
    assert torch.equal(nodes[: ends[-1]].cpu(), batch.n_id[: ends[-1]])
    assert not nodes[ends[-1] :].any()
    for hop, block in enumerate(blocks[::-1]):
        src, dst = batch.edge_index[:, : sum(batch.num_sampled_edges[: hop + 1])]
        src = batch.n_id[src] if direct and block is blocks[0] else src
        graph = block.graph.to("cpu")
        assert graph.ptr[0] == 0 and torch.equal(torch.repeat_interleave(graph.ptr.diff()), dst)
        assert torch.equal(graph.src[: len(src)].long(), src) and (src < graph.num_src).all()


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize(
    ("nodes", "edges", "seeds", "fanouts"),
    [(400, 3000, 30, (5, 3, 2)), (12, 200, 20, (17, 1)), (50, 6, 9, (4, 4)), (30, 90, 1, (1, 0))],
)
def test_the_blocks_hold_the_loaders_batch(device, nodes, edges, seeds, fanouts, direct):
    check_blocks(
        device, random_graph(nodes, edges), torch.randint(nodes, (seeds,)), fanouts, direct
    )


@pytest.mark.gpu
@pytest.mark.parametrize("direct", [False, True])
def test_a_large_batch_has_no_race(direct):
    data, seeds = random_graph(200_000, 4_000_000), torch.randint(200_000, (1024,))
    check_blocks("cuda", data, seeds, (15, 10, 5), direct)


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("real", [2, 30, 200])
def test_batch_norm_leaves_the_padding_out(where, real):
    norm = shaken(torch.nn.BatchNorm1d(5)).to(where)
    exact, probe = deepcopy(norm).double(), torch.randn(real, 5, device=where)
    x = (torch.randn(200, 5, device=where) + 20).requires_grad_()
    block = PaddedBlock(None, real_rows=torch.tensor(real, device=where))
    results = []
    for module, out in (norm, normalized(norm, x, block)[:real]), (exact, exact(x[:real].double())):
        gradients = torch.autograd.grad(out, [x, *module.parameters()], probe.to(out))
        results.append([value.double() for value in (out, *gradients, *module.buffers())])
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)


def graph(kind, nodes):
    data = communities(nodes)
    if kind == "numbers":
        data.y = data.x[:, 0] ** 5
    elif kind == "multilabel":
        data.y = torch.eye(3)[data.y]
    elif kind == "half":
        data.x = data.x.half()
    elif kind == "weights":
        data.edge_weight = torch.rand(data.num_edges)
    return data


CASES = [
    ("", {"averaging": 0.9, "weight_decay": 0.01, "class_weight": "sqrt"}),
    ("numbers", {"label_inputs": True, "regression_loss": "squared"}),
    ("multilabel", {"norm": "layer", "residual": True, "q_act": "relu", "class_weight": "sqrt"}),
    ("", {"fanouts": (3, -1), "norm": "batch"}),
    ("", {"norm": "batch", "residual": True, "averaging": 0.5}),
    ("half", {"head": False}),
]


def both_ways(data, settings, device, monkeypatch):
    """The reports with padded batches and without."""
    batch, made = padded.PaddedBatches.batch, []
    monkeypatch.setattr(padded.PaddedBatches, "batch", lambda *a: made.append(1) or batch(*a))
    if device == "cpu":
        monkeypatch.setattr(padded, "runs_triton", lambda *_: True)
    reports = []
    for switch in "1", "0":
        monkeypatch.setenv("PYG_SAGE_CUDA_GRAPHS", switch)
        made.clear()
        reports.append(train_nodes(data, settings, execution=Execution(device, False)))
        assert bool(made) == (switch == "1")
    return reports


def assert_same_run(ours, usual, data, tolerance):
    losses = ([epoch["loss"] for epoch in report.best.history] for report in (ours, usual))
    assert next(losses) == pytest.approx(next(losses), rel=tolerance)
    outputs = [report.model(data) for report in (ours, usual)]
    torch.testing.assert_close(*outputs, rtol=0, atol=10 * tolerance)


@pytest.mark.parametrize(("kind", "changes"), CASES)
def test_padding_changes_no_result(device, kind, changes, monkeypatch):
    data, settings = graph(kind, 600), replace(SETTINGS, **changes)
    if device == "cpu":  # The interpreter is slow.
        data, settings = graph(kind, 24), replace(settings, epochs=2, max_steps=1, batch_size=3)
    if "norm" in changes:  # torch's dropout follows the shape.
        settings = replace(settings, dropout=0.0)
    assert_same_run(*both_ways(data, settings, device, monkeypatch), data, 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_padding_in_lower_precision(precision, monkeypatch):
    data, settings = graph("", 600), replace(SETTINGS, precision=precision)
    assert_same_run(*both_ways(data, settings, "cuda", monkeypatch), data, 2e-2)


@pytest.mark.gpu
def test_further_steps_are_replayed_and_never_wait(monkeypatch):
    descend, calls = loop.Loop._descend, []
    monkeypatch.setattr(loop.Loop, "_descend", lambda *a: calls.append(1) or descend(*a))

    def run(steps):
        calls.clear()
        settings = replace(SETTINGS, epochs=1, max_steps=steps, batch_size=16)
        train = lambda: train_nodes(graph("", 600), settings, execution=Execution("cuda", False))  # noqa: E731
        return count_waits(train, "cuda"), len(calls)

    run(3)
    assert run(12) == run(3)


@pytest.mark.gpu
def test_a_resumed_run_is_recorded_again(tmp_path, monkeypatch):
    data, execution = graph("", 600), Execution("cuda", False)
    whole = train_nodes(data, SETTINGS, execution=execution)
    execution, save = replace(execution, checkpoint=tmp_path, resume=True), loop.Checkpoint.save

    def save_and_stop(*args):
        save(*args)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(loop.Checkpoint, "save", save_and_stop)
        train_nodes(data, SETTINGS, execution=execution)
    assert_same_run(train_nodes(data, SETTINGS, execution=execution), whole, data, 1e-3)
