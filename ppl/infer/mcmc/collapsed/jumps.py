"""Metropolis jumps between the optima of a census, and between their relabellings.

One jump exchanges two labels at every site. The other goes to another optimum, by swapping at each site the values
that are usual in the two. Each is its own inverse, so it is accepted by the ratio of the two states' probabilities.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ppl.infer.mcmc.collapsed.census import Census, labelled_sites
from ppl.infer.mcmc.collapsed.lowering.collapsing import Collapsed
from ppl.infer.mcmc.collapsed.state import State, counts_at, log_probability

#: A chain that needs jumps keeps coming back to the same few states, so this many are remembered.
_REMEMBERED = 32


class _Weighed(NamedTuple):
    counts: np.ndarray
    log_probability: float


class _Home(NamedTuple):
    """An optimum, and the label that a state has for each of that optimum's."""

    number: int
    labels: tuple[int, ...]


class Jumper:
    """The jumps of one chain."""

    def __init__(self, model: Collapsed, census: Census, rng: np.random.Generator) -> None:
        self._rng = rng
        self._sites = labelled_sites(model)
        self._size = int(model.sites.sizes.max())
        #: Each site's usual value, over (optimum, site).
        self._centres = np.array([optimum.shares.argmax(axis=1) for optimum in census.optima], np.int32)
        self._weighed = lru_cache(_REMEMBERED)(partial(_weighed, model))
        self._home_of = lru_cache(_REMEMBERED)(self._nearest_home)

    def jump(self, state: State) -> None:
        """Try a jump of each kind. Either may try to stay, or two like states would alternate."""
        first, second = self._rng.integers(self._size, size=2).tolist()
        if first != second:
            labels = np.arange(self._size)
            labels[[first, second]] = second, first
            self._offer(state, self._relabelled(state.positions, labels))
        if len(self._centres) > 1:
            self._jump_to(state, int(self._rng.integers(len(self._centres))))

    def _jump_to(self, state: State, number: int) -> None:
        positions = state.positions
        home = self._home_of(positions.tobytes())
        if number == home.number:
            return
        start = self._relabelled(self._centres[home.number], np.array(home.labels))
        end = self._relabelled(self._centres[number], np.array(home.labels))
        proposal = np.where(positions == end, start, positions)
        proposal = np.where(positions == start, end, proposal)
        if self._home_of(proposal.tobytes()) == _Home(
            number, home.labels
        ):  # or else the jump back would not be proposed
            self._offer(state, proposal)

    def _offer(self, state: State, proposal: np.ndarray) -> None:
        before = self._weighed(state.positions.tobytes())
        after = self._weighed(proposal.tobytes())
        if after.log_probability - before.log_probability > -self._rng.standard_exponential():
            state.move_to(proposal, after.counts)

    def _relabelled(self, positions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        relabelled = positions.copy()
        relabelled[self._sites] = labels[positions[self._sites]]
        return relabelled

    def _nearest_home(self, key: bytes) -> _Home:
        """Find the optimum, and the labels for it, that agree at the most sites with the positions in some bytes."""
        positions = np.frombuffer(key, np.int32)
        agreements = {}
        for number, centre in enumerate(self._centres):
            pairs = (self._size * centre + positions)[self._sites]
            table = np.bincount(pairs, minlength=self._size**2).reshape(self._size, -1)
            _, labels = linear_sum_assignment(table, maximize=True)
            home = _Home(number, tuple(labels.tolist()))
            agreements[home] = np.count_nonzero(self._relabelled(centre, labels) == positions)
        return max(agreements, key=agreements.__getitem__)


def _weighed(model: Collapsed, key: bytes) -> _Weighed:
    """The `key` has the bytes of the sites' positions."""
    positions = np.frombuffer(key, np.int32)
    counts = counts_at(model, positions)
    return _Weighed(counts, log_probability(model, positions, counts))
