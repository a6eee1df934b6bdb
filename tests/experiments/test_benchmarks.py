"""The CPU benchmark's plumbing. No peer is needed, and no time is judged."""

import importlib
import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.nn import HeteroConv

from experiments.benchmarks import contest, environments, graphs, serving, typed_graphs
from experiments.benchmarks.cases import (
    BLOCKS,
    CASES,
    MAIN,
    OURS,
    TRIMMED,
    TYPED,
    WIDE,
    Graph,
    against_baseline,
    select,
)
from experiments.benchmarks.report import Results
from experiments.benchmarks.sides import floor, pyg_sage
from experiments.benchmarks.sides.plain import PlainConv, PlainNet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")

SETUP = {"scale": 1.0, "threads": 2, "cpu": "Some CPU"}
KNOWN = list(CASES.values())
TINY = Graph("arxiv", 0.001)


def row(case, rival, ours, theirs, allocator="default", peaks=(2**30, 2**32)):
    sides = zip(("ours", "theirs"), (ours, theirs), peaks, strict=True)
    times = {side: {"seconds": seconds, "peak_bytes": peak} for side, seconds, peak in sides}
    return {"case": case, "rival": rival, "allocator": allocator, **times}


@pytest.fixture
def mocked(monkeypatch, tmp_path):
    """Runs cases on stand-in workers; returns the rows, and each request with who was alive."""

    def run(names, answer=lambda side, method: None, baseline=None):
        alive, log = set(), []

        class Worker:
            def __init__(self, python, side, folder, env):
                self.side, self.env = side, env | {"python": python.name}
                alive.add(side)

            def ask(self, method, *arguments):
                log.append((self.side, method, set(alive), self.env))
                usual = {"turn": [1.0], "outputs": [[0.5]], "finish": 1}
                return answer(self.side, method) or usual.get(method)

            def close(self):
                alive.remove(self.side)

        monkeypatch.setattr(contest, "Worker", Worker)
        pythons = {name: Path(name) for name in (OURS, "pyg", "dgl")}
        cases = against_baseline(select(names)) if baseline else select(names)
        rows = list(contest.Contest(pythons, tmp_path, 2, "default", baseline).run(cases))
        assert not alive
        return rows, log

    return run


def test_cases_are_selected_by_name_or_group():
    assert len(CASES) == len(MAIN) + len(WIDE) + len(TYPED)
    assert select(("wide", "step", "max")) == [CASES["step"], *WIDE]
    with pytest.raises(ValueError, match="unknown case 'stpe'"):
        select(("stpe",))


@pytest.mark.parametrize("case", [c for c in TYPED if c.work != "step"], ids=lambda case: case.name)
def test_both_orders_of_a_typed_graph_give_the_same_batch(tmp_path, case):
    case = replace(case.exact(), graph=case.graph.scaled(0.002), fanouts=(-1,))
    typed_graphs.write(case.graph, tmp_path / case.graph.folder)
    found = []
    for is_sorted in False, True:
        side = pyg_sage.Runner(tmp_path)
        side.is_sorted = is_sorted
        batch = getattr(side, case.work)(case)()
        found.append({kind: sorted(ids.tolist()) for kind, ids in batch.n_id_dict.items()})
    assert found[0] == found[1] and batch.num_edges > 0
    assert len(batch.edge_types) == (20 if case.graph.shape == "relations" else 8)
    assert ("x" in batch, "time" in batch) == (case.work == "batch", bool(case.temporal))


@pytest.mark.parametrize("form", [BLOCKS.form, TRIMMED.form])
def test_pygs_typed_blocks_give_what_the_whole_graph_gives(tmp_path, monkeypatch, form):
    monkeypatch.setattr("torch_geometric.typing.WITH_PYG_LIB", True)
    peer = importlib.import_module("experiments.benchmarks.sides.pyg").Runner(tmp_path)
    monkeypatch.undo()
    case = replace(CASES["mag-step"].exact(), form=form, hidden=8)
    typed_graphs.write(case.graph, tmp_path / case.graph.folder)
    model, ours = peer.model(case), pyg_sage.Runner(tmp_path)
    batch, data = ours.batch(case)(), ours.typed_data(case, True)
    xs = data.x_dict
    for convs in model.convs:
        layer = HeteroConv({kind: convs["__".join(kind)].conv for kind in data.edge_types})
        xs = {kind: z.relu() for kind, z in layer(xs, data.edge_index_dict).items()}
    expected = model.head(xs["paper"][batch["paper"].n_id[: case.batch_size]])
    torch.testing.assert_close(peer.predict(case, model, batch)[0], expected, atol=1e-4, rtol=1e-4)
    assert ours.step(case)().shape == expected.shape


