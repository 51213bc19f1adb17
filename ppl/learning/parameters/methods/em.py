"""Expectation maximisation (Dempster, Laird and Rubin 1977).

    E step    By exact inference at the present parameters, find the expected sufficient statistics.
    M step    Put those into the closed forms, as if they had been observed.

On a hidden Markov model the E step is forward-backward, and this is the Baum-Welch algorithm.

No step lowers the likelihood, but the gains shrink slowly where much is hidden. So after the first few, every two
steps are followed by an extrapolation along the curve that they trace, which is kept if it gains.

A small problem's time goes into calling NumPy, and not into arithmetic. So its starts run side by side, along a first
axis of every array.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.infer.elimination.statistics import Totals
from ppl.learning.parameters.methods.closed_form import ClosedForms
from ppl.learning.parameters.methods.completions.lines import CompletedLines
from ppl.learning.parameters.methods.e_step import EStep, of_starts, stacked
from ppl.learning.parameters.methods.squarem import extrapolate, feasible
from ppl.learning.parameters.records import Estimate, Options, Parameter, Values, no_report
from ppl.learning.parameters.search.restarts import best_of
from ppl.learning.parameters.search.starts import Start
from ppl.learning.parameters.search.ties import Ties

_PLAIN_STEPS = 10  # before the first extrapolation
_STARTS = 10
_LEAST_PROBABILITY = 1e-60  # one on its way to zero waits here, since smaller ones would need slow sums of logarithms
_ROUNDING = 1e-6  # a step that loses less than this share of the objective has met only rounding


def fit_by_em(forms: ClosedForms, lines: CompletedLines | None, options: Options) -> Estimate:
    """Fit a group that has finite hidden variables, and whose M step has a closed form."""
    group = forms.group
    e_step = EStep(forms, lines)
    em = _EM(forms, e_step)
    usual_starts = _STARTS if group.latent else 1
    best = best_of(group, options, partial(_Run, em), usual_starts, together=em.run_all if e_step.is_small else None)
    run = best.search

    values = dict(run.values)
    for name, parameter in group.parameters.items():
        if parameter.holds_probabilities:
            values[name] = values[name] * (values[name] > _LEAST_PROBABILITY)
    values, unreached = forms.fill_unreached(run.totals, values)
    estimate = Estimate(best.describe("EM"), values, run.log_likelihood, run.history, run.converged)
    estimate.unreached = unreached
    estimate.start = run.start
    ties = Ties(group, estimate, e_step.log_likelihood)
    ties.settle(best.rivals, best.finish)
    return estimate


class _Run:
    """EM from one start. Its `values` are the best so far, and `totals` the statistics that they expect."""

    log_likelihood: float
    totals: Totals

    def __init__(self, em: _EM, draw_start: Callable[[], Start]) -> None:
        self._em = em
        self.start = draw_start().values
        self.values = self.start
        self.history: list[float] = []
        #: The longest extrapolation that it may try.
        self.longest_step = 4.0
        self.resume()

    def run(self, options: Options) -> None:
        self._em.run([self], options)

    def resume(self) -> None:
        self.converged = False
        self.has_ended = False
        self.gain = math.inf
        self._extrapolated_gain = 0.0

    def note_step(self, objective: float, options: Options) -> bool:
        """Take note of where a step of EM has led, and tell whether that is better."""
        gain = objective - self.history[-1]
        if gain <= 0:
            self.converged = gain > -_ROUNDING * max(1, abs(self.history[-1])) - 1e-8
            self.has_ended = True
            return False
        self.history.append(objective)
        self.converged = max(_gain_to_come(gain, self.gain), self._extrapolated_gain) < options.margin(objective)
        self.has_ended = self.converged
        self.gain = gain
        return True

    def note_extrapolation(self, objective: float, step: float) -> bool:
        """Take note of where an extrapolation of some length has led, and tell whether that is better."""
        self.gain = math.inf
        self._extrapolated_gain = 0.0
        if step == 1:
            return False
        if objective <= self.history[-1]:
            self.longest_step = max(2.0, step / 2)
            return False
        self._extrapolated_gain = objective - self.history[-1]
        self.history.append(objective)
        self.longest_step = max(self.longest_step, 4 * step)
        return True


class _Points(NamedTuple):
    """Where some runs stand. Each array has a first axis over them."""

    values: Values
    totals: Totals
    log_likelihoods: np.ndarray

    def of_runs(self, chosen: list[int]) -> _Points:
        return _Points(of_starts(self.values, chosen), of_starts(self.totals, chosen), self.log_likelihoods[chosen])

    def restore(self, before: _Points, n: int) -> None:
        """Put one run back where it was."""
        for name, value in self.values.items():
            value[n] = before.values[name][n]
        for key, sums in self.totals.items():
            sums[n] = before.totals[key][n]
        self.log_likelihoods[n] = before.log_likelihoods[n]


class _EM:
    """The steps of EM for one group, which any number of runs take together."""

    def __init__(self, forms: ClosedForms, e_step: EStep) -> None:
        self._forms = forms
        self._group = forms.group
        self._e_step = e_step
        parameters = self._group.parameters
        self._probabilities = [name for name, parameter in parameters.items() if parameter.holds_probabilities]
        self._is_penalised = any(parameter.penalised for parameter in parameters.values())

    def run_all(self, runs: Sequence[_Run], options: Options) -> None:
        """Run some new runs, as many at a time as the E step has room for."""
        width = self._e_step.most_starts
        for first in range(0, len(runs), width):
            options.report("restarts", first / len(runs))
            self.run(runs[first : first + width], options._replace(report=no_report))

    def run(self, runs: Sequence[_Run], options: Options) -> None:
        """Take an M step and then an E step at its result, until each run has little left to gain.

        The runs must all be new, or there must be just one.
        """
        points = self._resume(runs[0]) if runs[0].history else self._begin(runs)
        path = [points.values]  # the last three values at most, since the last extrapolation
        while True:
            going = [
                n for n, run in enumerate(runs) if not run.has_ended and len(run.history) <= options.max_iterations
            ]
            if len(going) < len(runs):
                _leave_with_runs(points, runs, but=going)
                if not going:
                    return
                runs = [runs[n] for n in going]
                points = points.of_runs(going)
                path = [of_starts(values, going) for values in path]
            if len(path) == 3 and len(runs[0].history) > _PLAIN_STEPS:
                points = self._extrapolate(runs, points, path)
                path = [points.values]
            else:
                points = self._step(runs, points, options)
                path = [*path[-2:], points.values]
                if options.report is not no_report:
                    _report(runs[0], options)

    def _begin(self, runs: Sequence[_Run]) -> _Points:
        """Bring the starts within their types, and take the first E step."""
        parameters = self._group.parameters
        starts = stacked([self._smoothed(run.start) for run in runs])
        starts = {name: feasible(parameters[name], value, value) for name, value in starts.items()}
        points = self._points_at(starts, starts)
        for n, (run, objective) in enumerate(zip(runs, self._objectives(points), strict=True)):
            run.start = of_starts(starts, n)
            if objective == -math.inf:
                self._group.log_evidence(run.start)  # this says which evidence is impossible
                raise ModelError("the likelihood is not finite at the start", hint="give the parameters other values")
            run.history.append(objective)
        return points

    def _smoothed(self, start: Values) -> Values:
        """Fill the zeros that a pseudocount rules out."""
        if not self._is_penalised or self._group.penalty(start) > -math.inf:
            return start
        return {name: _smoothed(self._group.parameters[name], value) for name, value in start.items()}

    def _resume(self, run: _Run) -> _Points:
        run.resume()
        return _Points(stacked([run.values]), stacked([run.totals]), np.array([run.log_likelihood]))

    def _step(self, runs: Sequence[_Run], points: _Points, options: Options) -> _Points:
        moved = self._points_at(self._forms.maximise(points.totals, points.values), points.values)
        for n, (run, objective) in enumerate(zip(runs, self._objectives(moved), strict=True)):
            if not run.note_step(objective, options):
                moved.restore(points, n)
        return moved

    def _extrapolate(self, runs: Sequence[_Run], points: _Points, path: Sequence[Values]) -> _Points:
        proposal, steps = extrapolate(self._group.parameters, path, np.array([run.longest_step for run in runs]))
        is_anywhere_new = (steps > 1).any()
        moved = self._points_at(proposal, points.values) if is_anywhere_new else points
        for n, (run, objective, step) in enumerate(zip(runs, self._objectives(moved), steps.tolist(), strict=True)):
            if not run.note_extrapolation(objective, step):
                moved.restore(points, n)
        return moved

    def _points_at(self, values: Values, present: Values) -> _Points:
        """Take the E step at some values. A probability that is not zero at `present` does not become so."""
        values = dict(values)
        for name in self._probabilities:
            values[name] = np.maximum(values[name], _LEAST_PROBABILITY * (present[name] > 0))
        log_likelihoods, totals = self._e_step(values)
        return _Points(values, totals, log_likelihoods)

    def _objectives(self, points: _Points) -> list[float]:
        """Add the penalties to the log likelihoods. Whatever is not finite counts as the worst."""
        objectives = points.log_likelihoods.tolist()
        if self._is_penalised:
            for n in range(len(objectives)):
                objectives[n] += self._group.penalty(of_starts(points.values, n))
        return [objective if math.isfinite(objective) else -math.inf for objective in objectives]


def _leave_with_runs(points: _Points, runs: Sequence[_Run], but: Sequence[int]) -> None:
    """Give each run that has stopped its own point to keep."""
    for n, run in enumerate(runs):
        if n not in but:
            run.values = of_starts(points.values, n)
            run.totals = of_starts(points.totals, n)
            run.log_likelihood = float(points.log_likelihoods[n])


def _gain_to_come(gain: float, previous_gain: float) -> float:
    """Sum the gains from this one on, as a geometric series. It is infinite unless they are seen to shrink."""
    if gain < previous_gain < math.inf:
        return gain / (1 - gain / previous_gain)
    return math.inf


def _report(run: _Run, options: Options) -> None:
    """Give as progress the share of the way, on a scale of logarithms, that the gain has come down to the margin."""
    objective = run.history[-1]
    size = max(1, abs(objective))
    margin = options.margin(objective)
    share = 0.0
    if 0 < margin < size and run.gain < size:
        share = math.log(size / run.gain) / math.log(size / margin)
    options.report(f"EM, objective {objective:,.4f}", min(share, 1))


def _smoothed(parameter: Parameter, value: np.ndarray) -> np.ndarray:
    """Mix a little of the uniform distribution into probabilities that have a pseudocount."""
    if not parameter.pseudocount:
        return value
    share = 1e-3
    return (1 - share) * value + share / parameter.outcomes
