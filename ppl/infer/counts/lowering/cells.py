"""A model as a network of single cells, each of which is a whole number.

A sum of several counts becomes a balanced tree of sums of two, each with a cell for its total. So `a + b + c + d` costs
three convolutions, and no table of all four.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Span, Unsupported
from ppl.infer.counts.lowering.formulas import Forms, Formula, as_cell, cell_names, cells_in, read_of
from ppl.infer.counts.lowering.intervals import EVERYTHING, Box, Interval
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr
from ppl.ir.ops import OPS

#: The step of what lies outside time.
TIMELESS = -1
_MOST_FACTORS = 500_000
_COMPARISONS = ("eq", "ne", "lt", "le")
_FEW_VALUES = 32
LONG_CHAIN = 12
_CELLS_PER_SPARSE_FACTOR = 6


class Place(NamedTuple):
    """Where a cell or a factor comes from."""

    name: str
    span: Span | None
    #: Its row, after `cases`.
    case: int = 0
    #: Its position along the plate that is filtered.
    step: int = TIMELESS


class Role(Enum):
    """What the parts of a factor's formula are."""

    DENSITY = auto()  # a distribution, and the value at which its density is taken
    CENSORED = auto()  # a distribution, and the ends of a range whose probability is taken
    WEIGHT = auto()  # a log weight


class Factor(NamedTuple):
    role: Role
    formula: Formula
    place: Place

    @property
    def cells(self) -> tuple[int, ...]:
        return self.formula.cells


class Addition(NamedTuple):
    """The constraint x + y = total, on those three cells. A difference is one of x and y."""

    cells: tuple[int, ...]
    place: Place


@dataclass
class Cell:
    place: Place
    #: The values that it can take.
    support: Interval
    #: The factor that gives its distribution, given cells with lower numbers.
    conditional: Factor | Addition
    is_random: bool = False
    #: The node whose cell it is, if it is no inner part of an expression.
    name: str | None = None
    #: Whether its values are labels, with no order that a window could use.
    is_label: bool = False


class _Term(NamedTuple):
    """A cell that is added, or subtracted."""

    sign: int
    cell: int


