"""Runs of floats that a kernel holds in vector registers.

Numba vectorises a loop over memory, but cannot keep a row of sums in registers across a loop.
A run's length is a constant: 1, or a multiple of 8. Positions are flat, and nothing checks them.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_LANES = 8


class _Run(numba.types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count, self.lanes = dtype, count, min(count, _LANES)
        super().__init__(f"Run({dtype}, {count})")


@register_model(_Run)
class _RunModel(models.PrimitiveModel):
    def __init__(self, manager: Any, run: _Run) -> None:
        register = ir.VectorType(manager.lookup(run.dtype).get_value_type(), run.lanes)
        super().__init__(manager, run, ir.ArrayType(register, run.count // run.lanes))


def _addresses(context: Any, builder: Any, values: Any, args: Any, run: _Run) -> list[Any]:
    """Of each register's values, for an intrinsic that starts with an array and a position."""
    data = context.make_array(values)(context, builder, args[0]).data
    registers = context.get_value_type(run)
    first = builder.bitcast(builder.gep(data, [args[1]]), registers.element.as_pointer())
    return [builder.gep(first, [cgutils.intp_t(i)]) for i in range(registers.count)]


def _pairs(builder: Any, run: Any, other: Any) -> Any:
    return zip(*(cgutils.unpack_tuple(builder, each) for each in (run, other)), strict=True)


@intrinsic(prefer_literal=True)
def zeros(typing_context: Any, like: Any, count: Any) -> Any:
    """In a kernel: a run of zeros, of that array's dtype."""
    run = _Run(like.dtype, count.literal_value)
    return run(like, count), lambda context, *_: context.get_constant_null(run)


@intrinsic(prefer_literal=True)
def load(typing_context: Any, values: Any, position: Any, count: Any) -> Any:
    """In a kernel: `values.flat[position : position + count]`."""
    run = _Run(values.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, values, args, run)
        return cgutils.pack_array(builder, [builder.load(at, align=1) for at in addresses])

    return run(values, numba.int64, count), generate


@intrinsic
def store(typing_context: Any, values: Any, position: Any, run: Any) -> Any:
    """In a kernel: writes a run to `values.flat[position:]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for i, at in enumerate(_addresses(context, builder, values, args, run)):
            builder.store(builder.extract_value(args[2], i), at, align=1)
        return context.get_dummy_value()

    # With another dtype, Numba finds no match, where the store would overrun the array.
    return numba.void(values.copy(dtype=run.dtype), numba.int64, run), generate


@intrinsic
def add(typing_context: Any, run: Any, other: Any) -> Any:
    """In a kernel: `run + other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [builder.fadd(*pair) for pair in _pairs(builder, *args)])

    return run(run, run), generate


@intrinsic
def add_scaled(typing_context: Any, total: Any, factor: Any, run: Any) -> Any:
    """In a kernel: `total + factor * run`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register, int32 = context.get_value_type(run).element, ir.IntType(32)
        first = builder.insert_element(register(ir.Undefined), args[1], int32(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(int32, run.lanes)(None))
        name = f"llvm.fmuladd.v{run.lanes}f{run.dtype.bitwidth}"
        kind = ir.FunctionType(register, [register] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, name)
        pairs = _pairs(builder, args[2], args[0])
        return cgutils.pack_array(builder, [builder.call(fused, [factors, *p]) for p in pairs])

    return run(run, run.dtype, run), generate


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """In a kernel: the number of the lowest bit that is set. There must be one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return numba.int64(numba.int64), generate
