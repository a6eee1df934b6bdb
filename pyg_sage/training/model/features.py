"""Checks node features, and builds the extra ones that a model may add."""

import warnings
from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.graph.block import Block
from pyg_sage.nn._fused.dense import l2_normalize
from pyg_sage.nn.aggregate import neighbor_sum

_CHUNK_VALUES = 1 << 24
_SPARSE_BELOW = 0.08  # The density at which a sparse first layer stops paying.
_SPARSE_FROM_WIDTH = 128
_SMOOTHING_WORK = 2e9  # Channels gathered over edges, in all, for the positions.


def _chunks(x: Tensor) -> Iterator[tuple[int, Tensor]]:
    rows = max(1, _CHUNK_VALUES // max(1, x.size(1)))
    for start in range(0, len(x), rows):
        yield start, x[start : start + rows]


def checked(x: Tensor, num_nodes: int) -> Tensor:
    """`x` as a dense or CSR matrix of float32, or of 16 bits if it is stored so."""
    if isinstance(x, np.ndarray):
        x = torch.from_numpy(x)
    if not isinstance(x, Tensor) or x.dim() != 2 or x.size(0) != num_nodes or x.size(1) == 0:
        found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
        raise ValueError(f"x must be a [{num_nodes}, channels] tensor, not {found}")
    x = x.detach()
    if x.layout != torch.strided:
        x = x.to_sparse_csr().float()
        bad = (~x.values().isfinite()).nonzero()[:1, 0]
        node = torch.searchsorted(x.crow_indices(), bad, right=True) - 1
        _refuse_node(node.tolist())
        return x
    if x.dtype not in (torch.float16, torch.bfloat16):
        x = x.float()
    for start, chunk in _chunks(x):
        if not torch.stack(chunk.aminmax()).isfinite().all():
            _refuse_node(((~chunk.isfinite()).any(1).nonzero()[:1, 0] + start).tolist())
    return x


def _refuse_node(nodes: list[int]) -> None:
    if nodes:
        raise ValueError(f"node {nodes[0]} has a NaN or infinite feature")


def density(x: Tensor) -> float:
    """The share of entries that are not zero; for a dense matrix, in an even sample of rows."""
    if x.layout == torch.sparse_csr:
        return len(x.values()) / x.numel()
    sample = x[:: max(1, len(x) // 2000)]
    return int(sample.count_nonzero()) / sample.numel()


def is_sparse(x: Tensor) -> bool:
    """Whether `x` is wide and mostly zero, as bags of words are."""
    return x.size(1) >= _SPARSE_FROM_WIDTH and density(x) < _SPARSE_BELOW


def joined(parts: list[Tensor]) -> Tensor:
    """The matrices side by side: CSR if the first is sparse, and otherwise dense."""
    if not is_sparse(parts[0]):
        parts = [part.to_dense() for part in parts]
        return parts[0] if len(parts) == 1 else torch.cat([part.float() for part in parts], 1)
    if len(parts) == 1 and parts[0].layout == torch.sparse_csr:
        return parts[0]
    matrix = scipy.sparse.hstack([_scipy_csr(part.cpu()) for part in parts], format="csr")
    ptr, column = (torch.from_numpy(a).long() for a in (matrix.indptr, matrix.indices))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        values = torch.from_numpy(matrix.data)
        x = torch.sparse_csr_tensor(ptr, column, values, matrix.shape, check_invariants=False)
    return x.to(parts[0].device)


def _scipy_csr(x: Tensor) -> scipy.sparse.csr_array:
    if x.layout == torch.sparse_csr:
        arrays = x.values().numpy(), x.col_indices().numpy(), x.crow_indices().numpy()
        return scipy.sparse.csr_array(arrays, shape=tuple(x.shape))
    return scipy.sparse.vstack([scipy.sparse.csr_array(c.float().numpy()) for _, c in _chunks(x)])


def unit_rows(x: Tensor) -> Tensor:
    """A dense or CSR matrix with each row that is not zero scaled to length 1."""
    if x.layout == torch.strided:
        return l2_normalize(x.float())
    ptr, out = x.crow_indices(), x.clone()
    length = torch.segment_reduce(x.values().square(), "sum", offsets=ptr, unsafe=True).sqrt()
    out.values().div_(length.masked_fill(length == 0, 1).repeat_interleave(ptr.diff()))
    return out


def column_moments(x: Tensor) -> Tensor:
    """Each dense column's mean and standard deviation (1 for a constant column), stacked."""
    mean = torch.stack([c.sum(0, dtype=torch.float64) for _, c in _chunks(x)]).sum(0) / len(x)
    squares = torch.stack([(c - mean).square().sum(0) for _, c in _chunks(x)]).sum(0)
    spread = (squares / len(x)).sqrt()
    return torch.stack([mean, spread.masked_fill(spread <= 1e-7 * mean.abs(), 1)]).float()


def positions(graph: Graph, width: int) -> Tensor:
    """Coordinates in which nodes of one community lie close together, from the edges alone.

    Noise is averaged over neighbours again and again, and decorrelated in between, so that it
    tends to the graph's smoothest eigenvectors. Large graphs get fewer rounds. The last column is
    the logarithm of the degree.
    """
    block, degree = Block(graph), graph.ptr.diff().float()
    noise = np.random.default_rng(0).integers(-128, 128, (graph.num_dst, width), np.int8)
    x = torch.from_numpy(noise.astype(np.float32)).to(degree.device)
    rounds = min(20, max(4, int(_SMOOTHING_WORK / (width * (graph.num_edges + graph.num_dst)))))
    scale = degree.clamp(min=1).reciprocal()
    for step in range(rounds, 0, -1):
        x = neighbor_sum(x, block, None, scale).add_(x)
        if step % 4 == 1:
            x -= x.mean(0)
            spread, axes = torch.linalg.eigh((x.t() @ x).double() / len(x))
            x = x @ (axes * spread.clamp(min=1e-6 * float(spread[-1]) + 1e-30).rsqrt()).float()
    x /= x.norm(dim=1, keepdim=True).clamp_(min=1e-12)
    x[:, -1] = degree.log1p() / 10
    return x
