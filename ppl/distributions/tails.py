"""The logarithms of both tails of the gamma, beta and Student distributions, however far out.

SciPy gives the probabilities near the middle. Further out they underflow, and the smaller tail is then the density's
logarithm less that of a continued fraction. The counts' tails are these too, with the roles of value and shape swapped.

Every branch of an expression is computed, so SciPy is given harmless arguments wherever its answer is not used.
"""

from __future__ import annotations

import math
import sys
from typing import NamedTuple

from ppl.distributions.formulas import (
    absolute,
    exp,
    expm1,
    log,
    log1p,
    log_complement_exp,
    rarely,
    sigmoid,
    softplus,
    sqrt,
)
from ppl.distributions.saddle import Odds, Point, log_binomial, log_poisson
from ppl.ir.expr import TRUE, Const, Expr, apply, select

_LEAST_VALUE = 1e-200  # below this, a value may have underflowed, and only its logarithm is read
_LEAST_SHAPE = 1e-50
_GREATEST_SHAPE = 1e30
_NEARLY_NORMAL = 1e10  # a shape from which a normal with one term for skewness is good to nine digits


class Tails(NamedTuple):
    """log P(X <= x) and log P(X > x)"""

    below: Expr
    above: Expr

    def reversed(self) -> Tails:
        return Tails(self.above, self.below)


def either(condition: Expr, first: Tails, second: Tails) -> Tails:
    below = select(condition, first.below, second.below)
    above = select(condition, first.above, second.above)
    return Tails(below, above)


def from_smaller(is_below: Expr, smaller: Expr) -> Tails:
    """Give both tails from the smaller, which holds the digits of both. `is_below` says which one it is."""
    tails = Tails(smaller, log_complement_exp(smaller))
    return either(is_below, tails, tails.reversed())


def hazard_tails(hazard: Expr, log_hazard: Expr) -> Tails:
    """Give the tails from the cumulative hazard, -log P(X > x). Where that is tiny, it is itself the lower tail."""
    below = select(rarely(hazard < 1e-100), log_hazard, log_complement_exp(-hazard))
    return Tails(below, -hazard)


def _nearly_normal(z: Expr, skewness: Expr) -> Tails:
    """The tails at z standard deviations from the mean, by the first term of the Cornish-Fisher expansion."""
    score = z - skewness * (z**2 - 1) / 6
    return Tails(apply("log_normal_cdf", score), apply("log_normal_cdf", -score))


def _is_far(shape: Expr, x: Point, sd: Expr) -> Expr:
    """Whether the continued fraction has converged: beyond four standard deviations, or next to zero."""
    is_outlying = absolute(x.excess) > 4 * sd + 10
    is_next_to_zero = (shape > 1) & (x.value < 1e-5)
    return is_outlying | is_next_to_zero


def _below_least_value(at_least_value: Tails, shape: Expr, log_x: Expr) -> Tails:
    """Carry on the tails at the least value, from where the lower one falls as x^shape. The upper one gains that."""
    log_fall = shape * (log_x - math.log(_LEAST_VALUE))
    below = at_least_value.below + log_fall
    between = at_least_value.below + log(-expm1(log_fall))
    above = apply("logaddexp", at_least_value.above, between)
    is_too_small = rarely(log_x < math.log(_LEAST_VALUE))
    return either(is_too_small, Tails(below, above), at_least_value)


# The gamma distribution


def gamma_tails(shape: Expr, x: Point) -> Tails:
    """The tails of a gamma distribution of rate 1."""
    sd = sqrt(shape)
    is_far = rarely(_is_far(shape, x, sd))
    is_normal = rarely(shape > _NEARLY_NORMAL)
    normal = _nearly_normal(x.excess / sd, skewness=2 / sd)
    middle = _middle_gamma_tails(shape, x, is_far, is_normal)
    return either(is_far, _far_gamma_tails(shape, x), either(is_normal, normal, middle))


def _far_gamma_tails(shape: Expr, x: Point) -> Tails:
    """Each tail is a limit of a beta distribution's, as `log_fraction` explains."""
    is_below = x.excess < 0
    log_fraction = apply(
        "log_fraction",
        select(is_below, 1 / shape, 0.0),
        select(is_below, 0.0, 1.0),
        select(is_below, x.value, shape),
        absolute(x.excess),
    )
    smaller = log_poisson(shape, x) + log(shape) - log_fraction
    return from_smaller(is_below, smaller)


def _middle_gamma_tails(shape: Expr, x: Point, is_far: Expr, is_normal: Expr) -> Tails:
    safe_shape = select(is_far | is_normal, 1.0, shape)
    safe_value = select(is_far | is_normal, 1.0, apply("max", x.value, _LEAST_VALUE))
    below = log(apply("gamma_cdf", safe_shape, safe_value))
    above = log(apply("gamma_ccdf", safe_shape, safe_value))
    return _below_least_value(Tails(below, above), shape, x.log)


# The beta distribution


def beta_tails(a: Expr, b: Expr, x: Odds) -> Tails:
    """The tails of Beta(a, b).

    A tiny shape matters only through the masses that it leaves at the two ends, which are as b to a. So it is raised to
    the least shape, and each tail is then scaled back by the change in its end's mass.
    """
    raised_a = select(rarely(a < _LEAST_SHAPE), _LEAST_SHAPE, a)
    raised_b = select(rarely(b < _LEAST_SHAPE), _LEAST_SHAPE, b)
    tails = _beta_tails(raised_a, raised_b, x)
    ends = Odds.between(b, a)
    raised_ends = Odds.between(raised_b, raised_a)
    is_tiny = rarely((a < _LEAST_SHAPE) | (b < _LEAST_SHAPE))
    below = tails.below + select(is_tiny, ends.log_p - raised_ends.log_p, 0.0)
    above = tails.above + select(is_tiny, ends.log_q - raised_ends.log_q, 0.0)
    return Tails(below, above)


