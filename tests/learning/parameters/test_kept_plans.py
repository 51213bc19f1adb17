"""A fit's plan is kept for new data, and gives what a fresh plan would: the same values, warnings and errors."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ppl
from ppl.api import freeing

LINE = "param a; param b[j]; eta[i] = a + sum(b[j] * X[i, j] for j);"
_copies = itertools.count()


def inputs(rng, n):
    return {"X": rng.normal(size=(n, 2))}


def with_gap(values):
    return np.append(values[:-1], np.nan)


def clusters(rng, n):
    return rng.normal(size=n) + 6 * (np.arange(n) % 2)


#: Each model, what draws its usual data, and some changes that may lead its fit another way.
MODELS = {
    "logistic": (
        LINE + "y[i] ~ Bernoulli(sigmoid(eta[i]))",
        lambda rng, n: inputs(rng, n) | {"y": rng.integers(2, size=n)},
        [
            lambda data: {"y": (data["X"][:, 0] > 0) * 1},
            lambda data: {"X": data["X"][:, [0, 0]]},
            lambda data: {"X": data["X"][:, :1]},
            lambda data: {"y": with_gap(data["y"])},
            lambda data: {"y": data["y"] + 1},
        ],
    ),
    "linear, with a derived input": (
        "param a; param b; param s; u[i] = x[i] - mean(x); y[i] ~ LogNormal(a + b * u[i], s)",
        lambda rng, n: {"x": rng.normal(size=n), "y": rng.lognormal(size=n)},
        [lambda data: {"y": np.exp(data["x"])}, lambda data: {"y": -data["y"]}],
    ),
    "counts": (
        "a[i]: 0..1 ~ Table(); b[i]: 0..2 ~ Table(a[i])",
        lambda rng, n: {"a": np.arange(n) % 2, "b": rng.integers(3, size=n)},
        [lambda data: {"a": 0 * data["a"]}, lambda data: {"a": with_gap(data["a"])}],
    ),
    "a switch": (
        "param p: unit; y[i] ~ Bernoulli(p * on[i])",
        lambda rng, n: {"on": np.arange(n) % 2.0, "y": (np.arange(n) % 4 == 1) * 1},
        [lambda data: {"on": 0.5 * data["on"]}, lambda data: {"y": 1 - data["y"]}],
    ),
    "a mixture": (
        "x[i] ~ NormalMixture(2)",
        lambda rng, n: {"x": clusters(rng, n)},
        [
            lambda data: {"x": 1e-9 * data["x"]},
            lambda data: {"x": np.minimum(data["x"], 3)},
            lambda data: {"x": with_gap(data["x"])},
        ],
    ),
}


def outcome(model, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.ModelWarning)
        try:
            fit = model.given(data).fit(restarts=2, **options)
        except ppl.Error as error:
            return {"error": [type(error).__name__, error.message]}
    said = {"warnings": fit.warnings, "notes": fit.notes, "method": fit.method}
    return {**fit.params, **said, "history": fit.history, "bic": fit.bic}


def fresh(text):
    return ppl.model(f"{text}\n# copy {next(_copies)}")


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key in expected:
        assert_array_equal(found[key], expected[key], key)


@pytest.mark.parametrize("name", MODELS)
def test_a_kept_plan_fits_as_a_fresh_one_does(name, monkeypatch):
    text, draw, changes = MODELS[name]
    rng = np.random.default_rng(0)
    model = fresh(text)
    for rows in (30, 31, 32):
        outcome(model, draw(rng, rows))

    data = draw(rng, 41)
    with monkeypatch.context() as patch:
        patch.setattr(freeing, "plan_fit", None)  # nothing may be planned
        found = outcome(model, data)
    assert "error" not in found
    assert_same(found, outcome(fresh(text), data))
    for change in changes:
        changed = data | change(data)
        assert_same(outcome(model, changed), outcome(fresh(text), changed))


def test_options_are_not_kept_with_the_plan():
    text, draw, _ = MODELS["logistic"]
    rng = np.random.default_rng(0)
    model = fresh(text)
    for rows, options in enumerate([{}, {}, {}, {"l2": 1}, {"l2": {"b": 1}}, {"l2": 2}, {"init": {"a": 1}}, {}], 30):
        data = draw(rng, rows)
        assert_same(outcome(model, data, **options), outcome(fresh(text), data, **options))
