"""Write a block's equations as a few weighted rows for each group.

A row says that its entries times the cells, less its target, is normal noise whose precision is the row's weight.
Equations of one group that have known numbers and one variance can be replaced by the triangle R of their QR
factorisation, which has the same sum of squares whatever the cells are. That triangle is their sufficient statistic.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.infer.density.two_level.groups import Groups, side_by_side
from ppl.infer.gaussian.lowering.equations import Equations
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index, select
from ppl.ir.traversal import walk

_MOST_BUNDLES = 6  # of one line's equations in a group
_ROUNDING = 4 * np.finfo(float).eps


class Unsuitable(Exception):
    """The equations are left to the junction tree."""


class Row(NamedTuple):
    """One row for each position of an index, as expressions."""

    over: Index
    weight: Expr
    #: By column. Those that are zero throughout are left out.
    entries: dict[int, Expr]


class Line:
    """One equation for each of some cells of a node's plates. Its expressions read no array but the unknown ones."""

    def __init__(self, equations: Equations, row: int, taken: np.ndarray, cells: np.ndarray) -> None:
        """`cells` are those that the equations read, as (equation, term)."""
        self.cells = cells
        self._positions = dict(zip(equations.node.plates, np.argwhere(taken).T, strict=True))
        in_row = {equations.row: ir.Const(row)}
        self.variance = ir.substitute(equations.variance, in_row)
        #: The coefficient of each term, and then the target.
        self.numbers = []
        for term in equations.terms:
            for at in itertools.product(*[map(ir.Const, range(index.size)) for index in term.over]):
                self.numbers.append(ir.substitute(term.coefficient, in_row | dict(zip(term.over, at, strict=True))))
        self.numbers.append(ir.substitute(equations.target, in_row))

    def values(self, known: Expr) -> np.ndarray:
        """Give a function of the data for each equation."""
        return np.asarray(Scope({}).at(self._positions, (len(self.cells),)).full(known), float)

    def at(self, expr: Expr, equations: np.ndarray, over: Index) -> Expr:
        """Give an expression in some of the equations, which an index runs over."""
        positions = {index: _subscript(along[equations], over) for index, along in self._positions.items()}
        return ir.substitute(expr, positions)

    def variance_classes(self) -> np.ndarray:
        """Number the equations so that those with one number have one variance, since all its known parts agree."""
        classes = np.zeros(len(self.cells), int)
        for part in walk(self.variance):
            for operand in part.args if part.names else ():
                if operand.names or operand.free.isdisjoint(self._positions):
                    continue
                if not operand.free.issubset(self._positions):  # it lies inside a sum
                    return np.arange(len(self.cells))
                classes = _pairs(classes, np.unique(self.values(operand), return_inverse=True)[1])
        return classes


