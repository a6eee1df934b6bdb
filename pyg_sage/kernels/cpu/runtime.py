"""What CPU kernels share."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from pyg_sage.kernels.cpu.compiler import Kernel

Array = np.ndarray[Any, Any]

kernel = Kernel
#: For one that makes and returns no array.
bare_kernel = partial(Kernel, allocates=False)
#: For sums that may be reordered into SIMD lanes. NaN and infinity keep their meaning.
float_kernel = partial(Kernel, fastmath={"reassoc", "contract", "nsz"})
inline = numba.njit(inline="always")

SIMD_LANES = 8  #: About how many entries of a row count as one simple operation.


def array(tensor: Tensor) -> Array:
    """A CPU tensor's values as a C-contiguous array, with no copy where it is one already."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def optional(tensor: Tensor | None, like: Tensor, dims: int = 1) -> Array:
    """`array(tensor)`, or an empty array for None, so that one compiled kernel serves both."""
    if tensor is None:
        return np.empty((0,) * dims, np.float64 if like.dtype == torch.float64 else np.float32)
    return array(tensor)


def _hint(builder: Any, data: Any, position: Any) -> None:
    address = builder.bitcast(builder.gep(data, [position]), cgutils.voidptr_t)
    int32 = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [address, int32(0), int32(3), int32(1)])


@intrinsic
def prefetch(typing_context: Any, values: Any, position: Any) -> Any:
    """In a kernel: starts loading `values.flat[position]`. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _hint(builder, context.make_array(values)(context, builder, args[0]).data, args[1])
        return context.get_dummy_value()

    return numba.void(values, numba.int64), generate


@intrinsic
def prefetch_row(typing_context: Any, matrix: Any, row: Any, width: Any) -> Any:
    """In a kernel: starts loading the first `width` entries of a row, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, int64 = context.make_array(matrix)(context, builder, args[0]), ir.IntType(64)
        start = builder.mul(args[1], builder.extract_value(rows.shape, 1))
        stop = builder.add(start, args[2])
        with cgutils.for_range_slice(builder, start, stop, int64(16)) as (position, _):
            _hint(builder, rows.data, position)
        return context.get_dummy_value()

    return numba.void(matrix, numba.int64, numba.int64), generate


@inline
def mix64(z: np.uint64) -> np.uint64:
    """SplitMix64's output function: a counter in, 64 random bits out."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@intrinsic
def hash32(typing_context: Any, key: Any, counter: Any) -> Any:
    """In a kernel: 32 random bits. Numba's own arithmetic has 64, at half the values a register."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32 = ir.IntType(32)
        bits = builder.add(args[0], builder.mul(args[1], int32(0x9E3779B9)))
        for shift, factor in (16, 0x21F0AAAD), (15, 0x735A2D97):
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, int32(shift))), int32(factor))
        return bits

    return numba.uint32(numba.uint32, numba.uint32), generate
