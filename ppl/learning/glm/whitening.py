"""Change a regression's inputs for orthonormal combinations of them.

The normal equations square the inputs' condition number, so they cannot tell 1.7e9 + t from a constant. A QR
factorisation can. In the basis that it gives, a fit is the same for any offsets and units, and inputs count as
collinear only if they are so to the last digits.
"""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

import numpy as np

_ILL_CONDITIONED = 1e-6  # the least eigenvalue of the inputs' scaled products that the normal equations may meet
_UNEVEN = 100.0  # a ratio of two inputs' sums of squares


class Whitening(NamedTuple):
    """Directions in the space of the coefficients, as columns."""

    #: Along these, the weighted sum of squares with its ridge has the identity for its Hessian.
    curved: np.ndarray
    #: Along these it does not change. Each is so long that it would, if the inputs differed by more than rounding.
    flat: np.ndarray
    #: The matrix that turns coefficients into multiples of the curved directions.
    inverse: np.ndarray


def whitening(inputs: np.ndarray, weights: np.ndarray, ridge: np.ndarray) -> Whitening:
    """Factorise Xᵀ diag(weights) X + diag(ridge), without forming it."""
    triangle = np.linalg.qr(inputs * np.sqrt(weights)[:, None], mode="r")
    root = np.vstack([triangle, np.diag(np.sqrt(ridge))])
    units = _column_sizes(root)
    _, singular_values, axes = np.linalg.svd(root / units, full_matrices=False)
    rounding = 16 * np.finfo(float).eps * math.sqrt(len(inputs)) * singular_values.max(initial=1)
    is_curved = singular_values > rounding
    directions = (axes / units).T / np.maximum(singular_values, rounding)
    return Whitening(
        curved=directions[:, is_curved],
        flat=directions[:, ~is_curved],
        inverse=singular_values[is_curved, None] * axes[is_curved] * units,
    )


def gram_matrix(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give Xᵀ diag(weights) X."""
    scaled = inputs * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def is_ill_conditioned(inputs: np.ndarray, weights: np.ndarray, ridge: np.ndarray) -> bool:
    """Tell whether some inputs are so nearly collinear, or so extreme, that the normal equations would lose digits."""
    with np.errstate(all="ignore"):
        matrix = gram_matrix(inputs, weights) + np.diag(ridge)
    diagonal = matrix.diagonal()
    if not ((diagonal > 1e-200) & (diagonal < 1e200)).all():
        return True
    try:  # it succeeds only if every eigenvalue is above the amount that is taken off
        np.linalg.cholesky(matrix - _ILL_CONDITIONED * np.diag(diagonal))
    except np.linalg.LinAlgError:
        return True
    return False


def well_conditioned_inverse(matrix: np.ndarray) -> np.ndarray | None:
    """Invert the matrix of the normal equations, unless that would lose digits.

    The products of the two diagonals are the inputs' variance inflation factors, 1 / (1 - R²).
    """
    diagonal = matrix.diagonal().tolist()
    if not _are_between(diagonal, 1e-200, 1e200):
        return None
    try:
        if max(diagonal) < _UNEVEN * min(diagonal):
            inverse = np.linalg.inv(matrix)
        else:  # the inputs' units would mislead the choice of pivots
            units = np.outer(np.sqrt(diagonal), np.sqrt(diagonal))
            inverse = np.linalg.inv(matrix / units) / units
    except np.linalg.LinAlgError:
        return None
    inflations = list(map(operator.mul, diagonal, inverse.diagonal().tolist()))
    return inverse if _are_between(inflations, 0, 1 / _ILL_CONDITIONED) else None


def _are_between(numbers: list[float], low: float, high: float) -> bool:
    """`min` and `max` may pass over a NaN, which the sum does not."""
    return low < min(numbers) and max(numbers) < high and not math.isnan(sum(numbers))


def has_large_offset(inputs: np.ndarray) -> bool:
    """Tell whether some column varies, but by little beside its size, in the rows where it is not zero."""
    present = inputs != 0
    highest = inputs.max(axis=0, where=present, initial=-np.inf)
    lowest = inputs.min(axis=0, where=present, initial=np.inf)
    spread = highest - lowest
    return bool(np.any((spread > 0) & (spread < 0.03 * np.abs(highest))))


def _column_sizes(matrix: np.ndarray) -> np.ndarray:
    """Give each column's length, or 1 for a column of zeros. Squaring might overflow."""
    lengths = np.hypot.reduce(matrix, axis=0)
    return np.where(lengths > 0, lengths, 1)
