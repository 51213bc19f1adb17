"""Draw a latent Gaussian block given each of some values of its scales, in one of two ways.

`Weighted` draws from the normal at the block's mode, and gives each draw its importance weight. That corrects all of
the error, but only a block of up to some hundreds of cells has weights that are even enough. `Expanded` draws from the
normal of `expansion.py`, which is as good with any number of cells.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppl.infer.laplace.expansion import Expansion, expanded, refits_needed
from ppl.infer.laplace.normals import as_student, centred, with_exact_moments
from ppl.infer.laplace.scale_density import ScaleDensity, row_of
from ppl.infer.latent_gaussian.integral import Integral

_NUMBERS_AT_ONCE = 1 << 21
#: The share of the scales' posterior at which an expansion may fail.
_NEGLIGIBLE_SHARE = 0.01
#: The draws from which an expansion finds the variance of a log weight.
_PROBES = 4
#: A cell whose sd is less than this share of its mean is a known one.
_ROUNDING = 1e-12


class Errors(NamedTuple):
    """How far off an expansion may be."""

    #: In the mean or the sd of each cell, and then of each coordinate of the scales, as a share of that sd.
    in_sds: np.ndarray
    of_log_evidence: float


class _Answer(NamedTuple):
    #: The means, and the sds.
    moments: np.ndarray
    log_total: float


class Conditionals:
    """A function from positions of the scales to their log densities, which draws the block at each on the way."""

    def __init__(self, density: ScaleDensity, count: int, rng: np.random.Generator) -> None:
        """Each call shares at least `count` draws evenly among its positions. Those of the latest call are kept."""
        self._density = density
        self._model = density.model
        self._count = count
        self._rng = rng
        self._begin(1, 0)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        values, log_jacobians = self._density.mapped(positions)
        self._begin(len(positions), math.ceil(self._count / len(positions)))
        log_values = np.full(len(positions), -np.inf)
        for row in np.lexsort([np.zeros(len(positions)), *positions.T]):  # so that each search starts nearby
            integral = self._density.integral(row_of(values, row))
            if integral is not None:
                log_values[row] = self._draw(row, integral)
        return log_values + log_jacobians

    def _begin(self, positions: int, each: int) -> None:
        """Make room for so many draws at each of so many positions."""
        self.each = each
        #: With the axes (position, draw, cell).
        self.cells = np.zeros((positions, each, len(self._model.layout.values)))
        #: What each draw adds to the log weight of its position.
        self.log_weights = np.zeros((positions, each))

    def _draw(self, row: int, integral: Integral) -> float:
        """Fill in the draws at one position, and give the log of the block's integral there."""
        raise NotImplementedError

    def _normals(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Give the standard normals for one position, over (draw, coordinate), for some of the draws at a time."""
        size = self._model.solver.size
        normals = self._rng.standard_normal((self.each, size))
        normals = with_exact_moments(normals) if len(self.cells) == 1 else centred(normals)
        length = max(1, _NUMBERS_AT_ONCE // (size + self._model.site_count))
        for start in range(0, self.each, length):
            some = slice(start, start + length)
            yield some, normals[some]


class Weighted(Conditionals):
    """Each draw has a weight, which is the true density of the block over that of the draw."""

    def _draw(self, row: int, integral: Integral) -> float:
        for some, normals in self._normals():
            log_ratios = np.zeros(len(normals))
            if self._model.site_count:
                normals, log_ratios = as_student(normals, self._rng)
            cells = integral.solution.from_normals(normals.T)
            self.cells[row, some] = cells.T
            self.log_weights[row, some] = integral.log_weights(cells) + log_ratios
        return integral.log_value


class Expanded(Conditionals):
    """The draws have no weights of their own. What is kept besides is what tells the error of their expansion."""

    def __init__(self, density: ScaleDensity, count: int, rng: np.random.Generator, peak: np.ndarray) -> None:
        super().__init__(density, count, rng)
        at_peak = density.integral_at(peak)
        assert at_peak is not None
        #: These are the same at every position, so that the log integral is a smooth function of the scales.
        self._refits = refits_needed(at_peak)
        self._probes = rng.standard_normal((self._model.solver.size, _PROBES))

    def _begin(self, positions: int, each: int) -> None:
        super()._begin(positions, each)
        self._gains = np.zeros(positions)
        self._doubts = np.zeros(positions)
        self._has_failed = np.zeros(positions, bool)
        #: With the axes (position, cell).
        self._means, self._variances, self._mean_errors = np.zeros((3, positions, self.cells.shape[-1]))

    def expansion(self, integral: Integral) -> Expansion | None:
        return expanded(integral, self._refits, self._probes)

    def _draw(self, row: int, integral: Integral) -> float:
        expansion = self.expansion(integral)
        if expansion is None:
            self._has_failed[row] = True
            expansion = Expansion(integral.solution, integral.log_value)
        self._gains[row] = expansion.gain
        self._doubts[row] = expansion.doubt
        self._means[row] = expansion.solution.means
        self._variances[row] = expansion.solution.variances
        self._mean_errors[row] = expansion.mean_errors
        for some, normals in self._normals():
            self.cells[row, some] = expansion.solution.from_normals(normals.T).T
        return expansion.log_value

    def errors(self, positions: np.ndarray, log_ratios: np.ndarray) -> Errors:
        """Guess the error of the answer, given the positions of the latest call and their log weights.

        The weights are changed by the last refit's gain, and by the terms that are left out, to see how far it moves.
        """
        log_ratios = np.where(np.isnan(log_ratios), -np.inf, log_ratios)
        weights = softmax(log_ratios)
        answer = self._answer(positions, log_ratios)
        errors = np.append(weights @ self._mean_errors, np.zeros(positions.shape[1]))
        of_log_evidence = 0.0
        for change in (self._gains, self._doubts):
            other = self._answer(positions, log_ratios - change)
            errors += np.abs(other.moments - answer.moments).max(axis=0)
            of_log_evidence += abs(other.log_total - answer.log_total)

        if weights[self._has_failed].sum() > _NEGLIGIBLE_SHARE:
            errors[:] = math.inf
            of_log_evidence = math.inf
        means, sds = answer.moments
        is_unknown = sds > _ROUNDING * np.abs(means)
        return Errors(np.divide(errors, sds, out=np.zeros(len(sds)), where=is_unknown), of_log_evidence)

    def _answer(self, positions: np.ndarray, log_ratios: np.ndarray) -> _Answer:
        """Mix the normals by some weights of their positions."""
        weights = softmax(log_ratios)
        means = np.hstack([self._means, positions])
        variances = np.hstack([self._variances, np.zeros_like(positions)])
        mean = weights @ means
        sd = np.sqrt(weights @ (variances + np.square(means - mean)))
        return _Answer(np.array([mean, sd]), float(np.logaddexp.reduce(log_ratios)))
