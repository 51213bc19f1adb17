"""Time and peak memory at a usual size and at ten times it, for each engine, for parsing and for loading data.

Each size runs in a forked copy of a process whose kernels are loaded. It starts from the model's text, so the time
includes elaborating, planning and any compilation of a density. The memory is what it adds to the resident set.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ppl
from benchmarks import mixed
from ppl.data.files.loading import read_table

Task = Callable[[], Any]

HMM = "z[0] ~ Categorical(start); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ Normal(mu[z[t]], 1)"
EIGHT_STATES = {"start": np.full(8, 1 / 8), "A": np.eye(8) * 0.6 + 0.05, "mu": np.arange(8) / 4}
ISING = """var s[r, c]: {-1, 1}; factor 0.2 * s[r, c] * s[r+1, c]; factor 0.2 * s[r, c] * s[r, c+1]
y[r, c] ~ Normal(s[r, c], 1)"""
TREE = "m ~ Normal(0, 1); a[g] ~ Normal(m, 1); b[g, j] ~ Normal(a[g], 1); y[g, j] ~ Normal(b[g, j], 1)"
TREND = """v[0] ~ Normal(0, 1); v[t] ~ Normal(v[t-1], 0.1); x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1] + v[t-1], 0.5)
y[t] ~ Normal(x[t], 1)"""
SWINGING = "x[0] ~ Normal(0, 1); x[t] ~ Normal(sin(x[t-1]), 1); y[t] ~ Normal(x[t], 1)"
MIXTURE = "plate k in 3; param p: simplex[k]; param mu[k]; z[i] ~ Categorical(p); y[i] ~ Normal(mu[z[i]], 1)"
TOPICS = """plate k in K, v in V; theta[d]: simplex[k] ~ Dirichlet(0.1); phi[k]: simplex[v] ~ Dirichlet(0.05)
z[n] ~ Categorical(theta[doc[n]]); word[n] ~ Categorical(phi[z[n]])"""


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape)


def _network(lines: int) -> str:
    """Each variable has two of the five before it as parents."""
    rows = "{ 0, 0: 0.1; 0, 1: 0.4; 1, 0: 0.6; 1, 1: 0.9 }"
    tables = [f"x{n} ~ Table(x{n - 1}, x{n - 2 - n % 4}) {rows}" for n in range(5, lines)]
    return "\n".join([f"x{n} ~ Bernoulli(0.5)" for n in range(5)] + tables)


def _inferring(text: str, expected: str, data: dict[str, Any], name: str, **options: Any) -> Task:
    def task() -> Any:
        post = ppl.model(text).given(**data).infer(seed=0, **options)
        if post.method != expected:
            raise SystemExit(f"{post.method} ran in place of {expected}")
        return post[name].mean

    return task


def _parsing(n: int) -> Task:
    return partial(ppl.model, _network(n))


def _loading(n: int) -> Task:
    folder = tempfile.TemporaryDirectory()
    rows = "".join(f"{x:.5f},{y:.5f},g{int(abs(x) * 3)}\n" for x, y in noise(1000, 2).tolist())
    Path(folder.name, "a.csv").write_text("x,y,g\n" + rows * (n // 1000))
    model = ppl.model("a[k] ~ Normal(0, 1); y[i] ~ Normal(a[g[i]] + x[i], 1)")
    return lambda: model.given(read_table(Path(folder.name, "a.csv")))


def _elimination(n: int) -> Task:
    model = ppl.model(_network(n)).given({f"x{n - 1}": 1})
    return lambda: model.infer(method="exact")["x0"].probs


def _chain(n: int) -> Task:
    return _inferring(HMM, "junction tree", {**EIGHT_STATES, "y": noise(n)}, "z")


def _gaussian_tree(n: int) -> Task:
    return _inferring(TREE, "Gaussian junction tree", {"y": noise(n // 10, 10)}, "b")


def _kalman(n: int) -> Task:
    return _inferring(TREND, "Kalman smoother", {"y": np.where(noise(n)[::-1] > 1, np.nan, noise(n))}, "x")


def _conjugate(n: int) -> Task:
    text = "p[g] ~ Beta(1, 1); y[g, j] ~ Bernoulli(p[g])"
    return _inferring(text, "conjugate update", {"y": noise(n // 10, 10) > 0}, "p")


def _beliefs(n: int) -> Task:
    return _inferring(ISING, "loopy belief propagation", {"y": noise(n // 100, 100)}, "s", method="bp")


def _ancestral(n: int) -> Task:
    return partial(ppl.model(_network(50)).sample, n, seed=0)


def _weighting(n: int) -> Task:
    text = "rate ~ Gamma(2, 1); n[i] ~ Poisson(rate); y[i] ~ Normal(n[i], 2)"
    return _inferring(text, "likelihood weighting", {"y": noise(5)}, "rate", method="importance", draws=n)


def _gibbs(n: int) -> Task:
    options = {"method": "gibbs", "draws": 200, "warmup": 200}
    return _inferring(ISING, "Gibbs sampling", {"y": noise(n // 10, 10)}, "s", **options)


def _topics(n: int) -> Task:
    rng = np.random.default_rng(0)
    data = {"K": 10, "V": 500, "doc": np.arange(n) // 100, "word": rng.integers(500, size=n)}
    return _inferring(TOPICS, "collapsed Gibbs sampling", data, "phi", method="gibbs", draws=50, warmup=100)


def _bridge(n: int) -> Task:
    x = noise(n, 11)
    model = ppl.model("w[j] ~ Normal(0, 1); y[i] ~ Bernoulli(sigmoid(w . x[i]))")
    return model.given(x=x[:, 1:], y=x[:, 0] + x[:, 1] > 0).infer(seed=0).estimate_evidence


def _particles(n: int) -> Task:
    return _inferring(SWINGING, "particle smoother", {"y": noise(n)}, "x", method="particle", draws=1000)


def _nuts(n: int) -> Task:
    x = noise(n, 11)
    data = {"x": x[:, 1:], "y": x[:, 0] + x[:, 1] > 0}
    return _inferring("w[j] ~ Normal(0, 1); y[i] ~ Bernoulli(sigmoid(w . x[i]))", "NUTS", data, "w")


def _laplace(n: int) -> Task:
    text = """w[j] ~ Normal(0, 2); tau: positive ~ Normal(0, 2); u[k] ~ Normal(0, tau)
    y[i] ~ Bernoulli(sigmoid(w . x[i] + u[group[i]]))"""
    x = noise(n, 9)
    group = np.arange(n) // 100
    data = {"x": x[:, 1:], "group": group, "y": 1.7 * x[:, 0] + x[:, 1] / 2 + np.sin(group) > 0}
    return _inferring(text, "Laplace", data, "tau", method="laplace")


def _lines(first: str, prior: str, n: int) -> Task:
    """Each `a_k` has a line with this prior, in which `{last}` is the one before it, and a line for its own `y_k`."""
    lines = [f"a_{k} ~ {prior.format(last=f'a_{k - 1}')}\ny_{k} ~ Normal(a_{k}, 1)" for k in range(1, n // 2 + 1)]
    data = {f"y_{k}": 2 * y for k, y in enumerate(noise(n // 2).tolist(), 1)}
    return _inferring("\n".join([first, *lines]), "NUTS", data, "a_1")


def _em(n: int) -> Task:
    y = noise(n) + 4 * (np.arange(n) % 3)
    return lambda: ppl.model(MIXTURE).given(y=y).fit(seed=0, restarts=1)


def _mixed(n: int) -> Task:
    table = mixed.simulated(n)
    return partial(mixed.fitted, mixed.LARGE, table)


def _structure(n: int) -> Task:
    return partial(ppl.learn, dict(ppl.model(_network(30)).sample(n, seed=0)))


def _noisy_or(n: int) -> Task:
    """Each of 15 positive findings has a link to every disease. There are 4,000 negative ones to 600 diseases."""
    text = """disease[d] ~ Bernoulli(prior[d])
    finding[f] ~ Bernoulli(1 - (1 - leak[f]) * prod(1 - q[e] * disease[cause[e]] for e where effect[e] == f))"""
    rng = np.random.default_rng(0)
    findings = 15 + 4000 * n // 600
    effect = np.repeat(np.arange(findings), np.where(np.arange(findings) < 15, n, 10))
    cause = np.concatenate([np.tile(np.arange(n), 15), rng.integers(n, size=len(effect) - 15 * n)])
    links = {"effect": effect, "cause": cause, "q": rng.uniform(0, np.where(effect < 15, 0.9, 0.05))}
    data = {"prior": rng.uniform(1e-4, 0.02, n), "leak": rng.uniform(1e-4, 0.01, findings), **links}
    return _inferring(text, "noisy-or elimination", data | {"finding": np.arange(findings) < 15}, "disease")


def _association(n: int) -> Task:
    text = "x[i] ~ Normal(expected[i], 2); z[j] ~ DiscreteUniform(i); y[j] ~ Normal(x[z[j]], 1)"
    return _inferring(text, "hybrid junction tree", {"expected": np.arange(n), "y": 50 + 5 * noise(6)}, "x")


class Work(NamedTuple):
    title: str
    unit: str
    usual: int
    #: Makes the input for a size, which is not measured, and gives the task that is.
    prepare: Callable[[int], Task]


WORKS = (
    Work("Parse and elaborate a network", "lines", 1000, _parsing),
    Work("Load and bind a CSV file of 3 columns", "rows", 100_000, _loading),
    Work("Junction tree, a network", "variables", 1000, _elimination),
    Work("Junction tree, a chain of 8 states", "steps", 100_000, _chain),
    Work("Noisy-or, 15 dense positive findings, and 4,000 negative ones to 600 diseases", "diseases", 600, _noisy_or),
    Work("Data association, 6 observations", "sources", 1000, _association),
    Work("Gaussian junction tree, 3 levels", "leaves", 100_000, _gaussian_tree),
    Work("Kalman smoother, a trend with gaps", "steps", 100_000, _kalman),
    Work("Conjugate update, groups of 10", "rows", 1_000_000, _conjugate),
    Work("Belief propagation, an Ising grid", "cells", 100_000, _beliefs),
    Work("Ancestral sampling, 50 variables", "draws", 100_000, _ancestral),
    Work("Likelihood weighting", "draws", 100_000, _weighting),
    Work("Gibbs sampling, an Ising grid, 4 × 400 sweeps", "cells", 1000, _gibbs),
    Work("Collapsed Gibbs sampling, 10 topics, 4 × 150 sweeps", "words", 50_000, _topics),
    Work("Bridge sampling, logistic regression on 10 columns", "rows", 1000, _bridge),
    Work("Particle smoother, 1,000 particles", "steps", 300, _particles),
    Work("NUTS, logistic regression on 10 columns", "rows", 1000, _nuts),
    Work("NUTS, independent scalar lines", "lines", 800, partial(_lines, "", "StudentT(4, 0, 1)")),
    Work("NUTS, scalar lines with one mean", "lines", 800, partial(_lines, "m ~ Normal(0, 5)", "StudentT(4, m, 1)")),
    Work("NUTS, scalar lines in a chain", "lines", 800, partial(_lines, "a_0 = 0", "StudentT(4, {last} / 2, 1)")),
    Work("Laplace, a logistic mixed model with 8 columns and groups of 100", "rows", 20_000, _laplace),
    Work("EM, a mixture of 3 normals", "rows", 100_000, _em),
    Work("Laplace fit, a logistic model in groups of 100", "rows", 20_000, _mixed),
    Work("Hill climbing, 30 columns", "rows", 10_000, _structure),
)


def _resident(field: str) -> float:
    return 1024.0 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(work: Work, size: int) -> tuple[float, float]:
    """Seconds and bytes. It needs Linux and its C library."""
    task = work.prepare(size)
    ctypes.CDLL(None).malloc_trim(0)  # or the task would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, start = _resident("VmRSS"), time.perf_counter()
    task()
    return time.perf_counter() - start, _resident("VmHWM") - before


def apart(function: Callable[..., Any], *args: Any, start: str = "fork") -> Any:
    """In a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        return pool.submit(function, *args).result()


def _row(work: Work) -> str:
    with warnings.catch_warnings(action="ignore"):
        work.prepare(work.usual // 2)()  # another size, whose compiled density the measured ones cannot share
        (seconds, small), (longer, large) = (apart(measure, work, n * work.usual) for n in (1, 10))
    figures = f"{seconds:.2f} | {longer:.2f} | {longer / seconds:.1f} | {small / 1e6:,.0f} | {large / 1e6:,.0f}"
    return f"| {work.title} | {work.usual:,} {work.unit} | {figures} |"


def table(title: str = "scale", works: Iterable[Work] = WORKS) -> Iterator[str]:
    yield f"| {title} | usual size | seconds | at 10 times | ratio | peak MB | at 10 times |"
    yield "| --- | --- | ---: | ---: | ---: | ---: | ---: |"
    yield from map(_row, works)
