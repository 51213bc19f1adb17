"""The von Mises distribution, over angles in radians.

Its density is periodic, so data may count angles from 0 or from -π. But draws and tails need one number for each
angle. They use one *turn*, which runs from -π to π unless a variable's type or data chooses another.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

from ppl.distributions.constraints import NON_NEGATIVE, REAL
from ppl.distributions.draws import clipped
from ppl.distributions.family import Family, Parameter
from ppl.distributions.formulas import absolute, log, sqrt
from ppl.distributions.quadrature import NEGLIGIBLE_FALL, log_integral
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.distributions.tails import Tails
from ppl.ir import expr as ir
from ppl.ir.expr import Const, Expr, Noise, apply, select

TURN = 2 * math.pi
WIDEST_ANGLE = 6.3  # a turn, rounded up as data may be; an angle beyond it is probably in degrees
WINDING_SD = 7


def wrapped(angle: Expr, start: Expr | float) -> Expr:
    """The same angle, within the turn that begins at `start`."""
    return angle - TURN * apply("floor", (angle - start) / TURN)


def wound(number: Expr, start: Expr) -> tuple[Expr, Expr]:
    """Wind the line round the circle, so that a sampler meets no end. Give the angle, and a log weight for the number.

    The weight is the density of a normal so wide that its sum over the numbers of any one angle is 1 / (2π), to ten
    digits. So the line has a proper density, and the angle keeps its own.
    """
    log_weight = math.log(TURN / WINDING_SD) - LOG_ROOT_2PI - (number / WINDING_SD) ** 2 / 2
    return wrapped(number, start), log_weight


def _haversine(angle: Expr) -> Expr:
    """(1 - cos(angle)) / 2, which keeps its digits next to 0."""
    return apply("sin", angle / 2) ** 2


def _centred_von_mises(angle: Expr, concentration: Expr) -> Expr:
    """The log of exp(concentration cos(angle)) / (2π I₀(concentration)), with exp(concentration) cancelled."""
    log_constant = -log(TURN * apply("i0e", concentration))
    return log_constant - 2 * concentration * _haversine(angle)


def _log_slope(near: Expr, far: Expr, concentration: Expr) -> Expr:
    """The log probability between two distances from the mean, along which the density only falls."""
    last_haversine = apply("min", _haversine(near) + NEGLIGIBLE_FALL / 2 / concentration, 1)
    last = 2 * apply("atan2", sqrt(last_haversine), sqrt(1 - last_haversine))
    reach = apply("held", apply("max", last - near, 1e-15 * near))
    length = select(last_haversine < 1, apply("min", far - near, reach), far - near)
    return log_integral(lambda angle: _centred_von_mises(angle, concentration), near, length)


def _log_arc(start: Expr, length: Expr, concentration: Expr) -> Expr:
    """The log probability of an arc whose start is measured from the mean.

    It lies within the two turns from -π, whose four halves each rise to a peak or fall from one.
    """
    first = wrapped(start, -math.pi)
    half = ir.counter(4)
    half_start = (half - 1) * math.pi
    peak = select(half < 2, 0.0, TURN)
    ends = [absolute(clipped(end, half_start, half_start + math.pi) - peak) for end in (first, first + length)]
    in_half = _log_slope(apply("min", *ends), apply("max", *ends), concentration)
    return apply("min", ir.Reduce("logaddexp", half, ir.TRUE, in_half), 0)


@lru_cache(maxsize=64)
def von_mises_from(start: float) -> Family:
    """The family over the turn that begins at `start`."""
    end = start + TURN

    def tails(x: Expr, mean: Expr, concentration: Expr) -> Tails:
        below = _log_arc(start - mean, x - start, concentration)
        above = _log_arc(x - mean, end - x, concentration)
        return Tails(below, above)

    def draw(mean: Expr, concentration: Expr) -> Expr:
        return clipped(wrapped(mean + Noise("vonmises", 0.0, concentration), start), start, end)

    return Family(
        "VonMises",
        (Parameter("mean", REAL), Parameter("concentration", NON_NEGATIVE)),
        lambda x, mean, concentration: _centred_von_mises(x - mean, concentration),
        draw=draw,
        support=lambda mean, concentration: (Const(start), Const(end)),
        log_tails=tails,
        circular=True,
    )


@lru_cache(maxsize=64)
def untyped_von_mises(start: float) -> Family:
    """The same for a variable with no type, whose data may lie outside that turn."""
    return replace(von_mises_from(start), observable=(Const(-WIDEST_ANGLE), Const(WIDEST_ANGLE)))


VON_MISES = untyped_von_mises(-math.pi)
FAMILIES = (VON_MISES,)


def von_mises_within(low: float, high: float) -> Family:
    """The family for a variable whose type has these bounds, so that they cut an arc out of the circle."""
    if low <= -math.pi and high >= math.pi:
        return von_mises_from(-math.pi)
    if high - low < TURN:
        return von_mises_from((low + high) / 2 - math.pi)
    return von_mises_from(low if math.isfinite(low) else -math.pi)
