"""The Cora citation graph that ships inside the package; resources/README.md gives the credit."""

from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask, to_undirected

#: The subject that each value of `y` stands for. Planetoid numbers them differently.
CLASS_NAMES = (
    "Neural Networks",
    "Rule Learning",
    "Reinforcement Learning",
    "Probabilistic Methods",
    "Theory",
    "Genetic Algorithms",
    "Case Based",
)
_WORDS = 1433


def cora(seed: int = 0) -> Data:
    """Cora, with no download: float32 word indicators `x`, `edge_index` both ways, and `y`.

    Args:
        seed: Draws 20 nodes a class for `train_mask`, 500 others for `val_mask` and 1,000 for
            `test_mask`. These are the sizes of the public split, which `planetoid` has.

    Example:
        >>> cora().x.shape
        torch.Size([2708, 1433])
    """
    y = _read("subject").long()
    x = torch.from_numpy(np.unpackbits(_read("words").numpy(), axis=1, count=_WORDS)).float()
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(y)))
    train = torch.cat([order[y[order] == label][:20] for label in range(len(CLASS_NAMES))])
    others = order[~torch.isin(order, train)]
    return Data(
        x=x,
        edge_index=to_undirected(_read("pairs").long(), num_nodes=len(y)),
        y=y,
        train_mask=index_to_mask(train, len(y)),
        val_mask=index_to_mask(others[:500], len(y)),
        test_mask=index_to_mask(others[500:1500], len(y)),
    )


def paper_ids() -> Tensor:
    """Each node's id in the original tables, as int64 [2708].

    Example:
        >>> len(paper_ids().unique())
        2708
    """
    return _read("paper_id").long()


def _read(name: str) -> Tensor:
    with (files(__package__) / "resources" / "cora.npz").open("rb") as file:
        return torch.from_numpy(np.load(file)[name])
