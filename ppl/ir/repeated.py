"""Evaluate the same expressions again and again, while a few arrays are overwritten in place.

Whatever reads none of those arrays is computed once. In `Normal(mu[z[t]], s)`, with a new `x[t]` each time, that is
all but a subtraction, a product and a square.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, as_positions, with_rank
from ppl.ir.expr import Expr
from ppl.ir.ops import OPS, faults, is_float, reduce_first_axis
from ppl.ir.traversal import walk

_MOST_TERMS = 1 << 14  # of a reduction that is kept whole. A longer one is better worked through in blocks
#: Where one operand is a float, these need none of the conversions that `OPS` makes.
_BESIDE_A_FLOAT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}

#: Computes a part of an expression from the present contents of the arrays.
_Rule = Callable[[], Any]


class Repeated(Scope):
    """A scope that keeps all that does not read the `changing` arrays. It serves one thread at a time."""

    def __init__(self, scope: Scope, changing: Set[str]) -> None:
        super().__init__(scope.arrays, scope.indexes, scope.shape, scope.slots)
        self._plain = scope
        self._changing = changing
        self._fixed: dict[Expr, Any] = {}
        self._rules: dict[Expr, _Rule] = {}

    @np.errstate(all="ignore")
    def again(self, expr: Expr) -> Any:
        """The value in each cell, for what the arrays hold now. It broadcasts to `shape`."""
        return self._afresh(expr) if expr.depth > ir.SHALLOW else self._from_fixed_parts(expr)

    def _from_fixed_parts(self, expr: Expr) -> Any:
        self._results = self._fixed.copy()
        return self._value(expr)

    def changing_cells(self, expr: Expr) -> list[tuple[np.ndarray, tuple[Any, ...]]] | None:
        """Each changing array that an expression reads, with the cells that it reads, if those are always the same."""
        if expr.depth > ir.SHALLOW:
            return None
        reads = [part for part in walk(expr) if isinstance(part, ir.Read) and part.name in self._changing]
        if not all(read.free <= self.indexes.keys() and self._has_fixed_cells(read) for read in reads):
            return None
        return [self._place_of(read) for read in reads]

    def _place_of(self, read: ir.Read) -> tuple[np.ndarray, tuple[Any, ...]]:
        cells = tuple(as_positions(self._value(subscript)) for subscript in read.args)
        return np.asarray(self.arrays[read.name]), cells

    def _afresh(self, expr: Expr) -> Any:
        return Scope(self.arrays, self.indexes, self.shape, self.slots).evaluate(expr)

    def _value(self, expr: Expr) -> Any:
        value = self._results.get(expr)
        if value is None:
            rule = self._rules.get(expr)
            value = self._first_value(expr) if rule is None else rule()
            self._results[expr] = value
        return value

    def _first_value(self, expr: Expr) -> Any:
        """Compute a part that has not been met before, and keep its value or else its rule."""
        if expr.names.isdisjoint(self._changing):
            self._fixed[expr] = _unwrapped(self._plain.evaluate(expr))
            return self._fixed[expr]
        self._rules[expr] = self._rule_for(expr)
        return self._rules[expr]()

    def _rule_for(self, expr: Expr) -> _Rule:
        match expr:
            case ir.Apply():
                return self._operation(expr)
            case ir.Select():
                return self._selection(expr)
            case ir.Read() if self._has_fixed_cells(expr):
                array, cells = self._place_of(expr)
                return lambda: array[cells]
            case ir.Reduce() if math.prod(self.shape) * expr.index.size <= _MOST_TERMS:
                return self._reduction(expr)
            case ir.Read() | ir.Lookup() | ir.Within() | ir.Check() | ir.Find():
                return lambda: Scope._value(self, expr)
        return lambda: self._afresh(expr)

    def _operation(self, expr: ir.Apply) -> _Rule:
        value = self._value
        compute = OPS[expr.op].compute
        match expr.args:
            case (operand,):
                return lambda: compute(value(operand))
            case (left, right):
                if any(map(self._is_fixed_float, expr.args)):
                    compute = _BESIDE_A_FLOAT.get(expr.op, compute)
                return lambda: compute(value(left), value(right))
        return lambda: compute(*map(value, expr.args))

    def _is_fixed_float(self, expr: Expr) -> bool:
        return expr.names.isdisjoint(self._changing) and is_float(self._value(expr))

    def _has_fixed_cells(self, read: ir.Read) -> bool:
        """Whether it reads the same cells every time, all of which are there."""
        if not all(subscript.names.isdisjoint(self._changing) for subscript in read.args):
            return False
        return all(faults(self._value(subscript)) is None for subscript in read.args)

    def _selection(self, expr: ir.Select) -> _Rule:
        """A condition that is one truth value for all the cells needs no arithmetic on arrays."""
        cases = list(expr.cases)
        default = expr.default

        def select() -> Any:
            for condition, value in cases:
                holds = self._value(condition)
                if not isinstance(holds, np.bool_):
                    return Scope._value(self, expr)
                if holds:
                    return self._value(value)
            return self._value(default)

        return select

    def _reduction(self, expr: ir.Reduce) -> _Rule:
        identity = OPS[expr.op].identity
        assert identity is not None
        terms = ir.select(*expr.args, identity)
        inner = Repeated(self._plain.over([expr.index]), self._changing)

        def reduce() -> Any:
            values = inner._from_fixed_parts(terms)
            if np.ndim(values) < len(inner.shape) or len(values) < expr.index.size:
                values = with_rank(values, len(inner.shape))
                values = np.broadcast_to(values, (expr.index.size, *values.shape[1:]))
            return reduce_first_axis(expr.op, values)

        return reduce


def _unwrapped(values: Any) -> Any:
    """An array of one element as that element, on which arithmetic is quicker."""
    return np.ravel(values)[0] if np.size(values) == 1 else values
