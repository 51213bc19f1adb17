"""An energy as a flow network (Kolmogorov and Zabih, What energy functions can be minimized via graph cuts?).

A cut puts each variable on the side of the source, for 0, or of the sink, for 1. Its capacity is the energy of those
values, less a constant. No capacity may be negative, so each pair must be *submodular*: its coupling

    E(0, 1) + E(1, 0) - E(0, 0) - E(1, 1)

is at least 0. Flipping a variable changes the sign of its couplings. Some flips make all of them attractive just if no
cycle has an odd number of repulsive ones.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.minimum_cut.energies import Energy

_ROUNDING = 4 * np.finfo(float).eps  # of a pair's energies: a coupling that is no larger has no sign


class FlowNetwork(NamedTuple):
    #: For each variable: the capacity from the source or, if it is negative, minus that to the sink.
    terminals: np.ndarray
    #: Where each arc leads, and its capacity. Arcs 2k and 2k + 1 are each other's reverse.
    heads: np.ndarray
    capacities: np.ndarray
    #: Whether each variable has its values the other way round.
    is_flipped: np.ndarray


def flow_network(energy: Energy) -> FlowNetwork:
    """Give the network for an energy, which this uses up. Each variable must have a value that is possible."""
    unary, pairs, pairwise = energy
    is_flipped = _flips(len(unary), pairs, _signs(pairwise))
    unary[is_flipped] = unary[is_flipped, ::-1]
    for end, by_end in enumerate((pairwise, pairwise.swapaxes(1, 2))):
        flipped = is_flipped[pairs[:, end]]
        by_end[flipped] = by_end[flipped, ::-1]

    # E(x, y) = a + u x + (d - a - u) y + (b - d + u) [x < y] + (c - a - u) [x > y], whatever u is.
    a, b, c, d = pairwise.reshape(-1, 4).T
    u = np.clip((d - a) / 2, d - b, c - a)
    terminals = unary[:, 1] - unary[:, 0]
    terminals += np.bincount(pairs[:, 0], u, len(unary))
    terminals += np.bincount(pairs[:, 1], d - a - u, len(unary))
    capacities = np.stack([b - d + u, c - a - u], axis=1).clip(min=0)
    return FlowNetwork(terminals, pairs[:, ::-1].ravel(), capacities.ravel(), is_flipped)


def _signs(pairwise: np.ndarray) -> np.ndarray:
    """Give 1 for each attractive pair, -1 for each repulsive one, and 0 for one that is a sum of unary terms."""
    couplings = (pairwise[:, 0, 1] + pairwise[:, 1, 0]) - (pairwise[:, 0, 0] + pairwise[:, 1, 1])
    rounding = _ROUNDING * np.abs(pairwise).max(axis=(1, 2), where=pairwise < math.inf, initial=0)
    return np.sign(couplings) * (np.abs(couplings) > rounding)


def _flips(count: int, pairs: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Choose variables to flip, so that one end of each repulsive pair is, and both or neither of an attractive one.

    In a graph with a node for each variable as it is, and one for it flipped, each pair joins the nodes that agree.
    """
    if signs.min(initial=0) >= 0:
        return np.zeros(count, dtype=bool)
    from scipy.sparse import coo_array, csgraph  # SciPy is slow to load

    first, second = pairs[signs != 0].T
    crossing = count * (signs[signs != 0] < 0)
    starts = np.concatenate([first, first + count])
    ends = np.concatenate([second + crossing, second + count - crossing])
    agreements = coo_array((np.ones(len(starts), np.int8), (starts, ends)), (2 * count, 2 * count))
    _, components = csgraph.connected_components(agreements, directed=False)
    as_it_is, flipped = components.reshape(2, count)
    if (as_it_is == flipped).any():
        raise Unsupported("some couplings are repulsive, however the values are flipped")
    return flipped < as_it_is
