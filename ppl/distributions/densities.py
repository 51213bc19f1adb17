"""Densities, tails and checked arguments of a `Dist`, with its support, bounds and labels applied.

A `Dist` holds its family's arguments, and then the two bounds that it is truncated to.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ppl.distributions import circular, continuous, discrete, multivariate, ordinal, predictive, skewed, zeros
from ppl.distributions.constraints import COVARIANCE, SIMPLEX, SIMPLEX_TOLERANCE, Constraint
from ppl.distributions.family import Family
from ppl.distributions.formulas import absolute, is_whole, log, log_difference, rarely, total
from ppl.distributions.tails import Tails
from ppl.errors import ModelError, Span, Unsupported
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.domain import Domain
from ppl.ir.equalities import is_within_rounding
from ppl.ir.expr import INF, NEVER, Dist, Expr, apply, select

_MODULES = (discrete, ordinal, zeros, continuous, skewed, circular, multivariate, predictive)
FAMILIES: dict[str, Family] = {family.name: family for module in _MODULES for family in module.FAMILIES}


def dist(family: Family, args: Sequence[Expr], span: Span | None = None, outcomes: Domain | None = None) -> Dist:
    """Make a distribution that is not truncated, all of whose parts stand at one place in the text."""
    spans = [span] * (1 + len(args))
    return Dist(family, [*args, NEVER, INF], spans, outcomes)


def _bounds(distribution: Dist) -> tuple[Expr, Expr]:
    *_, low, high = distribution.args
    return low, high


# Checked arguments


def arguments(distribution: Dist) -> list[Any]:
    """Give the family's arguments, each of which is a fault wherever it is not valid."""
    family = distribution.family
    *given, _, _ = distribution.args
    args = []
    for arg, parameter, span in zip(given, family.parameters, distribution.spans, strict=True):
        what = f"{family.name}'s `{parameter.name}`"
        args.append(constrained(arg, parameter.constraint, what, span))
    if family.requires:

        def error() -> ModelError:
            return ModelError(f"{family.name} needs {family.requires.words}", distribution.span)

        args[0] = ir.check(args[0], family.requires.holds(*args), error)
    return args


def constrained(value: Any, constraint: Constraint, what: str, span: Span | None) -> Any:
    """Make a number or an array a fault wherever it breaks a constraint. `what` names it in the error."""
    if not isinstance(value, ir.Array):
        return map_branches(value, lambda branch: _constrained_number(branch, constraint, what, span))
    if constraint is SIMPLEX:
        return _constrained_simplex(value, what, span)

    def error() -> ModelError:
        hint = "check each of its entries"
        if constraint is COVARIANCE:
            hint += "; a kernel over close points needs a little on its diagonal, as in `+ 1e-6 * (i == j)`"
        return ModelError(f"{what} must be {constraint.words}", span, hint)

    (entry,) = value.args
    return ir.Array(value.binds, ir.check(entry, constraint.holds(value), error))


def _constrained_simplex(vector: ir.Array, what: str, span: Span | None) -> ir.Array:
    if vector.normalised:
        return vector

    def error(actual_sum: float) -> ModelError:
        if abs(actual_sum - 1) > SIMPLEX_TOLERANCE:
            hint = f"they are renormalised only when they are within {SIMPLEX_TOLERANCE} of it"
            return ModelError(f"{what} must sum to 1, but the sum is {actual_sum:.6g}", span, hint)
        return ModelError(f"{what} must be free of negative numbers", span, "check each of its entries")

    (entry,) = vector.args
    return ir.Array(vector.binds, ir.check(entry, SIMPLEX.holds(vector), error, total(vector)))


def _constrained_number(value: Expr, constraint: Constraint, what: str, span: Span | None) -> Expr:
    if isinstance(value, ir.Apply) and value.op in constraint.assured_by:
        return value

    def error(actual: float) -> ModelError:
        is_probability = "sigmoid" in constraint.assured_by and "exp" not in constraint.assured_by
        if actual in (math.pi, -math.pi):
            hint = "`pi` is the number 3.14159 unless you define it or give it as data"
        elif not is_probability:
            hint = "check it for every value of what it reads, and the order of the arguments"
        elif 2 <= actual <= 100:
            hint = f"for {actual:g}%, write {actual / 100:g}"
        else:
            hint = "for log odds `z`, write `sigmoid(z)`"
        return ModelError(f"{what} must be {constraint.words}, but it is {actual:g}", span, hint)

    return ir.check(value, constraint.holds(value), error, value)


# Densities


def log_density(distribution: Expr, x: Any) -> Expr:
    """The log density at `x` of a `Dist`, a sure value, or a `Select` between those."""

    has_density = any(map(is_continuous, branches(distribution)))

    def of_branch(branch: Expr) -> Expr:
        if isinstance(branch, Dist):
            return _log_density(branch, x)
        return log_mass(branch, x, beside_density=has_density)

    return map_branches(distribution, of_branch)


def is_continuous(branch: Expr) -> bool:
    """Tell whether one branch of a distribution has a density, as against probabilities or a sure value."""
    return isinstance(branch, Dist) and not branch.family.discrete


def log_mass(sure: Expr, x: Any, beside_density: bool) -> Expr:
    """The log probability that a sure value is `x`.

    A density would explain a value that missed it only by rounding, so beside one, such a value counts as a hit.
    """
    is_same = is_within_rounding if beside_density else ir.equal
    if not isinstance(x, ir.Array):
        return ir.log_indicator(is_same(x, sure))
    assert isinstance(sure, ir.Array)
    return ir.log_indicator(ir.reduce("and", x.domain, lambda k: is_same(x[k], sure[k])))


