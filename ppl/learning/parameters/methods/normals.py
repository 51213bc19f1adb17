"""The closed forms of the means and the widths of normal distributions, from weighted moments.

A *width* is a standard deviation, a variance, a precision or a covariance. The moments are those of the residuals
r = x - mean from the present means, so that nothing cancels once those are near:

    weight = sum of w        sums = sum of w r        products = sum of w r r'

A term has one *bin* of them for each pair of a mean's cell and a width's cell. A parameter that several bins share
pools them. Arrays here are stacks of matrices, by bin or by the parameter's cell, and a scalar is a 1 by 1 matrix.
The stacks of several starts of EM lie end to end.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.distributions.sufficient_statistics import Residual
from ppl.infer.elimination.statistics import SufficientStatistic, Totals
from ppl.ir import expr as ir
from ppl.ir.inlining import signature
from ppl.learning.parameters.floors import floored, variances_of
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.records import Parameter, Values
from ppl.learning.parameters.terms import Term, as_spread, direct

_MOST_NUMBERS = 1 << 26  # in one term's moments
_NO_WEIGHT = 1e-250  # a cell with no more weight than this has no data


class _Role(NamedTuple):
    """What a parameter is to the terms that read it. It must be the same to all of them."""

    #: How many of its last axes make one mean or one width.
    rank: int
    #: For a width, the power that makes it a variance. A mean has 0.
    power: int = 0


class _Cells(NamedTuple):
    """A term's mean or width: the parameter, and which of its cells each bin has."""

    parameter: Parameter
    #: It is None if each bin has the cell of its own number.
    of_bin: np.ndarray | None
    #: How many means or widths the parameter holds.
    size: int

    def by_bin(self, by_cell: np.ndarray) -> np.ndarray:
        """Turn the parameter's stack by cell into a stack by bin."""
        if self.of_bin is None:
            return by_cell
        matrix = by_cell.shape[1:]
        return by_cell.reshape(-1, self.size, *matrix)[:, self.of_bin].reshape(-1, *matrix)

    def pool(self, pooled: Values, by_bin: np.ndarray) -> None:
        """Add a stack by bin to the parameter's stack by cell."""
        by_cell = by_bin
        if self.of_bin is not None:
            matrix = by_bin.shape[1:]
            by_start = by_bin.reshape(-1, len(self.of_bin), *matrix)
            by_cell = np.zeros((len(by_start), self.size, *matrix))
            np.add.at(by_cell.swapaxes(0, 1), self.of_bin, by_start.swapaxes(0, 1))
            by_cell = by_cell.reshape(-1, *matrix)
        name = self.parameter.name
        pooled[name] = pooled[name] + by_cell if name in pooled else by_cell


class _Moments(NamedTuple):
    weight: np.ndarray
    sums: np.ndarray
    products: np.ndarray


class NormalTerm(NamedTuple):
    """A term that reads a mean or a width."""

    term: Term
    observed: Residual
    key: Hashable
    #: Each is None if it is known.
    mean: _Cells | None
    width: _Cells | None
    #: The number of elements in one observation.
    length: int

    def moments(self, totals: Totals) -> _Moments:
        """Split the totals, which are the weighted sums of (1, r)(1, r)'."""
        side = self.length + 1
        matrices = totals[self.key].reshape(-1, side, side)
        weight = matrices[:, :1, :1]
        sums = matrices[:, 1:, :1]
        products = matrices[:, 1:, 1:]
        return _Moments(weight, sums, products)

    @property
    def log_constant(self) -> ir.Expr:
        """The part of its log density that no parameter changes."""
        constant = self.observed.log_jacobian - self.length * LOG_ROOT_2PI
        if self.width is None:
            constant = constant - ir.apply("log", self.term.law.args[1])
        return self.term.where(constant)

    def means(self, values: Values) -> np.ndarray:
        """Give each bin's mean, as a column."""
        assert self.mean is not None
        return self.mean.by_bin(values[self.mean.parameter.name].reshape(-1, self.length, 1))

    def precisions(self, values: Values) -> np.ndarray:
        """Give each bin's precision. A known width is in the weights already."""
        if self.width is None:
            return np.ones((1, 1, 1))
        parameter = self.width.parameter
        variances = variances_of(parameter, values[parameter.name])
        return self.width.by_bin(1 / variances if self.length == 1 else np.linalg.inv(variances))


