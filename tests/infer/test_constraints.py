"""Equalities on continuous unknowns: exact where they are linear in Gaussians, and refused as such elsewhere."""

import pickle

import numpy as np
import pytest
from scipy import stats

import ppl

SUM = "a ~ Normal(0, 1); b ~ Normal(0, 2); s = a + b"
WALK = "x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1], 1); v[t] ~ Normal(0, 0.5)"


def conditioned(mean, cov, rows, values):
    """The moments of a normal vector given `rows @ x == values`, and the log density of that."""
    spread = rows @ cov @ rows.T
    gain = cov @ rows.T @ np.linalg.inv(spread)
    log_density = stats.multivariate_normal(rows @ mean, spread).logpdf(values)
    return mean + gain @ (values - rows @ mean), cov - gain @ rows @ cov, log_density


@pytest.mark.parametrize(
    ("line", "data"), [("observe s = 3", {}), ("observe a + b == 3", {}), ("observe 3 - b == a", {}), ("", {"s": 3})]
)
def test_an_observed_sum_of_normals_is_exact(line, data):
    model = ppl.model(f"{SUM}\n{line}").given(**data)
    post = model.infer()
    assert post.exact
    assert (post["a"].mean, post["a"].sd) == pytest.approx((0.6, 0.8**0.5))
    assert (post["s"].mean, post["s"].sd) == pytest.approx((3, 0), abs=1e-7)
    assert post.log_evidence == pytest.approx(stats.norm(0, 5**0.5).logpdf(3))
    assert post.joint("a", "b").cov == pytest.approx(0.8 * np.array([[1, -1], [-1, 1]]))
    assert model.query("P(a > 0)") == pytest.approx(stats.norm(0.6, 0.8**0.5).sf(0))
    assert pickle.loads(pickle.dumps(model)).infer()["b"].mean == pytest.approx(2.4)

    draws = model.sample(5, seed=0)
    assert draws["a"] + draws["b"] == pytest.approx(3)
    mode = model.map()
    assert (mode["a"], mode["b"]) == pytest.approx((0.6, 2.4))
    assert mode.log_prob == pytest.approx(stats.norm.logpdf(0.6) + stats.norm(0, 2).logpdf(2.4))


def test_a_condition_may_be_an_equality():
    assert ppl.model(SUM).query("E[a | a + b = 3]") == pytest.approx(0.6)
    assert ppl.model(SUM).query("P(a > 0.6 | s = 3)") == pytest.approx(0.5)


def test_new_data_replaces_the_old():
    model = ppl.model("a[i] ~ Normal(0, 1); b[i] ~ Normal(0, 2); s[i] = a[i] + b[i]")
    for values in ([1.0, 2.0], [3.0, 4.0], [5.0, None], [1.0, 2.0, 3.0], [6.0, 7.0]):
        model = model.given(s=values)
        assert model.infer()["a"].mean == pytest.approx(np.nan_to_num(np.array(values, float)) / 5)


def test_each_case_has_its_own_equality():
    rows = {"s": [5.0, None, -10.0, 4.0], "a": [None, None, None, 1.0], "b": [None, 2.0, None, None]}
    post = ppl.model(SUM).cases(rows).infer()
    assert post["a"].mean == pytest.approx([1, 0, -2, 1])
    assert post["b"].mean == pytest.approx([4, 2, -8, 3])


@pytest.mark.parametrize("seed", range(12))
def test_random_constraints_on_a_chain_agree_with_linear_algebra(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4, 9))
    count = int(rng.integers(1, size))
    rows = rng.normal(size=(count, size)) * (rng.random((count, size)) < 0.6) + np.eye(count, size)
    values = rng.normal(size=count)
    cov = 1.0 + np.minimum.outer(np.arange(size), np.arange(size))
    mean, cov, log_density = conditioned(np.ones(size), cov, rows, values)

    model = ppl.model("x[0] ~ Normal(1, 1); x[t] ~ Normal(x[t-1], 1); observe A[k] . x == c[k]")
    post = model.given(A=rows, c=values).infer("x")
    assert post["x"].mean == pytest.approx(mean)
    assert post["x"].cov == pytest.approx(cov, abs=1e-9)
    assert post.log_evidence == pytest.approx(log_density)

    # An equality that follows from those adds nothing, and one that is a little off cannot hold.
    mix = rng.normal(size=count)
    more = np.vstack([rows, mix @ rows])
    again = model.given(A=more, c=[*values, mix @ values]).infer("x")
    assert again["x"].mean == pytest.approx(mean)
    assert again["x"].cov == pytest.approx(cov, abs=1e-9)
    with pytest.raises(ppl.ImpossibleEvidence, match="cannot all hold"):
        model.given(A=more, c=[*values, mix @ values + 1e-4]).infer("x")


def test_a_table_keeps_the_sums_of_its_rows_and_columns():
    text = "x[r, c] ~ Normal(0, 1); across[r] = sum(x[r, c] for c); down[c] = sum(x[r, c] for r)"
    across = np.array([0.1, 0.2, 0.7])
    down = np.array([0.4, 0.6])
    post = ppl.model(text).given(across=across, down=down).infer("x")
    assert post["x"].mean == pytest.approx(across[:, None] / 2 + down / 3 - 1 / 6)


