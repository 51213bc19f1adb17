"""The two passes over a Gaussian junction tree, in time that is linear in its cliques and cubic in their width.

`collect` turns each clique's factors into the distribution of each member given the later ones,
`x[i] + r . x[later] ~ Normal(z, d)`, which its table holds as the row `d, r, z`. An equation enters by Gentleman's
rotations, each of which is a scalar Kalman update. No precision or covariance matrix is formed and subtracted from,
so vague priors, flat ones and variances near zero lose no digits. `distribute` then runs those conditionals backwards.

Both passes work on one clique at a time in the *front*, a flat array of `width + 1` rows of `width + 1` numbers.
Subscripts are unsigned, since compiled code checks each signed one for counting from the end.

See Gentleman (1973), "Least squares computations by Givens transformations without square roots".
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.gaussian.kernels.cliques import FIRST, MEMBERS, TABLE
from ppl.infer.gaussian.kernels.system import CELLS, COEFFICIENTS, COLUMNS, GROUP, ROWS, TARGETS, VARIANCES, WIDTH
from ppl.native.calls import array_at
from ppl.native.kernels import c_symbol, kernel, step, unsigned
from ppl.native.simd import dot

_ONE = unsigned(1)
_NO_INFORMATION = 1e250  # a variance past this would soon overflow
_ROUNDING = 1e-10  # in equations with no noise, a difference that is this small a share of its terms is zero
SHARED_TYPES = "i4[:, ::1], i4[::1], i4[::1], i4[::1], i8[:, ::1], f8[::1], f8[::1], i8, f8[::1], f8[::1], i4[::1]"


class Arrays(NamedTuple):
    """A tree's factors, the system's numbers and the values of its known cells, and space to work in."""

    factors: np.ndarray
    cells: np.ndarray
    numbers: np.ndarray
    values: np.ndarray
    front: np.ndarray
    #: For each position that is a member of the clique in hand, its row and column in the front.
    local: np.ndarray


class Clique(NamedTuple):
    """The clique in hand. Its first `own` members are the positions from `first` on."""

    first: int
    own: int
    width: int
    #: Where its members start in the tree's cells, and where its table starts.
    members: int
    table: int


@step
def open_clique(arrays: Arrays, cliques: np.ndarray, q: int) -> Clique:
    first = unsigned(cliques[q, FIRST])
    members = unsigned(cliques[q, MEMBERS])
    width = unsigned(cliques[q + 1, MEMBERS]) - members
    own = min(unsigned(cliques[q + 1, FIRST]) - first, width)
    for i in range(width):
        arrays.local[unsigned(arrays.cells[members + i])] = i
    return Clique(first, own, width, members, unsigned(cliques[q, TABLE]))


@kernel(f"i8({SHARED_TYPES}, f8[:, ::1])")
def collect(
    factors: np.ndarray,
    cells: np.ndarray,
    head: np.ndarray,
    following: np.ndarray,
    cliques: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    first_message: int,  # the factors from this one on are the cliques' messages
    tables: np.ndarray,
    front: np.ndarray,
    local: np.ndarray,
    totals: np.ndarray,  # with the axes (group, 2)
) -> int:
    """Fill in the tables, from the leaves to the roots. Each group's log evidence is left in `totals[:, 0]`.

    Until the end, -2 log evidence is a group's first total plus the log of its second, which saves most logarithms.
    This gives the number of equations with no noise that followed from the others, and so added nothing.
    """
    arrays = Arrays(factors, cells, numbers, values, front, local)
    for group in range(len(totals)):
        totals[group, 0] = 0.0
        totals[group, 1] = 1.0
    message = first_message
    redundant = 0
    for q in range(len(cliques) - 1):
        clique = open_clique(arrays, cliques, q)
        stride = clique.width + _ONE
        for i in range(clique.width):
            front[i * stride + i] = math.inf  # nothing is known of any member yet
        for position in range(cliques[q, FIRST], cliques[q + 1, FIRST]):
            f = head[position]
            while f >= 0:
                redundant += _absorb_factor(arrays, clique, f, totals)
                f = following[f]
        for m in range(clique.own * stride):
            tables[clique.table + m] = front[m]
        if clique.own < clique.width:
            _write_message(arrays, clique, message)
            message += 1
    for group in range(len(totals)):
        totals[group, 0] = -(totals[group, 0] + math.log(totals[group, 1])) / 2
    return redundant


@step
def _absorb_factor(arrays: Arrays, clique: Clique, f: int, totals: np.ndarray) -> int:
    """Rotate a factor's equations into the front, and count them in the evidence. Give the number that were idle."""
    redundant = 0
    factors = arrays.factors
    group = factors[f, GROUP]
    for k in range(factors[f, ROWS]):
        variance = arrays.numbers[factors[f, VARIANCES] + k]
        if variance == math.inf:
            continue
        if not variance + load_equation(arrays, clique, f, k) < math.inf:
            totals[group, 0] = math.nan
        if variance == 0.0:
            size = _size_of_target(arrays, f, k)
            is_decided, holds = _substitute_identities(arrays.front, clique, size)
            if is_decided:
                redundant += int(holds)
                totals[group, 0] += 0.0 if holds else math.inf
                continue
        variance, scale = _rotate_in(arrays.front, clique, variance)
        if scale == 0.0:  # every unknown has gone from it, and what is left is a residual
            residual = arrays.front[clique.width * (clique.width + _ONE) + clique.width]
            totals[group, 0] += residual * residual / variance
            scale = 2 * math.pi * variance
        product = totals[group, 1] * scale
        if 1e-100 < product < 1e100:
            totals[group, 1] = product
        else:
            totals[group, 0] += math.log(scale)
    return redundant


