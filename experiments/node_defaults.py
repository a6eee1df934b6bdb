"""Runs the trainer with no settings on graphs with a weak column, and where neighbours differ."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_sage.datasets import facebook
from pyg_sage.datasets.download import reading
from pyg_sage.files import data_root
from pyg_sage.training import train_nodes

Name = Literal["email", "email-count", "facebook", "facebook-noise", "chameleon"]


def email(seed: int, root: Path | None, count: bool) -> Data:
    """People and their departments. The one feature counts those whom a person wrote to."""
    folder = data_root(root) / "email-eu"
    names = "email-Eu-core.txt", "email-Eu-core-department-labels.txt"
    with reading(folder, names, "Unpack them from https://snap.stanford.edu/data/ there."):
        edges, labels = (torch.tensor(np.loadtxt(folder / name, np.int64)) for name in names)
    y = labels[labels[:, 0].argsort(), 1]
    x = edges[:, 0].bincount(minlength=len(y))[:, None] if count else None
    return Data(x, edges.t().contiguous(), y=y, num_nodes=len(y), num_classes=int(y.max()) + 1)


def pages(seed: int, root: Path | None, noise: bool) -> Data:
    """Facebook pages without their words. The one feature is a random number of 15 digits."""
    data = facebook(seed, False, root)
    if noise:
        data.x = torch.tensor(np.random.default_rng(0).integers(10**14, 10**15, (len(data.y), 1)))
    return data


def chameleon(seed: int, root: Path | None) -> Data:
    """One of the ten fixed splits of Platonov et al. 2023."""
    path = data_root(root) / "chameleon-filtered/chameleon_filtered.npz"
    advice = "Copy it from https://github.com/yandex-research/heterophilous-graphs/tree/main/data"
    with reading(path.parent, [path.name], advice), np.load(path) as file:
        arrays = {name: torch.from_numpy(values) for name, values in file.items()}
    masks = {f"{p}_mask": arrays[f"{p}_masks"][seed % 10] for p in ("train", "val", "test")}
    edges = to_undirected(arrays["edges"].t())
    return Data(arrays["node_features"], edges, y=arrays["node_labels"], **masks)


GRAPHS: dict[Name, Callable[[int, Path | None], Data]] = {
    "email": partial(email, count=False),
    "email-count": partial(email, count=True),
    "facebook": partial(pages, noise=False),
    "facebook-noise": partial(pages, noise=True),
    "chameleon": chameleon,
}


def main(graph: tyro.conf.Positional[Name], runs: int = 3, root: Path | None = None) -> None:
    """Prints the scores of the model and of its baselines, and the settings that were chosen."""
    report = train_nodes(lambda seed: GRAPHS[graph](seed, root), runs=runs)
    print(report, report.settings, sep="\n")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
