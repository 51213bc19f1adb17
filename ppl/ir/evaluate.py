"""Evaluate an expression with NumPy, for many cells at once.

A scope binds each index to an array of positions, and these arrays broadcast against each other. So over the plates
`i` and `j`, `a[i] + b[j]` adds a column to a row. A reduction adds its axis in front, and works through it in blocks so
that memory stays bounded. A fault, such as a subscript outside its plate, gives NaN in the cells that it touches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from ppl.data.arrays import MOST_AXES
from ppl.errors import TooLarge
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.expr import Expr, Index
from ppl.ir.ops import MATRIX_OPS, OPS, faults, is_float, number, poison, real, reduce_first_axis

BLOCK = 1 << 20  # elements that a reduction computes at a time
LARGEST_MATRIX_STACK = 1 << 28
_FEWEST_FOR_MATRICES = 1 << 16  # terms in all, for a sum of products to be worth arranging as one

_COUNTING = np.arange(1 << 16)  # short runs of positions are views of this
_COUNTING.flags.writeable = False


class Scope:
    """Some cells in which to evaluate expressions. It keeps each part's value, so a shared one is computed once."""

    def __init__(
        self,
        arrays: Mapping[str, Any],
        indexes: Mapping[Index, Any] | None = None,
        shape: tuple[int, ...] = (),
        slots: Sequence[tuple[Any, np.ndarray]] = (),
        noise: Callable[[ir.Noise, Scope], Any] | None = None,
    ) -> None:
        #: The values of the nodes, by name.
        self.arrays = arrays
        #: The position of each index in each cell, in an array that broadcasts to `shape`.
        self.indexes = dict(indexes or {})
        self.shape = shape
        #: For each `Variable` cell under enumeration: its number, and the values that it takes.
        self.slots = slots
        #: Makes the draws for a `Noise`.
        self.noise = noise
        #: Indexes that run through consecutive positions, each with those and with its axis counted from the end.
        self.runs: dict[Index, tuple[slice, int]] = {}
        #: The scope that this was made from, and the indexes that this adds to it.
        self._outer: Scope | None = None
        self._added: tuple[Index, ...] = ()
        self._results: dict[Expr, Any] = {}

    def over(self, indexes: Sequence[Index], runs: Sequence[range] | None = None) -> Scope:
        """This scope with an axis in front for each index, which by default runs over its whole domain."""
        runs = runs or [range(index.size) for index in indexes]
        inner = Scope(self.arrays, self.indexes, (*map(len, runs), *self.shape), self.slots, self.noise)
        inner.runs = self.runs.copy()
        inner._outer = self
        if len(inner.shape) > MOST_AXES:
            raise TooLarge(f"an array, with its plates and sums, has more axes than the limit of {MOST_AXES}")
        inner._added = tuple(indexes)
        axes_behind = len(inner.shape)
        for index, run in zip(indexes, runs, strict=True):
            axes_behind -= 1
            inner.indexes[index] = _positions(run).reshape(-1, *[1] * axes_behind)
            inner.runs[index] = slice(run.start, run.stop), axes_behind
        return inner

    def at(self, positions: Mapping[Index, Any], shape: tuple[int, ...] | None = None) -> Scope:
        """This scope with more indexes bound."""
        indexes = {**self.indexes, **positions}
        inner = Scope(self.arrays, indexes, shape or self.shape, self.slots, self.noise)
        inner.runs = {index: run for index, run in self.runs.items() if index not in positions}
        inner._outer = self
        inner._added = tuple(positions)
        return inner

    def on(self, arrays: Mapping[str, Any], unchanged: Set[str]) -> Scope:
        """The same cells with other arrays. What was computed from the `unchanged` names alone is kept."""
        scope = Scope(arrays, self.indexes, self.shape, self.slots, self.noise)
        scope.runs = self.runs.copy()
        scope._results = {part: value for part, value in self._results.items() if part.names <= unchanged}
        return scope

    def alone(self) -> Scope:
        """This scope, no longer sharing results with those that it was made from."""
        self._outer = None
        return self

    def where(self, cells: tuple[Any, ...]) -> Scope:
        """The scope of some of the cells, given as `np.nonzero` gives them, or of one."""

        def pick(values: Any) -> Any:
            return np.broadcast_to(values, self.shape)[cells]

        indexes = {index: pick(positions) for index, positions in self.indexes.items()}
        slots = [(pick(numbers), pick(values)) for numbers, values in self.slots]
        shape = np.shape(cells[0]) if cells else ()
        return Scope(self.arrays, indexes, shape, slots, self.noise)

    def evaluate(self, expr: Expr) -> Any:
        """The value in each cell. It broadcasts to `shape`, and must not be written to."""
        with np.errstate(all="ignore"):
            return self._value(expr)

    def full(self, expr: Expr) -> np.ndarray:
        """The value in each cell, broadcast to `shape`."""
        value = self.evaluate(expr)
        if type(value) is not np.ndarray or value.shape != self.shape:
            return np.broadcast_to(value, self.shape)
        view = value.view()  # which is what `broadcast_to` would give, ten times sooner
        view.flags.writeable = False
        return view

    def stack(self, array: ir.Array) -> np.ndarray:
        """A vector or matrix for each cell, with its own axes last."""
        rank = len(array.binds)
        inner = self.over(array.binds)
        element_shape = inner.shape[:rank]
        if self._stack_size(array) * math.prod(element_shape) > LARGEST_MATRIX_STACK:
            raise TooLarge(f"matrices with more than the limit of {LARGEST_MATRIX_STACK:,} entries in all")
        elements = real(inner.evaluate(array.args[0]))
        elements = with_rank(elements, len(inner.shape))
        elements = np.broadcast_to(elements, element_shape + elements.shape[rank:])
        return np.moveaxis(elements, range(rank), range(-rank, 0))

    def _stack_size(self, array: ir.Array) -> int:
        """At most how many vectors or matrices differ. One that a variable picks does not vary along the other axes."""
        shapes = [np.shape(self.indexes[index]) for index in array.free]
        if ir.Variable.NAME in array.names:
            shapes += [np.shape(part) for slot in self.slots for part in slot]
        return math.prod(np.broadcast_shapes(*shapes))

    def size_of(self, expr: Expr) -> int:
        """At most how many distinct values the expression has in this scope."""
        if ir.Variable.NAME in expr.names:
            return math.prod(self.shape)
        shapes = [np.shape(self.indexes[index]) for index in expr.free]
        return math.prod(np.broadcast_shapes(*shapes))

    def _value(self, expr: Expr) -> Any:
        if type(expr) is ir.Const:
            return expr.value
        if type(expr) is Index:
            return self.indexes[expr]
        home = self._home_of(expr)
        if expr not in home._results:
            if expr.depth > ir.SHALLOW:
                home._compute_deep_parts(expr)
            home._results[expr] = _RULES.get(type(expr), _opaque)(home, expr)
        return home._results[expr]

    def _home_of(self, expr: Expr) -> Scope:
        """The outermost scope that binds all its indexes. There it is computed once for all blocks of a reduction."""
        scope = self
        if ir.Noise.NAME not in expr.names:  # each cell of this scope needs a draw of its own
            while scope._outer and expr.free.isdisjoint(scope._added):
                scope = scope._outer
        return scope

    def _compute_deep_parts(self, expr: Expr) -> None:
        """Work up a deep expression from its bottom, so that no rule has far to recurse."""

        def is_pending(part: Expr) -> bool:
            return part.depth > ir.SHALLOW and part not in self._home_of(part)._results

        for part in ir.leaves_first(expr, is_pending):
            if part is not expr and self._can_compute_early(part):
                self._value(part)

    def _can_compute_early(self, part: Expr) -> bool:
        """Whether it has a value here. One that draws noise is left for its turn, which fixes the draws of a seed."""
        if isinstance(part, ir.Array | ir.Dist) or not part.free <= self.indexes.keys():
            return False
        return all(name in self.arrays or name == ir.Variable.NAME for name in part.names)


