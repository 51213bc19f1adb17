"""A def whose factors are the density of the variable that it returns, against SciPy and sums by hand."""

import re

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

import ppl

DEFS = """
def Skew(m, s, a) { y ~ Normal(m, s); observe factor log(2) + logcdf(Normal(0, 1), a * (y - m) / s); return y }
def HalfSkew(m, s, a) { y ~ Normal(m, s); observe factor logcdf(Normal(0, 1), a * (y - m) / s); return y }
def Extreme(m, b) { y ~ Flat(); z = (y - m) / b; observe factor -log(b) - z - exp(-z); return y }
def Power(c, a) { y: real(c, inf) ~ Flat(); observe factor log(a / c) - (a + 1) * log(y / c); return y }
def Cliff(c, a) { y ~ Flat(); observe factor if y > c then log(a / c) - (a + 1) * log(y / c) else -inf; return y }
def Share(a, b) { y: unit ~ Flat(); observe factor logpdf(Beta(a, b), y); return y }
def Twin(m) { y ~ Flat(); observe factor logsumexp([-(y - m)^2 / 2, -(y + m)^2 / 2]) - log(8 * pi) / 2; return y }
def Heavy(m) { y ~ Normal(m, 1); observe factor logpdf(StudentT(2, m, 1), y) - logpdf(Normal(m, 1), y); return y }
def Waiting(r) { y ~ Flat(); observe factor log(r); observe factor -r * y; return y }
def Events(r) { y: count ~ Flat(); observe factor y * log(r) - r - lgamma(y + 1); return y }
def Hurdle(r) {
  y: count ~ Flat()
  observe factor if y == 0 then log(0.3) else log(0.7) + logpdf(Poisson(r), y) - log(1 - exp(-r))
  return y
}
def Urn(n, a, b) { y: 0..n ~ Flat(); observe factor lchoose(n, y) + lbeta(y + a, n - y + b) - lbeta(a, b); return y }
def Die(p) { y: 1..3 ~ Flat(); observe factor log(p[y]); return y }
def Sphere(m) { y: vector[k] ~ Flat(); d = y - m; observe factor -d . d / 2 - log(2 * pi); return y }
def Summed(m) { y[j] ~ Flat(); observe factor -sum((y[j] - m[j])^2 for j) / 2 - log(2 * pi); return y }
def Pulled(m) { y ~ Normal(m, 1); observe factor -y^2; return y }
def Tilted(p) { y ~ Bernoulli(p); observe factor y; return y }
"""
GUMBEL = stats.gumbel_r(1, 2)
SKEW = stats.skewnorm(3)


def model(text, **data):
    return ppl.model(DEFS + text).given(**data)


# Densities


@pytest.mark.parametrize(
    ("line", "y", "expected"),
    [
        ("y[i] ~ Extreme(1, 2)", [0.5, None, 4], GUMBEL.logpdf([0.5, 4])),
        ("y[i] ~ Urn([3, 10][i], 2, 3)", [1, 7], stats.betabinom.logpmf([1, 7], [3, 10], 2, 3)),
        ("y[i] ~ Die([0.2, 0.3, 0.5])", [2, 3], np.log([0.3, 0.5])),
        ("y[i] ~ Sphere([1, 2])", [[1, 2], [0, 0]], stats.norm.logpdf([0, 0, 1, 2])),
        ("y[i] ~ Summed([1, 2])", [[1, 2], [0, 0]], stats.norm.logpdf([0, 0, 1, 2])),
        ("y[i]: positive ~ Waiting(2)", [1, 3], stats.expon.logpdf([1, 3], scale=0.5)),
        ("y[i]: positive ~ Extreme(1, 2)", [1, 3], GUMBEL.logpdf([1, 3]) - GUMBEL.logsf(0)),
        ("y[i]: real(-1, 2) ~ Skew(0, 1, 3)", [1], SKEW.logpdf(1) - np.log(SKEW.cdf(2) - SKEW.cdf(-1))),
        ("y[i]: positive ~ Events(2)", [1, 3], stats.poisson.logpmf([1, 3], 2) - stats.poisson.logsf(0, 2)),
        ("y[i] ~ Extreme(1, 2); observe y[1] > 60", [1, None], GUMBEL.logpdf(1) + GUMBEL.logsf(60)),
        ("y[i] ~ Power(1, 0.7); observe y[0] < 5", [None], stats.pareto.logcdf(5, 0.7)),
        ("y[i] ~ Cliff(1, 2); observe y[0] < 1.2", [None], stats.pareto.logcdf(1.2, 2)),
        ("y[i] ~ Events(3); observe y[0] > 4", [None], stats.poisson.logsf(4, 3)),
        ("y[i] ~ Normal(0, 1); observe factor logpdf(Skew(0, 1, 3), y[i])", [1], SKEW.logpdf(1) + stats.norm.logpdf(1)),
    ],
)
def test_log_evidence(line, y, expected):
    assert model(line, y=y).log_evidence() == approx(np.sum(expected), abs=1e-6)


