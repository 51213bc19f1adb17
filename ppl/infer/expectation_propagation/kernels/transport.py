"""Carry draws of q over to the tilted distributions, with as little change as will do.

A predictor that is z standard deviations from its mean in q goes to the tilted quantile at Phi(z). That keeps its
mean, its variance and its rank among the draws, and gives it the tilted shape, with any bound. The change is made in
cells that no other site reads, so that each site's change leaves the other predictors alone.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import ndtr, softmax

from ppl.infer.expectation_propagation.kernels.block import Block, Forms
from ppl.infer.expectation_propagation.kernels.moments import Normals

#: In standard deviations of q: the grid on which a tilted density is evaluated, and the z of the quantiles kept.
EDGES = np.linspace(-8, 8, 129)[:, None]
SCORES = np.linspace(-4.5, 4.5, 61)
_WEIGHTS = softmax(-(SCORES**2) / 2)
_SITES_AT_ONCE = 4096
#: The grid has missed some of a tilted density if its mean or its sd is off by this share of the sd.
_MOST_MISMATCH = 0.05
#: The mean square of a change may be this share of the variance that the prior leaves to the cells that make it.
_MOST_STRAIN = 0.25


def quantiles_on_grid(edges: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Give the quantiles at the `SCORES`, over (site, score), of densities that are level between some edges."""
    masses = softmax(np.where(log_density < np.inf, log_density, -np.inf) + np.log(np.diff(edges, axis=0)), axis=0)
    below = np.vstack([np.zeros(masses.shape[1]), np.nan_to_num(masses).cumsum(axis=0)])
    apart = 2.0 * np.arange(masses.shape[1])[:, None]  # so that one rising sequence serves all the sites
    return np.interp(ndtr(SCORES) + apart, (below.T + apart).ravel(), edges.T.ravel())


def shared_slack(block: Block) -> np.ndarray:
    """Give each cell's prior variance given all the others, if one site alone reads it and that has no private cell."""
    with np.errstate(divide="ignore"):
        precisions = block.errors.matrix.power(2).T @ (1 / block.variances)
    reads = (block.predictors.matrix != 0).T
    is_own = (reads.sum(axis=1) == 1) & (reads @ block.noise == 0) & (precisions > 0)
    return np.divide(1, precisions, out=np.zeros(block.cell_count), where=is_own)


class Transport:
    """A function that changes some draws in place."""

    def __init__(
        self,
        predictors: Forms,
        slack: np.ndarray,
        in_q: Normals,
        quantiles_of: Callable[[np.ndarray, Normals], np.ndarray],
    ) -> None:
        """Each cell takes a share of its site's change, in proportion to its `slack`."""
        room = predictors.matrix.power(2) @ slack
        (sites,) = np.nonzero(room > 0)
        batches = [sites[start : start + _SITES_AT_ONCE] for start in range(0, len(sites), _SITES_AT_ONCE)]
        quantiles = np.vstack([np.empty((0, len(SCORES))), *(quantiles_of(some, in_q.at(some)) for some in batches)])
        is_moved = _is_gentle(quantiles, in_q.at(sites), room[sites])

        sites = sites[is_moved]
        self._quantiles = quantiles[is_moved]
        self._predictors = predictors.rows(sites)
        self._in_q = in_q.at(sites)
        self._shares = sparse.diags_array(slack) @ self._predictors.matrix.T @ sparse.diags_array(1 / room[sites])

    def __call__(self, cells: np.ndarray) -> None:
        """The axes are (cell, draw)."""
        if not len(self._quantiles):
            return
        before = self._predictors.at(cells)
        z = (before - self._in_q.mean[:, None]) / np.sqrt(self._in_q.variance)[:, None]
        places = np.clip((z - SCORES[0]) / (SCORES[1] - SCORES[0]), 0, len(SCORES) - 1)
        steps = np.minimum(places.astype(int), len(SCORES) - 2)
        lower = np.take_along_axis(self._quantiles, steps, axis=1)
        upper = np.take_along_axis(self._quantiles, steps + 1, axis=1)
        cells += self._shares @ (lower + (places - steps) * (upper - lower) - before)


def _is_gentle(quantiles: np.ndarray, in_q: Normals, room: np.ndarray) -> np.ndarray:
    """Mark the sites whose quantiles have q's moments, and lie so near to q's own that the prior hardly minds."""
    sd = np.sqrt(in_q.variance)
    deviations = quantiles - in_q.mean[:, None]
    mismatch = np.maximum(np.abs(deviations @ _WEIGHTS), np.abs(np.sqrt(deviations**2 @ _WEIGHTS) - sd))
    strain = (deviations - sd[:, None] * SCORES) ** 2 @ _WEIGHTS
    return (mismatch < _MOST_MISMATCH * sd) & (strain < _MOST_STRAIN * room)


def labels_with_chances(log_weights: np.ndarray, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw labels by weights over (label, draw, cell), but so that each has given `chances`, over (label, cell).

    With Gumbel noise added, the greatest log weight is a draw by the weights. Here each label in turn takes its due
    number of the draws that are left, and chooses those in which it leads the later labels by most.
    """
    scores = np.nan_to_num(log_weights, nan=-1e300, neginf=-1e300) + rng.gumbel(size=log_weights.shape)
    counts = rng.multinomial(scores.shape[1], chances.T).T
    last = len(scores) - 1
    labels = np.full(scores.shape[1:], last)
    for label in range(last):
        leads = np.where(labels == last, scores[label] - scores[label + 1 :].max(axis=0), -np.inf)
        ranks = np.argsort(np.argsort(-leads, axis=0), axis=0)
        labels[ranks < counts[label]] = label
    return labels
