"""A small hidden Markov model, and the textbook's algorithms for it."""

import numpy as np
from scipy import special, stats

import ppl

HMM = """
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], sd)
"""
VALUES = {
    "start": [0.6, 0.3, 0.1],
    "A": [[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]],
    "mu": [-1, 0, 2],
    "sd": 0.8,
}
START, A, MU = (np.array(VALUES[key], dtype=float) for key in ("start", "A", "mu"))


def close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 100)


class Textbook:
    """Forward, backward and Viterbi in logarithms."""

    def __init__(self, start, moves, emissions):
        with np.errstate(divide="ignore"):
            start, self.moves, self.emissions = (np.log(start), np.log(moves), np.nan_to_num(emissions, neginf=-np.inf))
        alpha, beta, best = [start + self.emissions[0]], [np.zeros(len(start))], [start + self.emissions[0]]
        for row, later in zip(self.emissions[1:], self.emissions[:0:-1], strict=True):
            alpha.append(np.logaddexp.reduce(alpha[-1][:, None] + self.moves) + row)
            beta.append(np.logaddexp.reduce(self.moves + later + beta[-1], axis=1))
            best.append((best[-1][:, None] + self.moves).max(axis=0) + row)
        self.alpha, self.beta = np.array(alpha), np.array(beta[::-1])
        self.log_evidence, self.best = np.logaddexp.reduce(alpha[-1]), best[-1].max()
        self.filtered, self.smoothed = (special.softmax(self.alpha, 1), special.softmax(self.alpha + self.beta, 1))
        self.path = [best[-1].argmax()]
        for row in best[-2::-1]:
            self.path.insert(0, (row + self.moves[:, self.path[0]]).argmax())

    def pairs(self):
        return np.exp(
            self.alpha[:-1, :, None] + self.moves + (self.emissions + self.beta)[1:, None] - self.log_evidence
        )


def series(steps, seed=0, gaps=0.1):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(steps) < gaps, np.nan, rng.normal(size=steps) * 1.5)


def textbook(x):
    return Textbook(START, A, stats.norm.logpdf(np.asarray(x, dtype=float)[:, None], MU, 0.8))


def hmm(x=None):
    return ppl.model(HMM).given(VALUES, **({} if x is None else {"x": x}))
