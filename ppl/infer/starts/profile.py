"""A density as a function of its scales s alone, with the other numbers x at their conditional mode.

For a mode that is the profile, max over x of log p(s, x). For sampling, x is integrated out by Laplace's method:

    log p(s) ≈ max over x of log p(s, x) - log det(-Hessian in x) / 2.

So a funnel's neck counts by its mass and not by its height. Given the scales the density is log-concave, and Newton's
method finds the maximum. For a normal model it takes one step, and the integral is exact.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.native.batches import replayed
from ppl.native.gradient import Evaluator
from ppl.optimise.objective import is_finite

_MOST_NEWTON_STEPS = 30
_MOST_HALVINGS = 30
_SETTLED = 1e-3  # Newton's decrement, which is twice what one more step would gain
_PROBE_STEP = 1e-3  # of a width
_LEAST_PROBE_STEP = 1e-10  # of the number itself
#: In units of the widths. A lesser curvature is lost in the rounding of the differences.
_LEAST_CURVATURE = 1e-8


class Point(NamedTuple):
    """Some scales, with the other numbers at their mode given those."""

    position: np.ndarray
    #: It is -inf where no such mode was found.
    height: float
    #: For each number that is no scale, its standard deviation given all the others.
    widths: np.ndarray = np.ones(0)


class Profile:
    """The function, with a count of the gradients that it may still take."""

    def __init__(self, density: Evaluator, free: np.ndarray, integrates: bool, gradients: int) -> None:
        """`free` lists the coordinates that are no scales."""
        self._density = density
        self._free = free
        self._integrates = integrates
        self._gradients_left = gradients

    def at(self, position: np.ndarray, widths: np.ndarray) -> Point:
        """Keep the scales of a position, and climb in the rest. `widths` are those of a point nearby."""
        nowhere = Point(position, -math.inf, widths)
        height, gradient = self._density(position)
        if not is_finite(height, gradient):
            return nowhere
        if not self._free.size:
            return Point(position, height, widths)

        for _ in range(_MOST_NEWTON_STEPS):
            curvature = self._curvature(position, gradient, widths)
            if curvature is None:
                break
            widths, eigenvalues, directions = curvature
            basis = widths[:, None] * directions / np.sqrt(eigenvalues)
            distances = gradient[self._free] @ basis
            if distances @ distances > _SETTLED:
                stepped = self._line_search(position, height, basis @ distances)
                if stepped is None:
                    break
                position, height, gradient = stepped
                distances = gradient[self._free] @ basis
            if distances @ distances <= _SETTLED:
                log_volume = np.log(widths).sum() - np.log(eigenvalues).sum() / 2 if self._integrates else 0.0
                return Point(position, float(height + distances @ distances / 2 + log_volume), widths)
        return nowhere

    def _curvature(
        self, position: np.ndarray, gradient: np.ndarray, widths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Give new widths, and the eigenvalues and eigenvectors of minus the Hessian in units of those."""
        free = self._free
        self._gradients_left -= len(free)
        if self._gradients_left < 0:
            return None
        steps = np.maximum(_PROBE_STEP * widths, _LEAST_PROBE_STEP * np.abs(position[free]))
        steps = (position[free] + steps) - position[free]  # as floats will take them
        probes = np.tile(position, (len(free), 1))
        probes[np.arange(len(free)), free] += steps
        gradients = replayed(self._density, probes, self._density.result)
        hessian = (gradient[free] - gradients[:, free]) / steps[:, None]

        widths = np.abs(hessian.diagonal()) ** -0.5
        scaled = widths[:, None] * (hessian + hessian.T) / 2 * widths
        if not np.isfinite(scaled).all():
            return None
        eigenvalues, directions = np.linalg.eigh(scaled)
        eigenvalues = np.abs(eigenvalues)
        return (widths, eigenvalues, directions) if eigenvalues.min() > _LEAST_CURVATURE else None

    def _line_search(
        self, position: np.ndarray, height: float, step: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray] | None:
        """Halve a step until it gains, and give where it ends, with the height and the gradient there."""
        for _ in range(_MOST_HALVINGS):
            moved = position.copy()
            moved[self._free] += step
            new_height, gradient = self._density(moved)
            if is_finite(new_height, gradient) and new_height > height:
                return moved, new_height, gradient
            step = step / 2
        return None
