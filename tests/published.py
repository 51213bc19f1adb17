"""The reference posteriors' models, written naturally. Each gives its text and its data from the stored data."""

import numpy as np

REGRESSION = "beta[k] ~ Flat(); y[i] ~ Normal(beta . x[i], sigma); "
KERNEL = """
    plate j in i
    rho ~ Gamma(25, 4); alpha: positive ~ Normal(0, 2)
    S[i, j] = alpha^2 * exp(-(x[i] - x[j])^2 / (2 * rho^2)) + (i == j) * jitter
"""


def columns(*parts):
    return np.column_stack([np.ones(len(parts[0])), *parts])


def interaction(a, b):
    return columns(a, b, np.multiply(a, b))


MODELS = {
    "arK": (
        """
        plate k in 1..K
        alpha ~ Normal(0, 10); beta[k] ~ Normal(0, 10); sigma: positive ~ Cauchy(0, 2.5)
        y[t] ~ Normal(alpha + sum(beta[k] * y[t-k] for k), sigma) where t >= K
        """,
        lambda d: {"K": d["K"], "y": d["y"]},
    ),
    "diamonds": (
        """
        C[i, k] = X[i, k] - mean(X[:, k])
        b[k] ~ Normal(0, 1); Intercept ~ StudentT(3, 8, 10); sigma: positive ~ StudentT(3, 0, 10)
        Y[i] ~ Normal(Intercept + C[i] . b, sigma)
        """,
        lambda d: {"X": np.array(d["X"])[:, 1:], "Y": d["Y"]},
    ),
    "earn_height": (REGRESSION + "sigma: positive ~ Flat()", lambda d: {"x": columns(d["height"]), "y": d["earn"]}),
    "eight_schools_noncentered": (
        """
        mu ~ Normal(0, 5); tau: positive ~ Cauchy(0, 5)
        z[j] ~ Normal(0, 1); theta[j] = mu + tau * z[j]
        y[j] ~ Normal(theta[j], sigma[j])
        """,
        lambda d: {"y": d["y"], "sigma": d["sigma"]},
    ),
    "garch11": (
        """
        mu ~ Flat(); alpha0: positive ~ Flat(); alpha1 ~ Beta(1, 2); beta1 ~ Uniform(0, 1 - alpha1)
        s[0] = sigma1
        s[t] = sqrt(alpha0 + alpha1 * (y[t-1] - mu)^2 + beta1 * s[t-1]^2)
        y[t] ~ Normal(mu, s[t])
        """,
        lambda d: {"y": d["y"], "sigma1": d["sigma1"]},
    ),
    "gp_pois_regr": (
        KERNEL + "jitter = 1e-10; f ~ MvNormal(0, S); k[i] ~ Poisson(exp(f[i]))",
        lambda d: {"x": d["x"], "k": d["k"]},
    ),
    "gp_regr": (
        KERNEL + "jitter = sigma; sigma: positive ~ Normal(0, 1); y ~ MvNormal(0, S)",
        lambda d: {"x": d["x"], "y": d["y"]},
    ),
    "hmm_example": (
        """
        plate k in 2
        theta1: simplex[k] ~ Dirichlet(1); theta2: simplex[k] ~ Dirichlet(1)
        mu: ordered(0, inf)[k] ~ Normal([3, 10][k], 1)
        h[0] ~ DiscreteUniform(k)
        h[t] ~ Categorical(if h[t-1] == 0 then theta1 else theta2)
        y[t] ~ Normal(mu[h[t]], 1)
        """,
        lambda d: {"y": d["y"]},
    ),
    "kidscore_interaction": (
        REGRESSION + "sigma: positive ~ Cauchy(0, 2.5)",
        lambda d: {"x": interaction(d["mom_hs"], d["mom_iq"]), "y": d["kid_score"]},
    ),
    "logearn_interaction": (
        REGRESSION + "sigma: positive ~ Flat()",
        lambda d: {"x": interaction(d["height"], d["male"]), "y": np.log(d["earn"])},
    ),
    "low_dim_gauss_mix": (
        """
        mu: ordered[k] ~ Normal(0, 2); sigma[k]: positive ~ Normal(0, 2); theta ~ Beta(5, 5)
        c[i] ~ Categorical([theta, 1 - theta])
        y[i] ~ Normal(mu[c[i]], sigma[c[i]])
        """,
        lambda d: {"y": d["y"]},
    ),
    "sblrc": (
        "beta[k] ~ Normal(0, 10); sigma: positive ~ Normal(0, 10); y[i] ~ Normal(X[i] . beta, sigma)",
        lambda d: {"X": d["X"], "y": d["y"]},
    ),
}
