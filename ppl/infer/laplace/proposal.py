"""Importance sampling from the bent normals at some peaks, which adapt to their weights round by round.

A draw about one peak is made in three steps. A normal z has a mean and a covariance that adapt. Each of its coordinates
is bent, into t. The position is then peak + basis · t. On a normal density nothing bends, and all weights are equal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.infer.laplace.normals import latin_hypercube, with_exact_moments, within_strata
from ppl.infer.laplace.peaks import Peak, without_peak
from ppl.infer.laplace.slices import Bend, Slice, bend_for
from ppl.infer.notices import PASSING_ESS
from ppl.infer.pareto_smoothing import SmoothedWeights, smoothed
from ppl.ir.graph import Node

#: A proposal need not adapt if its weights' tail is no heavier than this, and they are worth this share of the draws.
_GOOD_K = 0.5
_GOOD_SHARE = 0.6
#: The draws that are shared evenly among the peaks, whatever their masses seem to be.
_EVENLY_SHARED = 0.2
#: An adapted normal is wider than the weighted draws by this share, over the root of its dimension.
_WIDENING = 0.3
#: A normal adapts to draws that are worth at least so many for each coordinate.
_DRAWS_PER_COORDINATE = 10


class BentNormal(NamedTuple):
    """The proposal about one peak."""

    peak: Peak
    bends: Sequence[Bend]
    #: z = mean + root · (standard normals).
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def at(cls, owners: Sequence[Node], peak: Peak, slices: Sequence[Slice]) -> BentNormal:
        """Follow the slice along each axis of a peak. It raises if one of those has no integral."""
        for direction, along in zip(peak.basis.T, slices, strict=True):
            if along.is_open:
                raise without_peak(owners[(np.abs(direction) / peak.sds).argmax()])
        return cls(peak, [bend_for(along) for along in slices], np.zeros(len(slices)), np.eye(len(slices)))

    def placed(self, normals: np.ndarray) -> np.ndarray:
        """Turn each row of standard normals into a position."""
        t, _ = _bent(self.bends, self.mean + normals @ self.root.T)
        return self.peak.position + t @ self.peak.basis.T

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        z, log_slope = self._straightened(positions)
        normals = np.linalg.solve(self.root, (z - self.mean).T)
        log_constant = len(self.mean) * LOG_ROOT_2PI + np.linalg.slogdet(self.root)[1] + self.peak.log_volume
        return log_slope - np.square(normals).sum(axis=0) / 2 - log_constant

    def adapted(self, positions: np.ndarray, log_ratios: np.ndarray) -> BentNormal:
        """Give z the weighted moments of some draws. Correlations are learned only if the draws are worth enough."""
        size = len(self.mean)
        weights = _tempered(log_ratios, min(len(positions) / 4, _DRAWS_PER_COORDINATE * size))
        if weights is None:
            return self
        z, _ = self._straightened(positions)
        mean = weights @ z
        covariance = (weights * (z - mean).T) @ (z - mean)
        if 1 / np.square(weights).sum() < 2 * size**2:
            covariance = np.diag(covariance.diagonal())
        return self._replace(mean=mean, root=(1 + _WIDENING / math.sqrt(size)) * np.linalg.cholesky(covariance))

    def _straightened(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give z for each row of positions, and log |det dz / dt|."""
        return _bent([bend.inverse for bend in self.bends], self.peak.standardised(positions))


def _bent(bends: Sequence[Bend], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bend each column, and give the log of the Jacobian of each row too."""
    bent = np.empty_like(rows)
    log_slope = np.zeros(len(rows))
    for column, bend in enumerate(bends):
        bent[:, column], slopes = bend(rows[:, column])
        log_slope += np.log(slopes)
    return bent, log_slope


def _tempered(log_ratios: np.ndarray, least_ess: float) -> np.ndarray | None:
    """Take roots of some weights until they are worth enough draws. It is None if too few have any weight."""
    log_ratios = np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
    if np.isfinite(log_ratios).sum() <= max(least_ess, _DRAWS_PER_COORDINATE):
        return None
    while 1 / np.square(softmax(log_ratios)).sum() < least_ess:
        log_ratios = log_ratios / 2
    return softmax(log_ratios)


class Weighed(NamedTuple):
    """The draws of one round."""

    proposal: Sequence[BentNormal]
    #: For each draw, the number of the bent normal that it came from, and the standard normals that were given to that.
    sources: np.ndarray
    normals: np.ndarray
    positions: np.ndarray
    #: The log density less that of the proposal.
    log_ratios: np.ndarray
    weights: SmoothedWeights

    @property
    def log_mass_at_peaks(self) -> float:
        """What Laplace's formula gives for the log of the density's integral, with no correction."""
        return float(np.logaddexp.reduce([bent.peak.log_mass for bent in self.proposal]))

    def nearby(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give a new position from the stratum of each of some chosen draws, so that a few draws stand for many."""
        positions = np.empty((len(chosen), self.positions.shape[1]))
        for number, bent in enumerate(self.proposal):
            own = np.flatnonzero(self.sources == number)
            strata = self.normals[own].argsort(axis=0).argsort(axis=0)
            is_own = self.sources[chosen] == number
            positions[is_own] = bent.placed(within_strata(strata[np.searchsorted(own, chosen[is_own])], len(own), rng))
        return positions


def adaptive_importance_sample(
    proposal: Sequence[BentNormal],
    log_densities: Callable[[np.ndarray], np.ndarray],
    counts: Sequence[int],
    rng: np.random.Generator,
) -> Weighed:
    """Make a round of draws for each of the `counts`, until their weights are good. Give the last round."""
    masses = softmax([bent.peak.log_mass for bent in proposal])
    for count in counts:
        drawn = _round(proposal, rng.permutation(_allotted(masses, count)), log_densities, rng)
        weights = drawn.weights
        if weights.k > _GOOD_K or weights.ess < _GOOD_SHARE * count:
            masses = np.bincount(drawn.sources, weights.weights, len(proposal))
            shares = [drawn.sources == number for number in range(len(proposal))]
            pairs = zip(proposal, shares, strict=True)
            proposal = [bent.adapted(drawn.positions[own], drawn.log_ratios[own]) for bent, own in pairs]
        elif weights.log_mean_se**2 < 1 / PASSING_ESS:
            break
    return drawn


def _allotted(masses: np.ndarray, count: int) -> np.ndarray:
    """Give the number of the peak from which each draw is to come, in rising order."""
    shares = (1 - _EVENLY_SHARED) * masses + _EVENLY_SHARED / len(masses)
    return np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)


def _round(
    proposal: Sequence[BentNormal],
    sources: np.ndarray,
    log_densities: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> Weighed:
    """Draw a position from the bent normal that each of the `sources` numbers, and weigh it against their mixture."""
    counts = np.bincount(sources, minlength=len(proposal))
    normals = np.empty((len(sources), len(proposal[0].mean)))
    positions = np.empty_like(normals)
    for number, bent in enumerate(proposal):
        own = sources == number
        normals[own] = with_exact_moments(latin_hypercube(counts[number], len(bent.mean), rng))
        positions[own] = bent.placed(normals[own])

    of_parts = np.log(counts / len(sources))[:, None] + [bent.log_density(positions) for bent in proposal]
    log_ratios = log_densities(positions) - np.logaddexp.reduce(of_parts)
    return Weighed(proposal, sources, normals, positions, log_ratios, smoothed(log_ratios))
