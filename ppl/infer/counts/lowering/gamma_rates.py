"""Integrate out a Gamma rate that only Poisson counts read, whether those are observed or not.

Given the counts so far, with the total s over the exposure e, a Gamma(a, b) rate is Gamma(a + s, b + e). So the next
count, with the exposure c, is negative binomial with the mean c (a + s) / (b + e) and the dispersion a + s.
"""

from __future__ import annotations

from dataclasses import dataclass

from ppl.distributions.continuous import EXPONENTIAL, GAMMA
from ppl.distributions.densities import dist
from ppl.distributions.discrete import NEGATIVE_BINOMIAL, POISSON
from ppl.ir import expr as ir
from ppl.ir.expr import Expr

#: The families that such a rate may have.
PRIORS = (GAMMA, EXPONENTIAL)


@dataclass(eq=False)
class GammaRate:
    """The distribution of one rate, given the counts that have been met so far."""

    #: a + s, which may read a cell that holds the total.
    shape: Expr
    #: b + e.
    rate: float

    @staticmethod
    def of(prior: Expr) -> GammaRate | None:
        """The rate that has some prior, if that is a Gamma with known and valid arguments."""
        if not isinstance(prior, ir.Dist) or prior.family not in PRIORS or prior.truncated:
            return None
        numbers = [arg.value for arg in prior.args[:-2] if isinstance(arg, ir.Const) and 0 < arg.value < ir.INF.value]
        if len(numbers) < len(prior.family.parameters):
            return None
        shape = numbers[0] if prior.family is GAMMA else 1.0
        return GammaRate(ir.Const(shape), numbers[-1])

    def predictive(self, exposure: float) -> ir.Dist:
        return dist(NEGATIVE_BINOMIAL, [self.shape * (exposure / self.rate), self.shape])

    def posterior(self, multiple: float) -> Expr:
        """The distribution of a multiple of the rate."""
        return dist(GAMMA, [self.shape, ir.Const(self.rate / multiple)]) if multiple else ir.ZERO


def poisson_of_multiple(distribution: Expr) -> tuple[str, float] | None:
    """The name and the exposure, if a distribution is a Poisson whose rate is a known multiple of a name."""
    if not isinstance(distribution, ir.Dist) or distribution.family is not POISSON or distribution.truncated:
        return None
    return as_multiple(distribution.args[0])


def as_multiple(expr: Expr) -> tuple[str, float] | None:
    """The name and the factor, if an expression is a name times a number that is not negative."""
    match expr:
        case ir.Read(name=name):
            return name, 1.0
        case ir.Apply(op="mul", args=(ir.Read(name=name), ir.Const(value=exposure))) if exposure >= 0:
            return name, exposure
        case ir.Apply(op="div", args=(ir.Read(name=name), ir.Const(value=divisor))) if divisor > 0:
            return name, 1 / divisor
    return None
