"""Look for the mass that q leaves out, which draws from q cannot see.

The other factors fit themselves to a finite cell's likely state, and that makes its other states look far worse than
they are. So a cell is *flipped*: it is held in another state s while the rest climbs. The bound L(s) of that climb is
at most log p(y, cell = s), so log Σ exp L(s) over the cell's states is a second lower bound on the log evidence. The
cell is then let go, and the climb may end at an optimum that no start has found.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.mean_field.ascent import RIVALRY, Ascent, Climb
from ppl.infer.mean_field.factors.finite import FiniteFactor, Flip
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.optima import ALIKE, is_mirror_image, is_same
from ppl.infer.mean_field.starts import hard_start
from ppl.infer.mean_field.terms import LOG_ZERO, VALUE, Beliefs

#: The climbs of one round together have about this many entries of tables in a sweep. A term costs some more.
_ENTRIES = 1 << 20
_ENTRIES_PER_TERM = 2000
_FEWEST_FLIPS = 2
_MOST_FLIPS = 32
_MOST_HARD_STARTS = 10
#: Each better optimum is flipped in its turn, up to this many times.
_MOST_ROUNDS = 4
#: With more finite names than this, only the continuous factors respond while flips are ranked.
_MOST_RESPONDING = 8


class Explored(NamedTuple):
    ascent: Ascent
    #: The bound is surely at least this far below the log evidence.
    least_gap: float


class _Prospect(NamedTuple):
    """A flip, with a guess at the odds that q denies its state."""

    flip: Flip
    #: Its place among the flips of its own name, from the most promising.
    rank: int
    missed_odds: float


def explore(model: Factorisation, ascent: Ascent, seed: np.random.SeedSequence) -> Explored:
    """Try hard starts and flips, as many as the model's size allows."""
    if model.has_one_optimum:
        return Explored(ascent, 0.0)
    explorer = _Explorer(model, ascent)
    rng = np.random.default_rng(seed)
    for number in range(min(explorer.climbs // 4, _MOST_HARD_STARTS)):
        explorer.try_hard_start(number, rng)
    for _ in range(_MOST_ROUNDS):
        centre = explorer.best
        explorer.flip_cells()
        if explorer.best is centre:
            break
    best = explorer.best
    found = ascent._replace(best=best, rivals=explorer.rivals)
    return Explored(found, max(0.0, explorer.log_evidence - best.bound))


class _Explorer:
    def __init__(self, model: Factorisation, ascent: Ascent) -> None:
        self._model = model
        self._pace = ascent.pace
        self._may_move = not ascent.is_alone
        self.best = ascent.best
        self.rivals = list(ascent.rivals)
        #: The greatest lower bound on the log evidence so far.
        self.log_evidence = self.best.bound
        entries = sum(_ENTRIES_PER_TERM + term.table(self.best.q)[..., 0].size * term.rows for term in model.terms)
        #: How many climbs a round can afford.
        self.climbs = int(np.clip(_ENTRIES // entries, _FEWEST_FLIPS, 4 * _MOST_HARD_STARTS))

    def try_hard_start(self, number: int, rng: np.random.Generator) -> None:
        try:
            self._climb_from(hard_start(self._model, number, rng))
        except Unsupported:  # as when it leaves a component with a flat prior empty
            return

    def flip_cells(self) -> None:
        """Flip the most promising cells of the best optimum, each by itself."""
        centre = self.best
        prospects = [each for factor in self._model.finite.values() for each in self._prospects(factor, centre.q)]
        prospects.sort(key=lambda prospect: (prospect.rank, -prospect.missed_odds))

        # For each cell, the log of each state's share of exp(bound). A flip can only raise its state's.
        shares: dict[tuple[str, int], dict[int, float]] = defaultdict(dict)
        for flip, _, _ in prospects[: min(self.climbs, _MOST_FLIPS)]:
            shares[flip.name, flip.cell][flip.state] = self._held_bound(centre, flip) - centre.bound
        for (name, cell), of_flips in shares.items():
            with np.errstate(divide="ignore"):
                logs = np.log(centre.q[name].moments[VALUE][:, cell])
            logs[list(of_flips)] = np.maximum(logs[list(of_flips)], list(of_flips.values()))
            self.log_evidence = max(self.log_evidence, centre.bound + float(np.logaddexp.reduce(logs)))

    def _held_bound(self, centre: Climb, flip: Flip) -> float:
        """Give a lower bound on log p(y, cell = state), unless the flip has only renumbered the components."""
        model = self._model
        held = Climb(dict(centre.q), held=flip)
        try:
            model.finite[flip.name].update(held.q, held=flip)
            held.go_on(model, self._pace.rough_rise, self._pace.iterations)
            bound = held.bound + self._dependence(held.q)
            released = self._climb_from(dict(held.q))
        except Unsupported:  # as when the state is impossible
            return -math.inf
        return -math.inf if is_mirror_image(model, centre, released) else bound

    def _dependence(self, q: Beliefs) -> float:
        """A state under which the normal unknowns are correlated has more mass than its bound shows."""
        if self._model.normal is None or self.climbs == _FEWEST_FLIPS:
            return 0.0
        return self._model.normal.gain_from_dependence(q)

    def _climb_from(self, q: Beliefs) -> Climb:
        """Climb to an optimum, and keep it if it is new and rivals the best."""
        model = self._model
        climb = Climb(q)
        climb.go_on(model, self._pace.rough_rise, self._pace.iterations)
        if climb.bound < self.best.bound - RIVALRY or is_same(model, self.best, climb):
            return climb
        climb.go_on(model, self._pace.least_rise, self._pace.iterations)
        self.log_evidence = max(self.log_evidence, climb.bound)
        if self._may_move and climb.bound > self.best.bound + ALIKE:
            self.rivals = [rival for rival in [self.best, *self.rivals] if rival.bound >= climb.bound - RIVALRY]
            self.best = climb
        elif not any(is_same(model, known, climb) for known in self.rivals):
            self.rivals.append(climb)
        return climb

    def _prospects(self, factor: FiniteFactor, q: Beliefs) -> Iterator[_Prospect]:
        """Rank the flips of one name, by moving all its cells at once to their next best state, and the next.

        A state's log odds are taken before the other factors have responded, and after. The mean of the two is the
        change in the bound by the trapezoid rule, which is exact for a shift of a normal mean.
        """
        model = self._model
        cells = np.flatnonzero(factor.is_free)
        before = factor.log_potentials(q)
        present = q[factor.name].moments[VALUE].argmax(axis=0)
        untried = np.maximum(before, LOG_ZERO)
        untried[present, np.arange(len(present))] = -np.inf
        responding = model.factors if len(model.finite) <= _MOST_RESPONDING else model.continuous

        found = []
        for _ in range(min(factor.states, self.climbs) - 1):
            states = untried.argmax(axis=0)
            untried[states, np.arange(len(states))] = -np.inf
            moved = q | {factor.name: factor.sure_of(states)}
            try:
                for other in responding:
                    if other is not factor:
                        other.update(moved)
            except Unsupported:
                moved = q
            after = factor.log_potentials(moved)
            first, last = (logs[states[cells], cells] - logs[present[cells], cells] for logs in (before, after))
            missed = np.nan_to_num(np.exp((first + last) / 2) - np.exp(first))
            for place in _greatest(missed, last, self.climbs):
                if first[place] > LOG_ZERO / 2:
                    found.append((missed[place], Flip(factor.name, int(cells[place]), int(states[cells[place]]))))
        for rank, (missed_odds, flip) in enumerate(sorted(found, reverse=True)):
            yield _Prospect(flip, rank, missed_odds)


def _greatest(values: np.ndarray, tie_breakers: np.ndarray, count: int) -> np.ndarray:
    """Give the places of the greatest few values."""
    if len(values) <= count:
        return np.arange(len(values))
    near_top = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return near_top[np.lexsort([tie_breakers[near_top], values[near_top]])[-count:]]
