"""The peers' own environments, made on request."""

import shutil
import subprocess
from pathlib import Path

#: For each environment, its packages from conda-forge and then from PyPI.
_PACKAGES = {
    "pyg": ("python=3.12 pytorch-cpu pyg-lib pytorch_sparse pytorch_geometric numba", ""),
    "dgl": (
        "python=3.11 pip",
        "torch==2.2.1 dgl==2.1.0 torchdata==0.7.1 numpy<2 pandas pydantic pyyaml setuptools<80",
    ),
}


def interpreter(name: str, given: Path | None, folder: Path, install: bool) -> Path:
    """The Python of a peer: the one given, or that of its environment under `folder`."""
    if given is not None:
        if not given.is_file():
            raise ValueError(f"--{name}-python: there is no {given}")
        return given.absolute()
    prefix = folder / name
    python, done = prefix / "bin" / "python", prefix / "installed"
    if done.exists():
        return python
    if not install:
        raise ValueError(f"there is no environment for {name}: pass --install or --{name}-python")
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise ValueError("--install needs micromamba, mamba or conda on the PATH")
    from_conda, from_pypi = (packages.split() for packages in _PACKAGES[name])
    options = ["--yes", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
    subprocess.run([conda, "create", *options, *from_conda], check=True)
    if from_pypi:
        subprocess.run([str(python), "-m", "pip", "install", *from_pypi], check=True)
    done.touch()
    return python
