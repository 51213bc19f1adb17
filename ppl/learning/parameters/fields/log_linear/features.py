"""The log tables of a log-linear field as a linear function of its weights, in two sparse matrices.

One matrix takes the weights to each pattern's table, and the other adds up the patterns that occur in each of the
field's tables. Their transposes take the tables' marginals to the features' expected counts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ppl.learning.parameters.fields.log_linear.terms import Occurrences, distinct_rows
from ppl.native.kernels import kernel, unsigned
from ppl.native.simd import get4, multiply_add, put, splat

if TYPE_CHECKING:
    from scipy import sparse

_MOST_COMPARED = 4  # patterns in one table: tables with more are seldom equal


class Placed(NamedTuple):
    """Some occurrences, and the number of the table that each adds to."""

    term: Occurrences
    tables: np.ndarray


class Features(NamedTuple):
    """Some tables of one shape. Each has a row in `occurrences`, and its entries are flattened into whole quads."""

    #: By table and pattern.
    occurrences: sparse.csr_array
    #: Its rows go by pattern and then by entry, and its columns by weight.
    patterns: sparse.csr_array
    #: By pattern and entry: what reads no weight, which is minus infinity for what is ruled out.
    offsets: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """The number of tables, and of the entries of each."""
        return self.occurrences.shape[0], self.offsets.shape[1]

    def tables(self, weights: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Give the log tables, by table and entry, on top of a `base` of that shape."""
        by_pattern = self.patterns @ weights
        by_pattern += self.offsets.ravel()
        tables = np.empty(base.shape)
        _gather.call(*self._rows(), base.shape[1], by_pattern, base.ravel(), tables.ravel())
        return tables

    def counts(self, marginals: np.ndarray) -> np.ndarray:
        """Give the expected total of each weight's feature, from how often each entry of each table is expected."""
        by_pattern = np.zeros(self.offsets.size)
        _scatter.call(*self._rows(), marginals.shape[1], marginals.ravel(), by_pattern)
        return by_pattern @ self.patterns

    def _rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = self.occurrences
        return matrix.indptr.astype(np.int64, copy=False), matrix.indices.astype(np.int32, copy=False), matrix.data

    def squares(self, uses: np.ndarray) -> np.ndarray:
        """Give the sum of the squares of each weight's feature, over all entries of tables that are used so often."""
        by_pattern = self.occurrences.power(2).T @ uses
        return self.patterns.power(2).T @ np.repeat(by_pattern, self.offsets.shape[1])

    def restricted(self, is_kept: np.ndarray) -> Features:
        """Number the weights anew, without some that it does not read."""
        old = self.patterns
        columns = (np.cumsum(is_kept, dtype=old.indices.dtype) - 1)[old.indices]
        shape = (old.shape[0], np.count_nonzero(is_kept))
        return self._replace(patterns=type(old)((old.data, columns, old.indptr), shape))

    def shared(self) -> tuple[Features, np.ndarray]:
        """Keep one of each set of tables that have the same occurrences. Give each old table's new number too."""
        matrix = self.occurrences
        lengths = np.diff(matrix.indptr)
        longest = lengths.max(initial=0)
        if longest > _MOST_COMPARED:
            return self, np.arange(len(lengths), dtype=np.int64)
        columns = []
        for n in range(longest):
            place = np.minimum(matrix.indptr[:-1] + n, matrix.nnz - 1)
            columns += [np.where(n < lengths, part[place], -1) for part in (matrix.indices, matrix.data)]
        numbers, examples = distinct_rows(columns, len(lengths))
        return self._replace(occurrences=matrix[examples]), numbers.astype(np.int64)


def features_of(placed: Sequence[Placed], tables: int, shape: tuple[int, ...], weights: int) -> Features:
    """Gather some terms into so many tables of some shape, which may have more states than the terms' cells do."""
    from scipy import sparse  # it is slow to import

    size = math.prod(shape)
    occurrences = [sparse.csr_array((tables, 0))]
    patterns = [sparse.csr_array((0, weights))]
    offsets = [np.zeros((0, size))]
    for term, table in placed:
        count = len(term.coefficients)
        occurrences.append(sparse.csr_array((term.values, (table, term.patterns)), (tables, count)))
        coefficients = _padded(term.coefficients, shape)
        if term.weights is None:
            patterns.append(sparse.csr_array((count * size, weights)))
            offsets.append(coefficients.reshape(count, size))
            continue
        is_on = coefficients != 0
        row_ends = np.concatenate([[0], np.cumsum(is_on)])
        entries = (coefficients[is_on], _padded(term.weights, shape)[is_on], row_ends)
        patterns.append(sparse.csr_array(entries, (count * size, weights)))
        offsets.append(np.zeros((count, size)))
    return Features(sparse.hstack(occurrences, "csr"), sparse.vstack(patterns, "csr"), np.concatenate(offsets))


def _padded(by_pattern: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Fill each pattern's table out to a shape with zeros, and flatten them all."""
    padded = np.zeros((len(by_pattern), *shape), by_pattern.dtype)
    padded[tuple(map(slice, by_pattern.shape))] = by_pattern
    return padded.ravel()


# The products with `occurrences`, whose rows start at `starts`. SciPy's are slower on so few columns.


@kernel("void(i8[::1], i4[::1], f8[::1], i8, f8[::1], f8[::1], f8[::1])")
def _gather(
    starts: np.ndarray,
    patterns: np.ndarray,
    values: np.ndarray,
    size: int,
    by_pattern: np.ndarray,
    base: np.ndarray,
    tables: np.ndarray,
) -> None:
    for table in range(len(starts) - 1):
        for k in range(0, size, 4):
            total = get4(base, table * size + k)
            for n in range(unsigned(starts[table]), unsigned(starts[table + 1])):
                total = multiply_add(splat(values[n]), get4(by_pattern, np.int64(patterns[n]) * size + k), total)
            put(tables, table * size + k, total)


@kernel("void(i8[::1], i4[::1], f8[::1], i8, f8[::1], f8[::1])")
def _scatter(
    starts: np.ndarray, patterns: np.ndarray, values: np.ndarray, size: int, tables: np.ndarray, by_pattern: np.ndarray
) -> None:
    for table in range(len(starts) - 1):
        for n in range(starts[table], starts[table + 1]):
            value = splat(values[n])
            first = np.int64(patterns[n]) * size
            for k in range(0, size, 4):
                put(
                    by_pattern,
                    first + k,
                    multiply_add(value, get4(tables, table * size + k), get4(by_pattern, first + k)),
                )
