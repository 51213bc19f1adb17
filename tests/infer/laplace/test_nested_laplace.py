"""Laplace's approximation over a latent Gaussian block, and marginal modes, against quadrature and NUTS."""

import math
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import ppl
from ppl.infer import standing_in
from ppl.infer.notices import failures

GROUPS = """
    a ~ Normal(0, 3)
    tau: positive ~ Normal(0, 2)
    u[k] ~ Normal(0, tau)
    y[k] ~ Binomial(n, sigmoid(a + u[k]))
"""
FEW = np.array([1, 4, 2, 7, 3, 9, 5, 2])


def laplace(model, *names, **options):
    return model.infer(*names, method="laplace", seed=0, **options)


def simulated(groups, n, a, tau):
    rng = np.random.default_rng(1)
    return rng.binomial(n, special.expit(a + tau * rng.normal(size=groups)))


class Grid:
    """The exact posterior of `GROUPS` over a grid of (a, tau), with each effect integrated out by quadrature."""

    def __init__(self, y, n, a, tau):
        self.a, self.tau = np.meshgrid(a, tau, indexing="ij")
        z = np.linspace(-6, 6, 97)
        chances = special.expit(self.a[..., None] + self.tau[..., None] * z)
        log_joint = stats.norm.logpdf(self.a, 0, 3) + stats.halfnorm.logpdf(self.tau, 0, 2)
        for count, repeats in zip(*np.unique(y, return_counts=True), strict=True):
            terms = special.comb(n, count) * chances**count * (1 - chances) ** (n - count) * special.softmax(-z * z / 2)
            log_joint += repeats * np.log(terms.sum(axis=-1))
            if count == y[0]:
                self.first_effect = self.tau * (terms @ z) / terms.sum(axis=-1)
        self.weights = special.softmax(log_joint)
        self.log_evidence = special.logsumexp(log_joint) + math.log((a[1] - a[0]) * (tau[1] - tau[0]))

    def moments(self, values):
        mean = np.sum(self.weights * values)
        return mean, math.sqrt(np.sum(self.weights * (values - mean) ** 2))


def grid_about(post, y, n):
    steps = np.linspace(-7, 7, 25)
    return Grid(y, n, post["a"].mean + post["a"].sd * steps, post["tau"].mean + post["tau"].sd * steps)


def test_it_is_exact_on_a_gaussian():
    model = ppl.model("m ~ Normal(0, 2); x[i] ~ Normal(m, 1); y[i] ~ Normal(x[i], 0.5)").given(y=[1, 2, 0.3])
    post = laplace(model)
    exact = model.infer(method="exact")
    assert post.log_evidence == approx(exact.log_evidence, abs=1e-10) and post.diagnostics["pareto_k"] == 0
    np.testing.assert_allclose(post["x"].mean, exact["x"].mean, atol=1e-10)
    np.testing.assert_allclose(post["x"].cov, exact["x"].cov, atol=1e-10)


def test_the_skewed_scale_of_eight_schools_agrees_with_quadrature():
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12])
    sigma = np.array([15, 10, 16, 11, 9, 11, 10, 18])
    text = "mu ~ Normal(0, 5); tau: positive ~ Cauchy(0, 5); t[j] ~ Normal(mu, tau); y[j] ~ Normal(t[j], sigma[j])"
    post = laplace(ppl.model(text).given(y=y, sigma=sigma))
    taus = np.arange(0.05, 60, 0.1)
    likelihoods = [stats.multivariate_normal.pdf(y, cov=25 + np.diag(sigma**2 + tau**2)) for tau in taus]
    masses = 0.1 * stats.halfcauchy.pdf(taus, 0, 5) * likelihoods
    assert post.log_evidence == approx(math.log(masses.sum()), abs=4 * post.diagnostics["log_evidence_se"] + 1e-4)
    shares_below = (post["tau"].draws[0, :, None] < taus + 0.05).mean(axis=0)
    assert np.abs(shares_below - masses.cumsum() / masses.sum()).max() < 1.6 / math.sqrt(4000)


def test_a_few_groups_are_corrected_by_their_weights():
    post = laplace(ppl.model(GROUPS).given(y=FEW, n=10))
    grid = Grid(FEW, 10, np.linspace(-4, 4, 41), np.arange(0.05, 6, 0.1))
    assert post.diagnostics["correction"] == "weights" and not post.warnings
    for name, values in (("a", grid.a), ("tau", grid.tau)):
        assert abs(post[name].mean - grid.moments(values)[0]) < 4 * post[name].mcse
    assert abs(post["u"].mean[0] - grid.moments(grid.first_effect)[0]) < 4 * post["u"].mcse[0]
    assert abs(post.log_evidence - grid.log_evidence) < 4 * post.diagnostics["log_evidence_se"]
    assert abs(post.diagnostics["log_evidence_at_mode"] - grid.log_evidence) > 0.05
    assert pickle.loads(pickle.dumps(post)).diagnostics == post.diagnostics


