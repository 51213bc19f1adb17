"""NUTS against closed forms and published posteriors, and what it says when it cannot be trusted."""

import _thread
import json
import re
import threading
import time

import numpy as np
import pandas as pd
import pytest
from infer.sampling_checks import assert_near
from published import MODELS
from scipy import integrate, special, stats

import ppl

approx = pytest.approx
LOGISTIC = ppl.model("w[j] ~ Normal(0, 1)\ny[i] ~ Bernoulli(sigmoid(w . x[i]))")
#: A stray divergence is no failure of a test that checks the numbers.
tolerant = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")


@tolerant
@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.slow) if x == "diamonds" else x for x in MODELS])
def test_published_posteriors(name, reference):
    folder, (text, data) = reference / "posteriors" / name, MODELS[name]
    expected = json.loads((folder / "reference.json").read_text())
    post = ppl.model(text).given(data(json.loads((folder / "data.json").read_text()))).infer(seed=0)
    for variable in {key.partition("[")[0] for key in expected}:
        rows = [x for key, x in expected.items() if key.partition("[")[0] == variable]
        mean, sd = (np.reshape([row[key] for row in rows], np.shape(post[variable].mean)) for key in ("mean", "sd"))
        assert_near(post[variable], mean, sd, 9000)
        assert np.max(post[variable].rhat) < 1.03 and np.min(post[variable].ess_bulk) > 300


def test_a_correlated_gaussian_to_high_precision():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3)) @ [[1, 10, 0], [0, 1, 0.01], [0, 0, 0.02]]
    y = rng.normal(size=30)
    post = ppl.model("w[j] ~ Normal(0, 50); y[i] ~ Normal(w . x[i], 1)").given(x=x, y=y)
    post = post.infer(method="nuts", seed=0, draws=50_000)
    cov = np.linalg.inv(x.T @ x + np.eye(3) / 2500)
    assert (post.method, post.exact, post.warnings, post["w"].draws.shape) == ("NUTS", False, [], (4, 50_000, 3))
    assert_near(post["w"], cov @ x.T @ y, np.sqrt(np.diag(cov)))


@tolerant
def test_a_skewed_posterior_to_high_precision():
    post = ppl.model("rate ~ Gamma(0.5, 1); n ~ Poisson(rate); p ~ Beta(1, 3); b ~ Bernoulli(p)").given(n=1, b=0)
    post = post.infer(method="nuts", seed=0, draws=50_000)
    assert_near(post["rate"], *np.power(stats.gamma(1.5, scale=0.5).stats(), [1, 0.5]))
    assert_near(post["p"], *np.power(stats.beta(1, 4).stats(), [1, 0.5]))


def by_quadrature(density, low=-12, high=12):
    total, first, second = (integrate.quad(lambda x, n=n: x**n * density(x), low, high)[0] for n in range(3))
    return first / total, np.sqrt(second / total - (first / total) ** 2)


def test_a_truncation_s_normaliser_moves_the_posterior():
    post = ppl.model("mu ~ Normal(0, 2); x: positive ~ Normal(mu, 1)").given(x=0.4).infer(seed=0)
    assert_near(
        post["mu"], *by_quadrature(lambda mu: stats.norm.pdf(mu, 0, 2) * stats.norm.pdf(0.4, mu) / stats.norm.cdf(mu))
    )


def test_censored_and_missing_cells():
    model = ppl.model("rate ~ Gamma(6, 1); T[i] ~ Exponential(rate); observe T[i] > 2 where censored[i]")
    post = model.given(T=[0.5, None, None], censored=[0, 1, 0]).infer(seed=0)
    assert_near(post["rate"], 7 / 3.5, np.sqrt(7) / 3.5)
    assert np.all(np.abs(post["T"].mean - [0.5, 2 + 3.5 / 6, 3.5 / 6]) <= 4.5 * np.nan_to_num(post["T"].mcse))


def test_finite_unknowns_are_summed_out_and_recovered():
    model = ppl.model("mu ~ Normal(2, 1); z[i] ~ Bernoulli(0.4); y[i] ~ Normal(mu * z[i], 1); both = mu * z[0]")
    y = np.array([2.5, 0.3, 1.0])
    post = model.given(y=y).infer(method="nuts", seed=0)
    grid = np.linspace(-6, 9, 3001)[:, None]
    on, off = 0.4 * stats.norm.pdf(y, grid), 0.6 * stats.norm.pdf(y)
    weights = (on + off).prod(axis=1) * stats.norm.pdf(grid[:, 0], 2)
    weights /= weights.sum()
    assert np.all(np.abs(post["z"].prob(1) - weights @ (on / (on + off))) < 4.5 * post["z"].mcse)
    assert abs(post["both"].mean - weights @ (grid * on / (on + off))[:, 0]) < 4.5 * post["both"].mcse
    assert np.array_equal(post["both"].draws, post["mu"].draws * post["z"].draws[..., 0])
    assert "`z` is finite, and summed out" in model.given(y=y).explain(method="nuts").reason


