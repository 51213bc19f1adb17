"""Rank-normalised R-hat and effective sample sizes, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

R-hat compares the variance within chains with that of them all, and is near 1 if they have mixed. The effective sample
size (ESS) is the number of independent draws that would estimate a mean as well. Each chain is split in two, so that
a drift shows as a disagreement. Draws are replaced by the normal scores of their ranks, so that heavy tails do no harm.

As in ArviZ, the draws of a quantity that never varies count in full, and its R-hat is NaN. So do those of a tail's
indicator that never varies, as with a variable that is 98% ones.

In the kernel, the draws of a quantity lie in one row, with the half chains end to end. Each has `length` draws.
"""

from __future__ import annotations

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ppl.native.kernels import kernel, subroutine, unsigned
from ppl.native.simd import across, dot, get4, plus, splat

#: With fewer draws in each chain, every figure is NaN.
SHORTEST_CHAIN = 8

_NUMBERS_AT_ONCE = 1 << 15  # so that the work stays in the processor's cache
_RHAT, _ESS_BULK, _ESS_TAIL, _MCSE = range(4)


class Diagnostics(NamedTuple):
    """The figures for each cell of a variable."""

    rhat: np.ndarray
    #: The effective sample size of the ranks.
    ess_bulk: np.ndarray
    #: The lesser of the effective sample sizes for the 5% and the 95% quantile.
    ess_tail: np.ndarray
    #: The Monte Carlo standard error of the mean.
    mcse: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    """Judge draws that have the axes (chain, draw) first. The results have the other axes."""
    chains, length, *shape = draws.shape
    by_cell = draws.reshape(chains, length, -1).transpose(2, 0, 1)
    figures = np.full((len(by_cell), 4), np.nan)
    if length >= SHORTEST_CHAIN:
        cells_at_once = max(1, _NUMBERS_AT_ONCE // (chains * length))
        for start in range(0, len(by_cell), cells_at_once):
            cells = slice(start, start + cells_at_once)
            rows = _split_chains(by_cell[cells])
            count = rows.shape[1]
            room = (np.empty(count), np.empty(count), np.empty(count, np.int64))
            _diagnose.call(rows, *_sorted(rows), _normal_scores(count), length // 2, figures[cells], *room)
    return Diagnostics(*figures.T.reshape(4, *shape))


def _split_chains(draws: np.ndarray) -> np.ndarray:
    """From an array over (cell, chain, draw), make a row for each cell: the first halves, and then the second."""
    cells, chains, length = draws.shape
    half = length // 2
    halves = np.empty((cells, 2 * chains, half))
    halves[:, :chains] = draws[..., :half]
    halves[:, chains:] = draws[..., -half:]
    return halves.reshape(cells, -1)


def _sorted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the order that sorts each row, and the rows in that order.

    NumPy sorts numbers several times as fast as it finds their order, so each carries its place in its last bits. A row
    in which those bits mattered is sorted again.
    """
    count = rows.shape[1]
    last_bits = (1 << (count - 1).bit_length()) - 1
    with np.errstate(all="ignore"):
        keys = rows - rows[:, :1]
    np.putmask(keys, ~np.isfinite(keys), 0)  # a sort need not keep the bits of a NaN
    orders = keys.view(np.int64)
    orders &= ~last_bits
    orders |= np.arange(count)
    keys.sort()
    orders &= last_bits
    row_starts = np.arange(0, rows.size, count)
    in_order = rows.take(orders + row_starts[:, None])
    is_sorted = (in_order[:, :-1] <= in_order[:, 1:]).all(axis=1)
    for cell in np.flatnonzero(~is_sorted):
        orders[cell] = np.argsort(rows[cell])
        in_order[cell] = rows[cell, orders[cell]]
    return orders, in_order


@lru_cache(maxsize=4)
def _normal_scores(count: int) -> np.ndarray:
    """Blom's score Φ⁻¹((r - 3/8) / (count + 1/4)) for each rank r = 1, 1.5, 2, ..., count."""
    quantile = NormalDist().inv_cdf
    lower = [quantile((n / 2 + 5 / 8) / (count + 1 / 4)) for n in range(count)]
    return np.concatenate([lower, np.negative(lower[-2::-1])])


@kernel("void(f8[:, ::1], i8[:, ::1], f8[:, ::1], f8[::1], i8, f8[:, ::1], f8[::1], f8[::1], i8[::1])")
def _diagnose(
    rows: np.ndarray,
    orders: np.ndarray,
    sorted_rows: np.ndarray,
    scores: np.ndarray,
    length: int,
    figures: np.ndarray,
    work: np.ndarray,
    distances: np.ndarray,
    by_distance: np.ndarray,
) -> None:
    """Fill in the figures of each row, given the order that sorts it and its values in that order.

    The rows are used up, and the last three arrays are room for one of them.
    """
    count = rows.shape[1]
    for cell in range(len(rows)):
        values = rows[cell]
        order = orders[cell]
        in_order = sorted_rows[cell]
        least = in_order[0]
        greatest = in_order[-1]
        if least == greatest:
            figures[cell, _ESS_BULK] = count
            figures[cell, _ESS_TAIL] = count
            figures[cell, _MCSE] = 0.0
        if not least < greatest:  # it is constant, or has a NaN
            continue

        _rank_normalise(in_order, order, scores, work)
        within, pooled = _centre_chains(work, length)
        bulk_rhat = _rhat(within, pooled)
        figures[cell, _ESS_BULK] = _effective_sample_size(work, length, within, pooled)

        # Chains with one centre and different spreads disagree in their distances from the median.
        _fold(in_order, order, distances, by_distance)
        _rank_normalise(distances, by_distance, scores, work)
        within, pooled = _centre_chains(work, length)
        folded_rhat = _rhat(within, pooled)
        figures[cell, _RHAT] = folded_rhat if folded_rhat > bulk_rhat else bulk_rhat

        lower_ess = _quantile_ess(values, in_order, 0.05, length, work)
        upper_ess = _quantile_ess(values, in_order, 0.95, length, work)
        figures[cell, _ESS_TAIL] = min(lower_ess, upper_ess)
        figures[cell, _MCSE] = _standard_error(values, length, max(abs(least), abs(greatest)))


@subroutine()
def _rank_normalise(in_order: np.ndarray, order: np.ndarray, scores: np.ndarray, normalised: np.ndarray) -> None:
    """Give each value the normal score of its rank. Ties share their mean rank."""
    count = len(order)
    for n in range(count):
        normalised[unsigned(order[n])] = scores[2 * n]
    first = 0
    for n in range(1, count + 1):
        if n == count or in_order[n] != in_order[n - 1]:
            if n - first > 1:
                for tied in range(first, n):
                    normalised[order[tied]] = scores[first + n - 1]
            first = n


@subroutine()
def _fold(in_order: np.ndarray, order: np.ndarray, distances: np.ndarray, by_distance: np.ndarray) -> None:
    """Find the values' distances from the median, from the least to the greatest, and whose each is.

    That takes no second sort. The furthest value is at one end of those in order, and so is the furthest of the rest.
    """
    count = len(order)
    median = (in_order[count // 2 - 1] + in_order[count // 2]) / 2
    low = 0
    high = count - 1
    for n in range(count - 1, -1, -1):
        below = abs(median - in_order[unsigned(low)])
        above = abs(in_order[unsigned(high)] - median)
        is_below = int(below > above)
        distances[unsigned(n)] = max(below, above)
        # Arithmetic on a truth value spares a branch that the processor could not predict.
        by_distance[unsigned(n)] = order[unsigned(high + is_below * (low - high))]
        low += is_below
        high -= 1 - is_below


@subroutine()
def _centre_chains(values: np.ndarray, length: int) -> tuple[float, float]:
    """Subtract each chain's mean in place, and give two estimates of the variance.

    The first, W, is the mean variance within a chain. The pooled one is W (N - 1) / N plus the variance of the chains'
    means, for chains of length N. Until the chains have mixed, the first is too low and the second too high.
    """
    chains = len(values) // length
    grand_mean = 0.0
    squares = 0.0  # of the chains' means about it, by Welford's update
    for chain in range(chains):
        draws = values[chain * length : (chain + 1) * length]
        mean = _mean(draws)
        deviation = mean - grand_mean
        grand_mean += deviation / (chain + 1)
        squares += deviation * (mean - grand_mean)
        for n in range(length):
            draws[n] -= mean
    within = _autocovariance(values, length, 0) * length / (length - 1)
    pooled = within * (length - 1) / length + squares / (chains - 1)
    return within, pooled


@subroutine()
def _rhat(within: float, pooled: float) -> float:
    """The factor by which the spread of the draws might still shrink if the chains ran on."""
    return math.sqrt(pooled / within)


@subroutine()
def _effective_sample_size(centred: np.ndarray, length: int, within: float, pooled: float) -> float:
    """The number of draws over the autocorrelation time, which is 1 + 2 (ρ₁ + ρ₂ + ...).

    The autocorrelation at lag t is ρₜ = 1 - (W - autocovariance at t) / pooled variance. Far lags are mostly noise. So
    pairs of lags are added only while they are positive, and are made to fall: Geyer's initial monotone sequence.
    """
    count = len(centred)
    if not pooled > 0:
        return float(count)
    time = -1.0
    least_pair = math.inf
    for lag in range(0, length - 1, 2):
        even = 1 - (within - _autocovariance(centred, length, lag)) / pooled if lag else 1.0
        pair = even + 1 - (within - _autocovariance(centred, length, lag + 1)) / pooled
        if not pair > 0 or lag + 4 > length:
            time += max(even, 0.0)
            break
        least_pair = min(least_pair, pair)
        time += 2 * least_pair
    return count / max(time, 1 / math.log10(count))


@subroutine()
def _quantile_ess(values: np.ndarray, in_order: np.ndarray, share: float, length: int, work: np.ndarray) -> float:
    """The effective sample size of the indicator that a draw is at most some quantile."""
    quantile = in_order[int(share * (len(values) - 1))]
    for n in range(len(values)):
        work[n] = values[n] <= quantile
    within, pooled = _centre_chains(work, length)
    return _effective_sample_size(work, length, within, pooled)


@subroutine()
def _standard_error(values: np.ndarray, length: int, unit: float) -> float:
    """The error of the mean, √(variance / ESS). It is worked out in a unit in which no square overflows."""
    count = len(values)
    for n in range(count):
        values[n] /= unit
    mean = _mean(values)
    for n in range(count):
        values[n] -= mean
    squares = dot(values, 0, values, 0, count)
    within, pooled = _centre_chains(values, length)
    return unit * math.sqrt(squares / (count - 1) / _effective_sample_size(values, length, within, pooled))


@subroutine()
def _autocovariance(centred: np.ndarray, length: int, lag: int) -> float:
    """The mean over the chains of their autocovariances at one lag."""
    total = 0.0
    for start in range(0, len(centred), length):
        total += dot(centred, start, centred, start + lag, length - lag)
    return total / len(centred)


@subroutine()
def _mean(values: np.ndarray) -> float:
    in_vectors = len(values) & -4
    totals = splat(0.0)
    for n in range(0, in_vectors, 4):
        totals = plus(totals, get4(values, n), False)
    total = across(totals, False)
    for n in range(in_vectors, len(values)):
        total += values[n]
    return total / len(values)
