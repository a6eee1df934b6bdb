import inspect
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import pyg_sage
from pyg_sage import tables
from pyg_sage.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with two small tables; gives its status and both outputs."""
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("".join(f"{i:03},{(i + 2) % 12:03},{i}\n" for i in range(12)))
    rows = "".join(f"{i:03},{i % 2 + i / 50},{['=a', 'b'][i % 2]}\n" for i in range(12))
    Path("nodes.csv").write_text("id,size,kind\n" + rows)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def test_the_four_commands(run):
    files = "--edges edges.csv --nodes nodes.csv --no-header"
    status, out, err = run(f"train {files} --label kind --epochs 2 --out model/")
    assert status == 0 and "majority class" in out and "left out 'column3'" in err
    assert {"curves.png", "confusion.png", "embeddings.png"} < set(os.listdir("model"))
    assert run(f"embed model/ {files} --out z.parquet")[0] == 0
    assert pd.read_parquet("z.parquet").id.tolist() == [f"{i:03}" for i in range(12)]
    assert run(f"predict model/ {files} --out p.csv --quiet") == (0, "", "")
    assert set(pd.read_csv("p.csv")["class"]) <= {"'=a", "b"}
    assert run(f"recommend model/ {files} --top 3 --out p.csv")[0] == 1
    assert run(f"recommend model/ {files} --top 3 --out p.csv --force")[0] == 0
    assert len(pd.read_csv("p.csv")) == 36


def test_a_proposal_trains_and_the_saved_declaration_serves(run, monkeypatch):
    monkeypatch.setattr("pyg_sage.tables.pictures.draw", lambda *arguments: None)
    Path("seen.csv").write_text("uid::iid\n" + "".join(f"{n % 7}::={n % 9}\n" for n in range(30)))
    status, out, _ = run("inspect seen.csv --delimiter ::")
    Path("graph.toml").write_text(out)
    assert status == 0 and run("train --graph graph.toml --epochs 1 --out a/model")[0] == 0
    assert run("recommend a/model --graph a/model/graph.toml --only 3 --top 2 --out r.csv")[0] == 0
    found = pd.read_csv("r.csv")
    assert found.source.tolist() == [3, 3] and found.target.str.startswith("'=").all()
    assert pd.read_csv("a/model/held_out.csv").target.str.startswith("'=").all()


def test_a_remedy_beside_a_toml_file_is_an_entry_of_it(run):
    edges = '[tables.e]\nfile = "edges.csv"\nlinks = { column1 = "n", column2 = "n" }\n'
    Path("graph.toml").write_text(f'[tables.n]\n{edges}header = false\ntypes = {{ column3 = "x" }}')
    assert "the TOML's types gives column" in run("train --graph graph.toml --out m")[2]
    assert "drop --skip" in run("train --graph graph.toml --skip a --out m")[2]


def test_the_demo_overwrites_nothing_and_its_next_step_works(run, monkeypatch):
    monkeypatch.setattr("pyg_sage.tables.pictures.draw", lambda *arguments: None)
    Path("cora-demo").write_text("mine")
    status, _, err = run("train --demo --epochs 1")
    assert status == 0 and "2,708 nodes, 5,278 edges" in err
    assert Path("cora-demo").read_text() == "mine" and Path("cora-demo-2/model.json").exists()
    assert run(err.partition("Next: pyg-sage ")[2])[0] == 0
    assert len(pd.read_csv("predictions.csv")) == 2708


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("train --edges edges.csv", 2, "--out"),
        ("train --out m", 2, "--edges"),
        ("embed model --edges edges.csv", 2, "--out"),
        ("recommend model --edges edges.csv --out a.csv --top 0", 2, "--top"),
        ("embed model --edges edges.csv --out a.csv", 1, "model is not a saved model"),
        ("train --edges absent.csv --out m", 1, "absent.csv: cannot be read"),
        ("train --edges edges.csv --out edges.csv/m", 1, "not a writable folder"),
        ("train --edges edges.csv --out m --label kind", 1, "--nodes"),
        ("train --edges edges.csv --nodes nodes.csv --out m --label no", 1, "no column 'no'"),
        ("train --edges edges.csv --out m --types zip", 2, "--types takes items such as"),
        ("train --graph edges.csv --out m", 1, "edges.csv: Expected '='"),
        ("train --graph g.toml --edges edges.csv --out m", 2, "drop --edges"),
        ("train --edges edges.csv --out m --device abacus", 1, "abacus"),
        (f"train --edges edges.csv --out {'m' * 300}", 1, "too long"),
    ],
)
def test_a_mistake_gets_one_line(run, line, status, cause):
    found, out, err = run(line)
    assert (found, out) == (status, "") and err.count("\n") == 1
    assert err.startswith("pyg-sage: ") and cause in err
    assert sorted(os.listdir()) == ["edges.csv", "nodes.csv"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("", "train"), ("learn", "learn"), ("train --labl a", "--labl"), ("train --seed x", "--seed")],
)
def test_a_wrong_flag_is_named(run, line, cause):
    status, out, err = run(line)
    assert (status, out) == (2, "") and cause in err


def test_the_version(run):
    assert run("--version") == (0, f"pyg-sage {pyg_sage.__version__}\n", "")


@pytest.mark.parametrize("command", ["train", "embed", "predict", "recommend", "inspect"])
def test_each_keyword_is_a_flag_with_the_same_help(run, command):
    def squeezed(text):
        return re.sub(r"\x1b\[[\d;]*m|[^a-z]", "", text.lower())

    status, out, _ = run(f"{command} --help")
    operation = getattr(tables, command)
    assert status == 0
    for name in inspect.signature(operation).parameters:
        (text,) = re.findall(rf"\n    {name}: (.*)", operation.__doc__)
        assert f" {name}: " not in out  # As when it is taken for a line of the flag before it.
        assert squeezed(text) in squeezed(out)
        assert name in ("model", "files") or f"--{name.replace('_', '-')}" in out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(run, monkeypatch, number):
    def interrupted(*arguments):
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            raise RuntimeError("Query interrupted") from None

    monkeypatch.setattr("pyg_sage.tables.pictures.draw", interrupted)
    result = run("train --edges edges.csv --out m --epochs 1 --quiet")
    assert result == (128 + number, "", "pyg-sage: interrupted\n")
    assert sorted(os.listdir()) == ["edges.csv", "nodes.csv"]


def test_an_interrupt_that_is_swallowed_comes_again(run, monkeypatch):
    def deaf(*arguments, **options):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        for _ in range(6000):
            time.sleep(0.01)
        reached.append("the end")

    reached = []
    monkeypatch.setattr("pyg_sage.cli._GRACE_SECONDS", 0.05)
    monkeypatch.setattr("pyg_sage.tables.learning.read_graph", deaf)
    assert run("train --edges edges.csv --out m") == (130, "", "pyg-sage: interrupted\n")
    assert not reached


def test_help_does_not_wait_for_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "pyg_sage", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--no-header" in done.stdout and "tyro" in imported
    assert not imported & {"torch", "pandas", "pyarrow"}
