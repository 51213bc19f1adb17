"""Fits of everyday size, on one core: mixtures beside scikit-learn, chains beside hmmlearn, GLMs beside statsmodels.

A model is made once, and each call is given new data of a new length. Each side keeps its own defaults, with ten starts
wherever something is hidden.
"""

from __future__ import annotations

import logging
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import ppl
from benchmarks.timing import Row, require_close

STARTS = 10
WARM_UP = 3  # calls
CENTRES = np.array([[0.0, 0.0], [4.0, 3.0], [8.0, -1.0]])
NUMBERS = """
param w: simplex[k]
param mu[k]
param sd[k]: positive
z[i] ~ Categorical(w)
x[i] ~ Normal(mu[z[i]], sd[z[i]])
"""
VECTORS = """
param w: simplex[k]
param mu[k]: vector[d]
param S[k]: covariance[d]
z[i] ~ Categorical(w)
x[i] ~ MvNormal(mu[z[i]], S[z[i]])
"""
HMM = """
param start: simplex[k]
param A[k]: simplex[k]
param mu[k]
param sd[k]: positive
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], sd[z[t]])
"""
PREDICTOR = "a + sum(b[j] * X[i, j] for j)"
REGRESSIONS = {
    "logistic": f"y[i] ~ Bernoulli(sigmoid({PREDICTOR}))",
    "Poisson": f"y[i] ~ Poisson(exp({PREDICTOR}))",
    "linear": f"param s: positive; y[i] ~ Normal({PREDICTOR}, s)",
}


def _in_turns(sides: Sequence[Callable[[Any], Any]], inputs: Sequence[Any]) -> list[tuple[float, list[Any]]]:
    """Give each side's median time, and its results. No side sees an input twice, and the first few only warm up."""
    times: list[list[float]] = [[] for _ in sides]
    results: list[list[Any]] = [[] for _ in sides]
    for data in inputs:
        for n, side in enumerate(sides):
            start = time.process_time()
            results[n].append(side(data))
            times[n].append(time.process_time() - start)
    return [(statistics.median(each[WARM_UP:]), found) for each, found in zip(times, results, strict=True)]


def _compare_optima(
    work: str, text: str, inputs: Sequence[np.ndarray], peer: str, fit_peer: Callable[[np.ndarray], Any], group: str
) -> Row:
    """The peer's log likelihood is found after the timing, and ppl's must be no lower."""
    model = ppl.model(text)
    (ours, found), (theirs, fitted) = _in_turns([lambda x: model.given(x=x).fit().log_likelihood, fit_peer], inputs)
    expected = [log_likelihood() for log_likelihood in fitted]
    gains = np.subtract(found, expected)
    require_close(work, -gains.min(), 1e-6)
    return Row(work, ours, theirs, peer, f"ppl's optimum is higher by {gains.mean():.2g}", group)


def _mixtures() -> Iterator[Row]:
    from sklearn.mixture import GaussianMixture

    def theirs(parts: int, x: np.ndarray) -> Callable[[], float]:
        rows = x.reshape(len(x), -1)
        peer = GaussianMixture(parts, n_init=STARTS, random_state=0).fit(rows)
        return lambda: peer.score(rows) * len(rows)

    rng = np.random.default_rng(0)
    for parts in (2, 3):
        for length in (1, 2):
            for is_written_out in (False, True):
                inputs = []
                for rows in range(290, 310):
                    inputs.append(CENTRES[rng.integers(parts, size=rows), :length] + rng.normal(size=(rows, length)))
                text = f"x[i] ~ GaussianMixture({parts})"
                if is_written_out:
                    text = f"plate k in {parts}" + (VECTORS if length > 1 else NUMBERS)
                    inputs = [x.squeeze() for x in inputs]
                spelling = "written out" if is_written_out else "`GaussianMixture`"
                work = f"mixture, 300 rows, D = {length}, K = {parts}, {spelling}"
                yield _compare_optima(work, text, inputs, "scikit-learn", partial(theirs, parts), "Mixtures: ")


