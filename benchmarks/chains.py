"""Gaussian hidden Markov models beside hmmlearn: smoothing and Viterbi, from the model's text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

import ppl
from benchmarks.timing import Row, require_close, side_by_side

SIZES = ((10**6, 4), (10**6, 16), (10**5, 64))
TEXT = """
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], sd[z[t]])
"""


def _compare(steps: int, states: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    start, mu, sd = rng.dirichlet(np.ones(states)), np.arange(states) * 1.0, rng.uniform(0.5, 1.5, states)
    moves = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
    values = {"start": start, "A": moves, "mu": mu, "sd": sd}
    x = ppl.model(TEXT + f"plate t in {steps}").given(values).sample(seed=0)["x"][0]
    peer = GaussianHMM(states, "diag", implementation="scaling")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = start, moves, mu[:, None], sd[:, None] ** 2
    size = f"T = {steps:,}, K = {states}"

    (ours, found), (theirs, expected) = side_by_side(
        5, lambda: ppl.model(TEXT).given(values, x=x).infer("z")["z"].probs, lambda: peer.predict_proba(x[:, None])
    )
    agreement = require_close(size, np.abs(found - expected).max(), 1e-9)
    yield Row(f"smoothing, {size}", ours, theirs, "predict_proba", agreement)

    (ours, found), (theirs, expected) = side_by_side(
        5, lambda: ppl.model(TEXT).given(values, x=x).map("z")["z"], lambda: peer.predict(x[:, None])
    )
    require_close(size, (found != expected).sum(), 0)
    yield Row(f"Viterbi, {size}", ours, theirs, "predict", "the same path")


def hidden_markov(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    with threadpool_limits(threads):
        for size in SIZES:
            yield from _compare(*size)
