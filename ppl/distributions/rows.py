"""A def's own density at many rows of arguments, for the numerical methods that integrate it and draw from it.

Those methods work on the whole real line. A *position* there stands for a value between the row's bounds, by the
bijector of an interval. For a count, it stands for the whole number below it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.bijectors import Interval
from ppl.distributions.own import Formula
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, with_rank
from ppl.ir.expr import Expr

_ROW = ir.counter(1)
_POSITION = ir.Read("position", [])
_LOW = ir.Read("low", [])
_HIGH = ir.Read("high", [])
#: A sum whose terms are larger than this, and cancel, has no digits left.
_LARGEST_TERM = 1e12


class _Expressions(NamedTuple):
    """Functions of a position."""

    value: Expr
    log_jacobian: Expr
    log_density: Expr


@dataclass(frozen=True, eq=False)
class Rows:
    formula: Formula
    count: int
    #: The arguments, and then the bounds. Each is one number, or has the axes (row, *its own).
    arrays: dict[str, np.ndarray]
    expressions: _Expressions

    @property
    def low(self) -> np.ndarray:
        return np.broadcast_to(self.arrays[_LOW.name], self.count)

    @property
    def high(self) -> np.ndarray:
        return np.broadcast_to(self.arrays[_HIGH.name], self.count)

    def take(self, numbers: np.ndarray) -> Rows:
        arrays = {name: array[numbers] if array.ndim else array for name, array in self.arrays.items()}
        return replace(self, count=len(numbers), arrays=arrays)

    def between(self, low: Any, high: Any) -> Rows:
        """The rows with bounds that are at least as tight as these."""
        if self.formula.is_discrete:
            low = np.ceil(low)
            high = np.floor(high)
        bounds = {
            _LOW.name: np.maximum(self.arrays[_LOW.name], low),
            _HIGH.name: np.minimum(self.arrays[_HIGH.name], high),
        }
        return replace(self, arrays=self.arrays | bounds)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """The numbers of some rows that stand for all: random ones, and those in which an argument is extreme."""
        numbers = [rng.integers(self.count, size=size)]
        for array in self.arrays.values():
            if array.ndim == 1:
                is_finite = np.isfinite(array)
                least = np.argmin(np.where(is_finite, array, np.inf))
                greatest = np.argmax(np.where(is_finite, array, -np.inf))
                numbers.append(np.array([least, greatest]))
        return np.unique(np.concatenate(numbers))

    @property
    def landmarks(self) -> list[str]:
        """The arguments that are numbers. A peak is often at one of these."""
        return [name for name in self.formula.arguments if self.arrays[name].ndim <= 1]

    def position_of(self, landmark: str) -> np.ndarray:
        """Where an argument lies in each row, or NaN if that is outside the bounds."""
        values = np.broadcast_to(self.arrays[landmark], self.count)
        if self.formula.is_discrete:
            return np.floor(values)
        has_low = self.low > -np.inf
        has_high = self.high < np.inf
        with np.errstate(all="ignore"):
            from_low = np.where(has_low, np.log(values - self.low), 0)
            from_high = np.where(has_high, np.log(self.high - values), 0)
        return np.where(has_low | has_high, from_low - from_high, values)

    # At some positions, whose last axis is the rows

    def values(self, positions: np.ndarray) -> np.ndarray:
        return self._scope(positions).full(self.expressions.value)

    def log_jacobian(self, positions: np.ndarray) -> np.ndarray:
        return self._scope(positions).full(self.expressions.log_jacobian)

    def log_density(self, positions: np.ndarray, is_careful: bool = False) -> np.ndarray:
        """The log density of a position. A fault counts as impossible, since far out a formula may overflow.

        If it `is_careful`, so does a position at which the formula's terms cancel to nothing but rounding.
        """
        scope = self._scope(positions)
        density = scope.full(self.expressions.log_density)
        is_sound = density < np.inf
        if is_careful:
            limit = np.maximum(_LARGEST_TERM, np.minimum(np.abs(density), 1e300) * 1000)
            for term in _terms(self.expressions.log_density):
                is_sound &= np.abs(scope.evaluate(term)) <= limit
        return np.where(is_sound, density, -np.inf)

    def _scope(self, positions: np.ndarray) -> Scope:
        has_arrays = any(array.ndim > 1 for array in self.arrays.values())
        indexes = {_ROW: np.arange(self.count)} if has_arrays else {}
        return Scope(self.arrays | {_POSITION.name: positions}, indexes, positions.shape)


def rows_in(
    scope: Scope, formula: Formula, args: Sequence[Expr], bounds: Sequence[Expr] = ()
) -> tuple[Rows, np.ndarray]:
    """The rows of arguments that a scope's cells have, and the number of each cell's row.

    Along an axis on which neither they nor some further `bounds` depend, the cells share a row.
    """
    exprs = dict(zip(formula.arguments, args, strict=True))
    exprs[_LOW.name], exprs[_HIGH.name] = formula.support(*args)
    values = {name: _evaluated(scope, expr) for name, expr in exprs.items()}
    cell_shapes = [values[name].shape[: values[name].ndim - _rank(expr)] for name, expr in exprs.items()]
    shape = np.broadcast_shapes(*cell_shapes, *[np.shape(scope.evaluate(bound)) for bound in bounds])
    count = int(np.prod(shape))

    arrays = {}
    for name, array in values.items():
        own_shape = array.shape[array.ndim - _rank(exprs[name]) :]
        if array.ndim:
            array = np.broadcast_to(array, shape + own_shape).reshape(count, *own_shape)
        arrays[name] = array
    rows = Rows(formula, count, arrays, _expressions(formula, args))
    numbers = with_rank(np.arange(count).reshape(shape), len(scope.shape))
    return rows.between(-np.inf, np.inf), numbers


def joined(parts: Sequence[Rows]) -> Rows:
    """Some rows of one formula together, with no row twice."""
    arrays = {}
    for name in parts[0].arrays:
        in_each_row = [np.broadcast_to(part.arrays[name], (part.count, *part.arrays[name].shape[1:])) for part in parts]
        arrays[name] = np.concatenate(in_each_row)
    table = np.column_stack([array.reshape(len(array), -1) for array in arrays.values()])
    _, distinct = np.unique(table, axis=0, return_index=True)
    return replace(parts[0], arrays=arrays).take(distinct)


def _rank(expr: Expr) -> int:
    return len(expr.binds) if isinstance(expr, ir.Array) else 0


def _evaluated(scope: Scope, expr: Expr) -> np.ndarray:
    if isinstance(expr, ir.Array):
        return scope.stack(expr)
    return np.asarray(scope.evaluate(expr), dtype=float)


def _expressions(formula: Formula, args: Sequence[Expr]) -> _Expressions:
    reads: list[Expr] = []
    for name, arg in zip(formula.arguments, args, strict=True):
        if isinstance(arg, ir.Array):
            reads.append(ir.Array(arg.binds, ir.Read(name, [_ROW, *arg.binds])))
        else:
            reads.append(ir.Read(name, []))
    if not formula.is_discrete:
        value, log_jacobian = Interval.expression(_POSITION, _LOW, _HIGH)
        return _Expressions(value, log_jacobian, formula.log_density(value, *reads) + log_jacobian)
    value = ir.apply("floor", _POSITION)
    is_inside = (value >= _LOW) & (value <= _HIGH)
    return _Expressions(value, ir.ZERO, formula.log_density(value, *reads) + ir.log_indicator(is_inside))


def _terms(expr: Expr) -> list[Expr]:
    """The parts that are added and subtracted to give an expression."""

    def is_sum(part: Expr) -> bool:
        return isinstance(part, ir.Apply) and part.op in ("add", "sub", "neg")

    return [arg for part in ir.leaves_first(expr, is_sum) for arg in part.args if not is_sum(arg)]
