"""Conjugate pairs against quadrature and NUTS, and the exponential families against SciPy."""

import pickle

import numpy as np
import pytest
from infer.sampling_checks import assert_near
from scipy import integrate, special, stats

import ppl
from ppl import distributions as d

approx = pytest.approx
GAMMA, INVERSE = stats.gamma(3, scale=0.5), stats.invgamma(3, scale=2)
#: The lines for `a` and `y[i]`, the prior and the likelihood by SciPy, the data, and the posterior as it prints.
PAIRS = [
    ("Beta(1, 1)", "Bernoulli(a)", stats.beta(1, 1), stats.bernoulli, [1] * 6 + [0] * 2, "Beta(7, 3)"),
    ("Uniform(0, 1)", "Bernoulli(1 - a)", stats.uniform(), lambda a: stats.bernoulli(1 - a), [1, 1, 0], "Beta(2, 3)"),
    ("Beta(2, 3)", "Binomial(5, a)", stats.beta(2, 3), lambda a: stats.binom(5, a), [1, 4], "Beta(7, 8)"),
    ("Beta(2, 3)", "Geometric(a)", stats.beta(2, 3), lambda a: stats.geom(a, -1), [0, 3], "Beta(4, 6)"),
    ("Gamma(3, 2)", "Poisson(4 * a)", GAMMA, lambda a: stats.poisson(4 * a), [3, 5], "Gamma(11, 10)"),
    ("Gamma(3, 2)", "Exponential(a / 2)", GAMMA, lambda a: stats.expon(0, 2 / a), [1.0, 3.0], "Gamma(5, 4)"),
    ("Gamma(3, 2)", "Normal(1, precision=a)", GAMMA, lambda a: stats.norm(1, a**-0.5), [0.0, 4.0], "Gamma(4, 7)"),
    ("Gamma(3, 2)", "Normal(1, 2 / sqrt(a))", GAMMA, lambda a: stats.norm(1, 2 / a**0.5), [3.0], "Gamma(3.5, 2.5)"),
    (
        "InverseGamma(3, 2)",
        "Normal(1, sqrt(a))",
        INVERSE,
        lambda a: stats.norm(1, a**0.5),
        [0, 4],
        "InverseGamma(4, 7)",
    ),
]


@pytest.mark.parametrize(("first", "second", "prior", "likelihood", "y", "shown"), PAIRS)
def test_pairs_against_quadrature(first, second, prior, likelihood, y, shown):
    model = ppl.model(f"a ~ {first}; y[i] ~ {second}").given(y=[*y, None])
    post, a = model.infer(), prior.ppf(special.expit(grid := np.linspace(-30, 30, 3001)))
    laws = likelihood(a)
    weights = (laws.pmf if hasattr(laws.dist, "pmf") else laws.pdf)(np.array(y)[:, None])
    weights = weights.prod(axis=0) * special.expit(grid) * special.expit(-grid)
    total = integrate.trapezoid(weights, grid)

    def mean(values):
        return integrate.trapezoid(np.nan_to_num(weights * values), grid) / total

    assert (post.method, post.exact, str(post["a"].distribution)) == ("conjugate update", True, shown)
    assert shown in post.summary() and "conjugate" in model.explain().reason
    assert [post.log_evidence, post["a"].mean] == approx([np.log(total), mean(a)])
    assert post["a"].sd ** 2 == approx(mean((a - mean(a)) ** 2))
    with np.errstate(all="ignore"):
        assert model.query(f"P(y[{len(y)}] <= 0.5)") == approx(mean(laws.cdf(0.5)))
        assert post["y"].mean[-1] == approx(mean(laws.mean())) == post.predict()["y"].mean[0]
    assert abs(model.sample(4000, seed=0)["a"].mean() - mean(a)) < 4.5 * post["a"].sd / np.sqrt(4000)