@pytest.mark.parametrize("skew", ["Skew", "HalfSkew"])
def test_branches_weigh_by_their_densities(skew):
    mixture = model(f"z ~ Bernoulli(0.3); y ~ if z then Extreme(1, 2) else {skew}(0, 1, 3)", y=1)
    joint = [0.7 * SKEW.pdf(1), 0.3 * GUMBEL.pdf(1)]
    assert mixture.query("P(z)") == approx(joint[1] / sum(joint), rel=1e-6)


def test_a_def_is_passed_to_another_as_a_distribution():
    text = "def Noisy(D) { z ~ Bernoulli(0.3); y ~ if z then D else Normal(0, 1); return y }\ny ~ Noisy(Extreme(1, 2))"
    assert model(text, y=1).log_evidence() == approx(np.log(0.3 * GUMBEL.pdf(1) + 0.7 * stats.norm.pdf(1)))


@pytest.mark.parametrize(("name", "limit"), [("Twin(1000)", 997), ("Events(3000)", 3000)])
def test_a_tail_that_quadrature_would_get_wrong_is_refused(name, limit):
    with pytest.raises(ppl.Unsupported, match="accurately"):
        model(f"y ~ {name}; observe y < {limit}").log_evidence()


def test_a_def_that_hides_a_builtin_has_no_closed_form_of_that():
    text = "def Poisson(r) { y ~ Geometric(1 / (1 + r)); observe factor 0 * y; return y }"
    fit = ppl.model(f"{text}\nparam r: positive; y[i] ~ Poisson(r)").given(y=[0, 1, 8]).fit()
    assert fit.log_likelihood == approx(stats.geom.logpmf([1, 2, 9], 0.25).sum())


def test_a_censored_fit_is_scipys():
    y = GUMBEL.rvs(size=30, random_state=1)
    text = "param m; param b: positive; y[i] ~ Extreme(m, b); observe y[i] > 3 where late[i]"
    fit = model(text, y=np.where(y > 3, np.nan, y), late=y > 3).fit()
    expected = stats.gumbel_r.fit(stats.CensoredData(y[y <= 3], right=np.full((y > 3).sum(), 3)))
    assert (fit.params["m"], fit.params["b"]) == approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["Extreme(z, 1)", "Pulled(z)"])
def test_do_cuts_the_factor_off(name):
    assert model(f"z ~ Bernoulli(0.3); y ~ {name}").do(y=2).query("P(z)") == approx(0.3)


def test_an_unrolled_model_keeps_its_densities():
    text = "z ~ Bernoulli(0.3); y[i] ~ Extreme(z, 2); n ~ Urn(4, 1 + z, 2); v ~ Sphere([z, 1])"
    whole = model(text, y=[1, None], n=3, v=[0, 2])
    assert ppl.model(str(whole.unroll())).log_evidence() == approx(whole.log_evidence())


# Factors that do not integrate to 1


def test_a_constant_integral_counts_in_every_cell():
    expected = SKEW.logpdf([1, 2]).sum() - 3 * np.log(2)
    assert model("y[i] ~ HalfSkew(0, 1, 3)", y=[1, 2, None]).log_evidence() == approx(expected, abs=1e-6)


@pytest.mark.parametrize("line", ["y ~ Pulled(m)", "z ~ Bernoulli(0.5); y ~ if z then Pulled(m) else 0"])
def test_a_soft_constraint_bears_on_its_arguments(line):
    posterior = model(f"m ~ Normal(0, 1); {line}").infer("m")
    assert posterior["m"].sd == approx(0.6**0.5)  # the integral is exp(-m² / 3) / √3
    assert posterior.log_evidence == approx(np.log(0.2) / 2)


