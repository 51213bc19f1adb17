"""What the tables of `test_distributions.py` do not show of the skewed, circular and zero-heavy families."""

import pickle

import mpmath
import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

import ppl
from ppl import distributions


def log_tails(text, x):
    values = ppl.model(f"low = logcdf({text}, {x}); high = logccdf({text}, {x})").sample(names=["low", "high"])
    return values["low"][0], values["high"][0]


@pytest.mark.parametrize(
    ("z", "shape"), [(-30, 5), (-1, 0.01), (-1e-3, 1e4), (0, 1e8), (1e-6, 1e8), (0.4, 2), (2, 0), (30, 3)]
)
def test_skew_normal_tails(z, shape):
    def density(t):
        return 2 * mpmath.npdf(t) * mpmath.ncdf(shape * t)

    def log_beyond(sign, width):
        ends = [z + sign * width * step for step in (0, 1, 4, 16, 64)]
        return mpmath.log(abs(mpmath.quad(lambda t: density(t) / density(z), ends))) + mpmath.log(density(z))

    below, above = log_tails(f"SkewNormal(0, 1, {shape})", z)
    if z <= 0:
        assert below == approx(float(log_beyond(-1, 1 / (1 + shape + abs(z) * (1 + shape**2)))), rel=1e-10)
    elif shape < 1e8:
        assert above == approx(float(log_beyond(1, 1 / (1 + z))), rel=1e-10)
    else:  # it is a half-normal
        assert below == approx(np.log(special.erf(z / 2**0.5)), rel=1e-10)
    assert np.logaddexp(below, above) == approx(0, abs=1e-12)
    assert log_tails(f"SkewNormal(0, 1, {-shape})", -z) == approx((above, below), rel=1e-10)


@pytest.mark.parametrize("shape", [4, -3])
@pytest.mark.parametrize("slope", [0, 60])
def test_a_skew_normal_fit_does_not_stop_at_the_normal(shape, slope):
    """At a shape of 0 the gradient vanishes. With the slope, the data is skewed the other way from its residuals."""
    noise = stats.skewnorm(shape, 100, 20).rvs(300, random_state=1)
    x = -np.sign(shape) * np.random.default_rng(0).exponential(size=300)
    text = "param m; param b; param s; param a; y[i] ~ SkewNormal(m + b * x[i], s, a)"
    fit = ppl.model(text).given(x=x, y=noise + slope * x).fit()
    assert fit.log_likelihood >= stats.skewnorm(*stats.skewnorm.fit(noise)).logpdf(noise).sum()


def test_a_censored_inverse_gaussian_is_fitted():
    times = stats.invgauss(50 / 80, scale=80).rvs(100, random_state=1)
    is_late = times > 70
    text = "param m; param s; y[i] ~ InverseGaussian(m, s); observe y[i] > 70 where late[i]"
    fit = ppl.model(text).given(y=np.where(is_late, np.nan, times), late=is_late).fit()
    ratio, _, shape = stats.invgauss.fit(stats.CensoredData.right_censored(np.minimum(times, 70), is_late), floc=0)
    assert [fit.params["m"], fit.params["s"]] == approx([ratio * shape, shape], rel=1e-4)


def test_the_minimum_of_a_pareto_is_fitted_and_sampled():
    """Under a uniform prior, the posterior of each minimum is proportional to m^(2 n), up to its least value."""
    y = stats.pareto(2, scale=30).rvs(40, random_state=1)
    assert ppl.model("param m; y[i] ~ Pareto(m, 2)").given(y=y).fit().params["m"] == approx(y.min())
    model = ppl.model("m[k] ~ Uniform(1, 100); y[i] ~ Pareto(m[g[i]], 2)").given(y=y, g=np.arange(40) % 2)
    m = model.infer(chains=2, seed=0)["m"]
    assert np.all(abs(m.mean - y.reshape(20, 2).min(axis=0) * 41 / 42) < 4 * m.mcse)


