"""Checks node features, and builds the extra ones that a model may add."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_sage.graph import Graph, sparse
from pyg_sage.graph.block import Block
from pyg_sage.nn.aggregate import neighbor_sum

_HALVES = torch.float16, torch.bfloat16
_CHUNK_VALUES = 1 << 24
_SPARSE_BELOW = 0.08  # The density at which a sparse first layer stops paying.
_SPARSE_FROM_WIDTH = 128
_SMOOTHING_WORK = 2e9  # Channels gathered over edges, in all, for a positional encoding.
_POSITION_VALUES = 1 << 26
_SAMPLE_VALUES = 1 << 22
_NEARLY_ALL = 0.95
_PROBES = 64


def chunks(x: Tensor) -> tuple[Tensor, ...]:
    """Runs of rows, so that work on a large or memory-mapped tensor takes little memory."""
    return x.split(max(1, _CHUNK_VALUES * len(x) // x.numel()))


def checked(x: Tensor, num_nodes: int) -> Tensor:
    """`x` as a dense or CSR matrix of float32, or of 16 bits if it is stored so.

    It is float64 where float32 may lose digits, which count once a column is centred.
    """
    if isinstance(x, np.ndarray):
        x = torch.from_numpy(x)
    if not isinstance(x, Tensor) or x.dim() != 2 or x.size(0) != num_nodes or x.size(1) == 0:
        found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
        raise ValueError(f"x must be a [{num_nodes}, channels] tensor, not {found}")
    x = sparse.dense_or_csr(x.detach())
    values = sparse.parts(x)[-1]
    if x.dtype in (torch.int32, torch.int64) and values.numel():
        x = x.double() if max(-int(values.min()), int(values.max())) > 1 << 24 else x
    if x.dtype != torch.float64 and (sparse.is_csr(x) or x.dtype not in _HALVES):
        x = x.float()
    if sparse.is_csr(x):
        row = sparse.per_entry(x, torch.arange(len(x), device=x.device))
        bad = row[~narrowed(x.values()).isfinite()]
    elif all(map(is_finite, map(narrowed, chunks(x)))):
        return x
    else:
        bad = torch.cat([~narrowed(chunk).isfinite().all(1) for chunk in chunks(x)]).nonzero()
    if len(bad):
        raise ValueError(f"node {int(bad[0])} has a NaN or infinite feature")
    return x


def narrowed(x: Tensor) -> Tensor:
    """`x` in at most 32 bits, as a network takes it."""
    return x.float() if x.dtype == torch.float64 else x


def sample_rows(x: Tensor) -> np.ndarray:
    """Random rows, the same each time, that hold a few million values in all."""
    count = max(1024, _SAMPLE_VALUES * len(x) // max(1, sparse.parts(x)[-1].numel()))
    return np.random.default_rng(0).permutation(len(x))[:count]


def rows_at(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]`, for CSR too."""
    if sparse.is_csr(x):
        return sparse.from_scipy(scipy_csr(x.cpu())[rows.numpy()])
    return x[rows.to(x.device)]


def sample(x: Tensor) -> scipy.sparse.csr_array:
    """The rows of `sample_rows`, in float64."""
    return scipy_csr(rows_at(x, torch.from_numpy(sample_rows(x))).cpu()).astype(np.float64)


def is_finite(x: Tensor) -> bool:
    return bool(torch.stack(x.aminmax()).isfinite().all())


def is_constant(x: Tensor) -> bool:
    """Whether every node has the same features."""
    first = sparse.take_rows(x, 0, 1).to_dense()
    step = max(1, _SAMPLE_VALUES // x.size(1))
    runs = (sparse.take_rows(x, start, start + step) for start in range(0, len(x), step))
    return all((rows.to_dense() == first).all() for rows in runs)


def is_nearly_constant(x: Tensor) -> bool:
    """Whether nearly every node has the same features."""
    hashes = sample(x) @ np.random.default_rng(0).random(x.size(1))
    return bool(np.unique(hashes, return_counts=True)[1].max() >= _NEARLY_ALL * len(hashes))


def probes(x: Tensor) -> tuple[float, ...]:
    """One number for each of a few evenly spaced rows, by which those can be known again."""
    rows = torch.arange(0, len(x), 1 + len(x) // _PROBES)
    if sparse.is_csr(x):
        picked = torch.cat([sparse.take_rows(x, row, row + 1).to_dense() for row in rows.tolist()])
    else:
        picked = x[rows.to(x.device)]
    weights = torch.from_numpy(np.random.default_rng(0).random(x.size(1)))
    return tuple((picked.detach().cpu().double() @ weights).tolist())


def is_sparse(x: Tensor, below: float = _SPARSE_BELOW) -> bool:
    """Whether `x` is wide and mostly zero, as bags of words are."""
    if x.size(1) < _SPARSE_FROM_WIDTH:
        return False
    if sparse.is_csr(x):
        return len(x.values()) < below * x.numel()
    rows = x[:: max(1, len(x) // 2000)]
    return int(rows.count_nonzero()) < below * rows.numel()


def joined(parts: list[Tensor]) -> Tensor:
    """The matrices side by side: CSR if the first is sparse, and otherwise dense."""
    parts = [narrowed(part) for part in parts]
    if parts[0].requires_grad or not is_sparse(parts[0]):
        parts = [part.to_dense() for part in parts]
        return parts[0] if len(parts) == 1 else torch.cat([part.float() for part in parts], 1)
    if len(parts) == 1 and sparse.is_csr(parts[0]):
        return parts[0]
    matrix = scipy.sparse.hstack([scipy_csr(part.cpu()) for part in parts], format="csr")
    return sparse.from_scipy(matrix).to(parts[0].device)


def scipy_csr(x: Tensor) -> scipy.sparse.csr_array:
    if sparse.is_csr(x):
        ptr, column, values = (part.numpy() for part in sparse.parts(x))
        return scipy.sparse.csr_array((values, column, ptr), shape=tuple(x.shape))
    runs = (chunk.float() if x.dtype in _HALVES else chunk for chunk in chunks(x))
    return scipy.sparse.csr_array(
        scipy.sparse.vstack([scipy.sparse.csr_array(run.numpy()) for run in runs])
    )


def neighbor_mean(x: Tensor, graph: Graph) -> Tensor:
    """The mean of each node's in-neighbours' rows, or 0 without any."""
    return neighbor_sum(x, Block(graph), None, graph.ptr.diff().clamp(min=1).float().reciprocal())


def position_width(num_nodes: int) -> int:
    """The default width of a positional encoding."""
    return min(128, max(2, num_nodes // 4), max(32, _POSITION_VALUES // num_nodes))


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
    x[:, -1] = degree_column(graph)
    return x


def degree_column(graph: Graph) -> Tensor:
    return graph.ptr.diff().float().log1p() / 10
