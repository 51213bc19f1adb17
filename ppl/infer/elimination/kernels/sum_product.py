"""The one sum-product: run a schedule's steps over one block of memory. `steps.py` describes them.

Every step but the scaling ones multiplies two tables and sums some variables out, which `_by_cells` does plainly.
`_by_vectors` and `_by_dot_products` do the same, four numbers at a time, where the strides allow it.

`c`, `a` and `b` are addresses in the memory. With `logs` the tables hold logarithms, so that a product is a sum and
a sum is a maximum. With `log_sums` that maximum is then corrected to the logarithm of the true sum. The kernel is
compiled once for each semiring with all these functions inlined, and LLVM drops the branches of the others.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ppl.infer.elimination.kernels import steps as s
from ppl.infer.elimination.kernels.steps import Loop
from ppl.native.kernels import Kernel, step
from ppl.native.simd import accumulate, across, at_least, get, get4, masked, plus, put, splat, times

_NEGLIGIBLE = -40  # a term whose logarithm is this far below the largest does not change the sum


def _specialised(semiring: int) -> Callable[..., int]:
    """The kernel for one semiring."""
    logs = semiring != s.Semiring.LINEAR
    log_sums = semiring == s.Semiring.LOG

    def run(
        memory: np.ndarray, steps: np.ndarray, loops: np.ndarray, counters: np.ndarray, start: int, stop: int
    ) -> int:
        """Run the steps for each iteration from `start` towards `stop`. Return the signs of underflow that it saw."""
        seen = 0
        direction = 1 if stop > start else -1
        for iteration in range(start, stop, direction):
            for n in range(len(steps)):
                c = steps[n, s.C] + iteration * steps[n, s.ADVANCES]
                a = steps[n, s.A] + iteration * steps[n, s.ADVANCES + 1]
                b = steps[n, s.B] + iteration * steps[n, s.ADVANCES + 2]
                if steps[n, s.KIND] < s.SCALE:
                    _contract(memory, steps, n, loops, counters, c, a, b, logs, log_sums)
                    continue
                other = steps[n, s.OTHER] + iteration * steps[n, s.OTHER_ADVANCE]
                if not logs:
                    seen |= _watch(memory, other, steps[n, s.WATCHED_CELLS])
                is_lazy = steps[n, s.LAZY] != 0 and iteration + 1 != stop
                seen |= _scale(memory, steps, n, c, a, b, other, is_lazy, logs, log_sums)
        return seen

    return run


@step
def _contract(
    memory: np.ndarray,
    steps: np.ndarray,
    n: int,
    loops: np.ndarray,
    counters: np.ndarray,
    c: int,
    a: int,
    b: int,
    logs: bool,
    log_sums: bool,
) -> None:
    """Run step `n`, which is a contraction. `counters` has the positions of the outer loops, and starts at zero."""
    zero = -math.inf if logs else 0.0
    kind = steps[n, s.KIND]
    inner = Loop(steps[n, s.INNER], steps[n, s.INNER + 1], steps[n, s.INNER + 2], steps[n, s.INNER + 3])
    reduce = Loop(steps[n, s.REDUCE], 0, steps[n, s.REDUCE + 2], steps[n, s.REDUCE + 3])
    middle = Loop(steps[n, s.MIDDLE], steps[n, s.MIDDLE + 1], steps[n, s.MIDDLE + 2], steps[n, s.MIDDLE + 3])
    corrects = log_sums and not steps[n, s.MAXIMISE]
    adds = steps[n, s.CLEAR] != 0  # an outer loop, or the run of iterations, sums too
    for k in range(steps[n, s.CLEAR]):
        put(memory, c + k, zero)

    while True:
        if not log_sums and kind == s.DOT:
            for i in range(middle.length):
                ci, ai, bi = _moved(c, a, b, middle, i)
                _by_dot_products(memory, ci, ai, bi, inner, reduce, adds, zero, logs)
        elif not log_sums and kind == s.VECTOR:
            for i in range(middle.length):
                ci, ai, bi = _moved(c, a, b, middle, i)
                _by_vectors(memory, ci, ai, bi, inner, reduce, adds, zero, logs)
        else:
            for i in range(middle.length):
                ci, ai, bi = _moved(c, a, b, middle, i)
                _by_cells(memory, ci, ai, bi, inner, reduce, adds, zero, logs, corrects)

        # Advance the outer loops as an odometer does. Each counter ends at zero again.
        loop = steps[n, s.LAST_LOOP] - 1
        while loop >= steps[n, s.FIRST_LOOP]:
            digit = loop - steps[n, s.FIRST_LOOP]
            count = counters[digit] + 1
            move = 1 if count < loops[loop, 0] else 1 - count
            counters[digit] += move
            c += move * loops[loop, 1]
            a += move * loops[loop, 2]
            b += move * loops[loop, 3]
            if move == 1:
                break
            loop -= 1
        if loop < steps[n, s.FIRST_LOOP]:
            break


@step
def _moved(c: int, a: int, b: int, loop: Loop, position: int) -> tuple[int, int, int]:
    """The addresses at some position along a loop."""
    return c + position * loop.c, a + position * loop.a, b + position * loop.b


@step
def _by_cells(
    memory: np.ndarray,
    c: int,
    a: int,
    b: int,
    inner: Loop,
    reduce: Loop,
    adds: bool,
    zero: float,
    logs: bool,
    corrects: bool,
) -> None:
    """C[j] = the sum over k of A[j, k] * B[j, k]."""
    for j in range(inner.length):
        cj, aj, bj = _moved(c, a, b, inner, j)
        before = get(memory, cj) if adds else zero
        total = before
        ak = aj
        bk = bj
        for _ in range(reduce.length):
            total = accumulate(total, get(memory, ak), get(memory, bk), logs)
            ak += reduce.a
            bk += reduce.b
        if corrects and total > zero and (adds or reduce.length > 1):
            # So far it is the largest term, m. The logarithm of the sum is m + log(sum(exp(term - m))).
            shares = math.exp(before - total) if adds else 0.0
            for k in range(reduce.length):
                term = get(memory, aj + k * reduce.a) + get(memory, bj + k * reduce.b) - total
                shares += math.exp(term) if term > _NEGLIGIBLE else 0.0
            total += math.log(shares)
        put(memory, cj, total)


@step
def _by_vectors(
    memory: np.ndarray, c: int, a: int, b: int, inner: Loop, reduce: Loop, adds: bool, zero: float, logs: bool
) -> None:
    """Compute C[j] in blocks of up to sixteen cells, none of which is shorter than a quad."""
    j = 0
    while j < inner.length:
        left = inner.length - j
        cells = 12 if 16 < left < 20 else min(left, 16)
        cj, aj, bj = _moved(c, a, b, inner, j)
        if cells == 16:  # as a constant, so that no quad's place needs a register
            _by_four_quads(memory, cj, aj, bj, 16, inner, reduce, adds, zero, logs)
        elif cells > 8:
            _by_four_quads(memory, cj, aj, bj, cells, inner, reduce, adds, zero, logs)
        else:
            _by_two_quads(memory, cj, aj, bj, cells, inner, reduce, adds, zero, logs)
        j += cells


@step
def _by_four_quads(
    memory: np.ndarray,
    c: int,
    a: int,
    b: int,
    cells: int,
    inner: Loop,
    reduce: Loop,
    adds: bool,
    zero: float,
    logs: bool,
) -> None:
    """Compute some cells with four sums in registers. Where the quads overlap, they compute the same numbers."""
    last = cells - 4
    second = min(4, last)
    third = min(8, last)
    t0 = t1 = t2 = t3 = splat(zero)
    if adds:
        t0 = get4(memory, c)
        t1 = get4(memory, c + second)
        t2 = get4(memory, c + third)
        t3 = get4(memory, c + last)
    for _ in range(reduce.length):
        if inner.b:
            b0 = get4(memory, b)
            b1 = get4(memory, b + second)
            b2 = get4(memory, b + third)
            b3 = get4(memory, b + last)
        else:
            b0 = b1 = b2 = b3 = splat(get(memory, b))
        t0 = accumulate(t0, get4(memory, a), b0, logs)
        t1 = accumulate(t1, get4(memory, a + second), b1, logs)
        t2 = accumulate(t2, get4(memory, a + third), b2, logs)
        t3 = accumulate(t3, get4(memory, a + last), b3, logs)
        a += reduce.a
        b += reduce.b
    put(memory, c, t0)
    put(memory, c + second, t1)
    put(memory, c + third, t2)
    put(memory, c + last, t3)


@step
def _by_two_quads(
    memory: np.ndarray,
    c: int,
    a: int,
    b: int,
    cells: int,
    inner: Loop,
    reduce: Loop,
    adds: bool,
    zero: float,
    logs: bool,
) -> None:
    """The same for four to eight cells."""
    last = cells - 4
    t0 = t1 = splat(zero)
    if adds:
        t0 = get4(memory, c)
        t1 = get4(memory, c + last)
    for _ in range(reduce.length):
        if inner.b:
            b0 = get4(memory, b)
            b1 = get4(memory, b + last)
        else:
            b0 = b1 = splat(get(memory, b))
        t0 = accumulate(t0, get4(memory, a), b0, logs)
        t1 = accumulate(t1, get4(memory, a + last), b1, logs)
        a += reduce.a
        b += reduce.b
    put(memory, c, t0)
    put(memory, c + last, t1)


@step
def _by_dot_products(
    memory: np.ndarray, c: int, a: int, b: int, inner: Loop, reduce: Loop, adds: bool, zero: float, logs: bool
) -> None:
    """One cell of C = the sum over both j and k of A[j, k] * B[j, k]."""
    t0 = t1 = splat(zero)  # two running sums, so that neither waits for the other
    total = get(memory, c) if adds else zero
    for _ in range(reduce.length):
        j = 0
        while j + 8 <= inner.length:
            t0 = accumulate(t0, get4(memory, a + j), get4(memory, b + j), logs)
            t1 = accumulate(t1, get4(memory, a + j + 4), get4(memory, b + j + 4), logs)
            j += 8
        if j + 4 <= inner.length:
            t0 = accumulate(t0, get4(memory, a + j), get4(memory, b + j), logs)
            j += 4
        while j < inner.length:
            total = accumulate(total, get(memory, a + j), get(memory, b + j), logs)
            j += 1
        a += reduce.a
        b += reduce.b
    put(memory, c, plus(total, across(plus(t0, t1, logs), logs), logs))


@step
def _watch(memory: np.ndarray, table: int, cells: int) -> int:
    """The signs of underflow in a table, allowing for what the last slice's division may have magnified."""
    bound = s.TINY / get(memory, s.LEAST_SCALE)
    seen = 0
    k = 0
    while k + 4 <= cells and at_least(get4(memory, table + k), splat(bound)):
        k += 4
    while k < cells:
        value = get(memory, table + k)
        if not value >= bound:
            seen |= s.SAW_ZERO if value == 0 else s.SAW_TINY
        k += 1
    return seen


