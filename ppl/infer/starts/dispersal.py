"""Scatter the chains' starts about a peak, more widely than the posterior lies there, so that R-hat means something."""

from __future__ import annotations

import math

import numpy as np

from ppl.native.gradient import Evaluator
from ppl.optimise.multistart import Summit
from ppl.optimise.objective import is_finite

_OVERDISPERSION = 2.0  # times the standard deviations of the normal approximation
_MOST_CORRELATED = 100  # coordinates; with more, each is scattered by itself
_PROBE_STEP = 1e-3  # of a width
_LEAST_CURVATURE = 1e-6  # along a ridge, in units of the axes' widths
_MOST_HALVINGS = 30


class Neighbourhood:
    """Laplace's approximation about a summit, in the coordinates that are free. The others are held scales."""

    def __init__(self, density: Evaluator, summit: Summit, free: np.ndarray) -> None:
        self._density = density
        self._summit = summit
        self._free = free
        self._widths = summit.widths[free]
        self._directions: np.ndarray | None = None
        self._lengths = np.ones(len(self._widths))
        if 0 < len(self._widths) <= _MOST_CORRELATED:
            curvatures, self._directions = np.linalg.eigh(self._scaled_hessian())
            self._lengths = 1 / np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
        #: The log of the mass under the peak, but for a constant.
        self.log_mass = summit.height + float(np.log(self._widths * self._lengths).sum())

    def _scaled_hessian(self) -> np.ndarray:
        """Give minus the Hessian in units of the widths, by differences of the gradient."""
        position = self._summit.position
        _, gradient = self._density(position)
        rows = []
        with np.errstate(all="ignore"):
            for coordinate, width in zip(np.flatnonzero(self._free), self._widths, strict=True):
                moved = position.copy()
                moved[coordinate] += _PROBE_STEP * width
                _, moved_gradient = self._density(moved)
                rows.append((gradient - moved_gradient)[self._free] * self._widths / _PROBE_STEP)
            hessian = (np.array(rows) + np.array(rows).T) / 2
        return hessian if np.isfinite(hessian).all() else np.eye(len(rows))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a start, and bring it nearer for as long as the density there is far lower than a normal's would be."""
        position = self._summit.position
        move = rng.uniform(-0.5, 0.5, len(position))
        lengths = _OVERDISPERSION * self._lengths * rng.standard_normal(len(self._lengths))
        move[self._free] = self._widths * (lengths if self._directions is None else self._directions @ lengths)
        size = len(position)
        greatest_fall = _OVERDISPERSION**2 * (size / 2 + math.sqrt(2 * size))
        for _ in range(_MOST_HALVINGS):
            height, gradient = self._density(position + move)
            if is_finite(height, gradient) and height > self._summit.height - greatest_fall:
                return position + move
            move = move / 2
        return position
