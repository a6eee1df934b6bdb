"""Minesweeper (Platonov et al. 2023): a grid whose neighbours tend to differ in class."""

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_sage.datasets.download import reading
from pyg_sage.files import PathLike, data_root

_SOURCE = "https://github.com/yandex-research/heterophilous-graphs/tree/main/data"


def minesweeper(split: int = 0, root: PathLike | None = None) -> Data:
    """One of the ten fixed splits, from `root/minesweeper/minesweeper.npz`. `y` is 0 or 1.

    Example:
        >>> data = minesweeper(split=3)  # doctest: +SKIP
    """
    path, advice = data_root(root) / "minesweeper/minesweeper.npz", f"Copy it from {_SOURCE}"
    with reading(path.parent, [path.name], advice), np.load(path) as file:
        arrays = {name: torch.from_numpy(values) for name, values in file.items()}
    if not 0 <= split < len(arrays["train_masks"]):
        raise ValueError(f"split must be from 0 to {len(arrays['train_masks']) - 1}, not {split}")
    x = arrays["node_features"].float()
    return Data(
        x=x,
        edge_index=to_undirected(arrays["edges"].T.long(), num_nodes=len(x)),
        y=arrays["node_labels"].long(),
        **{f"{part}_mask": arrays[f"{part}_masks"][split] for part in ("train", "val", "test")},
    )
