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
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.starts import move_to, start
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

    @property
    def bound(self) -> float:
        return self.history[-1]

    @property
    def finite_history(self) -> np.ndarray:
        """The bound after each sweep, from the first that left no probability on what is impossible."""
        return np.array([bound for bound in self.history if bound > _INFEASIBLE])

    def go_on(self, model: Factorisation, least_rise: float, iterations: int) -> None:
        while len(self.history) < iterations and not self.has_converged(least_rise):
            for factor in model.factors:
                factor.update(self.q)
            self.history.append(model.bound(self.q))
            if not math.isfinite(self.bound):
                hint = "rescale the data, or give the priors less extreme arguments"
                raise Unsupported("the numbers of mean field overflow", _worst_line(model, self.q), hint)

    def has_converged(self, least_rise: float) -> bool:
        """Rises that are small but growing are those of a climb that is leaving a saddle."""
        if len(self.history) < 3:
            return False
        earlier_rise, rise = np.diff(self.history[-3:])
        rounding = 1e-14 * abs(self.bound)
        return bool(rise <= rounding or rise <= min(least_rise, earlier_rise))


class Ascent(NamedTuple):
    """What came of all the starts."""

    best: Climb
    converged: bool
    #: The other climbs that ended within `RIVALRY` of the best.
    rivals: list[Climb]
    #: The last bound of each start that found a way round the zeros.
    bounds: list[float]


def ascend(
    model: Factorisation, options: Mapping[str, Any], init: Mapping[str, np.ndarray], seed: np.random.SeedSequence
) -> Ascent:
    rows = sum(term.rows for term in model.terms)
    iterations = options.get("iterations", ITERATIONS)
    least_rise = options.get("tolerance", TOLERANCE) * rows
    has_one_optimum = not model.finite and len(model.factors) <= 1
    starts = options.get("starts", 1 if init or has_one_optimum else STARTS)

    leaders: list[Climb] = []
    histories = []
    for number in range(starts + _MOST_EXTRA_STARTS):
        climb = Climb(start(model, number, np.random.default_rng(seed_for(seed, number))))
        if init and not number:
            move_to(model, climb.q, init)
        climb.go_on(model, max(least_rise, _ROUGH_TOLERANCE * rows), iterations)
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
    return Ascent(best, best.has_converged(least_rise), rivals, [history[-1] for history in histories])


def _near_best(climbs: list[Climb]) -> list[Climb]:
    """Keep the climbs that rival the best, which comes first."""
    ranked = sorted(climbs, key=lambda climb: -climb.bound)
    return [climb for climb in ranked if climb.bound >= ranked[0].bound - RIVALRY]


def _worst_line(model: Factorisation, q: Beliefs) -> Any:
    """Find the place of the term that costs the bound most."""
    return min(model.terms, key=lambda term: np.nan_to_num(term.expected(q), nan=-np.inf)).span
