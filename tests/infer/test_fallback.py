"""What `auto` does when an exact answer is out of reach, and how it says so."""

import json

import numpy as np
import pytest
from infer.sampling_checks import LAGGED, SPRINKLER, agrees
from scipy import special, stats

import ppl
from ppl.cli import main

WIDE = """
    plate r in 42, c in 42
    var s[r, c]: {-1, 1}
    factor 0.25 * s[r, c] * s[r+1, c]
    factor 0.25 * s[r, c] * s[r, c+1]
"""
#: The rate is an exponential, but is not written as one, so it is not integrated out.
COUNT = "mu ~ Weibull(1, 1); n ~ Poisson(mu); y ~ Normal(n, 1); observe y = 1"


@pytest.mark.filterwarnings("ignore:the draws are worth too few")  # these runs are short
def test_a_wide_field_is_sampled_and_says_so():
    """Far from the edges, neighbours agree as Onsager's solution has it."""
    model = ppl.model(WIDE)
    with pytest.warns(ppl.ModelWarning, match="these draws come from Gibbs sampling"):
        s = model.sample(1000, seed=0)["s"][:, 5:-5, 5:-5]
    k = 2 * np.sinh(0.5) / np.cosh(0.5) ** 2
    onsager = (1 + 2 / np.pi * (2 * np.tanh(0.5) ** 2 - 1) * special.ellipk(k**2)) / np.tanh(0.5) / 2
    each = (s[:, 1:] * s[:, :-1]).mean(axis=(1, 2))
    assert abs(each.mean() - onsager) < 4 * each.std() / np.sqrt(1000) < 0.008
    with pytest.warns(ppl.ModelWarning, match="from Gibbs sampling, and not exact: exact inference needs .* budget"):
        post = model.infer(seed=0, warmup=50, draws=300)
    assert (post.exact, post.method) == (False, model.explain().method) and "approximate" in post.summary()
    assert model.explain().width >= 30 and "past the budget" in model.explain().reason
    with pytest.warns(ppl.ModelWarning, match="by Gibbs sampling, with a standard error of .* too wide"):
        assert model.query("E(s[20, 20] * s[20, 21])", seed=0, warmup=50, draws=400) == pytest.approx(onsager, abs=0.12)
    for insist in (lambda: model.infer(method="exact"), lambda: model.sample(method="exact")):
        with pytest.raises(ppl.TooLarge):
            insist()


def test_the_terminal_and_the_json_say_so(tmp_path, capsys):
    (path := tmp_path / "wide.ppl").write_text(WIDE)
    assert main(["run", str(path), "--json", "--seed", "0", "--warmup", "20", "--draws", "200"]) == 0
    out, err = capsys.readouterr()
    record = json.loads(out)
    assert (record["method"], record["exact"], record["diagnostics"]["sweeps"]) == ("Gibbs sampling", False, 200)
    assert "not exact" in record["warnings"][0] and err.count("warning: these are estimates") == 1


def test_the_budget_of_work_binds_auto_alone(monkeypatch):
    monkeypatch.setattr("ppl.infer.elimination.budget.MOST_WORK", 10)
    monkeypatch.setattr("ppl.infer.elimination.budget._WORK_PER_CELL", 1)
    monkeypatch.setattr("ppl.infer.elimination.method.plan_network", lambda *_: None)  # whose own limit is far lower
    monkeypatch.setattr("ppl.infer.conditioning.method.MOST_WORK", 10)
    model = SPRINKLER.given(grass=1)
    with pytest.warns(ppl.ModelWarning, match="multiply-adds, past the budget of 10"):
        post = model.infer(seed=0)
    assert post.method == model.explain().method == "likelihood weighting"
    assert model.infer(method="exact").exact and model.explain(method="exact").method == "junction tree"
    agrees(post["rain"], 0.16038 / 0.44838)


def test_too_little_memory_for_any_method_is_refused():
    with pytest.raises(ppl.TooLarge, match="exact inference needs .*; and for an estimate, .* budget of 10 kB"):
        ppl.model(WIDE).infer(memory="10kB")