def _chains() -> Iterator[Row]:
    from hmmlearn.hmm import GaussianHMM

    def theirs(states: int, x: np.ndarray) -> Callable[[], float]:
        """It has no restarts of its own, so the best of several fits is taken."""
        peers = [GaussianHMM(states, implementation="scaling", random_state=n).fit(x[:, None]) for n in range(STARTS)]
        best = max(peers, key=lambda peer: peer.monitor_.history[-1])
        return lambda: best.score(x[:, None])

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    for states in (2, 3):
        inputs = []
        for steps in range(295, 305):
            path = np.repeat(rng.integers(states, size=steps), 5)[:steps]
            inputs.append(3.0 * path + rng.normal(size=steps))
        work = f"Baum-Welch, T = 300, K = {states}"
        yield _compare_optima(
            work, f"plate k in {states}" + HMM, inputs, "hmmlearn", partial(theirs, states), "Chains: "
        )


def _regression_data(kind: str, rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The peer is spared the adding of its column of ones."""
    inputs = rng.normal(size=(rows, 5))
    predictors = 0.2 + inputs @ [0.5, -0.3, 0.2, 0.0, 0.4]
    outcomes = {
        "logistic": rng.binomial(1, 1 / (1 + np.exp(-predictors))),
        "Poisson": rng.poisson(np.exp(predictors)),
        "linear": rng.normal(predictors),
    }
    return {"X": inputs, "y": outcomes[kind], "with_ones": np.column_stack([np.ones(rows), inputs])}


def _regression(kind: str, with_errors: bool) -> Row:
    """The peer's time is that of the quicker of its two classes."""
    import statsmodels.api as sm

    model = ppl.model("param a; param b[j];" + REGRESSIONS[kind])
    own_class, family = {
        "logistic": (sm.Logit, sm.families.Binomial),
        "Poisson": (sm.Poisson, sm.families.Poisson),
        "linear": (sm.OLS, sm.families.Gaussian),
    }[kind]

    def ours(data: dict[str, np.ndarray]) -> np.ndarray:
        fit = model.given(X=data["X"], y=data["y"]).fit()
        found = fit.standard_errors if with_errors else fit.params
        return np.append(found["a"], found["b"])

    def theirs(make: Callable[..., Any], data: dict[str, np.ndarray]) -> np.ndarray:
        fit = make(data["y"], data["with_ones"]).fit(disp=False)
        return fit.bse if with_errors else fit.params

    rng = np.random.default_rng(0)
    inputs = [_regression_data(kind, rows, rng) for rows in range(950, 1050)]
    sides: list[Callable[[Any], Any]] = [
        ours,
        partial(theirs, own_class),
        partial(theirs, partial(sm.GLM, family=family())),
    ]
    (mine, found), (special, expected), (general, _) = _in_turns(sides, inputs)
    work = f"{kind} regression, 1,000 x 5"
    if with_errors:
        work += ", with standard errors"
    if with_errors and kind == "linear":  # the peer divides by the residuals' degrees of freedom, and not by the rows
        expected = [errors * np.sqrt(1 - 6 / len(data["y"])) for errors, data in zip(expected, inputs, strict=True)]
    agreement = require_close(work, np.abs(np.subtract(found, expected)).max(), 1e-8)
    peer = own_class.__name__ if special < general else "GLM"
    return Row(work, mine, min(special, general), f"statsmodels {peer}", agreement, "Regressions: ")


def _regressions() -> Iterator[Row]:
    for kind in REGRESSIONS:
        yield _regression(kind, with_errors=False)
        yield _regression(kind, with_errors=True)


def small_fits(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    works = {"mixtures": _mixtures, "chains": _chains, "regressions": _regressions}
    with threadpool_limits(1), mock.patch.dict(os.environ, PPL_THREADS="1"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a start of the peer's may stop short
        for name, work in works.items():
            if name in only or not only:
                yield from work()
