"""Bayesian networks beside pyAgrum: a first answer, all marginals, cases, forward sampling and loading."""

from __future__ import annotations

import gzip
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyagrum

import ppl
from benchmarks.timing import Row, capped, require_close, side_by_side, timed
from ppl.formats.networks import bif

ENGINES = ("LazyPropagation", "ShaferShenoyInference")
_TRIAL = 500  # queries
_MOST_CELLS_HERE = 3e7  # of cliques, past which the peer gets a process of its own
#: Those with fewer than 20 variables are answered in a millisecond or so, and the peer cannot read child.bif.
_NOT_LOADED = ("asia", "cancer", "earthquake", "sachs", "survey", "child")
#: The peer takes minutes to run out of memory on these, so it is tried only if they are asked for by name.
_PAST_MEMORY = ("link",)
_EARLIER_CELLS = 2e9  # of cliques, in all the queries that come before the timed ones
_MOST_EARLIER = 300
Evidence = dict[str, str]


def peer_network(path: Path) -> Any:
    """pyAgrum's own reader rounds to float32 and refuses child.bif, so it is handed the tables."""
    lines: Any = bif.read(path)[1]
    net = pyagrum.BayesNet()
    for line in lines:
        net.add(pyagrum.LabelizedVariable(line.target.name, "", [x.value for x in line.target.type.items]))
    for line in lines:
        for parent in reversed(line.value.parents):
            net.addArc(parent.id, line.target.name)
        rows = line.value.rows.values
        net.cpt(line.target.name).fillWith((rows / rows.sum(axis=-1, keepdims=True)).ravel().tolist())
    return net


def draw_evidence(path: Path, count: int) -> list[Evidence]:
    """Each time another tenth of the variables, at the values of a forward sample."""
    draws, rng = ppl.load(path).sample(count, seed=0), np.random.default_rng(0)
    chosen = [rng.choice(list(draws), math.ceil(len(draws) / 10), replace=False) for _ in range(count)]
    return [{str(name): str(draws[name][n]) for name in names} for n, names in enumerate(chosen)]


def our_answer(net: ppl.Model, observed: Evidence) -> dict[str, np.ndarray]:
    post = net.given(observed).infer()
    return {name: post[name].probs for name in post}


def our_marginals(path: Path, evidence: Sequence[Evidence], earlier: Sequence[Evidence]) -> tuple[float, list[Any]]:
    """The `earlier` queries are not timed. ppl improves its plan during those, whereas pyAgrum's stays as it is."""
    net = ppl.load(path)
    for observed in earlier:
        our_answer(net, observed)
    return timed(partial(our_answer, net), evidence)


def peer_marginals(path: Path, evidence: Sequence[Evidence], engine: str, threads: int) -> tuple[float, Any]:
    net = peer_network(path)
    inference, names = getattr(pyagrum, engine)(net), sorted(net.names())
    inference.setNumberOfThreads(threads)

    def answer(observed: Evidence) -> dict[str, Any]:
        same_names = inference.nbrHardEvidence() == len(observed) and all(map(inference.hasEvidence, observed))
        (inference.updateEvidence if same_names else inference.setEvidence)(observed)  # that keeps its tree
        inference.makeInference()
        return {name: inference.posterior(name) for name in names if name not in observed}

    seconds, results = timed(answer, evidence)
    return seconds, [{name: table.toarray() for name, table in result.items()} for result in results]


def fastest_peer(path: Path, evidence: Sequence[Evidence], threads: int, cells: int = 0) -> tuple[Any, Any, str]:
    """The best of its engines, each with all the threads and with one. Long work goes to the best at its start."""
    run = partial(safely, cells, peer_marginals, path)
    runs = {
        setting: result
        for setting in itertools.product(ENGINES, sorted({1, threads}))
        if (result := run(evidence[:_TRIAL], *setting))
    }
    if not runs:
        return None, None, ""
    engine, count = best = min(runs, key=lambda setting: runs[setting][0])
    seconds, answers = runs[best] if len(evidence) <= _TRIAL else run(evidence, *best)
    return seconds, answers, f"{engine.removesuffix('Inference')}, {count}"


def safely(cells: int, function: Callable[..., Any], *args: Any) -> Any:
    """Call the peer on a network whose cliques have so many cells. If they are many, it may run out of memory."""
    return capped(function, *args) if cells > _MOST_CELLS_HERE else function(*args)


def published(data: Path, only: Sequence[str]) -> Iterator[tuple[str, Path]]:
    for path in sorted((data / "networks").glob("*.bif.gz")):
        name = path.name.removesuffix(".bif.gz")
        if not only or name in only:
            yield name, path


def greatest_difference(ours: Sequence[dict[str, Any]], theirs: Sequence[dict[str, Any]]) -> float:
    return max(np.abs(a[name] - b[name]).max() for a, b in zip(ours, theirs, strict=True) for name in b)


