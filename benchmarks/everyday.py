"""Hidden Markov models at the sizes that people have, beside hmmlearn, with new data of a new length in each call."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from threadpoolctl import threadpool_limits

import ppl
from benchmarks.timing import Row, require_close

#: Steps, states and emissions.
SIZES = (
    (1000, 5, "Gaussian"),
    (1000, 2, "Gaussian"),
    (1000, 5, "categorical"),
    (1000, 12, "categorical"),
    (20_000, 5, "Gaussian"),
    (20_000, 3, "categorical"),
    (20_000, 12, "Gaussian"),
)
CHAIN = """
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
"""
SYMBOLS = 10
#: The steps in all the calls of one round. Each side has one round to warm up, and then its best counts.
STEPS_PER_ROUND = 300_000
ROUNDS = 4


class _Pair(NamedTuple):
    """One model on both sides, and a long sequence that was drawn from it."""

    ours: ppl.Model
    theirs: Any
    sequence: np.ndarray


def _pair(states: int, emissions: str, length: int, rng: np.random.Generator) -> _Pair:
    start = rng.dirichlet(np.ones(states))
    moves = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
    if emissions == "Gaussian":
        text = CHAIN + "x[t] ~ Normal(mu[z[t]], sd[z[t]])\n"
        values = {"mu": np.arange(states) * 1.0, "sd": rng.uniform(0.5, 1.5, states)}
        peer = GaussianHMM(states, "diag", implementation="scaling")
        peer.n_features = 1
        peer.means_ = values["mu"][:, None]
        peer.covars_ = values["sd"][:, None] ** 2
    else:
        text = CHAIN + "x[t] ~ Categorical(B[z[t]])\n"
        values = {"B": rng.dirichlet(np.ones(SYMBOLS), states)}
        peer = CategoricalHMM(states, n_features=SYMBOLS, implementation="scaling")
        peer.emissionprob_ = values["B"]
    peer.startprob_ = start
    peer.transmat_ = moves
    model = ppl.model(text).given(values, start=start, A=moves)
    drawn = ppl.model(text + f"plate t in {length}").given(values, start=start, A=moves).sample(seed=0)
    return _Pair(model, peer, drawn["x"][0])


def _pieces(sequence: np.ndarray, steps: int, rng: np.random.Generator) -> Iterator[list[np.ndarray]]:
    """For each round, some pieces of a sequence. No two have one length, and each is within a tenth of `steps`."""
    count = min(STEPS_PER_ROUND // steps, steps // 5 // ROUNDS)
    lengths = rng.choice(np.arange(steps - steps // 10, steps + steps // 10), (ROUNDS, count), replace=False)
    warming = rng.integers(steps // 2, steps - steps // 10, 2 * STEPS_PER_ROUND // steps)
    for round_lengths in (warming, *lengths):
        starts = rng.integers(len(sequence) - round_lengths)
        yield [sequence[start : start + length] for start, length in zip(starts, round_lengths, strict=True)]


def _mean_time(function: Callable[[np.ndarray], Any], pieces: Sequence[np.ndarray]) -> float:
    start = time.perf_counter()
    for piece in pieces:
        function(piece)
    return (time.perf_counter() - start) / len(pieces)


def _race(rounds: Iterator[list[np.ndarray]], *sides: Callable[[np.ndarray], Any]) -> tuple[list[float], np.ndarray]:
    """Each side's time for a call, in its best round; and a piece on which to compare their answers."""
    best = [math.inf] * len(sides)
    for number, pieces in enumerate(rounds):
        times = [_mean_time(side, pieces) for side in sides]
        if number:
            best = list(map(min, best, times))
    return best, pieces[0][1:]


def _compare(steps: int, states: int, emissions: str) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    hmm, peer, sequence = _pair(states, emissions, 4 * steps, rng)
    size = f"T = {steps:,}, K = {states}, {emissions}"

    def smooth(x: np.ndarray) -> np.ndarray:
        return hmm.given(x=x).infer("z")["z"].probs

    def decode(x: np.ndarray) -> Any:
        return hmm.given(x=x).map("z")

    (ours, theirs), x = _race(_pieces(sequence, steps, rng), smooth, lambda x: peer.predict_proba(x[:, None]))
    agreement = require_close(size, np.abs(smooth(x) - peer.predict_proba(x[:, None])).max(), 1e-9)
    yield Row(f"smoothing, {size}", ours, theirs, "predict_proba", agreement)

    (ours, theirs), x = _race(
        _pieces(sequence, steps, rng), lambda x: decode(x)["z"], lambda x: peer.predict(x[:, None])
    )
    # With categorical emissions several paths may tie, so their probabilities are compared.
    log_joint = decode(x).log_prob
    agreement = require_close(size, abs(log_joint - peer.decode(x[:, None])[0]), 1e-7)
    yield Row(f"Viterbi, {size}", ours, theirs, "predict", agreement)


def everyday(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    with threadpool_limits(1):
        for size in SIZES:
            yield from _compare(*size)
