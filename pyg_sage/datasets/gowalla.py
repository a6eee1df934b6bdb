"""Gowalla's check-ins (Cho et al. 2011), with the split of LightGCN (He et al. 2020)."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from pyg_sage.datasets.download import reading
from pyg_sage.datasets.links import LinkData, Pairs, two_sided
from pyg_sage.datasets.splits import split_edges
from pyg_sage.files import PathLike, data_root

_FILES = ["train.txt", "test.txt"]
_ADVICE = "Copy both from data/gowalla in https://github.com/gusye1234/LightGCN-PyTorch"


def gowalla(seed: int = 0, root: PathLike | None = None) -> LinkData:
    """Users and places, from `root/gowalla/train.txt` and `test.txt`.

    Args:
        seed: Draws the tenth of each user's training places that is held out for validation.
        root: The folder of datasets; `$PYG_SAGE_DATA` by default, else the user's cache folder.

    Returns:
        The split. The test pairs have no negatives, since they are ranked among all places.

    Example:
        >>> links = gowalla()  # doctest: +SKIP
    """
    folder = data_root(root) / "gowalla"
    with reading(folder, _FILES, _ADVICE):
        train, test = (_pairs(folder / name) for name in _FILES)
        users, places = (torch.cat([train, test], 1).amax(1) + 1).tolist()
    links = split_edges(two_sided(train, users, places), 0.1, 0.0, seed, by="user")
    return replace(links, test=Pairs(test + torch.tensor([[0], [users]])))


def _pairs(path: Path) -> Tensor:
    """Each line has a user, and then that user's places."""
    rows = [list(map(int, line.split())) for line in path.read_text().splitlines()]
    return torch.tensor([(row[0], place) for row in rows for place in row[1:]]).t()
