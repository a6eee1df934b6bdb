"""Checkpoints: one safetensors file a run, replaced atomically, with its JSON in the metadata."""

import json
import time
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from pyg_sage.files import Format, atomic_path

FORMAT_VERSION = 1
_FORMAT = "pyg_sage.checkpoint"
_REST = 20  # Training goes on this many times as long as a save took, before the next one.

#: Tensors by group ("net", "best" and so on) and name.
Groups = dict[str, dict[str, Tensor]]


class Checkpoint:
    """One run's file. `owner` describes the run, and a file of another is refused."""

    def __init__(self, path: Path, owner: dict[str, Any]) -> None:
        self.path, self.owner, self.next_save = path, json.loads(json.dumps(owner)), 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self.next_save

    def save(self, groups: Groups, record: dict[str, Any]) -> None:
        start = time.monotonic()
        tensors = {
            f"{group}/{name}": value.detach().to("cpu", copy=True).contiguous()
            for group, values in groups.items()
            for name, value in values.items()
        }
        header = {"format": _FORMAT, "version": FORMAT_VERSION, "owner": self.owner}
        with atomic_path(self.path) as new:
            save_file(tensors, new, {"pyg_sage": json.dumps(header | {"record": record})})
        self.next_save = time.monotonic() + _REST * (time.monotonic() - start)

    def start(self, resume: bool, restart: bool) -> tuple[Groups, dict[str, Any]] | None:
        """What the run goes on from, or None if it starts afresh."""
        return self.load() if resume and not restart else None

    def load(self) -> tuple[Groups, dict[str, Any]] | None:
        """What was saved last, or None if nothing was."""
        if not self.path.exists():
            return None
        groups: Groups = {}
        try:
            with safe_open(self.path, "pt") as file:
                header = Format(_FORMAT, FORMAT_VERSION).loads(file.metadata()["pyg_sage"])
                for key in file.keys():  # noqa: SIM118 (not a mapping)
                    group, _, name = key.partition("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        except (KeyError, TypeError, ValueError, SafetensorError) as error:
            raise ValueError(f"cannot open the checkpoint {self.path}: {error}") from error
        for name, value in header["owner"].items():
            if self.owner.get(name) != value:
                raise ValueError(
                    f"the checkpoint {self.path} is of another run: its {name} is {value}, not "
                    f"{self.owner.get(name)}"
                )
        return groups, header["record"]
