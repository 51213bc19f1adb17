"""Keep the copies of one peak from being taken for several.

A mixture has a copy of each peak for every order of its components. An angle's number is wound round the circle, and
has a copy on every turn. Positions have the axes (row, coordinate).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.distributions.circular import TURN, WINDING_SD
from ppl.infer.density.target import Target
from ppl.infer.mcmc.nuts.peaks.clouds import Cloud
from ppl.infer.mcmc.nuts.peaks.kernels.jumps import Turns
from ppl.infer.relabelling.matching import Relabelling
from ppl.infer.starts.inverse import positions_of


class Copies:
    """The symmetries of a target, as maps of its positions. It is false if there are none."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._relabelling = Relabelling(target.problem)
        self._is_permuted = np.zeros(target.function.size, bool)
        is_angle = np.zeros(target.function.size, bool)
        for unknown in target.unknowns:
            part = target.function.parts.get(unknown.raw.name, slice(0))
            self._is_permuted[part] = unknown.node.name in self._relabelling.names
            is_angle[part] = unknown.is_wound
        self._angles = np.flatnonzero(is_angle).tolist()

    def __bool__(self) -> bool:
        return bool(self._is_permuted.any() or self._angles)

    def near(self, positions: np.ndarray, pivot: np.ndarray) -> np.ndarray:
        """Give the copy of each position that is nearest to a point."""
        copies = self._permuted(positions, pivot)
        copies[:, self._angles] = _wrapped(copies[:, self._angles], pivot[self._angles] - TURN / 2)
        return copies

    def together(self, positions: np.ndarray) -> np.ndarray:
        """Give copies of some positions that lie near one another."""
        return onto_turns(self._permuted(positions, positions[0]), _turns_from_gaps(positions, self._angles))

    def near_any(self, positions: np.ndarray, clouds: Sequence[Cloud]) -> np.ndarray:
        """Give the copy of each position that is nearest to one of some clouds."""
        if not self or not clouds:
            return positions
        copies = np.array([self.near(positions, cloud.centre) for cloud in clouds])
        pairs = zip(copies, clouds, strict=True)
        distances = [np.linalg.norm((rows - cloud.centre) / cloud.spread, axis=1) for rows, cloud in pairs]
        return copies[np.argmin(distances, axis=0), np.arange(len(positions))]

    def share_swapped(self, draws: np.ndarray) -> float:
        """Give the share of a chain's draws whose components are not in the order that its last draw has."""
        return float((self._permuted(draws, draws[-1]) != draws).any(axis=1).mean())

    def one_turn(self, draws: np.ndarray) -> Turns:
        """Choose a turn for each angle, from some draws over (scout, draw, coordinate).

        An angle that goes freely round the circle in every scout needs none.
        """
        angles = [angle for angle in self._angles if np.ptp(draws[..., angle], axis=1).min() < 0.9 * TURN]
        return _turns_from_gaps(draws, angles)

    def _permuted(self, positions: np.ndarray, pivot: np.ndarray) -> np.ndarray:
        if not self._is_permuted.any():
            return positions.copy()
        values = self._target.values(np.vstack([pivot, positions]))
        draws = {name: rows[1:] for name, rows in values.items()}
        aligned = self._relabelling.aligned(draws, {name: rows[0] for name, rows in values.items()})
        is_changed = np.zeros(len(positions), bool)
        for name, rows in draws.items():
            is_changed |= (np.abs(aligned[name] - rows) > 0).reshape(len(rows), -1).any(axis=1)
        if not is_changed.any():
            return positions.copy()
        moved = np.where(self._is_permuted, positions_of(self._target, aligned, positions), positions)
        is_changed &= np.isfinite(moved).all(axis=1)
        return np.where(is_changed[:, None], moved, positions)


def _turns_from_gaps(positions: np.ndarray, angles: Sequence[int]) -> Turns:
    """Start each angle's turn in the middle of the widest gap among some positions, so that it cuts no peak in two."""
    starts = []
    for angle in angles:
        around = np.sort(_wrapped(positions[..., angle].ravel(), -TURN))
        gaps = np.diff(around, append=around[0] + TURN)
        starts.append(around[gaps.argmax()] + gaps.max() / 2)
    return Turns(np.array(angles, np.int64), np.array(starts, float), WINDING_SD)


def onto_turns(positions: np.ndarray, turns: Turns) -> np.ndarray:
    """Move the angles of some positions, whose last axis is the coordinate, onto their chosen turns."""
    moved = positions.copy()
    moved[..., turns.angles] = _wrapped(positions[..., turns.angles], turns.starts)
    return moved


def _wrapped(numbers: np.ndarray, start: np.ndarray | float) -> np.ndarray:
    return start + (numbers - start) % TURN
