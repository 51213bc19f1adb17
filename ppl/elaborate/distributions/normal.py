"""Recognise a normal distribution in a def's density, so that its model keeps the closed forms of a Gaussian one."""

from __future__ import annotations

from typing import NamedTuple

from ppl.distributions.formulas import log, sqrt
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.ir.degree import as_quadratic
from ppl.ir.expr import Expr
from ppl.ir.traversal import replace_reads


class Bell(NamedTuple):
    """A density that is a normal one, times a number that does not depend on the drawn value."""

    mean: Expr
    sd: Expr
    #: The log of that number, which is the density's integral.
    log_mass: Expr


def as_bell(log_density: Expr, value: str) -> Bell | None:
    """Complete the square in a log density over the whole real line, if it is a quadratic in the name `value`."""
    quadratic = as_quadratic(log_density, value)
    if quadratic is None:
        return None
    precision = -2 * quadratic.square
    mean = quadratic.linear / precision
    sd = 1 / sqrt(precision)
    log_peak = replace_reads(log_density, {value}, lambda _: mean)
    return Bell(mean, sd, log_peak + log(sd) + LOG_ROOT_2PI)
