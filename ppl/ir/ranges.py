"""Simplify an expression for a part of a plate, by interval arithmetic on its indexes.

Away from the ends of a time plate, `t == 0` is false and `t - 1` is a valid subscript. A transition table then no
longer depends on `t`, and is computed once for all those steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr, Index
from ppl.ir.placeholders import decide
from ppl.ir.traversal import rewrite

_ENDLESS = Domain(range(1 << 62))


class _Interval(NamedTuple):
    """The least and the greatest value of a whole number that cannot be a fault."""

    low: float
    high: float

    def plus(self, other: _Interval) -> _Interval:
        return _Interval(self.low + other.low, self.high + other.high)

    def minus(self, other: _Interval) -> _Interval:
        return _Interval(self.low - other.high, self.high - other.low)


def narrowed(expr: Expr, index: Index, run: Sequence[int]) -> Expr:
    """An expression that is equal to `expr` wherever `index` lies between the two ends of `run`."""

    def simplify(part: Expr) -> Expr:
        match part:
            case ir.Within(args=(position,)):
                interval = _interval(position, index, run)
                if interval and interval.low >= 0 and interval.high < part.domain.size:
                    return position
            case ir.Apply(op="after", args=(first, value)) if _interval(first, index, run):
                return value
            case ir.Apply(op="eq" | "ne" | "lt" | "le"):
                left, right = (_interval(arg, index, run) for arg in part.args)
                if left and right:
                    return _decided(part.op, left, right) or part
        return part

    return rewrite(expr, simplify, lambda part: index in part.free)


def without_upper_bounds(expr: Expr, index: Index) -> Expr:
    """The expression with no check against the end of a plate that cannot fail, as that of `t - 1` cannot.

    Its values are the same. But the error for a subscript before the start would tell of an endless plate.
    """

    def simplify(part: Expr) -> Expr:
        if isinstance(part, ir.Within) and part.domain is index.domain:
            interval = _interval(part.args[0], index, (0, index.size - 1))
            if interval and interval.high < index.size:
                return ir.Within(part.args[0], _ENDLESS, part.name, part.span)
        return part

    return rewrite(expr, simplify, lambda part: index in part.free)


def _interval(expr: Expr, index: Index, run: Sequence[int]) -> _Interval | None:
    """The interval of a sum of indexes and whole numbers, or None for anything else."""
    if expr is index:
        return _Interval(run[0], run[-1])
    if isinstance(expr, Index):
        return _Interval(0, expr.size - 1)
    if isinstance(expr, ir.Const) and expr.value % 1 == 0:
        return _Interval(expr.value, expr.value)
    if not isinstance(expr, ir.Apply) or expr.op not in ("add", "sub", "neg") or expr.names:
        return None
    total = _Interval(0, 0)
    for n, arg in enumerate(expr.args):
        term = _interval(arg, index, run)
        if term is None:
            return None
        is_subtracted = expr.op == "neg" or (expr.op == "sub" and n == 1)
        total = total.minus(term) if is_subtracted else total.plus(term)
    return total


def _decided(op: str, left: _Interval, right: _Interval) -> Expr | None:
    """The result of a comparison, if the intervals settle it."""
    if left.high < right.low:
        return ir.FALSE if op == "eq" else ir.TRUE
    if left.low == left.high == right.low == right.high:
        return ir.TRUE if op in ("eq", "le") else ir.FALSE
    if op == "le" and left.high == right.low:
        return ir.TRUE
    if left.low > right.high:
        return ir.TRUE if op == "ne" else ir.FALSE
    if op == "lt" and left.low == right.high:
        return ir.FALSE
    return None


def offset_from(subscript: Expr, index: Index) -> Expr | None:
    """The `d` of a subscript that has the form `index + d`, or None."""
    if subscript is index:
        return ir.ZERO
    if isinstance(subscript, ir.Within | ir.Check):
        return offset_from(subscript.args[0], index)
    if not isinstance(subscript, ir.Apply) or subscript.op not in ("add", "sub"):
        return None
    holders = [n for n, arg in enumerate(subscript.args) if index in arg.free]
    if len(holders) != 1:
        return None
    (holder,) = holders
    if subscript.op == "sub" and holder == 1:  # d - index
        return None
    offset = offset_from(subscript.args[holder], index)
    if offset is None:
        return None
    args = list(subscript.args)
    args[holder] = offset
    return subscript.with_args(args)


def from_nearer_end(position: float, index: Index) -> float:
    """A fixed position, counted back from the end if that is nearer. So `last` is -1, however long the plate is."""
    return position if 2 * position < index.size else decide(float, position - index.size)
