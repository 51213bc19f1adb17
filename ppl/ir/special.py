"""The special functions in the table of operations: their NumPy forms, and the rules for their derivatives.

As in that table, a rule takes `f`, which applies operations, then the function's result `y`, and then its operands. A
distribution function's derivative in its value is the density. One in a shape has no closed form, and is a central
difference.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

NEAR_ONE = 0.5  # the complement below which `beta_cdf` reads that, and not the value
_RELATIVE_STEP = 1e-4
_FEW_CELLS = 64  # a loop in Python takes some microseconds for so many
_LARGEST_FOR_LGAMMA = 1e300  # soon after which Python's overflows


def from_scipy(name: str) -> Callable[..., Any]:
    """Give a function of `scipy.special`. SciPy is slow to load, so that waits for the first call."""

    def compute(*args: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return compute


def lgamma(x: Any) -> Any:
    """The log of the gamma function. For a few positive numbers it is Python's, so a small model loads no SciPy."""
    x = np.asarray(x)
    if x.size <= _FEW_CELLS:
        cells = x.ravel().tolist()
        if all(0 < cell < _LARGEST_FOR_LGAMMA for cell in cells):
            return np.array([math.lgamma(cell) for cell in cells]).reshape(x.shape)[()]
    return from_scipy("gammaln")(x)


def beta_cdf(a: Any, b: Any, p: Any, q: Any) -> np.ndarray:
    """The lower tail of Beta(a, b) at p, whose complement is q. Next to 1, a value's digits are in its complement."""
    a, b, p, q = np.broadcast_arrays(a, b, p, q)
    near_one = q < NEAR_ONE
    result = np.array(from_scipy("betainc")(a, b, np.where(near_one, 0.0, p)))
    result[near_one] = from_scipy("betaincc")(b[near_one], a[near_one], q[near_one])
    return result


def _log_standard_normal(z: Any) -> Any:
    return -(z**2) / 2 - 0.5 * math.log(2 * math.pi)


def normal_density(f: Any, y: Any, z: Any) -> Any:
    return f.exp(_log_standard_normal(z))


def erf_derivative(f: Any, y: Any, x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * f.exp(-(x**2))


def erfcx_derivative(f: Any, y: Any, x: Any) -> Any:
    """Of y = exp(x²) (1 - erf(x)). Far out the two terms cancel, and the asymptotic series is used."""
    u = 1 / x**2
    series = -u * (1 - 1.5 * u * (1 - 2.5 * u * (1 - 3.5 * u))) / math.sqrt(math.pi)
    return f.select(x > 100, series, 2 * x * y - 2 / math.sqrt(math.pi))


def i0e_derivative(f: Any, y: Any, x: Any) -> Any:
    """Of y = exp(-x) I₀(x), for x >= 0. The derivative of the Bessel function I₀ is I₁, which far out is nearly I₀."""
    series = -y / (2 * x) * (1 + 1 / (4 * x))
    return f.select(x > 1e5, series, f.i1e(x) - y)


def inverse_mills_ratio(f: Any, y: Any, z: Any) -> Any:
    """The derivative of y = log Φ(z) is φ(z) / Φ(z). Far down, their logs cancel, and its asymptotic series is used."""
    inverse = 1 / z
    series = -z - inverse * (1 - 2 * inverse**2 + 10 * inverse**4)
    return f.select(z < -100, series, f.exp(_log_standard_normal(z) - y))


class _Difference(NamedTuple):
    """An operation's results with one operand moved up and down, and the distance between those two places."""

    above: Any
    below: Any
    distance: Any


def _either_side(f: Any, op: str, operands: Sequence[Any], n: int, relative_step: Any) -> _Difference:
    step = relative_step * operands[n] + sys.float_info.min
    up = operands[n] + step
    down = operands[n] - step

    def result_at(moved: Any) -> Any:
        return f.apply(op, *operands[:n], moved, *operands[n + 1 :])

    return _Difference(result_at(up), result_at(down), up - down)


def _in_shape(op: str, n: int, concentration: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for a tail's derivative in the shape that is operand n. It is good to about seven digits.

    It is the tail times a central difference of its log. The step shrinks with the distribution's relative width,
    which is about 1 / sqrt(1 + concentration).
    """

    def rule(f: Any, y: Any, *operands: Any) -> Any:
        relative_step = _RELATIVE_STEP / f.sqrt(1 + concentration(f, *operands))
        above, below, distance = _either_side(f, op, operands, n, relative_step)
        return y / distance * f.log(above / below)

    return rule


def _in_fraction_operand(n: int) -> Callable[..., Any]:
    def rule(f: Any, y: Any, *operands: Any) -> Any:
        above, below, distance = _either_side(f, "log_fraction", operands, n, _RELATIVE_STEP)
        return (above - below) / distance

    return rule


STUDENT_CDF_PARTIALS = (
    _in_shape("student_cdf", 0, lambda f, df, z: 0),
    lambda f, y, df, z: f.density("StudentT", z, df, 0, 1),
)
GAMMA_CDF_PARTIALS = (
    _in_shape("gamma_cdf", 0, lambda f, shape, x: shape),
    lambda f, y, shape, x: f.density("Gamma", x, shape, 1),
)
GAMMA_CCDF_PARTIALS = (
    _in_shape("gamma_ccdf", 0, lambda f, shape, x: shape),
    lambda f, y, shape, x: -f.density("Gamma", x, shape, 1),
)
BETA_CDF_PARTIALS = (
    _in_shape("beta_cdf", 0, lambda f, a, b, p, q: f.min(a, b)),
    _in_shape("beta_cdf", 1, lambda f, a, b, p, q: f.min(a, b)),
    lambda f, y, a, b, p, q: f.select(q < NEAR_ONE, 0.0, f.density("Beta", p, a, b)),
    lambda f, y, a, b, p, q: f.select(q < NEAR_ONE, -f.density("Beta", q, b, a), 0.0),
)
LOG_FRACTION_PARTIALS = tuple(_in_fraction_operand(n) for n in range(4))
