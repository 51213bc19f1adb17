"""Two ways to solve for the Newton steps of a batch of regressions: H step = gradient, with H = Xᵀ diag(variance) X.

A few regressions factorise H. Many solve with it by conjugate gradients, side by side, so that each product with all
their Hessians is one pair of matrix multiplications.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.learning.glm.regressions import Regressions, identity
from ppl.learning.glm.whitening import gram_matrix, well_conditioned_inverse

MOST_FACTORISED = 1e9  # multiply-adds for the Hessians of a batch
WIDEST_FACTORISED = 2000  # inputs
WIDEST_INVERTED = 32  # inputs
_SINGULAR = 1e-13  # an eigenvalue of the scaled Hessian that is zero but for rounding


class Solved(NamedTuple):
    #: By input and regression.
    steps: np.ndarray
    #: For each regression, the number of directions in which its Hessian was seen to be singular.
    flat: np.ndarray


def step_solver(regressions: Regressions) -> Cholesky | ConjugateGradients:
    """Choose the cheaper way. It serves for any subset of the regressions too."""
    rows, width = regressions.inputs.shape
    count = regressions.y.shape[1]
    share_hessian = regressions.link is identity and _are_proportional(regressions.weights)
    are_few = count == 1 or share_hessian or count * rows * width**2 < MOST_FACTORISED
    if are_few and width <= WIDEST_FACTORISED:
        return Cholesky(regressions, share_hessian)
    return ConjugateGradients(regressions)


def _are_proportional(weights: np.ndarray) -> bool:
    """Tell whether the columns are multiples of one. The largest entry is the pivot, since others may be 0."""
    row, column = np.unravel_index(weights.argmax(), weights.shape)
    rank_one = np.outer(weights[:, column], weights[row])
    return bool((weights * weights[row, column] == rank_one).all())


class Cholesky:
    """Solves for each regression's step exactly."""

    def __init__(self, regressions: Regressions, share_hessian: bool) -> None:
        """With `share_hessian`, all the Hessians are multiples of one matrix, which is computed once."""
        self._shared = None
        if share_hessian and regressions.weights[:, 0].any():
            weights = regressions.weights[:, 0]
            self._shared = gram_matrix(regressions.inputs, weights / weights.sum())

    def solve(self, regressions: Regressions, gradients: np.ndarray, variances: np.ndarray) -> Solved:
        steps = np.zeros(gradients.shape)
        flat = np.zeros(gradients.shape[1], int)
        for n in range(len(flat)):
            read = regressions.read_by(n)
            gradient = gradients[read, n]
            if gradient.size:
                information = self._information(regressions, variances[:, n], read)
                steps[read, n], flat[n] = _solve_semidefinite(information, gradient)
        return Solved(steps, flat)

    def _information(self, regressions: Regressions, variances: np.ndarray, read: np.ndarray | slice) -> np.ndarray:
        if self._shared is None:
            return regressions.information(variances, read)
        return self._shared[read][:, read] * variances.sum() + np.diag(regressions.l2[read])


def _solve_semidefinite(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, int]:
    """Solve with a symmetric matrix, with no move along the directions in which it is singular, and count those."""
    if len(matrix) <= WIDEST_INVERTED:
        inverse = well_conditioned_inverse(matrix)
        if inverse is not None:
            return inverse @ vector, 0
    from scipy import linalg  # it is slow to load

    diagonal = np.abs(np.diag(matrix))
    root, has_failed = linalg.lapack.dpotrf(matrix)
    if not has_failed and np.all(np.diag(root) ** 2 > 1e-9 * diagonal):
        return linalg.cho_solve((root, False), vector, check_finite=False), 0

    # With a unit diagonal, an eigenvalue is small only through collinearity, and not through an input's units.
    units = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix * units * units[:, None])
    is_curved = eigenvalues > _SINGULAR * eigenvalues.max(initial=0)
    axes = eigenvectors[:, is_curved] * units[:, None]
    return axes @ (vector @ axes / eigenvalues[is_curved]), int((~is_curved).sum())


