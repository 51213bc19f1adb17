"""Mixed models with remote inputs, skewed effects, open values and huge counts, against centred and closed forms."""

import numpy as np
import pytest
from scipy import optimize, stats

import ppl
from ppl.learning.parameters.latent.edges import off_the_edge
from ppl.learning.parameters.latent.search import Search

RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(30), 4)
X = np.tile(np.arange(4.0), 30)
LEVELS = RNG.normal(size=120) + RNG.normal(size=30)[GROUP]
Y = LEVELS + (X - 1.5) * RNG.normal(0, 0.5, 30)[GROUP]
OUTCOME = "; param a; param b; param s: positive; y[i] ~ Normal(a + b * x[i] + u[G[i], 0] + u[G[i], 1] * x[i], s)"
SLOPES = "param S: covariance[k]; u[g] ~ MvNormal([0, 0], S)" + OUTCOME
SCALED = (
    "plate k in 2; plate l in 2; param t[k]: positive; param R: correlation[k]; S[k, l] = t[k] * t[l] * R[k, l];"
    "u[g] ~ MvNormal([0, 0], S)" + OUTCOME
)
FRAILTIES = "param m: positive; param k: positive; p[j] ~ Gamma(k, k); c[j] ~ Poisson(m * p[j])"
COUNTS = RNG.poisson(5 * RNG.gamma(0.08, 1 / 0.08, 100))


def slopes(x, y=Y, text=SLOPES, **options):
    return ppl.model(text).given(G=GROUP, x=x, y=y).fit(**options)


@pytest.mark.parametrize("text", [SLOPES, SCALED], ids=["covariance", "scales"])
@pytest.mark.parametrize(("unit", "origin"), [(1, 2020), (86400, 1.7e9)])
def test_a_random_slope_is_blind_to_its_inputs_origin_and_unit(text, unit, origin):
    fit = slopes(unit * X + origin, text=text)
    assert fit.converged and not fit.notes
    assert fit.log_likelihood == pytest.approx(-196.82140, abs=1e-4)
    assert unit * fit.standard_errors["b"] == pytest.approx(0.11798, rel=2e-3)
    sd = fit.params["t"][1] if text is SCALED else np.sqrt(fit.params["S"][1, 1])
    assert unit * sd == pytest.approx(0.521, abs=1e-3)


@pytest.mark.parametrize("text", [SLOPES, SCALED], ids=["covariance", "scales"])
def test_a_singular_covariance_is_blind_to_them_too(text):
    y = LEVELS - np.repeat(LEVELS.reshape(30, 4) @ (X[:4] - 1.5) / 5, 4) * (X - 1.5)  # all groups have one slope
    centred, shifted = slopes(X, y), slopes(X + 2020, y, text)
    assert "singular" in centred.notes[0] and "singular" in shifted.notes[0]
    assert shifted.log_likelihood == pytest.approx(centred.log_likelihood, abs=1e-5)


def test_a_start_on_a_false_edge_is_left_behind():
    fit = slopes(X + 2020, init={"S": [[1e-14, 0], [0, 1]]})
    assert fit.log_likelihood == pytest.approx(-196.82140, abs=1e-4)


def test_a_false_edge_has_a_direction_of_ascent(monkeypatch):
    searches = []
    settle = Search.settle
    monkeypatch.setattr(Search, "settle", lambda search, options: searches.append(search) or settle(search, options))
    slopes(X)
    likelihood, peak = searches[0].likelihood, searches[0].values
    edge = peak | {"S": np.ones((2, 2)) + 1e-9 * np.eye(2)}
    assert likelihood.value(off_the_edge(likelihood, edge)) > likelihood.value(edge) + 1
    assert off_the_edge(likelihood, peak) is None


def test_a_covariance_that_rounding_hides_has_not_converged():
    with pytest.warns(ppl.ModelWarning, match="rounding hides"):
        assert not slopes(X + 1e8, max_iterations=3).converged


