"""Turn a predictor that is linear in the parameters into a design matrix.

If every parameter is subscripted by one plate, each cell of that plate is a regression of its own. Where those share
their inputs and differ only in which they read, as the variables of a belief network do, one matrix serves all.

A *summand* is one term of the predictor: a cell of a parameter times a known coefficient, summed over some indexes.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.rewriting.affine import Affine, NotAffine, affine
from ppl.infer.rewriting.affine import Term as Summand
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.expr import Expr, Index
from ppl.ir.ops import faults, number
from ppl.learning.parameters.records import Parameter, Values

LARGEST_DESIGN = 1 << 26  # numbers
# The design of a sparse input is not made dense past this size, unless a row may have this share of its columns on.
_LARGEST_SPARSE_DESIGN = 1 << 20
_FULLEST_SPARSE_ROW = 0.1


def linear_form(expr: Expr, parameters: Collection[str]) -> Affine | None:
    """Write an expression as an offset plus summands, or give None if it is not linear in the parameters."""
    try:
        return affine(expr, parameters)
    except NotAffine:
        return None


class _Part(NamedTuple):
    """A summand, whose guarded coefficient is a factor that all the regressions share times one that differs."""

    summand: Summand
    shared: Expr
    by_regression: Expr


class LinearPredictor:
    """A predictor over some plates, cut into regressions. It reads no data."""

    def __init__(self, plates: Sequence[Index], form: Affine) -> None:
        self.offset = form.offset
        separating = [plate for plate in plates if _separates(plate, form.terms)]
        self.is_separated = bool(separating)
        #: The plate that runs over the regressions.
        self.plate = max(separating, key=lambda plate: plate.size) if separating else ir.counter(1)
        self.row_plates = [plate for plate in plates if plate is not self.plate]
        self.parts = [
            _Part(summand, self._factor(summand, False), self._factor(summand, True)) for summand in form.terms
        ]

    @property
    def axes(self) -> list[Index]:
        """The plates of the rows, and then that of the regressions if the line has one."""
        return [*self.row_plates, self.plate] if self.is_separated else self.row_plates

    def _factor(self, summand: Summand, differs: bool) -> Expr:
        factors = [factor for factor in _factors(summand) if (self.plate in factor.free) == differs]
        conditions = [test for test in conjuncts(summand.guard) if (self.plate in test.free) == differs]
        return ir.select(ir.apply("and", *conditions), ir.apply("mul", *factors), 0.0)


class _Block(NamedTuple):
    """The columns of one parameter."""

    shape: tuple[int, ...]
    #: Which of its axes runs over the regressions, if there are several.
    axis: int | None
    columns: slice


class Design:
    """The predictor of row n in regression j is `offset[n, j] + inputs[n] @ (reads[:, j] * coefficients[:, j])`."""

    #: By row and column, once it is filled. Each column's numbers lie together.
    inputs: np.ndarray
    #: By column and regression: whether the regression has a coefficient for the column.
    reads: np.ndarray

    def __init__(
        self, predictor: LinearPredictor, parameters: Mapping[str, Parameter], arrays: Mapping[str, Any]
    ) -> None:
        self._predictor = predictor
        self._arrays = arrays
        self.plate = predictor.plate
        self._rows_scope = Scope(arrays).over(predictor.row_plates)
        self._scope = Scope(arrays).over(predictor.axes) if predictor.is_separated else self._rows_scope
        #: That of an array over the predictor's axes.
        self.shape = self._scope.shape
        self.rows = math.prod(plate.size for plate in predictor.row_plates)
        self.columns = 0
        self._blocks: dict[str, _Block] = {}
        for part in predictor.parts:
            read = part.summand.read
            if read.name not in self._blocks:
                shape = parameters[read.name].shape
                axis = read.args.index(self.plate) if predictor.is_separated else None
                first = self.columns
                self.columns += math.prod(shape) // self.plate.size
                self._blocks[read.name] = _Block(shape, axis, slice(first, self.columns))

    def evaluate(self, expr: Expr, values: Values | None = None) -> np.ndarray:
        """Give an expression by row and regression. It may read only those parameters that `values` has."""
        scope = Scope({**self._arrays, **values}).over(self._predictor.axes) if values else self._scope
        return _filled(scope, expr).reshape(self.rows, self.plate.size)

    def fill(self, counted: np.ndarray) -> bool:
        """Compute the matrices, with zeros in the rows that are not `counted`. False if too large, or faulty."""
        parts = self._predictor.parts
        widest_sum = max(math.prod(index.size for index in part.summand.over) for part in parts)
        is_sparse = widest_sum < _FULLEST_SPARSE_ROW * self.columns and any(map(_reads_sparse_input, parts))
        if self.rows * max(self.columns, widest_sum) > (_LARGEST_SPARSE_DESIGN if is_sparse else LARGEST_DESIGN):
            return False
        self.inputs = np.zeros((self.rows, self.columns), order="F")
        self.reads = np.zeros((self.columns, self.plate.size), bool)
        (uncounted,) = (~counted).nonzero()
        return all(self._add(part, uncounted) for part in parts)

    def _add(self, part: _Part, uncounted: np.ndarray) -> bool:
        """Add one summand. An *element* is one assignment of the indexes that it is summed over."""
        summand = part.summand
        row_plates = self._predictor.row_plates
        elements = math.prod(index.size for index in summand.over)
        scope = self._rows_scope.over(summand.over) if summand.over else self._rows_scope
        inputs = _filled(scope, part.shared).reshape(elements, self.rows)
        if len(uncounted):
            inputs[:, uncounted] = 0
        reads = np.ones((elements, self.plate.size), bool)
        if not ir.is_const(part.by_regression, 1):
            factors = Scope(self._arrays).over([*summand.over, self.plate]).full(part.by_regression)
            factors = factors.reshape(reads.shape)
            reads = factors == 1
            if not (reads | (factors == 0)).all():
                return False
            inputs[~reads.any(axis=1)] = 0
        if not np.isfinite(inputs).all():
            return False

        # Most often each element has a column of its own, which is the same in every row.
        places = self._column(summand.read, scope)
        is_by_row = any(not subscript.free.isdisjoint(row_plates) for subscript in summand.read.args)
        if not is_by_row and faults(places) is None:
            columns = np.array(places, np.intp).ravel()
            if len(set(columns.tolist())) == elements:
                self.inputs.T[columns] += inputs
                self.reads[columns] |= reads
                return True

        # Otherwise the data picks the column, as in `effect[group[i]]`.
        places = np.broadcast_to(places, scope.shape).reshape(inputs.shape)
        if np.any(np.isnan(places) & (inputs != 0)) or not reads.all():
            return False
        np.add.at(self.inputs, (np.arange(self.rows), as_positions(places)), inputs)
        self.reads[self._blocks[summand.read.name].columns] = True
        return True

    def _column(self, read: ir.Read, scope: Scope) -> Any:
        """Give the number of the column that a cell of a parameter has."""
        block = self._blocks[read.name]
        column = block.columns.start
        stride = 1
        for axis in reversed(range(len(block.shape))):
            if axis != block.axis:
                column = column + number(scope.evaluate(read.args[axis])) * stride
                stride *= block.shape[axis]
        return column

    def by_column(self, numbers: Mapping[str, float]) -> np.ndarray:
        """Repeat one number for each parameter in each of its columns."""
        repeated = np.empty(self.columns)
        for name, block in self._blocks.items():
            repeated[block.columns] = numbers[name]
        return repeated

    def coefficients(self, values: Values) -> np.ndarray:
        """Lay the parameters' values out by column and regression."""
        parts = []
        for name, block in self._blocks.items():
            value = values[name]
            if block.axis is not None:
                value = np.moveaxis(value, block.axis, -1)
            parts.append(value.reshape(-1, self.plate.size))
        return np.concatenate(parts)

    def values(self, coefficients: np.ndarray) -> Values:
        """Undo `coefficients`."""
        values = {}
        for name, (shape, axis, columns) in self._blocks.items():
            value = coefficients[columns]
            if axis is not None:
                other_axes = shape[:axis] + shape[axis + 1 :]
                value = np.moveaxis(value.reshape(*other_axes, shape[axis]), -1, axis)
            values[name] = value.reshape(shape)
        return values


def _reads_sparse_input(part: _Part) -> bool:
    return any(isinstance(factor, ir.Lookup) and factor.source for factor in _factors(part.summand))


def _filled(scope: Scope, expr: Expr) -> np.ndarray:
    """Give an expression in a new array of floats, with a number for each cell of a scope."""
    result = np.empty(scope.shape)
    result[...] = expr.value if isinstance(expr, ir.Const) else scope.evaluate(expr)
    return result


def _factors(summand: Summand) -> tuple[Expr, ...]:
    coefficient = summand.coefficient
    if isinstance(coefficient, ir.Apply) and coefficient.op == "mul":
        return coefficient.args
    return (coefficient,)


def _separates(plate: Index, summands: Sequence[Summand]) -> bool:
    """Tell whether each cell of a plate has coefficients of its own, for the same inputs."""
    for summand in summands:
        subscripts = [subscript for subscript in summand.read.args if plate in subscript.free]
        if subscripts != [plate]:
            return False
        not_rows = {plate, *summand.over}
        parts = (*_factors(summand), *conjuncts(summand.guard))
        if any(plate in part.free and not part.free <= not_rows for part in parts):
            return False
    names = [summand.read.name for summand in summands]
    return len(set(names)) == len(names)
