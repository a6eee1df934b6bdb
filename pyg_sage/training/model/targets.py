"""What a model predicts. A target owns its width, its loss, its prediction and its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.training.settings import Settings, changed

Loss = Callable[[Tensor, Tensor], Tensor]  #: The mean loss of some outputs, given their labels.

_IMBALANCED = 0.85  # With this fraction in one class, accuracy hardly sees the others.
_RARE = 0.2  # Of the commonest class's size.
_WEIGHT_POWERS = {"none": 0.0, "sqrt": 0.5, "balanced": 1.0}
_HEAVY_KURTOSIS = 10  # A normal distribution's is 3, and an exponential one's 9.
_HEAVY_SPREAD = 2  # The standard deviation, over its estimate from the median deviation.


@dataclass(frozen=True)
class Target(ABC):
    width: int  #: The network's number of outputs.

    @abstractmethod
    def criterion(self, settings: Settings, y: Tensor) -> Loss:
        """The loss that these settings ask for, given all the training labels."""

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

    @abstractmethod
    def unknown(self, count: int) -> Tensor:
        """The labels of that many nodes that have none."""

    @abstractmethod
    def inputs(self, y: Tensor) -> Tensor:
        """Labels as [N, num_inputs] features, which are zero where there is no label."""

    @property
    def num_inputs(self) -> int:
        return self.width


class Classes(Target):
    """One class a node: `y` is int64 [N]."""

    def criterion(self, settings: Settings, y: Tensor) -> Loss:
        _refuse(settings, "regression_loss", "classes")
        if settings.class_weight == "none":
            return F.cross_entropy
        weight = y.bincount(minlength=self.width) ** -_WEIGHT_POWERS[settings.class_weight]
        weight /= weight[y].mean()  # Over all labels, so that no batch has a scale of its own.
        return lambda out, y: (F.cross_entropy(out, y, reduction="none") * weight.to(out)[y]).mean()

    def predict(self, out: Tensor) -> Tensor:
        return out.softmax(1)

    def unknown(self, count: int) -> Tensor:
        return torch.full((count,), -1)

    def inputs(self, y: Tensor) -> Tensor:
        return (y[:, None] == torch.arange(self.width, device=y.device)).float()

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

    def criterion(self, settings: Settings, y: Tensor) -> Loss:
        _refuse(settings, "regression_loss", "classes")
        if settings.class_weight == "none":
            return F.binary_cross_entropy_with_logits
        odds = (1 - y).sum(0).clamp(min=1) / y.sum(0).clamp(min=1)
        weight = odds ** _WEIGHT_POWERS[settings.class_weight]
        return lambda out, y: F.binary_cross_entropy_with_logits(out, y, pos_weight=weight.to(out))

    def predict(self, out: Tensor) -> Tensor:
        return out.sigmoid()

    def unknown(self, count: int) -> Tensor:
        return torch.full((count, self.width), -1.0)

    def inputs(self, y: Tensor) -> Tensor:
        """The labels, and a column that marks the nodes that have them."""
        return torch.cat([y > 0, y[:, :1] >= 0], 1).float()

    @property
    def num_inputs(self) -> int:
        return self.width + 1

    def default_metrics(self, y: Tensor) -> tuple[str, ...]:
        return "micro_f1", *_for_rare_classes(y.sum(0))


@dataclass(frozen=True)
class Numbers(Target):
    """One number each or several: `y` is float64 [N] or [N, width], with NaN for a gap.

    The network learns each column's score, (y - center) / scale. Where the tails are heavy it
    learns the score's asinh, which is linear near 0 and logarithmic far from it.
    """

    center: tuple[float, ...]
    scale: tuple[float, ...]
    #: For a column with heavy tails, the largest such asinh in training; otherwise 0.
    tail: tuple[float, ...]

    @classmethod
    def of(cls, y: Tensor) -> "Numbers":
        """For these training labels, of which each column has two different values."""
        columns = y.double().reshape(len(y), -1).t()
        center, scale, tail = zip(*(_spread(c[~c.isnan()]) for c in columns), strict=True)
        return cls(len(columns), center, scale, tail)

    def criterion(self, settings: Settings, y: Tensor) -> Loss:
        _refuse(settings, "class_weight", "numbers")
        by_tails = "huber" if any(self.tail) else "squared"
        kind = by_tails if settings.regression_loss == "auto" else settings.regression_loss
        return partial(self._loss, kind=kind)

    def _loss(self, out: Tensor, y: Tensor, kind: str) -> Tensor:
        wanted = self.encode(y)
        known, wanted = ~wanted.isnan(), wanted.nan_to_num()
        if kind == "absolute":
            loss = (out - wanted).abs()
        elif kind == "huber":
            loss = 2 * F.huber_loss(out, wanted, reduction="none")
        else:
            loss = (out - wanted).square()
        if kind == "squared" and any(self.tail):
            # The squared error of an asinh is not least at the mean. This is: its gradient is
            # twice the error of the score itself, as in Poisson regression.
            heavy = _constants(self.tail, out.device) > 0
            a, b = out * heavy, wanted * heavy
            loss = torch.where(heavy, 2 * (a.cosh() - b.cosh() - b.sinh() * (a - b)), loss)
        return (loss * known).mean()

    def predict(self, out: Tensor) -> Tensor:
        out = out.double()
        center, scale, tail = self._columns(out.device)
        # An exponential would turn an unusual input into an absurd number.
        scores = torch.where(tail > 0, out.clamp(-tail, tail).sinh(), out)
        return (scores * scale + center).squeeze(1)

    def scored(self, out: Tensor) -> Tensor:
        return self.predict(out)

    def _columns(self, device: torch.device) -> list[Tensor]:
        return [_constants(values, device) for values in (self.center, self.scale, self.tail)]

    def encode(self, y: Tensor) -> Tensor:
        y = y.double().reshape(len(y), self.width)
        center, scale, tail = self._columns(y.device)
        scores = (y - center) / scale
        return torch.where(tail > 0, scores.asinh(), scores).float()

    def unknown(self, count: int) -> Tensor:
        return torch.full((count, self.width), torch.nan, dtype=torch.float64).squeeze(1)

    def inputs(self, y: Tensor) -> Tensor:
        """The encoded labels, and for each a column that marks where it is known."""
        scores = self.encode(y)
        return torch.cat([scores.nan_to_num(), ~scores.isnan()], 1)

    @property
    def num_inputs(self) -> int:
        return 2 * self.width

    def default_metrics(self, y: Tensor) -> tuple[str, ...]:
        if any(self.tail):  # A few labels would decide a squared error.
            return "mae", "rmse", "r2"
        return ("rmse", "mae", "r2") if self.width == 1 else ("r2", "rmse", "mae")


@lru_cache(64)
def _constants(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Copying them to a GPU at each step would make the host wait."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float64, device=device)


def _spread(values: Tensor) -> tuple[float, float, float]:
    """A column's center, scale and tail."""
    mean, std, median = values.mean(), values.std(), values.median()
    deviations = (values[values != median] - median).abs()
    usual = deviations.median() / 0.6745  # For a normal distribution, this equals std.
    kurtosis = ((values - mean) / std).pow(4).mean()
    if kurtosis > _HEAVY_KURTOSIS and std > _HEAVY_SPREAD * usual:
        return float(median), float(usual), float((deviations.max() / usual).asinh())
    return float(mean), float(std), 0.0


def _refuse(settings: Settings, name: str, labels: str) -> None:
    if changed(settings, [name]):
        value = getattr(settings, name)
        raise ValueError(f"{name}={value!r} would be ignored: the labels are {labels}")


def _for_rare_classes(sizes: Tensor) -> tuple[str, ...]:
    """Macro-F1, if a class is so small that a score over all labels hardly sees it."""
    return ("macro_f1",) if ((sizes > 0) & (sizes < _RARE * sizes.max())).any() else ()