class Rows:
    """The rows of a block, and the terms of its log density that no cell enters."""

    def __init__(self, groups: Groups, values: np.ndarray) -> None:
        """`values` are those of the system's known cells."""
        self.groups = groups
        self.group = ir.counter(max(1, len(groups.members)))
        self.rows: list[Row] = []
        #: Each is summed over its index. Together they are -log(2π variance) / 2 for every equation.
        self.normalisers: list[tuple[Expr, Index]] = []
        self._values = values
        #: Rows of known numbers with the weight 1, which read no group's cell.
        self._known = [np.zeros((0, groups.target + 1))]
        self._add_fillers()

    def _add_fillers(self) -> None:
        """The places that a smaller group does not use get standard normal cells, whose integral is 1."""
        for place, is_filler in enumerate(self.groups.members.T < 0):
            self._add_row(self.group, ir.ONE, {place: _table(1.0 * is_filler, self.group)})
            self.normalisers.append((_table(is_filler * -math.log(2 * math.pi) / 2, self.group), self.group))

    def add(self, line: Line) -> None:
        classes = line.variance_classes()
        _, examples, counts = np.unique(classes, return_index=True, return_counts=True)
        over = ir.counter(len(examples))
        if line.variance.names:
            log_variance = ir.apply("log", line.at(line.variance, examples, over))
        else:
            over = ir.counter(len(line.cells))
            counts = np.ones(over.size, int)
            log_variance = _table(np.log(_known_variances(line)), over)
        self.normalisers.append((_table(-counts / 2, over) * (log_variance + math.log(2 * math.pi)), over))

        groups = self.groups.group_of[line.cells].max(axis=1)
        if any(number.names for number in line.numbers):
            self._add_as_they_are(line, groups)
        else:
            self._add_triangles(line, groups, classes, examples)

    def finish(self) -> list[Row]:
        known = np.concatenate(self._known)
        (triangle,) = triangles(known, np.zeros(len(known), int), 1, known.shape[1])[0]
        self._add_numbers(triangle, None, np.zeros(len(triangle), int))
        return self.rows

    def _shares(self, line: Line, term: int) -> np.ndarray:
        """What a term's number is multiplied by in each column, as (equation, column). Known cells go to the target."""
        target = self.groups.target
        shares = np.zeros((len(line.cells), target + 1))
        if term == line.cells.shape[1]:
            shares[:, target] = 1
            return shares
        cells = line.cells[:, term]
        columns = self.groups.column_of[cells]
        shares[np.arange(len(cells)), columns] = np.where(columns == target, -self._values[cells], 1)
        shares[cells < 0] = 0
        if not np.isfinite(shares).all():
            raise Unsuitable
        return shares

    def _by_group(self, groups: np.ndarray) -> Iterator[np.ndarray]:
        """Give the first item of each group, then the second, and so on. A group that has no more gets -1."""
        items = np.flatnonzero(groups >= 0)
        if np.bincount(groups[items]).max(initial=0) > _MOST_BUNDLES:
            raise Unsuitable
        yield from side_by_side(items, groups[items], len(self.groups.members)).T

    def _add_row(self, over: Index, weight: Expr, entries: dict[int, Expr]) -> None:
        entries = {column: entry for column, entry in entries.items() if not ir.is_const(entry, 0)}
        if entries:
            self.rows.append(Row(over, weight, entries))

    # Equations in which a coefficient or the target is unknown

    def _add_as_they_are(self, line: Line, groups: np.ndarray) -> None:
        for equations in self._by_group(groups):
            self._add_equations(line, equations, self.group)
        ungrouped = np.flatnonzero(groups < 0)
        if ungrouped.size:
            self._add_equations(line, ungrouped, ir.counter(len(ungrouped)))

    def _add_equations(self, line: Line, equations: np.ndarray, over: Index) -> None:
        is_present = equations >= 0
        equations = np.where(is_present, equations, equations.max())
        entries: dict[int, Expr] = {}
        for term, number in enumerate(line.numbers):
            shares = self._shares(line, term)[equations] * is_present[:, None]
            for column in np.flatnonzero(shares.any(axis=0)).tolist():
                share = _table(shares[:, column], over)
                entry = select(ir.equal(share, 0), 0.0, share * line.at(number, equations, over))
                entries[column] = entries.get(column, ir.ZERO) + entry
        self._add_row(over, 1 / line.at(line.variance, equations, over), entries)

    # Equations whose coefficients and target are known

    def _add_triangles(self, line: Line, groups: np.ndarray, classes: np.ndarray, examples: np.ndarray) -> None:
        """A *bundle* is the equations of one group that have one variance. `examples` has one of each variance."""
        matrix = self._matrix(line)
        bundles = _pairs(groups + 1, classes)
        _, firsts = np.unique(bundles, return_index=True)
        upper, rest = triangles(matrix, bundles, len(firsts), self.groups.size)
        for chosen in self._by_group(groups[firsts]):
            is_present = chosen >= 0
            equations = firsts[np.where(is_present, chosen, chosen.max())]
            weight = 1 / line.at(line.variance, equations, self.group) if line.variance.names else ir.ONE
            for numbers in upper[chosen].transpose(1, 0, 2) * is_present[:, None]:
                self._add_row(self.group, weight, _columns(numbers, self.group))

        # What is left of the equations reads no group's cell, so it is pooled across the groups.
        if not line.variance.names:
            self._known.append(rest)
            return
        columns = rest.shape[1]
        pooled, _ = triangles(rest, classes, len(examples), columns)
        self._add_numbers(pooled.reshape(-1, columns), line, np.repeat(examples, columns))

    def _matrix(self, line: Line) -> np.ndarray:
        """Give the numbers as (equation, column). If the variances are known too, they are scaled to 1."""
        matrix = np.zeros((len(line.cells), self.groups.target + 1))
        for term, number in enumerate(line.numbers):
            shares = self._shares(line, term)
            matrix += shares * np.where(shares.any(axis=1), line.values(number), 0)[:, None]
        if not line.variance.names:
            matrix /= np.sqrt(_known_variances(line))[:, None]
        sizes = np.abs(matrix[matrix != 0])
        if not ((sizes > 1e-100) & (sizes < 1e100)).all():  # their squares must neither vanish nor overflow
            raise Unsuitable
        return matrix

    def _add_numbers(self, numbers: np.ndarray, line: Line | None, equations: np.ndarray) -> None:
        """Add rows that belong to no group. Their variances are those of some equations of a line, or else 1."""
        is_used = numbers.any(axis=1)
        if is_used.any():
            over = ir.counter(int(is_used.sum()))
            weight = 1 / line.at(line.variance, equations[is_used], over) if line else ir.ONE
            self._add_row(over, weight, _columns(numbers[is_used], over))