def test_a_soft_constraint_on_labels():
    weights = [0.8 + 0.2 * np.e, 0.3 + 0.7 * np.e]
    assert model("z ~ Bernoulli(0.5); y ~ Tilted(0.2 + 0.5 * z)").query("P(z)") == approx(weights[1] / sum(weights))


def test_a_constraint_is_noticed_where_the_prior_puts_the_unknown():
    text = "def Capped(m) { y ~ Normal(m, 1); observe factor if y > 5000 then -inf else 0; return y }"
    capped = ppl.model(f"{text}\nm ~ Normal(5000, 1); y ~ Capped(m)").infer("m", method="importance", seed=1)["m"]
    expected = integrate.quad(lambda m: 2 * m * stats.norm.pdf(m) * stats.norm.cdf(-m), -9, 9)[0]
    assert capped.mean - 5000 == approx(expected, abs=5 * capped.mcse)


@pytest.mark.parametrize("options", [{}, {"steps": 2}])
def test_a_soft_constraint_is_not_predicted(options):
    posterior = model("m ~ Normal(0, 1); y[0] ~ Normal(0, 1); y[t] ~ Pulled(m + y[t-1])", y=[1, 2]).infer()
    with pytest.raises(ppl.Unsupported, match="cannot be drawn afresh"):
        posterior.predict("y", **options)


def test_a_soft_constraint_is_no_distribution_for_a_branch():
    with pytest.raises(ppl.ModelError, match="`Pulled` is not known to integrate"):
        model("z ~ Bernoulli(0.5); y ~ if z then Pulled(z) else Normal(0, 1)", y=1)


def test_replicates_of_a_vector_say_that_it_cannot_be_drawn():
    fit = model("param m[j]; y[i] ~ Sphere(m)", y=[[1, 2], [3, 0]]).fit()
    assert fit.params["m"] == approx([2, 1], abs=1e-4)
    with pytest.raises(ppl.Unsupported, match="drawn"):
        fit.predict("y")["y"]


# Draws


def twins(y, u):
    return (stats.norm.cdf(y, 4 * u) + stats.norm.cdf(y, -4 * u)) / 2


def hurdle(y, u):
    return np.where(y < 0, 0, 0.3 + 0.7 * stats.poisson.cdf(y, 200 * u))


def urn(y, u):
    counts = np.arange(9)[:, None, None]
    return np.sum(stats.betabinom.pmf(counts, 8, u / 4, 0.5) * (counts <= y), axis=0)


