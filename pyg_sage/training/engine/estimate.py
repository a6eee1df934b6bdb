"""Says early how long all the runs will take."""

import math
import statistics
from collections.abc import Callable, Iterator
from time import perf_counter

import torch
from torch_geometric.data import Data

from pyg_sage.training.report import Record
from pyg_sage.training.tasks.task import Task

_TIMED_STEPS = 5  # Their median passes over the first, which compiles the kernels.


class Estimate:
    """Speaks after the first steps, and again after the first validation."""

    def __init__(self, stop: int, say: Callable[[str], None]) -> None:
        """The runs' seeds count up to `stop`, and each is taken to be like the first."""
        self.stop, self.say = stop, say
        self.steps: list[float] = []
        self.has_steps = self.has_validation = False

    def watch(self, batches: Iterator[Data], task: Task, record: Record) -> Iterator[Data]:
        """An epoch's batches. A step lasts from one request for a batch to the next."""
        if self.has_steps and record.history and not self.has_validation:
            self.has_validation = True
            self.say(self._line(task, record))
        start = perf_counter()
        for batch in batches:
            yield batch
            if self.has_steps:
                continue
            if task.world.device.type == "cuda":
                torch.cuda.synchronize(task.world.device)
            end = perf_counter()
            self.steps.append(end - start)
            start = end
            if len(self.steps) >= min(_TIMED_STEPS, task.settings.epochs * task.num_steps()):
                self.has_steps, self.has_validation = True, bool(record.history)
                self.say(self._line(task, record))

    def _line(self, task: Task, record: Record) -> str:
        settings, step = task.settings, statistics.median(self.steps)
        runs = self.stop - record.seed
        total = step * (runs * settings.epochs * task.num_steps() - record.steps)
        basis = f"{step:.3g} s a step, without validation"
        if done := len(record.history):
            each = (record.seconds["inference"] + record.seconds["evaluation"]) / done
            total += each * (runs * math.ceil(settings.epochs / settings.eval_every) - done)
            basis = f"{step:.3g} s a step and {each:.3g} s a validation"
        unless = ", unless they stop early" if settings.patience else ""
        work = f"{runs} × {settings.epochs} epochs"
        return f"Estimate: {_duration(total)} more for {work}{unless} ({basis})."


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("hours", 3_600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} seconds"
