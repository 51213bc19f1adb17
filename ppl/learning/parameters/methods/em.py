"""Expectation maximisation (Dempster, Laird and Rubin 1977).

    E step    By exact inference at the present parameters, find the expected sufficient statistics.
    M step    Put those into the closed forms, as if they had been observed.

On a hidden Markov model the E step is forward-backward, and this is the Baum-Welch algorithm.

No step lowers the likelihood, but the gains shrink slowly where much is hidden. So after the first few, every two
steps are followed by an extrapolation along the curve that they trace, which is kept if it gains. That is SQUAREM
(Varadhan and Roland 2008).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ppl.errors import ModelError
from ppl.infer.elimination.expectation import Expectation
from ppl.infer.elimination.statistics import Totals
from ppl.learning.parameters.floors import floored, variances_of
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.methods.closed_form import ClosedForms, closed_forms
from ppl.learning.parameters.records import Estimate, Options, Parameter, Values
from ppl.learning.parameters.search.restarts import best_of
from ppl.learning.parameters.search.starts import Start, any_start
from ppl.learning.parameters.search.ties import Ties

_PLAIN_STEPS = 10  # before the first extrapolation
_STARTS = 10
_LEAST_PROBABILITY = 1e-60  # one on its way to zero waits here, since smaller ones would need slow sums of logarithms
_ROUNDING = 1e-6  # a step that loses less than this share of the objective has met only rounding


def fit_by_em(group: Group, options: Options) -> Estimate | None:
    """Fit a group that has finite hidden variables, if its M step has a closed form."""
    forms = None if group.observed else closed_forms(group)
    if forms is None:
        return None
    expectation = Expectation(group.given(any_start(group)), forms.statistics)
    usual_starts = _STARTS if group.latent else 1
    best = best_of(group, options, partial(_EM, forms, expectation), usual_starts)
    run = best.search

    values = dict(run.values)
    for name, parameter in group.parameters.items():
        if parameter.holds_probabilities:
            values[name] = values[name] * (values[name] > _LEAST_PROBABILITY)
    values, unreached = forms.fill_unreached(run.totals, values)
    estimate = Estimate(best.describe("EM"), values, run.log_likelihood, run.history, run.converged)
    estimate.unreached = unreached
    estimate.start = run.start
    ties = Ties(group, estimate, lambda values: run.e_step(values)[0])
    ties.settle(best.rivals, best.finish)
    return estimate


class _EM:
    """One run of EM. Its `values` are the best so far, and `totals` the statistics that they expect."""

    values: Values
    log_likelihood: float
    totals: Totals

    def __init__(self, forms: ClosedForms, expectation: Expectation, draw_start: Callable[[], Start]) -> None:
        self._forms = forms
        self._group = forms.group
        self._expectation = expectation
        self.history: list[float] = []
        self.converged = False
        #: The last three values at most, since the last extrapolation.
        self._path: list[Values] = []
        self._longest_step = 4.0

        parameters = self._group.parameters
        start = {name: _feasible(parameters[name], value, value) for name, value in draw_start().values.items()}
        if self._group.penalty(start) == -math.inf:  # a pseudocount is to fill some zeros
            start = {name: _smoothed(parameters[name], value) for name, value in start.items()}
        #: For each table or probability, the cells that are not zero from the start.
        self._support = {name: value > 0 for name, value in start.items() if parameters[name].holds_probabilities}
        if self._move_to(start) <= 0:
            self._group.log_evidence(start)  # this says which evidence is impossible
            raise ModelError("the likelihood is not finite at the start", hint="give the parameters other values")
        self.start = self.values

    def e_step(self, values: Values) -> tuple[float, Totals]:
        """Give the log likelihood of some values, and the sufficient statistics that they expect."""
        by_case, totals = self._expectation(self._group.given(values).evidence)
        return float(np.sum(by_case)), totals

    def m_step(self) -> Values:
        return self._forms.maximise(self.totals, self.values)

    def run(self, options: Options) -> None:
        """Take an M step and then an E step at its result, until little is left to gain."""
        self.converged = False
        previous_gain = math.inf
        extrapolated_gain = 0.0
        while len(self.history) <= options.max_iterations:
            gain = self._move_to(self.m_step())
            objective = self.history[-1]
            if gain <= 0:
                self.converged = gain > -_ROUNDING * max(1, abs(objective)) - 1e-8
                return
            margin = options.margin(objective)
            self.converged = max(_gain_to_come(gain, previous_gain), extrapolated_gain) < margin
            options.report(f"EM, objective {objective:,.4f}", _progress(gain, margin, objective))
            if self.converged:
                return
            previous_gain = gain
            if len(self._path) == 3 and _PLAIN_STEPS < len(self.history) <= options.max_iterations:
                extrapolated_gain = max(self._extrapolate(), 0)
                previous_gain = math.inf
                self._path = [self.values]

    def _move_to(self, values: Values) -> float:
        """Take the E step at some values, keep them if they are better, and give the gain."""
        values = dict(values)
        for name, support in self._support.items():
            values[name] = np.maximum(values[name], _LEAST_PROBABILITY * support)
        log_likelihood, totals = self.e_step(values)
        objective = log_likelihood + self._group.penalty(values)
        if not math.isfinite(objective):
            return -math.inf
        gain = objective - self.history[-1] if self.history else math.inf
        if gain > 0:
            self.values = values
            self.log_likelihood = log_likelihood
            self.totals = totals
            self.history.append(objective)
            self._path = [*self._path[-2:], values]
        return gain

    def _extrapolate(self) -> float:
        """Take a step of SQUAREM, and give its gain.

        With r and v the first and second differences of the path, it goes to first + 2 s r + s² v, for s = |r| / |v|.
        At s = 1 that is where EM already stands.
        """
        first, second, third = self._path
        r = {name: second[name] - first[name] for name in third}
        v = {name: third[name] - 2 * second[name] + first[name] for name in third}
        r_squared = _squared_length(r, units=third)
        v_squared = _squared_length(v, units=third)
        if not r_squared > v_squared > 0:
            return 0.0
        step = min(math.sqrt(r_squared / v_squared), self._longest_step)
        proposal = {}
        for name, present in third.items():
            extrapolated = first[name] + 2 * step * r[name] + step**2 * v[name]
            proposal[name] = _feasible(self._group.parameters[name], extrapolated, present)
        gain = self._move_to(proposal)
        if gain > 0:
            self._longest_step = max(self._longest_step, 4 * step)
        else:
            self._longest_step = max(2.0, step / 2)
        return gain


def _gain_to_come(gain: float, previous_gain: float) -> float:
    """Sum the gains from this one on, as a geometric series. It is infinite unless they are seen to shrink."""
    if gain < previous_gain < math.inf:
        return gain / (1 - gain / previous_gain)
    return math.inf


def _progress(gain: float, margin: float, objective: float) -> float:
    """Give the share of the way, on a scale of logarithms, that the gain has come down towards the margin."""
    size = max(1, abs(objective))
    if not 0 < margin < size:
        return 0
    share = math.log(size / gain) / math.log(size / margin)
    return min(max(share, 0), 1)


def _squared_length(change: Values, units: Values) -> float:
    """Measure a change, with each parameter in units of its largest cell."""
    total = 0.0
    for name, value in units.items():
        unit = np.abs(value).max() or 1
        total += np.square(change[name] / unit).sum()
    return total


def _feasible(parameter: Parameter, value: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Bring a value within the parameter's type, and at most ten times closer to an edge than `near` is."""
    if parameter.kind == "simplex":
        value = np.maximum(value, near / 10) * (near > 0)
        return value / value.sum(axis=-1, keepdims=True)
    if parameter.kind == "covariance":
        is_inside = _is_positive_definite(value - near / 10)
        value = np.where(is_inside[..., None, None], value, near)
    elif parameter.is_probability:
        value = np.clip(value, near / 10, 1 - (1 - near) / 10)
    elif np.all(parameter.low == 0):
        value = np.maximum(value, near / 10)
    if parameter.spread is not None:
        value = floored(parameter, variances_of(parameter, value))
    return value


def _is_positive_definite(matrices: np.ndarray) -> np.ndarray:
    scales = np.sqrt(np.abs(np.einsum("...ii->...i", matrices))) + 1e-150
    correlations = matrices / scales[..., None] / scales[..., None, :]
    return np.linalg.eigvalsh(correlations)[..., 0] > 0


def _smoothed(parameter: Parameter, value: np.ndarray) -> np.ndarray:
    """Mix a little of the uniform distribution into probabilities that have a pseudocount."""
    if not parameter.pseudocount:
        return value
    share = 1e-3
    return (1 - share) * value + share / parameter.outcomes
