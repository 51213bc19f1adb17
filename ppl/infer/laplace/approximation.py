"""What all forms of Laplace's approximation give, and how their weighted draws are judged and resampled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.laplace.peaks import ADVICE
from ppl.infer.monte_carlo.resampling import systematic_resample
from ppl.infer.notices import FAILING_ESS, MassMayBeMissed
from ppl.infer.pareto_smoothing import SmoothedWeights

_PASSING_SHARE = 0.25


class Approximation(NamedTuple):
    #: The draws of the continuous unknowns, which have equal weights.
    values: dict[str, np.ndarray]
    log_evidence: float
    log_evidence_se: float
    #: What the normals at the peaks give for the log evidence, with no correction.
    log_evidence_at_mode: float
    diagnostics: Mapping[str, Any]
    warnings: Sequence[str]
    #: How many peaks the search of a plain density has found.
    peak_count: int = 1


def verdict_on(weights: SmoothedWeights) -> list[str]:
    """Judge the weights of some draws. Their k is noisy, so it is believed only if the weights are fairly even."""
    warnings = weights.warnings(ADVICE)
    share = weights.ess / len(weights.weights)
    if warnings or share >= _PASSING_SHARE:
        return warnings
    cause = f"its draws are worth only {share:.0%} of their number, and may have missed a region"
    return [MassMayBeMissed(f"the approximation fits the posterior loosely: {cause}; {ADVICE}")]


def resampled(weights: SmoothedWeights, is_possible: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose draws by their weights. If those have collapsed onto a few, the approximation is left uncorrected."""
    if not is_possible.any():
        raise Unsupported("the density is zero at every draw of Laplace's approximation", hint=ADVICE)
    has_collapsed = weights.ess < min(FAILING_ESS, len(is_possible) / 10)
    chances = is_possible.astype(float) if has_collapsed else weights.weights
    return systematic_resample(chances[:, None], count, rng)[:, 0]
