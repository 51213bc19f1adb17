"""Gibbs sampling against exact answers, within a few of its own standard errors, and what it warns of."""

import numpy as np
import pytest
from infer.sampling_checks import agrees, on_a_grid
from scipy import special, stats

import ppl

GRID = """
    plate r in 4, c in 4
    var s[r, c]: {-1, 1}
    factor 0.3 * s[r, c] * s[r+1, c]
    factor -0.2 * s[r, c] * s[r, c+1]
    y[r, c] ~ Normal(s[r, c], 1.5)
"""


def test_gibbs_on_a_field():
    model = ppl.model(GRID).given(y=np.random.default_rng(0).normal(0, 2, (4, 4)))
    post, exact = model.infer(method="gibbs", draws=10_000, seed=0), model.infer()
    agrees(post["s"], exact["s"].mean, 0.008)
    pair = ("s[0, 0]", "s[1, 0]")
    np.testing.assert_allclose(post.joint(*pair).probs, exact.joint(*pair).probs, atol=0.012)


@pytest.mark.parametrize(
    "text",
    [
        "a ~ Bernoulli(0.3); b ~ Table(a) {0: 0; 1: 1}; c ~ Table(b) {0: 0; 1: 1}; y ~ Normal(c, 2); observe y = 1",
        "a ~ Bernoulli(0.3); b ~ Bernoulli(0.6); y = a xor b; observe y = 1",
        "a ~ Bernoulli(0.3); b ~ Table(a) {0: 1e-6; 1: 0.999999}; y ~ Normal(b, 2); observe y = 1",
        "plate i in 9; a[i] ~ Bernoulli(0.1 + 0.1 * i); observe sum(a) == 4",
        "plate t in 30; var a[t]: 3; require a[t] != a[t+1]; require a[t] != a[t+2]; factor 0.1 * t * a[t] where t < 5",
    ],
)
def test_gibbs_crosses_zeros(text):
    """One cell at a time, each of these chains would stay where it started."""
    model = ppl.model(text)
    agrees(model.infer(method="gibbs", chains=1, draws=4000, warmup=10, seed=0)["a"], model.infer()["a"].mean, 0.02)


def test_gibbs_says_so_where_zeros_are_too_wide_to_cross_for_sure():
    model = ppl.model("plate i in 30; a[i] ~ Bernoulli(0.2 + 0.02 * i); observe sum(a) == 12")
    with pytest.warns(ppl.ModelWarning, match="the chains may be stuck: the zeros in line 1"):
        post = model.infer(method="gibbs", seed=0)
    agrees(post["a"], model.infer()["a"].mean)


def test_gibbs_chains_disagree_aloud_in_many_frozen_magnets():
    """Together they have more peaks than jumps can weigh."""
    text = "plate m in 8, r in 5, c in 5; var s[m, r, c]: {-1, 1}"
    text += "; factor s[m, r, c] * s[m, r+1, c]; factor s[m, r, c] * s[m, r, c+1]"
    for seed in range(3):
        with pytest.warns(ppl.ModelWarning) as caught:
            ppl.model(text).infer(method="gibbs", warmup=100, draws=100, seed=seed)
        assert "the chains disagree" in str(caught[0].message)


