"""Fit any group by L-BFGS on the gradient of its likelihood, and say what is wrong if there is no one peak."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from ppl.errors import ModelError, quoted
from ppl.learning.parameters.coordinates import Coordinates
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import CompiledLikelihood, Likelihood, not_integrable
from ppl.learning.parameters.records import Estimate, Options, Values
from ppl.learning.parameters.search.restarts import Best, best_of
from ppl.learning.parameters.search.starts import Start
from ppl.learning.parameters.search.surveying import needs_survey, surveyed_starts
from ppl.learning.parameters.search.ties import Ties
from ppl.optimise.ascent import Ascent
from ppl.optimise.plateaus import Plateau
from ppl.optimise.starts import scaled_start

_PLAIN_TRIES = 3  # to find a start with a finite likelihood
_TRIES = 30
_FAR = 1e30  # beyond all the data


def fit_by_gradient_ascent(group: Group, options: Options, likelihood: Likelihood | None = None) -> Estimate:
    """Maximise a likelihood, which by default is the group's own, from several starts."""
    if likelihood is None:
        likelihood = CompiledLikelihood(group)
    best = _best_search(group, options, likelihood)
    search = best.search
    unreached = search.unreached()
    values = _with_defaults(group, search.values, unreached)
    estimate = Estimate(
        method=best.describe("L-BFGS"),
        values=values,
        log_likelihood=likelihood.value(values),
        history=search.history,
        converged=search.ascent.converged,
        unreached=unreached,
    )

    plateau = Plateau(search.ascent, thorough=group.observed and estimate.converged and not _is_regularised(group))
    _check_for_peak(search, plateau, estimate)
    flat_directions, moved = plateau.flat_directions()
    collinear = search.titles(moved)
    if collinear:
        estimate.notes.append(
            f"other values of {quoted(collinear)} fit as well as these, as they do when inputs are collinear; "
            "drop an input, or add a penalty, such as `l2=1`"
        )
    estimate.freedom = group.freedom - flat_directions - _count_unestimated(group, estimate)
    Ties(group, estimate, likelihood.value).settle(best.rivals, best.finish, collinear)
    return estimate


def _best_search(group: Group, options: Options, likelihood: Likelihood) -> Best[_Search]:
    """Keep to the start that the user insists on, unless it leads to a plateau, where the gradient points nowhere."""
    begin = partial(_Search, group, likelihood)
    usual = _usual_starts(group)
    if not needs_survey(group, likelihood):
        return best_of(group, options, begin, usual)
    has_init = any(parameter.init is not None for parameter in group.parameters.values())
    if not has_init and options.restarts != 1:
        return best_of(group, options, begin, usual, surveyed_starts(group, likelihood, keeps_init=False))

    alone = options._replace(restarts=options.restarts or 1)
    best = best_of(group, alone, begin, usual, surveyed_starts(group, likelihood, keeps_init=True))
    if not best.search.is_on_plateau():
        return best
    stalled = group.with_start(best.search.values)
    surveyed = surveyed_starts(group, likelihood, keeps_init=False)
    return best_of(stalled, options._replace(restarts=None), begin, usual, surveyed)


def _usual_starts(group: Group) -> int:
    has_hidden_labels = group.latent and any(group.members[name].discrete for name in group.hidden)
    if has_hidden_labels:
        return 10
    return 3 if group.freedom < 100 else 1


def _is_regularised(group: Group) -> bool:
    parameters = group.parameters.values()
    return all(parameter.penalised for parameter in parameters) or any(parameter.l1 for parameter in parameters)


