"""The shared core of the latent Gaussian methods, against dense linear algebra on densities that SciPy gives."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.infer.latent_gaussian.differences import completed
from ppl.infer.latent_gaussian.integral import laplace_integral
from ppl.infer.latent_gaussian.model import latent_gaussian

RNG = np.random.default_rng(0)
G = np.arange(12) % 3
H = np.arange(12) // 6
X = RNG.normal(size=12)
COUNTS = RNG.poisson(3, 12)
BITS = RNG.integers(0, 2, 12)
SHARES = RNG.uniform(0.1, 0.9, 12)
GAPPY = np.where(np.arange(12) % 5 == 1, np.nan, COUNTS)
COV = np.array([[1.0, 0.3], [0.3, 0.5]])
EFFECTS = "a ~ Flat(); s ~ Flat(); u[g] ~ Normal(a, s);"
normal = stats.norm.logpdf


def lowered(text, hyperparameters=None, smooth=True, **data):
    data = {"group": G, "x": X, "other": H, **data}
    model = ppl.model(text).given({name: value for name, value in data.items() if f"{name}[" in text})
    return latent_gaussian(model._state.problem(), hyperparameters=hyperparameters, smooth=smooth)


def dense_laplace(log_density, start, step=1e-3):
    """Newton's method on central differences. The density takes points along its first axis."""
    moves = np.eye(len(start)) * step
    sums = (moves[:, None] + moves).reshape(-1, len(start))
    gaps = (moves[:, None] - moves).reshape(-1, len(start))
    mode = start
    for _ in range(2):
        gradient = (log_density(mode + moves / 50) - log_density(mode - moves / 50)) / (step / 25)
        bends = (
            log_density(mode + gaps) + log_density(mode - gaps) - log_density(mode + sums) - log_density(mode - sums)
        )
        precision = bends.reshape(moves.shape) / (4 * step**2)
        mode = mode + np.linalg.solve(precision, gradient)
    return log_density(mode[None])[0] - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2


def with_effects(log_likelihood):
    return lambda u: normal(u, 0.2, 0.7).sum(1) + np.nansum(log_likelihood(u[:, G]), axis=1)


def ordinal(eta, cdf=special.expit):
    below = cdf(np.array([-np.inf, -0.5, 0.8, np.inf])[:, None, None] - eta)
    return np.log(np.diff(below, axis=0)[COUNTS % 3, :, np.arange(12)].T)


def slopes(u):
    u = u.reshape(-1, 3, 2)
    rates = np.exp(u[:, G, 0] + u[:, G, 1] * X)
    return stats.multivariate_normal([0, 0], COV).logpdf(u).reshape(-1, 3).sum(1) + stats.poisson.logpmf(
        COUNTS, rates
    ).sum(1)


def crossed(z):
    chances = special.expit(0.7 * z[:, G] + z[:, 3 + H] + 0.2 * X)
    return normal(z).sum(1) + stats.bernoulli.logpmf(BITS, chances).sum(1)


def volatility(h):
    return normal(h[:, 0]) + normal(h[:, 1:], 0.2 * h[:, :-1], 0.7).sum(1) + normal(X, 0, np.exp(h / 2)).sum(1)


def summed_steps(z):
    level = 0.7 * z @ np.triu(0.2 ** (np.arange(12.0) - np.arange(12)[:, None]))
    return normal(z).sum(1) + stats.poisson.logpmf(COUNTS, np.exp(level)).sum(1)


