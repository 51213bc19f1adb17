"""Cut expressions into stages, each a simple loop nest that writes one array.

An expression is *live* if it reads one of the program's arrays. One that is not depends on data alone, and is computed
here, once. A reduction, a matrix function, an irregular read and a part that has fewer indexes than the loop around it
each become a stage of their own. What is left in a loop is plain arithmetic on consecutive cells, which vectorises and
is easy to differentiate.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

from ppl.autodiff.derivatives import Finite
from ppl.autodiff.forms import as_covariance, canonical, solved_for_one_vector
from ppl.autodiff.reductions import differentiable_form, guarded_term
from ppl.autodiff.statements import Assign, Factorise, Inversion, Nest, Scan, Statement, Storage
from ppl.errors import TooLarge
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index, apply, select
from ppl.ir.foreign import Foreign
from ppl.ir.ops import OPS
from ppl.ir.traversal import walk

MOST_STAGES = 3000
LARGEST_ARRAY = 1 << 27  # cells
_LARGEST_STORED = 1 << 22  # cells: a larger function of the data is computed from its parts each time
_TEMPORARY = "`stage"
#: What is wanted of a matrix: its Cholesky factor; or its inverse, by that factor or else by its LU factors.
_Kind = Literal["cholesky", "definite", "general"]


def is_temporary(name: str) -> bool:
    """Whether an array got its name here, and not from the caller."""
    return _TEMPORARY in name


class _Level(NamedTuple):
    """A list of statements inside the scans along `bound`."""

    statements: list[Statement]
    bound: tuple[Index, ...]
    #: The arrays that the innermost of those scans writes.
    names: set[str]


class _Loop(NamedTuple):
    """The loop that an expression is being made plain for."""

    #: All its indexes, with those of the scans around it.
    indexes: tuple[Index, ...]
    level: _Level
    #: The plain form of each subexpression so far.
    plain: dict[Expr, Expr]


class Source(NamedTuple):
    """The array of the matrices that were factorised. Its last two axes are their rows and columns."""

    cell: ir.Read
    axes: list[Index]


class Stages:
    """A program that is being written: its arrays, and the statements that fill them."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self.constants = constants
        self.storage: dict[str, Storage] = {}
        self.statements: list[Statement] = []
        #: For each array of factors, what it was made from.
        self.sources: dict[str, Source] = {}
        #: The arrays in which any fault or infinity spoils the result, so that their derivatives need no care.
        self.regular: set[str] = set()
        self._levels = [_Level(self.statements, (), set())]
        # Nothing is computed twice. The first two have the keys of `canonical`.
        self._stages: dict[Hashable, str] = {}
        self._factorisations: dict[tuple[Hashable, _Kind], Factorise] = {}
        self._precomputed: dict[tuple[Expr, bool], Expr] = {}

    def is_live(self, expr: Expr) -> bool:
        return any(name in self.storage for name in expr.names)

    def declare(
        self, shape: Sequence[int], name: str | None = None, plain: bool = False, initial: float | None = None
    ) -> str:
        """Add an array, and give its name. `Storage` explains the last two arguments."""
        if len(self.storage) >= MOST_STAGES or math.prod(shape) > LARGEST_ARRAY:
            message = f"this density needs more than {MOST_STAGES:,} arrays, or one of over {LARGEST_ARRAY:,} cells"
            raise TooLarge(message, hint="write repeated lines with a plate, and let finite unknowns meet in few ways")
        if name is None:
            name = f"{_TEMPORARY}{len(self.storage)}"
        self.storage[name] = Storage(tuple(shape), plain, initial)
        return name

    def append(self, statement: Statement) -> None:
        """Add a statement that is already plain, inside any scan that is open."""
        self._levels[-1].statements.append(statement)

    def note_written(self, names: Iterable[str]) -> None:
        """Say that statements which were appended write these arrays."""
        _note_written(self._levels[-1], names)

    @contextmanager
    def scan(self, along: Index, backwards: bool, names: Iterable[str]) -> Iterator[None]:
        """Within this, whatever reads one of `names` is computed for one position after another."""
        scan = Scan(along, backwards)
        outer = self._levels[-1]
        inner = _Level(scan.statements, (*outer.bound, along), set(names))
        self._levels.append(inner)
        yield
        self._levels.pop()
        outer.statements.append(scan)
        _note_written(outer, inner.names)

    def assign(self, target: ir.Read, value: Expr, over: Iterable[Index], op: str | None = None) -> None:
        """Add the stages for `target = value`, or `target = op(target, value)`, at every position of some indexes."""
        level = self._level_of(value.names | {target.name})
        indexes = tuple(index for index in over if index not in level.bound)
        value = self._in_loop(value, _Loop((*level.bound, *indexes), level, {}))
        subscripts = [self._precompute(subscript, is_subscript=True) for subscript in target.args]
        level.statements.append(Nest(indexes, [Assign(ir.Read(target.name, subscripts), value, op)]))

    def define(self, value: Expr) -> Expr:
        """Give an equal expression that only reads an array, whose cells are computed once."""
        if isinstance(value, ir.Reduce) and self.is_live(value):
            value = self._other_form(value) or value
        if self.is_live(value):
            return self._own_stage(value)
        return self._precompute(value)

    def plain(self, value: Expr, over: Sequence[Index]) -> Expr:
        """Give an equal expression that is only arithmetic, for a loop over some indexes."""
        return self._in_loop(value, _Loop(tuple(over), self._levels[-1], {}))

    def _level_of(self, names: Iterable[str]) -> _Level:
        """The innermost scan that writes one of some arrays. What reads none is computed before all scans."""
        for level in reversed(self._levels):
            if not level.names.isdisjoint(names):
                return level
        return self._levels[0]

    # Making an expression plain

    def _operand(self, expr: Expr, loop: _Loop) -> Expr:
        """Make an operand plain, by computing it either in this loop or in a stage of its own."""
        if expr not in loop.plain:
            if self.is_live(expr) and self._is_better_apart(expr, loop):
                loop.plain[expr] = self._own_stage(expr)
            else:
                if expr.depth > ir.SHALLOW:
                    self._deep_parts_first(expr, loop)
                loop.plain[expr] = self._in_loop(expr, loop)
        return loop.plain[expr]

    def _deep_parts_first(self, expr: Expr, loop: _Loop) -> None:
        """Work up a deep expression from its bottom, so that `_in_loop` has not far to recurse."""

        def is_pending(part: Expr) -> bool:
            if part.depth <= ir.SHALLOW or part in loop.plain or part.binds:
                return False
            return self.is_live(part) and not self._is_better_apart(part, loop)

        for part in ir.leaves_first(expr, is_pending):
            if part is not expr:
                self._operand(part, loop)

    def _is_better_apart(self, expr: Expr, loop: _Loop) -> bool:
        match expr:
            case ir.Read() if _is_regular(expr):
                return False
            case ir.Reduce() | ir.Call():  # these make their own stages
                return False
            case ir.Apply(op="rarely"):  # the mark stays, so that the loop can be written a second time without it
                return False
        level = self._level_of(expr.names)
        loop_cells = _cells(loop.indexes)
        is_repeated = loop_cells > 4 and 2 * _cells({*expr.free, *level.bound}) <= loop_cells
        is_gather = isinstance(expr, ir.Read) and bool(expr.free) and not level.bound
        return is_repeated or is_gather or level is not loop.level

    def _in_loop(self, expr: Expr, loop: _Loop) -> Expr:
        """Make an expression's operands plain, and leave the expression itself in this loop."""
        if not self.is_live(expr):
            return self._precompute(expr)
        operands = expr.args
        match expr:
            case ir.Reduce():
                rewritten = self._other_form(expr)
                if rewritten is None:
                    return self._own_stage(expr)
                return self._operand(rewritten, loop)
            case ir.Call():
                return self._operand(self._matrix_function(expr), loop)
            case ir.Read():
                return self._read(expr, loop)
            case ir.Select(args=(condition, chosen, otherwise)):
                condition = self._operand(condition, loop)
                if ir.is_const(condition, True) or ir.is_const(condition, False):  # one branch needs no stages
                    return self._operand(select(condition, chosen, otherwise), loop)
            case ir.Check(args=(value, is_valid, *_)):  # the rest is only for the error's message
                operands = (value, is_valid)
            case ir.Apply(op="add" | "mul") if len(operands) > 2:
                operands = self._with_data_together(expr)
            case ir.Apply(op="min" | "max" | "logaddexp" as op):  # their derivatives are for two operands
                plain = [self._operand(operand, loop) for operand in operands]
                return functools.reduce(lambda a, b: ir.Apply(op, [a, b]), plain)
            case ir.Apply(op="div", args=(dividend, divisor)):
                is_repeated = 2 * _cells(divisor.free) <= _cells(loop.indexes)
                if is_repeated and divisor.free != expr.free:  # multiplying is quicker than dividing
                    return self._operand(dividend, loop) * self._operand(1 / divisor, loop)
        return expr.with_args([self._operand(operand, loop) for operand in operands])

    def _other_form(self, reduction: ir.Reduce) -> Expr | None:
        return solved_for_one_vector(reduction, self.is_live) or differentiable_form(reduction)

    def _read(self, read: ir.Read, loop: _Loop) -> Expr:
        subscripts = []
        for subscript in read.args:
            if self.is_live(subscript):
                subscripts.append(self._operand(subscript, loop))
            else:
                subscripts.append(self._precompute(subscript, is_subscript=True))
        if read.name in self.storage:
            return ir.Read(read.name, subscripts)
        return ir.Lookup(np.asarray(self.constants[read.name]), subscripts)

    def _with_data_together(self, expr: ir.Apply) -> tuple[Expr, ...]:
        """The operands of a sum or a product, with all those that are not live combined into one."""
        live = [operand for operand in expr.args if self.is_live(operand)]
        data = [operand for operand in expr.args if not self.is_live(operand)]
        if not data:
            return expr.args
        return (*live, apply(expr.op, *data))

    def _own_stage(self, expr: Expr) -> ir.Read:
        """Give a read of a new array that holds the expression, or of an earlier one that does."""
        level = self._level_of(expr.names)
        key, axes = canonical(expr, level.bound)
        if key not in self._stages:
            shape = [index.size for index in axes]
            if isinstance(expr, ir.Reduce):
                name = self.declare(shape, initial=OPS[expr.op].identity)
                _note_written(level, [name])
                self.assign(ir.Read(name, axes), guarded_term(expr), (*axes, expr.index), expr.op)
            else:
                name = self.declare(shape)
                _note_written(level, [name])
                self.assign(ir.Read(name, axes), expr, axes)
            self._stages[key] = name
        return ir.Read(self._stages[key], axes)

    # Functions of the data

    def _precompute(self, expr: Expr, is_subscript: bool = False) -> Expr:
        """Give a function of the data as a constant, or as an element of an array of its values."""
        if _is_index_arithmetic(expr):
            return expr
        key = (expr, is_subscript)
        if key not in self._precomputed:
            cells = _cells(expr.free)
            if cells > _LARGEST_STORED and isinstance(expr, ir.Apply | ir.Select):
                return expr.with_args([self._precompute(operand) for operand in expr.args])
            if cells > LARGEST_ARRAY:
                raise TooLarge(f"a function of the data has more cells than the limit of {LARGEST_ARRAY:,}", expr.span)
            _, axes = canonical(expr, ())
            axes.sort(key=lambda index: index.size)  # the inner loop runs along the longest
            values = Scope(self.constants).over(axes).full(expr)
            self._precomputed[key] = _as_constant(values, axes, is_subscript)
        return self._precomputed[key]

    # Functions of matrices

    def _matrix_function(self, call: ir.Call) -> Expr:
        """Write an element of a matrix function's result in terms of a factorisation."""
        if isinstance(call, Foreign):
            raise call.not_native()
        matrix, *rest = call.args
        assert isinstance(matrix, ir.Array)
        if call.op == "solve":
            right, row, column = rest
            assert isinstance(right, ir.Array)
            return ir.reduce("add", matrix.domain, lambda k: ir.Call("inverse", [matrix, row, k]) * right[k, column])

        covariance = as_covariance(matrix)
        if covariance is None:
            return self._from_factors(call.op, matrix, "cholesky" if call.op == "cholesky" else "general", rest)
        # The check has factorised it already, and that one factor serves for all.
        unchecked, is_valid = covariance
        value = self._from_factors(call.op, unchecked, "cholesky" if call.op == "cholesky" else "definite", rest)
        return select(is_valid, value, ir.FAULT)

    def _from_factors(self, op: str, matrix: ir.Array, kind: _Kind, rest: Sequence[Expr]) -> Expr:
        batch, factorisation = self._factorised(matrix, kind)
        inversion = factorisation.inversion
        if inversion is None:
            row, column = rest
            entry = ir.Read(factorisation.matrices.name, [*batch, row, column])
            return apply("after", entry, select(row >= column, entry, 0.0))  # a failure shows in both triangles
        if op == "inverse":
            return ir.Read(inversion.inverse, [*batch, *rest])
        log_determinant = ir.Read(inversion.log_determinant, batch)
        sign = ir.Read(inversion.sign, batch)
        if op == "logdet":
            return apply("log", sign) + log_determinant
        return sign * apply("exp", log_determinant)

    def _factorised(self, matrix: ir.Array, kind: _Kind) -> tuple[list[Index], Factorise]:
        """Give the indexes that a matrix varies with, and the statement that factorises it for each of their values."""
        level = self._level_of(matrix.names)
        key, batch = canonical(matrix, level.bound)
        if (key, kind) not in self._factorisations:
            if kind == "definite":
                self._factorisations[key, kind] = self._inverted_by_factor(matrix, level)
            else:
                self._factorisations[key, kind] = self._factorise(matrix, batch, kind == "cholesky", level)
        return batch, self._factorisations[key, kind]

    def _inverted_by_factor(self, matrix: ir.Array, level: _Level) -> Factorise:
        _, cholesky = self._factorised(matrix, "cholesky")
        inversion = self._inversion(self.storage[cholesky.matrices.name].shape, level)
        statement = cholesky._replace(inversion=inversion, is_factored=True)
        level.statements.append(statement)
        return statement

    def _inversion(self, shape: Sequence[int], level: _Level) -> Inversion:
        inversion = Inversion(
            inverse=self.declare(shape, plain=True),
            log_determinant=self.declare(shape[:-2], initial=0),
            sign=self.declare(shape[:-2], initial=1),
        )
        _note_written(level, inversion)
        return inversion

    def _factorise(self, matrix: ir.Array, batch: list[Index], is_cholesky: bool, level: _Level) -> Factorise:
        """LAPACK works in place, so the matrices are first copied to the array that is to hold their factors."""
        row, column = matrix.binds
        axes = [*batch, row, column]
        shape = [index.size for index in axes]
        # The source needs both axes, even if the entries do not vary along one.
        entry = ir.Apply("after", [ir.Apply("add", [row, column]), matrix.args[0]])
        source = self._own_stage(entry)
        factors = self.declare(shape, plain=True)
        self.sources[factors] = Source(source, axes)
        _note_written(level, [factors])
        copies = [Assign(ir.Read(factors, axes), apply("held", source))]

        inversion = None
        if not is_cholesky:
            inversion = self._inversion(shape, level)
            copies.append(Assign(ir.Read(inversion.inverse, axes), ir.equal(row, column)))

        indexes = tuple(index for index in batch if index not in level.bound)
        factorisation = Factorise(indexes, ir.Read(factors, batch), inversion)
        level.statements.append(Nest((*indexes, row, column), copies))
        level.statements.append(factorisation)
        return factorisation


