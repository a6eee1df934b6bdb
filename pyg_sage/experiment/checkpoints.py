"""Where a script keeps its checkpoints unless told: one folder for each dataset and settings."""

import hashlib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pyg_sage.training.engine import checkpoint
from pyg_sage.training.settings import Settings


def default_folder(root: Path, name: str, split: str, settings: Settings, resume: bool) -> Path:
    """The run's folder. With `resume`, refuses to start afresh beside a run with other flags."""

    def folder_of(values: dict[str, Any]) -> Path:
        fields = ", ".join(f"{key}={value!r}" for key, value in values.items())
        digest = hashlib.sha256(f"({name!r}, {split!r}, Settings({fields}))".encode()).hexdigest()
        return root / f"{name.split()[0]}-{digest[:12]}"

    ours, others = asdict(settings), []
    if any(folder_of(ours).glob("run-*")):
        return folder_of(ours)
    for path in sorted(root.glob(f"{name.split()[0]}-{'?' * 12}/run-0.safetensors")):
        with suppress(ValueError):  # Another run's damaged file is no obstacle.
            owner = checkpoint.read(path)["owner"]
            theirs = {k: tuple(v) if k == "fanouts" else v for k, v in owner.items() if k in ours}
            changed = checkpoint.differences(theirs, ours)
            same_data = folder_of(theirs) == path.parent
            if same_data and not changed:  # It was named when `Settings` had fewer fields.
                return path.parent
            if same_data:
                others.append((changed, path.parent))
            elif checkpoint.unfinished_run(path.parent):
                others.append(([*changed, "its --split, --scale or --half differs"], path.parent))
    if resume and others:
        changed, folder = min(others, key=lambda other: len(other[0]))
        raise ValueError(
            f"--resume finds no run with these flags. The closest is {folder}: "
            f"{'; '.join(changed)}. Repeat its flags, or pass --restart to begin another beside it"
        )
    return folder_of(ours)
