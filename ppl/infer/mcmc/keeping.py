"""Which sweeps of a Gibbs chain are kept. A large model keeps only every `thin`th, so that its draws fit in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ppl.infer.mcmc.options import ChainOptions, chain_options
from ppl.infer.mcmc.running import with_rows
from ppl.infer.options import Options
from ppl.infer.problem import Problem, require_room

_FEWEST_IN_CHAIN = 10


def thinning(problem: Problem, names: Iterable[str], room: float, options: Options) -> int:
    """How many sweeps there are to each draw of `names` that is kept, if there is `room` for so many draws in all.

    It is 1 if the user has named the number of draws.
    """
    chain = chain_options(options)

    def kept(thin: int) -> int:
        return chain.chains * (chain.draws // thin)

    thin = 1
    if not options.draws:
        allowed = max(room, options.enough_to_judge(), _FEWEST_IN_CHAIN * chain.chains)
        thin = min(math.ceil(kept(1) / allowed), chain.draws)
        while thin > 1 and kept(thin) < options.enough_to_judge():
            thin -= 1
    require_room(problem, names, kept(thin), "draw fewer, or raise `memory`")
    return thin


class Keeper:
    """It copies some arrays of one chain after every `thin`th sweep that follows the warm-up."""

    def __init__(self, kinds: Mapping[str, np.ndarray], options: ChainOptions, thin: int, room: int) -> None:
        """`kinds` have the shapes and types of the copies. There is `room` for so many draws in all the chains."""
        self.thin = thin
        count = options.draws // thin
        self.draws = {name: np.empty((count, *kind.shape), kind.dtype) for name, kind in kinds.items()}
        self._most = max(2 * count, room // options.chains)

    def lengthen(self, sweeps: int) -> None:
        """Make room for this many sweeps after the warm-up. If there is none, every other draw is dropped."""
        while sweeps // self.thin > self._most:
            self.thin *= 2
            self.draws = {name: kept[1::2].copy() for name, kept in self.draws.items()}
        self.draws = {name: with_rows(kept, sweeps // self.thin) for name, kept in self.draws.items()}

    def keep(self, arrays: Mapping[str, np.ndarray], sweeps_since_warmup: int) -> None:
        if sweeps_since_warmup > 0 and sweeps_since_warmup % self.thin == 0:
            row = sweeps_since_warmup // self.thin - 1
            for name, draws in self.draws.items():
                draws[row] = arrays[name]
