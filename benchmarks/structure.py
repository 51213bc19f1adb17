"""Learning a graph from the samples of alarm and andes, beside pyAgrum, and beside pgmpy for the quality of PC.

ppl is timed from a data frame to a fitted model. pyAgrum has read the table already, and is timed to the graph alone,
at the better of all threads and one. Every graph's BIC is counted here, by pandas.
"""

from __future__ import annotations

import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas
import pyagrum

import ppl
from benchmarks.timing import Row, require_close, side_by_side

SAMPLES = {"alarm": "alarm.sample20000.csv.gz", "andes": "andes.sample5000.csv.gz"}


def bic(frame: Any, dag: nx.DiGraph) -> float:
    def n_log_n(names: list[str]) -> float:
        counts = frame.groupby(names, observed=True).size().to_numpy() if names else np.array([len(frame)])
        return float(counts @ np.log(counts))

    sizes, total = frame.nunique(), 0.0
    for child in dag:
        parents = list(dag.pred[child])
        freedom = (sizes[child] - 1) * math.prod(sizes[parents])
        total += n_log_n([*parents, child]) - n_log_n(parents) - freedom * math.log(len(frame)) / 2
    return total


def _peer(frame: Any, threads: int, *calls: str) -> Callable[[], nx.DiGraph]:
    learner = pyagrum.BNLearner(frame)
    learner.setNumberOfThreads(threads)
    for call in ("useNoPrior", *calls):
        getattr(learner, call)()

    def run() -> nx.DiGraph:
        pyagrum.setNumberOfThreads(threads)  # PC's tests ignore the learner's own number, and crawl on too few cores
        found = learner.learnPDAG() if "usePC" in calls else learner.learnDAG()
        links = found.edges() if "usePC" in calls else ()
        graph = nx.empty_graph(learner.names(), nx.DiGraph)
        pairs = [*found.arcs(), *links, *[(b, a) for a, b in links]]
        graph.add_edges_from((learner.nameFromId(a), learner.nameFromId(b)) for a, b in pairs)
        return graph

    return run


def _race(frame: Any, threads: int, calls: Sequence[str], *options: dict[str, Any]) -> tuple[Any, ...]:
    """The peer's time, graph and threads; then our time and model with each set of options."""
    counts = sorted({1, threads})
    sides = [_peer(frame, n, *calls) for n in counts] + [functools.partial(ppl.learn, frame, **x) for x in options]
    with warnings.catch_warnings(action="ignore", category=ppl.ModelWarning):
        found = side_by_side(5 if frame.shape[1] < 100 else 1, *sides)
    best = min(range(len(counts)), key=lambda n: found[n][0])
    return (*found[best], counts[best]), *found[len(counts) :]


def _samples(data: Path, only: Sequence[str]) -> Iterator[tuple[str, Any, nx.DiGraph]]:
    for name, file in SAMPLES.items():
        if not only or name in only:
            frame = pandas.read_csv(data / "networks" / file, dtype=str, keep_default_na=False).astype("category")
            yield name, frame, ppl.load(data / "networks" / f"{name}.bif.gz").graph()


def search(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    for name, frame, truth in _samples(data, only):
        calls = ("useGreedyHillClimbing", "useScoreBIC")
        (theirs, graph, count), *ours = _race(frame, threads, calls, {"restarts": 0}, {})
        others = f"peer {bic(frame, graph):,.0f}, true graph {bic(frame, truth):,.0f}"
        for work, (seconds, model) in zip(("plain hill climbing", "default search"), ours, strict=True):
            require_close(name, abs(model.score - bic(frame, model.dag)), 1e-4)
            words = f"BIC {model.score:,.0f}, {others}"
            yield Row(f"{name}, {work}", seconds, theirs, f"hill climbing, {count}", words, f"{work}: ")


def pc(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """Each side's default test, at the level 0.05."""
    for name, frame, truth in _samples(data, only):
        (theirs, graph, count), (ours, model) = _race(frame, threads, ("usePC",), {"method": "pc"})
        words = f"distance {_distance(model.equivalence_class, truth)}, peer {_distance(graph, truth)}"
        yield Row(f"{name}, PC", ours, theirs, f"PC, {count}", words)


def pc_beside_pgmpy(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """Its default test and level."""
    from pgmpy.causal_discovery import PC

    for name, frame, truth in _samples(data, only):
        with warnings.catch_warnings(action="ignore"):
            [(ours, model)] = side_by_side(1, functools.partial(ppl.learn, frame, "pc"))
            start = time.perf_counter()
            found = PC(variant="stable", return_type="pdag", show_progress=False, n_jobs=threads).fit(frame)
            theirs = time.perf_counter() - start
        graph = nx.compose(nx.empty_graph(truth, nx.DiGraph), nx.DiGraph(list(found.causal_graph_.edges)))
        words = f"distance {_distance(model.equivalence_class, truth)}, peer {_distance(graph, truth)}"
        yield Row(f"{name}, PC", ours, theirs, "pgmpy", words)


def _distance(classes: nx.DiGraph, truth: nx.DiGraph) -> int:
    """The structural Hamming distance from the true graph's equivalence class."""
    return ppl.graphs.hamming_distance(classes, ppl.graphs.equivalence_class(truth), classes=False)