@pytest.mark.slow
def test_gibbs_on_a_topic_model():
    """Against the sum over all topic assignments of the Dirichlet integrals. Uneven priors tell the topics apart."""
    doc, word = np.array([0, 0, 0, 1, 1, 1, 1]), np.array([0, 0, 1, 2, 2, 1, 0])
    alpha, beta = np.array([1.5, 0.8]), np.array([[2, 1, 0.5], [0.5, 1, 2]])
    model = ppl.model("""
        theta[d]: simplex[k] ~ Dirichlet(alpha)
        phi[k]: simplex[v] ~ Dirichlet(beta[k])
        z[n] ~ Categorical(theta[doc[n]])
        word[n] ~ Categorical(phi[z[n]])
    """).given(alpha=alpha, beta=beta, doc=doc, word=word)
    zs = np.array(list(np.ndindex(*[2] * 7)))
    thetas = alpha + np.einsum("nd,znk->zdk", np.eye(2)[doc], np.eye(2)[zs])
    phis = beta + np.einsum("nv,znk->zkv", np.eye(3)[word], np.eye(2)[zs])
    logs = sum((special.gammaln(x).sum(-1) - special.gammaln(x.sum(-1))).sum(-1) for x in (thetas, phis))
    weights = special.softmax(logs)
    post = model.infer(method="gibbs", chains=2, warmup=50, draws=2500, seed=0, init={"theta": np.full((2, 2), 0.5)})
    assert post.method == "Gibbs sampling"  # a start for `theta` keeps it from being integrated out
    agrees(post["z"], weights @ zs, 0.015)
    for name, counts in (("theta", thetas), ("phi", phis)):
        agrees(post[name], np.tensordot(weights, counts / counts.sum(-1, keepdims=True), 1), 0.007)


def test_gibbs_mixes_conjugate_updates_with_nuts():
    y = np.array([-0.3, 0.4, 2.5, 1.4, 3.1])
    model = ppl.model("""
        p ~ Beta(2, 3)
        m: positive ~ Laplace(1, 1)
        z[i] ~ Bernoulli(p)
        y[i] ~ Normal(m * z[i], 1)
    """).given(y=y)
    p, m = np.meshgrid((np.arange(300) + 0.5) / 300, (np.arange(800) + 0.5) / 80)
    on, off = p[..., None] * stats.norm.pdf(y, m[..., None]), (1 - p[..., None]) * stats.norm.pdf(y)
    weights = stats.beta.pdf(p, 2, 3) * stats.laplace.pdf(m, 1) * (on + off).prod(-1)
    weights /= weights.sum()
    assert "`p` by conjugacy; then `m` by NUTS" in model.explain(method="gibbs").reason
    post = model.infer(method="gibbs", chains=2, warmup=300, draws=2500, seed=0)
    agrees(post["p"], (weights * p).sum(), 0.006), agrees(post["m"], (weights * m).sum(), 0.025)
    agrees(post["z"], np.tensordot(weights, on / (on + off), 2), 0.015)


def test_gibbs_on_counts():
    """Of n ~ Poisson(rate), those that are missed are Poisson(rate (1 - p)), and the rate is conjugate."""
    model = ppl.model("rate ~ Gamma(20, 0.1); n ~ Poisson(rate); seen ~ Binomial(n, 0.6)").given(seen=150)
    post = model.infer(method="gibbs", chains=2, warmup=100, draws=2500, seed=0)
    agrees(post["rate"], 170 / 0.7, 0.6), agrees(post["n"], 150 + 0.4 * 170 / 0.7, 0.5)


def test_gibbs_starts_counts_that_must_pass_many_observations():
    y = np.random.default_rng(0).binomial(9, 0.5, (30, 4))
    model = ppl.model("N[s] ~ Poisson(0.5); p ~ Beta(500, 500); y[s, v] ~ Binomial(N[s], p)").given(y=y)
    post = model.infer(method="gibbs", chains=2, warmup=50, draws=1500, seed=0)
    p, n = np.linspace(0.4, 0.7, 100)[:, None, None], np.arange(20)
    each = stats.binom.pmf(y[:, :, None], n, p[..., None]).prod(axis=2) * stats.poisson.pmf(n, 0.5)
    weights = special.softmax(np.log(each.sum(-1)).sum(-1) + stats.beta.logpdf(p.ravel(), 500, 500))
    agrees(post["N"], weights @ (each @ n / each.sum(-1)))


def test_gibbs_starts_a_branching_process_that_does_not_explode():
    model = ppl.model("r ~ Gamma(2, 2); n[0] = 5; n[t] ~ Poisson(r * n[t-1] + 0.01); y[t] ~ Binomial(n[t], 0.6)")
    y, n, r = [3, 4, 6, 5, 9, 12, 11, 18, 22, 25], np.arange(90), np.linspace(0.7, 1.8, 23)
    emit = stats.binom.pmf(np.array(y)[:, None], n, 0.6)
    logs = [on_a_grid(1.0 * (n == 5), stats.poisson.pmf(n, x * n[:, None] + 0.01), emit)[2] for x in r]
    post = model.given(y=y).infer(warmup=200, draws=400, seed=0)
    agrees(post["r"], special.softmax(logs + stats.gamma.logpdf(r, 2, scale=0.5)) @ r, 0.005)


