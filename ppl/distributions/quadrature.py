"""Gauss-Legendre quadrature as an expression, for the tails that have no closed form."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from ppl.distributions.formulas import log
from ppl.ir import expr as ir
from ppl.ir.expr import Expr

#: An integral is cut off where its integrand has fallen by this much in its logarithm. The rest is lost in rounding.
NEGLIGIBLE_FALL = 40
_NODES = 32  # enough for twelve digits of an exponential or a bell that falls twice as far


@cache
def _rule() -> tuple[np.ndarray, np.ndarray]:
    """The nodes on the interval from 0 to 1, and the logs of their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, np.log(weights / 2)


def log_integral(log_integrand: Callable[[Expr], Expr], start: Expr, length: Expr) -> Expr:
    """The log of the integral of a smooth function, over an interval in which it falls no more than twice that far."""
    nodes, log_weights = _rule()
    k = ir.counter(_NODES)
    term = ir.lookup(log_weights, k) + log_integrand(start + length * ir.lookup(nodes, k))
    return ir.Reduce("logaddexp", k, ir.TRUE, term) + log(length)
