"""Eliminate a block's cells from its weighted rows, as stages of a density, and draw them back.

Each step is one of the modified Gram-Schmidt process. For a cell x whose entries are a, in rows with the weights w,

    precision = Σ w a²    and    slope[c] = Σ w a entry[c] / precision, for each later column c.

Given the later cells, x is normal with that precision, and its mean is the target's slope less theirs times their own.
Integrating x out gives √(2π / precision), and takes a times slope[c] from each entry. For a group's cell the sums are
over the rows of that group, so that all groups go side by side. No matrix of precisions is formed, so a scale that is
near zero loses no digits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.density.two_level.groups import find_groups
from ppl.infer.density.two_level.rows import Line, Row, Rows, Unsuitable
from ppl.infer.gaussian.kernels.system import CELLS, WIDTH, System
from ppl.infer.gaussian.lowering.equations import Equations
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr
from ppl.native.batches import arrays_at
from ppl.native.gradient import Differentiable, Objective

_WIDEST = 16  # terms of an equation
_MOST_UPDATES = 200  # of an entry. Each is a stage to compile
_CELLS_AT_ONCE = 1 << 15  # so that drawing works within the processor's cache


class _Conditional(NamedTuple):
    """The distribution of one column's cell, given the later ones."""

    precision: Expr
    slopes: dict[int, Expr]