def _check_for_peak(search: _Search, plateau: Plateau, estimate: Estimate) -> None:
    """Add a warning if the search has stopped where the likelihood still rises."""
    blocked = search.titles(search.ascent.blocked)
    if blocked:
        estimate.warnings.append(
            f"the fit has not converged: the likelihood rises further, but there its gradient by {quoted(blocked)} is "
            "not a number; look for a root, a power or a logarithm of 0"
        )
        return
    runaways = search.titles(plateau.runaways() | search.runaway_cutpoints())
    if runaways:
        estimate.converged = False
        estimate.warnings.append(
            f"the likelihood has no peak: it rises for ever along {quoted(runaways)}, as it does when "
            "classes are separable or a group's counts are all 0; add a penalty, such as `l2=1`"
        )
        return
    poles = search.titles(plateau.poles()) if estimate.converged else []
    if poles:
        estimate.converged = False
        estimate.warnings.append(
            f"the likelihood has no peak: it grows without bound along {quoted(poles)}, as it does when "
            "an outcome never varies"
        )


def _with_defaults(group: Group, values: Values, unreached: Values) -> Values:
    """Put plain values in place of the random ones that no data has moved."""
    values = dict(values)
    for name, cells in unreached.items():
        parameter = group.parameters[name]
        if parameter.kind == "simplex":
            values[name] = np.where(cells[..., None], 1 / parameter.outcomes, values[name])
        elif parameter.is_unbounded and parameter.value is None:
            values[name] = np.where(cells, 0.0, values[name])
    return values


def _count_unestimated(group: Group, estimate: Estimate) -> int:
    """Count the numbers that no data reaches, and those that an `l1` penalty holds at zero."""
    count = 0
    for name, parameter in group.parameters.items():
        if parameter.l1:
            count += int(np.count_nonzero(estimate.values[name] == 0))
        elif name in estimate.unreached and not parameter.rank:
            count += int(np.count_nonzero(estimate.unreached[name]))
    return count


