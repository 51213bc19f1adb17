"""The passes over a Gaussian junction tree in information form, for a system that is solved again and again.

Each equation `a . x ~ Normal(t, v)` adds a a' / v to the precision H, and a t / v to the shift. `factorise` is the
sparse factorisation H = U' D^-1 U, and leaves the same tables as `collect`. It passes on one matrix where `collect`
passes on every equation, which makes it far quicker where factors cross. But it subtracts, so it reports how many
digits it has kept. A variance may be negative here, and may not be zero.

`spread` is Takahashi's recursion, which gives H^-1 wherever U has an entry. That covers the cells of each equation.

See Rue and Held (2005), "Gaussian Markov Random Fields", chapter 2.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.gaussian.kernels.cliques import FIRST, MEMBERS, TABLE
from ppl.infer.gaussian.kernels.passes import (
    SHARED_TYPES,
    Arrays,
    Clique,
    Posterior,
    load_equation,
    load_separator,
    open_clique,
    solve_member,
)
from ppl.infer.gaussian.kernels.system import CELLS, COEFFICIENTS, ROWS, VARIANCES, WIDTH
from ppl.native.kernels import kernel, step, unsigned
from ppl.native.simd import dot

_ONE = unsigned(1)


@kernel(f"f8({SHARED_TYPES}, i4[::1], f8[::1])")
def factorise(
    factors: np.ndarray,
    cells: np.ndarray,
    head: np.ndarray,
    following: np.ndarray,
    cliques: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    first_message: int,
    tables: np.ndarray,  # zeros, in which each clique's rows of the precision gather until its turn
    front: np.ndarray,
    local: np.ndarray,
    owner: np.ndarray,  # for each position, the clique that eliminates it
    sizes: np.ndarray,  # zeros, to which the size of each term of the precision's diagonal is added
) -> float:
    """Fill in the tables, and give the least ratio of a pivot to its size. It stops at one that is not positive."""
    arrays = Arrays(factors, cells, numbers, values, front, local)
    least = 1.0
    for q in range(len(cliques) - 2):
        clique = open_clique(arrays, cliques, q)
        stride = clique.width + _ONE
        for m in range(clique.own * stride):
            front[m] = tables[clique.table + m]
        for m in range(clique.own * stride, clique.width * stride):
            front[m] = 0.0
        for position in range(cliques[q, FIRST], cliques[q + 1, FIRST]):
            f = head[position]
            while f >= 0:
                if f < first_message:
                    for k in range(factors[f, ROWS]):
                        _add_equation(arrays, clique, f, k, sizes)
                f = following[f]
        for i in range(clique.own):
            ratio = front[i * stride + i] / sizes[clique.first + i]
            if not ratio > 0:
                return ratio
            least = min(least, ratio)
            _eliminate(front, tables, clique, i)
        _pass_on(arrays, cliques, clique, owner, tables)
    return least


@step
def _add_equation(arrays: Arrays, clique: Clique, f: int, k: int, sizes: np.ndarray) -> None:
    """Add row `k` of factor `f` to the front's upper triangle, and to the shift in its last column."""
    front = arrays.front
    stride = clique.width + _ONE
    new = clique.width * stride
    weight = 1.0 / arrays.numbers[arrays.factors[f, VARIANCES] + k]
    load_equation(arrays, clique, f, k)
    for i in range(clique.width):
        a = front[new + i]
        if a != 0.0:
            sizes[unsigned(arrays.cells[clique.members + i])] += abs(weight) * a * a
            _add_multiple(front, i * stride + i, weight * a, new + i, stride - i)


@step
def _add_multiple(front: np.ndarray, into: int, multiple: float, source: int, count: int) -> None:
    for m in range(count):
        front[into + m] += multiple * front[source + m]