class TwoLevel:
    """The integral over a block's cells. Its rows serve any density that defines the unknowns which they read."""

    def __init__(self, rows: Rows, values: np.ndarray) -> None:
        self._rows = rows.finish()
        self._normalisers = rows.normalisers
        self._groups = rows.groups
        self._group = rows.group
        self._values = values
        self._conditionals: list[_Conditional] = []

    @property
    def updates(self) -> int:
        """About how many entries the elimination changes."""
        target = self._groups.target
        return sum(math.comb(target + 1 - min(row.entries), 2) for row in self._rows)

    def add_to(self, objective: Objective) -> None:
        """Add the block's log evidence to a density."""
        rows = [_defined(objective, row) for row in self._rows]
        earlier = set(objective.storage)
        conditionals = []
        for column in range(self._groups.target):
            conditional = self._conditional(objective, rows, column)
            rows = [_without(objective, row, column, conditional) for row in rows]
            over = [self._group] if column < self._groups.size else []
            _add_sum(objective, (math.log(2 * math.pi) - ir.apply("log", conditional.precision)) / 2, over)
            conditionals.append(conditional)
        objective.regular |= objective.storage.keys() - earlier
        for row in rows:
            for residual in row.entries.values():  # only the target is left
                _add_sum(objective, -0.5 * row.weight * residual**2, [row.over])
        for term, index in self._normalisers:
            _add_sum(objective, term, [index])
        self._conditionals = conditionals

    def _conditional(self, objective: Objective, rows: Sequence[Row], column: int) -> _Conditional:
        rows = [row for row in rows if column in row.entries]

        def product_with(other: int) -> Expr:
            terms = []
            for row in rows:
                if other in row.entries:
                    term = row.weight * row.entries[column] * row.entries[other]
                    terms.append(term if column < self._groups.size else _sum(term, [row.over]))
            return ir.apply("add", *terms)

        precision = _named(objective, f"`precision{column}", product_with(column))
        variance = _stored(objective, 1 / precision)
        later = sorted({other for row in rows for other in row.entries if other > column})
        slopes = {
            other: _named(objective, f"`slope{column}.{other}", product_with(other) * variance) for other in later
        }
        return _Conditional(precision, slopes)

    def draw(self, function: Differentiable, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the system's cells once for each of the density's `positions`, as (draw, cell)."""
        cells = np.empty((len(positions), len(self._values)))
        cells[:] = self._values
        length = max(1, _CELLS_AT_ONCE // self._group.size)
        for start in range(0, len(positions), length):
            draws = slice(start, start + length)
            for column, drawn in self._columns_drawn(function, positions[draws], rng):
                if column < self._groups.size:  # a filler lands in the last cell, which no node has
                    cells[draws, self._groups.members[:, column]] = drawn
                else:
                    cells[draws, self._groups.shared[column - self._groups.size]] = drawn[:, 0]
        return cells

    def _columns_drawn(
        self, function: Differentiable, positions: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Draw the last column first. Each has the axes (draw, group), or (draw, 1) if it is shared."""
        parts = [part for precision, slopes in self._conditionals for part in (precision, *slopes.values())]
        arrays = arrays_at(function, positions, [part.name for part in parts if isinstance(part, ir.Read)])

        def values(part: Expr) -> np.ndarray:
            if isinstance(part, ir.Read):
                return arrays[part.name]
            return Scope({}).over([self._group]).evaluate(part)

        drawn = {self._groups.target: np.array(-1.0)}
        for column, conditional in reversed(list(enumerate(self._conditionals))):
            width = self._group.size if column < self._groups.size else 1
            cell = rng.standard_normal((len(positions), width))
            cell /= np.sqrt(values(conditional.precision))
            for other, slope in conditional.slopes.items():
                cell -= values(slope) * drawn[other]
            drawn[column] = cell
            yield column, cell


def two_level(
    system: System, nodes: Sequence[slice], blocks: Sequence[tuple[Equations, np.ndarray]]
) -> TwoLevel | None:
    """Give the integral, if the system has this form. `blocks` has its equations, with the cells that take each."""
    if system.factors[:, WIDTH].max(initial=0) > _WIDEST:
        return None
    lines = []
    start = 0
    for equations, taken in blocks:
        factors = system.factors[start : start + int(taken.sum())]
        start += len(factors)
        cells = system.cells[factors[:, CELLS, None] + np.arange(factors[0, WIDTH])]
        lines += [Line(equations, row, taken, cells) for row in range(equations.row.size)]
        if len(lines) > _MOST_UPDATES:
            return None

    groups = find_groups(system.unknown, nodes, [line.cells for line in lines])
    if groups is None:
        return None
    rows = Rows(groups, system.values)
    try:
        for line in lines:
            rows.add(line)
    except Unsuitable:
        return None
    integral = TwoLevel(rows, system.values)
    return integral if integral.updates <= _MOST_UPDATES else None


def _defined(objective: Objective, row: Row) -> Row:
    entries = {column: _stored(objective, entry) for column, entry in row.entries.items()}
    return Row(row.over, _stored(objective, row.weight), entries)


def _without(objective: Objective, row: Row, column: int, conditional: _Conditional) -> Row:
    """Take a cell out of a row, by putting its conditional mean in its place."""
    if column not in row.entries:
        return row
    entries = dict(row.entries)
    pivot = entries.pop(column)
    for other, slope in conditional.slopes.items():
        entries[other] = _stored(objective, entries.get(other, ir.ZERO) - pivot * slope)
    return row._replace(entries=entries)


def _stored(objective: Objective, value: Expr) -> Expr:
    """Have a value computed once, unless the data fixes it."""
    return objective.define(value) if objective.is_live(value) else value


def _named(objective: Objective, name: str, value: Expr) -> Expr:
    """Keep a value in an array that can be read after each evaluation, unless the data fixes it."""
    if not objective.is_live(value):
        return value
    axes = list(value.free)
    cell = ir.Read(objective.declare([index.size for index in axes], name), axes)
    objective.assign(cell, value, axes)
    return cell


def _sum(term: Expr, over: Sequence[ir.Index]) -> Expr:
    for index in over:
        term = ir.Reduce("add", index, ir.TRUE, term) if index in term.free else term * index.size
    return term


def _add_sum(objective: Objective, term: Expr, over: Sequence[ir.Index]) -> None:
    objective.add(_sum(term, over))
