"""Run a recurrence such as `x[t] ~ Normal(a * x[t-1], 1)` as a native loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Loop, Node, Step, names_in
from ppl.native.emit import Emitter
from ppl.native.instructions import REAL, TRUTH, WHOLE, NotNative, Value, constant
from ppl.native.llvm import Function, literal
from ppl.native.symbols import generator_address, link_numpy_sampler

_LARGEST_STORED = 1 << 24  # cells
_LARGEST_POISSON_RATE = 1e18  # above this, a draw would not fit in 64 bits


def run_natively(
    loop: Loop,
    nodes: Mapping[str, Node],
    arrays: Mapping[str, Any],
    formula: Callable[[Node], Expr],
    lead: Sequence[Index],
    rng: np.random.Generator | None,
) -> int | None:
    """Fill in the loop's arrays, whose first axes are `lead`. Gives the first position that has a fault, if any."""
    writer = _RecurrenceWriter(loop, nodes, arrays, formula, lead)
    function = writer.function
    with function.loop("%stop") as draw:
        for index in lead:
            writer.bind(index, Value(draw, WHOLE))
        writer.write(loop, ())
    native = function.compiled(function.load(WHOLE, writer.first_fault))

    generator = generator_address(rng) if rng else 0
    draw_count = math.prod(index.size for index in lead)
    sound_steps = native(writer.arguments, generator, draw_count)
    if sound_steps == loop.index.size:
        return None
    if loop.backwards:
        return loop.index.size - 1 - sound_steps
    return sound_steps


class _Sampler(Emitter):
    """Emits `Noise` as calls of NumPy's samplers. The function's `%start` is the address of the bit generator."""

    def emit(self, expr: Expr) -> Value:
        if not isinstance(expr, ir.Noise):
            return super().emit(expr)
        if expr.kind in ("truncated", "own"):
            raise NotNative
        if expr.kind == "categorical":
            (weights,) = expr.args
            assert isinstance(weights, ir.Array)
            return self._categorical(weights)
        return self._noise(expr.kind, [self.real(self.value(arg)) for arg in expr.args])

    def _noise(self, kind: str, args: Sequence[Value]) -> Value:
        """A sampler is given 1 in place of an argument that is a fault, and its draw is then a fault too."""
        faults = [self.apply("missing", arg) for arg in args]
        if kind == "poisson":
            is_too_large = self.apply("lt", _LARGEST_POISSON_RATE, args[0])
            faults = [Value(self.apply("or", faults[0], is_too_large).name, TRUTH)]
        usable = [self.choose(fault, constant(1.0), arg) for fault, arg in zip(faults, args, strict=True)]
        if kind == "binomial":
            n, p = usable
            scratch = self.function.variable("[32 x i64]", "zeroinitializer")  # NumPy keeps its set-up here
            operands = [(REAL, p.name), (WHOLE, self.whole(n).name), ("ptr", scratch)]
        else:
            operands = [(REAL, arg.name) for arg in usable]
        return self.spoilt(self._draw(kind, *operands), *[fault.name for fault in faults])

    def _draw(self, kind: str, *operands: tuple[str, str]) -> Value:
        name = "random_standard_uniform" if kind == "random" else f"random_{kind}"
        if not link_numpy_sampler(name):
            raise NotNative
        type = WHOLE if kind in ("binomial", "poisson") else REAL
        generator = self.function.let("inttoptr i64 %start to ptr")
        return Value(self.function.call(type, name, ("ptr", generator), *operands), type)

    def _categorical(self, weights: ir.Array) -> Value:
        """The draw is the number of running totals that a uniform share of the whole has reached."""
        function = self.function
        (k,) = weights.binds
        (weight,) = weights.args
        self.hoist(weight, {k})
        whole = self.value(ir.Reduce("add", k, ir.TRUE, weight))
        share = self.apply("mul", whole, self._draw("random"))
        total = function.variable(REAL, literal(0.0))
        count = function.variable(WHOLE, "0")
        with self.over(k):
            so_far = self.apply("add", self.load(total), self.value(weight))
            reached = Value(function.let(f"fcmp ole double {so_far.name}, {share.name}"), TRUTH)
            function.store(REAL, so_far.name, total)
            function.store(WHOLE, self.apply("add", self.load(count, WHOLE), reached).name, count)
        return self.spoilt(self.load(count, WHOLE), self.fault(whole))


class _RecurrenceWriter(_Sampler):
    """Writes the steps of one loop, for one draw."""

    def __init__(
        self,
        loop: Loop,
        nodes: Mapping[str, Node],
        arrays: Mapping[str, Any],
        formula: Callable[[Node], Expr],
        lead: Sequence[Index],
    ) -> None:
        super().__init__(Function(), arrays)
        self._loop = loop
        self._names = frozenset(names_in(loop))
        self._nodes = nodes
        self._formula = formula
        self._lead = lead
        #: The variable that counts the loop's steps before its first fault.
        self.first_fault = self.function.variable(WHOLE, str(loop.index.size))

    def write(self, step: Step, bound: tuple[Index, ...]) -> None:
        """`bound` has the indexes of the loops around the step."""
        if isinstance(step, Loop):
            with self.over(step.index, backwards=step.backwards):
                for inner in step.steps:
                    self.write(inner, (*bound, step.index))
            return
        assert isinstance(step, str)
        node = self._nodes[step]
        expr = self._precomputed(ir.select(node.defined, self._formula(node), ir.FAULT))
        unbound = [index for index in node.axes if index not in bound]
        with self.scope(), self.over_all(unbound):  # what a node has read may be written before the next one runs
            value = self.real(self.value(expr))
            positions = [self.value(index).name for index in (*self._lead, *node.axes)]
            self.function.store(REAL, value.name, self.place(self._arrays[step], positions))
            self._note_fault(self.apply("and", self.apply("missing", value), self.value(node.defined)))

    def _note_fault(self, is_fault: Value) -> None:
        time = self._loop.index
        steps_taken = self.value(time.size - 1 - time if self._loop.backwards else time)
        before = self.load(self.first_fault, WHOLE)
        earliest = self.choose(is_fault, self.apply("min", steps_taken, before), before)
        self.function.store(WHOLE, earliest.name, self.first_fault)

    def _precomputed(self, expr: Expr) -> Expr:
        """Let NumPy compute the matrix functions, and all that is the same at every step."""
        replacements: dict[Expr, Expr] = {}

        def replaced(part: Expr) -> Expr:
            if part not in replacements:  # the walk did not enter it, so it is worth storing
                axes = sorted(part.free, key=lambda index: (index.name, index.size))
                values = Scope(self._arrays).over(axes).full(part)
                replacements[part] = ir.Lookup(np.array(values), axes)
            return replacements[part]

        for part in ir.leaves_first(expr, lambda part: not self._is_worth_storing(part)):
            operands = [replaced(operand) for operand in part.args]
            replacements[part] = part.with_args(operands) if operands else part
        return replaced(expr)

    def _is_worth_storing(self, part: Expr) -> bool:
        if not part.names.isdisjoint(self._names) or ir.Noise.NAME in part.names:
            return False
        if math.prod(index.size for index in part.free) > _LARGEST_STORED:
            return False
        if isinstance(part, ir.Call):
            return True
        return isinstance(part, ir.Reduce | ir.Apply) and self._loop.index not in part.free
