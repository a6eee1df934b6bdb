"""The race to a validation score. DGL is not needed, and no time is judged."""

import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

from experiments.benchmarks import time_to_score
from experiments.benchmarks.recipes import CHOICES, Race, Recipe, arrays, search
from experiments.benchmarks.sides import pyg_sage_race

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


@pytest.fixture
def graph(tmp_path):
    """A ring whose nodes' classes are their one feature."""
    nodes = np.arange(60)
    x = scipy.sparse.csr_array(np.eye(2)[nodes % 2])
    features = {"x_data": x.data, "x_indices": x.indices, "x_indptr": x.indptr}
    edges, path = np.stack([nodes, np.roll(nodes, 1)]), tmp_path / "ring.npz"
    np.savez(path, edges=edges, y=nodes % 2, train=nodes[:40], val=nodes[40:], **features)
    return path


def test_the_target_favours_dgl():
    curve = [(1.0, 0.5), (2.0, 0.799), (3.0, 0.79), (4.0, 0.8)]
    assert time_to_score.target_of(curve, 0.82, 10_000) == (0.82, 2.0)
    assert time_to_score.target_of(curve, 0.7, 1_000_000) == (0.8, 4.0)


def test_both_sides_get_the_same_search():
    def seconds_of(recipe, limit):
        seconds = recipe.hidden / 32 + abs(recipe.lr - 0.01) + (recipe.fanouts != (5, -1))
        return seconds if seconds < limit else inf

    ours, theirs = (dict(search(seconds_of, side, 1)) for side in ("pyg_sage", "dgl"))
    best = min(ours, key=ours.get)
    assert (best.fanouts, best.lr, best.hidden) == ((5, -1), 0.01, 32)
    assert ours.keys() ^ theirs.keys() == {
        replace(best, exact=False),
        replace(best, normalize=True),
    }
    assert len(ours) == sum(len(values) - 1 for values in CHOICES.values())


def test_our_side_stops_at_the_target(graph, tmp_path):
    folder = time_to_score.graph_folder(tmp_path, graph)
    assert arrays(folder)[1].shape == (2, 120)
    race = Race(folder, Recipe((2, -1), hidden=8, lr=0.03), epochs=40, target=1.0)
    curve, best = pyg_sage_race.run(race)
    assert best == curve[-1][1] == 1 and all(score < 1 for _, score in curve[:-1])
    assert len(pyg_sage_race.run(replace(race, target=inf, epochs=3))[0]) == 3


def test_the_stages_follow_one_another_and_are_kept(graph, tmp_path, monkeypatch, capsys):
    races = []

    def ask(_, side, race):
        races.append(race)
        return [(race.recipe.hidden * (4 if side == "dgl" else 1) + race.seed, 0.8)], 0.75

    worker = contextmanager(lambda *_: iter([SimpleNamespace(ask=ask)]))
    monkeypatch.setattr(time_to_score.Benchmark, "worker", worker)
    options = time_to_score.Options(graph, folder=tmp_path)
    with pytest.raises(ValueError, match="'usual' has to come first"):
        time_to_score.main(replace(options, stages=("final",)))
    time_to_score.main(options)
    printed, count = capsys.readouterr().out, len(races)
    assert "80.00% in 1024 s" in printed
    assert "DGL, searched: 130 s" in printed and "pyg_sage, searched: 34 s" in printed
    assert {race.seed for race in races[-6:]} == {1, 2, 3}  # The search had 0.
    time_to_score.main(options)
    assert len(races) == count and capsys.readouterr().out == printed
    time_to_score.main(replace(options, runs=5))
    assert len(races) == count + 10 and "DGL, searched: 131 s" in capsys.readouterr().out
    time_to_score.main(replace(options, sweeps=2))
    assert races[count + 10].seed == 0 and races[count + 10].target == 0.8  # A new search.
    count = len(races)
    time_to_score.main(replace(options, target=0.9))
    assert "not reached" in capsys.readouterr().out and races[count].target == 0.9
    assert "usual dgl" in json.loads(next(tmp_path.glob("races/*threads.json")).read_text())
