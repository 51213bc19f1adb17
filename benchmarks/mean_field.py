"""Mean field: how its time and memory grow, and a Bayesian mixture beside scikit-learn's."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import ppl
from benchmarks import scale
from benchmarks.scale import ISING, Task, Work, noise
from benchmarks.timing import Row, require_close, side_by_side

MIXTURE = """
plate k in 5
w: simplex[k] ~ Dirichlet(1)
L[k] ~ Wishart(3, eye(3))
mu[k] ~ MvNormal([0, 0, 0], precision=0.01 * L[k])
z[i] ~ Categorical(w)
y[i] ~ MvNormal(mu[z[i]], precision=L[z[i]])
"""
TOPICS = """
plate k in 10, v in 2000
theta[d]: simplex[k] ~ Dirichlet(0.2)
phi[k]: simplex[v] ~ Dirichlet(0.05)
z[n] ~ Categorical(theta[doc[n]])
word[n] ~ Categorical(phi[z[n]])
"""
CHAINS = """
z[m, 0] ~ Bernoulli(0.5)
z[m, t] ~ Bernoulli(if z[m, t-1] then 0.95 else 0.05)
y[t, d] ~ Normal(sum(W[m, d] * z[m, t] for m), 1)
"""
#: The growth is measured over one start and at most this many sweeps, since how many it needs depends on the data.
SWEEPS = 20


def _clusters(rows: int) -> np.ndarray:
    centres = np.random.default_rng(1).normal(0, 6, (5, 3))
    return centres[np.arange(rows) % 5] + noise(rows, 3)


def _climbing(text: str, data: dict[str, Any]) -> Task:
    options: dict[str, Any] = {"method": "mean-field", "seed": 0, "starts": 1, "iterations": SWEEPS, "tolerance": 0}
    return lambda: ppl.model(text).given(**data).infer(**options).diagnostics


def _grid(cells: int) -> Task:
    return _climbing(ISING, {"y": noise(cells // 100, 100)})


def _mixture(rows: int) -> Task:
    return _climbing(MIXTURE, {"y": _clusters(rows)})


def _topics(words: int) -> Task:
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(2000, 0.05), 10)
    documents = [rng.choice(2000, 100, p=shares @ topics) for shares in rng.dirichlet(np.full(10, 0.2), words // 100)]
    return _climbing(TOPICS, {"doc": np.arange(words) // 100, "word": np.concatenate(documents)})


def _chains(steps: int) -> Task:
    rng = np.random.default_rng(1)
    states = np.cumsum(rng.random((steps, 10)) < 0.05, axis=0) % 2
    effects = rng.normal(size=(10, 4))
    return _climbing(CHAINS, {"W": effects, "y": states @ effects + noise(steps, 4)})


WORKS = (
    Work("an Ising grid", "cells", 40_000, _grid),
    Work("a mixture of 5 normals in 3 dimensions", "rows", 20_000, _mixture),
    Work("LDA, 10 topics over 2,000 words", "words", 30_000, _topics),
    Work("a factorial HMM of 10 chains", "steps", 2000, _chains),
)


def growth() -> Iterator[str]:
    return scale.table("mean-field-growth", WORKS)


def beside_scikit_learn(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """Both sides have the same priors and six starts. Our time includes the check, which the peer does not make."""
    from sklearn.mixture import BayesianGaussianMixture

    y = _clusters(50_000)
    peer = BayesianGaussianMixture(
        n_components=5,
        n_init=6,
        random_state=0,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=1,
        mean_prior=np.zeros(3),
        mean_precision_prior=0.01,
        degrees_of_freedom_prior=3,
        covariance_prior=np.eye(3),
    )
    model = ppl.model(MIXTURE)
    with warnings.catch_warnings(action="ignore"):
        (ours, our_means), (theirs, their_means) = side_by_side(
            2, lambda: model.given(y=y).infer("mu", method="mean-field", seed=0)["mu"].mean, lambda: peer.fit(y).means_
        )
    work = "a mixture of 5 normals in 3 dimensions, 50,000 rows"
    difference = np.abs(np.sort(our_means, axis=0) - np.sort(their_means, axis=0)).max()
    yield Row(work, ours, theirs, "BayesianGaussianMixture", require_close(work, difference, 1e-3))
