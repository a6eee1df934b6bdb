"""Chooses an edge list's columns, and makes its rows the graph's edges."""

import re

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_sage.graph.pair_keys import distinct, pack
from pyg_sage.tables import values
from pyg_sage.tables.errors import ColumnError, show, show_all
from pyg_sage.tables.io.layout import names_ids
from pyg_sage.tables.io.table import Table

_USUAL_ENDS = [("source", "target"), ("src", "dst"), ("from", "to"), ("row", "col")]
_ROW_NUMBER = re.compile(r"index|row|(row|edge)[ _]?(id|no|number)|#", re.IGNORECASE)


def choose_ends(
    edges: Table, source: str | None, target: str | None, weight: str | None
) -> tuple[str, str]:
    """The source and target columns, with the defaults for those that are None."""
    chosen = [None if name is None else edges.require(name) for name in (source, target)]
    free = [name for name in edges.names if name not in (*chosen, weight)]
    usual = {re.sub(r"([ _]?node)?([ _]?id)?$", "", name.lower()): name for name in free[::-1]}
    for pair in _USUAL_ENDS:
        found = [name or usual.get(word) for name, word in zip(chosen, pair, strict=True)]
        # In `person,employer,from,to`, the last two are dates.
        leading = pair[0] == "source" or set(found) & {*free[:2], source, target} - {None}
        if None not in found and leading:
            chosen = found

    def never_repeats(name: str) -> bool:
        return values.all_differ(edges.chunks(name)[:100_000])

    while len(free) > chosen.count(None) and (
        free[0] in edges.unnamed or (_ROW_NUMBER.fullmatch(free[0]) and never_repeats(free[0]))
    ):
        free.pop(0)  # The row index that pandas and R write, or a sheet's empty margin.
    if not any(chosen) and len(free) > 2 and names_ids(free[:3], 3) and never_repeats(free[0]):
        raise edges.error(  # As in order_id, customer_id, product_id.
            f"has three columns of ids, {show_all(free[:3])}, and the first never "
            "repeats; name the two ends of an edge with --source and --target"
        )
    if len(free) < chosen.count(None):
        only = f"{show_all(edges.names)}, as in {show(edges.columns[0][0])}"
        raise edges.error(f"needs a source and a target column, but has only {only}")
    source, target = (name or free.pop(0) for name in chosen)
    if source == target:
        raise edges.error(f"column {show(source)} is both source and target")
    return source, target


def read_weights(edges: Table, name: str) -> np.ndarray:
    """A column of weights: finite, not negative and not all zero."""
    column = edges.column(name)
    with edges.blame(name):
        weights = values.as_numbers(column, edges.semicolons)
        for bad, cause in [
            (np.isnan(weights), "a missing weight"),
            (weights < 0, "a negative weight"),
            (weights > np.finfo(np.float32).max, "a weight that is infinite or too large"),
        ]:
            if bad.any():
                example = show(column[row := int(bad.argmax())].as_py() or "")
                raise ColumnError(f"has {cause}, {example}, in row {row + 1:,} of the data")
        if not weights.any():
            raise ColumnError("has only weights of 0")
    return weights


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
