"""Sums neighbours' rows on the GPU, in float32 and with no edges × channels array.

Row i's neighbours are `src[ptr[i] : ptr[i + 1]]`. An absent weight or scale counts as 1. One warp
serves a run of one row's columns. Importing this module imports Triton.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cpu.aggregate import Edges
from pyg_sage.kernels.cuda.runtime import contiguous, launch

_TILING = {"EDGES": 8, "LANES": 128, "num_warps": 1}


@triton.jit
def _edges(
    src: tl.tensor,
    weight: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    EDGES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The next edges' sources and weights, and which of them exist, as columns."""
    e = start + tl.arange(0, EDGES)[:, None]
    factor = tl.full((EDGES, 1), 1.0, tl.float32)
    if weight is not None:
        factor = tl.load(weight + e, mask=e < stop, other=0.0).to(tl.float32)
    return tl.load(src + e, mask=e < stop, other=0).to(tl.int64), factor, e < stop


@triton.jit
def gather_kernel(
    ptr: tl.tensor,
    src: tl.tensor,
    weight: tl.tensor,
    scale: tl.tensor,
    x: tl.tensor,
    appended: tl.tensor,
    out: tl.tensor,
    found_scale: tl.tensor,
    weight_sum: tl.tensor,
    WIDTH: tl.constexpr,
    EXTRA: tl.constexpr,
    MEAN: tl.constexpr,
    EDGES: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64)
    c = tl.program_id(1) * LANES + tl.arange(0, LANES)[None, :]
    start, stop = tl.load(ptr + i), tl.load(ptr + i + 1)
    count = tl.maximum(stop - start, 1).to(tl.float32) if MEAN else 1.0
    total, weights = tl.zeros((EDGES, LANES), tl.float32), tl.zeros((EDGES, 1), tl.float32)
    while start < stop:
        j, factor, real = _edges(src, weight, start, stop, EDGES)
        sent = tl.load(x + j * WIDTH + c, mask=real & (c < WIDTH), other=0.0)
        total += factor * sent.to(tl.float32)
        if weight_sum is not None:
            weights += tl.where(real, factor, 0.0)
        start += EDGES
    row = tl.sum(total, axis=0, keep_dims=True)
    if scale is not None:
        row *= tl.load(scale + i).to(tl.float32)
    if weight_sum is not None:
        row *= 1.0 / count
        if tl.program_id(1) == 0:
            tl.store(found_scale + i, 1.0 / count)
            tl.store(weight_sum + i, tl.sum(weights) / count)
    mine = out + i * (WIDTH + EXTRA) + c
    tl.store(mine, row, mask=c < WIDTH)
    if appended is not None:
        own = tl.load(appended + i * EXTRA + c, mask=c < EXTRA, other=0.0)
        tl.store(mine + WIDTH, own.to(tl.float32), mask=c < EXTRA)


def gather_sum(
    edges: Edges,
    x: Tensor,
    width: int,
    dtype: torch.dtype,
    added: Tensor | None = None,
    appended: Tensor | None = None,
) -> Tensor:
    """As on the CPU."""
    rows, extra = edges[0].size(0) - 1, 0 if appended is None else appended.size(1)
    out = x.new_empty((rows, width + extra), dtype=dtype)
    read = x if width == x.size(1) else x[:, :width]
    tensors = map(contiguous, (*edges, read, appended))
    grid = _grid(rows, max(width, extra))
    launch(gather_kernel, grid, *tensors, out, None, None, width, extra, False, **_TILING)
    if added is not None:
        out[: len(added)] += added[:, width:]
    return out


def gather_beside(
    edges: tuple[Tensor, Tensor, Tensor | None],
    x: Tensor,
    appended: Tensor,
    mean: bool,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """`gather_sum` that finds its own scale, which for a `mean` is 1 / the row's number of edges.

    Also returns that scale, and each row's scaled sum of weights.
    """
    rows, widths = edges[0].size(0) - 1, (x.size(1), appended.size(1))
    scale = x.new_empty(rows, dtype=torch.float32)
    found = x.new_empty((rows, sum(widths)), dtype=dtype), scale, torch.empty_like(scale)
    tensors = map(contiguous, (*edges, None, x, appended))
    launch(gather_kernel, _grid(rows, max(widths)), *tensors, *found, *widths, mean, **_TILING)
    return found


@triton.jit
def scatter_kernel(
    ptr: tl.tensor,
    src: tl.tensor,
    weight: tl.tensor,
    scale: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    STRIDE: tl.constexpr,
    OWN: tl.constexpr,
    EDGES: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64)
    c = tl.program_id(1) * LANES + tl.arange(0, LANES)[None, :]
    mine = grad + i * STRIDE + c
    row = tl.load(mine, mask=c < WIDTH, other=0.0).to(tl.float32)
    if scale is not None:
        row *= tl.load(scale + i).to(tl.float32)
    start, stop = tl.load(ptr + i), tl.load(ptr + i + 1)
    while start < stop:
        j, factor, real = _edges(src, weight, start, stop, EDGES)
        tl.atomic_add(out + j * WIDTH + c, factor * row, mask=real & (c < WIDTH), sem="relaxed")
        start += EDGES
    if OWN:
        own = tl.load(mine + WIDTH, mask=c < WIDTH, other=0.0).to(tl.float32)
        tl.atomic_add(out + i * WIDTH + c, own, mask=c < WIDTH, sem="relaxed")


def should_scatter(num_values: int) -> bool:
    """Atomic additions spare sorting the edges by source, but their order may vary."""
    return not torch.are_deterministic_algorithms_enabled()


def scatter_sum(edges: Edges, grad: Tensor, shape: torch.Size, own: bool) -> Tensor:
    """As on the CPU, in float32."""
    out = grad.new_zeros(shape, dtype=torch.float32)
    tensors = map(contiguous, (*edges, grad))
    grid = _grid(edges[0].size(0) - 1, shape[1])
    launch(scatter_kernel, grid, *tensors, out, shape[1], grad.size(1), own, **_TILING)
    return out


def _grid(rows: int, width: int) -> tuple[int, int]:
    return rows, -(-width // _TILING["LANES"])
