"""The expected log joint, as a function of the factors' expected sufficient statistics, and its gradients.

A term is a sum over some rows. In each row it reads a few finite cells, its *slots*, and has a table over their states:

    table = constant + Σ coefficient × Π statistics of continuous unknowns

The statistics of one product belong to independent factors, so each can be replaced by its expectation. A table has an
axis for each slot and then one over the rows. An array that does not vary along an axis has the length 1 there.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Span

#: The sufficient statistics. Of a matrix, `LOG` is the log determinant. The `VALUE` of a finite cell is its indicators.
VALUE = "x"
INVERSE = "1 / x"
LOG = "log x"
LOG_COMPLEMENT = "log(1 - x)"
#: The covariances within each cell or vector. They stand for x x', which would lose its digits far from 0.
COVARIANCE = "covariance"
#: The indicators of each step of a chain, together with those of the step before.
PAIR = "pair"

#: The one name under which q holds all the normal unknowns.
NORMALS = "`normals"
#: It stands for log 0, so that an impossible state with no probability adds 0 and not NaN.
LOG_ZERO = -1e200

#: Some of a term's rows.
Rows = slice | np.ndarray


class Belief(NamedTuple):
    """What q holds of one unknown. An update makes a new one, so its identity tells whether anything has changed."""

    #: The expectation of each sufficient statistic.
    moments: Mapping[str, np.ndarray]
    entropy: float
    #: For a conjugate unknown, the natural parameter of each statistic.
    natural: Mapping[str, np.ndarray] = {}


#: The approximation q, by the names of the unknowns.
Beliefs = dict[str, Belief]


class Memo:
    """An array that is computed again only when the beliefs about some unknowns have changed."""

    def __init__(self) -> None:
        self._beliefs: list[Belief] = []
        self._value: np.ndarray | None = None

    def get(self, q: Beliefs, names: Sequence[str], compute: Callable[[Beliefs], np.ndarray]) -> np.ndarray:
        beliefs = [q[name] for name in names]
        if self._value is None or not all(map(operator.is_, beliefs, self._beliefs)):
            self._value = compute(q)
            self._beliefs = beliefs
        return self._value


def sum_to(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Sum along the axes on which a shape has the length 1. This is the transpose of broadcasting."""
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1 and values.shape[axis] > 1)
    return values.sum(axis=axes, keepdims=True) if axes else values


