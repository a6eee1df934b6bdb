"""Scores frozen embeddings by the logistic regression that they support."""

from sklearn.linear_model import LogisticRegression
from torch import Tensor

from pyg_sage.training.tasks.labels import Labels

_INVERSE_PENALTIES = (0.1, 1.0, 10.0, 100.0)


def linear_probe(embeddings: Tensor, labels: Labels) -> tuple[float, float]:
    """Validation and test accuracy of a fit to the training nodes; validation picks the penalty."""
    z, y = embeddings.detach().cpu().double(), labels.y
    train, valid, test = (
        (z[nodes].numpy(), y[nodes].numpy()) for nodes in (labels.train, labels.valid, labels.test)
    )
    fits = [LogisticRegression(C=c, max_iter=1000).fit(*train) for c in _INVERSE_PENALTIES]
    best = max(fits, key=lambda fit: fit.score(*valid))
    return float(best.score(*valid)), float(best.score(*test))
