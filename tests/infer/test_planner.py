"""The planner: what it asks, in what order, and that `explain` shows the plan that `infer` runs."""

import json
import re
import sys
import types

import numpy as np
import pytest
from conftest import ROOT
from scipy import integrate, stats

import ppl
from ppl.cli import main
from ppl.infer import planner

COUNT = "rate ~ Weibull(1, 2); n ~ Poisson(rate); y ~ Normal(n, 1); observe y = 1"
LAWN = "rain ~ Bernoulli(0.2); wet ~ Bernoulli(if rain then 0.9 else 0.1); observe wet = 1\n"
P_RAIN = 0.18 / 0.26
SCALE = "s ~ LogNormal(0, 1); v ~ StudentT(4, s, 1); observe v = 1.5\n"
GRID = """
    plate r in 42, c in 42
    var spin[r, c]: {-1, 1}
    factor 0.1 * spin[r, c] * spin[r+1, c]
    factor 0.1 * spin[r, c] * spin[r, c+1]
"""


def scale_moment(power):
    def moment(k):
        return integrate.quad(lambda s: s**k * stats.lognorm.pdf(s, 1) * stats.t.pdf(1.5, 4, s), 0, np.inf)[0]

    return moment(power) / moment(0)


def test_a_plan_lists_the_methods_that_declined():
    plan = ppl.model(COUNT).explain()
    assert (plan.method, plan.exact) == ("likelihood weighting", False)
    assert list(plan.declined) == ["junction tree", "closed forms", "ancestral sampling", "NUTS"]
    assert "`rate`" in plan.declined["junction tree"] and "`n`" in plan.declined["NUTS"]
    assert f"  NUTS: {plan.declined['NUTS']}" in str(plan) and "declined" in plan._repr_html_()
    assert ppl.model(LAWN).explain().declined == {}