def times_matrix(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply the vector in each entry of a table by the symmetric matrix there."""
    if vectors.shape[-1] == 1:
        return vectors * matrices[..., 0]
    is_shared_by_rows = matrices.shape[-3] == 1
    if is_shared_by_rows:
        return (matrices[..., 0, :, :] @ vectors.swapaxes(-1, -2)).swapaxes(-1, -2)  # which keeps the rows together
    return np.einsum("...i,...ij->...j", vectors, matrices)


def _weighted(vectors: np.ndarray, weights: np.ndarray, sums_rows: bool) -> np.ndarray:
    """Weigh the vector in each entry of a table. If the rows are to be summed, that takes no new table."""
    if sums_rows:
        return np.einsum("...r,...ri->...i", weights, vectors)[..., None, :]
    return weights[..., None] * vectors


class Moment(NamedTuple):
    """One statistic of a conjugate unknown, at a cell that each entry of a table picks."""

    name: str
    statistic: str
    cells: np.ndarray

    @property
    def names(self) -> list[str]:
        return [self.name]

    def expected(self, q: Beliefs) -> np.ndarray:
        return q[self.name].moments[self.statistic].take(self.cells)

    def add_gradient(self, q: Beliefs, derivative: np.ndarray, natural: Mapping[str, np.ndarray]) -> None:
        """Add the derivative in each entry to the natural parameter of the cell that it reads."""
        total = natural[self.statistic].reshape(-1)
        total += np.bincount(self.cells.ravel(), sum_to(derivative, self.cells.shape).ravel(), total.size)


class Loading(NamedTuple):
    """How a residual depends on the normal unknowns, or on the indicators of a finite one: as A x."""

    #: The sparse matrix A, which gives the residual's mean from the means of x.
    of_means: Any
    #: The sparse matrix that gives the residual's covariance A Σ A' from the covariances of x.
    of_covariances: Any
    #: Their transposes, which carry gradients back.
    to_means: Any
    to_covariances: Any


@dataclass(eq=False)
class Square:
    """The statistic r' M r of a residual r = offset + Σ A x, which is a vector even if it has one element.

    Its expectation is E[r]' E[M] E[r] + trace(E[M] Cov[r]). So a sum of many effects costs no more than its parts.
    """

    offset: np.ndarray
    loadings: Mapping[str, Loading]
    #: The shape of each A x: that of a table, and then the vector's length.
    shape: tuple[int, ...]
    #: M is known, or is a statistic of an unknown matrix.
    matrix: np.ndarray | Moment
    _expected: Memo = field(default_factory=Memo)
    _residual: Memo = field(default_factory=Memo)

    @property
    def names(self) -> list[str]:
        if isinstance(self.matrix, Moment):
            return [*self.loadings, self.matrix.name]
        return list(self.loadings)

    def expected(self, q: Beliefs) -> np.ndarray:
        return self._expected.get(q, self.names, self._expected_afresh)

    def _expected_afresh(self, q: Beliefs) -> np.ndarray:
        mean = self._mean(q)
        matrix = self._matrix(q)
        at_mean = np.einsum("...i,...i->...", times_matrix(mean, matrix), mean)
        return at_mean + np.einsum("...ij,...ij->...", matrix, self._covariance(q))

    def _mean(self, q: Beliefs) -> np.ndarray:
        return self._residual.get(q, list(self.loadings), self._mean_afresh)

    @cached_property
    def _offset_by_element(self) -> np.ndarray:
        """NumPy is several times as fast if its inner loops run over the rows, and not over a short vector."""
        return np.ascontiguousarray(self.offset.swapaxes(-1, -2))

    def _mean_afresh(self, q: Beliefs) -> np.ndarray:
        shift = np.zeros(self.shape)
        for name, loading in self.loadings.items():
            shift += (loading.of_means @ q[name].moments[VALUE].ravel()).reshape(self.shape)
        return np.add(self._offset_by_element, shift.swapaxes(-1, -2), order="C").swapaxes(-1, -2)

    def _covariance(self, q: Beliefs) -> np.ndarray:
        total = np.zeros((*self.shape, self.shape[-1]))
        for name, loading in self.loadings.items():
            total += (loading.of_covariances @ q[name].moments[COVARIANCE].ravel()).reshape(total.shape)
        return total

    def _matrix(self, q: Beliefs) -> np.ndarray:
        if isinstance(self.matrix, Moment):
            return q[self.matrix.name].moments[self.matrix.statistic][self.matrix.cells]
        return self.matrix

    def gradients(self, q: Beliefs, derivative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Carry a derivative back to the residual's mean, as 2 M E[r], and to its covariance, as M."""
        matrix = self._matrix(q)
        size = self.shape[-1]
        distinct = np.broadcast_shapes(self.shape[:-1], matrix.shape[:-2])  # all else is summed before M multiplies it
        weighted_means = sum_to(_weighted(self._mean(q), derivative, distinct[-1] == 1), (*distinct, size))
        weights = sum_to(derivative, distinct)
        by_mean = sum_to(2 * times_matrix(weighted_means, matrix), self.shape)
        by_covariance = sum_to(weights[..., None, None] * matrix, (*self.shape, size))
        return by_mean, by_covariance

    def add_gradient(self, q: Beliefs, derivative: np.ndarray, natural: Mapping[str, np.ndarray]) -> None:
        """Carry a derivative back to the unknown matrix, as E[r r'], and add that to its natural parameter."""
        assert isinstance(self.matrix, Moment)
        cells = self.matrix.cells
        mean = self._mean(q)
        weighted_means = derivative[..., None] * mean
        if cells.shape[-1] == 1:  # the rows share a matrix, so their sum is a product of matrices
            scatter = (weighted_means.swapaxes(-1, -2) @ mean)[..., None, :, :]
        else:
            scatter = weighted_means[..., :, None] * mean[..., None, :]
        weights = sum_to(derivative, np.broadcast_shapes(self.shape[:-1], cells.shape))
        shape = (*cells.shape, *scatter.shape[-2:])
        gradient = sum_to(scatter, shape) + sum_to(weights[..., None, None] * self._covariance(q), shape)
        np.add.at(natural[self.matrix.statistic], cells, gradient)


Statistic = Moment | Square


class Product(NamedTuple):
    """A known coefficient times some statistics, which are independent under q."""

    coefficient: np.ndarray
    statistics: tuple[Statistic, ...]


def _multiplied(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply some arrays, the small ones first. A coefficient of 1 costs no pass over a table."""
    needed = [array for array in arrays if array.size > 1 or array.item() != 1] or arrays
    return reduce(np.multiply, sorted(needed, key=np.size))


class Slot(NamedTuple):
    """A finite cell that each row of a term reads, or two steps of a chain, which q keeps together."""

    name: str
    #: The table's axis for its states. Two steps have one each, and the earlier step's comes first.
    axes: tuple[int, ...]
    #: The cell in each row. Of two steps it is the later.
    cells: np.ndarray

    def probabilities(self, q: Beliefs, rows: Rows = slice(None)) -> np.ndarray:
        statistic = VALUE if len(self.axes) == 1 else PAIR
        return q[self.name].moments[statistic].take(self.cells[rows], axis=-1)


class ExpectedTerm:
    """One term of the log joint, whose expectation under q is the sum of its tables, weighed by its slots' beliefs."""

    def __init__(
        self,
        rows: int,
        slots: list[Slot],
        constant: np.ndarray,
        products: Sequence[Product],
        owner: str | None,
        span: Span | None,
    ) -> None:
        self.rows = rows
        self.slots = slots
        self.constant = constant
        self.products = products
        #: The node whose conditional distribution it is part of. An event has none.
        self.owner = owner
        self.span = span
        #: The unknowns on which its table depends.
        self.names = sorted({name for product in products for each in product.statistics for name in each.names})
        self._row_axis = constant.ndim - 1
        self._table = Memo()

    def table(self, q: Beliefs) -> np.ndarray:
        """Give the expectation of the term in each row, for each assignment of its slots."""
        return self._table.get(q, self.names, self._table_afresh)

    def _table_afresh(self, q: Beliefs) -> np.ndarray:
        parts = [self.constant] if self.constant.any() or not self.products else []
        for coefficient, statistics in self.products:
            parts.append(_multiplied([coefficient, *[statistic.expected(q) for statistic in statistics]]))
        return reduce(np.add, sorted(parts, key=np.size))

    def expected(self, q: Beliefs) -> float:
        """Give the term's share of the bound."""
        in_each_row = self.message(q, None, slice(None))
        return float(np.broadcast_to(in_each_row, self.rows).sum())

    def message(self, q: Beliefs, receiver: Slot | None, rows: Rows) -> np.ndarray:
        """Average the tables of some rows over all slots but one. The result has that one's axes, and then the rows."""
        table = self.table(q)
        if table.shape[-1] > 1:
            table = table[..., rows]
        operands: list[Any] = [table, range(table.ndim)]
        for slot in self.slots:
            if slot is not receiver:
                operands += [slot.probabilities(q, rows), [*slot.axes, self._row_axis]]
        kept = receiver.axes if receiver else ()
        return np.einsum(*operands, [*kept, self._row_axis])

    def derivatives(self, q: Beliefs, name: str) -> Iterator[tuple[Statistic, np.ndarray]]:
        """Give each statistic that reads an unknown, with the term's derivative in it at each entry of the table."""
        weights = self._weights(q)
        for coefficient, statistics in self.products:
            for statistic in statistics:
                if name in statistic.names:
                    others = [other.expected(q) for other in statistics if other is not statistic]
                    yield statistic, _multiplied([weights, coefficient, *others])

    def _weights(self, q: Beliefs) -> np.ndarray:
        """Give the probability of each entry of the table."""
        if not self.slots:
            return np.ones(self.rows)
        operands: list[Any] = []
        for slot in self.slots:
            operands += [slot.probabilities(q), [*slot.axes, self._row_axis]]
        return np.einsum(*operands, range(self._row_axis + 1))
