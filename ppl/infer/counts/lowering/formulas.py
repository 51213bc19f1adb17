"""Expressions about single cells. Those that differ only in their cells and their numbers share a form.

    Binomial(`7, 0.2) at 45   and   Binomial(`9, 0.2) at 98   have the form   Binomial(cell, number) at number

A form's placeholders are indexes, so that a scope can bind each to an array, and compute many formulas at once.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index

_PREFIX = "`cell "


def read_of(cell: int) -> ir.Read:
    """The expression that stands for an unknown cell."""
    return ir.Read(f"{_PREFIX}{cell}", ())


def cell_names(expr: Expr) -> list[str]:
    return [name for name in expr.names if name.startswith(_PREFIX)]


def cells_in(expr: Expr) -> list[int]:
    """The unknown cells that an expression reads."""
    return sorted(int(name.removeprefix(_PREFIX)) for name in cell_names(expr))


def as_cell(expr: Expr) -> int | None:
    """The cell, if the expression is nothing else."""
    if isinstance(expr, ir.Read) and expr.name.startswith(_PREFIX):
        return int(expr.name.removeprefix(_PREFIX))
    return None


def is_fault(expr: Expr) -> bool:
    return isinstance(expr, ir.Const) and math.isnan(expr.value)


@dataclass(frozen=True, eq=False)
class Form:
    """Some expressions, with placeholders for their cells and their numbers."""

    parts: tuple[Expr, ...]
    cells: tuple[Index, ...]
    numbers: tuple[Index, ...]
    #: The inputs and the observations, which the expressions may read at unknown positions.
    arrays: Mapping[str, Any]
    #: Its log weights, which are written once for all its factors.
    log_weights: dict[Hashable, Expr] = field(default_factory=dict)

    def scope(self, cells: Sequence[Any], numbers: Sequence[Any]) -> Scope:
        """The scope in which the placeholders have some values, which broadcast together."""
        values = dict(zip((*self.cells, *self.numbers), (*cells, *numbers), strict=True))
        return Scope(self.arrays, values, np.broadcast_shapes(*map(np.shape, values.values())))


class Formula(NamedTuple):
    form: Form
    cells: tuple[int, ...]
    numbers: tuple[float, ...]


class Forms:
    """Makes formulas, and keeps one of each form."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays
        self._forms: dict[Hashable, Form] = {}

    def formula(self, *parts: Expr) -> Formula:
        spelling = _Spelling()
        roots = tuple(map(spelling.add, parts))
        key = roots, *spelling.steps
        if key not in self._forms:
            self._forms[key] = spelling.form(roots, self._arrays)
        return Formula(self._forms[key], tuple(spelling.cells), tuple(spelling.numbers))


class _Step(NamedTuple):
    """One node of an expression: what it does, and the numbers of the steps that are its arguments."""

    what: Hashable
    args: tuple[int, ...] = ()


class _Spelling:
    """The nodes of some expressions, leaves first, with the cells and the numbers taken out."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.numbers: list[float] = []
        #: The step of each cell.
        self.cells: dict[int, int] = {}
        self._parts: list[Expr] = []
        self._step_of: dict[Expr, int] = {}

    def add(self, expr: Expr) -> int:
        """Spell an expression out, and give the number of its last step."""
        if isinstance(expr, ir.Const) and math.isfinite(expr.value):
            self.numbers.append(expr.value)
            return self._append(expr, _Step("number"))
        cell = as_cell(expr)
        if cell is not None:
            if cell not in self.cells:
                self.cells[cell] = self._append(expr, _Step("cell"))
            return self.cells[cell]
        if expr not in self._step_of:
            args = tuple(map(self.add, expr.args))
            self._step_of[expr] = self._append(expr, _Step(_identity(expr), args))
        return self._step_of[expr]

    def _append(self, expr: Expr, step: _Step) -> int:
        self.steps.append(step)
        self._parts.append(expr)
        return len(self.steps) - 1

    def form(self, roots: Sequence[int], arrays: Mapping[str, Any]) -> Form:
        placeholders: dict[Hashable, list[Index]] = {"cell": [], "number": []}
        built: list[Expr] = []
        for step, part in zip(self.steps, self._parts, strict=True):
            if step.what in placeholders:
                placeholders[step.what].append(ir.counter(1))
                built.append(placeholders[step.what][-1])
            elif step.args:
                built.append(part.with_args([built[arg] for arg in step.args]))
            else:
                built.append(part)
        parts = tuple(built[root] for root in roots)
        return Form(parts, tuple(placeholders["cell"]), tuple(placeholders["number"]), arrays)


def _identity(expr: Expr) -> Any:
    """All that tells a node from another with the same arguments."""
    match expr:
        case ir.Const():
            return repr(float(expr.value))
        case ir.Apply() | ir.Call() | ir.Reduce():
            return type(expr), expr.op, expr.binds
        case ir.Dist():
            return expr.family, expr.outcomes
        case ir.Read():
            return ir.Read, expr.name
        case ir.Lookup():
            return ir.Lookup, id(expr.array)  # the form keeps the array alive
        case ir.Within() | ir.Find():
            return type(expr), expr.domain
        case ir.Array():
            return expr.binds, expr.normalised
        case ir.Select() | ir.Check():
            return type(expr)
    return expr
