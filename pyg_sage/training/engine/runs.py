"""Carries out one run, afresh or from its checkpoint."""

import sys
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from pyg_sage.training.engine.checkpoint import Checkpoint, Groups, opening, read
from pyg_sage.training.engine.estimate import Estimate
from pyg_sage.training.engine.loop import Loop
from pyg_sage.training.engine.precision import precision_notes
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.problems import Problem
from pyg_sage.training.report import Record, Report
from pyg_sage.training.settings import Execution, Settings, stored_settings


@dataclass
class Runner:
    """What the runs of one call share."""

    execution: Execution
    report: Report
    estimate: Estimate | None = None
    is_first: bool = True

    def say(self, line: str, always: bool = False) -> None:
        if line and self.report.world.is_main and (always or self.execution.progress):
            tqdm.write(line, sys.stderr)  # A progress bar may be showing.

    def _path(self, name: str) -> Path:
        return Path(self.execution.checkpoint or "", f"{name.replace(' ', '-')}.safetensors")

    def begun_with(self, name: str) -> tuple[Settings, str] | None:
        """The settings and the metric of a run that is to be resumed."""
        path = self._path(name)
        if not self.execution.resume:
            return None
        owner = self.report.world.on_main(lambda: path.exists() and read(path)["owner"])
        if not owner:
            return None
        known = {field.name: owner[field.name] for field in fields(Settings) if field.name in owner}
        with opening(path):
            return stored_settings(known), str(owner["metric"])

    def run(
        self,
        name: str,
        problem: Problem,
        settings: Settings,
        metrics: tuple[Metric, ...],
        record: Record,
    ) -> tuple[Model, Record]:
        """Starts from this new `record`, or from the checkpoint's."""
        execution, world, metric = self.execution, self.report.world, metrics[0]
        shape, seed = problem.start.shape(problem.shape(settings)), record.seed
        checkpoint = saved = None
        if execution.checkpoint is not None:
            run = {"seed": seed, "metric": metric.name, "number of processes": world.size}
            owner = asdict(settings) | run | {"data": problem.checksum} | problem.start.checksums
            checkpoint = opened = Checkpoint(self._path(name), owner)
            saved = world.on_main(lambda: opened.start(execution.resume, execution.restart))
            if execution.resume and saved is None and self.is_first:
                path = self._path(name)
                self.say(f"Nothing to resume: there is no {path}. Starting afresh.", always=True)
        self.is_first = False
        if saved is not None:
            with opening(self._path(name)):
                groups, record, shape = _resumed(*saved, shape, settings, metric)
            progress = "finished" if record.finished else f"after epoch {record.epochs}"
            self.say(f"{name}: resumed from {self._path(name)}, {progress}", always=True)

        with torch.random.fork_rng([world.device] if world.device.type == "cuda" else []):
            torch.manual_seed(seed)
            task = problem.task(settings, shape, metrics, world)
            notes = precision_notes(settings.precision, world.device)
            for note in problem.notes + task.notes + notes:
                if note not in self.report.notes:
                    self.report.notes.append(note)
                    self.say(note)
            if not self.report.records:
                self.say(task.placement)
            loop = Loop(task, record, checkpoint, execution.on_epoch, self.estimate)
            if saved is not None:
                with opening(self._path(name)):
                    loop.restore(groups)
            model = loop.run(name, execution.progress)
        score = f"valid {metric.name} {metric.format([record.valid[metric.name]])}"
        if not record.refit:
            self.say(f"{name}: {score} at epoch {record.best_epoch} of {record.epochs}")
        return model, record


def _resumed(
    groups: Groups, saved: dict[str, Any], shape: Shape, settings: Settings, metric: Metric
) -> tuple[Groups, Record, Shape]:
    """A run keeps the shape that it began with, though a new run might get another."""
    record = Record(**{key: value for key, value in saved.items() if key != "shape"})
    counts = record.seed, record.best_epoch, record.epochs, record.steps
    numbers = [record.valid[metric.name], *record.test.values(), *record.seconds.values()]
    numbers += [point[key] for point in record.history for key in ("epoch", "loss", "valid")]
    if not (  # Format 1 has no checksum to vouch for these.
        all(isinstance(count, int) and count >= 0 for count in counts)
        and all(isinstance(number, int | float) for number in numbers)
        and record.epochs < settings.epochs + record.finished
    ):
        raise ValueError("it describes no run")
    if "shape" in saved:
        return groups, record, replace(Shape.stored(saved["shape"]), graphs=shape.graphs)
    # Format 1 holds the network alone, and had no outputs for classes of the test set alone.
    last = "head" if settings.head else f"convs.{len(settings.fanouts) - 1}"
    classes = shape.num_classes and len(groups["best"][f"{last}.bias"])
    for group in groups.keys() & {"best", "net", "scored"}:
        groups[group] = {f"net.{name}": value for name, value in groups[group].items()}
    return (
        groups,
        record,
        replace(shape, num_classes=classes, lossy_diffusion=True, calibrated=False),
    )
