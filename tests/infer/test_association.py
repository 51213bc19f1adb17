"""Data association source by source, against going through every assignment."""

import numpy as np
import pytest
from local_paths import go_by_sources
from scipy import stats

import ppl

SOURCES = "plate i in 1..4\nx[i] ~ Normal(expected[i], 2)\n"
GAUSSIAN = {"expected": [0, 2, 3, 7], "y": [1.5, 2.5, 6.0]}
FINITE = {"p": np.random.default_rng(0).dirichlet([1, 1, 1], 4), "y": [0.2, 1.9, 1.4]}
MODELS = {
    "normal": (SOURCES + "z[j] ~ DiscreteUniform(i)\ny[j] ~ Normal(x[z[j]], 1)", GAUSSIAN),
    "clutter": (
        """x[i] ~ Normal(expected[i], 2)
        z[j]: 0..4 ~ Categorical([0.1, 0.2, 0.3, 0.15, 0.25])
        y[j] ~ if z[j] == 0 then Normal(0, 10) else Normal(x[z[j] - 1], 0.5 + z[j] / 4)""",
        GAUSSIAN,
    ),
    "false alarms": (
        SOURCES + "c[j] ~ Bernoulli(0.2)\nz[j] ~ DiscreteUniform(i)\ny[j] ~ Normal(if c[j] then 0 else x[z[j]], 1)",
        GAUSSIAN,
    ),
    "two sensors": (
        SOURCES + "z[j] ~ DiscreteUniform(i)\ny[j] ~ Normal(x[z[j]], 1)\nw[j] ~ Normal(2 * x[z[j]], 3)",
        GAUSSIAN | {"w": [2, 6, 11], "z": [None, 3, None]},
    ),
    "scalar lines": (
        SOURCES + "z ~ DiscreteUniform(i)\nu ~ DiscreteUniform(i)\ny ~ Normal(x[z], 1)\nw ~ Normal(x[u], 1)",
        GAUSSIAN | {"y": 2.4, "w": 3.1},
    ),
    "positions": (
        "x[i, c] ~ Normal(expected[i, c], 2)\nz[j] ~ DiscreteUniform(i)\ny[j, c] ~ Normal(x[z[j], c], 1)",
        {"expected": [[0, 1], [2, 2], [3, 0]], "y": [[1, 1], [2.5, 0.5]]},
    ),
    "vectors": (
        "x[i] ~ MvNormal(expected[i], cov)\nz[j] ~ DiscreteUniform(i)\ny[j] ~ MvNormal(x[z[j]], cov)",
        {"expected": [[0, 1], [2, 2], [3, 0]], "y": [[1, 1], [2.5, 0.5]], "cov": [[1, 0.5], [0.5, 2]]},
    ),
    "coins": (
        "plate i in 3\nx[i] ~ Beta(1 + i, 2)\nz[j] ~ DiscreteUniform(i)\ny[j] ~ Binomial(5, x[z[j]])",
        {"y": [4, 1]},
    ),
    "finite": ("x[i] ~ Categorical(p[i])\nz[j] ~ DiscreteUniform(i)\ny[j] ~ Normal(x[z[j]], 0.5)", FINITE),
}


def both_ways(name, monkeypatch):
    text, data = MODELS[name]
    plain = ppl.model(text).given(data)
    assert "one by one" not in plain.explain().reason  # which also settles that for its graph
    go_by_sources(monkeypatch)
    forced = ppl.model(text + "\n").given(data)
    assert "the sources are taken one by one" in forced.explain().reason
    return plain, forced


@pytest.mark.parametrize("name", MODELS)
def test_marginals_agree_with_every_assignment(name, monkeypatch):
    expected, post = (model.infer(method="exact") for model in both_ways(name, monkeypatch))
    assert post.log_evidence == pytest.approx(expected.log_evidence, rel=1e-12)
    assert post["z"].probs == pytest.approx(expected["z"].probs, rel=1e-10)
    assert post["x"].mean == pytest.approx(expected["x"].mean)
    assert post["x"].sd == pytest.approx(expected["x"].sd)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "scalar lines"])
