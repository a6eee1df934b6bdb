"""One side's process, in its own environment: `python -m ...worker SIDE GRAPHS_FOLDER`.

It reads pickled `(method, arguments)` requests from its parent, and answers with plain values.
"""

import ctypes
import gc
import os
import pickle
import re
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from experiments.benchmarks.cases import Case, Graph

_TURN_SECONDS = 0.1
_PROCESS = Path("/proc/self")


class Service:
    """The requests that a worker answers."""

    def __init__(self, side: str, root: Path) -> None:
        self.side = import_module(f"experiments.benchmarks.sides.{side}").Runner(root)
        self.threads = int(os.environ["OMP_NUM_THREADS"])

    def versions(self) -> dict[str, str]:
        return {name: str(import_module(name).__version__) for name in self.side.packages}

    def write(self, graph: Graph) -> None:
        name = "typed_graphs" if graph.typed else "graphs"
        import_module(f"experiments.benchmarks.{name}").write(graph, self.side.root / graph.folder)

    def outputs(self, case: Case) -> list[list[float]]:
        """What the case's first call returns. The graph in memory stays there."""
        return getattr(type(self.side)(self.side.root), case.work)(case)().tolist()

    def race(self, side: str, race: Any) -> Any:
        """One training run of time_to_score.py."""
        return import_module(f"experiments.benchmarks.sides.{side}_race").run(race)

    def prepare(self, case: Case) -> None:
        """Sets the case up, and measures peak memory from then on."""
        torch.set_num_threads(case.threads or self.threads)
        torch.manual_seed(0)
        self.job = getattr(self.side, case.work)(case)
        self.alone = case.alone
        _trim()
        (_PROCESS / "clear_refs").write_text("5")
        if case.warm_up:
            self.job()
            _settle()

    def turn(self) -> list[float]:
        """The seconds of each call: one, or as many as fill a turn."""
        seconds: list[float] = []
        while not seconds or (sum(seconds) < _TURN_SECONDS and not self.alone):
            start = time.perf_counter()
            self.job()
            seconds.append(time.perf_counter() - start)
        if not self.alone:
            _settle()
        return seconds

    def finish(self) -> int:
        """The process's peak resident bytes during the case."""
        peak = re.findall(r"VmHWM:\s*(\d+)", (_PROCESS / "status").read_text())[0]
        del self.job
        return int(peak) * 1024


def _trim() -> None:
    """Hands earlier cases' memory back, which the tuned allocator would otherwise keep."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def _settle() -> None:
    """Waits until idle OpenMP threads stop spinning, or they would slow the next side's turn."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # What a library prints is no answer.
    (_PROCESS / "oom_score_adj").write_text("1000")  # When memory runs out, a worker goes first.
    service = Service(sys.argv[1], Path(sys.argv[2]))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        answers.write(pickle.dumps(getattr(service, method)(*arguments)))


if __name__ == "__main__":
    main()
