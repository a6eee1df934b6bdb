"""Pairs' labels from the usual label, and from boosted trees on both ends' means and counts."""

import torch
from torch import Tensor

from pyg_sage.training.baselines.boosting import boosted_scores
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.targets import Numbers
from pyg_sage.training.tasks.pair_labels import PairLabels

_FOLDS = 10
_ROWS_A_FOLD = 10_000


def edge_baselines(
    labels: PairLabels, num_nodes: int, metric: Metric
) -> dict[str, dict[str, float]]:
    """Each baseline's scores. The trees learn from folds that are drawn as the model's are."""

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

    usual = target.encode(labels.y[labels.train]).mean(0)
    usual = usual if numbers else usual.clamp(min=1e-12).log()
    constant = {
        part: float(metric.score(target.scored(usual.expand(len(truth), -1)), truth))
        for part, (_, truth) in parts.items()
    }
    best = boosted_scores(torch.cat(rows), torch.cat(y), parts, target, metric)
    return {
        "the mean" if numbers else "the commonest class": constant,
        "boosting on both ends' means and counts": best,
    }
