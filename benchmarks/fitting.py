"""Fitting beside hmmlearn, scikit-learn and pyAgrum: steps of EM, counting, and a sigmoid belief network.

Both sides start from the same values. The time of one step is that of a fit of several, less that of a fit of one.
"""

from __future__ import annotations

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas
from threadpoolctl import threadpool_limits

import ppl
from benchmarks.timing import Row, require_close, side_by_side

STEPS = 5
BLUR = 5000
HMM = """
param start: simplex[k] = start0
param A[k]: simplex[k] = A0
param mu[k] = mu0
param sd[k]: positive = 1
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], sd[z[t]])
"""
MIXTURE = """
param w: simplex[k] = w0
param mu[k]: vector[d] = mu0
param S[k]: covariance[d] = S0
z[i] ~ Categorical(w)
x[i] ~ MvNormal(mu[z[i]], S[z[i]])
"""
BELIEFS = """
plate k in j
param W[j, k]
param b[j]
x[i, j] ~ Bernoulli(sigmoid(b[j] + sum(W[j, k] * x[i, k] for k where k < j)))
"""


def _steps(
    work: str, peer: str, ours: Callable[[int], Any], theirs: Callable[[int], Any], rounds: int
) -> Iterator[Row]:
    """Each side takes a number of steps, and gives the parameters as one vector."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # neither side has converged
        (one, _), (many, found) = side_by_side(3, lambda: ours(1), lambda: ours(STEPS))
        (other, _), (others, expected) = side_by_side(rounds, lambda: theirs(1), lambda: theirs(STEPS))
    agreement = require_close(work, np.abs(found - expected).max(), 1e-8)
    yield Row(
        f"{work}: one step", (many - one) / (STEPS - 1), (others - other) / (STEPS - 1), peer, agreement, "Steps: "
    )
    yield Row(f"{work}: a fit of {STEPS} steps", many, others, peer, agreement, "Fits: ")


def _flat(*arrays: Any) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in arrays])


def _hidden_markov(length: int, states: int) -> Iterator[Row]:
    from hmmlearn.hmm import GaussianHMM

    rng = np.random.default_rng(0)
    x = np.repeat(rng.integers(states, size=length // 5), 5) + rng.normal(size=length)
    start, mu = np.full(states, 1 / states), np.arange(states) + rng.normal(0, 0.3, states)
    moves = 0.5 * np.eye(states) + 0.5 * rng.dirichlet(np.ones(states), states)

    def ours(steps: int) -> np.ndarray:
        model = ppl.model(HMM).given(start0=start, A0=moves, mu0=mu, x=x)
        return _flat(*model.fit(restarts=1, max_iterations=steps).params.values())

    def theirs(steps: int) -> np.ndarray:
        peer = GaussianHMM(
            states, "diag", covars_prior=0, n_iter=steps, tol=0, init_params="", implementation="scaling"
        )
        peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = start, moves, mu[:, None], np.ones((states, 1))
        peer.fit(x[:, None])
        return _flat(peer.startprob_, peer.transmat_, peer.means_, np.sqrt(peer.covars_))

    return _steps(f"HMM, T = {length:,}, K = {states}", "hmmlearn", ours, theirs, 3 if states < 10 else 1)


def _mixture(rows: int = 10**6, parts: int = 5) -> Iterator[Row]:
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3, (parts, 2))
    x = centres[rng.integers(parts, size=rows)] + rng.normal(size=(rows, 2))
    w, mu, spread = (
        np.full(parts, 1 / parts),
        centres + rng.normal(size=centres.shape),
        np.tile(np.eye(2), (parts, 1, 1)),
    )

    def ours(steps: int) -> np.ndarray:
        model = ppl.model(MIXTURE).given(w0=w, mu0=mu, S0=spread, x=x)
        return _flat(*model.fit(restarts=1, max_iterations=steps).params.values())

    def theirs(steps: int) -> np.ndarray:
        start = {"weights_init": w, "means_init": mu, "precisions_init": spread}
        peer = GaussianMixture(parts, max_iter=steps, tol=0, reg_covar=0, init_params="random_from_data", **start).fit(
            x
        )
        return _flat(peer.weights_, peer.means_, peer.covariances_)

    return _steps(f"Gaussian mixture, N = {rows:,}, D = 2, K = {parts}", "scikit-learn", ours, theirs, 1)


def _alarm(data: Path) -> tuple[ppl.Model, Any, pandas.DataFrame]:
    from benchmarks.networks import peer_network

    path = data / "networks" / "alarm.bif.gz"
    return (
        ppl.load(path),
        peer_network(path),
        pandas.read_csv(data / "networks" / "alarm.sample20000.csv.gz", dtype=str),
    )


def _difference(fit: Any, net: Any, leaves: bool = True) -> float:
    """Over all tables, or those of the variables that have children."""
    worst = 0.0
    for name, ours in fit.params.items():
        if leaves or net.children(name):
            theirs = net.cpt(name).reorganize(list(fit.coords[name])[::-1]).toarray()
            worst = max(worst, np.abs(ours - theirs).max())
    return worst


def _counting(data: Path, threads: int) -> Iterator[Row]:
    import pyagrum

    net, peer, frame = _alarm(data)

    def learner(rows: pandas.DataFrame) -> Any:
        found = pyagrum.BNLearner(rows, peer)
        found.setNumberOfThreads(threads)
        return found.useSmoothingPrior(1)

    # Each call has a table of a new length.
    rounds = 10
    tables = [frame[dropped:] for dropped in range(rounds + 1)]
    for_us, for_them = iter(tables), iter(tables)
    bound, ready = iter([net.cases(rows) for rows in tables]), iter([learner(rows) for rows in tables])
    for work, ours, theirs in (
        (
            "from the table",
            lambda: net.cases(next(for_us)).fit(pseudocount=1),
            lambda: learner(next(for_them)).learnParameters(peer.dag(), False),
        ),
        (
            "once it is bound",
            lambda: next(bound).fit(pseudocount=1),
            lambda: next(ready).learnParameters(peer.dag(), False),
        ),
    ):
        (mine, fit), (other, fitted) = side_by_side(rounds, ours, theirs)
        agreement = require_close(work, _difference(fit, fitted), 1e-12)
        yield Row(f"counting, alarm, 20,000 rows: {work}", mine, other, "pyAgrum", agreement, "Counting: ")


def _missing(data: Path, threads: int, few: int = 200) -> Iterator[Row]:
    """pyAgrum is too slow for all rows, so its time is that of a few, scaled up. Those rows' answers are compared."""
    import pyagrum

    net, peer, frame = _alarm(data)
    # From the true tables a smoothed step lowers the likelihood, and pyAgrum then gives its start back. So blur them.
    with tempfile.TemporaryDirectory() as folder:
        net.cases(frame).fit(pseudocount=BLUR).save(path := Path(folder, "blurred.ppl"))
        net = ppl.load(path)
    peer = pyagrum.BNLearner(frame, peer).useSmoothingPrior(BLUR).learnParameters(peer.dag(), False)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)

    def theirs(steps: int) -> Any:
        learner = pyagrum.BNLearner(frame[:few].fillna("?"), peer, ["?"])
        learner.setNumberOfThreads(threads)
        learner.useSmoothingPrior(1).useEM(1e-30, 0).EMsetMaxIter(steps)
        return learner.learnParameters(peer, False)

    def ours(steps: int, rows: int = len(frame)) -> Any:
        return net.cases(frame[:rows]).fit(pseudocount=1, max_iterations=steps)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (one, _), (many, _) = side_by_side(3, lambda: ours(1), lambda: ours(STEPS))
        (other, fitted), (others, _) = side_by_side(1, lambda: theirs(1), lambda: theirs(2))
        # pyAgrum fills in a missing leaf and ppl sums it out, so only their first steps agree, and not at the leaves.
        agreement = require_close("alarm", _difference(ours(1, few), fitted, leaves=False), 1e-8)
    step, scaled = (many - one) / (STEPS - 1), (others - other) * len(frame) / few
    yield Row(
        "alarm, 20,000 rows, 20% missing: one step", step, scaled, f"pyAgrum, from {few} rows", agreement, "Steps: "
    )


