"""Integrate some coordinates out of any smooth log density, by Laplace's method with a dense Hessian.

With a for the outer coordinates, and b for the d inner ones,

    log p(a) ≈ max over b of log p(a, b) + d log(2π) / 2 - log det H / 2,

where -H is the Hessian in b at that maximum. It is measured by differences of the gradient, so d must be modest.
"""

from __future__ import annotations

import copy
import math

import numpy as np

from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.infer.laplace.peaks import climbed
from ppl.optimise.objective import Function, is_finite, restricted

MOST_INTEGRATED = 300  # inner coordinates

_MOST_NEWTON_STEPS = 50
_MOST_HALVINGS = 30
_PROBE_STEP = 0.02  # of a width
#: Newton's method ends when its decrement is below the first, and its curvatures are within the second of 1.
_SETTLED = 1e-10
_WHITENED = 1e-3
#: One step changes the width of a direction by no more than the root of this.
_MOST_RESCALING = 1e4


class DenseIntegral:
    """A log density as a function of the outer coordinates. Each search for the inner peak starts from the last."""

    def __init__(self, function: Function, start: np.ndarray, is_outer: np.ndarray, plain: np.ndarray) -> None:
        self.function = function
        self.is_outer = is_outer
        self.start = start[is_outer]
        #: All the coordinates at the latest peak.
        self.position = start.copy()
        inner = ~is_outer
        #: Each column is a direction among the inner coordinates. At a peak, H⁻¹ = basis · basisᵀ.
        self.basis = np.equal.outer(np.arange(len(start)), np.flatnonzero(inner)).astype(float)
        if inner.any():
            first = climbed(restricted(function, start, inner), start[inner], plain[inner])
            self.position[inner] = first.point
            self.basis *= first.widths
        self.has_peak = math.isfinite(self(self.start)[0])

    def of(self, function: Function, position: np.ndarray) -> DenseIntegral:
        """Give the integral of a function much like this one, whose first search starts from some position."""
        other = copy.copy(self)
        other.function = function
        other.position = position.copy()
        return other

    @property
    def widths(self) -> np.ndarray:
        """About how widely each of the inner coordinates is spread."""
        return np.linalg.norm(self.basis, axis=1)

    def log_density(self, outer: np.ndarray) -> float:
        return self(outer)[0]

    def __call__(self, outer: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and the gradient, by Newton's method in the inner coordinates."""
        position = self.position.copy()
        position[self.is_outer] = outer
        basis = self.basis
        value, gradient = self.function(position)
        if self.is_outer.all():
            return value, gradient

        for _ in range(_MOST_NEWTON_STEPS if is_finite(value, gradient) else 0):
            changes, bending = self._differences(position, gradient, basis)
            if not np.isfinite(changes).all():
                basis = basis / math.sqrt(_MOST_RESCALING)
                continue
            curvatures, directions = np.linalg.eigh((basis.T @ changes + changes.T @ basis) / 2)
            widths = np.clip(np.abs(curvatures), 1 / _MOST_RESCALING, _MOST_RESCALING) ** -0.5
            whitening = directions * widths @ directions.T
            basis = basis @ whitening
            distances = gradient @ basis
            if distances @ distances < _SETTLED and np.abs(curvatures - 1).max() < _WHITENED:
                self.position = position
                self.basis = basis
                # The peak in b moves with a by -H⁻¹ times their mixed derivative, and det H changes along that path.
                of_volume = (bending - changes @ whitening @ (bending @ basis)) / 2
                log_volume = np.linalg.slogdet(basis[~self.is_outer])[1] + len(curvatures) * LOG_ROOT_2PI
                return float(value + log_volume), (gradient + of_volume)[self.is_outer]
            position, value, gradient = self._stepped(position, value, gradient, basis @ distances)
        return -math.inf, np.zeros(len(outer))

    def _differences(
        self, position: np.ndarray, gradient: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give minus the Hessian times each direction, and the gradient of the second derivatives' sum along them."""
        above = np.array([self.function(position + _PROBE_STEP * direction)[1] for direction in basis.T]).T
        below = np.array([self.function(position - _PROBE_STEP * direction)[1] for direction in basis.T]).T
        bending = (above + below - 2 * gradient[:, None]).sum(axis=1) / _PROBE_STEP**2
        return (below - above) / (2 * _PROBE_STEP), bending

    def _stepped(
        self, position: np.ndarray, value: float, gradient: np.ndarray, step: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Halve a step until it loses no more than rounding could, or else stay."""
        for _ in range(_MOST_HALVINGS):
            new_value, new_gradient = self.function(position + step)
            if is_finite(new_value, new_gradient) and new_value > value - _SETTLED * (1 + abs(value)):
                return position + step, new_value, new_gradient
            step = step / 2
        return position, value, gradient
