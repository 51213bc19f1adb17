"""Parallel tempering (Geyer, 1991), by which a chain crosses between local optima and gives each its true mass.

Heat is a floor under the priors. The greater an urn's prior, the less its counts matter, so a hot state moves freely.
Each rung of a ladder has a state and a floor. Neighbours offer to change states, and accept by the Metropolis rule, so
the lowest rung keeps the posterior itself.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.mcmc.collapsed.lowering.collapsing import Collapsed
from ppl.infer.mcmc.collapsed.state import State, log_urns

_MOST_RUNGS = 24
#: The log of the ratio between neighbouring floors, times the root of the number of slots that have counts.
_SPACING = 2.0


def floors_for(model: Collapsed, counts: np.ndarray) -> list[float]:
    """The floors of the heated rungs. They rise evenly in their logarithms, until they swamp some typical counts."""
    least = float(model.priors.min())
    greatest = max(float(counts.max()), 2 * least)
    rungs = math.ceil(math.log(greatest / least) * math.sqrt(np.count_nonzero(counts)) / _SPACING)
    return np.geomspace(least, greatest, 1 + min(max(rungs, 1), _MOST_RUNGS))[1:].tolist()


class Ladder:
    """One state under the model's own priors, and one for each of some floors."""

    def __init__(
        self, model: Collapsed, rng: np.random.Generator, start: np.ndarray | None, floors: list[float]
    ) -> None:
        self._rows = model.rows
        self._rng = rng
        self._priors = np.maximum(model.priors, np.array([0.0, *floors])[:, None])
        self._states = [State(model, rng, start) for _ in self._priors]
        for state, priors in zip(self._states[1:], self._priors[1:], strict=True):
            state.set_priors(priors)
        self._first_pair = 0

    @property
    def coldest(self) -> State:
        return self._states[0]

    def sweep(self) -> None:
        for state in self._states:
            state.sweep()
        if len(self._states) > 1:
            self._offer_swaps()

    def _offer_swaps(self) -> None:
        """The even pairs of neighbours take turns with the odd ones, so that a state keeps going the same way."""
        states = self._states
        lower = np.arange(self._first_pair, len(states) - 1, 2)
        self._first_pair = 1 - self._first_pair
        partners = np.arange(len(states))
        partners[lower] = lower + 1
        partners[lower + 1] = lower

        counts = np.array([state.counts for state in states])
        gains = log_urns(self._rows, self._priors[partners], counts) - log_urns(self._rows, self._priors, counts)
        is_accepted = -self._rng.standard_exponential(len(lower)) < gains[lower] + gains[lower + 1]
        for rung in lower[is_accepted]:
            states[rung], states[rung + 1] = states[rung + 1], states[rung]
            states[rung].set_priors(self._priors[rung])
            states[rung + 1].set_priors(self._priors[rung + 1])
