"""Factorise the precision of one block of a field, once for all values of its weights.

The precision is Q = sum over k of s[k] Q[k], with known matrices Q[k] and unknown weights s[k]. The cells lie on a
plane, if they have constraints. Within that plane the density may be *flat* along some directions, as that of an
intrinsic field is. The determinant is then taken over the other directions, whose number is the *rank*.

    `Scaled`    one weight, and a diagonally dominant matrix   log det Q = rank log s + constant
    `Spectral`  one basis makes every Q[k] diagonal            log det Q = sum of log (spectrum @ s) + constant
    `General`   any other                                      a determinant for each value of the weights

Directions and normals are the rows of their arrays. Draws, and their weights and linear terms, have a row each.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from ppl.infer.gaussian.kernels.superlu import factorised

#: Cells of one block, for eigenvalues and for a determinant at each step.
LARGEST_SPECTRAL = 4000
LARGEST_GENERAL = 200
_SMALLEST_SPARSE = 50
_MOST_SPECTRAL_WEIGHTS = 8
#: As shares of the largest number at hand: what only rounding gives, and what follows from an eigenvector's errors.
_ROUNDING = 1e-14
NEGLIGIBLE = 1e-9
_OFF_DIAGONAL = 1e-6  # an entry so small changes the determinant only by its square


class Precision(NamedTuple):
    """The matrices Q[k] of one block, as entries."""

    size: int
    weight_count: int
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    values: np.ndarray

    def at(self, weights: np.ndarray) -> sparse.csr_array:
        values = self.values * weights[self.weights]
        return sparse.csr_array((values, (self.rows, self.columns)), (self.size, self.size))

    def by_weight(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.weights, values, self.weight_count)

    @property
    def traces(self) -> np.ndarray:
        return self.by_weight(self.values * (self.rows == self.columns))

    @property
    def norms(self) -> np.ndarray:
        return np.sqrt(self.by_weight(self.values**2))

    def ignores(self, directions: np.ndarray, normals: np.ndarray) -> bool:
        """Tell whether every Q[k] takes each of some directions to zero, but for a part along the `normals`."""
        if not len(directions) or not self.weight_count:
            return True
        places = (self.weights * self.size + self.rows, self.columns)
        shape = (self.weight_count * self.size, self.size)
        stacked = sparse.csr_array((self.values / self.norms[self.weights], places), shape)
        images = (stacked @ directions.T).reshape(self.weight_count, self.size, -1)
        return bool(np.abs(images - normals.T @ (normals @ images)).max() <= NEGLIGIBLE)


class Modes(NamedTuple):
    """Independent directions, each with the precision `spectrum @ s`."""

    #: With the axes (mode, weight).
    spectrum: np.ndarray
    #: How often each mode counts in the determinant or, with the axes (mode, term), the linear terms' parts in it.
    amounts: np.ndarray


class Scaled:
    """One weight times a sparse matrix, as for an ICAR prior. It takes one sparse factorisation, at any size.

    The matrix may be singular, so one cell is pinned: A = Q + e e'. The constraints and the way back from A to Q are
    then one correction of low rank. With U = [normals', e], and M = diag(0, ..., 0, 1) - U' A⁻¹ U, the covariance is
    A⁻¹ + A⁻¹ U M⁻¹ U' A⁻¹, and the determinant is det A |det M|.
    """

    def __init__(self, matrix: sparse.csr_array, sign: float, normals: np.ndarray, is_singular: bool) -> None:
        size = matrix.shape[0]
        self._matrix = matrix
        self._sign = sign
        level = np.full((1, size), size**-0.5)
        is_flat = is_singular and np.abs(normals @ level.T).max(initial=0) <= NEGLIGIBLE
        self.flat = level if is_flat else level[:0]
        self.rank = size - len(normals) - len(self.flat)

        pin = np.sqrt(matrix[0, 0]) * np.eye(1, size)
        border = np.vstack([normals, self.flat, pin]).T
        self._solved = self._factor.solve(border)
        self._middle = -border.T @ self._solved
        self._middle[-1, -1] += 1
        self.log_constant = np.log(self._factor.U.diagonal()).sum() + np.linalg.slogdet(self._middle)[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_factor"}  # SuperLU's does not pickle

    @cached_property
    def _factor(self) -> Any:
        pin = sparse.csr_array(([self._matrix[0, 0]], ([0], [0])), self._matrix.shape)
        return factorised(splu, sparse.csc_matrix(self._matrix + pin), permc_spec="MMD_AT_PLUS_A")

    def _covariance_times(self, columns: np.ndarray) -> np.ndarray:
        return self._factor.solve(columns) + self._solved @ np.linalg.solve(self._middle, self._solved.T @ columns)

    def determinant(self) -> Modes:
        return Modes(np.array([[self._sign]]), np.array([self.rank]))

    def mean(self, linear: np.ndarray) -> Modes:
        """Give the modes for b . Q⁻¹ . b, where b is a weighted sum of the columns of `linear`."""
        lengths = np.linalg.norm(linear, axis=0)
        unit = linear / lengths
        values, vectors = np.linalg.eigh(unit.T @ self._covariance_times(unit))
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        return Modes(np.full((len(root), 1), self._sign), root * lengths)

    def draw(self, rng: np.random.Generator, weights: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """Noise whose covariance is Q, times Q⁻¹, has the covariance Q⁻¹. Each edge and each cell add to that noise."""
        scale = self._sign * weights[:, 0]
        edges = sparse.coo_array(sparse.triu(self._matrix, 1))
        roots = np.sqrt(np.abs(edges.data))
        places = (np.concatenate([edges.row, edges.col]), np.tile(np.arange(edges.nnz), 2))
        incidence = sparse.csr_array((np.concatenate([roots, roots * np.sign(edges.data)]), places))
        noise = incidence @ rng.standard_normal((edges.nnz, len(weights)))
        noise += np.sqrt(np.maximum(_excess(self._matrix), 0))[:, None] * rng.standard_normal(noise.shape)
        return self._covariance_times(noise / np.sqrt(scale) + linear.T / scale).T


class Spectral(NamedTuple):
    """Matrices that one basis makes diagonal. Two always have such a basis, as in `tau * (D - alpha * W)`."""

    #: With the axes (cell, mode) and (mode, weight).
    basis: np.ndarray
    spectrum: np.ndarray
    log_constant: float
    flat: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.spectrum)

    def determinant(self) -> Modes:
        return Modes(self.spectrum, np.ones(self.rank))

    def mean(self, linear: np.ndarray) -> Modes:
        return Modes(self.spectrum, self.basis.T @ linear)

    def draw(self, rng: np.random.Generator, weights: np.ndarray, linear: np.ndarray) -> np.ndarray:
        precisions = weights @ self.spectrum.T
        modes = rng.standard_normal(precisions.shape) / np.sqrt(precisions) + linear @ self.basis / precisions
        return modes @ self.basis.T


class General(NamedTuple):
    """Any matrices. They are zero along the `excluded` directions, so that 1 can stand in for the precision there."""

    precision: Precision
    #: The constraints' normals, and then the flat directions.
    excluded: np.ndarray
    flat: np.ndarray
    log_constant: float = 0.0

    @property
    def rank(self) -> int:
        return self.precision.size - len(self.excluded)

    def draw(self, rng: np.random.Generator, weights: np.ndarray, linear: np.ndarray) -> np.ndarray:
        projection = self.excluded.T @ self.excluded
        draws = rng.standard_normal(linear.shape)
        for draw, own_weights, own_linear in zip(draws, weights, linear, strict=True):
            try:
                root = np.linalg.cholesky(self.precision.at(own_weights).toarray() + projection)
            except np.linalg.LinAlgError:
                return np.full(linear.shape, np.nan)
            shifted = draw + linalg.solve_triangular(root, own_linear, lower=True, check_finite=False)
            draw[:] = linalg.solve_triangular(root.T, shifted, check_finite=False)
        return draws - draws @ projection


Form = Scaled | Spectral | General


def factorise(precision: Precision, normals: np.ndarray) -> Form | None:
    """Give the cheapest form of a block whose constraints have these orthonormal rows, or None if it is too large."""
    scaled = _scaled(precision, normals)
    if scaled is not None:
        return scaled
    has_few_weights = precision.weight_count <= _MOST_SPECTRAL_WEIGHTS
    if precision.size > (LARGEST_SPECTRAL if has_few_weights else LARGEST_GENERAL):
        return None
    reference = _reference(precision, normals)
    if reference is not None and has_few_weights:
        spectral = _spectral(precision, reference)
        if spectral is not None:
            return spectral
    if precision.size > LARGEST_GENERAL and precision.weight_count > 1:
        return None
    flat = normals[:0] if reference is None else reference.flat
    return General(_within_plane(precision, normals), np.vstack([normals, flat]), flat)


def _excess(matrix: sparse.csr_array) -> np.ndarray:
    """Give how far each diagonal element exceeds the sizes of the others in its row."""
    return 2 * matrix.diagonal() - abs(matrix).sum(axis=1)


def _scaled(precision: Precision, normals: np.ndarray) -> Scaled | None:
    """A connected and diagonally dominant matrix is regular if some row has an excess, and a Laplacian is not."""
    if precision.weight_count != 1 or precision.size < _SMALLEST_SPARSE:
        return None
    sign = np.sign(precision.traces)
    matrix = precision.at(sign)
    rounding = 10 * _ROUNDING * matrix.diagonal()
    excess = _excess(matrix)
    is_laplacian = bool((np.abs(matrix.sum(axis=1)) <= rounding).all())
    is_decided = is_laplacian or (excess > rounding).any()
    is_connected = connected_components(matrix, return_labels=False) == 1
    if (excess < -rounding).any() or not is_decided or not is_connected:
        return None
    return Scaled(matrix, float(sign[0]), normals, is_laplacian)


def _reference(precision: Precision, normals: np.ndarray) -> Spectral | None:
    """Find a sum of the matrices that is positive definite wherever one of them is not zero, and make it the identity.

    The result has no spectrum yet.
    """
    for weights in _promising_weights(precision):
        matrix = precision.at(weights).toarray()
        if len(normals):
            plane = linalg.null_space(normals)
            values, vectors = np.linalg.eigh(plane.T @ matrix @ plane)
            vectors = plane @ vectors
        else:
            values, vectors = np.linalg.eigh(matrix)
        rounding = _ROUNDING * np.abs(matrix).sum(axis=1).max()
        is_curved = values > rounding
        flat = vectors[:, ~is_curved].T
        if (values >= -rounding).all() and precision.ignores(flat, normals):
            curved = values[is_curved]
            return Spectral(vectors[:, is_curved] / np.sqrt(curved), np.zeros(0), np.log(curved).sum(), flat)
    return None


def _promising_weights(precision: Precision) -> Iterator[np.ndarray]:
    """First give each matrix the sign of its trace. Then take the sum that is nearest to the identity."""
    norms = precision.norms
    yield np.sign(precision.traces) / norms
    if precision.weight_count > 1:
        places = (precision.weights, precision.rows * precision.size + precision.columns)
        flattened = sparse.csr_array((precision.values / norms[precision.weights], places))
        nearest, *_ = np.linalg.lstsq((flattened @ flattened.T).toarray(), precision.traces / norms, rcond=None)
        yield nearest / norms


def _spectral(precision: Precision, reference: Spectral) -> Spectral | None:
    """If the matrices share a basis of eigenvectors, it is that of almost any sum of them."""
    basis = reference.basis
    if precision.weight_count == 1:  # the reference is that very matrix
        return reference._replace(spectrum=np.full((basis.shape[1], 1), np.sign(precision.traces) * precision.norms))
    any_weights = np.random.default_rng(0).uniform(1, 2, precision.weight_count) / precision.norms
    _, rotation = np.linalg.eigh(basis.T @ (precision.at(any_weights) @ basis))
    basis = basis @ rotation

    spectrum = np.empty((basis.shape[1], precision.weight_count))
    for k, only_one in enumerate(np.eye(precision.weight_count)):
        in_basis = basis.T @ (precision.at(only_one) @ basis)
        diagonal = in_basis.diagonal()
        largest = np.abs(in_basis).max(initial=0)
        if np.abs(in_basis - np.diag(diagonal)).max(initial=0) > _OFF_DIAGONAL * largest:
            return None
        spectrum[:, k] = np.where(np.abs(diagonal) > _ROUNDING * largest, diagonal, 0)
    return reference._replace(basis=basis, spectrum=spectrum)


def _within_plane(precision: Precision, normals: np.ndarray) -> Precision:
    """Project each matrix onto the plane of the constraints."""
    if precision.ignores(normals, normals[:0]):
        return precision
    projection = np.eye(precision.size) - normals.T @ normals
    matrices = np.array([projection @ (precision.at(one) @ projection) for one in np.eye(precision.weight_count)])
    weights, rows, columns = np.nonzero(matrices)
    return precision._replace(rows=rows, columns=columns, weights=weights, values=matrices[weights, rows, columns])
