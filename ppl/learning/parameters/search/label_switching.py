"""Swap two labels of a hidden variable, and find the parameters that then describe the same model.

Mostly it is enough to exchange two cells along each axis that the variable subscripts, as in `mean[z[i]]`. Otherwise,
as in `if sick[i] then se else 1 - sp`, the parameters are solved for: every distribution must have the arguments
with the labels swapped that it had before. That is checked on a sample of each line's cells.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.infer.relabelling.order import Moments, finite, mean_and_variance, transposition
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import restricted
from ppl.ir.order import linked
from ppl.ir.traversal import walk
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import flatten, unflatten
from ppl.learning.parameters.records import Values
from ppl.learning.parameters.search.starts import random_labels
from ppl.learning.parameters.terms import Term, direct
from ppl.native.generate import compute

_MOST_CELLS = 4000  # of a line's sample
_MOST_NUMBERS = 200_000  # in the arguments of those cells
_MOST_SOLVED = 300  # parameters
_MOST_LABELS_SOLVED = 4
_MATCHED = 1e-8  # the share of an argument's size by which it may differ
_NOMINAL_FAMILIES = {"Bernoulli", "Categorical", "DiscreteUniform"}

#: A line's arguments in each cell of its sample, by family and place. Place 0 is 1 in the cells that have the family.
Arguments = dict[tuple[str, int], np.ndarray]
#: The name of a parameter, and one of its axes.
Axis = tuple[str, int]


class _Requirement(NamedTuple):
    """With the swapped labels that `arrays` has, a variable's line must have the `wanted` arguments."""

    variable: str
    arrays: Values
    wanted: Arguments


class _Trial(NamedTuple):
    """The random configuration in which swaps are checked."""

    #: Arbitrary values for all that is hidden.
    hidden: Values
    #: For each of the labelling's names, a position among the labels in each cell.
    positions: Values
    #: Each of those moved on by one, so that every cell is seen with two labels.
    next_positions: Values
    #: For each variable, the sample of its cells.
    samples: dict[str, tuple[np.ndarray, ...]]


def labellings(group: Group) -> list[Labelling]:
    """Find the finite variables that are never observed, with children before their parents."""
    never_observed = [name for name in group.hidden if name not in group.whole.evidence.values]
    names = [name for name in never_observed if _is_nominal(group, name)]
    axes = {name: set(_label_axes(group, name)) for name in names}
    sharing = [(a, b) for a, b in itertools.product(names, names) if a < b and axes[a] & axes[b]]
    parents_first = []
    for part in linked(names, sharing):
        shared_axes = {axis for name in part for axis in axes[name]}
        parents_first.append(Labelling(group, list(part), shared_axes))
    return parents_first[::-1]


def _is_nominal(group: Group, name: str) -> bool:
    """Tell whether a variable's distribution treats its values as mere names."""
    node = group.members[name]
    if node.domain is None or node.field or node.event_rank:
        return False
    branches = [term.law for term in group.terms if term.node is node]
    families = {branch.family.name for branch in branches if isinstance(branch, ir.Dist)}
    return bool(families) and families <= _NOMINAL_FAMILIES


def _domain(group: Group, name: str) -> Domain:
    domain = group.members[name].domain
    assert domain is not None
    return domain


def _label_axes(group: Group, name: str) -> Iterator[Axis]:
    """Find the parameters' axes that run over a variable's labels: as it subscripts them, or as its own outcomes."""
    size = _domain(group, name).size
    for term in group.terms:
        parts = list(walk(term.law))
        outcomes = []
        if term.node is group.members[name]:
            outcomes = [part.binds[0] for part in parts if isinstance(part, ir.Array)]
        reads = [part for part in parts if isinstance(part, ir.Read) and part.name in group.parameters]
        for read in reads:
            shape = group.parameters[read.name].shape
            for axis, subscript in enumerate(read.args):
                is_label = name in subscript.names or any(subscript is index for index in outcomes)
                if is_label and shape[axis] == size:
                    yield read.name, axis


