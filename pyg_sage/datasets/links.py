"""Graphs for link prediction: one of users and items, and one that is split."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.graph import check_ids, sparse
from pyg_sage.graph.arrays import as_dates, as_numbers
from pyg_sage.graph.csr import as_pairs


@dataclass(frozen=True, eq=False)
class Pairs:
    """Held-out edges and the non-edges that they are ranked against. Ids are int64.

    Without `neg` or `neg_dst`, they are ranked among all candidates, as by Recall@20.

    Example:
        >>> valid = Pairs(pos=torch.tensor([[0], [2]]), neg=torch.tensor([[0, 1], [3, 3]]))
    """

    pos: Tensor  #: [2, P] sources and destinations.
    neg: Tensor | None = None  #: [2, M] pairs, shared by all positives.
    neg_dst: Tensor | None = None  #: [P, K] other destinations for each positive's source.

    def __post_init__(self) -> None:
        if self.neg is not None and self.neg_dst is not None:
            raise ValueError("Pairs takes either neg or neg_dst, not both")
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

    data: Data | HeteroData  #: With types, the pairs have each type's own ids.
    valid: Pairs
    test: Pairs
    train: Tensor | None = None  #: [2, T] supervision pairs; None for the edges of `data`.

    def __post_init__(self) -> None:
        _check("train", self.train)


def two_sided(
    pairs: Tensor,
    num_users: int | None = None,
    num_items: int | None = None,
    *,
    user_x: Tensor | None = None,
    item_x: Tensor | None = None,
    edge_weight: Tensor | None = None,
    edge_time: Tensor | None = None,
) -> Data:
    """A graph of users and items, whose ids each count from 0. Item i is node `num_users + i`.

    Args:
        pairs: [2, E] user and item ids.
        num_users, num_items: By default the rows of the features, or else the largest id plus 1.
        user_x, item_x: Features. Each side gets columns of its own in `x`, with zeros for the other
            side. If either is a sparse tensor, so is `x`, and those zeros take no memory.
        edge_weight, edge_time: [E]. Times may be dates. NumPy and pandas serve for any tensor.

    Returns:
        The graph with edges both ways, and `side`.

    Example:
        >>> two_sided(torch.tensor([[0, 1, 1], [0, 0, 1]])).side.tolist()
        [False, False, True, True]
    """
    pairs = as_numbers(pairs, "pairs")
    _check("pairs", pairs)
    sizes, parts = [], []
    for name, ids, size, x in zip(
        ("user", "item"), pairs, (num_users, num_items), (user_x, item_x), strict=True
    ):
        x = None if x is None else as_numbers(x, f"{name}_x")
        if size is None:
            size = len(x) if x is not None else int(ids.max()) + 1 if len(ids) else 0
        check_ids(ids, size, f"the {name}s of pairs")
        if x is not None and (x.dim() != 2 or len(x) != size):
            raise ValueError(f"{name}_x must have shape [{size}, F], not {list(x.shape)}")
        sizes.append(size)
        parts.append(torch.empty(size, 0, device=pairs.device) if x is None else x)
    edges = torch.stack([pairs[0], pairs[1] + sizes[0]]).long()
    data = Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=sum(sizes))
    data.side = torch.arange(sum(sizes), device=pairs.device) >= sizes[0]
    if user_x is not None or item_x is not None:
        data.x = _block_diagonal(*parts)
    if edge_weight is not None:
        data.edge_weight = _both_ways(as_numbers(edge_weight, "edge_weight"), pairs, "edge_weight")
    if edge_time is not None:
        dates = as_dates(edge_time)
        times = as_numbers(edge_time, "edge_time") if dates is None else dates
        data.edge_time = _both_ways(times, pairs, "edge_time")
    return data


def _both_ways(values: Tensor | np.ndarray, pairs: Tensor, name: str) -> Tensor | np.ndarray:
    if values.shape != pairs.shape[1:]:
        raise ValueError(f"{name} must have shape [{pairs.size(1)}], not {list(values.shape)}")
    return values.repeat(2) if isinstance(values, Tensor) else np.tile(values, 2)


def _block_diagonal(first: Tensor, second: Tensor) -> Tensor:
    if first.layout == second.layout == torch.strided:
        return torch.block_diag(first, second)
    (ptr, column, values), (ptr2, column2, values2) = (
        sparse.parts(x.to_sparse_csr()) for x in (first, second)
    )
    return sparse.csr(
        torch.cat([ptr.long(), ptr2[1:].long() + len(values)]),
        torch.cat([column.long(), column2.long() + first.size(1)]),
        torch.cat([values, values2]),
        (len(first) + len(second), first.size(1) + second.size(1)),
    )


def _check(name: str, ids: Tensor | None) -> None:
    if ids is None:
        return
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32):
        raise ValueError(f"{name} must be a tensor of integer node ids, not {ids!r:.60}")
    if name != "neg_dst":
        as_pairs(ids, name)