def test_a_count_below_a_continuous_unknown():
    n = np.arange(60)
    weights = stats.nbinom.pmf(n, 1, 0.5) * stats.norm.pdf(1, n)
    post = ppl.model(COUNT).infer(seed=0)
    assert post.method == ppl.model(COUNT).explain().method == "likelihood weighting"
    agrees(post["n"], mean := weights @ n / weights.sum()), agrees(post["mu"], (1 + mean) / 2)
    assert post.log_evidence == pytest.approx(np.log(weights.sum()), abs=0.04)


@pytest.mark.parametrize("method", ["auto", "nuts", "gibbs", "importance"])
def test_a_spike_and_a_slab(method):
    model = ppl.model("on ~ Bernoulli(0.5); w ~ if on then Laplace(0, 1) else 0; y ~ Normal(w, 1); observe y = 2")
    w, step = np.linspace(-15, 15, 3001, retstep=True)
    slab = stats.laplace.pdf(w) * stats.norm.pdf(2, w) * step
    total = slab.sum() + stats.norm.pdf(2)
    post = model.infer(method=method, seed=1)
    agrees(post["on"], slab.sum() / total), agrees(post["w"], slab @ w / total, 0.04)
    assert list(post) == ["on", "w"] and np.array_equal(post["w"].draws != 0, post["on"].draws == 1)


def test_a_chain_of_counts_goes_to_particles():
    model = ppl.model("""
        n[0] ~ Poisson(20)
        arrivals[t] ~ LogNormal(1.6, 0.2)
        n[t] ~ Poisson(arrivals[t] + 0.7 * n[t-1])
        seen[t] ~ Binomial(n[t], 0.5)
    """).given(seen=[10, 8, 12, 7, 9, 6, 11, 13, 9, 8] * 4)
    assert model.infer(seed=0).method == model.explain().method == "particle smoother"


def test_a_large_topic_model_goes_to_gibbs():
    rng = np.random.default_rng(0)
    model = ppl.model("""
        plate k in 3, v in 400
        theta[d]: simplex[k] ~ Dirichlet(0.5)
        phi[k]: simplex[v] ~ Dirichlet(0.1)
        z[n] ~ Categorical(theta[doc[n]])
        word[n] ~ Categorical(phi[z[n]])
    """).given(doc=rng.integers(10, size=500), word=rng.integers(400, size=500))
    assert model.explain().method == "collapsed Gibbs sampling"
    # A word's term reads one entry of its topic, so the words times the vocabulary may pass the limit on edges.
    assert (
        model.given(doc=np.arange(60_000) % 10, word=np.arange(60_000) % 400).explain().method
        == "collapsed Gibbs sampling"
    )


def test_wide_constraints_that_cannot_hold():
    with pytest.raises(ppl.ImpossibleEvidence):
        ppl.model(WIDE + "require s[r, c] != s[r+1, c]; require s[r, c] != s[r+2, c]").infer(seed=0)


@pytest.mark.parametrize("method", ["gibbs", "importance", "rejection"])
def test_a_sampled_posterior_predicts_and_goes_to_arviz(method):
    model = ppl.model("p ~ Beta(1, 1); y[i] ~ Bernoulli(p * u[i])").given(y=[1, 1, 0, 1], u=[1, 1, 1, 1])
    post = model.infer(method=method, seed=0, **{"warmup": 50} if method == "gibbs" else {})
    new = post.predict("y", u=[1, 0.5], seed=0)
    assert new.method == post.method and new["y"].prob(1) == pytest.approx([2 / 3, 1 / 3], abs=0.035)
    pytest.importorskip("arviz")
    data = post.to_arviz()
    assert data["posterior"]["p"].shape == post["p"].draws.shape
    np.testing.assert_allclose(data["log_likelihood"]["y"][..., 2], np.log1p(-post["p"].draws))


