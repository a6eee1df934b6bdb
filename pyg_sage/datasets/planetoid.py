"""Cora, CiteSeer and PubMed with the public split of Yang, Cohen and Salakhutdinov (2016)."""

import hashlib
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.io import read_planetoid_data

from pyg_sage.datasets.download import download, require_files
from pyg_sage.files import PathLike, data_root

_NAMES = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}
_PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
_KNOWN = (files(__package__) / "resources" / "planetoid.txt").read_text().splitlines()


def planetoid(name: str, root: PathLike | None = None) -> Data:
    """What PyG's `Planetoid(root, name)[0]` gives, from the same files in `root/<name>/raw`.

    The files are pickles, so each must match its known checksum before it is read. Those that are
    missing or wrong are downloaded. A complete `root` may be read-only.

    Args:
        name: "Cora", "CiteSeer" or "PubMed".
        root: The folder of datasets: `$PYG_SAGE_DATA` by default, else the user's cache folder.

    Example:
        >>> data = planetoid("CiteSeer")  # doctest: +SKIP
    """
    key = name.lower()
    if key not in _NAMES:
        raise ValueError(f"unknown dataset {name!r}: choose from {', '.join(_NAMES.values())}")
    root = data_root(root)
    folder = root / (name if (root / name).is_dir() else _NAMES[key]) / "raw"
    paths = [folder / f"ind.{key}.{part}" for part in _PARTS]
    for path in (path for path in paths if not (path.is_file() and _is_known(path))):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.parent / "download.lock"):
                download(f"{Planetoid.url}/{path.name}", path, _is_known)
        except OSError as error:
            advice = f"Downloading failed ({error}). Copy the files there from {Planetoid.url}"
            require_files(folder, [path.name for path in paths], advice)
            raise ValueError(f"{path} does not match its known checksum. {advice}") from error
    return read_planetoid_data(str(folder), key)


def _is_known(path: Path) -> bool:
    """Whether the file has the object id that git gives it in the authors' repository."""
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size + path.read_bytes()).hexdigest()
    return f"{digest}  {path.name.removesuffix('.part')}" in _KNOWN
