"""The models in Stan's language."""

from __future__ import annotations

from typing import Any

import numpy as np

_EIGHT_SCHOOLS = """
    data {{ int N; vector[N] y; vector[N] sigma; }}
    parameters {{ real mu; real<lower=0> tau; vector[N] {free}; }}
    transformed parameters {{ {derived} }}
    model {{ mu ~ normal(0, 5); tau ~ cauchy(0, 5); {prior} y ~ normal(theta, sigma); }}"""

_VARYING_INTERCEPTS = """
    data {{ int N; int C; array[N] int county; vector[N] x; vector[N] y; }}
    parameters {{ real mu; real b; real<lower=0> tau; real<lower=0> sigma; vector[C] {free}; }}
    transformed parameters {{ {derived} }}
    model {{
      mu ~ normal(0, 10); b ~ normal(0, 10); tau ~ exponential(1); sigma ~ exponential(1);
      {prior} y ~ normal(a[county] + b * x, sigma);
    }}"""

_LOGISTIC = """
    data { int N; int D; matrix[N, D] x; array[N] int y; }
    parameters { vector[D] w; }
    model { w ~ std_normal(); y ~ bernoulli_logit_glm(x, 0, w); }"""

_MIXTURE = """
    data { int N; vector[N] y; }
    parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
    model {
      mu ~ normal(0, 2); sigma ~ normal(0, 2); theta ~ beta(5, 5);
      for (i in 1:N)
        target += log_mix(theta, normal_lpdf(y[i] | mu[1], sigma[1]), normal_lpdf(y[i] | mu[2], sigma[2]));
    }"""

_HMM = """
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
    }"""

_RATS = """
    data {{ int N; int T; matrix[N, T] Y; vector[T] x; real xbar; }}
    transformed data {{ row_vector[T] ones = rep_row_vector(1, T); row_vector[T] age = (x - xbar)';
                        vector[N * T] y = to_vector(Y); }}
    parameters {{
      real alpha_c; real beta_c; real<lower=0> tau_c; real<lower=0> alpha_tau; real<lower=0> beta_tau;
      vector[N] {free};
    }}
    transformed parameters {{ {derived} }}
    model {{
      alpha_c ~ normal(0, 1000); beta_c ~ normal(0, 1000);
      tau_c ~ gamma(0.001, 0.001); alpha_tau ~ gamma(0.001, 0.001); beta_tau ~ gamma(0.001, 0.001);
      {prior} y ~ normal(to_vector(alpha * ones + beta * age), inv_sqrt(tau_c));
    }}"""

_SEEDS = """
    data {{ int N; array[N] int r; array[N] int n; vector[N] x1; vector[N] x2; }}
    transformed data {{ vector[N] x12 = x1 .* x2; }}
    parameters {{ real alpha0; real alpha1; real alpha2; real alpha12; real<lower=0> tau; vector[N] {free}; }}
    transformed parameters {{ real sigma = inv_sqrt(tau); {derived} }}
    model {{
      alpha0 ~ normal(0, 1000); alpha1 ~ normal(0, 1000); alpha2 ~ normal(0, 1000); alpha12 ~ normal(0, 1000);
      tau ~ gamma(0.001, 0.001); {prior}
      r ~ binomial_logit(n, alpha0 + alpha1 * x1 + alpha2 * x2 + alpha12 * x12 + b);
    }}"""

_OXFORD = """
    data {{ int N; array[N] int r0; array[N] int n0; array[N] int r1; array[N] int n1; vector[N] year; }}
    transformed data {{ vector[N] curve = square(year) - 22; }}
    parameters {{ real alpha; real beta1; real beta2; real<lower=0> tau; vector[N] mu; vector[N] {free}; }}
    transformed parameters {{ real sigma = inv_sqrt(tau); {derived} }}
    model {{
      alpha ~ normal(0, 1000); beta1 ~ normal(0, 1000); beta2 ~ normal(0, 1000); mu ~ normal(0, 1000);
      tau ~ gamma(0.001, 0.001); {prior}
      r0 ~ binomial_logit(n0, mu); r1 ~ binomial_logit(n1, mu + alpha + beta1 * year + beta2 * curve + b);
    }}"""

