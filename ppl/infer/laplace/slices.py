"""Bend each axis of the normal at a peak, so that it follows the density along that axis.

A scale's posterior is skewed even in its logarithm: that of eight schools' `tau` falls steeply to the right, and has a
long tail to the left. So each axis is walked, as INLA walks those of its grid (Rue, Martino and Chopin, 2009). The
density along it is tabulated, and a standard normal z is sent to the offset t that has the same quantile.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ppl.infer.laplace.peaks import Peak

#: The offsets of a walk, in standard deviations of the normal.
_OFFSETS = (1, 2, 3.5, 5, 7.5, 11, 16, 25, 40, 70, 120, 250, 500, 1000, 3000, 10_000)
#: A walk ends where the log density has fallen so far. A fall that is deeper than the next counts as no more than that.
_DEEP = 12.0
_DEEPEST = 50.0
_POINTS_IN_A_STEP = 16
#: An axis is left straight if z and t would differ by less than this.
_STRAIGHT = 0.01
#: The quantiles are matched as far as this z.
_FURTHEST = 4.0


class Slice(NamedTuple):
    """A log density along one axis of a peak."""

    #: In rising order, with 0 among them.
    offsets: np.ndarray
    #: How far the log density lies below the peak at each.
    falls: np.ndarray

    @property
    def is_open(self) -> bool:
        """Whether it falls no faster than 1 / t at one of its ends, and so has no integral."""
        ends = [0, -1]
        return bool(np.any(self.falls[ends] < np.log(np.abs(self.offsets[ends]))))


def slice_along(log_density: Callable[[np.ndarray], float], peak: Peak, axis: int) -> Slice:
    """Walk to each side of a peak, until the density is negligible."""
    falls = {0.0: 0.0}
    for sign in (-1.0, 1.0):
        for offset in _OFFSETS:
            fall = peak.height - log_density(peak.position + sign * offset * peak.basis[:, axis])
            falls[sign * offset] = fall if fall < _DEEPEST else _DEEPEST  # as it is too where the density is NaN
            if falls[sign * offset] > _DEEP:
                break
    offsets = sorted(falls)
    return Slice(np.array(offsets), np.array([falls[offset] for offset in offsets]))


class Bend(NamedTuple):
    """A rising map from z to t. It is straight between its knots, and goes on straight past the outer ones."""

    z: np.ndarray
    t: np.ndarray

    @property
    def inverse(self) -> Bend:
        return Bend(self.t, self.z)

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give t, and dt / dz."""
        piece = np.clip(np.searchsorted(self.z, z) - 1, 0, len(self.z) - 2)
        slopes = (np.diff(self.t) / np.diff(self.z))[piece]
        return self.t[piece] + slopes * (z - self.z[piece]), slopes


def bend_for(along: Slice) -> Bend:
    """Match the quantiles of a standard normal with those of a slice.

    What is interpolated is the signed root of twice the fall, since for a normal that is the offset itself.
    """
    roots = np.sign(along.offsets) * np.sqrt(2 * np.maximum(along.falls, 0))
    if np.allclose(roots, along.offsets, rtol=_STRAIGHT, atol=0):
        return Bend(np.array([0.0, 1.0]), np.array([0.0, 1.0]))

    steps = np.arange(len(roots))
    fine_steps = np.linspace(0, steps[-1], 1 + _POINTS_IN_A_STEP * steps[-1])
    t = np.interp(fine_steps, steps, along.offsets)
    density = np.exp(-np.square(np.interp(fine_steps, steps, roots)) / 2)
    masses = np.diff(t) * (density[1:] + density[:-1]) / 2
    z = ndtri(np.cumsum(masses)[:-1] / math.fsum(masses))
    is_matched = np.abs(z) < _FURTHEST
    z, first = np.unique(z[is_matched], return_index=True)  # a deep valley adds no mass
    return Bend(z, t[1:-1][is_matched][first])