CASES = {
    "missing counts": (
        EFFECTS + "y[i] ~ Poisson(exp(u[group[i]] + 0.5 * x[i]))",
        GAPPY,
        with_effects(lambda u: stats.poisson.logpmf(GAPPY, np.exp(u + 0.5 * X))),
    ),
    "large counts": (
        EFFECTS + "y[i] ~ Poisson(20000 * exp(u[group[i]] / 50))",
        20000 + 50 * COUNTS,
        with_effects(lambda u: stats.poisson.logpmf(20000 + 50 * COUNTS, 20000 * np.exp(u / 50))),
    ),
    "probit": (
        EFFECTS + "p[i] = normal_cdf(u[group[i]]); y[i] ~ Bernoulli(p[i])",
        BITS,
        with_effects(lambda u: stats.norm.logcdf(u * (2 * BITS - 1))),
    ),
    "beta": (
        EFFECTS + "m[i] = sigmoid(u[group[i]]); y[i] ~ Beta(m[i] * 5 / s, (1 - m[i]) * 5 / s)",
        SHARES,
        with_effects(lambda u: stats.beta.logpdf(SHARES, special.expit(u) / 0.14, special.expit(-u) / 0.14)),
    ),
    "heavy tails": (
        EFFECTS + "y[i] ~ StudentT(3, u[group[i]], s)",
        3 * X,
        with_effects(lambda u: stats.t.logpdf(3 * X, 3, u, 0.7)),
    ),
    "ordinal": (
        EFFECTS + "y[i] ~ OrderedLogistic(u[group[i]], [a - 0.7, 0.8])",
        COUNTS % 3,
        with_effects(ordinal),
    ),
    "ordinal probit": (
        EFFECTS + "y[i] ~ OrderedProbit(u[group[i]], [a - 0.7, 0.8])",
        COUNTS % 3,
        with_effects(lambda u: ordinal(u, special.ndtr)),
    ),
    "two branches": (
        EFFECTS + "y[i] ~ if x[i] > 0 then Poisson(exp(u[group[i]])) else Poisson(exp(u[0]))",
        COUNTS,
        lambda u: with_effects(lambda by_row: stats.poisson.logpmf(COUNTS, np.exp(np.where(X > 0, by_row, u[:, :1]))))(
            u
        ),
    ),
    "slopes": (
        "a ~ Flat(); s ~ Flat(); u[g] ~ MvNormal([0, 0], [[1, a + 0.1], [a + 0.1, s - 0.2]]);"
        "y[i] ~ Poisson(exp(u[group[i], 0] + u[group[i], 1] * x[i]))",
        COUNTS,
        slopes,
    ),
    "crossed": (
        "a ~ Flat(); s ~ Flat(); z[g] ~ Normal(0, 1); v[h] ~ Normal(0, 1);"
        "y[i] ~ Bernoulli(logit=s * z[group[i]] + v[other[i]] + a * x[i])",
        BITS,
        crossed,
    ),
    "volatility": (
        "a ~ Flat(); s ~ Flat(); h[0] ~ Normal(0, 1); h[t] ~ Normal(a * h[t-1], s); y[t] ~ Normal(0, exp(h[t] / 2))",
        X,
        volatility,
    ),
    "recurrence": (
        "a ~ Flat(); s ~ Flat(); z[t] ~ Normal(0, 1); m[0] = s * z[0]; m[t] = a * m[t-1] + s * z[t];"
        "y[t] ~ Poisson(exp(m[t]))",
        COUNTS,
        summed_steps,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_integral_and_its_gradient(case):
    text, y, log_density = CASES[case]
    model = lowered(text, ["a", "s"], y=y)
    point = np.array([0.2, 0.7])
    integral = laplace_integral(model, {"a": 0.2, "s": 0.7})
    modes = model.by_name(integral.solution.means)
    start = np.concatenate([modes[name].ravel() for name in model.hidden])
    assert integral.log_value == pytest.approx(dense_laplace(log_density, start), abs=1e-4)

    def log_value(at):
        return laplace_integral(model, {"a": at[0], "s": at[1]}, integral).log_value

    analytic = np.array(list(integral.gradient().values()))
    assert np.isnan(analytic).any() == (case == "recurrence")
    differences = [(log_value(point + move) - log_value(point - move)) / 2e-5 for move in 1e-5 * np.eye(2)]
    assert completed(log_value, point, analytic) == pytest.approx(differences, abs=1e-5)


@pytest.mark.parametrize("step", [1.0, 1e-7])
def test_a_gaussian_model_is_exact(step):
    text = "s ~ Flat(); m[0] ~ Normal(3, 2); m[t] ~ Normal(m[t-1], s); y[t] ~ Normal(m[t], 1)"
    integral = laplace_integral(lowered(text, y=GAPPY), {"s": step})
    exact = ppl.model(text).given(s=step, y=GAPPY)
    assert integral.log_value == pytest.approx(exact.log_evidence(), abs=1e-9)
    assert integral.solution.variances[:-1] == pytest.approx(exact.infer("m")["m"].sd ** 2)


@pytest.mark.parametrize("step", [0.5, 1e-6])
def test_precisions_may_be_zero_or_negative(step):
    text = f"m[0] ~ Normal(1, 1); m[t] ~ Normal(m[t-1], {step}); y[t] ~ Poisson(exp(m[t] + x[t]))"
    block = lowered(text, y=COUNTS).at({})
    precision = np.tile([2.0, 0.0, -0.3], 4)
    solution = block.solve(precision, SHARES)

    prior = 1 + step**2 * np.minimum.outer(np.arange(12), np.arange(12))
    factor = np.eye(12) + prior * precision
    cov = np.linalg.solve(factor, prior)
    slope = SHARES - precision * (1 + X)
    at_prior_mean = (SHARES - precision * (1 + X) / 2) @ (1 + X)
    assert solution.predictors == pytest.approx(1 + X + cov @ slope)
    assert solution.predictor_variances == pytest.approx(np.diag(cov))
    assert solution.log_normaliser == pytest.approx(
        at_prior_mean + (slope @ cov @ slope - np.linalg.slogdet(factor)[1]) / 2
    )
    root = solution.from_normals(np.eye(12))[:-1] - solution.means[:-1, None]
    assert root @ root.T == pytest.approx(cov)
    assert block.solve(-precision, SHARES) is None


def test_the_block_is_as_large_as_it_can_be():
    model = lowered(
        "m ~ Normal(0, 1); l ~ Normal(0, 1); r ~ Exponential(1); z[g] ~ Normal(0, 1);"
        "y[i] ~ StudentT(4, m + exp(l) * z[group[i]], r)",
        y=X,
    )
    assert (model.hidden, model.hyperparameters) == (["m", "z"], ["l", "r"])


def test_an_event_has_one_predictor_up_to_its_sign():
    text = "a[i] ~ Normal(0, 1); b[i] ~ Normal(0, 1); observe if x[i] > 0 then abs(b[i] - a[i]) < 1 else a[i] > b[i]"
    model = lowered(text, (), smooth=False)
    block = model.at({})
    cells = np.random.default_rng(1).normal(size=(25, 40))
    draws = model.by_name(cells)
    gaps = draws["a"] - draws["b"]
    predictors = block.solve(np.zeros(12), np.zeros(12)).predictors_at(cells)
    assert np.array_equal(block.log_likelihoods(predictors) == 0, np.where(X > 0, abs(gaps) < 1, gaps > 0))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y[i] ~ Normal(u[group[i]], exp(u[0]))", "more than one linear predictor"),
        ("y[i] ~ Normal(if u[group[i]] > 0 then 1 else 0, 1)", "a jump or a kink"),
        ("y[i] ~ Laplace(u[group[i]], 1)", "a jump or a kink"),
        ("k ~ Bernoulli(0.5); y[i] ~ Normal(k + u[group[i]], 1)", "`k` is a discrete unknown"),
        ("r ~ Gamma(1, 1); y[i] ~ Normal(r + u[group[i]], 1)", "`r` is hidden, and is not a plain normal"),
    ],
)
def test_what_does_not_fit_is_declined_by_its_line(line, words):
    with pytest.raises(ppl.Unsupported, match=words) as raised:
        lowered(f"u[g] ~ Normal(0, 1)\n{line}", (), y=X)
    assert raised.value.line == 2
