"""Fits with hidden normal variables, against published fits, integrals on a grid, and fits with nothing hidden."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ppl
from ppl.cli import main
from ppl.learning.parameters.latent import accuracy
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood

RNG = np.random.default_rng(0)
GROUP = np.arange(120) % 12
X = RNG.normal(size=120)
ETA = 0.8 + 0.5 * X + RNG.normal(0, 0.7, 12)[GROUP]
COUNTS = RNG.poisson(np.exp(ETA))
DATA = {"group": GROUP, "x": X, "y": COUNTS}
FIXED = "param a; param b; "
CENTRED = FIXED + "param sd: positive; u[g] ~ Normal(0, sd); "
POISSON = CENTRED + "y[i] ~ Poisson(exp(a + b * x[i] + u[group[i]]))"

PAIRS = np.arange(200) // 2
BITS = RNG.random(200) < special.expit(0.5 + RNG.normal(0, 2.5, 100)[PAIRS])
LOGISTIC = "param a; param sd: positive; u[g] ~ Normal(0, sd); y[i] ~ Bernoulli(logit=a + u[group[i]])"


@pytest.fixture(scope="module")
def counts():
    return ppl.model(POISSON).given(DATA).fit()


def published(reference, name):
    answers = json.loads((reference / "mixed" / "answers.json").read_text())
    return pd.read_csv(reference / "mixed" / f"{name}.csv"), answers[name]


def assert_matches(fit, answer, sds):
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(answer["log_likelihood"], abs=1e-5)
    assert fit.params["b"] == pytest.approx(list(answer["fixed"].values()), rel=1e-4)
    assert fit.standard_errors["b"] == pytest.approx(list(answer["fixed_se"].values()), rel=1e-3)
    assert np.ravel(sds) == pytest.approx(np.ravel(list(answer["sd"].values())), rel=1e-4)


def test_cbpp(reference):
    table, answer = published(reference, "cbpp")
    text = "param b[j]; param sd; u[h] ~ Normal(0, sd); y[i] ~ Binomial(n[i], logit=b . x[i] + u[herd[i]])"
    x = np.column_stack([np.ones(56), *[table.period == period for period in (2, 3, 4)]])
    fit = ppl.model(text).given(y=table.incidence, n=table["size"], x=x, herd=table.herd).fit()
    assert_matches(fit, answer, fit.params["sd"])


def test_verbal_aggression(reference):
    table, answer = published(reference, "verbal_aggression")
    model = ppl.model("""
        plate j in 3; param b[j]; param s: positive; param r: positive; u[p] ~ Normal(0, s); v[q] ~ Normal(0, r)
        y[i] ~ Bernoulli(sigmoid(b[0] + b[1] * anger[i] + b[2] * male[i] + u[id[i]] + v[item[i]]))
    """)
    fit = model.given(table).fit()
    assert_matches(fit, answer, [fit.params["s"], fit.params["r"]])


def test_sleep_study_is_exact_and_takes_few_gradients(reference, monkeypatch):
    table, answer = published(reference, "sleep_study")
    model = ppl.model("""
        plate k in 2; param b[k]; param S: covariance[k]; param sd: positive; u[s] ~ MvNormal(b, S)
        Reaction[i] ~ Normal(u[Subject[i], 0] + u[Subject[i], 1] * Days[i], sd)
    """)
    calls = []
    gradient = LaplaceLikelihood.__call__
    monkeypatch.setattr(LaplaceLikelihood, "__call__", lambda *args: calls.append(1) or gradient(*args))
    fit = model.given(table).fit()
    assert_matches(fit, answer, np.sqrt(np.diag(fit.params["S"])))
    assert fit.exact and 0 < len(calls) < 40
    posterior = fit.model.infer("u")["u"]
    assert fit.effects["u"] == pytest.approx(posterior.mean)
    assert fit.effect_sds["u"] == pytest.approx(posterior.sd)


def test_a_fit_says_that_it_is_approximate(counts):
    assert not counts.exact and "(approximate)" in counts.summary()
    assert "moves no estimate by more than about 0.0" in counts.notes[0]
    assert counts.aic == pytest.approx(6 - 2 * counts.log_likelihood)
    assert np.all(np.diff(counts.history) >= 0)


def test_effects_are_modes_with_their_curvatures(counts):
    a, b, sd = counts.params.values()
    modes = counts.effects["u"]
    rates = np.exp(a + b * X + modes[GROUP])
    assert np.bincount(GROUP, COUNTS - rates) == pytest.approx(modes / sd**2, abs=1e-6)
    assert counts.effect_sds["u"] == pytest.approx((np.bincount(GROUP, rates) + sd**-2) ** -0.5)


@pytest.mark.parametrize(
    "text",
    [
        FIXED + "param sd: positive; z[g] ~ Normal(0, 1); u[g] = sd * z[g];"
        "y[i] ~ Poisson(log_rate=a + b * x[i] + u[group[i]])",
        FIXED + "param sd; z[g] ~ Normal(0, 1); u[g] = sd * z[g]; y[i] ~ Poisson(exp(a + b * x[i]) * exp(u[group[i]]))",
        FIXED + "param sd; m[g] ~ Normal(a, sd); u[g] = m[g] - a; y[i] ~ Poisson(exp(a + u[group[i]] + b * x[i]))",
    ],
)
def test_other_ways_to_write_it_give_the_same_fit(text, counts):
    fit = ppl.model(text).given(DATA).fit()
    assert fit.log_likelihood == pytest.approx(counts.log_likelihood, abs=1e-7)
    assert dict(fit.params) == pytest.approx(dict(counts.params), abs=1e-4)
    assert dict(fit.standard_errors) == pytest.approx(dict(counts.standard_errors), rel=3e-3)
    assert fit.effects["u"] == pytest.approx(counts.effects["u"], abs=1e-4)


def test_units_and_offsets_of_an_input_do_not_matter(counts):
    fit = ppl.model(POISSON).given(DATA | {"x": 1e6 * X + 2e8}).fit()
    assert fit.log_likelihood == pytest.approx(counts.log_likelihood, abs=1e-6)
    assert 1e6 * fit.standard_errors["b"] == pytest.approx(counts.standard_errors["b"], rel=3e-3)


def exact_pairs(a, sd):
    u = np.linspace(-8, 8, 401)
    signs = 2.0 * BITS.reshape(-1, 2, 1) - 1
    return np.log(special.expit(signs * (a + sd * u)).prod(axis=1) @ stats.norm.pdf(u) * 0.04).sum()


def test_binary_pairs_are_mended_by_quadrature():
    fit = ppl.model(LOGISTIC).given(group=PAIRS, y=BITS).fit()
    best = optimize.minimize(lambda point: -exact_pairs(*point), [0, 2], method="Nelder-Mead", tol=1e-7)
    assert "quadrature" in fit.method and "by quadrature" in fit.notes[0]
    assert list(fit.params.values()) == pytest.approx(best.x, abs=2e-3)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)

    def gradient(point):
        return optimize.approx_fprime(point, lambda at: -exact_pairs(*at), 1e-5)

    errors = np.sqrt(np.diag(np.linalg.inv(optimize.approx_fprime(best.x, gradient, 1e-3))))
    assert list(fit.standard_errors.values()) == pytest.approx(errors, rel=0.01)


def test_without_quadrature_the_shift_is_estimated_and_warned_of(monkeypatch):
    monkeypatch.setattr(accuracy, "_RULES", {})
    with pytest.warns(ppl.ModelWarning, match="poor here, and moves `sd` by about") as caught:
        fit = ppl.model(LOGISTIC).given(group=PAIRS, y=BITS).fit()
    a, sd = fit.params.values()
    slope = (exact_pairs(a, sd + 1e-4) - exact_pairs(a, sd)) / 1e-4
    said = float(str(caught[0].message).split("about ")[1].split()[0])
    assert said == pytest.approx(slope * fit.standard_errors["sd"], rel=0.3)


@pytest.mark.parametrize("outcome", ["Poisson(exp({}))", "Normal({}, r); param r: positive"])
def test_a_scale_may_reach_zero(outcome):
    alike = {"x": np.repeat(X[:10], 12), "y": np.repeat(COUNTS[:10], 12)}
    text = FIXED + "param sd: positive; u[g] ~ Normal(a, sd); y[i] ~ " + outcome.format("u[group[i]] + b * x[i]")
    fit = ppl.model(text).given(alike, group=GROUP).fit()
    plain = ppl.model(FIXED + "y[i] ~ " + outcome.format("a + b * x[i]")).given(alike).fit()
    assert fit.params["sd"] == 0 and np.isnan(fit.standard_errors["sd"])
    assert "highest where `sd` is 0" in fit.summary()
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-7)
    for name in plain.params:
        assert fit.params[name] == pytest.approx(plain.params[name], abs=1e-5)
        assert fit.standard_errors[name] == pytest.approx(plain.standard_errors[name], rel=2e-3)
    assert fit.effects["u"] == pytest.approx(plain.params["a"], abs=1e-5)


def test_a_start_at_zero_is_left_behind(counts):
    fit = ppl.model(POISSON).given(DATA).fit(init={"sd": 0})
    assert fit.params["sd"] == pytest.approx(counts.params["sd"], rel=1e-4)


def test_a_singular_covariance_is_noted():
    model = ppl.model("""
        plate k in 2; param m[k]; param S: covariance[k]; u[g] ~ MvNormal(m, S)
        y[i] ~ Normal(u[group[i], 0] + u[group[i], 1] * x[i], 1)
    """)
    fit = model.given(DATA | {"y": GROUP * (2 + X)}).fit()
    assert fit.converged and "`S` is singular" in fit.notes[0]
    assert fit.params["S"] == pytest.approx(np.arange(12).var() * np.array([[4, 2], [2, 1]]), rel=0.01)


@pytest.mark.slow
def test_effects_with_a_singular_covariance_are_predicted_without_a_sampler():
    model = ppl.model("""
        plate k in 2; param m[k]; param S: covariance[k]; u[g] ~ MvNormal(m, S)
        y[i] ~ Poisson(exp(u[group[i], 0] + u[group[i], 1] * x[i]))
    """)
    fit = model.given(DATA | {"y": np.round(np.exp(2 + GROUP / 10 * (2 + X)))}).fit()
    prediction = fit.predict("y", group=[5], x=[0], seed=0, draws=400)
    assert prediction.method == "Laplace" and prediction["y"].mean == pytest.approx(np.exp(3), rel=0.1)


def test_a_count_of_a_finite_type_is_truncated():
    fit = ppl.model(POISSON.replace("y[i] ~", "y[i]: 1..60 ~")).given(DATA | {"y": COUNTS + 1}).fit(restarts=1)
    a, b, sd = fit.params.values()
    rates = np.exp(a + b * X + fit.effects["u"][GROUP])
    means = rates * stats.poisson.cdf(59, rates) / (stats.poisson.cdf(60, rates) - np.exp(-rates))
    assert np.bincount(GROUP, COUNTS + 1 - means) == pytest.approx(fit.effects["u"] / sd**2, abs=1e-6)


def test_counts_over_time_do_not_depend_on_how_the_chain_is_written():
    y = np.random.default_rng(1).poisson(np.exp(1 + np.sin(np.arange(40) / 3)))
    start = "param m; param rho: unit; param sd: positive; y[t] ~ Poisson(exp(m + h[t]));"
    centred = ppl.model(start + "h[0] ~ Normal(0, sd); h[t] ~ Normal(rho * h[t-1], sd)").given(y=y).fit(restarts=1)
    summed = (
        ppl.model(start + "z[t] ~ Normal(0, 1); h[0] = sd * z[0]; h[t] = rho * h[t-1] + sd * z[t]").given(y=y).fit()
    )
    assert dict(summed.params) == pytest.approx(dict(centred.params), abs=1e-4)
    assert summed.effect_sds["h"] == pytest.approx(centred.effect_sds["h"], abs=1e-4)


@pytest.mark.slow
def test_gamma_frailties_give_the_negative_binomial():
    data = {"x": X, "y": np.random.default_rng(3).negative_binomial(1, 1 / (1 + np.exp(1 + X)))}
    start = FIXED + "param k: positive; mean[i] = exp(a + b * x[i]);"
    fit = ppl.model(start + "f[i] ~ Gamma(k, k); y[i] ~ Poisson(f[i] * mean[i])").given(data).fit()
    exact = ppl.model(start + "y[i] ~ NegativeBinomial(mean[i], k)").given(data).fit()
    assert dict(fit.params) == pytest.approx(dict(exact.params), abs=1e-3)
    a, b, k = fit.params.values()
    assert fit.effects["f"] == pytest.approx((k + data["y"]) / (k + np.exp(a + b * X)))


def test_collinear_inputs_are_noted(counts):
    fit = ppl.model("param c;" + POISSON.replace("b * x[i]", "(b + c) * x[i]")).given(DATA).fit()
    assert "collinear" in fit.notes[0] and fit.degrees_of_freedom == 3
    assert fit.standard_errors["sd"] == pytest.approx(counts.standard_errors["sd"], rel=3e-3)


@pytest.mark.slow
def test_a_coefficient_that_runs_away_is_no_peak():
    with pytest.warns(ppl.ModelWarning, match="rises for ever along `b`"):
        assert not ppl.model(POISSON).given(DATA | {"x": 1.0 * (COUNTS == 0)}).fit().converged


def test_too_few_iterations_are_reported():
    with pytest.warns(ppl.ModelWarning, match="has not converged"):
        assert not ppl.model(POISSON).given(DATA).fit(max_iterations=1).converged


def test_data_outside_the_support_is_named():
    with pytest.raises(ppl.DataError, match=r"`y\[3\]`"):
        gamma = ppl.model(CENTRED + "y[i] ~ Gamma(2, exp(a + b * x[i] + u[group[i]]))")
        gamma.given(DATA | {"y": np.where(np.arange(120) == 3, -1, 1.5)}).fit()


def test_a_refusal_names_the_line():
    with pytest.raises(ppl.Unsupported, match="`y` reads `u` through more than one linear predictor") as raised:
        ppl.model(CENTRED + "\ny[i] ~ Normal(a + b * x[i] + u[group[i]], exp(u[0]))").given(DATA).fit()
    assert raised.value.line == 2


def test_a_pickle_keeps_the_effects(counts):
    copy = pickle.loads(pickle.dumps(counts))
    assert copy.summary() == counts.summary() and not copy.exact
    assert np.array_equal(copy.effect_sds["u"], counts.effect_sds["u"]) and copy.effects.coords == counts.effects.coords


def test_the_command_gives_the_effects(counts, tmp_path, capsys):
    (tmp_path / "model.ppl").write_text(POISSON)
    pd.DataFrame(DATA).to_csv(tmp_path / "data.csv", index=False)
    assert main(["fit", str(tmp_path / "model.ppl"), "--data", str(tmp_path / "data.csv"), "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["exact"] is False and record["aic"] == pytest.approx(counts.aic)
    assert record["effects"]["u"]["sd"] == pytest.approx(counts.effect_sds["u"], rel=1e-5)


@pytest.mark.slow
def test_predictions_for_an_old_group_and_a_new_one(counts):
    a, _, sd = counts.params.values()
    y = counts.predict("y", group=[0, 99], x=[0, 0], new_labels="g", seed=0)["y"]
    u = np.linspace(-4, 4, 801)
    rows = GROUP == 0
    rates = np.exp(a + counts.params["b"] * X[rows] + u[:, None])
    weights = stats.norm.pdf(u, 0, sd) * stats.poisson.pmf(COUNTS[rows], rates).prod(axis=1)
    expected = [np.average(np.exp(a + u), weights=weights), np.exp(a + sd**2 / 2)]
    assert np.all(np.abs(y.mean - expected) < 4 * y.mcse)


@pytest.mark.slow
def test_many_rows_in_any_order_give_one_fit():
    rng = np.random.default_rng(2)
    group = rng.integers(50, size=20_000)
    x = rng.normal(size=20_000)
    data = pd.DataFrame({"group": group, "x": x, "y": rng.poisson(np.exp(x / 2 + rng.normal(size=50)[group]))})
    shuffled, ordered = (ppl.model(POISSON).given(rows).fit() for rows in (data, data.sort_values("group")))
    assert dict(shuffled.params) == pytest.approx(dict(ordered.params), abs=1e-6)
