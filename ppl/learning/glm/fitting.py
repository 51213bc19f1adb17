"""Fit a batch of generalised linear models, a block of them at a time.

Newton's method, which for these models is iteratively reweighted least squares, fits a whole block side by side. Inputs
that are nearly collinear, as those with large offsets are, are first changed for orthonormal ones. A regression with
an L1 penalty is fitted alone, by L-BFGS, since it may have too many inputs for its Hessian to be factorised.

A small regression is first tried with none of these safeguards, since it seldom needs any.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl.learning.glm import steps
from ppl.learning.glm.regressions import Regressions, identity
from ppl.learning.glm.whitening import has_large_offset, is_ill_conditioned, well_conditioned_inverse, whitening
from ppl.optimise.hessian import standard_errors
from ppl.optimise.lasso import proximal_newton
from ppl.optimise.lbfgs import lbfgs
from ppl.optimise.newton import Step, newton

_BLOCK = 96  # regressions that are fitted side by side
_MOST_STEPS = 100
_MOST_PLAIN_STEPS = 10
_LARGEST_PLAIN = 100_000  # numbers in the inputs
_LAST_GAIN = 1e-10  # a share of the objective, below which a step gains what it expects to, but for rounding
_LARGE_OFFSET = 20.0  # in a logarithm or a logit
_ROUNDING = 1e-9  # a share of a coefficient by which whitening alone may change it
_FAR = 0.3  # for a last step to move a predictor
_FLAT_SHARE = 1e-8  # of a flat direction, which is as far as a step may go along it


class Solution(NamedTuple):
    #: By input and regression.
    coefficients: np.ndarray
    #: The gain in the sum of the objectives at each step.
    gains: np.ndarray
    #: For each regression: whether it converged, whether it rises for ever, and how many directions it is flat in.
    converged: np.ndarray
    separable: np.ndarray
    flat: np.ndarray
    #: The sum of the objectives, if the method that found it has that at hand.
    objective: float | None = None


def _unsolved(start: np.ndarray) -> Solution:
    count = start.shape[1]
    return Solution(
        coefficients=start.copy(),
        gains=np.zeros(_MOST_STEPS),
        converged=np.zeros(count, bool),
        separable=np.zeros(count, bool),
        flat=np.zeros(count, int),
    )


def fit_regressions(
    regressions: Regressions,
    start: np.ndarray,
    max_iterations: int,
    tolerance: float,
    report: Callable[[str, float], None],
) -> Solution:
    """Maximise each regression's objective, until it can gain no more than the share `tolerance` of that."""
    count = start.shape[1]
    max_steps = min(max_iterations, _MOST_STEPS)
    plain = _fit_plainly(regressions, start, max_steps, tolerance) if _is_small(regressions) else None
    if plain is not None:
        return plain
    if regressions.l1.any():
        fit_block = _fit_with_l1
    elif _needs_whitening(regressions):
        fit_block = _fit_whitened
    else:
        fit_block = _fit_by_newton
    if count == 1 and regressions.reads_all:
        return _without_idle_steps(fit_block(regressions, start, max_steps, tolerance))

    if fit_block is _fit_whitened:
        blocks = _blocks_with_same_data(regressions)
    else:
        # Regressions that read about as many inputs go together, so that a block can leave out those that none reads.
        by_width = np.argsort(regressions.reads.sum(axis=0), kind="stable")
        size = 1 if fit_block is _fit_with_l1 else _BLOCK
        blocks = np.split(by_width, range(size, count, size))
    solution = _unsolved(start * regressions.reads)
    done = 0
    for block in blocks:
        inputs = np.flatnonzero(regressions.reads[:, block].any(axis=1))
        cells = np.ix_(inputs, block)
        part = fit_block(regressions.subset(block, inputs), solution.coefficients[cells], max_steps, tolerance)
        solution.coefficients[cells] = part.coefficients
        solution.gains[:] += part.gains
        solution.converged[block] = part.converged
        solution.separable[block] = part.separable
        solution.flat[block] = part.flat
        done += len(block)
        report("regressions", (done / count) ** 2)
    return _without_idle_steps(solution)


