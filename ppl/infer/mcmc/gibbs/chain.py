"""One chain of a Gibbs sampler: its sweeps, and the draws that it keeps."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.gibbs.jumps import Jumper, Peak
from ppl.infer.mcmc.gibbs.placing import Placement, move_to
from ppl.infer.mcmc.gibbs.start import find_start, set_switches
from ppl.infer.mcmc.gibbs.state import Scheme, SiteSampler, Snapshot, State
from ppl.infer.mcmc.keeping import Keeper
from ppl.infer.mcmc.nuts.chain import NutsChain
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.running import SECONDS_AT_ONCE, is_finished
from ppl.ir.graph import Node


class GibbsRecord(NamedTuple):
    """What a chain has drawn."""

    #: How many sweeps it has made, with those of the warm-up.
    done: int
    #: How many sweeps there are to each draw that it has kept.
    thin: int
    #: The draws of each random hidden node.
    draws: dict[str, np.ndarray]
    #: For each of the kernel's factors, whether it has been seen to be zero.
    vanished: np.ndarray
    #: The statistics of NUTS at the start and after each sweep, if it moves any node.
    nuts_stats: np.ndarray | None
    last: Snapshot
    #: How many of its sweeps since the warm-up ended in each peak, if it jumps between peaks.
    visits: np.ndarray


class Origin(NamedTuple):
    """What tells one chain from the others."""

    seed: np.random.SeedSequence
    #: The state at which it starts, or else the position among its values that each finite cell is given first.
    start: Snapshot | int | None
    placement: Placement = Placement()


class GibbsChain:
    """A chain that runs a little at a time, and keeps every `thin`th sweep after the warm-up."""

    def __init__(
        self, scheme: Scheme, origin: Origin, options: ChainOptions, thin: int, room: int, peaks: Sequence[Peak] = ()
    ) -> None:
        """There is `room` for so many draws in all the chains together, if they are lengthened."""
        rng = np.random.Generator(np.random.SFC64(origin.seed))
        self.options = options
        self.done = 0
        self.state = state = State(scheme, rng)
        self._sites = SiteSampler(state)
        if isinstance(origin.start, Snapshot):
            state.restore(origin.start)
        else:
            find_start(state, self._sites, origin.start)
            move_to(state, origin.placement)
        #: For how many more sweeps the sites are held, so that the real numbers can come to suit them.
        self._held = 0
        if isinstance(origin.start, int) and set_switches(state, origin.start):
            self._held = options.warmup // 4

        self._peaks = peaks
        self._jumper = Jumper(state) if len(peaks) > 1 else None
        self._visits = np.zeros(len(peaks))

        self._nuts = None
        if state.density is not None:
            self._nuts = NutsChain(state.density, state.density.position.copy(), rng, options)

        kinds: dict[str, np.ndarray] = {}
        for name, values in state.views.items():
            node = scheme.hidden.nodes[name]
            if node.role == "random":
                kinds[name] = np.empty(values.shape, _storage_type(node, values))
        self._keeper = Keeper(kinds, options, thin, room)

    def record(self) -> GibbsRecord:
        nuts_stats = self._nuts.stats if self._nuts else None
        return GibbsRecord(
            self.done,
            self._keeper.thin,
            dict(self._keeper.draws),
            self._sites.vanished,
            nuts_stats,
            self.state.snapshot(),
            self._visits.copy(),
        )

    def lengthen(self, draws: int) -> None:
        """Make room for this many sweeps after the warm-up."""
        self.options = self.options._replace(draws=draws)
        self._keeper.lengthen(draws)
        if self._nuts is not None:
            self._nuts.lengthen(draws)

    def advance(self) -> None:
        """Sweep for a moment."""
        deadline = time.perf_counter() + SECONDS_AT_ONCE
        while not is_finished(self) and time.perf_counter() < deadline:
            self.sweep()
            if self._jumper is not None and 2 * self.done >= self.options.warmup:
                self._jump(self._jumper)
            self._keeper.keep(self.state.views, self.done + 1 - self.options.warmup)
            self.done += 1

    def sweep(self) -> None:
        """Update each hidden cell once, given all the others."""
        state = self.state
        if self._held:
            self._held -= 1
        else:
            self._sites.sweep()
        if self._sites.drew_fault:
            state.zero_term()  # which raises the fault's error
        for update in state.scheme.conjugate_updates:
            update.draw(state.arrays, state.rng)
        if self._nuts is not None:
            self._nuts.step()

    def _jump(self, jumper: Jumper) -> None:
        peak = jumper.jump(self._peaks)
        if self.done >= self.options.warmup:
            self._visits[peak] += 1
        if self._nuts is not None:
            self._nuts.follow_density()


def starting_corner(number: int, chains: int) -> int | None:
    """Of three chains or more, one starts at every cell's first value and one at its last.

    They then disagree if they cannot mix. The others start at random.
    """
    if chains < 3 or number >= 2:
        return None
    return 0 if number == 0 else -1


def _storage_type(node: Node, values: np.ndarray) -> type:
    """A byte holds each cell of most finite nodes, unless some are undefined and so NaN."""
    if node.domain is None or np.isnan(values).any():
        return float
    labels = node.domain.values
    return np.int8 if np.array_equal(labels, labels.astype(np.int8)) else float