def test_gamma_effects_with_a_small_shape_give_the_negative_binomial():
    fit = ppl.model(FRAILTIES).given(c=COUNTS).fit(restarts=1)
    mean = COUNTS.mean()
    best = optimize.minimize_scalar(lambda k: -stats.nbinom.logpmf(COUNTS, k, k / (k + mean)).sum(), bounds=(0.01, 1))
    assert list(fit.params.values()) == pytest.approx([mean, best.x], rel=3e-3)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [0.1, 0.02])
def test_beta_effects_with_small_shapes_give_the_beta_binomial(shape):
    rng = np.random.default_rng(1)
    n = rng.integers(5, 30, 300)
    k = rng.binomial(n, rng.beta(shape, 2 * shape, 300))
    text = "param a: positive; param b: positive; p[j] ~ Beta(a, b); k[j] ~ Binomial(n[j], p[j])"
    fit = ppl.model(text).given(n=n, k=k).fit()
    best = optimize.minimize(lambda logs: -stats.betabinom.logpmf(k, n, *np.exp(logs)).sum(), [-2, -2])
    assert list(fit.params.values()) == pytest.approx(np.exp(best.x), rel=3e-3)


@pytest.mark.slow
def test_quadrature_that_runs_out_of_room_says_so(monkeypatch):
    monkeypatch.setattr("ppl.infer.latent_gaussian.quadrature._MOST_TERMS", 200 * 12)
    with pytest.warns(ppl.ModelWarning, match="quadrature over `p` has not converged"):
        ppl.model(FRAILTIES).given(c=COUNTS).fit(restarts=1)


@pytest.mark.parametrize(
    ("lines", "open_names"),
    [
        ("v[i] ~ Normal(0, w); y[i] ~ Normal(a + u[G[i]] + v[i], s)", "sw"),
        ("v[g] ~ Normal(0, w); y[i] ~ Normal(a + u[G[i]] + v[G[i]], s)", "tw"),
    ],
)
def test_variances_that_only_add_are_left_open(lines, open_names):
    text = "param a; param s: positive; param t: positive; param w: positive; u[g] ~ Normal(0, t);" + lines
    fit = ppl.model(text).given(G=GROUP, y=Y).fit()
    assert {name for name, error in fit.standard_errors.items() if np.isnan(error)} == set(open_names)
    assert "`{}` and `{}` fit as well".format(*open_names) in fit.notes[0] and fit.degrees_of_freedom == 3


def test_a_flat_level_absorbs_an_intercept():
    text = "param q: positive; param r: positive; l[first] ~ Flat(); l[t] ~ Normal(l[t-1], q); y[t] ~ Normal({}, r)"
    fit = ppl.model("param b;" + text.format("l[t] + b")).given(y=Y).fit()
    without = ppl.model(text.format("l[t]")).given(y=Y).fit()
    assert fit.params["b"] == 0 and np.isnan(fit.standard_errors["b"]) and "collinear" in fit.notes[0]
    assert fit.aic == pytest.approx(without.aic, abs=1e-6)


@pytest.mark.parametrize("size", [1e10, 1e13])
def test_huge_counts_tell_each_effect_exactly(size):
    y = np.random.default_rng(0).poisson(size * np.exp(LEVELS[:30] / 2)[GROUP])
    text = "param a; param s: positive; u[g] ~ Normal(0, s); y[i] ~ Poisson(exp(a + u[G[i]]))"
    fit = ppl.model(text).given(G=GROUP, y=y).fit()
    sd = np.log(y.reshape(30, 4).mean(axis=1)).std()
    assert list(fit.standard_errors.values()) == pytest.approx(sd / np.sqrt([30, 60]), rel=2e-3)


def test_an_equality_is_refused_as_one():
    text = "param s: positive; u[g] ~ Normal(0, 1); y[i] ~ Normal(u[G[i]], s)\nobserve sum(u) == 0"
    with pytest.raises(ppl.Unsupported, match="is an equality on continuous variables") as raised:
        ppl.model(text).given(G=GROUP, y=Y).fit()
    assert raised.value.line == 2
