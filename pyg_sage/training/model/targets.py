"""What a model predicts. A target owns its width, its loss, its prediction and its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from pyg_sage.training.settings import Settings

_IMBALANCED = 0.85  # With this fraction in one class, accuracy hardly sees the others.
_RARE = 0.2  # Of the commonest class's size.


@dataclass(frozen=True)
class Target(ABC):
    width: int  #: The network's number of outputs.

    @abstractmethod
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean loss of these outputs."""

    def criterion(self, settings: Settings, y: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """The loss that these settings ask for, given all the training labels."""
        return self.loss

    @abstractmethod
    def predict(self, out: Tensor) -> Tensor:
        """What `Model.predict` makes of the outputs."""

    @abstractmethod
    def default_metrics(self, y: Tensor) -> tuple[str, ...]:
        """The metrics that suit these training labels. The first chooses the epoch."""

    def scored(self, out: Tensor) -> Tensor:
        """The outputs as a `Metric` takes them."""
        return out

    def encode(self, y: Tensor) -> Tensor:
        """The labels as [N, width] inputs."""
        return F.one_hot(y, self.width).float() if y.dim() == 1 else y


class Classes(Target):
    """One class a node: `y` is int64 [N]."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(out, y)

    def predict(self, out: Tensor) -> Tensor:
        return out.softmax(1)

    def default_metrics(self, y: Tensor) -> tuple[str, ...]:
        sizes = y.bincount()
        count, commonest = sizes.max(0)
        if count < _IMBALANCED * len(y):
            return "accuracy", *_for_rare_classes(sizes)
        if self.width == 2 and commonest == 0:
            return "average_precision", "macro_f1", "accuracy"
        return "macro_f1", "accuracy"


class MultiLabel(Target):
    """Several labels a node: `y` is float32 [N, width], of 0 and 1."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(out, y)

    def predict(self, out: Tensor) -> Tensor:
        return out.sigmoid()

    def default_metrics(self, y: Tensor) -> tuple[str, ...]:
        return "micro_f1", *_for_rare_classes(y.sum(0))


@dataclass(frozen=True)
class Numbers(Target):
    """One number each: `y` is float [N]. The network learns its standard score."""

    mean: float
    std: float

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(out[:, 0], self.encode(y)[:, 0])

    def predict(self, out: Tensor) -> Tensor:
        return out[:, 0].double() * self.std + self.mean

    def scored(self, out: Tensor) -> Tensor:
        return self.predict(out)

    def encode(self, y: Tensor) -> Tensor:
        return ((y - self.mean) / self.std).float()[:, None]

    def default_metrics(self, y: Tensor) -> tuple[str, ...]:
        return "rmse", "mae", "r2"


def _for_rare_classes(sizes: Tensor) -> tuple[str, ...]:
    """Macro-F1, if a class is so small that a score over all labels hardly sees it."""
    return ("macro_f1",) if ((sizes > 0) & (sizes < _RARE * sizes.max())).any() else ()