def test_queries_and_samples_say_where_they_come_from():
    model = ppl.model("mu ~ Normal(0, 1); y ~ Normal(mu, 1)").given(y=2)
    with pytest.warns(ppl.ModelWarning, match="by NUTS, with a standard error"):
        assert abs(model.query("P(mu > 1)", method="nuts", seed=0) - 0.5) < 4.5 * 0.5 / np.sqrt(1000)
    with pytest.warns(ppl.ModelWarning, match="come from NUTS"):
        draws = model.sample(400, seed=0, method="nuts")
        assert stats.kstest(draws["mu"], stats.norm(1, 0.5**0.5).cdf).pvalue > 1e-4


def test_a_seed_gives_one_result_on_any_number_of_threads(monkeypatch):
    model, draws = ppl.model("mu ~ Normal(0, 1); z ~ Bernoulli(0.5); y ~ Normal(mu + z, 1)").given(y=2), []
    for threads in "13":
        monkeypatch.setenv("PPL_THREADS", threads)
        post = model.infer(method="nuts", seed=3)
        draws.append([post["mu"].draws, post["z"].draws])
    assert np.array_equal(*draws)


@tolerant
def test_a_start_survives_an_exploding_recurrence():
    y = np.random.default_rng(0).normal(size=3000)
    post = (
        ppl.model("a ~ Normal(0, 2); m[0] = 0; m[t] = a * m[t-1] + 0.3 * y[t-1]; y[t] ~ Normal(m[t], 1)")
        .given(y=y)
        .infer("a", seed=0)
    )
    assert -1 < post["a"].mean < 0.2 and post["a"].rhat < 1.02


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            "s ~ LogNormal(0, 3); plate i in 9; x[i]: real(-999, 999) ~ Logistic(0, s)",
            {"method": "nuts", "target_accept": 0.5},
            "diverged.*`s`",
        ),
        ("x ~ Normal(0, 1); y ~ Logistic(x, 1); observe y = 1", {"draws": 40}, "too few independent ones for `x`"),
        (
            "a ~ Flat(); b ~ Flat(); y ~ Logistic(a + b, 1); observe y = 1",
            {"method": "nuts", "max_depth": 6},
            "chains disagree",
        ),
    ],
)
def test_trouble_is_a_warning_that_names_the_variable(text, options, message):
    with pytest.warns(ppl.ModelWarning) as caught:
        post = ppl.model(text).infer(seed=0, **options)
    assert [str(x.message) for x in caught] == post.warnings
    assert any(re.search(message, warning) for warning in post.warnings), post.warnings


def test_ctrl_c_keeps_the_draws_so_far_and_a_terminal_shows_progress(monkeypatch, capsys):
    rng = np.random.default_rng(0)
    model = LOGISTIC.given(x=rng.normal(size=(20_000, 2)), y=rng.integers(2, size=20_000))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)

    def interrupt():
        while "Ctrl-C" not in capsys.readouterr().err:
            time.sleep(0.05)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.warns(ppl.ModelWarning) as caught:
        post = model.infer(seed=0, warmup=50, draws=500_000)
    assert "interrupted" in str(caught[0].message) and 4 <= post["w"].draws.shape[1] < 500_000


@tolerant
def test_radon_from_its_table(reference):
    table = pd.read_csv(reference / "tables" / "radon.csv")
    post = (
        ppl.model("""
        a[c] ~ Normal(mu, tau); mu ~ Normal(0, 10); b ~ Normal(0, 10); tau ~ Exponential(1); sigma ~ Exponential(1)
        log_radon[i] ~ Normal(a[county[i]] + b * floor[i], sigma)
    """)
        .given(table)
        .infer(seed=0)
    )
    counties = post["a"].coords["c"]
    assert counties == sorted(set(table["county"])) and post["b"].mean < 0 and post["tau"].rhat < 1.02
    # Given the rest, each intercept is a weighted mean, so the draws of it must average to those.
    rows = table[table["county"] == "HENNEPIN"]
    mu, b, tau, sigma = (post[name].draws for name in ("mu", "b", "tau", "sigma"))
    means = (mu / tau**2 + (rows["log_radon"].sum() - b * rows["floor"].sum()) / sigma**2) / (
        tau**-2 + len(rows) / sigma**2
    )
    n = counties.index("HENNEPIN")
    assert abs(post["a"].mean[n] - means.mean()) < 4.5 * post["a"].mcse[n]
    new = post.predict(county=["HENNEPIN"], floor=[0], seed=0)["log_radon"]
    assert abs(new.mean[0] - post["a"].mean[n]) < 4.5 * new.mcse[0]
    with pytest.raises(ppl.DataError, match='did you mean "HENNEPIN"'):
        post.predict(county=["HENEPIN"], floor=[0])


