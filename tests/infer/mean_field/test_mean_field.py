"""Mean field against coordinate ascent written out by hand, and against the exact answer."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma, gammaln, logsumexp, softmax

import ppl

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")

ISING = "var s[r, c]: {-1, 1}; factor J * s[r, c] * s[r+1, c]; factor J * s[r, c] * s[r, c+1]; factor h[r, c] * s[r, c]"
CHAINS = """
z[m, 0] ~ Categorical(start)
z[m, t] ~ Categorical(A[z[m, t-1]])
y[t, d] ~ Normal(sum(W[m, z[m, t], d] for m), 1.5)
"""


def mean_field(text, data, **options):
    """A climb to the very top, whose bound never fell."""
    post = ppl.model(text).given(data).infer(method="mean-field", seed=0, **{"tolerance": 0, "starts": 1} | options)
    elbo = post.diagnostics["elbo"]
    assert np.all(np.diff(elbo) >= -1e-10 * (1 + np.abs(elbo[1:]))) and not post.exact
    return post


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def dirichlet_terms(prior, posterior):
    """E[log x], and KL(posterior || prior) summed over the rows."""
    logs = digamma(posterior) - digamma(posterior.sum(-1, keepdims=True))
    prior = np.broadcast_to(prior, posterior.shape)
    log_betas = [gammaln(alpha).sum() - gammaln(alpha.sum(-1)).sum() for alpha in (prior, posterior)]
    return logs, log_betas[0] - log_betas[1] + np.sum((posterior - prior) * logs)


def test_an_ising_grid():
    h = np.random.default_rng(0).normal(0, 0.5, (4, 5))
    padded = np.zeros((6, 7))
    for _, r, c in itertools.product(range(60), range(1, 5), range(1, 6)):
        neighbours = padded[r - 1, c] + padded[r + 1, c] + padded[r, c - 1] + padded[r, c + 1]
        padded[r, c] = np.tanh(h[r - 1, c - 1] + 0.2 * neighbours)
    m = padded[1:-1, 1:-1]
    energy = 0.2 * (m[1:] * m[:-1]).sum() + 0.2 * (m[:, 1:] * m[:, :-1]).sum() + (h * m).sum()
    bound = energy + stats.bernoulli((1 + m) / 2).entropy().sum()

    post = mean_field(ISING, {"J": 0.2, "h": h})
    close(post["s"].mean, m)
    close(post.diagnostics["elbo"][-1], bound, 1e-9)
    assert post.log_evidence == 0
    grid = ppl.model(ISING).given(J=0.2, h=h)
    close(grid.log_partition(method="mean-field"), bound, 1e-8)
    assert bound < grid.log_partition()


def test_a_normal_with_unknown_mean_and_precision():
    """Bishop (2006), section 10.1.3. The data lies so far from 0 that sums of squares would lose it."""
    y = np.random.default_rng(0).normal(1e7, 2, 12)
    mean = (0.5 * 1e7 + y.sum()) / 12.5
    shape = 2 + 13 / 2
    rate = 1.0
    for _ in range(50):
        variance = rate / shape / 12.5
        rate = 3 + (np.sum((y - mean) ** 2) + 0.5 * (mean - 1e7) ** 2 + 12.5 * variance) / 2

    text = "tau ~ Gamma(2, 3); mu ~ Normal(1e7, precision=0.5 * tau); y[i] ~ Normal(mu, precision=tau)"
    post = mean_field(text, {"y": y})
    close(list(post["tau"].distribution.parameters.values()), [shape, rate])
    close([post["mu"].mean - mean, post["mu"].sd ** 2], [0, variance])
    close(post["tau"].quantile(0.9), stats.gamma(shape, scale=1 / rate).ppf(0.9))


def test_a_mixture():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(-1.5, 1, 25), rng.normal(2, 0.7, 15)])
    r = np.eye(2)[(y > 0) * 1]
    shape = rate = np.ones(2)
    for _ in range(300):
        precision = 1 / 25 + shape / rate * r.sum(0)
        mean = shape / rate * (y @ r) / precision
        squares = (y[:, None] - mean) ** 2 + 1 / precision
        shape = 2 + r.sum(0) / 2
        rate = 1 + (r * squares).sum(0) / 2
        log_weights, divergence = dirichlet_terms(1.0, 1 + r.sum(0))
        logits = log_weights + (digamma(shape) - np.log(2 * np.pi * rate) - shape / rate * squares) / 2
        r = softmax(logits, axis=1)
    divergence += np.sum(np.log(25 * precision) + (1 / precision + mean**2) / 25 - 1) / 2
    divergence += np.sum((shape - 2) * digamma(shape) - gammaln(shape) + 2 * np.log(rate) + shape * (1 / rate - 1))

    text = """plate k in 2; w: simplex[k] ~ Dirichlet(1); mu[k] ~ Normal(0, 5); v[k] ~ InverseGamma(2, 1)
    z[i] ~ Categorical(w); y[i] ~ Normal(mu[z[i]], variance=v[z[i]])"""
    post = mean_field(text, {"y": y}, init={"mu": [-1, 1]})
    close(post["mu"].mean, mean)
    close(post["v"].distribution.parameters["scale"], rate)
    close(post["z"].probs, r)
    close(post.log_evidence, logsumexp(logits, axis=1).sum() - divergence, 1e-9)


def test_a_mixture_of_vectors():
    """Its answer is a fixed point of the updates, in which the means and the precisions have factors of their own."""
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(-1, 1, (15, 2)), rng.normal(2, 0.7, (15, 2))])
    text = """plate k in 2; mu[k] ~ MvNormal([0, 0], 9 * eye(2)); L[k] ~ Wishart(3, eye(2))
    z[i] ~ Categorical([0.5, 0.5]); y[i] ~ MvNormal(mu[z[i]], precision=L[z[i]])"""
    post = mean_field(text, {"y": y})
    logits = []
    for k, r in enumerate(post["z"].probs.T):
        covariance = np.linalg.inv(np.eye(2) / 9 + r.sum() * post["L"].mean[k])
        residuals = y - covariance @ post["L"].mean[k] @ (r @ y)
        squares = residuals[:, :, None] * residuals[:, None, :] + covariance
        df = 3 + r.sum()
        scale = np.linalg.inv(np.eye(2) + np.tensordot(r, squares, 1))
        close(post["mu"].cov[k, :, k], covariance)
        close(post["L"].mean[k], df * scale)
        log_determinant = digamma([df / 2, (df - 1) / 2]).sum() + np.linalg.slogdet(2 * scale)[1]
        logits.append((log_determinant - np.tensordot(squares, df * scale)) / 2)
    close(post["z"].probs.T, softmax(logits, axis=0))


def test_latent_dirichlet_allocation():
    rng = np.random.default_rng(0)
    doc = np.repeat(np.arange(6), 10)
    word = (rng.integers(0, 4, 60) + 3 * (doc % 2)) % 7
    r = np.eye(2)[doc % 2]
    for _ in range(300):
        theta = 0.8 + np.eye(6)[doc].T @ r
        phi = 0.5 + r.T @ np.eye(7)[word]
        log_theta, of_theta = dirichlet_terms(0.8, theta)
        log_phi, of_phi = dirichlet_terms(0.5, phi)
        logits = log_theta[doc] + log_phi.T[word]
        r = softmax(logits, axis=1)

    text = """plate k in 2, v in 7; theta[d]: simplex[k] ~ Dirichlet(0.8); phi[k]: simplex[v] ~ Dirichlet(0.5)
    z[n] ~ Categorical(theta[doc[n]]); word[n] ~ Categorical(phi[z[n]])"""
    post = mean_field(text, {"doc": doc, "word": word}, init={"z": doc % 2})
    close(post["phi"].distribution.parameters["alpha"], phi)
    close(post["theta"].distribution.parameters["alpha"], theta)
    close(post.log_evidence, logsumexp(logits, axis=1).sum() - of_theta - of_phi, 1e-9)


@pytest.mark.parametrize("chains", [2, 3])
def test_a_factorial_hmm(chains):
    """Each chain's factor is a table over all its paths here. Two chains share a table in ppl, and three do not."""
    rng = np.random.default_rng(chains)
    data = {"start": rng.dirichlet([3, 3, 3]), "A": rng.dirichlet([2, 2, 2], 3)}
    data |= {"W": rng.normal(size=(chains, 3, 2)), "y": rng.normal(size=(4, 2))}
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    log_prior = np.log(data["start"][paths[:, 0]]) + np.log(data["A"][paths[:, :-1], paths[:, 1:]]).sum(1)
    effects = data["W"][:, paths]  # (chain, path, step, d)
    q = np.full((chains, len(paths)), 1 / len(paths))
    for _, m in itertools.product(range(40), range(chains)):
        means = np.einsum("mp,mptd->mtd", q, effects)
        rest = data["y"] - means.sum(0) + means[m]
        q[m] = softmax(log_prior - ((rest - effects[m]) ** 2).sum((1, 2)) / 4.5)
    variance = np.einsum("mp,mptd->", q, (effects - means[:, None]) ** 2)
    likelihood = stats.norm(means.sum(0), 1.5).logpdf(data["y"]).sum() - variance / 4.5

    post = mean_field(CHAINS, data)
    close(post["z"].probs, np.einsum("mp,ptk->mtk", q, np.eye(3)[paths]))
    close(post.log_evidence, likelihood + np.sum(q * (log_prior - np.log(q))), 1e-8)


