"""Peaks along an unknown scale, against quadrature."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.infer.mcmc.nuts.peaks.weighing import Weighing


def normal_scores(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


def normalised(log_weights):
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def conflict(y):
    return ppl.model("m ~ Normal(0, 1); s: positive ~ Cauchy(0, 5); y[i] ~ Normal(m, s)").given(y=y)


def test_data_far_from_the_prior_is_not_taken_for_noise():
    y = 37 + 0.4 * normal_scores(30)
    model = ppl.model("m ~ Normal(0, 2.5); tau ~ Gamma(0.001, 0.001); y[i] ~ Normal(m, precision=tau)").given(y=y)
    means = np.linspace(-10, 45, 55001)
    rates = 0.001 + np.square(y - means[:, None]).sum(axis=1) / 2

    post = model.infer(seed=0)
    mean = normalised(-(means**2) / 12.5 - 15.001 * np.log(rates)) @ means
    assert post.warnings == [] and abs(post["m"].mean - mean) < 4 * post["m"].mcse
    mode = means[np.argmax(-(means**2) / 12.5 - 14.001 * np.log(rates))]
    assert model.map()["m"] == pytest.approx(mode, abs=1e-3)


def test_a_large_noise_and_a_small_one_get_their_masses():
    y = 10 + 0.02 * normal_scores(10)
    means = np.linspace(-6, 12, 6001)
    sds = np.geomspace(0.002, 400, 200)
    squares = np.square(y - means[:, None]).sum(axis=1, keepdims=True)
    log_weights = -(means[:, None] ** 2) / 2 - 9 * np.log(sds) - squares / (2 * sds**2) - np.log1p(sds**2 / 25)

    post = conflict(y).infer(seed=0)
    assert post.warnings == []
    assert abs(post["m"].mean - normalised(log_weights).sum(axis=1) @ means) < 4 * post["m"].mcse


def test_a_peak_that_gets_no_draws_fails_the_run(monkeypatch):
    monkeypatch.setattr(Weighing, "_is_settled", True)
    with pytest.raises(ppl.Unreliable, match="separate peaks along the scale `s`"):
        conflict(10 + 0.05 * normal_scores(10)).infer(seed=0)


def test_the_spread_of_groups_may_be_near_zero_or_near_that_of_the_data():
    groups, size = 8, 5
    centres = 1.45 * normal_scores(groups)
    within = normal_scores(size)
    sds = np.geomspace(1e-4, 20, 400)
    log_prior = -2 * np.log(sds) - 5e-5 / sds**2
    variances = sds[:, None] ** 2 + sds**2 / size
    log_weights = log_prior + log_prior[:, None] - groups / 2 * np.log(variances) - centres @ centres / (2 * variances)
    log_weights -= groups * ((size - 1) * np.log(sds) + within @ within / (2 * sds**2))

    model = ppl.model("""
        tu ~ Gamma(1, 0.00005); te ~ Gamma(1, 0.00005); s = 1 / sqrt(tu)
        u[j] ~ Normal(0, precision=tu); y[j, i] ~ Normal(u[j], precision=te)""")
    post = model.given(y=centres[:, None] + within).infer(seed=0)
    assert post.warnings == []
    assert abs(post["s"].mean - normalised(log_weights).sum(axis=1) @ sds) < 4 * post["s"].mcse


@pytest.mark.parametrize(
    "text",
    [
        "mu ~ Flat(); s ~ Flat(); a[j] ~ Normal(mu, exp(s)); y[j] ~ Normal(a[j], 1)",
        "s: positive ~ Flat(); y[i] ~ StudentT(s, 0, 1)",
    ],
)
def test_a_flat_scale_that_the_data_does_not_hold_is_refused(text):
    with pytest.raises(ppl.ModelError, match="improper: `s`"):
        ppl.model(text).given(y=[-4, 3, 0, 5, -2, 7, 1, -5.0]).infer(seed=0)


def test_a_flat_scale_that_the_data_holds_is_sampled():
    y = 3 * normal_scores(12)
    post = ppl.model("s ~ Flat(); v = exp(2 * s); y[i] ~ Normal(0, exp(s))").given(y=y).infer(seed=0)
    assert abs(post["v"].mean - y @ y / 10) < 4 * post["v"].mcse


def test_an_array_of_scales_that_multiplies_effects_makes_no_false_peaks():
    rng = np.random.default_rng(0)
    group = np.arange(240) % 30
    x = rng.normal(size=240)
    y = rng.normal(1, 0.4, 30)[group] + rng.normal(0, 0.3, 30)[group] * x + rng.normal(0, 0.7, 240)
    common = """
        plate k in 2, c in 30
        mu[k] ~ Normal(0, 2); s[k]: positive ~ Normal(0, 1); R: correlation[k] ~ LKJ(2)
        y[i] ~ Normal(b[group[i], 0] + b[group[i], 1] * x[i], 0.7)
    """
    forms = [
        "b[c]: vector[k] ~ MvNormal(mu, diag(s) . R . diag(s))",
        "z[c, k] ~ Normal(0, 1); L = cholesky(R); b[c, k] = mu[k] + s[k] * (L[k] . z[c])",
    ]

    centred, by_hand = (ppl.model(common + form).given(group=group, x=x, y=y).infer("s", seed=0) for form in forms)
    assert by_hand.warnings == [] and "peaks" not in by_hand.diagnostics
    error = np.hypot(centred["s"].mcse, by_hand["s"].mcse)
    assert np.all(np.abs(centred["s"].mean - by_hand["s"].mean) < 4 * error)
