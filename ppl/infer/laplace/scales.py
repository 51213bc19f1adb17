"""Integrate over the few scales of a model, once its other unknowns have been integrated out.

The density of the scales has no funnel. It is explored as a plain one is, by importance sampling, but each position
costs an integral. So there are only some dozens or hundreds, and each stands for its whole stratum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from ppl.infer.laplace.approximation import Approximation, resampled, verdict_on
from ppl.infer.laplace.peaks import ADVICE, Peak, climbed, peaks_of
from ppl.infer.laplace.proposal import BentNormal, Weighed
from ppl.infer.laplace.slices import slice_along
from ppl.infer.notices import FAILING_ESS, WeightsCollapsed
from ppl.infer.pareto_smoothing import FAILING_K, SmoothedWeights, smoothed
from ppl.infer.starts.profile import Point
from ppl.infer.starts.scales import STRIDES, rises_of
from ppl.ir.graph import Node

MOST_SCALES = 30  # coordinates

#: The positions are as many as take this much work, within the next two limits for each coordinate, and one in all.
_MOST_WORK = 4e5
_FEWEST_EACH = 16
_MOST_EACH = 100
_MOST_POSITIONS = 1000
#: While their weights are uneven, the rounds have so many times those positions.
_GROWTH = (1, 2, 4)
#: The scales are scanned for other peaks if a position takes no more work than this.
_MOST_SCANNED = 1e4
_MOST_CLIMBS = 4
#: The share of the positions at which there may be no integral, with no warning.
_MOST_LOST = 0.02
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
    density: Density, start: np.ndarray, plain: np.ndarray, owners: Sequence[Node], work: float
) -> tuple[list[BentNormal], list[str]]:
    """Climb to a peak and, if that is affordable, scan the scales for others. Give a proposal, and warnings."""
    if not owners:
        return [BentNormal.at(owners, Peak(start, density.log_density(start), np.eye(0)), [])], []

    ascents = [climbed(density, start, plain)]
    peaks, warnings = peaks_of(owners, ascents)
    if work <= _MOST_SCANNED:
        logarithms = np.flatnonzero(~plain).tolist()
        rises = [rise for scale in logarithms for rise in _rises(density, ascents[0].point, scale)]
        rises.sort(key=lambda rise: -rise.height)
        ascents += [climbed(density, rise.position, plain) for rise in rises[:_MOST_CLIMBS]]
        peaks, warnings = peaks_of(owners, ascents)

    proposal = []
    for peak in peaks:
        slices = [slice_along(density.log_density, peak, axis) for axis in range(len(owners))]
        proposal.append(BentNormal.at(owners, peak, slices))
    return proposal, warnings


def _rises(density: Density, start: np.ndarray, scale: int) -> Iterator[Point]:
    """Walk one scale up and down, over many orders of magnitude, and give each local maximum on the way."""
    for sign in (-1, 1):
        walk = [Point(start, density.log_density(start))]
        for stride in STRIDES:
            position = walk[-1].position.copy()
            position[scale] += sign * stride
            walk.append(Point(position, density.log_density(position)))
            if not math.isfinite(walk[-1].height):
                break
        yield from rises_of(walk)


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
        verdict_on(weights) or judged(scales),
    )


def worth(draws: float, of_positions: SmoothedWeights) -> float:
    """Say what some draws are worth. Their positions are stratified, so those add error only as their weights vary."""
    return 1 / (1 / draws + of_positions.log_mean_se**2)


def judged(scales: Weighed) -> list[str]:
    """Judge the weights of the positions by their tail, and by the error that they add, as a share of an sd."""
    of_positions = scales.weights
    if of_positions.k > FAILING_K:
        return of_positions.warnings(ADVICE)
    lost = np.mean(~np.isfinite(scales.log_ratios))
    if lost > _MOST_LOST:
        return [f"at {lost:.0%} of the values of the scales the rest has no peak, so those are left out; {ADVICE}"]
    error = of_positions.log_mean_se
    if error**2 <= 1 / FAILING_ESS:
        return []
    text = f"the weights of the scales are uneven, which leaves errors of about {error:.2g} sd; {ADVICE}"
    return [text if error <= _FAILING_ERROR else WeightsCollapsed(text)]
