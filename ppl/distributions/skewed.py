"""Distributions over one real number, one of whose tails is longer than the other.

Each density's docstring gives the textbook's formula, and the function gives its logarithm.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.distributions import draws
from ppl.distributions.constraints import POSITIVE, REAL
from ppl.distributions.family import Family, Moments, Parameter, half_line
from ppl.distributions.formulas import absolute, exp, log, log1p, log_complement_exp, log_difference, rarely, sqrt
from ppl.distributions.quadrature import NEGLIGIBLE_FALL, log_integral
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.distributions.tails import Tails, either, from_smaller, hazard_tails
from ppl.ir.expr import INF, NEVER, Expr, apply, select

_LOC = Parameter("loc", REAL)
_SCALE = Parameter("scale", POSITIVE)
_SHAPE = Parameter("shape", POSITIVE)


def _log_phi(z: Expr) -> Expr:
    """The log of φ(z), the standard normal density. Φ is its distribution function."""
    return -(z**2) / 2 - LOG_ROOT_2PI


# The skew normal (Azzalini 1985)


def _standard_skew_normal(z: Expr, shape: Expr) -> Expr:
    """2 φ(z) Φ(shape z)"""
    return math.log(2) + _log_phi(z) + apply("log_normal_cdf", shape * z)


def _skew_normal(x: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
    return _standard_skew_normal((x - loc) / scale, shape) - log(scale)


def _log_short_tail(distance: Expr, slant: Expr) -> Expr:
    """The log probability beyond some distance on the short side, where the density falls as a narrow normal's does."""
    steepness = apply("max", slant, 1)
    start = distance * steepness
    reach = 2 * NEGLIGIBLE_FALL / (sqrt(start**2 + 2 * NEGLIGIBLE_FALL) + start)
    return log_integral(lambda z: _standard_skew_normal(-z, slant), distance, reach / steepness)


def _skew_normal_tails(x: Expr, loc: Expr, scale: Expr, shape: Expr) -> Tails:
    """The densities at z and -z add up to a half-normal's. So the short side gives the long one too."""
    z = (x - loc) / scale
    towards_long_side = select(shape < 0, -z, z)
    is_short = towards_long_side < 0
    distance = absolute(towards_long_side)
    short = _log_short_tail(distance, absolute(shape))

    half_normal_within = log(apply("erf", distance / math.sqrt(2)))
    half_normal_beyond = math.log(2) + apply("log_normal_cdf", -distance)
    within = apply("logaddexp", half_normal_within, short)
    beyond = log_difference(half_normal_beyond, short)
    on_long_side = from_smaller(within < beyond, apply("min", within, beyond))

    tails = either(is_short, Tails(short, log_complement_exp(short)), on_long_side)
    return either(shape < 0, tails.reversed(), tails)


def _skew_normal_moments(loc: Expr, scale: Expr, shape: Expr) -> Moments:
    standard_mean = math.sqrt(2 / math.pi) * apply("sin", apply("atan", shape))
    return loc + scale * standard_mean, scale**2 * (1 - standard_mean**2)


SKEW_NORMAL = Family(
    "SkewNormal",
    (_LOC, _SCALE, Parameter("shape", REAL)),
    _skew_normal,
    draw=draws.skew_normal,
    log_tails=_skew_normal_tails,
    moments=_skew_normal_moments,
)


# The Gumbel distribution of a maximum


def _gumbel(x: Expr, loc: Expr, scale: Expr) -> Expr:
    """exp(-z - exp(-z)) / scale"""
    minus_z = apply("min", (loc - x) / scale, draws.HUGE)
    return minus_z - exp(minus_z) - log(scale)


def _gumbel_tails(x: Expr, loc: Expr, scale: Expr) -> Tails:
    """exp(-z) is a standard exponential, and falls as x rises."""
    minus_z = (loc - x) / scale
    return hazard_tails(exp(minus_z), minus_z).reversed()


GUMBEL = Family(
    "Gumbel",
    (_LOC, _SCALE),
    _gumbel,
    draw=draws.gumbel,
    log_tails=_gumbel_tails,
    moments=lambda loc, scale: (loc + np.euler_gamma * scale, (math.pi * scale) ** 2 / 6),
)


# The Pareto distribution


