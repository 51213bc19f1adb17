"""Finish a gradient by central differences, in the coordinates for which no formula keeps its digits."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

_FIRST_STEP = 1e-4
_BEND = 1e-5  # the second difference to aim at, which is far above rounding and yet within a parabola's reach
_TRIES = 6


def completed(function: Callable[[np.ndarray], float], point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Give the gradient of a log density over unconstrained numbers, with a difference in the place of each NaN."""
    unknown = np.flatnonzero(np.isnan(gradient))
    if not unknown.size:
        return gradient
    gradient = gradient.copy()
    height = function(point)
    for n in unknown.tolist():
        gradient[n] = _difference(function, point, n, height)
    return gradient


def _difference(function: Callable[[np.ndarray], float], point: np.ndarray, n: int, height: float) -> float:
    """The coordinate may have any units, so the step is changed until the function bends by about the right amount."""
    move = np.zeros(len(point))
    move[n] = _FIRST_STEP * max(abs(point[n]), 1.0)
    slope = math.nan
    for _ in range(_TRIES):
        above = function(point + move)
        below = function(point - move)
        bend = abs(above + below - 2 * height)
        if not math.isfinite(bend):
            if math.isfinite(slope):
                break
            move /= 100
            continue
        slope = (above - below) / (2 * move[n])
        is_measurable = bend > _BEND / 1e4 or abs(above - below) > _BEND
        if bend < 10 * _BEND and is_measurable:
            break
        move *= np.clip(math.sqrt(_BEND / max(bend, 1e-300)), 1e-4, 30)
    return slope
