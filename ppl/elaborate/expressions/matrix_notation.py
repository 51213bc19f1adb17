"""Matrices as a blackboard has them: `w^T x`, and `A^T`, which is a transpose in one model and a power in the next.

`*` and `^` go entry by entry. Where a lecture would mean a matrix product by them, they are refused.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.elaborate.context import Context
from ppl.elaborate.expressions.matrices import transposed
from ppl.elaborate.terms import Term
from ppl.elaborate.text.outline import mentions
from ppl.errors import ModelError
from ppl.ir.expr import Index
from ppl.syntax import tree as t


def is_transpose(context: Context, node: t.Expr) -> bool:
    """Whether this is an array to the power of a `T` that is not the user's own."""
    match node:
        case t.Chain(operands=(base, t.Name(id="T")), operators=("^",)):
            rank = len(context.term(base).axes)
        case _:
            return False
    if "T" in context.outline.named_numbers and context.lacks_data("T"):
        return rank > 0
    if rank == 2:
        _doubt_power(context, node)
    return False


def _doubt_power(context: Context, power: t.Chain) -> None:
    warning = f"`{power.span.text}` raises each entry to the power `T`, since this model has a `T` of its own"
    context.warnings.append(f"{warning}; for the transpose, write `transpose({power.operands[0].span.text})`")


def read_transpose(context: Context, node: t.Chain) -> Term:
    return transposed(context.term(node.operands[0]), node.span)


def read_operand(context: Context, chain: t.Chain, place: int) -> Term:
    """An operand of a chain. Vectors are neither rows nor columns, so that of `w^T x` is just `w`."""
    operand = chain.operands[place]
    is_before_dot = chain.operators[place : place + 1] == (".",)
    is_after_dot = "." in chain.operators[:place]
    if is_before_dot and not is_after_dot:
        base = _base_of_transpose(context, operand)
        if base is not None and len(context.term(base).axes) < 2:
            context.transposed_vectors[id(operand)] = context.term(base)
    return context.term(operand)


def _base_of_transpose(context: Context, node: t.Expr) -> t.Expr | None:
    match node:
        case t.Call(function="transpose", args=(base,), keywords=()):
            return base
        case t.Chain() if is_transpose(context, node):
            return node.operands[0]
    return None


# What a lecture would mean of whole matrices


def refuse_slips_of_matrices(context: Context, chain: t.Chain, operands: Sequence[Term]) -> None:
    matrices = [node for node, term in zip(chain.operands, operands, strict=True) if len(term.axes) == 2]
    if "." in chain.operators:
        for factor in chain.operands:
            _refuse_power_of_own_t(context, factor)
    elif "*" in chain.operators and len(matrices) > 1:
        _refuse_times_transpose(context, chain, matrices)
    elif chain.operators == ("^",) and len(operands[0].axes) == 2:
        _refuse_matrix_power(context, chain, operands[0])


def _refuse_power_of_own_t(context: Context, factor: t.Expr) -> None:
    """`A^T . x`, in a model that has a `T`. If that is the size of a plate, it is hardly meant as an exponent."""
    match factor:
        case t.Chain(operands=(base, t.Name(id="T")), operators=("^",)) if context.term(base).axes:
            if is_transpose(context, factor):
                return
            if "T" in mentions(*context.outline.of_kind(t.Plates)):
                name = base.span.text
                hint = f"write `transpose({name})`, or `{name}^(+T)` to raise each entry to that power"
                raise ModelError("`T` is the size of a plate, so this can be read in two ways", factor.span, hint)
            _doubt_power(context, factor)


def _refuse_times_transpose(context: Context, product: t.Chain, matrices: Sequence[t.Expr]) -> None:
    """`L * L^T`, and `A * S * transpose(A)`. Of two factors, `A * transpose(A)` may well go entry by entry."""
    for matrix in matrices:
        base = _base_of_transpose(context, matrix)
        is_spelled_out = matrix.span.text.lstrip("(").startswith("transpose")
        is_sandwich = len(matrices) > 2 and base in matrices
        if base is not None and (is_sandwich or not is_spelled_out):
            hint = "write ` . ` for the matrix product; to go entry by entry, give the transpose a line of its own"
            raise ModelError("`*` beside a transpose can be read in two ways", product.span, hint)


def _refuse_matrix_power(context: Context, power: t.Chain, matrix: Term) -> None:
    """`D^2` squares each distance. But `A^-1`, `A²` and a whole power of a transition matrix may be of the matrix."""
    base, exponent = power.operands
    name = base.span.text
    count = t.literal(exponent)
    message = "this power of a matrix can be read in two ways"
    if count == -1:
        raise ModelError(message, power.span, f"write `inverse({name})`, or `1 / {name}` for each entry's reciprocal")
    if not isinstance(count, int) or count < 2:
        return

    def check() -> None:
        is_raised = not exponent.span.text.isascii()
        if is_raised or _is_transition_matrix(context, matrix):
            hint = f"write `{name} . {name}` for a matrix product, or `{name}^(+{count})` for the power of each entry"
            raise ModelError(message, power.span, hint)

    context.last_checks.append(check)


def _is_transition_matrix(context: Context, matrix: Term) -> bool:
    """Whether it is known and square, and its rows or its columns are probabilities."""
    rows, columns = (Index("_", axis.domain) for axis in matrix.axes)
    entry = matrix.number(rows, columns)
    if rows.domain != columns.domain or not context.is_constant(entry) or entry.free != {rows, columns}:
        return False
    values = context.evaluate(entry, [rows, columns], matrix.span)
    return values.min() >= 0 and any(np.allclose(values.sum(axis), 1, atol=1e-3) for axis in (0, 1))
