"""Labelled pairs and their split, checked; and what their labels say about each node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.datasets.splits import checked_times, random_split, time_parts
from pyg_sage.graph import check_ids
from pyg_sage.graph.arrays import as_numbers
from pyg_sage.graph.attributes import node_ids
from pyg_sage.graph.csr import as_pairs
from pyg_sage.graph.pair_keys import pack
from pyg_sage.training.model.targets import Classes, Numbers, Target

_MAX_CLASSES = 1000
_PRIOR_PAIRS = 2  # A node's mean label is taken as if it had this many more, of the usual kind.
_HALF_LIVES = (0.01, 0.1)  # Of the recent summaries, as fractions of the training pairs.
_TAIL = 0.15
_FOLDS = 5


@dataclass(frozen=True, eq=False)
class PairLabels:
    """The parts are positions in `pairs`, in the order of time if there is one."""

    pairs: Tensor
    y: Tensor
    time: Tensor | None
    #: Pairs of one group are always on one side of a split: both ways of a pair, or one time's.
    group: Tensor
    train: Tensor
    valid: Tensor
    test: Tensor
    target: Target
    split: str

    @classmethod
    def of(
        cls, pairs: Any, y: Any, time: Any, split: Sequence[Any], task: Any, nodes: int, seed: int
    ) -> "PairLabels":
        """From the arguments of `train_edges`."""
        pairs, y = as_numbers(pairs, "pairs").cpu(), as_numbers(y, "labels").detach().cpu()
        pairs = as_pairs(pairs, "pairs")
        check_ids(pairs, nodes, "pairs")
        pairs, count = pairs.long(), pairs.size(1)
        if y.shape not in ((count,), (count, 1)):
            raise ValueError(f"labels must have shape [{count}], not {list(y.shape)}")
        time = None if time is None else checked_times(time, count, "time")
        keys = torch.from_numpy(pack(*pairs.sort(0).values.numpy())) if time is None else time
        group = keys.unique(return_inverse=True)[1]
        (train, valid, test), how = _split(split, group, time is not None, seed)
        y, target = _target(y.reshape(-1), task, train, torch.cat([train, valid, test]))
        how += f" ({len(train):,} / {len(valid):,} / {len(test):,} pairs)"
        return cls(pairs, y, time, group, train, valid, test, target, how)

    @property
    def fold_size(self) -> int:
        """About how many pairs a fold asks for."""
        if self.time is None:
            return max(1, len(self.train) // _FOLDS)
        return min(len(self.train), max(len(self.valid), len(self.test)))

    def fold(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Draws training pairs that are known, and others to predict from those.

        With times, the latter follow the former, for as long as a held-out part lasts.
        """
        train, group = self.train, self.group[self.train]
        if self.time is None:
            groups, place = group.unique(return_inverse=True)
            asked = (torch.randperm(len(groups), generator=generator) % _FOLDS == 0)[place]
            return train[~asked], train[asked]
        at = torch.randint(len(train) // _FOLDS, len(train), (), generator=generator)
        start = int(torch.searchsorted(group, group[at]))
        return train[:start], train[start : start + self.fold_size]

    @cached_property
    def _encoded(self) -> Tensor:
        """The labels as columns whose training mean is 0. Numbers also mark their two tails."""
        y = self.target.encode(self.y.index_fill(0, self._unused, self.y[self.train[0]]))
        if isinstance(self.target, Numbers):
            low, high = np.quantile(y[self.train].numpy(), [_TAIL, 1 - _TAIL])
            y = torch.column_stack([y, 2 * (y < low), 2 * (y > high)])
        return y - y[self.train].mean(0)

    @cached_property
    def _unused(self) -> Tensor:
        """The pairs that are never known, and whose labels may be anything."""
        used = torch.zeros(len(self.y), dtype=torch.bool)
        used[self.train] = used[self.valid] = True
        return (~used).nonzero()[:, 0]

    def summaries(self, known: Tensor, num_nodes: int, plain: bool = False) -> Tensor:
        """Each node's count and mean label of the `known` pairs, as source and as destination.

        Unless `plain`, also how often a number is in a tail and, with times, all that again with
        more weight on recent pairs. A node without pairs gets zeros.
        """
        y, columns = self._encoded[known, : self.target.width if plain else None], []
        values, weights = torch.column_stack([torch.ones(len(y)), y]), [torch.ones(len(y))]
        if self.time is not None and not plain:
            group = self.group[known]
            later = (len(known) - torch.searchsorted(group, group, right=True)) / len(self.train)
            weights += [0.5 ** (later / half_life) for half_life in _HALF_LIVES]
        for weight in weights:
            for end in self.pairs[:, known]:
                sums = values.new_zeros(num_nodes, values.size(1))
                sums.index_add_(0, end, values * weight[:, None])
                columns += [sums[:, :1].log1p() / 2, sums[:, 1:] / (sums[:, :1] + _PRIOR_PAIRS)]
        return torch.cat(columns, 1)


def _split(split: Sequence[Any], group: Tensor, timed: bool, seed: int) -> tuple[list[Tensor], str]:
    if not isinstance(split, Sequence) or len(split) != 3:
        raise ValueError("split must be three fractions, or three masks or lists of positions")
    count = len(group)
    if not all(isinstance(part, Real) for part in split):
        parts, how = [node_ids(part, count, "a part of split") for part in split], "as given"
        if (torch.cat(parts).bincount() > 1).any():
            raise ValueError("a pair is in more than one part of split")
        for first, second in (0, 1), (0, 2), (1, 2):
            a, b = group[parts[first]], group[parts[second]]
            if timed and len(a) and len(b) and a.max() >= b.min():
                raise ValueError("with time, each part of split must end before the next begins")
            if not timed and len(twins := torch.isin(a, b).nonzero()):
                raise ValueError(
                    f"pair {int(parts[first][twins[0]])} is in a later part of split too, perhaps "
                    "reversed, and would give its label away: keep both in one part, or pass time"
                )
    elif abs(sum(split) - 1) > 1e-6 or min(split) < 0:
        raise ValueError(f"the fractions of split must add up to 1, unlike {split}")
    elif timed:
        held = time_parts(group.numpy(), [int(np.ceil(part * count)) for part in split[1:]])
        masks = ~(held[0] | held[1]), *held
        parts, how = [torch.from_numpy(np.flatnonzero(mask)) for mask in masks], "by time"
    else:
        drawn = random_split(torch.zeros(len(group.unique()), dtype=torch.long), split, seed)
        parts, how = [mask[group].nonzero()[:, 0] for mask in drawn], "random"
    if len(group[parts[0]].unique()) < 2 or len(parts[1]) == 0:
        raise ValueError("there are too few pairs to train and validate on")
    return [part[group[part].argsort(stable=True)] if timed else part for part in parts], how


def _target(y: Tensor, task: Any, train: Tensor, used: Tensor) -> tuple[Tensor, Target]:
    if task not in (None, "classification", "regression"):
        raise ValueError(f"task must be 'classification' or 'regression', not {task!r}")
    if len(bad := used[~y[used].isfinite()]):
        raise ValueError(
            f"the label of pair {int(bad[0])} is {float(y[bad[0]])}: leave the pair out"
        )
    values = y[used].double().unique()
    if (y[train] == y[train[0]]).all():
        raise ValueError(f"every training pair has the label {y[train[0]].item()}")
    binary = values.tolist() == [0, 1]
    if task == "regression" or (task is None and y.is_floating_point() and not binary):
        return y.double(), Numbers.of(y[train])
    countable = (values == values.round()).all() and values[0] >= 0 and values[-1] < _MAX_CLASSES
    if not countable or (task is None and values[-1] >= len(values)):
        raise ValueError(
            f"the labels run from {values[0]:g} to {values[-1]:g}, and not through 0, 1, 2...: "
            "pass task='regression' for amounts, or number the classes from 0"
        )
    return y.long(), Classes(int(values[-1]) + 1)
