"""Five models in each of three languages. Run as a script, it samples one in a fresh process on one core.

python -m benchmarks.samplers TOOL MODEL SEED DATA.npz OUT.npz
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any

PPL = {
    "eight schools": """
        mu ~ Normal(0, 5); tau: positive ~ Cauchy(0, 5); z[j] ~ Normal(0, 1)
        y[j] ~ Normal(mu + tau * z[j], sigma[j])""",
    "varying intercepts": """
        mu ~ Normal(0, 10); b ~ Normal(0, 10); tau ~ Exponential(1); sigma ~ Exponential(1); a[c] ~ Normal(mu, tau)
        y[i] ~ Normal(a[county[i]] + b * x[i], sigma)""",
    "logistic": "w[j] ~ Normal(0, 1); y[i] ~ Bernoulli(sigmoid(w . x[i]))",
    "mixture": """
        mu: ordered[k] ~ Normal(0, 2); sigma[k]: positive ~ Normal(0, 2); theta ~ Beta(5, 5)
        c[i] ~ Categorical([theta, 1 - theta]); y[i] ~ Normal(mu[c[i]], sigma[c[i]])""",
    "hmm": """
        plate k in 2; A[k]: simplex[k] ~ Dirichlet(1); mu: ordered(0, inf)[k] ~ Normal([3, 10][k], 1)
        h[0] ~ DiscreteUniform(k); h[t] ~ Categorical(A[h[t-1]]); y[t] ~ Normal(mu[h[t]], 1)""",
}
NAMES = {
    "eight schools": ("mu", "tau", "z"),
    "varying intercepts": ("mu", "b", "tau", "sigma", "a"),
    "logistic": ("w",),
    "mixture": ("mu", "sigma", "theta"),
    "hmm": ("A", "mu"),
}
STAN = {
    "eight schools": """
        data { int N; vector[N] y; vector[N] sigma; }
        parameters { real mu; real<lower=0> tau; vector[N] z; }
        model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(mu + tau * z, sigma); }""",
    "varying intercepts": """
        data { int N; int C; array[N] int county; vector[N] x; vector[N] y; }
        parameters { real mu; real b; real<lower=0> tau; real<lower=0> sigma; vector[C] a; }
        model {
          mu ~ normal(0, 10); b ~ normal(0, 10); tau ~ exponential(1); sigma ~ exponential(1);
          a ~ normal(mu, tau); y ~ normal(a[county] + b * x, sigma);
        }""",
    "logistic": """
        data { int N; int D; matrix[N, D] x; array[N] int y; }
        parameters { vector[D] w; }
        model { w ~ std_normal(); y ~ bernoulli_logit_glm(x, 0, w); }""",
    "mixture": """
        data { int N; vector[N] y; }
        parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
        model {
          mu ~ normal(0, 2); sigma ~ normal(0, 2); theta ~ beta(5, 5);
          for (i in 1:N)
            target += log_mix(theta, normal_lpdf(y[i] | mu[1], sigma[1]), normal_lpdf(y[i] | mu[2], sigma[2]));
        }""",
    "hmm": """
        data { int N; vector[N] y; }
        parameters { array[2] simplex[2] A; positive_ordered[2] mu; }
        model {
          array[2] vector[2] moves = log(A);
          vector[2] now = [normal_lpdf(y[1] | mu[1], 1), normal_lpdf(y[1] | mu[2], 1)]';
          mu ~ normal([3, 10], 1);
          for (t in 2:N) {
            vector[2] before = now;
            for (k in 1:2)
              now[k] = log_sum_exp(before[1] + moves[1, k], before[2] + moves[2, k]) + normal_lpdf(y[t] | mu[k], 1);
          }
          target += log_sum_exp(now);
        }""",
}
Sampler = Callable[[], dict[str, Any]]  # gives each name's draws, as (chain, draw, ...)


def with_ppl(model: str, data: dict[str, Any], seed: int) -> Sampler:
    import ppl

    bound = ppl.model(PPL[model]).given(data)

    def sample() -> dict[str, Any]:
        post = bound.infer(*NAMES[model], seed=seed)
        return {name: post[name].draws for name in post}

    return sample


def with_stanli(model: str, data: dict[str, Any], seed: int) -> Sampler:
    import numpy as np
    import stanli

    sizes = {"N": len(data["y"])} | ({"D": data["x"].shape[1]} if model == "logistic" else {})
    if "county" in data:
        sizes |= {"C": int(data["county"].max()) + 1, "county": (data["county"] + 1).tolist()}
    compiled = stanli.Model(stan_code=STAN[model], data={key: x.tolist() for key, x in data.items()} | sizes)

    def sample() -> dict[str, Any]:
        fit = compiled.sample(seed=seed + 1, parallel_chains=1, refresh=0)
        cells = sorted(
            fit.names,
            key=lambda cell: [int(n) for n in cell.replace("[", ".").replace(",", ".").rstrip("]").split(".")[1:]],
        )
        own = {name: [x for x in cells if x.replace("[", ".").partition(".")[0] == name] for name in NAMES[model]}
        return {name: np.stack([fit.draws(cell) for cell in own[name]], axis=-1) for name in own}

    return sample


def with_numpyro(model: str, data: dict[str, Any], seed: int) -> Sampler:
    # XLA then compiles each whole loop into one kernel, which makes small models up to nine times faster.
    os.environ["XLA_FLAGS"] = (
        f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={0 if model == 'logistic' else 10**8}"
    )
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions as dist
    from numpyro import factor, sample
    from numpyro.distributions import constraints

    numpyro.enable_x64()
    y = data["y"]

    def eight_schools() -> None:
        mu, tau, z = (
            sample("mu", dist.Normal(0, 5)),
            sample("tau", dist.HalfCauchy(5)),
            sample("z", dist.Normal(jnp.zeros(8))),
        )
        sample("y", dist.Normal(mu + tau * z, data["sigma"]), obs=y)

    def varying_intercepts() -> None:
        mu, b = sample("mu", dist.Normal(0, 10)), sample("b", dist.Normal(0, 10))
        tau, sigma = sample("tau", dist.Exponential(1)), sample("sigma", dist.Exponential(1))
        a = sample("a", dist.Normal(mu, tau).expand([int(data["county"].max()) + 1]))
        sample("y", dist.Normal(a[data["county"]] + b * data["x"], sigma), obs=y)

    def logistic() -> None:
        sample("y", dist.Bernoulli(logits=data["x"] @ sample("w", dist.Normal(jnp.zeros(data["x"].shape[1])))), obs=y)

    def mixture() -> None:
        mu = sample("mu", dist.ImproperUniform(constraints.ordered_vector, (), (2,)))
        sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
        parts = [
            jnp.log(share) + dist.Normal(mu[k], sigma[k]).log_prob(y) for k, share in enumerate((theta, 1 - theta))
        ]
        factor("y", dist.Normal(0, 2).log_prob(mu).sum() + jnp.logaddexp(*parts).sum())

    def hmm() -> None:
        moves = jnp.log(sample("A", dist.Dirichlet(jnp.ones((2, 2)))))
        mu = sample("mu", dist.ImproperUniform(constraints.positive_ordered_vector, (), (2,)))
        seen = dist.Normal(mu, 1).log_prob(y[:, None])
        last, _ = jax.lax.scan(
            lambda x, row: (jnp.logaddexp(x[0] + moves[0], x[1] + moves[1]) + row, None), seen[0], seen[1:]
        )
        factor("y", dist.Normal(jnp.array([3, 10]), 1).log_prob(mu).sum() + jax.nn.logsumexp(last))

    kernel = numpyro.infer.NUTS(
        dict(zip(PPL, (eight_schools, varying_intercepts, logistic, mixture, hmm), strict=True))[model]
    )

    @jax.jit  # so that no later call compiles anything
    def chain(key: Any) -> Any:
        mcmc = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=1000, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()

    def chains() -> dict[str, Any]:
        runs = jax.device_get([chain(key) for key in jax.random.split(jax.random.PRNGKey(seed), 4)])
        return {name: [run[name] for run in runs] for name in NAMES[model]}

    return chains


def main(tool: str, model: str, seed: str, source: str, target: str) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import numpy as np

    sample = {"ppl": with_ppl, "stanli": with_stanli, "NumPyro": with_numpyro}[tool](
        model, dict(np.load(source)), int(seed)
    )
    began, draws = time.perf_counter(), sample()
    cold, warm = time.process_time(), time.perf_counter() - began
    for _ in range(5 if warm < 1 else tool != "stanli"):  # stanli's first call compiles nothing
        began, _ = time.perf_counter(), sample()
        warm = min(warm, time.perf_counter() - began)
    cells = np.concatenate([np.reshape(draws[name], (4, 1000, -1)) for name in NAMES[model]], axis=-1)
    np.savez(target, cells=cells, cold=cold, warm=warm)


if __name__ == "__main__":
    main(*sys.argv[1:])
