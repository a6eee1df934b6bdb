"""The GPU's twin of `epilogue`: the same steps and the same dropout mask, computed in float32.

Importing this module imports Triton.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cpu.epilogue import Steps
from pyg_sage.kernels.cuda.runtime import contiguous, launch, mix64, power_of_2

_TILE = 1024  # Values that a program holds at once, or one row if that is more.
_MAX_PROGRAMS = 1024  # In backward. Each leaves its own column sums, so no atomics are needed.


@triton.jit
def _kept(seed: tl.tensor, threshold: tl.tensor, i: tl.tensor, c: tl.tensor) -> tl.tensor:
    key = mix64(seed.to(tl.uint64) + i.to(tl.uint64) * 0x9E3779B97F4A7C15).to(tl.uint32)
    h = key + c.to(tl.uint32) * 0x9E3779B9
    h = (h ^ (h >> 16)) * 0x21F0AAAD
    h = (h ^ (h >> 15)) * 0x735A2D97
    return h >= threshold.to(tl.uint32)


@triton.jit
def _load(values: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(values, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _activate(
    z: tl.tensor,
    add: tl.tensor,
    share: tl.tensor,
    columns: tl.tensor,
    i: tl.tensor,
    c: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Rows `i` before the activation, and after it and the bias."""
    inside = (i < rows) & (c < WIDTH)
    pre = _load(z + i * WIDTH + c, inside) + _load(columns + c, c < WIDTH)
    if share is not None:
        pre += _load(share + i, i < rows) * _load(columns + WIDTH + c, c < WIDTH)
    if add is not None:
        pre += _load(add + i * WIDTH + c, inside)
    value = pre
    if RELU:
        value = tl.where(pre < 0, 0.0, pre)
    return pre, value + _load(columns + 2 * WIDTH + c, c < WIDTH)


@triton.jit
def _squares(value: tl.tensor) -> tl.tensor:
    """Each row's squared length, or 1 for a zero row."""
    squares = tl.sum(value * value, axis=1, keep_dims=True)
    return tl.where(squares == 0, 1.0, squares)


@triton.jit(do_not_specialize=["rows", "seed", "threshold"])
def forward_kernel(
    out: tl.tensor,
    z: tl.tensor,
    add: tl.tensor,
    share: tl.tensor,
    columns: tl.tensor,
    rows: tl.int64,
    seed: tl.int64,
    threshold: tl.int64,
    gain: tl.float32,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
    NORMALIZE: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    c = tl.arange(0, LANES)[None, :]
    _, value = _activate(z, add, share, columns, i, c, rows, WIDTH, RELU)
    if NORMALIZE:
        value *= 1.0 / tl.sqrt_rn(_squares(value))
    value *= tl.where(_kept(seed, threshold, i, c), gain, 0.0)
    tl.store(out + i * WIDTH + c, value, mask=(i < rows) & (c < WIDTH))


def forward(
    z: Tensor, add: Tensor | None, share: Tensor | None, columns: Tensor, steps: Steps
) -> Tensor:
    """The finished `z`, in its dtype. `columns` stacks `shift`, `shared` and `bias`."""
    out = z.new_empty(z.shape)
    tiles, tiling = _tiling(z)
    launch(forward_kernel, (tiles,), out, *_inputs(z, add, share, columns, steps), **tiling)
    return out


@triton.jit(do_not_specialize=["rows", "seed", "threshold"])
def backward_kernel(
    grad: tl.tensor,
    grad_z: tl.tensor,
    sums: tl.tensor,
    z: tl.tensor,
    add: tl.tensor,
    share: tl.tensor,
    columns: tl.tensor,
    rows: tl.int64,
    seed: tl.int64,
    threshold: tl.int64,
    gain: tl.float32,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
    NORMALIZE: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, LANES)[None, :]
    to_shift = tl.zeros((ROWS, LANES), tl.float32)
    to_shared = tl.zeros((ROWS, LANES), tl.float32)
    to_bias = tl.zeros((ROWS, LANES), tl.float32)
    first = program * ROWS
    while first < rows:
        i = first + tl.arange(0, ROWS)[:, None]
        inside = (i < rows) & (c < WIDTH)
        pre, value = _activate(z, add, share, columns, i, c, rows, WIDTH, RELU)
        flow = _load(grad + i * WIDTH + c, inside)
        flow *= tl.where(_kept(seed, threshold, i, c), gain, 0.0)
        if NORMALIZE:
            squares = _squares(value)
            radial = tl.sum(value * flow, axis=1, keep_dims=True) / squares
            flow = (flow - radial * value) * (1.0 / tl.sqrt_rn(squares))
        to_bias += flow
        if RELU:
            flow = tl.where(pre <= 0, 0.0, flow)
        to_shift += flow
        if share is not None:
            to_shared += _load(share + i, i < rows) * flow
        tl.store(grad_z + i * WIDTH + c, flow, mask=inside)
        first += tl.num_programs(0) * ROWS
    mine = sums + program * (3 * WIDTH) + c
    tl.store(mine, tl.sum(to_shift, axis=0, keep_dims=True), mask=c < WIDTH)
    tl.store(mine + WIDTH, tl.sum(to_shared, axis=0, keep_dims=True), mask=c < WIDTH)
    tl.store(mine + 2 * WIDTH, tl.sum(to_bias, axis=0, keep_dims=True), mask=c < WIDTH)


def backward(
    grad: Tensor, z: Tensor, add: Tensor | None, share: Tensor | None, columns: Tensor, steps: Steps
) -> tuple[Tensor, Tensor]:
    """The gradient of `z`, which is that of `add` too, and the gradient of `columns`."""
    tiles, tiling = _tiling(z)
    programs = min(tiles, _MAX_PROGRAMS)
    grad_z = z.new_empty(z.shape)
    sums = z.new_empty((programs, 3, z.size(1)), dtype=torch.float32)
    inputs = _inputs(z, add, share, columns, steps)
    launch(backward_kernel, (programs,), grad.contiguous(), grad_z, sums, *inputs, **tiling)
    return grad_z, sums.sum(0)


def _inputs(
    z: Tensor, add: Tensor | None, share: Tensor | None, columns: Tensor, steps: Steps
) -> tuple[object, ...]:
    tensors = map(contiguous, (z, add, share, columns))
    flags = bool(steps.relu), bool(steps.normalize)
    return *tensors, z.size(0), steps.seed, steps.threshold, float(steps.gain), z.size(1), *flags


def _tiling(z: Tensor) -> tuple[int, dict[str, int]]:
    """The number of tiles, and their shape. A thread gets eight values."""
    lanes = power_of_2(z.size(1))
    rows = max(1, _TILE // lanes)
    return -(-z.size(0) // rows), {"ROWS": rows, "LANES": lanes, "num_warps": rows * lanes // 256}
