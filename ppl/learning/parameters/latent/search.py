"""Search for the peak of a likelihood with a block integrated out, in as few of its gradients as possible."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from ppl.errors import ModelError
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.learning.parameters.coordinates import Coordinates
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.latent.edges import off_the_edge
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood
from ppl.learning.parameters.latent.starts import in_units_of_inputs, on_unit_scale, with_small_coefficients
from ppl.learning.parameters.likelihood import flatten, unflatten
from ppl.learning.parameters.records import Options, Values
from ppl.learning.parameters.search.starts import Start
from ppl.optimise.bfgs import BFGS

_TRIES = 12  # to find a start with a finite likelihood
_MOST_RESTARTS = 5
_CLEARLY_HIGHER = 1e-3
#: A loss in the log likelihood that is far more than a rough search leaves to gain.
PLAIN_FALL = 0.05
_EQUAL = 1e-8
_STEP = 1e-5  # of a width, for the delta method


class Peak(NamedTuple):
    """Where a search has ended, with directions B there such that B Bᵀ is the covariance of the coordinates."""

    coordinates: Coordinates
    point: np.ndarray
    basis: np.ndarray

    @property
    def values(self) -> Values:
        values, _ = self.coordinates(self.point)
        return values

    def standard_errors(self) -> Values:
        """Carry the covariance to the values, by the delta method. One that no direction moves is on an edge."""
        values = self.values
        flat = flatten(values)
        variances = np.zeros(len(flat))
        for direction in self.basis.T:
            moved, _ = self.coordinates(self.point + _STEP * direction)
            variances += np.square((flatten(moved) - flat) / _STEP)
        return unflatten(np.where(variances > 0, np.sqrt(variances), np.nan), values)


class Search:
    """One run of BFGS, from the first of some starts at which the likelihood and its gradient are finite."""

    def __init__(self, group: Group, model: LatentGaussian, is_tame: bool, draw_start: Callable[[], Start]) -> None:
        """A tame likelihood has one peak in its coefficients, so those start at 0, where their units do not matter."""
        self.likelihood = LaplaceLikelihood(group, model)
        self._is_tame = is_tame
        for attempt in range(_TRIES):
            start = with_small_coefficients(group, draw_start(), 0.0 if is_tame else 0.1**attempt)
            self.start = in_units_of_inputs(group, model, start.values)
            if model.site_count:
                behind_link = in_units_of_inputs(group, model, on_unit_scale(group, start))
                self.start = max([self.start, behind_link], key=self.likelihood.value)
            self.coordinates = Coordinates(group.parameters, self.start)
            self.bfgs = self._bfgs_from(self.coordinates.start)
            if self.bfgs.is_finite:
                break
        else:
            _refuse(group, model, self.start)

    def _bfgs_from(self, point: np.ndarray) -> BFGS:
        return BFGS(partial(self.likelihood.objective, self.coordinates), point, self.coordinates.plain)

    def _height(self, point: np.ndarray) -> float:
        return self.likelihood.height(self.coordinates, point)

    @property
    def history(self) -> list[float]:
        return self.bfgs.history

    @property
    def peak(self) -> Peak:
        return Peak(self.coordinates, self.bfgs.point, self.bfgs.basis)

    @property
    def values(self) -> Values:
        return self.peak.values

    def run(self, options: Options) -> None:
        def report(objective: float) -> None:
            steps = len(self.history)
            options.report(f"BFGS, objective {objective:,.4f}", steps / (steps + 10))

        self.bfgs.run(options.max_iterations, options.tolerance, report)

    def settle(self, options: Options) -> bool:
        """Finish the search, and tell whether it has ended at a plain peak.

        An edge may hide a direction of ascent, and a scale may have a peak at 0 and a higher one further out. So a
        search that ends on an edge looks for the first, and is tried again from afar.
        """
        if not self._is_tame:
            self._drop_idle_signs()
        is_peak = self._settle(options)
        for _ in range(_MOST_RESTARTS):
            if not self.bfgs.on_edge.any():
                break
            if higher := off_the_edge(self.likelihood, self.values):
                self.coordinates = Coordinates(self.likelihood.group.parameters, higher)
                self.bfgs = self._bfgs_from(self.coordinates.start)
            elif (again := self._from_afar(options)).value > self.bfgs.value + _CLEARLY_HIGHER:
                self.bfgs = again
            else:
                return is_peak and not self._is_ridge_to(again)
            is_peak = self._settle(options)
        return is_peak

    def _settle(self, options: Options) -> bool:
        return self.bfgs.settle(options.max_iterations, options.tolerance, self._height)

    def _from_afar(self, options: Options) -> BFGS:
        """Search roughly again, with each coordinate that is on an edge well inside."""
        afar = np.maximum(self.coordinates.start + 1, 0)
        again = self._bfgs_from(np.where(self.bfgs.on_edge, afar, self.bfgs.point))
        if again.is_finite:
            again.run(options.max_iterations, max(options.tolerance, _CLEARLY_HIGHER / max(1, abs(again.value))))
        return again

    def _is_ridge_to(self, other: BFGS) -> bool:
        """Tell whether another search has come about as high, and yet needs what this one has put on an edge."""
        if not other.value > self.bfgs.value - 10 * _CLEARLY_HIGHER:
            return False
        return self._height(np.where(self.bfgs.on_edge, self.bfgs.point, other.point)) < other.value - PLAIN_FALL

    def _drop_idle_signs(self) -> None:
        """Make a parameter positive if its sign does not matter, as that of `s` does not in `s * z[g]`."""
        for name, part in self.coordinates.parts.items():
            if self.likelihood.group.parameters[name].is_unbounded and (self.bfgs.point[part] < 0).any():
                signs = np.ones(len(self.bfgs.point))
                signs[part] = np.where(self.bfgs.point[part] < 0, -1, 1)
                if abs(self._height(signs * self.bfgs.point) - self.bfgs.value) < _EQUAL:
                    self.bfgs.reflect(signs)


def _refuse(group: Group, model: LatentGaussian, values: Values) -> NoReturn:
    first = next(iter(group.parameters.values()))
    hint = "give the parameters values to start from, as in `param a = 1`"
    raise model.fault(values) or ModelError("no start has a finite likelihood and gradient", first.node.span, hint)
