"""The Kalman smoother for a chain whose steps all have the same equations, though a step may leave some out.

Covariances do not depend on the data, and along such a chain they soon settle. From then on, until the next gap, a
step costs only a product of a matrix and a vector.

The forward pass is a square-root information filter (Bierman, 1977). It holds `R x[t-1] ~ Normal(z, 1)`, and stacks
that on a step's equations. Reflections make the stack triangular, which leaves three blocks of rows:

    x[t-1] given x[t], which the backward pass will use;
    `R x[t] ~ Normal(z, 1)`, for the next step;
    residuals, which give the evidence.

The stack's columns are x[t-1], x[t], and then its right side as a linear function of z and the step's inputs. So the
same triangle serves for every step until the equations change.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.native.kernels import kernel, step
from ppl.native.simd import dot, get, get4, multiply_add, put, splat, square, times

_SETTLED = 2e-15  # the relative change in a step, at which rounding is all that is left
_LEAST_PIVOT = 1e-5  # as a share of its column. Below that, too many digits have cancelled

# A table has the matrices G and N of `x[t-1] ~ Normal(mean - G x[t], N)`.
_GAIN, _NOISE = range(2)


class Chain(NamedTuple):
    """At step `t`, where `taken[:, t]`: `weights @ [x[t-1], x[t]] ~ Normal(mix @ inputs[:, t], variances)`."""

    weights: np.ndarray
    mix: np.ndarray
    variances: np.ndarray
    inputs: np.ndarray
    #: Rows are taken in groups. This has each row's group, which is a row of `taken`.
    groups: np.ndarray
    taken: np.ndarray


class Smoothed(NamedTuple):
    log_evidence: float
    #: With the axes (step, cell of the state).
    means: np.ndarray
    #: Step `t` has `covariances[which[t]]`.
    covariances: np.ndarray
    which: np.ndarray


def smooth(chain: Chain) -> Smoothed | None:
    """There is no result if a number is not finite, or the chain is too ill-conditioned for this method."""
    size = chain.weights.shape[1] // 2
    steps = chain.taken.shape[1]
    sds = np.sqrt(chain.variances)
    padding = np.zeros((len(sds), -(3 * size + len(chain.inputs)) % 4))  # so that a row is whole vectors
    rows = np.hstack([chain.weights, np.zeros((len(sds), size)), chain.mix, padding]) / sds[:, None]

    stack = np.empty((2 * size + len(rows), rows.shape[1]))
    vectors = np.zeros((4, max(rows.shape) + 2 * size))
    tables = np.empty((steps + 1, 2, size, size))
    means = np.zeros((steps + 2, size))
    which = np.empty(steps + 1, np.intp)
    equations = (rows, chain.inputs, chain.groups, chain.taken)
    log_evidence = _forward.call(*equations, stack, np.eye(size), vectors, tables, means, which)

    times_taken = np.count_nonzero(chain.taken, axis=1)[chain.groups]
    residuals = times_taken.sum() - steps * size
    log_evidence -= residuals * math.log(2 * math.pi) / 2 + times_taken @ np.log(sds)
    if not np.isfinite(log_evidence):
        return None

    covariances = np.empty((steps + 1, size, size))
    covariances[0] = 0
    distinct = _backward.call(tables, means, which, covariances, np.empty((size, size)))
    return Smoothed(float(log_evidence), means[1:-1], covariances[:distinct], which[1:])


@kernel(
    "f8(f8[:, ::1], f8[:, ::1], i8[::1], b1[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, :, :, ::1], "
    "f8[:, ::1], i8[::1])"
)
def _forward(
    rows: np.ndarray,
    inputs: np.ndarray,
    groups: np.ndarray,
    taken: np.ndarray,
    stack: np.ndarray,
    root: np.ndarray,
    vectors: np.ndarray,
    tables: np.ndarray,
    means: np.ndarray,
    which: np.ndarray,
) -> float:
    """Leave x[t-1] given x[t] in `means[t]` and `tables[which[t]]`. Give the log evidence but for a constant, or NaN.

    A standard normal state before the first step and another after the last make the ends like any other step.
    """
    n = len(root)
    steps = taken.shape[1]
    given = vectors[0]  # z, and then the step's inputs
    right_side = vectors[1]
    norms = vectors[2]
    normal = vectors[3]
    cells = stack.reshape(-1)
    table_count = height = 0
    settled = False
    log_determinant = log_evidence = 0.0
    for t in range(steps + 1):
        if not (settled and t < steps and _takes_same_rows(taken, t)):
            height = _fill_stack(stack, root, rows, groups, taken, t)
            log_determinant = _triangularise(stack, cells, n, height, norms, normal)
            if math.isnan(log_determinant):
                return math.nan
            settled = _replace_root(root, stack, norms)
            _solve_for_earlier_state(stack, n, tables[table_count])
            table_count += 1
        for k in range(len(inputs)):
            given[n + k] = inputs[k, min(t, steps - 1)]
        squares = _evaluate_right_side(stack, n, height, given, right_side)
        for i in range(n):
            means[t, i] = right_side[i]
            given[i] = right_side[n + i]
        which[t] = table_count - 1
        log_evidence -= log_determinant + squares / 2 + 0 * right_side[0]  # NaN, if the mean is not finite
    return log_evidence


@step
def _takes_same_rows(taken: np.ndarray, t: int) -> bool:
    same = True
    for group in range(len(taken)):
        same &= taken[group, t] == taken[group, t - 1]
    return same


@step
def _fill_stack(
    stack: np.ndarray, root: np.ndarray, rows: np.ndarray, groups: np.ndarray, taken: np.ndarray, t: int
) -> int:
    """Stack `R x[t-1] = z` on the equations that step `t` takes, and give the number of rows."""
    n = len(root)
    width = stack.shape[1]
    for i in range(len(stack)):
        for j in range(width):
            stack[i, j] = 0.0
    for i in range(n):
        for j in range(n):
            stack[i, j] = root[i, j]
        stack[i, 2 * n + i] = 1.0
    if t == taken.shape[1]:  # the standard normal state after the last step
        for i in range(n, 2 * n):
            stack[i, i] = 1.0
        return 2 * n
    height = n
    for k in range(len(rows)):
        if taken[groups[k], t]:
            for j in range(width):
                stack[height, j] = rows[k, j]
            height += 1
    return max(height, 2 * n)


@step
def _triangularise(
    stack: np.ndarray, cells: np.ndarray, n: int, height: int, norms: np.ndarray, normal: np.ndarray
) -> float:
    """Clear the two states' columns below the diagonal by Householder's reflections, and note their `norms`.

    This gives the log determinant of the block for x[t-1], or NaN if a pivot is too small to trust. `cells` is the
    stack as one vector, and `normal` is room for the normal of each mirror.
    """
    log_determinant = 0.0
    for j in range(2 * n):
        above = below = 0.0
        for i in range(j):
            above += square(stack[i, j])
        for i in range(j, height):
            below += square(stack[i, j])
        if not below > square(_LEAST_PIVOT) * above:
            return math.nan
        norms[j] = math.sqrt(above + below)
        pivot = -math.copysign(math.sqrt(below), stack[j, j])
        for i in range(j, height):
            normal[i] = stack[i, j]
        normal[j] -= pivot
        sign = math.copysign(1.0, pivot)  # a positive diagonal lets one step's root be compared with the next's
        _reflect(cells, stack.shape[1], j, height, normal, 1 / (pivot * normal[j]), sign)
        stack[j, j] = abs(pivot)
        if j < n:
            log_determinant += math.log(stack[j, j])
    return log_determinant


@step
def _reflect(cells: np.ndarray, width: int, j: int, height: int, normal: np.ndarray, scale: float, sign: float) -> None:
    """Add `scale * normal * (normal @ column)` to each column after `j`, and multiply row `j` by `sign`.

    The columns go four at a time. What that does to the earlier ones lies on or below the diagonal, and is not read.
    """
    for m in range((j + 1) // 4 * 4, width, 4):
        along = splat(0.0)
        for i in range(j, height):
            along = multiply_add(splat(get(normal, i)), get4(cells, i * width + m), along)
        along = times(along, splat(scale), False)
        for i in range(j, height):
            place = i * width + m
            put(cells, place, multiply_add(splat(get(normal, i)), along, get4(cells, place)))
        put(cells, j * width + m, times(get4(cells, j * width + m), splat(sign), False))


@step
def _replace_root(root: np.ndarray, stack: np.ndarray, norms: np.ndarray) -> bool:
    """Take R for x[t] from the triangle, and say whether it is the same as that for x[t-1]."""
    n = len(root)
    settled = True
    for i in range(n):
        for j in range(i, n):
            new = stack[n + i, n + j]
            settled &= abs(new - root[i, j]) <= _SETTLED * norms[n + j]
            root[i, j] = new
    return settled


@step
def _solve_for_earlier_state(stack: np.ndarray, n: int, table: np.ndarray) -> None:
    """Multiply the first block of rows, `U x[t-1] + V x[t] = right side`, by U^-1, and leave U^-1 in the place of U.

    The table gets G = U^-1 V and N = U^-1 U^-T.
    """
    for i in range(n - 1, -1, -1):
        inverse = 1 / stack[i, i]
        for m in range(stack.shape[1] - 1, i, -1):
            value = stack[i, m] if m >= n else 0.0
            for j in range(i + 1, min(m + 1, n)):
                value -= stack[i, j] * stack[j, m]
            stack[i, m] = value * inverse
        stack[i, i] = inverse
        for j in range(n):
            table[_GAIN, i, j] = stack[i, n + j]
        for j in range(i, n):
            value = 0.0
            for m in range(j, n):
                value += stack[i, m] * stack[j, m]
            table[_NOISE, i, j] = table[_NOISE, j, i] = value


@step
def _evaluate_right_side(stack: np.ndarray, n: int, height: int, given: np.ndarray, right_side: np.ndarray) -> float:
    """Fill in each row's right side for one step's z and inputs. Give the sum of the squares of the residuals."""
    squares = 0.0
    for i in range(height):
        value = 0.0
        for m in range(stack.shape[1] - 2 * n):
            value += stack[i, 2 * n + m] * given[m]
        right_side[i] = value
        if i >= 2 * n:
            squares += value * value
    return squares


@kernel("i8(f8[:, :, :, ::1], f8[:, ::1], i8[::1], f8[:, :, ::1], f8[:, ::1])")
def _backward(
    tables: np.ndarray, means: np.ndarray, which: np.ndarray, covariances: np.ndarray, product: np.ndarray
) -> int:
    """Make `means[t]` and `covariances[which[t]]` those of x[t-1] given all the data. Give the number of the latter."""
    n = len(product)
    count = 1
    previous_table = -1
    settled = False
    for t in range(len(which) - 1, 0, -1):
        k = which[t]
        gain = tables[k, _GAIN]
        for i in range(n):
            means[t, i] -= dot(gain, i * n, means, (t + 1) * n, n)
        if k != previous_table or not settled:
            settled = _earlier_covariance(tables[k], covariances[count - 1], covariances[count], product)
            count += 1
        which[t] = count - 1
        previous_table = k
    return count


@step
def _earlier_covariance(table: np.ndarray, later: np.ndarray, earlier: np.ndarray, product: np.ndarray) -> bool:
    """Set `earlier` to N + G later G', and say whether that is the same as `later`."""
    n = len(product)
    gain = table[_GAIN]
    for i in range(n):
        for j in range(n):
            product[i, j] = dot(gain, i * n, later, j * n, n)
    settled = True
    for i in range(n):
        for j in range(i, -1, -1):
            value = table[_NOISE, i, j] + dot(product, i * n, gain, j * n, n)
            earlier[i, j] = earlier[j, i] = value
            scale = earlier[i, i] * earlier[j, j]
            settled &= square(value - later[i, j]) <= square(_SETTLED) * scale
    return settled
