"""Keep the digits of a product that is next to 1, such as the chance that none of some rare causes fires.

In floating point, (1 - 1e-20) * (1 - 1e-30) is 1, and 1 less that is 0. So a product with such a factor is written by
its logarithm L, which is a sum of terms like log1p(-1e-20). It is then exp(L), and its complement is -expm1(L).

That is done only where the known numbers are small enough to be lost, and where no factor can be negative.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from ppl.distributions import formulas
from ppl.elaborate.context import Context
from ppl.errors import Error
from ppl.ir import expr as ir
from ppl.ir.branching import map_branches
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr
from ppl.ir.graph import Node
from ppl.ir.ops import OPS
from ppl.ir.placeholders import decide

#: Of a number below this, 1 less it keeps fewer than nine digits.
_SMALL = 1e-7
_MOST_NAMES = 4  # that are looked through, one within another


def one_minus(context: Context, value: Expr) -> Expr:
    """1 - value. A small literal is left unfolded, so that a logarithm can still see it."""
    if type(value) is ir.Const and type(value.value) is float and 0 < abs(value.value) < _SMALL:
        return ir.Apply("sub", [ir.ONE, value])
    log_value = _log_if_near_one(context, value)
    if log_value is None:
        return 1 - value
    return -formulas.expm1(log_value)


def as_probability(context: Context, value: Expr) -> Expr:
    """A distribution's argument, in a form whose complement keeps its digits."""
    if getattr(value, "op", None) in ("sub", "exp"):  # which the densities take apart by themselves
        return value
    log_value = _log_if_near_one(context, value)
    if log_value is None:
        return value
    return ir.Apply("exp", [log_value])  # which must not be folded to 1


def _log_if_near_one(context: Context, value: Expr) -> Expr | None:
    if value.depth > ir.SHALLOW:
        return None
    product = _Product(context)
    log_value = product.log(value, _MOST_NAMES)
    if not any(_bounds(context, gap).least < _SMALL for gap in product.gaps):
        return None
    if not all(_bounds(context, factor).low >= 0 for factor in product.factors):
        return None
    return log_value


def _built(context: Context, name: str) -> Node | None:
    """A name's node, unless that is in a recurrence which is still being read."""
    if name not in context.varying and name in context.symbols and context.symbols[name].build is not None:
        try:
            return context.node(name)
        except Error:  # which is raised again where the node is needed
            return None
    return context.nodes.get(name)


def _definition(context: Context, read: ir.Read) -> Expr | None:
    """What a read of a computed real number stands for."""
    node = _built(context, read.name)
    if node is None or node.role != "deterministic" or node.defined is not ir.TRUE or read.name in context.bindings:
        return None
    if read.name in node.parents or node.expr.depth > ir.SHALLOW:
        return None
    return node.definition(read)


class _Product:
    """Takes the logarithm of a product, factor by factor."""

    def __init__(self, context: Context) -> None:
        self._context = context
        #: The logarithm holds if none of these is negative.
        self.factors: list[Expr] = []
        #: About how far some of the factors are from 1: the s of each 1 - s or exp(s).
        self.gaps: list[Expr] = []

    def log(self, expr: Expr, names_left: int) -> Expr:
        def log(part: Expr) -> Expr:
            return self.log(part, names_left)

        match expr:
            case ir.Apply(op="mul"):
                return ir.apply("add", *map(log, expr.args))
            case ir.Reduce(op="mul", args=(guard, factor)):
                return ir.Reduce("add", expr.index, guard, log(factor))
            case ir.Apply(op="pow", args=(base, exponent)):
                return formulas.times(exponent, log(base))
            case ir.Apply(op="square", args=(base,)):
                return 2 * log(base)
            case ir.Select():
                return map_branches(expr, log)
            case ir.Apply(op="exp", args=(exponent,)):
                self.gaps.append(exponent)
                return exponent
            case ir.Apply(op="sub", args=(ir.Const(value=1), gap)):
                self.gaps.append(gap)
            case ir.Read() if names_left and (definition := _definition(self._context, expr)):
                return self.log(definition, names_left - 1)
        self.factors.append(expr)
        return formulas.log(expr)


# Interval arithmetic


