"""Search for a covariance of random effects in a frame in which their inputs are uncorrelated, and of size 1.

With an input such as the year, the intercept is the effect in the year 0, and is all but fixed by the slope. Their
covariance S then lies in a thin sliver of the positive definite matrices, which a search will miss. Let the effects'
design be Z = Q R, where the columns of Q are orthogonal with a mean square of 1. Then W = R S Rᵀ is the covariance of
the effects of Q, and no shift or scaling of an input changes it.
"""

from __future__ import annotations

import numpy as np

from ppl.distributions.bijectors import Constrained, Covariance

_EPSILON = float(np.finfo(float).eps)
_MARGIN = 8 * _EPSILON  # the share that is added to each variance, so that rounding leaves a matrix positive definite
_COLLINEAR = 1e-14  # the share of an input that is left by rounding, if the others determine it


class Frame:
    """The change between S and W."""

    def __init__(self, triangle: np.ndarray) -> None:
        """`triangle` is R."""
        self._triangle = triangle
        self._inverse = np.linalg.inv(triangle)
        self._margins = 1 + _MARGIN * np.eye(len(triangle))
        #: How far the rounding of S can move an entry of W, if W is the identity.
        self.rounding = _EPSILON * float((np.abs(triangle) @ np.linalg.norm(self._inverse, axis=1)).max()) ** 2

    @staticmethod
    def of(design: np.ndarray) -> Frame | None:
        """Give the frame of a design with the axes (row, effect), unless its columns are collinear."""
        rows, size = design.shape
        if rows < size:
            return None
        triangle = np.linalg.qr(design, mode="r") / np.sqrt(rows)
        diagonal = triangle.diagonal()
        if np.any(np.abs(diagonal) <= _COLLINEAR * np.sqrt(rows) * np.linalg.norm(triangle, axis=0)):
            return None
        return Frame(np.sign(diagonal)[:, None] * triangle)

    def whitened(self, matrices: np.ndarray) -> np.ndarray:
        """Give W for each S. A variance that is lost in rounding is given as the size of that rounding."""
        whitened = self._triangle @ (matrices / self._margins) @ self._triangle.T
        sds = np.sqrt(np.einsum("...ii->...i", matrices))
        variances = np.einsum("...ii->...i", whitened)  # a view
        np.maximum(variances, _EPSILON * np.square(sds @ np.abs(self._triangle.T)), out=variances)
        return whitened

    def restored(self, whitened: np.ndarray) -> np.ndarray:
        """Give S for each W."""
        matrices = self._inverse @ whitened @ self._inverse.T
        return (matrices + matrices.swapaxes(-1, -2)) / 2 * self._margins

    def pull_back(self, gradient: np.ndarray) -> np.ndarray:
        """Turn a gradient by S into one by W."""
        return self._inverse.T @ gradient @ self._inverse


class FramedCovariance:
    """The bijector whose numbers are those of W, and whose value is S."""

    def __init__(self, value: np.ndarray, frame: Frame) -> None:
        self._frame = frame
        self._whitened = Covariance(frame.whitened(value))
        self.start = self._whitened.start

    def constrain(self, numbers: np.ndarray) -> Constrained:
        whitened = self._whitened.constrain(numbers)

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            return whitened.pull_back(self._frame.pull_back(gradient))

        return Constrained(self._frame.restored(whitened.value), pull_back)
