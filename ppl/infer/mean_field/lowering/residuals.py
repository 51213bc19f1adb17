"""Write the residual of a normal line as an offset plus sparse matrices times the unknowns.

The normal unknowns enter by their values. A finite one may enter too, by its indicators, where it is one of many
effects that are added up. Then M chains of K states cost M K² in each row, and not the K^M of a table over them all.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_matrix

from ppl.errors import Span
from ppl.infer.mean_field.factors.normal import Vectors
from ppl.infer.mean_field.lowering.polynomials import Expander, Summand, summands
from ppl.infer.mean_field.lowering.rows import RowSet, reads_of, require_known_subscripts, written_out
from ppl.infer.mean_field.lowering.unknowns import Unknowns
from ppl.infer.mean_field.terms import NORMALS, Loading, Moment, Square
from ppl.ir import expr as ir
from ppl.ir.expr import Array, Expr, Index
from ppl.ir.traversal import replace_reads

#: So few finite cells in a residual are given a table. That lets two steps of a chain stay together.
_MOST_TABULATED = 2


class Effect(NamedTuple):
    """A summand of a residual: a coefficient times a normal cell, or a function of one finite cell."""

    read: ir.Read
    coefficient: Expr
    #: The indexes that it is summed over. For a finite cell the first of them is over its states.
    over: tuple[Index, ...]


class Affine(NamedTuple):
    """A residual, as an offset and some effects. All may read the index of the residual's elements."""

    element: Index
    offset: Expr
    effects: list[Effect]

    @property
    def exprs(self) -> list[Expr]:
        """The expressions in which a finite cell needs a slot."""
        exprs = [self.offset]
        for effect in self.effects:
            exprs += [effect.coefficient, *effect.read.args]
        return exprs


def as_affine(unknowns: Unknowns, residual: Array, guard: Expr, tabulated: Set[str], span: Span | None) -> Affine:
    """Take a residual apart. It is 0 where the guard fails, and the `tabulated` unknowns have slots in any case."""
    element = Index("_", residual.domain)
    expr = residual[element]
    additive = _additive_names(unknowns, expr, tabulated)
    expr = written_out(expr, unknowns.finite - additive, span)

    offsets = []
    effects = []
    for summand in summands(ir.select(guard, expr, 0.0), unknowns.continuous | additive):
        if not summand.expr.names.isdisjoint(unknowns.continuous):
            effects.append(_normal_effect(unknowns, summand, span))
        elif not summand.expr.names.isdisjoint(additive):
            effects.append(_finite_effect(unknowns, summand, span))
        else:
            offset = summand.expr
            for index in summand.over:
                offset = ir.Reduce("add", index, ir.TRUE, offset)
            offsets.append(offset)
    return Affine(element, ir.apply("add", *offsets), effects)


def _additive_names(unknowns: Unknowns, residual: Expr, tabulated: Set[str]) -> Set[str]:
    """Find the finite unknowns whose cells each have an effect of their own, if there are many such cells."""
    names = set(residual.names & unknowns.finite) - set(tabulated)
    effects = []
    for summand in summands(residual, unknowns.by_name.keys()):
        reads = reads_of([summand.expr], unknowns.by_name.keys())
        if len(reads) == 1 and reads[0].free.issubset({*residual.free, *summand.over}):
            effects.append((reads[0], summand.over))
        else:
            names -= summand.expr.names
    cells = sum(math.prod(index.size for index in over) for read, over in effects if read.name in names)
    return names if cells > _MOST_TABULATED else set()


def _normal_effect(unknowns: Unknowns, summand: Summand, span: Span | None) -> Effect:
    """The summand has no sum left in it, so it is linear only if it is a product with one factor that is a read."""
    expander = Expander(unknowns, span)
    is_product = isinstance(summand.value, ir.Apply) and summand.value.op == "mul"
    factors = summand.value.args if is_product else (summand.value,)
    match [factor for factor in factors if not expander.is_known(factor)]:
        case [ir.Read() as read] if read.name in unknowns.normal and all(map(expander.is_known, read.args)):
            coefficient = ir.apply("mul", *[factor for factor in factors if factor is not read])
            return Effect(read, ir.select(expander.known(summand.guard), coefficient, 0.0), summand.over)
    raise expander.refusal(summand.expr)


def _finite_effect(unknowns: Unknowns, summand: Summand, span: Span | None) -> Effect:
    """A function of a cell is the sum of its values at the states, each times that state's indicator."""
    read = reads_of([summand.value], unknowns.finite)[0]
    require_known_subscripts(unknowns, read, span)
    domain = unknowns.by_name[read.name].node.domain
    assert domain is not None
    state = Index(read.name, domain)
    at_state = replace_reads(summand.expr, {read.name}, lambda _: ir.value_at(domain, state))
    return Effect(read, at_state, (state, *summand.over))