class _Bins:
    """The bins of one term. They have an axis for each distinct subscript of its mean and its width."""

    def __init__(self) -> None:
        self.subscripts: list[ir.Expr] = []
        self.shape: list[int] = []

    def axes_of(self, subscripts: tuple[ir.Expr, ...], shape: tuple[int, ...]) -> list[int]:
        """Find the axis of each subscript, adding those that are new."""
        axes = []
        for subscript, size in zip(subscripts, shape, strict=False):
            known = list(zip(map(signature, self.subscripts), self.shape, strict=True))
            key = (signature(subscript), size)
            if key in known:
                axes.append(known.index(key))
            else:
                axes.append(len(known))
                self.subscripts.append(subscript)
                self.shape.append(size)
        return axes

    def cells(self, parameter: Parameter, axes: list[int]) -> _Cells:
        count = math.prod(self.shape)
        if axes == list(range(len(self.shape))):
            return _Cells(parameter, None, count)
        if not axes:
            return _Cells(parameter, np.zeros(count, np.intp), 1)
        grid = np.indices(self.shape).reshape(len(self.shape), count)
        sizes = [self.shape[axis] for axis in axes]
        return _Cells(parameter, np.ravel_multi_index(tuple(grid[axes]), sizes), math.prod(sizes))


class Normals:
    """The means and widths of a group that have closed forms, and the moments that those need."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self.statistics: list[SufficientStatistic] = []
        self.parameters: dict[str, Parameter] = {}
        #: The terms whose log likelihood is taken from their moments. It pays only for vectors.
        self.summarised: list[Term] = []
        self.terms: list[NormalTerm] = []
        self._roles: dict[str, _Role] = {}

    def add(self, term: Term, observed: Residual) -> bool:
        """Take in a term with its residual, and tell whether it leaves its parameters closed forms."""
        parameters = self._group.parameters
        rank = term.node.event_rank
        centre, scale = term.law.args[:2]
        mean = direct(centre, parameters)
        width, power = as_spread(scale, parameters) or (None, 0)
        if mean is None and centre.names & parameters.keys():
            return False
        if width is None and (rank or scale.names & parameters.keys()):
            return False
        if mean is not None and not self._claim(mean.name, _Role(rank)):
            return False
        if width is not None and not self._claim(width.name, _Role(2 * rank, power)):
            return False

        bins = _Bins()
        mean_axes = self._axes(mean, bins)
        width_axes = self._axes(width, bins)
        residual = observed.as_vector()
        length = residual.domain.size
        if math.prod(bins.shape) * (length + 1) ** 2 > _MOST_NUMBERS:
            return False
        key = ("moments", len(self.terms))
        mean_cells = bins.cells(parameters[mean.name], mean_axes) if mean else None
        width_cells = bins.cells(parameters[width.name], width_axes) if width else None
        self.terms.append(NormalTerm(term, observed, key, mean_cells, width_cells, length))
        weight = term.where(1.0 if width else 1 / scale**2)
        self.statistics.append(
            SufficientStatistic(key, tuple(bins.shape), term.node.plates, tuple(bins.subscripts), weight, residual)
        )
        if rank:
            self.summarised.append(term)
        return True

    def _claim(self, name: str, role: _Role) -> bool:
        """Give a parameter a role, if its type allows that and it has no other."""
        parameter = self._group.parameters[name]
        if parameter.penalised or not _suits(parameter, role):
            return False
        self.parameters[name] = parameter
        return self._roles.setdefault(name, role) == role

    def _axes(self, read: ir.Read | None, bins: _Bins) -> list[int]:
        if read is None:
            return []
        plates = len(read.args) - self._roles[read.name].rank
        return bins.axes_of(read.args[:plates], self.parameters[read.name].shape)

    def maximise(self, totals: Totals, values: Values) -> Values:
        """Give the best means for the present widths, and then the best widths for those means."""
        steps = self._steps_of_means(totals, values)
        estimates = {name: values[name] + step.reshape(values[name].shape) for name, step in steps.items()}
        weights = self._weights(totals)
        for name, scatter in self._scatters(totals, steps).items():
            parameter = self.parameters[name]
            has_data = weights[name] > _NO_WEIGHT
            variances = variances_of(parameter, values[name]).astype(float)
            np.divide(scatter, weights[name], out=variances, where=has_data)
            estimates[name] = floored(parameter, variances).reshape(values[name].shape)
        return estimates

    def _information_and_gradient(self, totals: Totals, values: Values) -> tuple[Values, Values]:
        """Give for each mean the Fisher information, and the gradient of the log likelihood."""
        information: Values = {}
        gradient: Values = {}
        for term in self.terms:
            if term.mean is not None:
                moments = term.moments(totals)
                precisions = term.precisions(values)
                term.mean.pool(information, moments.weight * precisions)
                term.mean.pool(gradient, precisions @ moments.sums)
        return information, gradient

    def _steps_of_means(self, totals: Totals, values: Values) -> Values:
        """The log likelihood is quadratic in the means, so one step of Newton's method reaches its peak."""
        if self._has_one_bin_for_each_mean:  # the precisions cancel, and the step is the mean residual
            steps = {}
            for term in self.terms:
                if term.mean is not None:
                    weight, sums, _ = term.moments(totals)
                    steps[term.mean.parameter.name] = sums / np.where(weight > _NO_WEIGHT, weight, np.inf)
            return steps
        information, gradient = self._information_and_gradient(totals, values)
        steps = {}
        for name, matrices in information.items():
            has_data = matrices[:, 0, 0] > _NO_WEIGHT
            steps[name] = np.zeros(gradient[name].shape)
            steps[name][has_data] = np.linalg.solve(matrices[has_data], gradient[name][has_data])
        return steps

    @cached_property
    def _has_one_bin_for_each_mean(self) -> bool:
        means = [term.mean for term in self.terms if term.mean is not None]
        is_read_once = len({mean.parameter.name for mean in means}) == len(means)
        return is_read_once and all(mean.of_bin is None for mean in means)

    def _scatters(self, totals: Totals, steps: Values) -> Values:
        """Give for each width the sum of w (r - step)(r - step)', which is the scatter about the new means."""
        scatters: Values = {}
        for term in self.terms:
            if term.width is None:
                continue
            weight, sums, scatter = term.moments(totals)
            if term.mean is not None:
                step = term.mean.by_bin(steps[term.mean.parameter.name])
                cross = (sums - weight * step / 2) @ step.swapaxes(1, 2)
                # After a long step, rounding hides a small variance. It is taken to be no less until the next pass.
                rounding = 1e-14 * weight * np.square(step) * _identity(term.length)
                scatter = scatter - cross - cross.swapaxes(1, 2) + rounding
            term.width.pool(scatters, scatter)
        return scatters

    def _weights(self, totals: Totals) -> Values:
        """Give the weight of the data in each cell of the means, and then of the widths."""
        of_means: Values = {}
        of_widths: Values = {}
        for term in self.terms:
            weight = term.moments(totals).weight
            if term.mean is not None:
                term.mean.pool(of_means, weight)
            if term.width is not None:
                term.width.pool(of_widths, weight)
        return of_means | of_widths

    def unreached(self, totals: Totals) -> Values:
        """Mark the means and the widths that have no data."""
        masks = {}
        for name, weight in self._weights(totals).items():
            shape = self.parameters[name].shape
            plates = len(shape) - self._roles[name].rank
            masks[name] = (weight <= _NO_WEIGHT).reshape(shape[:plates])
        return masks

    def log_likelihood(self, totals: Totals, values: Values) -> float:
        """Give that of its terms, all of which must be `summarised`, from moments taken at these values."""
        total = 0.0
        for term in self.terms:
            moments = term.moments(totals)
            precisions = term.precisions(values)
            _, log_determinants = np.linalg.slogdet(precisions / (2 * math.pi))
            squared_distances = (precisions * moments.products).sum()
            total += (moments.weight.ravel() @ log_determinants - squared_distances) / 2
        return float(total)

    def standard_errors(self, totals: Totals, values: Values) -> Values:
        """Take them from the Fisher information, in which the means and the widths are orthogonal."""
        information, _ = self._information_and_gradient(totals, values)
        errors = {}
        for name, weight in self._weights(totals).items():
            if name in information:
                error = _errors_of_means(information[name])
            else:
                error = _errors_of_widths(self.parameters[name], values[name], weight) / abs(self._roles[name].power)
            errors[name] = error.reshape(values[name].shape)
        return errors


@lru_cache(maxsize=8)
def _identity(length: int) -> np.ndarray:
    return np.eye(length, dtype=bool)


def _suits(parameter: Parameter, role: _Role) -> bool:
    if not role.power:
        return parameter.is_unbounded
    if parameter.spread is None or parameter.spread.power != role.power:
        return False
    return parameter.kind == "covariance" if role.rank else parameter.is_positive


def _errors_of_means(information: np.ndarray) -> np.ndarray:
    has_data = information[:, 0, 0] > 0
    variances = np.full(information.shape[:2], np.nan)
    variances[has_data] = np.einsum("nii->ni", np.linalg.inv(information[has_data]))
    return np.sqrt(variances)


def _errors_of_widths(parameter: Parameter, value: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """An entry of a sample covariance has the variance (S[i, i] S[j, j] + S[i, j]²) / n.

    The same formula serves for any power of a variance, once the error is divided by that power.
    """
    matrices = value.reshape(variances_of(parameter, value).shape)
    diagonals = np.einsum("nii->ni", matrices)
    products = diagonals[:, :, None] * diagonals[:, None]
    return np.sqrt((products + matrices**2) / np.where(weight > 0, weight, np.nan))