def _log_density(distribution: Dist, x: Any) -> Expr:
    family = distribution.family
    args = arguments(distribution)
    if family.event_rank:
        return family.log_density(x, *args)
    if distribution.outcomes is not None:
        return family.log_density(ir.position_of(distribution.outcomes, x), *args)

    inside = is_possible(distribution, args, x)
    if family is discrete.CATEGORICAL or family in ordinal.FAMILIES:
        # Its value is a subscript, which must be valid even where it is not used.
        x = select(inside, x, 0)
    density = family.log_density(x, *args)
    if distribution.truncated and family is not continuous.FLAT:
        density = density - log_normaliser(distribution)
    return select(inside, density, NEVER)


def is_possible(distribution: Dist, args: Sequence[Expr], x: Expr) -> Expr:
    """Whether a number is in the family's support, and within the bounds."""
    least, greatest = distribution.family.observable or distribution.family.support(*args)
    low, high = _bounds(distribution)
    tests = [x >= limit for limit in (least, low) if not ir.is_const(limit, NEVER.value)]
    tests += [x <= limit for limit in (greatest, high) if not ir.is_const(limit, INF.value)]
    if distribution.family.discrete:
        tests.append(is_whole(x))
    return apply("and", *tests)


# Probabilities of intervals


def log_normaliser(distribution: Dist) -> Expr:
    """The log of the probability that a truncated distribution keeps."""
    kept = _log_between(distribution, *_bounds(distribution))

    def error() -> ModelError:
        return ModelError("the variable's type leaves this distribution no probability", distribution.span)

    return ir.check(kept, kept > NEVER, error)


def log_probability(distribution: Expr, low: Expr, high: Expr, strict: bool = False) -> Expr:
    """log P(low <= X <= high) or, if strict, log P(low < X <= high)."""

    def is_inside(value: Expr) -> Expr:
        is_above_low = value > low if strict else value >= low
        return is_above_low & (value <= high)

    def by_summing(branch: Dist, outcomes: Domain) -> Expr:
        def term(k: Expr) -> Expr:
            value = ir.value_at(outcomes, k)
            return select(is_inside(value), _log_density(branch, value), NEVER)

        return ir.reduce("logaddexp", outcomes, term)

    def by_tails(branch: Dist) -> Expr:
        start = low
        if strict and branch.family.discrete:
            start = apply("floor", low) + 1
        lower_bound, upper_bound = _bounds(branch)
        kept = _log_between(branch, apply("max", start, lower_bound), apply("min", high, upper_bound))
        if branch.truncated:
            return kept - log_normaliser(branch)
        return kept

    def of_branch(branch: Expr) -> Expr:
        if not isinstance(branch, Dist):
            return ir.log_indicator(is_inside(branch))
        if branch.outcomes is not None:
            return by_summing(branch, branch.outcomes)
        return by_tails(branch)

    return map_branches(distribution, of_branch)


def _log_between(distribution: Dist, low: Expr, high: Expr) -> Expr:
    """log P(low <= X <= high) before truncation. It is a difference of the smaller tails, which hold the digits."""
    family = distribution.family
    if family.log_tails is None:
        raise Unsupported(f"{family.name} has no distribution function", distribution.span)
    args = arguments(distribution)
    if family.discrete:
        low = apply("ceil", low) - 1
        high = apply("floor", high)
    at_low = _log_tails(family, low, args)
    at_high = _log_tails(family, high, args)
    if ir.is_const(low, NEVER.value):
        return at_high.below
    if ir.is_const(high, INF.value):
        return at_low.above

    in_lower_tail = at_high.below < at_low.above
    larger = select(in_lower_tail, at_high.below, at_low.above)
    smaller = select(in_lower_tail, at_low.below, at_high.above)
    difference = log_difference(larger, smaller)
    if family.discrete:
        return difference
    tails_cancel = rarely((larger - smaller < 1e-5) & (low < high))
    return select(tails_cancel, _log_narrow(family, args, low, high, difference), difference)


def _log_narrow(family: Family, args: Sequence[Expr], low: Expr, high: Expr, otherwise: Expr) -> Expr:
    """The width times the density, if that is flat across an interval, as a Normal(0, 1e20)'s is from 0 to 1."""
    least, greatest = family.support(*args)
    low = apply("max", low, least)
    high = apply("min", high, greatest)
    first = family.log_density(low, *args)
    middle = family.log_density((low + high) / 2, *args)
    last = family.log_density(high, *args)
    is_flat = (absolute(first - middle) < 1e-4) & (absolute(last - middle) < 1e-4) & (low < high)
    by_simpsons_rule = middle + (first + last - 2 * middle) / 6
    return select(apply("holds", is_flat), log(high - low) + by_simpsons_rule, otherwise)


def _log_tails(family: Family, x: Expr, args: Sequence[Expr]) -> Tails:
    """The family's tails at any x, inside its support or not."""
    assert family.log_tails is not None
    least, greatest = family.support(*args)
    is_under = x < least if family.discrete else x <= least
    is_over = x >= greatest
    if not isinstance(x, ir.Const):  # outside, the formula's value is not used, and a fault is the quickest way through
        x = select(is_under | is_over, ir.FAULT, x)
    below, above = family.log_tails(x, *args)
    return Tails(
        below=select(is_under, NEVER, is_over, 0.0, below),
        above=select(is_under, 0.0, is_over, NEVER, above),
    )
