"""Checks and scales node features, and builds the extra ones that a model may add."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_sage.graph import Graph, sparse
from pyg_sage.graph.block import Block
from pyg_sage.nn._fused.dense import l2_normalize
from pyg_sage.nn.aggregate import neighbor_sum

_CHUNK_VALUES = 1 << 24
_SPARSE_BELOW = 0.08  # The density at which a sparse first layer stops paying.
_SPARSE_FROM_WIDTH = 128
_SMOOTHING_WORK = 2e9  # Channels gathered over edges, in all, for a positional encoding.
_SAMPLE_VALUES = 1 << 22
_OUTLIER_DEVIATIONS = 15  # Median deviations; about ten standard deviations of a normal column.
_LINEAR_UP_TO = 4.0  # Standard deviations.


def chunks(x: Tensor) -> tuple[Tensor, ...]:
    """Runs of rows, so that work on a large or memory-mapped tensor takes little memory."""
    return x.split(max(1, _CHUNK_VALUES * len(x) // x.numel()))


def checked(x: Tensor, num_nodes: int) -> Tensor:
    """`x` as a dense or CSR matrix of float32, or of 16 bits if it is stored so."""
    if isinstance(x, np.ndarray):
        x = torch.from_numpy(x)
    if not isinstance(x, Tensor) or x.dim() != 2 or x.size(0) != num_nodes or x.size(1) == 0:
        found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
        raise ValueError(f"x must be a [{num_nodes}, channels] tensor, not {found}")
    x = sparse.dense_or_csr(x.detach())
    if sparse.is_csr(x) or x.dtype not in (torch.float16, torch.bfloat16):
        x = x.float()
    if sparse.is_csr(x):
        bad = sparse.per_entry(x, torch.arange(len(x), device=x.device))[~x.values().isfinite()]
    elif all(map(is_finite, chunks(x))):
        return x
    else:
        bad = torch.cat([~chunk.isfinite().all(1) for chunk in chunks(x)]).nonzero()
    if len(bad):
        raise ValueError(f"node {int(bad[0])} has a NaN or infinite feature")
    return x


def is_finite(x: Tensor) -> bool:
    return bool(torch.stack(x.aminmax()).isfinite().all())


def is_constant(x: Tensor) -> bool:
    """Whether every node has the same features."""
    first = sparse.take_rows(x, 0, 1).to_dense()
    step = max(1, _SAMPLE_VALUES // x.size(1))
    runs = (sparse.take_rows(x, start, start + step) for start in range(0, len(x), step))
    return all((rows.to_dense() == first).all() for rows in runs)


def is_sparse(x: Tensor) -> bool:
    """Whether `x` is wide and mostly zero, as bags of words are."""
    if x.size(1) < _SPARSE_FROM_WIDTH:
        return False
    if sparse.is_csr(x):
        return len(x.values()) < _SPARSE_BELOW * x.numel()
    sample = x[:: max(1, len(x) // 2000)]
    return int(sample.count_nonzero()) < _SPARSE_BELOW * sample.numel()


def joined(parts: list[Tensor]) -> Tensor:
    """The matrices side by side: CSR if the first is sparse, and otherwise dense."""
    if not is_sparse(parts[0]):
        parts = [part.to_dense() for part in parts]
        return parts[0] if len(parts) == 1 else torch.cat([part.float() for part in parts], 1)
    if len(parts) == 1 and sparse.is_csr(parts[0]):
        return parts[0]
    matrix = scipy.sparse.hstack([_scipy_csr(part.cpu()) for part in parts], format="csr")
    return sparse.from_scipy(matrix).to(parts[0].device)


def _scipy_csr(x: Tensor) -> scipy.sparse.csr_array:
    if sparse.is_csr(x):
        ptr, column, values = (part.numpy() for part in sparse.parts(x))
        return scipy.sparse.csr_array((values, column, ptr), shape=tuple(x.shape))
    return scipy.sparse.vstack([scipy.sparse.csr_array(c.float().numpy()) for c in chunks(x)])


def unit_rows(x: Tensor) -> Tensor:
    """A dense or CSR matrix with each row that is not zero scaled to length 1."""
    if not sparse.is_csr(x):
        return l2_normalize(x.float())
    ptr, _, values = sparse.parts(x)
    length = torch.segment_reduce(values.square(), "sum", offsets=ptr, unsafe=True).sqrt()
    return sparse.with_values(x, values / sparse.per_entry(x, length.masked_fill(length == 0, 1)))


def column_moments(x: Tensor, robust: bool) -> Tensor:
    """Each dense column's mean and standard deviation (1 for a constant column), stacked."""
    rows = np.random.default_rng(0).permutation(len(x))[: max(1024, _SAMPLE_VALUES // x.size(1))]
    sample = x[rows].float()
    median, reach = sample.median(0).values, torch.tensor(torch.inf)
    if robust:  # Values at the median do not count, or a mostly zero column would have no scale.
        deviation = (sample - median).abs()
        typical = deviation.masked_fill(deviation == 0, torch.nan).nanmedian(0).values
        reach = _OUTLIER_DEVIATIONS * typical.nan_to_num(torch.inf)
    count, total, squares = torch.zeros(3, x.size(1), dtype=torch.float64, device=x.device)
    for chunk in chunks(x):
        offset = chunk.double() - median
        inlier = offset.abs() <= reach
        offset *= inlier
        count += inlier.sum(0)
        total += offset.sum(0)
        squares += offset.square_().sum(0)
    mean, spread = median + total / count, (squares / count - (total / count) ** 2).sqrt()
    return torch.stack([mean, spread.masked_fill(~(spread > 1e-7 * mean.abs()), 1)]).float()


def standardized(x: Tensor, moments: Tensor, robust: bool) -> Tensor:
    """Standard scores; if `robust`, those past four grow only logarithmically."""
    z = (x.to_dense() - moments[0]).div_(moments[1])
    for chunk in chunks(z) if robust else ():
        far = (chunk.abs() > _LINEAR_UP_TO).nonzero(as_tuple=True)
        excess = chunk[far].nan_to_num_().abs_() - _LINEAR_UP_TO
        chunk[far] = (_LINEAR_UP_TO + excess.log1p_()).copysign_(chunk[far])
    return z


def neighbor_mean(x: Tensor, graph: Graph) -> Tensor:
    """The mean of each node's in-neighbours' rows, or 0 without any."""
    return neighbor_sum(x, Block(graph), None, graph.ptr.diff().clamp(min=1).float().reciprocal())


def positional_encoding(graph: Graph, width: int) -> Tensor:
    """Coordinates in which nodes of one community lie close together, from the edges alone.

    Noise is averaged over neighbours again and again, and decorrelated in between, so that it
    tends to the graph's smoothest eigenvectors. Large graphs get fewer rounds. The last column is
    the logarithm of the degree.
    """
    noise = np.random.default_rng(0).integers(-128, 128, (graph.num_dst, width), np.int8)
    x = torch.from_numpy(noise.astype(np.float32)).to(graph.ptr.device)
    rounds = min(20, max(4, int(_SMOOTHING_WORK / (width * (graph.num_edges + graph.num_dst)))))
    for step in range(rounds, 0, -1):
        x = neighbor_mean(x, graph).add_(x)
        if step % 4 == 1:
            x -= x.mean(0)
            spread, axes = torch.linalg.eigh((x.t() @ x).double() / len(x))
            x = x @ (axes * spread.clamp(min=1e-6 * float(spread[-1]) + 1e-30).rsqrt()).float()
    x /= x.norm(dim=1, keepdim=True).clamp_(min=1e-12)
    x[:, -1] = graph.ptr.diff().float().log1p() / 10
    return x
