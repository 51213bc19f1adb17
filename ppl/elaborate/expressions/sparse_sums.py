"""Sums along the rows of a sparse input, which run over each row's entries and not over all the columns.

    Σ_j w[j] * x[i, j]    becomes    Σ_{n < length[i]} w[column[start[i] + n]] * value[start[i] + n]

That is an expression like any other, so every method gains by it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.data.sparse import SparseArray, compress, densified
from ppl.elaborate.context import Context
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Question
from ppl.ir.placeholders import decide
from ppl.ir.traversal import walk

# A dense input is compressed only if it is this large, and has no more than this share of its cells on.
_FEWEST_COLUMNS = 128
_FEWEST_CELLS = 1 << 18
_FULLEST = 0.05


def sum_over_entries(context: Context, index: Index, guard: Expr, body: Expr) -> Expr | None:
    """Give the sum of `body` over `index`, if one of its factors is a row of a sparse input. Otherwise give None."""
    factors = body.args if isinstance(body, ir.Apply) and body.op == "mul" else (body,)
    for n, factor in enumerate(factors):
        if not isinstance(factor, ir.Read) or not _is_row_of_input(context, factor, index):
            continue
        others = [*factors[:n], *factors[n + 1 :]]
        array = _as_sparse(context, factor.name, others)
        if array is not None and not np.isnan(array.matrix.data).any():  # a missing cell is to be named in an error
            return _over_entries(array, factor.args[:-1], index, guard, ir.apply("mul", *others))
    return None


def _is_row_of_input(context: Context, read: ir.Read, index: Index) -> bool:
    is_input = read.name in context.bindings and read.name not in context.outline.lines
    if not is_input or read.name in context.outline.params or read.name in context.varying:
        return False
    if not read.args or read.args[-1] is not index:
        return False
    return all(index not in subscript.free and context.is_constant(subscript) for subscript in read.args[:-1])


def _as_sparse(context: Context, name: str, others: Sequence[Expr]) -> SparseArray | None:
    """A dense input repays compressing if it is mostly zeros, and the sum is taken for each state of a variable."""
    if isinstance(context.bindings[name].values, SparseArray):
        context.node(name)
        array = context.constants[name]
        return array if isinstance(array, SparseArray) else None
    subscripts = [subscript for other in others if isinstance(other, ir.Read) for subscript in other.args]
    if all(map(context.is_constant, subscripts)) or context.node(name).shape[-1] < _FEWEST_COLUMNS:
        return None
    array = context.constants[name]
    return compress(name, array) if decide(_is_mostly_zeros, array) else None


def _is_mostly_zeros(array: np.ndarray) -> bool:
    return array.size >= _FEWEST_CELLS and int(np.count_nonzero((array > 0) | (array < 0))) <= _FULLEST * array.size


def _over_entries(array: SparseArray, row: Sequence[Expr], index: Index, guard: Expr, rest: Expr) -> Expr:
    """A row that is missing has one entry, after all the others, whose value is a fault."""
    matrix = array.matrix
    starts = matrix.indptr.astype(np.intp)[array.rows]
    lengths = np.append(np.diff(matrix.indptr), 1)[array.rows]
    values = np.append(matrix.data, np.nan if (array.rows < 0).any() else 0.0)
    columns = np.append(matrix.indices, 0).astype(np.intp)

    slot = ir.counter(int(lengths.max(initial=1)))
    entry = ir.apply("min", ir.lookup(np.asarray(starts), *row) + slot, matrix.nnz)
    to_column = {index: ir.lookup(columns, entry)}
    exists = slot < ir.lookup(np.asarray(lengths), *row)
    term = ir.substitute(rest, to_column) * ir.Lookup(values, [entry], array.name)
    return ir.Reduce("add", slot, exists & ir.substitute(guard, to_column), term)


def densify_inputs(context: Context, events: Sequence[Event], questions: Sequence[Question]) -> None:
    """Make each sparse input dense that is still read cell by cell, by a variable an event or a question."""
    sparse = {name for name, values in context.constants.items() if isinstance(values, SparseArray)}
    if not sparse:
        return
    exprs = [subject for question in questions for subject in question.subjects]
    for event in (*events, *[condition for question in questions for condition in question.conditions]):
        exprs += [event.expr, event.guard]
    exprs += [node.expr for name, node in context.nodes.items() if name not in context.constants]
    readers = [expr for expr in exprs if not expr.names.isdisjoint(sparse)]
    read = {part.name for expr in readers for part in walk(expr) if isinstance(part, ir.Read)}
    for name in sparse & read:
        context.constants[name] = densified(context.constants[name])
