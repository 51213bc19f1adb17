"""Collapsed Gibbs sampling of latent Dirichlet allocation beside tomotopy.

Each side runs one chain from a random start, with fixed priors. The time is that of the whole run, divided by its
sweeps. For ppl that includes planning and drawing the topics back; tomotopy has its documents loaded beforehand.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tomotopy
from scipy.special import gammaln

import ppl
from benchmarks.timing import Row, require_close

ALPHA = 0.1
BETA = 0.05
SWEEPS = 1000
TURNS = 2
TEXT = f"""
plate k in K, v in V
theta[d]: simplex[k] ~ Dirichlet({ALPHA})
phi[k]: simplex[v] ~ Dirichlet({BETA})
z[n] ~ Categorical(theta[doc[n]])
word[n] ~ Categorical(phi[z[n]])
"""


class Size(NamedTuple):
    words: int
    topics: int
    types: int
    words_in_document: int


SIZES = (
    Size(50_000, 20, 2000, 100),
    Size(50_000, 5, 500, 10),
    Size(50_000, 50, 10_000, 200),
    Size(50_000, 100, 2000, 200),
)


def _corpus(size: Size) -> np.ndarray:
    """Words over (document, place), drawn from the model, and numbered among the types that occur."""
    rng = np.random.default_rng(0)
    phi = rng.dirichlet(np.full(size.types, BETA), size.topics)
    theta = rng.dirichlet(np.full(size.topics, ALPHA), size.words // size.words_in_document)
    words = np.array([rng.choice(size.types, size.words_in_document, p=shares @ phi) for shares in theta])
    return np.unique(words, return_inverse=True)[1].reshape(words.shape)


def _log_likelihood(words: np.ndarray, labels: np.ndarray, topics: int) -> float:
    """log p(words, labels) for each word, with both tables integrated out."""
    in_documents = np.array([np.bincount(row, minlength=topics) for row in labels])
    in_topics = np.zeros((topics, words.max() + 1))
    np.add.at(in_topics, (labels, words), 1)
    total = 0.0
    for counts, prior in ((in_documents, ALPHA), (in_topics, BETA)):
        mass = prior * counts.shape[1]
        total += np.sum(gammaln(prior + counts) - gammaln(prior))
        total -= np.sum(gammaln(mass + counts.sum(axis=1)) - gammaln(mass))
    return total / words.size


def _ours(words: np.ndarray, topics: int, seed: int) -> tuple[float, np.ndarray]:
    documents = np.repeat(np.arange(len(words)), words.shape[1])
    model = ppl.model(TEXT).given(K=topics, V=words.max() + 1, doc=documents, word=words.ravel())
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # of so few draws
        post = model.infer("z", method="gibbs", chains=1, warmup=SWEEPS - 2, draws=2, seed=seed)
    labels = post["z"].draws[0, -1]
    return time.perf_counter() - start, labels.astype(int).reshape(words.shape)


def _theirs(words: np.ndarray, topics: int, seed: int) -> tuple[float, np.ndarray]:
    peer = tomotopy.LDAModel(k=topics, alpha=ALPHA, eta=BETA, seed=seed)
    peer.optim_interval = 0
    for row in words:
        peer.add_doc(list(map(str, row)))
    start = time.perf_counter()
    peer.train(SWEEPS, workers=1)
    return time.perf_counter() - start, np.array([document.topics for document in peer.docs])


def collapsed_sweeps(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    _ours(np.eye(4, dtype=int), 2, seed=0)  # which loads the kernels
    for size in SIZES:
        words = _corpus(size)
        runs = [[side(words, size.topics, seed) for side in (_ours, _theirs)] for seed in range(TURNS)]
        ours, theirs = np.min([[seconds for seconds, _ in turn] for turn in runs], axis=0) / SWEEPS
        reached = np.mean([[_log_likelihood(words, labels, size.topics) for _, labels in turn] for turn in runs], 0)

        work = f"a sweep of {size.words:,} words, {size.topics} topics, {size.types:,} types"
        require_close(work, abs(reached[0] / reached[1] - 1), 0.02)
        yield Row(work, ours, theirs, "tomotopy", f"log likelihood per word {reached[0]:.3f} and {reached[1]:.3f}")
