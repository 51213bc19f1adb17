"""Move tables into and out of a workspace. NumPy is slow at this, since the inner axis may be very short."""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.elimination.kernels.steps import FLUSHED
from ppl.native.kernels import kernel, step, unsigned
from ppl.native.simd import across, get, get4, masked, multiply_add, plus, put, splat, times

_LOG_FLUSHED = math.log(FLUSHED)
_LOWEST = -1e300  # below any finite logarithm
_ITERATIONS_AT_ONCE = 32

_TAYLOR = tuple(1 / math.factorial(n) for n in range(14))
_LOG2_E = 1.4426950408889634
_LOG_2_HIGH = 0.6931471803691238  # log(2) in two parts, so that a whole multiple of the first is exact
_LOG_2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # adding this leaves the nearest whole number in the low bits


def padded(values: np.ndarray, length: int) -> np.ndarray:
    """Lengthen the last axis, of rows, by repeating the last row in the spare lanes."""
    rows = values.shape[-1]
    if rows == length:
        return values
    return values[..., np.minimum(np.arange(length), rows - 1)]


def copy_in(view: np.ndarray, values: np.ndarray, chained: bool) -> None:
    """Copy from the axes (table, cell, [step,] row) to (iteration, cell, lane). A step or row may stand for all."""
    iterations, cells, lanes = view.shape
    if values.shape[-1] == 1:
        values = values.reshape(cells, -1, 1)
    else:
        rows = lanes if chained else iterations * lanes
        values = padded(values, rows).reshape(cells, -1, lanes)
    values = values.astype(float, copy=False)
    _copy.call(np.broadcast_to(values, (cells, iterations, lanes)), view)


def by_row(view: np.ndarray, rows: int) -> np.ndarray:
    """Turn the axes (iteration, cell, lane) into (row, cell)."""
    return view.transpose(0, 2, 1).reshape(-1, view.shape[1])[:rows]


@kernel("void(Array(f8, 3, 'A', readonly=True), f8[:, :, ::1])")
def _copy(values: np.ndarray, view: np.ndarray) -> None:
    """Copy from the axes (cell, iteration, lane) to (iteration, cell, lane)."""
    iterations, cells, lanes = view.shape
    if lanes == 1:
        for start in range(0, iterations, _ITERATIONS_AT_ONCE):  # so that both sides stay in the cache
            stop = min(start + _ITERATIONS_AT_ONCE, iterations)
            for cell in range(cells):
                for iteration in range(unsigned(start), unsigned(stop)):
                    view[iteration, cell, 0] = values[cell, iteration, 0]
        return
    for iteration in range(iterations):
        for cell in range(cells):
            for lane in range(lanes):
                view[iteration, cell, lane] = values[cell, iteration, lane]


@kernel("f8(f8[:, :, :, ::1], f8[:, ::1], b1, b1)")
def normalise(tables: np.ndarray, shifts: np.ndarray, linear: bool, scale: bool) -> float:
    """Turn logs with the axes (iteration, table, cell, lane) into what the kernel takes, in place.

    If `linear`, they become numbers from 0 to 1. With `scale`, each table is first divided by its largest cell, whose
    log is added to `shifts`, as (iteration, lane). Return the least finite log left, or NaN if one is NaN or +inf.
    """
    iterations, count, cells, lanes = tables.shape
    flat = tables.reshape(-1)
    faulty = 0
    for n in range(len(flat)):
        faulty += not flat[n] < np.inf
    if faulty:
        return np.nan
    if not linear:
        return 0.0

    totals = shifts.reshape(-1)
    if scale and lanes > 1:
        for iteration in range(iterations):
            for table in range(iteration * count, (iteration + 1) * count):
                for lane in range(0, lanes, 4):
                    _shift_four_lanes(
                        flat, table * cells * lanes + lane, cells, lanes, totals, iteration * lanes + lane
                    )
    elif scale:
        for table in range(count):
            for iteration in range(iterations):
                first = (iteration * count + table) * cells
                peak = _shift_by_quads(flat, first, cells) if cells >= 4 else _shift_few(flat, first, cells)
                put(totals, iteration, get(totals, iteration) + peak)
    return _exponentiate(flat)


