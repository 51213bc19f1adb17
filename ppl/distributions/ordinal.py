"""Distributions over ordered labels.

A hidden number is a score plus noise. K - 1 increasing cutpoints cut the line into K intervals, and the outcome is the
position of the interval in which that number falls. So each family here is a categorical one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ppl.distributions.constraints import REAL, REAL_VECTOR, Constraint, increases
from ppl.distributions.discrete import CATEGORICAL
from ppl.distributions.family import Family, Parameter
from ppl.distributions.formulas import exp, log_complement_exp, log_difference, softplus
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.expr import INF, NEVER, ZERO, Array, Const, Expr, apply, select

#: Gives log P(low < score + noise <= high), from the score and those two ends.
LogInterval = Callable[[Expr, Expr, Expr], Expr]

CUTPOINTS = Constraint("finite and increasing", lambda cuts: REAL_VECTOR.holds(cuts) & increases(cuts), rank=1)


def _logistic_interval(score: Expr, low: Expr, high: Expr) -> Expr:
    """sigmoid(high - score) - sigmoid(low - score) is a product of three factors, in which nothing cancels."""
    log_below_high = -softplus(score - high)
    log_above_low = -softplus(low - score)
    return log_below_high + log_above_low + log_complement_exp(low - high)


def _normal_interval(score: Expr, low: Expr, high: Expr) -> Expr:
    """It is a difference of the two smaller tails, which hold the digits."""
    is_above_score = (low - score) + (high - score) > 0
    larger = apply("log_normal_cdf", select(is_above_score, score - low, high - score))
    smaller = apply("log_normal_cdf", select(is_above_score, score - high, low - score))
    return log_difference(larger, smaller)


def _probabilities(log_interval: LogInterval, score: Expr, cutpoints: Array, outcomes: Domain) -> Array:
    last = cutpoints.domain.size - 1

    def probability(k: Expr) -> Expr:
        low = select(k > 0, cutpoints[apply("max", k - 1, 0)], NEVER)
        high = select(k <= last, cutpoints[apply("min", k, last)], INF)
        return exp(log_interval(score, low, high))  # which `log` undoes, so that no tail underflows

    k = ir.Index("_", outcomes)
    return Array([k], probability(k), normalised=True)


def _ordinal(name: str, log_interval: LogInterval) -> Family:
    def as_categorical(formula: Callable[..., Any] | None) -> Callable[..., Any]:
        """Give a categorical's formula the probabilities, in the place of the last two arguments."""
        assert formula is not None

        def of_cutpoints(*args: Expr) -> Any:
            *value, score, cutpoints = args
            assert isinstance(cutpoints, Array)
            positions = Domain(range(cutpoints.domain.size + 1))
            return formula(*value, _probabilities(log_interval, score, cutpoints, positions))

        return of_cutpoints

    return Family(
        name,
        (Parameter("score", REAL), Parameter("cutpoints", CUTPOINTS)),
        as_categorical(CATEGORICAL.log_density),
        draw=as_categorical(CATEGORICAL.draw),
        support=lambda score, cutpoints: (ZERO, Const(cutpoints.domain.size)),
        discrete=True,
        log_tails=as_categorical(CATEGORICAL.log_tails),
        moments=as_categorical(CATEGORICAL.moments),
    )


_INTERVALS: dict[str, LogInterval] = {"OrderedLogistic": _logistic_interval, "OrderedProbit": _normal_interval}
FAMILIES = tuple(_ordinal(name, log_interval) for name, log_interval in _INTERVALS.items())


def label_probabilities(family: Family, score: Expr, cutpoints: Array, labels: Domain) -> Array:
    """The argument of the categorical distribution that one of these families is, over some labels."""
    return _probabilities(_INTERVALS[family.name], score, cutpoints, labels)
