"""The estimate of the running time, against a clock that only steps and inference move."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from pyg_sage.training import Settings, train_nodes
from pyg_sage.training.engine import estimate, loop
from tests.graphs import communities
from tests.training.helpers import QUIET


@pytest.mark.parametrize(
    ("batch_size", "lines"),
    [
        (
            6,  # 18 steps and 2 validations a run.
            [
                "31.0 minutes more for 2 × 3 epochs (60 s a step, without validation)",
                "54.0 minutes more for 2 × 3 epochs (60 s a step and 600 s a validation)",
            ],
        ),
        (18, ["37.0 minutes more for 2 × 3 epochs (60 s a step and 600 s a validation)"]),
    ],
)
def test_it_counts_the_steps_and_validations_that_are_left(batch_size, lines, monkeypatch, capsys):
    clock, step, infer = SimpleNamespace(now=0), loop.Loop._step, loop.Task.infer

    def slow_step(*args):
        clock.now += 60 if clock.now else 1000  # The first one compiles.
        return step(*args)

    def slow_infer(*args):
        clock.now += 600
        return infer(*args)

    monkeypatch.setattr(loop.Loop, "_step", slow_step)
    monkeypatch.setattr(loop.Task, "infer", slow_infer)
    monkeypatch.setattr(estimate, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    settings = Settings((2,), 4, epochs=3, eval_every=2, batch_size=batch_size)
    execution = replace(QUIET, estimate=True)
    train_nodes(communities(60), settings, runs=2, first_seed=7, execution=execution)
    assert capsys.readouterr().err.splitlines() == [f"Estimate: {line}." for line in lines]


def test_it_has_a_line_of_its_own_beside_the_progress_bar(capsys):
    execution = replace(QUIET, estimate=True, progress=True)
    train_nodes(communities(60), Settings((2,), 4, epochs=1, batch_size=6), execution=execution)
    assert any(line.startswith("Estimate:") for line in capsys.readouterr().err.splitlines())
