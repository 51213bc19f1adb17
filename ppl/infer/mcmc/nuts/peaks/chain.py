"""A chain that follows each transition of NUTS by jumps between peaks."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.nuts.centring import Centring
from ppl.infer.mcmc.nuts.kernels.transition import (
    ANCHOR,
    DIVERGENCE,
    ENERGY,
    IS_ADAPTING,
    LEAPFROG_STEPS,
    LOG_DENSITY,
    MAX_DEPTH,
    MEAN_LOG_STEP,
    STATS,
    STEP_SIZE,
    TARGET_ACCEPT,
    TOLERANCE,
    MassMatrix,
    empty_trajectory,
    transitions,
)
from ppl.infer.mcmc.nuts.peaks.kernels.jumps import ROWS_OF_ROOM, Charts, Turns, jumps
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.running import SECONDS_AT_ONCE, is_finished, with_rows
from ppl.native.gradient import Evaluator
from ppl.native.symbols import noise_addresses

#: The scouts have done the rest of the warm-up.
_WARMUP = 200
#: One multiple of the step size serves every peak, so it is tuned with more care than usual.
_TARGET_ACCEPT = 0.9


class JumpingRecord(NamedTuple):
    """What a chain has drawn. It has the fields of a `NutsRecord`, and one more."""

    done: int
    positions: np.ndarray
    stats: np.ndarray
    centring: Mapping[str, float]
    #: How many draws were in each peak, over (block, peak).
    visits: np.ndarray


class Jumper:
    """The kernel of the jumps, with the memory of one chain."""

    def __init__(self, density: Evaluator, charts: Charts, turns: Turns, rng: np.random.Generator) -> None:
        size = len(charts.coordinates)
        rank = charts.ranks.sum()
        self._density = density
        self._rng = rng  # the kernel has only its address, so it must be kept alive
        self.addresses = np.array([*density.addresses, *noise_addresses(rng)], np.int64)
        #: The peak that each block is in, and the mass matrix that suits those.
        self.peaks = np.zeros(len(charts.counts), np.int64)
        self.mass_matrix = MassMatrix(np.ones(size), np.zeros((rank, size)), np.zeros(rank))
        room = np.zeros((ROWS_OF_ROOM, size))
        self._arguments = (*charts, self.addresses, density.position, density.result, self.peaks, room, *turns)

    def point_at(self, position: np.ndarray) -> np.ndarray:
        """Lay out a position as the kernels take it, with the gradient and the log density under it."""
        self._density(position)
        return np.array([np.append(position, 0), self._density.result])

    def jump(self, previous: np.ndarray, point: np.ndarray) -> None:
        """Finish an iteration in which NUTS went from one point to another. The second is changed in place."""
        jumps.call(*self._arguments, previous, point, *self.mass_matrix, -1, 0)

    def log_ratio(self, position: np.ndarray, block: int, peak: int) -> float:
        """Give the log Metropolis ratio of a jump, and do not make it."""
        point = self.point_at(position)
        return jumps.call(*self._arguments, point, point, *self.mass_matrix, block, peak)


class JumpingChain:
    """A chain that runs a little at a time. Where it pauses has no effect on its draws."""

    def __init__(
        self,
        centring: Centring,
        charts: Charts,
        turns: Turns,
        start: np.ndarray,
        rng: np.random.Generator,
        options: ChainOptions,
    ) -> None:
        """The charts and the start are in the coordinates of `centring`, which stay as they are."""
        density = centring.density
        self.options = options
        self.done = max(0, options.warmup - _WARMUP)
        self._centring = centring
        self._jumper = Jumper(density, charts, turns, rng)
        #: About how many gradients the jumps of an iteration take.
        self._gradients = int((charts.counts - 1) @ (1 + 2 * charts.leapfrog_steps))
        self._blocks = np.arange(len(charts.counts))
        self._visits = np.zeros((len(charts.counts), charts.counts.max()))
        self._positions = np.zeros((1 + options.iterations, len(start)))
        self._stats = np.zeros((1 + options.iterations, len(STATS)))

        #: The last draw, and room for the next.
        self._points = np.array([self._jumper.point_at(start)] * 2)
        self._jumper.jump(*self._points)
        self._points[0] = self._points[1]

        self._tuning = np.zeros(TOLERANCE + 1)
        self._tuning[TOLERANCE] = DIVERGENCE
        self._tuning[STEP_SIZE] = 0.7
        self._tuning[MEAN_LOG_STEP] = self._tuning[ANCHOR] = math.log(0.7)
        self._tuning[TARGET_ACCEPT] = options.target_accept or _TARGET_ACCEPT
        self._tuning[IS_ADAPTING] = options.warmup > 0
        self._tuning[MAX_DEPTH] = options.max_depth
        trajectory = empty_trajectory(len(start), options.max_depth)
        native = (self._jumper.addresses, density.position, density.result)
        self._arguments = (*native, *self._jumper.mass_matrix, *trajectory, self._tuning, self._points)

    def record(self) -> JumpingRecord:
        return JumpingRecord(self.done, self._positions, self._stats, {}, self._visits.copy())

    def lengthen(self, draws: int) -> None:
        """Make room for this many draws in all."""
        self.options = self.options._replace(draws=draws)
        self._positions = with_rows(self._positions, 1 + self.options.iterations)
        self._stats = with_rows(self._stats, 1 + self.options.iterations)

    def advance(self) -> None:
        """Iterate for a moment."""
        deadline = time.perf_counter() + SECONDS_AT_ONCE
        began = self.done
        while not is_finished(self) and time.perf_counter() < deadline:
            self._iterate()
            if self.done == self.options.warmup:
                self._tuning[STEP_SIZE] = math.exp(self._tuning[MEAN_LOG_STEP])
                self._tuning[IS_ADAPTING] = False
        drawn = self._positions[began + 1 : self.done + 1]
        drawn[:] = self._centring.shared(drawn)

    def _iterate(self) -> None:
        previous, point = self._points
        transitions.call(*self._arguments, self._stats[self.done : self.done + 2], 1)
        self._jumper.jump(previous, point)

        self.done += 1
        stats = self._stats[self.done]
        log_density = point[1, -1]
        stats[ENERGY] += stats[LOG_DENSITY] - log_density  # the momentum is taken to have come along
        stats[LOG_DENSITY] = log_density
        stats[LEAPFROG_STEPS] += self._gradients
        self._positions[self.done] = point[0, :-1]
        previous[:] = point
        if self.done > self.options.warmup:
            self._visits[self._blocks, self._jumper.peaks] += 1
