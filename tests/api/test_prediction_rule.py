"""The rule of `predict`: new inputs, posteriors kept by label, outcomes drawn afresh, and no guess from a length."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import ppl

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("error::ppl.ModelWarning")


def near(marginal, expected):
    return np.all(np.abs(marginal.mean - expected) <= 4.5 * marginal.mcse + 1e-7)


def draws_are_near(marginal, expected):
    """For an exact marginal, whose draws are independent."""
    draws = marginal.draws[0]
    return np.all(np.abs(draws.mean(axis=0) - expected) <= 4.5 * draws.std(axis=0) / np.sqrt(len(draws)) + 1e-9)


def by_nuts(model, *names):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.ModelWarning)
        return model.infer(*names, method="nuts", chains=2, draws=500, warmup=300, seed=0)


# Inputs


def test_a_scalar_input_may_be_new():
    post = ppl.model("p ~ Beta(1, 1); y ~ Binomial(n, p)").given(n=10, y=7).infer()
    found = post.predict("y", n=100)["y"]
    assert found.mean == approx(200 / 3) and found.sd == approx(stats.betabinom(100, 8, 4).std())
    assert post.predict("y", n=1)["y"].prob(1) == approx(2 / 3)
    assert post.predict(n=[10, 100], seed=0)["y"].mean == approx([20 / 3, 200 / 3], rel=0.02)


def test_an_unknown_that_the_data_did_not_inform_takes_the_new_input():
    text = "b ~ Normal(0, 100); y[i] ~ Normal(b * x[i] + dose, 0.1); ynew ~ Normal(b * xnew, 0.1)"
    post = ppl.model(text).given(x=[1, 2], y=[2, 4], xnew=1, dose=0).infer()
    assert post.predict("ynew", xnew=5)["ynew"].mean == approx(10, rel=1e-4)
    assert post.predict("y", dose=3)["y"].mean == approx([5, 7], rel=1e-4)
    assert post.predict("y", dose=3, x=[10])["y"].mean == approx([23], rel=1e-4)
    assert list(post.predict(xnew=5)) == ["ynew"]


def test_inputs_that_are_not_read_are_not_demanded():
    text = "b ~ Normal(0, 100); m[i] = b * x[i]; y[i] ~ Normal(m[i], noise[i])"
    post = ppl.model(text).given(x=[1, 2], noise=[0.1, 0.1], y=[2, 4]).infer()
    assert post.predict("m", x=[3, 4, 5])["m"].mean == approx([6, 8, 10], rel=1e-4)
    with pytest.raises(ppl.DataError, match="the new rows of the plate `i` need `noise`"):
        post.predict("y", x=[3, 4])
    assert post.predict("y", x=[3, 4], along=[])["y"].mean == approx([6, 8], rel=1e-4)
    with pytest.raises(ppl.Unsupported, match="does not rest on `y`"):
        post.predict("m", x=[3]).joint("m[0]", "y[0]")


def test_a_table_with_the_true_outcomes_does_not_give_them_away():
    train = pd.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6.1]})
    test = pd.DataFrame({"x": [5, 6], "y": [0, 0], "other": ["a", "b"]}, index=[7, 3])
    fit = ppl.model("param b; y[i] ~ Normal(b * x[i], 1)").given(train).fit()
    post = ppl.model("b ~ Flat(); y[i] ~ Normal(b * x[i], 1)").given(train).infer()
    means = fit.params["b"] * np.array([5, 6])
    for found in (post.predict("y", test), post.predict(test), fit.predict(test), fit.predict("y", test)):
        assert found["y"].mean == approx(means) and found["y"].coords == {"i": [7, 3]}
    assert fit.predict(test).log_evidence == approx(stats.norm(means).logpdf(0).sum())


def test_outcomes_that_were_evidence_do_not_pass_for_predictions():
    fit = (
        ppl.model("param b; z[i] ~ Bernoulli(0.5); y[i] ~ Normal(b * z[i] * x[i], 1)").given(x=[1, 2], y=[9, 18]).fit()
    )
    test = {"x": [1, 1], "y": [0, 9]}
    assert fit.predict(test)["z"].mean == approx([0, 1], abs=1e-6)
    assert fit.predict("y", test)["y"].mean == approx([4.5, 4.5])
    with pytest.raises(ppl.Unsupported, match="taken as evidence"):
        fit.predict(test)["y"]


def test_censored_test_rows_are_predicted_afresh():
    text = "rate ~ Gamma(2, 1); T[i] ~ Exponential(rate * x[i]); observe T[i] > c[i] where lost[i]"
    rows = {"x": [1, 1, 2], "T": [1, None, 0.5], "c": [3, 3, 3], "lost": [0, 1, 0]}
    post = by_nuts(ppl.model(text).given(rows))
    expected = (1 / post["rate"].draws).mean() / np.array([1, 1, 2])
    assert near(post.predict("T", rows, seed=0)["T"], expected)
    assert near(post.predict("T", x=[1, 1, 2], seed=0)["T"], expected)
    assert near(post.predict(seed=0)["T"], expected)


def test_an_intervention_holds_for_the_new_rows():
    text = "b ~ Normal(0, 100); a[i] ~ Bernoulli(0.5); y[i] ~ Normal(b * x[i] + 10 * a[i], 0.1)"
    model = ppl.model(text).given(x=[1, 2], y=[12, 14])
    assert model.do(a=1).infer().predict("y", x=[5, 6, 7])["y"].mean == approx([20, 22, 24], rel=1e-4)
    post = model.do(a=[1, 1]).infer()
    assert post.predict("y", x=[5], a=[0])["y"].mean == approx([10], rel=1e-4)
    with pytest.raises(ppl.DataError, match="need `a`"):
        post.predict("y", x=[5])


def test_a_declared_size_does_not_bind_the_new_rows():
    post = ppl.model("plate i in 1..2; b ~ Flat(); y[i] ~ Normal(b * x[i], 1)").given(x=[1, 2], y=[2, 4]).infer()
    found = post.predict(x=[3, 4, 5])["y"]
    assert found.mean == approx([6, 8, 10]) and found.coords == {"i": [1, 2, 3]}
    sized = ppl.model("plate i in n; m ~ Flat(); y[i] ~ Normal(m, 1)").given(y=[1, 3]).infer()
    assert sized.predict("y", n=3)["y"].mean == approx([2, 2, 2])


def test_an_unknown_is_no_input():
    post = ppl.model("b ~ Flat(); y[i] ~ Normal(b * x[i], 1)").given(x=[1, 2], y=[2, 4]).infer()
    with pytest.raises(ppl.DataError, match="`b` is no input"):
        post.predict("y", b=1)
    with pytest.raises(ppl.Unsupported, match="whatever the new `y` is"):
        post.predict("b", x=[1], y=[9])


# Labels

HOSPITALS = ppl.model("p[j] ~ Beta(1, 1); y[j] ~ Binomial(n[j], p[j])")


@pytest.mark.parametrize("infer", [ppl.Model.infer, by_nuts])
def test_members_are_matched_by_label(infer):
    post = infer(HOSPITALS.given(n={"A": 100, "B": 100}, y={"A": 90, "B": 10}))
    a, b = 1000 * post["p"].mean
    assert near(post.predict("y", n={"A": 1000, "B": 1000}, seed=0)["y"], [a, b])
    assert near(post.predict("y", n=[1000, 1000], seed=0)["y"], [a, b])
    found = post.predict("y", n={"B": 1000}, seed=0)["y"]
    assert near(found, [b]) and found.coords == {"j": ["B"]}
    found = post.predict("y", n={"C": 1000, "B": 1000, "A": 1000}, new_labels="j", seed=0)["y"]
    assert near(found, [500, b, a]) and found.coords == {"j": ["C", "B", "A"]}
    assert near(post.predict("y", n={"A": 1000}, along="j", seed=0)["y"], [500])
    assert near(post.predict("y", along="j", seed=0)["y"], [50, 50])
    for n in ({"C": 1000}, {"A": 1000, "C": 1000}):
        with pytest.raises(ppl.DataError, match='new_labels="j"'):
            post.predict("y", n=n)
    with pytest.raises(ppl.DataError, match='along="j"'):
        post.predict("y", n=[1000] * 3)


def test_as_many_rows_with_no_labels_have_two_readings():
    post = HOSPITALS.given(n=[100, 100], y=[90, 10]).infer()
    with pytest.raises(ppl.ModelError, match=r'along=\[\].*along="j"'):
        post.predict("y", n=[1000, 1000])
    assert post.predict("y", n=[1000, 1000], along=[])["y"].mean == approx([91000 / 102, 11000 / 102])
    assert post.predict("y", n={0: 1000})["y"].mean == approx([91000 / 102])
    assert post.predict("y", n=[1000, 1000], along="j")["y"].mean == approx([500, 500])
    assert post.predict("y", n=[1000] * 3)["y"].mean == approx([500] * 3)


@pytest.mark.parametrize("games", [2, 3, 4])
@pytest.mark.parametrize("players", [["Ann", "Bo", "Cy"], None])
def test_new_games_keep_the_players_skills(games, players):
    skills = np.array([3.0, -1, 2])
    y = pd.DataFrame(np.tile(skills[:, None], 3), index=players)
    model = ppl.model("skill[p] ~ Normal(0, 100); y[p, g] ~ Normal(skill[p] + x[p, g], 0.1)")
    post = model.given(x=0 * y, y=y).infer()
    x = pd.DataFrame(np.ones((3, games)), index=players)
    for found in (post.predict("y", x=x), post.predict("y", x=x.to_numpy()), post.predict("y", x=x, along="g")):
        assert found["y"].mean == approx(skills[:, None] + x.to_numpy(), abs=1e-4)
    assert post.predict("y", x=x, along="p")["y"].mean == approx(x.to_numpy())
    if players:
        assert post.predict("y", x=x.iloc[[2, 0]])["y"].mean[:, 0] == approx([3, 4], abs=1e-4)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (3, 2)])
def test_two_plates_with_unknowns_need_along_whatever_the_lengths(shape):
    text = "skill[p] ~ Normal(0, 1); ease[g] ~ Normal(0, 1); y[p, g] ~ Normal(skill[p] + ease[g] + x[p, g], 1)"
    post = ppl.model(text).given(x=np.zeros((2, 2)), y=[[1, 2], [3, 5]]).infer()
    with pytest.raises(ppl.ModelError, match='along="p"` or `along="g"'):
        post.predict("y", x=np.zeros(shape))
    assert post.predict("y", x=np.zeros((2, 3)), along="g")["y"].mean[:, 1] == approx(post["skill"].mean)
    assert post.predict("y", x=np.zeros((3, 2)), along="p")["y"].mean[1] == approx(post["ease"].mean)


COUNTIES = ppl.model("""
    data u[c] by county
    g ~ Normal(0, 5); b ~ Normal(0, 5); a[c] ~ Normal(g * u[c], 0.5)
    y[i] ~ Normal(a[county[i]] + b * floor[i], 1)
