"""The results of several runs, as text and as JSON."""

import json
import platform
import statistics
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pyg_sage.files import PathLike, atomic_path
from pyg_sage.training.metrics import Metric, percent, spread
from pyg_sage.training.model.model import Model
from pyg_sage.training.settings import Settings
from pyg_sage.training.world import World

_PACKAGES = ("pyg_sage", "torch", "torch_geometric", "numba", "ogb")


@dataclass
class Record:
    """How a run went. `valid` and `test` hold each score, by name, of the best validation epoch."""

    seed: int
    stopped_on: str  #: The name of the validation score that chose the epoch.
    valid: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    best_epoch: int = 0
    epochs: int = 0
    steps: int = 0
    finished: bool = False
    #: For each validation: its epoch, the training loss and the validation score.
    history: list[dict[str, float]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    refit: bool = False  #: Whether it was trained again, on more edges, up to its best epoch.
    #: For each baseline, its "valid" and "test" score by the metric that chose the epoch.
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Epoch:
    """What `Execution.on_epoch` is told.

    Attributes:
        run: Such as "run 0", or "run 0 try 2" where validation chooses among settings.
        epoch: Counted from 1.
        loss: The epoch's mean training loss.
        valid: The validation scores by name; None after an epoch that `eval_every` skips.
        model: The model as it is now. Training goes on changing it.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import Execution, train_nodes
        >>> stop = Execution(on_epoch=lambda now: now.epoch == 3)
        >>> train_nodes(cora(), Settings(hidden=16), execution=stop).records[0].epochs
        3
    """

    run: str
    epoch: int
    loss: float
    valid: dict[str, float] | None
    model: Model = field(repr=False)


@dataclass
class Report:
    """What the trainer returns. It prints as its scores, its split and its notes.

    Attributes:
        metric: The name of the score in `valid` and `test`.
        metrics: All that were computed; the first chose the epochs.
        split: Where the first run's training, validation and test parts came from.
        notes: What the trainer left out or changed.
        models: Each run's model.
        records: Each run's scores, learning curve and times.
        parts: For nodes and for labelled pairs, each run's training, validation and test positions.
            For links, its [2, P] validation and test pairs.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import train_nodes
        >>> report = train_nodes(cora(), Settings(hidden=16, epochs=1), runs=2)
        >>> len(report.test), report.split
        (2, 'train_mask, val_mask, test_mask (140 / 500 / 1,000 nodes)')
    """

    world: World
    metric: str = ""
    metrics: tuple[Metric, ...] = ()
    split: str = ""
    notes: list[str] = field(default_factory=list)
    models: list[Model] = field(default_factory=list, repr=False)
    records: list[Record] = field(default_factory=list, repr=False)
    parts: list[tuple[torch.Tensor, ...]] = field(default_factory=list, repr=False)

    def merit(self, record: Record) -> float:
        """A run's validation score, signed so that higher is better."""
        return self.metrics[0].merit(record.valid[self.metric])

    @property
    def best(self) -> Record:
        """The record of the run with the best validation score."""
        return max(self.records, key=self.merit)

    @property
    def model(self) -> Model:
        """That run's model."""
        return self.models[self.records.index(self.best)]

    @property
    def settings(self) -> Settings:
        """Those that every run used."""
        return self.models[0].settings

    @property
    def valid(self) -> list[float]:
        """Each run's best validation score."""
        return [record.valid[self.metric] for record in self.records]

    @property
    def test(self) -> list[float]:
        """Each run's test score at its best validation epoch; empty without a test set."""
        return [record.test[self.metric] for record in self.records if record.test]

    @property
    def baselines(self) -> dict[str, dict[str, list[float]]]:
        """Each baseline's "valid" and "test" scores, one a run."""
        return {
            name: {
                part: [record.baselines[name][part] for record in self.records] for part in parts
            }
            for name, parts in self.records[0].baselines.items()
        }

    @property
    def lost_to(self) -> dict[str, list[str]]:
        """The baselines with a better mean score, and whether on "validation", "test" or both."""
        own, merit = {"valid": self.valid, "test": self.test}, self.metrics[0].merit
        lost = {
            name: [
                part.replace("valid", "validation")
                for part, scores in parts.items()
                if merit(sum(own[part]) - sum(scores)) < 0
            ]
            for name, parts in self.baselines.items()
        }
        return {name: parts for name, parts in lost.items() if parts}

    def _beside_baselines(self) -> list[str]:
        metric, lines = self.metrics[0], []
        for name, parts in self.baselines.items():
            shown = ", ".join(f"{part} {metric.format(scores)}" for part, scores in parts.items())
            lines.append(f"Baseline {metric.name}, {name}: {shown}")
        losses = self.lost_to.items()
        return lines + [f"The model loses to {k} on {' and '.join(parts)}." for k, parts in losses]

    def __str__(self) -> str:
        lines, formats = [], {metric.name: metric.format for metric in self.metrics}
        for name in self.records[0].valid:
            parts = []
            for part in "valid", "test":
                scores = [getattr(record, part).get(name) for record in self.records]
                if None not in scores:
                    parts.append(f"{part} {formats.get(name, percent)(scores)}")
            lines.append(f"{name}: {', '.join(parts)}")
        lines += self._beside_baselines()
        if len(self.records) > 1:
            lines.append(f"(mean ± std of {len(self.records)} runs)")
        return "\n".join([*lines, f"Split: {self.split}", *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Returns the scores, the settings, the versions and the hardware, ready for JSON.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import train_nodes
            >>> train_nodes(cora(), Settings(hidden=16, epochs=1)).to_dict()["settings"]["hidden"]
            16
        """
        out: dict[str, Any] = {"metric": self.metric, "parts": self.split, "notes": self.notes}
        for part, scores in ("valid", self.valid), ("test", self.test):
            mean = statistics.mean(scores) if scores else None
            out |= {part: scores, f"{part}_mean": mean, f"{part}_std": spread(scores)}
        return out | {
            "baselines": self.baselines,
            "parameters": sum(p.numel() for p in self.models[0].parameters()),
            "settings": asdict(self.settings),
            "versions": versions(),
            "hardware": hardware(self.world),
            "runs": [asdict(record) for record in self.records],
        }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def hardware(world: World) -> str:
    name = platform.processor() or platform.machine()
    if world.device.type == "cuda":
        name = torch.cuda.get_device_name(world.device)
    elif world.device.type != "cpu":
        name = str(world.device)
    else:
        with suppress(OSError, IndexError):
            name = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0][3:]
        name += f", {torch.get_num_threads()} threads"
    return name if world.size == 1 else f"{world.size} × {name}"


def write_json(content: dict[str, Any], path: PathLike) -> None:
    with atomic_path(path) as new:
        new.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