@step
def _shift_four_lanes(flat: np.ndarray, first: int, cells: int, lanes: int, totals: np.ndarray, place: int) -> None:
    """Subtract from four lanes of a table their largest logs, and add those to `totals` from `place` on.

    Logarithms are in the tropical semiring, so `plus` takes a maximum and `times` adds.
    """
    peaks = splat(_LOWEST)
    for k in range(cells):
        peaks = plus(peaks, get4(flat, first + k * lanes), True)
    above_lowest = times(peaks, splat(-_LOWEST), True)
    peaks = masked(peaks, above_lowest, splat(0.0))  # a table of zeros is left as it is
    put(totals, place, times(get4(totals, place), peaks, True))
    negated = times(peaks, splat(-1.0), False)
    for k in range(cells):
        cell = first + k * lanes
        put(flat, cell, times(get4(flat, cell), negated, True))


@step
def _shift_by_quads(flat: np.ndarray, first: int, cells: int) -> float:
    """Subtract from a table its largest log, and return that. The last quad overlaps the one before it."""
    last = first + cells - 4
    last_quad = get4(flat, last)
    peaks = plus(get4(flat, first), last_quad, True)
    for k in range(first + 4, last, 4):
        peaks = plus(peaks, get4(flat, k), True)
    peak = _finite_or_zero(across(peaks, True))
    negated = splat(-peak)
    put(flat, first, times(get4(flat, first), negated, True))
    for k in range(first + 4, last, 4):
        put(flat, k, times(get4(flat, k), negated, True))
    put(flat, last, times(last_quad, negated, True))
    return peak


@step
def _shift_few(flat: np.ndarray, first: int, cells: int) -> float:
    """The same for up to three cells, of which the first, the middle and the last need not be distinct."""
    middle = first + cells // 2
    last = first + cells - 1
    a = get(flat, first)
    b = get(flat, middle)
    c = get(flat, last)
    peak = _finite_or_zero(plus(plus(a, b, True), c, True))
    put(flat, first, a - peak)
    put(flat, middle, b - peak)
    put(flat, last, c - peak)
    return peak


@step
def _finite_or_zero(peak: float) -> float:
    return peak if peak > _LOWEST else 0.0


@step
def _exponentiate(flat: np.ndarray) -> float:
    """Replace logs that are at most zero by their exponentials, and return the least finite one."""
    # The bits of a positive double rise with its size, and integers are quicker to compare.
    deepest = np.int64(0)
    for n in range(len(flat)):
        log = flat[n]
        depth = -log if log > -np.inf else 0.0
        deepest = max(deepest, np.float64(depth).view(np.int64))
        flat[n] = _exp(log) if log > _LOG_FLUSHED else 0.0
    return -np.int64(deepest).view(np.float64)


@step
def _exp(x: float) -> float:
    """exp(x) to the last bit or so for x from -700 to 700, in arithmetic that vectorises.

    With x = n log(2) + r for a whole n, it is 2^n times the Taylor series of exp(r). That is summed by Estrin's scheme,
    in which few operations wait for each other.
    """
    shifted = multiply_add(x, _LOG2_E, _ROUNDER)
    n = shifted - _ROUNDER
    r = multiply_add(n, -_LOG_2_LOW, multiply_add(n, -_LOG_2_HIGH, x))
    r2 = r * r
    r4 = r2 * r2
    series = multiply_add(_four_terms(10, r, r2), r4, _four_terms(6, r, r2))
    series = multiply_add(series, r4, _four_terms(2, r, r2))
    series = 1 + multiply_add(series, r2, r)
    exponent_bits = (np.float64(shifted).view(np.int64) + 1023) << 52
    return series * np.int64(exponent_bits).view(np.float64)


@step
def _four_terms(n: int, r: float, r2: float) -> float:
    """Terms n to n + 3 of the Taylor series, divided by r^n."""
    low = multiply_add(_TAYLOR[n + 1], r, _TAYLOR[n])
    high = multiply_add(_TAYLOR[n + 3], r, _TAYLOR[n + 2])
    return multiply_add(high, r2, low)
