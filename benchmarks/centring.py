"""Hierarchies as they are written on a blackboard, beside the same models reparameterised by hand.

Both sides are ppl with its default settings. The peer is the better of the hand-written forms.
"""

from __future__ import annotations

import os
import statistics
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas

import ppl
from benchmarks.timing import Row, require_close
from ppl.infer.diagnostics import diagnose

SEEDS = range(5)


class Pair(NamedTuple):
    """One posterior in several texts."""

    #: The lines that all the texts have.
    common: str
    centred: str
    by_hand: dict[str, str]
    #: The unknowns whose least ESS counts, and whose means are compared.
    names: tuple[str, ...]


PAIRS = {
    "radon with uranium": Pair(
        common="""
            mean ~ Normal(1, 1); upstairs ~ Normal(0, 1); soil ~ Normal(0, 1)
            spread: positive ~ Normal(0, 1); noise: positive ~ Normal(0, 1)
            log_radon[i] ~ Normal(level[county[i]] + upstairs * floor[i], noise)
        """,
        centred="level[c] ~ Normal(mean + soil * uranium[c], spread)",
        by_hand={"non-centred": "z[c] ~ Normal(0, 1); level[c] = mean + soil * uranium[c] + spread * z[c]"},
        names=("mean", "upstairs", "soil", "spread", "noise", "level"),
    ),
    "LKJ slopes": Pair(
        common="""
            plate k in 2, c in 85
            mu[k] ~ Normal(0, 2); s[k]: positive ~ Normal(0, 1); R: correlation[k] ~ LKJ(2)
            noise: positive ~ Normal(0, 1)
            log_radon[i] ~ Normal(b[county[i], 0] + b[county[i], 1] * floor[i], noise)
        """,
        centred="b[c]: vector[k] ~ MvNormal(mu, diag(s) . R . diag(s))",
        by_hand={"non-centred": "z[c, k] ~ Normal(0, 1); L = cholesky(R); b[c, k] = mu[k] + s[k] * (L[k] . z[c])"},
        names=("mu", "s", "R", "noise", "b"),
    ),
    "horseshoe": Pair(
        common="""
            overall: positive ~ Cauchy(0, 0.1); local[j]: positive ~ Cauchy(0, 1); noise: positive ~ Normal(0, 2)
            y[i] ~ Normal(sum(x[i, j] * beta[j] for j), noise)
        """,
        centred="beta[j] ~ Normal(0, overall * local[j])",
        by_hand={"non-centred": "z[j] ~ Normal(0, 1); beta[j] = overall * local[j] * z[j]"},
        names=("overall", "noise", "beta"),
    ),
    "stochastic volatility": Pair(
        common="""
            mu ~ Normal(0, 5); phi ~ Uniform(-1, 1); sigma: positive ~ Normal(0, 1)
            y[t] ~ Normal(0, exp(h[t] / 2))
        """,
        centred="h[0] ~ Normal(mu, sigma / sqrt(1 - phi^2)); h[t] ~ Normal(mu + phi * (h[t-1] - mu), sigma)",
        by_hand={
            "non-centred": """
                z[t] ~ Normal(0, 1)
                h[0] = mu + sigma / sqrt(1 - phi^2) * z[0]; h[t] = mu + phi * (h[t-1] - mu) + sigma * z[t]
            """
        },
        names=("mu", "phi", "sigma", "h"),
    ),
}


class _Result(NamedTuple):
    per_thousand: float
    mean: np.ndarray
    error: np.ndarray
    warned: bool


def data_for(folder: Path, model: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if model == "horseshoe":
        x = rng.normal(size=(100, 40))
        return {"x": x, "y": x[:, :4] @ [3, -2, 1.5, 1] + rng.normal(size=100)}
    if model == "stochastic volatility":
        h = np.zeros(500)
        for t in range(1, len(h)):
            h[t] = 0.95 * h[t - 1] + 0.25 * rng.normal()
        return {"y": rng.normal(0, np.exp((h - 1) / 2))}
    table = pandas.read_csv(folder / "tables" / "radon.csv")
    county = pandas.factorize(table["county"])[0]
    houses = {"county": county, "floor": 1.0 * table["floor"].to_numpy(), "log_radon": table["log_radon"].to_numpy()}
    if model == "LKJ slopes":
        return houses
    return houses | {"uranium": np.log(table.groupby(county)["uranium_ppm"].first().to_numpy())}


def _run(model: ppl.Model, names: Sequence[str], seed: int) -> _Result:
    began = time.perf_counter()
    post = model.infer(*names, method="nuts", seed=seed)
    seconds = time.perf_counter() - began
    draws = [post[name].draws for name in names]
    cells = np.concatenate([each.reshape(*each.shape[:2], -1) for each in draws], axis=-1)
    cells = cells[..., cells.std(axis=(0, 1)) > 0]  # a correlation matrix has ones
    found = diagnose(cells)
    return _Result(1000 * seconds / found.ess_bulk.min(), cells.mean(axis=(0, 1)), found.mcse, bool(post.warnings))


def _runs(text: str, data: dict[str, Any], names: Sequence[str]) -> list[_Result]:
    """The method is named, so that a form which mixes badly is timed and not refused."""
    model = ppl.model(text).given(**data)
    with mock.patch.dict(os.environ, PPL_THREADS="1"), warnings.catch_warnings(action="ignore"):
        model.infer(method="nuts", warmup=20, draws=20, seed=0)  # which compiles it
        return [_run(model, names, seed) for seed in SEEDS]


def _median_time(runs: Sequence[_Result]) -> float:
    return statistics.median(run.per_thousand for run in runs)


def beside_hand_written(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """Each figure is the time for 1,000 effective draws on one core, as a median over the seeds."""
    for model in only or PAIRS:
        pair = PAIRS[model]
        given = data_for(data, model)
        ours = _runs(pair.common + pair.centred, given, pair.names)
        forms = {form: _runs(pair.common + text, given, pair.names) for form, text in pair.by_hand.items()}
        best = min(forms, key=lambda form: _median_time(forms[form]))
        gap = statistics.median(
            np.max(np.abs(one.mean - other.mean) / np.hypot(one.error, other.error))
            for one, other in zip(ours, forms[best], strict=True)
        )
        require_close(model, gap, 5)
        agreement = f"{gap:.1f} standard errors"
        if warned := sum(run.warned for run in ours):
            agreement += f"; {warned} of {len(ours)} runs warned"
        yield Row(model, _median_time(ours), _median_time(forms[best]), best, agreement)