@pytest.mark.parametrize("rows", [4, 400])
@pytest.mark.parametrize(
    ("line", "cdf"),
    [
        ("~ Skew(u[i], u[i], 5)", lambda y, u: stats.skewnorm.cdf(y, 5, u, u)),
        ("~ HalfSkew(0, u[i], -2)", lambda y, u: stats.skewnorm.cdf(y, -2, 0, u)),
        ("~ Extreme(1000 * u[i], 1e-6)", lambda y, u: stats.gumbel_r.cdf(y, 1000 * u, 1e-6)),
        ("~ Extreme(0, 1e100 * u[i])", lambda y, u: stats.gumbel_r.cdf(y, 0, 1e100 * u)),
        ("~ Power(1e-50 * u[i], 0.7)", lambda y, u: stats.pareto.cdf(y, 0.7, 0, 1e-50 * u)),
        ("~ Cliff(u[i], 2)", lambda y, u: stats.pareto.cdf(y, 2, 0, u)),
        ("~ Share(u[i] / 3, 0.5)", lambda y, u: stats.beta.cdf(y, u / 3, 0.5)),
        ("~ Twin(4 * u[i])", twins),
        ("~ Heavy(u[i])", lambda y, u: stats.t.cdf(y, 2, u)),
        (": real(3, inf) ~ Extreme(u[i], 1)", lambda y, u: 1 - stats.gumbel_r.sf(y, u) / stats.gumbel_r.sf(3, u)),
        ("~ Events(3 * u[i])", lambda y, u: stats.poisson.cdf(y, 3 * u)),
        ("~ Events(1e6 * u[i])", lambda y, u: stats.poisson.cdf(y, 1e6 * u)),
        ("~ Hurdle(200 * u[i])", hurdle),
        ("~ Urn(8, u[i] / 4, 0.5)", urn),
    ],
)
def test_draws_follow_the_density(line, cdf, rows):
    rng = np.random.default_rng(0)
    u = rng.uniform(1, 2, rows)
    y = np.asarray(model(f"y[i] {line}", u=u).sample(20_000 // rows, seed=1)["y"])
    ranks = cdf(y, u)
    if np.all(y == np.floor(y)) and y.max() < 1e9:  # a count's rank is spread evenly over its step
        ranks = rng.uniform(cdf(y - 1, u), ranks)
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 1e-4


def test_predictions_and_the_prior_follow_the_density():
    text = "z ~ Bernoulli(0.5); y[i] ~ Extreme(1 + 0 * z + x[i], 2)"
    bound = model(text, x=[0, 0], y=[1, 2])
    predicted = bound.infer().predict("y", x=[10], seed=1)["y"].draws
    assert stats.kstest(np.ravel(predicted) - 10, GUMBEL.cdf).pvalue > 1e-4
    assert stats.kstest(np.ravel(bound.prior().sample(2000, seed=1)["y"]), GUMBEL.cdf).pvalue > 1e-4


def test_an_invalid_argument_is_blamed():
    with pytest.raises(ppl.ModelError, match="`sd` must be positive"):
        model("s ~ Normal(0, 1); y ~ Skew(0, s, 1)").sample(200, seed=1)


# Normal densities, and the constants that densities lack


@pytest.mark.parametrize(
    ("body", "log_mass"),
    [
        ("y ~ Flat(); observe factor -(y - m)^2 / 8", np.log(8 * np.pi) / 2),
        ("y ~ Flat(); observe factor (2 * y * m - y * y - m^2) / 8 - log(8 * pi) / 2", 0),
        ("y ~ Flat(); observe factor -sum((y - m)^2 * [1, 3][k] for k) / 32", np.log(8 * np.pi) / 2),
        ("y ~ Normal(m, sqrt(8)); observe factor logpdf(Normal(m, sqrt(8)), y)", -np.log(32 * np.pi) / 2),
    ],
)
def test_a_normal_density_is_exact_and_is_predicted(body, log_mass):
    lines = "m ~ Normal(0, 3); y[0] ~ Normal(0, 1); y[t] ~ {}(m + y[t-1]{})"
    own = ppl.model(f"def Own(m) {{ {body}; return y }}\n" + lines.format("Own", "")).given(y=[1, None, 4]).infer()
    builtin = ppl.model(lines.format("Normal", ", 2")).given(y=[1, None, 4]).infer()
    assert own.exact
    assert (own["m"].mean, own["m"].sd) == approx((builtin["m"].mean, builtin["m"].sd), rel=1e-12)
    assert own.log_evidence == approx(builtin.log_evidence + 2 * log_mass, rel=1e-12)
    assert own.predict("y", steps=1)["y"].sd == approx(builtin.predict("y", steps=1)["y"].sd)


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_a_fit_says_what_a_stray_constant_adds():
    y = np.array([0.5, 1, 2, np.nan])
    stray = model("param m; y[i] ~ HalfSkew(m, 1, 3)", y=y).fit()
    proper = model("param m; y[i] ~ Skew(m, 1, 3)", y=y).fit()
    (warning,) = stray.warnings
    amount = float(re.search(r"adds (\S+) to `log_likelihood`", warning)[1])
    assert stray.log_likelihood - amount == approx(proper.log_likelihood, abs=1e-4)
    assert stray.log_likelihood == approx(stray.model.log_evidence())
    assert not proper.warnings
    assert "cannot be compared" in model("param m; y[i] ~ Pulled(m)", y=y[:3]).fit().warnings[0]


def test_a_subscript_on_a_whole_field_is_explained():
    with pytest.raises(ppl.ModelError) as caught:
        ppl.model("phi[r] ~ ICAR(4, a, b); y[r] ~ Poisson(exp(1 + phi[r]))").given(a=[0], b=[1], y=[1, 2])
    assert "for just one, write `phi ~ ...`" in caught.value.hint
