"""Samplers go on until their checks pass, and "auto" never returns an estimate that they have rejected."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from infer.sampling_checks import agrees
from scipy import stats

import ppl
from ppl.cli import main
from ppl.infer import planner
from ppl.infer.corroboration import misses_a_region
from ppl.infer.elimination.completion import Completion
from ppl.infer.mcmc import extending, running
from ppl.infer.mcmc.convergence import Mixing
from ppl.infer.mcmc.nuts.sampler import NUTS
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.notices import ChainsApart, failures
from ppl.infer.result import DrawsResult

EASY = ppl.model("x ~ Normal(0, 1); y ~ Logistic(x, 1); observe y = 1")
#: Nothing holds a - b, so there is no posterior.
RIDGE = "a ~ Flat(); b ~ Flat(); y ~ Logistic(a + b, 1); observe y = 1"
#: One leapfrog step at a time crosses this slowly. By symmetry, both means are 0.
SLOW = ppl.model("a ~ Normal(0, 1); b ~ Normal(0, 1); y ~ Logistic(a + b, 1); observe y = 0")
#: Slice sampling moves one number at a time, so it crosses this ridge slowly. By symmetry, both means are 0.
NARROW = ppl.model("a ~ Normal(0, 1); b ~ Normal(0, 1); observe a - b < 0.5; observe b - a < 0.5")
OUTLIER = "x[0] ~ Normal(0, 1); x[t] ~ Normal(tanh(x[t-1]), 1); y[t] ~ Normal(x[t], 0.5)"
SHORT_TREES = {"max_depth": 3, "warmup": 100}


def lengths_of_rounds(monkeypatch):
    """A list that gains the length of each round of some chains."""
    lengths = []
    run_to = running.Chains.run_to
    monkeypatch.setattr(running.Chains, "run_to", lambda chains, draws: lengths.append(draws) or run_to(chains, draws))
    return lengths


# Going on


def test_a_run_that_passes_at_once_has_the_usual_length_and_no_warning():
    post = EASY.infer(seed=0)
    assert post["x"].draws.shape == (4, 1000) and post.warnings == []


@pytest.mark.parametrize(
    ("model", "options"),
    [(SLOW, {"max_depth": 1, "target_accept": 0.99}), (NARROW, {"method": "gibbs", "warmup": 50})],
    ids=["nuts", "gibbs"],
)
def test_slow_chains_go_on_until_they_pass_and_a_named_length_is_kept(model, options):
    post = model.infer(seed=0, **options)
    a = post["a"]
    assert a.draws.shape[1] > 1000 and a.rhat <= 1.01 and min(a.ess_bulk, a.ess_tail) >= 400 and post.warnings == []
    agrees(a, 0, 0.05)
    with pytest.warns(ppl.ModelWarning):
        short = model.infer(seed=0, draws=100, **options)
    assert np.array_equal(short["a"].draws, a.draws[:, :100]) and "too few independent" in str(short.warnings)


def test_an_executor_lengthens_chains_to_the_same_draws():
    options = {"seed": 0, "max_depth": 1, "target_accept": 0.99}
    with ThreadPoolExecutor(2) as pool:
        draws = SLOW.infer(executor=pool, **options)["a"].draws
    assert draws.shape[1] > 1000 and np.array_equal(draws, SLOW.infer(**options)["a"].draws)


def test_gibbs_thins_its_draws_when_longer_chains_would_not_fit(monkeypatch):
    options = {"method": "gibbs", "warmup": 50, "seed": 0}
    monkeypatch.setattr("ppl.infer.mcmc.gibbs.sampler._MOST_KEPT", 2 * 4000)
    monkeypatch.setattr(extending, "_LEAST_FACTOR", 3)
    post = NARROW.infer(**options)
    thin = post.diagnostics["thin"]
    with pytest.warns(ppl.ModelWarning):
        first = NARROW.infer(draws=100, **options)["a"].draws
    assert thin > 1 and np.array_equal(post["a"].draws[:, : 100 // thin], first[:, thin - 1 :: thin])


def test_the_budget_of_work_leaves_a_mild_shortfall_as_a_warning(monkeypatch):
    monkeypatch.setattr(extending, "_MOST_WORK", 0)
    monkeypatch.setattr(extending, "MOST_TIMES_FIRST", 1)
    with pytest.warns(ppl.ModelWarning) as caught:
        post = NARROW.infer(method="gibbs", warmup=50, seed=0)
    assert post["a"].draws.shape == (4, 1000) and not any("do not trust" in str(each.message) for each in caught)


def test_chains_that_have_stalled_are_given_up_early(monkeypatch):
    lengths = lengths_of_rounds(monkeypatch)
    with pytest.raises(ppl.Unreliable):
        ppl.model(RIDGE).infer(seed=0, **SHORT_TREES)
    assert max(lengths) <= 4000


def test_smaller_steps_cure_divergences(monkeypatch):
    """The steps are far too long for the steep side of this density, unless a new try shortens them."""
    monkeypatch.setattr("ppl.infer.mcmc.nuts.chain._DEFAULT_TARGET_ACCEPT", 0.3)
    monkeypatch.setattr("ppl.infer.mcmc.nuts.chain._UNSETTLED_WINDOWS", 99)
    model = ppl.model("x ~ Normal(0, 3); n ~ Poisson(exp(x)); observe n = 0")
    with pytest.warns(ppl.ModelWarning) as caught:
        model.infer(method="nuts", target_accept=0.3, seed=0)
    assert any("diverged" in str(each.message) for each in caught)
    post = model.infer(seed=0)
    x = np.linspace(-20, 5, 2001)
    agrees(post["x"], np.average(x, weights=stats.norm.pdf(x, 0, 3) * np.exp(-np.exp(x))), 0.1)
    assert post.method == "NUTS" and post.warnings == []


def test_divergences_at_a_wall_are_no_failure():
    model = ppl.model("m ~ Normal(0, 10); y[i] ~ Uniform(m - 1, m + 1)").given(y=[0.2, -0.4, 0.7])
    with pytest.warns(ppl.ModelWarning, match="at a wall"):
        post = model.infer(seed=0)
    agrees(post["m"], (-0.3 + 0.6) / 2)


def test_ctrl_c_in_a_later_round_keeps_the_draws_of_the_one_before(monkeypatch):
    run_to = running.Chains.run_to

    def interrupt_later_rounds(chains, draws):
        if draws > 1000:
            raise KeyboardInterrupt
        return run_to(chains, draws)

    monkeypatch.setattr(running.Chains, "run_to", interrupt_later_rounds)
    with pytest.warns(ppl.ModelWarning):
        post = SLOW.infer(seed=0, max_depth=1, target_accept=0.999)
    assert "interrupted" in post.warnings[0] and post["a"].draws.shape == (4, 1000) and post["a"].ess_bulk < 100


# The checks


def judged(text, draws):
    graph = ppl.model(text)._state.problem().graph
    options = ChainOptions(draws=draws.shape[1], may_go_on=True)
    return Mixing(graph, {"x": draws.reshape(-1, *draws.shape[2:])}, options).warnings("")


def test_the_worst_of_many_good_cells_is_no_alarm_and_one_bad_cell_is():
    draws = np.random.default_rng(0).standard_cauchy((4, 250, 1500))
    text = "plate i in 1500; x[i] ~ Cauchy(0, 1)"
    assert judged(text, draws) == []
    draws[0, :, 700] += 1e4
    (failure, *_) = failures(judged(text, draws))
    assert isinstance(failure, ChainsApart) and "`x[700]`" in failure


def test_a_brief_visit_to_a_rare_label_is_no_alarm_and_a_long_one_is():
    draws = np.zeros((4, 1000))
    draws[0, 100:128] = 1
    assert judged("x ~ Bernoulli(0.01)", draws) == []
    draws[0, 100:500] = 1
    assert failures(judged("x ~ Bernoulli(0.01)", draws))


@pytest.mark.parametrize("draws", [2, 10, 100])
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_a_run_that_is_meant_to_be_short_is_returned(draws):
    counts = ppl.model("mu ~ LogNormal(0, 1); n ~ Poisson(mu); y ~ Normal(n, 1); observe y = 1")
    for seed in range(3):
        assert SLOW.infer(seed=seed, draws=draws, warmup=100)["a"].draws.shape == (4, draws)
        assert counts.infer(seed=seed, draws=draws).method == "likelihood weighting"


def test_summing_out_many_switches_is_no_cause_for_a_warning():
    model = ppl.model("p ~ Beta(1, 1); r ~ Gamma(2, 1); on[i] ~ Bernoulli(p); y[i] ~ Poisson(r * on[i])")
    post = model.given(y=[0, 0, 3, 2, 0, 4] * 20).infer("p", "r", seed=0)
    assert post.method == "NUTS" and post.warnings == []


@pytest.mark.parametrize(
    ("mean", "is_smooth"),
    [("b[x[i] > c] * (x[i] - c)", True), ("(c - x[i]) * (x[i] <= c)", True), ("b[x[i] > c] * (x[i] - 1)", False)],
)
def test_a_hinge_is_no_jump(mean, is_smooth):
    model = ppl.model(f"plate j in 2; c ~ Normal(0, 1); b[j] ~ Normal(0, 1); y[i] ~ Normal({mean}, 1)")
    plan = model.given(x=[-1, 0, 2], y=[0, 1, 1]).explain()
    assert "NUTS" in plan.method and ("intervals" not in plan.reason) == is_smooth


# Failing


def test_the_error_names_the_cause_and_carries_the_attempt():
    model = ppl.model(RIDGE + "; p ~ Beta(1, 1); k ~ Binomial(4, p); observe k = 3")
    with pytest.raises(
        ppl.Unreliable, match="(?s)the chains disagree.*`[ab]`.*hint: `[ab]` has an improper prior"
    ) as caught:
        model.infer(seed=0, **SHORT_TREES)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        attempt = error.result
        assert isinstance(error, ppl.Error) and str(error) == str(caught.value)
        assert attempt["a"].rhat > 1.05 and "disagree" in attempt.warnings[0]
        assert attempt["p"].mean == pytest.approx(4 / 6)  # the other part is exact


def test_a_method_that_is_named_returns_and_so_does_what_follows_from_it():
    with pytest.warns(ppl.ModelWarning):
        post = ppl.model(RIDGE).infer(method="nuts", seed=0, **SHORT_TREES)
    assert "do not trust" in post.warnings[0] and "do not trust" in post.predict("y", seed=0).warnings[0]


def test_every_question_that_runs_a_sampler_raises_with_its_own_kind_of_attempt(monkeypatch):
    monkeypatch.setattr(extending, "MOST_GROWTH", 1)
    monkeypatch.setattr("ppl.infer.mcmc.options._DEEPEST_TREE", 3)
    model = ppl.model(RIDGE)
    with pytest.raises(ppl.Unreliable) as caught:
        model.query("E(a + b)", seed=0)
    assert caught.value.result == pytest.approx(1, abs=1)
    with pytest.raises(ppl.Unreliable) as caught:
        model.sample(7, seed=0)
    assert caught.value.result["a"].shape == (7,)

    text = "param s: positive; w[i] ~ Normal(0, s); a ~ Flat(); b ~ Flat(); y ~ Logistic(a + b, s)"
    fit = ppl.model(text).given(w=[1, -1]).fit()
    with pytest.raises(ppl.Unreliable) as caught:
        fit.predict("a", y=1, seed=0)
    assert caught.value.result["a"].rhat > 1.05


def test_one_case_whose_weights_collapse_is_named_and_the_attempt_has_the_others():
    model = ppl.model("plate t in 3;" + OUTLIER).cases({"y": [[0, 1, 0], [0, 15, 0], [1, 1, 1]]})
    with pytest.raises(ppl.Unreliable, match="collapsed.* at t = 1 in case 1") as caught:
        model.infer("x", filter="t", seed=0)
    assert caught.value.result["x"].mean[[0, 2], 0] == pytest.approx([0, 0.8], abs=0.03)


def test_the_next_method_takes_over_with_as_many_draws():
    """Single tiny steps get nowhere, but the prior is a good proposal."""
    post = SLOW.infer(seed=0, max_depth=1, target_accept=0.9999, draws=1500)
    assert SLOW.explain().method == "NUTS" and "tries likelihood weighting" in SLOW.explain().reason
    assert post.method == "likelihood weighting" and post["a"].draws.size == 6000 and "NUTS failed" in post.warnings[0]
    agrees(post["a"], 0)


def test_weights_that_never_reach_the_main_peak_do_not_take_over():
    """On a grid, the mean of `m` is 7.941. Draws from the prior find only a minor peak near 1.6."""
    y = 8 + 0.1 * stats.norm.ppf((np.arange(10) + 0.5) / 10)
    model = ppl.model("m ~ Normal(0, 1); s: positive ~ Cauchy(0, 5); y[i] ~ Normal(m, s)").given(y=y)
    try:
        post = model.infer(seed=0)
    except ppl.Unreliable as error:
        assert "missed a region that NUTS had found" in str(error)
    else:
        assert post["m"].mean == pytest.approx(7.941, abs=0.15)


def test_a_better_fit_shows_a_missed_peak_inside_the_range_of_the_draws():
    problem = EASY._state.problem()

    def sample(x):
        return DrawsResult(NUTS, Completion(problem, {"x": x}, len(x), np.random.SeedSequence(0), ()), [])

    far_from_the_datum = sample(np.tile([-4.0, 6.0], 50))
    assert misses_a_region(far_from_the_datum, sample(np.ones(100)))
    assert not misses_a_region(far_from_the_datum, sample(np.full(100, 6.5)))


def test_weights_still_answer_for_a_vague_rate_with_no_counts():
    """The likelihood is (1 + 1000 e)^-0.001 in each cell, so `e` keeps nearly its prior, whose log has mean 0."""
    model = ppl.model("r[j] ~ Gamma(0.001, 0.001); e ~ LogNormal(0, 1); y[j] ~ Poisson(r[j] * e); u = log(e)")
    post = model.given(y=[0, 0, 0]).infer(seed=1)
    assert post.method == "likelihood weighting"
    agrees(post["u"], -0.003)


def test_weights_that_fall_short_do_not_take_over_and_an_approximation_comes_last(monkeypatch):
    monkeypatch.setattr(extending, "MOST_GROWTH", 1)
    monkeypatch.setattr("ppl.infer.monte_carlo.resampling.PASSING_ESS", np.inf)
    monkeypatch.setattr(planner, "_STAND_INS", [listed for listed in planner.METHODS if listed.key == "laplace"])
    post = SLOW.infer(seed=0, max_depth=1, target_accept=0.9999)
    assert post.method == "Laplace" and "Laplace was used, since NUTS failed its checks" in post.warnings
    agrees(post["a"], 0)

    monkeypatch.setattr(planner, "_STAND_INS", [])
    with pytest.raises(ppl.Unreliable, match="weighting was tried next, and fell short"):
        SLOW.infer(seed=0, max_depth=1, target_accept=0.9999)


def test_a_mode_from_messages_that_never_settle_is_not_returned(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytoulbar2", None)
    rng = np.random.default_rng(1)
    glass = ppl.model("""
        plate i in 30, j in 30
        var s[i]: {-1, 1}
        factor 0.1 * s[i]
        factor w[i, j] * s[i] * s[j] where i < j
    """)
    glass = glass.given(w=rng.normal(size=(30, 30)))
    with pytest.raises(ppl.Unreliable, match="(?s)did not converge.*install pytoulbar2") as caught:
        glass.map(memory="300kB")
    assert caught.value.result["s"].shape == (30,)


@pytest.mark.slow
def test_an_export_that_has_to_run_a_sampler_raises_with_the_export():
    pytest.importorskip("arviz")
    post = ppl.model(RIDGE + "; u ~ Normal(0, 1); v ~ Normal(u, 1); observe v = 1").infer("u")
    assert post.exact
    with pytest.raises(ppl.Unreliable) as caught:
        post.to_arviz(prior=False, predictive=False)
    assert "u" in caught.value.result["posterior"]


def test_the_command_line_fails_and_can_show_the_attempt(tmp_path, capsys):
    (path := tmp_path / "ridge.ppl").write_text(RIDGE)
    saved = tmp_path / "ridge.npz"
    command = ["run", str(path), "--seed", "0", "--max-depth", "3", "--draws", "1000", "--json"]
    for extra in (["--save", str(saved)], ["--query", "E(a)"]):
        assert main([*command, *extra]) == 2
        out, err = capsys.readouterr()
        assert out == "" and "error: the chains disagree" in err and "`--attempt`" in err and ".result" not in err
    assert not saved.exists()
    assert main([*command, "--attempt"]) == 2
    out, err = capsys.readouterr()
    assert "disagree" in json.loads(out)["warnings"][0] and "error: the chains disagree" in err
