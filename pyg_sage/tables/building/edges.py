"""Makes a table's rows the graph's edges."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_sage.graph.pair_keys import distinct, pack
from pyg_sage.tables import values
from pyg_sage.tables.errors import show
from pyg_sage.tables.io.table import Table


@dataclass
class Edges:
    """One relation's edges. Each end counts the nodes of its own table."""

    edge_index: Tensor
    edge_weight: Tensor | None = None
    time: Tensor | None = None
    edge_attr: Tensor | None = None

    def both_ways(self) -> "Edges":
        """With the reverse of each edge that is not a loop."""
        turned = self.edge_index[0] != self.edge_index[1]
        others = self.edge_weight, self.time, self.edge_attr
        return Edges(
            torch.cat([self.edge_index, self.edge_index[:, turned].flip(0)], 1),
            *(None if part is None else torch.cat([part, part[turned]]) for part in others),
        )


def read_weights(edges: Table, name: str) -> np.ndarray:
    with edges.blame(name):
        return values.as_numbers(edges.column(name), edges.semicolons)


def check_weights(edges: Table, name: str) -> None:
    """A row is bad unless its weight is finite and not negative."""
    weights = read_weights(edges, name)
    for fault, is_bad in [
        ("a missing weight", lambda w: np.isnan(w)),
        ("a negative weight", lambda w: w < 0),
        ("a weight that is infinite or too large", lambda w: w > np.finfo(np.float32).max),
    ]:
        edges.refuse(bad := is_bad(weights), f"has {fault} in column {show(name)}")
        weights = weights[~bad]
    if not weights.any():
        raise edges.error(f"column {show(name)} has only weights of 0")


def merge_edges(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray | None, size: int, directed: bool
) -> tuple[Tensor, Tensor | None, int]:
    """`edge_index` sorted by target, its weights, and how many rows repeat an earlier one."""
    if weights is None:  # Sorting bare keys is several times faster than building a matrix.
        keys = distinct(pack(target, source))
        repeats = len(source) - len(keys)
        if not directed:
            keys = distinct(np.concatenate([keys, pack(source, target)]))
        edge_index = np.empty((2, len(keys)), np.int64)
        np.bitwise_and(keys, 0xFFFFFFFF, out=edge_index[0])
        np.right_shift(keys, 32, out=edge_index[1])
        return torch.from_numpy(edge_index), None, repeats
    # SciPy drops zeros, so they pass through as a number that float32 rounds to 0.
    # It adds the weights of repeated rows; a pair listed both ways then takes the larger one.
    matrix = sparse.csr_array((np.maximum(weights, 1e-300), (target, source)), (size, size))
    repeats = len(source) - matrix.nnz
    edges = (matrix if directed else matrix.maximum(matrix.T)).tocoo(copy=False)
    weights = np.minimum(edges.data, np.finfo(np.float32).max).astype(np.float32)
    edge_index = np.stack([edges.col, edges.row], dtype=np.int64)
    return torch.from_numpy(edge_index), torch.from_numpy(weights), repeats