def marginals(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    for name, path in published(data, only):
        cells = ppl.load(path).explain().cells
        count = 1 + (400 if cells < 2000 else 100 if cells < 10**5 else 20 if cells < 10**6 else 8)
        evidence = draw_evidence(path, count + min(_MOST_EARLIER, int(_EARLIER_CELLS / cells)))
        ours, answers = our_marginals(path, evidence[:count], evidence[count:])
        if name in _PAST_MEMORY and not only:
            yield Row(name, ours, None, "", "", failure="not run")
            continue
        theirs, expected, peer = fastest_peer(path, evidence[:count], threads, cells)
        agreement = require_close(name, greatest_difference(answers, expected), 1e-10) if expected else ""
        yield Row(name, ours, theirs, peer, agreement)


def peer_first_answers(path: Path, evidence: Sequence[Evidence], engine: str) -> tuple[float, Any]:
    pyagrum.setNumberOfThreads(1)

    nets = []  # a table cannot be read once its network is gone

    def answer(observed: Evidence) -> dict[str, Any]:
        net = pyagrum.loadBN(str(path))
        nets.append(net)
        inference = getattr(pyagrum, engine)(net)
        inference.setNumberOfThreads(1)
        inference.setEvidence(observed)
        inference.makeInference()
        return {name: inference.posterior(name) for name in net.names() if name not in observed}

    seconds, results = timed(answer, evidence)
    return seconds, [{name: table.toarray() for name, table in result.items()} for result in results]


def first_answer(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """From an unzipped file to all marginals, on one core. Neither side keeps anything of a file that it has read."""
    for name, zipped in published(data, only):
        if name in _NOT_LOADED:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"{name}.bif"
            path.write_bytes(gzip.decompress(zipped.read_bytes()))
            yield _first_answer_row(name, path, () if name in _PAST_MEMORY and not only else ENGINES)


def _first_answer_row(name: str, path: Path, engines: Sequence[str]) -> Row:
    """On a small network the sides take turns, and each has the best of its mean times."""
    cells = ppl.load(path).explain().cells
    is_small = path.stat().st_size < 10**6 and cells < 10**7
    evidence = draw_evidence(path, 1 + (5 if is_small else 3))
    ours = math.inf
    runs: list[Any] = []
    for _ in range(3 if is_small else 1):
        seconds, answers = timed(lambda observed: our_answer(ppl.load(path), observed), evidence)
        ours = min(ours, seconds)
        for engine in engines:
            if result := safely(cells, peer_first_answers, path, evidence, engine):
                runs.append((*result, engine))
    if not engines:
        return Row(name, ours, None, "", "", failure="not run")
    if not runs:
        return Row(name, ours, None, "", "")
    theirs, expected, engine = min(runs, key=lambda run: run[0])
    agreement = require_close(name, greatest_difference(answers, expected), 1e-5)  # it reads float32
    return Row(name, ours, theirs, engine.removesuffix("Inference"), agreement)


def cases(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """Every marginal of every row. All rows observe the same tenth of the variables, as a table does."""
    path, rows = data / "networks" / "alarm.bif.gz", 10_000
    net = ppl.load(path)
    columns = list(draw_evidence(path, 1)[0])
    frames = [pandas.DataFrame(dict(net.sample(rows, seed, names=columns))) for seed in range(11)]

    def answer(frame: Any) -> dict[str, np.ndarray]:
        post = net.cases(frame).infer()
        return {name: post[name].probs for name in post}

    ours, answers = timed(answer, frames)
    records = frames[-1].to_dict("records")
    theirs, expected, peer = fastest_peer(path, [records[0], *records], threads)
    difference = max(np.abs(answers[-1][key] - [row[key] for row in expected]).max() for key in expected[0])
    yield Row("10,000 cases of alarm", ours, theirs * rows, peer, require_close("cases", difference, 1e-10))


def sampling(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """ppl gives arrays of labels. pyAgrum first holds codes that a program cannot read, and is timed to both points."""
    path, rows = data / "networks" / "alarm.bif.gz", 1_000_000
    net, theirs_net = ppl.load(path), peer_network(path)
    pyagrum.setNumberOfThreads(threads)
    generator = pyagrum.BNDatabaseGenerator(theirs_net)
    (ours, draws), (theirs, _) = side_by_side(4, lambda: net.sample(rows, 0), lambda: generator.drawSamples(rows))
    began, frame = time.perf_counter(), generator.to_pandas(with_labels=True)
    labelling, post, worst = time.perf_counter() - began, net.infer(), 0.0
    for name in draws:
        for label, p in zip(post[name].labels, post[name].probs, strict=True):
            gap = (draws[name] == label).mean() - (frame[name] == label).mean()
            worst = max(worst, abs(gap) / math.sqrt(2 * p * (1 - p) / rows))
    require_close("sampling", worst, 5)
    agreement = f"{worst:.1f} standard errors"
    yield Row("1,000,000 draws of alarm, the peer's as codes", ours, theirs, "drawSamples", agreement, "codes")
    yield Row("the same, both as labels", ours, theirs + labelling, "and to_pandas", agreement, "labels")


def loading(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "munin.bif"
        path.write_bytes(gzip.decompress((data / "networks" / "munin.bif.gz").read_bytes()))
        sides = side_by_side(10, lambda: ppl.load(path), lambda: pyagrum.loadBN(str(path)))
    (ours, net), (theirs, theirs_net) = sides
    name = theirs_net.variable(theirs_net.topologicalOrder()[-1]).name()
    difference = np.abs(net.infer(name)[name].probs - pyagrum.getPosterior(theirs_net, target=name).toarray()).max()
    yield Row("loading munin", ours, theirs, "loadBN", require_close("loading", difference, 1e-5))