@pytest.mark.parametrize("wins", ["observe a[g] > b[g]", "won[g] = a[g] > b[g]; observe won[g] = 1"])
def test_gibbs_slices_inside_many_walls(wins):
    """A player wins 25 games, each of which has the chance Φ(skill / √2)."""
    model = ppl.model(f"plate g in 25; skill ~ Normal(0, 1); a[g] ~ Normal(skill, 1); b[g] ~ Normal(0, 1); {wins}")
    post = model.infer(method="gibbs", chains=2, warmup=200, draws=4000, seed=0)
    skill = np.linspace(-3, 8, 500)
    weights = special.softmax(stats.norm.logpdf(skill) + 25 * stats.norm.logcdf(skill / np.sqrt(2)))
    agrees(post["skill"], weights @ skill, 0.04)
    assert (post["a"].draws > post["b"].draws).all()


@pytest.mark.slow
def test_gibbs_slices_a_change_point():
    y = np.array([5, 3, 6, 4, 2, 3, 1, 0, 2, 1])
    model = ppl.model("""
        tau ~ Uniform(0, 9); early ~ Gamma(2, 1); late ~ Gamma(2, 1)
        y[t] ~ Poisson(if t < tau then early else late)
    """).given(y=y)
    n = np.arange(1, 10)
    parts = [(2 + np.cumsum(y)[:-1], 1 + n), (2 + y.sum() - np.cumsum(y)[:-1], 11 - n)]
    weights = special.softmax(sum(special.gammaln(shape) - shape * np.log(rate) for shape, rate in parts))
    post = model.infer(method="gibbs", chains=2, warmup=50, draws=3000, seed=0)
    agrees(post["tau"], mean := weights @ (n - 0.5), 0.04), agrees(post["early"], weights @ np.divide(*parts[0]))
    assert post["tau"].sd == pytest.approx(np.sqrt(weights @ (n - 0.5 - mean) ** 2 + 1 / 12), rel=0.08)


def test_gibbs_says_so_where_a_wall_may_cut_the_states_in_pieces():
    model = ppl.model("a ~ Normal(0.3, 1); b ~ Normal(0, 1); observe a * b > 1")
    with pytest.warns(ppl.ModelWarning) as caught:
        model.infer(method="gibbs", chains=1, seed=0)
    assert "the chains may be stuck" in str(caught[0].message)


@pytest.mark.slow
def test_gibbs_tabulates_what_calls_a_matrix_function():
    x = np.array([[1.0, 1.2], [-2, -1.5], [0.2, 0.1]])
    model = ppl.model("""
        S: covariance[j] ~ InverseWishart(6, [[3, 0], [0, 3]])
        z[i] ~ Bernoulli(0.5)
        x[i] ~ MvNormal([z[i], z[i]], S)
    """).given(x=x)
    zs = np.array(list(np.ndindex(2, 2, 2)))
    scales = 3 * np.eye(2) + np.einsum("zia,zib->zab", x - zs[..., None], x - zs[..., None])
    weights = special.softmax(-4.5 * np.linalg.slogdet(scales)[1])
    post = model.infer(method="gibbs", chains=2, warmup=20, draws=600, seed=0)
    agrees(post["z"], weights @ zs), agrees(post["S"], np.tensordot(weights, scales, 1) / 6, 0.05)


def test_gibbs_finds_an_invalid_value_that_can_be_reached():
    with pytest.raises(ppl.ModelError, match="between 0 and 1, but it is 1.[258]"):
        ppl.model("n ~ Poisson(1); y ~ Bernoulli(0.3 * n); observe y = 1").infer(method="gibbs", seed=0)
