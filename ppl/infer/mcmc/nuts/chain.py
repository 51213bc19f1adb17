"""One chain of NUTS: its warm-up, and then its draws.

The warm-up is cut into windows that about double in length, as Stan's is. Within a window, dual averaging tunes the
step size. At its end the coordinates and then the mass matrix are fitted to the window's draws, and the tuning of the
step size starts again. After the last window only the step size is tuned, and after the warm-up nothing is.
"""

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
    DIVERGING,
    IS_ADAPTING,
    ITERATION,
    LEAPFROG_STEPS,
    MAX_DEPTH,
    MEAN_LOG_STEP,
    SHORTFALL,
    STATS,
    STEP_SIZE,
    TARGET_ACCEPT,
    TOLERANCE,
    empty_trajectory,
    transitions,
)
from ppl.infer.mcmc.nuts.mass_matrix import fit_mass_matrix, initial_mass_matrix
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.running import SECONDS_AT_ONCE, with_rows
from ppl.native.gradient import Evaluator
from ppl.native.symbols import noise_addresses

#: Where the windows end, as shares of the warm-up. None ends before `_EARLIEST_END` transitions.
_WINDOW_ENDS = (0.008, 0.02, 0.04, 0.08, 0.16, 0.4, 0.8)
_EARLIEST_END = 5
#: The first windows are too short to show correlations, so the mass matrix stays diagonal after them.
_DIAGONAL_WINDOWS = 2
#: Under a poor mass matrix a full trajectory would be very long, so those of the first windows are cut short.
_SHALLOW_WINDOWS = 3
_SHALLOW_DEPTH = 6
#: In the first windows, and in the first transitions of any window, a divergence says nothing of the posterior.
_UNSETTLED_WINDOWS = 5
_UNSETTLED_TRANSITIONS = 25

#: A window with fewer draws leaves the coordinates as they are.
_FEWEST_FOR_CENTRING = 20
#: In chosen coordinates, a step that is too large for some region raises the energy by little, and yet keeps the chain
#: out of there. So their warm-up takes this much for a divergence.
_STRICT_DIVERGENCE = 20.0
#: The last draws of the warm-up, at which the degrees of centring are reported.
_REPORTED_DRAWS = 20

_DEFAULT_TARGET_ACCEPT = 0.8


class NutsRecord(NamedTuple):
    """What a chain has drawn. Row 0 of each array is the start, and row n is the result of transition n."""

    done: int
    #: Those after the warm-up are in the coordinates that all chains share.
    positions: np.ndarray
    stats: np.ndarray
    #: How far it centred each unknown whose coordinates it chose.
    centring: Mapping[str, float] = {}


