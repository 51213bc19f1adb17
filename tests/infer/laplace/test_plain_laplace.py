"""Laplace's approximation with no latent block, against closed forms and quadrature."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

import ppl
from ppl.infer import standing_in


def laplace(model, *names, **options):
    return model.infer(*names, method="laplace", seed=0, **options)


def test_the_evidence_of_a_rate_is_stirlings_formula_until_the_weights_correct_it():
    model = ppl.model("rate ~ Gamma(2, 1); y[i] ~ Poisson(rate)").given(y=[0, 1, 0])
    post = laplace(model)
    a, b = 3, 4
    stirling = a * math.log(a / b) - a + math.log(2 * math.pi / a) / 2
    assert post.method == "Laplace" and not post.exact and not post.warnings
    assert post.diagnostics["log_evidence_at_mode"] == approx(stirling, abs=1e-4)
    assert abs(post.log_evidence - model.log_evidence()) < 4 * post.diagnostics["log_evidence_se"] < 0.002
    assert abs(post["rate"].mean - a / b) < 4 * post["rate"].mcse
    assert stats.kstest(post["rate"].draws[0], stats.gamma(a, scale=1 / b).cdf).statistic < 1.6 / math.sqrt(4000)


def test_a_density_that_is_normal_in_its_own_coordinates_is_exact():
    post = laplace(ppl.model("s ~ LogNormal(1, 2); y ~ Normal(log(s), 1); u = log(s)").given(y=3))
    assert (post["u"].mean, post["u"].sd) == approx((2.6, math.sqrt(0.8)), abs=1e-6)
    assert post.log_evidence == approx(stats.norm.logpdf(3, 1, math.sqrt(5)), abs=1e-6)


def test_finite_unknowns_are_summed_out_and_drawn_back():
    model = ppl.model("p ~ Beta(2, 2); z[i] ~ Bernoulli(p); y[i] ~ Normal(2 * z[i], 1)").given(y=[0.1, 2.2, 1, 1.8])
    post = laplace(model)
    exact = model.infer(method="exact")
    assert abs(post["p"].mean - exact["p"].mean) < 4 * post["p"].mcse
    assert np.all(np.abs(post["z"].mean - exact["z"].mean) < 4 * post["z"].mcse)


def test_each_of_two_peaks_gets_its_mass_and_a_warning():
    with pytest.warns(ppl.ModelWarning, match="2 peaks that differ in `m`"):
        post = laplace(ppl.model("m ~ Normal(2, 10); y[i] ~ Cauchy(m, 1)").given(y=[-10, 10]))

    def density(m):
        return stats.norm.pdf(m, 2, 10) * stats.cauchy.pdf(10, m) * stats.cauchy.pdf(-10, m)

    grid = np.linspace(-60, 60, 12001)
    total = integrate.trapezoid(density(grid), grid)
    assert abs(post["m"].mean - integrate.trapezoid(grid * density(grid), grid) / total) < 4 * post["m"].mcse
    assert abs(post.log_evidence - math.log(total)) < 4 * post.diagnostics["log_evidence_se"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a ~ Flat()\nb ~ Flat(); y ~ Cauchy(a + b, 1); observe y = 1", "needs a peak, but along `[ab]`"),
        ("s: positive ~ Flat(); u ~ Normal(0, s); y ~ Bernoulli(sigmoid(u)); observe y = 1", "along `s`"),
        ("a ~ Normal(0, 1); b ~ Normal(0, 1); observe a > b", "has a jump in `a`"),
        ("m ~ VonMises(0, 1); y ~ VonMises(m, 2); observe y = 1", "`m` is an angle"),
    ],
)
def test_a_model_with_no_normal_is_declined_by_name_and_line(text, says):
    with pytest.raises(ppl.Unsupported, match=says) as caught:
        laplace(ppl.model(text))
    assert caught.value.line is not None


def test_a_model_with_no_continuous_unknown_is_declined():
    with pytest.raises(ppl.Unsupported, match="needs a continuous unknown"):
        laplace(ppl.model("a ~ Bernoulli(0.3)"))


def test_a_kink_is_not_silent():
    with pytest.warns(ppl.ModelWarning, match="the peak is a kink along `b`"):
        laplace(ppl.model("b ~ Laplace(0, 0.1); y ~ Normal(b, 5)").given(y=1))


@pytest.mark.slow
def test_a_bent_ridge_fails_the_check_and_is_left_to_the_sampler(monkeypatch):
    model = ppl.model("a ~ Normal(0, 3); b ~ Normal(0, 10); y ~ Logistic(b - a^2, 0.5)").given(y=1)
    with pytest.warns(ppl.ModelWarning, match="fits the posterior loosely|Pareto k"):
        laplace(model)
    monkeypatch.setattr(standing_in, "MOST_SAMPLING_WORK", 0)
    post = model.infer(seed=0)
    assert post.method == "NUTS" and post.warnings[-1].startswith("Laplace was tried first, but")


@pytest.mark.slow
def test_the_components_of_a_mixture_are_matched_and_its_copies_are_one_peak():
    y = np.concatenate([stats.norm.ppf((np.arange(15) + 0.5) / 15, mean) for mean in (-3, 3)])
    post = laplace(
        ppl.model("plate k in 2; mu[k] ~ Normal(0, 5); z[i] ~ Bernoulli(0.5); y[i] ~ Normal(mu[z[i]], 1)").given(y=y)
    )
    assert post["mu"].mean == approx([-3, 3], abs=0.03) and post.log_evidence is None
    assert post.warnings == ["no log evidence is given: it would be that of one order of the components"]


@pytest.mark.slow
def test_a_funnel_that_is_no_gaussian_block_agrees_with_quadrature():
    y = np.array([-2.0, -0.5, 0.3, 1.0, 2.5, 4.0])
    post = laplace(ppl.model("tau ~ Exponential(1); u[k] ~ Logistic(0, tau); y[k] ~ Normal(u[k], 1)").given(y=y))
    tau = np.linspace(0.005, 8, 800)
    effects = tau[:, None] * stats.logistic.ppf((np.arange(2000) + 0.5) / 2000)
    weights = np.exp(-tau) * np.prod([stats.norm.pdf(each, effects).mean(axis=1) for each in y], axis=0)
    assert abs(post["tau"].mean - np.average(tau, weights=weights)) < 4 * post["tau"].mcse
    assert (
        abs(post.log_evidence - math.log(integrate.trapezoid(weights, tau))) < 4 * post.diagnostics["log_evidence_se"]
    )
