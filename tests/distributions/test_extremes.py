"""Densities, tails and their slopes at extreme arguments, against mpmath."""

import math
import warnings

import numpy as np
import precise
import pytest
import sweep
from mpmath import mp, mpf
from pytest import approx
from scipy import stats

import ppl
from ppl import distributions
from ppl.distributions.densities import FAMILIES


def assert_swept(name, count, seed):
    comparisons = [
        comparison
        for point in sweep.points(name, count, seed)
        for comparison in sweep.compare(name, point, sweep.expected(name, point))
    ]
    assert [comparison for comparison in comparisons if not comparison.error <= 1] == []


def test_the_sweep_covers_every_family_over_one_number():
    scalars = {name for name, family in FAMILIES.items() if not family.event_rank}
    of_vectors = {"Categorical", "OrderedLogistic", "OrderedProbit"}
    with_summed_tails = {"BetaBinomial", "SkewNormal", "VonMises"}  # which test_library.py checks at chosen points
    assert scalars - set(precise.FORMULAS) == {"Flat", *of_vectors, *with_summed_tails}


@pytest.mark.parametrize("name", [name for name in precise.FORMULAS if not name.startswith(("ZeroInflated", "Hurdle"))])
def test_a_slice_of_the_sweep(name):
    assert_swept(name, 4, seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", precise.FORMULAS)
def test_the_whole_sweep(name):
    assert_swept(name, 600, seed=2)


def precisely(name, *point):
    with mp.workdps(700):
        return [float(value) for value in precise.evaluate(name, [mpf(x) for x in point])]


@pytest.mark.parametrize(
    ("name", "args", "x"),
    [
        ("StudentT", (1e15, 0, 1), 1.3),
        ("StudentT", (1e300, 0, 1), -40),
        ("Cauchy", (0, 1e-300), -1e300),
        ("Gamma", (1e300, 1e300), 1),
        ("InverseGamma", (1e20, 1e20), 1),
        ("Beta", (1e300, 1e300), 0.5),
        ("Weibull", (1e200, 3), 3),
        ("Poisson", (1e18,), 1e18),
        ("Binomial", (2.0**70, 0.25), 2.0**68),
        ("Binomial", (1e300, 1e-300), 2),
        ("NegativeBinomial", (6, 1e17), 4),
    ],
)
def test_a_value_that_needs_no_rounding_keeps_its_digits(name, args, x):
    distribution = getattr(distributions, name)(*args)
    density, below, _ = precisely(name, x, *args)
    assert distribution.log_prob(x) == approx(density, abs=1e-10)
    assert distribution.cdf(x) == approx(math.exp(below), rel=1e-9)


def test_a_negative_binomial_fitted_to_narrow_counts_is_the_poisson():
    y = np.random.default_rng(3).binomial(20, 0.3, 100)
    model = ppl.model("param mu: positive; param phi: positive; y[i] ~ NegativeBinomial(mu, phi)").given(y=y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.ModelWarning)  # phi has no finite best value
        assert model.fit().log_likelihood == approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("T ~ Gamma(2, 1); observe T > 900", math.log(901) - 900),
        ("T ~ Gamma(2, 1); observe T > 900; observe T < 901", math.log(901 - 902 / math.e) - 900),
        ("T ~ Gamma(2, 1); observe T < 1e-200", -400 * math.log(10) - math.log(2)),
        ("T ~ Beta(1, 5000); observe T > 0.5", -5000 * math.log(2)),
        ("T ~ Poisson(2000); observe T <= 1", math.log(2001) - 2000),
        ("T ~ Binomial(3000, 0.5); observe T >= 2999", math.log(3001) - 3000 * math.log(2)),
        ("T ~ NegativeBinomial(1, 1); observe T >= 5000", -5000 * math.log(2)),
        ("T ~ Weibull(50, 1); observe T < 1e-10", -500 * math.log(10)),
        ("T ~ Normal(0, 1e20); observe T > 0; observe T < 1", stats.norm.logpdf(0, 0, 1e20)),
        ("T ~ Cauchy(0, 1); observe T > -1e-30; observe T < 1e-30", math.log(2e-30 / math.pi)),
        ("observe factor logccdf(Categorical(logits=[0, -2000]), 0)", -2000),
    ],
)
def test_evidence_in_a_far_tail_or_a_narrow_interval(text, expected):
    assert ppl.model(text).log_evidence() == approx(expected, rel=1e-11)


