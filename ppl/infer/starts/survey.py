"""Survey a density before it is sampled or maximised: find its peaks, and a start for each chain."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl.errors import DataError
from ppl.infer.density.starts import find_start, require_proper
from ppl.infer.density.target import Target
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.starts.candidates import Candidates
from ppl.infer.starts.concavity import is_tame
from ppl.infer.starts.dispersal import Neighbourhood
from ppl.infer.starts.ground import Ground, ground_of, sources_for
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import is_mixed, positions_of
from ppl.infer.starts.scales import ScalePeak, has_flat_prior, others_than, scales_of, scan_of
from ppl.native.gradient import Evaluator
from ppl.optimise.multistart import Budget, Multistart, Space, Summit
from ppl.optimise.objective import is_finite

_MOST_GRADIENTS = 60_000
_LEAST_BUDGET = 600
_MOST_WORK = 1e8  # gradients times the cells that each goes through
#: So much costs next to nothing, and is spent on lesser peaks even when the highest is sure.
_TRIFLING_GRADIENTS = 800
_TRIFLING_WORK = 3e4
_MANY_COORDINATES = 40  # beyond these, more gradients seldom find a better start
_DEPTH = 30.0  # with one more for each coordinate: how far below the best a peak may still have mass
_COMPARABLE_MASS = 3.0  # a difference of logarithms, within which peaks share the chains
_WILD_FALL = 1e6  # of the log density, for each cell
_MOST_WEIGHED = 8  # peaks
_SCALE_DEPTH = 14.0  # how far below the heaviest a peak along the scales may still count, in the log of its mass
_SCALE_SCATTER = 0.2


class Peak(NamedTuple):
    position: np.ndarray
    height: float


def gradient_budget(problem: Problem, coordinates: int, limit: int = _MOST_GRADIENTS) -> Budget:
    """Say how many gradients a search is to take. They are fewer where each is costly."""
    work = _work(problem)
    most = _MOST_GRADIENTS if coordinates <= _MANY_COORDINATES else _MOST_GRADIENTS / 10
    most = max(min(_MOST_WORK / work, most, limit), _LEAST_BUDGET)
    return Budget(least=int(min(_TRIFLING_WORK / work, _TRIFLING_GRADIENTS)), most=int(most))


def _work(problem: Problem) -> float:
    """Estimate the cells that one gradient goes through."""
    work = 1.0
    for name in relevant(problem.graph, problem.evidence):
        node = problem.graph.nodes[name]
        cells = math.prod(node.shape)
        work += cells * (node.domain.size if node.domain and is_unknown(problem, name) else 1)
        if node.event_rank:  # a matrix may have to be factorised
            work += node.shape[-1] ** 3 / 10
    return work


def needs_search(target: Target) -> bool:
    """Tell whether a density may have several peaks, or a plateau. One that sums over finite unknowns may."""
    problem = target.problem
    if not target.function.size:
        return False
    names = [*target.names, *(target.block.hidden if target.block else [])]

    def decide() -> bool:
        return _is_mixture(problem) or not is_tame(problem, names)

    return problem.graph.cached(("needs search", *names), decide, problem.evidence)


def peaks_along_scales(target: Target) -> list[ScalePeak]:
    """Give the peaks of some weight, heaviest first, if a density that is not searched has more than one of any."""
    peaks = [] if needs_search(target) else scan_of(target).peaks
    if len(peaks) < 2:
        return []
    return [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - _SCALE_DEPTH]


def require_held_scales(target: Target) -> None:
    """Refuse a posterior that is improper along a scale with a flat prior."""
    problem = target.problem

    def has_flat_scale() -> bool:
        return any(map(has_flat_prior, scales_of(target)))

    if problem.graph.cached(("has flat scale", *target.names), has_flat_scale, problem.evidence):
        scan_of(target).require_proper()


def _is_mixture(problem: Problem) -> bool:
    """Tell whether the evidence rests on a finite unknown."""
    nodes = problem.graph.nodes
    read = {parent for name in relevant(problem.graph, problem.evidence) for parent in nodes[name].parents}
    return any(nodes[name].domain and nodes[name].role == "random" and is_unknown(problem, name) for name in read)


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
        search = self._search(self._ground.held_scales)
        summits = search.summits(_DEPTH + self._target.function.size)
        self.is_doubtful = len(summits) > 1 and summits[0].visits == 1 and search.arrivals < 2
        return summits

    @property
    def peaks(self) -> list[Peak]:
        """The local maxima, best first."""
        along_scales = [Peak(peak.point.position, peak.point.height) for peak in peaks_along_scales(self._target)]
        return along_scales or [Peak(summit.position, summit.height) for summit in self.summits if summit.is_peak]

    def starts(self, chains: int, init: Init) -> list[np.ndarray | None]:
        """Give each chain a start near a peak of some weight, or near `init`. None leaves a chain to find its own."""
        is_given = not init.keys().isdisjoint(self._target.names)
        if not is_given and peaks_along_scales(self._target):
            return self._starts_along_scales(chains)
        summits = [self.summit_at(init)] if is_given else self.summits
        if not summits and not needs_search(self._target) and self._is_far_from_zero():
            summits = self._search(self._ground.held_scales).summits(depth=0)
        if not summits:
            return [None] * chains
        peaks = [summit for summit in summits if summit.is_peak and summit.height > summits[0].height - _DEPTH]
        free = np.isnan(self._ground.held_scales)
        places = [Neighbourhood(self._density, summit, free) for summit in peaks[:_MOST_WEIGHED] or summits[:1]]
        places.sort(key=lambda place: -round(place.log_mass, 1))
        places = [place for place in places if place.log_mass > places[0].log_mass - _COMPARABLE_MASS]
        starts = [places[chain % len(places)].draw(self._rng) for chain in range(chains)]
        require_proper(self._target, self._density, starts[0])
        return list(starts)

    def _starts_along_scales(self, chains: int) -> list[np.ndarray | None]:
        """Share the chains among the peaks of comparable mass. The scales are scattered little, to stay there."""
        peaks = peaks_along_scales(self._target)
        points = [peak.point for peak in peaks if peak.log_mass > peaks[0].log_mass - _COMPARABLE_MASS]
        starts: list[np.ndarray | None] = []
        for chain in range(chains):
            position, _, widths = points[chain % len(points)]
            spreads = np.full(len(position), _SCALE_SCATTER)
            spreads[others_than(scan_of(self._target).scales, len(position))] = widths
            start = position + spreads * self._rng.uniform(-1, 1, len(position))
            starts.append(start if is_finite(*self._density(start)) else position)
        require_proper(self._target, self._density, points[0].position)
        return starts

    def _is_far_from_zero(self) -> bool:
        """Tell whether small numbers are so wild a start that a warm-up might not recover, though there is one peak.

        That is so where the data has a large offset, or an input has large units.
        """
        size = self._target.function.size
        height, _ = self._density(np.full(size, 0.5))
        return size > 0 and not height > -_WILD_FALL * _work(self._target.problem)

    def summit_at(self, init: Init) -> Summit:
        """Give the point that has the values of `init`, and at which the other unknowns suit those best."""
        target = self._target
        values = {name: cells[None] for name, cells in init.items()}
        (given,) = positions_of(target, values)
        held = np.where(np.isnan(given), self._ground.held_scales, given)
        position = held
        if np.isnan(held).any():
            best = self._search(held).summits(depth=0)
            if not best:
                raise self._impossible(init)
            position = best[0].position
            (given,) = positions_of(target, values, position[None])  # a support may move with the others
            position = np.where(np.isnan(given), position, given)
        _require_all_placed(target, init, given)

        space = Space(self._ground.plain, np.ones(target.function.size, bool))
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
        space = Space(self._ground.plain, free, shuns_poles=_is_mixture(target.problem))
        search = Multistart(self._density, space, self._candidates, self._rng)
        search.run(gradient_budget(target.problem, int(free.sum()), self._most_gradients))
        return search

    @cached_property
    def _density(self) -> Evaluator:
        return Evaluator(self._target.function)

    @cached_property
    def _ground(self) -> Ground:
        return ground_of(self._target)

    @cached_property
    def _candidates(self) -> Candidates:
        target = self._target
        make = partial(sources_for, target, rng=self._rng)
        return Candidates(make, self._ground.plain, target.function.parts.values(), self._rng, self._ground.sources)


def _require_all_placed(target: Target, init: Init, given: np.ndarray) -> None:
    """Refuse a value that has got no number, since other unknowns put it outside its support."""
    for unknown in target.unknowns:
        node = unknown.node
        part = target.function.parts.get(unknown.raw.name)
        has_number_for_each_cell = unknown.raw.shape == node.shape and not is_mixed(unknown)
        if part is None or node.name not in init or not has_number_for_each_cell:
            continue
        if np.any(np.isnan(given[part]) & ~np.isnan(init[node.name]).ravel()):
            message = f"`init` starts `{node.name}` outside the bounds that the other unknowns give it"
            raise DataError(message, node.span, "give those unknowns starts that allow it")
