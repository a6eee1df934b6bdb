"""The GPU's twin of `cpu.random`. Like all the sampling twins, it agrees bit for bit."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cuda.runtime import launch, mix64

TILE = 1024


def launch_over(function: triton.JITFunction, size: int, block: int, *args: object) -> None:
    """Covers `size` items with blocks."""
    launch(function, (-(-size // block),), *args, BLOCK=block)


@triton.jit
def stream(key: tl.tensor, row: tl.tensor) -> tl.tensor:
    keys = (key + tl.zeros_like(row)).to(tl.uint64)
    return mix64(mix64(keys) + row.to(tl.uint64) * 0x9E3779B97F4A7C15)


@triton.jit
def uniform(state: tl.tensor, number: tl.tensor) -> tl.tensor:
    bits = mix64(state + number.to(tl.uint64) * 0x9E3779B97F4A7C15) >> 11
    return bits.to(tl.float64) * 2.0**-53


@triton.jit(do_not_specialize=["key", "start", "width", "size"])
def uniforms_kernel(
    rows: tl.tensor,
    out: tl.tensor,
    key: tl.int64,
    start: tl.int64,
    width: tl.int64,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(rows + i // width, mask=i < size, other=0)
    tl.store(out + i, uniform(stream(key, row), start + i % width), mask=i < size)


def uniforms(key: int, rows: Tensor, start: int, stop: int) -> Tensor:
    """Draws number `start` to `stop` of each row's stream, as float64 [rows, stop - start]."""
    out = rows.new_empty((len(rows), stop - start), dtype=torch.float64)
    size, rows = out.numel(), rows.contiguous()
    launch_over(uniforms_kernel, size, TILE, rows, out, key, start, stop - start, size)
    return out