_PUMPS = """
    data {{ int N; vector[N] t; array[N] int x; }}
    parameters {{ real<lower=0> alpha; real<lower=0> beta; vector<lower=0>[N] {free}; }}
    transformed parameters {{ {derived} }}
    model {{ alpha ~ exponential(1); beta ~ gamma(0.1, 1); {prior} x ~ poisson(theta .* t); }}"""

_GAUSSIAN_PROCESS = """
    data { int N; array[N] real x; vector[N] y; }
    transformed data { vector[N] zeros = rep_vector(0, N); }
    parameters { real<lower=0> length; real<lower=0> height; real<lower=0> noise; }
    model {
      length ~ inv_gamma(5, 5); height ~ std_normal(); noise ~ std_normal();
      y ~ multi_normal_cholesky(zeros, cholesky_decompose(add_diag(gp_exp_quad_cov(x, height, length), square(noise))));
    }"""

_FACTOR = "cholesky_decompose(add_diag(gp_exp_quad_cov(x, height, length), 1e-6))"
_LATENT_GAUSSIAN_PROCESS = f"""
    data {{ int N; array[N] real x; array[N] int y; }}
    parameters {{ real<lower=0> length; real<lower=0> height; real level; vector[N] z; }}
    transformed parameters {{ vector[N] f = {_FACTOR} * z; }}
    model {{
      length ~ inv_gamma(5, 5); height ~ std_normal(); level ~ normal(0, 2); z ~ std_normal();
      y ~ poisson_log(level + f);
    }}"""


def _both_forms(template: str, size: str, **effects: tuple[str, str]) -> dict[str, str]:
    """Write a model whose normal effects have these means and scales, as it stands and non-centred."""
    centred = [f"{name} ~ normal({mean}, {scale});" for name, (mean, scale) in effects.items()]
    standard = [f"{name}_z ~ std_normal();" for name in effects]
    derived = []
    for name, (mean, scale) in effects.items():
        shift = "" if mean == "0" else f"{mean} + "
        derived.append(f"vector[{size}] {name} = {shift}{scale} * {name}_z;")
    return {
        "centred": template.format(free=", ".join(effects), derived="", prior=" ".join(centred)),
        "non-centred": template.format(
            free=", ".join(f"{name}_z" for name in effects), derived=" ".join(derived), prior=" ".join(standard)
        ),
    }


#: For each model, its text in each form. Centred, a latent process with so little noise does not mix at all.
TEXTS = {
    "eight schools": _both_forms(_EIGHT_SCHOOLS, "N", theta=("mu", "tau")),
    "varying intercepts": _both_forms(_VARYING_INTERCEPTS, "C", a=("mu", "tau")),
    "logistic": {"": _LOGISTIC},
    "mixture": {"": _MIXTURE},
    "hmm": {"": _HMM},
    "rats": _both_forms(_RATS, "N", alpha=("alpha_c", "inv_sqrt(alpha_tau)"), beta=("beta_c", "inv_sqrt(beta_tau)")),
    "seeds": _both_forms(_SEEDS, "N", b=("0", "sigma")),
    "oxford": _both_forms(_OXFORD, "N", b=("0", "sigma")),
    "pumps": {
        "centred": _PUMPS.format(free="theta", derived="", prior="theta ~ gamma(alpha, beta);"),
        "non-centred": _PUMPS.format(free="z", derived="vector[N] theta = z / beta;", prior="z ~ gamma(alpha, 1);"),
    },
    "Gaussian process": {"": _GAUSSIAN_PROCESS},
    "latent Gaussian process": {"non-centred": _LATENT_GAUSSIAN_PROCESS},
}


def with_sizes(model: str, data: dict[str, Any]) -> dict[str, Any]:
    """Give the data as plain lists, with the sizes that Stan must be told, and subscripts that count from 1."""
    sizes = {"N": max(len(values) for values in data.values() if np.ndim(values))}
    if model == "logistic":
        sizes["D"] = data["x"].shape[1]
    if model == "rats":
        sizes["T"] = len(data["x"])
    if "county" in data:
        data = data | {"county": data["county"] + 1}
        sizes["C"] = int(data["county"].max())
    return {key: values.tolist() for key, values in data.items()} | sizes
