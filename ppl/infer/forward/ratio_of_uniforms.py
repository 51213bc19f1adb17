"""The ratio of uniforms (Kinderman and Monahan, 1977), for a density that integrates to 1.

If (u, v) is uniform on the region u² ≤ g(v / u), then v / u has the density g. Here g is a row's density about its
mode, scaled to a height of 1 there. For every log-concave density that region lies in the box
0 < u ≤ 1, |v| ≤ 1 (Leydold, 2001). So one box serves all the rows. Its size is measured on a pilot sample, and every
proposal checks it again.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.distributions.polygons import Polygons
from ppl.distributions.rows import Rows

#: How much larger than the pilot's regions the box is, and the area past which polygons are quicker.
_MARGIN = 1.15
_LARGEST_AREA = 100
#: A smaller share of a row's mass may lie outside the box.
_NEGLIGIBLE = 1e-9
#: If a larger share of the cells finds the box too small, all are drawn again from a larger one.
_MOST_MISFITS = 1e-4
_MOST_CLIMBING_STEPS = 100
#: A mode is near enough once the log density falls by less than this in a step from it.
_FLAT = 0.25
_ROWS_AT_ONCE = 1 << 15  # so that the arrays stay in the cache


class _Modes(NamedTuple):
    """For each row, a position near its peak and the log density there. They are NaN where none was found."""

    position: np.ndarray
    log_height: np.ndarray


class _Box(NamedTuple):
    """The greatest u, and the greatest |v|."""

    height: float
    reach: float

    @property
    def area(self) -> float:
        return 2 * self.height * self.reach


def draw_by_ratio(rows: Rows, numbers: np.ndarray, pilot: Polygons, rng: np.random.Generator) -> np.ndarray:
    """Draw a position for each of `numbers`, in that row. It is NaN where the method does not suit the density."""
    climber = _Climber(pilot)
    box = _box_around(pilot, climber.modes(pilot.rows))
    modes = climber.modes(rows) if box.area < _LARGEST_AREA else None
    while modes is not None and box.area < _LARGEST_AREA:
        parts = [_draw_in(box, rows, modes, part, rng) for part in _in_parts(numbers)]
        positions, is_misfit = map(np.concatenate, zip(*parts, strict=True))
        if is_misfit.mean() <= _MOST_MISFITS:
            return positions
        box = _Box(box.height * 1.5, box.reach * 2)
    return np.full(len(numbers), np.nan)


def _in_parts(numbers: np.ndarray) -> list[np.ndarray]:
    return np.array_split(numbers, 1 + len(numbers) // _ROWS_AT_ONCE)


def _box_around(pilot: Polygons, modes: _Modes) -> _Box:
    """The box that holds the regions of the pilot's rows."""
    row = pilot.pieces.row
    log_height = modes.log_height[row]
    matters = (pilot.share > _NEGLIGIBLE) & np.isfinite(log_height)
    if pilot.is_resolved.any():
        matters &= pilot.is_resolved[row]
    if not matters.any():
        return _Box(np.inf, np.inf)
    u = np.exp((pilot.at_start - log_height) / 2)
    distance = np.maximum(modes.position[row] - pilot.pieces.start, pilot.pieces.stop - modes.position[row])
    v = u * distance * np.exp(log_height)
    return _Box(_MARGIN * u[matters].max(), _MARGIN * v[matters].max())


