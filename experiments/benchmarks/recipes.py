"""What both sides of the race to a validation score are told, and the search among recipes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

Curve = list[tuple[float, float]]  #: After each epoch, the seconds so far and the accuracy.
ARRAYS = "x", "edge_index", "y", "train", "val"


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of DGL's examples/pytorch/graphsage/node_classification.py."""

    fanouts: tuple[int, ...] = (10, 10, 10)  #: The seeds' first.
    hidden: int = 256
    lr: float = 0.001
    batch_size: int = 1024
    dropout: float = 0.5
    weight_decay: float = 5e-4
    scaling: Literal["none", "columns"] = "none"
    averaging: float = 0.0  #: The decay of an EMA of the weights.
    exact: bool = False  #: Whether DGL validates on all neighbours, as we always do, or a sample.
    normalize: bool = False  #: Whether our layers give rows of length 1.


@dataclass(frozen=True)
class Race:
    """One run, which ends at the `target` accuracy, or after the `epochs` or the `seconds`."""

    folder: Path
    recipe: Recipe
    epochs: int
    seed: int = 0
    target: float = np.inf
    seconds: float = np.inf

    def is_over(self, curve: Curve) -> bool:
        return curve[-1][1] >= self.target or curve[-1][0] >= self.seconds


@lru_cache(1)
def arrays(folder: Path) -> list[Tensor]:
    return [torch.from_numpy(np.load(folder / f"{name}.npy")) for name in ARRAYS]


def stopwatch() -> Callable[[], float]:
    """The seconds from now. One thread is timed by its CPU time, so it can share the machine."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    start = clock()
    return lambda: clock() - start


def seconds_to(target: float, curve: Curve) -> float:
    return next((seconds for seconds, accuracy in curve if accuracy >= target), np.inf)


_FIRST = Recipe((5, 5), 64, 0.003, 256, 0.2, 0.0, "columns", 0.9, exact=True)
_TWO_HOPS = (5, 5), (10, 10), (25, 10), (2, 2), (2, -1), (5, -1), (10, -1)
CHOICES: dict[str, tuple[Any, ...]] = {
    "fanouts": (*_TWO_HOPS, (5, 5, 5), (10, 10, 10), (3, 3, -1), (10,), (-1,)),
    "lr": (0.001, 0.003, 0.01, 0.03),
    "hidden": (32, 64, 128, 256),
    "batch_size": (128, 256, 512, 1024),
    "dropout": (0.0, 0.2, 0.5),
    "weight_decay": (0.0, 5e-4),
    "scaling": ("columns", "none"),
    "averaging": (0.9, 0.0),
    "exact": (True, False),
    "normalize": (False, True),
}
#: The one field that each side does not read.
UNREAD = {"pyg_sage": "exact", "dgl": "normalize"}


def search(
    seconds_of: Callable[[Recipe, float], float], side: str, sweeps: int
) -> Iterator[tuple[Recipe, float]]:
    """Each trial of a search that changes one field at a time, and keeps what is faster.

    `seconds_of` may give up, with infinity, at its second argument: the best time so far.
    """
    best, limit, tried = _FIRST, np.inf, set()
    for name in [name for name in CHOICES if name != UNREAD[side]] * sweeps:
        for recipe in [replace(best, **{name: value}) for value in CHOICES[name]]:
            if recipe not in tried:
                tried.add(recipe)
                yield recipe, (seconds := seconds_of(recipe, limit))
                if seconds < limit:
                    best, limit = recipe, seconds