class NutsChain:
    """A chain that runs a little at a time. Where it pauses has no effect on its draws."""

    def __init__(
        self,
        density: Evaluator,
        start: np.ndarray,
        rng: np.random.Generator,
        options: ChainOptions,
        centring: Centring | None = None,
    ) -> None:
        """No other chain may use the same `density` or `rng`. With the density's `centring`, it chooses coordinates."""
        self.options = options
        #: How many transitions it has made.
        self.done = 0
        self._density = density
        self._centring = centring
        self._degrees: Mapping[str, float] = {}
        self._rng = rng  # the kernel has only its address, so it must be kept alive
        self._addresses = np.array([*density.addresses, *noise_addresses(rng)], np.int64)
        self._window_ends = _window_ends(options.warmup)
        #: How many gradients to take before the next pause.
        self._budget = 200

        size = len(start)
        #: Each draw as the kernel lays it out: the position, and under it the gradient and the log density.
        self._points = np.zeros((1 + options.iterations, 2, size + 1))
        self._positions = self._points[:, 0, :size]
        self._gradients = self._points[:, 1, :size]
        self.stats = np.zeros((1 + options.iterations, len(STATS)))
        self._positions[0] = start
        #: The positions in the shared coordinates, if this chain may have its own.
        self._shared = np.zeros(self._positions.shape) if centring else None
        self._evaluate_last_draw()

        self._mass_matrix = initial_mass_matrix(self._gradients[0])
        self._tuning = np.zeros(TOLERANCE + 1)
        self._tuning[TOLERANCE] = _STRICT_DIVERGENCE if centring and options.warmup else DIVERGENCE
        self._tuning[TARGET_ACCEPT] = options.target_accept or _DEFAULT_TARGET_ACCEPT
        self._tuning[IS_ADAPTING] = options.warmup > 0
        self._restart_dual_averaging(0.25 * max(size, 1) ** -0.25)  # a `where` may leave no cell to move

    def record(self) -> NutsRecord:
        positions = self._positions if self._shared is None else self._shared
        return NutsRecord(self.done, positions, self.stats, self._degrees)

    def lengthen(self, draws: int) -> None:
        """Make room for this many draws in all."""
        self.options = self.options._replace(draws=draws)
        self._points = with_rows(self._points, 1 + self.options.iterations)
        self._positions = self._points[:, 0, :-1]
        self._gradients = self._points[:, 1, :-1]
        self.stats = with_rows(self.stats, 1 + self.options.iterations)
        if self._shared is not None:
            self._shared = with_rows(self._shared, 1 + self.options.iterations)

    def advance(self) -> None:
        """Make transitions for a moment, or until the present window ends."""
        began = time.perf_counter()
        stops = (*self._window_ends, self.options.warmup, self.options.iterations)
        stop = next(stop for stop in stops if stop > self.done)
        max_depth = self._max_depth(stop)
        self._tuning[MAX_DEPTH] = max_depth
        rows = slice(self.done, stop + 1)
        count = transitions.call(
            self._addresses,
            self._density.position,
            self._density.result,
            *self._mass_matrix,
            *empty_trajectory(len(self._mass_matrix.scale), max_depth),
            self._tuning,
            self._points[rows],
            self.stats[rows],
            self._budget,
        )
        gradients = self.stats[self.done + 1 : self.done + 1 + count, LEAPFROG_STEPS].sum()
        seconds = time.perf_counter() - began + 1e-6
        self._budget = int(SECONDS_AT_ONCE * gradients / seconds) + 1

        if self._centring and self._shared is not None and self.done >= self.options.warmup:
            drawn = slice(self.done + 1, self.done + 1 + count)
            self._shared[drawn] = self._centring.shared(self._positions[drawn])
        self.done += count
        if self.done == self.options.warmup:
            self._end_warmup()
        elif self.done in self._window_ends:
            self._end_window(self._window_ends.index(self.done))

    def step(self) -> None:
        """Make one transition, under a density that has changed since the last, and leave that at the new draw."""
        self._evaluate_last_draw()
        self._budget = 1
        self.advance()
        self._density(self._positions[self.done])

    def follow_density(self) -> None:
        """Go on from where something else has left the density."""
        self._positions[self.done] = self._density.position

    def _evaluate_last_draw(self) -> None:
        self._density(self._positions[self.done])
        self._points[self.done, 1] = self._density.result

    def _max_depth(self, stop: int) -> int:
        if stop in self._window_ends[:_SHALLOW_WINDOWS]:
            return min(self.options.max_depth, _SHALLOW_DEPTH)
        return self.options.max_depth

    def _end_window(self, window: int) -> None:
        began = self._window_ends[window - 1] if window else 1
        rows = slice(began + 1, self.done + 1)
        if self._centring and self.done - began >= _FEWEST_FOR_CENTRING:
            self._centring.refit(self._positions[rows], self._points[rows, 1])
        low_rank = window >= _DIAGONAL_WINDOWS
        self._mass_matrix = fit_mass_matrix(self._positions[rows], self._gradients[rows], self._mass_matrix, low_rank)
        if self.options.target_accept is None and window >= _UNSETTLED_WINDOWS:
            self._heed_divergences(self.stats[began + _UNSETTLED_TRANSITIONS : self.done + 1, DIVERGING])
        self._restart_dual_averaging(min(self._averaged_step_size(), 1.0))

    def _heed_divergences(self, diverged: np.ndarray) -> None:
        """Aim at fewer rejections, and so at smaller steps, if some of these transitions diverged."""
        if not diverged.size:
            return
        rejection = 1 - self._tuning[TARGET_ACCEPT]
        if diverged.mean() > 0.02:
            rejection /= 5
        elif diverged.mean() > 0.004:
            rejection /= 2.5
        self._tuning[TARGET_ACCEPT] = 1 - rejection

    def _end_warmup(self) -> None:
        self._tuning[STEP_SIZE] = self._averaged_step_size()
        self._tuning[IS_ADAPTING] = False
        self._tuning[TOLERANCE] = DIVERGENCE
        if self._centring:
            last_window_end = max(self._window_ends, default=0)
            settled = self._positions[last_window_end : self.done + 1]
            self._degrees = self._centring.degrees(settled[-_REPORTED_DRAWS:])

    def _averaged_step_size(self) -> float:
        return math.exp(self._tuning[MEAN_LOG_STEP])

    def _restart_dual_averaging(self, step_size: float) -> None:
        tuning = self._tuning
        tuning[STEP_SIZE] = step_size
        tuning[MEAN_LOG_STEP] = math.log(step_size)
        tuning[SHORTFALL] = 0
        tuning[ITERATION] = 0
        tuning[ANCHOR] = math.log(2 * step_size)  # a step that is too large costs less to try than one too small


def _window_ends(warmup: int) -> list[int]:
    ends = {round(share * warmup) for share in _WINDOW_ENDS}
    return sorted(end for end in ends if end >= _EARLIEST_END)
