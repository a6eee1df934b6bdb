"""A graph's labels and their split, checked before any training."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.splits import random_split
from pyg_sage.graph import check_ids

_MASKS = ("train_mask", "val_mask", "test_mask")


@dataclass(frozen=True, eq=False)
class Labels:
    """`y` is int64 [N], or float32 [N, C] for several labels a node. The rest are node ids."""

    y: Tensor
    train: Tensor
    valid: Tensor
    test: Tensor
    num_classes: int

    @property
    def multilabel(self) -> bool:
        return self.y.dim() == 2

    def known(self) -> Tensor:
        """`y` on the training nodes, and -1 elsewhere."""
        return torch.full_like(self.y, -1).index_copy_(0, self.train, self.y[self.train])

    @classmethod
    def of(cls, data: Data, num_nodes: int, seed: int = 0) -> "Labels":
        """Reads `y`, the three masks and, if present, `num_classes`.

        Without masks, the labelled nodes (`y` at least 0) are split 60/20/20 by the seed. Without
        `val_mask`, a fifth of the training nodes is set aside. Unlabelled test nodes are not
        scored.
        """
        y = data.y
        if y is None:
            raise ValueError("data has no y: use train_links to train without labels")
        y = torch.as_tensor(y).detach().cpu()
        if y.dim() not in (1, 2) or len(y) != num_nodes:
            raise ValueError(
                f"y must be [{num_nodes}] or [{num_nodes}, labels], not {list(y.shape)}"
            )
        y = y[:, 0] if y.dim() == 2 and y.size(1) == 1 else y
        labelled = y >= 0 if y.dim() == 1 else (y >= 0).all(1)
        strata = torch.where(labelled, y.long() if y.dim() == 1 else 0, -1)
        train, valid, test = (_nodes(data, name, num_nodes) for name in _MASKS)
        if train is None:
            if valid is not None or test is not None:
                raise ValueError("data has a val_mask or test_mask, but no train_mask")
            train, valid, test = (m.nonzero()[:, 0] for m in random_split(strata, seed=seed))
        if len(train) == 0:
            raise ValueError("the training set is empty")
        if valid is None:
            held = random_split(strata[train], (0.8, 0.2, 0.0), seed)[1]
            train, valid = train[~held], train[held]
        if len(valid) == 0:
            raise ValueError("the validation set is empty: too few nodes have labels")
        test = train[:0] if test is None else test[labelled[test]]

        used = torch.cat([train, valid, test])
        if len(twice := (used.bincount() > 1).nonzero()):
            raise ValueError(f"node {int(twice[0])} is in more than one of {', '.join(_MASKS)}")
        if y.dim() == 2:
            _refuse(used, y, ((y[used] != 0) & (y[used] != 1)).any(1), "labels must be 0 or 1")
            return cls(y.float(), train, valid, test, y.size(1))
        limit = data.get("num_classes", num_nodes)
        wrong = ~labelled[used] | (strata[used] >= limit) | (strata[used] != y[used])
        _refuse(used, y, wrong, f"classes are integers from 0 to {limit - 1}")
        if len(strata[train].unique()) < 2:
            raise ValueError(f"every training node has class {int(y[train[0]])}: it takes two")
        seen = int(strata[torch.cat([train, valid])].max()) + 1  # Test labels decide nothing.
        return cls(strata, train, valid, test, int(data.get("num_classes", seen)))


def _nodes(data: Data, name: str, num_nodes: int) -> Tensor | None:
    if name not in data:
        return None
    mask = torch.as_tensor(data[name]).cpu()
    if mask.dim() != 1:
        raise ValueError(f"{name} has shape {list(mask.shape)}: pick one split's column")
    if mask.dtype == torch.bool or (len(mask) == num_nodes > 2 and mask.max() <= 1):
        if len(mask) != num_nodes:
            raise ValueError(f"{name} has {len(mask)} entries, but there are {num_nodes} nodes")
        return mask.nonzero()[:, 0]
    check_ids(mask, num_nodes, name)
    return mask.long().unique()


def _refuse(nodes: Tensor, y: Tensor, wrong: Tensor, rule: str) -> None:
    if wrong.any():
        node = int(nodes[wrong][0])
        raise ValueError(f"node {node} has the label {y[node].tolist()}, but {rule}")