def test_the_command_explains_with_the_options_of_a_run(tmp_path, capsys):
    (path := tmp_path / "count.ppl").write_text(COUNT)
    assert main(["explain", str(path), "--json", "--draws", "100"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["declined"] == ppl.model(COUNT).explain().declined
    assert record["bytes"] == ppl.model(COUNT).explain().bytes / 40


@pytest.mark.parametrize(
    ("observed", "method"), [([1, None], "truncated summation"), ([1, 2], "junction tree")], ids=["read", "complete"]
)
def test_a_missing_count_that_is_read_is_found_while_planning(observed, method):
    model = ppl.model("n[i] ~ Poisson(2); w[i] ~ Normal(n[i], 1)").given(n=observed, w=[1, 1])
    post = model.infer("n", seed=0)
    assert model.explain("n").method == post.method == method
    if None in observed:
        weights = stats.poisson.pmf(np.arange(30), 2) * stats.norm.pdf(1, np.arange(30))
        assert post["n"].mean[1] == pytest.approx(weights @ np.arange(30) / weights.sum())


def test_a_missing_number_that_only_the_question_reads_is_found_while_planning():
    model = ppl.model("x[i] ~ Normal(0, 0.5); n[i] ~ Poisson(log_rate=x[i])").given(x=[1, None])
    post = model.infer(seed=0)
    assert model.explain().method == post.method == "ancestral sampling"
    assert (np.abs(post["n"].mean - np.exp([1, 0.125])) < 4 * post["n"].mcse).all()


def test_a_missing_count_that_nothing_reads_stays_exact():
    model = ppl.model("n[t] ~ Poisson(2); w[t] ~ Normal(n[t-1], 1) where t > 0").given(n=[1, None], w=[None, 1])
    assert model.explain().method == model.infer().method == "junction tree"
    assert model.log_evidence() == pytest.approx(stats.poisson.logpmf(1, 2) + stats.norm.logpdf(0))


def test_a_plan_past_the_budget_is_explained_and_refuses_to_run():
    model = ppl.model(GRID)
    assert "past the budget" in model.explain(method="exact").reason
    with pytest.raises(ppl.TooLarge):
        model.infer(method="exact")


def test_every_key_names_one_method_whose_options_the_command_takes(capsys):
    keys = [listed.key for listed in planner.METHODS if listed.key not in (None, "exact")]
    assert len(keys) == len(set(keys))
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    flags = capsys.readouterr().out
    assert all(f"--{option.name.replace('_', '-')}" in flags for key in keys for option in planner.named(key).options)


def test_the_method_that_the_manual_adds_takes_one_line(monkeypatch):
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    (code,) = [code for code in re.findall(r"^```python\n(.*?)^```", page, re.S | re.M) if "class " in code]
    exec(code, vars(module := types.ModuleType("resampling")))
    monkeypatch.setitem(sys.modules, "ppl.infer.resampling", module)
    monkeypatch.setattr(planner, "METHODS", (*planner.METHODS, planner.Listed("sir", "resampling:Resampling")))
    monkeypatch.setattr("ppl.api.arguments.METHOD_KEYS", ("sir",))
    post = ppl.model(LAWN).infer(method="sir", pool=20_000, seed=0)
    assert post.method == "resampling" and abs(post["rain"].mean - P_RAIN) < 4 * post["rain"].mcse < 0.04


# Lines that define no cell


def test_a_line_for_later_steps_does_not_count_in_a_series_of_one():
    model = ppl.model("""
        x[t] ~ Normal(0, 1)
        y[first] ~ Bernoulli(0.3)
        y[t] ~ Bernoulli(logit=x[t-1])
    """).given(y=[1])
    post = model.infer()
    assert post.exact and post.log_evidence == pytest.approx(np.log(0.3)) and post["x"].sd == pytest.approx([1])


def test_a_variable_with_no_cell_reads_nothing():
    model = ppl.model("x[i] ~ Normal(0, 2); n[i] ~ Poisson(log_rate=x[i]) where old[i]").given(old=[False, False])
    post = model.infer()
    assert post.exact and post["x"].sd == pytest.approx([2, 2]) and np.isnan(post["n"].mean).all()


# Independent parts


def test_a_hard_part_that_is_not_asked_about_is_left_out():
    model = ppl.model(LAWN + SCALE)
    for method in ("auto", "exact"):
        post = model.infer("rain", method=method)
        assert post.exact and post["rain"].prob(1) == pytest.approx(P_RAIN) and post.log_evidence is None
    assert model.explain("rain").method == "junction tree" and "`s`" in model.explain("rain").reason
    assert post.joint("rain", "wet").probs[1, 1] == pytest.approx(P_RAIN)
    assert model.query("P(rain = 1)") == pytest.approx(P_RAIN)
    assert model.map("rain") == {"rain": 1} and model.map("rain").exact
    draws = model.sample(2000, seed=0, names=["rain"], method="exact")["rain"]
    assert abs(draws.mean() - P_RAIN) < 4 * np.sqrt(P_RAIN * (1 - P_RAIN) / 2000)
    with pytest.raises(ppl.Unsupported):
        model.log_evidence()


def test_each_part_takes_its_own_method_and_the_draws_are_of_all():
    model = ppl.model(LAWN + SCALE + "both = s * rain")
    assert model.explain().method == "NUTS"  # `both` joins them
    post = model.infer("rain", "s", seed=0)
    assert post.method == model.explain("rain", "s").method == "junction tree and NUTS" and not post.exact
    assert post["rain"].prob(1) == pytest.approx(P_RAIN) and post["rain"].mcse == 0
    assert abs(post["s"].mean - scale_moment(1)) < 4 * post["s"].mcse
    assert post["rain"].draws.shape == post["s"].draws.shape == (4, 1000)

    joint = post.joint("both", "s")
    assert joint.mean[0] == pytest.approx((post["rain"].draws * post["s"].draws).mean())
    assert abs(joint.mean[0] - P_RAIN * scale_moment(1)) < 5 * np.sqrt(joint.cov[0, 0] / post["s"].ess_bulk)


def test_an_observed_variable_joins_nothing_and_its_evidence_counts_once():
    model = ppl.model("""
        p ~ Beta(1, 1)
        x[i] ~ Bernoulli(p)
        rate ~ Weibull(1, 2); n ~ Poisson(rate)
        y[i] ~ Normal(n * x[i], 1)
    """).given(x=[1, 0, 1], y=[1.0, 0.0, 2.0])
    post = model.infer(seed=0)
    assert post.method == "conjugate update and likelihood weighting"
    assert post["p"].mean == pytest.approx(3 / 5) and list(post["x"].mean) == [1, 0, 1]
    n = np.arange(40)
    of_y = stats.geom.pmf(n + 1, 1 / 3) @ (stats.norm.pdf(1, n) * stats.norm.pdf(0) * stats.norm.pdf(2, n))
    assert abs(post.log_evidence - np.log(of_y / 12)) < 4 * post.diagnostics["log_evidence_se"]
    assert model.infer("n", seed=0).log_evidence == post.log_evidence


def test_a_wide_part_and_a_continuous_part_take_different_estimates():
    model = ppl.model(GRID + SCALE)
    assert model.explain().method == "NUTS and Gibbs sampling"
    assert model.explain("s").method == "NUTS"


def test_impossible_evidence_in_a_part_that_is_not_asked_about_is_an_error():
    model = ppl.model(LAWN + SCALE + "a ~ Bernoulli(0.5); b ~ Bernoulli(0 * a); observe b = 1")
    for ask in (lambda: model.infer("s", seed=0), lambda: model.infer("rain"), lambda: model.query("P(rain = 1)")):
        with pytest.raises(ppl.ImpossibleEvidence):
            ask()


@pytest.mark.parametrize(
    "impossible",
    [
        "k ~ LogNormal(0, 1); age ~ Weibull(k, 1); observe age = -1",
        "k ~ Beta(2, 2); age ~ Uniform(0, k); observe age = 2",
    ],
)
def test_impossible_evidence_is_an_error_in_an_unasked_part_with_no_exact_answer(impossible):
    model = ppl.model(LAWN + impossible)
    for ask in (model.infer, model.map, lambda name: model.query(f"P({name} = 1)")):
        with pytest.raises(ppl.Error, match="`age`"):
            ask("rain")


def test_evidence_that_no_prior_draw_fits_may_be_possible_all_the_same():
    post = ppl.model(LAWN + "k ~ LogNormal(0, 0.1); age ~ Uniform(0, k); observe age = 2").infer("rain")
    assert post.exact and post["rain"].prob(1) == pytest.approx(P_RAIN)


def test_a_joint_within_exact_parts_is_exact_beside_a_sampled_one():
    rare = "a ~ Bernoulli(0.0001); b ~ Bernoulli(if a then 0.99 else 0.01); g ~ Normal(0, 1); h ~ Normal(g, 1)\n"
    post = ppl.model(rare + "w ~ Normal(h, 1); observe w = 0\n" + SCALE).infer(seed=0)
    assert not post.exact
    assert post.joint("a", "b").prob(1, 1) == pytest.approx(9.9e-5, rel=1e-12)
    assert post.joint("g", "h").cov == pytest.approx(np.linalg.inv([[2, -1], [-1, 2]]), rel=1e-12)
    assert abs(post.joint("g", "s").mean[1] - scale_moment(1)) < 5 * post["s"].mcse


def test_a_mode_is_sought_in_its_own_part():
    mode = ppl.model("p ~ Beta(3, 2)\n" + SCALE).map("p")
    assert mode["p"] == pytest.approx(2 / 3, abs=1e-5) and mode.log_prob is None


def test_a_plan_says_which_part_a_method_declined():
    declined = ppl.model(SCALE + "n ~ Poisson(3); y ~ Beta(n + 1, n + 1); observe y = 0.4").explain().declined
    assert declined["NUTS"].startswith("in the part with `n`") and "`s`" not in declined["NUTS"]


def test_what_is_asked_about_is_never_said_to_be_pruned():
    reason = ppl.model("g ~ Normal(1, 2); other ~ Normal(0, 1)").explain("g").reason
    assert "the distribution of `g`" in reason and reason.endswith("; `other` cannot affect the answer, and is pruned")


def test_many_parts_are_planned_in_a_few_groups():
    coins = "\n".join(f"a{n} ~ Bernoulli(0.2); b{n} ~ Bernoulli(0.1 + 0.8 * a{n}); observe b{n} = 1" for n in range(50))
    post = ppl.model(f"{coins}\n{COUNT}").infer(seed=0)
    assert [post[f"a{n}"].prob(1) for n in range(50)] == pytest.approx([P_RAIN] * 50)
