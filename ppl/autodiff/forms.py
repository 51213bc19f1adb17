"""Know expressions by their form: those that are equal, a checked covariance, and the solution of one linear system."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.traversal import walk

_SMALLEST_SOLVED = 8  # rows: for fewer, two products of matrices cost next to nothing


def as_covariance(matrix: ir.Array) -> tuple[ir.Array, Expr] | None:
    """If a matrix is a fault unless it has a Cholesky factor, give it without that check, and the check's condition."""
    (entry,) = matrix.args
    if not isinstance(entry, ir.Check) or not entry.args[1].free.isdisjoint(matrix.binds):
        return None
    value, is_valid, *_ = entry.args
    unchecked = ir.Array(matrix.binds, value)
    for part in walk(is_valid):
        is_factor = isinstance(part, ir.Call) and part.op == "cholesky"
        if is_factor and canonical(part.args[0], ()) == canonical(unchecked, ()):
            return unchecked, is_valid
    return None


def solved_for_one_vector(reduction: ir.Reduce, is_live: Callable[[Expr], bool]) -> Expr | None:
    """Write u = A⁻¹ v, for a large A and a single v, so that its reverse pass takes n² steps and not n³.

    With B = A⁻¹ and w = B v both held constant, u = w + B (v - A w). That has the value of u, since the bracket is zero
    but for rounding, and also its derivative B (dv - dA u).
    """
    k = reduction.index
    match reduction:
        case ir.Reduce(op="add", args=(ir.TRUE, ir.Apply(op="mul", args=(ir.Call(op="inverse") as inverse, element)))):
            matrix, row, column = inverse.args
        case _:
            return None
    assert isinstance(matrix, ir.Array)
    is_product = column is k and k not in row.free | matrix.free
    if not (is_product and element.free <= matrix.free | {k} and k.size >= _SMALLEST_SOLVED and is_live(matrix)):
        return None

    def times_inverse(i: Expr, vector: Callable[[Index], Expr]) -> Expr:
        return ir.reduce("add", k.domain, lambda j: ir.apply("held", ir.Call("inverse", [matrix, i, j])) * vector(j))

    def given(i: Index) -> Expr:
        return ir.substitute(element, {k: i})

    def solution(i: Expr) -> Expr:
        return ir.apply("held", times_inverse(i, given))

    def residual(i: Index) -> Expr:
        return given(i) - ir.reduce("add", k.domain, lambda j: matrix[i, j] * solution(j))

    return solution(row) + times_inverse(row, residual)


def canonical(expr: Expr, first: Sequence[Index]) -> tuple[Hashable, list[Index]]:
    """Give a key that is equal for expressions that differ only in their indexes' names, and the free indexes.

    The key lists the subexpressions, each with the places of its operands in that list. The indexes are numbered in
    the order in which they are met, after those in `first`.
    """
    index_numbers = {index: n for n, index in enumerate(first)}
    places: dict[Expr, int] = {}
    entries: list[Hashable] = [len(first)]
    stack = [(expr, False)]
    while stack:
        part, operands_done = stack.pop()
        if part in places:
            continue
        operands = (*part.binds, *part.args)
        if not operands_done:
            stack.append((part, True))
            stack += [(operand, False) for operand in reversed(operands)]
            continue
        places[part] = len(entries)
        if isinstance(part, Index):
            number = index_numbers.setdefault(part, len(index_numbers))
            entries.append((number, part.size))
        else:
            entries.append((*_label(part), *[places[operand] for operand in operands]))
    axes = [index for index in index_numbers if index in expr.free or index in first]
    return tuple(entries), axes


def _label(part: Expr) -> list[object]:
    """All that tells a subexpression from another with the same operands."""
    fields = [getattr(part, field, None) for field in ("op", "name", "value", "domain")]
    array = _ByIdentity(part.array) if isinstance(part, ir.Lookup) else None
    return [type(part), *fields, array]


class _ByIdentity:
    """An array as part of a key. Holding it keeps its `id` from being used again."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.array is other.array