POINTS = [[1.0, 0.5], [-0.3, 1.2], [2.0, 2.5], [0.4, -1.0]]
JOINT = {
    "gathered": (
        "a[g] ~ Gamma(2, 1); y[i] ~ Poisson(a[group[i]] * t[i])",
        {"y": [3, 0, None, 7, 2], "group": ["u", "v", "u", "w", "u"], "t": [1, 2, 3, 4, 0.5]},
    ),
    "markov chain": (
        "plate k in 3; a[k]: simplex[k] ~ Dirichlet(2); y[0] ~ DiscreteUniform(k); y[t] ~ Categorical(a[y[t-1]])",
        {"y": [0, 0, 1, None, 2, 2, 0, 1]},
    ),
    "hidden chain": (
        """
        a ~ Beta(8, 2); z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(if z[t-1] then a else 1 - a)
        y[t] ~ Normal(z[t], 0.5)
        """,
        {"y": [0, 0.1, 1, 1.2, 0.9]},
    ),
    "multinomial": ("a ~ Dirichlet([1, 2, 3]); y[i] ~ Multinomial(4, a)", {"y": [[1, 0, 3], [2, 2, 0]]}),
    "normal-gamma": (
        "a[k] ~ Gamma(6, 2); m[k] ~ Normal(1, precision=2 * a[k]); y[i] ~ Normal(m[c[i]], precision=a[c[i]])",
        {"y": [0.5, 2, -1, 3], "c": [0, 1, 0, 1]},
    ),
    "wishart": ("a ~ Wishart(5, eye(2)); y[i] ~ MvNormal([0, 1], precision=a)", {"y": POINTS}),
    "normal-inverse-wishart": (
        "a ~ InverseWishart(12, [[4, 1], [1, 3]]); m ~ MvNormal([0, 0], a / 2); y[i] ~ MvNormal(m, a)",
        {"y": POINTS},
    ),
}


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize("name", JOINT)
def test_pairs_against_nuts(name):
    model = ppl.model(JOINT[name][0]).given(JOINT[name][1])
    exact, sampled = model.infer(method="exact"), model.infer(method="nuts", seed=0)
    for variable in {"a", "m"}.intersection(exact):
        assert_near(sampled[variable], exact[variable].mean, exact[variable].sd)


def test_the_evidence_of_vectors_by_the_chain_rule():
    model, total, (df, scale, mean, weight) = (
        ppl.model(JOINT["normal-inverse-wishart"][0]),
        0,
        (12, [[4, 1], [1, 3]], 0, 2),
    )
    for point in np.array(POINTS):
        total += stats.multivariate_t(
            mean + np.zeros(2), np.multiply(scale, (1 + 1 / weight) / (df - 1)), df - 1
        ).logpdf(point)
        scale = scale + np.outer(point - mean, point - mean) * weight / (weight + 1)
        df, mean, weight = df + 1, mean + (point - mean) / (weight + 1), weight + 1
    assert model.given(y=POINTS).log_evidence() == approx(total)
    counts = ppl.model(JOINT["multinomial"][0]).given(y=[[1, 0, 3]])
    assert counts.log_evidence() == approx(stats.dirichlet_multinomial([1, 2, 3], 4).logpmf([1, 0, 3]))


def test_bayesian_naive_bayes_is_laplace_smoothing():
    rng = np.random.default_rng(0)
    x, y, new = rng.integers(2, size=(30, 6)), rng.integers(3, size=30), rng.integers(2, size=(50, 6))
    model = ppl.model("""
        plate k in 3
        share: simplex[k] ~ Dirichlet(1); p[k, j] ~ Beta(1, 1)
        y[i] ~ Categorical(share); x[i, j] ~ Bernoulli(p[y[i], j])
    """)
    counts = np.bincount(y)
    p = (np.eye(3)[y].T @ x + 1) / (counts[:, None] + 2)
    expected = special.softmax(np.log(counts + 1) + new @ np.log(p).T + (1 - new) @ np.log(1 - p).T, axis=1)
    ahead = model.given(x=x, y=y).infer().predict("y", x=new)
    assert ahead.exact and ahead["y"].probs == approx(expected)
    with pytest.warns(ppl.ModelWarning, match="estimated from 4,000 draws"):
        joint = ahead.joint("y[0]", "y[1]")
    assert joint.probs.sum(axis=1) == approx(expected[0], abs=5 * 0.5 / np.sqrt(4000))
    appended = model.given(x=np.vstack([x, new[:1]]), y=[*y, None]).infer("y")
    assert appended.exact and appended["y"].probs[-1] == approx(expected[0])


@pytest.mark.parametrize(
    "lines",
    [
        "y[i] ~ Bernoulli(0.5); x[i, j] ~ Bernoulli(if y[i] then p else 0.5)",
        "y[0] ~ Bernoulli(0.5); y[i] ~ Bernoulli(if y[i-1] then p else 0.5); x[i, j] ~ Bernoulli(0.2 + y[i] / 2)",
    ],
)
def test_rows_whose_cells_share_an_unknown_are_not_predicted_one_cell_at_a_time(lines):
    post = ppl.model(f"p ~ Beta(1, 1); {lines}").given(y=[1, 1], x=[[1, 0], [1, 1]]).infer(method="exact")
    assert not post.predict("y", x=[[1, 1], [0, 1], [1, 1]], seed=0).exact