class ConjugateGradients:
    """Solves for all the steps roughly, by conjugate gradients with the Hessian's diagonal as the preconditioner.

    A step need only point the right way, so the products are taken in single precision, which is twice as fast. The
    inputs and the variances are scaled to at most 1 for that.
    See Nocedal and Wright, Numerical Optimization, 5.1 and 7.1.
    """

    def __init__(self, regressions: Regressions) -> None:
        self._units = np.abs(regressions.inputs).max(axis=0, initial=1e-300)[:, None]
        self._inputs = (regressions.inputs / self._units.T).astype(np.float32)
        self._squares = np.square(self._inputs)

    def solve(self, regressions: Regressions, gradients: np.ndarray, variances: np.ndarray) -> Solved:
        ridge = regressions.l2[:, None] / self._units**2
        hessians = _Hessians(self._inputs, variances, ridge, regressions.reads)
        diagonals = hessians.diagonals(self._squares)
        preconditioner = regressions.reads / np.where(diagonals > 0, diagonals, np.inf)
        steps = _conjugate_gradients(hessians, gradients / self._units, preconditioner)
        return Solved(steps / self._units, np.zeros(gradients.shape[1], int))


class _Hessians:
    """Minus the Hessians of a batch, which are never formed. Vectors are by input and regression."""

    def __init__(self, inputs: np.ndarray, variances: np.ndarray, ridge: np.ndarray, reads: np.ndarray) -> None:
        self._inputs = inputs
        self._ridge = ridge
        self._reads = reads
        self._scales = variances.max(axis=0, initial=1e-300)
        least = 1e-12 * (variances > 0)  # anything much smaller would underflow
        self._variances = np.maximum(variances / self._scales, least).astype(np.float32)

    def diagonals(self, squared_inputs: np.ndarray) -> np.ndarray:
        return (squared_inputs.T @ self._variances) * self._scales + self._ridge

    def times(self, vectors: np.ndarray, chosen: np.ndarray | slice) -> np.ndarray:
        """Multiply each of the chosen regressions' matrices by its own vector."""
        sizes = np.abs(vectors).max(axis=0)
        by_row = self._inputs @ (vectors / sizes).astype(np.float32)
        by_row *= self._variances[:, chosen]
        by_input = self._inputs.T @ by_row
        products = by_input * (self._scales[chosen] * sizes) + self._ridge * vectors
        return products * self._reads[:, chosen]


def _conjugate_gradients(hessians: _Hessians, gradients: np.ndarray, preconditioner: np.ndarray) -> np.ndarray:
    """Solve H step = gradient for each column, the more exactly the smaller its gradient is."""
    steps = np.zeros(gradients.shape)
    residuals = gradients.copy()
    directions = preconditioner * residuals
    errors = column_dots(residuals, directions)
    small_enough = errors * np.clip(np.sqrt(errors) / 100, 1e-4, 0.02)
    for _ in range(2 * len(steps) + 10):
        is_unsolved = errors > small_enough
        if not is_unsolved.any():
            break
        active = slice(None) if is_unsolved.all() else is_unsolved  # a slice copies nothing
        direction = directions[:, active]
        product = hessians.times(direction, active)
        curvature = column_dots(direction, product)
        length = errors[active] / np.where(curvature > 0, curvature, np.inf)
        steps[:, active] += length * direction
        residuals[:, active] -= length * product

        preconditioned = preconditioner[:, active] * residuals[:, active]
        error = np.where(curvature > 0, column_dots(residuals[:, active], preconditioned), 0)
        directions[:, active] = preconditioned + error / errors[active] * direction
        errors[active] = error
    return steps


def column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Give the dot product of each column of one matrix with the same column of another."""
    return np.add.reduce(left * right)
