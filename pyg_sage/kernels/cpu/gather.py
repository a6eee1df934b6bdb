"""Copies rows of dense and CSR tensors of any dtype, loading rows ahead of their turn."""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.utils.data import get_worker_info

from pyg_sage._compat import shared_storage
from pyg_sage.kernels.cpu.runtime import Array, array, kernel, prefetch
from pyg_sage.kernels.pool import empty, empty_array
from pyg_sage.kernels.threads import parallel

_SMALL_BYTES = 1 << 18
_CACHED_BYTES = 16 << 20  # A source this small stays in the cache, and needs no loading ahead.
_STREAMED_BYTES = 24 << 20  # A result this large will not stay in the cache anyway.
_LINE, _PIECE = 64, 16
_LINES_AHEAD = 64
_MAX_LINES_A_ROW = 16  # Past this, the hardware has noticed the run.


def _addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """For an intrinsic whose arguments start with two arrays, each followed by a position."""
    arrays = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2))
    return [builder.gep(part.data, [args[i]]) for part, i in zip(arrays, (1, 3), strict=True)]


@intrinsic
def _copy(typing_context: Any, out: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    """In a kernel: `out[at : at + size] = source[start : start + size]`, for arrays of bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, origin = _addresses(context, builder, signature, args)
        cgutils.raw_memcpy(builder, target, origin, args[4], 1)
        return context.get_dummy_value()

    return numba.void(out, numba.int64, source, numba.int64, numba.int64), generate


@intrinsic
def _stream_piece(typing_context: Any, out: Any, at: Any, source: Any, start: Any) -> Any:
    """As `_copy`, for one aligned piece. A line that such pieces fill is not read first."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        piece = ir.VectorType(ir.IntType(64), _PIECE // 8).as_pointer()
        addresses = _addresses(context, builder, signature, args)
        target, origin = (builder.bitcast(address, piece) for address in addresses)
        store = builder.store(builder.load(origin, align=1), target, align=_PIECE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return numba.void(out, numba.int64, source, numba.int64), generate


@intrinsic
def _fence(typing_context: Any) -> Any:
    """In a kernel: makes streamed lines visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return numba.void(), generate


def _bytes(tensor: Tensor) -> Array:
    return tensor.view(-1).view(torch.uint8).numpy()


@kernel
def _gather(
    lo: int, hi: int, source: Array, width: int, index: Array, out: Array, streams: bool
) -> None:
    span = min(width, _MAX_LINES_A_ROW * _LINE)
    distance = _LINES_AHEAD // (span // _LINE + 2)
    for i in range(lo, hi):
        ahead = index[min(i + distance, hi - 1)] * width
        at, start = i * width, index[i] * width
        prefetch(source, ahead + span - 1)
        if streams:  # Line by line, so that loads and stores are in flight together.
            whole = width - width % _LINE
            for offset in range(0, whole, _LINE):
                prefetch(source, ahead + offset)
                for piece in range(0, _LINE, _PIECE):
                    _stream_piece(out, at + offset + piece, source, start + offset + piece)
            prefetch(source, ahead + min(whole, width - 1))
            for offset in range(whole, width, _PIECE):
                _stream_piece(out, at + offset, source, start + offset)
        else:
            for offset in range(0, span, _LINE):
                prefetch(source, ahead + offset)
            _copy(out, at, source, start, width)
    _fence()


def gather_rows(source: Tensor, index: Tensor) -> Tensor:
    """`source[index]`, for a dense tensor and an int64 index that is in range."""
    n, shape = index.numel(), source.shape
    size = source.nbytes // (shape[0] or 1) * n
    plain = size > _SMALL_BYTES and type(source) is Tensor and not source.requires_grad
    if not (plain and source.is_cpu and source.is_contiguous()):
        return source.index_select(0, index)
    if get_worker_info() is None:
        out = empty(n, *shape[1:], dtype=source.dtype)
    else:  # In memory that the parent can map.
        out = source.new_empty(0).set_(shared_storage(size)).view(n, *shape[1:])
    width = size // n
    streams = size >= _STREAMED_BYTES and width % _PIECE == out.data_ptr() % _PIECE == 0
    if source.nbytes < _CACHED_BYTES and not streams:
        return torch.index_select(source, 0, index, out=out)
    parallel(
        _gather, n, 8 * n + size // 8, _bytes(source), width, array(index), _bytes(out), streams
    )
    return out


@kernel
def _row_offsets(ptr: Array, index: Array, entries: int, offsets: Array) -> int:
    total = offsets[0] = 0
    for i in range(len(index)):
        prefetch(ptr, index[min(i + 32, len(index) - 1)])
        row = index[i]
        if row + 1 >= len(ptr) or not 0 <= ptr[row] <= ptr[row + 1] <= entries:
            raise ValueError("a CSR attribute's row pointers must ascend within its entries")
        total += ptr[row + 1] - ptr[row]
        offsets[i + 1] = total
    return total


@kernel
def _gather_runs(lo: int, hi: int, ptr: Array, index: Array, offsets: Array, parts: tuple) -> None:
    for source, size, out in parts:
        for i in range(lo, hi):
            prefetch(ptr, index[min(i + 16, hi - 1)])
            prefetch(source, ptr[index[min(i + 8, hi - 1)]] * size)
            length = offsets[i + 1] - offsets[i]
            _copy(out, offsets[i] * size, source, ptr[index[i]] * size, length * size)


def gather_csr_rows(source: Tensor, index: Tensor) -> Tensor:
    """The rows `index`, which must be in range, of a CSR matrix on any device."""
    ptr, columns, values = source.crow_indices(), source.col_indices(), source.values()
    n, entries = index.numel(), min(columns.numel(), values.numel())
    if source.is_cpu and not source.requires_grad and values.dim() == 1 and entries:
        starts, rows, given = array(ptr), array(index), array(columns)
        bounds = np.empty(n + 1, np.int64)
        total = _row_offsets(starts, rows, entries, bounds)
        picked, size = empty_array(total, given.dtype.type), values.element_size()
        out = empty(total, dtype=values.dtype)
        parts = (
            (given.view(np.uint8), given.itemsize, picked.view(np.uint8)),
            (_bytes(values.contiguous()), size, _bytes(out)),
        )
        parallel(_gather_runs, n, 32 * n + 2 * total, starts, rows, bounds, parts)
        offsets, columns, values = torch.from_numpy(bounds), torch.from_numpy(picked), out
    else:
        start = ptr[index]
        counts = ptr[index + 1] - start
        offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        total = int(offsets[-1])
        position = (start - offsets[:-1]).repeat_interleave(counts, output_size=total)
        position += torch.arange(total, device=position.device)
        columns, values = columns.index_select(0, position), values.index_select(0, position)
    shape = n, *source.shape[1:]
    return torch.sparse_csr_tensor(
        offsets.to(ptr.dtype), columns, values, shape, device=ptr.device, check_invariants=False
    )