def test_many_chains_need_no_table_over_them_all():
    rng = np.random.default_rng(0)
    data = {"start": [0.5, 0.5], "A": [[0.9, 0.1], [0.1, 0.9]], "W": rng.normal(size=(40, 2, 1)), "y": np.ones((3, 1))}
    plan = ppl.model(CHAINS).given(data).explain(method="mean-field")
    assert "each whole chain of `z`" in plan.reason and plan.bytes < 1e6


def test_correlated_normals_get_their_means_and_too_small_variances():
    x = np.arange(2000.0, 2010.0)
    text = "a ~ Normal(0, 1000); b ~ Normal(0, 10); y[i] ~ Normal(a + b * x[i], 2)"
    data = {"x": x, "y": np.random.default_rng(0).normal(x / 2, 2)}
    post = mean_field(text, data, tolerance=1e-10)
    exact = ppl.model(text).given(data).infer()
    close([post["a"].mean, post["b"].mean], [exact["a"].mean, exact["b"].mean])
    close([post["a"].sd ** -2, post["b"].sd ** -2], [1e-6 + 10 / 4, 1e-2 + x @ x / 4])
    assert post.diagnostics["iterations"] < 10 and "too narrow" in post.warnings[-1]


EXACT = {
    "independent": (
        "a ~ Bernoulli(0.3); u ~ Normal(a, 1); m ~ Normal(0, 2); v ~ Normal(m, 1); b ~ Categorical([0.2, 0.8])",
        {"u": 0.3, "v": 2},
    ),
    "beta": ("p[g] ~ Beta(2, 3); y[g] ~ Binomial(9, 1 - p[g]); u[g] ~ Geometric(p[g])", {"y": [1, 7], "u": [0, 3]}),
    "gamma": ("r ~ Exponential(2); y[i] ~ Poisson(r * e[i]); u ~ Exponential(r)", {"y": [4, 0], "e": [2, 0], "u": 1}),
    "dirichlet": ("p ~ Dirichlet([1, 2, 0.5]); y ~ Multinomial(6, p); u ~ Categorical(p)", {"y": [1, 5, 0], "u": 2}),
    "wishart": ("L ~ Wishart(5, [[2, 1], [1, 3]]); y[i] ~ MvNormal([0, 1], precision=2 * L)", {"y": [[1, 2], [0, 3]]}),
    "inverse wishart": ("S ~ InverseWishart(7, [[2, 1], [1, 3]]); y ~ MvNormal([0, 1], S / 3)", {"y": [1, 2]}),
    "one vector": (
        "b ~ MvNormal([0, 1], [[2, 1], [1, 3]]); y[i] ~ Normal(X[i] . b + b[0], 1)",
        {"X": [[1, 2], [3, 1], [0, 1]], "y": [1, None, 2]},
    ),
    "a chain with zeros and gaps": (
        "z[0] ~ Categorical([1, 0, 0]); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ Normal(z[t], 1)",
        {"A": [[0.8, 0.2, 0], [0, 0.8, 0.2], [0, 0, 1]], "y": [0, 0.3, None, 1, 2, 2, None]},
    ),
    "a chain that is observed in part": (
        "z[0] ~ Bernoulli(0.4); z[t] ~ Bernoulli(0.3 + z[t-1] / 2); y[t] ~ Normal(z[t] - z[t-1], 1) where t > 0",
        {"z": [None, None, 1, None, None], "y": [None, 1, 0, -1, 0]},
    ),
    "ragged chains": (
        "z[s, 0] ~ Bernoulli(0.5); z[s, t] ~ Bernoulli([0.1, 0.9][z[s, t-1]]); y[s, t] ~ Normal(z[s, t], 1)",
        {"y": [[1, 2, 0], [1], [0, 0]]},
    ),
    "a field along a line": ("var s[t]: {-1, 1}; factor 0.8 * s[t] * s[t+1]; factor h[t] * s[t]", {"h": [1, -2, 0.3]}),
    "edges that are loops": ("var s[i]: 3; plate i in 2; factor s[a[e]] * s[b[e]] / 4", {"a": [0, 1], "b": [0, 1]}),
}


