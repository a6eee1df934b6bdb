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
from pyg_sage.training.engine.loop import Record
from pyg_sage.training.model.model import Model
from pyg_sage.training.settings import Settings
from pyg_sage.training.world import World

_PACKAGES = ("pyg_sage", "torch", "torch_geometric", "numba", "ogb")


@dataclass
class Report:
    """One model and one record for each run."""

    metric: str
    world: World
    models: list[Model] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    @property
    def best(self) -> Record:
        """The run with the best validation score."""
        return self.records[self.valid.index(max(self.valid))]

    @property
    def model(self) -> Model:
        """That run's model."""
        return self.models[self.records.index(self.best)]

    @property
    def settings(self) -> Settings:
        return self.models[0].settings

    @property
    def valid(self) -> list[float]:
        """Each run's best validation score."""
        return [record.valid[self.metric] for record in self.records]

    @property
    def test(self) -> list[float]:
        """Each run's test score at its best validation epoch; empty without a test set."""
        return [record.test[self.metric] for record in self.records if record.test]

    def __str__(self) -> str:
        lines = []
        for name in self.records[0].valid:
            parts = [
                f"{part} {percent([getattr(record, part)[name] for record in self.records])}"
                for part in ("valid", "test")
                if name in getattr(self.records[0], part)
            ]
            lines.append(f"{name}: {', '.join(parts)}")
        runs = len(self.records)
        return "\n".join(lines) + (f"\n(mean ± std of {runs} runs)" if runs > 1 else "")

    def to_dict(self) -> dict[str, Any]:
        """The scores as fractions, the settings, the versions and the hardware."""
        out: dict[str, Any] = {"metric": self.metric}
        for part, scores in ("valid", self.valid), ("test", self.test):
            mean = statistics.mean(scores) if scores else None
            out |= {part: scores, f"{part}_mean": mean, f"{part}_std": spread(scores)}
        return out | {
            "parameters": sum(p.numel() for p in self.models[0].parameters()),
            "settings": asdict(self.settings),
            "versions": versions(),
            "hardware": hardware(self.world),
            "runs": [asdict(record) for record in self.records],
        }


def spread(scores: list[float]) -> float:
    """The unbiased standard deviation, or 0 for a single run."""
    return statistics.stdev(scores) if len(scores) > 1 else 0.0


def percent(scores: list[float]) -> str:
    """Such as "83.10%" for one score, and "83.10 ± 0.52%" for several."""
    tail = f" ± {100 * spread(scores):.2f}" if len(scores) > 1 else ""
    return f"{100 * statistics.mean(scores):.2f}{tail}%"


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
