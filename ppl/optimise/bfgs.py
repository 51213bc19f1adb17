"""BFGS for a smooth function of few coordinates, each of whose gradients is dear.

The search keeps a *basis* B in which the Hessian is about minus the identity, so that B Bᵀ is the covariance and B Bᵀ g
is Newton's step. Each step corrects the basis, by the update of Broyden, Fletcher, Goldfarb and Shanno. It is measured
by differences of the gradient only at the start, and at the end to prove that the search has reached a plain peak.
Whatever else it may have reached is left to `ascent.py` and `plateaus.py`, which take ten times as many gradients.

See Nocedal and Wright (2006), "Numerical Optimization", sections 6.1 and 18.3.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.optimise.objective import Function, is_finite

_NEAR = 2e-6  # a gain that leaves the point within 0.002 widths of the peak, where the Hessian is as good as there
_ROUNDING = 1e-9  # a loss that counts as none
_LONGEST_STEP = 1.0  # of a logarithm or a logit
_FIRST_WIDTH = 0.25  # of one of those, until the search has learnt better
_WIDEST_INSIDE = 10.0  # one that is wider than this may have come up against an edge
_PUSH = 3.0  # how far at a time such a one is moved, to see whether it has
_PLAIN_FALL = 100.0  # a step that loses this many times what it promised has gone too far to learn from
_MOST_TRIALS = 60
_MOST_MEASUREMENTS = 6
#: The curvatures of a step over which to take a difference: the least, the best, and the greatest.
_LEAST_BEND, _BEST_BEND, _MOST_BEND = 1e-12, 1e-7, 1e-3
_NOISY = 3e-3  # an asymmetry of the measured Hessian which shows that rounding in the gradient has spoilt it
_LONG_STEP = 0.03  # of a width, for a central difference that such rounding does not spoil
_TIED = 0.01  # an eigenvalue of the logarithms' correlations below which they may lie on a ridge
_MOST_STRETCH = 1e5  # a coordinate that is this much wider than its axis is nearly collinear with others


class _Measurement(NamedTuple):
    """What a measurement of the Hessian has shown."""

    #: Whether the function curves down in all directions, well enough to trust that.
    is_curved: bool
    is_noisy: bool
    #: How far each coordinate goes in the widest of the measured directions that move it.
    widths: np.ndarray


class BFGS:
    """A search for a local peak. As in `Ascent`, a coordinate is `plain` unless it is a logarithm or the like."""

    def __init__(
        self, function: Function, start: np.ndarray, plain: np.ndarray, basis: np.ndarray | None = None
    ) -> None:
        """With a `basis`, the search keeps to the directions that are its columns."""
        self._function = function
        self._is_bounded = ~plain
        self.point = start
        self.value, self._gradient = function(start)
        #: The function's value at the start, and after each iteration.
        self.history = [self.value]
        #: The coordinates that are held, since the function only levels off as they go on towards an edge.
        self.on_edge = np.zeros(len(start), bool)
        #: The width along each plain axis at the start, where that was measured.
        self._axis_widths = np.full(len(start), np.inf)
        self._has_basis = basis is not None
        self.basis = np.diag(np.where(plain, np.maximum(np.abs(start), 1.0), _FIRST_WIDTH)) if basis is None else basis

    @property
    def is_finite(self) -> bool:
        return is_finite(self.value, self._gradient)

    @property
    def expected_gain(self) -> float:
        """What Newton's step would gain, if the basis were right."""
        slopes = self._gradient @ self.basis
        return float(slopes @ slopes) / 2

    @np.errstate(all="ignore")
    def run(self, max_iterations: int, tolerance: float, report: Callable[[float], None] = lambda value: None) -> bool:
        """Climb until little is left to gain. Tell whether it got there."""
        if not self._has_basis:
            self._begin()
        while self.expected_gain > max(_NEAR, tolerance * abs(self.value)):
            if len(self.history) > max_iterations or not self._step():
                return False
            report(self.value)
        return True

    def _begin(self) -> None:
        """The plain coordinates may have any units and offsets, so they are measured, and take the first step alone."""
        self._has_basis = True
        others = self.basis[:, self._is_bounded]
        self.basis = self.basis[:, ~self._is_bounded]
        if self.basis.size:
            widths = self._measure(self._difference).widths
            self._axis_widths[~self._is_bounded] = widths[~self._is_bounded]
            self._step()
        slopes = np.abs(self._gradient @ others)  # a logarithm's curvature is about as large as its slope, or larger
        self.basis = np.hstack([self.basis, others / np.sqrt(np.maximum(1, 2 * _FIRST_WIDTH * slopes))])

    def reflect(self, signs: np.ndarray) -> None:
        """Go to the mirror image of the point, for a function that is the same there."""
        self.point = signs * self.point
        self.basis = signs[:, None] * self.basis
        self._gradient = signs * self._gradient

    # Steps

    def _step(self) -> bool:
        """Take Newton's step, or else a shorter one. Tell whether any gained.

        A step that falls a little still shows the curvature, so the basis learns from it, and aims the next afresh.
        """
        rounding = 1e-10 + 1e-14 * abs(self.value)
        longest = np.maximum(_LONGEST_STEP, np.abs(self.point) / 2)
        most_promised = math.inf
        for _ in range(_MOST_TRIALS):
            slopes = self._gradient @ self.basis
            direction = self.basis @ slopes
            promise = float(slopes @ slopes)
            excess = max(1.0, promise / most_promised, (self._is_bounded * np.abs(direction) / longest).max())
            promise /= excess
            point = self.point + direction / excess
            value, gradient = self._function(point)
            gain = value - self.value if is_finite(value, gradient) else -math.inf
            if gain > -_PLAIN_FALL * promise:
                self._update(slopes / excess, (self._gradient - gradient) @ self.basis)
            if gain >= 1e-4 * promise - rounding:
                self._move(point, value, gradient)
                return True
            most_promised = promise * (0.5 if gain > -_PLAIN_FALL * promise else 0.1)
            if most_promised < rounding:
                break
        return False

    def _move(self, point: np.ndarray, value: float, gradient: np.ndarray) -> None:
        self.point = point
        self.value = value
        self._gradient = gradient
        self.history.append(max(value, self.history[-1]))

    def _update(self, step: np.ndarray, fall: np.ndarray) -> None:
        """Make the basis agree with the `fall` of the gradient over a step, both of which are in its own coordinates.

        Powell's damping keeps the curvature positive, and lets the steps grow where the function has none.
        """
        expected = float(step @ step)
        curvature = float(step @ fall)
        if not expected > 0:
            return
        if curvature < 0.2 * expected:
            share = 0.8 * expected / (expected - curvature)
            fall = share * fall + (1 - share) * step
            curvature = 0.2 * expected
        correction = (math.sqrt(curvature / expected) * step - fall) / curvature
        self.basis = self.basis + (self.basis @ step)[:, None] * correction

    # The Hessian

    def _measure(self, difference: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> _Measurement:
        """Measure the Hessian along the basis, and change to a basis that fits it."""
        pairs = [difference(direction) for direction in self.basis.T]
        steps, falls = (np.array(columns).T for columns in zip(*pairs, strict=True))
        curvatures = steps.T @ falls
        units = np.sqrt(np.maximum(np.abs(curvatures.diagonal()), _LEAST_BEND))
        curvatures /= np.outer(units, units)
        eigenvalues, vectors = np.linalg.eigh((curvatures + curvatures.T) / 2)
        self.basis = (steps / units) @ vectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-8))
        is_noisy = np.abs(curvatures - curvatures.T).max() > _NOISY
        return _Measurement(bool(eigenvalues[0] > 0.02), bool(is_noisy), np.abs(steps / units).max(axis=1))

    def _difference(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give a short step along a direction, and the gradient's fall over it, or zero if rounding hides that."""
        longest = 0.01 / max((self._is_bounded * np.abs(direction)).max(), 1e-300)
        length = min(math.sqrt(_BEST_BEND), longest)
        for _ in range(_MOST_MEASUREMENTS):
            step = length * direction
            fall = self._gradient - self._function(self.point + step)[1]
            bend = abs(float(step @ fall))
            if _LEAST_BEND <= bend <= _MOST_BEND:
                return step, fall
            if bend < _LEAST_BEND and length == longest:
                break
            factor = math.sqrt(_BEST_BEND / max(bend, 1e-300)) if math.isfinite(bend) else 0.0
            length = min(length * min(max(factor, 1e-4), 1e4), longest)
        return step, np.zeros(len(step))

    def _central_difference(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the same for a longer step, along a direction that is about as long as it is wide."""
        step = _LONG_STEP * direction / max(1.0, (self._is_bounded * np.abs(direction)).max())
        fall = (self._function(self.point - step)[1] - self._function(self.point + step)[1]) / 2
        return step, fall if np.isfinite(fall).all() else np.zeros(len(step))

    # The end

    @np.errstate(all="ignore")
    def settle(self, max_iterations: int, tolerance: float, height: Callable[[np.ndarray], float]) -> bool:
        """Finish the search, and tell whether it ends at a plain peak of all the coordinates that are not on an edge.

        If so, the basis has been measured there. `height` gives the function's value alone.
        """
        is_noisy = False
        for _ in range(_MOST_MEASUREMENTS):
            self.run(max_iterations, tolerance)
            if len(self.history) > max_iterations:
                return False
            if self._leaves_level_ground(height):
                continue
            if not self.basis.size:
                return True
            measurement = self._measure(self._central_difference if is_noisy else self._difference)
            if measurement.is_noisy and not is_noisy:
                is_noisy = True
                measurement = self._measure(self._central_difference)
            if measurement.is_curved and self._leaves_level_ground(height):  # its width may only now have shown
                continue
            if not self.basis.size:
                return True
            if measurement.is_curved and self.expected_gain < 2 * max(_NEAR, tolerance * abs(self.value)):
                self._take_last_step(height)
                return self._falls_as_it_should(height) and not self._is_on_ridge(height)
        return False

    def _leaves_level_ground(self, height: Callable[[np.ndarray], float]) -> bool:
        """Push each wide logarithm uphill. If that gains, go on from there. If it levels off, hold it on its edge."""
        widths = np.linalg.norm(self.basis, axis=1)
        is_wide = self._is_bounded & (widths > _WIDEST_INSIDE) & (self._gradient != 0)
        for n in np.flatnonzero(is_wide).tolist():
            push = _PUSH * np.sign(self._gradient) * (np.arange(len(widths)) == n)
            heights = np.nan_to_num([height(self.point + times * push) for times in range(1, 5)], nan=-np.inf)
            if heights.max() > max(heights[0], self.value) + 10 * _NEAR:
                point = self.point + (heights.argmax() + 1) * push
                self._move(point, *self._function(point))
                self._hold(n)
                self.basis = np.column_stack([self.basis, push / _PUSH])
                return True
            if heights[0] > self.value - _ROUNDING:
                value, gradient = self._function(self.point + push)
                if is_finite(value, gradient):
                    self._move(self.point + push, value, gradient)
                self.on_edge[n] = True
                self._hold(n)
        return False

    def _hold(self, n: int) -> None:
        """Keep the directions of the basis that do not move a coordinate."""
        _, _, axes = np.linalg.svd(self.basis[n][None])
        self.basis = self.basis @ axes[1:].T
        self.basis[n] = 0

    def _take_last_step(self, height: Callable[[np.ndarray], float]) -> None:
        """Newton's step doubles the correct digits. No gradient is needed after it."""
        point = self.point + self.basis @ (self._gradient @ self.basis)
        value = height(point)
        if value >= self.value - _ROUNDING:
            self._move(point, value, np.zeros(len(point)))

    def _falls_as_it_should(self, height: Callable[[np.ndarray], float]) -> bool:
        """A coefficient that would grow for ever has a slight curvature too, but only close by. So look further off."""
        rows = self.basis[~self._is_bounded]
        widths = np.linalg.norm(rows, axis=1)
        if not widths.any():
            return True
        stretches = widths / self._axis_widths[~self._is_bounded]
        if stretches.max() > _MOST_STRETCH:
            return False
        widest = stretches.argmax() if stretches.any() else widths.argmax()
        if 0 < stretches[widest] < _WIDEST_INSIDE:
            return True
        return self._is_quadratic(height, rows[widest] / widths[widest])

    def _is_on_ridge(self, height: Callable[[np.ndarray], float]) -> bool:
        """Just beside a bent ridge, such as that of two variances with a fixed sum, there seems to be some curvature.

        The logarithms then seem closely correlated, and the function falls far too fast where a line leaves the ridge.
        """
        rows = self.basis[self._is_bounded & self.basis.any(axis=1)]
        if len(rows) < 2:
            return False
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
        if sizes[-1] ** 2 > _TIED:
            return False
        return not all(self._is_quadratic(height, direction) for direction in directions[sizes > 1])

    def _is_quadratic(self, height: Callable[[np.ndarray], float], direction: np.ndarray) -> bool:
        """Tell whether the function falls as measured over a tenth of a width, along a unit vector in the basis."""
        move = self.basis @ direction / 10
        fall = 2 * self.value - height(self.point + move) - height(self.point - move)
        return bool(0.005 < fall < 0.02)
