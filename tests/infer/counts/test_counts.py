"""Counts with no bound, as users meet them, against closed forms and plain sums."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ppl
from ppl.infer.counts import search

SUMMED = "truncated summation"
POPULATION = """
    n[0] = new[0]
    stay[t] ~ Binomial(n[t-1], 0.6) where t > 0
    new[t] ~ Poisson(rate[t])
    n[t] = stay[t] + new[t]
    y[t] ~ Binomial(n[t], 0.3)
"""


def summed(text, *names, **data):
    post = ppl.model(text).given(**data).infer(*names)
    assert post.method == SUMMED and post.exact and post.diagnostics["error_bound"] < 1e-12
    return post


def assert_matches(post, name, log_joint, values):
    probs = special.softmax(log_joint)
    mean = probs @ values
    assert post.log_evidence == pytest.approx(special.logsumexp(log_joint), abs=1e-10)
    assert (post[name].mean, post[name].sd) == pytest.approx((mean, np.sqrt(probs @ (values - mean) ** 2)), rel=1e-9)


def refusal(text, **data):
    return ppl.model(text).given(**data).explain().declined[SUMMED]


N = np.arange(20_000)
PRIOR = stats.poisson.logpmf(N, 3)
HARD = {
    "far in the tail": ("n ~ Poisson(3); y ~ Normal(n, 1)", 200, lambda: PRIOR + stats.norm.logpdf(200, N)),
    "below the smallest float": ("n ~ Poisson(3); y ~ Normal(n, 1)", 900, lambda: PRIOR + stats.norm.logpdf(900, N)),
    "second peak": (
        "n ~ Poisson(3); y ~ Normal(if n == 150 then 29.7 else 0, 1)",
        29.7,
        lambda: PRIOR + stats.norm.logpdf(29.7, np.where(N == 150, 29.7, 0)),
    ),
    "vague prior": (
        "n ~ Geometric(1e-9); y ~ Poisson(n)",
        5000,
        lambda: stats.geom.logpmf(N + 1, 1e-9) + stats.poisson.logpmf(5000, N),
    ),
    "heavy likelihood": ("n ~ Poisson(3); y ~ Cauchy(n, 0.01)", 14, lambda: PRIOR + stats.cauchy.logpdf(14, N, 0.01)),
    "scale": ("n ~ Poisson(3); y ~ Normal(0, n + 1)", 500, lambda: PRIOR + stats.norm.logpdf(500, 0, N + 1)),
    "serial number": (
        "n ~ Poisson(3); y ~ DiscreteUniform(0..n)",
        90,
        lambda: PRIOR + stats.randint.logpmf(90, 0, N + 1),
    ),
    "hurdle": (
        "n ~ HurdlePoisson(0.4, 3); y ~ Normal(n, 2)",
        1,
        lambda: np.where(N, np.log(0.6 / -np.expm1(-3)) + PRIOR, np.log(0.4)) + stats.norm.logpdf(1, N, 2),
    ),
}


@pytest.mark.parametrize("case", HARD)
def test_the_cut_offs_follow_the_posterior(case):
    text, y, log_joint = HARD[case]
    assert_matches(summed(text, y=y), "n", log_joint(), N)


def test_a_large_count_is_a_window_and_a_sum_is_a_convolution():
    text = "a ~ Poisson(1e6); b ~ Poisson(3e6); observe a + b == 4001000"
    post = summed(text)
    assert (post["a"].mean, post["a"].sd) == pytest.approx((1000250, np.sqrt(4001000 * 3 / 16)), rel=1e-10)
    plan = ppl.model(text).explain()
    assert plan.cells < 100_000 and "leaves out at most" in plan.reason and "convolutions" in plan.reason


def test_a_sum_over_a_plate():
    rates = np.arange(1.0, 8.0)
    post = summed("n[i] ~ Poisson(rate[i]); observe sum(n) == 90", rate=rates)
    assert post["n"].mean == pytest.approx(90 * rates / 28, rel=1e-11)
    assert post.log_evidence == pytest.approx(stats.poisson.logpmf(90, 28), abs=1e-10)
    shares = rates / 28
    assert post["n"].cov == pytest.approx(90 * (np.diag(shares) - np.outer(shares, shares)), rel=1e-9)


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_sum_of_wide_finite_counts(names):
    lines = [f"{name} ~ Binomial(9000, 0.3)" for name in names]
    total = 2800 * len(names)
    post = summed("\n".join([*lines, f"observe {' + '.join(names)} == {total}"]), "a")
    expected = stats.hypergeom.pmf(np.arange(2600, 3000), 9000 * len(names), 9000, total)
    assert post["a"].probs[2600:3000] == pytest.approx(expected, abs=1e-11)


def test_tail_probabilities_and_fast_growing_means_keep_their_digits():
    model = ppl.model("n ~ Poisson(6); y ~ Binomial(n, 0.5)").given(y=0)  # which leaves a Poisson(3)
    for asked in (model, model.infer()):
        assert asked.query("P(n > 100)") == pytest.approx(stats.poisson.sf(100, 3), rel=1e-11, abs=0)
    assert model.query("E(10^n)") == pytest.approx(np.exp(27), rel=1e-11)
    expected = 3 * stats.poisson.sf(99, 3)
    assert model.query("E(if n > 100 then n else 0)") == pytest.approx(expected, rel=1e-11, abs=0)


def test_a_mean_that_rests_on_a_rare_branch():
    post = summed("m ~ Poisson(3); w = if m > 60 then 1e60 * m else 0; k ~ Binomial(m, 0.5)", "w", "k")
    assert post["w"].mean == pytest.approx(3e60 * stats.poisson.sf(59, 3), rel=1e-10)
    model = ppl.model("m ~ Poisson(3); hit ~ Bernoulli(if m > 60 then 0.5 else 0)")
    assert model.query("E(hit)") == pytest.approx(stats.poisson.sf(60, 3) / 2, rel=1e-10, abs=0)


@pytest.mark.parametrize(("prior", "mean"), [("Geometric(0.4)", "E(2^n)"), ("Poisson(3)", "E(exp(n^2 / 1000))")])
def test_an_infinite_mean_is_declined(prior, mean):
    with pytest.raises(ppl.Unsupported, match="may grow too fast"):
        ppl.model(f"n ~ {prior}").query(mean, method="exact")


@pytest.mark.parametrize(
    ("text", "question", "value"),
    [
        ("n ~ Poisson(3)", "E(exp(3 * n))", np.exp(3 * np.expm1(3))),
        ("n ~ Geometric(0.5)", "E(1.8^n)", 5),
        ("n ~ Geometric(0.5)", "E(n * 1.8^n + n)", 46),
        ("n ~ Geometric(0.5)", "E(1.8^n | n > 2)", 5 * 1.8**3),
        ("n ~ Geometric(0.5)", "E(if n > 2 then (-1.8)^n else 0)", -0.5 * 0.9**3 / 1.9),
        ("n ~ Geometric(0.5)", "Var(1.4^n)", 25 - (5 / 3) ** 2),
        ("r ~ Gamma(2, 1); n ~ Poisson(r)", "E(1.9^n)", 100),
        ("n ~ Poisson(3); k ~ Binomial(n, 0.5)", "E(exp(3 * k))", np.exp(1.5 * np.expm1(3))),
        ("a ~ Poisson(3); b ~ Poisson(2)", "E(exp(3 * (a - b)))", np.exp(3 * np.expm1(3) + 2 * np.expm1(-3))),
        ("n ~ Poisson(3); k ~ Binomial(n, 0.1); observe k = 2", "E(exp(3 * n))", np.exp(6 + 2.7 * np.expm1(3))),
    ],
)
def test_a_mean_that_comes_from_far_out_in_a_tail(text, question, value):
    assert ppl.model(text).query(question, method="exact") == pytest.approx(value, rel=1e-10)


def test_each_case_is_tilted_by_itself():
    rates = np.array([2.0, 3.0])
    model = ppl.model("n ~ Poisson(rate)").cases(pd.DataFrame({"rate": rates}))
    assert model.query("E(exp(3 * n))", method="exact") == pytest.approx(np.exp(rates * np.expm1(3)), rel=1e-10)


def test_what_cannot_be_vouched_for_is_declined_before_it_is_computed(monkeypatch):
    entries = []
    tabulate = search.tabulate

    def counted(factors, windows):
        entries.extend(np.prod([windows[cell].size for cell in factor.cells]) for factor in factors)
        return tabulate(factors, windows)

    monkeypatch.setattr(search, "tabulate", counted)
    assert "`n` cannot be summed out" in refusal("m ~ Geometric(0.5); n ~ Poisson(2^m); observe n > 3")
    assert "`n` cannot be summed out" in refusal("m ~ Poisson(1e7); n ~ Poisson(2 * m); observe n > 3")
    assert sum(entries) < 2e6
    assert "no bound is known" in refusal("n ~ Poisson(3); y ~ Beta(n + 1, n + 1)", y=0.5)
    with pytest.raises(ppl.Unsupported, match="budget of 100 kB"):
        ppl.model("m ~ Poisson(1e3); n ~ Poisson(m); observe n > 3").infer(method="exact", memory="100kB")


def test_faults_and_impossible_evidence_are_errors():
    with pytest.raises(ppl.ModelError, match="Binomial's `n` must be a whole number"):
        ppl.model("n ~ Poisson(30); y ~ Binomial(n - 1, 0.3)").given(y=9).infer()
    with pytest.raises(ppl.ImpossibleEvidence):
        ppl.model("n ~ Poisson(5); k ~ Binomial(n, 0.3); observe n < 3").given(k=5).infer()
    harmless = summed("n ~ Poisson(8); k ~ Binomial(n, 0.5); y ~ Binomial(n - k, 0.5)", y=3)
    assert harmless["n - k"].prob(2) == 0
    assert harmless["n"].mean == pytest.approx(3 + 8 * 0.75, rel=1e-12)


def forward_backward(rates, seen):
    """The filtered and the smoothed distributions of the population, and the log evidence."""
    n = np.arange(90)
    survival = stats.binom.pmf(n, n[:, None], 0.6)
    steps = []
    for rate, y in zip(rates, seen, strict=True):
        likelihood = 1.0 if y is None else stats.binom.pmf(y, n, 0.3)
        steps.append(survival @ stats.poisson.pmf(n - n[:, None], rate) * likelihood)
    forward = [np.eye(90)[0]]
    backward = [np.ones(90)]
    for step, later_step in zip(steps, steps[::-1], strict=True):
        forward.append(forward[-1] @ step)
        backward.insert(0, later_step @ backward[0])
    filtered = np.array(forward[1:])
    smoothed = filtered * backward[1:]
    return (
        filtered / filtered.sum(1, keepdims=True),
        smoothed / smoothed.sum(1, keepdims=True),
        np.log(filtered[-1].sum()),
    )


def test_a_population_is_smoothed_filtered_and_forecast():
    rates = [5.0, 2.0, 7.0, 4.0]
    seen = [2, None, 6, 1]
    filtered, smoothed, log_evidence = forward_backward(rates, seen)
    model = ppl.model(POPULATION).given(rate=rates, y=seen)
    n = np.arange(90)

    post = model.infer()
    assert post.method == SUMMED and post.log_evidence == pytest.approx(log_evidence, abs=1e-12)
    assert post["n"].mean == pytest.approx(smoothed @ n, rel=1e-12)
    assert post["n"].prob(9) == pytest.approx(smoothed[:, 9], abs=1e-13)
    assert np.array_equal(post["n"].quantile(0.9), (smoothed.cumsum(axis=1) >= 0.9).argmax(axis=1))
    assert post["y"].mean[1] == pytest.approx(0.3 * smoothed[1] @ n, rel=1e-12)
    assert post.predict(steps=1, rate=[3.0])["n"].mean == pytest.approx(0.6 * smoothed[-1] @ n + 3, rel=1e-12)
    across = post.query("E(n[1] * n[2])") - (smoothed[1] @ n) * (smoothed[2] @ n)
    assert post.joint("n[t-1]", "n[t]").cov[1, 0, 1] == pytest.approx(across, rel=1e-9)

    online = model.infer("n", filter="t")
    assert online.method == SUMMED and online["n"].mean == pytest.approx(filtered @ n, rel=1e-12)
    assert online.query("P(n[1] > 60)") == pytest.approx(filtered[1, 61:].sum(), rel=1e-9, abs=0)


def test_the_extinction_of_a_branching_process_with_no_other_evidence():
    model = ppl.model("plate t in 21; n[0] = 2; n[t] ~ Poisson(0.9 * n[t-1])")
    extinct = 0.0
    for _ in range(20):  # iterate the generating function
        extinct = np.exp(0.9 * (extinct - 1))
    assert model.query("P(n[20] == 0)") == pytest.approx(extinct**2, rel=1e-12)


def test_a_gamma_rate_is_integrated_out():
    post = summed("r ~ Gamma(2, 1); n[i] ~ Poisson(3 * r); x ~ Poisson(r); y[i] ~ Binomial(n[i], 0.5)", x=4, y=[2, 7])
    assert (post["r"].mean, post["r"].sd) == pytest.approx((15 / 5, np.sqrt(15) / 5), rel=1e-11)  # y is Poisson(1.5 r)
    assert post["n"].mean == pytest.approx([2 + 4.5, 7 + 4.5], rel=1e-11)
    assert post["r"].draws.mean() == pytest.approx(3, abs=5 * post["r"].sd / np.sqrt(4000))
    assert "`r` is unknown and is continuous" in refusal("r ~ Gamma(2, 1); n ~ Poisson(r); y ~ Normal(n, r)", y=2)


def test_cases_have_their_own_evidence_and_an_impossible_one_is_left_empty():
    table = pd.DataFrame({"y": [1, 5, None], "few": [None, 1, None]})
    model = ppl.model("n ~ Poisson(3); y ~ Binomial(n, 0.5); few = n < 3").cases(table)
    with pytest.warns(ppl.ModelWarning, match="impossible in 1 case"):
        post = model.infer("n")
        mode = model.map("n")
        draws = model.sample(3, seed=0)
    assert post["n"].mean == pytest.approx([2.5, np.nan, 3], nan_ok=True)
    assert post.log_evidence == pytest.approx([stats.poisson.logpmf(1, 1.5), -np.inf, 0], abs=1e-12)
    assert mode["n"][0] == 2 and np.isnan(mode["n"][1]) and np.isnan(draws["n"][:, 1]).all()


def test_labels_finite_joints_and_saving(tmp_path):
    text = """
        site: {"poor", "rich"} ~ Categorical([0.3, 0.7]); rate = {"poor": 2, "rich": 9}
        n ~ Poisson(rate[site]); y ~ Binomial(n, 0.5); z ~ Normal(n, 2)
    """
    post = summed(text, y=3)
    weights = np.array([0.3, 0.7]) * stats.poisson.pmf(3, [1, 4.5])
    weights /= weights.sum()
    assert post["site"].probs == pytest.approx(weights, rel=1e-12)
    assert post.joint("site", "n > 3").probs[:, 0] == pytest.approx(weights * np.exp([-1, -4.5]), rel=1e-12)
    assert post["z"].sd ** 2 == pytest.approx(post["n"].sd ** 2 + 4, rel=1e-12)

    post.save(tmp_path / "post.npz")
    for copy in (pickle.loads(pickle.dumps(post)), ppl.load_posterior(tmp_path / "post.npz")):
        assert copy.summary() == post.summary() and copy.diagnostics == post.diagnostics
        assert np.array_equal(copy["n"].draws, post["n"].draws)
