"""Where a search starts.

A parameter starts from its present value, if it has one. Otherwise it starts from the data that it describes: centres
at rows that lie far apart, widths at the data's own, and the coefficients of a linear centre from least squares. What
is left starts from a small random number.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.infer.starts.init import require_type
from ppl.ir import expr as ir
from ppl.learning.glm.whitening import whitening
from ppl.learning.parameters.design import Design, LinearPredictor, linear_form
from ppl.learning.parameters.floors import variance_of
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.records import Parameter, Values
from ppl.learning.parameters.terms import Term
from ppl.learning.parameters.uses import Role, Use, data_rows, uses

#: The families that are a centre plus noise, with the place of the centre among their arguments.
_CENTRED = {"Normal": 0, "LogNormal": 0, "StudentT": 1, "Cauchy": 0, "Laplace": 0, "Logistic": 0}
_CENTRED |= {"SkewNormal": 0, "Gumbel": 0}
_CLEAR_SKEW = 3.0
_LEAST_PROBABILITY = 1e-6  # of a start from `init`
_MOST_WORK = 1e9  # multiply-adds for the least squares of one start


class Start(NamedTuple):
    values: Values
    #: The parameters whose values are random numbers, which owe nothing to the user or to the data.
    guessed: set[str]


def any_start(group: Group) -> Values:
    """Give reasonable values, which are the same each time."""
    return RandomStarts(group).draw(np.random.default_rng(0))


def started_at_init(group: Group) -> dict[str, Parameter]:
    """Give the parameters that `init` speaks of, with that as their value. Any other cells start as usual."""
    given = {name: parameter for name, parameter in group.parameters.items() if parameter.init is not None}
    usual = any_start(group) if given else {}
    started = {}
    for name, parameter in given.items():
        assert parameter.init is not None
        require_type(
            replace(parameter.node, name=parameter.title), parameter.init, parameter.kind, parameter.low, parameter.high
        )
        value = np.where(np.isnan(parameter.init), usual[name], parameter.init)
        if parameter.kind == "simplex":  # only the zeros that are written in the model stay zeros
            value = np.maximum(value, _LEAST_PROBABILITY) * (usual[name] > 0)
            value = value / value.sum(axis=-1, keepdims=True)
        elif parameter.is_probability:
            value = np.clip(value, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        started[name] = replace(parameter, value=value)
    return started


class _Sample:
    """The data that a parameter describes, and the summaries of it that every start needs."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    @cached_property
    def mean(self) -> np.ndarray:
        return self.rows.mean(axis=0)

    @cached_property
    def variance(self) -> np.ndarray:
        return variance_of(self.rows)

    @cached_property
    def points(self) -> np.ndarray:
        """The rows in units of the standard deviations, as the columns of a matrix."""
        standardised = self.rows / np.sqrt(self.variance)
        return np.ascontiguousarray(standardised.reshape(len(self.rows), -1).T)