@pytest.mark.parametrize(("n", "a", "b"), [(10**9, 2, 3), (20, 1e15, 3e15), (20, 1e-200, 1e-200), (9000, 0.5, 9000)])
def test_beta_binomial_at_extreme_arguments(n, a, b):
    x = n // 3
    with mpmath.workdps(60):
        ratio = mpmath.beta(mpmath.mpf(a) + x, mpmath.mpf(b) + n - x) / mpmath.beta(a, b)
        expected = float(mpmath.log(mpmath.binomial(n, x) * ratio))
    assert distributions.BetaBinomial(n, a, b).log_prob(x) == approx(expected, rel=1e-10)


def test_beta_binomial_tails_with_trials_that_differ():
    n = np.array([4, 9, 30])
    expected = stats.betabinom(n, 2, 3).cdf(2)
    censored = ppl.model("y[i] ~ BetaBinomial(n[i], 2, 3); observe y[i] <= 2").given(n=n)
    assert censored.log_evidence() == approx(np.log(expected).sum())
    assert distributions.BetaBinomial(n, 2, 3).cdf(2) == approx(expected)


def test_a_zero_inflated_count_is_a_branch_of_a_mixture():
    y = np.array([0, 2, 8])
    text = "z[i] ~ Bernoulli(0.5); y[i] ~ if z[i] then ZeroInflatedPoisson(0.3, 2) else Poisson(9)"
    inflated = 0.3 * (y == 0) + 0.7 * stats.poisson.pmf(y, 2)
    assert ppl.model(text).given(y=y).log_evidence() == approx(np.log((inflated + stats.poisson.pmf(y, 9)) / 2).sum())


# Angles

ANGLES = np.random.default_rng(0).vonmises(3.1, 4, 30)


@pytest.mark.parametrize("concentration", [1e-9, 2, 1e9])
def test_angles_may_count_from_either_place(concentration):
    model = ppl.model(f"y[i] ~ VonMises(3, {concentration})")
    expected = stats.vonmises(concentration, 3).logpdf(ANGLES).sum()
    assert model.given(y=ANGLES).log_evidence() == approx(expected, rel=1e-12)
    assert model.given(y=ANGLES % (2 * np.pi)).log_evidence() == approx(expected, rel=1e-12)


def test_degrees_are_refused():
    with pytest.raises(ppl.DataError, match="which VonMises cannot give"):
        ppl.model("param m; y[i] ~ VonMises(m, 2)").given(y=np.degrees(ANGLES)).fit()


@pytest.mark.parametrize(("mean", "concentration", "x"), [(1, 2, 0.3), (-3, 0.1, 3), (9, 40, -1), (0.5, 900, 1.5)])
def test_von_mises_tails(mean, concentration, x):
    distribution = stats.vonmises(concentration, mean)
    arcs = [integrate.quad(distribution.pdf, *ends, epsabs=0, epsrel=1e-12)[0] for ends in [(-np.pi, x), (x, np.pi)]]
    assert log_tails(f"VonMises({mean}, {concentration})", x) == approx(np.log(arcs), rel=1e-10, abs=1e-11)


@pytest.mark.parametrize(
    ("type", "low", "high"), [("", -np.pi, np.pi), (": real(0, 2 * pi)", 0, 2 * np.pi), (": real(2, 5)", 2, 5)]
)
def test_a_type_chooses_the_range_of_an_angle(type, low, high):
    model = ppl.model(f"y{type} ~ VonMises(-2.5, 1.5)")
    whole = stats.vonmises(1.5, -2.5)
    mass = whole.cdf(high) - whole.cdf(low)
    levels = (whole.cdf(model.sample(5000, seed=0)["y"]) - whole.cdf(low)) / mass
    assert stats.kstest(levels, "uniform").pvalue > 1e-4
    assert model.given(y=3).log_evidence() == approx(whole.logpdf(3) - np.log(mass))


