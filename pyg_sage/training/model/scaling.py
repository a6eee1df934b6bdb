"""Puts node features on one scale. A model keeps what `fitted` finds, and serves with it."""

import numpy as np
import torch
from torch import Tensor

from pyg_sage.graph import sparse
from pyg_sage.nn._fused.dense import l2_normalize
from pyg_sage.training.model import features

_OUTLIER_DEVIATIONS = 15  # Median deviations; about ten standard deviations of a normal column.
_LINEAR_UP_TO = 4.0  # Standard deviations.
_SENTINEL_SHARE = 0.05
_MAX_SENTINELS = 3
_MIN_SPREAD_VALUES = 8  # Fewer say too little of a column's spread.
_OTHER_SCALE = 10


def unfitted(scaling: str, width: int) -> Tensor | None:
    """Room for the result of `fitted`; None for a scaling that learns nothing."""
    if scaling == "columns":
        return torch.empty(2, width)
    rows = {"robust": 4, "mixed": 5}.get(scaling)
    return torch.empty(rows, width, dtype=torch.float64) if rows else None


def fitted(x: Tensor, scaling: str) -> Tensor:
    """Each column's mean and standard deviation (1 for a constant column), stacked.

    "robust" adds the low and the high sentinel. "mixed" adds those and a weight: 0 for a sparse
    column, and for a numeric one what an entry of a typical sparse row comes to.
    """
    if scaling == "columns":
        x = features.narrowed(x).to_dense()
        median = x[features.sample_rows(x)].float().median(0).values
        return _moments(x, median, torch.tensor(torch.inf), 1e-7).float()
    if scaling == "robust":
        return _robust_moments(x.to_dense())
    numeric = numeric_columns(x)
    out = torch.zeros(5, x.size(1), dtype=torch.float64)
    if numeric.any():
        entries = (features.sample(x)[:, ~numeric] != 0).sum(1)
        out[:4, numeric] = _robust_moments(_split(x, numeric)[1])
        out[4, numeric] = max(1.0, float(np.median(entries))) ** -0.5
    return out


def scaled(x: Tensor, scaling: str, moments: Tensor | None) -> Tensor:
    """`x` under any `Settings.scaling`. "mixed" moves the numeric columns to the end."""
    if scaling == "binary":
        x = features.joined([x])
        return _unit_rows(
            sparse.with_values(x, x.values().sign()) if sparse.is_csr(x) else x.sign()
        )
    if moments is None:
        return _unit_rows(features.joined([x])) if scaling == "rows" else x
    if scaling == "columns":
        mean, spread = moments.to(x.device)
        return (features.narrowed(x).to_dense() - mean).div_(spread)
    if scaling == "robust":
        return _robust_scores(x.to_dense(), moments.to(x.device))
    numeric = moments[4].cpu() > 0
    if not numeric.any():
        return scaled(x, "rows", None)
    if x.requires_grad:  # SciPy would lose the gradient.
        x, moments = x.to_dense(), moments.to(x.device)[:, numeric]
        scores = _robust_scores(x[:, numeric], moments[:4]) * moments[4].float()
        return torch.cat([_unit_rows(x[:, ~numeric]), scores], 1)
    (others, numbers), moments = _split(x, numeric.numpy()), moments.cpu()[:, numeric]
    scores = _robust_scores(numbers, moments[:4]).mul_(moments[4].float())
    return features.joined([_unit_rows(others), scores]).to(x.device)


def numeric_columns(x: Tensor) -> np.ndarray:
    """Marks the columns of a sparse `x` that hold measurements, and not words or categories.

    They vary and nearly every node has one, or they are on another scale than the rest.
    """
    sample = features.sample(x)
    size, count = abs(sample).sum(0), (sample != 0).sum(0)
    if not count.any():
        return count > 0
    size, filled = size / count.clip(min=1), count / sample.shape[0]
    relative = size / np.median(size[count > 0])
    low, high = (extreme(0).toarray().ravel() for extreme in (sample.min, sample.max))
    varied = ~np.isclose(size, high)
    return (
        ((filled >= 0.9) & varied)
        | ((filled >= 0.5) & ((low < 0) | (relative < 1 / _OTHER_SCALE)))
        | ((filled >= 0.05) & (relative > _OTHER_SCALE))
    )


def _split(x: Tensor, numeric: np.ndarray) -> tuple[Tensor, Tensor]:
    """The other columns as CSR, and the numeric ones dense, on the CPU."""
    matrix = features.scipy_csr(x.cpu())
    others = sparse.from_scipy(matrix[:, ~numeric])
    return features.narrowed(others), torch.from_numpy(matrix[:, numeric].toarray())


