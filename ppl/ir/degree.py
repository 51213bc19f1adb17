"""The degree of an expression as a polynomial, which tells whether a log density is a Gaussian's, and which one."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from ppl.ir import expr as ir
from ppl.ir.expr import Expr


def degree(expr: Expr, names: Collection[str]) -> float:
    """The degree in the cells of some names, going by the text. It is infinite if that is not a polynomial's."""
    degrees: dict[Expr, float] = {}
    for part in ir.leaves_first(expr, lambda part: not part.names.isdisjoint(names)):
        of_args = [degrees.get(arg, 0) for arg in part.args]
        degrees[part] = _combined(part, of_args)
    return degrees.get(expr, 0)


def _combined(part: Expr, degrees: Sequence[float]) -> float:
    """The degree of a part that reads one of the names, from the degrees of its arguments."""
    match part:
        case ir.Read() if not any(degrees):
            return 1
        case ir.Select():
            of_conditions = degrees[:-1:2]
            return math.inf if any(of_conditions) else max(degrees)
        case ir.Reduce(op="add"):
            of_guard, of_body = degrees
            return math.inf if of_guard else of_body
        case ir.Apply(op="div"):
            of_numerator, of_denominator = degrees
            return math.inf if of_denominator else of_numerator
        case ir.Check():
            return degrees[0]
        case ir.Apply(op="add" | "sub" | "neg" | "after"):
            return max(degrees)
        case ir.Apply(op="mul"):
            return sum(degrees)
        case ir.Apply(op="square"):
            return 2 * degrees[0]
        case ir.Apply(op="pow", args=(_, ir.Const(value=power))) if power in (1, 2):
            return power * degrees[0]
    return math.inf


class Quadratic(NamedTuple):
    """The coefficients of constant + linear x + square x²."""

    constant: Expr
    linear: Expr = ir.ZERO
    square: Expr = ir.ZERO


def as_quadratic(expr: Expr, name: str) -> Quadratic | None:
    """The coefficients of an expression in a name that has one cell, or None if its degree is not 2."""
    if degree(expr, {name}) != 2:
        return None
    done: dict[Expr, Quadratic] = {}
    for part in ir.leaves_first(expr, lambda part: name in part.names):
        done[part] = _coefficients(part, [done.get(arg) or Quadratic(arg) for arg in part.args])
    return done[expr]


def _coefficients(part: Expr, args: Sequence[Quadratic]) -> Quadratic:
    """Those of a part that reads the name, from those of its arguments."""
    match part:
        case ir.Read():
            return Quadratic(ir.ZERO, ir.ONE)
        case ir.Apply(op="mul"):
            return reduce(_product, args)
        case ir.Apply(op="square"):
            return _product(args[0], args[0])
        case ir.Apply(op="pow"):  # to the power 1, since a square has its own operation
            return args[0]
        case ir.Check():
            return args[0]
        case ir.Apply(op="after"):
            return args[-1]

    # The other operations are linear in their operands, so they act on each coefficient by itself.
    def coefficient(power: int) -> Expr:
        operands = _operands(part)
        if all(ir.is_const(args[place][power], 0) for place in operands):
            return ir.ZERO
        return part.with_args([arg[power] if place in operands else arg.constant for place, arg in enumerate(args)])

    return Quadratic(*map(coefficient, range(3)))


def _operands(part: Expr) -> Sequence[int]:
    """The places of the arguments in which a part is linear. A condition and a denominator are not among them."""
    count = len(part.args)
    match part:
        case ir.Select():
            return [*range(1, count, 2), count - 1]
        case ir.Reduce():
            return [1]
        case ir.Apply(op="div"):
            return [0]
    return range(count)


def _product(first: Quadratic, second: Quadratic) -> Quadratic:
    """A term with a zero in it is left out, so that no coefficient reads what it does not depend on."""

    def coefficient(power: int) -> Expr:
        pairs = [(first[n], second[power - n]) for n in range(power + 1)]
        return ir.apply("add", *[a * b for a, b in pairs if not ir.is_const(a, 0) and not ir.is_const(b, 0)])

    return Quadratic(*map(coefficient, range(3)))