@step
def _eliminate(front: np.ndarray, tables: np.ndarray, clique: Clique, i: int) -> None:
    """Write member i's conditional in the table, and leave the Schur complement in the later rows of the front."""
    stride = clique.width + _ONE
    row = i * stride
    variance = 1.0 / front[row + i]
    tables[clique.table + row + i] = variance
    for m in range(i + _ONE, stride):
        tables[clique.table + row + m] = front[row + m] * variance
    for m in range(i + _ONE, clique.width):
        _add_multiple(front, m * stride + m, -tables[clique.table + row + m], row + m, stride - m)


@step
def _pass_on(arrays: Arrays, cliques: np.ndarray, clique: Clique, owner: np.ndarray, tables: np.ndarray) -> None:
    """Add each of the separator's rows to the table of the clique that eliminates it."""
    cells = arrays.cells
    front = arrays.front
    stride = clique.width + _ONE
    for i in range(clique.own, clique.width):
        position = unsigned(cells[clique.members + i])
        p = unsigned(owner[position])
        their_members = unsigned(cliques[p, MEMBERS])
        their_width = unsigned(cliques[p + _ONE, MEMBERS]) - their_members
        n = position - unsigned(cliques[p, FIRST])
        row = unsigned(cliques[p, TABLE]) + n * (their_width + _ONE)
        for m in range(i, clique.width):
            while cells[their_members + n] != cells[clique.members + m]:
                n += _ONE
            tables[row + n] += front[i * stride + m]
        tables[row + their_width] += front[i * stride + clique.width]


@kernel(f"void({SHARED_TYPES}, i4[::1], f8[::1], f8[:, ::1], i8, i8[::1], f8[::1], f8[::1])")
def spread(
    factors: np.ndarray,
    cells: np.ndarray,
    head: np.ndarray,
    following: np.ndarray,
    cliques: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    first_message: int,
    tables: np.ndarray,
    front: np.ndarray,
    local: np.ndarray,
    owner: np.ndarray,
    covariances: np.ndarray,
    moments: np.ndarray,
    first_factor: int,  # the equations of the factors before this one are passed over
    first_rows: np.ndarray,  # for each factor, the number of its first equation
    row_variances: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Fill in the posterior, and the variance of each equation's `a . x`.

    The derivative of -log |H| / 2 in each coefficient is added to `gradient`. It is -Cov(x, a . x) / v.
    """
    arrays = Arrays(factors, cells, numbers, values, front, local)
    posterior = Posterior(owner, covariances, moments)
    for q in range(len(cliques) - 3, -1, -1):
        clique = open_clique(arrays, cliques, q)
        load_separator(arrays, cliques, clique, posterior)
        for back in range(clique.own):
            solve_member(front, tables, clique, clique.own - _ONE - back, posterior)
        for position in range(cliques[q, FIRST], cliques[q + 1, FIRST]):
            f = head[position]
            while f >= 0:
                if first_factor <= f < first_message:
                    for k in range(factors[f, ROWS]):
                        row_variances[first_rows[f] + k] = _spread_of_equation(arrays, clique, f, k, gradient)
                f = following[f]


@step
def _spread_of_equation(arrays: Arrays, clique: Clique, f: int, k: int, gradient: np.ndarray) -> float:
    """Give the variance of `a . x` from the covariances in the front, and add the equation's share of the gradient."""
    factors, cells, numbers, _, front, local = arrays
    stride = clique.width + _ONE
    load_equation(arrays, clique, f, k)
    noise = numbers[factors[f, VARIANCES] + k]
    coefficients = factors[f, COEFFICIENTS] + k * factors[f, WIDTH]
    variance = 0.0
    for c in range(factors[f, WIDTH]):
        cell = cells[factors[f, CELLS] + c]
        if cell >= 0:
            covariance = dot(front, unsigned(local[cell]) * stride, front, clique.width * stride, clique.width)
            variance += numbers[coefficients + c] * covariance
            gradient[coefficients + c] -= covariance / noise
    return variance