def _note_written(level: _Level, names: Iterable[str]) -> None:
    if level.bound:
        level.names.update(names)


def _cells(indexes: Iterable[Index]) -> int:
    return math.prod(index.size for index in indexes)


def _is_regular(read: ir.Read) -> bool:
    return all(isinstance(subscript, Index | ir.Const) for subscript in read.args)


def _is_index_arithmetic(expr: Expr) -> bool:
    """Whether an expression is a number or a plain function of indexes, which a loop computes as fast as it reads."""
    if not expr.free:
        return isinstance(expr, ir.Const)
    return not any(isinstance(part, ir.Read | ir.Lookup | ir.Reduce | ir.Call) for part in walk(expr))


def _as_constant(values: np.ndarray, axes: Sequence[Index], is_subscript: bool) -> Expr:
    """Give one number if all the values are equal, and otherwise a lookup in them."""
    is_finite = bool(np.isfinite(values).all())
    first = values.flat[0]
    if values.size == 1 or (values == first).all():
        return ir.Const(int(first) if is_finite and is_subscript else first.item())
    if not is_finite:
        return ir.Lookup(np.ascontiguousarray(values, float), axes)
    is_whole = is_subscript or values.dtype == bool
    return Finite(np.ascontiguousarray(values, np.int64 if is_whole else float), axes)
