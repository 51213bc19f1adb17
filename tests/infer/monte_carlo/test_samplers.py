"""Each forward sampler against exact answers, within a few of its own standard errors, which must be small."""

import numpy as np
import pytest
from infer.sampling_checks import LAGGED, SPRINKLER, agrees, on_a_grid
from scipy import stats

import ppl
from ppl.infer.notices import WeightsCollapsed

# Rejection and likelihood weighting


def test_rejection_keeps_as_many_draws_as_were_asked_for():
    post = SPRINKLER.given(grass=1).infer(method="rejection", draws=100_000, seed=0)
    assert (post.method, post.exact, post["rain"].draws.shape) == ("rejection sampling", False, (1, 100_000))
    agrees(post["rain"], 0.16038 / 0.44838, 0.002)
    assert post.diagnostics["acceptance"] == pytest.approx(0.44838, abs=0.005)
    assert abs(post.log_evidence - np.log(0.44838)) < 4 * post.diagnostics["log_evidence_se"] < 0.01


def test_rejection_takes_bounds_events_and_chances():
    model = ppl.model("x ~ Normal(0, 1); y ~ Normal(x, 1); observe x > 0; observe factor -x; observe y - x > 0")
    post = model.infer(method="rejection", draws=50_000, seed=0)
    x = stats.truncnorm(1, np.inf, loc=-1).mean()
    agrees(post["x"], x, 0.003), agrees(post["y"], x + np.sqrt(2 / np.pi), 0.005)
    with pytest.raises(ppl.Unsupported, match="`y` is continuous, so no draw would ever match"):
        model.given(y=1.0).infer(method="rejection")
    with pytest.raises(ppl.Unsupported, match="a factor is above 0"):
        ppl.model("a ~ Bernoulli(0.5); observe factor a").infer(method="rejection")


def test_weighting_gives_the_posterior_the_evidence_and_its_own_worth():
    """With x ~ N(0, 1) and y ~ N(x, 1), the effective share is E(w)² / E(w²) = √3 / 2 exp(-y² / 6)."""
    post = ppl.model("x ~ Normal(0, 1); y ~ Normal(x, 1)").given(y=2).infer(method="importance", draws=200_000, seed=0)
    agrees(post["x"], 1, 0.003)
    assert post["x"].sd == pytest.approx(np.sqrt(0.5), abs=0.006)
    assert post.diagnostics["ess"] == pytest.approx(200_000 * np.sqrt(0.75) * np.exp(-4 / 6), rel=0.01)
    assert post["x"].ess_bulk == pytest.approx(post.diagnostics["ess"], rel=0.15)
    assert (
        abs(post.log_evidence - stats.norm.logpdf(2, 0, np.sqrt(2))) < 4 * post.diagnostics["log_evidence_se"] < 0.011
    )


def test_weighting_counts_a_censored_cell_by_its_tail():
    model = ppl.model("rate ~ Gamma(2, 1); T[i] ~ Exponential(rate); observe T[1] > 2").given(T=[0.5, None])
    post = model.infer(method="importance", seed=0)
    agrees(post["rate"], 3 / 3.5), agrees(post["T"], [0.5, 2 + 3.5 / 2], 0.1)


@pytest.mark.parametrize("method", ["importance", "rejection"])
def test_cases_are_weighed_one_by_one_and_an_impossible_one_spares_the_others(method, monkeypatch):
    monkeypatch.setattr("ppl.infer.monte_carlo.proposals._MOST_CELLS", 4_000_000)
    rows = SPRINKLER.cases(
        {"grass": [1, 1] + [1, 0] * 20, "sprinkler": [0, 0] + [None] * 40, "rain": [0] + [None] * 41}
    )
    with pytest.warns(ppl.ModelWarning, match=r"no draw fitted the evidence in 1 case \(counting from 0: 0\)"):
        post = rows.infer("rain", method=method, draws=2000, seed=0)
    exact = rows.infer("rain")
    np.testing.assert_allclose(post["rain"].probs, exact["rain"].probs, atol=0.05)
    np.testing.assert_allclose(post.log_evidence, exact.log_evidence, atol=0.2)


def test_collapsed_weights_cannot_be_missed():
    model = ppl.model("m ~ Normal(0, 10); y[i] ~ StudentT(5, m, 0.01)").given(y=[3.0] * 10)
    with pytest.warns(ppl.ModelWarning, match="the weights have collapsed, so do not trust"):
        post = model.infer(method="importance", draws=4000, seed=0)
    assert post.diagnostics["ess"] < 10 and "collapsed" in post.warnings[0]
    assert isinstance(post._inferred.result.warnings[0], WeightsCollapsed)


def test_an_invalid_value_matters_only_in_a_draw_with_weight():
    text = "n ~ Poisson(1); y ~ Normal(0, n); z ~ Normal(y, 1); observe z = 0"
    with pytest.raises(ppl.ModelError, match="must be positive, but it is 0"):
        ppl.model(text).infer(method="importance", seed=0)
    assert ppl.model(text + "; observe n != 0").infer(method="importance", seed=0)["n"].quantile(0) == 1


