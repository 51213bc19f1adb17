"""Multiply out the potentials of a Gaussian field, into sparse arrays in which each entry has a weight.

Only the cells in which a `where` holds are looked at, and only entries that are not zero are kept. So a field on a
graph costs as much as its edges.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppl.errors import ModelError, Span, TooLarge, Unsupported, show_bytes
from ppl.infer.gaussian.kernels.system import runs
from ppl.infer.gaussian.lowering.quadratic import Quadratic
from ppl.infer.problem import Problem
from ppl.infer.real_fields.cells import Cells
from ppl.infer.real_fields.weights import UNIT, Separator, Weights
from ppl.infer.rewriting.affine import Affine, NotAffine, Term, affine
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr
from ppl.ir.faults import checked
from ppl.ir.graph import Event

_BYTES_PER_ENTRY = 120.0
#: Numbers the rows that are being expanded. No expression reads it.
_ROW = ir.counter(1)


class Entries(NamedTuple):
    """A sparse matrix, each of whose entries is a known value times one of the field's weights."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    values: np.ndarray

    def at(self, chosen: np.ndarray | slice) -> Entries:
        return Entries(*[array[chosen] for array in self])


def joined(parts: Sequence[Entries]) -> Entries:
    none = np.zeros(0, np.intp)
    arrays = zip(Entries(none, none, none, np.zeros(0)), *parts, strict=True)
    return Entries(*map(np.concatenate, arrays))


class Products(NamedTuple):
    """The sum, over some rows, of a value and a weight times two linear functions of the cells."""

    values: np.ndarray
    weights: np.ndarray
    #: With the axes (row, cell). Those of a square are one object.
    left: Entries
    right: Entries


class _Found(NamedTuple):
    """The places at which one monomial of a coefficient is not zero, with its value and its weight at each."""

    scope: Scope
    values: np.ndarray
    weights: np.ndarray


