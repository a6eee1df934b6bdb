"""Scores of predictions. Each takes CPU tensors."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pyg_sage.training.model.targets import Numbers, Target


@dataclass(frozen=True)
class Metric:
    """A named score, by which validation chooses the epoch.

    Args:
        name: Its name in reports.
        score: For classes, `score(logits, labels)`. For numbers, `score(predictions, labels)`, both
            [N] or [N, K], with NaN for a missing label. For links, `score(positives, negatives)`
            takes the pairs' scores: [P], and [M] or, with each positive's own negatives, [P, K].
            With `top`, `score(hits, counts)` takes [U, top], whether each of a source's best
            candidates is a held-out link, and [U], how many of those it has.
        min_negatives: With fewer, a link metric means nothing and is left out.
        maximize: Whether higher is better.
        percent: Whether it is a fraction, shown in percent.
        top: For a link metric over all candidates, how many of the best it looks at.

    Example:
        >>> log_loss = Metric(
        ...     "log_loss", torch.nn.functional.cross_entropy, maximize=False, percent=False
        ... )
        >>> log_loss.format([0.5, 0.7])
        '0.6 ± 0.14'
    """

    name: str
    score: Callable[[Tensor, Tensor], float]
    min_negatives: int = 1
    maximize: bool = True
    percent: bool = True
    top: int = 0

    def merit(self, score: float) -> float:
        """The score, signed so that higher is better."""
        return score if self.maximize else -score

    def format(self, scores: Sequence[float]) -> str:
        """One score, or the mean ± std of several."""
        if self.percent:
            return percent(scores)
        return f"{statistics.mean(scores):.4g}" + f" ± {spread(scores):.2g}" * (len(scores) > 1)


def spread(scores: Sequence[float]) -> float:
    """The unbiased standard deviation, or 0 for a single run."""
    return statistics.stdev(scores) if len(scores) > 1 else 0.0


def percent(scores: Sequence[float]) -> str:
    """Such as "83.10%" for one score, and "83.10 ± 0.52%" for several."""
    tail = f" ± {100 * spread(scores):.2f}" if len(scores) > 1 else ""
    return f"{100 * statistics.mean(scores):.2f}{tail}%"


def _accuracy(logits: Tensor, y: Tensor) -> float:
    found = logits > 0 if y.dim() == 2 else logits.argmax(1)
    return float((found == y).double().mean())


def _f1(logits: Tensor, y: Tensor, macro: bool) -> float:
    """Over all decisions or, with `macro`, the mean over the classes that are true or found."""
    if y.dim() == 2:
        found, true = logits > 0, y > 0
        hits, sizes = (found & true).sum(0), found.sum(0) + true.sum(0)
    else:
        found, width = logits.argmax(1), logits.size(1)
        hits = y[found == y].bincount(minlength=width)
        sizes = torch.cat([found, y]).bincount(minlength=width)
    if macro and sizes.any():
        return float((2 * hits.double() / sizes)[sizes > 0].mean())
    return 2 * int(hits.sum()) / max(1, int(sizes.sum()))


def _auc(positives: Tensor, negatives: Tensor) -> float:
    """The chance that a positive outscores a negative; a tie counts half."""
    ranked, positives = negatives.flatten().sort().values, positives.contiguous()
    below = torch.searchsorted(ranked, positives)
    not_above = torch.searchsorted(ranked, positives, right=True)
    return float((below + not_above).double().mean()) / (2 * len(ranked))


def _average_precision(positives: Tensor, negatives: Tensor) -> float:
    def at_least(scores: Tensor) -> Tensor:
        ranked = scores.flatten().sort().values
        return (len(ranked) - torch.searchsorted(ranked, positives.contiguous())).double()

    hits = at_least(positives)
    return float((hits / (hits + at_least(negatives))).mean())


def _one_against_rest(logits: Tensor, y: Tensor, score: Callable[[Tensor, Tensor], float]) -> float:
    """The mean over the classes that have nodes on both sides; of two, class 1's score."""
    if y.dim() == 1 and logits.size(1) == 2:
        logits, y = logits.double().diff(), y[:, None]
    elif y.dim() == 1:
        logits, y = logits.double().log_softmax(1), y[:, None] == torch.arange(logits.size(1))
    columns = zip(logits.t(), y.t() > 0, strict=True)
    scores = [score(s[member], s[~member]) for s, member in columns if 0 < member.sum() < len(y)]
    if not scores:
        raise ValueError("it needs nodes of two classes")
    return sum(scores) / len(scores)


def hits_at(k: int) -> Metric:
    """The fraction of positives that score above the k-th best negative."""

    def score(positives: Tensor, negatives: Tensor) -> float:
        return float((positives > negatives.topk(k).values[..., -1]).double().mean())

    return Metric(f"hits@{k}", score, k)


