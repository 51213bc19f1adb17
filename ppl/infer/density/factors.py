"""Compute the functions of a covariance matrix from its Cholesky factor, where that is known without factorising.

An unknown covariance or correlation matrix R is made from a triangle L, as L Lᵀ. Then diag(s) . R . diag(s) has the
factor diag(s) . L, its log determinant is a sum along that factor's diagonal, and it is valid whatever the numbers are.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppl.autodiff.forms import as_covariance
from ppl.distributions.formulas import log, sqrt, total
from ppl.ir import expr as ir
from ppl.ir.expr import Array, Expr, Index, apply, select
from ppl.ir.graph import Node
from ppl.ir.inlining import signature
from ppl.native.gradient import Objective, Shapes

_LARGEST_WRITTEN_OUT = 8  # rows of a triangle: a larger one is inverted by LAPACK


def inverted(matrix: Expr) -> Array | None:
    """Give the matrix of which this one is the inverse, if it is written so."""
    entry = _unchecked(matrix).args[0]
    if isinstance(entry, ir.Call) and entry.op == "inverse" and entry.args[1:] == matrix.binds:
        inner = entry.args[0]
        assert isinstance(inner, Array)
        return inner
    return None


def _unchecked(matrix: Expr) -> Array:
    """Give a matrix without the checks that it is a covariance."""
    assert isinstance(matrix, Array)
    checked = as_covariance(matrix)
    return matrix if checked is None else _unchecked(checked[0])


class FactoredObjective(Objective):
    """An objective that knows the Cholesky factors of some unknown matrices."""

    def __init__(
        self, constants: Mapping[str, Any], inputs: Shapes, factors: Mapping[str, Node], nodes: Mapping[str, Node]
    ) -> None:
        """`factors` has a node for the factor of each such matrix. The `nodes` are those that may be written out."""
        super().__init__(constants, inputs)
        self._factors = factors
        self._nodes = nodes

    def _matrix_function(self, call: ir.Call) -> Expr:
        matrix, *position = call.args
        if call.op not in ("cholesky", "inverse", "logdet"):
            return super()._matrix_function(call)
        assert isinstance(matrix, Array)

        precision = inverted(matrix)
        if precision is not None and (as_covariance(precision) or self._factor(precision) is not None):
            if call.op == "inverse":
                return precision[tuple(position)]
            if call.op == "logdet":
                return -ir.Call("logdet", [precision])

        factor = self._factor(matrix)
        if factor is None:
            return super()._matrix_function(call)
        if call.op == "cholesky":
            return factor[tuple(position)]
        if call.op == "logdet":
            return 2 * total(factor, lambda k: log(factor[k, k]))
        row, column = position
        inverse = self._inverse_of_triangle(factor)
        return total(factor, lambda k: inverse[k, row] * inverse[k, column])

    def _factor(self, matrix: Array) -> Array | None:
        """Give a matrix's Cholesky factor, computed once, if its form shows what that is."""
        matrix = _unchecked(matrix)
        i, j = matrix.binds
        (entry,) = matrix.args
        factor = _given_factor(entry, i, j) or self._scaled_factor(entry, i, j)
        if factor is None:
            return None
        return Array([i, j], self.define(factor))

    def _scaled_factor(self, entry: Expr, i: Index, j: Index) -> Expr | None:
        """The factor of c * s[i] * R[i, j] * s[j] is sqrt(c) * s[i] * L[i, j] * sign(s[j])."""
        parts: dict[tuple[bool, bool], list[Expr]] = {}
        for part in self._product(entry, i, j):
            parts.setdefault((i in part.free, j in part.free), []).append(part)
        match parts.get((True, True)):
            case [ir.Read(name=name, args=(*plates, row, column))] if name in self._factors and {row, column} == {i, j}:
                unscaled = self._factors[name].definition(ir.Read(name, [*plates, i, j]))
            case _:
                return None
        if any(plate.free & {i, j} for plate in plates):
            return None

        of_rows = parts.get((True, False), [])
        of_columns = parts.get((False, True), [])
        mirrored = [ir.substitute(part, {i: j}) for part in of_rows]
        if sorted(map(hash, map(signature, mirrored))) != sorted(map(hash, map(signature, of_columns))):
            return None
        common = apply("mul", *parts.get((False, False), []), 1.0)
        signs = [apply("sign", part) for part in of_columns]
        return apply("mul", sqrt(common), *of_rows, unscaled, *signs)

    def _product(self, entry: Expr, i: Index, j: Index) -> list[Expr]:
        """Give the parts whose product is a matrix's entry, looking through `=` lines and diagonal matrices."""
        if not {i, j} <= entry.free:
            return list(entry.args) if isinstance(entry, ir.Apply) and entry.op == "mul" else [entry]
        match entry:
            case ir.Read(name=name) if name in self._nodes and name not in self._factors:
                return self._product(self._nodes[name].definition(entry), i, j)
            case ir.Apply(op="mul"):
                return [part for operand in entry.args for part in self._product(operand, i, j)]
            case ir.Apply(op="div", args=(dividend, divisor)) if divisor.free.isdisjoint((i, j)):
                return [*self._product(dividend, i, j), 1 / divisor]
            case ir.Reduce() if (term := _only_term(entry)) is not None:
                return self._product(term, i, j)
        return [entry]

    def _inverse_of_triangle(self, factor: Array) -> Array:
        """Forward substitution gives each row of the inverse from those above it."""
        size = factor.domain.size
        i = Index("_", factor.domain)
        j = Index("_", factor.domain)
        if size > _LARGEST_WRITTEN_OUT:
            return Array([i, j], super()._matrix_function(ir.Call("inverse", [factor, i, j])))
        rows: list[Expr] = []
        cases: list[Expr] = []
        for n in range(size):
            from_above = apply("add", *[factor[n, k] * rows[k] for k in range(n)], 0.0)
            rows.append(self.define((ir.equal(j, n) - from_above) / factor[n, n]))
            cases += [ir.equal(i, n), rows[n]]
        return Array([i, j], self.define(select(*cases, 0.0)))


def _given_factor(entry: Expr, i: Index, j: Index) -> Expr | None:
    """`cholesky=L` is written as the sum over k of L[i, k] * L[j, k], where both bear the check of a factor."""
    match entry:
        case ir.Reduce(op="add", args=(ir.TRUE, ir.Apply(op="mul", args=(ir.Check() as left, ir.Check() as right)))):
            is_of_whole_matrix = left.args[1].free.isdisjoint((i, entry.index))
            if left.error is right.error and is_of_whole_matrix and j not in left.free:
                return ir.substitute(left, {entry.index: j})
    return None


def _only_term(product: ir.Reduce) -> Expr | None:
    """Give the one term that is not zero in a product with a diagonal matrix."""
    guard, body = product.args
    if product.op != "add" or guard is not ir.TRUE or not (isinstance(body, ir.Apply) and body.op == "mul"):
        return None
    k = product.index
    for operand in body.args:
        match operand:
            case ir.Select(args=(ir.Apply(op="eq", args=(Index() as a, Index() as b)), value, ir.Const(value=0))):
                if a is not b and k in (a, b):
                    others = [other for other in body.args if other is not operand]
                    return ir.substitute(apply("mul", value, *others), {k: b if a is k else a})
    return None
