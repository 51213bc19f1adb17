"""How soon what is past a limit is refused, and for how long a large job can leave Ctrl-C unheard."""

from __future__ import annotations

import contextlib
import gzip
import resource
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ppl
from benchmarks.scale import ISING, TREND, WORKS, Task, Work, apart, noise

_CAP = 2 << 30  # bytes of address space
_TICK, _LONGEST_RUN = 0.02, 20  # seconds

COINS = "x[i] ~ Bernoulli(0.5)"
DOUBLING = "def f0(a) = a\n" + "".join(f"def f{n + 1}(a) = f{n}(a) + f{n}(a + 1)\n" for n in range(60))
GRID = "plate r in N, c in N\n"
DIRECTED = """s[r, c] ~ Bernoulli(0.5) where r == 0 or c == 0
s[r, c] ~ Bernoulli(0.2 + 0.3 * s[r-1, c] + 0.3 * s[r, c-1]) where r > 0 and c > 0"""
GAUSSIAN = "var s[r, c]: real; factor -(s[r, c] - s[r+1, c])^2; factor -(s[r, c] - s[r, c+1])^2; factor -s[r, c]^2"
SPINS = "plate i in N; var s[i]: {-1, 1}\n"


def _exactly(text: str, **data: Any) -> Task:
    return lambda: ppl.model(text).given(**data).infer(method="exact")


def _file(folder: Path, name: str, content: bytes) -> Task:
    (folder / name).write_bytes(content)
    return partial(ppl.load, folder / name)


def _imports(folder: Path) -> Task:
    return [_file(folder, f"{n}.ppl", f'import "{n + 1}.ppl"'.encode()) for n in range(40)][0]


def _packed(folder: Path, random: int) -> Task:
    """4 GB, of which so many bytes in each megabyte cannot be packed."""
    piece = np.random.default_rng(0).bytes(random).ljust(1 << 20)
    return _file(folder, "a.ppl.gz", gzip.compress(piece) * 4096)


def _random_graph(count: int) -> Task:
    a, b = np.random.default_rng(0).integers(count, size=(2, 2 * count))
    return _exactly(SPINS + "factor s[a[e]] * s[b[e]]", N=count, a=a, b=b)


#: Each makes its input in a folder, which is not measured, and gives the task that is.
REFUSED: dict[str, Callable[[Path], Task]] = {
    "`plate i in 10^12`": lambda _: _exactly(f"plate i in 10^12; {COINS}"),
    "A draw of 10^9 cells": lambda _: lambda: ppl.model(f"plate i in 10^9; {COINS}").sample(1),
    "10,000 nested brackets": lambda _: _exactly("x = " + "(" * 10_000 + "1" + ")" * 10_000),
    "60 `def`s that each call the last twice": lambda _: _exactly(DOUBLING + "x = f60(1)"),
    "40 nested imports": _imports,
    "A gzip that grows 1,000 times": partial(_packed, random=0),
    "A gzip that grows 170 times": partial(_packed, random=5000),
    "Exactly: an Ising grid of 1,400²": lambda _: _exactly(GRID + ISING, N=1400, y=noise(1400, 1400)),
    "Exactly: an Ising grid of 2,000²": lambda _: _exactly(GRID + ISING, N=2000, y=noise(2000, 2000)),
    "Exactly: a directed grid of 1,400²": lambda _: _exactly(GRID + DIRECTED, N=1400),
    "Exactly: 2,000 spins, all joined": lambda _: _exactly(SPINS + "factor s[i] * s[j] where i < j", N=2000),
    "Exactly: 200,000 random edges": lambda _: _random_graph(100_000),
    "Exactly: 2 million random edges": lambda _: _random_graph(1_000_000),
    "Exactly: a Gaussian grid of 1,200²": lambda _: _exactly(GRID + GAUSSIAN, N=1200),
    "Exactly: a Gaussian grid of 2,000²": lambda _: _exactly(GRID + GAUSSIAN, N=2000),
}


def _until_refused(title: str) -> float:
    for task in (_random_graph(50), _exactly(GRID + GAUSSIAN, N=5)):  # to load the kernels
        task()
    with tempfile.TemporaryDirectory() as folder:
        task = REFUSED[title](Path(folder))
        resource.setrlimit(resource.RLIMIT_AS, (_CAP, _CAP))
        start = time.perf_counter()
        try:
            task()
        except ppl.Error as error:
            if isinstance(error, ppl.TooLarge) or "limit" in str(error):
                return time.perf_counter() - start
            raise
    raise SystemExit(f"{title}: this was not refused")


def refusals() -> Iterator[str]:
    yield "| refusals | seconds |"
    yield "| --- | ---: |"
    for title in REFUSED:  # a fork would start with all the memory that earlier suites have taken
        yield f"| {title} | {apart(_until_refused, title, start='spawn'):.2f} |"


def _process(n: int) -> Task:
    covariance = np.exp(-np.abs(np.subtract.outer(*[np.linspace(0, 10, n)] * 2)))
    return lambda: _exactly("f ~ MvNormal(0, K); y[i] ~ Normal(f[i], 1)", K=covariance, y=noise(n))()["f"].sd


def _field(n: int) -> Task:
    return lambda: _exactly(GRID + GAUSSIAN, N=round(n**0.5))()["s"].sd


def _paths(n: int) -> Task:
    return partial(ppl.model(TREND).given(y=noise(n)).sample, 100, seed=0)


def _counts(n: int) -> Task:
    return partial(ppl.model(f"plate i in {n}; a[i] ~ Gamma(0.5, 1); b[i] ~ Poisson(a[i])").sample, 1, seed=0)


def _regression(n: int) -> Task:
    x, model = noise(40 * n, n + 1), ppl.model("param w[j]; y[i] ~ Bernoulli(sigmoid(w . x[i]))")
    return lambda: model.given(x=x[:, 1:], y=x[:, 0] > 0).fit()


#: At ten times these sizes, each makes single calls that take seconds.
HEAVY = (
    Work("A Gaussian process", "points", 700, _process),
    Work("A Gaussian grid", "cells", 50_000, _field),
    Work("100 paths of a trend", "steps", 50_000, _paths),
    Work("One draw of counts", "cells", 3_000_000, _counts),
    Work("Logistic regression, with 40 rows for each", "columns", 100, _regression),
)


def _longest_unheard(work: Work) -> float:
    """Python runs all signals' handlers at the same places, so a timer's is late exactly when Ctrl-C's would be."""
    task, ticks = work.prepare(10 * work.usual), []

    def tick(*_: Any) -> None:
        ticks.append(time.perf_counter())
        if ticks[-1] - ticks[0] > _LONGEST_RUN:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
    with contextlib.suppress(KeyboardInterrupt):
        tick()
        task()
        tick()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return float(np.diff(ticks).max())


def interrupts() -> Iterator[str]:
    def measured(work: Work) -> float:
        with warnings.catch_warnings(action="ignore"):
            work.prepare(work.usual // 2)()
            return apart(_longest_unheard, work)

    yield "| interrupts | longest wait, seconds |"
    yield "| --- | ---: |"
    yield f"| The worst of the works above, at ten times the usual size | {max(map(measured, WORKS)):.2f} |"
    yield from (f"| {work.title}, {10 * work.usual:,} {work.unit} | {measured(work):.2f} |" for work in HEAVY)
