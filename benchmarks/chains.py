"""Long Gaussian hidden Markov models beside hmmlearn: smoothing and Viterbi.

Each side has its model in hand, and each call gets new observations of a new length.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM

import ppl
from benchmarks.timing import Row, require_close

#: The least number of steps, and the numbers of states.
SIZES = ((50_000, (3, 5, 11, 27, 40)), (300_000, (3, 5, 11, 27, 40)))
POWERS_OF_TWO = ((1_000_000, 4), (100_000, 64))
TURNS = 5
TEXT = """
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], sd[z[t]])
"""

Call = Callable[[np.ndarray], np.ndarray]


def _take_turns(ours: Call, theirs: Call, sequences: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """Each side's best time on all sequences but the first, and the greatest difference between their answers."""
    best = [math.inf, math.inf]
    difference = 0.0
    for turn, x in enumerate(sequences):
        answers = []
        for side, call in enumerate((ours, theirs)):
            start = time.perf_counter()
            answers.append(call(x))
            if turn:
                best[side] = min(best[side], time.perf_counter() - start)
        difference = np.maximum(difference, np.abs(answers[0] - answers[1]).max())
    return best[0], best[1], difference


def _compare(steps: int, states: int, group: str) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    start = rng.dirichlet(np.ones(states))
    moves = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
    mu = np.arange(states) * 1.0
    sd = rng.uniform(0.5, 1.5, states)
    values = {"start": start, "A": moves, "mu": mu, "sd": sd}
    model = ppl.model(TEXT).given(values)
    peer = GaussianHMM(states, "diag", implementation="scaling")
    peer.startprob_ = start
    peer.transmat_ = moves
    peer.means_ = mu[:, None]
    peer.covars_ = sd[:, None] ** 2

    lengths = steps + rng.choice(steps // 100, (2, 1 + TURNS), replace=False)
    drawn = ppl.model(TEXT + f"plate t in {lengths.sum()}").given(values).sample(seed=0)["x"][0]
    sequences = np.split(drawn, np.cumsum(lengths)[:-1])
    size = f"T = {steps:,}, K = {states}"

    ours, theirs, difference = _take_turns(
        lambda x: model.given(x=x).infer("z")["z"].probs, lambda x: peer.predict_proba(x[:, None]), sequences[::2]
    )
    yield Row(f"smoothing, {size}", ours, theirs, "predict_proba", require_close(size, difference, 1e-9), group)

    ours, theirs, difference = _take_turns(
        lambda x: model.given(x=x).map("z")["z"], lambda x: peer.predict(x[:, None]), sequences[1::2]
    )
    require_close(size, difference, 0)
    yield Row(f"Viterbi, {size}", ours, theirs, "predict", "the same path", group)


def hidden_markov(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    for steps, numbers_of_states in SIZES:
        for states in numbers_of_states:
            yield from _compare(steps, states, f"T = {steps:,}, K = 3 to 40: ")
    for steps, states in POWERS_OF_TWO:
        yield from _compare(steps, states, "Powers of two: ")
