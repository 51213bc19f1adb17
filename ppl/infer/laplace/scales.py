"""Integrate over the few scales of a model, once its other unknowns have been integrated out.

The density of the scales has no funnel. It is explored as a plain one is, by importance sampling, but each position
costs an integral. So there are only some dozens or hundreds, and each stands for its whole stratum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from ppl.infer.laplace.approximation import Approximation, resampled
from ppl.infer.laplace.peaks import ADVICE, Peak, climbed, peaks_of
from ppl.infer.laplace.proposal import BentNormal, Weighed
from ppl.infer.laplace.slices import Slice, slice_along
from ppl.infer.notices import FAILING_ESS, WeightsCollapsed
from ppl.infer.pareto_smoothing import FAILING_K, SmoothedWeights, smoothed
from ppl.ir.graph import Node

MOST_SCALES = 30  # coordinates

#: The positions are as many as take this much work, within the next two limits for each coordinate, and one in all.
_MOST_WORK = 4e5
_FEWEST_EACH = 16
_MOST_EACH = 100
_MOST_POSITIONS = 1000
#: While their weights are uneven, the rounds have so many times those positions.
_GROWTH = (1, 2, 4)
#: In posterior sds: the error from uneven weights past which they fail.
_FAILING_ERROR = 0.25


class Density(Protocol):
    """A log density, which may be quicker without its gradient."""

    def __call__(self, position: np.ndarray, /) -> tuple[float, np.ndarray]: ...

    def log_density(self, position: np.ndarray, /) -> float: ...


def rounds_for(size: int, work: float) -> list[int]:
    """Give the positions in each round, for scales that have so many coordinates, if each position takes some work."""
    if not size:
        return [1]
    affordable = max(int(_MOST_WORK / work), _FEWEST_EACH * size)
    return [growth * min(affordable, _MOST_EACH * size, _MOST_POSITIONS) for growth in _GROWTH]


def explored(
    density: Density, start: np.ndarray, plain: np.ndarray, owners: Sequence[Node]
) -> tuple[list[BentNormal], list[str]]:
    """Climb to a peak and walk along its axes, and climb from any rise on the way. Give a proposal, and warnings."""
    if not owners:
        return [BentNormal.at(owners, Peak(start, density.log_density(start), np.eye(0)), [])], []

    walked: dict[bytes, list[Slice]] = {}

    def slices_of(peak: Peak) -> list[Slice]:
        key = peak.position.tobytes()
        if key not in walked:
            walked[key] = list(map(partial(slice_along, density.log_density, peak), range(len(owners))))
        return walked[key]

    ascents = [climbed(density, start, plain)]
    peaks, warnings = peaks_of(owners, ascents)
    (first,) = peaks
    for axis, along in zip(first.basis.T, slices_of(first), strict=True):
        ascents += [climbed(density, first.position + offset * axis, plain) for offset in along.rises]
    if len(ascents) > 1:
        peaks, warnings = peaks_of(owners, ascents)
    return [BentNormal.at(owners, peak, slices_of(peak)) for peak in peaks], warnings


def by_weights(
    scales: Weighed,
    log_weights: np.ndarray,
    values_of: Callable[[np.ndarray], dict[str, np.ndarray]],
    count: int,
    rng: np.random.Generator,
) -> Approximation:
    """Choose among joint draws, whose own `log_weights` have the axes (position of the scales, draw of the rest).

    `values_of` gives the draws that have some numbers, which run through the positions.
    """
    log_ratios = (scales.log_ratios[:, None] + log_weights).ravel()
    weights = smoothed(log_ratios)
    diagnostics = {
        "pareto_k": max(weights.k, scales.weights.k),
        "ess": worth(weights.ess, scales.weights),
        "correction": "weights",
    }
    return Approximation(
        values_of(resampled(weights, np.isfinite(log_ratios), count, rng)),
        weights.log_mean,
        math.hypot(weights.log_mean_se, scales.weights.log_mean_se),
        scales.log_mass_at_peaks,
        diagnostics,
        weights.warnings(ADVICE) or judged(scales.weights),
    )


def worth(draws: float, of_positions: SmoothedWeights) -> float:
    """Say what some draws are worth. Their positions are stratified, so those add error only as their weights vary."""
    return 1 / (1 / draws + of_positions.log_mean_se**2)


def judged(of_positions: SmoothedWeights) -> list[str]:
    """Judge the weights of the positions by their tail, and by the error that they add, as a share of an sd."""
    if of_positions.k > FAILING_K:
        return of_positions.warnings(ADVICE)
    error = of_positions.log_mean_se
    if error**2 <= 1 / FAILING_ESS:
        return []
    text = f"the weights of the scales are uneven, which leaves errors of about {error:.2g} sd; {ADVICE}"
    return [text if error <= _FAILING_ERROR else WeightsCollapsed(text)]
