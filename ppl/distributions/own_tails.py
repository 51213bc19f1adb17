"""The tails of a distribution of which only the density is known, as expressions that can be differentiated.

The density integrates to 1, so one tail is computed and the other is its complement. A tail that cannot be computed
accurately is a fault.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ppl.distributions.family import Support
from ppl.distributions.formulas import absolute, exp, log, log_complement_exp, rarely
from ppl.distributions.tails import Tails
from ppl.errors import Error
from ppl.ir import expr as ir
from ppl.ir.expr import NEVER, Expr, apply, select

LogDensity = Callable[[Expr], Expr]
#: Makes the error for the point at which the tails were wanted.
Refusal = Callable[[float], Error]

#: The distances at which a tail is first looked at, to find its scale.
_LOG_DISTANCES = np.log(10.0) * np.arange(-30.0, 31.0)
#: The double exponential rule (Takahasi and Mori, 1974): the trapezoid rule in t, at the distances exp(2 sinh t).
_STEP = 0.1
_NODES = _STEP * np.arange(-38, 39)
#: By how much the rule may differ from that with every other node. Its own error is about the square of this.
_TOLERANCE = 0.01
_LOG_NEAR_PEAK = math.log(0.005)

_MOST_TERMS = 1000
_TERMS_OF_A_FAR_TAIL = 64
_LEAST_COMPLEMENT = 1e-9


def tails_by_quadrature(log_density: LogDensity, support: Support, x: Expr, refusal: Refusal) -> Tails:
    """Integrate from x away from the peak. There the density only falls, so the nodes cannot miss anything."""
    least, greatest = support
    rough_below = _log_rough_mass(_along(log_density, x, ir.Const(-1), x - least))
    rough_above = _log_rough_mass(_along(log_density, x, ir.ONE, greatest - x))
    at_x = log_density(x)
    # Far out, the side away from the peak has the lesser mass. Near the peak, only the slope tells which it is.
    lesser = apply("min", rough_below, rough_above)
    nudge = apply("held", exp(lesser - at_x) / 1000)
    falls = apply("holds", log_density(x + nudge) < log_density(x - nudge))
    goes_up = apply("holds", select(lesser > _LOG_NEAR_PEAK, falls, rough_above < rough_below))
    integrand = _along(log_density, x, select(goes_up, 1, -1), select(goes_up, greatest - x, x - least))
    rough = select(goes_up, rough_above, rough_below)
    log_width = apply("held", rough - at_x + 1)  # a mass is a height times a width

    def relative_mass(every: int) -> Expr:
        nodes = _NODES[::every]
        k = ir.counter(len(nodes))
        log_distance = log_width + ir.lookup(2 * np.sinh(nodes), k)
        weight = ir.lookup(2 * np.cosh(nodes) * _STEP * every, k)
        return ir.Reduce("add", k, ir.TRUE, weight * exp(integrand(log_distance) - rough))

    mass = relative_mass(1)
    is_accurate = absolute(relative_mass(2) - mass) < _TOLERANCE * mass
    checked = ir.check(rough + log(mass), is_accurate, refusal, x)
    tail = apply("after", at_x, select(rough > NEVER, apply("min", checked, 0.0), NEVER))
    rest = log_complement_exp(tail)
    return Tails(below=select(goes_up, rest, tail), above=select(goes_up, tail, rest))


def _along(log_density: LogDensity, x: Expr, direction: Expr, room: Expr) -> LogDensity:
    """The density of the log of a distance from x. All distances are squeezed into the room that the support has."""

    def integrand(log_distance: Expr) -> Expr:
        distance = exp(log_distance)
        shrinkage = 1 / (1 + distance / room)
        density = log_density(x + direction * distance * shrinkage)
        is_finite = apply("holds", absolute(density) < ir.INF)
        return select(is_finite, density + log_distance + 2 * log(shrinkage), NEVER)

    return integrand


def _log_rough_mass(integrand: LogDensity) -> Expr:
    """The integrand's peak, which is its integral to within a small factor. It counts as a constant."""
    k = ir.counter(len(_LOG_DISTANCES))
    return ir.Reduce("max", k, ir.TRUE, ir.Apply("held", [integrand(ir.lookup(_LOG_DISTANCES, k))]))


def tails_by_summing(log_density: LogDensity, support: Support, x: Expr, refusal: Refusal) -> Tails:
    """Add the probabilities of a count up to x. An upper tail that is too small for a complement is added too."""
    least, greatest = support
    reach = x - least
    terms = _MOST_TERMS
    if isinstance(reach, ir.Const) and reach.value < math.inf:
        terms = 1 + int(max(reach.value, 0))
    below = _log_sum(log_density, least, x, terms)
    below = ir.check(apply("min", below, 0.0), reach < terms, refusal, x)
    far_tail = _log_sum(log_density, x + 1, greatest, _TERMS_OF_A_FAR_TAIL)
    return Tails(below, select(rarely(below > -_LEAST_COMPLEMENT), far_tail, log_complement_exp(below)))


def _log_sum(log_density: LogDensity, first: Expr, last: Expr, most_terms: int) -> Expr:
    k = ir.counter(most_terms)
    return ir.Reduce("logaddexp", k, first + k <= last, log_density(apply("min", first + k, last)))
