"""Check the tail of what is averaged. A mean of draws can be trusted only if that tail is light.

If P(|f| > x) falls as x^(-1 / k), then f has 1 / k moments. Past k = 1/2 it has no variance, so the standard error
means nothing, and the draws miss the rare large values that carry the mean. Past k = 1 there is no mean at all.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.infer.generalised_pareto import generalised_pareto_fit
from ppl.infer.notices import HeavyTail
from ppl.ir.expr import Expr
from ppl.ir.graph import Graph, Question

#: The shape at which the variance becomes infinite. A fit to m points then has a standard error of (1 + k) / √m.
_CRITICAL_K = 0.5
_SHORTEST_TAIL = 20
#: A heavy tail has a draw that is further from the mean than this many times the mean distance.
_ORDINARY_SPREAD = 6.0
#: So many draws at the top, if they are nearly equal, show that the values level off.
_FEWEST_ON_PLATEAU = 8
_LOG_ODDS_OF_PLATEAU = 4.5


def about_tail(values: np.ndarray, graph: Graph, subject: Expr, question: Question) -> Iterator[str]:
    """Judge the draws of a question's subject, which run along the first axis. Those that are NaN do not count."""
    if question.kind != "E":
        return
    columns = values.reshape(len(values), -1).T
    deviations = math.sqrt(4 + 2 * math.log(max(len(columns), 1)))  # the worst of many passes a limit by chance
    for column in columns[_has_outlier(columns)]:
        k = _heavy_shape(column[~np.isnan(column)].astype(float), deviations)
        if k is not None and not _is_bounded(column, graph, subject):
            cause = f"the mean in `{question.span.text}` rests on a few huge draws, and may not exist"
            remedy = "ask for a probability or a quantile, or for the mean of a logarithm"
            yield HeavyTail(f"{cause}: their tail has a Pareto k of {k:.2f}, so no standard error holds; {remedy}")
            return


def _is_bounded(draws: np.ndarray, graph: Graph, subject: Expr) -> bool:
    """Tell whether the model bounds a quantity within reach of its draws, as it does a probability, but not 2^n."""
    from ppl.infer.counts.lowering.supports import range_of  # which few questions need

    return bool(range_of(graph, subject).magnitude <= len(draws) * float(np.nanmax(np.abs(draws))))


def _has_outlier(columns: np.ndarray) -> np.ndarray:
    """Tell which rows are worth a fit, without sorting any."""
    has_value = ~np.isnan(columns)
    counts = np.maximum(has_value.sum(axis=1, keepdims=True), 1)
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.sum(columns, axis=1, where=has_value, dtype=float, keepdims=True) / counts
        sizes = np.where(has_value, np.abs(columns - means), 0.0)
        is_ordinary = sizes.max(axis=1) <= _ORDINARY_SPREAD * sizes.sum(axis=1) / counts[:, 0]
    return np.asarray(~is_ordinary)


def _heavy_shape(draws: np.ndarray, deviations: float) -> float | None:
    """Give the shape of the tail, if it is above the critical one by so many of its own standard errors."""
    if not np.isfinite(draws).all():  # the mean shows that for itself
        return None
    sizes = np.abs(draws - np.median(draws))
    sizes = np.sort(sizes[sizes > 0])[::-1]  # the zeros of a rare event are no part of its tail
    length = int(min(len(sizes) / 2, len(draws) / 5, 3 * math.sqrt(len(draws))))
    if length < _SHORTEST_TAIL or sizes[0] == sizes[_FEWEST_ON_PLATEAU - 1]:
        return None
    logs = _logs_without_ties(sizes)[: length + 1]
    excesses = np.expm1(np.minimum(logs[-2::-1] - logs[-1], 300))
    if excesses[length // 4 - 1] <= 0 or _levels_off(logs):
        return None
    k, _ = generalised_pareto_fit(excesses)
    return k if k > _CRITICAL_K + deviations * (1 + _CRITICAL_K) / math.sqrt(length) else None


def _logs_without_ties(falling: np.ndarray) -> np.ndarray:
    """Spread the copies of a value evenly down to the next, so that a function of a count has a smooth tail."""
    firsts = np.flatnonzero(np.diff(falling, prepend=np.inf))
    return np.interp(np.arange(len(falling)), firsts, np.log(falling[firsts]))


def _levels_off(logs: np.ndarray) -> bool:
    """Tell whether the very largest values have a light tail of their own, as those of a rare jump do.

    For each m, the top m are fitted by an exponential tail, and by a power law whose shape is at least the critical
    one. The best shape is Hill's estimate, which is their mean log excess.
    """
    counts = np.arange(1, len(logs))
    sizes = np.exp(np.maximum(logs - logs[0], -700))
    hill = np.cumsum(logs[:-1]) / counts - logs[1:]
    k = np.maximum(hill, _CRITICAL_K)
    mean_excess = np.maximum(np.cumsum(sizes[:-1]) / counts / sizes[1:] - 1, 1e-300)
    log_odds = counts * (np.log(k) + hill * (1 + 1 / k) - np.log(mean_excess) - 1)
    return bool(log_odds[_FEWEST_ON_PLATEAU - 2 :].max() > _LOG_ODDS_OF_PLATEAU)
