"""The families whose formulas rest on more than their arguments' values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ppl.distributions.circular import VON_MISES, untyped_von_mises, von_mises_within
from ppl.distributions.family import Family
from ppl.distributions.predictive import BETA_BINOMIAL, beta_binomial
from ppl.elaborate.context import Context
from ppl.elaborate.distributions.angles import start_of_turn
from ppl.elaborate.distributions.outcomes import Outcome
from ppl.elaborate.domains.cell_types import CellType
from ppl.errors import Unsupported
from ppl.ir.expr import Expr

_LONGEST_SUM = 100_000  # of terms in a tail
#: An exact marginal is made of the moments and the tails. With neither, it is estimated from draws.
_WITHOUT_TAILS = replace(BETA_BINOMIAL, moments=None)


def variant_for(context: Context, family: Family, args: Sequence[Expr], outcome: Outcome) -> Family:
    """The form of a family that suits one line. For most families there is only one."""
    if family is BETA_BINOMIAL:
        return _with_enough_terms(context, trials=args[0])
    if family is VON_MISES and outcome.type.is_bounded:
        return _over_turn_of(context, outcome.type)
    if family is VON_MISES:
        return untyped_von_mises(start_of_turn(context, outcome.name))
    return family


def _with_enough_terms(context: Context, trials: Expr) -> Family:
    """A beta-binomial's tails are sums, as long as its greatest number of trials."""
    possible = context.possible_values(trials)
    if possible is None:
        return _WITHOUT_TAILS
    most = possible.values.max(initial=0)
    if not most <= _LONGEST_SUM:
        return _WITHOUT_TAILS
    return beta_binomial(int(most))


def _over_turn_of(context: Context, type: CellType) -> Family:
    """A type such as `real(0, 2 * pi)` says which numbers stand for the angles."""
    bounds = type.bounds()
    if any(bound.free or not context.is_constant(bound) for bound in bounds):
        hint = "give it bounds such as `real(0, 2 * pi)`"
        raise Unsupported("the bounds of an angle must be the same in every cell, and not random", type.span, hint)
    low, high = (float(context.evaluate(bound, (), type.span)) for bound in bounds)
    return von_mises_within(low, high)