def test_a_missing_observation_is_predicted(name, monkeypatch):
    text, data = MODELS[name]
    y = np.array(data["y"], dtype=float)
    y.reshape(-1)[: y[0].size if name == "vectors" else 1] = np.nan
    monkeypatch.setitem(MODELS, name, (text, data | {"y": y}))
    plain, forced = both_ways(name, monkeypatch)
    expected = plain.infer(method="exact")
    post = forced.infer(method="exact")
    assert post.log_evidence == pytest.approx(expected.log_evidence, rel=1e-12)
    assert post["z"].probs == pytest.approx(expected["z"].probs, rel=1e-10)
    for variable in ("x", "y"):
        assert post[variable].mean == pytest.approx(expected[variable].mean)
        assert post[variable].sd == pytest.approx(expected[variable].sd)
    draws = forced.sample(500, seed=0)["y"]
    assert (np.abs(draws.mean(axis=0) - post["y"].mean) <= 4.5 * post["y"].sd / np.sqrt(500) + 1e-9).all()


def test_uniform_clutter_leaves_the_closed_form():
    text = """x[i] ~ Normal(expected[i], 2)
        z ~ DiscreteUniform(i)
        clutter ~ Bernoulli(0.1)
        y ~ if clutter then Uniform(0, 50) else Normal(x[z], 1)"""
    expected = np.arange(400.0)
    post = ppl.model(text).given(expected=expected, y=3.3).infer(method="exact")
    weights = np.array([0.9 * stats.norm.pdf(3.3, expected, np.sqrt(5)).mean(), 0.1 / 50])
    assert post["clutter"].probs == pytest.approx(weights / weights.sum())


def test_queries_and_draws(monkeypatch):
    plain, forced = both_ways("clutter", monkeypatch)
    for question in ("P(z[0] = 2)", "E(x[2])"):
        assert forced.query(question, method="exact") == pytest.approx(plain.query(question))
    count = 3000
    draws = forced.sample(count, seed=0)
    post = plain.infer()
    assert forced.infer()["x"].cov == pytest.approx(post["x"].cov)
    assert forced.infer().joint("x[1]", "x[2]").cov == pytest.approx(post["x"].cov[1:3, 1:3])
    shares = (draws["z"][..., None] == np.arange(5)).mean(axis=0)
    assert np.abs(shares - post["z"].probs).max() < 4.5 * np.sqrt(0.25 / count)
    assert (np.abs(draws["x"].mean(axis=0) - post["x"].mean) < 4.5 * post["x"].sd / np.sqrt(count)).all()


def test_the_mode(monkeypatch):
    expected, mode = (model.map() for model in both_ways("finite", monkeypatch))
    assert mode.log_prob == pytest.approx(expected.log_prob)
    assert mode["x"].tolist() == expected["x"].tolist()
    assert mode["x"][mode["z"]].tolist() == expected["x"][expected["z"]].tolist()


def test_many_sources_are_exact_by_default():
    """The blips are in two far clusters, so the truth is a product of two sums over pairs."""
    expected = np.concatenate([np.arange(50.0), 1000 + np.arange(50.0)])
    y = np.array([10.2, 11.5, 1020.3, 1020.9])
    text = "x[i] ~ Normal(expected[i], 2)\nz[j] ~ DiscreteUniform(i)\ny[j] ~ Normal(x[z[j]], 1)"
    post = ppl.model(text).given(expected=expected, y=y).infer()

    def likelihood(pair):
        table = np.outer(*[stats.norm.pdf(blip, expected, np.sqrt(5)) for blip in pair])
        np.fill_diagonal(table, stats.multivariate_normal([0, 0], [[5, 4], [4, 5]]).pdf(pair - expected[:, None]))
        return table / 100**2

    assert post.exact
    assert post.log_evidence == pytest.approx(np.log(likelihood(y[:2]).sum() * likelihood(y[2:]).sum()))
    assert post["z"].probs[0] == pytest.approx(likelihood(y[:2]).sum(axis=1) / likelihood(y[:2]).sum())
