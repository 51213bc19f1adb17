"""A distribution that is close to the posterior, can be drawn from, and has a known density.

It is a mixture of normals, perhaps after each coordinate has been warped so that its draws look normal. The number of
components, the warp, and how far the correlations are shrunk are chosen by the density of draws that were held out.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, ndtr

from ppl.distributions.saddle import LOG_ROOT_2PI

#: The normal scores at which a warp bends.
_KNOTS = np.array([-2.4, -1.8, -1.2, -0.6, 0, 0.6, 1.2, 1.8, 2.4])
#: The shares of the correlations that may be dropped. The first keeps a matrix positive definite.
_SHRINKAGES = (1e-12, 0.02, 0.1, 0.3, 0.6, 1.0)
_MOST_COMPONENTS = 12
_FEWEST_IN_COMPONENT = 20
_ROUNDS_OF_MEANS = 10
#: One more component must raise the mean log density of the held-out draws by this much.
_LEAST_GAIN = 0.02
_TINY = 1e-300


class Warp:
    """For each coordinate, an increasing map made of straight pieces, which takes its quantiles to a normal's."""

    def __init__(self, points: np.ndarray) -> None:
        quantiles = np.quantile(points, ndtr(_KNOTS), axis=0)
        least_gaps = 1e-3 * points.std(axis=0) + _TINY
        gaps = np.maximum(np.diff(quantiles, axis=0), least_gaps)
        #: Over (knot, coordinate).
        self._quantiles = np.cumsum([quantiles[0], *gaps], axis=0)
        self._scores = np.broadcast_to(_KNOTS[:, None], quantiles.shape)

    def to_scores(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each point's scores, and the log of the Jacobian's determinant there."""
        return _along_pieces(points, self._quantiles, self._scores)

    def to_points(self, scores: np.ndarray) -> np.ndarray:
        return _along_pieces(scores, self._scores, self._quantiles)[0]


def _along_pieces(points: np.ndarray, knots: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate between the images of some knots. The first and the last piece go on for ever."""
    pieces = sum(points > knot for knot in knots[1:-1]), np.arange(points.shape[1])
    slopes = (np.diff(images, axis=0) / np.diff(knots, axis=0))[pieces]
    return images[pieces] + slopes * (points - knots[pieces]), np.log(slopes).sum(axis=1)


class _Normal(NamedTuple):
    mean: np.ndarray
    #: The Cholesky factor of its covariance.
    factor: np.ndarray

    @staticmethod
    def fitted(points: np.ndarray, shrinkage: float) -> _Normal:
        mean = points.mean(axis=0)
        deviations = points.std(axis=0) + _TINY
        standard = (points - mean) / deviations
        correlations = (1 - shrinkage) * (standard.T @ standard) / len(points)
        np.fill_diagonal(correlations, 1)
        return _Normal(mean, deviations[:, None] * np.linalg.cholesky(correlations))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        standard = solve_triangular(self.factor, (points - self.mean).T, lower=True, check_finite=False)
        log_volume = np.log(self.factor.diagonal()).sum() + len(self.mean) * LOG_ROOT_2PI
        return -np.square(standard).sum(axis=0) / 2 - log_volume

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.factor.T


class Proposal:
    """One normal for each of some clusters of the points, with the weight of its share of them."""

    def __init__(self, points: np.ndarray, clusters: np.ndarray, is_warped: bool, shrinkage: float) -> None:
        self._warp = Warp(points) if is_warped else None
        scores = self._warp.to_scores(points)[0] if self._warp else points
        labels, sizes = np.unique(clusters, return_counts=True)
        self._weights = sizes / len(points)
        self._normals = [_Normal.fitted(scores[clusters == label], shrinkage) for label in labels]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scores, log_jacobian = self._warp.to_scores(points) if self._warp else (points, 0.0)
        of_normals = np.column_stack([normal.log_density(scores) for normal in self._normals])
        return logsumexp(of_normals + np.log(self._weights), axis=1) + log_jacobian

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        counts = rng.multinomial(count, self._weights)
        scores = np.concatenate([normal.draw(own, rng) for normal, own in zip(self._normals, counts, strict=True)])
        return self._warp.to_points(scores) if self._warp else scores


def fit_proposal(draws: np.ndarray) -> Proposal:
    """Fit a proposal to draws over (chain, draw, coordinate). The last quarter of each chain chooses its form."""
    points = draws.reshape(-1, draws.shape[-1])
    is_held = np.tile(np.arange(draws.shape[1]) >= 0.75 * draws.shape[1], len(draws))

    def score(clusters: np.ndarray, form: Sequence) -> float:
        try:
            proposal = Proposal(points[~is_held], clusters[~is_held], *form)
        except np.linalg.LinAlgError:  # there are too few points for so little shrinkage
            return -math.inf
        return float(np.nan_to_num(proposal.log_density(points[is_held]).mean(), nan=-math.inf))

    def best_form(clusters: np.ndarray) -> tuple[float, tuple[bool, float]]:
        return max((score(clusters, form), form) for form in itertools.product((False, True), _SHRINKAGES))

    clusters = np.zeros(len(points), int)
    best, form = best_form(clusters)
    while clusters.max() + 1 < _MOST_COMPONENTS:
        splits = [split for label in np.unique(clusters) if (split := _split(points, clusters, label)) is not None]
        if not splits:
            break
        finer = max(splits, key=lambda split: score(split, form))
        finer_best, finer_form = best_form(finer)
        if finer_best < best + _LEAST_GAIN:
            break
        clusters, best, form = finer, finer_best, finer_form
    return Proposal(points, clusters, *form)


def _split(points: np.ndarray, clusters: np.ndarray, label: int) -> np.ndarray | None:
    """Cut one cluster in two by k-means, unless either half would be too small.

    It starts from the coordinate that is nearest to having two values, which is that of least kurtosis less skew².
    """
    members = np.flatnonzero(clusters == label)
    standard = (points[members] - points[members].mean(axis=0)) / (points[members].std(axis=0) + _TINY)
    squares = np.square(standard)
    telling = np.argmin(np.square(squares).mean(axis=0) - np.square((squares * standard).mean(axis=0)))
    is_second = standard[:, telling] > 0
    for _ in range(_ROUNDS_OF_MEANS):
        if min(is_second.sum(), (~is_second).sum()) < _FEWEST_IN_COMPONENT:
            return None
        first = standard[~is_second].mean(axis=0)
        second = standard[is_second].mean(axis=0)
        halves = is_second
        is_second = (standard - (first + second) / 2) @ (second - first) > 0

    finer = clusters.copy()
    finer[members[halves]] = clusters.max() + 1
    return finer
