"""Linear-chain conditional random fields beside python-crfsuite: a fit, and the tagging of new sentences.

Each call gets new sentences, and another number of them. Both sides maximise the log likelihood less half the sum of
the weights' squares, which is `l2=1` here and `c2=0.5` there. Each stops by its own default rule.

By default crfsuite has a weight only for a feature and a label that occur together, and likewise for two labels. One
row has that model on both sides. In the others, both have a weight for every pair.
"""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pycrfsuite
from scipy import sparse

import ppl
from benchmarks.timing import Row, require_close

TURNS = 3
CHAIN = """
plate k in {labels}, l in {labels}, v in {types}
var y[s, t]: k
param A[k, l]
param W[v, k]
"""
MOVES = "factor A[y[s, t], y[s, t+1]]\n"
#: The ways to write the features.
FACTORS = {
    "lookup": MOVES + "factor W[word[s, t], y[s, t]]",
    "lists": MOVES + "factor sum(W[f[s, t, j], y[s, t]] for j)",
    "sparse matrices": MOVES + "factor x[s, t] . W[:, y[s, t]]",
    "pairs that occur": """
        factor follows[y[s, t], y[s, t+1]] * A[y[s, t], y[s, t+1]]
        factor sum(occurs[f[s, t, j], y[s, t]] * W[f[s, t, j], y[s, t]] for j)
    """,
}


class Case(NamedTuple):
    form: str
    labels: int
    types: int
    #: The features that are on for each word, and the least and the most words in a sentence.
    features: int
    shortest: int
    longest: int
    sentences: int = 500

    def __str__(self) -> str:
        words = self.longest if self.shortest == self.longest else f"{self.shortest} to {self.longest}"
        features = f"{self.features} of {self.types:,} features"
        return f"{self.sentences} x {words} words, {self.labels} labels, {features}, {self.form}"


CASES = (
    Case("lookup", labels=10, types=1000, features=1, shortest=20, longest=20),
    Case("lists", labels=25, types=20_000, features=5, shortest=3, longest=30),
    Case("sparse matrices", labels=10, types=100_000, features=8, shortest=3, longest=30),
    Case("pairs that occur", labels=10, types=20_000, features=5, shortest=3, longest=30),
)


class Corpus(NamedTuple):
    #: For each sentence: its labels, and its features by word.
    y: list[np.ndarray]
    f: list[np.ndarray]


def _corpora(case: Case) -> Iterator[Corpus]:
    """Draw from one hidden Markov model, whose features are as frequent as Zipf's law has them."""
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.full(case.labels, 0.5), case.labels).cumsum(axis=1)
    emissions = rng.dirichlet(np.full(case.labels, 0.3), case.types).T / np.arange(1, case.types + 1)
    for count in case.sentences + rng.permutation(2 * TURNS + 2):
        y = rng.integers(case.labels, size=(count, case.longest))
        for t in range(1, case.longest):
            y[:, t] = (rng.random((count, 1)) > moves[y[:, t - 1], :-1]).sum(axis=1)
        f = np.zeros((*y.shape, case.features), int)
        for label, weights in enumerate(emissions):
            f[y == label] = rng.choice(case.types, f[y == label].shape, p=weights / weights.sum())
        lengths = rng.integers(case.shortest, case.longest + 1, count)
        yield Corpus(*([row[:length] for row, length in zip(rows, lengths, strict=True)] for rows in (y, f)))


def _inputs(case: Case, corpus: Corpus) -> dict[str, Any]:
    if case.form == "lookup":
        return {"word": np.array(corpus.f)[..., 0]}
    if case.form != "sparse matrices":
        return {"f": corpus.f}
    matrices = []
    for f in corpus.f:
        starts = np.arange(0, f.size + 1, case.features)
        matrices.append(sparse.csr_array((np.ones(f.size), f.ravel(), starts), (len(f), case.types)))
    return {"x": matrices}


def _pairs_that_occur(case: Case, corpus: Corpus) -> dict[str, np.ndarray]:
    follows = np.zeros((case.labels, case.labels))
    occurs = np.zeros((case.types, case.labels))
    for y, f in zip(*corpus, strict=True):
        follows[y[:-1], y[1:]] = 1
        occurs[f, y[:, None]] = 1
    return {"follows": follows, "occurs": occurs}


def _as_text(arrays: Sequence[np.ndarray]) -> list[Any]:
    return [array.astype(str).tolist() for array in arrays]


def _train(case: Case, words: Sequence[Any], labels: Sequence[Any], path: str) -> float:
    """Fit crfsuite, and give the objective that it reached."""
    has_all_pairs = case.form != "pairs that occur"
    trainer = pycrfsuite.Trainer("lbfgs", verbose=False)
    trainer.set_params(
        {"c1": 0, "c2": 0.5, "feature.possible_states": has_all_pairs, "feature.possible_transitions": has_all_pairs}
    )
    for sentence, tags in zip(words, labels, strict=True):
        trainer.append(sentence, tags)
    trainer.train(path)
    return -trainer.logparser.last_iteration["loss"]


class _Clock:
    """One side's best time, over all its calls but the first."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        start = time.perf_counter()
        result = function(*args)
        self._times.append(time.perf_counter() - start)
        return result

    @property
    def best(self) -> float:
        return min(self._times[1:])


def _compare(case: Case, path: str) -> Iterator[Row]:
    text = CHAIN.format(labels=case.labels, types=case.types) + FACTORS[case.form]
    corpora = _corpora(case)
    ours = _Clock()
    theirs = _Clock()
    difference = 0.0
    for _ in range(1 + TURNS):
        corpus = next(corpora)
        data = {"y": corpus.y, **_inputs(case, corpus)}
        if case.form == "pairs that occur":
            data |= _pairs_that_occur(case, corpus)
        fit = ours(lambda data: ppl.model(text).given(data).fit(l2=1), data)
        objective = theirs(_train, case, _as_text(corpus.f), _as_text(corpus.y), path)
        require_close(f"{case}, where the peer is higher", objective - fit.history[-1], 1e-6)
        difference = max(difference, abs(fit.history[-1] / objective - 1))
    yield Row(f"fit, {case}", ours.best, theirs.best, "train", require_close(str(case), difference, 1e-4), "Fits: ")

    model = fit.model.prior()
    tagger = pycrfsuite.Tagger()
    tagger.open(path)
    ours = _Clock()
    theirs = _Clock()
    difference = -math.inf
    for corpus in corpora:
        tags = ours(lambda inputs: model.given(inputs).map("y")["y"], _inputs(case, corpus))
        their_tags = theirs(lambda words: list(map(tagger.tag, words)), _as_text(corpus.f))
        flat = np.asarray(tags, float).ravel()
        difference = max(difference, np.mean(flat[~np.isnan(flat)] != np.concatenate(their_tags).astype(int)))
    require_close(str(case), difference, 0.01)  # the two stop at weights that differ a little
    yield Row("tag as many", ours.best, theirs.best, "tag", f"{difference:.1%} of the tags", "Tagging: ")


def linear_chains(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            if not only or case.form in only:
                yield from _compare(case, str(Path(folder) / "model.crfsuite"))
