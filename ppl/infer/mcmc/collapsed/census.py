"""List the local optima of a small model, by many short chains from random starts.

Two chains are in one optimum if each site has much the same values in both, once their labels are matched. The
optima that were found just once are a guide to those that were missed (Good, 1953).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr, softmax

from ppl.infer.mcmc.collapsed.lowering.collapsing import Collapsed
from ppl.infer.mcmc.collapsed.state import State, log_probability
from ppl.infer.mcmc.passages import NEGLIGIBLE

_SCOUTS = 32
_WARMUP = 15
_DRAWS = 15
#: Two optima are separate if some site's shares differ by this much, in total variation.
_LEAST_VARIATION = 0.9
#: In a complete census, the optima that were found just once have at most this share of the mass, and this number.
_MOST_MASS_FOUND_ONCE = 0.02
_MOST_FOUND_ONCE = 2
#: The highest optimum is sure if so many scouts have found it.
_SURE_SCOUTS = 8


class Optimum(NamedTuple):
    """Where a short chain settled."""

    #: Over (site, value).
    shares: np.ndarray
    last: np.ndarray
    log_probability: float
    #: How many chains have settled there.
    scouts: int = 1


class Census(NamedTuple):
    """The optima that may have some mass, the highest first."""

    optima: list[Optimum]
    #: Whether some optimum was found again under other labels.
    has_relabellings: bool
    #: Whether it is likely that none was missed.
    is_complete: bool


def take_census(model: Collapsed, rng: np.random.Generator) -> Census:
    """Send out the scouts, and count each in the highest optimum that it is like."""
    scouts = sorted((_scout(model, rng) for _ in range(_SCOUTS)), key=lambda scout: -scout.log_probability)
    sites = labelled_sites(model)
    optima: list[Optimum] = []
    has_relabellings = False
    for scout in scouts:
        for number, home in enumerate(optima):
            is_same = _are_alike(scout.shares, home.shares)
            if is_same or _are_alike(_matched(scout.shares, home.shares, sites), home.shares):
                optima[number] = home._replace(scouts=home.scouts + 1)
                has_relabellings |= not is_same
                break
        else:
            optima.append(scout)

    # A wide optimum makes up for its lower states by their number, whose log is at most the sites' entropy.
    floor = optima[0].log_probability - NEGLIGIBLE
    kept = [optimum for optimum in optima if optimum.log_probability + entr(optimum.shares).sum() > floor]
    return Census(kept, has_relabellings, _is_complete(optima))


def _is_complete(optima: Sequence[Optimum]) -> bool:
    """The optima that were found just once must have little mass. They must be few too, unless the highest is sure."""
    is_found_once = np.array([optimum.scouts == 1 for optimum in optima])
    masses = softmax([optimum.log_probability for optimum in optima])
    if masses @ is_found_once > _MOST_MASS_FOUND_ONCE:
        return False
    return bool(is_found_once.sum() <= _MOST_FOUND_ONCE or optima[0].scouts >= _SURE_SCOUTS)


def labelled_sites(model: Collapsed) -> np.ndarray:
    """The sites whose values are taken for the labels of components, which are those that have the most values."""
    sizes = model.sites.sizes
    return np.flatnonzero(sizes == sizes.max())


def _scout(model: Collapsed, rng: np.random.Generator) -> Optimum:
    state = State(model, rng)
    draws = []
    for _ in range(_WARMUP + _DRAWS):
        state.sweep()
        draws.append(state.positions.copy())
    shares = np.mean(np.array(draws[_WARMUP:])[..., None] == np.arange(model.sites.sizes.max()), axis=0)
    return Optimum(shares, state.positions, log_probability(model, state.positions, state.counts))


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first - second).sum(axis=1).max() / 2 < _LEAST_VARIATION)


def _matched(shares: np.ndarray, pivot: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Permute the labels of some shares, so that they agree best with others."""
    _, order = linear_sum_assignment(pivot[sites].T @ shares[sites], maximize=True)
    matched = shares.copy()
    matched[sites] = shares[sites][:, order]
    return matched
