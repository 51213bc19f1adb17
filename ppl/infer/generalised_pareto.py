"""Fit a generalised Pareto distribution, which is the limit of nearly every tail beyond a high cut-off."""

from __future__ import annotations

import math

import numpy as np

#: The estimate of the shape is drawn towards 0.5, as if by so many more points.
_PRIOR_POINTS = 10


def generalised_pareto_fit(excesses: np.ndarray) -> tuple[float, float]:
    """Estimate the shape k and the scale σ from some positive numbers in rising order (Zhang and Stephens, 2009).

    Given θ = -k / σ, the likelihood is greatest at k = mean log(1 - θ x). That profile likelihood weighs a grid of θ.
    """
    count = len(excesses)
    points = 30 + math.isqrt(count)
    quartile = excesses[int(count / 4 + 0.5) - 1]
    thetas = 1 / excesses[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    thetas = thetas[thetas != 0]
    shapes = np.log1p(-np.outer(thetas, excesses)).mean(axis=1)
    profile = count * (np.log(-thetas / shapes) - shapes - 1)

    theta = np.average(thetas, weights=np.exp(profile - profile.max()))
    k = float(np.log1p(-theta * excesses).mean())
    return (count * k + _PRIOR_POINTS * 0.5) / (count + _PRIOR_POINTS), float(-k / theta)
