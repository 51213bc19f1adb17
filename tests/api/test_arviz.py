"""What `to_arviz` holds, and that ArviZ takes it as it comes. These tests run under ArviZ 0.23 and 1.x."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl

arviz = pytest.importorskip("arviz")
pytestmark = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
IS_OLD = arviz.__version__.startswith("0.")
SHORT = {"seed": 0, "chains": 2, "warmup": 200, "draws": 500}
LINE = ppl.model("b ~ Normal(0, 2); y[i] ~ Normal(b * x[i], 1)").given(x=[1, 2, 3, 4], y=[1, 2.5, 2, 4.5])
CHECKS = {"posterior_predictive", "prior", "prior_predictive"}


def groups(data):
    return set(data.groups() if IS_OLD else data.children)


def elpd(data):
    result = arviz.loo(data)
    return result.elpd_loo if IS_OLD else result.elpd


def assert_standard_normal(z):
    assert abs(z.mean()) < 4.5 / np.sqrt(z.size) and abs(z.std() - 1) < 4.5 / np.sqrt(2 * z.size)


@pytest.mark.slow
def test_zero_inflation_does_not_beat_the_negative_binomial_that_made_the_counts():
    y = np.random.default_rng(0).negative_binomial(2, 0.4, 300)
    inflated = ppl.model("psi ~ Beta(1, 1); m ~ Gamma(2, 0.5); z[i] ~ Bernoulli(psi); y[i] ~ Poisson(z[i] * m)")
    true = ppl.model("m ~ Gamma(2, 0.5); r ~ Gamma(2, 0.5); y[i] ~ NegativeBinomial(mean=m, dispersion=r)")
    posteriors = {"inflated": inflated.given(y=y).infer("psi", "m", **SHORT), "true": true.given(y=y).infer(**SHORT)}
    exports = {name: post.to_arviz(prior=False) for name, post in posteriors.items()}
    assert list(arviz.compare(exports).index) == ["true", "inflated"]

    psi, m = (posteriors["inflated"][name].draws.reshape(-1, 1) for name in ("psi", "m"))
    summed = psi * stats.poisson.pmf(y, m) + (1 - psi) * (y == 0)
    by_plain_importance_sampling = -np.log(np.mean(1 / summed, axis=0)).sum()
    assert elpd(exports["inflated"]) == pytest.approx(by_plain_importance_sampling, abs=0.05)


@pytest.mark.parametrize(
    "text",
    [
        "m ~ Normal(0, 2); y[i] ~ Normal(m, 1)",
        "c ~ Bernoulli(0.5); z[i] ~ Bernoulli(0.2 + c / 2); y[i] ~ Normal(z[i], 1)",
    ],
)
def test_loo_of_an_exact_posterior_is_what_refitting_gives(text):
    y = np.random.default_rng(1).normal(0.5, 0.8, 12)
    model = ppl.model(text)
    whole = model.given(y=y).log_evidence()
    refitted = sum(whole - model.given(y=np.delete(y, i)).log_evidence() for i in range(len(y)))
    data = model.given(y=y).infer().to_arviz()
    error = float(data["log_likelihood"]["y"].sum(data["observed_data"]["y"].dims).std()) / np.sqrt(4000)
    assert elpd(data) == pytest.approx(refitted, abs=8 * error + 1e-7)


def test_each_replicate_goes_with_its_draw_and_the_prior_has_seen_no_data():
    data = LINE.infer().to_arviz()
    assert groups(data) == CHECKS | {"posterior", "log_likelihood", "observed_data", "constant_data"}
    x = data["constant_data"]["x"]
    assert_standard_normal((data["posterior_predictive"]["y"] - data["posterior"]["b"] * x).values)
    assert_standard_normal((data["prior_predictive"]["y"] - data["prior"]["b"] * x).values)
    assert_standard_normal(data["prior"]["b"].values / 2)


def test_a_seed_changes_the_draws_and_no_seed_repeats_them():
    post = LINE.infer()
    first, again, other = post.to_arviz(), post.to_arviz(), post.to_arviz(seed=1)
    for group in CHECKS | {"posterior"}:
        assert first[group].equals(again[group]) and not first[group].equals(other[group])


def test_groups_are_left_out_or_insisted_on():
    assert not groups(LINE.infer().to_arviz(prior=False, predictive=False)) & CHECKS
    flat = ppl.model("m ~ Flat(); y[i] ~ Normal(m, 1)").given(y=[1, 2]).infer()
    assert groups(flat.to_arviz()) & CHECKS == {"posterior_predictive"}
    with pytest.raises(ppl.Error, match="`m` has an improper prior"):
        flat.to_arviz(prior=True)

    weighed = ppl.model("m ~ Normal(0, 1); y[i] ~ Normal(m, 1); observe factor -abs(y[i] - m)").given(y=[1, 2])
    post = weighed.infer(method="importance", draws=50, seed=0)
    assert groups(post.to_arviz()) & CHECKS == {"prior"}
    with pytest.raises(ppl.Error, match="`y` cannot be drawn"):
        post.to_arviz(predictive=True)


def test_the_prior_keeps_a_constraint():
    model = ppl.model("a ~ Bernoulli(0.5); b ~ Bernoulli(0.5); observe a != b; y ~ Normal(a - b, 1)").given(y=0.3)
    data = model.infer().to_arviz()
    assert np.all(data["prior"]["a"] != data["prior"]["b"]) and list(data["log_likelihood"].data_vars) == ["y"]


def test_predictions():
    post = LINE.infer(method="importance", draws=100, seed=0)
    new = post.predict("y", x=[10, 20], seed=0)
    for data in (new.to_arviz(), post.to_arviz(predictive=new)):
        np.testing.assert_array_equal(data["predictions"]["y"], new["y"].draws)
        np.testing.assert_array_equal(data["predictions_constant_data"]["x"], [10, 20])
    replicated = post.predict(seed=0)
    for data in (replicated.to_arviz(), post.to_arviz(predictive=replicated)):
        np.testing.assert_array_equal(data["posterior_predictive"]["y"], replicated["y"].draws)
    with pytest.raises(ppl.Error, match="from other data"):
        LINE.given(y=[0, 0, 0, 0]).infer().to_arviz(predictive=replicated)


WALK = ppl.model("x[first] ~ Normal(0, 1); x[t] ~ Normal(x[t-1], 0.3); y[t] ~ Normal(x[t], 1)")
DAYS = pd.Series([0.1, np.nan, 0.4, -0.2], index=pd.date_range("2024-01-01", periods=4))


def test_a_forecast_has_the_steps_ahead():
    ahead = WALK.given(y=DAYS).infer().predict("y", steps=2).to_arviz()["predictions"]["y"]
    assert list(ahead["t"].values) == ["2024-01-05", "2024-01-06"]


def test_labels_survive_a_file_and_missing_cells_break_no_plot(tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model = ppl.model("a[c] ~ Normal(0, 1); y[i] ~ Normal(a[g[i]], 1); w[i] ~ Normal(a[g[i]], 1)")
    table = pd.DataFrame({"g": list("uvuv"), "y": [1, np.nan, 0.5, 2], "w": [0.2, 1, 0, 1.5]}, index=list("pqrs"))
    model.given(table).infer("a", 'a["u"] / 2', seed=0).to_arviz().to_netcdf(str(tmp_path / "post.nc"))
    data = arviz.from_netcdf(str(tmp_path / "post.nc"))
    assert list(data["posterior"]["c"].values) == ["u", "v"] and list(data["constant_data"]["g"].values) == list("uvuv")
    for group in ("observed_data", "log_likelihood", "posterior_predictive", "prior_predictive"):
        assert list(data[group]["y"]["y_cell"].values) == ["p", "r", "s"]
    if IS_OLD:
        arviz.plot_ppc(data, num_pp_samples=2)
    else:
        arviz.plot_ppc_dist(data, num_samples=2)
    pyplot.close("all")


def test_dates_and_text_values():
    data = WALK.given(y=DAYS).infer("x").to_arviz()
    assert list(data["log_likelihood"]["y_cell"].values) == ["2024-01-01", "2024-01-03", "2024-01-04"]
    model = ppl.model('p ~ Beta(1, 1); sky[i]: {"sun", "rain"} ~ Categorical([p, 1 - p])')
    observed = model.given(sky=["rain", "sun"]).infer().to_arviz()["observed_data"]["sky"]
    assert [observed.attrs["labels"][code] for code in observed.values] == ["rain", "sun"]


def test_parts_that_were_solved_apart_or_not_asked_about():
    model = ppl.model("p ~ Beta(1, 1); b[j] ~ Bernoulli(p); m ~ Normal(0, 1); y[i] ~ Cauchy(m, 1)")
    model = model.given(b=[1, 0, 1], y=[0.5, 1])
    for post in (model.infer("p"), model.infer("p", "m", **SHORT)):
        data = post.to_arviz()
        assert set(data["log_likelihood"].data_vars) == {"b", "y"}
        np.testing.assert_allclose(data["log_likelihood"]["b"][..., 0], np.log(data["posterior"]["p"]))


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda: LINE.infer().to_arviz(prior="yes"), "`prior` must be"),
        (lambda: LINE.infer().to_arviz(predictive=LINE.infer()), "what `predict` returned"),
        (lambda: LINE.infer().to_arviz(leave_out="row"), "no observations run along a plate `row`"),
        (lambda: LINE.infer().predict().to_arviz(prior=True), "export the first posterior"),
        (lambda: WALK.given(y=DAYS).infer(filter="t").to_arviz(), "no joint draws"),
    ],
)
def test_refusals(export, message):
    with pytest.raises(ppl.Error, match=message):
        export()


@pytest.mark.parametrize("options", [{}, {"method": "exact"}, {"draws": 10}])
def test_a_prediction_of_an_exact_posterior_goes_with_the_exported_draws(options):
    post = LINE.infer()
    data = post.to_arviz(prior=False, predictive=post.predict("y", x=[100], seed=0, **options))
    assert_standard_normal(data["predictions"]["y"].values[..., 0] - 100 * data["posterior"]["b"].values)


def test_a_forecast_and_replicates_go_with_the_exported_draws():
    post = ppl.model("x[0] ~ Normal(0, 9); x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 9)").given(y=[1, 2]).infer()
    data = post.to_arviz(prior=False, predictive=post.predict("x", steps=1, seed=0))
    assert_standard_normal(data["predictions"]["x"].values[..., 0] - data["posterior"]["x"].values[..., 1])
    data = post.to_arviz(prior=False, predictive=post.predict(seed=0))
    assert_standard_normal((data["posterior_predictive"]["y"].values - data["posterior"]["x"].values) / 9)


def test_a_prediction_of_another_model_is_refused():
    other = ppl.model("b ~ Normal(0, 9); y[i] ~ Normal(b * x[i], 1)").given(x=[1, 2, 3, 4], y=[1, 2.5, 2, 4.5])
    with pytest.raises(ppl.ModelError, match="from another model"):
        LINE.infer().to_arviz(predictive=other.infer().predict(x=[1]))


@pytest.mark.parametrize("precision", ["tau = 4", "tau ~ Gamma(4, 1)"])
def test_a_spatial_model_has_its_prior(precision):
    text = f"{precision}; phi ~ ICAR(tau, a, b); y[r] ~ Poisson(exp(phi[r]))"
    post = ppl.model(text).given(a=[0, 1], b=[1, 2], y=[1, 2, 0]).infer(method="importance", draws=20, seed=0)
    data = post.to_arviz()
    assert groups(data) >= CHECKS
    prior = data["prior"]
    tau = prior["tau"].values[..., None] if "tau" in prior else 4
    assert_standard_normal(np.diff(prior["phi"].values) * np.sqrt(tau))  # along a path, the steps are independent


def test_a_constraint_is_in_the_prior_of_an_export_but_not_of_a_model():
    model = ppl.model("mu[k] ~ Normal(0, 2); observe mu[0] < mu[1]; y[k] ~ Normal(mu[k], 1)").given(y=[-1, 1])
    exported = model.infer(method="importance", draws=20, seed=0).to_arviz(prior=True)["prior"]["mu"].values
    assert np.all(np.diff(exported) > 0)
    assert_standard_normal(np.diff(model.prior().sample(1000, seed=0)["mu"]) / np.sqrt(8))
