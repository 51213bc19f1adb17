"""The benchmarks of the exact probabilistic languages, and how the time for counts with no bound grows.

Those languages are not run. Each answer is compared with the exact one that comes with its program.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ppl
from benchmarks import scale
from benchmarks.timing import Row, require_close, side_by_side

POPULATION = """
arrived[t] ~ Poisson(rate[t])
survived[t] ~ Binomial(n[t-1], 0.26) where t > 0
n[0] = arrived[0]
n[t] = survived[t] + arrived[t]
y[t] ~ Binomial(n[t], 0.2)
"""


def _exact_means(text: str, data: Mapping[str, Any]) -> dict[str, Any]:
    """From the text to every marginal, with default settings."""
    post = ppl.model(text).given(data).infer()
    if not post.exact:
        raise SystemExit(f"{post.method} is not exact, so the times mean nothing")
    return {name: marginal.mean for name, marginal in post.items()}


def _miss(means: Mapping[str, Any], cell: str, expected: float) -> float:
    """The references count cells from 1."""
    name = cell.partition("[")[0]
    position = tuple(int(number) - 1 for number in re.findall(r"\d+", cell.removeprefix(name)))
    return abs(np.asarray(means[name])[position] - expected)


def exact_programs(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    for path in sorted((data / "programs").glob("*/model.ppl")):
        folder = path.parent
        if only and folder.name not in only:
            continue
        given, reference = (json.loads((folder / name).read_text()) for name in ("data.json", "reference.json"))
        ((seconds, means),) = side_by_side(3, partial(_exact_means, path.read_text(), given))
        miss = max(_miss(means, cell, mean) for cell, (mean, _) in reference.items())
        yield Row(folder.name, seconds, None, "its reference", require_close(folder.name, miss, 1e-6), failure="")


def _population(steps: int, mean_rate: int) -> scale.Task:
    rng = np.random.default_rng(0)
    rates = mean_rate * rng.uniform(0.4, 1.6, steps)
    size = 0
    seen = []
    for rate in rates:
        size = rng.binomial(size, 0.26) + rng.poisson(rate)
        seen.append(rng.binomial(size, 0.2))
    return partial(_exact_means, POPULATION, {"rate": rates, "y": seen})


def _n_mixture(sites: int) -> scale.Task:
    rng = np.random.default_rng(0)
    seen = rng.binomial(rng.poisson(8, (sites, 1)), 0.4, (sites, 3))
    return partial(_exact_means, "n[i] ~ Poisson(8); y[i, j] ~ Binomial(n[i], 0.4)", {"y": seen})


def _observed_sum(terms: int) -> scale.Task:
    rates = np.random.default_rng(0).uniform(1, 20, terms)
    text = f"n[i] ~ Poisson(rate[i]); observe sum(n) == {round(1.1 * rates.sum())}"
    return partial(_exact_means, text, {"rate": rates})


WORKS = (
    scale.Work("A population with 250 arrivals a step", "steps", 50, partial(_population, mean_rate=250)),
    scale.Work("A population over 50 steps", "arrivals a step", 250, partial(_population, 50)),
    scale.Work("An N-mixture model with 3 visits", "sites", 500, _n_mixture),
    scale.Work("An observed sum of Poisson counts", "terms", 100, _observed_sum),
)


def scaling() -> Iterator[str]:
    return scale.table("counts", WORKS)
