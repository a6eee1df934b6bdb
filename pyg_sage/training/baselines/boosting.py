"""Gradient-boosted trees on a table of columns, tuned a little on validation."""

from collections.abc import Iterator
from itertools import islice, repeat

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.targets import Classes, Numbers, Target

Parts = dict[str, tuple[Tensor, Tensor]]  #: For "valid" and any "test", the rows and their labels.

_ROUNDS, _STAGES = 150, 5  # Validation picks one of that many stages.
_MANY_ROUNDS = 120  # Where there is time for that many, there is for two sizes of tree.
_MIN_ROUNDS, _MIN_ROWS = 10, 2_000
_WORK = 5e8  # Trees × rows × columns of one fit. Each class or target takes a tree a round.
_TREE_WORK = 5e5  # What a tree costs besides, in the same unit.


def boosted_scores(
    x: Tensor, y: Tensor, parts: Parts, target: Target, metric: Metric
) -> dict[str, float]:
    """Each part's score, for the size of trees and the number of rounds that validation picks.

    The work is capped at a few seconds: by fewer and larger steps, and then by fewer rows.
    """
    cost_a_row = target.width * x.size(1)
    rounds = int(_WORK / (len(x) * cost_a_row + target.width * _TREE_WORK))
    rounds = max(_MIN_ROUNDS, min(rounds, _ROUNDS, len(x) // 4))
    rows = capped(torch.arange(len(x)), max(_MIN_ROWS, int(_WORK / (rounds * cost_a_row))))
    # A tree reads few columns of every row, so it is much faster on a matrix stored by columns.
    asked = np.asfortranarray(torch.cat([columns for columns, _ in parts.values()]), np.float64)
    tried = []
    for leaves in (7, 31) if rounds >= _MANY_ROUNDS else (15,):
        options = {
            "max_leaf_nodes": leaves,
            "max_iter": rounds,
            "learning_rate": max(0.1, 6 / rounds),
            "min_samples_leaf": max(2, min(20, len(rows) // (4 * target.width))),
            "max_bins": 255 if rounds >= _MANY_ROUNDS else 63,
            "l2_regularization": 1.0,
            "early_stopping": False,
            "random_state": 0,
        }
        tried += _stages(x[rows].numpy(), y[rows], asked, target, metric, options)
    return best_scores(tried, {part: truth for part, (_, truth) in parts.items()}, metric)


def capped(rows: Tensor, most: int) -> Tensor:
    """The rows or, if there are too many, a sample that is the same each time."""
    if len(rows) <= most:
        return rows
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most]]


def best_scores(tried: list[Tensor], truth: dict[str, Tensor], metric: Metric) -> dict[str, float]:
    """The scores of the best by validation. Each try holds the parts' rows one after another."""
    valid = truth["valid"]
    best = max(tried, key=lambda found: metric.merit(metric.score(found[: len(valid)], valid)))
    found = best.split([len(y) for y in truth.values()])
    return {part: float(metric.score(found[i], y)) for i, (part, y) in enumerate(truth.items())}


def _stages(
    x: np.ndarray, y: Tensor, asked: np.ndarray, target: Target, metric: Metric, options: dict
) -> list[Tensor]:
    """The `asked` rows' outputs as the metric takes them, after more and more rounds."""
    from sklearn import ensemble  # It takes a second to import.

    def some(stages: Iterator[np.ndarray]) -> Tensor:
        step = options["max_iter"] // _STAGES
        return torch.from_numpy(np.stack(list(islice(stages, step - 1, None, step))))

    def log_chances(classes: Tensor, width: int) -> Tensor:
        trees = ensemble.HistGradientBoostingClassifier(**options).fit(_usable(x), classes.numpy())
        chances = some(trees.staged_predict_proba(asked)).float()[..., : len(trees.classes_)]
        out = F.pad(chances[..., :0], (0, width), value=1e-12)
        return out.index_add_(2, torch.from_numpy(trees.classes_).long(), chances).log_()

    def numbers(column: Tensor, center: float) -> Tensor:
        loss = "absolute_error" if metric.name == "mae" else "squared_error"
        known = ~column.isnan()
        if known.sum() < 2:  # A sample of the rows may miss a target that is seldom given.
            return some(repeat(np.full(len(asked), center), options["max_iter"]))
        trees = ensemble.HistGradientBoostingRegressor(loss=loss, **options)
        trees.fit(_usable(x[known.numpy()]), column[known].numpy())
        return some(trees.staged_predict(asked))

    if isinstance(target, Classes):
        return list(log_chances(y, target.width))
    columns = y.reshape(len(y), -1).t()
    if isinstance(target, Numbers):
        return list(torch.stack(list(map(numbers, columns, target.center)), 2).squeeze(2))
    return list(torch.cat([log_chances(column, 2).diff() for column in columns], 2))


def _usable(x: np.ndarray) -> np.ndarray:
    """scikit-learn takes NaN for a missing value, but not in a whole column."""
    return np.where(np.isnan(x).all(0), 0, x)
