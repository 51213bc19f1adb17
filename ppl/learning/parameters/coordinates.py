"""Parameters as a function of one vector of unconstrained numbers, with the chain rule back through it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ppl.distributions.bijectors import INSIDE, Bijector, Covariance, FisherCorrelation, Interval, Ordered, Simplex
from ppl.learning.parameters.frames import FramedCovariance
from ppl.learning.parameters.records import Parameter, Values


class Coordinates:
    """The unconstrained numbers of some parameters, end to end. They are made for a start, which they can express."""

    def __init__(self, parameters: Mapping[str, Parameter], start: Values) -> None:
        self._bijectors = {name: _bijector(parameter, start[name]) for name, parameter in parameters.items()}
        self.start = np.concatenate([bijector.start.ravel() for bijector in self._bijectors.values()])
        #: Where the numbers of each parameter lie.
        self.parts: dict[str, slice] = {}
        end = 0
        for name, bijector in self._bijectors.items():
            self.parts[name] = slice(end, end + bijector.start.size)
            end += bijector.start.size
        #: Which numbers are a parameter's own elements, with no edge to come up against.
        self.plain = np.zeros(end, bool)
        for name, parameter in parameters.items():
            plain = self.plain[self.parts[name]]
            if parameter.spans(-np.inf, np.inf):
                plain[:] = True
            elif parameter.kind == "ordered" and np.isinf(parameter.low).all() and np.isinf(parameter.high).all():
                plain[:: parameter.shape[-1]] = True  # each vector's first element; the rest are steps

    def spread(self, numbers: Mapping[str, float]) -> np.ndarray:
        """Repeat one number for each parameter along all of its coordinates."""
        repeated = np.empty(len(self.start))
        for name, part in self.parts.items():
            repeated[part] = numbers[name]
        return repeated

    def __call__(self, point: np.ndarray) -> tuple[Values, Callable[[Values], np.ndarray]]:
        """Give the parameters at a point, and the function that turns a gradient by them into one by the point."""
        values = {}
        pull_backs = {}
        with np.errstate(all="ignore"):
            for name, bijector in self._bijectors.items():
                numbers = point[self.parts[name]].reshape(bijector.start.shape)
                constrained = bijector.constrain(numbers)
                values[name] = np.asarray(constrained.value)
                pull_backs[name] = constrained.pull_back

        def pull_back(gradients: Values) -> np.ndarray:
            with np.errstate(all="ignore"):
                return np.concatenate([pull_backs[name](gradients[name]) for name in pull_backs], axis=None)

        return values, pull_back


def _bijector(parameter: Parameter, start: np.ndarray) -> Bijector:
    """Make the bijector of a parameter's type, narrowed so that any variance that it sets keeps above its floor."""
    if parameter.kind == "simplex":
        least = INSIDE if parameter.pseudocount else 0.0  # its penalty is infinite at a zero
        return Simplex(np.maximum(start, least))
    if parameter.kind == "correlation":
        return FisherCorrelation(start)
    if parameter.frame is not None:
        return FramedCovariance(start, parameter.frame)
    if parameter.kind == "covariance":
        return Covariance(start, parameter.spread.floor if parameter.spread else 0.0)
    if parameter.kind == "ordered":
        return Ordered(start, *bounds(parameter))
    return Interval(start, *bounds(parameter))


def bounds(parameter: Parameter) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Give the interval of each element: that of its type, within any floor under the variance that it sets."""
    low = parameter.low
    high = parameter.high
    if parameter.spread is not None:
        edge = parameter.spread.floor ** (1 / parameter.spread.power)
        if parameter.spread.power > 0:
            low = np.maximum(low, edge)
        else:  # a floor under a variance is a ceiling over a precision
            high = np.minimum(high, edge)
    return low, high
