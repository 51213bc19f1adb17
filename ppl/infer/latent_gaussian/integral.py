"""The Laplace integral over a latent Gaussian block, and its gradient in the hyperparameters.

Let g(x) be the log joint density, m its mode, and H minus its Hessian there. Then

    log of the integral of exp g  ≈  g(m) + (n / 2) log 2π - log |H| / 2,

which is exact if there are no sites. A site's second-order expansion about η is the pseudo-observation with the
precision -l''(η) and the shift l'(η) - l''(η) η. So a step of Newton's method for m is one solution of the system.

See Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", sections 3.4 and 5.5.1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppl.infer.latent_gaussian.kernels.solver import Solution, Spreads
from ppl.infer.latent_gaussian.lowering.predictors import PREDICTOR
from ppl.infer.latent_gaussian.model import Block, LatentGaussian, Values
from ppl.optimise.newton import Step, newton

_MOST_STEPS = 200
_LAST_GAIN = 1e-10  # the step that is expected to gain this little doubles the correct digits, and is the last
_STIFF_SITE = 1e5  # a precision times a squared predictor, past which rounding shows in a site's slope
_LEAST_NOISE = 1e-10  # as a share of the variance of an equation's terms. With less, its gradient has lost its digits
#: Pseudo-observations from which to start, as (precision, mean). The last suit a mean that has no link.
_STARTS = ((0.0, 0.0), (1.0, 0.0), (1e6, 0.5), (1e6, 10.0))


@np.errstate(all="ignore")
def laplace_integral(model: LatentGaussian, values: Values, near: Integral | None = None) -> Integral | None:
    """Integrate the block out, or give None if it has no finite mode. Newton's method starts from `near`'s sites."""
    block = model.at(values)
    if not math.isfinite(block.log_rest):
        return None
    if not model.site_count:
        solution = block.solve(np.zeros(0), np.zeros(0))
        if solution is None:
            return None
        return Integral(Point.at_means(block, solution), solution)
    for precision, shift in _first_sites(model, near):
        solution = block.solve(precision, shift)
        if solution is None:
            continue
        start = Point.at_means(block, solution)
        if math.isfinite(start.objective) and (integral := _at_mode(start)):
            return integral
    return None


def _first_sites(model: LatentGaussian, near: Integral | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if near is not None:
        yield near.solution.precision, near.solution.shift
    for precision, mean in _STARTS:
        yield np.full(model.site_count, precision), np.full(model.site_count, precision * mean)


def _at_mode(start: Point) -> Integral | None:
    try:
        outcome = newton(start, _MOST_STEPS, atol=_LAST_GAIN)
    except _NoStep:
        return None
    mode = outcome.iterate
    solution = mode.expansion(mode.precision)
    is_stalled_by_rounding = outcome.finished and outcome.last_step.expected_gain < 1e-6
    if solution is None or not (outcome.converged or is_stalled_by_rounding):
        return None
    return Integral(mode, solution)


class _NoStep(Exception):
    """The sites' expansions leave the block with no peak."""


@dataclass
class _NewtonStep(Step):
    """Its `direction` is the change in the predictors, and this is the change in the equations' errors."""

    errors: np.ndarray


class Point:
    """A value of the block, as an iterate of Newton's method. All that matters of it is the error of each row."""

    def __init__(self, block: Block, equations: Solution, errors: np.ndarray, predictors: np.ndarray) -> None:
        """`equations` is any solution of the block, for the weights of its equations."""
        self.block = block
        self._equations = equations
        self._errors = errors
        self.predictors = predictors
        self.expansions = []
        #: Each site's log likelihood, its derivative, and minus its second derivative.
        self.log_likelihoods = np.empty(len(predictors))
        self.slopes = np.empty(len(predictors))
        self.precision = np.empty(len(predictors))
        for sites in block.model.sites:
            tape, run = expansion = sites.expanded(predictors[sites.part], block.values)
            value, first, second, *_ = tape.outputs(run)
            self.expansions.append(expansion)
            self.log_likelihoods[sites.part] = value
            self.slopes[sites.part] = first
            self.precision[sites.part] = -second
        #: The log density of the block and its sites.
        self.objective = equations.log_density(errors) + np.add.reduce(self.log_likelihoods)

    @staticmethod
    def at_means(block: Block, solution: Solution) -> Point:
        return Point(block, solution, solution.errors, solution.predictors)

    def expansion(self, precision: np.ndarray) -> Solution | None:
        """Solve with pseudo-observations that have the sites' slopes here."""
        return self.block.solve(precision, self.slopes + precision * self.predictors)

    def newton_step(self) -> _NewtonStep:
        """Where the density is not concave, each site counts as bending down, so that the step still goes uphill."""
        solution = self.expansion(self.precision) or self.expansion(np.abs(self.precision))
        if solution is None:
            raise _NoStep
        predictors = solution.predictors - self.predictors
        errors = solution.errors - self._errors
        gain = (solution.precision @ np.square(predictors) + solution.weights @ np.square(errors)) / 2
        return _NewtonStep(predictors, gain, errors)

    def moved(self, step: _NewtonStep, length: np.ndarray) -> Point:
        errors = self._errors + length * step.errors
        return Point(self.block, self._equations, errors, self.predictors + length * step.direction)


