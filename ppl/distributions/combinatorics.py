"""The language's `lbeta` and `lchoose`.

Each is a sum of three log gammas, of which the two largest nearly cancel. Those two are taken together, as the log of a
rising factorial.
"""

from __future__ import annotations

from ppl.distributions.formulas import lgamma
from ppl.distributions.saddle import log_rising
from ppl.ir.expr import NEVER, Expr, apply, select


def log_beta(a: Expr, b: Expr) -> Expr:
    """The log of B(a, b) = Γ(a) Γ(b) / Γ(a + b)."""
    small = apply("min", a, b)
    large = apply("max", a, b)
    return lgamma(small) - log_rising(large, small)


def log_choose(n: Expr, k: Expr) -> Expr:
    """The log of n! / (k! (n - k)!), where neither need be whole. There is no way to choose -1 things, or n + 1."""
    few = apply("min", k, n - k)
    many = apply("max", k, n - k)
    log_ways = log_rising(many + 1, few) - lgamma(few + 1)
    return select(few > -1, log_ways, NEVER)
