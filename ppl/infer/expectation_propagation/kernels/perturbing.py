"""Exact draws of a sparse normal distribution that is too closely tied to factorise.

Let its precision be A = R' R. If e is standard normal, b = R' e has the covariance A, and so x = A^-1 b has A^-1
(Papandreou and Yuille, 2010). Conjugate gradients find x, with a stand-in P for A^-1 as the preconditioner.

The draws also show where the stand-in is wrong. For a form f, E[(f' x) (f' P b)] = f' P f, which is known. So

    Var(f' x) = f' P f + E[(f' x) (f' x - f' P b)],

and the last term has little noise wherever P is nearly right.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppl.errors import Unsupported
from ppl.infer.expectation_propagation.kernels.lanczos import Operator

#: The square of the error that is left in any form of a draw, in that form's standard deviations, as P judges it.
_TOLERANCE = 1e-3
_MOST_STEPS = 2000
_DRAWS_AT_ONCE = 16
_NUMBERS_AT_ONCE = 1 << 20


class Excess(NamedTuple):
    """Estimates of how far the variances of some forms pass the stand-in's."""

    mean: np.ndarray
    standard_error: np.ndarray


class Perturbed:
    """The normal distribution about 0 whose precision is `root`' `root`."""

    def __init__(self, root: sparse.csr_array, stand_in: Operator) -> None:
        self._root = root
        self._stand_in = stand_in
        self._precision = None
        if np.sum(np.diff(root.indptr) ** 2.0) <= 4 * root.nnz:  # the product is no larger than its factors
            self._precision = sparse.csr_array(root.T @ root)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The axes are (cell, draw)."""
        at_once = max(_DRAWS_AT_ONCE, _NUMBERS_AT_ONCE // self._root.shape[0])
        sizes = np.diff([*range(0, count, at_once), count])
        return np.hstack([self.solve(self._shifts(rng, size)) for size in sizes])

    def excess(self, forms: sparse.csr_array, batches: int) -> Excess:
        """The draws behind the estimates are always the same."""
        rng = np.random.default_rng(0)
        totals = np.zeros(forms.shape[0])
        squares = np.zeros(forms.shape[0])
        for _ in range(batches):
            shifts = self._shifts(rng, _DRAWS_AT_ONCE)
            draws = self.solve(shifts)
            terms = (forms @ draws) * (forms @ (draws - self._stand_in(shifts)))
            totals += terms.sum(axis=1)
            squares += np.square(terms).sum(axis=1)
        count = batches * _DRAWS_AT_ONCE
        mean = totals / count
        return Excess(mean, np.sqrt(np.maximum(squares / count - mean**2, 0) / count))

    def variances(self, forms: sparse.csr_array) -> np.ndarray:
        """Solve for each of some forms. The error of a variance is the square of that of its solution."""
        variances = [np.zeros(0)]
        for start in range(0, forms.shape[0], _DRAWS_AT_ONCE):
            columns = forms[start : start + _DRAWS_AT_ONCE].T.toarray()
            guesses = _dots(columns, self._stand_in(columns))
            columns /= np.sqrt(guesses)
            variances.append(guesses * _dots(columns, self.solve(columns, _TOLERANCE**2)))
        return np.concatenate(variances)

    def _shifts(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._root.T @ rng.standard_normal((self._root.shape[0], count))

    def _times_precision(self, cells: np.ndarray) -> np.ndarray:
        if self._precision is None:
            return self._root.T @ (self._root @ cells)
        return self._precision @ cells

    def solve(self, shifts: np.ndarray, tolerance: float = _TOLERANCE) -> np.ndarray:
        """Run preconditioned conjugate gradients for all the columns side by side."""
        solution = np.zeros(shifts.shape)
        residual = shifts.copy()
        direction = self._stand_in(residual)
        size = _dots(residual, direction)
        for _ in range(_MOST_STEPS):
            is_open = size > tolerance
            if not is_open.any():
                return solution
            image = self._times_precision(direction)
            step = np.divide(size, _dots(direction, image), out=np.zeros(len(size)), where=is_open)
            solution += step * direction
            residual -= step * image
            preconditioned = self._stand_in(residual)
            earlier = np.where(is_open, size, np.inf)
            size = _dots(residual, preconditioned)
            direction = preconditioned + size / earlier * direction
        hint = "raise `memory`, so that the cells are solved together"
        raise Unsupported("the conjugate gradients of factorised expectation propagation did not converge", hint=hint)


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
