"""The bridge sampling estimate of a normalising constant (Meng and Wong, 1996), and its error.

Let p(u) / Z be the posterior, q a proposal, and r = p / q. For any function h, Z = E_q[h p] / E_posterior[h q]. If the
shares s and 1 - s of the draws come from the posterior and from q, the h that errs least gives

    Z = E_q[r / (s r + (1 - s) Z)] / E_posterior[1 / (s r + (1 - s) Z)].

Both averages are of bounded terms, so neither distribution need have the heavier tails.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp

from ppl.infer.diagnostics import diagnose

#: The root lies within this much of the log ratios.
_MARGIN = 50.0


class Estimate(NamedTuple):
    """A logarithm, and its standard error."""

    log: float
    se: float = 0.0

    def plus(self, other: Estimate) -> Estimate:
        """The sum of two estimates whose errors are independent."""
        return Estimate(self.log + other.log, math.hypot(self.se, other.se))


def bridge(at_draws: np.ndarray, at_proposals: np.ndarray) -> Estimate:
    """Estimate log Z from log r at the posterior's draws, over (chain, draw), and at independent proposals."""
    possible = np.concatenate([at_draws.ravel(), at_proposals[at_proposals > -np.inf]])
    if len(possible) == at_draws.size:
        return Estimate(math.nan, math.inf)
    log_odds = math.log(_worth(at_draws) / len(at_proposals))  # of s

    def log_terms(log_z: float) -> tuple[np.ndarray, np.ndarray]:
        """The terms of the two averages: the chance that each point came from the other distribution."""
        return log_expit(log_z - at_draws - log_odds), log_expit(at_proposals + log_odds - log_z)

    def imbalance(log_z: float) -> float:
        of_draws, of_proposals = log_terms(log_z)
        return _log_mean(of_draws) + log_odds - _log_mean(of_proposals)

    log_z = brentq(imbalance, possible.min() - _MARGIN, possible.max() + _MARGIN, maxiter=2000)
    of_draws, of_proposals = (np.exp(terms - _log_mean(terms)) for terms in log_terms(log_z))

    # The two averages are independent, so their relative variances add (Frühwirth-Schnatter, 2004).
    variance = of_proposals.var() / len(of_proposals) + of_draws.var() / _worth(of_draws)
    return Estimate(log_z, math.sqrt(variance))


def _log_mean(logs: np.ndarray) -> float:
    return float(logsumexp(logs)) - math.log(logs.size)


def _worth(values: np.ndarray) -> float:
    """How many independent values would estimate the mean as well as these, which are over (chain, draw)."""
    error = float(diagnose(values).mcse)
    return min(values.size, float(values.var()) / error**2) if error > 0 else values.size
