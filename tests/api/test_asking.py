"""Further questions, which are put to the posterior in hand."""

import pickle

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.infer import planner

approx = pytest.approx
nan = np.nan

X = np.array([1.0, 2.0, 3.0])
LINE = ppl.model("""
def square(u) {
  w = u * u
  return w
}
a ~ Normal(0, 1)
slope ~ Normal(0, 1)
y[i] ~ Normal(a + slope * x[i], 1)
new ~ Normal(a, 1)
newer ~ Normal(new, 1)
""").given(x=X, y=[1, nan, 2])
#: The posterior of `a` and `slope`, by the normal equations.
DESIGN = np.array([[1.0, 1.0], [1.0, 3.0]])
COV = np.linalg.inv(np.eye(2) + DESIGN.T @ DESIGN)
MEAN = COV @ DESIGN.T @ [1, 2]
SD = np.sqrt(np.diag(COV))

WALK = ppl.model("""
x[0] ~ Normal(0, 1)
x[t] ~ Normal(x[t-1], 1)
v[t] ~ Normal(x[t], 1)
y[t] ~ Normal(v[t], 1)
""")
STEPS = [1, 2, nan, 6]


def estimated():
    return pytest.warns(ppl.ModelWarning, match="is estimated from")


@pytest.fixture(scope="module")
def sampled():
    return LINE.infer("slope", method="nuts", seed=0)


@pytest.fixture
def no_planning(monkeypatch):
    monkeypatch.setattr(planner, "plan", lambda *_: pytest.fail("the planner was asked again"))


# Sampled posteriors


def test_expressions_are_computed_draw_for_draw(sampled, no_planning):
    a = sampled["a"].draws
    slope = sampled["slope"].draws
    assert a.mean() == approx(MEAN[0], abs=5 * sampled["a"].mcse)
    assert np.array_equal(sampled["exp(slope)"].draws, np.exp(slope))
    assert sampled["exp(slope)"].ess_bulk == approx(sampled["slope"].ess_bulk)
    assert np.allclose(sampled["a + slope * x"].draws, a[..., None] + slope[..., None] * X)
    assert sampled["a + slope * x"].coords == {"i": [0, 1, 2]}
    assert np.array_equal(sampled["slope > 0"].draws, slope > 0)
    assert np.array_equal(sampled["square(a)"].draws, a * a)
    assert np.array_equal(sampled["y[1]"].draws, sampled["y"].draws[..., 1])
    assert sampled.joint("exp(slope)", "a").cov == approx(np.cov(np.exp(slope).ravel(), a.ravel()))


def test_a_condition_selects_draws(sampled, no_planning):
    a = sampled["a"].draws
    slope = sampled["slope"].draws
    assert sampled.query("P(slope > 0)") == approx(np.mean(slope > 0))
    assert sampled.query("E(a * slope | a > 0)") == approx((a * slope)[a > 0].mean())
    assert sampled.query("E(sqrt(a) | a > 0)") == approx(np.sqrt(a[a > 0]).mean())
    assert sampled.query("E(a | y > 0.5)") == approx(a[sampled["y[1]"].draws > 0.5].mean())
    with estimated():
        sampled.query(f"E(slope | a > {np.quantile(a, 0.95)})")
    with pytest.raises(ppl.ModelError, match=r"holds in only \d of this posterior's 4,000 draws"):
        sampled.query(f"E(slope | a > {np.quantile(a, 0.999)})")
    with pytest.raises(ppl.ModelError, match="holds in none"):
        sampled.query("E(slope | a = 1)")


def test_earlier_questions_make_no_difference():
    first, second = (LINE.infer("slope", method="importance", seed=0) for _ in range(2))
    first["new"]
    assert np.array_equal(first["newer"].draws, second["newer"].draws)


def test_independent_draws_go_on_to_names_that_were_not_asked_for():
    post = ppl.model("a ~ Normal(0, 1); b ~ Normal(exp(a), 1); e = b * b; c ~ Normal(b, 0.1)").infer("e", seed=0)
    for kept in (post, pickle.loads(pickle.dumps(post))):
        assert np.array_equal(kept["b"].draws ** 2, post["e"].draws)
        assert kept["c - b"].sd == approx(0.1, rel=5 / np.sqrt(8000))


