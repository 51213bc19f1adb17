"""L-BFGS as a kernel, for the hundreds of short ascents of a multistart search.

It calls a compiled function by its address, so a step costs little more than its gradient. Each round measures the
width of every axis, and then takes some quasi-Newton steps in those units (Nocedal and Wright, Numerical Optimization,
algorithms 7.4 and 7.5). It only has to tell which peak a start leads to: `ascent.py` finds the last digits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.native.calls import run
from ppl.native.kernels import kernel, subroutine
from ppl.native.simd import square

#: The rows of `axes`, which says of each coordinate: its bounds, its usual size or 0 for a logarithm, and if it moves.
LOW, HIGH, SIZE, IS_FREE = range(4)
#: The columns of a report on one ascent.
HEIGHT, GRADIENTS, HAS_SETTLED, IS_CURVED = range(4)
REMEMBERED_STEPS = 12
#: How many vectors an ascent works in, beside its remembered steps.
VECTORS = 4

_PROBES = 12  # gradients to measure the widths; with more coordinates than this, one probe moves several
_PROBE_STEP = 1e-4  # of a width
_LONGEST_ROUND = 60  # iterations
_LONGEST_LOG_STEP = 2.0
_WIDEST_LOGARITHM = 5.0  # along a wider one the function is level
_WIDEST_PLAIN = 300.0  # likewise, in multiples of the coordinate's size
_LINE_SEARCH_TRIALS = 20
_SUFFICIENT_RISE = 1e-4
_SUFFICIENT_TURN = 0.9
_NO_GAIN = 1e-6  # of a step
_SETTLED_GAIN = 1e-3  # of a round


class _Function(NamedTuple):
    """A compiled function, which reads `position` and writes its gradient and then its value to `result`."""

    addresses: np.ndarray
    position: np.ndarray
    result: np.ndarray
    axes: np.ndarray
    #: Its one element counts the calls.
    calls: np.ndarray


class _Memory(NamedTuple):
    """The latest steps, and the falls of the gradient over them, in rings."""

    steps: np.ndarray
    falls: np.ndarray
    #: The product of each step and its fall.
    curvatures: np.ndarray
    shares: np.ndarray


@kernel("void(i8[::1], f8[::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[::1], f8[::1])")
def evaluate_each(
    addresses: np.ndarray,
    position: np.ndarray,
    result: np.ndarray,
    axes: np.ndarray,
    points: np.ndarray,
    heights: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write the function's value at each point to `heights`. It is -inf where no ascent could start."""
    for n in range(len(points)):
        function = _Function(addresses, position, result, axes, heights[n : n + 1])
        heights[n] = _evaluate(function, points[n], gradient)


@kernel(
    "void(i8[::1], f8[::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1],"
    " f8[:, ::1], f8[:, :, ::1], f8[:, ::1], i8)"
)
def ascend_from_each(
    addresses: np.ndarray,
    position: np.ndarray,
    result: np.ndarray,
    axes: np.ndarray,
    points: np.ndarray,
    widths: np.ndarray,
    reports: np.ndarray,
    vectors: np.ndarray,
    pairs: np.ndarray,
    scalars: np.ndarray,
    most_gradients: int,
) -> None:
    """Move each point uphill, and write its widths and its report. The last three arrays are room to work in."""
    memory = _Memory(pairs[0], pairs[1], scalars[0], scalars[1])
    for n in range(len(points)):
        report = reports[n]
        function = _Function(addresses, position, result, axes, report[GRADIENTS : GRADIENTS + 1])
        point = points[n]
        height = _evaluate(function, point, vectors[0])
        for d in range(len(point)):
            widths[n, d] = _longest_width(axes, point, d) / 100

        while height > -math.inf and report[GRADIENTS] < most_gradients and not report[HAS_SETTLED]:
            before = height
            report[IS_CURVED] = _measure_widths(function, point, widths[n], vectors)
            height = _round(function, point, height, widths[n], vectors, memory, most_gradients)
            has_gained = height - before > _SETTLED_GAIN + 1e-11 * abs(height)
            report[HAS_SETTLED] = not has_gained and report[GRADIENTS] < most_gradients
        report[HEIGHT] = height


@subroutine()
def _evaluate(function: _Function, point: np.ndarray, gradient: np.ndarray) -> float:
    """Give the value at a point and write the gradient, each through the map onto the coordinates' bounds."""
    size = len(point)
    for d in range(size):
        function.position[d], gradient[d] = _within(point[d], function.axes[LOW, d], function.axes[HIGH, d])
    run(function.addresses[0], function.addresses[1], 0)
    function.calls[0] += 1

    height = function.result[size]
    is_finite = math.isfinite(height)
    for d in range(size):
        gradient[d] *= function.result[d] * function.axes[IS_FREE, d]
        is_finite = is_finite and math.isfinite(gradient[d])
    return height if is_finite else -math.inf


@subroutine()
def _within(number: float, low: float, high: float) -> tuple[float, float]:
    """Map a number into an interval, as the bijector `Interval` does. Give the derivative too."""
    if low == -math.inf and high == math.inf:
        return number, 1.0
    gap = math.exp(number)
    if high == math.inf:
        return low + gap, gap
    if low == -math.inf:
        return high - gap, -gap
    return low + (high - low) / (1 + 1 / gap), (high - low) / (2 + gap + 1 / gap)


@subroutine()
def _longest_width(axes: np.ndarray, point: np.ndarray, d: int) -> float:
    if axes[SIZE, d] == 0:
        return 1.0
    return max(abs(point[d]), axes[SIZE, d])


