"""Forward-mode differentiation: the derivative of an expression in one name, as an expression that can be taken again.

The *tangent* of a subexpression is its derivative in that name. The chain rule builds tangents from the leaves up.
"""

from __future__ import annotations

from collections.abc import Sequence

from ppl.autodiff.derivatives import EXPRESSIONS, times
from ppl.autodiff.reductions import differentiable_form
from ppl.errors import Unsupported
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, apply
from ppl.ir.ops import OPS
from ppl.ir.traversal import memoised


def derivative(expr: Expr, name: str) -> Expr:
    """Differentiate in each cell. Every read of `name` must be of the same cell of it."""

    @memoised
    def tangent(part: Expr) -> Expr:
        if name not in part.names:
            return ir.ZERO
        match part:
            case ir.Read() if part.name == name:
                return ir.ONE
            case ir.Apply() if OPS[part.op].result in ("bool", "integer"):
                return ir.ZERO
            case ir.Apply():
                return _of_operation(part, [tangent(operand) for operand in part.args])
            case ir.Select():
                cases = [each for condition, value in part.cases for each in (condition, tangent(value))]
                return _choice(cases, tangent(part.default))
            case ir.Check():
                return tangent(part.args[0])
            case ir.Reduce(op="add", args=(guard, body)):
                return ir.Reduce("add", part.index, guard, tangent(body))
            case ir.Reduce():
                in_sums = differentiable_form(part)
                return ir.ZERO if in_sums is None else tangent(in_sums)
        raise Unsupported("this has no second derivative", part.span)

    return tangent(expr)


def _choice(cases: Sequence[Expr], default: Expr) -> Expr:
    if all(ir.is_const(value, 0) for value in (*cases[1::2], default)):
        return ir.ZERO
    return ir.select(*cases, default)


def _of_operation(part: ir.Apply, tangents: Sequence[Expr]) -> Expr:
    """Add up each operand's tangent times the partial derivative in it. A zero wins, even over an infinity."""
    if part.op in ("min", "max", "logaddexp") and len(part.args) > 2:  # their rules are for two operands
        rest = ir.Apply(part.op, part.args[1:])
        return _of_operation(ir.Apply(part.op, [part.args[0], rest]), [tangents[0], _of_operation(rest, tangents[1:])])
    terms = []
    for n, tangent in enumerate(tangents):
        if not ir.is_const(tangent, 0):
            terms.append(times(_partial(part, n), tangent))
    return apply("add", *terms)


def _partial(part: ir.Apply, n: int) -> Expr:
    operands = part.args
    if part.op == "add":
        return ir.ONE
    if part.op == "mul":
        return apply("mul", *operands[:n], *operands[n + 1 :])
    if part.op == "div" and n == 1:
        return -part / operands[1]
    rules = OPS[part.op].partials
    rule = rules[n] if rules else None
    return ir.ZERO if rule is None else ir.lift(rule(EXPRESSIONS, part, *operands))
