"""`predict` for new rows, for replicates, and along time from sampled posteriors."""

import numpy as np
import pytest
from scipy import special

import ppl

approx = pytest.approx
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 2)), RNG.normal(size=40)


def near(marginal, expected):
    return np.all(np.abs(marginal.mean - expected) < 4.5 * marginal.mcse)


@pytest.mark.parametrize("rows", [3, 40])
def test_new_rows_use_the_posterior_s_own_draws(rows):
    model = ppl.model("plate i in N; w[j] ~ Normal(0, 1); p[i] = sigmoid(w . x[i]); y[i] ~ Bernoulli(p[i])")
    post, new = model.given(x=X, y=Y > 0, N=40).infer("w", seed=0), RNG.normal(size=(rows, 2))
    ahead, p = post.predict(x=new, seed=0), special.expit(post["w"].draws @ new.T)
    np.testing.assert_allclose(ahead["p"].draws, p)
    assert near(ahead["y"], p.mean(axis=(0, 1))) and not ahead.exact


@pytest.mark.parametrize("centre", ["centre", "mean(u)"])
def test_a_summary_of_the_old_rows_keeps_its_value(centre):
    text = f"b ~ Normal(0, 1); m[i] = b * (u[i] - {centre}); y[i] ~ Normal(m[i], 1); centre = mean(u)"
    post = ppl.model(text).given(u=X[:, 0] + 5, y=Y).infer(method="nuts", seed=0)
    np.testing.assert_allclose(post.predict("m", u=[7])["m"].draws[..., 0], post["b"].draws * (2 - X[:, 0].mean()))


def test_new_evidence_bears_on_the_new_rows_only():
    model = ppl.model("mu ~ Normal(2, 1); z[i] ~ Bernoulli(0.5); y[i] ~ Normal(mu * z[i], 1)")
    post = model.given(y=[2.5, 0, 3], z=[1, 0, 1]).infer(method="nuts", seed=0)
    mu = post["mu"].draws[..., None]
    assert near(post.predict("z", y=[1, 2], seed=0)["z"], special.expit(mu * [1, 2] - mu**2 / 2).mean(axis=(0, 1)))


def test_replicates_for_a_predictive_check():
    post = ppl.model("mu ~ Normal(0, 1); y[i] ~ Normal(mu, 1)").given(y=Y).infer(method="nuts", seed=0)
    again = post.predict(seed=0)["y"]
    assert again.draws.shape == (4, 1000, 40) and near(again, Y.sum() / 41)
    assert abs((again.draws - post["mu"].draws[..., None]).std() - 1) < 4.5 / np.sqrt(2 * again.draws.size)


def test_new_rows_from_an_exact_posterior():
    post = (
        ppl.model("k ~ DiscreteUniform(1..3); y[i] ~ Bernoulli(k * u[i] / 4)").given(u=[1, 1, 1], y=[1, 1, 0]).infer()
    )
    ahead = post.predict(u=[0.5, 1], seed=0)
    assert ahead.exact and ahead["y"].mean == approx(post["k"].mean / np.array([8, 4]))
    both = (post["k"].mean ** 2 + post["k"].sd ** 2) / 32
    assert ahead.joint("y[0]", "y[1]").prob(1, 1) == approx(both)
    assert abs(ahead["y"].draws.prod(axis=-1).mean() - both) < 4.5 * np.sqrt(both / 4000)


def test_the_joint_of_a_sampled_prediction_knows_the_old_rows():
    model = ppl.model("k ~ DiscreteUniform(1..3); y[i]: positive ~ Normal(k * u[i], 1); big[i] = y[i] > 2")
    ahead = model.given(u=[1] * 9, y=[3] * 9).infer().predict("big", u=[1, 1], seed=0)
    assert not ahead.exact
    assert ahead.joint("big[0]", "big[1]").prob(1, 1) == approx(ahead["big"].draws.prod(axis=-1).mean())


def test_a_forecast_carries_each_draw_on():
    y = np.cumsum(Y) / 3
    post = ppl.model("a ~ Normal(0, 1); y[t] ~ Normal(a * y[t-1], 0.3) where t > first").given(y=y).infer()
    ahead, a = post.predict(steps=2, seed=0)["y"], post["a"]
    assert ahead.coords == {"t": [40, 41]} and near(ahead, [a.mean * y[-1], (a.mean**2 + a.sd**2) * y[-1]])


def test_a_forecast_of_hidden_states():
    model = ppl.model("""
        stay ~ Beta(8, 2); z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(if z[t-1] then stay else 1 - stay)
        y[t] ~ Normal(z[t], 0.5)
    """)
    post = model.given(y=[0, 0.1, 1, 1.2, 0.9]).infer(method="nuts", seed=0)
    stay, last = post["stay"].draws, post["z"].draws[..., -1]
    assert near(post.predict("z", steps=1, seed=0)["z"], np.where(last, stay, 1 - stay).mean())


def test_a_replicate_of_an_observed_function_draws_its_noise_afresh():
    post = ppl.model("q ~ Beta(1, 1); a[i] ~ Bernoulli(q); b[i] ~ Bernoulli(0.1); y[i] = a[i] or b[i]").given(
        y=[1, 1, 1, 0]
    )
    exact, post = post.infer(), post.infer(method="nuts", seed=0)
    assert exact.predict()["y"].mean == approx([1 - 0.9 * (1 - exact["q"].mean)] * 4)
    assert near(post.predict(seed=0)["y"], 1 - 0.9 * (1 - post["q"].mean))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "plate j in i; K[i, j] = exp(-(x[i] - x[j])^2); f ~ MvNormal(0, precision=K); y[i] ~ Normal(f[i], 1)",
            "ties all of the plate `i`",
        ),
        ("e[i] ~ Normal(x[i], 1); m = mean(e); y[i] ~ Normal(e[i] - m, 1)", "reduces over all of the plate `i`"),
        ("b ~ Flat(); y[i] ~ Normal(b * (x[i] - x[0]), 1)", "reads one row of the plate `i`"),
    ],
)
def test_new_rows_that_would_change_the_old_ones_are_refused(text, message):
    with pytest.raises(ppl.Unsupported, match=message):
        ppl.model(text).given(x=[0, 1, 2], y=[1, 2, -1]).infer(seed=0).predict(x=[0.5])