def test_many_groups_are_corrected_by_an_expansion():
    """Uncorrected, the log evidence is off by 12, and the mean of `tau` by an sd."""
    y = simulated(1000, 10, -0.5, 1)
    post = laplace(ppl.model(GROUPS).given(y=y, n=10), draws=1000)
    grid = grid_about(post, y, 10)
    assert post.diagnostics["correction"] == "expansion" and post.diagnostics["expansion_error"] < 0.1
    for name, values in (("a", grid.a), ("tau", grid.tau)):
        mean, sd = grid.moments(values)
        assert (post[name].mean, post[name].sd) == approx((mean, sd), abs=0.15 * sd)
    assert post["u"].mean[0] == approx(grid.moments(grid.first_effect)[0], abs=0.05 * post["u"].sd[0])
    assert abs(post.log_evidence - grid.log_evidence) < 4 * post.diagnostics["log_evidence_se"] < 2


@pytest.mark.slow
def test_an_expansion_that_is_far_off_fails_its_check():
    rng = np.random.default_rng(1)
    text = GROUPS.replace("Binomial(n, sigmoid(a + u[k]))", "Poisson(exp(a + u[k]))")
    with pytest.warns(ppl.ModelWarning, match="leaves errors of about .* sd in `(a|tau)`"):
        post = laplace(ppl.model(text).given(y=rng.poisson(np.exp(-2 + 1.2 * rng.normal(size=2000)))))
    assert failures(post._inferred.result.warnings)


def test_a_second_peak_of_a_scale_is_found_beyond_a_deep_valley():
    """The data is explained by a mean far out in its prior, or by a large noise."""
    y = 10 + 0.05 * stats.norm.ppf((np.arange(10) + 0.5) / 10)
    with pytest.warns(ppl.ModelWarning, match="2 peaks that differ in `s`"):
        post = laplace(ppl.model("m ~ Normal(0, 1); s: positive ~ Cauchy(0, 5); y[i] ~ Normal(m, s)").given(y=y))
    sds = np.geomspace(0.005, 100, 300)
    log_masses = [stats.multivariate_normal.logpdf(y, cov=1 + sd**2 * np.eye(10)) for sd in sds]
    share = special.softmax(log_masses + stats.halfcauchy.logpdf(sds, 0, 5) + np.log(sds))[sds < 1].sum()
    assert abs(np.mean(post["s"].draws < 1) - share) < 4 * math.sqrt(share * (1 - share) / post.diagnostics["ess"])


@pytest.mark.slow
def test_auto_takes_it_only_past_the_budget_of_nuts(monkeypatch):
    model = ppl.model(GROUPS).given(y=FEW, n=10)
    assert model.explain().method == "NUTS"
    monkeypatch.setattr(standing_in, "MOST_SAMPLING_WORK", 1e6)
    assert model.explain().method == "Laplace"
    with pytest.warns(ppl.ModelWarning, match="Laplace was used, since NUTS would compute"):
        post = model.infer(seed=0)
    np.testing.assert_array_equal(post["u"].draws, laplace(model)["u"].draws)


@pytest.mark.slow
def test_the_evidence_counts_the_orders_of_ordered_cutpoints():
    text = "plate j in 2; c: ordered[j] ~ Normal(0, 1); u ~ Normal(0, 1); y[i] ~ OrderedLogistic(u * x[i], c)"
    model = ppl.model(text).given(y=[0, 1, 2, 1], x=[-1, 0, 1, 2])
    post = laplace(model)
    weighted = model.infer(method="importance", seed=0)
    error = math.hypot(post.diagnostics["log_evidence_se"], weighted.diagnostics["log_evidence_se"])
    assert abs(post.log_evidence - weighted.log_evidence) < 4 * error


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "v[l] ~ Normal(0, t); t ~ Exponential(1); u[k] ~ Normal(0, s); y[i] ~ Poisson(exp(u[g[i]] + v[h[i]]))",
        "z[k] ~ Normal(0, 1); u[k] = s * z[k]; y[i] ~ Poisson(exp(u[g[i]] + h[i] / 4))",
        "u[k] ~ Normal(0, s); size ~ Gamma(2, 0.1); y[i] ~ NegativeBinomial(exp(u[g[i]] + h[i] / 4), size)",
        "u[0] ~ Normal(0, 2); u[k] ~ Normal(u[k-1], s); y[i] ~ Poisson(exp(u[g[i]] + h[i] / 4)); plate k in 12",
        f"u ~ ICAR(1 / s^2, {[*range(11)]}, {[*range(1, 12)]}); y[i] ~ Poisson(exp(u[g[i]] + h[i] / 4))",
    ],
)
def test_it_agrees_with_nuts(text):
    rng = np.random.default_rng(0)
    g, h = np.divmod(np.arange(72), 6)
    y = rng.poisson(np.exp(np.sin(g / 2) + h / 4)).astype(float)
    y[::11] = np.nan
    model = ppl.model(f"s: positive ~ Normal(0, 1); {text}").given(y=y, g=g, h=h)
    post = laplace(model)
    chains = model.infer(method="nuts", seed=0)
    for name in ("s", "u"):
        assert np.all(np.abs(post[name].mean - chains[name].mean) < 4.5 * np.hypot(post[name].mcse, chains[name].mcse))


