"""Makes a classifier's probabilities true on validation, and sets where a class is predicted."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.training.metrics import NODE_METRICS, Metric, resolve

_DECISIONS = ("accuracy", "micro_f1", "macro_f1")  # The metrics that a threshold changes.
_MAX_VALUES, _MAX_FOR_RARE = 1 << 16, 1 << 19  # Logits that are fitted on.
_RIDGE = 0.1  # Holds the fit where few or flawless validation nodes say little.
_TILTS = sorted((step / 20 for step in range(-5, 26)), key=abs)


class Calibration(torch.nn.Module):
    """Logits become `scale * logits + bias`. Decisions add `offset` to that."""

    scale: Tensor
    bias: Tensor
    offset: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("bias", torch.zeros(width))
        self.register_buffer("offset", torch.zeros(width))

    def forward(self, out: Tensor) -> Tensor:
        return out * self.scale.to(out.device) + self.bias.to(out.device)

    def for_decisions(self, logits: Tensor) -> Tensor:
        return logits + self.offset.to(logits.device)

    def score(self, metric: Metric, logits: Tensor, y: Tensor) -> float:
        decides = metric.name in _DECISIONS
        return float(metric.score(self.for_decisions(logits) if decides else logits, y))

    def fit(self, out: Tensor, y: Tensor, train: Tensor, metric: Metric, weighted: bool) -> None:
        """From the validation nodes' outputs and labels, and the training labels.

        A temperature is enough where all classes count alike. Where the metric or a `weighted`
        loss favours rare ones, the bias and the offset are each a multiple of the log prior, which
        for two classes is Platt's scaling and a threshold.
        """
        rare_count = metric.name in ("macro_f1", "average_precision", "roc_auc")
        prior = _log_prior(train, out.size(1)) * (rare_count or weighted)
        step = 1 + out.numel() // (_MAX_FOR_RARE if rare_count else _MAX_VALUES)
        out, y = out[::step].float(), y[::step]
        basis, classes = torch.stack([out, prior.expand_as(out)], -1).double(), y
        if y.dim() == 2:  # Each label is a choice between two classes.
            basis, classes = F.pad(basis.view(-1, 1, 2), (0, 0, 1, 0)), y.flatten().long()
        scale, shift = _logistic_fit(basis, classes)
        self.scale.fill_(scale)
        self.bias.copy_(shift * prior)
        if rare_count:
            logits, f1 = self(out), resolve("macro_f1", NODE_METRICS).score
            self.offset.copy_(-prior * max(_TILTS, key=lambda t: f1(logits - t * prior, y)))


def _log_prior(y: Tensor, width: int) -> Tensor:
    if y.dim() == 2:
        return ((y.sum(0) + 1) / (len(y) + 2)).logit()
    prior = (y.bincount(minlength=width) + 1).log()
    return prior - prior.mean()


def _logistic_fit(basis: Tensor, y: Tensor) -> list[float]:
    """The two factors under which the [N, C, 2] `basis` best explains `y`, by Newton's method."""
    theta = start = basis.new_tensor([1.0, 0.0])
    observed = basis[torch.arange(len(y)), y].sum(0)

    def loss(theta: Tensor) -> Tensor:
        penalty = _RIDGE * (theta - start).square().sum() / 2
        return (basis @ theta).logsumexp(1).sum() - observed @ theta + penalty

    for _ in range(30):
        weighted = (basis @ theta).softmax(1)[..., None] * basis
        mean = weighted.sum(1)
        slope = mean.sum(0) - observed + _RIDGE * (theta - start)
        curve = weighted.flatten(0, 1).t() @ basis.flatten(0, 1) - mean.t() @ mean
        step, before = torch.linalg.solve(curve + _RIDGE * torch.eye(2), slope), loss(theta)
        while step.abs().max() > 1e-4 and (theta[0] <= step[0] or loss(theta - step) > before):
            step /= 2  # The scale stays positive, so the order of the nodes stays.
        if step.abs().max() <= 1e-4:
            break
        theta = theta - step
    return theta.tolist()
