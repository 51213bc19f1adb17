"""L-BFGS for a concave function less a penalty, in very many coordinates.

Such an objective curves down everywhere, so it needs none of the measurements of `ascent.py`, and any step that gains
is good enough for the update. The direction comes from the two-loop recursion (Nocedal and Wright, Numerical
Optimization, algorithm 7.4). An L1 penalty is smooth within each orthant, so each step keeps to one. That is OWL-QN
(Andrew and Gao 2007).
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


class Penalty(NamedTuple):
    """The sum of l1 |x| + l2 x² / 2 over the coordinates. `l1` is None if it is zero for all."""

    l1: np.ndarray | None
    l2: np.ndarray

    def at(self, point: np.ndarray) -> float:
        of_squares = inner(self.l2 * point, point) / 2
        return of_squares if self.l1 is None else of_squares + inner(self.l1, np.abs(point))


class End(NamedTuple):
    point: np.ndarray
    #: The objective at the start, and after each iteration.
    history: list[float]
    #: Whether it stopped for lack of gains, and whether the gradient shows that to be no mere stall.
    has_settled: bool
    is_near_peak: bool


class _Trial(NamedTuple):
    point: np.ndarray
    #: The objective, and the gradient of all of it but the L1 penalty.
    value: float
    gradient: np.ndarray


def concave_ascent(
    function: Function,
    start: np.ndarray,
    penalty: Penalty,
    curvatures: np.ndarray,
    max_iterations: int,
    tolerance: float,
    report: Callable[[int, float], None],
) -> End:
    """Maximise a function less a penalty. `curvatures` guess the diagonal of minus the function's Hessian."""

    def evaluate(point: np.ndarray) -> _Trial:
        value, gradient = function(point)
        return _Trial(point, value - penalty.at(point), gradient - penalty.l2 * point)

    memory = _Memory(1 / (penalty.l2 + curvatures))
    here = evaluate(start)
    history = [here.value]
    margin = tolerance * max(1, abs(here.value))
    while len(history) <= max_iterations:
        steepest = _steepest(here, penalty.l1)
        higher = _line_search(evaluate, here, steepest, memory.direction(steepest), penalty.l1)
        if higher is None:
            break
        memory.add(here, higher)
        here = higher
        history.append(here.value)
        report(len(history), here.value)
        margin = tolerance * max(1, abs(here.value))
        if len(history) > _SLOW_STEPS and here.value - history[-1 - _SLOW_STEPS] <= margin:
            break
    is_near_peak = _most_left_to_gain(here, penalty) <= _LOOSENESS * margin
    return End(here.point, history, len(history) <= max_iterations, is_near_peak)


def _most_left_to_gain(here: _Trial, penalty: Penalty) -> float:
    """The objective curves down at least as much as the L2 penalty does, so it lies below a parabola."""
    if not penalty.l2.all():
        return math.inf
    steepest = _steepest(here, penalty.l1)
    return inner(steepest / penalty.l2, steepest) / 2


def _steepest(here: _Trial, l1: np.ndarray | None) -> np.ndarray:
    """Give the objective's gradient. At a kink, that is the slope on the side where it rises, if there is one."""
    if l1 is None:
        return here.gradient
    pull = np.where(here.point == 0, np.clip(here.gradient, -l1, l1), np.copysign(l1, here.point))
    return here.gradient - pull


def _line_search(
    evaluate: Callable[[np.ndarray], _Trial],
    here: _Trial,
    steepest: np.ndarray,
    direction: np.ndarray,
    l1: np.ndarray | None,
) -> _Trial | None:
    """Try the whole step, and then the peak of a parabola through what is known, until the gain is sufficient."""
    orthant = None
    if l1 is not None:
        is_at_kink = (here.point == 0) & (l1 > 0)
        direction = np.where(is_at_kink & (direction * steepest <= 0), 0.0, direction)
        orthant = l1 * here.point
    promised = inner(steepest, direction)
    for _ in range(_MOST_TRIALS):
        if not here.value + promised > here.value:  # rounding would hide any gain
            break
        ahead = here.point + direction
        if orthant is not None:
            ahead[ahead * orthant < 0] = 0  # a coordinate that would cross its kink stops there
        trial = evaluate(ahead)
        gain = trial.value - here.value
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

    def add(self, before: _Trial, after: _Trial) -> None:
        row = self._count % _REMEMBERED_STEPS
        step = np.subtract(after.point, before.point, out=self._steps[row])
        fall = np.subtract(before.gradient, after.gradient, out=self._falls[row])
        curvature = inner(step, fall)
        if not curvature > 0:  # the objective is straight along the step, or rounding makes it seem so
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