def _outcome_index(term: Term, parameters: Collection[str]) -> ir.Index | None:
    """If a term draws from a vector of probabilities that is just a parameter's, give the index along that."""
    if not isinstance(term.law, ir.Dist) or term.law.family.name != "Categorical" or term.law.truncated:
        return None
    if term.law.outcomes not in (None, term.node.domain):
        return None
    probabilities = term.law.args[0]
    return probabilities.binds[0] if direct(probabilities, parameters) else None


class Labelling:
    """The labels of a hidden variable, or of several that subscript the same parameters."""

    def __init__(self, group: Group, names: list[str], axes: set[Axis]) -> None:
        self.names = names
        self.domain = _domain(group, names[0])
        self._group = group
        self._axes = axes
        self._terms: dict[str, list[Term]] = defaultdict(list)
        for term in group.terms:
            self._terms[term.node.name].append(term)

    @cached_property
    def _trial(self) -> _Trial:
        group = self._group
        rng = np.random.default_rng(0)
        hidden = {name: rng.normal(size=group.members[name].shape) for name in group.hidden}
        hidden |= random_labels(group, rng)
        positions = {name: rng.integers(self.domain.size, size=group.members[name].shape) for name in self.names}
        samples = {name: _sample_cells(terms, rng) for name, terms in self._terms.items()}
        next_positions = {name: (cells + 1) % self.domain.size for name, cells in positions.items()}
        return _Trial(hidden, positions, next_positions, samples)

    @cached_property
    def only_subscripts(self) -> bool:
        """Whether the labels do nothing but pick cells along their axes, and nothing else picks those.

        Any exchange along those axes then describes the same model, and there is nothing to check.
        """
        group = self._group
        if group.computed or group.events or not group.explicit or self.domain.origin != 0:
            return False
        for term in group.terms:
            outcomes = None
            if term.node.name in self.names:
                outcomes = _outcome_index(term, group.parameters)
                if outcomes is None or term.node.domain != self.domain:
                    return False
            if not self._only_subscripts_in(term.guard, None) or not self._only_subscripts_in(term.law, outcomes):
                return False
        return True

    def _only_subscripts_in(self, expr: ir.Expr, outcomes: ir.Index | None) -> bool:
        def is_label(part: ir.Expr) -> bool:
            return part is outcomes or (isinstance(part, ir.Read) and part.name in self.names)

        for part in walk(expr):
            name = part.name if isinstance(part, ir.Read) else ""
            if any(is_label(arg) != ((name, axis) in self._axes) for axis, arg in enumerate(part.args)):
                return False
        return not is_label(expr)

    def matched(self, values: Values, model: Values) -> Values:
        """Put the labels of some values in the order of those that they are nearest to in `model`, if that is clear."""
        distances = np.zeros((self.domain.size, self.domain.size))
        for name, axis in self._single_axes:
            rows, model_rows = (self._by_label(each[name], axis) for each in (values, model))
            distances += np.square(model_rows[:, None] - rows).sum(axis=2) / (np.square(model_rows).max() or 1)
        order = distances.argmin(axis=1)
        if len(set(order.tolist())) < len(order):
            return values
        return self._reordered(values, order)

    @cached_property
    def _single_axes(self) -> list[Axis]:
        """The axes of the parameters that have just one over the labels."""
        axes_of = Counter(name for name, _ in self._axes)
        return sorted((name, axis) for name, axis in self._axes if axes_of[name] == 1)

    def _by_label(self, value: np.ndarray, axis: int) -> np.ndarray:
        return value.swapaxes(0, axis).reshape(self.domain.size, -1)

    def are_all_unlike(self, values: Values) -> bool:
        """Tell whether every two labels differ in some parameter that has just one axis over them."""
        if not self._single_axes:
            return False
        signatures = np.hstack([self._by_label(values[name], axis) for name, axis in self._single_axes])
        return len(np.unique(signatures, axis=0)) == self.domain.size

    def exchanged(self, arrays: Values, a: int, b: int) -> Values:
        """Exchange two cells along the labels' axes, in parameters or in masks over their first axes."""
        return self._reordered(arrays, transposition(self.domain.size, a, b))

    def _reordered(self, arrays: Values, order: np.ndarray) -> Values:
        arrays = dict(arrays)
        for name, axis in self._axes:
            if name in arrays and axis < arrays[name].ndim:
                arrays[name] = arrays[name].take(order, axis)
        return arrays

    def swapped(self, values: Values, a: int, b: int) -> Values | None:
        """Give the values that describe the same model with two labels swapped, if there are such."""
        exchanged = self.exchanged(values, a, b)
        if self.only_subscripts:
            return exchanged
        requirements = self._requirements(values, transposition(self.domain.size, a, b))
        unmet = [each for each in requirements if not _is_negligible(self._mismatch(each, exchanged))]
        if not unmet:
            return exchanged

        read = self._read_by({requirement.variable for requirement in unmet})
        parameters = self._group.parameters
        unknowns = [name for name in parameters if name in read and parameters[name].kind == "real"]
        count = sum(values[name].size for name in unknowns)
        if self.domain.size > _MOST_LABELS_SOLVED or not 0 < count <= _MOST_SOLVED:
            return None

        def residuals(trial: Values) -> np.ndarray:
            return np.concatenate([self._mismatch(requirement, trial) for requirement in requirements])

        solved = self._solve(residuals, exchanged, unknowns)
        return solved if _is_negligible(residuals(solved)) else None

    def moments(self, values: Values, position: int) -> list[Moments]:
        """Give the mean and variance of each other variable, averaged over its cells, if all cells have one label.

        The observed variables come first.
        """
        positions = {name: np.full_like(cells, position) for name, cells in self._trial.positions.items()}
        arrays = self._arrays(values, positions) | values
        others = [name for name in self._terms if name not in self.names]
        others.sort(key=lambda name: name not in self._group.whole.evidence.values)
        return [self._average_moments(name, arrays) for name in others]

    def read_by_others(self) -> set[str]:
        """Name what the other variables' lines read."""
        return self._read_by(self._terms.keys() - self.names)

    def _read_by(self, variables: set[str]) -> set[str]:
        names: set[str] = set()
        for variable in variables:
            for term in self._terms[variable]:
                names |= term.law.names
        return names

    def _requirements(self, values: Values, order: np.ndarray) -> list[_Requirement]:
        requirements = []
        for positions in (self._trial.positions, self._trial.next_positions):
            before = self._arrays(values, positions) | values
            after = self._arrays(values, {name: order[cells] for name, cells in positions.items()})
            for variable in self._terms:
                wanted = self._arguments(variable, before)
                if variable in self.names:
                    _reorder_outcomes(wanted, order)
                requirements.append(_Requirement(variable, after, wanted))
        return requirements

    def _mismatch(self, requirement: _Requirement, values: Values) -> np.ndarray:
        """Give how far each argument is from the wanted one, as a share of its size."""
        arguments = self._arguments(requirement.variable, requirement.arrays | values)
        differences = []
        for key, wanted in requirement.wanted.items():
            size = np.abs(wanted).max(initial=0) or 1
            differences.append(np.ravel(arguments[key] - wanted) / size)
        return np.concatenate(differences)

    def _solve(self, residuals: Callable[[Values], np.ndarray], start: Values, unknowns: list[str]) -> Values:
        """Find by least squares the values of some parameters at which the residuals vanish."""
        from scipy import optimize  # few fits come here, and it is slow to load

        first = {name: start[name] for name in unknowns}

        def residuals_at(point: np.ndarray) -> np.ndarray:
            return residuals(start | unflatten(point, first))

        with np.errstate(all="ignore"):
            result = optimize.least_squares(
                residuals_at, flatten(first), x_scale="jac", xtol=1e-14, gtol=1e-14, max_nfev=30
            )
        solved = dict(start)
        for name, value in unflatten(result.x, first).items():
            parameter = self._group.parameters[name]
            solved[name] = np.asarray(np.clip(value, parameter.low, parameter.high))
        return solved

    def _arrays(self, values: Values, positions: Values) -> Values:
        """Give the data, with these labels, arbitrary values of whatever else is hidden, and all that follows."""
        group = self._group
        labels = {name: _domain(group, name).value_at(cells) for name, cells in positions.items()}
        arrays = group.arrays | self._trial.hidden | labels | values
        if group.opaque:
            graph = group.problem.graph
            for step in graph.steps:
                opaque_step = restricted(step, group.opaque.__contains__)
                if opaque_step is not None:
                    compute(opaque_step, graph.nodes, arrays, lenient=True)
        return arrays

    def _sample_scope(self, variable: str, arrays: Values) -> Scope:
        plates = self._group.members[variable].plates
        sample = self._trial.samples[variable]
        return Scope(arrays, dict(zip(plates, sample, strict=False)), sample[0].shape)

    def _arguments(self, variable: str, arrays: Values) -> Arguments:
        """Evaluate a line's arguments. They are zero in the cells that have another family."""
        scope = self._sample_scope(variable, arrays)
        arguments: Arguments = {}
        for term in self._terms[variable]:
            applies = scope.full(term.guard) == 1
            if isinstance(term.law, ir.Dist):
                family = term.law.family.name
                exprs = term.law.args
            else:  # a sure value counts as the one argument of a family with no name
                family = ""
                exprs = (term.law,)
            for place, expr in enumerate([ir.ONE, *exprs]):
                value = scope.stack(expr) if isinstance(expr, ir.Array) else scope.full(expr)
                mask = applies.reshape((-1,) + (1,) * (value.ndim - 1))
                value = np.where(mask, finite(value), 0)
                arguments[family, place] = arguments.get((family, place), 0) + value
        return arguments

    def _average_moments(self, variable: str, arrays: Values) -> Moments:
        scope = self._sample_scope(variable, arrays)
        sums = np.zeros(2)
        count = 0
        for term in self._terms[variable]:
            applies = scope.full(term.guard) == 1
            for n, moment in enumerate(mean_and_variance(term.law)):
                sums[n] += finite(scope.full(moment))[applies].sum()
            count += applies.sum()
        mean, variance = sums / max(count, 1)
        return Moments(mean, variance)


def _reorder_outcomes(arguments: Arguments, order: np.ndarray) -> None:
    """In the hidden variable's own line, the probabilities of the swapped labels change places."""
    if ("Bernoulli", 1) in arguments:
        arguments["Bernoulli", 1] = arguments["Bernoulli", 0] - arguments["Bernoulli", 1]
    probabilities = arguments.get(("Categorical", 1))
    if probabilities is not None and probabilities.shape[-1] == len(order):
        arguments["Categorical", 1] = probabilities[:, order]


def _sample_cells(terms: Sequence[Term], rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Choose some cells of a line. The first is always among them, since a sequence often starts in its own way."""
    shape = [index.size for index in terms[0].node.plates] or [1]
    widest = 1
    for term in terms:
        for expr in (term.law, *term.law.args):
            widest = max(widest, math.prod(index.size for index in expr.binds))
    most = max(2, min(_MOST_CELLS, _MOST_NUMBERS // widest))
    size = math.prod(shape)
    if size <= most:
        return np.unravel_index(np.arange(size), shape)
    return np.unravel_index(np.append(0, rng.integers(size, size=most)), shape)


def _is_negligible(residuals: np.ndarray) -> bool:
    return bool(np.abs(residuals).max(initial=0) < _MATCHED)
