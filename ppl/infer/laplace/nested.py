"""The nested approximation: a latent Gaussian block is integrated out given its scales, and then the scales are.

    p(x, s | y) = p(s | y) p(x | s, y)

The first factor is Laplace's integral over the block, which `scales.py` explores. At each of its positions the block is
drawn from a normal, in one of the two ways of `conditionals.py`.
"""

from __future__ import annotations

import math
from functools import cached_property, partial

import numpy as np

from ppl.errors import as_written
from ppl.infer.laplace.approximation import Approximation, resampled
from ppl.infer.laplace.conditionals import Conditionals, Expanded, Weighted
from ppl.infer.laplace.peaks import ADVICE
from ppl.infer.laplace.proposal import BentNormal, Weighed, adaptive_importance_sample
from ppl.infer.laplace.scale_density import ScaleDensity
from ppl.infer.laplace.scales import by_weights, explored, judged, rounds_for, worth
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.notices import Caveat, Failure, alarms
from ppl.infer.options import INDEPENDENT_DRAWS
from ppl.infer.pareto_smoothing import SmoothedWeights, smoothed
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import plain_coordinates

#: How many of the solver's multiply-adds take as long as one site.
_MULTIPLY_ADDS_PER_SITE = 300

#: The block's draws are weighed if, in a trial of so many, their weights are worth this share of them, and if the sites
#: of all the draws are no more than so many.
_LEAST_SHARE = 0.15
_TRIAL_DRAWS = 100
_MOST_WEIGHED_SITES = 1e8
#: So many cells may be drawn in all, even if fewer draws are wanted, so that their weights can be judged.
_CELLS_TO_JUDGE = 1 << 22

#: In posterior sds: a correction passes if its error seems to be less than the first, and fails past the second.
PASSING_ERROR = 0.25
FAILING_ERROR = 0.5


def work_of(model: LatentGaussian) -> float:
    """Estimate the work of one integral over the block, in cells that are computed."""
    return model.site_count + model.solver.size + model.solver.work / _MULTIPLY_ADDS_PER_SITE


class Nested:
    """One run, from the peaks of the scales to `count` draws of all the continuous unknowns."""

    def __init__(self, density: ScaleDensity, count: int, init: Init, rng: np.random.Generator) -> None:
        self._density = density
        self._model = density.model
        self._count = count
        self._rng = rng
        coordinates = density.coordinates
        start = density.start(init)
        work = work_of(self._model)
        plain = plain_coordinates(coordinates) if coordinates.size else np.zeros(0, bool)
        self._proposal, self._warnings = explored(density, start, plain, coordinates.owners(), work)

        self._rounds = rounds_for(coordinates.size, work)
        self._drawn = max(count, min(INDEPENDENT_DRAWS, _CELLS_TO_JUDGE // max(1, self._model.solver.size)))

    def run(self) -> Approximation:
        """Correct the block by its weights if those are even enough, and otherwise by the expansion."""
        if not self._model.site_count:
            return self._with_search_warnings(self._by_weights())
        is_affordable = self._drawn * self._model.site_count <= _MOST_WEIGHED_SITES
        if not (is_affordable and self._trial.ess >= _LEAST_SHARE * _TRIAL_DRAWS):
            return self._with_search_warnings(self._by_expansion())
        found = self._by_weights()
        if alarms(found.warnings):
            by_expansion = self._by_expansion()
            found = found if alarms(by_expansion.warnings) else by_expansion
        return self._with_search_warnings(found)

    def _with_search_warnings(self, found: Approximation) -> Approximation:
        return found._replace(warnings=[*self._warnings, *found.warnings])

    @cached_property
    def _trial(self) -> SmoothedWeights:
        """The weights of a few draws of the block, at the peak of the scales."""
        block = Weighted(self._density, _TRIAL_DRAWS, self._rng)
        block(self._proposal[0].peak.position[None])
        return smoothed(block.log_weights[0])

    def _by_weights(self) -> Approximation:
        block = Weighted(self._density, self._drawn, self._rng)
        scales = adaptive_importance_sample(self._proposal, block, self._rounds, self._rng)
        return by_weights(scales, block.log_weights, partial(self._values, scales, block), self._count, self._rng)

    def _by_expansion(self) -> Approximation:
        """With no scales there are no weights to use, and the Pareto k that is given is that of the trial."""
        block = Expanded(self._density, self._count, self._rng, self._proposal[0].peak.position)
        proposal = [self._tilted(bent, block) for bent in self._proposal]
        scales = adaptive_importance_sample(proposal, block, self._rounds, self._rng)
        errors = block.errors(scales.positions, scales.log_ratios)
        chosen = resampled(scales.weights, np.isfinite(scales.log_ratios), self._count, self._rng)
        diagnostics = {
            "pareto_k": scales.weights.k if self._density.coordinates.size else self._trial.k,
            "ess": worth(self._count, scales.weights),
            "correction": "expansion",
            "expansion_error": float(errors.in_sds.max()),
        }
        return Approximation(
            self._values(scales, block, chosen * block.each + _copy_numbers(chosen) % block.each),
            scales.weights.log_mean,
            math.hypot(scales.weights.log_mean_se, errors.of_log_evidence),
            scales.log_mass_at_peaks,
            diagnostics,
            [*judged(scales), self._verdict(errors.in_sds)],
        )

    def _tilted(self, bent: BentNormal, block: Expanded) -> BentNormal:
        """Move a proposal to where the expansion moves the scales. A slope g in its log density moves z by g."""

        def correction(position: np.ndarray) -> float:
            integral = self._density.integral_at(position)
            expansion = integral and block.expansion(integral)
            return expansion.log_value - integral.log_value if integral and expansion else math.nan

        centre, _, basis = bent.peak
        slopes = [(correction(centre + axis) - correction(centre - axis)) / 2 for axis in basis.T]
        return bent._replace(mean=np.nan_to_num(np.array(slopes, float)))

    def _values(self, scales: Weighed, block: Conditionals, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """Give the draws that are chosen by their numbers, which run through the positions, in a random order."""
        rows, draws = np.divmod(self._rng.permutation(chosen), block.each)
        values, _ = self._density.mapped(scales.nearby(rows, self._rng))
        return values | self._model.by_name(block.cells[rows, draws].T)

    def _verdict(self, errors: np.ndarray) -> str:
        """Judge an expansion by its worst error, among those of the cells and then of the scales."""
        error = errors.max()
        cause = "the Gaussian block is corrected by an expansion, since weights would be too uneven or too slow"
        if error <= PASSING_ERROR:
            return Caveat(f"{cause}, and that seems to leave errors of about {error:.2f} sd")
        size = f"errors of about {error:.2g} sd" if math.isfinite(error) else "errors of unknown size"
        text = f"{cause}, and that leaves {size} in `{as_written(self._name_of(int(errors.argmax())))}`; {ADVICE}"
        return text if error <= FAILING_ERROR else Failure(text)

    def _name_of(self, place: int) -> str:
        """Name the unknown that has one of the cells or, after those, one of the coordinates of the scales."""
        layout = self._model.layout
        for name, span in layout.spans.items():
            if span.start <= place < span.stop:
                return name
        return self._density.coordinates.owners()[place - len(layout.values)].name


def _copy_numbers(chosen: np.ndarray) -> np.ndarray:
    """Count through each run of equal numbers, so that [3, 3, 5, 5, 5] gives [0, 1, 0, 1, 2]."""
    return np.arange(len(chosen)) - np.searchsorted(chosen, chosen)
