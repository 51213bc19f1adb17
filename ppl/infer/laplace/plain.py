"""Laplace's approximation of a compiled density: a normal at its peak, whose draws are corrected by their weights.

The density is that of NUTS, in the unconstrained numbers. Finite unknowns are summed out of it, and so is a block of
normals that has a closed form. Both are drawn back given each draw of the rest.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from ppl.infer.density.target import Target
from ppl.infer.laplace.approximation import Approximation, resampled, verdict_on
from ppl.infer.laplace.peaks import ADVICE, Peaks, climbed, peaks_of
from ppl.infer.laplace.proposal import BentNormal, adaptive_importance_sample
from ppl.infer.laplace.slices import slice_along
from ppl.infer.mcmc.nuts.peaks.copies import Copies
from ppl.infer.mode_search.search import ascents
from ppl.infer.notices import MassMayBeMissed
from ppl.infer.options import INDEPENDENT_DRAWS
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import plain_coordinates
from ppl.infer.starts.survey import Survey, require_held_scales
from ppl.native.gradient import Evaluator

_MOST_ROUNDS = 4
_MOST_PEAKS = 8


def approximate_plainly(target: Target, count: int, init: Init, rng: np.random.Generator) -> Approximation:
    """Give `count` draws. However few those are, enough are weighed to judge the approximation."""
    density = Evaluator(target.function)

    def log_density(position: np.ndarray) -> float:
        return density(position)[0]

    def log_densities(positions: np.ndarray) -> np.ndarray:
        return np.array([log_density(position) for position in positions])

    peaks, warnings = _find_peaks(target, density, init)
    normals = []
    for peak in peaks:
        slices = map(partial(slice_along, log_density, peak), range(target.size))
        normals.append(BentNormal.at(target.owners(), peak, list(slices)))

    counts = [max(count, INDEPENDENT_DRAWS)] * _MOST_ROUNDS
    weighed = adaptive_importance_sample(normals, log_densities, counts, rng)
    weights = weighed.weights
    is_possible = np.isfinite(weighed.log_ratios)
    values = target.all_values(weighed.positions[resampled(weights, is_possible, count, rng)], rng)
    at_mode = weighed.log_mass_at_peaks
    warnings = [*warnings, *verdict_on(weights)]
    diagnostics = {**weights.diagnostics, "correction": "weights"}
    return Approximation(values, weights.log_mean, weights.log_mean_se, at_mode, diagnostics, warnings, len(peaks))


def _find_peaks(target: Target, density: Evaluator, init: Init) -> Peaks:
    """Climb as `map` does, and from each other peak that the survey has seen. None of that depends on the seed."""
    require_held_scales(target)
    survey = Survey(target, np.random.default_rng(0))
    plain = plain_coordinates(target)
    searches = ascents(target, density, survey, init)
    searches += [climbed(density, peak.position, plain) for peak in survey.peaks[:_MOST_PEAKS]]
    peaks, warnings = peaks_of(target.owners(), searches, Copies(target).near)
    if survey.is_doubtful:
        cause = "the search reached its highest peak only once, so there may be a higher one"
        warnings.append(MassMayBeMissed(f"{cause}; {ADVICE}"))
    return Peaks(peaks, warnings)