class Integral:
    """The Laplace approximation, for some values of the hyperparameters."""

    def __init__(self, mode: Point, solution: Solution) -> None:
        self.mode = mode
        self.block = mode.block
        #: The normal distribution that stands in for the block's posterior.
        self.solution = solution
        #: The log of the joint density of the data and the hyperparameters.
        self.log_value = float(mode.objective) + solution.log_volume + self.block.log_rest

    def remainders(self, predictors: np.ndarray) -> np.ndarray:
        """Give what each site's log likelihood has beyond its expansion, at predictors with the axes (..., site)."""
        mode = self.mode
        change = predictors - mode.predictors
        expansion = mode.log_likelihoods + change * (mode.slopes - mode.precision * change / 2)
        return self.block.log_likelihoods(predictors) - expansion

    def log_weights(self, cells: np.ndarray) -> np.ndarray:
        """Weigh draws of `solution`, with the axes (cell, draw). The mean weight is the true integral over this one."""
        return self.remainders(self.solution.predictors_at(cells)).sum(axis=-1)

    @cached_property
    def _spreads(self) -> Spreads:
        return self.solution.spreads()

    def third_derivatives(self) -> np.ndarray:
        """Give that of each site's log likelihood, at the mode."""
        return self._through_sites(None, None, np.ones(len(self.mode.predictors)))[0]

    def _through_sites(self, *seeds: np.ndarray | None) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """Differentiate the sum of l, l' and l'' times their seeds: in the predictors, and in the hyperparameters."""
        by_predictor = np.zeros(len(self.mode.predictors))
        direct = []
        for sites, (tape, run) in zip(self.block.model.sites, self.mode.expansions, strict=True):
            gradient = tape.gradient(run, [None if seed is None else seed[sites.part] for seed in seeds])
            by_predictor[sites.part] = gradient.pop(PREDICTOR, 0.0)
            direct.append(gradient)
        return by_predictor, direct

    @np.errstate(all="ignore")
    def gradient(self) -> dict[str, np.ndarray]:
        """Differentiate `log_value` in each hyperparameter. It is NaN for those that `differences.py` must finish.

        At the mode g is level, but log |H| is not: its gradient in x gives b = A' (s l''' / 2), where s has the
        predictors' variances. So the mode's own movement adds q . ∇g to what is differentiated, where q = H^-1 b.
        """
        solution = self.solution
        rows = self.block.model.rows
        numbers = self.block.numbers
        equations = slice(rows.first_site)
        sites = slice(rows.first_site, None)
        spreads = self._spreads
        weights = self._trusted_weights()
        refinement = self._refinement()
        errors = solution.errors + refinement[equations]

        # The derivative in each row's error, and in each equation's variance, first with the mode held still.
        slopes = np.concatenate([-weights * errors, self.mode.slopes - self.mode.precision * refinement[sites]])
        by_error = slopes
        squares = np.square(errors) + spreads.rows[equations]
        by_coefficient: Any = 0.0
        direct: list[dict[str, Any]] = []
        if self.block.model.site_count:
            tilt = np.zeros(rows.count)
            tilt[sites], direct = self._through_sites(None, None, spreads.rows[sites] / 2)
            movement = solution.covariance_times(rows.transposed_times(numbers, tilt))
            changes = rows.times(numbers, movement)
            by_error = slopes + tilt - np.concatenate([weights, self.mode.precision]) * changes
            squares += 2 * errors * changes[equations]
            by_coefficient = slopes[rows.row] * movement[rows.cell]
            if any(len(list(tape.names)) > 1 for tape, _ in self.mode.expansions):
                direct += self._through_sites(np.ones(len(self.mode.slopes)), (changes + refinement)[sites])[1]

        by_coefficient = by_coefficient + by_error[rows.row] * solution.means[rows.cell]
        by_variance = (squares * weights - 1) * weights / 2
        by_number = spreads.gradient + rows.by_number(len(numbers), by_coefficient, -by_error, by_variance)
        return self.block.pull_back(by_number, direct)

    def _refinement(self) -> np.ndarray:
        """Give the change in each row's error by a Newton step that is too small to add to the mode.

        A stiff row, such as one with next to no noise or a count of billions, has a slope that is mostly rounding
        without it. If there is no such row, the step is not worth its cost.
        """
        solution = self.solution
        mode = self.mode
        rows = self.block.model.rows
        if not solution.is_stiff and mode.precision @ (1 + np.square(mode.predictors)) < _STIFF_SITE * rows.count:
            return np.zeros(rows.count)
        numbers = self.block.numbers
        slopes = np.concatenate([-solution.weights * solution.errors, mode.slopes])
        return rows.times(numbers, solution.covariance_times(rows.transposed_times(numbers, slopes)))

    def _trusted_weights(self) -> np.ndarray:
        """Give the equations' weights, with NaN for any with so little noise that rounding swamps its error."""
        solution = self.solution
        rows = self.block.model.rows
        weights = solution.weights
        if solution.least_noise <= 1e4 * _LEAST_NOISE * np.fmax.reduce(self._spreads.cells):
            variances = rows.times(np.square(self.block.numbers), self._spreads.cells)
            weights = np.where(solution.noise <= _LEAST_NOISE * variances[: rows.first_site], np.nan, weights)
        return weights
