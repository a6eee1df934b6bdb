"""Checkpoints: one safetensors file a run, replaced atomically, with its JSON in the metadata."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from pyg_sage import files
from pyg_sage.training.settings import Settings

_FORMAT = files.Format("pyg_sage.checkpoint", 2)
_REST = 20  # Training goes on this many times as long as a save took, before the next one.
_RESTART = "pass --restart (restart=True) to start afresh"

#: Tensors by group ("net", "best" and so on) and name.
Groups = dict[str, dict[str, Tensor]]


class Checkpoint:
    """One run's file. `owner` describes the run, and a file of another is refused."""

    def __init__(self, path: Path, owner: dict[str, Any]) -> None:
        self.path, self.owner, self.next_save = path, owner, 0.0
        self.started = path.with_suffix(".started")  # Marks a run that may have saved nothing yet.
        # Shared within a thread, where the traceback of an interrupted run may still hold it.
        self.lock = FileLock(path.absolute().with_name(f".{path.stem}.lock"), is_singleton=True)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self.next_save

    def start(self, resume: bool, restart: bool) -> tuple[Groups, dict[str, Any]] | None:
        """Claims the file. Returns what the run goes on from, or None if it starts afresh."""
        if resume and restart:
            raise ValueError("resume and restart exclude each other: pass one of them")
        folder, exists = self.path.parent, self.path.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(f"another live run is using the checkpoint {self.path}") from None
        files.clear_leftovers(self.path)
        if exists and not (resume or restart) and (run := unfinished_run(folder)):
            raise ValueError(
                f"{folder} holds unfinished work ({run}): pass --resume (resume=True) to go on, "
                f"or {_RESTART}"
            )
        saved = self._load() if resume and exists else None
        self.started.touch()
        if saved and saved[1]["finished"]:
            self._finish()
        return saved

    def save(self, groups: Groups, record: dict[str, Any]) -> None:
        start = time.monotonic()
        tensors = {
            f"{group}/{name}": value.detach().to("cpu", copy=True).contiguous()
            for group, values in groups.items()
            for name, value in values.items()
        }
        header = {"owner": self.owner, "record": record, "tensors": _describe(tensors)}
        try:
            with files.atomic_path(self.path) as new:
                save_file(tensors, new, {"pyg_sage": _FORMAT.dumps(header)})
        except (OSError, SafetensorError) as error:
            raise OSError(
                f"cannot write the checkpoint {self.path} ({error}). What was saved before is "
                "whole: once the folder can be written, pass --resume (resume=True)"
            ) from error
        if record["finished"]:
            self._finish()
        self.next_save = time.monotonic() + _REST * (time.monotonic() - start)

    def _finish(self) -> None:
        self.started.unlink(missing_ok=True)
        self.lock.release(force=True)
        Path(self.lock.lock_file).unlink(missing_ok=True)

    def _load(self) -> tuple[Groups, dict[str, Any]]:
        header = read(self.path, tensors=True)
        if changed := differences(header["owner"], self.owner):
            raise ValueError(
                f"the checkpoint {self.path} is of another run: {'; '.join(changed)}. "
                f"Repeat that run's arguments, or {_RESTART}"
            )
        groups: Groups = {}
        for key, tensor in header["tensors"].items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor.clone()  # It may map the file.
        return groups, header["record"]


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Turns whatever a damaged checkpoint raises into one line."""
    try:
        yield
    except (*files.DAMAGE, SafetensorError) as error:
        raise ValueError(
            f"cannot open the checkpoint {path} ({files.one_line(error)}): {_RESTART}"
        ) from error


def read(path: Path, tensors: bool = False) -> dict[str, Any]:
    """A checkpoint's checked `owner` and `record`, and on request its `tensors`."""
    with opening(path):
        with safe_open(path, "pt") as file:
            header = _FORMAT.loads(file.metadata()["pyg_sage"])
        if not (header["owner"].keys() and isinstance(header["record"]["finished"], bool)):
            raise ValueError("it describes no run")
        if tensors:
            found = load_file(path)
            if header["version"] > 1 and _describe(found) != header["tensors"]:
                raise ValueError("its tensors do not match their checksums")
            header["tensors"] = found
    return header


def unfinished_run(folder: Path) -> str | None:
    """Names a run in the folder that has begun and not finished."""
    for path in sorted(folder.glob("run-*.safetensors")):
        if not (record := read(path)["record"])["finished"]:
            return f"{path.stem}, at epoch {record.get('epochs')}"
    return next((path.stem for path in folder.glob("run-*.started")), None)


def differences(saved: dict[str, Any], owner: dict[str, Any]) -> list[str]:
    """How a saved run differs. A setting that it did not know of counts as having its default."""
    saved, owner = json.loads(json.dumps([asdict(Settings()) | run for run in (saved, owner)]))
    return [
        f"its {name} is {value!r}, not {owner.get(name)!r}"
        for name, value in saved.items()
        if owner.get(name) != value
    ]


def _describe(tensors: dict[str, Tensor]) -> dict[str, str]:
    return {
        name: f"{t.dtype} {list(t.shape)} {files.checksum(t.flatten().view(torch.uint8).numpy())}"
        for name, t in tensors.items()
    }
