"""Pareto-smoothed importance sampling, by which an approximation q is checked against the posterior p, and corrected.

Draws from q are weighed by p / q. Where q misses some of p's mass, a few weights are huge. A generalised Pareto
distribution is fitted to the largest, and its shape k says how heavy their tail is: the weights have 1 / k moments.
Past k = 0.7 no affordable number of draws would do. The largest weights are then replaced by the quantiles of that fit,
which steadies the estimates (Vehtari, Simpson, Gelman, Yao and Gabry, "Pareto smoothed importance sampling", 2024).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.generalised_pareto import generalised_pareto_fit
from ppl.infer.monte_carlo.resampling import Worth
from ppl.infer.notices import FAILING_ESS, WeightsCollapsed
from ppl.infer.options import AUTO, Options

#: The weights fail if the shape of their tail is above this.
FAILING_K = 0.7

_SHORTEST_TAIL = 5
#: The shape does not depend on the scale. So weights that stay within this factor of their mean are given no tail.
_EVEN = 3.0


class SmoothedWeights(NamedTuple):
    """The importance weights of some draws, with their tail smoothed."""

    #: They sum to 1.
    weights: np.ndarray
    #: The shape of their tail. It is infinite if nearly all the draws have no weight.
    k: float
    #: The log of the mean of p / q. If p is the joint density with the evidence, this estimates the log evidence.
    log_mean: float

    @property
    def ess(self) -> float:
        """Kish's effective sample size, 1 / Σ w²."""
        return float(1 / np.sum(np.square(self.weights)))

    @property
    def log_mean_se(self) -> float:
        """The standard error of `log_mean`, by the delta method."""
        return math.sqrt(max(1 / self.ess - 1 / len(self.weights), 0))

    @property
    def diagnostics(self) -> dict[str, float]:
        return {"pareto_k": self.k, "ess": self.ess}

    def warnings(self, advice: str, options: Options = AUTO) -> list[str]:
        """Judge the weights by their tail, and then by how many independent draws they are worth."""
        if self.k > FAILING_K:
            cause = f"the Pareto k of its weights is {self.k:.2f}, and above {FAILING_K} they cannot correct it"
            return [WeightsCollapsed(f"the approximation is far from the posterior: {cause}; {advice}")]
        return Worth("weights", self.ess, "", advice).warnings(len(self.weights), "draws", FAILING_ESS, options)


def smoothed(log_ratios: np.ndarray) -> SmoothedWeights:
    """Smooth the weights of some draws from q, given log p - log q at each. A ratio that is NaN counts as no weight."""
    count = len(log_ratios)
    log_ratios = np.where(np.isnan(log_ratios), -np.inf, log_ratios)
    peak = float(log_ratios.max())
    if not math.isfinite(peak):
        return SmoothedWeights(np.full(count, 1 / count), math.inf, peak)

    ratios = np.exp(log_ratios - peak)
    k = 0.0 if _EVEN * ratios.mean() >= 1 else _smooth_tail(ratios)
    return SmoothedWeights(ratios / ratios.sum(), k, peak + math.log(ratios.mean()))


def _smooth_tail(ratios: np.ndarray) -> float:
    """Replace the largest of some ratios, whose maximum is 1, by the quantiles of a fitted tail. Give its shape."""
    length = math.ceil(min(len(ratios) / 5, 3 * math.sqrt(len(ratios))))
    order = np.argsort(ratios, kind="stable")
    cutoff = ratios[order[-length - 1]]
    tail = order[ratios[order] > cutoff]
    if cutoff < np.finfo(float).tiny:
        return math.inf
    if len(tail) < _SHORTEST_TAIL:  # the draws are very few or, if they are finite, tied
        return 0.0

    k, scale = generalised_pareto_fit(ratios[tail] - cutoff)
    levels = (np.arange(len(tail)) + 0.5) / len(tail)
    with np.errstate(over="ignore"):
        quantiles = scale * np.expm1(-k * np.log1p(-levels)) / k
    ratios[tail] = np.minimum(cutoff + quantiles, 1)
    return k
