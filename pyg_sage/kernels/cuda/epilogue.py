"""The twin of `cpu.epilogue`: the same steps and the same dropout mask, computed in float32.

The product is left to torch, and so to autocast. Importing this module imports Triton.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cpu.epilogue import Inputs, Steps
from pyg_sage.kernels.cuda.runtime import contiguous, launch, mix64, power_of_2

_TILE = 1024  # Values that a program holds at once, or one row if that is more.
_MAX_PROGRAMS = 1024  # In backward. Each leaves its own column sums, so no atomics are needed.


@triton.jit
def _kept(seed: tl.tensor, threshold: tl.tensor, i: tl.tensor, c: tl.tensor) -> tl.tensor:
    key = mix64(tl.load(seed).to(tl.uint64) + i.to(tl.uint64) * 0x9E3779B97F4A7C15).to(tl.uint32)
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
    weight_sum: tl.tensor,
    biases: tl.tensor,
    i: tl.tensor,
    c: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Rows `i` before the activation, and after it and the bias."""
    inside = (i < rows) & (c < WIDTH)
    pre = _load(z + i * WIDTH + c, inside) + _load(biases + c, c < WIDTH)
    if weight_sum is not None:
        pre += _load(weight_sum + i, i < rows) * _load(biases + WIDTH + c, c < WIDTH)
    if add is not None:
        pre += _load(add + i * WIDTH + c, inside)
    value = pre
    if RELU:
        value = tl.where(pre < 0, 0.0, pre)
    return pre, value + _load(biases + 2 * WIDTH + c, c < WIDTH)


@triton.jit
def _squares(value: tl.tensor) -> tl.tensor:
    """Each row's squared length, or 1 for a zero row."""
    squares = tl.sum(value * value, axis=1, keep_dims=True)
    return tl.where(squares == 0, 1.0, squares)


@triton.jit(do_not_specialize=["rows", "threshold"])
def forward_kernel(
    out: tl.tensor,
    z: tl.tensor,
    add: tl.tensor,
    weight_sum: tl.tensor,
    biases: tl.tensor,
    rows: tl.int64,
    seed: tl.tensor,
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
    _, value = _activate(z, add, weight_sum, biases, i, c, rows, WIDTH, RELU)
    if NORMALIZE:
        value *= 1.0 / tl.sqrt_rn(_squares(value))
    if seed is not None:
        value *= tl.where(_kept(seed, threshold, i, c), gain, 0.0)
    tl.store(out + i * WIDTH + c, value, mask=(i < rows) & (c < WIDTH))


def forward(inputs: Inputs, steps: Steps, for_backward: bool) -> tuple[Tensor, Tensor | None]:
    """As on the CPU."""
    z = F.linear(*inputs[:2])
    return _finish(z, *inputs[2:], steps), z if for_backward else None


def dropout(x: Tensor, steps: Steps) -> Tensor:
    """As on the CPU."""
    alone = Steps(dropout=steps.dropout, seed=steps.seed)
    return _finish(x, None, None, x.new_zeros(3, x.size(1)), alone)


def _finish(z: Tensor, *inputs: Any) -> Tensor:
    out = z.new_empty(z.shape)
    tiles, tiling = _tiling(z)
    launch(forward_kernel, (tiles,), out, *_arguments(z, *inputs), **tiling)
    return out


@triton.jit(do_not_specialize=["rows", "threshold"])
def backward_kernel(
    grad: tl.tensor,
    grad_z: tl.tensor,
    sums: tl.tensor,
    z: tl.tensor,
    add: tl.tensor,
    weight_sum: tl.tensor,
    biases: tl.tensor,
    rows: tl.int64,
    seed: tl.tensor,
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
    to_w_bias = tl.zeros((ROWS, LANES), tl.float32)
    to_q_bias = tl.zeros((ROWS, LANES), tl.float32)
    to_bias = tl.zeros((ROWS, LANES), tl.float32)
    first = program * ROWS
    while first < rows:
        i = first + tl.arange(0, ROWS)[:, None]
        inside = (i < rows) & (c < WIDTH)
        pre, value = _activate(z, add, weight_sum, biases, i, c, rows, WIDTH, RELU)
        flow = _load(grad + i * WIDTH + c, inside)
        if seed is not None:
            flow *= tl.where(_kept(seed, threshold, i, c), gain, 0.0)
        if NORMALIZE:
            squares = _squares(value)
            radial = tl.sum(value * flow, axis=1, keep_dims=True) / squares
            flow = (flow - radial * value) * (1.0 / tl.sqrt_rn(squares))
        to_bias += flow
        if RELU:
            flow = tl.where(pre <= 0, 0.0, flow)
        to_w_bias += flow
        if weight_sum is not None:
            to_q_bias += _load(weight_sum + i, i < rows) * flow
        tl.store(grad_z + i * WIDTH + c, flow, mask=inside)
        first += tl.num_programs(0) * ROWS
    mine = sums + program * (3 * WIDTH) + c
    tl.store(mine, tl.sum(to_w_bias, axis=0, keep_dims=True), mask=c < WIDTH)
    tl.store(mine + WIDTH, tl.sum(to_q_bias, axis=0, keep_dims=True), mask=c < WIDTH)
    tl.store(mine + 2 * WIDTH, tl.sum(to_bias, axis=0, keep_dims=True), mask=c < WIDTH)


def backward(
    grad: Tensor, saved: Tensor, inputs: Inputs, steps: Steps, needs: tuple[bool, bool, bool]
) -> tuple[Tensor | None, ...]:
    """As on the CPU."""
    tiles, tiling = _tiling(saved)
    programs = min(tiles, _MAX_PROGRAMS)
    grad_z = saved.new_empty(saved.shape)
    sums = saved.new_empty((programs, 3, saved.size(1)), dtype=torch.float32)
    a, weight, arguments = *inputs[:2], _arguments(saved, *inputs[2:], steps)
    launch(backward_kernel, (programs,), grad.contiguous(), grad_z, sums, *arguments, **tiling)
    grad_a = grad_z @ weight.to(saved.dtype) if needs[0] else None
    grad_weight = grad_z.t() @ a.to(saved.dtype) if needs[1] else None
    return grad_a, grad_weight, grad_z, sums.sum(0)


def _arguments(
    z: Tensor, add: Tensor | None, weight_sum: Tensor | None, biases: Tensor, steps: Steps
) -> tuple[object, ...]:
    relu, normalize, threshold, gain, seed = steps.flags()
    key = torch.as_tensor(seed, device=z.device) if steps.dropout else None
    tensors = map(contiguous, (z, add, weight_sum, biases))
    return *tensors, z.size(0), key, threshold, gain, z.size(1), relu, normalize


def _tiling(z: Tensor) -> tuple[int, dict[str, int]]:
    """The number of tiles, and their shape. A thread gets eight values."""
    lanes = power_of_2(z.size(1))
    rows = max(1, _TILE // lanes)
    return -(-z.size(0) // rows), {"ROWS": rows, "LANES": lanes, "num_warps": rows * lanes // 256}