class _Entries(NamedTuple):
    """Some entries of a sparse matrix."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class _Columns(NamedTuple):
    """The columns of A. Those of one cell or vector are a block, within which they may covary.

    The covariance of two columns lies at the `left` of one plus the `right` of the other.
    """

    blocks: np.ndarray
    left: np.ndarray
    right: np.ndarray


class Squares:
    """It computes the statistics r' M r of a model's normal lines."""

    def __init__(self, unknowns: Unknowns, layout: Mapping[str, Vectors]) -> None:
        self._unknowns = unknowns
        self._layout = layout
        self._columns = {NORMALS: _normal_columns(layout)}

    def square(self, rows: RowSet, residual: Affine, matrix: np.ndarray | Moment) -> Square:
        after = (residual.element,)
        size = residual.element.size
        self._unknowns.reserve(3 * math.prod(rows.shape) * size, "the residuals of this line", rows.span)
        computed = [self._computed(rows, effect, after) for effect in residual.effects]
        rank = len(rows.shape) + 1
        shape = np.broadcast_shapes(
            (*[1] * (rank - 1), size), *[array.shape[-rank:] for pair in computed for array in pair]
        )
        self._unknowns.reserve(4 * math.prod(shape) * size, "the covariances of this line", rows.span)

        numbers = np.arange(math.prod(shape)).reshape(shape)
        entries: dict[str, list[_Entries]] = {}
        for effect, (columns, values) in zip(residual.effects, computed, strict=True):
            count = math.prod(index.size for index in effect.over) * numbers.size
            self._unknowns.reserve(6 * count, "the effects in this line", rows.span)
            is_entry = np.broadcast_to(values != 0, [*[index.size for index in effect.over], *shape])
            arrays = [np.broadcast_to(array, is_entry.shape)[is_entry] for array in (numbers, columns, values)]
            source = NORMALS if effect.read.name in self._layout else effect.read.name
            entries.setdefault(source, []).append(_Entries(*arrays))
        loadings = {source: self._loading(source, parts, shape, rows.span) for source, parts in entries.items()}
        return Square(rows.values(residual.offset, after=after), loadings, shape, matrix)

    def _computed(self, rows: RowSet, effect: Effect, after: tuple[Index, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Give an effect's columns of A, and its values there."""
        name = effect.read.name
        indexes = effect.coefficient.free | effect.read.free
        count = rows.count * math.prod(index.size for index in (*effect.over, *after) if index in indexes)
        self._unknowns.reserve(2 * count, "the effects in this line", rows.span)
        values = rows.values(effect.coefficient, effect.over, after)
        cells = np.maximum(rows.cells(effect.read, effect.over, after), 0)
        if name in self._layout:
            return self._layout[name].first_mean + cells, values

        states = effect.over[0].size
        size = self._unknowns.by_name[name].is_free.size
        if name not in self._columns:
            self._columns[name] = _indicator_columns(states, size)
        return np.arange(states).reshape(-1, *[1] * (cells.ndim - 1)) * size + cells, values

    def _loading(self, source: str, parts: Sequence[_Entries], shape: tuple[int, ...], span: Span | None) -> Loading:
        """Cov[r_i, r_j] is the sum of A[i, a] A[j, b] Σ[a, b] over the pairs of columns a and b in one block."""
        blocks, left, right = self._columns[source]
        size = shape[-1]
        of_means = _sparse(_Entries(*map(np.concatenate, zip(*parts, strict=True))), math.prod(shape), len(blocks))
        merged = of_means.tocoo()
        rows = merged.row.astype(np.intp)
        first, second = self._pairs(rows // size * len(blocks) + blocks[merged.col], span)

        pairs = _Entries(
            rows=rows[first] * size + rows[second] % size,
            columns=left[merged.col[first]] + right[merged.col[second]],
            values=merged.data[first] * merged.data[second],
        )
        of_covariances = _sparse(pairs, math.prod(shape) * size, left[-1] + right[-1] + 1)
        return Loading(of_means, of_covariances, of_means.T, of_covariances.T)

    def _pairs(self, keys: np.ndarray, span: Span | None) -> tuple[np.ndarray, np.ndarray]:
        """List all the ordered pairs of positions that have equal keys."""
        order = np.argsort(keys, kind="stable")
        in_order = keys[order]
        starts = np.searchsorted(in_order, in_order, side="left")
        partners = np.searchsorted(in_order, in_order, side="right") - starts
        self._unknowns.reserve(6 * float(partners.sum()), "the covariances of this line", span)
        ranks = np.arange(partners.sum()) - np.repeat(np.cumsum(partners) - partners, partners)
        return np.repeat(order, partners), order[np.repeat(starts, partners) + ranks]


def _sparse(entries: _Entries, rows: int, columns: int) -> Any:
    """Entries in one place are added up."""
    return coo_matrix((entries.values, (entries.rows, entries.columns)), (rows, columns)).tocsr()


def _normal_columns(layout: Mapping[str, Vectors]) -> _Columns:
    parts = [_Columns(*np.zeros((3, 0), np.intp))]
    for vectors in layout.values():
        size = vectors.observed.shape[1]
        cells = np.arange(vectors.observed.size)
        elements = cells % size
        parts.append(_Columns(vectors.first_mean + cells - elements, vectors.first_covariance + cells * size, elements))
    return _Columns(*map(np.concatenate, zip(*parts, strict=True)))


def _indicator_columns(states: int, size: int) -> _Columns:
    """The indicators have the axes (state, cell), and their covariances (state, state, cell)."""
    columns = np.arange(states * size)
    state, cell = np.divmod(columns, size)
    return _Columns(cell, state * states * size, columns)
