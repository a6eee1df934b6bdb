import json
import os
import socket
from pathlib import Path

import numpy as np
import pytest

from pyg_sage.datasets import cora
from pyg_sage.training import load_model
from tests.commands import run_script
from tests.graphs import tastes

QUICK = ["--device", "cpu", "--no-progress"]


def real(folder):
    present = Path(os.environ.get("PYG_SAGE_DATA", "absent"), folder).is_dir()
    return pytest.mark.skipif(not present, reason=f"needs {folder} in $PYG_SAGE_DATA")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_, **__):
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def results(tmp_path, name, *arguments):
    run_script(name, *QUICK, *arguments, "--json", tmp_path / "out.json")
    return json.loads((tmp_path / "out.json").read_text())


def test_cora_needs_no_files_and_writes_what_is_asked(tmp_path, capsys):
    outputs = ["--plot", tmp_path / "plots", "--save", tmp_path / "model"]
    flags = ["--epochs", 40, "--runs", 2, "--root", tmp_path / "nothing"]
    found = results(tmp_path, "cora", *flags, *outputs)
    printed = capsys.readouterr().out
    assert found["model"] in printed and "pseudo-labels of unlabelled nodes (" in found["model"]
    (split,) = (line for line in printed.splitlines() if "split:" in line.lower())
    assert "split: random" in split and "140 / 500 / 1,000 nodes" in split
    assert found["metric"] == "accuracy" and min(found["test"]) > 0.72
    assert found["test_mean"] == pytest.approx(np.mean(found["test"]))
    assert found["settings"]["epochs"] == 40 and "torch" in found["versions"]
    assert len(list((tmp_path / "plots").glob("*.png"))) == 3
    seed = int(np.argmax(found["valid"]))
    data = cora(seed)
    right = load_model(tmp_path / "model").predict(data).argmax(1) == data.y
    assert float(right[data.test_mask].float().mean()) == pytest.approx(found["test"][seed])


def test_the_basic_recipe_is_the_basic_network(tmp_path):
    settings = results(tmp_path, "cora", "--recipe", "basic", "--epochs", 2)["settings"]
    assert (settings["fanouts"], settings["head"], settings["consistency"]) == ([5, 1], False, 0)


def test_the_public_split_offline_says_which_files_to_put_where(tmp_path):
    with pytest.raises(SystemExit, match=r"ind\.cora\.x") as stop:
        run_script("cora", "--split", "public", "--root", tmp_path)
    assert str(tmp_path / "Cora" / "raw") in str(stop.value)


@pytest.mark.parametrize("recipe", ["best", "links", "basic"])
def test_cora_without_labels(tmp_path, recipe):
    flags = ["--recipe", recipe, "--epochs", 6, "--hidden", 64, "--embeddings", tmp_path / "z.npy"]
    found = results(tmp_path, "cora_unsupervised", *flags)
    assert found["metric"] == "accuracy" and found["test_mean"] > 0.55
    assert np.load(tmp_path / "z.npy").shape == (2708, 64)


def test_cora_links(tmp_path):
    found = results(tmp_path, "cora_link", "--epochs", 2, "--hidden", 64)
    assert found["metric"] == "roc_auc" and found["test_mean"] > 0.85
    assert {"average_precision", "hits@20"} < found["runs"][0]["test"].keys()


@pytest.mark.parametrize(
    ("name", "epochs", "floor"),
    [
        pytest.param("citeseer", 40, 0.62, marks=real("CiteSeer")),
        pytest.param("citeseer_unsupervised", 2, 0.58, marks=real("CiteSeer")),
        pytest.param("minesweeper", 5, 0.85, marks=real("minesweeper")),
        pytest.param("facebook", 2, 0.8, marks=real("facebook")),
    ],
)
def test_real_data(tmp_path, name, epochs, floor):
    assert results(tmp_path, name, "--epochs", epochs)["valid_mean"] > floor


def test_gowalla_reads_lightgcns_files(tmp_path):
    (tmp_path / "gowalla").mkdir()
    rows = tastes()[1].view(200, 12).tolist()
    for name, part in ("train", slice(0, 9)), ("test", slice(9, 12)):
        lines = (" ".join(map(str, [user, *row[part]])) for user, row in enumerate(rows))
        (tmp_path / f"gowalla/{name}.txt").write_text("\n".join(lines) + "\n")
    flags = ["--root", tmp_path, "--hidden", 16, "--epochs", 20, "--temperature", 0.4]
    found = results(tmp_path, "gowalla", *flags)
    assert found["metric"] == "recall@20" and found["runs"][0]["refit"]
    assert "600 held-out pairs" in found["parts"]
    assert found["test_mean"] > found["baselines"]["popularity"]["test"][0] + 0.2


def test_the_search_keeps_what_helps_and_shows_no_test_score(capsys):
    run_script("search", "cora", "--epochs", 20, "--lr", 1e-7, "lr=0.01", "lr=1e-8")
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) == 4 and "test" not in printed
    assert "'lr'" not in printed.splitlines()[-1]  # 0.01 won, and is the default.


def test_a_bad_flag_value_is_one_line():
    with pytest.raises(SystemExit, match="cannot use the device"):
        run_script("cora", "--device", "abacus")
