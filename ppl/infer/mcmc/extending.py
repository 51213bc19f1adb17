"""Run chains until their checks pass, or until it is plain that they will not.

After each round the draws are judged. If some transitions diverged, new chains start with smaller steps. If the chains
have not mixed, they go on for about as long as their figures call for. No decision rests on the clock, so one seed
gives one result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ppl.infer.log_joint import relevant
from ppl.infer.mcmc.convergence import Mixing
from ppl.infer.mcmc.divergences import divergence_warnings, smaller_steps
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.notices import FAILING_ESS, interrupted
from ppl.infer.problem import Problem, count_cells
from ppl.ir.graph import Graph

#: The chains grow to at most this many times their usual length.
MOST_GROWTH = 32
#: All the rounds together may take this much work or, if that is more, so many times the work of the first.
_MOST_WORK = 5e9
MOST_TIMES_FIRST = 4
_MOST_RESTARTS = 3
#: What a gradient costs, however small the model is.
_OVERHEAD = 100

#: A round aims this far past the length that seems to be needed, and multiplies the length by a factor in this range.
_MARGIN = 1.25
_LEAST_FACTOR = 1.5
_GREATEST_FACTOR = 4
_ROUND_NUMBER = 500
#: Chains have stalled if so many times the draws have not made them worth so many times as much.
_STALLED_DRAWS = 4
_STALLED_WORTH = 1.5
#: The share of trajectories that may reach `max_depth` before that is blamed for poor mixing.
_MOST_CUT_SHORT = 0.05


class Sample(Protocol):
    """What some chains have drawn after their warm-up."""

    @property
    def length(self) -> int:
        """How many iterations each has made."""

    @property
    def values(self) -> Mapping[str, np.ndarray]:
        """The draws that were kept, with the chains end to end."""

    @property
    def stats(self) -> Mapping[str, np.ndarray]:
        """The statistics of each transition by NUTS, over (chain, iteration). It is empty if there were none."""


AnySample = TypeVar("AnySample", bound=Sample)


class Costs(NamedTuple):
    """What a sampler's chains take. Work is counted in cells that are computed."""

    per_iteration: float
    per_gradient: float
    #: The most draws in each chain for which there is memory.
    longest: int


def gradient_cost(problem: Problem, names: Iterable[str]) -> float:
    """About how many cells are computed for one gradient in some unknowns."""
    return _OVERHEAD + count_cells(problem.graph, relevant(problem.graph, problem.evidence, list(names)))


class _Round(NamedTuple, Generic[AnySample]):
    """Some chains as they stood when they were judged."""

    options: ChainOptions
    sample_to: Callable[[int], AnySample]
    sample: AnySample
    mixing: Mixing

    @property
    def diverged(self) -> float:
        """The share of the transitions that diverged."""
        stats = self.sample.stats
        return float(np.mean(stats["diverging"] > 0)) if stats else 0.0

    @property
    def is_crawling(self) -> bool:
        """Whether the steps are so small that trajectories are cut short, and the chains mix too poorly to pass."""
        is_cut_short = np.mean(self.sample.stats["tree_depth"] >= self.options.max_depth) > _MOST_CUT_SHORT
        return bool(is_cut_short) and self.mixing.shortfall > 1