@pytest.mark.parametrize("rival", CASES["floor"].rivals, ids=lambda rival: rival.form)
def test_the_products_alone_are_those_of_a_layer(rival):
    a, weight = torch.randn(20, 6), torch.randn(4, 6)
    grad = torch.randn(20, 4) * (a @ weight.T > 0)
    found = (floor._mm if rival.form == "torch.mm" else floor._ours)(a, weight, grad, True)()
    torch.testing.assert_close(found, (a @ weight.T, grad.T @ a, grad @ weight))


def test_every_side_reads_the_same_graph(tmp_path):
    graphs.write(replace(TINY, features=50, density=0.1, hub=300), tmp_path / "graph")
    saved = {path.stem: np.load(path) for path in (tmp_path / "graph").iterdir()}
    edges, by_destination = saved["edge_index"], saved["sorted_edge_index"]
    assert sorted(zip(*edges, saved["edge_weight"], strict=True)) == sorted(
        zip(*by_destination, saved["sorted_edge_weight"], strict=True)
    )
    degree = np.diff(saved["ptr"])
    assert (np.arange(301).repeat(degree) == by_destination[1]).all() and degree[0] >= 300
    assert (by_destination[:, saved["pair_ids"][0]] == saved["pairs"]).all()
    assert (by_destination[:, saved["pair_ids"][1]] == saved["pairs"][::-1]).all()
    assert saved["x"].shape == (301, 50) and 0.08 < (saved["x"] != 0).mean() < 0.12


def test_the_peers_plain_network_is_ours(tmp_path):
    case = replace(CASES["step"], graph=TINY).exact()
    graphs.write(case.graph, tmp_path / case.graph.folder)
    ours, plain = pyg_sage.Runner(tmp_path), pyg_sage.Runner(tmp_path)
    plain.network = lambda *sizes: PlainNet(*sizes, lambda *widths: PlainConv(*widths, torch.mm))
    x, (src, dst), seeds = map(ours.arrays(case.graph), ("x", "edge_index", "seeds"))
    mean = torch.zeros(len(x), len(x)).index_put_((dst, src), torch.tensor(1.0))
    mean /= mean.sum(1, keepdim=True).clamp(min=1)
    expected = plain.model(case)(x, [mean] * 3, [len(x)] * 3)[seeds[: case.batch_size]]
    torch.testing.assert_close(ours.step(case)(), expected)


def test_sides_take_turns_and_inference_runs_alone(mocked, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "0")
    rows, log = mocked(("inference", "build"))
    turns = [(side, alive) for side, method, alive, _ in log if method == "turn"]
    both = {OURS, "pyg"}
    assert turns == [(OURS, both), ("pyg", both)] * 2 + [(OURS, {OURS}), ("dgl", {"dgl"})] * 3
    assert not any("failure" in found for found in rows)
    assert all("MALLOC_MMAP_MAX_" not in env and env["OMP_NUM_THREADS"] == "2" for *_, env in log)


def test_both_sides_start_on_the_same_interpreter(mocked):
    _, log = mocked(("start",))
    assert {env["python"] for _, method, _, env in log if method != "write"} == {"pyg"}


def test_a_baseline_takes_turns_with_its_kernels_compiled_too(mocked):
    rows, log = mocked(("build", "floor", "start"), baseline=Path("/old"))
    assert [found["case"] for found in rows] == ["build", "start"]
    assert [side for side, method, *_ in log if method == "turn"] == [OURS, "baseline"] * 7
    assert {side for side, method, *_ in log if method == "outputs"} == {OURS, "baseline"}
    assert all(env["BASELINE_CHECKOUT"] == "/old" for *_, env in log)


def test_a_baseline_worker_runs_the_other_checkouts_package(tmp_path):
    (tmp_path / "pyg_sage").mkdir()
    (tmp_path / "pyg_sage" / "__init__.py").write_text("raise ImportError('the other one')")
    env = os.environ | {"OMP_NUM_THREADS": "1", "BASELINE_CHECKOUT": str(tmp_path)}
    worker = contest.Worker(Path(sys.executable), "baseline", tmp_path, env)
    try:
        with pytest.raises(contest.Failure, match="the other one"):
            worker.ask("versions")
    finally:
        worker.close()