@step
def load_equation(arrays: Arrays, clique: Clique, f: int, k: int) -> float:
    """Write row `k` of factor `f` in the front's last row, with its known cells moved over to the target.

    This gives the sum of the sizes of its numbers, which is finite only if they all are.
    """
    factors, cells, numbers, values, front, local = arrays
    new = clique.width * (clique.width + _ONE)
    for i in range(clique.width):
        front[new + i] = 0.0
    count = unsigned(factors[f, WIDTH])
    start = unsigned(factors[f, CELLS])
    coefficients = unsigned(factors[f, COEFFICIENTS]) + unsigned(k) * count
    target = numbers[factors[f, TARGETS] + k]
    size = 0.0
    for c in range(count):
        cell = cells[start + c]
        a = numbers[coefficients + c]
        if cell >= 0:
            front[new + unsigned(local[unsigned(cell)])] += a
            size += abs(a)
        elif cell < -1:
            target -= a * values[-2 - cell]
    front[new + clique.width] = target
    return size + abs(target)


@step
def _size_of_target(arrays: Arrays, f: int, k: int) -> float:
    """Add up the sizes of the numbers that make an equation's target, which say how much of it may be rounding."""
    factors, cells, numbers, values, _, _ = arrays
    size = abs(numbers[factors[f, TARGETS] + k])
    for c in range(factors[f, WIDTH]):
        cell = cells[factors[f, CELLS] + c]
        if cell < -1:
            size += abs(numbers[factors[f, COEFFICIENTS] + k * factors[f, WIDTH] + c] * values[-2 - cell])
    return size


@step
def _substitute_identities(front: np.ndarray, clique: Clique, size: float) -> tuple[bool, bool]:
    """Take out of a new equation that has no noise each leading member whose conditional has none either.

    This tells whether no member is left, so that the earlier equations decide it, and if so whether it holds.
    """
    stride = clique.width + _ONE
    new = clique.width * stride
    for i in range(clique.width):
        a = front[new + i]
        if a == 0.0:
            continue
        row = i * stride
        if front[row + i] != 0.0:
            return False, False
        front[new + i] = 0.0
        for m in range(i + _ONE, clique.width):
            left = front[new + m] - a * front[row + m]
            has_cancelled = abs(left) < _ROUNDING * abs(front[new + m])
            front[new + m] = 0.0 if has_cancelled else left
        front[new + clique.width] -= a * front[row + clique.width]
        size += abs(a * front[row + clique.width])
    return True, abs(front[new + clique.width]) <= _ROUNDING * size


