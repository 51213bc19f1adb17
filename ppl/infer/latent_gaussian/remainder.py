"""Estimate what a Laplace integral leaves out, for a block of any size.

Let r be the remainder of a site's log likelihood, beyond its second-order expansion. The true integral is the Laplace
integral times the mean of the product of every exp(r), under the normal approximation. Importance sampling would
estimate that mean, but with many sites a few draws take all the weight. So only single sites and pairs are counted:

    log E[product of exp r]  ≈  sum of log E[exp r] + the sum over pairs of Cov(w, w'),  where w = exp(r) / E[exp r].

That is the start of the cluster expansion. It is near the truth while the remainders are small, and is large otherwise.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.latent_gaussian.integral import Integral


def log_remainder(integral: Integral, normals: np.ndarray) -> float:
    """Estimate the log of the true integral over this one, from standard normals with the axes (unknown cell, draw).

    Each draw is used with its mirror image, which cancels the odd powers. For fixed normals, the result is smooth.
    """
    solution = integral.solution
    predictors = solution.predictors_at(solution.from_normals(np.hstack([normals, -normals])))
    with np.errstate(all="ignore"):
        weights = np.exp(np.nan_to_num(integral.remainders(predictors), nan=-np.inf))
        means = weights.mean(axis=0)
        weights /= means
        of_pairs = (weights.sum(axis=1).var() - weights.var(axis=0).sum()) / 2
        return float(np.log(means).sum() + of_pairs)
