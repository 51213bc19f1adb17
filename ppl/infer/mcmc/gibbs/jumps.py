"""Metropolis jumps between the peaks of a Gibbs chain, which one cell at a time would never leave.

A jump from one peak to another swaps, in each finite cell, the values that are usual in the two. It shifts each count,
and shifts and scales each real number. The jump back undoes all that, and the true density decides on each jump.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.gibbs.state import Snapshot, State
from ppl.ir.evidence import open_cells
from ppl.native.gradient import Evaluator


class Point(NamedTuple):
    """The cells that a jump may change. With draws first, it holds many points."""

    #: Which of its values each finite cell has.
    choices: np.ndarray
    #: The counts, and then the real numbers. Those that NUTS moves are unconstrained.
    numbers: np.ndarray


class Peak(NamedTuple):
    """A peak, as if its cells were independent."""

    #: Over (finite cell, value).
    shares: np.ndarray
    #: Each finite cell's usual value, and each number's median.
    centre: Point
    spreads: np.ndarray

    def log_density(self, point: Point) -> float:
        of_choices = np.log(self.shares[np.arange(len(self.shares)), point.choices] + 0.01).sum()
        standard = (point.numbers - self.centre.numbers) / self.spreads
        return float(of_choices - (np.log(self.spreads) + 2.5 * np.log1p(standard**2 / 4)).sum())

    @property
    def entropy(self) -> float:
        """But for a constant. The entropy of cells that are not independent is less."""
        return float(np.log(self.spreads).sum() - (self.shares * np.log(self.shares + 1e-300)).sum())


class Jumper:
    """The jumps of one state."""

    def __init__(self, state: State) -> None:
        scheme = state.scheme
        sites = scheme.sites
        hidden = scheme.hidden
        self._state = state
        self._finite = np.flatnonzero(sites.free & (sites.sizes > 0))
        self._most_values = sites.sizes.max(initial=1)

        is_count = np.zeros(sites.length, bool)
        is_real = np.zeros(sites.length, bool)
        for name, node in hidden.nodes.items():
            if node.domain is None and not node.event_rank and name not in scheme.nuts_names:
                marks = is_count if node.discrete else is_real
                marks[sites.parts[name]] = open_cells(hidden.graph, hidden.evidence, node).ravel()
        self._counts = int(is_count.sum())
        self._numbers = np.concatenate([np.flatnonzero(is_count), np.flatnonzero(is_real)])
        self._remaining = Evaluator(scheme.remaining_density, state.views)

    def point(self) -> Point:
        state = self._state
        numbers = state.values[self._numbers]
        if state.density is not None:
            numbers = np.concatenate([numbers, state.density.position])
        return Point(state.positions[self._finite], numbers)

    def restore(self, snapshot: Snapshot) -> None:
        self._state.restore(snapshot)

    def _put(self, point: Point) -> None:
        state = self._state
        sites = state.scheme.sites
        state.positions[self._finite] = point.choices
        state.values[self._finite] = sites.labels[sites.first_labels[self._finite] + point.choices]
        state.values[self._numbers] = point.numbers[: len(self._numbers)]
        if state.density is not None:
            state.density(point.numbers[len(self._numbers) :])

    def move_to(self, point: Point) -> float:
        """Put the state at a point, and give its log density. A fault counts as a density of zero."""
        self._put(point)
        total, _ = self._remaining(np.zeros(0))
        if self._state.density is not None:
            total += self._state.density.result[-1]
        return total if math.isfinite(total) else -math.inf

    def peak_of(self, draws: Sequence[Point]) -> Peak:
        """Fit a peak to some draws."""
        points = Point(*map(np.array, zip(*draws, strict=True)))
        shares = np.stack([(points.choices == value).mean(axis=0) for value in range(self._most_values)], axis=1)
        medians = np.sort(points.numbers, axis=0)[len(points.numbers) // 2]
        spreads = np.maximum(points.numbers.std(axis=0), 1e-12 * np.abs(medians) + 1e-100)
        spreads[: self._counts] += 0.3  # a count that never changes still has room about it
        return Peak(shares, Point(shares.argmax(axis=1), medians), spreads)

    def mapped(self, point: Point, start: Peak, end: Peak) -> tuple[Point, float]:
        """Give the point of one peak that is like a point of another, and the log of the map's Jacobian."""
        choices = np.where(point.choices == end.centre.choices, start.centre.choices, point.choices)
        choices = np.where(point.choices == start.centre.choices, end.centre.choices, choices)
        ratios = end.spreads / start.spreads
        ratios[: self._counts] = 1
        numbers = end.centre.numbers + ratios * (point.numbers - start.centre.numbers)
        return Point(choices, numbers), float(np.log(ratios).sum())

    def log_ratio(self, point: Point, start: Peak, end: Peak) -> float:
        """Leave the state at the end of a jump from a point, and give the log of its Metropolis ratio."""
        proposal, log_jacobian = self.mapped(point, start, end)
        before = self.move_to(point)
        return self.move_to(proposal) - before + log_jacobian

    def jump(self, peaks: Sequence[Peak]) -> int:
        """Try a jump to a random peak, and say where it ends. It may try to stay, or two like peaks would alternate."""
        rng = self._state.rng
        point = self.point()
        start = _likeliest(peaks, point)
        end = int(rng.integers(len(peaks)))
        if end == start:
            return start
        log_ratio = self.log_ratio(point, peaks[start], peaks[end])
        is_accepted = log_ratio > -rng.standard_exponential()
        if is_accepted and _likeliest(peaks, self.point()) == end:  # or else the jump back would not be proposed
            return end
        self._put(point)
        return start


def _likeliest(peaks: Sequence[Peak], point: Point) -> int:
    return int(np.argmax([peak.log_density(point) for peak in peaks]))