def _is_small(regressions: Regressions) -> bool:
    """Tell whether there is just one regression, with no L1 penalty, whose time would go into the safeguards."""
    rows, width = regressions.inputs.shape
    is_smooth_and_alone = regressions.y.shape[1] == 1 and regressions.reads_all and not np.count_nonzero(regressions.l1)
    return is_smooth_and_alone and width <= steps.WIDEST_INVERTED and rows * width <= _LARGEST_PLAIN


def _fit_plainly(regressions: Regressions, start: np.ndarray, max_steps: int, tolerance: float) -> Solution | None:
    """Take whole Newton steps, as the textbook does. Give None at the first sign that more care is needed."""
    coefficients = start
    predictors = regressions.predictors(start)
    here = regressions.evaluate(coefficients, predictors)
    gains: list[float] = []
    with np.errstate(all="ignore"):
        for _ in range(min(max_steps, _MOST_PLAIN_STEPS)):
            covariance = well_conditioned_inverse(regressions.information(here.variances[:, 0], slice(None)))
            if covariance is None:
                return None
            gradient = regressions.gradients(coefficients, here.residuals)
            step = covariance @ gradient
            changes = regressions.inputs @ step
            coefficients = coefficients + step
            objective = here.objective.item()
            expected_gain = float(np.vdot(gradient, step)) / 2
            if expected_gain <= tolerance * max(1.0, abs(objective)):
                if regressions.link is not identity and np.abs(changes).max() > _FAR:
                    return None
                return Solution(
                    coefficients,
                    gains=np.array([*gains, expected_gain]),
                    converged=np.array([True]),
                    separable=np.array([False]),
                    flat=np.array([0]),
                    objective=objective + expected_gain if expected_gain < _LAST_GAIN * abs(objective) else None,
                )
            predictors = predictors + changes
            here = regressions.evaluate(coefficients, predictors)
            gains.append(here.objective.item() - objective)
            if not 0 < gains[-1] < np.inf:
                return None
    return None


def _without_idle_steps(solution: Solution) -> Solution:
    """Drop the gains of 0 from the end."""
    (gaining,) = solution.gains.nonzero()
    return solution._replace(gains=solution.gains[: gaining.max(initial=-1) + 1])


def neutral_start(regressions: Regressions) -> np.ndarray:
    """Give zeros or, if they fit better, the coefficients that cancel large offsets as nearly as least squares can.

    Far from 0 an inverse link is nearly flat or very steep, and Newton's steps are much too long or too short.
    """
    zeros = np.zeros(regressions.reads.shape)
    if regressions.link is identity or not np.abs(regressions.offsets).max(initial=0) > _LARGE_OFFSET:
        return zeros
    no_penalty = np.zeros(len(zeros))
    cancelling = replace(regressions, link=identity, y=np.zeros(regressions.y.shape), l1=no_penalty, l2=no_penalty)
    solution = fit_regressions(cancelling, zeros, max_iterations=1, tolerance=0.0, report=lambda what, share: None)
    return better_start(regressions, solution.coefficients, zeros)