@pytest.mark.parametrize("wrong", [[[0.51]], [[float("nan")]], [[0.5], [0.5]]])
def test_a_rival_with_another_function_is_not_timed(mocked, wrong):
    rows, _ = mocked(("step",), lambda *asked: wrong if asked == ("dgl", "outputs") else None)
    assert ["differ" in found.get("failure", "") for found in rows] == [False, True, False]
    assert [bool(found["theirs"]["seconds"]) for found in rows] == [True, False, True]


def test_a_real_worker_measures_and_its_death_is_reported(tmp_path):
    case = replace(CASES["batch"], graph=TINY)
    graphs.write(TINY, tmp_path / TINY.folder)
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    worker = contest.Worker(Path(sys.executable), OURS, tmp_path, env)
    try:
        worker.ask("prepare", case)
        assert min(worker.ask("turn")) > 0 and worker.ask("finish") > 2**20
        worker.process.send_signal(signal.SIGKILL)
        with pytest.raises(contest.Failure, match=r"pyg_sage was killed \(out of memory\)"):
            worker.ask("turn")
    finally:
        worker.close()


def test_results_merge_by_whole_rows_and_are_judged(tmp_path):
    path = tmp_path / "cpu.json"
    first = Results(path, SETUP, KNOWN)
    first.add(row("batch", "PyG", [1.0], [9.0]))
    first.add(row("batch", "DGL", [0.01, 0.02, 0.9], [0.07]))
    later = Results(path, SETUP, KNOWN)
    later.add(row("batch", "PyG", [2.0], [6.0]))
    later.add(row("conv", "PyG, edge_index", [1.0], [3.0], peaks=(3, 4)))
    later.add(row("floor", "Products alone, torch.mm", [1.1], [1.0], "tuned"))
    killed = {"failure": "DGL was killed\ndetails"}
    later.add(row("inference", "DGL, ours from edge_index", [16.0], []) | killed)
    assert len(json.loads(path.read_text())["rows"]) == 5
    table = later.markdown()
    assert "| PyG | 2.00 s | 6.00 s | 3.00× | 1.00 / 4.00 |" in table
    assert "| DGL | 20 ms | 70 ms | 3.50× | 1.00 / 4.00 |" in table
    assert "| ours takes 1.10× | 1.00 / 4.00 |" in table
    assert not any(word in table.lower() for word in ("target", "met", "missed"))
    assert later.verdicts() == [
        "MISSED: batch, PyG, default: 3.00× as fast, target 4×",
        "met: batch, DGL, default: 3.50× as fast, target 3×",
        "met: conv, PyG, edge_index, default: 3.00× as fast, target 2×",
        "MISSED: conv, PyG, edge_index, default: 75% of its memory, target 50%",
        "MISSED: inference, DGL, ours from edge_index, default: not measured",
        "met: floor, Products alone, torch.mm, tuned: 0.91× as fast, target 0.833×",
    ]
    assert "| 16.00 s | DGL was killed |" in table
    later.draw(tmp_path / "cpu.png")
    assert (tmp_path / "cpu.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="another --json"):
        Results(path, SETUP | {"scale": 0.1}, KNOWN)


def test_an_environment_is_made_once_and_only_on_request(tmp_path, monkeypatch):
    commands = []

    def run(command, check):
        commands.append(command)
        (tmp_path / "dgl").mkdir(exist_ok=True)

    monkeypatch.setattr(environments.subprocess, "run", run)
    monkeypatch.setattr(environments.shutil, "which", {"conda": "/bin/conda"}.get)
    with pytest.raises(ValueError, match="pass --install or --dgl-python"):
        environments.interpreter("dgl", None, tmp_path, install=False)
    python = environments.interpreter("dgl", None, tmp_path, install=True)
    assert environments.interpreter("dgl", None, tmp_path, install=False) == python
    assert [command[:2] for command in commands] == [["/bin/conda", "create"], [str(python), "-m"]]


def test_serving_is_timed_for_two_and_three_layers(capsys):
    serving.main(nodes=3000, calls=2)
    assert [line[:9] for line in capsys.readouterr().out.splitlines()] == ["2 layers:", "3 layers:"]
