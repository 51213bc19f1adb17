"""For each type, a smooth map from unconstrained numbers onto its values. A search or a sampler then meets no edge.

    Interval      x itself, low + exp(x), high - exp(x), or a scaled sigmoid, by which of the bounds are finite
    Ordered       a first element, and then positive steps
    Simplex       a softmax, with one score held at 0
    Covariance    L Lᵀ, for a lower triangular L with a positive diagonal
    Correlation   the same, with the rows of L scaled to length 1

A bijector is used in two ways. Its `expression` is compiled into a density, for NUTS, `map` and `density`, and comes
with the log of the Jacobian's determinant, by which a density changes under the map. An instance works on arrays, for
`fit`, whose likelihood is compiled in the parameters themselves. It is made for one start, and may be scaled to that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index, apply, select

#: Gives the unconstrained number at some positions along a value's axes, or 0 where an element has none.
Numbers = Callable[..., Expr]

INSIDE = 1e-9  # how far from an edge a value that lies on it starts
_LEAST_EIGENVALUE = 1e-13  # of a start with ones on its diagonal


class Change(NamedTuple):
    """A change of variables, as expressions for one element."""

    value: Expr
    #: The element's share of log |det d value / d numbers|.
    log_jacobian: Expr


class Constrained(NamedTuple):
    """The value at some unconstrained numbers."""

    value: np.ndarray
    #: The chain rule: it turns a gradient by the value into one by the numbers.
    pull_back: Callable[[np.ndarray], np.ndarray]


class Bijector(Protocol):
    """A map onto the values of one array, which has the axes (*plates, *the type's own)."""

    #: The unconstrained numbers of the value that it was made for.
    start: np.ndarray

    def constrain(self, numbers: np.ndarray) -> Constrained:
        """Give the value at some numbers, which have the shape of `start`."""


class Interval:
    """Each element between its own two bounds, either of which may be infinite."""

    @staticmethod
    def expression(number: Expr, low: Expr, high: Expr) -> Change:
        has_low = low > ir.NEVER
        has_high = high < ir.INF
        gap = apply("exp", number)
        between = low + (high - low) * apply("sigmoid", number)
        log_slope = apply("log", high - low) - apply("softplus", number) - apply("softplus", -number)
        value = select(has_low & has_high, between, has_low, low + gap, has_high, high - gap, number)
        log_jacobian = select(has_low & has_high, log_slope, has_low | has_high, number, 0.0)
        return Change(value, log_jacobian)

    def __init__(self, value: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> None:
        self._low = low
        self._high = high
        has_low = np.isfinite(low)
        has_high = np.isfinite(high)
        self._cases = [has_low & has_high, has_low, has_high]
        self._is_bounded = bool(np.any(has_low) or np.any(has_high))
        self._has_only_low = bool(np.all(has_low) and not np.any(has_high))
        with np.errstate(all="ignore"):
            scale = np.where(value == 0, 1, np.abs(value))
            least_gap = INSIDE * np.minimum(high - low, scale)
            above_low = np.log(np.maximum(value - low, least_gap))
            below_high = np.log(np.maximum(high - value, least_gap))
            self.start = np.select(self._cases, [above_low - below_high, above_low, below_high], value)

    def constrain(self, numbers: np.ndarray) -> Constrained:
        if not self._is_bounded:
            return Constrained(numbers, lambda gradient: gradient)
        if self._has_only_low:  # the usual case, which is many times quicker without the others
            with np.errstate(over="ignore"):
                above_low = np.exp(numbers)
            return Constrained(self._low + above_low, lambda gradient: gradient * above_low)
        width = self._high - self._low
        with np.errstate(all="ignore"):  # each case is computed for all elements, those with infinite bounds too
            gap = np.exp(numbers)
            odds_against = np.exp(-numbers)
            between = self._low + width / (1 + odds_against)
            value = np.select(self._cases, [between, self._low + gap, self._high - gap], numbers)
            slope = np.select(self._cases, [width / (2 + gap + odds_against), gap, -gap], 1.0)
        return Constrained(value, lambda gradient: gradient * slope)


class Ordered:
    """Vectors that increase along their last axis, between two bounds.

    The expression takes each element as a lower bound on the next, which costs a compiled loop nothing. On arrays, one
    running sum takes all the steps before the bounds are applied. With no bounds, the two are the same map.
    """

    @staticmethod
    def expression(number: Expr, low: Expr, high: Expr, k: Index, previous: Expr) -> Change:
        """`previous` reads the value's own element k - 1."""
        return Interval.expression(number, select(k > 0, apply("max", low, previous), low), high)

    def __init__(self, value: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> None:
        self._interval = Interval(value, low, high)
        #: With only an upper bound, an interval's value falls as its number rises.
        self._direction = np.where(np.isfinite(high) & ~np.isfinite(low), -1.0, 1.0)
        self.start = self._direction * self._interval.start
        steps = np.maximum(np.diff(self.start), INSIDE)
        self.start[..., 1:] = np.log(steps)

    def constrain(self, numbers: np.ndarray) -> Constrained:
        steps = np.concatenate([numbers[..., :1], np.exp(numbers[..., 1:])], axis=-1)
        bounded = self._interval.constrain(self._direction * np.cumsum(steps, axis=-1))

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            by_sums = self._direction * bounded.pull_back(gradient)
            by_steps = np.cumsum(by_sums[..., ::-1], axis=-1)[..., ::-1]  # a step moves all the later elements
            by_steps[..., 1:] *= steps[..., 1:]
            return by_steps

        return Constrained(bounded.value, pull_back)


class Simplex:
    """Probabilities that sum to 1. The expression holds the last score at 0, and an instance the largest."""

    rank = 1

    @staticmethod
    def free_elements(size: int) -> np.ndarray:
        """Mark the elements that have an unconstrained number."""
        return np.arange(size) < size - 1

    @staticmethod
    def expression(axes: Sequence[Index], numbers: Numbers) -> Change:
        """The Jacobian's determinant is the product of all the probabilities."""
        *plates, k = axes
        log_value = numbers(*axes) - ir.reduce("logaddexp", k.domain, lambda m: numbers(*plates, m))
        return Change(apply("exp", log_value), log_value)

    def __init__(self, value: np.ndarray) -> None:
        """The zeros of the start stay zeros."""
        is_largest = np.arange(value.shape[-1]) == value.argmax(axis=-1)[..., None]
        self._free = (value > 0) & ~is_largest
        with np.errstate(divide="ignore"):
            self._scores = np.log(value / value.max(axis=-1, keepdims=True))
        self.start = self._scores[self._free]

    def constrain(self, numbers: np.ndarray) -> Constrained:
        scores = self._scores.copy()
        scores[self._free] = numbers
        value = np.exp(scores - scores.max(axis=-1, keepdims=True))
        value /= value.sum(axis=-1, keepdims=True)

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            weighted = np.where(value > 0, gradient * value, 0)
            by_scores = weighted - value * weighted.sum(axis=-1, keepdims=True)
            return by_scores[self._free]

        return Constrained(value, pull_back)


class Covariance:
    """Positive definite matrices, as L Lᵀ. The numbers are the lower triangle of L, with the log of its diagonal."""

    rank = 2

    @staticmethod
    def free_elements(size: int) -> np.ndarray:
        """Mark the elements that have an unconstrained number."""
        return np.tri(size, dtype=bool)

    @staticmethod
    def factor(positions: Sequence[Expr], numbers: Numbers) -> Expr:
        """Give one entry of L."""
        *_, row, column = positions
        number = numbers(*positions)
        return select(ir.equal(row, column), apply("exp", number), number)

    @staticmethod
    def expression(axes: Sequence[Index], numbers: Numbers) -> Change:
        """For n rows counted from 0, the Jacobian's determinant is the product over i of 2 L[i, i] ^ (n + 1 - i)."""
        *plates, i, j = axes

        def factor(row: Expr, column: Expr) -> Expr:
            return Covariance.factor([*plates, row, column], numbers)

        value = ir.reduce("add", i.domain, lambda k: factor(i, k) * factor(j, k))
        on_diagonal = (i.size + 1 - i) * numbers(*axes) + math.log(2)
        return Change(value, select(ir.equal(i, j), on_diagonal, 0.0))

    def __init__(self, value: np.ndarray, floor: np.ndarray | float = 0.0) -> None:
        """`floor` is added to the diagonal. Each row of L is in units of the start's standard deviation."""
        size = value.shape[-1]
        self._is_diagonal = np.eye(size, dtype=bool)
        self._free = self.free_elements(size)
        self._floor = self._is_diagonal * np.expand_dims(floor, -1)
        self._scales = np.sqrt(_diagonal(value))
        factor = _start_factor((value - self._floor) / _gram(self._scales))
        with_log_diagonal = np.where(self._is_diagonal, np.log(_diagonal(factor)), factor)
        self.start = with_log_diagonal[..., self._free]

    def constrain(self, numbers: np.ndarray) -> Constrained:
        factor = _lower_triangle(numbers, self._free) * self._scales

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            by_numbers = _by_factor(gradient, factor) * np.where(self._is_diagonal, factor, self._scales)
            return by_numbers[..., self._free]

        return Constrained(_gram(factor) + self._floor, pull_back)


class Correlation:
    """Correlation matrices, as the cosines between the rows of a lower triangle with ones on its diagonal."""

    rank = 2

    @staticmethod
    def free_elements(size: int) -> np.ndarray:
        """Mark the elements that have an unconstrained number."""
        return np.tri(size, k=-1, dtype=bool)

    @staticmethod
    def factor(axes: Sequence[Index], numbers: Numbers) -> Expr:
        """Give one entry of the Cholesky factor, which is the triangle with each row scaled to length 1."""
        *plates, i, j = axes

        def entry(column: Expr) -> Expr:
            return numbers(*plates, i, column) + ir.equal(i, column)

        return entry(j) / apply("sqrt", ir.reduce("add", j.domain, lambda k: entry(k) ** 2))

    @staticmethod
    def expression(axes: Sequence[Index], numbers: Numbers) -> Change:
        """For n rows, the Jacobian's determinant is the product of their lengths, to the power -(n + 1)."""
        *plates, i, j = axes

        def entry(row: Expr, column: Expr) -> Expr:
            return numbers(*plates, row, column) + ir.equal(row, column)

        def dot(a: Expr, b: Expr) -> Expr:
            return ir.reduce("add", i.domain, lambda k: entry(a, k) * entry(b, k))

        cosine = dot(i, j) / apply("sqrt", dot(i, i) * dot(j, j))
        on_diagonal = -(i.size + 1) / 2 * apply("log", dot(i, i))
        value = select(ir.equal(i, j), 1.0, cosine)
        return Change(value, select(ir.equal(i, j), on_diagonal, 0.0))

    def __init__(self, value: np.ndarray) -> None:
        size = value.shape[-1]
        self._is_diagonal = np.eye(size, dtype=bool)
        self._free = self.free_elements(size)
        factor = _start_factor(value / _gram(np.sqrt(_diagonal(value))))
        self.start = (factor / _diagonal(factor))[..., self._free]

    def constrain(self, numbers: np.ndarray) -> Constrained:
        unscaled = _lower_triangle(numbers, self._free)
        scales = 1 / np.linalg.norm(unscaled, axis=-1, keepdims=True)
        factor = unscaled * scales

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            by_factor = _by_factor(gradient, factor)
            along_rows = factor * (by_factor * factor).sum(axis=-1, keepdims=True)  # a row's length does not matter
            return ((by_factor - along_rows) * scales)[..., self._free]

        return Constrained(np.where(self._is_diagonal, 1.0, _gram(factor)), pull_back)


class FisherCorrelation:
    """The same map of the sinh of each number. With two rows the number is Fisher's z, in which a fit soon nears 1."""

    def __init__(self, value: np.ndarray) -> None:
        self._plain = Correlation(value)
        self.start = np.arcsinh(self._plain.start)

    def constrain(self, numbers: np.ndarray) -> Constrained:
        value, pull_back = self._plain.constrain(np.sinh(numbers))
        return Constrained(value, lambda gradient: pull_back(gradient) * np.cosh(numbers))


#: The types whose elements are constrained together, along the last `rank` axes.
JOINT_TYPES: dict[str, type[Simplex | Covariance | Correlation]] = {
    "simplex": Simplex,
    "covariance": Covariance,
    "correlation": Correlation,
}


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    """Give each matrix's diagonal as a column."""
    return np.einsum("...ii->...i", matrices)[..., None]


def _gram(factor: np.ndarray) -> np.ndarray:
    return factor @ factor.swapaxes(-1, -2)


def _by_factor(gradient: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Turn a gradient by L Lᵀ into one by L."""
    return (gradient + gradient.swapaxes(-1, -2)) @ factor


def _start_factor(matrices: np.ndarray) -> np.ndarray:
    """Give the Cholesky factors, once any matrix that is singular has been moved just inside."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    raised = np.maximum(eigenvalues, _LEAST_EIGENVALUE)
    definite = (eigenvectors * raised[..., None, :]) @ eigenvectors.swapaxes(-1, -2)
    return np.linalg.cholesky(definite)


def _lower_triangle(numbers: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Put numbers in the `free` elements of matrices that are otherwise 0, and exponentiate the diagonals."""
    matrices = np.zeros((*numbers.shape[:-1], *free.shape))
    matrices[..., free] = numbers
    diagonals = matrices.reshape(-1, free.size)[:, :: len(free) + 1]  # a view
    np.exp(diagonals, out=diagonals)
    return matrices