def test_a_field_that_was_not_sampled_is_not_drawn_as_if_it_had_no_potentials():
    model = ppl.model("var s: 2; factor 5 * s; h ~ Bernoulli(0.5); o ~ Normal(h, 1)").given(o=1)
    with pytest.raises(ppl.Unsupported, match="no draws of `s`"):
        model.infer("h", method="importance", seed=0)["s"]
    assert model.infer("h")["s"].prob(1) == approx(1 / (1 + np.exp(-5)))


def test_parts_that_were_solved_apart():
    model = ppl.model("p[j] ~ Beta(1, 1); k[j] ~ Binomial(10, p[j]); h ~ StudentT(4, 0, 1); o ~ StudentT(4, h, 1)")
    model = model.given(k={"A": 9, "B": 2}, o=1)
    post = model.infer(seed=0, draws=2000)
    assert post.query('P(p["A"] > 0.8)') == approx(stats.beta(10, 2).sf(0.8))
    assert str(post['p["B"]'].distribution) == "Beta(3, 9)"
    assert np.array_equal(post['h + p["B"]'].draws, post["h"].draws + post["p"].draws[..., 1])
    with pytest.raises(ppl.Unsupported, match="`h` needs a sampler"):
        model.infer("p")["h"]


# Exact posteriors


def test_what_has_a_closed_form_is_exact():
    post = LINE.infer("slope")
    chance = stats.norm(MEAN[1], SD[1]).sf(0)
    assert post.query("P(slope > 0)") == approx(chance) == post["slope > 0"].prob(1)
    assert (post["a"].mean, post["a"].sd) == approx((MEAN[0], SD[0]))

    rows = np.stack([np.ones(3), X], axis=1)
    line = stats.norm(rows @ MEAN, np.sqrt(np.diag(rows @ COV @ rows.T)))
    assert post["a + slope * x"].sd == approx(line.std())
    assert post["a + slope * x > 1"].prob(1) == approx(line.sf(1))
    assert post["y[1]"].sd == approx(np.hypot(line.std()[1], 1))
    assert post.joint("a + slope", "a").cov[0] == approx([COV.sum(), COV[0].sum()])


def test_the_rest_comes_from_one_set_of_draws():
    post = LINE.infer("slope")
    with estimated():
        marginal = post["exp(slope)"]
        assert marginal.mean == approx(np.exp(MEAN[1] + COV[1, 1] / 2), abs=5 * marginal.mcse)
        assert post.query("E(exp(slope))") == approx(marginal.mean, rel=1e-12)
        assert post.joint("exp(slope)", "a").mean[0] == approx(marginal.mean, rel=1e-12)
        assert np.array_equal(LINE.infer("slope")["exp(slope)"].draws, marginal.draws)

        other = LINE.given(y=[1, nan, 3]).infer("slope")["exp(slope)"]
        assert abs(np.corrcoef(other.draws, marginal.draws)[0, 1]) < 5 / np.sqrt(marginal.draws.size)


def test_a_condition_that_no_draw_meets_is_evidence_for_an_exact_posterior():
    mean = MEAN[1] + COV[0, 1] / COV[0, 0] * (1 - MEAN[0])
    variance = COV[1, 1] - COV[0, 1] ** 2 / COV[0, 0]
    expected = stats.lognorm(np.sqrt(variance), scale=np.exp(mean))
    with estimated():
        answer = LINE.infer().query("E(exp(slope) | a = 1)")
    assert answer == approx(expected.mean(), abs=5 * expected.std() / np.sqrt(100_000))


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize("method", ["auto", pytest.param("importance", marks=pytest.mark.slow)])
def test_each_case_has_its_own_answer_and_an_impossible_one_has_none(method):
    model = ppl.model("g ~ Bernoulli(0.5); q ~ Bernoulli(if g then 1 else 0.5); x ~ Normal(g, 1)")
    post = model.cases({"g": [1, nan, 1], "q": [1, 1, 0]}).infer("g", method=method, seed=0)
    above = stats.norm.sf(1)
    assert post.query("P(g = 1 | x > 1)") == approx([1, 1 / (1 + above), nan], abs=0.05, nan_ok=True)
    assert post.query("E(abs(g * x))")[2:] == approx([nan], nan_ok=True)
    assert post["x * x"].mean == approx([2, 5 / 3, nan], abs=5 * 2.5 / np.sqrt(3000), nan_ok=True)
    assert post.joint("g", "x > 0").probs.sum(axis=(1, 2)) == approx([1, 1, nan], nan_ok=True)


