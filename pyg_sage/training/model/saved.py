"""Saved models: a folder with `model.json` and `weights.safetensors`, and no pickle."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from pyg_sage.files import PathLike, atomic_path
from pyg_sage.training.model.model import Model, Shape
from pyg_sage.training.settings import Settings

#: A field added to `Settings` or `Shape` must default to what models did without it. Any other
#: change raises the version, and adds a migration to `load_model`.
FORMAT_VERSION = 1
_FORMAT = "pyg_sage.model"


def save_model(model: Model, folder: PathLike, overwrite: bool = False) -> None:
    """Writes the folder atomically. With `overwrite` it may replace a saved model, nothing else."""
    check_destination(folder, overwrite)
    with atomic_path(folder) as new:
        write_model(model, new)


def check_destination(folder: PathLike, overwrite: bool) -> None:
    """Raises FileExistsError unless `save_model` may write there."""
    path = Path(folder)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not overwrite:
        raise FileExistsError(f"{path} exists already")
    if not path.is_dir() or any(p.name not in _FILES for p in path.iterdir()):
        raise FileExistsError(f"{path} holds more than a saved model, so it is not replaced")


_FILES = ("model.json", "weights.safetensors")


def write_model(model: Model, folder: Path) -> None:
    """Writes the model's two files into a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    description = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "settings": asdict(model.settings),
        "shape": asdict(model.shape),
        "extra": model.extra,
    }
    (folder / "model.json").write_text(json.dumps(description, indent=1), encoding="utf-8")
    weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    (folder / "weights.safetensors").write_bytes(save(weights))


def load_model(folder: PathLike, device: torch.device | str = "cpu") -> Model:
    """Opens a saved model, in eval mode."""
    path = Path(folder)
    if not (path / "model.json").is_file():
        raise FileNotFoundError(f"{path} is not a saved model: it has no model.json")
    try:
        description = json.loads((path / "model.json").read_bytes())
        check_format(description, _FORMAT, FORMAT_VERSION)
        shape = description["shape"] | {"graphs": tuple(description["shape"]["graphs"])}
        with torch.random.fork_rng([]):
            model = Model(Settings(**description["settings"]), Shape(**shape))
        model.load_state_dict(load_file(path / "weights.safetensors"))
        model.extra = description["extra"]
    except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"cannot open the model in {path}: {cause}") from error
    model.net.to(device)
    return model.eval()


def check_format(description: dict[str, Any], name: str, version: int) -> None:
    """Raises ValueError unless this release reads a file so described."""
    if description["format"] != name:
        raise ValueError(f"its format is {description['format']!r}, not {name!r}")
    if description["version"] > version:
        raise ValueError(
            f"its format version is {description['version']}, and this release reads up to "
            f"{version}: upgrade pyg_sage"
        )
