"""Compile the statements of `ppl.autodiff` into one native function.

A density has careful formulas for extreme arguments, behind conditions that are marked `rarely`. So that ordinary
arguments do not pay for them, a loop that has any is written in two versions: with them, and without.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ppl.autodiff.derivatives import Finite, times
from ppl.autodiff.statements import Assign, External, Factorise, Nest, Scan, Statement, Storage, Triangular
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.ops import OPS, SciPyFunction
from ppl.ir.traversal import rewrite, walk
from ppl.native import lapack
from ppl.native.fusing import Fused, fused, is_vectorisable, longest, parts_of, without_zeroing
from ppl.native.instructions import REAL, TRUTH, WHOLE, Value
from ppl.native.llvm import Native, literal
from ppl.native.storing import Storer, private_arrays

_TILE_CELLS = 1 << 13  # of a matrix, which fit in the processor's second cache with room to spare
_SHORTEST_INTERLEAVED = 100
_LARGEST_JAMMED = 16  # subexpressions
_JAMMED = 4  # positions of an outer loop


class Compiled(NamedTuple):
    function: Native
    #: For each of the function's arrays: a constant, or the name of one that it works in.
    arguments: Sequence[np.ndarray | str]


def compile_statements(statements: Sequence[Statement], storage: Mapping[str, Storage]) -> Compiled:
    statements, stored_first = without_zeroing(statements, storage)
    writer = _Writer(storage, private_arrays(statements, storage))
    for name, array in storage.items():
        if array.initial is not None and name not in stored_first:
            writer.fill(name, array.initial)
    for statement in fused(statements):
        writer.write(statement)
    return Compiled(writer.function.compiled(), writer.arguments)


class _Turn(NamedTuple):
    """A nest's share of one turn of an innermost loop, with the positions of those other indexes that are not bound."""

    nest: Nest
    positions: Mapping[Index, str]


class _Range(NamedTuple):
    """The positions of an innermost loop, and about how many they are."""

    start: str | int
    stop: str | int
    length: int


class _UsualVersion(NamedTuple):
    """A loop's assignments as they are where none of its rare conditions holds."""

    assigns: Sequence[Assign]
    #: The innermost come first.
    rare_conditions: Sequence[Expr]


def _usual_version(assigns: Sequence[Assign]) -> _UsualVersion:
    conditions: list[Expr] = []

    def simplified(part: Expr) -> Expr:
        match part:
            case ir.Apply(op="rarely"):
                conditions.append(part)
                return ir.FALSE
            case ir.Apply(op="times"):  # a factor may have become a constant
                return times(*part.args)
        return ir.Const(0.0) if _is_always_zero(part) else part

    together = Expr().with_args([assign.value for assign in assigns])  # so that they go on sharing their parts
    values = rewrite(together, simplified, lambda part: True).args
    usual = []
    for assign, value in zip(assigns, values, strict=True):
        if not (assign.op == "add" and ir.is_const(value, 0)):
            usual.append(assign._replace(value=value))
    return _UsualVersion(usual, conditions)


def _is_always_zero(expr: Expr) -> bool:
    """Whether a product or a choice is zero, and cannot be a fault."""
    match expr:
        case ir.Apply(op="mul", args=(*factors, ir.Const(value=0))):
            return all(isinstance(factor, Finite) for factor in factors)
        case ir.Select():
            is_sound = all(isinstance(test, ir.Apply) and test.op == "holds" for test, _ in expr.cases)
            return is_sound and all(ir.is_const(value, 0) for value in expr.values)
    return False


def _calls_special_function(expr: Expr) -> bool:
    """These take one number at a time, so a loop that calls one cannot be vectorised."""
    ops = {part.op for part in walk(expr) if isinstance(part, ir.Apply)}
    return any(op in ("lgamma", "digamma", "beta_cdf") or isinstance(OPS[op].native, SciPyFunction) for op in ops)


