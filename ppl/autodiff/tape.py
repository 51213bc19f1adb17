"""Evaluate some expressions, and their gradient, by a fixed list of NumPy steps. Nothing is compiled.

Each subexpression gets a *slot* for its array, which has an axis for each index that it varies along. What reads no
input is computed once, as the tape is written, and equal steps are shared. A run fills the other slots in order.
Its gradient is the same list taken backwards, in which each step passes its adjoint on to its operands.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.autodiff import tape_steps as steps
from ppl.autodiff.forms import as_covariance
from ppl.autodiff.reductions import differentiable_form, guarded_term
from ppl.autodiff.staging import LARGEST_ARRAY
from ppl.autodiff.tape_steps import Axes, Operation, shape_of
from ppl.errors import TooLarge
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, as_positions, with_rank
from ppl.ir.expr import Expr, Index
from ppl.ir.ops import OPS, faults


class Output(NamedTuple):
    """An expression, and the axes along which its values are wanted."""

    expr: Expr
    axes: Axes


class _Slot(NamedTuple):
    number: int
    axes: Axes


class _Step(NamedTuple):
    slot: int
    compute: Any
    operands: tuple[int, ...]
    #: The slot of each operand that has an adjoint, with the rule for that.
    rules: tuple[tuple[int, steps.Rule], ...]
    is_elementwise: bool


class Tape:
    """Some expressions as functions of the `inputs`. Runs share nothing, so threads can share a tape."""

    def __init__(
        self, outputs: Iterable[Output], inputs: Mapping[str, tuple[int, ...]], arrays: Mapping[str, Any]
    ) -> None:
        """`inputs` has the shape of each array that changes, and `arrays` has the others."""
        writer = _Writer(inputs, arrays)
        with np.errstate(all="ignore"):
            self._outputs = [writer.aligned(writer.slot(expr), axes).number for expr, axes in outputs]
        self._inputs = writer.inputs
        self._steps = writer.steps
        needed = {operand for step in self._steps for operand in step.operands}.union(self._outputs)
        self._constants = [value if slot in needed else None for slot, value in enumerate(writer.constants)]

    @property
    def names(self) -> Iterable[str]:
        """The inputs that it reads."""
        return self._inputs.keys()

    @np.errstate(all="ignore")
    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """Give the array in each slot. The inputs are NumPy's floats, or arrays of those."""
        values = self._constants.copy()
        for name, slot in self._inputs.items():
            values[slot] = inputs[name]
        read = values.__getitem__
        for slot, compute, operands, _, _ in self._steps:
            values[slot] = compute(*map(read, operands))
        return values

    def outputs(self, run: Sequence[Any]) -> list[Any]:
        """Give each output of a run. It broadcasts to the shape of its axes."""
        return [run[slot] for slot in self._outputs]

    @np.errstate(all="ignore")
    def gradient(self, run: Sequence[Any], seeds: Sequence[np.ndarray | None]) -> dict[str, Any]:
        """Differentiate the sum of the outputs times their `seeds`, each of which has the full shape of its axes."""
        gradient = self._backwards(run, seeds, zero_wins=False)
        if any(math.isnan(each.sum() if each.ndim else each) for each in gradient.values()):
            return self._backwards(run, seeds, zero_wins=True)
        return gradient

    def _backwards(self, run: Sequence[Any], seeds: Sequence[np.ndarray | None], zero_wins: bool) -> dict[str, Any]:
        """With `zero_wins`, an adjoint times a derivative is zero if either is, though the other is not finite."""
        adjoints: list[Any] = [None] * len(run)
        read = run.__getitem__
        for slot, seed in zip(self._outputs, seeds, strict=False):
            if seed is not None:
                adjoints[slot] = seed if adjoints[slot] is None else adjoints[slot] + seed
        for slot, _, operands, rules, is_elementwise in reversed(self._steps):
            adjoint = adjoints[slot]
            if adjoint is None:
                continue
            adjoints[slot] = None
            arguments = (run[slot], *map(read, operands))
            for operand, rule in rules:
                if zero_wins and is_elementwise:
                    share = OPS["times"].compute(adjoint, rule(1.0, *arguments))
                else:
                    share = rule(adjoint, *arguments)
                adjoints[operand] = share if adjoints[operand] is None else adjoints[operand] + share
        return {name: adjoints[slot] for name, slot in self._inputs.items() if adjoints[slot] is not None}