@pytest.mark.parametrize("method", ["gibbs", "importance", "particle"])
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_a_seed_gives_one_result_on_any_number_of_threads(method, monkeypatch):
    monkeypatch.setattr("ppl.infer.monte_carlo.proposals._LONGEST_BATCH", 30)
    model, found = ppl.model(LAGGED).given(y=np.ones((2, 25))), []
    for threads in "13":
        monkeypatch.setenv("PPL_THREADS", threads)
        found.append(model.infer(method=method, draws=200, seed=5)["z"].draws)
    assert np.array_equal(*found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibs"}, 'did you mean "gibbs"'),
        ({"method": "importance", "chains": 2}, "runs no chains"),
        ({"method": "gibbs", "filter": "t"}, "cannot filter"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.model(LAGGED).given(y=np.ones((2, 25))).infer(**options)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_draws_of_a_closed_form_are_exact(method):
    model = ppl.model("x ~ Normal(0, 1); y ~ Normal(x, 1); p ~ Beta(1, 1); k ~ Binomial(5, p)").given(y=2, k=4)
    draws = model.sample(3000, seed=0, method=method)
    assert stats.kstest(draws["x"], stats.norm(1, np.sqrt(0.5)).cdf).pvalue > 0.001
    assert stats.kstest(draws["p"], stats.beta(5, 2).cdf).pvalue > 0.001


def test_a_wall_keeps_auto_from_nuts():
    """Given a + b > 1, the sum is a truncated normal, and a has half its mean."""
    model = ppl.model("a ~ Normal(0, 1); b ~ Normal(0, 1); observe a + b > 1")
    post = model.infer(seed=0)
    assert post.method == model.explain().method == "likelihood weighting"
    agrees(post["a"], stats.truncnorm(np.sqrt(0.5), np.inf, scale=np.sqrt(2)).mean() / 2)
    games = ppl.model(
        "plate g in 30; a[g] ~ Normal(0, 1); b[g] ~ Normal(s, 1); s ~ Normal(0, 1); observe a[g] > b[g] + 3*(g % 2) - 1"
    )
    assert games.explain().method == "Gibbs sampling"
    hinge = ppl.model("a ~ Normal(0, 1); y ~ Normal(if a > 0 then a else 0, 1); observe y = 1")
    probit = ppl.model("m ~ Normal(0, 1); z[i] ~ Normal(m, 1); y[i] = z[i] > 0").given(y=[1, 0, 1])
    assert hinge.explain().method == probit.explain().method == "NUTS"


def test_a_partly_observed_count_keeps_auto_from_nuts():
    model = ppl.model("r ~ Gamma(2, 2); n[0] = 5; n[t] ~ Poisson(r * n[t-1]); y[t] ~ Poisson(n[t]) where t > 0")
    model = model.given(y=[None, 7])
    n = np.arange(1, 60)
    weights = special.softmax(stats.nbinom.logpmf(n, 2, 2 / 7) + stats.poisson.logpmf(7, n))
    agrees(model.infer(seed=0)["r"], (2 + weights @ n) / 7)
    with pytest.raises(ppl.Unsupported, match="`n` is a count with missing cells"):
        model.infer(method="nuts")


def test_particles_take_over_where_nuts_is_caught_in_one_peak(monkeypatch):
    monkeypatch.setattr("ppl.infer.mcmc.nuts.peaks.search._MOST_PEAKS", 1)  # or jumps would weigh these
    model = ppl.model("x[0] ~ Normal(0, 3); x[t] ~ Normal(0.1 * x[t-1], 3); y[t] ~ Normal(x[t]^2, 0.5)")
    model = model.given(y=[9.0] * 12)
    post = model.infer(seed=0, warmup=100)
    assert post.method == "particle smoother" and "weighting, particles" in model.explain().reason
    assert np.abs(post["x"].mean).max() < 0.8 and post["x"].sd == pytest.approx(3, abs=0.15)


def test_what_follows_from_a_closed_form_is_estimated_from_exact_draws():
    model = ppl.model("x ~ Normal(0, 1); y ~ Normal(x, 1); v ~ Poisson(exp(x))").given(y=2)
    post = model.infer(seed=0)
    assert post.method == model.explain().method == "ancestral sampling" and not post.exact
    agrees(post["v"], np.exp(1.25), 0.08)
