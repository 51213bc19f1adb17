"""Survey a density before it is sampled or maximised: find its peaks, and a start for each chain.

A hierarchy has no highest point, since its density grows without bound as a scale shrinks and the effects close up. So
the scales of groups are held at a middling value during the search, which then cannot enter the funnel's neck.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.errors import DataError
from ppl.infer.density.starts import find_start, require_proper
from ppl.infer.density.target import Target
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.starts.candidates import Candidates, Sources, prior_draws
from ppl.infer.starts.concavity import LOCATIONS, is_tame
from ppl.infer.starts.dispersal import Neighbourhood
from ppl.infer.starts.guesses import guesses
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import plain_coordinates, positions_of
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.native.gradient import Evaluator
from ppl.optimise.multistart import Multistart, Space, Summit

_MOST_GRADIENTS = 60_000
_LEAST_GRADIENTS = 600
_MOST_WORK = 1e8  # gradients times the cells that each goes through
_MANY_COORDINATES = 40  # beyond these, more gradients seldom find a better start
_DEPTH = 30.0  # with one more for each coordinate: how far below the best a peak may still have mass
_COMPARABLE_MASS = 3.0  # a difference of logarithms, within which peaks share the chains
_MOST_WEIGHED = 8  # peaks
_VAGUE_LOGARITHM = 5.0  # the range of the middle half of a prior's draws


class Peak(NamedTuple):
    position: np.ndarray
    height: float


def gradient_budget(problem: Problem, coordinates: int) -> int:
    """Give the most gradients that a search may take. They are fewer where each is costly."""
    work = 1.0
    for name in relevant(problem.graph, problem.evidence):
        node = problem.graph.nodes[name]
        cells = math.prod(node.shape)
        work += cells * (node.domain.size if node.domain and is_unknown(problem, name) else 1)
        if node.event_rank:  # a matrix may have to be factorised
            work += node.shape[-1] ** 3 / 10
    most = _MOST_GRADIENTS if coordinates <= _MANY_COORDINATES else _MOST_GRADIENTS / 10
    return int(max(min(_MOST_WORK / work, most), _LEAST_GRADIENTS))


def needs_search(target: Target) -> bool:
    """Tell whether a density may have several peaks, or a plateau. One that sums over finite unknowns may."""
    problem = target.problem
    if not target.function.size:
        return False
    names = [*target.names, *(target.block.hidden if target.block else [])]

    def decide() -> bool:
        read = {parent for name in relevant(problem.graph, problem.evidence) for parent in nodes[name].parents}
        is_mixture = any(nodes[name].domain and _is_hidden(problem, name) for name in read)
        return is_mixture or not is_tame(problem, names)

    nodes = problem.graph.nodes
    return problem.graph.cached(("needs search", *names), decide, problem.evidence)


def _is_hidden(problem: Problem, name: str) -> bool:
    return problem.graph.nodes[name].role == "random" and is_unknown(problem, name)


class Survey:
    """What is known of a density's shape before any chain has run. All positions are the target's own numbers."""

    def __init__(self, target: Target, rng: np.random.Generator, most_gradients: int = _MOST_GRADIENTS) -> None:
        self._target = target
        self._rng = rng
        self._most_gradients = most_gradients
        #: Whether a search has reached its highest end just once, so that there may well be a higher one.
        self.is_doubtful = False

    @cached_property
    def summits(self) -> list[Summit]:
        """The distinct ends of the ascents, best first, be they peaks or not. There are none if no search is needed."""
        if not needs_search(self._target):
            return []
        search = self._search(self._held_scales)
        summits = search.summits(_DEPTH + self._target.function.size)
        self.is_doubtful = len(summits) > 1 and summits[0].visits == 1 and search.arrivals < 2
        return summits

    @property
    def peaks(self) -> list[Peak]:
        """The local maxima, best first."""
        return [Peak(summit.position, summit.height) for summit in self.summits if summit.is_peak]

    def more(self, count: int) -> np.ndarray:
        """Give up to `count` further candidates at which the density is finite."""
        self._candidates.held[:] = np.nan
        candidates = self._candidates(4 * count)
        is_finite = np.array([math.isfinite(self._density(candidate)[0]) for candidate in candidates])
        return candidates[is_finite][:count]

    def starts(self, chains: int, init: Init) -> list[np.ndarray | None]:
        """Give each chain a start near a peak of some weight, or near `init`. None leaves a chain to find its own."""
        is_given = not init.keys().isdisjoint(self._target.names)
        summits = [self.summit_at(init)] if is_given else self.summits
        if not summits:
            return [None] * chains
        peaks = [summit for summit in summits if summit.is_peak and summit.height > summits[0].height - _DEPTH]
        free = np.isnan(self._held_scales)
        places = [Neighbourhood(self._density, summit, free) for summit in peaks[:_MOST_WEIGHED] or summits[:1]]
        places.sort(key=lambda place: -round(place.log_mass, 1))
        places = [place for place in places if place.log_mass > places[0].log_mass - _COMPARABLE_MASS]
        starts = [places[chain % len(places)].draw(self._rng) for chain in range(chains)]
        require_proper(self._target, self._density, starts[0])
        return list(starts)

    def summit_at(self, init: Init) -> Summit:
        """Give the point that has the values of `init`, and at which the other unknowns suit those best."""
        target = self._target
        (given,) = positions_of(target, {name: cells[None] for name, cells in init.items()})
        held = np.where(np.isnan(given), self._held_scales, given)
        position = held
        if np.isnan(held).any():
            best = self._search(held).summits(depth=0)
            if not best:
                raise self._impossible(init)
            position = best[0].position

        space = Space(self._plain, np.ones(target.function.size, bool))
        summit = Multistart(self._density, space, self._candidates, self._rng).measured(position)
        if summit is None:
            raise self._impossible(init)
        return summit

    def _impossible(self, init: Init) -> DataError:
        find_start(self._target, self._density, self._rng)  # this raises if the model itself is at fault
        return DataError("the density is not finite at `init`", hint="give other values, or leave some out")

    def _search(self, held: np.ndarray) -> Multistart:
        target = self._target
        self._candidates.held = held.copy()
        free = np.isnan(held)
        search = Multistart(self._density, Space(self._plain, free), self._candidates, self._rng)
        search.run(min(gradient_budget(target.problem, int(free.sum())), self._most_gradients))
        return search

    @cached_property
    def _density(self) -> Evaluator:
        return Evaluator(self._target.function)

    @cached_property
    def _plain(self) -> np.ndarray:
        return plain_coordinates(self._target)

    @cached_property
    def _candidates(self) -> Candidates:
        target = self._target
        problem = target.problem

        def make(count: int) -> Sources:
            guessed = guesses(problem, target.names, count, self._rng)
            drawn = guessed | prior_draws(problem, target.names, count, self._rng)
            both = {name: np.concatenate([guessed[name], drawn[name]]) for name in target.names}
            return Sources(*np.split(positions_of(target, both), 2))

        return Candidates(make, self._plain, target.function.parts.values(), self._rng)

    @cached_property
    def _held_scales(self) -> np.ndarray:
        """The numbers of the groups' scales, and NaN for all others.

        Each is at its prior's median or, if that prior is vague, at the median of what the data suggests.
        """
        target = self._target
        held = np.full(target.function.size, np.nan)
        scales = _group_scales(target)
        for unknown in target.unknowns:
            part = target.function.parts.get(unknown.raw.name)
            if part is not None and unknown.node.name in scales:
                guessed, drawn = (numbers[:, part] for numbers in self._candidates.sources)
                held[part] = [_middling(*columns) for columns in zip(guessed.T, drawn.T, strict=True)]
        return held


def _group_scales(target: Target) -> set[str]:
    """Name what sets the spread of an array of unknowns, and is not itself where some data lies."""
    graph = target.problem.graph
    read: list[str] = []
    for name in target.names:
        node = graph.nodes[name]
        for dist in branches(node.expr):
            if isinstance(dist, ir.Dist) and math.prod(node.shape) > 1 and name not in target.problem.evidence.values:
                for parameter, argument in zip(dist.family.parameters, dist.args, strict=False):
                    if parameter.name not in LOCATIONS:
                        read += argument.names
    scales = set()
    while read:
        name = read.pop()
        if name not in scales and name not in graph.constants:
            scales.add(name)
            if graph.nodes[name].role == "deterministic":
                read += graph.nodes[name].parents
    return scales


def _middling(guessed: np.ndarray, drawn: np.ndarray) -> float:
    """Give the median of a number's draws from its prior, unless those are vague, and then that of its guesses."""
    usable = np.sort(drawn[~np.isnan(drawn)])
    quarter = len(usable) // 4
    if len(usable) > 0.9 * len(drawn) and usable[-1 - quarter] - usable[quarter] < _VAGUE_LOGARITHM:
        return float(usable[len(usable) // 2])
    usable = guessed[~np.isnan(guessed)]
    return float(np.median(usable)) if usable.size else 0.0
