"""Find where an expression of finite unknowns has one value, whatever those unknowns are.

`w[i, j] * x[j]` is sure to be 0 where the weight is 0, and `x[j]` is sure where it is observed, or where zeros leave
it one value. The *sure value* of an expression is another expression, which reads no unknown, and is NaN wherever the
first is not sure. The evaluator passes a NaN on just where it could change a result, so that is the three-valued logic
of constant propagation.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.infer.elimination.lowering.factors import Factor, FactorGraph, Variable, variable_reads
from ppl.infer.log_joint import seen
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.expr import Expr, Index, select
from ppl.ir.inlining import signature
from ppl.ir.traversal import memoised, reads_any, replace_reads

#: An array of more cells than this is not computed, and so nothing in it counts as sure.
MOST_CELLS = 1 << 25
_MOST_VALUES = 16  # of a cell, for an expression to be tried at each
_MOST_READS_TESTED = 4  # of one factor
_MOST_ROUNDS = 12
_HIDING_NAN = ("missing", "matches", "holds", "rarely")
_PASSING_NAN = (ir.Apply, ir.Select, ir.Reduce, ir.Read, ir.Lookup, ir.Within, ir.Find, ir.Check)


def is_never_sure(value: Expr) -> bool:
    return isinstance(value, ir.Const) and math.isnan(value.value)


class OneCell:
    """Tells whether an expression reads just one cell of some unknowns, at known subscripts, however often it does."""

    def __init__(self, unknowns: Container[str]) -> None:
        self._unknowns = unknowns
        self._reads = memoised(self._reads_by_form)

    def read(self, expr: Expr) -> ir.Read | None:
        """The read of that cell, or None if the expression reads none or several."""
        reads = self._reads(expr)
        return next(iter(reads.values())) if reads else None

    def _reads_by_form(self, expr: Expr) -> Mapping[Hashable, ir.Read] | None:
        """It is None for more than one cell."""
        if not reads_any(expr, self._unknowns):
            return {}
        if isinstance(expr, ir.Read) and expr.name in self._unknowns:
            is_picked = any(reads_any(subscript, self._unknowns) for subscript in expr.args)
            return None if is_picked else {signature(expr): expr}
        reads: dict[Hashable, ir.Read] = {}
        for arg in expr.args:
            of_arg = self._reads(arg)
            if of_arg is None:
                return None
            reads |= of_arg
        is_fixed = all(read.free.isdisjoint(expr.binds) for read in reads.values())
        return reads if is_fixed and len(reads) == 1 else None


class SureValues:
    """A function from an expression to its sure value, given the cells of the variables that are known."""

    def __init__(self, model: FactorGraph, known: Mapping[str, np.ndarray]) -> None:
        """`known` has NaN in the unknown cells. It holds in all cases alike, so it has no axis for those."""
        self._model = model
        self._known = known
        self._values = memoised(self._value)
        self._one_cell = OneCell(model.variables)

    def __call__(self, expr: Expr) -> Expr:
        return self._values(expr)

    def sole_read(self, expr: Expr) -> ir.Read | None:
        """The one cell that an expression reads, if there is just one, and its values can be tried in turn."""
        read = self._one_cell.read(expr)
        if read is None:
            return None
        variable = self._model.variables[read.name]
        return read if variable.exists is ir.TRUE and variable.domain.size <= _MOST_VALUES else None

    def _value(self, expr: Expr) -> Expr:
        variables = self._model.variables
        if not reads_any(expr, variables):
            return expr
        if isinstance(expr, ir.Read) and expr.name in variables:
            return self._known_value(expr)
        if not isinstance(expr, _PASSING_NAN):
            return ir.FAULT
        read = self.sole_read(expr)
        if read is not None:
            return self._if_same_for_all(expr, read)
        return _from_arguments(expr, [self(arg) for arg in expr.args])

    def _known_value(self, read: ir.Read) -> Expr:
        subscripts = [self(subscript) for subscript in within_case(self._model, read.name, read.args)]
        if read.name not in self._known or any(map(is_never_sure, subscripts)):
            return ir.FAULT
        return ir.lookup(self._known[read.name], *subscripts)

    def _if_same_for_all(self, expr: Expr, read: ir.Read) -> Expr:
        """Try each value of the one cell that is read. This needs no algebra, so it serves any expression."""
        known = self._known_value(read)
        is_unknown = ir.apply("missing", known)
        outcomes = []
        for value in self._model.variables[read.name].domain.values.tolist():
            outcomes.append(with_value(expr, read, select(is_unknown, value, known)))
        first, *others = outcomes
        is_same = ir.apply("and", *[ir.equal(first, other) for other in others])
        sure = select(is_same, first, ir.FAULT)
        for subscript in read.args:
            if not isinstance(subscript, Index | ir.Const):  # one that lies outside the plate is still a fault
                sure = ir.apply("after", subscript, sure)
        return sure


def _from_arguments(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The sure value of an operation, from those of its arguments."""
    op = expr.op if isinstance(expr, ir.Apply) else None
    if op in _HIDING_NAN:
        return ir.FAULT
    if op == "mul":
        return functools.reduce(functools.partial(ir.apply, "times"), args)
    if op == "pow":
        base, exponent = args
        is_one = ir.apply("holds", ir.equal(base, 1) | ir.equal(exponent, 0))
        return select(is_one, 1.0, base**exponent)
    may_do_without = op in ("and", "or", "times") or isinstance(expr, ir.Select)
    if any(map(is_never_sure, args)) and not may_do_without:
        return ir.FAULT
    return expr.with_args(args)


