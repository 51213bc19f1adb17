"""The most that a probability or a density can be, while a distribution's arguments range over intervals.

For one value, that is its density under the arguments that suit it best. For a tail of a count, it is Chernoff's
bound: P(X >= x) <= min E[exp(t (X - x))] over t >= 0, and likewise for a lower tail. All are logarithms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ppl.distributions.densities import FAMILIES, dist, is_continuous, log_density, log_probability
from ppl.distributions.family import Family
from ppl.infer.counts.lowering.intervals import Box, Interval
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr

Arguments = Iterable[Any]

#: They stand for a value and a family's arguments, or for the ends of a range.
_PLACEHOLDERS = [ir.counter(1) for _ in range(4)]


def log_density_bound(box: Box, distribution: Expr, value: Expr) -> Any:
    """A bound on the density of an observation or, for a count, on the probability of all its values in the box."""

    def of_branch(branch: Expr) -> Any:
        peak = _peak(box, branch, value) if isinstance(branch, ir.Dist) else np.nan
        if not np.isnan(peak).any():
            return peak
        if is_continuous(branch):
            return np.fmin(peak, box(log_density(branch, value)).high)
        return np.fmin(peak, _mass_bound(box, branch, box(value)))

    return _over_branches(box, distribution, of_branch)


def log_probability_bound(box: Box, distribution: Expr, within: Interval) -> Any:
    """A bound on the probability of a range, as of a censored observation."""
    return _over_branches(box, distribution, lambda branch: _mass_bound(box, branch, within))


def _over_branches(box: Box, distribution: Expr, bound: Callable[[Expr], Any]) -> Any:
    with np.errstate(all="ignore"):
        return box.over_branches(distribution, lambda branch: Interval(-np.inf, bound(branch))).high


def _evaluate(box: Box, expr: Expr, *values: Any) -> Any:
    """Compute an expression at the box's own point, with some values for the first placeholders."""
    shape = np.broadcast_shapes(box.point.shape, *map(np.shape, values))
    indexes = {**box.point.indexes, **dict(zip(_PLACEHOLDERS, values, strict=False))}
    return Scope(box.point.arrays, indexes, shape).evaluate(expr)


# Probabilities


def _mass_bound(box: Box, branch: Expr, within: Interval) -> Any:
    """A bound on the probability that a draw, or a sure value, lies in a range."""
    if not isinstance(branch, ir.Dist):
        value = box(branch)
        return np.where((value.low <= within.high) & (within.low <= value.high), 0.0, -np.inf)

    rule = _MASS_BOUNDS.get(branch.family.name)
    is_plain = not branch.truncated and branch.outcomes is None
    if rule is not None and is_plain:
        return np.fmin(rule(within, *map(box, branch.args[:-2])), 0.0)

    is_known = box.is_point(branch)
    if branch.family.log_tails is None or not np.any(is_known):
        return 0.0
    exact = _evaluate(box, log_probability(branch, _PLACEHOLDERS[0], _PLACEHOLDERS[1]), *within)
    return np.where(is_known, np.fmin(exact, 0.0), 0.0)


def _deviance(x: Any, mean: Any) -> Any:
    """x log(x / mean) - x + mean, which is 0 at x = mean. Each of Chernoff's exponents is made of these."""
    deviance = np.where(x > 0, x * np.log(np.divide(x, mean)), 0.0) - x + mean
    return np.where(np.isinf(mean), np.inf, deviance)


def _two_sided(within: Interval, mean: Interval, below: Any, above: Any) -> Any:
    """The bound for a range that lies wholly below the means, or wholly above them. Any other may be sure."""
    bound = np.where(within.high < mean.low, below, np.where(within.low > mean.high, above, 0.0))
    return np.where(within.high < 0, -np.inf, bound)


def _clipped(interval: Interval, least: float, greatest: float) -> Interval:
    """The part of an argument's range in which it is valid."""
    return Interval(*map(Interval(least, greatest).nearest, interval))


def _poisson(within: Interval, rate: Interval) -> Any:
    rate = _clipped(rate, 0.0, np.inf)
    return _two_sided(within, rate, -_deviance(within.high, rate.low), -_deviance(within.low, rate.high))


def binomial_bound(within: Interval, n: Interval, p: Interval) -> Any:
    """A binomial rises with both of its arguments, so each tail is heaviest at one corner."""

    def exponent(x: Any, n: Any, p: Any) -> Any:
        return -_deviance(x, n * p) - _deviance(n - x, n * (1 - p))

    n = _clipped(n, 0.0, np.inf)
    p = _clipped(p, 0.0, 1.0)
    mean = Interval(n.low * p.low, n.high * p.high)
    bound = _two_sided(within, mean, exponent(within.high, n.low, p.low), exponent(within.low, n.high, p.high))
    return np.where(within.low > n.high, -np.inf, bound)


def _bernoulli(within: Interval, p: Interval) -> Any:
    return binomial_bound(within, Interval(1.0, 1.0), p)


def _negative_binomial(within: Interval, mean: Interval, dispersion: Interval) -> Any:
    """At any mean, the least dispersion gives the greatest moment generating function."""
    r = np.maximum(dispersion.low, 0.0)

    def exponent(x: Any, mean: Any) -> Any:
        scale = (x + r) / (mean + r)
        return -_deviance(x, mean * scale) - _deviance(r, r * scale)

    mean = _clipped(mean, 0.0, np.inf)
    return _two_sided(within, mean, exponent(within.high, mean.low), exponent(within.low, mean.high))


