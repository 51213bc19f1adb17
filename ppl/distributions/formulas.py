"""The functions that densities are written in.

A probability such as sigmoid(40) rounds to 1, and the log of its complement is then -inf instead of -40. So `log`,
`complement` and `log_complement` look at how their argument is written, and simplify by algebra before anything rounds.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ppl.ir import expr as ir
from ppl.ir.branching import map_branches
from ppl.ir.expr import Expr, apply

absolute = partial(apply, "abs")
exp = partial(apply, "exp")
expm1 = partial(apply, "expm1")
lgamma = partial(apply, "lgamma")
log1p = partial(apply, "log1p")
sigmoid = partial(apply, "sigmoid")
softplus = partial(apply, "softplus")
sqrt = partial(apply, "sqrt")


def rarely(condition: Expr) -> Expr:
    """Mark the condition of a careful formula for extreme arguments. Native code pays for it only where it holds."""
    return apply("rarely", condition)


def as_link(x: Expr) -> Expr:
    """Write 1 / (1 + exp(-z)) as sigmoid(z), and leave anything else as it is."""
    match x:
        case ir.Apply(op="div", args=(ir.Const(value=1), divisor)):
            exponent = _log_of_excess(divisor)
            if exponent is not None:
                return sigmoid(-exponent)
    return x


def _log_of_excess(x: Expr) -> Expr | None:
    """The z of an expression that is written as 1 + exp(z)."""
    match x:
        case ir.Apply(op="add", args=(ir.Apply(op="exp", args=(z,)), ir.Const(value=1))):
            return z
    return None


def _under_check(check: ir.Check, function: Callable[[Expr], Expr]) -> Expr:
    """Apply a function to a checked value, and keep the check."""
    value, *condition_and_shown = check.args
    return check.with_args([function(value), *condition_and_shown])


def log(x: Expr) -> Expr:
    """The logarithm, which undoes `exp`, `sigmoid` and `1 - p` by algebra since they round to 0 or 1."""

    def of_branch(value: Expr) -> Expr:
        match as_link(value):
            case ir.Apply(op="exp", args=(z,)):
                return z
            case ir.Apply(op="sigmoid", args=(z,)):
                return -softplus(-z)
            case ir.Apply(op="normal_cdf", args=(z,)):
                return apply("log_normal_cdf", z)
            case ir.Apply(op="sub", args=(ir.Const(value=1), p)):
                return log_complement(p)
            case ir.Check() as check:
                return _under_check(check, log)
        exponent = _log_of_excess(value)
        if exponent is not None:
            return softplus(exponent)
        return apply("log", value)

    return map_branches(x, of_branch)


def complement(p: Expr) -> Expr:
    """1 - p, by algebra where that keeps the digits of a p next to 1."""

    def of_branch(value: Expr) -> Expr:
        match as_link(value):
            case ir.Apply(op="sigmoid" | "normal_cdf" as link, args=(z,)):
                return apply(link, -z)
            case ir.Apply(op="sub", args=(ir.Const(value=1), q)):
                return q
            case ir.Apply(op="neg", args=(ir.Apply(op="expm1", args=(z,)),)):
                return exp(z)
            case ir.Check() as check:
                return _under_check(check, complement)
        return 1 - value

    return map_branches(p, of_branch)


def log_complement(p: Expr) -> Expr:
    """log(1 - p)"""

    def of_branch(value: Expr) -> Expr:
        match as_link(value):
            case ir.Apply(op="sigmoid" | "normal_cdf") | ir.Apply(op="sub", args=(ir.Const(value=1), _)):
                return log(complement(value))
            case ir.Apply(op="exp", args=(z,)):
                return log_complement_exp(z)
            case ir.Apply(op="neg", args=(ir.Apply(op="expm1", args=(z,)),)):
                return z
            case ir.Check() as check:
                return _under_check(check, log_complement)
        return log1p(-value)

    return map_branches(p, of_branch)


def log_complement_exp(x: Expr) -> Expr:
    """log(1 - exp(x)). One form is accurate next to 0 and the other far below it, and they meet at -log(2)."""
    return ir.select(x > -0.693, apply("log", -expm1(x)), log1p(-exp(x)))


def log_difference(larger: Expr, smaller: Expr) -> Expr:
    """log(exp(larger) - exp(smaller))"""
    return ir.select(larger <= smaller, ir.NEVER, larger + log_complement_exp(smaller - larger))


def times(count: Expr, log_value: Expr) -> Expr:
    """count * log_value, where 0 * log(0) is 0. At a count of 0, its derivative in the count is still `log_value`."""
    if not isinstance(count, ir.Const):
        return apply("times", count, log_value)
    if count.value == 0:
        return ir.Const(0.0)
    return count * log_value


def is_whole(x: Expr) -> Expr:
    return ir.equal(x, apply("floor", x))


# Vectors and matrices


def total(vector: ir.Array, term: Callable[[ir.Index], Expr] | None = None) -> Expr:
    """The sum along a vector, of its elements or of some other term."""
    if term is None:
        return ir.reduce("add", vector.domain, lambda k: vector[k])
    return ir.reduce("add", vector.domain, term)


def every(array: ir.Array, holds: Callable[..., Expr]) -> Expr:
    """Whether a condition holds at each position of an array."""
    indexes = [ir.Index("_", index.domain) for index in array.binds]
    condition = holds(*indexes)
    for index in indexes:
        condition = ir.Reduce("and", index, ir.TRUE, condition)
    return condition


def cholesky(matrix: ir.Array) -> ir.Array:
    """The lower triangular L with L Lᵀ = matrix. It is all faults if there is none."""
    return ir.array([matrix.domain] * 2, lambda i, j: ir.Call("cholesky", [matrix, i, j]))