@step
def _scale(
    memory: np.ndarray,
    steps: np.ndarray,
    n: int,
    c: int,
    a: int,
    b: int,
    other: int,
    is_lazy: bool,
    logs: bool,
    log_sums: bool,
) -> int:
    """Run step `n`, which divides each row of A by its scale in B. Return the signs of underflow in the scales."""
    zero = -math.inf if logs else 0.0
    cells = steps[n, s.CELLS]
    lanes = steps[n, s.LANES]
    in_vectors = cells & -4 if lanes == 1 else 0  # only then are a row's cells side by side
    finds_scales = steps[n, s.KIND] == s.SCALE
    corrects = log_sums and not steps[n, s.MAXIMISE]
    # The adjoint of an impossible state is dropped, or it could grow without bound.
    mask = a if finds_scales else other
    low, high = s.UNSCALED_LOGS if logs else s.UNSCALED
    seen = 0
    least = 1.0
    for row in range(steps[n, s.ROWS]):
        for lane in range(lanes):
            first = row * cells * lanes + lane
            place = b + row * lanes + lane
            if finds_scales:
                scale = _row_total(memory, a + first, cells, in_vectors, lanes, zero, logs, corrects)
                if is_lazy and low <= scale <= high:
                    scale = 0.0 if logs else 1.0
                put(memory, place, scale)
                if not logs and scale < least:
                    if scale == 0:
                        seen |= s.SAW_ZERO
                    else:
                        least = scale
                        seen |= s.SAW_TINY if scale < s.TINY else 0

            scale = get(memory, place)
            inverse = zero
            if scale != zero:
                inverse = -scale if logs else 1 / scale
            for k in range(first, first + in_vectors, 4):
                vector = times(get4(memory, a + k), splat(inverse), logs)
                put(memory, c + k, masked(vector, get4(memory, mask + k), splat(zero)))
            for cell in range(in_vectors, cells):
                k = first + cell * lanes
                value = times(get(memory, a + k), inverse, logs)
                put(memory, c + k, masked(value, get(memory, mask + k), zero))
    if steps[n, s.CHAINED]:
        put(memory, s.LEAST_SCALE, least)
    return seen


@step
def _row_total(
    memory: np.ndarray, row: int, cells: int, in_vectors: int, stride: int, zero: float, logs: bool, corrects: bool
) -> float:
    """The sum of a row's cells, of which the first `in_vectors` can be read four at a time."""
    totals = splat(zero)
    for k in range(0, in_vectors, 4):
        totals = plus(totals, get4(memory, row + k), logs)
    total = across(totals, logs) if in_vectors else zero
    for k in range(in_vectors, cells):
        total = plus(total, get(memory, row + k * stride), logs)
    if corrects and total > zero:
        shares = 0.0
        for k in range(cells):
            shares += math.exp(get(memory, row + k * stride) - total)
        total += math.log(shares)
    return total


_SIGNATURE = "i8(f8[::1], i8[:, ::1], i8[:, ::1], i8[::1], i8, i8)"
KERNELS = {semiring: Kernel(_specialised(int(semiring)), _SIGNATURE) for semiring in s.Semiring}
