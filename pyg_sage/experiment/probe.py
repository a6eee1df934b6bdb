"""Scores frozen embeddings by the logistic regression that they support."""

from sklearn.linear_model import LogisticRegression
from torch import Tensor

from pyg_sage.training.tasks.labels import Labels

_PENALTIES = (10.0, 1.0, 0.1, 0.01)


def _regression(penalty: float) -> LogisticRegression:
    model = LogisticRegression(max_iter=1000)
    if "alpha" in model.get_params():
        return model.set_params(alpha=penalty)
    return model.set_params(C=1 / penalty)  # Before scikit-learn 1.10.


def linear_probe(embeddings: Tensor, labels: Labels) -> tuple[float, float]:
    """Validation and test accuracy of a fit to the training nodes; validation picks the penalty."""
    z, y = embeddings.detach().cpu().double(), labels.y
    train, valid, test = (
        (z[nodes].numpy(), y[nodes].numpy()) for nodes in (labels.train, labels.valid, labels.test)
    )
    fits = [_regression(penalty).fit(*train) for penalty in _PENALTIES]
    best = max(fits, key=lambda fit: fit.score(*valid))
    return float(best.score(*valid)), float(best.score(*test))