class RandomStarts:
    """Draws a value for each parameter of a group by itself, from the data that it describes."""

    def __init__(self, group: Group) -> None:
        self._group = group
        #: For each parameter, its first use that says something of the data. Uses by observed variables come first.
        self._uses: dict[str, Use] = {}
        for use in sorted(uses(group), key=lambda use: use.term.node.name not in group.arrays):
            if use.role is not None:
                self._uses.setdefault(use.read.name, use)
        self._samples = {name: _Sample(data_rows(group, use)) for name, use in self._uses.items()}
        has_centres = any(use.role is Role.CENTRE and use.read.args for use in self._uses.values())
        self._are_widths_uneven = group.latent and not has_centres
        unset = {name for name, parameter in group.parameters.items() if parameter.value is None}
        #: The parameters that start from random numbers.
        self.guessed = unset - self._uses.keys()

    def draw(self, rng: np.random.Generator, perturbation: float = 0.0, mirrored: bool = False) -> Values:
        """Draw a start. Present values move the share `perturbation` of the way to random ones.

        A skew normal's likelihood is flat at a shape of 0, where a search from the wrong side would stop. So the shape
        starts on the side that the data suggests or, in a `mirrored` start, on the other.
        """
        values = {}
        for name, parameter in self._group.parameters.items():
            if parameter.value is None and name in self._uses and self._uses[name].role is Role.SKEW:
                values[name] = _within_bounds(parameter, self._skew(parameter, mirrored), rng)
            elif parameter.value is None:
                values[name] = self._random(parameter, rng)
            elif perturbation:
                values[name] = _perturbed(parameter, self._random(parameter, rng), perturbation)
            else:
                values[name] = parameter.value
        return values

    def _random(self, parameter: Parameter, rng: np.random.Generator) -> np.ndarray:
        if parameter.kind == "simplex":
            return rng.dirichlet(np.full(parameter.outcomes, 4.0), parameter.shape[:-1])
        if parameter.rank == 2:
            return self._diagonal_matrices(parameter, rng)
        if parameter.name in self._uses:
            return _within_bounds(parameter, self._from_data(parameter, rng), rng)
        return _within_bounds(parameter, np.full(parameter.shape, np.nan), rng)

    def _skew(self, parameter: Parameter, mirrored: bool) -> np.ndarray:
        rows = self._samples[parameter.name].rows
        leans_right = np.mean((rows - rows.mean(axis=0)) ** 3, axis=0) > 0
        return np.broadcast_to(np.where(leans_right != mirrored, _CLEAR_SKEW, -_CLEAR_SKEW), parameter.shape)

    def _diagonal_matrices(self, parameter: Parameter, rng: np.random.Generator) -> np.ndarray:
        *plates, length, _ = parameter.shape
        variances = np.ones(length)
        if parameter.name in self._uses and parameter.kind == "covariance":
            variances = self._samples[parameter.name].variance * self._unevenness((*plates, 1), rng)
        matrices = np.full(parameter.shape, np.eye(length) * variances[..., None])
        return parameter.frame.restored(matrices) if parameter.frame else matrices

    def _from_data(self, parameter: Parameter, rng: np.random.Generator) -> np.ndarray:
        """Give values that suit the role of a parameter. They may break its bounds."""
        shape = parameter.shape
        use = self._uses[parameter.name]
        sample = self._samples[parameter.name]
        rows = sample.rows
        if use.role is Role.WIDTH:
            variances = sample.variance * self._unevenness(shape, rng)
            return variances ** (1 / use.power)
        if use.role is Role.SKEW:
            return self._skew(parameter, mirrored=False)
        all_data = self._group.arrays.get(use.term.node.name, 0.0)
        if use.role is Role.LOWER_BOUND:
            return np.full(shape, np.nanmin(all_data) - rows.std() - 1e-6)
        if use.role is Role.UPPER_BOUND:
            return np.full(shape, np.nanmax(all_data) + rows.std() + 1e-6)
        if self._group.latent:
            centres = _centres_far_apart(sample, shape, rng)
        else:
            centres = np.broadcast_to(sample.mean, shape)
        if use.role is Role.INVERSE_CENTRE:
            return 1 / np.maximum(centres, 1e-300)
        return centres

    def _unevenness(self, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        """Give factors for some variances. Hidden components with no centres of their own must differ in width."""
        return np.exp(rng.uniform(-1, 1, shape)) if self._are_widths_uneven else np.ones(shape)


def _perturbed(parameter: Parameter, random: np.ndarray, share: float) -> np.ndarray:
    """Mix a parameter's present value with a random one. The zeros of a table stay zeros."""
    assert parameter.value is not None
    if parameter.kind == "simplex":
        random = random * (parameter.value > 0)
        random = random / random.sum(axis=-1, keepdims=True)
    return (1 - share) * parameter.value + share * random


def _centres_far_apart(sample: _Sample, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Choose a row for each component, and draw it a little towards the mean.

    The components run along those axes of `shape` that the data lacks.
    """
    rows = sample.rows
    component_axes = [axis for axis, size in enumerate(shape) if rows.shape[axis + 1] != size]
    components = [shape[axis] for axis in component_axes]
    features = [size for axis, size in enumerate(shape) if axis not in component_axes]
    count = math.prod(components)
    chosen = rows[_k_means_plus_plus(sample.points, count, rng)]
    one_for_each = (count,) + (1,) * len(shape)
    pulls = rng.uniform(0.05, 0.15, one_for_each)
    centres = chosen + pulls * (sample.mean - chosen)
    centres = centres.reshape(components + features)
    feature_axes = [axis for axis in range(len(shape)) if axis not in component_axes]
    return centres.transpose(np.argsort(component_axes + feature_axes) if shape else ())


def _k_means_plus_plus(points: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """Choose points, each in proportion to its squared distance from those before (Arthur and Vassilvitskii 2007)."""
    _, size = points.shape
    squared_distances = np.full(size, np.inf)
    chosen = [int(rng.integers(size))]
    while len(chosen) < count:
        from_last = np.square(points - points[:, chosen[-1], None]).sum(axis=0)
        squared_distances = np.minimum(squared_distances, from_last)
        running_totals = squared_distances.cumsum()
        if 0 < running_totals[-1] < np.inf:
            chosen.append(int(running_totals.searchsorted(rng.random() * running_totals[-1], side="right")))
        else:
            chosen.append(int(rng.integers(size)))
    return chosen


def _within_bounds(parameter: Parameter, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw afresh the values that are missing or break the bounds: mid-way, about 1 from the one bound, or small."""
    low, high = parameter.low, parameter.high
    is_ordered = parameter.kind == "ordered"
    noise = rng.uniform(-0.5, 0.5, parameter.shape)
    is_within = (values > low) & (values < high)
    if is_within.all() and not is_ordered:
        return np.array(values)
    with np.errstate(invalid="ignore"):
        fresh = noise * (4 if is_ordered else 0.5)
        fresh = np.where(np.isfinite(high), high - np.exp(noise), fresh)
        fresh = np.where(np.isfinite(low), low + np.exp(noise), fresh)
        width = high - low
        fresh = np.where(np.isfinite(width), low + width * (0.5 + 0.6 * noise), fresh)
    values = np.where(is_within, values, fresh)
    if is_ordered:
        untied = values + 1e-9 * noise * np.abs(values)
        return np.sort(untied, axis=-1)
    return values


class LeastSquaresStarts:
    """Starts for the coefficients of linear centres, whatever the noise about those is.

    Small random coefficients are far from data with a large offset, and there a heavy tail has next to no gradient.
    """

    def __init__(self, group: Group, guessed: Collection[str]) -> None:
        """Find the terms whose centres are linear in the `guessed` parameters, which have no other start."""
        self._group = group
        self._centres: list[tuple[Term, LinearPredictor]] = []
        if not group.explicit:
            return
        remaining = {name for name in guessed if group.parameters[name].is_unbounded}
        available = {*group.arrays, *group.parameters, *group.hidden}
        for term in group.terms:
            if not isinstance(term.law, ir.Dist) or term.law.family.name not in _CENTRED:
                continue
            centre = term.law.args[_CENTRED[term.law.family.name]]
            if centre.names.isdisjoint(remaining) or not available >= centre.names | term.guard.names:
                continue
            form = linear_form(centre, remaining)
            if form is not None:
                self._centres.append((term, LinearPredictor(term.node.plates, form)))
                remaining -= centre.names

    def draw(self, values: Values, rng: np.random.Generator, varied: bool) -> Values:
        """Fit those parameters, with the others at their values and each hidden label drawn at random.

        A `varied` fit weighs the rows so unevenly that a few decide it, which makes each start different.
        """
        if not self._centres:
            return {}
        fitted: Values = {}
        arrays = ChainMap(fitted, values, random_labels(self._group, rng), self._group.arrays)
        for term, centre in self._centres:
            design = Design(centre, self._group.parameters, arrays)
            outcome = term.cell
            if term.law.family.name == "LogNormal":
                outcome = ir.apply("log", outcome)
            targets = design.evaluate(outcome - centre.offset)
            applies = design.evaluate(term.guard) == 1
            counted = applies & np.isfinite(targets)
            work = counted.size * design.columns**2
            if work > _MOST_WORK or not design.fill(counted.any(axis=1)):
                continue
            weights = counted.astype(float)
            if varied:
                weights *= rng.exponential(size=counted.shape) ** 6
            coefficients = np.zeros(design.reads.shape)
            for n, read in enumerate(design.reads.T):
                coefficients[read, n] = _least_squares(design.inputs[:, read], targets[:, n], weights[:, n])
            fitted |= design.values(coefficients)
        return fitted


def _least_squares(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    basis = whitening(inputs, weights, np.zeros(inputs.shape[1])).curved
    orthonormal = inputs @ basis
    weighted = np.where(weights > 0, targets, 0) * weights
    first = weighted @ orthonormal
    # What is left after one pass is small, so a second pass recovers the digits that a large offset took.
    residuals = weighted - weights * (inputs @ (basis @ first))
    return basis @ (first + residuals @ orthonormal)


def random_labels(group: Group, rng: np.random.Generator) -> Values:
    """Give each hidden finite variable a value in every cell: the observed one, or else any of its labels."""
    labels = {}
    for name in group.hidden:
        node = group.members[name]
        if node.domain is not None:
            drawn = node.domain.value_at(rng.integers(node.domain.size, size=node.shape))
            seen = group.whole.evidence.values.get(name, np.nan)
            labels[name] = np.where(np.isnan(seen), drawn, seen)
    return labels
