"""The compiled forms of the primitives in `simd.py` and `calls.py`, which say what each one means.

An *intrinsic* takes Numba's typing context and the arguments' types. It gives a signature, and a function that writes
the LLVM instructions. Each must round exactly as its Python form does.
"""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from ppl.native.arithmetic import CAN_FUSE

_FLOAT = ir.DoubleType()
_FOUR_FLOATS = ir.VectorType(_FLOAT, 4)
_WORD = ir.IntType(64)
_FOUR_WORDS = ir.VectorType(_WORD, 4)
_LANE = ir.IntType(32)


class _QuadType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Quad")


_QUAD = _QuadType()


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):
    """Tells Numba that a quad is an LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FOUR_FLOATS)


# Memory


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, place: Any, target: Any) -> Any:
    """The address of `array[place]`, as a pointer to the type `target`."""
    start = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [place]), target.as_pointer())


@intrinsic
def get(_: Any, memory: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, memory, args[0], args[1], _FLOAT), align=8)

    return types.float64(memory, types.int64), emit


@intrinsic
def get4(_: Any, memory: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, memory, args[0], args[1], _FOUR_FLOATS), align=8)

    return _QUAD(memory, types.int64), emit


@intrinsic
def put(_: Any, memory: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array, position, stored = args
        builder.store(stored, _pointer(context, builder, memory, array, position, stored.type), align=8)

    return types.void(memory, types.int64, value), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        in_first_lane = builder.insert_element(_FOUR_FLOATS(None), args[0], _LANE(0))
        all_from_first_lane = ir.VectorType(_LANE, 4)(None)
        return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first_lane)

    return _QUAD(types.float64), emit


# The semiring. Where `tropical` is a constant, LLVM drops the alternative that it does not select.


def _emit_plus(builder: Any, a: Any, b: Any, tropical: Any) -> Any:
    larger = builder.select(builder.fcmp_ordered(">", a, b), a, b)
    return builder.select(tropical, larger, builder.fadd(a, b))


@intrinsic
def plus(_: Any, a: Any, b: Any, tropical: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_plus(builder, *args)

    return a(a, a, types.boolean), emit


def _emit_times(builder: Any, a: Any, b: Any, tropical: Any) -> Any:
    return builder.select(tropical, builder.fadd(a, b), builder.fmul(a, b))


@intrinsic
def times(_: Any, a: Any, b: Any, tropical: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_times(builder, *args)

    return a(a, a, types.boolean), emit


def _emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    if not CAN_FUSE:
        return builder.fadd(builder.fmul(a, b), c)
    name = "llvm.fma.f64" if a.type == _FLOAT else "llvm.fma.v4f64"
    fused = builder.module.globals.get(name) or ir.Function(builder.module, ir.FunctionType(a.type, [a.type] * 3), name)
    return builder.call(fused, [a, b, c])


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_multiply_add(builder, *args)

    operand = _QUAD if a == _QUAD else types.float64
    return operand(operand, operand, operand), emit


@intrinsic
def accumulate(_: Any, total: Any, a: Any, b: Any, tropical: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, a, b, tropical = args
        largest = _emit_plus(builder, builder.fadd(a, b), total, tropical)
        return builder.select(tropical, largest, _emit_multiply_add(builder, a, b, total))

    return total(total, total, total, types.boolean), emit


@intrinsic
def across(_: Any, quad: Any, tropical: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quad, tropical = args
        a, b, c, d = (builder.extract_element(quad, _LANE(lane)) for lane in range(4))
        even = _emit_plus(builder, a, c, tropical)
        odd = _emit_plus(builder, b, d, tropical)
        return _emit_plus(builder, even, odd, tropical)

    return types.float64(_QUAD, types.boolean), emit


@numba.njit(forceinline=True, _nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, fastmath=False)
def dot(a: Any, i: int, b: Any, j: int, count: int) -> float:
    i = numba.int64(i)
    j = numba.int64(j)
    count = numba.int64(count)
    total = 0.0
    if count >= 4:
        t0 = t1 = t2 = t3 = splat(0.0)
        for k in range(0, count & -16, 16):
            t0 = plus(t0, times(get4(a, i + k), get4(b, j + k), False), False)
            t1 = plus(t1, times(get4(a, i + k + 4), get4(b, j + k + 4), False), False)
            t2 = plus(t2, times(get4(a, i + k + 8), get4(b, j + k + 8), False), False)
            t3 = plus(t3, times(get4(a, i + k + 12), get4(b, j + k + 12), False), False)
        totals = plus(plus(t0, t1, False), plus(t2, t3, False), False)
        for quad in range(3):  # a constant, so that what is left over takes no loop
            k = (count & -16) + 4 * quad
            if k + 4 <= count:
                totals = plus(totals, times(get4(a, i + k), get4(b, j + k), False), False)
        total = across(totals, False)
    for cell in range(3):
        k = (count & -4) + cell
        if k < count:
            total += get(a, i + k) * get(b, j + k)
    return total


# Comparisons


@intrinsic
def masked(_: Any, value: Any, mask: Any, zero: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, mask, zero = args
        return builder.select(builder.fcmp_ordered("==", mask, zero), zero, value)

    return value(value, value, value), emit


@intrinsic
def at_least(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        four_bits = ir.IntType(4)
        outcomes = builder.bitcast(builder.fcmp_ordered(">=", *args), four_bits)
        return builder.icmp_unsigned("==", outcomes, four_bits(0b1111))

    return types.boolean(_QUAD, _QUAD), emit


# Words of 64 bits


@intrinsic
def add_words(_: Any, totals: Any, place: Any, words: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = _pointer(context, builder, totals, args[0], args[1], _FOUR_WORDS)
        addend = _pointer(context, builder, words, args[2], args[3], _FOUR_WORDS)
        total = builder.add(builder.load(target, align=8), builder.load(addend, align=8))
        builder.store(total, target, align=8)

    return types.void(totals, types.int64, words, types.int64), emit


@intrinsic
def bit_count(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.uint64(types.uint64), emit


# Addresses


@intrinsic
def run(_: Any, function: Any, arrays: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, arrays, start = args
        callee = builder.inttoptr(address, ir.FunctionType(_WORD, [_WORD, _WORD, _WORD]).as_pointer())
        bits = builder.call(callee, [arrays, start, _WORD(0)])
        return builder.bitcast(bits, ir.DoubleType())

    return types.float64(types.int64, types.int64, types.int64), emit


@intrinsic
def draw(_: Any, function: Any, generator: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, generator = args
        callee = builder.inttoptr(address, ir.FunctionType(ir.DoubleType(), [_WORD]).as_pointer())
        return builder.call(callee, [generator])

    return types.float64(types.int64, types.int64), emit


array_at = numba.carray
