"""Find the blocks: the sets of coordinates that must move together from one peak to another.

Take points x and y in separate peaks, and let them trade a set of coordinates. If the log density f is a term in that
set plus a term in the others, f(x) + f(y) is unchanged, and so is the gradient in each coordinate. A block is grown
from one coordinate until either nearly holds. Cells that share a prior are not quite independent.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.mcmc.nuts.peaks.clouds import Cloud, has_valley, is_dwarfed, mixed
from ppl.infer.mcmc.passages import NEGLIGIBLE
from ppl.optimise.objective import Function

#: A block may grow from a coordinate in which two clouds are this many standard deviations apart.
_LEAST_DISTANCE = 1.0
#: By how much a trade may change f(x) + f(y), or the gradient in units of the spreads.
_MOST_INTERACTION = 4.0
_MOST_DISTURBANCE = 3.0
_HUGE = 1e50


class Blocks:
    """The blocks that have been found so far. Those that overlap are made one."""

    def __init__(self, density: Function, size: int) -> None:
        self._density = density
        #: For each coordinate, the first coordinate of its block, or -1 if it is in none.
        self._owners = np.full(size, -1)

    def found(self) -> list[np.ndarray]:
        return [np.flatnonzero(self._owners == owner) for owner in np.unique(self._owners[self._owners >= 0])]

    def compare(self, best: Cloud, other: Cloud) -> None:
        """Add the blocks in which another cloud is in a peak of its own, unless the best one dwarfs that."""
        distances = np.abs(other.centre - best.centre) / np.minimum(best.spread, other.spread)
        as_found = other
        is_tried = np.zeros(len(distances), bool)
        for seed in np.argsort(-distances)[: (distances > _LEAST_DISTANCE).sum()]:
            if is_tried[seed]:
                continue
            block = self._grown(seed, best, other, distances)
            is_tried[block] = True
            if has_valley(self._density, best.centre, mixed(best.centre, other.centre, block)):
                self._add(block, best, as_found)
                other = other._replace(centre=mixed(other.centre, best.centre, block))

        # Peaks can be far apart, and yet so near in each coordinate that it takes many together to show it.
        rest = np.flatnonzero(other.centre != best.centre)
        if has_valley(self._density, best.centre, other.centre) and _interact(self._gains(rest[::2], best, other)):
            self._add(rest, best, as_found)

    def _gains(self, block: np.ndarray, first: Cloud, second: Cloud) -> list[float]:
        """By how much the log density rises at each centre, if the two trade a block."""
        pairs = (first.centre, second.centre), (second.centre, first.centre)
        return [self._density(mixed(host, guest, block))[0] - self._density(host)[0] for host, guest in pairs]

    def _add(self, block: np.ndarray, best: Cloud, other: Cloud) -> None:
        if not is_dwarfed(self._density, best, other, block):
            owners = self._owners[block]
            is_joined = np.isin(self._owners, owners[owners >= 0])
            is_joined[block] = True
            self._owners[is_joined] = is_joined.argmax()

    def _grown(self, seed: int, first: Cloud, second: Cloud, distances: np.ndarray) -> np.ndarray:
        """Grow a block, each time by the coordinates whose gradients the trade disturbs most."""
        is_outside = first.centre != second.centre
        block = np.array([seed])
        while True:
            is_outside[block] = False
            gains = self._gains(block, first, second)
            if not is_outside.any() or not _interact(gains):
                return block
            disturbances = np.array([self._disturbance(first, second, block), self._disturbance(second, first, block)])
            is_on_a_peak = np.linalg.norm(disturbances, axis=1) < _MOST_DISTURBANCE
            if is_on_a_peak.any() and any(gain > -NEGLIGIBLE for gain in gains):
                return block
            outside = np.flatnonzero(is_outside)
            urgency = (disturbances.sum(axis=0) + 1e-6) * distances
            block = np.append(block, outside[np.argsort(-urgency[outside])[: 1 + len(block) // 8]])

    def _disturbance(self, host: Cloud, guest: Cloud, block: np.ndarray) -> np.ndarray:
        """How far each coordinate's gradient moves from what it was in its own cloud, if a host takes in a block."""
        _, gradient = self._density(mixed(host.centre, guest.centre, block))
        at_home = mixed(self._density(host.centre)[1], self._density(guest.centre)[1], block)
        changes = np.abs(gradient - at_home) * mixed(host.spread, guest.spread, block)
        return np.fmin(changes, _HUGE)


def _interact(gains: list[float]) -> bool:
    return not abs(sum(gains)) < _MOST_INTERACTION
