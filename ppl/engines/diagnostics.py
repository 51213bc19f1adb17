"""Rank-normalised R-hat and effective sample sizes, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Arrays have the axes (quantity, chain, draw). A quantity that never varies gets NaN.
"""

from __future__ import annotations

from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_BLOCK = 32  # quantities at a time


class Diagnostics(NamedTuple):
    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    #: The Monte Carlo standard error of the mean.
    mcse: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    """`draws` has the axes (chain, draw) first, and the results have the rest."""
    chains, length, *shape = draws.shape
    if length < 8:
        return Diagnostics(*np.full((4, *shape), np.nan))
    flat, half = draws.reshape(chains, length, -1).transpose(2, 0, 1), length // 2
    split = np.concatenate([flat[..., :half], flat[..., -half:]], axis=1)
    with np.errstate(all="ignore"):
        parts = [_diagnose(split[n : n + _BLOCK]) for n in range(0, len(split), _BLOCK)]
    return Diagnostics(*np.concatenate(parts, axis=1).reshape(4, *shape))


def _diagnose(draws: np.ndarray) -> np.ndarray:
    scores, ordered = _normal_scores(draws)
    last = ordered.shape[1] - 1
    median = (ordered[:, last // 2] + ordered[:, (last + 1) // 2])[:, None, None] / 2
    rhat = np.fmax(_rhat(scores), _rhat(_normal_scores(np.abs(draws - median))[0]))
    tails = [draws <= ordered[:, int(share * last), None, None] for share in (0.05, 0.95)]
    bulk, plain, low, high = _ess(np.concatenate([scores, draws, *tails])).reshape(4, -1)
    found = np.array([rhat, bulk, np.fmin(low, high), draws.std(axis=(1, 2), ddof=1) / np.sqrt(plain)])
    return np.where(ordered[:, 0] < ordered[:, -1], found, np.nan)


@lru_cache(maxsize=4)
def _quantiles(count: int) -> np.ndarray:
    """Blom's normal score for each rank, and for each half-way rank between two."""
    lower = [NormalDist().inv_cdf((n / 2 + 5 / 8) / (count + 1 / 4)) for n in range(count)]
    return np.concatenate([lower, np.negative(lower[-2::-1])])


def _normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's score, with ties sharing their mean rank; and each quantity's draws in order."""
    flat = draws.reshape(len(draws), -1)
    order, count = np.argsort(flat, axis=1), flat.shape[1]
    order = (order + np.arange(len(flat))[:, None] * count).ravel()
    ordered = flat.ravel()[order]
    fresh = np.append(True, ordered[1:] != ordered[:-1])
    fresh[::count] = True
    starts = np.flatnonzero(fresh)
    lengths = np.diff(starts, append=len(ordered))
    scores = np.empty(len(ordered))
    scores[order] = np.repeat(_quantiles(count)[2 * (starts % count) + lengths - 1], lengths)
    return scores.reshape(draws.shape), ordered.reshape(flat.shape)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, length = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    return np.sqrt((length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1) / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence: add up pairs of autocorrelations while they are positive and falling."""
    _, chains, length = draws.shape
    means = draws.mean(axis=2)
    spectrum = np.fft.rfft(draws - means[..., None], 1 << (2 * length - 1).bit_length())
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power)[:, : length - length % 2] / length
    within, total = covariance[:, :1] * length / (length - 1), covariance[:, :1] + means.var(axis=1, ddof=1)[:, None]
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1
    pairs = (correlation[:, ::2] + correlation[:, 1::2])[:, :-1]
    positive = np.logical_and.accumulate(pairs > 0, axis=1)
    following = np.take_along_axis(correlation, 2 * positive.sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * positive).sum(axis=1) - 1 + np.maximum(following, 0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