@subroutine()
def _measure_widths(function: _Function, point: np.ndarray, widths: np.ndarray, vectors: np.ndarray) -> bool:
    """Find each axis's width from a difference of gradients, and tell whether the function curves along them all."""
    axes = function.axes
    gradient = vectors[0]
    probe = vectors[1]
    probed_gradient = vectors[2]
    size = len(point)
    is_curved = True
    for first in range(min(size, _PROBES)):
        _copy(point, probe)
        for d in range(first, size, _PROBES):
            sign = 1.0 if math.sin(d * d) >= 0 else -1.0  # so that the axes of one probe do not all push one way
            probe[d] += sign * axes[IS_FREE, d] * max(_PROBE_STEP * widths[d], 1e-13 * abs(point[d]))
        if _evaluate(function, probe, probed_gradient) == -math.inf:
            continue
        for d in range(first, size, _PROBES):
            if axes[IS_FREE, d]:
                width = math.sqrt(abs((probe[d] - point[d]) / (probed_gradient[d] - gradient[d])))
                longest = _longest_width(axes, point, d)
                widths[d] = width if width < longest else longest
                widest = _WIDEST_LOGARITHM if axes[SIZE, d] == 0 else _WIDEST_PLAIN * longest
                is_curved = is_curved and width < widest
    return is_curved


@subroutine()
def _round(
    function: _Function,
    point: np.ndarray,
    height: float,
    widths: np.ndarray,
    vectors: np.ndarray,
    memory: _Memory,
    most_gradients: int,
) -> float:
    """Take steps of L-BFGS until they gain nothing, or the widths are old. Give the new height."""
    gradient = vectors[0]
    trial = vectors[1]
    trial_gradient = vectors[2]
    direction = vectors[3]
    count = 0
    for _ in range(min(15 + 3 * len(point), _LONGEST_ROUND)):
        _quasi_newton_direction(gradient, widths, memory, count, direction)
        trial_height = _line_search(function, point, height, vectors)
        gain = trial_height - height
        if not gain > 0:
            break

        slot = count % REMEMBERED_STEPS
        curvature = _slope(point, trial, gradient) - _slope(point, trial, trial_gradient)
        if curvature > 0:
            for d in range(len(point)):
                memory.steps[slot, d] = trial[d] - point[d]
                memory.falls[slot, d] = gradient[d] - trial_gradient[d]
            memory.curvatures[slot] = curvature
            count += 1
        _copy(trial, point)
        _copy(trial_gradient, gradient)
        height = trial_height
        if gain < _NO_GAIN or function.calls[0] >= most_gradients:
            break
    return height


@subroutine()
def _quasi_newton_direction(
    gradient: np.ndarray, widths: np.ndarray, memory: _Memory, count: int, direction: np.ndarray
) -> None:
    """Multiply the gradient by the estimate of the inverse Hessian, by the two-loop recursion."""
    size = len(gradient)
    oldest = max(0, count - REMEMBERED_STEPS)
    _copy(gradient, direction)
    for n in range(count - 1, oldest - 1, -1):
        slot = n % REMEMBERED_STEPS
        memory.shares[slot] = _inner(memory.steps[slot], direction) / memory.curvatures[slot]
        for d in range(size):
            direction[d] -= memory.shares[slot] * memory.falls[slot, d]

    stretch = 1.0
    if count > 0:
        newest = (count - 1) % REMEMBERED_STEPS
        squared_fall = 0.0
        for d in range(size):
            squared_fall += square(widths[d] * memory.falls[newest, d])
        stretch = memory.curvatures[newest] / squared_fall
    for d in range(size):
        direction[d] *= stretch * square(widths[d])

    for n in range(oldest, count):
        slot = n % REMEMBERED_STEPS
        share = memory.shares[slot] - _inner(memory.falls[slot], direction) / memory.curvatures[slot]
        for d in range(size):
            direction[d] += share * memory.steps[slot, d]


@subroutine()
def _line_search(function: _Function, point: np.ndarray, height: float, vectors: np.ndarray) -> float:
    """Find a step that meets Wolfe's conditions, or at least rises. Leave it as the trial, and give its height."""
    gradient = vectors[0]
    trial = vectors[1]
    trial_gradient = vectors[2]
    direction = vectors[3]
    slope = _inner(gradient, direction)
    if not 0 < slope < math.inf:
        return -math.inf
    longest = math.inf
    for d in range(len(point)):
        reach = _LONGEST_LOG_STEP if function.axes[SIZE, d] == 0 else 10 * _longest_width(function.axes, point, d)
        longest = min(longest, reach / abs(direction[d]))

    length = min(1.0, longest)
    has_overshot = False
    for _ in range(_LINE_SEARCH_TRIALS):
        for d in range(len(point)):
            trial[d] = point[d] + length * direction[d]
        trial_height = _evaluate(function, trial, trial_gradient)
        if trial_height < height + _SUFFICIENT_RISE * length * slope:
            has_overshot = True
            shortfall = height + length * slope - trial_height
            length *= min(max(length * slope / (2 * shortfall), 0.1), 0.5)  # to the peak of a parabola
        elif has_overshot or length == longest or _inner(trial_gradient, direction) < _SUFFICIENT_TURN * slope:
            return trial_height
        else:
            length = min(4 * length, longest)
    return trial_height


@subroutine()
def _inner(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for d in range(len(first)):
        total += first[d] * second[d]
    return total


@subroutine()
def _slope(start: np.ndarray, end: np.ndarray, gradient: np.ndarray) -> float:
    """Give the slope along the step from `start` to `end`."""
    total = 0.0
    for d in range(len(end)):
        total += (end[d] - start[d]) * gradient[d]
    return total


@subroutine()
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for d in range(len(source)):
        target[d] = source[d]
