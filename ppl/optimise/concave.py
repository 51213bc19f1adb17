"""L-BFGS for a concave function less an L2 penalty, in very many coordinates.

Such an objective has one peak and curves down everywhere, so it needs none of the measurements of `ascent.py`. Any step
that gains is good enough for the update, and the gradient bounds how far below the peak a point can be. The direction
comes from the two-loop recursion (Nocedal and Wright, Numerical Optimization, algorithm 7.4).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.native.kernels import kernel
from ppl.native.simd import dot
from ppl.optimise.objective import Function

_REMEMBERED_STEPS = 6
_SUFFICIENT_GAIN = 1e-4  # Armijo's share of what the slope promises
_MOST_TRIALS = 30  # in one line search
_SLOW_STEPS = 3  # that together gain too little to go on for
#: The bound on what is left to gain is loose by the ratio of the curvature to the penalty. It is allowed this much.
_LOOSENESS = 1e4


class End(NamedTuple):
    point: np.ndarray
    #: The objective at the start, and after each iteration.
    history: list[float]
    #: Whether it stopped for lack of gains, and whether the gradient shows that to be no mere stall.
    has_settled: bool
    is_near_peak: bool


def concave_ascent(
    function: Function,
    start: np.ndarray,
    l2: np.ndarray,
    curvatures: np.ndarray,
    max_iterations: int,
    tolerance: float,
    report: Callable[[int, float], None],
) -> End:
    """Maximise f(x) - Σ l2 x² / 2, where every `l2` is positive. `curvatures` guess the diagonal of -f''."""

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(point)
        pull = l2 * point
        return value - inner(pull, point) / 2, gradient - pull

    memory = _Memory(1 / (l2 + curvatures))
    point = start
    value, gradient = objective(point)
    history = [value]
    margin = tolerance * max(1, abs(value))
    while len(history) <= max_iterations:
        higher = _line_search(objective, point, value, gradient, memory.direction(gradient))
        if higher is None:
            break
        memory.add(point, gradient, higher.point, higher.gradient)
        point, value, gradient = higher
        history.append(value)
        report(len(history), value)
        margin = tolerance * max(1, abs(value))
        if len(history) > _SLOW_STEPS and value - history[-1 - _SLOW_STEPS] <= margin:
            break
    most_left_to_gain = inner(gradient / l2, gradient) / 2
    return End(point, history, len(history) <= max_iterations, most_left_to_gain <= _LOOSENESS * margin)


class _Trial(NamedTuple):
    point: np.ndarray
    value: float
    gradient: np.ndarray


def _line_search(
    objective: Function, point: np.ndarray, value: float, gradient: np.ndarray, direction: np.ndarray
) -> _Trial | None:
    """Try the whole step, and then the peak of a parabola through what is known, until the gain is sufficient."""
    promised = inner(gradient, direction)
    for _ in range(_MOST_TRIALS):
        if not value + promised > value:  # rounding would hide any gain
            break
        ahead = point + direction
        trial = _Trial(ahead, *objective(ahead))
        gain = trial.value - value
        if gain >= _SUFFICIENT_GAIN * promised:
            return trial
        share = max(0.1, promised / (2 * (promised - gain))) if math.isfinite(gain) else 0.1
        direction = share * direction
        promised *= share
    return None


class _Memory:
    """The last few steps, and the fall of the gradient over each, in a ring."""

    def __init__(self, diagonal: np.ndarray) -> None:
        """`diagonal` is the first guess at the inverse of minus the Hessian."""
        self._diagonal = diagonal
        self._scale = math.nan
        self._steps = np.empty((_REMEMBERED_STEPS, len(diagonal)))
        self._falls = np.empty(self._steps.shape)
        self._curvatures = np.empty(_REMEMBERED_STEPS)
        self._count = 0

    def add(self, point: np.ndarray, gradient: np.ndarray, new_point: np.ndarray, new_gradient: np.ndarray) -> None:
        row = self._count % _REMEMBERED_STEPS
        step = np.subtract(new_point, point, out=self._steps[row])
        fall = np.subtract(gradient, new_gradient, out=self._falls[row])
        curvature = inner(step, fall)
        if not curvature > 0:  # only rounding can make it so
            self._count = 0
            return
        self._curvatures[row] = curvature
        self._scale = curvature / inner(self._diagonal * fall, fall)
        self._count += 1

    def direction(self, gradient: np.ndarray) -> np.ndarray:
        """Multiply the gradient by the estimate of the inverse of minus the Hessian."""
        if not self._count:  # with nothing known of the curvature, a short step is safest
            self._scale = 1 / math.sqrt(1 + inner(self._diagonal * gradient, gradient))
        rows = np.arange(max(0, self._count - _REMEMBERED_STEPS), self._count) % _REMEMBERED_STEPS
        direction = gradient.copy()
        _two_loops.call(direction, rows, self._steps, self._falls, self._curvatures, self._diagonal, self._scale)
        return direction


@kernel("void(f8[::1], i8[::1], f8[:, ::1], f8[:, ::1], f8[::1], f8[::1], f8)")
def _two_loops(
    vector: np.ndarray,
    rows: np.ndarray,
    steps: np.ndarray,
    falls: np.ndarray,
    curvatures: np.ndarray,
    diagonal: np.ndarray,
    scale: float,
) -> None:
    """`rows` lists the remembered steps from the oldest to the newest."""
    size = len(vector)
    shares = np.empty(len(curvatures))
    for n in range(len(rows) - 1, -1, -1):
        row = rows[n]
        share = dot(steps, row * size, vector, 0, size) / curvatures[row]
        shares[row] = share
        for k in range(size):
            vector[k] -= share * falls[row, k]
    for k in range(size):
        vector[k] *= scale * diagonal[k]
    for row in rows:
        share = shares[row] - dot(falls, row * size, vector, 0, size) / curvatures[row]
        for k in range(size):
            vector[k] += share * steps[row, k]


@kernel("f8(f8[::1], f8[::1])")
def _inner(a: np.ndarray, b: np.ndarray) -> float:
    return dot(a, 0, b, 0, len(a))


def inner(a: np.ndarray, b: np.ndarray) -> float:
    """Give the inner product of two vectors. That of BLAS would round differently with each number of threads."""
    return _inner.call(a, b)