""")
HOUSES = pd.DataFrame({"county": list("BABCCC"), "floor": [0, 1, 1, 0, 0, 1], "y": [1, 2, 0.5, 3, 4, 2]})
URANIUM = pd.DataFrame({"county": list("ABC"), "u": [1, -1, 2]})


@pytest.mark.parametrize("infer", [ppl.Model.infer, by_nuts])
def test_a_known_county_is_the_same_beside_a_new_one(infer):
    post = infer(COUNTIES.given(URANIUM).given(HOUSES))
    alone = post["a"].mean[2]
    rows = pd.DataFrame({"county": ["C", "AA"], "floor": [0, 0]})
    uranium = pd.DataFrame({"county": ["AA"], "u": [4]})
    assert near(post.predict("y", rows[:1], u={"A": 1, "B": -1, "C": 2}, seed=0)["y"], alone)
    assert near(post.predict("y", rows[:1], URANIUM, seed=0)["y"], alone)
    for found in (
        post.predict("y", rows, uranium, new_labels="c", seed=0),
        post.predict("y", rows, u={"AA": 4, "B": -1}, new_labels="c", seed=0),
        post.predict("y", rows.assign(u=[2, 4]), new_labels="c", seed=0),
    ):
        assert near(found["y"], [alone, 4 * post["g"].mean])
        assert found["a"].coords == {"c": ["A", "B", "C", "AA"]}
    if not post.exact:
        np.testing.assert_array_equal(found["a"].draws[..., :3], post["a"].draws)
    with pytest.raises(ppl.DataError, match='new_labels="c"'):
        post.predict("y", rows, uranium)
    with pytest.raises(ppl.Error, match=r'u\["AA"\]'):
        post.predict("y", rows, new_labels="c")


def test_an_input_that_can_change_nothing_is_warned_of():
    post = COUNTIES.given(URANIUM).given(HOUSES).infer()
    with pytest.warns(ppl.ModelWarning, match="the new `u` changes nothing"):
        found = post.predict("y", county=["C"], floor=[0], u={"C": 9})
    assert found["y"].mean == approx(post["a"].mean[2:])


def test_a_new_group_level_input_is_used():
    model = ppl.model("g ~ Flat(); y[i] ~ Normal(g * u[group[i]], 1)")
    post = model.given(u={"a": 1, "b": 2}, group=["a", "b"], y=[2, 4]).infer()
    assert post.predict("y", u={"b": 5})["y"].mean == approx([2, 10])
    assert post.predict("y", group=["c", "a"], u={"c": 7})["y"].mean == approx([14, 2])


def test_a_fit_has_the_same_rule():
    text = "param m; a[c] ~ Normal(m, 10); y[i] ~ Normal(a[group[i]], 0.1)"
    fit = ppl.model(text).given(group=list("aabbcc"), y=[20, 20, 10, 10, 0, 0]).fit()
    found = fit.predict("y", group=["c", "z", "a"], new_labels="c")["y"]
    assert found.mean == approx([0, 10, 20], abs=1e-3) and found.sd[1] == approx(np.hypot(10, 0.1))
    fixed = ppl.model("param a[c]; y[i] ~ Normal(a[group[i]], 1)").given(group=["a", "b"], y=[1, 2]).fit()
    with pytest.raises(ppl.DataError, match="no population"):
        fixed.predict("y", group=["z"], new_labels="c")


def test_a_random_walk_gains_later_steps():
    text = "r[first] ~ Normal(0, 1); r[t] ~ Normal(r[t-1] + 1, 0.5); y[i] ~ Normal(r[year[i]], 1)"
    post = ppl.model(text).given(year=[2020, 2021, 2021], y=[0, 2, 1]).infer()
    found = post.predict("y", year=[2023], new_labels="t", seed=0)["y"]
    assert found.mean == approx(post["r"].mean[-1:] + 2) and draws_are_near(found, found.mean)
    assert found.sd == approx(np.sqrt(post["r"].sd[-1:] ** 2 + 2 * 0.25 + 1))


def test_new_members_that_would_change_the_old_are_refused():
    text = "e[c] ~ Normal(0, 1); y[i] ~ Normal(e[group[i]] - mean(e), 1)"
    with pytest.raises(ppl.Unsupported, match="ties all of the plate `c`"):
        ppl.model(text).given(group=["a", "b"], y=[1, 2]).infer().predict(group=["z"], new_labels="c")


def test_new_inputs_along_time_are_not_taken_for_a_new_start():
    for text in ("y[first] ~ Normal(0, 1); y[t] ~ Normal(y[t-1] + b * u[t], 1)", "y[t] ~ Normal(t + b * u[t], 1)"):
        post = ppl.model(f"b ~ Normal(0, 1); {text}").given(u=[0, 1, 2], y=[0, 1, 3]).infer()
        with pytest.raises(ppl.ModelError, match='steps=2.*along="t"'):
            post.predict("y", u=[0, 0])
        assert post.predict("y", u=[0, 0], along="t")["y"].mean[0] == approx(0)


def test_new_cases_keep_what_the_old_ones_share():
    text = "p ~ Beta(1, 1); sick ~ Bernoulli(p); test ~ Bernoulli(if sick then 0.9 else 0.2)"
    post = ppl.model(text).cases({"sick": [1, 1, 1, 0], "test": [1, 1, 0, 0]}, shared=["p"]).infer()
    p = 4 / 6
    expected = [0.9 * p / (0.9 * p + 0.2 * (1 - p)), 0.1 * p / (0.1 * p + 0.8 * (1 - p))]
    assert post.predict("sick", {"test": [1, 0]})["sick"].prob(1) == approx(expected)
    assert post.predict("sick", test=1)["sick"].prob(1) == approx(expected[0])
    assert post.predict()["test"].prob(1) == approx([0.9, 0.9, 0.9, 0.2])


# Replicates


def test_replicates_keep_the_covariates():
    text = "b ~ Normal(0, 10); x[i] ~ Normal(0, 1); y[i] ~ Normal(b * x[i], 0.1)"
    post = by_nuts(ppl.model(text).given(x=[1, -2, None, 3], y=[2, -4, 1, 6]))
    found = post.predict(seed=0)
    assert list(found) == ["y"]
    assert near(found["y"], (post["b"].draws[..., None] * post["x"].draws).mean(axis=(0, 1)))
    assert near(post.predict("x", "y", seed=0)["y"], 0)


def test_a_covariate_that_a_new_input_causes_is_drawn_afresh():
    text = "a ~ Flat(); m[i] ~ Normal(a * dose, 0.1); y[i] ~ Normal(3 * m[i], 0.1)"
    post = ppl.model(text).given(dose=1, m=[2, 2], y=[6, 6]).infer()
    assert post.predict("y", dose=5)["y"].mean == approx([30, 30])


@pytest.mark.parametrize(
    ("text", "y"),
    [
        ("z[i] ~ Bernoulli(psi); y[i] ~ Poisson(5 * z[i])", [0, 0, 4, 6, 5]),
        ("z[i] ~ Bernoulli(psi); y[i, j] ~ Poisson(5 * z[i])", [[0, 0], [4, 6], [5, 3]]),
        ("def Z(q) { z ~ Bernoulli(q); n ~ Poisson(5 * z); return n }; y[i] ~ Z(psi)", [0, 0, 4, 6, 5]),
    ],
)
def test_replicates_draw_each_rows_own_finite_unknowns_afresh(text, y):
    post = by_nuts(ppl.model(f"psi ~ Beta(1, 1); {text}").given(y=y))
    assert near(post.predict(seed=0)["y"], 5 * post["psi"].mean)


def test_replicates_keep_a_groups_finite_unknown():
    text = "z[c] ~ Bernoulli(0.5); y[i] ~ Normal(10 * z[group[i]], 1)"
    post = ppl.model(text).given(group=list("aab"), y=[10, 10, 0]).infer()
    assert post.predict()["y"].mean == approx([10, 10, 0], abs=1e-6)


def test_an_observation_that_is_not_asked_for_stays():
    post = ppl.model("rain ~ Bernoulli(0.2); wet ~ Bernoulli(0.1 + 0.8 * rain)").given(rain=1).infer()
    assert post.predict("wet")["wet"].prob(1) == approx(0.9)


# Gaussian processes


@pytest.mark.parametrize("is_latent", [True, False])
def test_a_gaussian_process_with_unknown_scales_conditions_each_draw(is_latent):
    x = np.linspace(0, 4, 6)
    new = np.array([0.3, 1.6, 1.6, 2.5, 3.1, 6.0])
    kernel = "plate j in i; l ~ LogNormal(0, 0.3); K[i, j] = exp(-((x[i] - x[j]) / l)^2 / 2) + 0.01 * (i == j)"
    lines = "f ~ MvNormal(0, K); y[i] ~ Normal(f[i], 0.1)" if is_latent else "f ~ MvNormal(0, K)"
    post = by_nuts(ppl.model(f"{kernel}; {lines}").given({"x": x, "y" if is_latent else "f": np.sin(x)}))
    found = post.predict("f", x=new, seed=0)
    np.testing.assert_array_equal(found["l"].draws, post["l"].draws)

    both = np.append(x, new)
    old = post["f"].draws.reshape(-1, 6) if is_latent else np.tile(np.sin(x), (1000, 1))
    scores = []
    for scale, before, after in zip(post["l"].draws.ravel(), old, found["f"].draws.reshape(-1, 6), strict=True):
        cov = np.exp(-(((both[:, None] - both) / scale) ** 2) / 2) + 0.01 * np.eye(12)
        scores.append(linalg.solve_triangular(np.linalg.cholesky(cov), np.append(before, after), lower=True)[6:])
    assert stats.kstest(np.ravel(scores), "norm").pvalue > 1e-3


def test_new_evidence_on_a_rows_own_continuous_unknown():
    model = ppl.model("m ~ Flat(); u[i] ~ Normal(m, 1); x[i] ~ Normal(u[i], 1); y[i] ~ Normal(u[i], 1)")
    found = model.given(x=[0, 1, 2], y=[1, 2, -1]).infer().predict("y", x=[5])["y"]
    appended = model.given(x=[0, 1, 2, 5], y=[1, 2, -1, None]).infer()["y"]
    assert (found.mean, found.sd) == (approx(appended.mean[3:]), approx(appended.sd[3:]))


# Long tables, time and thresholds


def test_a_long_table_of_new_rows_needs_no_outcome():
    rows = pd.DataFrame({"id": list("aaabb"), "day": [1, 2, 3, 1, 2], "x": 0, "y": [5, 5, 5, -2, -2]})
    model = ppl.model("data y[s, t] by id, day; a[s] ~ Normal(0, 100); y[s, t] ~ Normal(a[s] + x[s, t], 0.1)")
    new = pd.DataFrame({"id": list("bbz"), "day": [7, 8, 7], "x": [1, 2, 3]})
    found = model.given(rows).infer().predict("y", new, new_labels="s").to_frame()
    assert found[["s", "t"]].to_numpy().tolist() == [["b", 7], ["b", 8], ["z", 7]]
    assert found["mean"].to_numpy() == approx([-1, 0, 3], abs=1e-4)


def test_a_forecast_takes_a_new_scalar_for_its_new_steps_only():
    text = "b ~ Normal(0, 10); y[t] ~ Normal(0.5 * y[t-1] + b * dose, 0.1) where t > first"
    post = ppl.model(text).given(y=[0, 1, 1.5, 1.75], dose=1).infer()
    assert near(post.predict("y", steps=1, dose=3, seed=0)["y"], 0.875 + 3 * post["b"].mean)


def test_the_noise_behind_a_threshold_is_never_kept():
    text = "b ~ Normal(0, 3); z[i] ~ Normal(b * x[i], 1); y[i] = z[i] > 0"
    post = by_nuts(ppl.model(text).given(x=[1, -1, 2], y=[1, 0, 1]))
    expected = stats.norm.cdf(post["b"].draws[..., None] * [1, -1, 0.2]).mean(axis=(0, 1))
    assert near(post.predict("y", x=[1, -1, 0.2], seed=0)["y"], expected)


def test_inputs_that_only_a_rows_own_unknown_reads_make_new_rows():
    model = ppl.model("b ~ Flat(); e[i] ~ Normal(b * x[i], 1); y[i] ~ Normal(e[i], 1)")
    post = model.given(x=[1, 2], y=[3, 1]).infer()
    assert post.predict("y", x=[5, 6])["y"].mean == approx([5, 6])
    with pytest.raises(ppl.ModelError, match="or for new ones"):
        post.predict("y", x=[1, 2])


# Tables as people have them


def test_a_table_with_one_row_for_each_group_is_still_of_new_rows():
    text = "data u[c] by county; g ~ Flat(); y[i] ~ Normal(g * u[county[i]], 1)"
    post = ppl.model(text).given(pd.DataFrame({"county": list("aabb"), "u": [1, 1, 2, 2], "y": [1, 1, 2, 2]})).infer()
    assert post.predict("y", pd.DataFrame({"county": ["z", "a"], "u": [10, 1]}))["y"].mean == approx([10, 1])
    assert post.predict(county=["z"], u=[10])["y"].mean == approx([10])
    assert post.predict("y", u={"a": 10})["y"].mean == approx([10, 10, 2, 2])


def test_the_row_numbers_of_a_sorted_table_are_not_those_of_the_old_rows():
    train = pd.DataFrame({"x": [1, 2, 3], "y": [9, -5, 6]}).iloc[[2, 0, 1]]
    post = ppl.model("b ~ Flat(); e[i] ~ Normal(0, 3); y[i] ~ Normal(b * x[i] + e[i], 1)").given(train).infer()
    test = pd.DataFrame({"x": [2, 1]}).sort_values("x")
    with pytest.raises(ppl.ModelError, match='give the index a name.*along="i"'):
        post.predict("y", test)
    assert post.predict("y", test, along="i")["y"].mean == approx(post["b"].mean * np.array([1, 2]))
    same = post["b"].mean * np.array([1, 2]) + post["e"].mean[[2, 1]]
    assert post.predict("y", test.rename_axis("row"))["y"].mean == approx(same)


def test_a_function_of_the_test_outcomes_alone_is_drawn_afresh_and_a_residual_is_not():
    text = """
        b ~ Flat(); v[i] ~ Normal(b * x[i], 1); observe v[i] = y[i] / 10
        back[i] = 10 * v[i]; off[i] = v[i] - b * x[i]
    """
    post = ppl.model(text).given(x=[1, 2], y=[10, 20]).infer()
    test = {"x": [5], "y": [70]}
    assert post.predict("back", test)["back"].mean == approx([50])
    assert post.predict("off", test)["off"].mean == approx([2])
    plain = ppl.model("b ~ Flat(); y[i] ~ Normal(b * x[i], 1)").given(x=[1, 2], y=[1, 2]).infer()
    assert plain.predict("2 * y", test)["2 * y"].mean == approx([10])
    assert plain.predict("y - b * x", test)["y - b * x"].mean == approx([65])


@pytest.mark.parametrize("start", ["", "y[0] = 1;"])
def test_replicates_of_an_autoregression_use_the_draws_in_hand(start):
    text = f"{start} r ~ Normal(0, 1); s ~ Gamma(2, 2); y[t] ~ Normal(r * y[t-1], s) where t > first"
    post = by_nuts(ppl.model(text).given(y=[1, 2, 1.5, 1, 0.5]))
    found = post.predict("y", seed=0)
    np.testing.assert_array_equal(found["r"].draws, post["r"].draws)
    assert near(found["y"], (post["r"].draws[..., None] ** np.arange(5)).mean(axis=(0, 1)))


def test_each_new_sequence_has_its_own_mean():
    model = ppl.model("b ~ Flat(); y[s, t] ~ Normal(b * (u[s, t] - mean(u[s])), 1)")
    post = model.given(u=[[0, 2], [5, 9]], y=[[-2, 2], [-4, 4]]).infer()
    assert post.predict("y", u=[[10, 20, 30]])["y"].mean[0] == approx([-20, 0, 20])


def test_a_new_scalar_leaves_the_summaries_of_the_old_rows_as_they_were():
    model = ppl.model("b ~ Flat(); z[i] = x[i] + shift; y[i] ~ Normal(b * (z[i] - mean(z)), 1)")
    post = model.given(x=[1, 2, 3], y=[-1, 0, 1], shift=0).infer()
    assert post.predict("y", shift=10)["y"].mean == approx([9, 10, 11])


@pytest.mark.parametrize("count", ["size(x)", "m; m = size(x)", "n; plate i in n"])
def test_a_count_of_rows_could_be_of_the_old_or_the_new(count):
    text = f"b ~ Flat(); y[i] ~ Normal(c[i], 1); c[i] = b * x[i] / {count}"
    post = ppl.model(text).given(x=[1, 2, 3, 4], y=[1, 2, 3, 4]).infer()
    with pytest.raises(ppl.ModelError, match="could count the old rows or the new"):
        post.predict("y", x=[3, 5])
    assert post.predict("y", x=[3, 5], along="i")["y"].mean == approx([6, 10])


@pytest.mark.parametrize("prior", ["Normal(m, 5)", "Bernoulli(0.3)"])
def test_a_new_members_own_outcomes_are_evidence_on_it(prior):
    text = f"m ~ Normal(0, 1); a[c] ~ {prior}; w[c] ~ Normal(m, 1); y[i] ~ Normal(4 * a[g[i]] + w[g[i]], 1)"
    old = {"g": list("aabb"), "w": {"a": 1, "b": 2}, "y": [1, 2, 6, 5]}
    post = ppl.model(text).given(old).infer()
    found = post.predict("y", g=["n", "n"], w={"n": 0}, y=[4, None], new_labels="c")["y"]
    both = {"g": list("aabbnn"), "w": {"a": 1, "b": 2, "n": 0}, "y": [1, 2, 6, 5, 4, None]}
    appended = ppl.model(text).given(both).infer()["y"]
    assert (found.mean, found.sd) == (approx(appended.mean[4:], abs=0.01), approx(appended.sd[4:], abs=0.01))


def test_a_covariate_that_is_given_needs_no_causes():
    text = "a ~ Flat(); b ~ Flat(); m[i] ~ Normal(a * x[i], 1); y[i] ~ Normal(b * m[i], 1)"
    post = ppl.model(text).given(x=[1, 2], m=[1, 2], y=[3, 6]).infer()
    assert post.predict("y", m=[5, 6, 7])["y"].mean == approx([15, 18, 21])
