"""Find the separate peaks of a Gibbs sampler whose chains stay apart, so that new chains can jump between them.

Short chains, the scouts, start from many places, and are sorted by the peaks in which they settle. If there are too
many peaks, or jumps between them fail, the first chains are kept. They disagree, and the checks then say so.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import as_written
from ppl.infer.mcmc.gibbs.chain import GibbsChain, Origin
from ppl.infer.mcmc.gibbs.hybrids import are_separate, hybrids
from ppl.infer.mcmc.gibbs.jumps import Jumper, Peak, Point
from ppl.infer.mcmc.gibbs.state import Scheme, Snapshot, State
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.passages import NEGLIGIBLE, POOR_OVERLAP, Passage, heaviest_first, passage_of
from ppl.runtime.threads import seed_for

#: The sign is looked for in about so many draws of each half of a chain, and so many cells.
_FEWEST_DRAWS = 50
_MOST_CELLS = 500

_SCOUT_WARMUP = 200
_SCOUT_DRAWS = 100
#: The search ends when so many scouts in a row find no new peak.
_QUIET_SCOUTS = 12
_QUIET_HYBRIDS = 4
_MOST_SCOUTS = 48
_MOST_PEAKS = 8
_TRIALS = 25


class Place(NamedTuple):
    """A peak, with what a scout saw there."""

    peak: Peak
    points: list[Point]
    last: Snapshot
    #: The mean of the points' log densities.
    height: float
    #: How many scouts have settled there.
    scouts: int = 1


class Found(NamedTuple):
    """What a search has found."""

    #: There are none if jumps cannot help.
    places: list[Place]
    are_too_many: bool = False


def are_apart(values: Mapping[str, np.ndarray], chains: int) -> bool:
    """Tell whether, in some cell, two halves of chains are further apart than their spreads."""
    by_chain = [draws.reshape(chains, len(draws) // chains, -1) for draws in values.values() if draws.size]
    half = by_chain[0].shape[1] // 2 if by_chain else 0
    if half < _FEWEST_DRAWS:
        return False
    rows = np.linspace(0, 2 * half - 1, 2 * _FEWEST_DRAWS).astype(int)
    some = [draws[:, :, :: 1 + draws.shape[2] // _MOST_CELLS][:, rows] for draws in by_chain]
    halves = np.concatenate(some, axis=2, dtype=float).reshape(2 * chains, _FEWEST_DRAWS, -1)
    means = halves.mean(axis=1)
    spreads = halves.std(axis=1)
    return bool(np.any((means - spreads).max(axis=0) > (means + spreads).min(axis=0) + 1e-9 * np.abs(means[0])))


def find_places(
    scheme: Scheme, ends: Sequence[Snapshot], options: ChainOptions, seed: np.random.SeedSequence, agree: bool
) -> Found:
    """Search for the peaks that are of some account. The first chains stopped at the `ends`.

    If those chains `agree`, and every scout settles where they are, there is no need for new ones.
    """
    corners = range(min(_MOST_PEAKS, scheme.sites.sizes.max(initial=0)))
    starts = [*ends, *corners, *[None] * _MOST_SCOUTS]
    numbers = itertools.count()

    def scout_from(start: Snapshot | int | None) -> Place:
        return _scout(scheme, Origin(seed_for(seed, next(numbers)), start), options)

    seen: list[Place] = []
    places: list[Place] = []
    quiet = 0
    for start in starts:
        _admit(scout_from(start), seen)
        known = {id(place.peak) for place in places}
        places = _worth_trying(seen)
        quiet = quiet + 1 if known.issuperset(id(place.peak) for place in places) else 0
        if len(places) > _MOST_PEAKS:
            return Found([], are_too_many=True)
        if quiet >= _QUIET_SCOUTS and start is None:
            if agree and len(seen) == 1:
                return Found([])
            return _with_hybrids(seen, State(scheme, np.random.default_rng(0)), scout_from)
    return Found([])


def _with_hybrids(seen: list[Place], state: State, scout_from: Callable[[Snapshot], Place]) -> Found:
    """Send scouts to the hybrids that may be new peaks, the highest first, until those turn up no more."""
    jumper = Jumper(state)
    tried: list[Peak] = []
    quiet = 0
    for _ in range(_MOST_SCOUTS):
        places = _worth_trying(seen)
        if len(places) > _MOST_PEAKS:
            break
        peaks = [place.peak for place in seen]
        floor = max(place.height for place in places) - NEGLIGIBLE
        promising = []
        for place in places:
            jumper.restore(place.last)
            for hybrid in hybrids(place.peak, peaks):
                if all(are_separate(hybrid, known) for known in (*peaks, *tried)):
                    point, _ = jumper.mapped(place.points[-1], place.peak, hybrid)
                    fall = jumper.move_to(place.points[-1]) - jumper.move_to(point)
                    if place.height - fall > floor:
                        promising.append((place.height - fall, hybrid, state.snapshot()))
        if not promising or quiet == _QUIET_HYBRIDS:
            return Found(_passable(places, jumper))

        _, hybrid, start = max(promising, key=lambda each: each[0])
        tried.append(hybrid)
        _admit(scout_from(start), seen)
        quiet = quiet + 1 if len(seen) == len(peaks) else 0
    return Found([], are_too_many=True)


def _admit(new: Place, seen: list[Place]) -> None:
    """Count a scout in its place, or add one for it. A scout that was on its way between places is like several."""
    homes = [number for number, place in enumerate(seen) if not are_separate(new.peak, place.peak)]
    if not homes:
        seen.append(new)
    elif len(homes) == 1:
        home = seen[homes[0]]
        if new.height > home.height + NEGLIGIBLE:
            seen[homes[0]] = new
        elif new.height > home.height - NEGLIGIBLE:
            seen[homes[0]] = home._replace(scouts=home.scouts + 1)


def _scout(scheme: Scheme, origin: Origin, options: ChainOptions) -> Place:
    short = options._replace(warmup=_SCOUT_WARMUP, draws=_SCOUT_DRAWS)
    chain = GibbsChain(scheme, origin, short, thin=_SCOUT_DRAWS, room=0)
    jumper = Jumper(chain.state)
    points = []
    for _ in range(short.iterations):
        chain.sweep()
        points.append(jumper.point())
    points = points[_SCOUT_WARMUP:]
    last = chain.state.snapshot()
    some = points[:: _SCOUT_DRAWS // _TRIALS]
    height = np.mean([jumper.move_to(point) for point in some])
    return Place(jumper.peak_of(points), some, last, float(height))


def _worth_trying(places: Sequence[Place]) -> list[Place]:
    """Give the places that are nearly as high as any, and the lower ones that are wide and that several scouts found.

    The others are mostly no peaks, but passing states such as a grid with a wall between two domains.
    """
    best = max(places, key=lambda place: place.height)

    def is_worth_trying(place: Place) -> bool:
        drop = best.height - place.height
        gain_in_width = place.peak.entropy - best.peak.entropy
        return drop < NEGLIGIBLE or (place.scouts > 1 and drop - gain_in_width < NEGLIGIBLE)

    return [place for place in places if is_worth_trying(place)]


def _passable(places: Sequence[Place], jumper: Jumper) -> list[Place]:
    """Give the places that trial jumps show to be of some account, or none if one of those is out of their reach."""
    best, *others = sorted(places, key=lambda place: -place.height)

    def log_ratios(start: Place, end: Place) -> list[float]:
        jumper.restore(start.last)
        return [jumper.log_ratio(point, start.peak, end.peak) for point in start.points]

    passages = [Passage(), *[passage_of(log_ratios(best, other), log_ratios(other, best)) for other in others]]
    kept = heaviest_first(passages)
    if len(kept) > 1 and any(passages[number].overlap < POOR_OVERLAP for number in kept):
        return []
    return [[best, *others][number] for number in kept]


def telling_name(scheme: Scheme, places: Sequence[Place]) -> str:
    """Name the variable in which some peaks differ most."""
    ranges = np.nan_to_num(np.ptp([place.last.values for place in places], axis=0))
    by_name = scheme.sites.views(ranges)
    return as_written(max(by_name, key=lambda name: by_name[name].sum()))