def _unit_rows(x: Tensor) -> Tensor:
    """A dense or CSR matrix with each row that is not zero scaled to length 1."""
    if not sparse.is_csr(x):
        return l2_normalize(x.float())
    ptr, _, values = sparse.parts(x)
    length = torch.segment_reduce(values.square(), "sum", offsets=ptr, unsafe=True).sqrt()
    return sparse.with_values(x, values / sparse.per_entry(x, length.masked_fill(length == 0, 1)))


def _moments(x: Tensor, median: Tensor, reach: Tensor, rounding: float) -> Tensor:
    """Of the values within `reach` of the median. A relative spread below `rounding` is none."""
    count, total, squares = torch.zeros(3, x.size(1), dtype=torch.float64, device=x.device)
    for chunk in features.chunks(x):
        offset = chunk.double() - median
        inlier = offset.abs() <= reach
        offset *= inlier
        count += inlier.sum(0)
        total += offset.sum(0)
        squares += offset.square_().sum(0)
    mean, spread = median + total / count, (squares / count - (total / count) ** 2).sqrt()
    return torch.stack([mean, spread.masked_fill(~(spread > rounding * mean.abs()), 1)])


def _precision(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _robust_moments(x: Tensor) -> Tensor:
    columns = x[features.sample_rows(x)].double().t().cpu().numpy()
    found = torch.tensor([_bulk(column) for column in columns], dtype=torch.float64)
    median, reach, low, high = found.t().to(x.device)
    moments = _moments(x, median, reach, 1e-15 if x.dtype == torch.float64 else 1e-7)
    return torch.stack([*moments, low, high]).to(_precision(x)).double()


def _bulk(column: np.ndarray) -> tuple[float, float, float, float]:
    """The median of a column's real values, how far they reach, and the nearest sentinels.

    A sentinel, such as -9999 for "missing", is a common value far from the others. It may be the
    median itself, so the commonest values are left out in turn, to see if the rest draws together.
    """
    values, counts = np.unique(column, return_counts=True)
    common = np.flatnonzero(counts >= _SENTINEL_SHARE * len(column))
    rest = np.repeat(values, counts)
    median, deviation, _ = _middle(rest)
    for value in values[common[np.argsort(-counts[common])[:_MAX_SENTINELS]]]:
        if len(rest := rest[rest != value]):
            other, narrower, support = _middle(rest)
            if support >= _MIN_SPREAD_VALUES and narrower * _OUTLIER_DEVIATIONS < deviation:
                median, deviation = other, narrower
    reach, repeated = _OUTLIER_DEVIATIONS * deviation, values[common[counts[common] > 1]]
    low = repeated[repeated < median - reach].max(initial=-np.inf)
    return median, reach, low, repeated[repeated > median + reach].min(initial=np.inf)


def _middle(ordered: np.ndarray) -> tuple[float, float, int]:
    """The median, the median deviation from it, and the number of values that deviate.

    Values at the median do not count, or a mostly zero column would have no scale.
    """
    median = ordered[(len(ordered) - 1) // 2]
    deviations = np.sort(np.abs(ordered[ordered != median] - median))
    count = len(deviations)
    return median, deviations[(count - 1) // 2] if count else np.inf, count


def _robust_scores(x: Tensor, moments: Tensor) -> Tensor:
    """Standard scores, of which those past four grow only logarithmically.

    A sentinel gets four, so that it does not drown the other columns, and what lies beyond it more.
    """
    mean, spread, low, high = moments.to(_precision(x))
    out, start = torch.empty(x.shape, dtype=torch.float32, device=x.device), 0
    for chunk in features.chunks(x):
        z = (chunk - mean).div_(spread)
        far = (z.abs() > _LINEAR_UP_TO).nonzero(as_tuple=True)
        excess = z[far].nan_to_num().abs() - _LINEAR_UP_TO
        z[far] = (_LINEAR_UP_TO + excess.log1p()).copysign(z[far])
        if low.isfinite().any() or high.isfinite().any():
            rows, columns = ((chunk <= low) | (chunk >= high)).nonzero(as_tuple=True)
            offset = chunk[rows, columns] - mean[columns]
            sentinel = torch.where(offset < 0, low[columns], high[columns]) - mean[columns]
            beyond = (offset / sentinel).nan_to_num().log()
            z[rows, columns] = (_LINEAR_UP_TO + beyond).copysign(offset)
        out[start : start + len(z)] = z
        start += len(z)
    return out
