"""Vector instructions for kernels, whose sums the compiler may not reorder, and so cannot vectorise by itself.

A *quad* is four floats in one register. `plus`, `times`, `accumulate` and `across` are the operations of a semiring:
sums of products or, with `tropical`, maxima of sums. They take single floats too, and so do `put` and `masked`.

These are the Python forms, in which a quad is an array. `compiler/intrinsics.py` has the instructions for each.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ppl.native.arithmetic import CAN_FUSE, c_function
from ppl.native.parts import primitive, step

_LANES = 4
_SUMS_IN_DOT = 16

# Memory


@primitive
def get(memory: np.ndarray, place: int) -> float:
    """Read one float. Unlike a subscript, this spends nothing on negative positions."""
    return memory[place]


@primitive
def get4(memory: np.ndarray, place: int) -> np.ndarray:
    return _run(memory, place, _LANES).copy()


@primitive
def put(memory: np.ndarray, place: int, value: np.ndarray | float) -> None:
    if isinstance(value, np.ndarray):
        _run(memory, place, _LANES)[:] = value
    else:
        memory[place] = value


def _run(memory: np.ndarray, place: int, count: int) -> np.ndarray:
    """Some cells that lie side by side. A slice alone would stop at the array's end, where machine code goes on."""
    cells = memory[int(place) : int(place) + count]
    if len(cells) < count:
        raise IndexError("a vector reaches past the end of its array")
    return cells


@primitive
def splat(value: float) -> np.ndarray:
    return np.array((value,) * _LANES, dtype=float)


# The semiring


@primitive
def plus(a: Any, b: Any, tropical: bool) -> Any:
    return _either(a > b, a, b) if tropical else a + b


@primitive
def times(a: Any, b: Any, tropical: bool) -> Any:
    return a + b if tropical else a * b


@primitive
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Give a * b + c, for floats or quads. It is rounded only once, if the processor has an instruction for that."""
    if not CAN_FUSE:
        return a * b + c
    fused = c_function("fma", 3)
    if isinstance(a, np.ndarray):
        return np.array(list(map(fused, a.tolist(), b.tolist(), c.tolist())))
    return np.float64(fused(a, b, c))


@step
def square(x: float) -> float:
    """Python's `x ** 2` calls C's `pow`, which now and then rounds otherwise than machine code's product."""
    return x * x


@primitive
def accumulate(total: Any, a: Any, b: Any, tropical: bool) -> Any:
    return plus(a + b, total, tropical) if tropical else multiply_add(a, b, total)


@primitive
def across(quad: np.ndarray, tropical: bool) -> float:
    """Add up the four numbers of a quad."""
    a, b, c, d = quad
    return plus(plus(a, c, tropical), plus(b, d, tropical), tropical)


@primitive
def dot(a: np.ndarray, i: int, b: np.ndarray, j: int, count: int) -> float:
    """The sum of a[i + k] * b[j + k] over k < count. Positions count from an array's start, whatever its shape.

    It keeps four quads of sums, and then adds the quads and the floats that are left over. The count is not negative.
    """
    count = int(count)
    products = _run(a.reshape(-1), i, count) * _run(b.reshape(-1), j, count)
    in_blocks = count - count % _SUMS_IN_DOT
    in_quads = count - count % _LANES
    totals = np.zeros(_LANES)
    if in_blocks:
        running = np.cumsum(products[:in_blocks].reshape(-1, _SUMS_IN_DOT), axis=0)  # `sum` has an order of its own
        t0, t1, t2, t3 = running[-1].reshape(-1, _LANES)
        totals += (t0 + t1) + (t2 + t3)
    for k in range(in_blocks, in_quads, _LANES):
        totals += products[k : k + _LANES]
    total = across(totals, False)
    for product in products[in_quads:]:
        total += product
    return total


# Comparisons


@primitive
def masked(value: Any, mask: Any, zero: Any) -> Any:
    return _either(mask == zero, zero, value)


def _either(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return np.float64(if_true if condition else if_false)


@primitive
def at_least(a: np.ndarray, b: np.ndarray) -> bool:
    return all(a >= b)


# Words of 64 bits


@primitive
def add_words(totals: np.ndarray, place: int, words: np.ndarray, source: int) -> None:
    """Add four words at once. Both positions count from the start of their arrays, whatever the arrays' shapes."""
    sums = _run(totals.reshape(-1), place, _LANES)
    sums += _run(words.reshape(-1), source, _LANES)


@primitive
def bit_count(word: np.uint64) -> np.uint64:
    return np.uint64(int(word).bit_count())