def _beliefs(data: Path) -> Iterator[Row]:
    """The peer keeps its default tolerance. It cannot fit a pixel that is never on, so it is spared those."""
    from sklearn.linear_model import LogisticRegression

    x = pandas.read_csv(data / "tables" / "mnist5k_binary.csv.gz").drop(columns="digit").to_numpy(float)
    varied = np.flatnonzero(x.any(axis=0))
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the bias of a pixel that is never on has no best value
        fit = ppl.model(BELIEFS).given(x=x).fit(l2={"W": 1})
        ours, weights, biases = time.perf_counter() - began, np.zeros((784, 784)), np.zeros(784)
        for j in varied:
            peer = LogisticRegression().fit(x[:, :j], x[:, j])
            weights[j, :j], biases[j] = peer.coef_[0], peer.intercept_[0]
    theirs = time.perf_counter() - began - ours

    def objective(w: np.ndarray, b: np.ndarray) -> np.ndarray:
        scores = x @ w.T + b
        return ((x * scores - np.logaddexp(0, scores)).sum(axis=0) - np.square(w).sum(axis=1) / 2)[varied]

    gains = objective(fit.params["W"], fit.params["b"]) - objective(weights, biases)
    require_close("belief network", -gains.min(), 1e-6)
    yield Row(
        "sigmoid belief network, 5,000 digits",
        ours,
        theirs,
        "LogisticRegression",
        f"ppl's optimum is higher by {gains.sum():.1f}",
        "Beliefs: ",
    )


def fitting(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    works: dict[str, Callable[[], Iterator[Row]]] = {
        "hmm4": lambda: _hidden_markov(10**6, 4),
        "hmm16": lambda: _hidden_markov(10**6, 16),
        "hmm64": lambda: _hidden_markov(10**5, 64),
        "mixture": _mixture,
        "missing": lambda: _missing(data, threads),
        "counting": lambda: _counting(data, threads),
        "beliefs": lambda: _beliefs(data),
    }
    for name, work in works.items():
        if name in only or not only:
            count = 1 if name == "beliefs" else threads  # a second thread only slows the peer's small regressions
            with threadpool_limits(count), mock.patch.dict(os.environ, PPL_THREADS=str(count)):
                yield from work()
