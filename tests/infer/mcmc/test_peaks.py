"""Separate peaks get their masses, against quadrature and exact answers. What only looks like peaks is left alone."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from infer.sampling_checks import agrees
from scipy import special, stats

import ppl
from ppl.infer.diagnostics import diagnose
from ppl.infer.mcmc.nuts.peaks import search, trials

SQUARE = "x ~ Normal(1, 2); y ~ Normal(x^2, 0.5)"
SQUARES = "x[i] ~ Normal(1, 2); y[i] ~ Normal(x[i]^2, 0.5)"
TWO_CLOUDS = """
    z ~ Bernoulli(0.3)
    x[i] ~ StudentT(5, if z then 2 else -2, if z then 0.5 else 1)
    y[i] ~ Normal(x[i], 30)
"""
GRID = """
    plate r in n, c in n
    var s[r, c]: {-1, 1}
    factor coupling * s[r, c] * s[r+1, c]
    factor coupling * s[r, c] * s[r, c+1]
    factor bias * s[r, c]
"""
normal = stats.norm.logpdf


def mean_on_grid(log_density, values):
    return np.sum(special.softmax(log_density) * values)


def share_positive(y):
    """P(x > 0) in the model SQUARE."""
    x = np.linspace(-6, 6, 6000)
    return mean_on_grid(normal(x, 1, 2) + normal(y, x**2, 0.5), x > 0)


def assert_mean(draws, exact, widest=0.02):
    """The draws are over (chain, draw). Their mean is within 4.5 standard errors, none of which is above `widest`."""
    draws = np.asarray(draws, float)
    error = diagnose(draws).mcse
    assert np.all(error < widest)
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - exact) < 4.5 * error)


def clean(model, **options):
    post = model.infer(seed=0, **options)
    assert post.method == "NUTS"
    assert post.warnings == []
    return post


def test_the_two_roots_of_a_square():
    model = ppl.model(SQUARE).given(y=9)
    post = clean(model)
    assert share_positive(9) == pytest.approx(0.817, abs=5e-4)
    assert_mean(post["x"].draws > 0, share_positive(9))
    assert post.diagnostics["peaks"]["x"][0] == pytest.approx((post["x"].draws > 0).mean(), abs=1e-3)
    assert "2 separate peaks" in post.notes[0]
    assert pickle.loads(pickle.dumps(post)).diagnostics == post.diagnostics
    assert "separate peaks" in str(model.explain())


def test_like_peaks_do_not_alternate_from_draw_to_draw():
    signs = clean(ppl.model("x ~ Normal(0, 2); y ~ Normal(x^2, 0.5)").given(y=9))["x"].draws > 0
    assert_mean(signs[:1, ::2], 0.5, widest=0.04)


def test_one_chain_that_starts_in_the_lesser_peak():
    post = clean(ppl.model(SQUARE).given(y=9), chains=1, draws=2000, init={"x": -3})
    assert_mean(post["x"].draws > 0, share_positive(9))


@pytest.mark.parametrize("init", [{}, {"x": 0}])
def test_a_negligible_peak_is_left(init):
    model = ppl.model("x ~ Normal(0, 100); y[i] ~ StudentT(4, x, 1)")
    y = np.array([0.1, -0.2, 0.3, 50.1, 49.7, 50.2, 50.4, 49.9])
    post = clean(model.given(y=y), init=init)
    x = np.linspace(-10, 60, 7000)
    agrees(post["x"], mean_on_grid(normal(x, 0, 100) + stats.t.logpdf(y[:, None], 4, x).sum(axis=0), x))
    assert "peaks" not in post.diagnostics


def test_three_peaks_of_very_unequal_width():
    model = ppl.model("z ~ Categorical([0.2, 0.5, 0.3]); x ~ Normal(m[z], s[z]); y ~ StudentT(5, x, 10)")
    means = np.array([-5, 0, 8])
    scales = np.array([0.01, 0.3, 1.5])
    post = clean(model.given(m=means, s=scales, y=1))
    noise = np.linspace(-6, 6, 200)[:, None]
    masses = [0.2, 0.5, 0.3] * (stats.norm.pdf(noise) * stats.t.pdf(1, 5, means + scales * noise, 10)).sum(axis=0)
    assert_mean(post["z"].draws[..., None] == np.arange(3), masses / masses.sum())


def test_aliased_frequencies():
    t = np.arange(20.0)
    y = np.sin(1.3 * t) + np.random.default_rng(1).normal(0, 0.3, 20)
    model = ppl.model("w: real(0, 30) ~ Exponential(0.1); y[i] ~ Normal(sin(w * t[i]), 0.3)")
    post = clean(model.given(t=t, y=y))
    w = np.linspace(0, 30, 30_000)
    agrees(post["w"], mean_on_grid(normal(y[:, None], np.sin(w * t[:, None]), 0.3).sum(axis=0) - 0.1 * w, w), 0.2)
    assert len(post.diagnostics["peaks"]["w"]) == 5


@pytest.mark.parametrize("leapfrog_steps", [0, 6])
def test_a_finite_unknown_picks_a_peak_in_many_dimensions(leapfrog_steps, monkeypatch):
    monkeypatch.setattr(trials, "_LEAPFROG_STEPS", (leapfrog_steps,))
    y = np.random.default_rng(0).normal(0, 1, 30)
    post = clean(ppl.model(TWO_CLOUDS).given(y=y))
    x = np.linspace(-100, 100, 4000)
    likelihoods = stats.norm.pdf(y[:, None], x, 30)
    log_ratio = np.log(likelihoods @ stats.t.pdf(x, 5, 2, 0.5) / (likelihoods @ stats.t.pdf(x, 5, -2, 1))).sum()
    agrees(post["z"], special.expit(special.logit(0.3) + log_ratio))


def test_each_cell_of_a_plate_has_its_own_peaks():
    y = np.linspace(0, 12, 14)
    post = clean(ppl.model(SQUARES).given(y=y))
    assert_mean(post["x"].draws > 0, [share_positive(cell) for cell in y], widest=0.03)
    assert "x[13]" in post.diagnostics["peaks"]


@pytest.mark.filterwarnings("ignore:each case has its own")
def test_each_case_has_its_own_peaks():
    post = clean(ppl.model(SQUARE).cases({"y": [9, 4]}))
    assert_mean(post["x"].draws > 0, [share_positive(9), share_positive(4)])
    assert set(post.diagnostics["peaks"]) == {"x, case 0", "x, case 1"}


def test_the_steps_of_a_smooth_path_change_sign_together():
    model = ppl.model("x[0] ~ Normal(1, 3); x[t] ~ Normal(x[t-1], 0.5); y[t] ~ Normal(x[t]^2, 0.1)")
    path = clean(model.given(y=[9.0] * 8))["x"].draws
    assert_mean(path > 0, special.expit(2 * 3 / 9))  # a flip changes only the prior of the first step


@pytest.mark.slow
def test_cells_with_two_peaks_in_a_hierarchy():
    model = ppl.model(
        "mu ~ Normal(1, 2); tau ~ LogNormal(0.5, 0.5); x[i] ~ Normal(mu, tau); y[i] ~ Normal(x[i]^2, 0.5)"
    )
    y = np.array([3.1, 0.7, 9.0, 26.4, 5.0])
    post = clean(model.given(y=y))

    x = np.linspace(-7, 7, 700)
    mu, log_tau = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-7, 9, 50), np.linspace(-1.5, 3, 30)))
    priors = stats.norm.pdf(x, mu, np.exp(log_tau))
    likelihoods = stats.norm.pdf(y, x[:, None] ** 2, 0.5)
    evidence = priors @ likelihoods + 1e-300
    weights = special.softmax((normal(mu, 1, 2) + normal(log_tau, 0.5, 0.5)).ravel() + np.log(evidence).sum(axis=1))
    assert_mean(post["x"].draws > 0, weights @ (priors * (x > 0) @ likelihoods / evidence), widest=0.03)


@pytest.mark.slow
def test_two_peaks_of_an_angle():
    post = clean(ppl.model("a ~ VonMises(0.5, 0.5); y ~ Normal(cos(2 * a), 0.02)").given(y=1), draws=4000)
    a = np.linspace(-np.pi, np.pi, 5000, endpoint=False)
    exact = mean_on_grid(0.5 * np.cos(a - 0.5) + normal(1, np.cos(2 * a), 0.02), np.cos(a) > 0)
    assert_mean(np.cos(post["a"].draws) > 0, exact, widest=0.005)


def test_a_mixture_s_peaks_are_counted_without_their_permutations():
    model = ppl.model("plate k in 2; mu[k] ~ Normal(0, 5); z[i] ~ Categorical([0.5, 0.5]); y[i] ~ Normal(mu[z[i]], 1)")
    clusters = np.array([-6, 0, 6.02])
    post = clean(model.given(y=np.repeat(clusters, 10)))
    a, b = np.meshgrid(*[np.linspace(-9, 9, 200)] * 2)
    likelihood = 10 * sum(np.logaddexp(normal(y, a), normal(y, b)) for y in clusters)
    assert_mean(post["mu"].draws.sum(axis=-1) > 0, mean_on_grid(normal(a, 0, 5) + normal(b, 0, 5) + likelihood, a > -b))
    assert [len(masses) for masses in post.diagnostics["peaks"].values()] == [2]

    assert "peaks" not in clean(model.given(y=np.repeat([-3, 3], 15))).diagnostics


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "a ~ LogNormal(0, 1); b ~ Normal(0, 3); y ~ Normal(b - a^2, 0.02)",  # a curved ridge
        "a ~ VonMises(0.5, 0.5); y ~ VonMises(a, 200)",  # the turns of an angle
    ],
)
def test_what_is_one_peak_gets_no_jumps(text):
    assert "peaks" not in ppl.model(text).given(y=1).infer(seed=0).diagnostics


def test_jumps_that_fail_are_a_failure(monkeypatch):
    monkeypatch.setattr(trials, "POOR_OVERLAP", 2)
    with pytest.warns(ppl.ModelWarning, match="separate peaks in `x`, and jumps between them are too rare"):
        ppl.model(SQUARE).given(y=9).infer(method="nuts", draws=500, seed=0)


def test_too_many_peaks_are_a_failure(monkeypatch):
    monkeypatch.setattr(search, "_MOST_PEAKS", 1)
    with pytest.warns(ppl.ModelWarning) as caught:
        ppl.model(SQUARE).given(y=9).infer(method="nuts", draws=500, seed=0)
    assert any("more separate peaks than" in str(warning.message) for warning in caught)


def test_an_executor_gives_the_same_jumps():
    model = ppl.model(SQUARE).given(y=9)
    with ThreadPoolExecutor(2) as executor:
        spread = model.infer(draws=400, seed=0, executor=executor)
    np.testing.assert_array_equal(spread["x"].draws, model.infer(draws=400, seed=0)["x"].draws)


def test_gibbs_weighs_the_two_phases_of_a_grid():
    model = ppl.model(GRID).given(n=8, coupling=0.8, bias=0.008)
    post = model.infer(method="gibbs", warmup=200, seed=0)
    agrees(post["s"], model.infer()["s"].mean)
    assert post.warnings == []
    assert len(post.diagnostics["peaks"]["s"]) == 2


def test_gibbs_with_a_finite_unknown_that_picks_the_peak():
    model = ppl.model("z ~ Bernoulli(0.3); x ~ Normal(if z then 3 else -3, if z then 0.1 else 0.3); y ~ Cauchy(x, 50)")
    post = model.given(y=0).infer(method="gibbs", warmup=300, draws=500, seed=1)
    agrees(post["z"], 0.3)  # the evidence is as likely at either peak, to four digits


LOPSIDED = "x[i] ~ Normal(3, 1.8); y[i] ~ Normal(x[i]^2, 0.5)"
#: The mass of each cell's negative peak where y is 9, by quadrature.
NEGATIVE_ROOT = 0.00392


def test_gibbs_weighs_the_peaks_of_independent_cells():
    post = ppl.model(LOPSIDED).given(y=[9] * 10).infer(method="gibbs", warmup=300, seed=1)
    assert_mean((post["x"].draws < 0).mean(axis=-1), NEGATIVE_ROOT)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_gibbs_beside_a_finite_unknown_weighs_a_few_such_cells_and_fails_on_many(seed):
    model = ppl.model(f"z ~ Bernoulli(0.5); {LOPSIDED.replace('^2', '^2 + 1e-6 * z')}")
    post = model.given(y=[9] * 3).infer(method="gibbs", seed=seed)
    assert_mean((post["x"].draws < 0).mean(axis=-1), NEGATIVE_ROOT)
    with pytest.warns(ppl.ModelWarning) as caught:
        model.given(y=[9] * 10).infer(method="gibbs", seed=seed)
    assert "do not trust" in str(caught[0].message)


@pytest.mark.slow
def test_gibbs_leaves_the_walls_between_a_grid_s_domains():
    post = ppl.model(GRID).given(n=30, coupling=0.6, bias=0.0005).infer(method="gibbs", seed=0)
    totals = post["s"].draws.sum(axis=(2, 3))
    assert_mean(totals > 0, special.expit(2 * 0.0005 * np.abs(totals).mean()))  # a flip changes only the bias's term


@pytest.mark.slow
def test_the_signs_of_a_factor_s_loadings():
    rng = np.random.default_rng(3)
    y = rng.normal(size=(40, 1)) * [1, 0.8, -1.2, 0.5, 1.5] + rng.normal(0, 0.5, (40, 5))
    model = ppl.model("l[j] ~ Normal(0, 1); f[i] ~ Normal(0, 1); s ~ LogNormal(0, 1); y[i, j] ~ Normal(l[j] * f[i], s)")
    assert_mean(clean(model.given(y=y))["l"].draws > 0, 0.5)
