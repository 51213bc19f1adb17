"""One collapsed chain, and the counts that it keeps."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.collapsed.census import Census
from ppl.infer.mcmc.collapsed.jumps import Jumper
from ppl.infer.mcmc.collapsed.lowering.collapsing import Collapsed
from ppl.infer.mcmc.collapsed.tempering import Ladder
from ppl.infer.mcmc.keeping import Keeper
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.running import SECONDS_AT_ONCE, is_finished


class Origin(NamedTuple):
    """What tells one chain from the others."""

    seed: np.random.SeedSequence
    #: The first position of each site. With None, they are random.
    start: np.ndarray | None = None


class Record(NamedTuple):
    """What a chain has drawn."""

    #: How many sweeps it has made, with those of the warm-up.
    done: int
    #: How many sweeps there are to each draw that it has kept.
    thin: int
    #: Over (draw, site).
    positions: np.ndarray
    #: Over (draw, slot).
    counts: np.ndarray


class CollapsedChain:
    """A chain that runs a little at a time. With some `floors`, it is tempered. With a `census`, it jumps."""

    def __init__(
        self,
        model: Collapsed,
        origin: Origin,
        options: ChainOptions,
        thin: int,
        room: int,
        floors: Sequence[float] = (),
        census: Census | None = None,
    ) -> None:
        """There is `room` for so many draws in all the chains together, if they are lengthened."""
        self.options = options
        self.done = 0
        rng = np.random.Generator(np.random.SFC64(origin.seed))
        self._ladder = Ladder(model, rng, origin.start, list(floors))
        self._jumper = Jumper(model, census, rng) if census else None
        state = self._ladder.coldest
        narrow_positions = state.positions.astype(np.min_scalar_type(model.sites.sizes.max()))
        self._keeper = Keeper({"positions": narrow_positions, "counts": state.counts}, options, thin, room)

    def record(self) -> Record:
        return Record(self.done, self._keeper.thin, **self._keeper.draws)

    def lengthen(self, draws: int) -> None:
        """Make room for this many sweeps after the warm-up."""
        self.options = self.options._replace(draws=draws)
        self._keeper.lengthen(draws)

    def advance(self) -> None:
        """Sweep for a moment."""
        deadline = time.perf_counter() + SECONDS_AT_ONCE
        while not is_finished(self) and time.perf_counter() < deadline:
            self._ladder.sweep()
            state = self._ladder.coldest
            if self._jumper is not None:
                self._jumper.jump(state)
            self._keeper.keep(
                {"positions": state.positions, "counts": state.counts}, self.done + 1 - self.options.warmup
            )
            self.done += 1
