"""Correct a block's normal approximation by an expansion of its importance weight, where that is too uneven to use.

The log weight of a draw is a sum over the sites: each site's log likelihood, less the quadratic that stands for it. Its
variance grows with the number of cells, so that with thousands the weights collapse, though each site is nearly normal.
But a sum can be averaged term by term. Under the normal, a predictor is η = m + s z, and its log likelihood is

    l(η) = c₀ + c₁ He₁(z) + c₂ He₂(z) / 2 + c₃ He₃(z) / 6 + ...,    where cₖ = E[l Heₖ(z)],

in the Hermite polynomials. The first three terms are a quadratic which fits l on average, and not just at the mode. The
normal with those sites has a mean that allows for skewness. What is left has mean 0, and adds half its variance to the
log evidence. With ρᵢⱼ for the correlation of two predictors, that variance is Σₖ Σᵢⱼ cₖᵢ cₖⱼ ρᵢⱼᵏ / k!, from k = 3 on.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from ppl.infer.latent_gaussian.integral import Integral
from ppl.infer.latent_gaussian.kernels.solver import Solution
from ppl.infer.latent_gaussian.model import Block

#: Gauss-Hermite quadrature, for the mean of a function of z.
_POINTS, _WEIGHTS = hermite_e.hermegauss(7)
#: Its row k takes a function's values at those points to cₖ.
_TO_COEFFICIENTS = hermite_e.hermevander(_POINTS, 4).T * _WEIGHTS / math.sqrt(2 * math.pi)
#: A predictor whose standard deviation is less than this is taken to have that much.
_LEAST_SD = 1e-4
_MOST_REFITS = 8
#: Refitting ends with a step that moves no mean by more than this share of its sd.
_SETTLED = 0.03


class Refit(NamedTuple):
    """The normal whose sites are the quadratics that fit best under another normal, `about`."""

    solution: Solution
    #: The log of the block's integral with those quadratics, and of all the terms that do not read the block.
    log_value: float
    about: Solution
    c3: np.ndarray
    c4: np.ndarray


def refitted(block: Block, about: Solution) -> Refit | None:
    """Fit each site's quadratic under a normal. It is None if that leaves no proper normal."""
    means = about.predictors
    sds = _sds(about)
    log_likelihoods = block.log_likelihoods(means + sds * _POINTS[:, None])
    if not np.isfinite(log_likelihoods).all():
        return None
    c0, c1, c2, c3, c4 = _TO_COEFFICIENTS @ log_likelihoods

    precisions = -c2 / sds**2
    solution = block.solve(precisions, c1 / sds + precisions * means)
    if solution is None:
        return None
    z = (solution.predictors - means) / sds
    log_peak = block.log_rest + solution.log_equations + np.sum(c0 + c1 * z + c2 * (z * z - 1) / 2)
    return Refit(solution, log_peak + solution.log_volume, about, c3, c4)


def refits(integral: Integral) -> Iterator[Refit]:
    """Refit again and again, from the normal at the mode, for as long as that gives a proper normal."""
    refit = refitted(integral.block, integral.solution)
    while refit is not None:
        yield refit
        refit = refitted(integral.block, refit.solution)


def refits_needed(integral: Integral) -> int:
    """Count the refits up to one that moves no cell by much. The first is never taken for the last."""
    for count, refit in enumerate(islice(refits(integral), _MOST_REFITS), start=1):
        moves = np.abs(refit.solution.means - refit.about.means)
        if count > 1 and not np.any(moves > _SETTLED * np.sqrt(refit.about.variances)):
            return count
    return _MOST_REFITS


class Expansion(NamedTuple):
    """A better normal for the block, and a better value for the log of its integral."""

    solution: Solution
    log_value: float
    #: What the last refit added to that value, and about how large the terms are that it leaves out.
    gain: float = 0.0
    doubt: float = 0.0
    #: About how far off each cell's mean is.
    mean_errors: np.ndarray | float = 0.0


def expanded(integral: Integral, count: int, normals: np.ndarray) -> Expansion | None:
    """Refit so many times, and add half the variance of what is left. Each column of `normals` makes a draw for that.

    Let ε be the block's `_non_normality`. The next terms of the value, such as c₃² c₄, are about ε times that variance.
    Those of a mean are about ε² times its distance from the mode. These are rules of thumb, and no bounds.
    """
    last_two = deque(enumerate(islice(refits(integral), count), start=1), maxlen=2)
    if not last_two or last_two[-1][0] < count:
        return None
    (_, before), (_, last) = last_two
    half_variance = _variance_of_rest(integral.block, last, normals) / 2

    epsilon = _non_normality(integral.solution, last.about)
    means = last.solution.means
    mean_errors = np.abs(means - last.about.means) + epsilon**2 * np.abs(means - integral.solution.means)
    gain = last.log_value - before.log_value
    return Expansion(last.solution, last.log_value + half_variance, gain, epsilon * half_variance, mean_errors)


def _sds(normal: Solution) -> np.ndarray:
    return np.sqrt(np.maximum(normal.predictor_variances, _LEAST_SD**2))


def _non_normality(at_mode: Solution, refit: Solution) -> float:
    """Tell how far refitting has moved the predictors' means, in sds, or their log variances if that is further.

    Those are about half their skewness, and half their excess kurtosis.
    """
    of_means = (refit.predictors - at_mode.predictors) / _sds(refit)
    of_variances = 2 * np.log(_sds(refit) / _sds(at_mode))
    return math.sqrt(max(np.mean(of_means**2), np.mean(of_variances**2)))


def _variance_of_rest(block: Block, refit: Refit, normals: np.ndarray) -> float:
    """Estimate the terms with k = 3 and 4 from a few draws. The more cells there are, the nearer each draw comes.

    E[Heₖ₋₁(zᵢ) Heₖ₋₁(zⱼ)] = (k - 1)! ρᵢⱼᵏ⁻¹. So with a draw of z held fixed, the variance of Σᵢ cₖᵢ Heₖ₋₁(zᵢ) ηᵢ / sᵢ
    is on average (k - 1)! Σᵢⱼ cₖᵢ cₖⱼ ρᵢⱼᵏ. The Hermite polynomials are uncorrelated, so one sum serves for both terms.
    """
    about = refit.about
    sds = _sds(about)
    draws = (about.predictors_at(about.from_normals(normals)) - about.predictors) / sds
    variances = []
    for z in draws:
        of_skewness = refit.c3 * (z * z - 1) / math.sqrt(2 * 6)
        of_kurtosis = refit.c4 * z * (z * z - 3) / math.sqrt(6 * 24)
        variances.append(_variance_of_sum(block, about, (of_skewness + of_kurtosis) / sds))
    return float(np.mean(variances))


def _variance_of_sum(block: Block, normal: Solution, coefficients: np.ndarray) -> float:
    """Give the variance of a weighted sum of the predictors."""
    rows = block.model.rows
    on_cells = rows.transposed_times(block.numbers, np.concatenate([np.zeros(rows.first_site), coefficients]))
    return float(on_cells @ normal.covariance_times(on_cells))
