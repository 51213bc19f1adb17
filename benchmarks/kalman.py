"""The Kalman smoother beside statsmodels: each step's mean and covariance.

Each side has its model in hand, and each call gets new observations of a new length. The peer computes states and
covariances only, by whichever of its two filters is quicker.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from statsmodels.tsa.statespace.kalman_filter import FILTER_CONVENTIONAL, FILTER_UNIVARIATE
from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

import ppl
from benchmarks.timing import Row, require_close

LEVEL = """
x[0] ~ Normal(0, 10)
x[t] ~ Normal(x[t-1], 1)
y[t] ~ Normal(x[t], 2)
"""
#: The same as matrices.
LEVEL_MATRICES = {"m": [0.0], "P": [[100.0]], "A": [[1.0]], "Q": [[1.0]], "C": [[1.0]], "R": [[4.0]]}
VECTORS = """
x[0] ~ MvNormal(m, P)
x[t] ~ MvNormal(A . x[t-1], Q)
y[t] ~ MvNormal(C . x[t], R)
"""
FILTERS = {"smooth": FILTER_CONVENTIONAL, "smooth, univariate": FILTER_UNIVARIATE}

#: From observations with the axes (step, reading), to the means and the covariances of the states.
Smoother = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _random_matrices(state: int, observed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)

    def covariance(size: int) -> np.ndarray:
        root = rng.normal(size=(size, size))
        return root @ root.T / size + 0.1 * np.eye(size)

    rotation, _ = np.linalg.qr(rng.normal(size=(state, state)))
    motion = {"m": np.zeros(state), "P": np.eye(state), "A": 0.95 * rotation, "Q": covariance(state)}
    return motion | {"C": rng.normal(size=(observed, state)), "R": covariance(observed)}


def _by_peer(matrices: Mapping[str, np.ndarray], method: int, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its smoother is bound to one series, so each series needs its own."""
    observed, state = matrices["C"].shape
    peer = KalmanSmoother(observed, state, smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV, filter_method=method)
    peer.bind(y)
    peer.design = matrices["C"]
    peer.obs_cov = matrices["R"]
    peer.transition = matrices["A"]
    peer.state_cov = matrices["Q"]
    peer.selection = np.eye(state)
    peer.initialize_known(matrices["m"], matrices["P"])
    result = peer.smooth()
    return result.smoothed_state.T, result.smoothed_state_cov.T


def _of_level(model: ppl.Model, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    level = model.given(y=y[:, 0]).infer("x")["x"]
    return level.mean[:, None], level.sd[:, None, None] ** 2


def _of_vectors(model: ppl.Model, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    states: Any = model.given(y=y).infer("x").joint("x[t]")
    return states.mean, states.cov


def _compare(work: str, ours: Smoother, matrices: Mapping[str, np.ndarray], steps: int, gaps: float = 0.0) -> Row:
    """Each side's best time, over series of about so many steps. A share `gaps` of those have no observation."""
    rng = np.random.default_rng(0)
    sides = {"ppl": ours} | {name: partial(_by_peer, matrices, method) for name, method in FILTERS.items()}
    best = dict.fromkeys(sides, math.inf)
    difference = 0.0
    turns = 200 if steps < 10_000 else 5
    for length in steps - turns // 2 + rng.permutation(turns):
        y = rng.normal(size=(length, len(matrices["C"])))
        y[rng.random(length) < gaps] = np.nan
        answers = {}
        for name, side in sides.items():
            start = time.perf_counter()
            answers[name] = side(y)
            best[name] = min(best[name], (time.perf_counter() - start) * steps / length)
        for mine, theirs in zip(answers["ppl"], answers["smooth"], strict=True):
            difference = np.maximum(difference, np.abs(mine - theirs).max())
    peer = min(FILTERS, key=best.__getitem__)
    work = f"T = {steps:,}, {work}"
    return Row(work, best["ppl"], best[peer], peer, require_close(work, difference, 1e-7))


def smoother(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    of_level = {name: np.array(matrix) for name, matrix in LEVEL_MATRICES.items()}
    yield _compare("local level", partial(_of_level, ppl.model(LEVEL)), of_level, 500)
    matrices = _random_matrices(state=4, observed=2)
    ours = partial(_of_vectors, ppl.model(VECTORS).given(matrices))
    yield _compare("state 4, observation 2", ours, matrices, 500)
    yield _compare("state 4, observation 2, a tenth missing", ours, matrices, 500, gaps=0.1)
    yield _compare("state 4, observation 2", ours, matrices, 100_000)
