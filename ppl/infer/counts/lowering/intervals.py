"""Interval arithmetic: a range that holds every value of an expression, given ranges for its placeholders.

A range may be wider than it need be, but is never too narrow. An operation with no rule gives the whole line.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.counts.lowering.formulas import Form
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr
from ppl.ir.ops import OPS


class Interval(NamedTuple):
    """The ends are numbers or arrays, and may be infinite."""

    low: Any
    high: Any

    @property
    def magnitude(self) -> Any:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    def nearest(self, value: Any) -> Any:
        return np.minimum(np.maximum(value, self.low), self.high)


EVERYTHING = Interval(-np.inf, np.inf)


class Box:
    """A range for each cell of a form. Calling it gives the range of an expression."""

    def __init__(self, form: Form, cells: Sequence[Interval], numbers: Sequence[Any]) -> None:
        self._arrays = form.arrays
        self._cells: dict[Expr, Interval] = dict(zip(form.cells, cells, strict=True))
        self._ranges = dict(self._cells)
        #: One point of the box. An expression that does not vary has its value here.
        self.point: Scope = form.scope([cell.nearest(0.0) for cell in cells], numbers)

    def is_point(self, expr: Expr) -> Any:
        """Where all the cells that an expression reads have one value."""
        reads = [cell.low == cell.high for index, cell in self._cells.items() if index in expr.free]
        return reduce(np.logical_and, reads, np.True_)

    def __call__(self, expr: Expr) -> Interval:
        if expr not in self._ranges:
            with np.errstate(all="ignore"):
                low, high = self._range(expr)
            self._ranges[expr] = Interval(np.fmax(low, -np.inf), np.fmin(high, np.inf))  # NaN says nothing
        return self._ranges[expr]

    def _range(self, expr: Expr) -> Interval:
        is_point = self.is_point(expr)
        if np.all(is_point):
            value = self.point.evaluate(expr) * 1.0
            return Interval(value, value)
        rule = _RULES.get(expr.op) if isinstance(expr, ir.Apply) else None
        if rule is not None:
            return rule(*map(self, expr.args))
        match expr:
            case ir.Select():
                return self._of_select(expr)
            case ir.Check():
                return self(expr.args[0])
            case ir.Within():
                return Interval(*map(Interval(0, expr.domain.size - 1).nearest, self(expr.args[0])))

        low, high = self._at_widest(expr)
        value = self.point.evaluate(expr)
        return Interval(np.where(is_point, value, low), np.where(is_point, value, high))

    def _at_widest(self, expr: Expr) -> Interval:
        """A range that holds whatever the arguments are."""
        match expr:
            case ir.Lookup():
                return _extremes(expr.array)
            case ir.Read():
                return _extremes(self._arrays[expr.name])
            case ir.Find():
                return Interval(-1, expr.domain.size - 1)
            case ir.Apply(op="sin" | "cos"):
                return Interval(-1.0, 1.0)
            case ir.Apply(op="mod"):
                divisor = self(expr.args[1])
                return Interval(np.minimum(divisor.low, 0), np.maximum(divisor.high, 0))
            case ir.Apply() | ir.Reduce() if OPS[expr.op].result == "bool":
                return Interval(0.0, 1.0)
        return EVERYTHING

    def over_branches(self, expr: Expr, of_branch: Callable[[Expr], Interval]) -> Interval:
        """The hull of the ranges of those branches of a tree of `Select`s that may be taken."""
        if not isinstance(expr, ir.Select):
            return of_branch(expr)
        low: Any = np.inf
        high: Any = -np.inf
        may_reach = np.True_
        for condition, value in (*expr.cases, (ir.TRUE, expr.default)):
            truth = self(condition)
            may_take = may_reach & (truth.high > 0)
            if np.any(may_take):
                branch = self.over_branches(value, of_branch)
                low = np.where(may_take, np.minimum(low, branch.low), low)
                high = np.where(may_take, np.maximum(high, branch.high), high)
            may_reach = may_reach & (truth.low <= 0)
        return Interval(low, high)

    def _of_select(self, expr: ir.Select) -> Interval:
        return self.over_branches(expr, self)


def _extremes(array: np.ndarray) -> Interval:
    return Interval(np.fmin.reduce(array, axis=None) * 1.0, np.fmax.reduce(array, axis=None) * 1.0)


def _hull(*values: Any) -> Interval:
    return Interval(reduce(np.minimum, values), reduce(np.maximum, values))


def _increasing(op: str, least: float = -np.inf) -> Callable[..., Interval]:
    """The rule for an operation that never falls as an argument rises, and that is defined from `least` up."""

    def rule(*args: Interval) -> Interval:
        low = OPS[op].compute(*[np.maximum(arg.low, least) for arg in args])
        high = OPS[op].compute(*[np.maximum(arg.high, least) for arg in args])
        return Interval(low * 1.0, high * 1.0)

    return rule


def _negated(a: Interval) -> Interval:
    return Interval(-a.high, -a.low)


def _product(a: Interval, b: Interval) -> Interval:
    """An infinite end is never reached, so zero times it is zero."""
    return _hull(*[np.where((x == 0) | (y == 0), 0.0, x * y) for x in a for y in b])


def _quotient(a: Interval, b: Interval) -> Interval:
    has_one_sign = (b.low >= 0) | (b.high < 0)
    corners = [np.divide(x, y + 0.0) for x in a for y in b]  # one that is 0 / 0 or inf / inf lies between the others
    low = np.where(has_one_sign, reduce(np.fmin, corners), -np.inf)
    high = np.where(has_one_sign, reduce(np.fmax, corners), np.inf)
    return Interval(low, high)


def _absolute(a: Interval) -> Interval:
    return Interval(np.abs(a.nearest(0.0)), a.magnitude)


def _square(a: Interval) -> Interval:
    return Interval(*map(np.square, _absolute(a)))


def _power(base: Interval, exponent: Interval) -> Interval:
    """The power of a number that is not negative is monotone in each argument. Any other is no larger in size."""
    low, high = _hull(*[np.power(x, y) for x in _absolute(base) for y in exponent])
    return Interval(np.where(base.low >= 0, low, -high), high)


def _less(a: Interval, b: Interval) -> Interval:
    return Interval((a.high < b.low) * 1.0, (a.low < b.high) * 1.0)


def _equal(a: Interval, b: Interval) -> Interval:
    must_be = (a.high <= b.low) & (b.high <= a.low)
    may_be = (a.low <= b.high) & (b.low <= a.high)
    return Interval(must_be * 1.0, may_be * 1.0)


def _not(a: Interval) -> Interval:
    return _equal(a, Interval(0.0, 0.0))


_RISING = "add min max logaddexp exp expm1 sigmoid softplus tanh atan sinh erf normal_cdf log_normal_cdf"
_STEPS = "floor ceil round sign held"

_RULES: Mapping[str, Callable[..., Interval]] = {
    **{op: _increasing(op) for op in (*_RISING.split(), *_STEPS.split())},
    **{op: _increasing(op, least=0.0) for op in ("log", "log2", "log10", "sqrt")},
    "log1p": _increasing("log1p", least=-1.0),
    "neg": _negated,
    "sub": lambda a, b: Interval(a.low - b.high, a.high - b.low),
    "mul": lambda *args: reduce(_product, args),
    "times": _product,
    "div": _quotient,
    "abs": _absolute,
    "square": _square,
    "pow": _power,
    "after": lambda _, value: value,
    "lt": _less,
    "le": lambda a, b: _not(_less(b, a)),
    "eq": _equal,
    "ne": lambda a, b: _not(_equal(a, b)),
    "not": _not,
    "and": lambda *args: _increasing("min")(*[_not(_not(arg)) for arg in args]),
    "or": lambda *args: _increasing("max")(*[_equal(arg, Interval(1.0, 1.0)) for arg in args]),
}