class _Search:
    """One ascent, from the first of some random starts at which the likelihood and its gradient are finite."""

    def __init__(self, group: Group, likelihood: Likelihood, draw_start: Callable[[], Start]) -> None:
        self._group = group
        self._likelihood = likelihood
        for attempt in range(_TRIES):
            start = draw_start()
            self._coordinates = Coordinates(group.parameters, start.values)
            objective = partial(likelihood.objective, self._coordinates)
            point = self._first_point(start, attempt)
            value, gradient = objective(point)
            if np.isfinite(value) and np.isfinite(gradient).all():
                break
        else:
            self._refuse(start.values)
        l1 = self._coordinates.spread({name: parameter.l1 for name, parameter in group.parameters.items()})
        self.ascent = Ascent(objective, point, self._coordinates.plain, l1)
        self.history = self.ascent.history
        self._start = self.values

    def _first_point(self, start: Start, attempt: int) -> np.ndarray:
        """After the plain tries, parameters with no value shrink towards 0 or, if bounded, swing ever wider."""
        coordinates = self._coordinates
        parameters = self._group.parameters
        point = coordinates.start.copy()
        if attempt >= _PLAIN_TRIES:
            is_unset = coordinates.spread({name: parameters[name].value is None for name in parameters}) > 0
            point[is_unset & coordinates.plain] *= 0.1 ** (attempt % 10 - 2)
            point[is_unset & ~coordinates.plain] += (attempt // 3) * (-1) ** attempt
            if attempt % 2 == 1:
                return point
        is_guess = coordinates.spread({name: name in start.guessed for name in parameters}) > 0
        return scaled_start(partial(self._likelihood.objective, coordinates), point, is_guess & coordinates.plain)

    def _refuse(self, values: Values) -> NoReturn:
        """Say why no start is finite. If the data is at fault, evaluating the likelihood with checks raises that."""
        group = self._group
        if group.observed and not group.opaque and not group.fields:
            group.log_likelihood(values)
        group.log_evidence(values)
        if self._likelihood.not_integrated:
            raise not_integrable(self._likelihood.not_integrated[0])
        first = next(iter(group.parameters.values()))
        hint = "give the parameters values to start from, as in `param a = 1`"
        raise ModelError("no start has a finite likelihood and gradient", first.node.span, hint)

    @property
    def values(self) -> Values:
        values, _ = self._coordinates(self.ascent.point)
        return values

    def run(self, options: Options) -> None:
        def report(objective: float) -> None:
            steps = len(self.history)
            options.report(f"L-BFGS, objective {objective:,.4f}", steps / (steps + 100))

        self.ascent.run(options.max_iterations, options.tolerance, report)

    def is_on_plateau(self) -> bool:
        """Tell whether the search has stopped by itself where the likelihood does not curve down in every direction."""
        directions = self.ascent.directions()
        return self.ascent.converged and directions is not None and not np.all(directions.signs > 0)

    def titles(self, mask: np.ndarray) -> list[str]:
        """Name the parameters that have any of some coordinates."""
        parts = self._coordinates.parts
        return [parameter.title for name, parameter in self._group.parameters.items() if mask[parts[name]].any()]

    def runaway_cutpoints(self) -> np.ndarray:
        """Find the runaways that move an ordered vector. They are straight in its elements, but not in its steps."""
        parameters = self._group.parameters
        none = np.zeros(len(self.ascent.point), bool)
        ordered = [name for name, parameter in parameters.items() if parameter.kind == "ordered"]
        if not ordered:
            return none
        unordered = {name: replace(parameters[name], kind="real") for name in ordered}
        coordinates = Coordinates(parameters | unordered, self.values)
        if len(coordinates.start) != len(self.ascent.point):  # a probability has come to be exactly 0
            return none

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            values, _ = coordinates(point)
            if not all(parameters[name].allows(values[name]) for name in ordered):
                return -math.inf, np.zeros(len(point))
            return self._likelihood.objective(coordinates, point)

        ascent = Ascent(objective, coordinates.start, coordinates.plain, self.ascent.l1)
        return Plateau(ascent).runaways()

    def unreached(self) -> Values:
        """Mark the cells, or the rows, whose gradient is zero wherever it is tried."""
        gradients = self._trial_gradients()
        masks = {}
        for name, parameter in self._group.parameters.items():
            is_zero = np.all([gradient[name] == 0 for gradient in gradients], axis=0)
            is_zero = is_zero.all(axis=tuple(range(-parameter.rank, 0)))
            if is_zero.any() and not parameter.rank:
                is_zero = is_zero & ~self._steps(name, is_zero)
            if is_zero.any() and not parameter.penalised:
                masks[name] = is_zero
        return masks

    def _steps(self, name: str, is_level: np.ndarray) -> np.ndarray:
        """Mark the level cells of a parameter along which the likelihood goes in steps, as along a change point."""
        values = self.values
        height = self._likelihood.value(values)
        parameter = self._group.parameters[name]
        ends = [np.clip(end, -_FAR, _FAR) for end in (parameter.low, parameter.high)]

        def matters(cells: np.ndarray) -> bool:
            moved = [values | {name: np.where(cells, end, values[name])} for end in ends]
            return any(abs(self._likelihood.value(trial) - height) > 1e-6 for trial in moved)

        steps = np.zeros(parameter.shape, bool)
        if parameter.kind == "real" and matters(is_level):
            for cell in map(tuple, np.argwhere(is_level)):
                alone = np.zeros(parameter.shape, bool)
                alone[cell] = True
                steps[cell] = matters(alone)
        return steps

    def _trial_gradients(self) -> list[Values]:
        """Give the gradient at the end of the search, near there, at its start, and if need be very far away."""
        values = self.values
        point = self.ascent.point
        noise = np.random.default_rng(0).normal(0, 0.1, len(point))
        nearby, _ = self._coordinates(point + noise * np.minimum(self.ascent.widths, 1))
        gradients = [self._likelihood.gradient(trial) for trial in (values, nearby, self._start)]
        # Between two kinks the gradients of the rows may cancel exactly, which they do not beyond all the data.
        far = {}
        for name, parameter in self._group.parameters.items():
            is_level = gradients[0][name] == 0
            if parameter.is_unbounded and is_level.any():
                far[name] = values[name] + is_level * 1e12 * (1 + np.abs(values[name]))
        if far:
            gradients.append(self._likelihood.gradient(values | far))
        return gradients