class Extender(Generic[AnySample]):
    """It runs one sampler's chains, round after round, and keeps count of their work."""

    def __init__(
        self,
        graph: Graph,
        start_chains: Callable[[ChainOptions], Callable[[int], AnySample]],
        costs: Costs,
        meets_wall: Callable[[AnySample], bool],
    ) -> None:
        """`start_chains` makes new chains, and gives the function that runs them to a length.

        `meets_wall` tells whether the density drops to zero near some draws, where steps of any size would diverge.
        """
        self._graph = graph
        self._start_chains = start_chains
        self._costs = costs
        self._meets_wall = meets_wall
        self._work = 0.0
        self._budget = _MOST_WORK
        self._restarts_left = _MOST_RESTARTS
        self._longest = costs.longest
        #: For each length that the present chains have had, their least effective sample size.
        self._worth: dict[int, float] = {}

    def run(self, options: ChainOptions, advice: str) -> tuple[AnySample, list[str]]:
        """Give the last sample, and what the checks make of it. `advice` is for chains that disagree."""
        if options.target_accept is not None:
            self._restarts_left = 0
        self._longest = min(self._longest, MOST_GROWTH * options.draws) if options.may_go_on else 0
        latest = self._start(options)
        self._budget = max(_MOST_WORK, MOST_TIMES_FIRST * self._work)

        try:
            while latest.sample.length == latest.options.draws:
                following = self._with_smaller_steps(latest) or self._lengthened(latest)
                if following is None:
                    return latest.sample, self._warnings(latest, advice)
                if following.sample.length < latest.sample.length:
                    raise KeyboardInterrupt
                latest = following
            how_far = f"after {latest.sample.length:,} of {latest.options.draws:,} draws in each chain"
        except KeyboardInterrupt:  # the round in hand has fewer draws to keep than the one before it
            how_far = f"after {latest.sample.length:,} draws in each chain"
        return latest.sample, interrupted(how_far, self._warnings(latest, advice))

    def _start(self, options: ChainOptions) -> _Round[AnySample]:
        started = self._judged(options, self._start_chains(options))
        self._work += options.iterations * self._work_per_draw(started)
        return started

    def _judged(self, options: ChainOptions, sample_to: Callable[[int], AnySample]) -> _Round[AnySample]:
        sample = sample_to(options.draws)
        mixing = Mixing(self._graph, sample.values, options._replace(draws=sample.length))
        return _Round(options, sample_to, sample, mixing)

    def _work_per_draw(self, latest: _Round[AnySample]) -> float:
        """The work for one more draw in every chain."""
        stats = latest.sample.stats
        gradients = stats["n_steps"].mean() if stats else 0
        return latest.options.chains * (self._costs.per_iteration + gradients * self._costs.per_gradient)

    def _with_smaller_steps(self, latest: _Round[AnySample]) -> _Round[AnySample] | None:
        """New chains that take smaller steps, if those may cure some divergences."""
        if not (latest.diverged and self._restarts_left) or latest.mixing.are_apart:
            return None
        if self._work + latest.options.iterations * self._work_per_draw(latest) > self._budget:
            return None
        if self._meets_wall(latest.sample):
            return None
        self._restarts_left -= 1
        restarted = self._start(smaller_steps(latest.options, latest.sample.stats))
        if restarted.is_crawling and restarted.mixing.least_ess < latest.mixing.least_ess:
            self._restarts_left = 0  # as at the cliff that ends a vague gamma's plateau, which no one step size suits
            return None
        self._worth.clear()
        return restarted

    def _lengthened(self, latest: _Round[AnySample]) -> _Round[AnySample] | None:
        """The same chains with more draws, if they need more and those may help."""
        length = latest.sample.length
        mixing = latest.mixing
        if mixing.shortfall <= 1:
            return None
        affordable = length + (self._budget - self._work) / self._work_per_draw(latest)
        longest = _ROUND_NUMBER * int(min(self._longest, affordable) / _ROUND_NUMBER)
        if longest <= length or self._is_hopeless(mixing, length, longest):
            return None

        self._worth[length] = mixing.least_ess
        factor = min(max(_MARGIN * mixing.shortfall, _LEAST_FACTOR), _GREATEST_FACTOR)
        draws = min(longest, _ROUND_NUMBER * math.ceil(factor * length / _ROUND_NUMBER))
        longer = self._judged(latest.options._replace(draws=draws), latest.sample_to)
        self._work += (draws - length) * self._work_per_draw(longer)
        return longer

    def _is_hopeless(self, mixing: Mixing, length: int, longest: int) -> bool:
        """Whether the chains are apart, have stalled, or would still fail at the greatest length."""
        ess = mixing.least_ess
        if mixing.are_apart or ess * longest / length < FAILING_ESS / 2:
            return True
        earlier = [worth for then, worth in self._worth.items() if _STALLED_DRAWS * then <= length]
        return ess < FAILING_ESS and any(ess < _STALLED_WORTH * worth for worth in earlier)

    def _warnings(self, latest: _Round[AnySample], advice: str) -> list[str]:
        sample = latest.sample
        of_mixing = latest.mixing.warnings(advice)
        warnings = list(of_mixing)
        if latest.diverged:
            warnings += divergence_warnings(self._graph, sample.values, sample.stats, self._meets_wall(sample))
        if of_mixing and sample.stats:
            warnings += _depth_warnings(sample.stats["tree_depth"], latest.options)
        return warnings


def _depth_warnings(depths: np.ndarray, options: ChainOptions) -> Sequence[str]:
    """Trajectories that are cut short bias nothing, so they are spoken of only as a cause of poor mixing."""
    cut_short = (depths >= options.max_depth).mean()
    if cut_short <= _MOST_CUT_SHORT:
        return []
    return [
        f"{cut_short:.0%} of the trajectories were cut short at `max_depth`, which makes sampling slow; "
        "look for unknowns that the data cannot tell apart, or a prior that is improper"
    ]


def describe_rounds(options: ChainOptions) -> str:
    """What `explain` says of the rounds that may follow the first."""
    if not options.may_go_on:
        return f"each chain makes {options.draws:,} draws"
    return f"each chain makes {options.draws:,} draws, and up to {MOST_GROWTH * options.draws:,} until the checks pass"
