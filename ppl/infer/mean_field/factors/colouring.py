"""Sort the vertices of a graph into classes with no link inside any, so that each class can be updated at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

#: The two ends of some links.
Links = tuple[np.ndarray, np.ndarray]


def colour_classes(is_wanted: np.ndarray, links: Sequence[Links]) -> list[np.ndarray]:
    """Give the wanted vertices of each colour. A link from a vertex to itself does not count.

    Each round colours the vertices that outrank all their uncoloured neighbours (Jones and Plassmann, 1993). The ranks
    are shuffled, since in their own order a chain would take a round for each vertex.
    """
    ranks = np.random.default_rng(0).permutation(len(is_wanted))
    first = np.concatenate([np.zeros(0, np.intp), *[ends[0] for ends in links]])
    second = np.concatenate([np.zeros(0, np.intp), *[ends[1] for ends in links]])
    is_first_lower = ranks[first] < ranks[second]
    lower = np.where(is_first_lower, first, second)[first != second]
    higher = np.where(is_first_lower, second, first)[first != second]

    classes = []
    is_waiting = is_wanted.copy()
    while is_waiting.any():
        is_live = is_waiting[lower] & is_waiting[higher]
        lower = lower[is_live]
        higher = higher[is_live]
        is_chosen = is_waiting.copy()
        is_chosen[lower] = False
        classes.append(np.flatnonzero(is_chosen))
        is_waiting &= ~is_chosen
    return classes