def test_a_truncation_to_a_far_tail():
    model = ppl.model("T: real(900, inf) ~ Gamma(2, 1)")
    assert model.given(T=901).log_evidence() == approx(-1)
    draws = model.sample(400, seed=0)["T"]
    assert stats.kstest(draws, lambda x: 1 - (x + 1) / 901 * np.exp(900 - x)).pvalue > 1e-4


@pytest.mark.parametrize("line", ["Gamma(exp(a[i]), exp(a[i]) / m[i])", "StudentT(3, m[i], exp(-10 * a[i]))"])
def test_a_plate_in_which_only_some_cells_are_extreme(line):
    model = ppl.model(f"b ~ Flat(); a[i] = b * k[i]; y[i] ~ {line}")
    model = model.given(k=[0.1, 1, 0.2, 0.3, 0.1, 0.2], m=[1, 2, 3, 4, 5, 6], y=[1.1, 2 + 2**-22, 2, 5, 5, 7])
    for b in (1.0, 30.0):
        value, gradient = model.density()(np.array([b]))
        up, middle, down = (model.given(b=b + step).log_evidence() for step in (1e-4, 0, -1e-4))
        assert value == approx(middle, rel=1e-9)
        assert gradient[0] == approx((up - down) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("argument", ["1 - sigmoid(z)", "sigmoid(-z)", "1 - (1 - exp(-z))"])
def test_a_probability_written_as_a_complement_keeps_its_tail(argument):
    assert ppl.model(f"y ~ Bernoulli({argument})").given(z=50, y=1).log_evidence() == approx(-50)


@pytest.mark.parametrize(
    "lines",
    [
        "y ~ Bernoulli(1 / (1 + exp(z)))",
        "y ~ Bernoulli(1 - 1 / (1 + exp(-z)))",
        "p = sigmoid(-z); y ~ Bernoulli(p)",
        "p = 1 / (1 + exp(z)); y ~ Binomial(1, p)",
        "rate = exp(-z); y ~ Poisson(rate)",
        "y ~ Bernoulli(1); observe factor -log(1 + exp(z))",
    ],
)
def test_a_link_keeps_its_tail_however_it_is_written(lines):
    assert ppl.model(lines).given(z=800, y=1).log_evidence() == approx(-800)
    value, gradient = ppl.model(f"z ~ Flat(); {lines}").given(y=1).density()(np.array([800.0]))
    assert (value, gradient[0]) == approx((-800, -1))


def test_a_link_that_is_set_is_read_as_set():
    model = ppl.model("p = sigmoid(z); y ~ Bernoulli(p)").given(z=800)
    assert model.do(p=0.25).given(y=0).log_evidence() == approx(math.log(0.75))


def log_multigamma(a, d):
    return d * (d - 1) / 4 * mp.log(mp.pi) + mp.fsum(mp.loggamma(a - mpf(j) / 2) for j in range(d))


@pytest.mark.parametrize("size", [3.0, 2.0**15, 2.0**50])
def test_vectors_and_matrices_at_a_large_shape(size):
    shares, scale, r = np.array([0.125, 0.375, 0.5]), np.array([[4.0, 2], [2, 2]]), size**-0.5
    counts = 8 * size * shares
    x = size * scale + size**0.5 * np.array([[1, 0.5], [0.5, 0.25]])
    with mp.workdps(60):
        powers = [(mpf(n), mp.log(p)) for n, p in zip(counts, shares, strict=True)]
        dirichlet = mp.loggamma(8 * size) + mp.fsum((n - 1) * log_p - mp.loggamma(n) for n, log_p in powers)
        multinomial = mp.loggamma(mpf(8 * size) + 1) + mp.fsum(n * log_p - mp.loggamma(n + 1) for n, log_p in powers)
        df, log_det = mpf(size), mp.log(mp.det(mp.matrix(x)))
        ratio = mp.inverse(mp.matrix(scale)) * mp.matrix(x)
        shared = df / 2 * (log_det - mp.log(4)) - (ratio[0, 0] + ratio[1, 1]) / 2 - df * mp.log(2)
        shared -= log_multigamma(df / 2, 2)
        wishart, inverse_wishart = shared - 1.5 * log_det, shared - 1.5 * mp.log(4)
        lkj = (df - 1) * mp.log1p(-(mpf(r) ** 2)) - precise.log_beta(df, mpf(0.5))
    assert distributions.Dirichlet(counts).log_prob(shares) == approx(float(dirichlet), abs=1e-9)
    assert distributions.Multinomial(8 * size, shares).log_prob(counts) == approx(float(multinomial), abs=1e-9)
    assert distributions.Wishart(size, scale).log_prob(x) == approx(float(wishart), abs=1e-7)
    assert distributions.InverseWishart(size, x).log_prob(scale) == approx(float(inverse_wishart), abs=1e-7)
    correlated = ppl.model("x: correlation[2] ~ LKJ(eta)").given(eta=size, x=[[1, r], [r, 1]])
    assert correlated.log_evidence() == approx(float(lkj), abs=1e-9)


@pytest.mark.parametrize(("a", "b"), [(1e15, 3e15), (1e300, 1e300), (1e300, 1), (1e-300, 1e-300), (1e-200, 1e100)])
def test_conjugate_evidence_at_extreme_shapes(a, b):
    with mp.workdps(400):
        coin = float(precise.log_beta(mpf(a) + 2, mpf(b) + 1) - precise.log_beta(mpf(a), mpf(b)))
        count = float(precise.negative_binomial(mpf(3), mpf(a) / b, mpf(a)))
    given = {"a": a, "b": b}
    assert ppl.model("p ~ Beta(a, b); y[i] ~ Bernoulli(p)").given(given, y=[1, 0, 1]).log_evidence() == approx(coin)
    die = ppl.model("p ~ Dirichlet([b, a]); y[i] ~ Categorical(p)").given(given, y=[1, 0, 1])
    assert die.log_evidence() == approx(coin)
    assert ppl.model("r ~ Gamma(a, b); y ~ Poisson(r)").given(given, y=3).log_evidence() == approx(count)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("p ~ Beta(1e15, 3e15); y ~ Binomial(6, p)", stats.binom(6, 0.25)),
        ("p ~ Beta(1e15, 3e15); y ~ Geometric(p)", stats.geom(0.25, loc=-1)),
        ("r ~ Gamma(1e15, 5e14); y ~ Poisson(r)", stats.poisson(2)),
        ("r ~ Gamma(1e15, 5e14); y ~ Exponential(r)", stats.expon(scale=0.5)),
        ("r ~ Gamma(1e15, 4e15); y ~ Normal(0, precision=r)", stats.norm(0, 2)),
    ],
)
def test_a_prior_that_is_nearly_sure_predicts_as_its_value_does(text, limit):
    model = ppl.model(text)
    assert model.query("P(y <= 2)") == approx(limit.cdf(2), rel=1e-9)
    density = limit.logpmf if hasattr(limit.dist, "logpmf") else limit.logpdf
    assert model.given(y=2).log_evidence() == approx(density(2), rel=1e-9)


def test_moments_at_a_large_shape():
    assert distributions.Beta(1e200, 1e200).variance == approx(0.125e-200, rel=1e-9, abs=0)
    assert distributions.Weibull(1e12, 1).variance == approx(math.pi**2 / 6e24, rel=1e-9, abs=0)
    assert distributions.Dirichlet([1e20, 1]).variance == approx([1e-40, 1e-40], rel=1e-9, abs=0)