def _geometric(within: Interval, p: Interval) -> Any:
    """P(X >= x) = (1 - p)^x, and P(X = x) <= p."""
    p = _clipped(p, 0.0, 1.0)
    at_least = np.where(within.low > 0, within.low * np.log1p(-p.low), 0.0)
    at_most = np.log(p.high * (within.high - within.low + 1))
    return np.where(within.high < 0, -np.inf, np.fmin(at_least, at_most))


def _discrete_uniform(within: Interval, lo: Interval, hi: Interval) -> Any:
    """The values that may be both drawn and in the range, over the fewest that there can be to draw from."""
    shared = np.minimum(within.high, hi.high) - np.maximum(within.low, lo.low) + 1
    return np.log(np.maximum(shared, 0.0) / np.maximum(hi.low - lo.high + 1, 1.0))


def _with_more_zeros(of_count: Callable[..., Any]) -> Callable[..., Any]:
    def rule(within: Interval, zero: Interval, *args: Interval) -> Any:
        of_zero = np.where(within.low <= 0, np.log(np.maximum(zero.high, 0.0)), -np.inf)
        return np.logaddexp(of_zero, of_count(within, *args))

    return rule


_MASS_BOUNDS: dict[str, Callable[..., Any]] = {
    "Bernoulli": _bernoulli,
    "Binomial": binomial_bound,
    "Poisson": _poisson,
    "Geometric": _geometric,
    "NegativeBinomial": _negative_binomial,
    "DiscreteUniform": _discrete_uniform,
    "ZeroInflatedBinomial": _with_more_zeros(binomial_bound),
    "ZeroInflatedPoisson": _with_more_zeros(_poisson),
    "ZeroInflatedNegativeBinomial": _with_more_zeros(_negative_binomial),
}


# Densities


def _peak(box: Box, branch: ir.Dist, value: Expr) -> Any:
    """The log density of one value under the arguments that suit it best. It is NaN where those are not known."""
    x = _fixed(box(value))
    args = branch.args[:-2]
    is_built_in = FAMILIES.get(branch.family.name) is branch.family
    has_vector = any(isinstance(arg, ir.Array) for arg in args)
    if branch.truncated or branch.outcomes is not None or not is_built_in or has_vector or np.isnan(x).all():
        return np.nan
    rule = _BEST_ARGUMENTS.get(branch.family.name, lambda _, *ranges: map(_fixed, ranges))
    best = list(rule(x, *map(box, args)))
    peak = _evaluate(box, _density_of(branch.family), x, *best)
    return np.where(np.isnan(sum(best, x)), np.nan, peak)


@lru_cache(maxsize=16)
def _density_of(family: Family) -> Expr:
    x, *args = _PLACEHOLDERS
    return log_density(dist(family, args[: len(family.parameters)]), x)


def _fixed(argument: Interval) -> Any:
    """An argument's value where it has just one, and NaN elsewhere."""
    return np.where(argument.low == argument.high, argument.low, np.nan)


def _best_binomial(x: Any, n: Interval, p: Interval) -> Arguments:
    best_n = np.where(n.low == n.high, n.low, n.nearest(np.floor(x / _fixed(p))))
    return best_n, p.nearest(x / np.maximum(best_n, 1))


def _location_and_scale(x: Any, location: Interval, scale: Interval, ratio: float = 1.0) -> Arguments:
    """The best scale is the distance from the location, over a ratio that belongs to the family."""
    best = location.nearest(x)
    return best, scale.nearest(np.abs(x - best) / ratio)


def _best_gamma(x: Any, shape: Interval, rate: Interval) -> Arguments:
    best_shape = _fixed(shape)
    if np.isnan(best_shape).any():
        peak = shape.nearest(_inverse_digamma(np.log(x * _fixed(rate))))
        best_shape = np.where(np.isnan(best_shape), peak, best_shape)
    return best_shape, rate.nearest(best_shape / x)


def _inverse_digamma(y: Any) -> Any:
    """Newton's method, from a start below the root. The function is concave, so each step stays below it too."""
    from scipy.special import digamma, polygamma  # few models have a count as a shape

    shape = 1 / np.logaddexp(0.0, -y)
    for _ in range(8):
        shape = shape - (digamma(shape) - y) / polygamma(1, shape)
    return shape


_BEST_ARGUMENTS: dict[str, Callable[..., Arguments]] = {
    "Bernoulli": lambda x, p: (p.nearest(x),),
    "Binomial": _best_binomial,
    "Poisson": lambda x, rate: (rate.nearest(x),),
    "Geometric": lambda x, p: (p.nearest(1 / (x + 1)),),
    "NegativeBinomial": lambda x, mean, dispersion: (mean.nearest(x), _fixed(dispersion)),
    "Normal": _location_and_scale,
    "Laplace": _location_and_scale,
    "Cauchy": _location_and_scale,
    "StudentT": lambda x, df, location, scale: (_fixed(df), *_location_and_scale(x, location, scale)),
    "Logistic": partial(_location_and_scale, ratio=1.5434046384182085),  # the root of z tanh(z / 2) = 1
    "LogNormal": lambda x, mu, sigma: _location_and_scale(np.log(x), mu, sigma),
    "Exponential": lambda x, rate: (rate.nearest(1 / x),),
    "Gamma": _best_gamma,
}