def _draw_in(
    box: _Box, rows: Rows, modes: _Modes, numbers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw by rejection from a box. Give the positions, and mark the cells whose regions were seen to leave it."""
    positions = np.full(len(numbers), np.nan)
    is_misfit = np.zeros(len(numbers), dtype=bool)
    waiting = np.flatnonzero(np.isfinite(modes.log_height[numbers]))
    for _ in range(int(20 * (1 + box.area))):
        if not len(waiting):
            break
        row = numbers[waiting]
        log_height = modes.log_height[row]
        u = box.height * rng.random(len(row))
        ratio = rng.uniform(-box.reach, box.reach, len(row)) / u
        proposed = modes.position[row] + ratio * np.exp(-log_height)
        greatest_u = np.exp((rows.take(row).log_density(proposed) - log_height) / 2)

        leaves_box = (greatest_u > box.height) | (greatest_u * np.abs(ratio) > box.reach)
        is_accepted = (u <= greatest_u) & ~leaves_box
        is_misfit[waiting[leaves_box]] = True
        positions[waiting[is_accepted]] = proposed[is_accepted]
        waiting = waiting[~is_accepted & ~leaves_box]
    return positions, is_misfit


class _Climber:
    """It finds modes by hill climbing, from the starts that are best in a pilot sample."""

    def __init__(self, pilot: Polygons) -> None:
        row = pilot.pieces.row
        by_height = np.lexsort([-pilot.at_start, row])
        _, firsts = np.unique(row[by_height], return_index=True)
        peaks = by_height[firsts]
        self._usual_mode = 0.0
        self._usual_width = 1.0
        if len(peaks):
            self._usual_mode = float(np.quantile(pilot.pieces.start[peaks], 0.5, method="lower"))
            self._usual_width = float(np.exp(-np.median(pilot.at_start[peaks])) + np.std(pilot.pieces.start[peaks]))

        def usual_height(landmark: str) -> float:
            return np.median(pilot.rows.log_density(pilot.rows.position_of(landmark)))

        self._best_landmarks = sorted(pilot.rows.landmarks, key=usual_height)[-2:]

    def modes(self, rows: Rows) -> _Modes:
        parts = [self._climb(rows.take(part)) for part in _in_parts(np.arange(rows.count))]
        return _Modes(*map(np.concatenate, zip(*parts, strict=True)))

    def _start(self, rows: Rows) -> _Modes:
        position = np.full(rows.count, self._usual_mode)
        if rows.formula.is_discrete:
            position = np.clip(position, rows.low, rows.high)
        log_height = rows.log_density(position)
        for landmark in map(rows.position_of, self._best_landmarks):
            at_landmark = rows.log_density(landmark)
            position = np.where(at_landmark > log_height, landmark, position)
            log_height = np.maximum(at_landmark, log_height)
        return _Modes(position, log_height)

    def _climb(self, rows: Rows) -> _Modes:
        """Look a step to each side. Go to a side that is higher and lengthen the step, or else stay and shorten it."""
        modes = _Modes(np.full(rows.count, np.nan), np.full(rows.count, np.nan))
        climbing = np.arange(rows.count)
        position, log_height = self._start(rows)
        step = np.full(rows.count, self._usual_width)
        was_flat = np.zeros(rows.count, dtype=bool)
        least_step = 1 if rows.formula.is_discrete else 0
        for _ in range(_MOST_CLIMBING_STEPS):
            step = np.maximum(np.minimum(step, _FLAT * np.exp(-log_height)), least_step)
            on_left = rows.log_density(position - step)
            on_right = rows.log_density(position + step)
            higher_side = np.maximum(on_left, on_right)
            moves = higher_side > log_height
            is_flat = ~moves & ((log_height - higher_side < _FLAT) | (step <= least_step))
            # One side may be level only because the step has leapt the peak. If the other is steep, it looks again.
            is_done = is_flat & (was_flat | (log_height - np.minimum(on_left, on_right) < 4 * _FLAT))

            position = position + moves * np.where(on_right > on_left, step, -step)
            log_height = np.maximum(log_height, higher_side)
            step = step * np.where(moves | (log_height == -np.inf), 2, 0.25)
            modes.position[climbing[is_done]] = position[is_done]
            modes.log_height[climbing[is_done]] = log_height[is_done]

            going_on = np.flatnonzero(~is_done)
            if not len(going_on):
                break
            rows = rows.take(going_on)
            climbing = climbing[going_on]
            position = position[going_on]
            log_height = log_height[going_on]
            step = step[going_on]
            was_flat = is_flat[going_on]
        return modes
