"""Compute the numbers of a piece of the log joint: its constant, its coefficients, and the cells that it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.errors import ImpossibleEvidence, Unsupported
from ppl.infer.mean_field.lowering.densities import Piece
from ppl.infer.mean_field.lowering.polynomials import Monomial, SquareOf, StatisticOf, guarded
from ppl.infer.mean_field.lowering.residuals import Affine, Squares, as_affine
from ppl.infer.mean_field.lowering.rows import RowSet, live_rows, reads_of, with_slots, written_out
from ppl.infer.mean_field.lowering.unknowns import USE_A_SAMPLER, Unknowns
from ppl.infer.mean_field.terms import LOG_ZERO, ExpectedTerm, Moment, Product, Square, Statistic
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.expr import Expr

#: About how many arrays as large as a term's table a sweep has at once, besides those of its products.
_WORKING_TABLES = 5


def terms_of(piece: Piece, unknowns: Unknowns, squares: Squares) -> Iterator[ExpectedTerm]:
    """Give a term for each set of the piece's rows that read their finite cells alike."""
    conditions = conjuncts(piece.guard)
    known = [condition for condition in conditions if condition.names.isdisjoint(unknowns.finite)]
    rows = live_rows(unknowns, piece.plates, ir.apply("and", *known), piece.span)
    if not rows.count:
        return
    guard = ir.apply("and", *[condition for condition in conditions if condition not in known])
    guard = written_out(guard, unknowns.finite, piece.span)
    polynomial = []
    for coefficient, statistics in guarded(piece.polynomial, guard):
        polynomial.append(Monomial(written_out(coefficient, unknowns.finite, piece.span), statistics))

    exprs = _tabulated_exprs(polynomial)
    square = _square_in(polynomial)
    residual = None
    if square is not None:
        tabulated = {name for expr in exprs for name in expr.names}
        residual = as_affine(unknowns, square.residual, guard, tabulated, piece.span)
        exprs += residual.exprs

    for alike in with_slots(rows, piece.plates, reads_of(exprs, unknowns.finite)):
        entries = math.prod(alike.shape)
        unknowns.reserve(entries * (_WORKING_TABLES + len(polynomial)), "the tables of this line", piece.span)
        computed = None if square is None or residual is None else _square(alike, square, residual, squares)
        yield _term(piece, alike, polynomial, computed)


def _tabulated_exprs(polynomial: Sequence[Monomial]) -> list[Expr]:
    """List all the expressions of a polynomial but its residual."""
    exprs = []
    for coefficient, statistics in polynomial:
        exprs.append(coefficient)
        for statistic in statistics:
            part = statistic.matrix if isinstance(statistic, SquareOf) else statistic
            exprs.append(part.read if isinstance(part, StatisticOf) else part)
    return exprs


def _square_in(polynomial: Sequence[Monomial]) -> SquareOf | None:
    """A density has one residual at most, though it may have several scales to choose among."""
    statistics = [statistic for monomial in polynomial for statistic in monomial.statistics]
    return next((statistic for statistic in statistics if isinstance(statistic, SquareOf)), None)


def _square(rows: RowSet, square: SquareOf, residual: Affine, squares: Squares) -> Square:
    if isinstance(square.matrix, StatisticOf):
        matrix = _moment(rows, square.matrix)
        size = matrix.cells.size * residual.element.size**2
        rows.unknowns.reserve(3 * size, "the matrices of this line", rows.span)
        return squares.square(rows, residual, matrix)
    known = square.matrix
    values = rows.values(known.args[0], after=known.binds)
    size = residual.element.size
    return squares.square(rows, residual, np.broadcast_to(values, (*values.shape[:-2], size, size)))


def _moment(rows: RowSet, statistic: StatisticOf) -> Moment:
    """Where there is no such cell, the coefficient is 0 and any cell will do."""
    return Moment(statistic.read.name, statistic.statistic, np.maximum(rows.cells(statistic.read), 0))


def _term(piece: Piece, rows: RowSet, polynomial: Sequence[Monomial], square: Square | None) -> ExpectedTerm:
    constant = rows.values(ir.apply("add", *[each.coefficient for each in polynomial if not each.statistics]))
    products = []
    for coefficient, factors in polynomial:
        values = rows.values(coefficient) if factors else np.zeros(0)
        if not values.any():
            continue
        statistics: list[Statistic] = []
        for factor in factors:
            statistic = _moment(rows, factor) if isinstance(factor, StatisticOf) else square
            assert statistic is not None
            statistics.append(statistic)
        products.append(Product(_compact(values), tuple(statistics)))

    _require_proper(piece, constant, products)
    constant = _compact(np.maximum(constant, LOG_ZERO))
    reads_no_state = not products and constant.size == constant.shape[-1]
    if reads_no_state:
        return ExpectedTerm(rows.count, [], constant.reshape(-1), [], piece.owner, piece.span)
    return ExpectedTerm(rows.count, rows.slots, constant, products, piece.owner, piece.span)


def _compact(values: np.ndarray) -> np.ndarray:
    """Cut an array down to the length 1 along each axis on which it does not vary."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        if values.shape[axis] > 1 and np.all(values == first):
            values = first
    return values


def _require_proper(piece: Piece, constant: np.ndarray, products: Sequence[Product]) -> None:
    is_impossible = np.all(constant == -np.inf, axis=tuple(range(constant.ndim - 1)))
    if is_impossible.any():
        hint = "mend the data, or choose a distribution whose support has it"
        raise ImpossibleEvidence(
            "the evidence is impossible: no value of the unknowns meets this line", piece.span, hint
        )
    if np.any(constant == np.inf) or not all(np.isfinite(product.coefficient).all() for product in products):
        raise Unsupported("mean field cannot take this line, whose density is infinite", piece.span, USE_A_SAMPLER)
