"""Find for each draw the permutation that brings its components nearest to those of a pivot.

The pivot has a mean and a variance for each feature of each component. Given the pivot, each draw's best permutation is
an assignment problem. Given the permutations, the pivot is the moments of the permuted draws. Taking turns at the two
is the method of Stephens (2000), "Dealing with label switching in mixture models", with a normal for each component.
Each has its own variances, so that an empty one, which wanders over its prior, does not blur the others.

Features have the axes (draw, component, feature), and come in blocks: one for each variable.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_ENUMERATED = 4  # components
_MOST_ROUNDS = 20
_STARTS = 4
_NEIGHBOURS = 20  # draws that follow one another, whose labels seldom differ
#: Most cells of a sparse vector of probabilities hardly vary. Each is given this share of their mean variance too.
_LEAST_SHARE = 0.05
_TINY = 1e-12


class Block(NamedTuple):
    features: np.ndarray
    #: Whether the features are probabilities, and so have one scale.
    are_alike: bool


class Pivot(NamedTuple):
    """For each block, arrays over (component, feature)."""

    means: list[np.ndarray]
    variances: list[np.ndarray]

    @property
    def log_volume(self) -> float:
        """The better the draws are matched, the less this is."""
        return sum(np.log(variances).sum() for variances in self.variances)

    @property
    def separation(self) -> float:
        """The most standard deviations by which two components differ in a feature."""
        gaps = [0.0]
        for means, variances in zip(self.means, self.variances, strict=True):
            pooled = (variances[:, None] + variances) / 2
            gaps.append((np.abs(means[:, None] - means) / np.sqrt(pooled)).max(initial=0))
        return max(gaps)


def fit_pivot(blocks: Sequence[Block], classes: np.ndarray) -> Pivot:
    """Take turns from several starts, and keep the tightest pivot."""
    count = len(blocks[0].features)
    starts = [_moments([block._replace(features=block.features[:_NEIGHBOURS]) for block in blocks])]
    draws = dict.fromkeys(count * n // _STARTS for n in range(_STARTS))
    starts += [_sharpened(blocks, pivot_at(blocks, draw)) for draw in draws]
    return min((_refined(blocks, start, classes) for start in starts), key=lambda pivot: pivot.log_volume)


def pivot_at(blocks: Sequence[Block], draw: int) -> Pivot:
    """Make a pivot of one draw. Each feature counts on the scale of its spread over all draws and components."""
    variances = []
    for features, are_alike in blocks:
        spread = np.broadcast_to(features.var(axis=(0, 1)), features.shape[1:])
        variances.append(_floored(np.full_like(spread, spread.mean()) if are_alike else spread, features[draw]))
    return Pivot([block.features[draw] for block in blocks], variances)


def _sharpened(blocks: Sequence[Block], pivot: Pivot) -> Pivot:
    """Take for each variance how near most draws come with any of their components, which needs no matching."""
    variances = list(pivot.variances)
    for n, (features, are_alike) in enumerate(blocks):
        if not are_alike:
            nearest = [np.square(features - mean).min(axis=1) for mean in pivot.means[n]]
            variances[n] = _floored(np.quantile(nearest, 0.75, axis=1), pivot.means[n])
    return pivot._replace(variances=variances)


def _refined(blocks: Sequence[Block], pivot: Pivot, classes: np.ndarray) -> Pivot:
    draw = np.arange(len(blocks[0].features))[:, None]
    previous = None
    for _ in range(_MOST_ROUNDS):
        orders = best_orders(blocks, pivot, classes)
        if previous is not None and np.array_equal(orders, previous):
            break
        pivot = _moments([block._replace(features=block.features[draw, orders]) for block in blocks])
        previous = orders
    return pivot


def _moments(blocks: Sequence[Block]) -> Pivot:
    pivot = Pivot([], [])
    for features, are_alike in blocks:
        means = features.mean(axis=0)
        variances = features.var(axis=0)
        if are_alike:
            variances = variances + _LEAST_SHARE * variances.mean(axis=1, keepdims=True)
        pivot.means.append(means)
        pivot.variances.append(_floored(variances, means))
    return pivot


def _floored(variances: np.ndarray, means: np.ndarray) -> np.ndarray:
    """A feature that is the same in every draw needs some variance, well above what rounding leaves of a distance."""
    return np.maximum(variances, _TINY * means.var(axis=0) + (_TINY * means) ** 2 + 1e-100)


def best_orders(blocks: Sequence[Block], pivot: Pivot, classes: np.ndarray) -> np.ndarray:
    """Give for each draw the component that goes in each place. Only those of one class may change places."""
    costs = sum(
        _squared_distances(block.features, means, variances)
        for block, means, variances in zip(blocks, pivot.means, pivot.variances, strict=True)
    )
    assert isinstance(costs, np.ndarray)
    orders = np.tile(np.arange(len(classes)), (len(costs), 1))
    for number in np.unique(classes):
        labels = np.flatnonzero(classes == number)
        if len(labels) > 1:
            orders[:, labels] = labels[_cheapest_assignments(costs[:, labels][:, :, labels])]
    return orders


def _squared_distances(features: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Σ (x - mean)² / variance over (draw, place, component), less what is the same for every permutation."""
    count, size, _ = features.shape
    centre = means.mean(axis=0)  # without which a large offset would cancel all the digits
    rows = (features - centre).reshape(count * size, -1)
    products = rows @ ((means - centre) / variances).T
    squares = np.square(rows, out=rows) @ (1 / variances).T
    return (squares - 2 * products).reshape(count, size, size).swapaxes(1, 2)


def _cheapest_assignments(costs: np.ndarray) -> np.ndarray:
    size = costs.shape[1]
    if size <= _MOST_ENUMERATED:
        orders = np.array(list(itertools.permutations(range(size))))
        return orders[costs[:, np.arange(size), orders].sum(axis=2).argmin(axis=1)]
    from scipy.optimize import linear_sum_assignment  # which is slow to load

    return np.array([linear_sum_assignment(table)[1] for table in np.nan_to_num(costs)])
