"""Matches a graph's nodes with the rows of a model's per-node state."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph import CompressedData, check_ids, transforms
from pyg_sage.training.model.features import degree_column, neighbor_mean

Ids = Literal["same"] | Tensor | None

_REACH = 3  # Hops, over which a new node looks for a known one.
_NOT_NODES = "To get the rows of some nodes only, pass nodes="


def state_rows(ids: Ids, num_nodes: int, known: int) -> Tensor | None:
    """Each node's row among the `known`, or -1 for a new node; None for the same order."""
    if isinstance(ids, str) and ids != "same":
        raise ValueError(f"ids must be 'same' or a tensor, not {ids!r}. {_NOT_NODES}")
    if ids is None or isinstance(ids, str):
        if num_nodes < known:
            raise ValueError(f"the model knows {known} nodes, but the graph has {num_nodes}")
        if known in (0, num_nodes):
            return None
        return torch.arange(num_nodes).where(torch.arange(num_nodes) < known, -1)
    ids = torch.as_tensor(ids).cpu()
    if ids.shape != (num_nodes,) or ids.dtype == torch.bool:
        raise ValueError(
            f"ids must give the training id of each of the {num_nodes} nodes. {_NOT_NODES}"
        )
    old = ids[ids != -1]
    if known:
        check_ids(old, known, "ids")
        return ids.long()
    if len(old) == num_nodes and (old.diff() <= 0).any():  # It may be meant as an order of rows.
        raise ValueError(f"this model holds no per-node state, and takes no ids. {_NOT_NODES}")
    return None


def rows_of(state: Tensor, rows: Tensor | None) -> Tensor:
    """Those rows of the state. A new node's is zero."""
    if rows is None:
        return state
    rows = rows.to(state.device)
    out = state[rows]
    out[rows < 0] = 0
    return out


def positions_of(positions: Tensor, rows: Tensor | None, data: CompressedData) -> Tensor:
    """Those rows of a positional encoding. A new node lies amid its nearest known neighbours."""
    out = rows_of(positions, rows)
    if rows is None or (rows < 0).all() or (rows >= 0).all():
        return out
    graph = transforms.with_reverses(data).adjacency.to(out.device)
    new, degree = (rows < 0).to(out.device), degree_column(graph)
    for _ in range(_REACH):
        around = neighbor_mean(out, graph)
        reached = new & around.any(1)
        out[reached] = F.normalize(around[reached])
        out[reached, -1] = degree[reached]
        if not (new := new & ~reached).any():
            break
    return out