def with_value(expr: Expr, cell: ir.Read, value: Expr) -> Expr:
    """The expression with a value in the place of each read of one cell."""
    form = signature(cell)
    return replace_reads(expr, {cell.name}, lambda read: value if signature(read) == form else read)


def within_case(model: FactorGraph, name: str, along_axes: Sequence[Any]) -> list[Any]:
    """Of some things that go with a variable's axes, all but the one for the cases."""
    axes = model.variables[name].axes
    return [item for axis, item in zip(axes, along_axes, strict=True) if axis is not model.graph.case]


class Propagation:
    """Rule out each value of a cell that makes some factor sure to be zero. A cell with one value left is *forced*.

    A forced cell is as good as observed, which may make more factors sure, so this goes round until nothing changes.
    """

    def __init__(self, model: FactorGraph, arrays: Mapping[str, Any]) -> None:
        self._model = model
        self._arrays = arrays
        #: The values of the cells that are observed or forced, as `SureValues` takes them.
        self.known: dict[str, np.ndarray] = {}
        #: The values of the forced cells alone.
        self.forced: dict[str, np.ndarray] = {}
        self._is_possible: dict[str, np.ndarray] = {}
        for name in model.observed:
            if name in model.variables and model.graph.case not in model.variables[name].axes:
                self.known[name] = np.asarray(arrays[seen(name)], dtype=float)

        factors = [factor for factor in model.factors if factor.probe is None]
        pending = factors
        for _ in range(_MOST_ROUNDS):
            changed = self._round(pending)
            if not changed:
                break
            pending = [factor for factor in factors if not changed.isdisjoint(factor.expr.names)]

    def _round(self, factors: Sequence[Factor]) -> set[str]:
        """Test some factors, and return the variables that have more forced cells after that."""
        sure = SureValues(self._model, dict(self.known))
        narrowed = set()
        for factor in factors:
            for read in self._testable_reads(factor):
                if self._rule_out(factor, read, sure):
                    narrowed.add(read.name)
        return {name for name in sorted(narrowed) if self._force(self._model.variables[name])}

    def _testable_reads(self, factor: Factor) -> list[ir.Read]:
        """The reads that are of one fixed cell in each of the factor's cells. Of many, only the owner's is kept."""
        variables = self._model.variables
        reads = {}
        for read in variable_reads(factor, variables):
            is_fixed = read.free.issubset(factor.plates) and not any(reads_any(arg, variables) for arg in read.args)
            if is_fixed and variables[read.name].exists is ir.TRUE:
                reads[signature(read)] = read
        if len(reads) > _MOST_READS_TESTED:
            return [read for read in reads.values() if read.name == factor.owner][:_MOST_READS_TESTED]
        return list(reads.values())

    def _rule_out(self, factor: Factor, read: ir.Read, sure: SureValues) -> bool:
        """Strike out the values of a cell at which a factor is sure to be zero, and say whether there are any."""
        variable = self._model.variables[read.name]
        if variable.domain.size > _MOST_VALUES or _is_bound_again(factor.expr, read):
            return False
        state = Index("_", variable.domain)
        log_weight = sure(with_value(factor.expr, read, ir.value_at(variable.domain, state)))
        subscripts = within_case(self._model, read.name, read.args)
        free = log_weight.free.union(*[subscript.free for subscript in subscripts])
        indexes = [state, *[index for index in factor.plates if index in free]]
        if is_never_sure(log_weight) or self._model.graph.case in free or cells_of(indexes) > MOST_CELLS:
            return False

        scope = Scope(self._arrays).over(indexes)
        is_zero = np.equal(scope.evaluate(log_weight), -np.inf)
        if not is_zero.any():
            return False
        positions = [scope.full(subscript) for subscript in (state, *subscripts)]
        is_zero = np.broadcast_to(is_zero, scope.shape) & ~np.isnan(sum(positions))
        if read.name not in self._is_possible:
            shape = [index.size for index in within_case(self._model, read.name, variable.axes)]
            self._is_possible[read.name] = np.ones((variable.domain.size, *shape), dtype=bool)
        self._is_possible[read.name][tuple(as_positions(along[is_zero]) for along in positions)] = False
        return True

    def _force(self, variable: Variable) -> bool:
        """Take the cells that have one value left as known, and say whether any of them is new."""
        is_possible = self._is_possible[variable.name]
        known = self.known.get(variable.name, np.nan)
        is_new = (is_possible.sum(axis=0) == 1) & np.isnan(known)
        if not is_new.any():
            return False
        values = variable.domain.values[is_possible.argmax(axis=0)]
        self.known[variable.name] = np.where(is_new, values, known)
        self.forced[variable.name] = np.where(is_new, values, self.forced.get(variable.name, np.nan))
        return True


def _is_bound_again(expr: Expr, read: ir.Read) -> bool:
    """Whether a reduction runs over one of a read's indexes, so that the same form there means other cells."""
    parts = ir.leaves_first(expr, lambda part: read.name in part.names)
    return any(not read.free.isdisjoint(part.binds) for part in parts)


def cells_of(indexes: Sequence[Index] | frozenset[Index]) -> int:
    return math.prod(index.size for index in indexes)