def _mrr(positives: Tensor, negatives: Tensor) -> float:
    """The mean reciprocal rank among the negatives. A tie counts half, as in OGB."""
    ranked = negatives.sort(-1).values
    found = positives.contiguous() if ranked.dim() == 1 else positives[:, None].contiguous()
    below, not_above = (torch.searchsorted(ranked, found, right=right) for right in (False, True))
    return float((1 / (1 + ranked.size(-1) - (below + not_above).double() / 2)).mean())


def _recall(hits: Tensor, counts: Tensor) -> float:
    return float((hits.sum(1).double() / counts).mean())


def _ndcg(hits: Tensor, counts: Tensor) -> float:
    gain = 1 / torch.arange(2, hits.size(1) + 2).double().log2()
    return float((hits.double() @ gain / gain.cumsum(0)[counts.clamp(max=len(gain)) - 1]).mean())


def _map(hits: Tensor, counts: Tensor) -> float:
    precision = hits.cumsum(1).double() / torch.arange(1, hits.size(1) + 1)
    return float(((precision * hits).sum(1) / counts.clamp(max=hits.size(1))).mean())


def _rmse(found: Tensor, y: Tensor) -> float:
    return float((found - y).square().mean().sqrt())


def _mae(found: Tensor, y: Tensor) -> float:
    return float((found - y).abs().mean())


def _r2(found: Tensor, y: Tensor) -> float:
    """Where the labels are all equal, 1 if they are met and otherwise 0, as in scikit-learn."""
    if (y == y[0]).all():
        return float((found == y).all())
    return 1 - (_rmse(found, y) / _rmse(y.mean(), y)) ** 2


def _each_target(found: Tensor, y: Tensor, score: Callable[[Tensor, Tensor], float]) -> float:
    """The mean over the columns, each without its gaps."""
    found, y = found.double().reshape(len(y), -1).t(), y.double().reshape(len(y), -1).t()
    columns = zip(found, y, ~y.isnan(), strict=True)
    scores = [score(ours[known], true[known]) for ours, true, known in columns if known.any()]
    return sum(scores) / len(scores)


_OF_THE_TOP = {"recall": _recall, "ndcg": _ndcg, "map": _map}
NUMBER_METRICS = (
    Metric("rmse", partial(_each_target, score=_rmse), maximize=False, percent=False),
    Metric("mae", partial(_each_target, score=_mae), maximize=False, percent=False),
    Metric("r2", partial(_each_target, score=_r2), percent=False),
)
NODE_METRICS = (
    Metric("accuracy", _accuracy),
    Metric("micro_f1", partial(_f1, macro=False)),
    Metric("macro_f1", partial(_f1, macro=True)),
    Metric("roc_auc", partial(_one_against_rest, score=_auc)),
    Metric("average_precision", partial(_one_against_rest, score=_average_precision)),
)
LINK_METRICS = (
    Metric("roc_auc", _auc),
    Metric("average_precision", _average_precision),
    hits_at(20),
    hits_at(50),
    hits_at(100),
)


def resolve(metric: str | Metric, known: tuple[Metric, ...]) -> Metric:
    """The metric itself, or the one of that name."""
    found = metric if isinstance(metric, Metric) else {m.name: m for m in known}.get(metric)
    if found is None:
        raise ValueError(
            f"metric must be one of {', '.join(m.name for m in known)}, not {metric!r}"
        )
    return found


def label_metrics(
    metric: str | Metric | None, target: Target, y: Tensor, lacks: Callable[[Metric], str | None]
) -> tuple[Metric, ...]:
    """The user's metric, or those that suit the training labels `y`, but for any that `lacks`."""
    known = NUMBER_METRICS if isinstance(target, Numbers) else NODE_METRICS
    if metric is not None:
        return (resolve(metric, known),)
    suitable = (resolve(name, known) for name in target.default_metrics(y))
    return tuple(metric for metric in suitable if not lacks(metric))


def link_metric(metric: str | Metric) -> Metric:
    """The metric itself, or the one of that name, with any k after an @."""
    if isinstance(metric, Metric):
        return metric
    if found := re.fullmatch(r"(hits|recall|ndcg|map)@([1-9]\d*)", str(metric)):
        kind, k = found[1], int(found[2])
        return hits_at(k) if kind == "hits" else Metric(metric, _OF_THE_TOP[kind], top=k)
    for known in (*LINK_METRICS, Metric("mrr", _mrr)):
        if known.name == metric:
            return known
    raise ValueError(
        "metric must be one of roc_auc, average_precision, mrr, hits@K, recall@K, ndcg@K, map@K, "
        f"not {metric!r}"
    )


def one_class(metric: Metric, valid: Tensor, test: Tensor, unit: str) -> str | None:
    """Says so if the metric needs two classes, and a held-out part's labels have one."""
    for part, y in ("validation", valid), ("test", test):
        if metric.name in ("roc_auc", "average_precision") and len(y) and (y == y[0]).all():
            return f"{metric.name} needs two classes, but the {part} {unit} have one"
    return None