@step
def _rotate_in(front: np.ndarray, clique: Clique, variance: float) -> tuple[float, float]:
    """Take each member out of the new equation in turn, and update that member's conditional by it.

    If the equation has the coefficient a and the variance v, and the conditional has the variance d, then the gain is
    a d / (v + a^2 d). A member that has no conditional yet takes the whole equation as its own, and that ends it.

    This gives the variance of what is left, and a^2 for the member that took the equation, or 0 if none did.
    """
    stride = clique.width + _ONE
    new = clique.width * stride
    for i in range(clique.width):
        a = front[new + i]
        if a == 0.0:
            continue
        row = i * stride
        d = front[row + i]
        if d == math.inf:
            if variance > a * a * _NO_INFORMATION or a * a == 0.0:
                continue
            inverse = 1.0 / a
            front[row + i] = variance * inverse * inverse
            for m in range(i + _ONE, stride):
                front[row + m] = front[new + m] * inverse
            return variance, a * a
        total = variance + a * a * d
        inverse = 1.0 / total
        keep = variance * inverse
        gain = a * d * inverse
        front[row + i] = d * keep
        variance = total
        for m in range(i + _ONE, stride):
            old = front[row + m]
            incoming = front[new + m]
            front[row + m] = keep * old + gain * incoming
            front[new + m] = incoming - a * old
    return variance, 0.0


@step
def _write_message(arrays: Arrays, clique: Clique, f: int) -> None:
    """Copy the separator's conditionals into factor `f`. An infinite variance marks each row that is left over."""
    factors = arrays.factors
    numbers = arrays.numbers
    front = arrays.front
    stride = clique.width + _ONE
    separator = clique.width - clique.own
    k = 0
    for i in range(clique.own, clique.width):
        row = i * stride
        if front[row + i] < math.inf and k < factors[f, ROWS]:
            numbers[factors[f, VARIANCES] + k] = front[row + i]
            numbers[factors[f, TARGETS] + k] = front[row + clique.width]
            coefficients = unsigned(factors[f, COEFFICIENTS]) + unsigned(k) * separator - clique.own
            for m in range(clique.own, clique.width):
                numbers[coefficients + m] = front[row + m] if m > i else 0.0
            numbers[coefficients + i] = 1.0
            k += 1
    for unused in range(k, factors[f, ROWS]):
        numbers[factors[f, VARIANCES] + unused] = math.inf


class Posterior(NamedTuple):
    #: For each position, the clique that eliminates it.
    owner: np.ndarray
    #: Each position's covariances with the later members of that clique, laid out as the tables are.
    covariances: np.ndarray
    #: With the axes (mean or variance, position).
    moments: np.ndarray


@kernel(f"void({SHARED_TYPES}, i4[::1], f8[::1], f8[:, ::1], f8[::1])")
def distribute(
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
    gradient: np.ndarray,
) -> None:
    """Fill in the posterior, from the roots to the leaves. The front holds a clique's covariances and then its means.

    Unless `gradient` is empty, the derivative of the log evidence in each of `numbers` is added to it.
    """
    arrays = Arrays(factors, cells, numbers, values, front, local)
    posterior = Posterior(owner, covariances, moments)
    for q in range(len(cliques) - 2, -1, -1):
        clique = open_clique(arrays, cliques, q)
        load_separator(arrays, cliques, clique, posterior)
        for back in range(clique.own):
            i = clique.own - _ONE - back
            solve_member(front, tables, clique, i, posterior)
            owner[clique.first + i] = q
        if len(gradient) == 0:
            continue
        for position in range(cliques[q, FIRST], cliques[q + 1, FIRST]):
            f = head[position]
            while f >= 0:
                if f < first_message:
                    for k in range(factors[f, ROWS]):
                        _add_gradient(arrays, clique, f, k, gradient)
                f = following[f]


@step
def load_separator(arrays: Arrays, cliques: np.ndarray, clique: Clique, posterior: Posterior) -> None:
    """Fetch the moments of the separator's members from the cliques that eliminate them."""
    cells = arrays.cells
    front = arrays.front
    stride = clique.width + _ONE
    for i in range(clique.own, clique.width):
        position = unsigned(cells[clique.members + i])
        front[clique.width * stride + i] = posterior.moments[0, position]
        p = unsigned(posterior.owner[position])
        their_members = unsigned(cliques[p, MEMBERS])
        their_stride = unsigned(cliques[p + _ONE, MEMBERS]) - their_members + _ONE
        n = position - unsigned(cliques[p, FIRST])
        row = unsigned(cliques[p, TABLE]) + n * their_stride
        for m in range(i, clique.width):
            while cells[their_members + n] != cells[clique.members + m]:
                n += _ONE
            front[i * stride + m] = front[m * stride + i] = posterior.covariances[row + n]