class _Writer:
    """Turns expressions into steps."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], arrays: Mapping[str, Any]) -> None:
        self._shapes = shapes
        self._arrays = arrays
        self._scope = Scope(arrays)
        #: The slot of each input that is read.
        self.inputs: dict[str, int] = {}
        self.steps: list[_Step] = []
        #: For each slot, its value if that never changes, and otherwise None.
        self.constants: list[Any] = []
        self._slots: dict[Hashable, _Slot] = {}
        self._ranks: dict[Index, tuple[int, int]] = {}

    def slot(self, expr: Expr) -> _Slot:
        if expr not in self._slots:
            if expr.depth > ir.SHALLOW:  # work up from the bottom, so that nothing has far to recurse
                for part in ir.leaves_first(expr, self._is_deep_and_new):
                    self._slots[part] = self._write(part)
            if expr not in self._slots:
                self._slots[expr] = self._write(expr)
        return self._slots[expr]

    def _is_deep_and_new(self, part: Expr) -> bool:
        return part.depth > ir.SHALLOW and part not in self._slots and not part.binds and self._varies(part)

    def _varies(self, expr: Expr) -> bool:
        return not expr.names.isdisjoint(self._shapes)

    def _write(self, expr: Expr) -> _Slot:
        if not self._varies(expr):
            return self._tabulated(expr)
        match expr:
            case ir.Read() if expr.name in self._shapes and not any(map(self._varies, expr.args)):
                return self._element(self._input(expr.name), self._shapes[expr.name], expr.args)
            case ir.Apply():
                return self._operation(expr)
            case ir.Select():
                return self._choice(expr.args)
            case ir.Check():
                return self._elementwise("check", steps.CHECK, [self.slot(expr.args[0]), self._holds(expr.args[1])])
            case ir.Reduce():
                return self._reduction(expr)
            case ir.Call(op="cholesky" | "inverse" | "logdet" | "det") if not any(map(self._varies, expr.args[1:])):
                return self._matrix_function(expr)
        names = sorted(expr.names.intersection(self._shapes))
        axes = self._in_order(_in_order_of_reading(expr))
        return self._step(expr, steps.opaque(expr, axes, names, self._arrays), [*map(self._input, names)], axes)

    # Slots

    def _in_order(self, indexes: Iterable[Index]) -> Axes:
        """Every array has its axes in one order, with the longest last."""
        for index in indexes:
            self._ranks.setdefault(index, (index.size, len(self._ranks)))
        axes = tuple(sorted(indexes, key=self._ranks.__getitem__))
        if math.prod(shape_of(axes)) > LARGEST_ARRAY:
            raise TooLarge(f"this needs an array of more cells than the limit of {LARGEST_ARRAY:,}")
        return axes

    def _new(self, axes: Axes, constant: Any = None) -> _Slot:
        self.constants.append(constant)
        return _Slot(len(self.constants) - 1, axes)

    def _input(self, name: str) -> _Slot:
        if name not in self.inputs:
            self.inputs[name] = self._new(()).number
        return _Slot(self.inputs[name], ())

    def _number(self, value: float) -> _Slot:
        if ("number", value) not in self._slots:
            self._slots["number", value] = self._new((), np.float64(value))
        return self._slots["number", value]

    def _tabulated(self, expr: Expr) -> _Slot:
        if isinstance(expr, ir.Const):
            return self._number(expr.value)
        axes = self._in_order(_in_order_of_reading(expr))
        values = with_rank(self._scope.over(axes).evaluate(expr), len(axes))
        if values.size == 1 or (values.size and (values == values.flat[0]).all()):
            return self._number(float(values.flat[0]))
        axes = tuple(index for index, size in zip(axes, values.shape, strict=True) if size != 1)
        return self._new(axes, np.ascontiguousarray(values.squeeze(), float))

    def _step(self, key: Hashable, operation: Operation, operands: Sequence[_Slot], axes: Axes) -> _Slot:
        """Add a step, unless there is an equal one. One whose operands are all constant is done at once."""
        numbers = tuple(operand.number for operand in operands)
        key = (key, numbers, axes)
        if key in self._slots:
            return self._slots[key]
        constants = [self.constants[number] for number in numbers]
        if all(constant is not None for constant in constants):
            slot = self._new(axes, operation.compute(*constants))
        else:
            slot = self._new(axes)
            pairs = zip(numbers, operation.rules, strict=True)
            rules = tuple((number, rule) for number, rule in pairs if rule and self.constants[number] is None)
            self.steps.append(_Step(slot.number, operation.compute, numbers, rules, operation.is_elementwise))
        self._slots[key] = slot
        return slot

    def aligned(self, slot: _Slot, axes: Axes) -> _Slot:
        if slot.axes == axes or (not slot.axes and self.constants[slot.number] is not None):
            return slot
        return self._step(("aligned", slot.axes), steps.alignment(slot.axes, axes), [slot], axes)

    def _filled(self, slot: _Slot, axes: Axes) -> _Slot:
        if len(slot.axes) == len(axes):
            return self.aligned(slot, axes)
        return self._step("filled", steps.filling(axes), [self.aligned(slot, axes)], axes)

    def _axes_of(self, slots: Sequence[_Slot]) -> Axes:
        return self._in_order(dict.fromkeys(index for slot in slots for index in slot.axes))

    def _elementwise(self, key: Hashable, operation: Operation, operands: Sequence[_Slot]) -> _Slot:
        axes = self._axes_of(operands)
        return self._step(key, operation, [self.aligned(operand, axes) for operand in operands], axes)

    # Each kind of expression

    def _element(self, whole: _Slot, shape: tuple[int, ...], subscripts: Sequence[Expr]) -> _Slot:
        """Pick the cells of an array at positions that never change. A position that is a fault gives a fault."""
        indexes = tuple(dict.fromkeys(each for each in subscripts if isinstance(each, Index)))
        if len(indexes) == len(subscripts) and shape_of(indexes) == shape:
            return self.aligned(_Slot(whole.number, indexes), self._in_order(indexes))
        axes = self._in_order(dict.fromkeys(index for each in subscripts for index in _in_order_of_reading(each)))
        scope = self._scope.over(axes)
        cells = np.zeros(scope.shape, np.intp)
        is_fault = np.zeros(scope.shape, bool)
        for subscript, size in zip(subscripts, shape, strict=True):
            positions = scope.evaluate(subscript)
            cells = cells * size + as_positions(positions)
            if faults(positions) is not None:
                is_fault = is_fault | np.isnan(positions)
        picked = self._step(tuple(subscripts), steps.gathering(shape, np.asarray(cells)), [whole], axes)
        if not is_fault.any():
            return picked
        return self._elementwise("check", steps.CHECK, [picked, self._new(axes, ~is_fault)])

    def _operation(self, expr: ir.Apply) -> _Slot:
        match expr:
            case ir.Apply(op="neg", args=(ir.Apply(op="neg", args=(inner,)),)):
                return self.slot(inner)
        operands = [self.slot(arg) for arg in expr.args]
        if OPS[expr.op].identity is None:
            return self._elementwise(expr.op, steps.elementwise(expr.op, len(operands)), operands)
        return self._associative(expr.op, operands)

    def _associative(self, op: str, operands: Sequence[_Slot]) -> _Slot:
        """The constants are taken together first, and then the smallest arrays."""

        def order(slot: _Slot) -> tuple[bool, int]:
            return self.constants[slot.number] is None, math.prod(shape_of(slot.axes))

        def combined(left: _Slot, right: _Slot) -> _Slot:
            if op in ("add", "mul") and left == self._number(OPS[op].identity or 0):
                return right
            return self._elementwise(op, steps.elementwise(op, 2), [left, right])

        return functools.reduce(combined, sorted(operands, key=order))

    def _holds(self, condition: Expr) -> _Slot:
        """Give a condition for which a fault counts as false. Comparisons then need not look for faults."""
        if not self._varies(condition) or not isinstance(condition, ir.Apply) or condition.op not in steps.TESTS:
            return self._elementwise("holds", steps.HOLDS, [self.slot(condition)])
        operands = map(self._holds if condition.op == "and" else self.slot, condition.args)
        test = steps.TESTS[condition.op]
        return functools.reduce(lambda a, b: self._elementwise(("test", condition.op), test, [a, b]), operands)

    def _choice(self, args: Sequence[Expr]) -> _Slot:
        """A branch that no cell can take gets no steps."""
        cases = []
        default = args[-1]
        for condition, value in zip(args[:-1:2], args[1::2], strict=True):
            test = self.slot(condition)
            holds = self.constants[test.number]
            if holds is not None and np.all(holds == 1):
                default = value
                break
            if holds is None or np.any(holds):
                cases.append((test, self.slot(value)))
        result = self.slot(default)
        for test, taken in reversed(cases):
            holds = self.constants[test.number]
            if holds is None or faults(holds) is not None:
                result = self._elementwise("choice", steps.CHOICE, [test, taken, result])
            else:
                as_mask = self._elementwise("holds", steps.HOLDS, [test])
                result = self._elementwise("choice", steps.SOUND_CHOICE, [as_mask, taken, result])
        return result

    def _reduction(self, expr: ir.Reduce) -> _Slot:
        index = expr.index
        if expr.op in ("logaddexp", "mul", "min", "max") and (in_sums := differentiable_form(expr)):
            return self.slot(in_sums)
        term = guarded_term(expr)
        if expr.op == "add" and isinstance(term, ir.Apply) and term.op == "mul":
            factors = sorted(map(self.slot, term.args), key=lambda slot: math.prod(shape_of(slot.axes)))
            left = self._associative("mul", factors[:-1])
            right = factors[-1]
            if index in left.axes and index in right.axes:
                axes = self._in_order([each for each in dict.fromkeys(left.axes + right.axes) if each is not index])
                key = ("contraction", left.axes, right.axes)
                return self._step(key, steps.contraction(left.axes, right.axes, axes), [left, right], axes)
        terms = self.slot(term)
        axes = self._in_order(dict.fromkeys([*terms.axes, index]))
        remaining = tuple(each for each in axes if each is not index)
        operation = steps.reduction(expr.op, axes, index)
        return self._step((expr.op, index), operation, [self._filled(terms, axes)], remaining)

    def _matrix_function(self, call: ir.Call) -> _Slot:
        """The function is computed whole, for each matrix that differs, and then an element of it is picked."""
        matrix, *position = call.args
        assert isinstance(matrix, ir.Array)
        if (call.op, matrix) not in self._slots:
            checked = as_covariance(matrix) if call.op == "cholesky" else None
            entries = self.slot((checked[0] if checked else matrix).args[0])
            batch = tuple(index for index in entries.axes if index not in matrix.binds)
            function = steps.matrix_function(call.op, matrix.domain.size, checked is not None)
            matrices = self._filled(entries, (*batch, *matrix.binds))
            self._slots[call.op, matrix] = self._step((call.op, checked is None), function, [matrices], batch)
        results = self._slots[call.op, matrix]
        shape = shape_of((*results.axes, *matrix.binds[: len(position)]))
        return self._element(results, shape, [*results.axes, *position])


def _in_order_of_reading(expr: Expr) -> list[Index]:
    """Give the free indexes in an order that is the same in every run, so that sums are rounded alike."""
    if len(expr.free) < 2:
        return list(expr.free)
    return [part for part in ir.leaves_first(expr, lambda part: part.free) if part in expr.free]
