"""The nodes or pairs that are learnt from or asked about, and their split."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pyg_sage.datasets.splits import random_split, time_parts
from pyg_sage.graph.pair_keys import pack
from pyg_sage.tables import values
from pyg_sage.tables.errors import ColumnError
from pyg_sage.tables.io.table import Table

PARTS = ("train", "validation", "test")
_SPELLINGS = {"train": 0, "training": 0, "test": 2, "testing": 2}
_SPELLINGS |= dict.fromkeys(["val", "valid", "validation", "dev"], 1)


@dataclass
class Examples:
    """S rows."""

    nodes: list[np.ndarray]  #: Each row's node, or its two ends, numbered within their tables.
    time: np.ndarray | None = None  #: When it is predicted.
    stamp: pa.Array | None = None  #: That time as it was given, where it tells rows apart.
    y: np.ndarray | None = None  #: Classes, with -1 for none, or numbers with NaN.
    part: np.ndarray | None = None  #: Its place in `PARTS`, or -1.

    def take(self, rows: np.ndarray) -> "Examples":
        """Those at these positions."""
        others = self.time, self.stamp, self.y, self.part
        taken: list[Any] = [None if column is None else column.take(rows) for column in others]
        return Examples([nodes[rows] for nodes in self.nodes], *taken)

    def mask(self, part: int) -> torch.Tensor:
        return torch.from_numpy(np.asarray(self.part == part))


def labelled(y: np.ndarray) -> np.ndarray:
    return ~np.isnan(y) if y.dtype.kind == "f" else y >= 0


def read_parts(table: Table, name: str) -> np.ndarray:
    """A column that says train, validation or test. An empty cell is in no part."""
    with table.blame(name):
        cells = values.without(pc.utf8_lower(values.as_names(table.column(name))), values.MISSING)
        found = values.positions(cells, list(_SPELLINGS))
        if (wrong := (found < 0) & values.mask(cells.is_valid())).any():
            raise ColumnError(f"has {values.first(cells, wrong)}, not train, validation or test")
    return np.array([*_SPELLINGS.values(), -1], np.int8)[found]


def split(
    y: np.ndarray, given: np.ndarray | None, time: np.ndarray | None, pairs: list | None, seed: int
) -> np.ndarray:
    """Each row's part: as given, or else by time, or else at random.

    Given parts without a validation part lend it a fifth of their training rows.

    Args:
        pairs: For edges, their two ends in one numbering. Both ways of a pair stay together.
    """
    if given is None:
        part = np.where(labelled(y), 0, -1).astype(np.int8)
        fractions = (0.2, 0.2) if pairs is None else (0.1, 0.2)
    else:
        part, fractions = np.where(labelled(y), given, -1).astype(np.int8), (0.2, 0.0)
    free = part == 0
    if (part == 1).any() or not free.any():
        return part
    if time is not None:
        held = time_parts(time[free], [int(np.ceil(f * free.sum())) for f in fractions])
    elif pairs is None:
        held = _drawn(
            y[free] if y.dtype.kind == "i" else np.zeros(free.sum(), int), fractions, seed
        )
    else:
        keys = pack(pairs[0][free], pairs[1][free], undirected=True)
        groups, group = np.unique(keys, return_inverse=True)
        held = [mask[group] for mask in _drawn(np.zeros(len(groups), int), fractions, seed)]
    if not held[0].any():
        held.reverse()
    part[free] = held[0] + 2 * held[1]
    return part


def _drawn(strata: np.ndarray, fractions: tuple[float, float], seed: int) -> list[np.ndarray]:
    masks = random_split(torch.from_numpy(strata), (1 - sum(fractions), *fractions), seed)
    return [mask.numpy() for mask in masks[1:]]
