"""Draws that stay inside their support, and keep their distribution at extreme arguments.

Half of the draws of a Gamma(0.001, 0.001) are below 1e-298. One that no float can hold becomes a float just inside
the support, since a zero or an infinity would be an invalid argument of the next line.

Each draw is an expression, in which every `Noise` is an independent draw from one of NumPy's samplers.
"""

from __future__ import annotations

import math
import sys

from ppl.distributions.formulas import (
    absolute,
    complement,
    exp,
    expm1,
    log,
    log1p,
    log_complement,
    rarely,
    sigmoid,
    sqrt,
)
from ppl.ir.expr import Expr, Noise, apply, select

#: The least positive draw and the greatest finite one. Each has a reciprocal.
TINY = sys.float_info.min
HUGE = 1 / TINY
BELOW_ONE = 1 - sys.float_info.epsilon / 2
_LOG_ROOMY = math.log(1e300)
_SMALL_SHAPE = 0.05  # below this, a standard draw may underflow before it is scaled
# Beyond these, NumPy's rejection samplers lose digits.
_LARGEST_RATE = 1e10
_MOST_TRIALS = 1e15


def clipped(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return apply("min", apply("max", x, low), high)


def _positive(x: Expr) -> Expr:
    return clipped(x, TINY, HUGE)


def _standard_exponential() -> Expr:
    return Noise("standard_exponential")


def _standard_gamma(shape: Expr) -> Expr:
    return Noise("standard_gamma", shape)


# Real numbers


def shifted(loc: Expr, scale: Expr, noise: Expr) -> Expr:
    """loc + scale * noise, for noise that is never huge."""
    value = loc + scale * noise
    return select(rarely(scale > 1e280), clipped(value, -HUGE, HUGE), value)


def laplace(loc: Expr, scale: Expr) -> Expr:
    """The difference of two standard exponentials is a standard Laplace."""
    return shifted(loc, scale, _standard_exponential() - _standard_exponential())


def logistic(loc: Expr, scale: Expr) -> Expr:
    """The log of the ratio of two standard exponentials is a standard logistic."""
    return shifted(loc, scale, log(_standard_exponential() / _standard_exponential()))


def log_normal(mu: Expr, sigma: Expr) -> Expr:
    return _positive(exp(mu + sigma * Noise("standard_normal")))


def exponential(rate: Expr) -> Expr:
    return _positive(_standard_exponential() / rate)


def _log_standard_gamma(shape: Expr) -> Expr:
    """A Gamma(a) is a Gamma(a + 1) times U^(1 / a), whose logarithm is finite even where it would round to 0."""
    return log(_standard_gamma(shape + 1)) - _standard_exponential() / shape


def _from_log(log_draw: Expr, log_scale: Expr) -> Expr:
    """A draw of a small shape is often out of range. It leaves room for arithmetic, unless its scale is extreme."""
    least = apply("min", log_scale - 50, -_LOG_ROOMY)
    greatest = apply("max", log_scale + 50, _LOG_ROOMY)
    return exp(clipped(log_draw + log_scale, least, greatest))


def _by_shape(shape: Expr, by_logs: Expr, usual: Expr) -> Expr:
    """Take the draw that was made in logarithms where the shape is small."""
    return select(rarely(shape < _SMALL_SHAPE), by_logs, usual)


def gamma(shape: Expr, rate: Expr) -> Expr:
    usual = _standard_gamma(shape) / rate
    by_logs = _from_log(_log_standard_gamma(shape), -log(rate))
    return _positive(_by_shape(shape, by_logs, usual))


def inverse_gamma(shape: Expr, scale: Expr) -> Expr:
    usual = scale / _standard_gamma(shape)
    by_logs = _from_log(-_log_standard_gamma(shape), log(scale))
    return _positive(_by_shape(shape, by_logs, usual))


def beta(a: Expr, b: Expr) -> Expr:
    """Its log odds are the difference of two log gammas, each made as in `_log_standard_gamma`.

    Their exponential terms may each overflow where the difference does not, so those are scaled by the lesser shape.
    """
    least = apply("min", a, b)
    term_of_a = _standard_exponential() * (least / a)
    term_of_b = _standard_exponential() * (least / b)
    log_ratio = log(_standard_gamma(a + 1)) - log(_standard_gamma(b + 1))
    by_logs = sigmoid(log_ratio + (term_of_b - term_of_a) / least)
    return clipped(_by_shape(least, by_logs, Noise("beta", a, b)), TINY, BELOW_ONE)


def weibull(shape: Expr, scale: Expr) -> Expr:
    """The cumulative hazard of a draw, (x / scale)^shape, is a standard exponential."""
    hazard = _standard_exponential()
    usual = scale * hazard ** (1 / shape)
    by_logs = exp(log(scale) + log(hazard) / shape)
    return _positive(_by_shape(shape, by_logs, usual))


def student(df: Expr, loc: Expr, scale: Expr) -> Expr:
    """It is a normal whose precision is a Gamma(df / 2, df / 2)."""
    usual = scale * Noise("standard_t", df)
    log_variance = log(df / 2) - _log_standard_gamma(df / 2)
    by_logs = Noise("standard_normal") * exp(log(scale) + log_variance / 2)
    return clipped(loc + _by_shape(df / 2, by_logs, usual), -HUGE, HUGE)


def skew_normal(loc: Expr, scale: Expr, shape: Expr) -> Expr:
    """It is a blend of a half-normal and a normal, whose weights are as `shape` to 1."""
    angle = apply("atan", shape)
    half_normal = absolute(Noise("standard_normal"))
    return shifted(loc, scale, apply("sin", angle) * half_normal + apply("cos", angle) * Noise("standard_normal"))


def gumbel(loc: Expr, scale: Expr) -> Expr:
    return shifted(loc, scale, -log(_standard_exponential()))


def pareto(minimum: Expr, shape: Expr) -> Expr:
    """log(x / minimum) is an exponential whose rate is the shape."""
    log_excess = _standard_exponential() / shape
    value = select(rarely(log_excess > _LOG_ROOMY), exp(log(minimum) + log_excess), minimum * exp(log_excess))
    return apply("min", value, HUGE)


def inverse_gaussian(mean: Expr, shape: Expr) -> Expr:
    """shape (x - mean)² / (mean² x) is a squared normal. Draw that, and choose one of the two roots.

    Those are the mean divided and multiplied by one ratio (Michael, Schucany and Haas 1976).
    """
    squared_normal = Noise("standard_normal") ** 2
    w = mean / shape * squared_normal / 2
    ratio = 1 + w + sqrt(w) * sqrt(w + 2)
    takes_larger = Noise("random") * (1 + ratio) < 1
    usual = select(takes_larger, mean * ratio, mean / ratio)
    return _positive(select(rarely(w > 1e100), shape / squared_normal, usual))


# Counts


def _nearly_normal_count(mean: Expr, variance: Expr, third_cumulant_ratio: Expr | float) -> Expr:
    """The Cornish-Fisher expansion, whose error in any probability is of the order of 1 / variance.

    The last argument is the third cumulant divided by the variance.
    """
    z = Noise("standard_normal")
    skew_term = third_cumulant_ratio * (z**2 - 1) / 6
    return apply("round", mean + sqrt(variance) * z + skew_term)


def poisson(rate: Expr) -> Expr:
    is_large = rarely(rate > _LARGEST_RATE)
    finite_rate = apply("min", rate, HUGE)
    at_large = _nearly_normal_count(finite_rate, finite_rate, 1)
    usual = Noise("poisson", select(is_large, 0.0, rate))  # it is drawn even where it is not used
    return select(is_large, at_large, usual)


def binomial(n: Expr, p: Expr) -> Expr:
    """Of very many trials, the rarer outcome's count is nearly normal or else nearly Poisson."""
    q = complement(p)
    variance = n * p * q
    nearly_normal = _nearly_normal_count(n * p, variance, q - p)
    rarer_count = Noise("poisson", apply("min", variance, _LARGEST_RATE))
    of_many = select(variance > 1e8, nearly_normal, p < q, rarer_count, n - rarer_count)

    is_many = rarely(n > _MOST_TRIALS)
    usual = Noise("binomial", select(is_many, 0, n), p)
    return select(is_many, of_many, usual)


def geometric(p: Expr) -> Expr:
    """The failures before a success are the whole part of an exponential whose rate is -log(1 - p)."""
    waiting_time = _standard_exponential() / -log_complement(p)
    return apply("min", apply("floor", waiting_time), HUGE)


def negative_binomial(mean: Expr, dispersion: Expr) -> Expr:
    """It is a Poisson count whose rate is a gamma variable."""
    return poisson(_standard_gamma(dispersion) / dispersion * mean)


def beta_binomial(n: Expr, a: Expr, b: Expr) -> Expr:
    return binomial(n, beta(a, b))


def _hazard_after_first_event(hazard: Expr) -> Expr:
    """What is left of a process's cumulative hazard after its first event, given that it has one."""
    spent = -log1p(Noise("random") * expm1(-hazard))
    return apply("max", hazard - spent, 0)


def positive_poisson(rate: Expr) -> Expr:
    """Given that it is not 0, a count is its first event and those in the time that is left."""
    return 1 + poisson(_hazard_after_first_event(rate))


def positive_negative_binomial(hazard: Expr, dispersion: Expr) -> Expr:
    """Likewise, where `hazard` is -log P(X = 0). The first event adds 1 to the shape of the gamma-distributed rate."""
    scale_of_rest = expm1(_hazard_after_first_event(hazard) / dispersion)
    return 1 + poisson(_standard_gamma(dispersion + 1) * scale_of_rest)