def test_rare_evidence_is_not_called_impossible():
    with pytest.raises(ppl.Unsupported, match="possible, but too rare"):
        ppl.model("a ~ Bernoulli(1e-12); b = a; observe b = 1").infer(method="importance", draws=100)


# Particles


def test_particles_on_a_non_linear_model():
    model = ppl.model("""
        x[0] ~ Normal(0.5, 1)
        drift[t] = 0.5 * x[t-1] + 2 * sin(x[t-1]) where t > 0
        x[t] ~ Normal(drift[t], 0.8)
        y[t] ~ Normal(x[t]^2 / 4 + 0.3 * x[t], 0.7)
        plate t in 60
    """)
    y = model.sample(seed=3)["y"][0]
    y[[7, 8, 59]] = np.nan
    x, step = np.linspace(-8, 8, 641, retstep=True)
    move = stats.norm.pdf(x, (0.5 * x + 2 * np.sin(x))[:, None], 0.8) * step
    emit = np.nan_to_num(stats.norm.pdf(y[:, None], x**2 / 4 + 0.3 * x, 0.7), nan=1)
    filtered, smoothed, total = on_a_grid(stats.norm.pdf(x, 0.5) * step, move, emit)
    assert np.abs((filtered - smoothed) @ x).max() > 0.5
    for options, exact, method in (
        ({"filter": "t"}, filtered, "filter"),
        ({"method": "particle"}, smoothed, "smoother"),
    ):
        post = model.given(y=y).infer("x", draws=20_000, seed=0, **options)
        sd = np.sqrt(exact @ x**2 - (exact @ x) ** 2)
        assert post.method == f"particle {method}" == model.given(y=y).explain("x", **options).method
        assert np.sqrt(np.mean(((post["x"].mean - exact @ x) / sd) ** 2)) < 0.03
        assert np.mean(post["x"].sd / sd) == pytest.approx(1, abs=0.015)
        assert post.log_evidence == pytest.approx(total, abs=0.25)
        ahead = post.predict("x", steps=1, seed=0)["x"].mean
        assert ahead == pytest.approx(filtered[-1] @ move @ x, abs=0.08)


def test_particles_on_sequences_with_a_longer_lag_and_a_static_unknown():
    model = ppl.model(LAGGED).given(y=np.random.default_rng(0).normal(0.5, 1, (3, 25)))
    for options in ({"filter": "t"}, {}):
        post, exact = model.infer(method="particle", draws=10_000, seed=0, **options), model.infer("z", **options)
        assert np.abs(post["z"].mean - exact["z"].mean).max() < 0.035
        assert post.log_evidence == pytest.approx(exact.log_evidence, abs=0.2)
    pair = ("z[s, t-2]", "z[s, t]")
    assert np.abs(post.joint(*pair).probs - exact.joint(*pair).probs).max() < 0.035
    np.testing.assert_allclose(post["mood"].probs, model.infer("mood")["mood"].probs, atol=0.05)


def test_collapsed_particles_cannot_be_missed():
    walk = "x[0] ~ Normal(0, 1); x[t] ~ Normal(tanh(x[t-1]), 1); y[t] ~ Normal(x[t], 0.5)"
    with pytest.raises(ppl.Unreliable, match="the weights have collapsed.* at t = 2"):
        ppl.model(walk).given(y=[0, 1, 15, 0]).infer(filter="t", seed=0)
    static = ppl.model("a ~ Normal(0, 1); " + walk.replace("tanh(", "a * tanh("))
    with pytest.warns(ppl.ModelWarning, match="the particles have collapsed.* for `a`"):
        static.given(y=np.sin(np.arange(150))).infer(method="particle", filter="t", draws=2000, seed=0)


def test_a_smoothers_standard_error_allows_for_the_one_filter_that_its_paths_share():
    model = ppl.model("x[0] ~ Normal(0, 1); x[t] ~ Normal(0.95 * x[t-1], 0.3); y[t] ~ Normal(x[t], 0.7)")
    model = model.given(y=[0, 0.2, 1.5, 1.8, 1.4, 2, 0.5, 0.3])
    found = [model.infer(method="particle", draws=2000, seed=seed)["x"] for seed in range(12)]
    assert 0.4 < np.sqrt(np.mean([((x.mean - model.infer()["x"].mean) / x.mcse) ** 2 for x in found])) < 1.3


def test_more_particles_are_tried_unless_their_number_was_named():
    model = ppl.model("x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 0.01)").given(y=[0, 1, 2.5])
    post = model.infer(method="particle", filter="t", seed=0)
    assert post.diagnostics["ess"] >= 400 and post["x"].mean == pytest.approx([0, 1, 2.5], abs=0.004)
    with pytest.warns(ppl.ModelWarning, match="4,000 particles are worth"):
        model.infer(method="particle", filter="t", draws=4000, seed=0)


def test_particles_refuse_what_has_no_steps():
    with pytest.raises(ppl.Unsupported, match="there are none"):
        SPRINKLER.infer(method="particle")
    with pytest.raises(ppl.Unsupported, match="cannot take this one step of `t` at a time"):
        ppl.model("x[t] ~ Normal(0, 1); y[t] ~ Cauchy(x[t+1], 1) where t < last").given(y=[1, 2, 3]).infer(filter="t")
