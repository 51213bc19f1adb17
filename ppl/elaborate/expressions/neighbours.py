"""The builtin `components`, which finds the connected parts of a graph that is given as data."""

from __future__ import annotations

from functools import cache

import numpy as np

from ppl.distributions.formulas import is_whole
from ppl.elaborate.context import Context
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.terms import Term, as_position
from ppl.errors import DataError, ModelError
from ppl.ir import expr as ir
from ppl.syntax import tree as t


def read_components(context: Context, call: t.Call) -> Term:
    """`components(a, b)` of two vectors that list the ends of the edges, or `components(W)` of an adjacency matrix.

    It gives each vertex the label of the first vertex in its connected component.
    """
    if call.keywords or len(call.args) not in (1, 2):
        hint = "write `components(a, b)` for the two ends of each edge, or `components(W)` for an adjacency matrix"
        raise ModelError("`components` takes 1 or 2 arguments", call.span, hint)
    terms = [context.term(arg) for arg in call.args]
    vertices = _vertices_of_matrix(*terms) if len(terms) == 1 else _vertices_of_edges(*terms)

    @cache
    def firsts() -> np.ndarray:
        if len(terms) == 1:
            ends = _edges_of_matrix(context, terms[0])
        else:
            ends = tuple(_values(context, term, vertices).astype(np.intp) for term in terms)
        return _first_of_component(vertices.domain.size, ends)

    def build(vertex: ir.Expr) -> ir.Expr:
        return ir.value_at(vertices.domain, ir.lookup(firsts(), vertex))

    return Term(call.span, build, (vertices,), vertices)


def _vertices_of_matrix(matrix: Term) -> Axis:
    rows, columns = matrix.expect(2, "an adjacency matrix").axes
    rows.unify(columns)
    return rows


def _vertices_of_edges(starts: Term, ends: Term) -> Axis:
    vertices = Axis(span=starts.span)
    for term in (starts, ends):
        (edges,) = term.expect(1, "each end of an edge list").axes
        edges.unify(starts.axes[0])
        if term.labels is not None:
            vertices.unify(term.labels)
    return vertices


def _edges_of_matrix(context: Context, matrix: Term) -> tuple[np.ndarray, ...]:
    entries = _values(context, matrix, None)
    others = entries[(entries != 0) & (entries != 1)]
    if others.size:
        message = f"an adjacency matrix holds only 0 and 1, but this has {others[0]:g}"
        raise DataError(message, matrix.span, "put 1 for each pair of neighbours; weights need `factor` lines")
    return np.nonzero(entries)


def _values(context: Context, term: Term, vertices: Axis | None) -> np.ndarray:
    """Compute an array's elements, as numbers or as positions among the vertices."""
    cell = [ir.Index("_", axis.domain) for axis in term.axes]
    element = term.number(*cell) if vertices is None else as_position(term, vertices, term.span.text, *cell)
    if not context.is_constant(element) or not element.free <= set(cell):
        raise ModelError("`components` needs one graph, which the data gives", term.span, "pass whole inputs to it")
    if isinstance(element, ir.Within):
        element = _named_vertex(element, term)
    return context.evaluate(element, cell, term.span)


def _named_vertex(position: ir.Within, term: Term) -> ir.Expr:
    """An edge list that counts from 1, as those of R do, names a vertex past the end of a plain array."""
    domain = position.domain

    def error(offset: float) -> DataError:
        message = f"an edge has the end {offset + domain.labels[0]:g}, but the labels are {domain}"
        hint = "if the edges count from 1, take 1 off them, or label the regions to match"
        return DataError(message, term.span, hint)

    (offset,) = position.args
    return ir.check(offset, (offset >= 0) & (offset < domain.size) & is_whole(offset), error, offset)


def _first_of_component(count: int, ends: tuple[np.ndarray, ...]) -> np.ndarray:
    from scipy import sparse  # it is slow to import, and few models need it
    from scipy.sparse.csgraph import connected_components

    adjacency = sparse.csr_array((np.ones(len(ends[0])), ends), (count, count))
    _, components = connected_components(adjacency, directed=False)
    _, firsts = np.unique(components, return_index=True)
    return firsts[components]
