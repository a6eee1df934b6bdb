"""Folds a conv's parameters into what the last pass takes, in one launch each way.

With W = [N ‖ R], the matrix is [N Q ‖ R], and the biases are W's, N times Q's, and the conv's.
Q's bias counts as one more column of Q. All is contiguous, and in true float32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cuda.runtime import contiguous, launch

_TILE = 32


@triton.jit
def _load(
    matrix: tl.tensor, i: tl.tensor, j: tl.tensor, ROWS: tl.constexpr, STRIDE: tl.constexpr
) -> tl.tensor:
    """From a square at the start of a matrix."""
    return tl.load(matrix + i * STRIDE + j, mask=(i < ROWS) & (j < ROWS), other=0.0)


@triton.jit
def _load_extended(
    matrix: tl.tensor,
    column: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> tl.tensor:
    """From a matrix's first columns and one more."""
    own = tl.load(matrix + i * STRIDE + j, mask=(i < ROWS) & (j < COLUMNS), other=0.0)
    return tl.where(j == COLUMNS, tl.load(column + i, mask=i < ROWS, other=0.0), own)


@triton.jit
def _store_extended(
    matrix: tl.tensor,
    column: tl.tensor,
    values: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    tl.store(matrix + i * STRIDE + j, values, mask=(i < ROWS) & (j < COLUMNS))
    tl.store(column + i + 0 * j, values, mask=(i < ROWS) & (j == COLUMNS))


@triton.jit
def fold_kernel(
    q: tl.tensor,
    q_bias: tl.tensor,
    w: tl.tensor,
    w_bias: tl.tensor,
    bias: tl.tensor,
    matrix: tl.tensor,
    biases: tl.tensor,
    OUT: tl.constexpr,
    IN: tl.constexpr,
    ROOT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    tile = tl.arange(0, TILE)
    i, j = tl.program_id(0) * TILE + tile[:, None], tl.program_id(1) * TILE + tile[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, OUT, TILE):
        left = _load(w, i, k + tile[None, :], OUT, OUT + ROOT)
        right = _load_extended(q, q_bias, k + tile[:, None], j, OUT, IN, IN)
        total += tl.dot(left, right, input_precision="ieee")
    _store_extended(matrix, biases + OUT, total, i, j, OUT, IN, IN + ROOT)
    in_root = (i < OUT) & (j < ROOT)
    root = tl.load(w + i * (OUT + ROOT) + OUT + j, mask=in_root)
    tl.store(matrix + i * (IN + ROOT) + IN + j, root, mask=in_root)
    if tl.program_id(1) == 0:
        tl.store(biases + i, tl.load(w_bias + i, mask=i < OUT), mask=i < OUT)
        last = tl.zeros((TILE, 1), tl.float32)
        if bias is not None:
            last = tl.load(bias + i, mask=i < OUT)
        tl.store(biases + 2 * OUT + i, last, mask=i < OUT)


def forward(
    q: Tensor, q_bias: Tensor, w: Tensor, w_bias: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The matrix and the biases of `epilogue.Inputs`."""
    (out, width), root = q.shape, w.size(1) - len(q)
    matrix, biases = q.new_empty(out, width + root), q.new_empty(3, out)
    inputs = map(contiguous, (q, q_bias, w, w_bias, bias))
    grid = _grid(out, max(width + 1, root))
    launch(fold_kernel, grid, *inputs, matrix, biases, out, width, root, _TILE)
    return matrix, biases


@triton.jit
def unfold_kernel(
    q: tl.tensor,
    q_bias: tl.tensor,
    w: tl.tensor,
    grad: tl.tensor,
    grad_biases: tl.tensor,
    grad_q: tl.tensor,
    grad_q_bias: tl.tensor,
    grad_w: tl.tensor,
    OUT: tl.constexpr,
    IN: tl.constexpr,
    ROOT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    tile, column = tl.arange(0, TILE), grad_biases + OUT
    i, j = tl.program_id(0) * TILE + tile[:, None], tl.program_id(1) * TILE + tile[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    if tl.program_id(2) == 0:
        for k in range(0, OUT, TILE):
            left = _load(w, k + tile[None, :], i, OUT, OUT + ROOT)
            right = _load_extended(grad, column, k + tile[:, None], j, OUT, IN, IN + ROOT)
            total += tl.dot(left, right, input_precision="ieee")
        _store_extended(grad_q, grad_q_bias, total, i, j, OUT, IN, IN)
    else:
        if tl.program_id(1) * TILE < OUT:
            for k in range(0, IN + 1, TILE):
                left = _load_extended(grad, column, i, k + tile[None, :], OUT, IN, IN + ROOT)
                right = _load_extended(q, q_bias, j, k + tile[:, None], OUT, IN, IN)
                total += tl.dot(left, right, input_precision="ieee")
        tl.store(grad_w + i * (OUT + ROOT) + j, total, mask=(i < OUT) & (j < OUT))
        in_root = (i < OUT) & (j < ROOT)
        root = tl.load(grad + i * (IN + ROOT) + IN + j, mask=in_root)
        tl.store(grad_w + i * (OUT + ROOT) + OUT + j, root, mask=in_root)


def backward(
    q: Tensor, q_bias: Tensor, w: Tensor, grad_matrix: Tensor, grad_biases: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of `forward`'s five inputs."""
    (out, width), root = q.shape, w.size(1) - len(q)
    found = [torch.empty_like(p, memory_format=torch.contiguous_format) for p in (q, q_bias, w)]
    inputs = map(contiguous, (q, q_bias, w, grad_matrix.float(), grad_biases))
    grid = *_grid(out, max(width + 1, root, out)), 2
    launch(unfold_kernel, grid, *inputs, *found, out, width, root, _TILE)
    return *found, grad_biases[0], grad_biases[2]


def _grid(rows: int, columns: int) -> tuple[int, int]:
    return -(-rows // _TILE), -(-columns // _TILE)
