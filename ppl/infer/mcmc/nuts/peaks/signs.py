"""Look in a first run for signs of separate peaks. Every run does this, so it takes just a few passes over the draws.

Positions have the axes (chain, draw, coordinate).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.infer.mcmc.nuts.peaks.clouds import are_separate, cloud_of, has_valley
from ppl.optimise.objective import Function

#: Each chain is cut into this many stretches. A coordinate is sticky if their means have this share of its variance.
_STRETCHES = 10
_STICKY = 0.2
_SHORTEST_STRETCH = 20
_MOST_SUSPECTS = 3
#: A summit is compared with the nearest few of some draws.
_COMPARED = 400
_NEAREST = 15


def separate_stretches(density: Function, positions: np.ndarray) -> list[np.ndarray]:
    """Give a draw from each of two stretches of the chains that lie in separate peaks, if there are such."""
    _, draws, size = positions.shape
    length = min(draws, max(_SHORTEST_STRETCH, draws // _STRETCHES))
    stretches = positions[:, : draws - draws % length].reshape(-1, length, size)
    with np.errstate(all="ignore"):
        means = np.ones(length) @ stretches / length
        between = means.var(axis=0)
        deviations = stretches[:, :: 1 + length // _SHORTEST_STRETCH] - means[:, None]
        within = np.einsum("snd,snd->d", deviations, deviations) / (deviations.size / size)
        stickiness = np.nan_to_num(between / (between + within))

    for suspect in np.argsort(-stickiness)[: min(_MOST_SUSPECTS, (stickiness > _STICKY).sum())]:
        pair = stretches[[means[:, suspect].argmin(), means[:, suspect].argmax()]]
        if are_separate(density, cloud_of(pair[0]), cloud_of(pair[1]), np.arange(size)):
            return [stretch[length // 2] for stretch in pair]
    return []


def unvisited(density: Function, positions: np.ndarray, summits: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Give those summits which a valley parts from the draws that are nearest to them."""
    if not len(summits):
        return []
    draws = positions.reshape(-1, positions.shape[-1])
    draws = draws[:: 1 + len(draws) // _COMPARED]
    spread = np.maximum(draws.std(axis=0), 1e-100)

    def is_unvisited(summit: np.ndarray) -> bool:
        distances = (((draws - summit) / spread) ** 2).sum(axis=1)
        nearest = cloud_of(draws[np.argsort(distances)[:_NEAREST]])
        return has_valley(density, summit, nearest.centre)

    return [summit for summit in summits if is_unvisited(summit)]