def test_ragged_sequences():
    model = ppl.model("x[s, 0] ~ Normal(0, 1); x[s, t] ~ Normal(x[s, t-1], 1); y[s, t] ~ Normal(x[s, t], 1)")
    post = model.given(y=[[1, 2, 3], [1]]).infer()
    expected = stats.norm(post["x"].mean, post["x"].sd).sf(1)
    assert post["x > 1"].prob(1) == approx(expected, nan_ok=True)
    with pytest.raises(ppl.ModelError, match="no such cell"):
        post["x[1, 2]"]
    with pytest.raises(ppl.ModelError, match="all the steps or over the new ones"):
        post.predict(steps=2)["sum(y[0, :])"]


# Filters and beliefs


def test_a_kalman_filter_gives_each_step_its_past_only():
    post = WALK.given(y=STEPS).infer("x", filter="t")
    so_far = WALK.given(y=STEPS[:2])
    step = so_far.infer("x[1]", "x[1] - v[1]")
    assert post["x[1]"].mean == approx(step["x[1]"].mean)
    assert post["x[1] - v[1]"].mean == approx(step["x[1] - v[1]"].mean) == post["x - v"].mean[1]
    assert post.query("P(x[1] > v[1])") == approx(so_far.query("P(x[1] > v[1])"))
    with estimated():
        assert post["exp(x)"].quantile(0.9) == approx(np.exp(post["x"].quantile(0.9)), rel=0.01)
    for text in ("P(x[1] > x[0])", "E(x[1] | x[0] > 0)", "E(sum(x))"):
        with pytest.raises(ppl.Unsupported, match="several steps"):
            post.query(text)


@pytest.mark.parametrize("method", ["exact", "particle"])
def test_a_line_that_reads_the_step_before_is_given_its_own_step_too(method):
    model = ppl.model("""
        x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 1)
        before[0] = 0; before[t] = exp(x[t-1])
    """)
    post = model.given(y=[0, 2]).infer("x", filter="t", method=method, seed=0)
    with pytest.raises(ppl.Unsupported, match="`before`"):
        post["before[1]"]


def test_a_finite_filter():
    model = ppl.model("""
        z[0] ~ Bernoulli(0.5)
        z[t] ~ Bernoulli(if z[t-1] then 0.9 else 0.2)
        u[t] ~ Bernoulli(if z[t] then 0.7 else 0.4)
        y[t] ~ Normal(z[t] + u[t], 1)
    """)
    post = model.given(y=[0, 0, 2, 2]).infer("z", filter="t")
    for text in ("P(z[1] = 1)", "P(z[1] = 1 | u[1] = 1)", "E(z[1] * u[1])"):
        assert post.query(text) == approx(model.given(y=[0, 0]).query(text))


def test_a_particle_filter_answers_from_the_particles_of_one_step(request):
    post = WALK.given(y=STEPS).infer("x", filter="t", method="particle", seed=0)
    request.getfixturevalue("no_planning")
    x = post["x"].draws
    assert np.array_equal(post["x * v"].draws, x * post["v"].draws)
    assert post.query("P(x[1] > 1)") == approx(np.mean(x[..., 1] > 1))
    with pytest.raises(ppl.Unsupported, match="several steps"):
        post["x[1] - x[0]"]


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_beliefs_answer_for_one_cell_and_are_not_multiplied_for_two():
    model = ppl.model("plate i in 3; var s[i]: {-1, 1}; factor s[i] * s[(i + 1) % 3] + 0.1 * s[i]")
    post = model.infer(method="bp")
    up = post["s"].prob(1)
    assert up[0] != approx(model.query("P(s[0] = 1)"), abs=0.01)
    assert post.query("P(s[0] > 0)") == approx(up[0])
    assert post.query("E(sum(s))") == approx(np.sum(2 * up - 1))
    assert post["exp(s)"].mean == approx(up * np.e + (1 - up) / np.e)
    with pytest.raises(ppl.Unsupported, match="keeps each by itself"):
        post["s[0] + s[1]"]