class Expansion:
    """A field's `factor`s as sums of products, and its `require`s as linear equations."""

    def __init__(self, problem: Problem, known: Mapping[str, Any], cells: Cells, potentials: Sequence[Event]) -> None:
        """`known` has the values of the field's parents, where they are all given."""
        self.cells = cells
        self._problem = problem
        self._known = known
        self._separator = Separator(known)
        self.weights = Weights(self._separator)
        self.products: list[Products] = []
        #: The line that is being expanded.
        self._span: Span | None = None

        equations = [sparse.csr_array((0, cells.one + 1))]
        for potential in potentials:
            self._span = potential.span
            if potential.soft:
                self._add_factor(potential)
            else:
                equations += [self._equations(potential, part) for part in conjuncts(potential.expr)]
        #: With the axes (equation, cell). Each row times the cells is zero.
        self.constraints = sparse.csr_array(sparse.vstack(equations))

    def multiplied_out(self) -> Entries:
        """Give the matrix M, over the cells, for which the factors add up to x . M . x."""
        parts = []
        for values, weights, left, right in self.products:
            counts = np.bincount(right.rows, minlength=len(values))
            self._require_room(counts[left.rows].sum())
            first, place = runs(counts[left.rows])
            rows = left.rows[first]
            second = np.argsort(right.rows, kind="stable")[(np.cumsum(counts) - counts)[rows] + place]
            of_sides = self.weights.product(left.weights[first], right.weights[second])
            entries = Entries(
                rows=left.columns[first],
                columns=right.columns[second],
                weights=self.weights.product(weights[rows], of_sides),
                values=values[rows] * left.values[first] * right.values[second],
            )
            parts.append(entries)
        return joined(parts)

    def _add_factor(self, factor: Event) -> None:
        """A term that is linear in the cells counts as a product with the cell that holds 1."""
        quadratic = Quadratic(factor._replace(guard=ir.TRUE), self.cells.nodes)
        applies = self._where(self._over(Scope(self._known), [_ROW, *factor.plates]), factor.guard)
        for term in quadratic.whole.terms:
            for scope, values, weights in self._nonzero(term, applies):
                if term.read.name in quadratic.products:
                    axes, left, right = quadratic.products[term.read.name]
                    positions = [self._evaluate(scope, arg).astype(np.intp) for arg in term.read.args]
                    in_product = Scope(self._known, dict(zip(axes, positions, strict=True)), scope.shape)
                    first = self._linear(quadratic.operands[left], in_product)
                    second = first if right is left else self._linear(quadratic.operands[right], in_product)
                else:
                    first = self._linear(Affine(ir.ZERO, (Term(term.read),)), scope)
                    second = self._linear(Affine(ir.ONE), scope)
                self.products.append(Products(values, weights, first, second))

    def _equations(self, constraint: Event, condition: Expr) -> sparse.csr_array:
        refusal = Unsupported("this `require` is not a linear equation with known numbers", constraint.span)
        if not isinstance(condition, ir.Apply) or condition.op != "eq":
            raise refusal
        try:
            difference = affine(ir.apply("sub", *condition.args), self.cells.nodes)
        except NotAffine:
            raise refusal from None
        applies = self._where(self._over(Scope(self._known), [_ROW, *constraint.plates]), constraint.guard)
        entries = self._linear(difference, applies)
        if (entries.weights != UNIT).any():
            raise refusal
        return sparse.csr_array((entries.values, (entries.rows, entries.columns)), (*applies.shape, self.cells.one + 1))

    def _linear(self, form: Affine, rows: Scope) -> Entries:
        """Give the coefficients of an affine form, in a row for each place of a scope that has one axis."""
        rows = rows.at({_ROW: np.arange(rows.shape[0])})
        offset = Term(ir.Read("", ()), form.offset)
        parts = []
        for term in (offset, *form.terms):
            cell = ir.Const(self.cells.one) if term is offset else self.cells.number(term.read)
            for scope, values, weights in self._nonzero(term, rows):
                columns = self._evaluate(scope, cell).astype(np.intp)
                self._require_values(columns)
                parts.append(Entries(scope.indexes[_ROW], columns, weights, values))
        return joined(parts)

    def _nonzero(self, term: Term, outer: Scope) -> Iterator[_Found]:
        """Go through the monomials of a term's coefficient. A condition on an unknown is one more atom."""
        conditions = conjuncts(term.guard)
        guard = ir.apply("and", *filter(self._separator.is_known, conditions))
        open_conditions = [condition for condition in conditions if not self._separator.is_known(condition)]
        coefficient = term.coefficient * ir.select(ir.apply("and", *open_conditions), 1.0, 0.0)
        for monomial in self._separator.monomials(coefficient):
            known = ir.select(guard, monomial.known, 0.0)
            scope = self._where(self._over(outer, [*term.over, *monomial.over]), known)
            if not scope.shape[0]:
                continue
            values = self._evaluate(scope, known).astype(float)
            if np.isinf(values).any():
                raise ModelError("this line has a coefficient that is infinite", self._span, "look for a division by 0")
            weights = np.full(scope.shape, UNIT)
            for atom in monomial.atoms:
                weights = self.weights.product(weights, self.weights.of_atom(atom, partial(self._evaluate, scope)))
            yield _Found(scope, values, weights)

    def _over(self, scope: Scope, indexes: Sequence[ir.Index]) -> Scope:
        self._require_room(math.prod(scope.shape) * math.prod(index.size for index in indexes) / 8)
        return scope.over(indexes)

    def _where(self, scope: Scope, expr: Expr) -> Scope:
        """Give the places of a scope at which an expression is not zero, along one axis."""
        return scope.where(np.nonzero(self._evaluate(scope, expr)))

    def _evaluate(self, scope: Scope, expr: Expr) -> np.ndarray:
        if 0 in scope.shape:
            return np.zeros(scope.shape)
        return np.broadcast_to(checked(expr, scope, self._problem.graph.nodes, self._span), scope.shape)

    def _require_values(self, cells: np.ndarray) -> None:
        lacks_value = ~self.cells.is_free[cells] & np.isnan(self.cells.values[cells])
        if lacks_value.any():
            cell = self.cells.show(cells[lacks_value][0])
            hint = "widen the `where` of its `var` line, or give that cell a value"
            raise ModelError(f"this line reads `{cell}`, which no line defines", self._span, hint)

    def _require_room(self, entries: float) -> None:
        size = _BYTES_PER_ENTRY * entries
        budget = self._problem.memory
        if size > budget:
            message = f"multiplying this field out needs {show_bytes(size)}, past the budget of {show_bytes(budget)}"
            raise TooLarge(message, self._span, "raise `memory`")
