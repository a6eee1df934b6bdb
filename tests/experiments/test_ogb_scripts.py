import json
import subprocess
import sys
import time

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_sage.datasets import ogb_links
from pyg_sage.training import load_model
from tests.commands import ENVIRONMENT, ROOT, run_script, torchrun
from tests.graphs import same_weights
from tests.ogb_folders import write_ogb_folder

METRICS = {
    "ogbn-arxiv": "accuracy",
    "ogbn-products": "accuracy",
    "ogbl-collab": "hits@50",
    "ogbl-ddi": "hits@20",
    "ogbl-citation2": "mrr",
}
SMALL = ["--hidden", "16", "--device", "cpu", "--no-progress"]


@pytest.mark.parametrize("name", METRICS)
def test_scrambled_test_data_gives_the_same_weights(name, tmp_path, capsys):
    for scramble in False, True:
        root = tmp_path / str(scramble)
        write_ogb_folder(root, name, scramble_test=scramble)
        outputs = ["--json", root / "out.json", "--save", root / "model"]
        run_script(
            name.replace("-", "_"), *SMALL, "--epochs=2", "--runs=2", "--root", root, *outputs
        )
    assert same_weights(load_model(tmp_path / "False/model"), load_model(tmp_path / "True/model"))
    found, other = (json.loads((tmp_path / f"{s}/out.json").read_text()) for s in (True, False))
    assert found["valid"] == other["valid"]
    assert (found["metric"], len(found["test"]), found["synthetic"]) == (METRICS[name], 2, False)
    assert found["parameters"] == sum(p.numel() for p in load_model(root / "model").parameters())
    printed = capsys.readouterr().out
    assert found["leaderboard_row"] in printed and f"ogb {found['ogb_version']}" in printed


@pytest.mark.parametrize("name", [name for name in METRICS if name != "ogbl-ddi"])
def test_synthetic_graphs_are_called_synthetic(name, tmp_path, capsys):
    flags = ["--synthetic", "--scale=0.0005", "--epochs=1", "--runs=1", "--max-steps=3"]
    run_script(name.replace("-", "_"), *SMALL, *flags, "--root", tmp_path, "--json", tmp_path / "j")
    found = json.loads((tmp_path / "j").read_text())
    assert found["synthetic"] and "synthetic" in found["dataset"]
    assert "synthetic" in found["leaderboard_row"]
    printed = capsys.readouterr()
    assert printed.out.startswith("synthetic") and "Estimate: " in printed.err


@pytest.mark.parametrize(("name", "steps"), [("ogbn_arxiv", 1), ("ogbn_products", 10)])
def test_the_tuned_recipes_take_a_step_a_part(name, steps, tmp_path):
    flags = ["--recipe=tuned", "--synthetic", "--scale=0.0005", "--epochs=2", "--runs=1"]
    run_script(name, *SMALL, *flags, "--root", tmp_path, "--json", tmp_path / "j")
    assert json.loads((tmp_path / "j").read_text())["runs"][0]["steps"] == 2 * steps


def test_validation_edges_are_inputs_of_the_test_alone(tmp_path):
    write_ogb_folder(tmp_path, "ogbl-collab")
    for name in "no-validation-edges", "validation-edges":
        outputs = ["--json", tmp_path / f"{name}.json", "--save", tmp_path / name]
        flags = [f"--{name}", "--epochs=1", "--runs=1", "--root", tmp_path]
        run_script("ogbl_collab", *SMALL, *flags, *outputs)
    model, links = load_model(tmp_path / name), ogb_links("ogbl-collab", tmp_path)
    assert same_weights(model, load_model(tmp_path / f"no-{name}"))
    found, plain = (json.loads((tmp_path / f"{n}.json").read_text()) for n in (name, f"no-{name}"))
    assert found["valid"] == plain["valid"] and found["test"] != plain["test"]
    assert "validation edges" in found["leaderboard_row"]

    known, added = links.data, to_undirected(links.valid.pos)
    weight = known.adjacency.arrange(known.edge_weight)
    graph = Data(known.x, torch.cat([known.adjacency.edge_index(), added], 1))
    graph.edge_weight = torch.cat([weight, weight.median().expand(added.size(1))])
    positives, negatives = (model.score(graph, p) for p in (links.test.pos, links.test.neg))
    hits = (positives > negatives.topk(50).values[-1]).float().mean()
    assert found["test"] == [pytest.approx(float(hits))]


@pytest.mark.parametrize("wanted", [False, True])
def test_validation_edges_leave_the_baselines_to_their_flag(wanted, tmp_path):
    write_ogb_folder(tmp_path, "ogbl-collab")
    flags = ["--validation-edges", "--baselines" if wanted else "--no-baselines", "--epochs=1"]
    outputs = ["--root", tmp_path, "--json", tmp_path / "j"]
    run_script("ogbl_collab", *SMALL, "--runs=1", *flags, *outputs)
    assert bool(json.loads((tmp_path / "j").read_text())["baselines"]) == wanted


def test_resume_after_kill_9(tmp_path, set_threads):
    set_threads(1)  # As in the killed process, so that sums round alike.
    flags = [*SMALL, "--synthetic", "--scale=0.01", "--epochs=12", "--runs=2", "--root", tmp_path]
    command = [sys.executable, ROOT / "experiments/ogbn_arxiv.py", *flags]
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.DEVNULL) as process:
        while not list(tmp_path.glob("checkpoints/*/run-1.safetensors")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    with pytest.raises(SystemExit, match=r"unfinished work \(run-1"):
        run_script("ogbn_arxiv", *flags)
    with pytest.raises(SystemExit, match=r"its lr is 0\.005, not 0\.5"):
        run_script("ogbn_arxiv", *flags, "--resume", "--lr=0.5")
    for name, more in ("resumed", "--resume"), ("unbroken", "--no-resume"):
        outputs = ["--json", tmp_path / f"{name}.json", "--save", tmp_path / name]
        run_script("ogbn_arxiv", *flags, more, *outputs)
    assert same_weights(load_model(tmp_path / "resumed"), load_model(tmp_path / "unbroken"))
    resumed, unbroken = (
        [run["history"] for run in json.loads((tmp_path / f"{name}.json").read_text())["runs"]]
        for name in ("resumed", "unbroken")
    )
    assert resumed == unbroken


def test_under_torchrun_one_rank_writes(tmp_path):
    flags = [*SMALL, "--synthetic", "--scale=0.01", "--epochs=2", "--runs=1", "--root", tmp_path]
    printed = torchrun("experiments/ogbn_arxiv.py", *flags, "--json", tmp_path / "out.json")
    found = json.loads((tmp_path / "out.json").read_text())
    assert printed.count(found["leaderboard_row"]) == 1
    assert found["hardware"].startswith("2 × ")
