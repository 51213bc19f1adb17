"""The Kalman filter and the Rauch-Tung-Striebel smoother, as the books write them.

The model is a chain of hidden vectors x, each of which is seen through a noisy vector y:

    x[t] = A x[t-1] + b + Normal(0, Q)
    y[t] = C x[t]       + Normal(0, R)

See Kalman (1960), and Rauch, Tung and Striebel (1965). These forms subtract one covariance from another, which loses
digits under a vague prior. The kernels avoid that by working with square roots.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Normal(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray


class Step(NamedTuple):
    """The model at one time. Nothing comes before the first step, so its A has no columns, and b and Q are its prior.

    An observation that is missing is left out of y, with its row of C and its row and column of R.
    """

    A: np.ndarray
    b: np.ndarray
    Q: np.ndarray
    C: np.ndarray
    R: np.ndarray
    y: np.ndarray


class Filtered(NamedTuple):
    """All that the filter works out at one step."""

    predicted: Normal  # p(x[t] | y[:t])
    forecast: Normal  # p(y[t] | y[:t])
    gain: np.ndarray
    updated: Normal  # p(x[t] | y[:t+1])
    log_likelihood: float  # of y[t] under the forecast. The steps' add up to the log evidence


class Smoothed(NamedTuple):
    """All that the smoother works out at one step."""

    gain: np.ndarray  # it has no columns at the last step, which nothing follows
    posterior: Normal  # p(x[t] | all of y)


class Informed(NamedTuple):
    """An update in information form: what the observations tell of x, and the posterior."""

    precision: np.ndarray  # C' R^-1 C
    potential: np.ndarray  # C' R^-1 y
    updated: Normal


def predict(before: Normal, step: Step) -> Normal:
    """Carry the belief about x[t-1] through the transition."""
    m, P = before
    return Normal(step.A @ m + step.b, step.A @ P @ step.A.T + step.Q)


def update(predicted: Normal, step: Step) -> Filtered:
    """Condition on y. The gain K = P C' S^-1 says how far x moves for each unit by which y misses its forecast."""
    m, P = predicted
    S = step.C @ P @ step.C.T + step.R
    K = np.linalg.solve(S, step.C @ P).T
    forecast = Normal(step.C @ m, S)
    innovation = step.y - forecast.mean
    updated = Normal(m + K @ innovation, P - K @ S @ K.T)
    return Filtered(predicted, forecast, K, updated, log_density(forecast, step.y))


def information_update(prior: Normal, step: Step) -> Informed:
    """Condition on y as a conjugate update does: the precisions add, and so do the precisions times the means."""
    weighted = np.linalg.solve(step.R, step.C).T
    J = weighted @ step.C
    h = weighted @ step.y
    prior_precision = np.linalg.inv(prior.cov)
    cov = np.linalg.inv(prior_precision + J)
    return Informed(J, h, Normal(cov @ (prior_precision @ prior.mean + h), cov))


def log_density(normal: Normal, x: np.ndarray) -> float:
    error = x - normal.mean
    _, log_determinant = np.linalg.slogdet(2 * math.pi * normal.cov)
    return -float(log_determinant + error @ np.linalg.solve(normal.cov, error)) / 2


def kalman_filter(steps: Sequence[Step]) -> list[Filtered]:
    """Predict and update by turns, from the first step to the last."""
    belief = Normal(np.zeros(0), np.zeros((0, 0)))
    filtered = []
    for step in steps:
        filtered.append(update(predict(belief, step), step))
        belief = filtered[-1].updated
    return filtered


def rts_smoother(steps: Sequence[Step], filtered: Sequence[Filtered]) -> list[Smoothed]:
    """Go backwards, and correct each x[t] by how far all the data moved x[t+1] from its prediction.

    The gain is G = P A' P_predicted^-1. A pseudo-inverse lets the state have cells with no noise.
    """
    last = filtered[-1].updated
    smoothed = [Smoothed(np.zeros((len(last.mean), 0)), last)]
    for t in reversed(range(len(steps) - 1)):
        m, P = filtered[t].updated
        predicted = filtered[t + 1].predicted
        later = smoothed[-1].posterior
        G = P @ steps[t + 1].A.T @ np.linalg.pinv(predicted.cov, rcond=1e-12, hermitian=True)
        mean = m + G @ (later.mean - predicted.mean)
        cov = P + G @ (later.cov - predicted.cov) @ G.T
        smoothed.append(Smoothed(G, Normal(mean, cov)))
    return smoothed[::-1]