class _Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    #: About the least size, other than 0, that its known numbers give it.
    least: float = 1.0

    def plus(self, other: _Bounds) -> _Bounds:
        return _Bounds(self.low + other.low, self.high + other.high, min(self.least, other.least))

    def times(self, other: _Bounds) -> _Bounds:
        pairs = itertools.product((self.low, self.high), (other.low, other.high))
        corners = [a * b if a and b else 0.0 for a, b in pairs]
        return _Bounds(min(corners), max(corners), self.least * other.least)

    def negated(self) -> _Bounds:
        return _Bounds(-self.high, -self.low, self.least)


_UNIT = _Bounds(0, 1)


def _bounds(context: Context, expr: Expr, names_left: int = _MOST_NAMES) -> _Bounds:
    def of(part: Expr) -> _Bounds:
        return _bounds(context, part, names_left)

    match expr:
        case ir.Const():
            return _of_number(expr.value)
        case ir.Lookup():
            return decide(_of_array, expr.array)
        case ir.Read():
            return _of_name(context, expr.name, names_left)
        case ir.Dist() if not expr.family.event_rank:
            least, greatest = expr.family.support(*expr.args[:-2])
            return _Bounds(of(least).low, of(greatest).high)
        case ir.Select():
            lows, highs, leasts = zip(*map(of, expr.values), strict=True)
            return _Bounds(min(lows), max(highs), min(leasts))
        case ir.Apply() | ir.Reduce() if OPS[expr.op].result == "bool" or expr.op in ("sigmoid", "normal_cdf"):
            return _UNIT
        case ir.Apply(op="add"):
            return functools.reduce(_Bounds.plus, map(of, expr.args))
        case ir.Apply(op="mul"):
            return functools.reduce(_Bounds.times, map(of, expr.args))
        case ir.Apply(op="sub", args=(first, second)):
            return of(first).plus(of(second).negated())
        case ir.Apply(op="neg", args=(value,)):
            return of(value).negated()
        case ir.Apply(op="div", args=(dividend, ir.Const(value=divisor))) if type(divisor) in (int, float) and divisor:
            return of(dividend).times(_of_number(1 / divisor))
        case ir.Apply(op="exp", args=(exponent,)):
            return _UNIT if of(exponent).high <= 0 else _Bounds(0, math.inf)
        case ir.Reduce(op="add", args=(_, term)):
            return _Bounds(0, math.inf).times(of(term))
    return _Bounds()


def _of_number(number: float) -> _Bounds:
    if not isinstance(number, int | float):  # the length of a plate, which is left open
        return _Bounds(0, math.inf)
    if math.isnan(number):
        return _Bounds(0, 0)
    return _Bounds(number, number, abs(number) or 1.0)


def _of_name(context: Context, name: str, names_left: int) -> _Bounds:
    node = _built(context, name)
    if node is None:
        return _Bounds()
    if _has_data(context, node):
        return decide(_of_array, context.constants[name])
    if node.domain is not None:
        return decide(_of_labels, node.domain)
    if node.type == "unit":
        return _UNIT
    if node.body is None or not names_left or node.body.depth > ir.SHALLOW:
        return _Bounds()
    return _bounds(context, node.body, names_left - 1)


def _has_data(context: Context, node: Node) -> bool:
    """Whether a node's values are known, and rest on no parameter that a fit could move. They are computed if so."""
    outline = context.outline
    if node.name in context.varying or node.role == "param":
        return False
    if node.role == "deterministic" and node.name not in outline.descendants(outline.params):
        with contextlib.suppress(Error):  # which is raised again where the values are needed
            context.compute_constants([node.name])
            return True
    return node.role == "input" and node.name in context.constants


def _of_labels(domain: Domain) -> _Bounds:
    return _Bounds(float(domain.values.min(initial=0)), float(domain.values.max(initial=0)))


def _of_array(array: np.ndarray) -> _Bounds:
    """They are coarse, so that most new data has the same, and the work on the old data can be used again."""
    values = np.asarray(array, dtype=float)
    low = -math.inf if np.any(values < 0) else 0.0
    high = math.inf if np.any(values > 1) else 1.0
    smallest = np.abs(values).min(initial=1.0, where=(values < 0) | (values > 0))
    least = min(step for step in (1.0, 1e-4, 1e-8) if smallest <= step)
    return _Bounds(low, high, least)