def test_arviz_agrees_with_our_diagnostics_and_runs_loo():
    import arviz

    rng = np.random.default_rng(0)
    x, y = pd.DataFrame(rng.normal(size=(60, 2)), columns=["age", "dose"]), np.r_[np.nan, rng.integers(2, size=59)]
    post = LOGISTIC.given(x=x, y=y).infer("w", seed=0)
    data = post.to_arviz()
    table = arviz.summary(data, round_to="none")
    assert list(table.index) == ["w[age]", "w[dose]"] and data.sample_stats["diverging"].shape == (4, 1000)
    for ours, theirs in [("mean", "mean"), ("rhat", "r_hat"), ("ess_bulk", "ess_bulk"), ("mcse", "mcse_mean")]:
        assert getattr(post["w"], ours) == approx(table[theirs].to_numpy(), rel=0.002 if ours != "rhat" else 1e-6)
    assert post["w"].ess_tail == approx(arviz.ess(data, method="tail", prob=(0.05, 0.95))["w"].to_numpy(), rel=0.01)
    expected = stats.bernoulli.logpmf(y[1:], special.expit(post["w"].draws @ x.to_numpy()[1:].T))
    np.testing.assert_allclose(data.log_likelihood["y"], expected)
    assert np.asarray(arviz.loo(data, pointwise=True).pareto_k).shape == (59,)


@pytest.mark.parametrize(("plate", "y"), [("", [1, None]), ("[i]", [[1, None]])])
def test_a_partly_observed_vector(plate, y):
    post = ppl.model(f"mu[k] ~ Normal(0, 1); y{plate} ~ MvNormal(mu, [[1, 0.8], [0.8, 1]])").given(y=y)
    post = post.infer(method="nuts", seed=0)
    assert_near(post["mu"], [0.5, 0], np.sqrt([0.5, 1]))
    assert abs(post["y"].mean.flat[1] - 0.4) < 4.5 * post["y"].mcse.flat[1]


@tolerant
def test_a_probit_written_with_its_latent_variable():
    post = ppl.model("mu ~ Normal(0, 1); z[i] ~ Normal(mu, 1); y[i] = z[i] > 0").given(y=[1, 1, 0] * 4).infer(seed=0)
    assert_near(
        post["mu"], *by_quadrature(lambda mu: stats.norm.pdf(mu) * stats.norm.cdf(mu) ** 8 * stats.norm.sf(mu) ** 4)
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_censored_cells_have_their_tail_as_likelihood():
    model = ppl.model("r ~ Gamma(2, 1); T[i] ~ Exponential(r); observe T[i] > 3 where censored[i]")
    post = model.given(T=[1, None], censored=[0, 1]).infer("r", seed=0)
    r = post["r"].draws
    np.testing.assert_allclose(post.to_arviz().log_likelihood["T"], np.stack([np.log(r) - r, -3 * r], axis=-1))


@tolerant
def test_what_is_drawn_afterwards_fits_each_draw_in_whatever_order_it_is_read():
    model = ppl.model("""
        a ~ Normal(0, 0.3); x[0] ~ Normal(0, 1); x[t] ~ Normal(pull[t] + z[t], 1); y[t] ~ Normal(x[t], 1)
        pull[0] = 0; pull[t] = a * x[t-1]; z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(logit=x[t-1]); extra ~ Normal(0, 1)
    """).given(y=[0.3, None, 1.2, 2])
    names = ["pull", "extra", "y", "z", "x", "a"]
    one, other = model.infer(seed=0), model.infer(seed=0)
    draws, reverse = {name: one[name].draws for name in names}, {name: other[name].draws for name in names[::-1]}
    assert all(np.array_equal(draws[name], reverse[name]) for name in names)
    np.testing.assert_allclose(draws["pull"][..., 1:], draws["a"][..., None] * draws["x"][..., :-1])
    noise = draws["y"][..., 1] - draws["x"][..., 1]
    assert abs((noise * draws["extra"]).mean()) < 4.5 / np.sqrt(noise.size)


def test_one_number_does_not_move_by_a_random_walk():
    """If a trajectory could stop after one step, these 4,000 draws would be worth fewer than half as many."""
    post = ppl.model("x ~ Logistic(0, 1)").infer(method="nuts", seed=0)
    assert post["x"].ess_bulk > 3000
    assert_near(post["x"], 0, np.pi / 3**0.5)
