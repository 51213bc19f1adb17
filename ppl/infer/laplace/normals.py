"""Standard normals that are spread more evenly than independent ones. They have the axes (draw, coordinate)."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtri

_DRAWS_PER_COORDINATE = 10
#: Student's t has so many degrees of freedom, and so many more for each coordinate.
_LEAST_FREEDOM = 4
_FREEDOM_PER_COORDINATE = 3
_MARGIN = 1e-9  # which keeps a quantile finite


def latin_hypercube(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Cut each coordinate into `count` strata of equal probability, and put one draw in each."""
    strata = rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1).T
    return within_strata(strata, count, rng)


def within_strata(strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a standard normal in each of some strata, which are numbered from 0 among `count` of equal probability."""
    return ndtri((strata + rng.uniform(_MARGIN, 1 - _MARGIN, strata.shape)) / count)


def centred(normals: np.ndarray) -> np.ndarray:
    """Move some draws so that their mean is 0. They are stretched a little, so that each is still standard normal."""
    count = len(normals)
    if count < 2:
        return normals
    return (normals - normals.mean(axis=0)) * math.sqrt(count / (count - 1))


def with_exact_moments(normals: np.ndarray) -> np.ndarray:
    """Move some draws so that their mean is 0 and, if they are enough for that, their covariance is the identity.

    The draws of a normal posterior then have its own moments.
    """
    count, size = normals.shape
    normals = centred(normals)
    if count < max(2, _DRAWS_PER_COORDINATE * size):
        return normals
    return np.linalg.solve(np.linalg.cholesky(normals.T @ normals / (count - 1)), normals.T).T


def as_student(normals: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Stretch each draw into one of a multivariate t, and give the log of the normal's density over the t's there.

    A proposal needs such heavier tails, since a log likelihood may fall more slowly than its quadratic does.
    """
    count, size = normals.shape
    freedom = _LEAST_FREEDOM + _FREEDOM_PER_COORDINATE * size
    stretched = normals * np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
    squares = np.square(stretched).sum(axis=1)
    log_constant = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2) - size / 2 * math.log(freedom / 2)
    return stretched, (freedom + size) / 2 * np.log1p(squares / freedom) - squares / 2 - log_constant
