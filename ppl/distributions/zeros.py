"""Counts whose zeros have a probability of their own, which is the first argument.

A *zero-inflated* count is 0 with that probability, and otherwise an ordinary count, which may be 0 too. A *hurdle*
count is 0 with that probability, and otherwise a count given that it is not 0.
"""

from __future__ import annotations

from collections.abc import Callable

from ppl.distributions import draws
from ppl.distributions.constraints import POSITIVE, PROBABILITY
from ppl.distributions.discrete import BINOMIAL, NEGATIVE_BINOMIAL, POISSON
from ppl.distributions.family import Family, Moments, Parameter, half_line
from ppl.distributions.formulas import (
    complement,
    exp,
    log,
    log1p,
    log_complement,
    log_complement_exp,
    log_difference,
    rarely,
    softplus,
)
from ppl.distributions.tails import Tails, hazard_tails
from ppl.ir.expr import NEVER, Expr, Noise, apply, equal, select


def _with_more_zeros(name: str, count: Family) -> Family:
    """The mixture of a sure 0 and a count."""

    def log_density(x: Expr, zero: Expr, *args: Expr) -> Expr:
        as_count = log_complement(zero) + count.log_density(x, *args)
        return select(equal(x, 0), apply("logaddexp", log(zero), as_count), as_count)

    def tails(x: Expr, zero: Expr, *args: Expr) -> Tails:
        assert count.log_tails is not None
        below, above = count.log_tails(x, *args)
        return Tails(apply("logaddexp", log(zero), log_complement(zero) + below), log_complement(zero) + above)

    def moments(zero: Expr, *args: Expr) -> Moments:
        assert count.moments is not None
        mean, variance = count.moments(*args)
        return complement(zero) * mean, complement(zero) * (variance + zero * mean**2)

    def draw(zero: Expr, *args: Expr) -> Expr:
        assert count.draw is not None
        return select(Noise("random") < zero, 0, count.draw(*args))

    return Family(
        name,
        (Parameter("zero", PROBABILITY), *count.parameters),
        log_density,
        draw=draw,
        support=lambda zero, *args: count.support(*args),
        discrete=True,
        log_tails=tails,
        moments=moments,
    )


def _without_zeros(count: Family, zero_tails: Callable[..., Tails], draw: Callable[..., Expr]) -> Family:
    """A count given that it is not 0. `zero_tails` gives log P(X = 0) and log P(X > 0)."""

    def log_density(x: Expr, *args: Expr) -> Expr:
        return select(x > 0, count.log_density(x, *args) - zero_tails(*args).above, NEVER)

    def tails(x: Expr, *args: Expr) -> Tails:
        assert count.log_tails is not None
        log_zero, log_positive = zero_tails(*args)
        below, above = count.log_tails(x, *args)
        kept_above = above - log_positive
        from_one = log_difference(below, log_zero) - log_positive
        kept_below = select(below < -1, from_one, log_complement_exp(kept_above))
        return Tails(select(x > 0, kept_below, NEVER), select(x > 0, kept_above, 0.0))

    def moments(*args: Expr) -> Moments:
        assert count.moments is not None
        log_zero, log_positive = zero_tails(*args)
        mean, variance = count.moments(*args)
        kept_mean = exp(log(mean) - log_positive)
        kept_variance = kept_mean * (variance / mean - kept_mean * exp(log_zero))
        return kept_mean, apply("max", kept_variance, 0)

    mean, *others = count.parameters
    parameters = (mean._replace(constraint=POSITIVE), *others)
    return Family(count.name, parameters, log_density, draw, half_line, discrete=True, log_tails=tails, moments=moments)


def _poisson_zero_tails(rate: Expr) -> Tails:
    """P(X = 0) = exp(-rate)"""
    return hazard_tails(rate, log(rate)).reversed()


def _negative_binomial_hazard(mean: Expr, r: Expr) -> Expr:
    """-log P(X = 0) = r log(1 + mean / r), even where that ratio overflows or underflows."""
    ratio = mean / r
    at_extremes = select(ratio < 1, mean, r * softplus(log(mean) - log(r)))
    return select(rarely((ratio < 1e-100) | (ratio > 1e100)), at_extremes, r * log1p(ratio))


def _negative_binomial_zero_tails(mean: Expr, r: Expr) -> Tails:
    hazard = _negative_binomial_hazard(mean, r)
    return hazard_tails(hazard, log(hazard)).reversed()


def _draw_positive_negative_binomial(mean: Expr, r: Expr) -> Expr:
    return draws.positive_negative_binomial(_negative_binomial_hazard(mean, r), r)


_POSITIVE_POISSON = _without_zeros(POISSON, _poisson_zero_tails, draws.positive_poisson)
_POSITIVE_NEGATIVE_BINOMIAL = _without_zeros(
    NEGATIVE_BINOMIAL, _negative_binomial_zero_tails, _draw_positive_negative_binomial
)

FAMILIES = (
    _with_more_zeros("ZeroInflatedPoisson", POISSON),
    _with_more_zeros("ZeroInflatedNegativeBinomial", NEGATIVE_BINOMIAL),
    _with_more_zeros("ZeroInflatedBinomial", BINOMIAL),
    _with_more_zeros("HurdlePoisson", _POSITIVE_POISSON),
    _with_more_zeros("HurdleNegativeBinomial", _POSITIVE_NEGATIVE_BINOMIAL),
)