# Marginal modes


def mode_of_spread(y, n, means):
    """The peak of tau in GROUPS, and its log density, with `a` on a grid of `means`."""
    z = np.linspace(-7, 7, 71)
    outcomes, counts = np.unique(y, return_counts=True)

    def log_marginal(tau):
        chances = special.expit(means[:, None] + tau * z)
        of_groups = stats.binom.pmf(outcomes[:, None, None], n, chances) @ stats.norm.pdf(z) * (z[1] - z[0])
        of_means = counts @ np.log(of_groups) + stats.norm.logpdf(means, 0, 3)
        return special.logsumexp(of_means, b=means[1] - means[0]) + stats.halfnorm.logpdf(tau, 0, 2)

    best = optimize.minimize_scalar(lambda tau: -log_marginal(tau), bounds=(0.5, 4))
    return best.x, -best.fun


def test_a_marginal_mode_integrates_the_block_out():
    y = FEW[[0, 3, 5]]
    with pytest.warns(ppl.ModelWarning, match="approximate, with `a` and `u` integrated out by Laplace"):
        mode = ppl.model(GROUPS).given(y=y, n=10).map("tau")
    assert mode.method == "Laplace"
    assert (mode["tau"], mode.log_prob) == approx(mode_of_spread(y, 10, np.linspace(-9, 9, 91)), abs=0.01)


@pytest.mark.parametrize("how", ["quadrature", "an expansion"])
def test_a_marginal_mode_is_corrected_where_each_group_says_little(how, monkeypatch):
    """The posterior sd is 0.2, and Laplace's integral alone is one of those too low."""
    if how != "quadrature":
        monkeypatch.setattr("ppl.infer.latent_gaussian.quadrature._POINTS", {})
    y = np.repeat([0, 1, 2, 3], [250, 95, 25, 5])
    with pytest.warns(ppl.ModelWarning, match=f"corrected by {how}, which seems to leave"):
        mode = ppl.model(GROUPS).given(y=y, n=3).map("tau")
    tau, log_prob = mode_of_spread(y, 3, np.linspace(-3.5, -1, 51))
    assert mode["tau"] == approx(tau, abs=0.02) and mode.log_prob == approx(log_prob, abs=0.1)


def test_a_marginal_mode_that_cannot_be_corrected_fails(monkeypatch):
    monkeypatch.setattr("ppl.infer.latent_gaussian.quadrature._POINTS", {})
    with pytest.raises(ppl.Unreliable, match="leaves an error of .* in `tau`"):
        ppl.model(GROUPS).given(y=np.repeat([0, 1, 2], [180, 40, 80]), n=2).map("tau")


def test_a_marginal_mode_integrates_a_scale_out():
    y = np.array([0.3, 1.1, 1.4, 3.0, 6.0])
    u = np.linspace(-5, 5, 101)

    def log_marginal(m):
        log_joint = stats.norm.logpdf(u) + stats.logistic.logpdf(y[:, None], m, np.exp(u)).sum(axis=0)
        return special.logsumexp(log_joint, b=u[1] - u[0]) + stats.norm.logpdf(m)

    model = ppl.model("m ~ Normal(0, 1); s ~ LogNormal(0, 1); y[i] ~ Logistic(m, s)").given(y=y)
    with pytest.warns(ppl.ModelWarning, match="with `s` integrated out.* by importance weights"):
        mode = model.map("m")
    best = optimize.minimize_scalar(lambda m: -log_marginal(m), bounds=(0, 3))
    assert (mode["m"], mode.log_prob) == approx((best.x, -best.fun), abs=0.02)


def test_a_marginal_mode_at_zero_is_not_silent():
    with pytest.warns(ppl.ModelWarning) as caught:
        mode = ppl.model(GROUPS).given(y=[5, 5, 5, 5], n=10).map("tau")
    assert mode["tau"] < 1e-3 and any("found no peak" in str(warning.message) for warning in caught)
