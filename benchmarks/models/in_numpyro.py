"""The models in NumPyro. Each takes its data, and whether to write its effects centred."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from numpyro import deterministic, factor, sample
from numpyro import distributions as dist
from numpyro.distributions import constraints

Data = dict[str, Any]


def _effects(name: str, mean: Any, scale: Any, size: int, centred: bool) -> Any:
    if centred:
        return sample(name, dist.Normal(mean, scale).expand([size]))
    return deterministic(name, mean + scale * sample(name + "_z", dist.Normal(jnp.zeros(size))))


def _vague(name: str) -> Any:
    return sample(name, dist.Normal(0, 1000))


def _vague_scale(precision: str) -> Any:
    return jax.lax.rsqrt(sample(precision, dist.Gamma(0.001, 0.001)))


def _binomial(name: str, successes: Any, trials: Any, logits: Any) -> None:
    """`dist.Binomial` would also compute a constant, from three gamma functions for each cell."""
    factor(name, jnp.sum(successes * logits - trials * jax.nn.softplus(logits)))


def eight_schools(data: Data, centred: bool) -> None:
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    sample("y", dist.Normal(_effects("theta", mu, tau, 8, centred), data["sigma"]), obs=data["y"])


def varying_intercepts(data: Data, centred: bool) -> None:
    mu = sample("mu", dist.Normal(0, 10))
    b = sample("b", dist.Normal(0, 10))
    tau = sample("tau", dist.Exponential(1))
    sigma = sample("sigma", dist.Exponential(1))
    a = _effects("a", mu, tau, int(data["county"].max()) + 1, centred)
    sample("y", dist.Normal(a[data["county"]] + b * data["x"], sigma), obs=data["y"])


def logistic(data: Data, _: bool) -> None:
    w = sample("w", dist.Normal(jnp.zeros(data["x"].shape[1])))
    sample("y", dist.Bernoulli(logits=data["x"] @ w), obs=data["y"])


def mixture(data: Data, _: bool) -> None:
    mu = sample("mu", dist.ImproperUniform(constraints.ordered_vector, (), (2,)))
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    first = jnp.log(theta) + dist.Normal(mu[0], sigma[0]).log_prob(data["y"])
    second = jnp.log(1 - theta) + dist.Normal(mu[1], sigma[1]).log_prob(data["y"])
    factor("y", dist.Normal(0, 2).log_prob(mu).sum() + jnp.logaddexp(first, second).sum())


def hmm(data: Data, _: bool) -> None:
    moves = jnp.log(sample("A", dist.Dirichlet(jnp.ones((2, 2)))))
    mu = sample("mu", dist.ImproperUniform(constraints.positive_ordered_vector, (), (2,)))
    seen = dist.Normal(mu, 1).log_prob(data["y"][:, None])

    def forward(before: Any, row: Any) -> tuple[Any, None]:
        return jnp.logaddexp(before[0] + moves[0], before[1] + moves[1]) + row, None

    last, _ = jax.lax.scan(forward, seen[0], seen[1:])
    factor("y", dist.Normal(jnp.array([3, 10]), 1).log_prob(mu).sum() + jax.nn.logsumexp(last))


def rats(data: Data, centred: bool) -> None:
    count = len(data["Y"])
    alpha = _effects("alpha", _vague("alpha_c"), _vague_scale("alpha_tau"), count, centred)
    beta = _effects("beta", _vague("beta_c"), _vague_scale("beta_tau"), count, centred)
    mean = alpha[:, None] + beta[:, None] * (data["x"] - data["xbar"])
    sample("Y", dist.Normal(mean, _vague_scale("tau_c")), obs=data["Y"])


def seeds(data: Data, centred: bool) -> None:
    x1 = data["x1"]
    x2 = data["x2"]
    b = _effects("b", 0, deterministic("sigma", _vague_scale("tau")), len(x1), centred)
    fixed = _vague("alpha0") + _vague("alpha1") * x1 + _vague("alpha2") * x2 + _vague("alpha12") * (x1 * x2)
    _binomial("r", data["r"], data["n"], fixed + b)


def oxford(data: Data, centred: bool) -> None:
    year = data["year"]
    mu = sample("mu", dist.Normal(jnp.zeros(len(year)), 1000))
    b = _effects("b", 0, deterministic("sigma", _vague_scale("tau")), len(year), centred)
    trend = _vague("alpha") + _vague("beta1") * year + _vague("beta2") * (year**2 - 22)
    _binomial("r0", data["r0"], data["n0"], mu)
    _binomial("r1", data["r1"], data["n1"], mu + trend + b)


def pumps(data: Data, centred: bool) -> None:
    alpha = sample("alpha", dist.Exponential(1))
    beta = sample("beta", dist.Gamma(0.1, 1))
    if centred:
        theta = sample("theta", dist.Gamma(alpha, beta).expand([len(data["t"])]))
    else:
        theta = deterministic("theta", sample("z", dist.Gamma(alpha, 1).expand([len(data["t"])])) / beta)
    sample("x", dist.Poisson(theta * data["t"]), obs=data["x"])


def _kernel_factor(x: Any, variance: Any) -> Any:
    length = sample("length", dist.InverseGamma(5, 5))
    height = sample("height", dist.HalfNormal(1))
    kernel = height**2 * jnp.exp((x[:, None] - x) ** 2 * (-0.5 / length**2))
    return jnp.linalg.cholesky(kernel + variance * jnp.eye(len(x)))


def gaussian_process(data: Data, _: bool) -> None:
    noise = sample("noise", dist.HalfNormal(1))
    sample("y", dist.MultivariateNormal(scale_tril=_kernel_factor(data["x"], noise**2)), obs=data["y"])


def latent_gaussian_process(data: Data, _: bool) -> None:
    z = sample("z", dist.Normal(jnp.zeros(len(data["x"]))))
    f = deterministic("f", _kernel_factor(data["x"], 1e-6) @ z)
    log_rate = sample("level", dist.Normal(0, 2)) + f
    factor("y", jnp.sum(data["y"] * log_rate - jnp.exp(log_rate)))
