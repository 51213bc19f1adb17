"""SciPy's sparse matrices as data. A cell with no entry is 0, and is not missing.

The entries stay as they are for a sum along the last axis, such as a dot product. Any other use gets the dense array.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ppl.data.arrays import MOST_DENSE_CELLS, Data
from ppl.data.narrow import widened
from ppl.data.nested import numbered_items
from ppl.errors import DataError, TooLarge


class SparseArray(NDArrayOperatorsMixin):
    """An array of floats whose last axis is kept as compressed sparse rows. To NumPy it is the dense array."""

    dtype = np.dtype(float)

    def __init__(self, name: str, matrix: Any, rows: np.ndarray) -> None:
        self.name = name
        #: A `csr_array` with no duplicate entries and no stored zeros.
        self.matrix = matrix
        #: For each cell along the other axes, its row of the matrix, or -1 if all of that is missing.
        self.rows = rows
        self.shape: tuple[int, ...] = (*rows.shape, matrix.shape[1])
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)

    def with_rows(self, rows: np.ndarray) -> SparseArray:
        return SparseArray(self.name, self.matrix, rows)

    def has_rows_of(self, other: SparseArray, with_values: bool) -> bool:
        """Whether it has a row wherever another has, and perhaps the same values there."""
        if self.ndim != other.ndim or self.shape[-1] != other.shape[-1] or any(np.less(self.shape, other.shape)):
            return False
        is_there = other.rows >= 0
        rows = self.rows[tuple(map(slice, other.rows.shape))][is_there]
        if (rows < 0).any():
            return False
        return not with_values or not (self.matrix[rows] != other.matrix[other.rows[is_there]]).nnz

    @cached_property
    def dense(self) -> np.ndarray:
        if self.size > MOST_DENSE_CELLS:
            raise TooLarge(
                f"`{self.name}` is needed as a dense array of shape {self.shape}, past the limit of "
                f"{MOST_DENSE_CELLS:,} cells",
                hint=f"a sparse matrix stays sparse where its rows are read only in dot products: `w . {self.name}[i]`",
            )
        array = self.matrix[self.rows.ravel()].toarray().reshape(self.shape)
        array[self.rows < 0] = np.nan
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.dense, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return getattr(ufunc, method)(*map(densified, inputs), **keywords)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or not hasattr(np.ndarray, attribute):
            raise AttributeError(attribute)
        return getattr(self.dense, attribute)

    def __getitem__(self, cells: Any) -> Any:
        return self.dense[cells]

    def __len__(self) -> int:
        return self.shape[0]

    def record(self) -> dict[str, Any]:
        """Its plain values, from which `from_record` makes it again."""
        matrix = self.matrix
        entries = (matrix.data, matrix.indices, matrix.indptr)
        return {"name": self.name, "entries": entries, "shape": matrix.shape, "rows": self.rows}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> SparseArray:
        from scipy import sparse  # it is slow to import

        matrix = sparse.csr_array(record["entries"], record["shape"])
        matrix.check_format()
        return SparseArray(record["name"], matrix, record["rows"])

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseArray, (self.name, self.matrix, self.rows)


def densified(values: Any) -> Any:
    return values.dense if isinstance(values, SparseArray) else values


def is_sparse(value: Any) -> bool:
    """Whether a value is a sparse matrix or array of SciPy's, which the user must then have imported."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def has_sparse_item(items: Sequence[Any]) -> bool:
    """Whether a list of arrays has a sparse one. A list of numbers or labels is not looked through."""
    return bool(items) and len(getattr(items[0], "shape", ())) > 0 and any(map(is_sparse, items))


def from_sparse(name: str, value: Any) -> Data:
    """A copy of a sparse matrix, or of a sparse array with any number of axes."""
    *leading, width = value.shape
    rows = np.arange(math.prod(leading)).reshape(leading)
    matrix = value if value.ndim == 2 else value.tocoo().reshape((rows.size, width))
    return Data(SparseArray(name, _compressed(name, [matrix]), rows))


def from_sparse_list(name: str, matrices: Sequence[Any]) -> Data:
    """Sparse matrices with the same columns, each of which is one sequence. They may differ in length."""
    if not all(is_sparse(matrix) and matrix.shape[1:] == matrices[0].shape[1:] for matrix in matrices):
        hint = "give each sequence as a sparse matrix with the same columns, or make them all dense"
        raise DataError(f"the items of `{name}` are not all sparse matrices of one width", hint=hint)
    if matrices[0].ndim != 2:
        raise DataError(f"`{name}` is a list of sparse arrays that are not matrices", hint="stack them into one")
    lengths = np.array([matrix.shape[0] for matrix in matrices])
    stacked = SparseArray(name, _compressed(name, matrices), np.arange(lengths.sum()))
    sizes = (len(lengths), int(lengths.max()))
    if lengths.min() == lengths.max():
        return Data(stacked.with_rows(stacked.rows.reshape(sizes)))
    return Data(stacked, sizes=sizes, places=numbered_items(lengths))


def compress(name: str, array: np.ndarray) -> SparseArray:
    """Keep only the cells of a dense array that are not zero. A row that is all missing has no entries."""
    from scipy import sparse  # it is slow to import

    by_row = array.reshape(-1, array.shape[-1])
    is_on = by_row != 0
    is_missing = np.isnan(by_row[:, 0])
    is_missing[is_missing] = np.isnan(by_row[is_missing]).all(axis=1)
    is_on[is_missing] = False
    entries = np.divmod(np.flatnonzero(is_on), by_row.shape[1])
    rows = np.where(is_missing, -1, np.arange(len(by_row)))
    return SparseArray(name, sparse.csr_array((by_row[entries], entries), by_row.shape), rows.reshape(array.shape[:-1]))


def _compressed(name: str, matrices: Sequence[Any]) -> Any:
    """Stack some matrices in new memory. Two entries for one cell are added, as they are in SciPy's arithmetic."""
    from scipy import sparse

    if any(matrix.dtype.kind not in "biuf" for matrix in matrices):
        raise DataError(f"`{name}` is a sparse matrix that does not hold real numbers")
    parts = [_by_rows(matrix) for matrix in matrices]
    lengths = np.concatenate([np.diff(part.indptr) for part in parts])
    values = np.concatenate([widened(part.data[: part.nnz]) for part in parts])
    columns = np.concatenate([part.indices[: part.nnz] for part in parts])
    stacked = sparse.csr_array((values, columns, np.append(0, np.cumsum(lengths))), (len(lengths), parts[0].shape[1]))
    stacked.eliminate_zeros()
    return stacked


def _by_rows(matrix: Any) -> Any:
    """An entry that is stored twice is added up in the matrix's own type, in which true and true make true."""
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    return rows
