"""The options of the methods that run chains."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ppl.errors import ModelError
from ppl.infer.options import DRAWS, USUAL_CHAINS, Option, Options, count_option

_DEEPEST_TREE = 20


class ChainOptions(NamedTuple):
    """How many chains to run, for how long, and how NUTS moves in them."""

    chains: int = USUAL_CHAINS
    warmup: int = 1000
    draws: int = 1000
    #: By default 0.8, and more if the warm-up meets divergences.
    target_accept: float | None = None
    max_depth: int = 10
    #: Whether the chains may pass `draws` until their checks pass. They may unless the user has named that number.
    may_go_on: bool = False
    #: The user's starting values by name, with NaN in the cells that have none.
    init: Mapping[str, Any] = {}

    @property
    def iterations(self) -> int:
        """The length of each chain, with its warm-up."""
        return self.warmup + self.draws


def _check_target_accept(value: Any) -> float:
    if not isinstance(value, float) or not 0 < value < 1:
        raise ModelError(f"`target_accept` lies between 0 and 1, but this is {value!r}")
    return value


CHAIN_OPTIONS = (
    DRAWS,
    count_option("chains", 1, "for NUTS and Gibbs (default 4)"),
    count_option("warmup", 0, "for NUTS and Gibbs (default 1000)"),
    Option("target_accept", "for NUTS: nearer 1 takes smaller steps", float, _check_target_accept),
    count_option("max_depth", 1, "for NUTS: a trajectory takes at most 2^N leapfrog steps (default 10)"),
)


def chain_options(options: Options) -> ChainOptions:
    """The user's options, with a default for each that was not given."""
    given = ChainOptions(**{key: value for key, value in options.values.items() if key in ChainOptions._fields})
    given = given._replace(init=options.init)
    enough_each = math.ceil((options.enough or 0) / given.chains)
    draws = options.draws or max(given.draws, enough_each)
    return given._replace(draws=draws, may_go_on=not options.draws, max_depth=min(given.max_depth, _DEEPEST_TREE))