@pytest.mark.parametrize(
    "text",
    [
        "a ~ Beta(2, 2); y ~ Bernoulli(0.999999 * a)",
        "a ~ Beta(2, 2); y ~ Bernoulli(a * a)",
        "a ~ Beta(2, 2); y ~ Bernoulli(logit=a)",
        "a: real(0, 0.9) ~ Beta(2, 2); y ~ Bernoulli(a)",
        "a ~ Uniform(0, 0.9); y ~ Bernoulli(a)",
        "a ~ Beta(2, 2); y ~ Bernoulli(a); observe a > 0.1",
        "a ~ Beta(2, 2); y ~ Bernoulli(a); observe factor a",
        "a ~ Beta(2, 2); y ~ Bernoulli(if a > 0.5 then a else 0.5)",
        "a ~ Gamma(2, 2); y ~ Poisson(a + 1e-30)",
        "a ~ Gamma(2, 2); y: 1..9 ~ Poisson(a)",
        "a ~ Gamma(2, 2); b ~ Gamma(2, 2); y ~ Poisson(a * b)",
        "a ~ Gamma(2, 2); b ~ Gamma(2, a); y ~ Poisson(b)",
        "a ~ Gamma(2, 2); y ~ Normal(0, a)",
        "a ~ Gamma(2, 2); y ~ Normal(0, variance=a)",
        "a ~ Gamma(2, 2); y ~ Normal(a, precision=a)",
        "a ~ Gamma(2, 2); m ~ Normal(0, 1); y ~ Normal(m, precision=a)",
        "a ~ Gamma(2, 2); m ~ Normal(0, precision=a); y ~ Normal(m, 1)",
    ],
)
def test_what_is_nearly_conjugate_is_not_taken_for_it(text):
    with pytest.raises(ppl.Unsupported):
        ppl.model(text).given(y=1).infer(method="exact")


COV = np.array([[2, 0.5], [0.5, 1]])
FAMILIES = [
    (d.Bernoulli(0.3), stats.bernoulli(0.3), 1),
    (d.Binomial(7, 0.3), stats.binom(7, 0.3), 2),
    (d.Geometric(0.3), stats.geom(0.3, -1), 4),
    (d.NegativeBinomial(3, 2), stats.nbinom(2, 0.4), 4),
    (d.Poisson(2.5), stats.poisson(2.5), 4),
    (d.Exponential(2), stats.expon(0, 0.5), 0.7),
    (d.Gamma(3, 2), GAMMA, 0.7),
    (d.Categorical([0.2, 0.5, 0.3]), stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3])), 2),
    (d.Multinomial(5, [0.2, 0.5, 0.3]), stats.multinomial(5, [0.2, 0.5, 0.3]), [1, 3, 1]),
    (d.Normal(1, variance=4), stats.norm(1, 2), -0.4),
    (d.MvNormal([1, -1], COV), stats.multivariate_normal([1, -1], COV), [0.3, 0.2]),
]


@pytest.mark.parametrize(("ours", "theirs", "x"), FAMILIES, ids=lambda x: type(x).__name__)
def test_exponential_families(ours, theirs, x):
    eta, expected = ours.natural_parameters, (theirs.logpmf if hasattr(theirs, "logpmf") else theirs.logpdf)(x)
    assert ours.log_prob(x) == approx(expected) == pickle.loads(pickle.dumps(ours)).log_prob(x)
    assert ours.log_base_measure(x) + eta @ ours.sufficient_statistics(x) - ours.log_normaliser() == approx(expected)
    steps, mean, cov = 1e-5 * np.eye(len(eta)), ours.log_normaliser_gradient(), ours.log_normaliser_hessian()
    for function, derivative in ((ours.log_normaliser, mean), (ours.log_normaliser_gradient, cov)):
        assert np.array([(function(eta + h) - function(eta - h)) / 2e-5 for h in steps]) == approx(
            derivative, 1e-5, 1e-7
        )
    statistics = ours.sufficient_statistics(ours.sample(20_000, seed=0))
    assert np.all(np.abs(statistics.mean(axis=0) - mean) < 4.5 * np.sqrt(np.diag(cov) / 20_000))
    if not isinstance(ours, d.Categorical):
        size = np.size(ours.mean)
        assert np.ravel(ours.mean) == approx(mean[:size]) and np.ravel(ours.variance) == approx(np.diag(cov)[:size])
        assert ours.inverse_link(ours.link(ours.mean)) == approx(ours.mean)
    if len(eta) == 1:
        assert ours.link(ours.mean) == approx(eta[0])


def test_a_distribution_checks_its_arguments():
    for make, message in [
        (lambda: d.Normal(0, -1), "must be positive"),
        (lambda: d.Normal(0), "write `Normal"),
        (lambda: d.Poisson(lam=2), "no argument `lam`"),
        (lambda: d.MvNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: d.Cauchy(0, 1).natural_parameters, "no exponential form"),
    ]:
        with pytest.raises(ppl.Error, match=message):
            make()
