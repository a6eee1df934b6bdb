"""Saved models: a folder with `model.json` and `weights.safetensors`, and no pickle."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from pyg_sage import files
from pyg_sage.files import PathLike, checksum
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.networks import Network
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.typed.node_model import TypedModel
from pyg_sage.training.model.typed.pair_model import TypedPairModel
from pyg_sage.training.settings import stored_settings

#: A field added to `Settings` or `Shape` must default to what models did without it. Any other
#: change raises the version, and adds a migration to `load_model`.
_FORMAT = files.Format("pyg_sage.model", 2)
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


def save_model(model: Model, folder: PathLike, overwrite: bool = False) -> None:
    """Saves a trained model, whole or not at all.

    Args:
        model: Such as `report.model`.
        folder: A new or empty folder.
        overwrite: Whether a model saved there may be replaced. Other files never are.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import Settings, train_nodes
        >>> save_model(train_nodes(cora(), Settings(hidden=8, epochs=1)).model, "saved")
        >>> sorted(path.name for path in Path("saved").iterdir())
        ['model.json', 'weights.safetensors']
    """
    check_destination(folder, overwrite)
    with files.atomic_path(folder) as new:
        write_model(model, new)
        check_destination(folder, overwrite)  # Something may have been put there meanwhile.


def check_destination(folder: PathLike, overwrite: bool, how: str = "pass overwrite=True") -> None:
    """Raises FileExistsError unless a model may be written there. `how` tells how to overwrite."""
    if files.check_replaceable(folder, "model", _own_files) and not overwrite:
        raise FileExistsError(f"{folder}: already exists; {how} to replace that model")


def _own_files(folder: Path) -> set[str]:
    """The model's files, and those saved beside it that nobody has changed since."""
    description = _FORMAT.parse((folder / _DESCRIPTION).read_bytes())
    own = {_DESCRIPTION, _WEIGHTS, *description.get("files", ())}
    for path in filter(Path.is_file, folder.iterdir()):
        if description["version"] == 1:  # Only models of tables had further files, by size.
            sizes = description["extra"].get("tables", {}).get("files", {})
            unchanged = sizes.get(path.name) == path.stat().st_size
        else:
            sums = description["other_files"]
            unchanged = path.name in sums and sums[path.name] == checksum(path)
        if unchanged:
            own.add(path.name)
    return own


def write_model(model: Model, folder: Path, needed: Collection[str] = ()) -> None:
    """Writes the model into a folder, whose `needed` files `load_model` will then check too."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    (folder / _WEIGHTS).write_bytes(save(weights))
    sums = {path.name: checksum(path) for path in sorted(folder.iterdir())}
    description = {
        "settings": asdict(model.settings),
        "shape": asdict(model.shape),
        "extra": model.extra,
        "files": {name: sums.pop(name) for name in (_WEIGHTS, *needed)},
        "other_files": sums,
    }
    (folder / _DESCRIPTION).write_text(_FORMAT.dumps(description), encoding="utf-8")


def load_model(
    folder: PathLike, device: torch.device | str = "cpu", *, network: Network | None = None
) -> Model:
    """Opens a saved model. A damaged one raises ValueError.

    Args:
        folder: What `save_model` or `pyg-sage train` wrote.
        device: Where the network will run.
        network: For a model with a network of your own, the function that `train_nodes` was given.

    Returns:
        The model, in eval mode.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import Settings, train_nodes
        >>> save_model(train_nodes(cora(), Settings(hidden=8, epochs=1)).model, "model")
        >>> load_model("model").settings.hidden
        8
    """
    path = Path(folder)
    files.clear_leftovers(path)
    if not files.exists(path / _DESCRIPTION):
        raise FileNotFoundError(f"{path} is not a saved model: it has no {_DESCRIPTION}")
    try:
        model = _read(path, network)
    except (*files.DAMAGE, FileNotFoundError, SafetensorError) as error:
        raise ValueError(f"cannot open the model in {path}: {files.one_line(error)}") from error
    model.run_on(device)
    return model.eval()


def _read(folder: Path, network: Network | None) -> Model:
    description = _FORMAT.loads((folder / _DESCRIPTION).read_bytes())
    for name, expected in description.get("files", {}).items():
        if not (folder / name).is_file() or checksum(folder / name) != expected:
            raise ValueError(f"{name} is missing, or does not match its checksum")
    settings = stored_settings(description["settings"])
    shape = Shape.stored(description["shape"])
    weights = load_file(folder / _WEIGHTS)
    for name in weights.keys() & {"moments", "positions", "labels"}:  # As format 1 names them.
        weights[f"preprocessor.{name}"] = weights.pop(name)
    if shape.own_network != (network is not None):
        raise ValueError(f"it was trained with{'' if shape.own_network else 'out'} a network=")
    if len(settings.fanouts) > len(weights):
        raise ValueError(f"{_WEIGHTS} has fewer than {len(settings.fanouts)} layers")
    kind: type[Model] = Model
    if shape.schema is not None:
        kind = TypedModel if isinstance(shape.schema.target, str) else TypedPairModel
    if network is None:
        with torch.device("meta"):  # Nothing is allocated until the weights bear the sizes out.
            kind(settings, shape).load_state_dict(weights, assign=True)
    with torch.random.fork_rng([]):
        model = kind(settings, shape, network)
    model.load_state_dict(weights)
    model.extra = dict(description["extra"])
    return model
