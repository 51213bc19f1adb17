"""A group's likelihood with a block of normal unknowns integrated out, and no compiling."""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.latent_gaussian.differences import completed
from ppl.infer.latent_gaussian.integral import Integral, laplace_integral
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.latent_gaussian.quadrature import Quadrature
from ppl.learning.parameters.coordinates import Coordinates
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import Likelihood
from ppl.learning.parameters.records import Values


class BlockLikelihood(Likelihood):
    """A likelihood whose gradient is NaN where it has no formula. Its objective takes differences there."""

    def objective(self, coordinates: Coordinates, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = super().objective(coordinates, point)
        if not math.isfinite(value):
            return -math.inf, gradient
        return value, completed(lambda nearby: self.height(coordinates, nearby), point, gradient)

    def height(self, coordinates: Coordinates, point: np.ndarray) -> float:
        """Give the objective without its gradient."""
        values, _ = coordinates(point)
        height = self.value(values)
        for name, parameter in self.group.parameters.items():
            if parameter.l2 or parameter.pseudocount:
                height += parameter.smooth_penalty(values[name])
        return height


class LaplaceLikelihood(BlockLikelihood):
    """The Laplace integral. Each search has its own, since Newton's method starts from the last mode that it found."""

    def __init__(self, group: Group, model: LatentGaussian) -> None:
        self.group = group
        self.model = model
        self._latest: Integral | None = None

    def integral(self, values: Values) -> Integral | None:
        integral = laplace_integral(self.model, values, self._latest)
        if integral is None or not math.isfinite(integral.log_value):
            return None
        self._latest = integral
        return integral

    def value(self, values: Values) -> float:
        integral = self.integral(values)
        return -math.inf if integral is None else integral.log_value

    def __call__(self, values: Values) -> tuple[float, Values]:
        integral = self.integral(values)
        if integral is None:
            return -math.inf, {name: np.full(np.shape(value), np.nan) for name, value in values.items()}
        return integral.log_value, integral.gradient()


class QuadratureLikelihood(BlockLikelihood):
    """It is accurate near the values for which its nodes were laid."""

    def __init__(self, group: Group, quadrature: Quadrature) -> None:
        self.group = group
        self._quadrature = quadrature

    def value(self, values: Values) -> float:
        return self._quadrature.log_value(self._quadrature.model.at(values))

    def __call__(self, values: Values) -> tuple[float, Values]:
        return self._quadrature(values)
