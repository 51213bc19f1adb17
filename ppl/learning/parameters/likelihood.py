"""A group's log likelihood as a differentiable function of its parameters, and the standard errors that it gives."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.density.target import marginal_target
from ppl.infer.problem import Problem
from ppl.ir.graph import Node
from ppl.learning.parameters.coordinates import Coordinates
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.records import Parameter, Values
from ppl.native.gradient import Evaluator
from ppl.optimise import hessian
from ppl.runtime.shipping import Rebuilt

LARGEST_HESSIAN = 2000  # parameters of one group, for standard errors
WIDEST_INSIDE = 30.0  # a logarithm or a logit whose peak is wider than this has come up against an edge
_EDGE_OF_SIMPLEX = 1e-7


class Likelihood(Rebuilt):
    """What gradient ascent maximises. A subclass says how it is computed."""

    group: Group
    #: The continuous variables whose missing cells it takes to be unread. It is NaN if they are read after all.
    not_integrated: tuple[Node, ...] = ()

    def __call__(self, values: Values) -> tuple[float, Values]:
        """Give the log likelihood, and its gradient by each parameter's own elements."""
        raise NotImplementedError

    def value(self, values: Values) -> float:
        log_likelihood, _ = self(values)
        return log_likelihood

    def gradient(self, values: Values) -> Values:
        _, gradient = self(values)
        return gradient

    def objective(self, coordinates: Coordinates, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the objective and its gradient at some unconstrained numbers. The optimiser itself sees to `l1`."""
        values, pull_back = coordinates(point)
        objective, gradient = self(values)
        with np.errstate(all="ignore"):
            for name, parameter in self.group.parameters.items():
                if parameter.l2 or parameter.pseudocount:
                    value = values[name]
                    objective += parameter.smooth_penalty(value)
                    gradient[name] = gradient[name] + _gradient_of_smooth_penalty(parameter, value)
        return objective, pull_back(gradient)

    def standard_errors(self, values: Values, parameters: Mapping[str, Parameter] | None = None) -> Values:
        """Give standard errors from the observed information, which is minus the Hessian at the peak.

        The information is measured in the unconstrained coordinates, and carried to the values by the delta method.
        A value on an edge has no error, and is held there. `parameters` stand in for the group's own, if their bounds
        are to be different.
        """
        coordinates = Coordinates(parameters or self.group.parameters, values)
        peak = coordinates.start
        longest = np.where(coordinates.plain, np.inf, WIDEST_INSIDE)
        probe = hessian.Probe(partial(self.objective, coordinates), peak)
        directions = probe.conjugate_directions(np.ones(len(peak)), longest, checked=True)
        is_inside = directions.widths < longest
        is_curved = directions.signs > 0

        steps = np.where(coordinates.plain, directions.widths + np.abs(peak), 1e-4)
        jacobian = _jacobian(coordinates, steps)
        changes = jacobian @ directions.basis  # by element and direction
        flat_errors = hessian.standard_errors(changes[:, is_curved], changes[:, is_inside & ~is_curved])
        has_one_coordinate = np.count_nonzero(jacobian, axis=1) == 1
        flat_errors[has_one_coordinate & jacobian[:, ~is_inside].any(axis=1)] = np.nan

        errors = unflatten(flat_errors, {name: values[name] for name in coordinates.parts})
        for name, parameter in self.group.parameters.items():
            if parameter.kind == "simplex":
                distance = np.minimum(values[name], 1 - values[name])
                errors[name] = np.where(distance > _EDGE_OF_SIMPLEX, errors[name], np.nan)
        return errors


def _gradient_of_smooth_penalty(parameter: Parameter, value: np.ndarray) -> np.ndarray:
    if not parameter.pseudocount:
        return -parameter.l2 * value
    if parameter.kind == "simplex":
        return parameter.pseudocount * (1 / value)
    return parameter.pseudocount * (1 / value - 1 / (1 - value))


def _jacobian(coordinates: Coordinates, steps: np.ndarray) -> np.ndarray:
    """Differentiate the values at the start by central differences. It is by element and coordinate."""
    point = coordinates.start

    def elements(point: np.ndarray) -> np.ndarray:
        values, _ = coordinates(point)
        return flatten(values)

    jacobian = np.empty((elements(point).size, len(point)))
    for n, move in enumerate(np.diag(steps)):
        jacobian[:, n] = (elements(point + move) - elements(point - move)) / (2 * steps[n])
    return jacobian


def flatten(values: Values) -> np.ndarray:
    return np.concatenate([np.ravel(value) for value in values.values()])


def unflatten(vector: np.ndarray, like: Values) -> Values:
    """Undo `flatten`, for arrays of the same names and shapes as `like`."""
    values = {}
    start = 0
    for name, value in like.items():
        values[name] = vector[start : start + value.size].reshape(value.shape)
        start += value.size
    return values


class NativeLikelihood(Likelihood):
    """A likelihood that is one native function, whose input vector holds each parameter at its `places`."""

    def __init__(self, group: Group, evaluator: Evaluator, places: Mapping[str, slice]) -> None:
        self.group = group
        self.evaluator = evaluator
        self.places = places
        self.size = len(evaluator.position)

    def __call__(self, values: Values) -> tuple[float, Values]:
        position = np.zeros(self.size)
        for name, place in self.places.items():
            position[place] = values[name].ravel()
        log_likelihood, by_position = self.evaluator(position)
        gradient = {name: by_position[place].reshape(values[name].shape) for name, place in self.places.items()}
        return log_likelihood, gradient


class CompiledLikelihood(NativeLikelihood):
    """The likelihood of any group, with whatever is hidden summed or integrated out by exact inference."""

    def __init__(self, group: Group, problem: Problem | None = None) -> None:
        """`problem` is another form of the group's own."""
        hidden = [node for name, node in group.members.items() if name in group.hidden]
        continuous = tuple(node for node in hidden if not node.discrete)
        try:
            target = marginal_target(problem or group.problem, list(group.parameters))
        except Unsupported as error:
            if continuous:
                raise not_integrable(continuous[0]) from error
            raise
        if target.block is None:
            self.not_integrated = continuous
        places = {name: target.function.parts[name + "`raw"] for name in group.parameters}
        super().__init__(group, Evaluator(target.function), places)


def errors_from_hessian(group: Group, values: Values, likelihood: Likelihood | None = None) -> Values:
    """Give the standard errors of a likelihood, which by default is the group's own, unless there are too many."""
    if group.freedom > LARGEST_HESSIAN:
        message = f"standard errors for {group.freedom:,} linked parameters are past the limit of {LARGEST_HESSIAN:,}"
        raise TooLarge(message, hint="fit fewer at a time, by naming them")
    return (likelihood or CompiledLikelihood(group)).standard_errors(values)


def not_integrable(node: Node) -> Unsupported:
    message = f"the likelihood needs `{node.name}` integrated out, which has no closed form here"
    return Unsupported(message, node.span, "give the parameters priors with `~` lines, and use `infer` or `map`")