def _beta_tails(a: Expr, b: Expr, x: Odds) -> Tails:
    """Distances are on the scale of (a + b) x, whose mean is a."""
    first, second = x.points(a, b)
    sd = sqrt(a * (b / (a + b)))
    is_far = rarely(_is_far(a, first, sd) | _is_far(b, second, sd))
    is_normal = rarely(sd**2 > _NEARLY_NORMAL)

    is_below = first.excess < 0
    far = from_smaller(is_below, _far_beta_tail(a, b, x, is_below))
    skewness = 2 * ((b - a) / (a + b)) / sd
    normal = _nearly_normal(first.excess / sd, skewness)
    middle = _middle_beta_tails(a, b, x, is_unused=is_far | is_normal)
    return either(is_far, far, either(is_normal, normal, middle))


def _far_beta_tail(a: Expr, b: Expr, x: Odds, is_below: Expr) -> Expr:
    """The lower tail or the upper one, which must be the smaller: x^a (1 - x)^b / B(a, b) over a continued fraction."""
    first, _ = x.points(a, b)
    log_fraction = apply(
        "log_fraction",
        1 / select(is_below, a, b),
        select(is_below, x.p, x.q),
        select(is_below, b * x.p, a * x.q),
        select(is_below, -first.excess, first.excess),
    )
    log_numerator = log_binomial(a, b, x) + log(a) + log(b) - log(a + b)
    return log_numerator - log_fraction


def _middle_beta_tails(a: Expr, b: Expr, x: Odds, is_unused: Expr) -> Tails:
    b, p, log_p = _within_reach(b, x.p, x.log_p)
    a, q, log_q = _within_reach(a, x.q, x.log_q)
    a = select(is_unused, 0.5, a)
    b = select(is_unused, 0.5, b)
    p = select(is_unused, 0.5, apply("max", p, _LEAST_VALUE))
    q = select(is_unused, 0.5, apply("max", q, _LEAST_VALUE))
    tails = Tails(_lower_beta_tail(a, b, p, q), _lower_beta_tail(b, a, q, p))
    tails = _below_least_value(tails, a, log_p)
    return _below_least_value(tails.reversed(), b, log_q).reversed()


def _lower_beta_tail(a: Expr, b: Expr, p: Expr, q: Expr) -> Expr:
    """SciPy is slow to read the tail from q, so q is withheld unless the rounding of p would show."""
    needs_q = q**2 < 1e-12 * (1 + b)
    return log(apply("beta_cdf", a, b, p, select(needs_q, q, 1.0)))


def _within_reach(shape: Expr, p: Expr, log_p: Expr) -> tuple[Expr, Expr, Expr]:
    """Give the same three for SciPy, where p is the distance from the end at which the shape piles up the mass.

    Of a huge shape, only the product with p matters, so a factor is moved from the one to the other. SciPy sums a whole
    shape's terms in a way that loses digits, so a large one is moved to the next float.
    """
    factor = shape / _GREATEST_SHAPE
    log_scaled_p = log_p + log(factor)
    scaled_p = select(p > sys.float_info.min, p * factor, exp(log_scaled_p))
    not_whole = select(rarely(shape > 1e5), shape * (1 + 2**-52), shape)
    is_huge = rarely(shape > _GREATEST_SHAPE)
    return (
        select(is_huge, _GREATEST_SHAPE, not_whole),
        select(is_huge, scaled_p, p),
        select(is_huge, log_scaled_p, log_p),
    )


# Student's t and the Cauchy distribution, at z = distance / scale


def log1p_square(distance: Expr, scale: Expr, df: Expr) -> Expr:
    """log(1 + z² / df), even where z or its square overflows."""
    ratio = (distance / scale) ** 2 / df
    by_logs = softplus(_log_square(distance, scale, df))
    return select(rarely(ratio > 1e100), by_logs, log1p(ratio))


def _log_square(distance: Expr, scale: Expr, df: Expr) -> Expr:
    """log(z² / df)"""
    log_z = log(absolute(distance)) - log(scale)
    return 2 * log_z - log(df)


def student_tails(distance: Expr, scale: Expr, df: Expr) -> Tails:
    """The two outer tails together are the lower tail of a Beta(df / 2, 1 / 2) at df / (df + z²)."""
    z = distance / scale
    below = log(apply("student_cdf", df, z))
    above = log(apply("student_cdf", df, -z))

    x = Odds.of(sigmoid(-_log_square(distance, scale, df)))
    both_outer = _far_beta_tail(df / 2, Const(0.5), x, is_below=TRUE)
    far = from_smaller(z < 0, both_outer - math.log(2))
    return either(rarely(absolute(z) > 30), far, Tails(below, above))


def cauchy_tails(distance: Expr, scale: Expr) -> Tails:
    """The upper tail is atan2(1, z) / π, which far out is 1 / (π z)."""
    z = distance / scale
    below = log(apply("atan2", 1, -z) / math.pi)
    above = log(apply("atan2", 1, z) / math.pi)

    smaller = log(scale) - log(absolute(distance)) - math.log(math.pi)
    far = from_smaller(z < 0, smaller)
    return either(rarely(absolute(z) > 1e7), far, Tails(below, above))
