"""Find the parameters that the data leaves open once the hidden variables are integrated out.

Two variances of which only the sum matters make a *ridge*, along which the likelihood is level. It is bent, so the test
for collinear inputs does not see it. And a `Flat` unknown *absorbs* a coefficient that only shifts it. That one's
gradient is all rounding, which a search would follow for ever.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ppl.errors import quoted
from ppl.infer.latent_gaussian.differences import completed
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.learning.parameters.coordinates import Coordinates
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.latent.edges import mark_edges
from ppl.learning.parameters.latent.search import PLAIN_FALL, Peak
from ppl.learning.parameters.likelihood import WIDEST_INSIDE, Likelihood
from ppl.learning.parameters.records import Estimate, Options, Values
from ppl.learning.parameters.search.starts import any_start
from ppl.optimise.bfgs import BFGS
from ppl.optimise.hessian import Probe

_SHIFT = 10.0  # standard deviations of the noise, by which a trial moves some row
_LEVEL = 1e-7  # a change in the log likelihood that counts as none
_AS_GOOD = 1e-5  # a loss that a search may leave
_MOVED = 0.01  # of the largest move along a ridge, in widths, for a coordinate to count as on it
_ALIKE = "fit as well as these, so the data cannot tell them apart"


class Curvature:
    """The conjugate directions at an estimate, along some of which the likelihood may not curve down."""

    def __init__(self, likelihood: Likelihood, estimate: Estimate) -> None:
        self._group = likelihood.group
        self._estimate = estimate
        self._coordinates = coordinates = Coordinates(self._group.parameters, estimate.values)
        self._longest = np.where(coordinates.plain, np.inf, WIDEST_INSIDE)
        probe = Probe(partial(likelihood.objective, coordinates), coordinates.start)
        self._directions = probe.conjugate_directions(np.ones(len(self._longest)), self._longest, checked=True)

    @property
    def peak(self) -> Peak:
        """The estimate, with just the directions in which the likelihood curves down."""
        basis, signs, _ = self._directions
        return Peak(self._coordinates, self._coordinates.start, basis[:, signs > 0])

    def mark_ridges(self) -> None:
        """Note the parameters that move along a level direction, and take each such direction from the freedom."""
        estimate = self._estimate
        parameters = self._group.parameters
        if estimate.is_singular or any(parameter.penalised for parameter in parameters.values()):
            return
        basis, signs, widths = self._directions
        moves = np.abs(basis[:, (signs <= 0) & (widths < self._longest)]) / widths[:, None]
        is_moved = moves > _MOVED * moves.max(axis=0)
        ridges = is_moved[:, is_moved.sum(axis=0) > 1]  # a coordinate that is level alone is unread, or on an edge
        unreached = sum(int(cells.sum()) for name, cells in estimate.unreached.items() if not parameters[name].rank)
        freedom = self._group.freedom - unreached - ridges.shape[1]
        if estimate.freedom is None or freedom >= estimate.freedom:  # any that there are come of collinear inputs
            return
        estimate.freedom = freedom
        titles = [parameters[name].title for name, part in self._coordinates.parts.items() if ridges[part].any()]
        note = f"other values of {quoted(titles)} {_ALIKE}"
        estimate.notes[:] = [*[other for other in estimate.notes if not other.endswith(_ALIKE)], note]


def inland(likelihood: Likelihood, estimate: Estimate, options: Options) -> Values | None:
    """If an estimate is on an edge, search again from inside. Give what that finds, if it is as good and stays inside.

    A ridge may run out to where one of its variances is 0. That end is no more likely than the rest of it.
    """
    group = likelihood.group
    marked = replace(estimate, notes=[], zeros={})
    mark_edges(group, marked, likelihood.value)
    edges = dict(marked.zeros)
    if marked.is_singular:
        edges |= {name: np.array(True) for name, parameter in group.parameters.items() if parameter.rank == 2}
    if not edges or group.penalty(estimate.values):
        return None
    values = estimate.values
    usual = any_start(group)
    start = values | {name: np.where(edges[name], (values[name] + usual[name]) / 2, values[name]) for name in edges}
    coordinates = Coordinates(group.parameters, start)
    bfgs = BFGS(partial(likelihood.objective, coordinates), coordinates.start, coordinates.plain)
    if not bfgs.is_finite:
        return None
    bfgs.run(options.max_iterations, options.tolerance)
    inside, _ = coordinates(bfgs.point)
    on_edge = inside | {name: np.where(edges[name], values[name], inside[name]) for name in edges}
    is_as_good = bfgs.value > estimate.log_likelihood - _AS_GOOD
    return inside if is_as_good and likelihood.value(on_edge) < bfgs.value - PLAIN_FALL else None


def absorbed_cells(group: Group, model: LatentGaussian, likelihood: Likelihood) -> Values:
    """Mark the coefficients that move the rows of the block, and yet leave the likelihood as it is."""
    coefficients = [name for name, parameter in group.parameters.items() if parameter.is_unbounded]
    if not coefficients or not model.layout.flat(model.system).size:
        return {}
    start = any_start(group)
    height = likelihood.value(start)
    numbers = model.at(start).numbers
    rows = model.rows
    noise = np.sqrt(numbers[rows.variances])

    def is_absorbed(name: str, cell: np.ndarray) -> bool:
        changes = model.at(start | {name: start[name] + cell}).numbers - numbers
        shift = np.max(np.abs(changes[rows.targets]) / np.where(noise > 0, noise, np.inf))
        if not shift > 0:
            return False
        trials = (start | {name: start[name] + cell * (side / shift)} for side in (_SHIFT, -_SHIFT))
        return all(abs(likelihood.value(trial) - height) < _LEVEL + 1e-12 * abs(height) for trial in trials)

    masks = {}
    for name in coefficients:
        shape = start[name].shape
        places = np.arange(start[name].size).reshape(shape)
        masks[name] = np.reshape([is_absorbed(name, places == place) for place in places.flat], shape)
    return {name: mask for name, mask in masks.items() if mask.any()}


class WithoutAbsorbed(Likelihood):
    """A likelihood that reads 0 for each absorbed coefficient, so that not even rounding depends on those."""

    def __init__(self, likelihood: Likelihood, absorbed: Values) -> None:
        self.group = likelihood.group
        self.not_integrated = likelihood.not_integrated
        self._likelihood = likelihood
        self._absorbed = absorbed

    def _zeroed(self, arrays: Values) -> Values:
        return arrays | {name: np.where(cells, 0.0, arrays[name]) for name, cells in self._absorbed.items()}

    def objective(self, coordinates: Coordinates, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = super().objective(coordinates, point)
        return value, completed(lambda nearby: Likelihood.objective(self, coordinates, nearby)[0], point, gradient)

    def __call__(self, values: Values) -> tuple[float, Values]:
        value, gradient = self._likelihood(self._zeroed(values))
        return value, self._zeroed(gradient)


def note_absorbed(group: Group, absorbed: Values, estimate: Estimate) -> None:
    """Say why those coefficients are not estimated, which the search took to be for want of data."""
    for name, cells in absorbed.items():
        if name in estimate.unreached:
            estimate.unreached[name] = estimate.unreached[name] & ~cells
            estimate.notes.append(
                f"other values of {group.parameters[name].show(cells)} fit as well as these, since a `Flat` unknown is "
                "collinear with it; drop one of the two"
            )
