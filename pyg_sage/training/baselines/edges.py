"""Pairs' labels from the usual label, and from boosted trees on both ends' means and counts."""

import torch
from torch import Tensor

from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.targets import Numbers
from pyg_sage.training.tasks.pair_labels import PairLabels

_FOLDS = 10
_ROWS_A_FOLD = 10_000
_TREES = [(7, 50), (7, 150), (31, 100)]  # Leaves and rounds, of which validation picks one.
_MAX_TREES = 3_000  # Each class takes a tree a round, so many classes get fewer rounds.


def edge_baselines(
    labels: PairLabels, num_nodes: int, metric: Metric
) -> dict[str, dict[str, float]]:
    """Each baseline's scores. The trees learn from folds that are drawn as the model's are."""
    from sklearn import ensemble  # It takes a second to import.

    def columns(known: Tensor, asked: Tensor) -> Tensor:
        summaries = labels.summaries(known, num_nodes, plain=True)
        return torch.cat([summaries[end] for end in labels.pairs[:, asked]], 1)

    target, numbers = labels.target, isinstance(labels.target, Numbers)
    generator, rows, y = torch.Generator().manual_seed(0), [], []
    for _ in range(_FOLDS):
        known, asked = labels.fold(generator)
        asked = asked[torch.randperm(len(asked), generator=generator)[:_ROWS_A_FOLD]]
        rows.append(columns(known, asked))
        y.append(labels.y[asked])
    parts = {"valid": (columns(labels.train, labels.valid), labels.y[labels.valid])}
    if len(labels.test):
        known = torch.cat([labels.train, labels.valid])
        parts["test"] = columns(known, labels.test), labels.y[labels.test]

    def boosted(leaves: int, rounds: int) -> dict[str, float]:
        kind = (
            ensemble.HistGradientBoostingRegressor
            if numbers
            else ensemble.HistGradientBoostingClassifier
        )
        rounds = max(10, min(rounds, _MAX_TREES // target.width // len(_TREES)))
        trees = kind(max_leaf_nodes=leaves, max_iter=rounds, early_stopping=False, random_state=0)
        trees.fit(torch.cat(rows).numpy(), torch.cat(y).numpy())
        scores = {}
        for part, (x, truth) in parts.items():
            if numbers:
                found = torch.from_numpy(trees.predict(x.numpy()))
            else:
                chances = torch.from_numpy(trees.predict_proba(x.numpy())).float()
                found = torch.full((len(x), target.width), 1e-12)
                found[:, trees.classes_] += chances[:, : len(trees.classes_)]
                found = found.log()
            scores[part] = float(metric.score(found, truth))
        return scores

    usual = target.encode(labels.y[labels.train]).mean(0)
    usual = usual if numbers else usual.clamp(min=1e-12).log()
    constant = {
        part: float(metric.score(target.scored(usual.expand(len(truth), -1)), truth))
        for part, (_, truth) in parts.items()
    }
    best = max((boosted(*size) for size in _TREES), key=lambda found: metric.merit(found["valid"]))
    return {
        "the mean" if numbers else "the commonest class": constant,
        "boosting on both ends' means and counts": best,
    }