class _Writer(Storer):
    """Writes statements."""

    def write(self, statement: Statement | Fused) -> None:
        with self.scope():  # what one statement has read, the next may have changed
            match statement:
                case Fused():
                    self._fused(statement.nests)
                case Nest():
                    self._nest(statement)
                case Scan():
                    with self.over(statement.along, backwards=statement.backwards):
                        for inner in statement.statements:
                            self.write(inner)
                case Factorise():
                    with self.over_all(statement.indexes):
                        lapack.factorise(self, statement)
                case Triangular():
                    with self.over_all(statement.indexes):
                        lapack.multiply(self, statement)
                case External():
                    self._call(statement)

    def _call(self, statement: External) -> None:
        function = self.function
        table = function.variable(f"[{len(statement.arrays)} x ptr]", "poison")
        for n, array in enumerate(statement.arrays):
            # A constant is passed as it is, whatever its type.
            pointer = self.address(array).pointer if isinstance(array, str) else self.add_argument(array)
            function.store("ptr", pointer, function.element("ptr", table, n))
        function.call("void", statement.symbol, ("ptr", table))

    # Loop nests that vectorise

    def _fused(self, nests: Sequence[Nest]) -> None:
        """Write nests of one length. If some have further indexes, all take a tile of that length at a time."""
        size = max(index.size for index in nests[0].indexes)
        width = max(math.prod(index.size for index in nest.indexes) for nest in nests) // size
        tile = max(256, _TILE_CELLS // width // 16 * 16)
        if width == 1 or len(nests) == 1 or tile >= size:
            self._within(nests, _Range(0, size, size))
            return
        function = self.function
        with function.loop(math.ceil(size / tile) * tile, step=tile) as start:
            end = function.offset(tile, (start, 1))
            stop = function.call(WHOLE, "llvm.smin.i64", (WHOLE, end), (WHOLE, str(size)))
            self._within(nests, _Range(start, stop, tile))

    def _within(self, nests: Sequence[Nest], positions: _Range) -> None:
        for are_single, run in itertools.groupby(nests, lambda nest: len(nest.indexes) == 1):
            if are_single:
                self._shared_loop([_Turn(nest, {}) for nest in run], positions)
            else:
                for nest in run:
                    self._jammed(nest, positions)

    def _jammed(self, nest: Nest, positions: _Range) -> None:
        """Write a nest of several indexes. A light one takes a few positions of an outer index in each inner turn.

        In a product of matrices, that saves most loads and stores, and gives several sums to add to at once.
        """
        *outer, jammed, _ = sorted(nest.indexes, key=lambda index: index.size)
        is_light = sum(1 for _ in parts_of(nest)) <= _LARGEST_JAMMED and all(op == "add" for *_, op in nest.assigns)
        together = _JAMMED if is_light else 1
        whole = jammed.size // together * together
        function = self.function
        with self.over_all(outer):
            if whole:
                with function.loop(whole, step=together) as first:
                    places = [function.offset(n, (first, 1)) for n in range(together)]
                    self._shared_loop([_Turn(nest, {jammed: place}) for place in places], positions)
            if whole < jammed.size:
                self._shared_loop([_Turn(nest, {jammed: str(n)}) for n in range(whole, jammed.size)], positions)

    def _shared_loop(self, turns: Sequence[_Turn], positions: _Range) -> None:
        """Write one innermost loop for several nests."""
        running_sums = [self._running_sums(longest(turn.nest), turn.nest.assigns) for turn in turns]
        interleave = positions.length >= _SHORTEST_INTERLEAVED
        with self.function.loop(positions.stop, positions.start, vectorise=True, interleave=interleave) as position:
            for turn, sums in zip(turns, running_sums, strict=True):
                with self._at({**turn.positions, longest(turn.nest): position}):
                    self._assign(turn.nest.assigns, sums)
        for turn, sums in zip(turns, running_sums, strict=True):
            with self._at(turn.positions):
                self._add_running_sums(sums)

    @contextmanager
    def _at(self, positions: Mapping[Any, str]) -> Iterator[None]:
        with self.scope():
            for index, position in positions.items():
                self.bind(index, Value(position, WHOLE))
            yield

    # Other loop nests

    def _nest(self, nest: Nest) -> None:
        """The longest loop is innermost."""
        if len(nest.indexes) > 1 and is_vectorisable(nest):
            self._fused([nest])
            return
        indexes = sorted(nest.indexes, key=lambda index: index.size)
        innermost = indexes.pop() if indexes else None
        usual = _usual_version(nest.assigns)
        with self.over_all(indexes):
            if not usual.rare_conditions:
                self._inner_loop(innermost, nest.assigns)
            elif innermost is None or any(_calls_special_function(assign.value) for assign in nest.assigns):
                self._inner_loop(innermost, nest.assigns, usual)  # it has no vector form to lose, so each cell chooses
            else:
                self._two_inner_loops(innermost, nest.assigns, usual)

    def _two_inner_loops(self, index: Index, assigns: Sequence[Assign], usual: _UsualVersion) -> None:
        """Run the careful loop if a rare condition holds at any position, and otherwise the usual one."""
        flags = [self._holds_anywhere(condition, index) for condition in usual.rare_conditions]
        needs_care = self.either(*flags)
        with self.seldom(needs_care):
            self._inner_loop(index, assigns)
        with self.function.when(self.negated(needs_care)):
            self._inner_loop(index, usual.assigns)

    def _holds_anywhere(self, condition: Expr, index: Index) -> str:
        if index not in condition.free:
            return self.value(condition).name
        function = self.function
        so_far = function.variable(TRUTH, "false")
        with self.over(index, vectorise=True):
            flag = self.either(function.load(TRUTH, so_far), self.value(condition).name)
            function.store(TRUTH, flag, so_far)
        return function.load(TRUTH, so_far)

    def _inner_loop(self, index: Index | None, assigns: Sequence[Assign], usual: _UsualVersion | None = None) -> None:
        """Write one loop. Given a `usual` version, each cell chooses between the two."""
        function = self.function
        running_sums = self._running_sums(index, assigns)
        with self.over(index, vectorise=True) if index else nullcontext():
            if usual is None:
                self._assign(assigns, running_sums)
            else:
                needs_care = function.variable(TRUTH, "true")
                with self._unless(usual.rare_conditions):
                    self._assign(usual.assigns, running_sums)
                    function.store(TRUTH, "false", needs_care)
                with self.seldom(function.load(TRUTH, needs_care)):
                    self._assign(assigns, running_sums)
        self._add_running_sums(running_sums)

    def _running_sums(self, index: Index | None, assigns: Sequence[Assign]) -> dict[ir.Read, str]:
        """A cell that a whole loop adds to is kept in a register meanwhile."""
        running_sums = {}
        for target, _, op in assigns:
            if op == "add" and index is not None and index not in target.free:
                running_sums[target] = self.function.variable(REAL, literal(-0.0))
        return running_sums

    def _add_running_sums(self, running_sums: Mapping[ir.Read, str]) -> None:
        for target, running_sum in running_sums.items():
            self.update(self.cell(target), self.load(running_sum), "add")

    @contextmanager
    def _unless(self, conditions: Iterable[Expr]) -> Iterator[None]:
        """Write code for where no condition holds. Each is computed only once those before it have failed."""
        with self.scope(), ExitStack() as branches:
            for condition in conditions:
                fails = self.negated(self.value(condition).name)
                branches.enter_context(self.function.when(fails))
            yield

    def _assign(self, assigns: Sequence[Assign], running_sums: Mapping[ir.Read, str]) -> None:
        """All the values are computed before any is stored."""
        values = [self.real(self.value(assign.value)) for assign in assigns]
        for assign, value in zip(assigns, values, strict=True):
            place = running_sums.get(assign.target)
            if place is None:
                place = self.cell(assign.target)
            self.update(place, value, assign.op)