def with_rank(values: Any, rank: int) -> np.ndarray:
    """The values with axes of length 1 in front, up to `rank` axes in all."""
    array = np.asarray(values)
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def as_positions(values: Any) -> Any:
    """Values as subscripts. A fault becomes 0, so the caller must mark it again."""
    if is_float(values):
        if faults(values) is not None:
            values = np.nan_to_num(values)
        return np.asarray(values).astype(np.intp)
    if np.asarray(values).dtype == bool:
        return np.asarray(values, dtype=np.intp)
    return values


def blocks(index: Index, others: int) -> Iterator[range]:
    """Runs that cover an index, each short enough to compute beside `others` other cells."""
    length = max(1, BLOCK // max(1, others))
    for start in range(0, index.size, length):
        yield range(start, min(start + length, index.size))


def _positions(run: range) -> np.ndarray:
    if run.stop <= len(_COUNTING):
        return _COUNTING[run.start : run.stop]
    return np.arange(run.start, run.stop)


# One rule for each kind of node


def _read(scope: Scope, expr: ir.Read) -> Any:
    return _gather(scope, scope.arrays[expr.name], expr.args)


def _lookup(scope: Scope, expr: ir.Lookup) -> Any:
    return _gather(scope, expr.array, expr.args)


def _gather(scope: Scope, array: Any, subscripts: Sequence[Expr]) -> Any:
    if not subscripts:
        return array
    view = _view(scope, array, subscripts)
    if view is not None:
        return view
    positions = [scope._value(subscript) for subscript in subscripts]
    elements = array[tuple(map(as_positions, positions))]
    return poison(elements, *positions)


def _view(scope: Scope, array: np.ndarray, subscripts: Sequence[Any]) -> np.ndarray | None:
    """The elements without a copy, if the subscripts are distinct indexes that each take a run of positions."""
    slices = []
    behind = []  # for each axis of the array, how many axes of the scope follow the one that it lies along
    for subscript in subscripts:
        if subscript not in scope.runs:
            return None
        run, axes_behind = scope.runs[subscript]
        if axes_behind in behind:
            return None
        slices.append(run)
        behind.append(axes_behind)
    in_scope_order = sorted(range(len(behind)), key=lambda axis: -behind[axis])
    spacing = [slice(None) if n in behind else None for n in range(max(behind), -1, -1)]
    return array[tuple(slices)].transpose(in_scope_order)[tuple(spacing)]


def _variable(scope: Scope, expr: ir.Variable) -> Any:
    """The values of whichever slot holds the cell that is read."""
    cell: Any = 0
    for subscript, size in zip(expr.args, expr.shape, strict=True):
        cell = cell * size + number(scope._value(subscript))
    result: Any = np.nan
    for numbers, values in scope.slots:
        matches = np.equal(cell + expr.first, numbers)
        if matches.all():
            return values
        if matches.any():
            result = np.where(matches, values, result)
    return result


def _apply(scope: Scope, expr: ir.Apply) -> Any:
    return OPS[expr.op].compute(*map(scope._value, expr.args))


def _select(scope: Scope, expr: ir.Select) -> Any:
    """Only the branches that some cell takes are computed."""
    taken = []
    default = expr.default
    for condition, value in expr.cases:
        holds = scope._value(condition)
        if np.equal(holds, 1).all():
            default = value
            break
        if np.count_nonzero(holds):
            taken.append((holds, value))
    result = scope._value(default)
    for holds, value in reversed(taken):
        result = np.where(holds, scope._value(value), result)
        result = poison(result, holds)
    return result


def _reduce(scope: Scope, expr: ir.Reduce) -> Any:
    op = OPS[expr.op]
    assert op.identity is not None
    guard, body = expr.args
    terms = ir.select(guard, body, op.identity)
    cells = scope.size_of(expr)
    fills_scope = bool(scope.shape) and cells == math.prod(scope.shape)
    if fills_scope and cells * expr.index.size > BLOCK:
        lengths = _lengths(scope, expr)
        if lengths is not None and 4 * lengths.mean() < expr.index.size:
            return _reduce_unequal(scope, expr, terms, lengths)
    if cells * expr.index.size > _FEWEST_FOR_MATRICES:
        product = _as_matrix_product(scope, expr, cells)
        if product is not None:
            return product
    result = op.identity
    for run in blocks(expr.index, cells):
        partial = _reduce_run(scope, expr, terms, run)
        result = op.compute(result, partial) if run.start else partial
    return result


def _reduce_run(scope: Scope, expr: ir.Reduce, terms: Expr, run: range) -> Any:
    inner = scope.over([expr.index], [run])
    values = with_rank(inner._value(terms), len(inner.shape))
    values = np.broadcast_to(values, (len(run), *values.shape[1:]))
    return reduce_first_axis(expr.op, values)


def _as_matrix_product(scope: Scope, expr: ir.Reduce, cells: int) -> np.ndarray | None:
    """Σ_j a[d, j] b[i, j], such as a linear predictor for each draw and each row, without an array over d, i and j."""
    guard, body = expr.args
    is_sum_of_products = expr.op == "add" and guard is ir.TRUE and isinstance(body, ir.Apply) and body.op == "mul"
    if not is_sum_of_products or not body.names.isdisjoint([ir.Noise.NAME, ir.Variable.NAME]):
        return None
    widest = max(body.args, key=lambda factor: len(factor.free)).free | {expr.index}
    left = ir.apply("mul", *[factor for factor in body.args if factor.free <= widest])
    right = ir.apply("mul", *[factor for factor in body.args if not factor.free <= widest])
    one_term = scope.over([expr.index], [range(1)])
    largest = max(one_term.size_of(left), one_term.size_of(right))
    if 4 * largest > cells:
        return None

    total = None
    for run in blocks(expr.index, largest):
        inner = scope.over([expr.index], [run])
        a, b = (real(with_rank(inner._value(side), len(inner.shape))) for side in (left, right))
        if not (np.isfinite(a).all() and np.isfinite(b).all()):  # a fault may be one that a zero hides
            return None
        product = _sum_over_first_axis(*(np.broadcast_to(side, (len(run), *side.shape[1:])) for side in (a, b)))
        total = product if total is None else total + product
    return total


def _sum_over_first_axis(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`(a * b).sum(axis=0)`, by multiplying matrices."""
    shape = np.broadcast_shapes(a.shape, b.shape)[1:]
    operands: list[Any] = []
    for side in (a, b):
        axes = [0, *(axis for axis in range(1, side.ndim) if side.shape[axis] > 1)]
        operands += [side.reshape([side.shape[axis] for axis in axes]), axes]
    kept = [axis for axis, size in enumerate(shape, 1) if size > 1]
    return np.einsum(*operands, kept, optimize=True).reshape(shape)


def _lengths(scope: Scope, expr: ir.Reduce) -> np.ndarray | None:
    """Each cell's `n`, if the guard starts with `index < n`, as that of a sum over a group or a sequence does."""
    guard = expr.args[0]
    match conjuncts(guard)[0]:
        case ir.Apply(op="lt", args=(index, ir.Lookup() as length)) if index is expr.index:
            if index in length.free or ir.Noise.NAME in expr.names:
                return None
            lengths = scope._value(length)
            if faults(lengths) is None:
                return np.broadcast_to(lengths, scope.shape)
    return None


def _reduce_unequal(scope: Scope, expr: ir.Reduce, terms: Expr, lengths: np.ndarray) -> np.ndarray:
    """Runs that double in length, each for the cells that reach it. So one long group does not cost the short ones."""
    op = OPS[expr.op]
    result = np.full(scope.shape, op.identity, dtype=float)
    start = 0
    while start < expr.index.size:
        reaching = np.nonzero(lengths > start)
        count = reaching[0].size
        if not count:
            break
        length = max(1, min(start, BLOCK // count))
        run = range(start, min(start + length, expr.index.size))
        partial = _reduce_run(scope.where(reaching), expr, terms, run)
        result[reaching] = op.compute(result[reaching], partial)
        start = run.stop
    return result


def _call(scope: Scope, expr: ir.Call) -> Any:
    """A matrix function is computed whole for each cell, and then one element of it is picked."""
    stacks = [scope.stack(arg) for arg in expr.args if isinstance(arg, ir.Array)]  # (*cells, row, column)
    subscripts = expr.args[len(stacks) :]
    cells = np.broadcast_shapes(*[stack.shape[:-2] for stack in stacks])
    matrices = [np.broadcast_to(stack, cells + stack.shape[-2:]) for stack in stacks]
    results = MATRIX_OPS[expr.op](*matrices)
    positions = [scope._value(subscript) for subscript in subscripts]
    each_cell = np.indices(cells, sparse=True)
    elements = results[(*each_cell, *map(as_positions, positions))]
    norms = [np.abs(stack).sum(axis=(-2, -1)) for stack in stacks]  # NaN where a matrix holds a fault
    return poison(elements, *positions, *norms)


def _within(scope: Scope, expr: ir.Within) -> Any:
    position = scope._value(expr.args[0])
    if _all_inside(position, expr.domain.size):
        return as_positions(position)
    return np.where(expr.domain.has_position(position), position, np.nan)


def _all_inside(positions: Any, size: int) -> bool:
    """Whether all are whole numbers from 0 to below `size`. For integers, it makes no array."""
    if np.size(positions) == 0:
        return True
    if is_float(positions) and not np.all(positions == np.floor(positions)):
        return False
    return np.min(positions) >= 0 and np.max(positions) < size


def _check(scope: Scope, expr: ir.Check) -> Any:
    value = scope._value(expr.args[0])
    ok = np.equal(scope._value(expr.args[1]), 1)
    return value if ok.all() else np.where(ok, value, np.nan)


def _find(scope: Scope, expr: ir.Find) -> Any:
    value = scope._value(expr.args[0])
    return poison(expr.domain.find(value), value)


def _opaque(scope: Scope, expr: Any) -> Any:
    """Noise comes from the scope's generator, and the call of a fitted estimator computes itself."""
    if isinstance(expr, ir.Noise):
        assert scope.noise is not None
        return scope.noise(expr, scope)
    return expr.compute(scope)


_RULES: dict[type, Callable[[Scope, Any], Any]] = {
    ir.Read: _read,
    ir.Lookup: _lookup,
    ir.Variable: _variable,
    ir.Apply: _apply,
    ir.Select: _select,
    ir.Reduce: _reduce,
    ir.Call: _call,
    ir.Within: _within,
    ir.Check: _check,
    ir.Find: _find,
}