def triangles(matrix: np.ndarray, bundles: np.ndarray, count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Take some steps of the modified Gram-Schmidt process in each of `count` bundles of a matrix's rows.

    This gives the first rows of each bundle's triangle R, as (bundle, row, column), and what is left of the matrix.
    """
    rest = matrix.T.copy()
    upper = np.zeros((count, steps, len(rest)))
    for step in range(steps):
        lengths = np.sqrt(np.bincount(bundles, rest[step] ** 2, count))
        direction = rest[step] / np.where(lengths > 0, lengths, 1)[bundles]
        upper[:, step, step] = lengths
        rest[step] = 0
        for column in range(step + 1, len(rest)):
            products = direction * rest[column]
            along = np.bincount(bundles, products, count)
            upper[:, step, column] = _unless_rounding(along, np.bincount(bundles, np.abs(products), count))
            left = rest[column] - direction * upper[bundles, step, column]
            rest[column] = _unless_rounding(left, np.abs(rest[column]))
    return upper, rest.T


def _unless_rounding(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Give zero for a sum whose terms, of these sizes in all, have cancelled. A zero then costs nothing."""
    return np.where(np.abs(sums) > _ROUNDING * sizes, sums, 0)


def _known_variances(line: Line) -> np.ndarray:
    variances = line.values(line.variance)
    if not ((variances > 0) & (variances < np.inf)).all():
        raise Unsuitable
    return variances


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of two arrays of counts."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _table(values: np.ndarray, over: Index) -> Expr:
    """Give one number if all the values are equal, as they are in a balanced design, and otherwise a lookup."""
    if (values == values[0]).all():
        return ir.Const(values[0].item())
    return ir.Lookup(np.ascontiguousarray(values), [over])


def _subscript(positions: np.ndarray, over: Index) -> Expr:
    if over.size > 1 and np.array_equal(positions, np.arange(over.size)):
        return over
    return _table(positions, over)


def _columns(numbers: np.ndarray, over: Index) -> dict[int, Expr]:
    return {column: _table(values, over) for column, values in enumerate(numbers.T)}
