"""Coordinate ascent on the evidence lower bound, from several starts.

Each update maximises the bound over one factor, so the bound never falls, and ends at a local maximum. All starts climb
until they are nearly there. Only those that are then close to the best go on to the end.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.mean_field.factors.finite import Flip
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.starts import hard_start, move_to, start
from ppl.infer.mean_field.terms import Beliefs
from ppl.runtime.threads import seed_for

STARTS = 6
ITERATIONS = 2000
#: A climb has converged once a sweep raises the bound by less than this much for each row of the terms.
TOLERANCE = 1e-10
#: An optimum whose bound is within this of the best may hold a fair share of the posterior.
RIVALRY = 4.0

_ROUGH_TOLERANCE = 1e-5
#: Below this, q gives some probability to what is impossible, and the bound is really minus infinity.
_INFEASIBLE = -1e100
#: While no start has found a way round the zeros, up to this many more are tried.
_MOST_EXTRA_STARTS = 30


@dataclass
class Climb:
    """One run of coordinate ascent."""

    q: Beliefs
    #: The bound after each sweep.
    history: list[float] = field(default_factory=list)
    held: Flip | None = None

    @property
    def bound(self) -> float:
        return self.history[-1]

    @property
    def finite_history(self) -> np.ndarray:
        """The bound after each sweep, from the first that left no probability on what is impossible."""
        return np.array([bound for bound in self.history if bound > _INFEASIBLE])

    def go_on(self, model: Factorisation, least_rise: float, iterations: int) -> None:
        while len(self.history) < iterations and not self.has_converged(least_rise):
            self._sweep(model)
            self.history.append(model.bound(self.q))
            if not math.isfinite(self.bound):
                hint = "rescale the data, or give the priors less extreme arguments"
                raise Unsupported("the numbers of mean field overflow", _worst_line(model, self.q), hint)

    def _sweep(self, model: Factorisation) -> None:
        for factor in model.continuous:
            factor.update(self.q)
        for name, finite in model.finite.items():
            is_held = self.held is not None and self.held.name == name
            finite.update(self.q, held=self.held if is_held else None)

    def has_converged(self, least_rise: float) -> bool:
        """Rises that are small but growing are those of a climb that is leaving a saddle."""
        if len(self.history) < 3:
            return False
        earlier_rise, rise = np.diff(self.history[-3:])
        rounding = 1e-14 * abs(self.bound)
        return bool(rise <= rounding or rise <= min(least_rise, earlier_rise))


class Pace(NamedTuple):
    """When a climb stops."""

    iterations: int
    #: The rise in a sweep at which it has converged, and that at which it is nearly there.
    least_rise: float
    rough_rise: float


class Ascent(NamedTuple):
    """What came of all the starts."""

    best: Climb
    #: The other climbs that ended within `RIVALRY` of the best.
    rivals: list[Climb]
    #: The last bound of each start that found a way round the zeros.
    bounds: list[float]
    pace: Pace
    #: Whether just one start was asked for. Its optimum is then the answer, even if the checks find a better one.
    is_alone: bool

    @property
    def converged(self) -> bool:
        return self.best.has_converged(self.pace.least_rise)


def ascend(
    model: Factorisation, options: Mapping[str, Any], init: Mapping[str, np.ndarray], seed: np.random.SeedSequence
) -> Ascent:
    rows = sum(term.rows for term in model.terms)
    iterations = options.get("iterations", ITERATIONS)
    least_rise = options.get("tolerance", TOLERANCE) * rows
    pace = Pace(iterations, least_rise, max(least_rise, _ROUGH_TOLERANCE * rows))
    starts = options.get("starts", 1 if init or model.has_one_optimum else STARTS)

    leaders: list[Climb] = []
    histories = []
    for number in range(starts + _MOST_EXTRA_STARTS):
        rng = np.random.default_rng(seed_for(seed, number))
        is_hard = STARTS <= number < starts and number % 2 == 1
        climb = Climb((hard_start if is_hard else start)(model, number, rng))
        if init and not number:
            move_to(model, climb.q, init)
        climb.go_on(model, pace.rough_rise, iterations)
        if climb.bound > _INFEASIBLE:
            histories.append(climb.history)
            leaders = _near_best([*leaders, climb])
        if leaders and number + 1 >= starts:
            break
    else:
        message = "mean field found no independent beliefs that avoid the zeros of this line"
        hint = 'the evidence may be impossible; use the method "auto", "bp" or "gibbs"'
        raise Unsupported(message, _worst_line(model, climb.q), hint)

    for climb in leaders:
        climb.go_on(model, least_rise, iterations)
    best, *rivals = _near_best(leaders)
    return Ascent(best, rivals, [history[-1] for history in histories], pace, is_alone=starts == 1)


def _near_best(climbs: list[Climb]) -> list[Climb]:
    """Keep the climbs that rival the best, which comes first."""
    ranked = sorted(climbs, key=lambda climb: -climb.bound)
    return [climb for climb in ranked if climb.bound >= ranked[0].bound - RIVALRY]


def _worst_line(model: Factorisation, q: Beliefs) -> Any:
    """Find the place of the term that costs the bound most."""
    return min(model.terms, key=lambda term: np.nan_to_num(term.expected(q), nan=-np.inf)).span
