"""Expectation propagation as the book has it: one site at a time, on a dense covariance matrix.

The posterior is a normal prior times some likelihoods, each of one linear predictor eta_i = a_i' x:

    p(x | y) = N(x; mean, cov) * prod_i L_i(eta_i) / Z

EP puts a *site* exp(-tau_i eta_i^2 / 2 + nu_i eta_i) in the place of each likelihood, which makes the product a normal
distribution q. It then improves each site in turn, in the context of all the others (Minka, 2001):

    1. Take the site out of q. What is left of eta_i is the *cavity*.
    2. Put the true likelihood in its place. That is the *tilted* distribution.
    3. Choose the site that gives q the tilted distribution's mean and variance.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: From a site's number and its cavity's mean and variance, to the mean and the variance of its tilted distribution.
TiltedMoments = Callable[[int, float, float], tuple[float, float]]


class Normal(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray


def expectation_propagation(prior: Normal, design: np.ndarray, tilted: TiltedMoments, sweeps: int) -> Normal:
    """Give q after some sweeps over the sites. Row i of `design` is a_i."""
    q = prior
    tau = np.zeros(len(design))
    nu = np.zeros(len(design))
    for _ in range(sweeps):
        for i, a in enumerate(design):
            precision, shift = natural_parameters(a @ q.mean, a @ q.cov @ a)

            cavity_variance = 1 / (precision - tau[i])
            cavity_mean = (shift - nu[i]) * cavity_variance
            tilted_precision, tilted_shift = natural_parameters(*tilted(i, cavity_mean, cavity_variance))

            q = times_site(q, a, tilted_precision - precision, tilted_shift - shift)
            tau[i] += tilted_precision - precision
            nu[i] += tilted_shift - shift
    return q


def natural_parameters(mean: float, variance: float) -> tuple[float, float]:
    """Give a normal's precision and shift. Multiplying two normal densities adds those."""
    return 1 / variance, mean / variance


def times_site(q: Normal, a: np.ndarray, tau: float, nu: float) -> Normal:
    """Multiply q by a site on a' x. That changes its covariance by a matrix of rank one, as a Kalman update does."""
    with_predictor = q.cov @ a
    gain = with_predictor / (1 + tau * (a @ with_predictor))
    mean = q.mean + gain * (nu - tau * (a @ q.mean))
    cov = q.cov - tau * np.outer(gain, with_predictor)
    return Normal(mean, cov)