@pytest.mark.parametrize("text, data", EXACT.values(), ids=EXACT)
def test_it_is_exact_where_the_posterior_has_its_form(text, data):
    post = mean_field(text, data)
    exact = ppl.model(text).given(data).infer(method="exact")
    for name, marginal in exact.items():
        for summary in ["probs"] if marginal.finite else ["mean", "sd"]:
            close(getattr(post[name], summary), getattr(marginal, summary), 1e-9)
    close(post.log_evidence, exact.log_evidence, 1e-9)
    assert post.diagnostics["gap"] < 1e-9 and len(post.warnings) == 1


def random_network(rng):
    """Some tables, a few of which have zeros, above a normal whose precision and mean are unknown."""
    lines = ["x0 ~ Bernoulli(0.4)", "x1 ~ Bernoulli(0.7)"]
    for n in range(2, 5):
        a, b = rng.choice(n, 2, replace=False)
        entries = rng.choice([0, 1, *rng.uniform(0.05, 0.95, 8).round(2)], 4)
        rows = "; ".join(f"{k // 2}, {k % 2}: {entry}" for k, entry in enumerate(entries))
        lines.append(f"x{n} ~ Table(x{a}, x{b}) {{ {rows} }}")
    lines += ["tau ~ Gamma(3, 2)", "mu ~ Normal(0, precision=tau)", "y[i] ~ Normal(mu, precision=tau * (1 + x4))"]
    lines += ["u ~ Normal(x0 - 2 * x1 + x2 + x3, 0.8)"]
    return "\n".join(lines), {"y": rng.normal(size=3), "u": rng.normal()}


@pytest.mark.parametrize("seed", [*range(4), *[pytest.param(n, marks=pytest.mark.slow) for n in range(4, 100)]])
def test_the_bound_is_below_the_evidence(seed):
    text, data = random_network(np.random.default_rng(seed))
    post = mean_field(text, data, tolerance=1e-8)
    assert -np.inf < post.log_evidence < ppl.model(text).given(data).log_evidence()


def test_a_log_normal_has_its_jacobian():
    post = mean_field("m ~ Normal(0, 2); v ~ LogNormal(m, 1)", {"v": 3})
    close(post.log_evidence, stats.lognorm(np.sqrt(5)).logpdf(3), 1e-9)


def test_the_gap_is_that_to_the_evidence():
    text = "S ~ InverseWishart(12, [[4, 1], [1, 3]]); m ~ MvNormal([0, 0], S / 2); y[i] ~ MvNormal(m, S)"
    data = {"y": np.random.default_rng(0).normal(size=(10, 2))}
    post = mean_field(text, data)
    gap = ppl.model(text).given(data).log_evidence() - post.log_evidence
    assert 0 < gap < 0.1 and abs(post.diagnostics["gap"] - gap) < 4 * gap * np.sqrt(10 / 4000)
