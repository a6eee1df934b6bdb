"""Runs pyg_sage against one rival at a time, in turns, so that both meet the same machine."""

import os
import pickle
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.cases import ALLOCATORS, OURS, SIDES, Case, Rival

Row = dict[str, Any]

_CHECKOUT = Path(__file__).resolve().parents[2]
_TOLERANCE = 1e-4


class Failure(Exception):
    """A worker died, or a model computes another function."""


class Worker:
    """A running `worker.py`."""

    def __init__(self, python: Path, side: str, graphs: Path, env: dict[str, str]) -> None:
        self.name, self.log = SIDES[side][0], tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [str(python), "-m", "experiments.benchmarks.worker", side, str(graphs)]
        pipe = subprocess.PIPE
        self.process: Any = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self.log, cwd=_CHECKOUT, env=env
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            if self.process.wait() == -signal.SIGKILL:
                raise Failure(f"{self.name} was killed (out of memory)") from None
            self.log.seek(0)
            raise Failure(f"{self.name} failed\n{self.log.read()[-2000:]}") from None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for stream in (self.process.stdin, self.process.stdout, self.log):
            with suppress(BrokenPipeError):
                stream.close()


class Contest:
    """Measures cases under one allocator, with at most two workers alive."""

    def __init__(
        self,
        pythons: dict[str, Path],
        graphs: Path,
        threads: int,
        allocator: str,
        baseline: Path | None = None,
    ) -> None:
        self.pythons, self.graphs, self.allocator = pythons, graphs, allocator
        self.env = {k: v for k, v in os.environ.items() if k not in ALLOCATORS["tuned"]}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages have their bytecode.
        self.env |= ALLOCATORS[allocator] | {"DGLBACKEND": "pytorch"}
        self.env |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        if baseline:
            self.env["BASELINE_CHECKOUT"] = str(baseline)
        self.workers: dict[str, Worker] = {}

    def run(self, cases: list[Case]) -> Iterator[Row]:
        """One row for each case and rival. A side's cases run together, as it loads them once."""
        cases = [case for case in cases if self.allocator in case.allocators]
        bouts = [(case, rival) for case in cases for rival in case.rivals]
        bouts.sort(key=lambda bout: (bout[0].alone, list(SIDES).index(bout[1].side)))
        try:
            self._write_graphs(cases)
            for case, rival in bouts:
                yield self._bout(replace(case, form=rival.form), rival)
        finally:
            self._keep()

    def _write_graphs(self, cases: list[Case]) -> None:
        graphs = {case.graph for case in cases} | {case.exact().graph for case in cases}
        for graph in graphs:
            if not (self.graphs / graph.folder).exists():
                self._worker(OURS).ask("write", graph)
        self._keep()

    def _worker(self, side: str, home: str = OURS, **env: str) -> Worker:
        """`home` is the environment for a side that would otherwise run in ours."""
        if side not in self.workers:
            python = self.pythons[home if SIDES[side][1] == OURS else SIDES[side][1]]
            self.workers[side] = Worker(python, side, self.graphs, self.env | env)
        return self.workers[side]

    def _keep(self, *sides: str) -> None:
        for side in set(self.workers) - set(sides):
            self.workers.pop(side).close()

    def _bout(self, case: Case, rival: Rival) -> Row:
        row: Row = {"case": case.name, "rival": rival.label, "allocator": self.allocator}
        row |= {"ours": {"seconds": []}, "theirs": {"seconds": []}}
        results = {OURS: row["ours"], rival.side: row["theirs"]}
        self._keep(*results)
        try:
            if case.same_function and rival.side != "floor":
                row["difference"] = self._difference(case.exact(), rival.side)
            (self._alone if case.alone else self._in_turns)(case, results)
        except Failure as failure:
            row["failure"] = str(failure)
            self._keep()
        return row

    def _difference(self, case: Case, side: str) -> float:
        ours, theirs = (np.array(self._worker(s).ask("outputs", case)) for s in (OURS, side))
        difference = float(abs(ours - theirs).max()) if ours.shape == theirs.shape else np.inf
        if not difference < _TOLERANCE:
            raise Failure(f"the models' outputs differ by {difference:.2g}")
        return difference

    def _in_turns(self, case: Case, results: dict[str, Row]) -> None:
        workers = [(self._worker(side), result) for side, result in results.items()]
        for worker, _ in workers:
            worker.ask("prepare", case)
        for _ in range(case.turns):
            for worker, result in workers:
                result["seconds"] += worker.ask("turn")
        for worker, result in workers:
            result |= {"peak_bytes": worker.ask("finish"), "versions": worker.ask("versions")}

    def _alone(self, case: Case, results: dict[str, Row]) -> None:
        if case.work == "start" and case.compiled:  # Fills the kernel caches.
            self._keep()
            for side in results.keys() & {OURS, "baseline"}:
                self._worker(side, case.environment).ask("outputs", case)
        for _ in range(case.turns):
            for side, result in results.items():
                self._keep()
                with tempfile.TemporaryDirectory() as empty:
                    env = {} if case.compiled else {"NUMBA_CACHE_DIR": empty}
                    start, worker = time.perf_counter(), self._worker(side, case.environment, **env)
                    worker.ask("prepare", case)
                    seconds = worker.ask("turn")
                    whole = time.perf_counter() - start
                result["seconds"] += [whole] if case.work == "start" else seconds
                result |= {"peak_bytes": worker.ask("finish"), "versions": worker.ask("versions")}
        self._keep()
