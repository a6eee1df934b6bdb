"""Graphs of two sides. `data.side` is False for a user, and True for an item."""

from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.csr import Graph

MIN_SIDE = 20  #: Nodes on a side that is guessed. A star or a short path has two sides by accident.


def checked_side(side: Any, num_nodes: int) -> Tensor:
    """`data.side` as a bool vector on the CPU."""
    side = torch.as_tensor(side).cpu()
    if side.shape != (num_nodes,) or not ((side == 0) | (side == 1)).all():
        raise ValueError(f"data.side must hold 0 (a user) or 1 (an item) for {num_nodes} nodes")
    if (side == side[0]).all():
        raise ValueError("data.side puts every node on one side: mark users 0 and items 1")
    return side.bool()


def evident_side(graph: Graph) -> Tensor | None:
    """The sides of a graph whose edges all lead from users to items, or whose users come first."""
    if graph.num_edges == 0:
        return None
    ptr, src = graph.ptr.cpu(), graph.src.cpu()
    side = receives = ptr.diff() > 0
    if receives[src].any():
        # Node 0 or the first to be linked is a user, and the first item has a lower neighbour.
        lowest = torch.segment_reduce(src.double(), "min", offsets=ptr, unsafe=True)
        nodes = torch.arange(graph.num_dst)
        side = (lowest < nodes).cumsum(0) > 0
        if (side[src] == side.repeat_interleave(ptr.diff())).any():
            return None
    return side if MIN_SIDE <= side.sum() <= len(side) - MIN_SIDE else None


def user_first(pairs: Tensor, side: Tensor) -> Tensor:
    """The [2, P] pairs, each turned so that an item does not come before a user."""
    side = side.to(pairs.device)
    return torch.where(side[pairs[0]] & ~side[pairs[1]], pairs.flip(0), pairs)


def across(pairs: Tensor, side: Tensor) -> Tensor:
    """The mask of the pairs that join a user and an item."""
    side = side.to(pairs.device)
    return side[pairs[0]] != side[pairs[1]]
