"""Sums of numbers that are held as logarithms. Every result keeps its relative accuracy, however small it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

#: A number below exp(this) times the largest is dropped from a direct convolution, so that no product underflows.
_LOG_DROPPED = -350.0
#: A result above exp(this) has lost nothing to those.
_LOG_RELIABLE = _LOG_DROPPED + 55.0
_BLOCK = 1 << 20  # entries


def _finite_or_zero(peaks: np.ndarray) -> np.ndarray:
    return np.where(peaks > -np.inf, peaks, 0.0)


def _log(sums: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(sums)


def _exp(logs: np.ndarray) -> np.ndarray:
    """The exponentials of numbers up to 0. Those that would underflow are 0, which is far quicker."""
    return np.exp(logs, out=np.zeros(np.shape(logs)), where=logs > -700.0)


def log_sum(logs: np.ndarray, axes: int | tuple[int, ...] | None = None) -> np.ndarray:
    """log Σ exp(logs), along some axes."""
    peaks = _finite_or_zero(logs.max(axis=axes, keepdims=True))
    sums = _exp(logs - peaks).sum(axis=axes)
    return _log(sums) + peaks.reshape(sums.shape)


def _max_by_group(logs: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The greatest entry in each of `count` groups."""
    peaks = np.full(count, -np.inf)
    np.maximum.at(peaks, groups, logs)
    return peaks


def _log_sum_by_group(logs: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """log Σ exp(logs), over the entries in each of `count` groups."""
    peaks = _finite_or_zero(_max_by_group(logs, groups, count))
    return _log(np.bincount(groups, _exp(logs - peaks[groups]), count)) + peaks


def _log_correlate(signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """log Σ_i exp(signal[k + i] + weights[i]), for each k at which the weights fit.

    The sum is direct, since an FFT's error is a share of the largest result, which swamps the tails. It is computed
    with plain numbers first, and the results that come near to underflow are done again in logarithms.
    """
    scaled_signal, signal_peak = _scaled(signal)
    scaled_weights, weights_peak = _scaled(weights)
    logs = _log(np.correlate(scaled_signal, scaled_weights))
    doubtful = np.flatnonzero(logs < _LOG_RELIABLE)
    logs += signal_peak + weights_peak
    for shifts, terms in _terms(signal, weights, doubtful):
        logs[shifts] = log_sum(terms, 1)
    return logs


def _max_correlate(signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The same with a maximum for the sum."""
    shifts = np.arange(len(signal) - len(weights) + 1)
    return np.concatenate([terms.max(axis=1) for _, terms in _terms(signal, weights, shifts)])


def _terms(signal: np.ndarray, weights: np.ndarray, shifts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some shifts k in blocks, each with signal[k + i] + weights[i] over the axes (k, i)."""
    length = max(1, _BLOCK // len(weights))
    for start in range(0, len(shifts), length):
        block = shifts[start : start + length]
        yield block, sliding_window_view(signal, len(weights))[block] + weights


def _scaled(logs: np.ndarray) -> tuple[np.ndarray, float]:
    """Some numbers as shares of the largest, and the logarithm of that."""
    peak = float(_finite_or_zero(logs.max()))
    shares = np.exp(logs - peak, out=np.zeros(len(logs)), where=logs > peak + _LOG_DROPPED)
    return shares, peak


class Semiring(NamedTuple):
    """The ways to add log weights up: as sums for probabilities, or as maxima for a mode."""

    plus: np.ufunc
    total: Callable[..., np.ndarray]
    by_group: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    correlate: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def convolve(self, a: np.ndarray, b: np.ndarray, start: int, count: int) -> np.ndarray:
        """The total over i of a[i] + b[k - i], for `count` values of k from `start`."""
        result = np.full(count, -np.inf)
        live_a = np.flatnonzero(a > -np.inf)
        live_b = np.flatnonzero(b > -np.inf)
        if not live_a.size or not live_b.size:
            return result
        a = a[live_a[0] : live_a[-1] + 1]
        b = b[live_b[0] : live_b[-1] + 1]
        start -= live_a[0] + live_b[0]

        first = max(start, 0)
        stop = min(start + count, len(a) + len(b) - 1)
        if first < stop:
            short, long = sorted((a, b), key=len)
            padding = np.full(len(short) - 1, -np.inf)
            signal = np.concatenate([padding, long, padding])[first : stop + len(padding)]
            result[first - start : stop - start] = self.correlate(signal, short[::-1])
        return result


SUMS = Semiring(np.logaddexp, log_sum, _log_sum_by_group, _log_correlate)
MAXIMA = Semiring(np.maximum, np.max, _max_by_group, _max_correlate)