def _log_excess(x: Expr, minimum: Expr) -> Expr:
    """log(x / minimum), which keeps its digits next to the minimum, and where the ratio overflows."""
    relative = (x - minimum) / minimum
    return select(rarely(relative > 1e100), log(x) - log(minimum), log1p(relative))


def _pareto(x: Expr, minimum: Expr, shape: Expr) -> Expr:
    """The hazard shape / x, times the upper tail (minimum / x)^shape."""
    return log(shape) - log(x) - shape * _log_excess(x, minimum)


def _pareto_tails(x: Expr, minimum: Expr, shape: Expr) -> Tails:
    log_excess = _log_excess(x, minimum)
    return hazard_tails(shape * log_excess, log(shape) + log(log_excess))


def _pareto_moments(minimum: Expr, shape: Expr) -> Moments:
    mean = minimum * (shape / (shape - 1))
    variance = (mean / shape) ** 2 * (shape / (shape - 2))
    return select(shape > 1, mean, INF), select(shape > 2, variance, INF)


PARETO = Family(
    "Pareto",
    (Parameter("minimum", POSITIVE), _SHAPE),
    _pareto,
    draw=draws.pareto,
    support=lambda minimum, shape: (minimum, INF),
    log_tails=_pareto_tails,
    moments=_pareto_moments,
)


# The inverse Gaussian, which is the time at which a Brownian motion with drift first reaches a barrier


class _Passage(NamedTuple):
    """Distances at the time x, in standard deviations of the motion."""

    barrier: Expr
    drift: Expr
    #: The drift minus the barrier, which is computed by itself and keeps its own digits.
    z: Expr

    @staticmethod
    def at(x: Expr, mean: Expr, shape: Expr) -> _Passage:
        barrier = sqrt(shape) / sqrt(x)
        drift = sqrt(shape) * sqrt(x) / mean
        z = select(x > mean, drift * ((x - mean) / x), barrier * ((x - mean) / mean))
        return _Passage(barrier, drift, z)


def _inverse_gaussian(x: Expr, mean: Expr, shape: Expr) -> Expr:
    """√(shape / x³) φ(z), where z = √(shape / x) (x - mean) / mean."""
    inside = log(shape) / 2 - 1.5 * log(x) + _log_phi(_Passage.at(x, mean, shape).z)
    return select(x > 0, inside, NEVER)


def _mills_ratio(z: Expr) -> Expr:
    """M(z) = Φ(-z) / φ(z)"""
    return math.sqrt(math.pi / 2) * apply("erfcx", z / math.sqrt(2))


def _log_fall_of_mills_ratio(z: Expr) -> Expr:
    """The log of -M'(z) = 1 - z M(z). Far out those two cancel, and the asymptotic series is used."""
    u = 1 / z**2
    series = log1p(-3 * u * (1 - 5 * u * (1 - 7 * u))) - 2 * log(z)
    return select(z > 100, series, log1p(-z * _mills_ratio(z)))


def _inverse_gaussian_tails(x: Expr, mean: Expr, shape: Expr) -> Tails:
    """With w = drift + barrier, the lower tail is φ(z) (M(-z) + M(w)), and the upper one is φ(z) (M(z) - M(w)).

    Where z and w are close, that difference is their distance times the slope of M between them.
    """
    barrier, drift, z = _Passage.at(x, mean, shape)
    is_below = z < -1
    of_mirror_image = _mills_ratio(drift + barrier)
    direct = _mills_ratio(select(is_below, -z, z))
    are_close = rarely(barrier < 2e-5 * apply("max", drift, 1))
    by_slope = log(2 * barrier) + _log_fall_of_mills_ratio(drift)
    log_above = select(are_close, by_slope, log(direct - of_mirror_image))
    smaller = _log_phi(z) + select(is_below, log(direct + of_mirror_image), log_above)
    return from_smaller(is_below, smaller)


INVERSE_GAUSSIAN = Family(
    "InverseGaussian",
    (Parameter("mean", POSITIVE), _SHAPE),
    _inverse_gaussian,
    draw=draws.inverse_gaussian,
    support=half_line,
    log_tails=_inverse_gaussian_tails,
    moments=lambda mean, shape: (mean, mean**2 * (mean / shape)),
)

FAMILIES = (SKEW_NORMAL, GUMBEL, PARETO, INVERSE_GAUSSIAN)
