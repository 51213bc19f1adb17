"""Predictions for new rows from a posterior's draws, beside the same arithmetic written out in NumPy."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import ppl
from benchmarks.timing import Row, side_by_side

OLD_ROWS = 300
GROUPS = 50
MOST_STANDARD_ERRORS = 6.0


def _row(work: str, post: ppl.Posterior, name: str, new: dict[str, Any], by_hand: Callable[[], np.ndarray]) -> Row:
    """Each side makes all the draws, and takes the mean of each row."""

    def theirs() -> tuple[np.ndarray, np.ndarray]:
        draws = by_hand()
        return draws.mean(axis=0), draws

    (our_time, found), (their_time, (expected, draws)) = side_by_side(
        5, lambda: post.predict(name, new, seed=0)[name].mean, theirs
    )
    errors = np.sqrt(2 * (draws.var(axis=0) + 1 / len(draws)) / len(draws))
    worst = float(np.max(np.abs(found - expected) / errors))
    if not worst < MOST_STANDARD_ERRORS:
        raise SystemExit(f"{work}: the answers differ by {worst:.1f} standard errors, so the times mean nothing")
    return Row(f"{work}, {draws.shape[1]:,} rows", our_time, their_time, "NumPy", f"{worst:.1f} standard errors")


def _flat(post: ppl.Posterior, name: str) -> np.ndarray:
    draws = post[name].draws
    return draws.reshape(draws.shape[0] * draws.shape[1], -1)


def _regressions(rows: int, inputs: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(OLD_ROWS, inputs))
    y = x @ rng.normal(size=inputs) / np.sqrt(inputs) + rng.normal(size=OLD_ROWS)
    new = rng.normal(size=(rows, inputs))

    text = "w[j] ~ Normal(0, 1); s: positive ~ Normal(0, 1); m[i] = w . x[i]; y[i] ~ Normal(m[i], s)"
    post = ppl.model(text).given(x=x, y=y).infer(seed=0)
    w = _flat(post, "w")
    s = _flat(post, "s")
    shape = (len(w), rows)
    yield _row(f"linear, {inputs} inputs", post, "y", {"x": new}, lambda: w @ new.T + s * rng.standard_normal(shape))
    yield _row(f"its mean alone, {inputs} inputs", post, "m", {"x": new}, lambda: w @ new.T)

    post = ppl.model("w[j] ~ Normal(0, 1); y[i] ~ Bernoulli(sigmoid(w . x[i]))").given(x=x, y=y > 0).infer(seed=0)
    weights = _flat(post, "w")

    def classes() -> np.ndarray:
        return rng.random(shape) < 1 / (1 + np.exp(-(weights @ new.T)))

    yield _row(f"logistic, {inputs} inputs", post, "y", {"x": new}, classes)


def _groups(rows: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    group = np.arange(OLD_ROWS) % GROUPS
    x = rng.normal(size=OLD_ROWS)
    y = rng.poisson(np.exp(rng.normal(1, 0.5, GROUPS)[group] + 0.3 * x))
    text = """
        m ~ Normal(0, 2); b ~ Normal(0, 1); s: positive ~ Normal(0, 1)
        a[c] ~ Normal(m, s)
        y[i] ~ Poisson(exp(a[group[i]] + b * x[i]))
    """
    post = ppl.model(text).given(group=group, x=x, y=y).infer(seed=0)
    a = _flat(post, "a")
    b = _flat(post, "b")
    new_group = rng.integers(GROUPS, size=rows)
    new_x = rng.normal(size=rows)

    def counts() -> np.ndarray:
        return rng.poisson(np.exp(a.take(new_group, axis=1) + b * new_x))

    yield _row(f"Poisson, {GROUPS} groups", post, "y", {"group": new_group, "x": new_x}, counts)


def new_rows(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """NumPy draws on one thread, so both sides are given one."""
    os.environ["PPL_THREADS"] = "1"
    try:
        with threadpool_limits(1):
            yield from _regressions(10_000, 10)
            yield from _groups(10_000)
            yield from _regressions(3_000, 60)
    finally:
        os.environ["PPL_THREADS"] = str(threads)