@dataclass
class Network:
    #: The inputs and the complete observations.
    arrays: Mapping[str, Any]
    cells: list[Cell] = field(default_factory=list)
    factors: list[Factor | Addition] = field(default_factory=list)
    #: The ranges to which the evidence holds some cells.
    limits: list[tuple[int, Interval]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.formula = Forms(self.arrays).formula
        self._supports: dict[Any, Interval] = {}
        self._computed: dict[Any, int] = {}

    def add_factor(self, role: Role, parts: Sequence[Expr], place: Place) -> Factor:
        factor = Factor(role, self.formula(*parts), place)
        self.factors.append(factor)
        if len(self.factors) > _MOST_FACTORS:
            raise Unsupported(f"summing counts out is limited to {_MOST_FACTORS:,} factors", place.span)
        return factor

    def add_condition(self, condition: Expr, place: Place) -> None:
        """Require something. A comparison of one cell with a number is noted among the limits."""
        for part in conjuncts(self.with_sums(condition, place)):
            self.add_factor(Role.WEIGHT, [ir.log_indicator(part)], place)
            compared = _comparison(part)
            if compared is not None and place.step <= self.cells[compared[0]].place.step:
                self.limits.append(compared)

    def narrow(self, number: int, limits: Interval) -> None:
        """Drop the values that a factor rules out. If that is all of them, the factor is left to say so."""
        cell = self.cells[number]
        low = max(cell.support.low, np.ceil(limits.low))
        high = min(cell.support.high, np.floor(limits.high))
        if low <= high:
            cell.support = Interval(float(low), float(high))

    def has_sparse_evidence(self) -> bool:
        """Whether it has a long chain of cells, and many cells for each factor that is evidence."""
        if _CELLS_PER_SPARSE_FACTOR * (len(self.factors) - len(self.cells)) > len(self.cells):
            return False
        depths: list[int] = []
        for number, cell in enumerate(self.cells):
            depths.append(1 + max((depths[parent] for parent in cell.conditional.cells if parent != number), default=0))
        return max(depths, default=0) >= LONG_CHAIN

    # New cells

    def add_cell(self, distribution: Expr, place: Place, labels: Domain | None = None) -> Expr:
        """Add a cell with a distribution, or with a sure value, and give the expression of its value.

        With `labels`, the cell holds a position among those.
        """
        number = len(self.cells)
        value = read_of(number) if labels is None else ir.value_at(labels, read_of(number))
        factor = self.add_factor(Role.DENSITY, [distribution, value], place)
        support = self._support(factor.formula) if labels is None else Interval(0.0, labels.size - 1.0)
        self.cells.append(Cell(place, support, factor, is_label=labels is not None))
        return value

    def _support(self, conditional: Formula) -> Interval:
        """The values that a new cell can take, given those of its parents."""
        known = [self.cells[cell].support if cell < len(self.cells) else EVERYTHING for cell in conditional.cells]
        key = conditional.form, conditional.numbers, *known
        if key not in self._supports:
            box = Box(conditional.form, known, conditional.numbers)
            low, high = box.over_branches(conditional.form.parts[0], lambda branch: outcomes_of(box, branch))
            self._supports[key] = Interval(float(np.ceil(low)), float(max(np.ceil(low), np.floor(high))))
        return self._supports[key]

    def cell_for(self, value: Expr, place: Place) -> int:
        """A cell that equals an expression whose values are whole numbers."""
        cell = as_cell(value)
        if cell is not None:
            return cell
        key = self.formula(value)
        if key not in self._computed:
            self.add_cell(value, self._as_early_as(key.cells, place))
            self._computed[key] = len(self.cells) - 1
        return self._computed[key]

    def _as_early_as(self, cells: Sequence[int], place: Place) -> Place:
        """The place of a function of some cells. It belongs to the step at which the last of those is made."""
        return place._replace(step=max((self.cells[cell].place.step for cell in cells), default=TIMELESS))

    # Sums

    def with_sums(self, expr: Expr, place: Place) -> Expr:
        """The expression with a cell in the place of each sum of counts. A comparison is that of a difference."""
        if len(cell_names(expr)) < 2:
            return expr
        if isinstance(expr, ir.Apply) and expr.op in _COMPARISONS and all(map(self._is_wide_count, expr.args)):
            left, right = expr.args
            return ir.apply(expr.op, self.with_sums(left - right, place), 0)
        if not (isinstance(expr, ir.Apply) and expr.op in ("add", "sub")):
            return expr.with_args([self.with_sums(arg, place) for arg in expr.args])

        terms = [(sign, self.with_sums(term, place)) for sign, term in signed_terms(expr)]
        counts = [(sign, term) for sign, term in terms if self._is_count(term)]
        others = [(sign, term) for sign, term in terms if not self._is_count(term)]
        if _is_worth_a_tree([term for _, term in counts]):
            total = self._total([_Term(sign, self.cell_for(term, place)) for sign, term in counts], place)
            terms = [(total.sign, read_of(total.cell)), *others]
        return ir.apply("add", *[term if sign > 0 else -term for sign, term in terms])

    def _is_count(self, term: Expr) -> bool:
        """Whether a term is one unknown whole number. An element of a vector is several."""
        return bool(cell_names(term)) and not term.free and self.is_whole(term)

    def _is_wide_count(self, term: Expr) -> bool:
        supports = [self.cells[cell].support for cell in cells_in(term)]
        return self._is_count(term) and any(high - low > _FEW_VALUES for low, high in supports)

    def folded(self, op: str, terms: Sequence[Expr], place: Place) -> Expr:
        """A `min`, `max`, `and` or `or` of some terms. If they are whole numbers, each running result is a cell."""
        result = ir.apply(op, *terms)
        if len(cell_names(result)) <= 2 or result.free or not self.is_whole(result):
            return result
        result, *others = (self.with_sums(term, place) for term in terms)
        for term in others:
            result = ir.apply(op, result, term)
            if len(cell_names(result)) > 1:
                result = read_of(self.cell_for(result, place))
        return result

    def is_whole(self, expr: Expr) -> bool:
        """Whether every value of an expression is a whole number."""
        match expr:
            case ir.Const():
                return not expr.value % 1 > 0
            case ir.Read() if as_cell(expr) is not None:
                return True
            case ir.Read() | ir.Lookup():
                array = expr.array if isinstance(expr, ir.Lookup) else self.arrays.get(expr.name, 0.5)
                return not np.any(np.floor(array) < array)
            case ir.Apply() if OPS[expr.op].result == "closed":
                return all(map(self.is_whole, expr.args))
            case ir.Apply():
                return OPS[expr.op].result != "real"
            case ir.Select():
                return all(map(self.is_whole, expr.values))
            case ir.Check() | ir.Within():
                return self.is_whole(expr.args[0])
        return False

    def _total(self, terms: list[_Term], place: Place) -> _Term:
        """Add some terms up in pairs, then the pairs in pairs, and so on."""
        terms = self._with_relatives_added(terms, place)
        while len(terms) > 1:
            sums = [self._sum(x, y, place) for x, y in zip(terms[::2], terms[1::2], strict=False)]
            terms = sums + terms[2 * len(sums) :]
        return terms[0]

    def _with_relatives_added(self, terms: list[_Term], place: Place) -> list[_Term]:
        """Take each cell from its parent first. In `n + arrived - served`, that keeps `arrived` out of their clique."""
        remaining: list[_Term | None] = list(terms)
        positions = {term.cell: position for position, term in enumerate(terms) if term.sign > 0}
        for position, term in enumerate(terms):
            parents = [cell for cell in self.cells[term.cell].conditional.cells if cell in positions]
            if term.sign < 0 and parents:
                of_parent = positions.pop(parents[0])
                remaining[of_parent] = self._sum(terms[of_parent], term, place)
                remaining[position] = None
        return [term for term in remaining if term is not None]

    def _sum(self, x: _Term, y: _Term, place: Place) -> _Term:
        if x.cell == y.cell:
            return _Term(1, self.cell_for(read_of(x.cell) * (x.sign + y.sign), place))
        y, x = sorted((x, y))  # so that a difference is x - y
        key = x.cell, y.cell, x.sign == y.sign
        if key not in self._computed:
            self._computed[key] = self._add_sum(x.cell, y.cell, place, is_difference=x.sign != y.sign)
        return _Term(x.sign, self._computed[key])

    def _add_sum(self, x: int, y: int, place: Place, is_difference: bool) -> int:
        new = len(self.cells)
        place = self._as_early_as((x, y), place)
        first = self.cells[x].support
        second = self.cells[y].support
        if is_difference:
            addition = Addition((new, y, x), place)
            support = Interval(first.low - second.high, first.high - second.low)
        else:
            addition = Addition((x, y, new), place)
            support = Interval(first.low + second.low, first.high + second.high)
        self.factors.append(addition)
        self.cells.append(Cell(place, support, addition))
        return new


def outcomes_of(box: Box, branch: Expr) -> Interval:
    """A range that holds every draw of one branch of a distribution."""
    if not isinstance(branch, ir.Dist):
        return box(branch)
    if branch.outcomes is not None:
        return Interval(branch.outcomes.values.min(), branch.outcomes.values.max())
    *args, low, high = branch.args
    least, greatest = branch.family.support(*args)
    return Interval(max(box(least).low, box(low).low), min(box(greatest).high, box(high).high))


def signed_terms(expr: Expr, sign: int = 1) -> Iterator[tuple[int, Expr]]:
    """The terms of a sum, each with 1 or -1."""
    match expr:
        case ir.Apply(op="add"):
            for arg in expr.args:
                yield from signed_terms(arg, sign)
        case ir.Apply(op="sub", args=(left, right)):
            yield from signed_terms(left, sign)
            yield from signed_terms(right, -sign)
        case ir.Apply(op="neg", args=(inner,)):
            yield from signed_terms(inner, -sign)
        case _:
            yield sign, expr


def _is_worth_a_tree(terms: Sequence[Expr]) -> bool:
    """Not if they read just one cell, or if one table of two cells serves for multiples such as `100 * a + b`."""
    cells = {cell for term in terms for cell in cells_in(term)}
    has_product = any(isinstance(term, ir.Apply) and term.op in ("mul", "square") for term in terms)
    return len(terms) > 1 and len(cells) > (2 if has_product else 1)


def _comparison(condition: Expr) -> tuple[int, Interval] | None:
    """The cell and the range, if a condition says no more than that one lies in the other."""
    if not isinstance(condition, ir.Apply) or condition.op not in ("eq", "lt", "le"):
        return None
    left, right = condition.args
    if isinstance(right, ir.Const) and (cell := as_cell(left)) is not None:
        high = math.nextafter(right.value, -math.inf) if condition.op == "lt" else right.value
        return cell, Interval(high if condition.op == "eq" else -math.inf, high)
    if isinstance(left, ir.Const) and (cell := as_cell(right)) is not None:
        low = math.nextafter(left.value, math.inf) if condition.op == "lt" else left.value
        return cell, Interval(low, low if condition.op == "eq" else math.inf)
    return None
