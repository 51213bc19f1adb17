"""A sparse matrix times a vector, as an expression. The rows are padded to one length, so that a loop can take them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from ppl.ir import expr as ir
from ppl.ir.expr import Expr

_LONGEST_WRITTEN_OUT = 4  # terms of a row; more than these are a loop of their own


def times(matrix: sparse.sparray, vector: Callable[[Expr], Expr], *row: ir.Index) -> Expr:
    """Give one element of `matrix @ vector`. Several indexes count the matrix's rows in C order."""
    entries = sparse.coo_array(matrix)
    return summed_by_row(entries.row, entries.data, [(entries.col, vector)], row)


def summed_by_row(
    rows: np.ndarray,
    values: np.ndarray,
    factors: Sequence[tuple[np.ndarray, Callable[[Expr], Expr]]],
    row: Sequence[ir.Index],
) -> Expr:
    """Add up the entries of one row. Each is its value, times one element of each of some vectors.

    `factors` has those vectors, each after the position that every entry reads in it.
    """
    if not len(rows):
        return ir.ZERO
    shape = [index.size for index in row]
    order = np.argsort(rows, kind="stable")
    lengths = np.bincount(rows, minlength=np.prod(shape))
    slots = np.arange(lengths.max())
    is_used = slots < lengths[:, None]
    starts = np.cumsum(lengths) - lengths
    entries = order[np.where(is_used, starts[:, None] + slots, 0)].reshape(*shape, -1)  # (*row, slot)
    coefficients = np.where(is_used.reshape(entries.shape), values[entries], 0.0)

    def term(slot: Expr) -> Expr:
        elements = [vector(ir.lookup(positions[entries].astype(np.intp), *row, slot)) for positions, vector in factors]
        return ir.apply("mul", ir.lookup(coefficients, *row, slot), *elements)

    if len(slots) <= _LONGEST_WRITTEN_OUT:
        return ir.apply("add", *[term(ir.Const(int(slot))) for slot in slots])
    return total(len(slots), term)


def total(count: int, term: Callable[[ir.Index], Expr]) -> Expr:
    """Add up a term over the positions from 0 to below `count`."""
    if not count:
        return ir.ZERO
    index = ir.counter(count)
    return ir.Reduce("add", index, ir.TRUE, term(index))


def placed(blocks: Sequence[tuple[np.ndarray, np.ndarray]], width: int) -> sparse.csr_array:
    """Stack some dense matrices as one sparse one. Each comes with the columns that it takes there."""
    values = [np.zeros(0)]
    columns = [np.zeros(0, np.intp)]
    lengths = [0]
    for matrix, places in blocks:
        values.append(matrix.ravel())
        columns.append(np.tile(places, len(matrix)))
        lengths += [len(places)] * len(matrix)
    arrays = (np.concatenate(values), np.concatenate(columns), np.cumsum(lengths))
    stacked = sparse.csr_array(arrays, shape=(len(lengths) - 1, width))
    stacked.eliminate_zeros()
    return stacked
