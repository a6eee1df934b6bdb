"""A graph split for link prediction."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data


@dataclass(frozen=True, eq=False)
class Pairs:
    """Held-out edges and the non-edges that they are ranked against. Ids are int64.

    Exactly one of `neg` and `neg_dst` is given.

    Example:
        >>> valid = Pairs(pos=torch.tensor([[0], [2]]), neg=torch.tensor([[0, 1], [3, 3]]))
    """

    pos: Tensor  #: [2, P] sources and destinations.
    neg: Tensor | None = None  #: [2, M] pairs, shared by all positives.
    neg_dst: Tensor | None = None  #: [P, K] other destinations for each positive's source.

    def __post_init__(self) -> None:
        if (self.neg is None) == (self.neg_dst is None):
            raise ValueError("Pairs takes either neg or neg_dst")
        for name, ids in vars(self).items():
            _check(name, ids)
        if self.neg_dst is not None and self.neg_dst.shape[:-1] != self.pos.shape[1:]:
            raise ValueError(
                f"neg_dst must have shape [{self.pos.size(1)}, K], not {list(self.neg_dst.shape)}"
            )


@dataclass(frozen=True, eq=False)
class LinkData:
    """The graph to train and pass messages on, and the pairs held out from it.

    Example:
        >>> pairs = Pairs(torch.tensor([[0], [2]]), neg_dst=torch.tensor([[3]]))
        >>> links = LinkData(Data(edge_index=torch.tensor([[0], [1]]), num_nodes=4), pairs, pairs)
    """

    data: Data  #: A `Data` or `CompressedData`, with `x` and `edge_weight` where there are any.
    valid: Pairs
    test: Pairs
    train: Tensor | None = None  #: [2, T] supervision pairs; None for the edges of `data`.

    def __post_init__(self) -> None:
        _check("train", self.train)


def _check(name: str, ids: Tensor | None) -> None:
    if ids is None:
        return
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32):
        raise ValueError(f"{name} must be a tensor of integer node ids, not {ids!r:.60}")
    if name != "neg_dst" and (ids.dim() != 2 or len(ids) != 2):
        raise ValueError(f"{name} must have shape [2, P], not {list(ids.shape)}")