@step
def solve_member(front: np.ndarray, tables: np.ndarray, clique: Clique, i: int, posterior: Posterior) -> None:
    """Get member i's moments from its conditional, and the mean m and the covariance S of the later members.

    Its mean is z - r . m, its covariances with them are -S r, and its variance is d + r . S r.
    """
    width = clique.width
    stride = width + _ONE
    means = width * stride
    row = clique.table + i * stride
    mean = tables[row + width]
    variance = tables[row + i]
    later = i + _ONE
    for m in range(later, width):
        covariance = 0.0 - dot(tables, row + later, front, m * stride + later, width - later)
        front[i * stride + m] = front[m * stride + i] = posterior.covariances[row + m] = covariance
        mean -= tables[row + m] * front[means + m]
        variance -= tables[row + m] * covariance
    if variance < 0:  # by rounding
        variance = 0.0
    position = clique.first + i
    front[means + i] = posterior.moments[0, position] = mean
    front[i * stride + i] = posterior.covariances[row + i] = posterior.moments[1, position] = variance


@step
def _add_gradient(arrays: Arrays, clique: Clique, f: int, k: int, gradient: np.ndarray) -> None:
    """Add the gradient of the log evidence in the numbers of one equation, by Fisher's identity.

    That is the posterior mean of the gradient of the equation's log density. With the error e = a . x - target and the
    variance v, it is -E[e x] / v for the coefficients a, E[e] / v for the target, and (E[e^2] / v - 1) / 2v for v.
    """
    factors, cells, numbers, values, front, local = arrays
    variance = numbers[factors[f, VARIANCES] + k]
    if variance == 0:
        return
    count = factors[f, WIDTH]
    start = factors[f, CELLS]
    coefficients = factors[f, COEFFICIENTS] + k * count
    stride = clique.width + _ONE
    means = clique.width * stride

    error = -numbers[factors[f, TARGETS] + k]
    for c in range(count):
        cell = cells[start + c]
        if cell < -1:
            error += numbers[coefficients + c] * values[-2 - cell]
        elif cell >= 0:
            error += numbers[coefficients + c] * front[means + unsigned(local[cell])]

    error_variance = 0.0
    for c in range(count):
        cell = cells[start + c]
        if cell < -1:
            gradient[coefficients + c] -= error * values[-2 - cell] / variance
        elif cell >= 0:
            i = unsigned(local[cell])
            covariance = 0.0  # of the cell with the error
            for e in range(count):
                other = cells[start + e]
                if other >= 0:
                    covariance += numbers[coefficients + e] * front[i * stride + unsigned(local[other])]
            gradient[coefficients + c] -= (error * front[means + i] + covariance) / variance
            error_variance += numbers[coefficients + c] * covariance
    gradient[factors[f, TARGETS] + k] += error / variance
    gradient[factors[f, VARIANCES] + k] += ((error * error + error_variance) / variance - 1) / (2 * variance)


@cache
def evidence_and_gradient() -> str:
    """Give the symbol of both passes as one C function, for a compiled density to call on a table of addresses."""
    return c_symbol(_evidence_and_gradient, "void(CPointer(voidptr))", reorder=True)


_collect = collect.as_callee()
_distribute = distribute.as_callee()


def _evidence_and_gradient(addresses: Any) -> None:
    """Add the log evidence to a density, and its derivatives to the gradient in the system's numbers."""
    lengths = array_at(addresses[3], 9, np.int64)
    number_count, factor_count, cell_count, positions, clique_count, first_message, entries, widest, known = lengths
    numbers = array_at(addresses[0], number_count, np.float64)
    gradient = array_at(addresses[1], number_count, np.float64)
    density = array_at(addresses[2], 1, np.float64)

    factors = array_at(addresses[4], (factor_count, COLUMNS), np.int32)
    cells = array_at(addresses[5], cell_count, np.int32)
    head = array_at(addresses[6], positions, np.int32)
    following = array_at(addresses[7], factor_count, np.int32)
    cliques = array_at(addresses[8], (clique_count, 3), np.int64)
    values = array_at(addresses[9], known, np.float64)

    # The rest is space to work in.
    tables = array_at(addresses[10], entries, np.float64)
    covariances = array_at(addresses[11], entries, np.float64)
    front = array_at(addresses[12], (widest + 1) ** 2, np.float64)
    moments = array_at(addresses[13], (2, positions), np.float64)
    local = array_at(addresses[14], positions, np.int32)
    owner = array_at(addresses[15], positions, np.int32)
    totals = array_at(addresses[16], (1, 2), np.float64)

    shared = (factors, cells, head, following, cliques, numbers, values, first_message, tables, front, local)
    _collect(*shared, totals)
    _distribute(*shared, owner, covariances, moments, gradient)
    density[0] += totals[0, 0]