def test_an_identity_fills_in_missing_cells():
    model = ppl.model("a[i] ~ Normal(0, 1); b[i] ~ Normal(0, 2); observe a[i] + b[i] == total[i]")
    post = model.given(a=[0.1, None, None], b=[0.2, 1, None], total=[0.3, 3, 5]).infer()
    assert post["a"].mean == pytest.approx([0.1, 2, 1])


def test_noise_that_has_a_name_equals_noise_that_has_none():
    y = [1.0, None, 2.0, 2.5, 0.3] * 9
    named = ppl.model(f"{WALK}; y[t] = x[t] + v[t]").given(y=y)
    plain = ppl.model(f"{WALK}; y[t] ~ Normal(x[t], 0.5)").given(y=y)
    for options in ({}, {"filter": "t"}):
        assert named.infer("x", **options)["x"].mean == pytest.approx(plain.infer("x", **options)["x"].mean)
        assert named.infer("x", **options)["x"].sd == pytest.approx(plain.infer("x", **options)["x"].sd)
    assert named.log_evidence() == pytest.approx(plain.log_evidence())
    ahead = [model.infer().predict(steps=2)["y"] for model in (named, plain)]
    assert ahead[0].sd == pytest.approx(ahead[1].sd)
    with pytest.raises(ppl.Unsupported, match="needs some noise"):
        ppl.model(f"{WALK}; y[t] = x[t] + v[t]").online("t").update(y=1.0)


def test_a_switch_is_weighed_by_the_density_of_the_sum():
    post = ppl.model("z ~ Bernoulli(0.3); a ~ Normal(0, 1); b ~ Normal(2 * z, 1); observe (1 + z) * a + b == 3").infer()
    weights = np.array([0.7 * stats.norm(0, 2**0.5).pdf(3), 0.3 * stats.norm(2, 5**0.5).pdf(3)])
    assert post.exact
    assert post["z"].probs == pytest.approx(weights / weights.sum())


def test_an_equality_that_can_hold_is_an_event():
    model = ppl.model("z ~ Bernoulli(0.3); x ~ Normal(0, 1); y = z * x")
    assert model.given(y=1).infer()["z"].prob(1) == 1
    assert model.given(y=0).infer("z", method="importance", seed=0)["z"].prob(0) == 1
    with pytest.raises(ppl.Unsupported):  # its evidence would be a density
        model.query("P(z * x = 1)", method="exact")


@pytest.mark.parametrize("method", ["auto", "nuts", "gibbs", "importance", "rejection"])
@pytest.mark.parametrize(
    "text",
    [
        "a ~ Gamma(2, 1); b ~ Gamma(3, 1); observe a + b == 3",
        "a ~ Normal(0, 1); b ~ Normal(0, 1); observe a * b == 3",
        "a ~ Normal(0, 1); e = exp(a); observe e = 3",
        "s ~ Exponential(1); a ~ Normal(0, s); b ~ Normal(0, 1); observe a == b",
    ],
)
def test_any_other_equality_is_refused_as_one(text, method):
    with pytest.raises(ppl.Unsupported, match="equality on continuous variables"):
        ppl.model(text).infer(method=method, seed=0)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_a_search_that_meets_no_equality_blames_it(method):
    with pytest.raises(ppl.Unsupported, match="equality on continuous variables"):
        ppl.model("x ~ Normal(0, 1); observe max(x, 0) == 1").infer(method=method, seed=0)


def test_an_equality_has_no_probability_to_ask_for():
    with pytest.raises(ppl.ModelError, match="equality on continuous variables"):
        ppl.model(SUM).query("P(a + b = 3)")


def test_the_values_of_a_sum_are_data_like_any_other(tmp_path):
    model = ppl.model("a[i] ~ Normal(0, 1); b[i] ~ Normal(0, 2); s[i] = a[i] + b[i]; observe s = [5, missing, 10]")
    assert model.infer()["a"].mean == pytest.approx([1, 0, 2])
    model.given(s=[-5, 5, None]).save(tmp_path / "sums.ppl")
    assert ppl.load(tmp_path / "sums.ppl").infer()["a"].mean == pytest.approx(
        model.given(s=[-5, 5, None]).infer()["a"].mean
    )
    assert model.given(s=[-5, 5, 15]).infer()["a"].mean == pytest.approx([-1, 1, 3])
    for refused in (model.density, ppl.model(f"{SUM}; observe a == b").density):
        with pytest.raises(ppl.Unsupported, match="equality on continuous variables"):
            refused()


def test_unrolling_keeps_the_values_of_a_sum():
    model = ppl.model("mu ~ Normal(0, 1); a[i] ~ Normal(0, 1); s[i] = a[i] + mu").given(s=[1, None, 5])
    assert model.unroll().infer()["mu"].mean == pytest.approx(2)


def test_a_sum_of_known_values_is_only_checked():
    model = ppl.model(SUM).given(a=0.1, b=0.2)
    assert model.given(s=0.3).log_evidence() == pytest.approx(model.log_evidence())
    with pytest.raises(ppl.ImpossibleEvidence):
        model.given(s=0.31).infer()


def test_what_is_not_linear_is_drawn_from_the_exact_posterior():
    post = ppl.model(f"{SUM}; product = a * b").given(s=3).infer(seed=0)
    assert post["product"].mean == pytest.approx(0.6 * 2.4 - 0.8, abs=4 * post["product"].mcse)