# Predictions


@pytest.mark.filterwarnings("ignore:.*is estimated from:ppl.ModelWarning")
@pytest.mark.parametrize("is_exact", [True, False])
def test_a_prediction_keeps_what_was_learned(is_exact, sampled):
    pred = (LINE.infer() if is_exact else sampled).predict("y", x=[5, 6], seed=0)
    error = 1e-9 if is_exact else 5 * 0.5 / np.sqrt(1000)
    assert pred.query("P(y[0] > y[1])") == approx(stats.norm(MEAN[1], np.sqrt(COV[1, 1] + 2)).cdf(0), abs=error)
    assert pred["slope"].mean == approx(MEAN[1], abs=error)
    assert np.array_equal(pred["exp(y)"].draws, np.exp(pred["y"].draws))
    assert np.allclose(pred["2 * y"].draws, 2 * pred["y"].draws)


def test_what_a_prediction_did_not_carry_over_never_has_its_prior():
    model = ppl.model("m ~ Normal(0, 1); y[i] ~ Normal(m * x[i], 1); p ~ Beta(1, 1); k ~ Binomial(100, p)")
    pred = model.given(x=X, y=X, k=90).infer().predict("y", x=[1], seed=0)
    with pytest.raises(ppl.Error, match="does not rest on `p`"):
        pred["p"]
    assert model.given(x=X, y=X, k=90).infer().predict("2 * y", x=[1])["m"].mean == approx(14 / 15)


def test_replicates_are_not_the_observations():
    pred = LINE.infer().predict("y", seed=0)
    assert pred.joint("y[0]", "y[2]").cov == approx(DESIGN @ COV @ DESIGN.T + np.eye(2))


def test_a_forecast_is_about_its_new_steps():
    pred = WALK.given(y=STEPS).infer().predict("y", steps=2, seed=0)
    with estimated():
        assert pred["exp(y)"].coords == {"t": [4, 5]}
        assert np.array_equal(pred["exp(y)"].draws, np.exp(pred["y"].draws))
    assert pred["sum(y[t] for t where t >= 4)"].mean == approx(pred["y"].mean.sum())
    assert pred.query("P(y[4] > y[3])") == approx(stats.norm(pred["y"].mean[0], pred["y"].sd[0]).sf(6))
    with pytest.raises(ppl.ModelError, match="none of the forecast's new steps"):
        pred.query("P(y[0] > y[1])")
    with pytest.raises(ppl.ModelError, match="all the steps or over the new ones"):
        pred["mean(y)"]


# The mapping


def test_the_mapping_is_of_the_asked_names():
    post = LINE.infer("slope")
    post["a"]
    assert list(post) == ["slope"] and len(post) == 1 and "a" not in post
    assert post.get("a") is None and post.get("2 * slope", 7) == 7 and post.get(3) is None


@pytest.mark.parametrize("key", ["slop", "exp(slop)", "y[7]", "a b", "", "P(a > 0)", "a, slope", 3, None, ["a"]])
def test_what_is_no_quantity_is_a_key_error(key):
    with pytest.raises(KeyError) as caught:
        LINE.infer("slope")[key]
    assert isinstance(caught.value, ppl.ModelError)
    if key in ("slop", "exp(slop)"):
        assert "`slope`" in caught.value.hint


def test_a_query_line_of_the_text_does_not_lend_its_draws_to_a_question():
    text = "def f(u) {\n w = u + 1\n return w * w\n}\na ~ Normal(0, 1); b ~ Normal(exp(a), 1)\nquery E(f(a))"
    post = ppl.model(text).infer("b", seed=0)
    assert post.query("E(f(b))") == approx(np.mean((post["b"].draws + 1) ** 2))


def test_plots_take_expressions(sampled):
    pytest.importorskip("matplotlib")
    (axes,) = sampled.plot("exp(slope)").axes
    assert axes.get_title(loc="left") == "exp(slope)"