@pytest.mark.parametrize(
    ("data", "event", "arc"),
    [
        (4, "3 < y[1] < 5", (3, 5)),
        (1, "3 < y[1] < 5", (3, 5)),
        (4, "y[1] > 2", (2, 2 * np.pi)),
        (-1, "y[1] > 2", (2, np.pi)),
        (4, "y[1] < 2", (0, 2)),
        (1, "y[1] > 6 or y[1] < 0.5", (6, 2 * np.pi + 0.5)),
        (-1, "3 < y[1] < 4", (3, 4)),
    ],
)
def test_data_and_bounds_choose_the_range_of_an_angle(data, event, arc):
    model = ppl.model(f"y[i] ~ VonMises(3.5, 0.5); observe {event}").given(y=[data, None])
    whole = stats.vonmises(0.5, 3.5)
    chance = integrate.quad(whole.pdf, *arc)[0]
    expected = whole.logpdf(data) + np.log(chance)
    if " or " in event:
        estimate = model.infer(method="importance", draws=20_000, seed=0).log_evidence
        assert estimate == approx(expected, abs=4 / np.sqrt(20_000 * chance))
    else:
        assert model.log_evidence() == approx(expected)


def test_draws_of_an_angle_keep_to_the_range_of_its_latest_data():
    model = ppl.model("param m; y[i] ~ VonMises(m + x[i], 1)").given(x=np.zeros(30))
    for data, start in [(ANGLES % (2 * np.pi), 0), (ANGLES, -np.pi), (ANGLES % (2 * np.pi), 0)]:
        model = model.given(y=data)
        fit = model.fit()
        predicted = fit.predict("y", x=[0], seed=0)["y"].draws
        from_prior = pickle.loads(pickle.dumps(fit.model.prior())).sample(100, seed=0)["y"]
        for draws in (predicted, from_prior):
            assert (np.min(draws), np.max(draws)) == approx((start, start + 2 * np.pi), abs=0.2)


@pytest.mark.parametrize(
    ("lines", "y", "message"),
    [
        ("observe y[1] > 2", [1, None], "does not show where its range ends"),
        ("observe -1 < y[1] < 1", [6, None], "not one turn"),
        ("observe factor logcdf(VonMises(0, 1), y[i])", [1, 4], "from -pi to pi"),
    ],
)
def test_an_angle_is_never_cut_in_silence(lines, y, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.model(f"y[i] ~ VonMises(3, 1); {lines}").given(y=y).log_evidence()


def test_an_unknown_angle_is_sampled_across_the_ends_of_its_range():
    """The posterior is a von Mises, whose mean and concentration are the direction and length of the resultant."""
    resultant = 4 * np.exp(1j * ANGLES).sum() + 0.5
    text = "m ~ VonMises(0, 0.5); y[i] ~ VonMises(m, 4); north = sin(m)"
    north = ppl.model(text).given(y=ANGLES).infer(seed=0)["north"]
    shrinkage = special.i1e(abs(resultant)) / special.i0e(abs(resultant))
    assert north.mean == approx(shrinkage * np.sin(np.angle(resultant)), abs=4 * north.mcse)
    vague = ppl.model("m ~ VonMises(0, 0); y ~ VonMises(m, 1); near = cos(m - 3)").given(y=3)
    near = vague.infer(method="nuts", draws=5000, seed=0)["near"]
    assert near.mean == approx(special.i1(1) / special.i0(1), abs=4 * near.mcse)


# Names


@pytest.mark.parametrize(
    "name", ["ZeroInflatedBeta", "HurdleGamma", "LogitNormal", "LogLogistic", "HalfStudentT", "Zeta", "Pareto2", "sinh"]
)
def test_another_model_is_never_suggested(name):
    with pytest.raises(ppl.ModelError) as caught:
        ppl.model(f"y ~ {name}(1)")
    assert caught.value.hint == "define it with `def`"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Gumble", "Gumbel"), ("Bernuli", "Bernoulli"), ("von_mises", "VonMises"), ("Wald", "InverseGaussian")],
)
def test_a_misspelling_is_corrected(typed, meant):
    with pytest.raises(ppl.ModelError, match=f"`{meant}`"):
        ppl.model(f"y ~ {typed}(1)")
