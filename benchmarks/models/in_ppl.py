"""The models in ppl, with their data and the names whose draws are compared."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

_KERNEL = """
        length ~ InverseGamma(5, 5); height: positive ~ Normal(0, 1)
        K[i, j] = height^2 * exp(-(x[i] - x[j])^2 / (2 * length^2))"""
_TEXTS = {
    "eight schools": """
        mu ~ Normal(0, 5); tau: positive ~ Cauchy(0, 5); theta[j] ~ Normal(mu, tau)
        y[j] ~ Normal(theta[j], sigma[j])""",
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
    "Gaussian process": _KERNEL
    + """ + noise^2 * (i == j)
        noise: positive ~ Normal(0, 1); y ~ MvNormal(0, K)""",
    "latent Gaussian process": _KERNEL
    + """ + 1e-6 * (i == j)
        level ~ Normal(0, 2); f ~ MvNormal(0, K); y[i] ~ Poisson(exp(level + f[i]))""",
}
#: The peers write `tau.c` as `tau_c`.
NAMES = {
    "eight schools": ("mu", "tau", "theta"),
    "varying intercepts": ("mu", "b", "tau", "sigma", "a"),
    "logistic": ("w",),
    "mixture": ("mu", "sigma", "theta"),
    "hmm": ("A", "mu"),
    "rats": ("alpha", "beta", "alpha.c", "beta.c", "tau.c", "alpha.tau", "beta.tau"),
    "seeds": ("alpha0", "alpha1", "alpha2", "alpha12", "sigma", "b"),
    "oxford": ("alpha", "beta1", "beta2", "sigma", "mu", "b"),
    "pumps": ("alpha", "beta", "theta"),
    "Gaussian process": ("length", "height", "noise"),
    "latent Gaussian process": ("length", "height", "level", "f"),
}
_POSTERIORS = {"eight schools": "eight_schools_noncentered", "mixture": "low_dim_gauss_mix", "hmm": "hmm_example"}


def text_of(model: str, folder: Path) -> str:
    """The examples of BUGS are kept with their data."""
    if model in _TEXTS:
        return _TEXTS[model]
    return (folder / "bugs" / model / "model.ppl").read_text()


def data_of(model: str, folder: Path) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if model == "logistic":
        x = rng.normal(size=(10_000, 25))
        return {"x": x, "y": (rng.logistic(size=10_000) < x @ rng.normal(0, 0.3, 25)).astype(int)}
    if model.endswith("Gaussian process"):
        x = np.sort(rng.uniform(0, 10, 40))
        curve = np.sin(x) + 0.5 * np.cos(2 * x)
        if model.startswith("latent"):
            return {"x": x, "y": rng.poisson(np.exp(1.5 + curve))}
        return {"x": x, "y": rng.normal(curve, 0.3)}
    if model == "varying intercepts":
        import pandas

        table = pandas.read_csv(folder / "tables" / "radon.csv")
        return {"county": pandas.factorize(table["county"])[0], "x": 1.0 * table["floor"], "y": table["log_radon"]}
    if model in _POSTERIORS:
        stored = json.loads((folder / "posteriors" / _POSTERIORS[model] / "data.json").read_text())
        return {key: np.array(stored[key], dtype=float) for key in ("y", "sigma") if key in stored}
    stored = json.loads((folder / "bugs" / model / "data.json").read_text())
    return {key: np.array(values) for key, values in stored.items()}
