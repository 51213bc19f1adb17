"""The moments of tilted distributions, and the closed forms among them.

A tilted distribution is a normal cavity times a likelihood. Where the likelihood is a step function, as that of
`a > b` is, it is a mixture of truncated normals. A probit is a step function of the predictor plus normal noise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

#: The usual formulas for a truncated normal cancel for an interval that is further out than this, or narrower.
_FAR = 5.0
_NARROW = 0.1
#: A tail is followed until its density has fallen by the factor exp(-40).
_DECAY = 40.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


class Normals(NamedTuple):
    """Some normal distributions, each of one number."""

    mean: np.ndarray
    variance: np.ndarray

    def at(self, rows: np.ndarray | slice) -> Normals:
        return Normals(self.mean[rows], self.variance[rows])

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The last axis of `x` runs over the distributions."""
        return -0.5 * (x - self.mean) ** 2 / self.variance - (0.5 * np.log(self.variance) + LOG_ROOT_TWO_PI)


class Moments(NamedTuple):
    """Some densities that are not normalised: each one's integral, its mean, and its next three central moments."""

    log_mass: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    third: np.ndarray
    fourth: np.ndarray

    @classmethod
    def blank(cls, count: int) -> Moments:
        return cls(*np.full((len(cls._fields), count), np.nan))

    def at(self, rows: np.ndarray) -> Moments:
        return Moments(*[array[rows] for array in self])

    def put(self, rows: np.ndarray, moments: Moments) -> None:
        for array, values in zip(self, moments, strict=True):
            array[rows] = values

    def rescaled(self, origin: np.ndarray, unit: np.ndarray) -> Moments:
        """Give the moments of origin + unit * x."""
        square = unit * unit
        third = square * unit * self.third
        fourth = square * square * self.fourth
        return Moments(self.log_mass, origin + unit * self.mean, square * self.variance, third, fourth)

    @property
    def skewness(self) -> np.ndarray:
        return self.third / self.variance**1.5

    @property
    def excess_kurtosis(self) -> np.ndarray:
        return self.fourth / self.variance**2 - 3


#: From the cavities of some sites to their tilted distributions.
Tilt = Callable[[Normals], Moments]


def of_points(points: np.ndarray, log_weights: np.ndarray) -> Moments:
    """Give the moments of weighted points, which run along the first axis."""
    largest = np.nan_to_num(log_weights.max(axis=0))
    weights = np.exp(log_weights - largest)
    total = weights.sum(axis=0)
    weights /= np.where(total > 0, total, 1.0)
    mean = (weights * points).sum(axis=0)
    deviations = points - mean
    squares = weights * deviations * deviations
    cubes = squares * deviations
    with np.errstate(divide="ignore"):
        log_mass = largest + np.log(total)
    return Moments(log_mass, mean, squares.sum(axis=0), cubes.sum(axis=0), (cubes * deviations).sum(axis=0))


def pooled(parts: Moments, owners: np.ndarray, count: int) -> Moments:
    """Give the moments of `count` mixtures. `owners` says which of those each part belongs to."""
    largest = np.full(count, -np.finfo(float).max)
    np.maximum.at(largest, owners, parts.log_mass)
    weights = np.exp(parts.log_mass - largest[owners])
    total = np.bincount(owners, weights, count)

    def average(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, weights * values, count) / total

    with np.errstate(divide="ignore", invalid="ignore"):  # a mixture with no mass has no moments
        mean = average(parts.mean)
        gap = parts.mean - mean[owners]
        variance = average(parts.variance + gap * gap)
        third = average(parts.third + gap * (3 * parts.variance + gap * gap))
        fourth = average(parts.fourth + gap * (4 * parts.third + gap * (6 * parts.variance + gap * gap)))
        return Moments(largest + np.log(total), mean, variance, third, fourth)


def through_noise(tilt: Tilt, cavity: Normals, noise: np.ndarray | float) -> Moments:
    """Give the tilted moments of u, where the likelihood reads eta = u + e, and e is normal with the variance `noise`.

    The likelihood tilts eta. Given eta, u is still normal, with a mean that follows eta by the regression's slope.
    """
    of_eta = tilt(Normals(cavity.mean, cavity.variance + noise))
    slope = cavity.variance / (cavity.variance + noise)
    explained = of_eta._replace(mean=of_eta.mean - cavity.mean).rescaled(cavity.mean, slope)
    residual = slope * noise
    fourth = explained.fourth + residual * (6 * explained.variance + 3 * residual)
    return explained._replace(variance=explained.variance + residual, fourth=fourth)


class Steps(NamedTuple):
    """Likelihoods that are step functions. Each is a list of intervals with their heights, and is zero elsewhere."""

    #: For each interval, the number of the likelihood that has it.
    owners: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    log_height: np.ndarray

    def tilt(self, cavity: Normals) -> Moments:
        count = len(cavity.mean)
        parts = truncated(cavity.at(self.owners), self.lower, self.upper)
        parts = parts._replace(log_mass=parts.log_mass + self.log_height)
        if np.array_equal(self.owners, np.arange(count)):
            return parts
        return pooled(parts, self.owners, count)


def truncated(normals: Normals, lower: np.ndarray, upper: np.ndarray) -> Moments:
    """Give the moments of each normal density between two bounds, which may be infinite."""
    is_mirrored = upper - normals.mean < normals.mean - lower
    sd = np.sqrt(normals.variance)
    unit = np.where(is_mirrored, -sd, sd)
    nearer = np.where(is_mirrored, upper, lower)
    start = (nearer - normals.mean) / unit
    end = (np.where(is_mirrored, lower, upper) - normals.mean) / unit
    width = (upper - lower) / sd

    with np.errstate(all="ignore"):  # where the formulas fail, their values are replaced
        moments = _standard_truncated(start, end).rescaled(normals.mean, unit)
    (delicate,) = np.nonzero((start > _FAR) | (width < _NARROW))
    moments.put(delicate, _past_start(start[delicate], width[delicate]).rescaled(nearer[delicate], unit[delicate]))
    return moments


def _standard_truncated(a: np.ndarray, b: np.ndarray) -> Moments:
    """Integration by parts gives E[z^k] = (k - 1) E[z^(k-2)] + (a^(k-1) phi(a) - b^(k-1) phi(b)) / mass."""
    a = np.maximum(a, -_DECAY)
    b = np.minimum(b, _DECAY)
    mass = ndtr(-a) - ndtr(-b)
    at_a = np.exp(-0.5 * a * a - LOG_ROOT_TWO_PI) / mass
    at_b = np.exp(-0.5 * b * b - LOG_ROOT_TWO_PI) / mass

    mean = at_a - at_b
    second = 1 + a * at_a - b * at_b
    third = 2 * mean + a * a * at_a - b * b * at_b
    fourth = 3 * second + a * a * a * at_a - b * b * b * at_b

    square = mean * mean
    central_third = third - mean * (3 * second - 2 * square)
    central_fourth = fourth - 4 * mean * third + square * (6 * second - 3 * square)
    return Moments(np.log(mass), mean, second - square, central_third, central_fourth)


def _past_start(start: np.ndarray, width: np.ndarray) -> Moments:
    """Give the moments of t = z - start, whose density phi(start) exp(-start t - t^2 / 2) is free of cancellation."""
    half = 0.5 * np.minimum(width, _DECAY / np.maximum(start, _FAR))
    t = half * (1 + _NODES[:, None])
    moments = of_points(t, np.log(half * _WEIGHTS[:, None]) - t * (start + 0.5 * t))
    return moments._replace(log_mass=moments.log_mass - 0.5 * start * start - LOG_ROOT_TWO_PI)