def better_start(regressions: Regressions, proposed: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Give for each regression whichever coefficients fit better. Zeros are no proposal."""
    if not np.count_nonzero(proposed):
        return usual
    is_better = regressions.evaluate(proposed).objective >= regressions.evaluate(usual).objective
    return np.where(is_better, proposed, usual)


def is_stuck(solution: Solution, start: np.ndarray) -> bool:
    """Tell whether some regression has found neither a peak nor a way up, as when its gradient is not a number."""
    if solution.converged.all():
        return False
    has_moved = (np.abs(solution.coefficients - start) > _ROUNDING * np.abs(start)).any(axis=0)
    return not (solution.converged | solution.separable | has_moved).all()


def coefficient_errors(regressions: Regressions, solution: Solution) -> np.ndarray:
    """Give each coefficient's standard error from the observed information, or NaN if it has none."""
    errors = np.full(solution.coefficients.shape, np.nan)
    variances = regressions.evaluate(solution.coefficients).variances
    for n in (solution.converged & regressions.reads.any(axis=0)).nonzero()[0]:
        read = regressions.read_by(n)
        with np.errstate(all="ignore"):
            covariance = well_conditioned_inverse(regressions.information(variances[:, n], read))
        if covariance is None:
            white = whitening(regressions.inputs[:, read], variances[:, n], regressions.l2[read])
            errors[read, n] = standard_errors(white.curved, white.flat)
        else:
            errors[read, n] = np.sqrt(covariance.diagonal())
    return errors


@dataclass
class _BlockStep(Step):
    #: What the step adds to the linear predictors.
    predictor_changes: np.ndarray
    flat: np.ndarray


class _BlockIterate:
    """A block of regressions at some coefficients, as Newton's method sees it."""

    def __init__(
        self,
        regressions: Regressions,
        solver: steps.Cholesky | steps.ConjugateGradients,
        coefficients: np.ndarray,
        predictors: np.ndarray,
    ) -> None:
        self.regressions = regressions
        self.coefficients = coefficients
        self._solver = solver
        self._predictors = predictors
        self.objective, self._residuals, self._variances = regressions.evaluate(coefficients, predictors)

    def newton_step(self) -> _BlockStep:
        gradients = self.regressions.gradients(self.coefficients, self._residuals)
        directions, flat = self._solver.solve(self.regressions, gradients, self._variances)
        expected_gains = steps.column_dots(gradients, directions) / 2
        return _BlockStep(directions, expected_gains, self.regressions.inputs @ directions, flat)

    def moved(self, step: _BlockStep, length: np.ndarray) -> _BlockIterate:
        coefficients = self.coefficients + length * step.direction
        predictors = self._predictors + length * step.predictor_changes
        return _BlockIterate(self.regressions, self._solver, coefficients, predictors)

    def keep_only(self, chosen: np.ndarray) -> None:
        """Drop the other regressions from the block."""
        self.regressions = self.regressions.subset(chosen)
        self.coefficients = self.coefficients[:, chosen]
        self.objective = self.objective[chosen]
        self._predictors = self._predictors[:, chosen]
        self._residuals = self._residuals[:, chosen]
        self._variances = self._variances[:, chosen]


def _fit_by_newton(regressions: Regressions, start: np.ndarray, max_steps: int, tolerance: float) -> Solution:
    """Run Newton's method on a block, from which each regression is dropped as it finishes."""
    solution = _unsolved(start)
    iterate = _BlockIterate(regressions, steps.step_solver(regressions), start, regressions.predictors(start))
    active = np.arange(start.shape[1])
    gains: list[float] = []
    while len(gains) < max_steps:
        outcome = newton(iterate, max_steps - len(gains), rtol=tolerance)
        iterate = outcome.iterate
        gains += outcome.gains
        separable = _are_running_away(iterate.regressions, outcome.last_step, outcome.converged)
        solution.coefficients[:, active] = iterate.coefficients
        solution.converged[active] = outcome.converged & ~separable
        solution.separable[active] = separable
        solution.flat[active] = outcome.last_step.flat
        if outcome.finished.all():
            break
        active = active[~outcome.finished]
        iterate.keep_only(~outcome.finished)
    solution.gains[: len(gains)] = gains
    return solution


def _are_running_away(regressions: Regressions, last_step: _BlockStep, converged: np.ndarray) -> np.ndarray:
    """At a peak the last step changes nothing. Between separable classes every step moves some predictors by 1."""
    running_away = np.zeros_like(converged)
    if regressions.link is not identity and np.abs(last_step.predictor_changes).max() > _FAR:
        moves_far = np.abs(last_step.predictor_changes[:, converged]) > _FAR
        has_row = regressions.weights[:, converged] > 0
        running_away[converged] = (moves_far & has_row).any(axis=0)
    return running_away


def _needs_whitening(regressions: Regressions) -> bool:
    """Tell whether the inputs are ill conditioned. Very many are factorised only if one has a large offset."""
    read = regressions.reads.any(axis=1)
    inputs = regressions.inputs if read.all() else regressions.inputs[:, read]
    rows, width = inputs.shape
    if width > steps.WIDEST_FACTORISED:
        return width <= rows and has_large_offset(inputs)
    if not regressions.is_weighted:
        return is_ill_conditioned(inputs, regressions.weights[:, 0], regressions.l2[read])
    if not regressions.weights.all():  # each regression has its own rows, and in those its inputs may be more alike
        blocks = _blocks_with_same_data(regressions)
        if len(blocks) > 1 and len(blocks) * rows * width**2 < steps.MOST_FACTORISED:
            return any(_needs_whitening(regressions.subset(block)) for block in blocks)
    return is_ill_conditioned(inputs, regressions.weights.mean(axis=1), regressions.l2[read])


def _blocks_with_same_data(regressions: Regressions) -> list[np.ndarray]:
    """Sort the regressions into blocks that have the same inputs and the same rows."""
    blocks = defaultdict(list)
    for n, read in enumerate(regressions.reads.T):
        rows = np.packbits(regressions.weights[:, n] > 0)
        blocks[read.tobytes(), rows.tobytes()].append(n)
    return [np.array(block) for block in blocks.values()]


def _fit_whitened(regressions: Regressions, start: np.ndarray, max_steps: int, tolerance: float) -> Solution:
    """Fit regressions that read the same inputs, with orthonormal combinations of the inputs in their place."""
    white = whitening(regressions.inputs, regressions.weights.mean(axis=1), regressions.l2)
    # A rotation keeps them orthonormal, and this one leaves each coefficient with a penalty of its own.
    penalised = np.sqrt(regressions.l2)[:, None] * white.curved
    _, ridge_roots, rotation = np.linalg.svd(penalised, full_matrices=False)
    basis = white.curved @ rotation.T
    rank = basis.shape[1]
    whitened = replace(
        regressions,
        inputs=regressions.inputs @ basis,
        reads=np.ones((rank, start.shape[1]), bool),
        l1=np.zeros(rank),
        l2=np.square(ridge_roots),
    )
    solution = _fit_by_newton(whitened, rotation @ (white.inverse @ start), max_steps, tolerance)
    return solution._replace(coefficients=basis @ solution.coefficients, flat=solution.flat + white.flat.shape[1])


def _fit_with_l1(regressions: Regressions, start: np.ndarray, max_steps: int, tolerance: float) -> Solution:
    """Fit one regression by rounds of L-BFGS. If its inputs are ill conditioned, proximal Newton steps end each."""
    l1 = regressions.l1
    if not l1.any():  # it reads none of the penalised inputs
        return _fit_whitened(regressions, start, max_steps, tolerance)

    def function(point: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = point[:, None]
        evaluation = regressions.evaluate(coefficients)
        return evaluation.objective[0], regressions.gradients(coefficients, evaluation.residuals)[:, 0]

    solution = _unsolved(start)
    least_variances = 1e-8 * regressions.weights[:, 0]
    squares = np.square(regressions.inputs)
    ill_conditioned = _needs_whitening(regressions)
    iterations = 100 if ill_conditioned else 1000
    point = start[:, 0]
    evaluation = regressions.evaluate(start)
    objective = evaluation.objective[0] - l1 @ np.abs(point)
    for step in range(max_steps):
        variances = evaluation.variances[:, 0]
        diagonal = np.maximum(variances @ squares + regressions.l2, least_variances @ squares)
        point = lbfgs(function, point, 1 / np.sqrt(diagonal), l1, iterations, tolerance / 100)
        if ill_conditioned:
            white = whitening(regressions.inputs, np.maximum(variances, least_variances), regressions.l2)
            basis = np.hstack([white.curved, _FLAT_SHARE * white.flat])
            point = proximal_newton(function, point, basis, l1)

        before = objective
        evaluation = regressions.evaluate(point[:, None])
        objective = evaluation.objective[0] - l1 @ np.abs(point)
        solution.gains[step] = max(objective - before, 0)
        if solution.gains[step] <= tolerance * max(1, abs(objective)):
            solution.converged[0] = True
            break
    return solution._replace(coefficients=point[:, None])
