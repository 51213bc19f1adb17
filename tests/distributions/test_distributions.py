"""One row enrols a distribution in every check against SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppl
from ppl.distributions.densities import FAMILIES


def tabulated(probabilities):
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities))


def ordinal(noise, score, cutpoints):
    return tabulated(np.diff(noise.cdf([-np.inf, *cutpoints, np.inf], loc=score)))


def with_zeros(zero, count, hurdle=False):
    probabilities = count.pmf(np.arange(150))
    if hurdle:
        probabilities[0] = 0
    probabilities *= (1 - zero) / probabilities.sum()
    probabilities[0] += zero
    return tabulated(probabilities)


S = [[2, 0.6], [0.6, 1]]
SCALARS = {
    "Bernoulli(0.3)": stats.bernoulli(0.3),
    "Bernoulli(logit=-1)": stats.bernoulli(special.expit(-1)),
    "Categorical([0.2, 0, 0.5, 0.1, 0.15, 0.05])": stats.rv_discrete(values=(range(6), [0.2, 0, 0.5, 0.1, 0.15, 0.05])),
    "Categorical(logits=[0, 1, -1])": stats.rv_discrete(values=(range(3), special.softmax([0, 1, -1]))),
    "Binomial(7, 0.4)": stats.binom(7, 0.4),
    "Binomial(n=7, logit=0.4)": stats.binom(7, special.expit(0.4)),
    "Poisson(3.5)": stats.poisson(3.5),
    "Poisson(log_rate=1)": stats.poisson(np.e),
    "Geometric(0.3)": stats.geom(0.3, loc=-1),
    "NegativeBinomial(4, 2.5)": stats.nbinom(2.5, 2.5 / 6.5),
    "DiscreteUniform(2..6)": stats.randint(2, 7),
    "OrderedLogistic(0.4, [-1, 0, 2])": ordinal(stats.logistic, 0.4, [-1, 0, 2]),
    "OrderedProbit(cutpoints=[-1, 0, 2], score=0.4)": ordinal(stats.norm, 0.4, [-1, 0, 2]),
    "BetaBinomial(12, 2, 0.7)": stats.betabinom(12, 2, 0.7),
    "ZeroInflatedPoisson(0.3, log_rate=1)": with_zeros(0.3, stats.poisson(np.e)),
    "ZeroInflatedNegativeBinomial(0.3, 4, 2.5)": with_zeros(0.3, stats.nbinom(2.5, 2.5 / 6.5)),
    "ZeroInflatedBinomial(0.3, 7, 0.4)": with_zeros(0.3, stats.binom(7, 0.4)),
    "HurdlePoisson(0.05, 1.5)": with_zeros(0.05, stats.poisson(1.5), hurdle=True),
    "HurdleNegativeBinomial(0.05, 1, 0.5)": with_zeros(0.05, stats.nbinom(0.5, 0.5 / 1.5), hurdle=True),
    "SkewNormal(1, 2, -4)": stats.skewnorm(-4, 1, 2),
    "Gumbel(1, 2)": stats.gumbel_r(1, 2),
    "Pareto(2, 3.5)": stats.pareto(3.5, scale=2),
    "InverseGaussian(2, 3)": stats.invgauss(2 / 3, scale=3),
    "Normal(1, 2)": stats.norm(1, 2),
    "Normal(1, variance=4)": stats.norm(1, 2),
    "Normal(precision=4, mean=1)": stats.norm(1, 0.5),
    "StudentT(5, 1, 2)": stats.t(5, 1, 2),
    "Cauchy(1, 2)": stats.cauchy(1, 2),
    "Laplace(1, 2)": stats.laplace(1, 2),
    "Logistic(1, 2)": stats.logistic(1, 2),
    "LogNormal(0.5, 0.7)": stats.lognorm(0.7, scale=np.exp(0.5)),
    "Exponential(2)": stats.expon(scale=0.5),
    "Gamma(2.5, 2)": stats.gamma(2.5, scale=0.5),
    "Gamma(0.4, scale=2)": stats.gamma(0.4, scale=2),
    "InverseGamma(5, 2)": stats.invgamma(5, scale=2),
    "Weibull(1.5, 2)": stats.weibull_min(1.5, scale=2),
    "Beta(2, 0.7)": stats.beta(2, 0.7),
    "Uniform(-1, 3)": stats.uniform(-1, 4),
}
ARRAYS = {
    f"MvNormal([1, -1], {S})": stats.multivariate_normal([1, -1], S),
    f"MvNormal(0, precision={S})": stats.multivariate_normal([0, 0], np.linalg.inv(S)),
    "MvNormal([1, -1], cholesky=[[2, 0], [1, 1]])": stats.multivariate_normal([1, -1], [[4, 2], [2, 2]]),
    f"MvStudentT(3.5, [1, -1], {S})": stats.multivariate_t([1, -1], S, df=3.5),
    "Dirichlet([2, 0.8, 3])": stats.dirichlet([2, 0.8, 3]),
    "Multinomial(6, [0.2, 0.5, 0.3])": stats.multinomial(6, [0.2, 0.5, 0.3]),
    f"Wishart(4.5, {S})": stats.wishart(4.5, S),
    f"InverseWishart(4.5, {S})": stats.invwishart(4.5, S),
}
DRAWS, LEAST_P = 20_000, 1e-4


def is_discrete(distribution):
    return isinstance(getattr(distribution, "dist", distribution), stats.rv_discrete)


def assert_drawn_from(draws, distribution):
    """Randomising within each atom makes the distribution function uniform for discrete draws too."""
    levels = distribution.cdf(draws)
    if is_discrete(distribution):
        levels = levels - np.random.default_rng(0).random(len(draws)) * distribution.pmf(draws)
    assert stats.kstest(levels, "uniform").pvalue > LEAST_P


def test_the_tables_cover_every_family():
    assert {text.partition("(")[0] for text in (*SCALARS, *ARRAYS)} | {"LKJ", "Flat", "VonMises"} == set(FAMILIES)


@pytest.mark.parametrize("text", SCALARS)
def test_density_tails_and_moments(text):
    distribution = SCALARS[text]
    points = distribution.ppf([0.001, 0.1, 0.45, 0.8, 0.999])
    expected = distribution.logpmf(points) if is_discrete(distribution) else distribution.logpdf(points)
    np.testing.assert_allclose(ppl.model(f"x ~ {text}").cases({"x": points}).log_evidence(), expected, rtol=1e-10)
    tails = ppl.model(f"low[i] = logcdf({text}, x[i]); high[i] = logccdf({text}, x[i])").given(x=points)
    found = tails.sample(names=["low", "high"])
    np.testing.assert_allclose(
        np.exp([found["low"][0], found["high"][0]]), [distribution.cdf(points), distribution.sf(points)], 1e-9, 1e-15
    )
    marginal = ppl.model(f"x ~ {text}").infer(method="exact")["x"]
    np.testing.assert_allclose([marginal.mean, marginal.sd], [distribution.mean(), distribution.std()], rtol=1e-10)
    np.testing.assert_allclose(marginal.quantile([0.123, 0.789]), distribution.ppf([0.123, 0.789]), rtol=1e-8)


@pytest.mark.parametrize("text", SCALARS)
def test_sampler(text):
    assert_drawn_from(ppl.model(f"x ~ {text}").sample(DRAWS, seed=0)["x"], SCALARS[text])


@pytest.mark.parametrize("text", SCALARS)
def test_sampler_inside_a_native_recurrence(text):
    model = ppl.model(f"plate t in {DRAWS}; x[0] ~ {text}; x[t] ~ if x[t-1] == x[t-1] then {text} else {text}")
    assert_drawn_from(model.sample(seed=0)["x"][0], SCALARS[text])


@pytest.mark.parametrize("text", ARRAYS)
def test_vectors_and_matrices(text):
    distribution, model = ARRAYS[text], ppl.model(f"x ~ {text}")
    theirs = distribution.rvs(DRAWS, random_state=0)
    for point in theirs[:3]:
        expected = distribution.logpmf(point) if text.startswith("Multinomial") else distribution.logpdf(point)
        assert model.given(x=point).log_evidence() == pytest.approx(expected, rel=1e-10)
    ours = model.sample(DRAWS, seed=0)["x"].reshape(DRAWS, -1)
    for weights in np.random.default_rng(0).normal(size=(3, ours.shape[1])):
        assert stats.ks_2samp(ours @ weights, theirs.reshape(DRAWS, -1) @ weights).pvalue > LEAST_P


def test_lkj():
    """A correlation of a d x d matrix is Beta(eta - 1 + d / 2) on both sides, stretched over -1..1."""
    draws = ppl.model("x: correlation[4] ~ LKJ(1.5)").sample(DRAWS, seed=0)["x"]
    for row, column in [(0, 1), (1, 3), (2, 3)]:
        assert_drawn_from(draws[:, row, column], stats.beta(2.5, 2.5, -1, 2))
    two = ppl.model("x: correlation[2] ~ LKJ(1.5)").given(x=[[1, 0.3], [0.3, 1]])
    assert two.log_evidence() == pytest.approx(stats.beta(1.5, 1.5, -1, 2).logpdf(0.3))
    uniform = ppl.model("x: correlation[3] ~ LKJ(1)").given(x=np.eye(3))
    assert uniform.log_evidence() == pytest.approx(-np.log(np.pi**2 / 2))  # the volume of the 3 x 3 correlations


def test_flat():
    assert ppl.model("x: positive ~ Flat()").given(x=3).log_evidence() == 0
    with pytest.raises(ppl.Unsupported, match="improper"):
        ppl.model("x ~ Flat()").sample()


@pytest.mark.parametrize(("low", "high"), [(0, np.inf), (-1, 0.5), (17, 20)])
def test_truncation(low, high):
    model, distribution = (
        ppl.model(f"x: real({low}, {high}) ~ Normal(1, 2)"),
        stats.truncnorm((low - 1) / 2, (high - 1) / 2, 1, 2),
    )
    assert_drawn_from(model.sample(DRAWS, seed=0)["x"], distribution)
    assert model.given(x=distribution.median()).log_evidence() == pytest.approx(
        distribution.logpdf(distribution.median())
    )


def test_a_truncation_s_normaliser_moves_the_posterior():
    post = ppl.model("mu ~ DiscreteUniform(-2..2); x: positive ~ Normal(mu, 1)").given(x=0.4).infer()
    weights = [stats.norm.pdf(0.4, mu) / integrate.quad(stats.norm(mu).pdf, 0, np.inf)[0] for mu in range(-2, 3)]
    np.testing.assert_allclose(post["mu"].probs, weights / np.sum(weights))


def test_censoring_uses_the_tail():
    model = ppl.model("k ~ DiscreteUniform(1..2); T[i] ~ Exponential(k); observe T[i] > c[i] where censored[i]")
    model = model.given(T=[0.5, None], c=[9, 2], censored=[False, True])
    weights = np.array([k * np.exp(-0.5 * k) * np.exp(-2 * k) for k in (1, 2)]) / 2
    np.testing.assert_allclose(model.infer("k")["k"].probs, weights / weights.sum())
    assert model.sample(200, seed=0)["T"][:, 1].min() > 2


def test_an_ordered_vector():
    draws = ppl.model("x: ordered[3] ~ Uniform(0, 1)").sample(DRAWS, seed=0)["x"]
    assert_drawn_from(draws[:, 1], stats.beta(2, 2))


def test_a_normal_takes_its_standard_deviation():
    model = ppl.model("x ~ Normal(0, 3); y ~ Normal(2 * x, 4)")
    assert abs(model.sample(DRAWS, seed=0)["y"].var() - 52) < 4 * 52 * np.sqrt(2 / DRAWS)


@pytest.mark.parametrize(
    ("distribution", "shares"),
    [
        ("DiscreteUniform(1..3)", {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
        ("DiscreteUniform({4, 1})", {1: 0.5, 4: 0.5}),
        ("Categorical([0.2, 0.8])", {0: 0.2, 1: 0.8}),
        ("Categorical({5: 0.2, 2: 0.8})", {5: 0.2, 2: 0.8}),
    ],
)
def test_a_branch_over_a_few_labels_beside_one_over_counts(distribution, shares):
    p, y = np.array([shares.get(n, 0) for n in range(6)]), np.arange(6)
    model = ppl.model(f"c[i] ~ Bernoulli(0.5); y[i] ~ if c[i] then {distribution} else Poisson(3)")
    assert model.given(y=y).infer("c")["c"].prob(1) == pytest.approx(p / (p + stats.poisson.pmf(y, 3)))
    text = f"c ~ Bernoulli(0.5); y ~ if c then {distribution} else Binomial(5, 0.5)"
    assert ppl.model(text).infer("y")["y"].probs == pytest.approx((p + stats.binom.pmf(y, 5, 0.5)) / 2)
    draws = ppl.model(text).sample(200, seed=0)
    assert set(draws["y"][draws["c"] == 1]) == set(shares)


def test_such_a_branch_keeps_its_labels_when_its_plate_is_written_out():
    model = ppl.model(
        "plate i in 1; c[i] ~ Bernoulli(0.5); y[i] ~ if c[i] then DiscreteUniform({4, 1}) else Binomial(1, 0)"
    )
    assert model.unroll().query("E(`y[0]`)") == pytest.approx(1.25)


def test_a_type_cuts_such_a_branch_down():
    model = ppl.model("c ~ Bernoulli(0.5); y: positive ~ if c then DiscreteUniform(-1..2) else Poisson(3)")
    other = stats.poisson.pmf(2, 3) / stats.poisson.sf(0, 3)
    assert model.given(y=2).query("P(c = 1)") == pytest.approx(0.5 / (0.5 + other))
    with pytest.raises(ppl.ModelError, match="a few fractions"):
        ppl.model("c ~ Bernoulli(0.5); y ~ if c then DiscreteUniform({0.5, 1}) else Poisson(3)").sample(1)


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("y: real(1, 5) ~ DiscreteUniform(0..3)", 2),
        ("y: positive ~ Categorical([0.5, 0.25, 0.25])", 1.5),
        ("y: positive ~ Bernoulli(0.5)", 1),
        ("y: count ~ DiscreteUniform({-2, 0, 0.5, 1})", 0.5),
        ("y: unit ~ DiscreteUniform(0..3)", 0.5),
        ("c ~ Bernoulli(0.5); y: positive ~ Table(c) { 0: [0.2, 0.4, 0.4]; 1: [0.5, 0.5, 0] }", 1.25),
        ("n ~ DiscreteUniform(1..2); y: real(0, n) ~ DiscreteUniform(0..3)", 0.75),
    ],
)
def test_a_type_of_numbers_cuts_down_a_distribution_over_labels(text, mean):
    assert ppl.model(text).query("E(y)") == pytest.approx(mean)
    draws = ppl.model(text).sample(2000, seed=0)["y"]
    assert abs(draws.mean() - mean) <= 4 * draws.std() / np.sqrt(2000)


def test_a_type_must_leave_some_label():
    with pytest.raises(ppl.ModelError, match="no probability"):
        ppl.model("y: positive ~ DiscreteUniform(-3..0)").infer("y")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y ~ if c then Categorical({1: 0.2, 2: 0.8}) else Bernoulli(0.4)", "this can give 0"),
        ("y ~ if c then Categorical([0.2, 0.8]) else DiscreteUniform(0..2)", "this can give 2"),
        ("y: count ~ Flat()", "finite type"),
        ("y: positive ~ if c then -1 else Exponential(1)", "`y` must be"),
        ("y: unit ~ if c then 2 else Beta(1, 1)", "`y` must be"),
        ("y ~ if c then Bernoulli(0.2) else c + 4", "this can give 4"),
    ],
)
def test_no_distribution_is_changed_in_silence(line, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.model(f"c ~ Bernoulli(0.5); {line}").infer("y")


def test_a_categorical_value_has_no_probability_outside_its_outcomes():
    assert np.exp(ppl.distributions.Categorical([0.2, 0.8]).log_prob([0, 5, -1, 0.5])) == pytest.approx([0.2, 0, 0, 0])


def test_infinity_has_no_density():
    families = ppl.distributions
    assert families.Gamma(2, 1).log_prob([np.inf, 1]) == pytest.approx([-np.inf, stats.gamma.logpdf(1, 2)])
    assert families.Poisson(3).log_prob(np.inf) == families.MvNormal([0, 0], S).log_prob([np.inf, np.inf]) == -np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((-1,), "whole"), ((2.5,), "whole"), (("3",), "whole"), ((10**12,), "limit"), ((1, -1), "seed")],
)
def test_draws_that_cannot_be_made(arguments, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.distributions.Normal(0, 1).sample(*arguments)


def test_a_caller_cannot_undo_the_type_that_a_def_gives():
    text = "def Half() { h: positive ~ Normal(0, 1); return h }\n"
    assert ppl.model(text + "x: positive ~ Half()").sample(100, seed=0)["x"].min() > 0
    with pytest.raises(ppl.ModelError, match="two types"):
        ppl.model(text + "x: real ~ Half()").sample(1)


@pytest.mark.parametrize(
    "distribution",
    [
        "Table(n) { 0: [0.9, 0.1]; 1: [0.2, 0.8] }",
        "match n { 0: Bernoulli(0.1); 1: Bernoulli(0.8) }",
    ],
)
def test_an_intervention_needs_a_row(distribution):
    model = ppl.model(f"a ~ Bernoulli(0.5); n = a + 0 * a\ny ~ {distribution}")
    assert model.do(n=1).query("P(y = 1)") == pytest.approx(0.8)
    with pytest.raises(ppl.ModelError, match="row"):
        model.do(n=2).query("P(y = 1)")


def test_a_subscript_picks_whole_distributions():
    rows = ppl.distributions.Dirichlet([[1, 2], [3, 4]])
    assert str(rows[1]) == str(rows[..., 1]) == "Dirichlet([3, 4])"
    with pytest.raises(IndexError, match="1-dimensional"):
        rows[:, 0]
