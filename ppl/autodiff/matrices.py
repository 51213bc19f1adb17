"""The adjoint of a matrix A, given the adjoint of its inverse, its log determinant or its Cholesky factor.

A bar marks an adjoint: Ā is the derivative of the final result in each entry of A. See Giles (2008), "Collected matrix
derivative results for forward and reverse mode algorithmic differentiation", and Murray (2016), "Differentiation of
the Cholesky decomposition".
"""

from __future__ import annotations

from collections.abc import Callable

from ppl.autodiff.statements import Assign, Nest, Statement, Triangular
from ppl.ir import expr as ir
from ppl.ir.expr import Array, Expr, Index, select


def through_inverse(inverse: Array, adjoint: Array) -> Array:
    """With B = A⁻¹: Ā = -Bᵀ B̄ Bᵀ."""
    transposed = _transpose(inverse)
    product = _product(transposed, _product(adjoint, transposed))
    return _like(inverse, lambda i, j: -product[i, j])


def through_log_determinant(inverse: Array, adjoint: Expr) -> Array:
    """With d = log |det A|: Ā = d̄ A⁻ᵀ."""
    return _like(inverse, lambda i, j: adjoint * inverse[j, i])


def through_cholesky(
    factors: ir.Read, adjoint: Array, work: str, over: tuple[Index, ...]
) -> tuple[list[Statement], Array]:
    """With L Lᵀ = A: Ā = Φ(S + Sᵀ), where S = L⁻ᵀ Φ(Lᵀ L̄) L⁻¹ and Φ is `_lower_half`.

    This gives the statements that leave S in the array `work`, for each position of some indexes, and then Ā.
    """
    i, j = adjoint.binds
    matrices = ir.Read(work, factors.args)
    s = _like(adjoint, lambda row, column: ir.Read(work, [*factors.args, row, column]))

    def set_to(entry: Expr) -> Nest:
        return Nest((*over, i, j), [Assign(ir.Read(work, [*factors.args, i, j]), entry)])

    statements: list[Statement] = [
        set_to(select(i >= j, adjoint[i, j], 0.0)),
        Triangular(over, "Lᵀ X", factors, matrices),
        set_to(_lower_half(s)[i, j]),
        Triangular(over, "L⁻ᵀ X", factors, matrices),
        Triangular(over, "X L⁻¹", factors, matrices),
    ]
    return statements, _lower_half(_like(s, lambda row, column: s[row, column] + s[column, row]))


def _like(matrix: Array, entry: Callable[[Expr, Expr], Expr]) -> Array:
    return ir.array([matrix.domain] * 2, entry)


def _transpose(matrix: Array) -> Array:
    return _like(matrix, lambda i, j: matrix[j, i])


def _product(left: Array, right: Array) -> Array:
    def entry(i: Expr, j: Expr) -> Expr:
        return ir.reduce("add", left.domain, lambda k: left[i, k] * right[k, j])

    return _like(left, entry)


def _lower_half(matrix: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return _like(matrix, lambda i, j: select(i > j, matrix[i, j], ir.equal(i, j), matrix[i, j] / 2, 0.0))
