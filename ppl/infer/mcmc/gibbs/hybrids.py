"""Tell peaks apart, and cross them to guess at others.

Ten independent cells with two peaks each make 1,024 peaks, of which random starts find few. But the cells that change
together in all those few are likely to be a block, which can take its values from any peak whatever the others do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.infer.mcmc.gibbs.jumps import Peak, Point

#: A cell tells two peaks apart if its shares differ by this much, or its median by so many standard deviations.
_LEAST_VARIATION = 0.7
_LEAST_DISTANCE = 4
#: Only so many blocks are crossed, the largest first.
_MOST_BLOCKS = 32


def are_separate(first: Peak, second: Peak) -> bool:
    return bool(_differences(first, second).any())


def hybrids(host: Peak, peaks: Sequence[Peak]) -> Iterator[Peak]:
    """Give the host with one block from another peak, for each block and each different form that it has."""
    differences = np.array([_differences(host, peak) for peak in peaks])
    patterns, blocks, sizes = np.unique(differences.T, axis=0, return_inverse=True, return_counts=True)
    for block in np.argsort(-sizes, kind="stable")[:_MOST_BLOCKS]:
        given: list[Peak] = []
        for guest in np.flatnonzero(patterns[block]).tolist():
            hybrid = _crossed(host, peaks[guest], blocks.ravel() == block)
            if all(are_separate(hybrid, other) for other in given):
                given.append(hybrid)
                yield hybrid


def _differences(first: Peak, second: Peak) -> np.ndarray:
    """Mark the finite cells, and then the numbers, that tell two peaks apart."""
    variations = np.abs(first.shares - second.shares).sum(axis=1) / 2
    distances = 2 * np.abs(first.centre.numbers - second.centre.numbers) / (first.spreads + second.spreads)
    return np.concatenate([variations > _LEAST_VARIATION, distances > _LEAST_DISTANCE])


def _crossed(host: Peak, guest: Peak, is_taken: np.ndarray) -> Peak:
    of_choices, of_numbers = np.split(is_taken, [len(host.shares)])
    shares = np.where(of_choices[:, None], guest.shares, host.shares)
    medians = np.where(of_numbers, guest.centre.numbers, host.centre.numbers)
    return Peak(shares, Point(shares.argmax(axis=1), medians), np.where(of_numbers, guest.spreads, host.spreads))
