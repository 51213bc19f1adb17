"""Simulation-based calibration: a true value's rank among the posterior's draws is uniform.

Most of it runs only with `-m slow`.
"""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.infer.density.centring import Cells
from ppl.ir import expr as ir

RUNS, BINS = 400, 10
MODELS = {
    "hierarchy": """
        plate g in 6, i in 4
        mu ~ Normal(0, 2); tau ~ Gamma(2, 2); sigma ~ LogNormal(0, 0.5)
        z[g] ~ Normal(0, 1); y[g, i] ~ Normal(mu + tau * z[g], sigma)
    """,
    "centred counts": """
        plate g in 8
        mu ~ Normal(1, 1); tau: positive ~ Normal(0, 1); x[g] ~ Normal(mu, tau); y[g] ~ Poisson(exp(x[g]))
    """,
    "horseshoe": """
        plate j in 6
        tau ~ LogNormal(-1, 1); local[j]: positive ~ StudentT(3, 0, tau)
        beta[j] ~ Normal(0, local[j]); y[j] ~ Logistic(beta[j], 0.3)
    """,
    "volatility": """
        plate t in 20
        phi ~ Uniform(0, 1); sigma: positive ~ Normal(0, 0.7)
        h[0] ~ Normal(0, 1); h[t] ~ Normal(phi * h[t-1], sigma); y[t] ~ Normal(0, exp(h[t] / 2))
    """,
    "slopes": """
        plate g in 6, k in 2
        s[k]: positive ~ Normal(0, 1); S: covariance[k] ~ Wishart(4, eye(2) / 4)
        b[g]: vector[k] ~ MvNormal(0, diag(s) . S . diag(s)); y[g, k] ~ Binomial(10, sigmoid(b[g, k]))
    """,
    "process": """
        plate i in 6, j in i
        l ~ Gamma(4, 2); a: positive ~ Normal(0, 1); K[i, j] = a^2 * exp(-abs(i - j) / l)
        f ~ MvNormal(1, K); y[i] ~ Poisson(exp(f[i]))
    """,
    "mixture": """
        plate k in 2, i in 30
        mu: ordered[k] ~ Normal(0, 3); sigma ~ LogNormal(0, 0.3); share: simplex[k] ~ Dirichlet(4)
        z[i] ~ Categorical(share); y[i] ~ Normal(mu[z[i]], sigma)
    """,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize("name", MODELS)
def test_ranks_are_uniform(name):
    model, rng = ppl.model(MODELS[name]), np.random.default_rng(0)
    truths = model.sample(RUNS, seed=0)
    ranks = {key: [] for key in truths if key != "y"}
    for run in range(RUNS):
        post = model.given(y=truths["y"][run]).infer(seed=run, chains=2, draws=495)
        for key, found in ranks.items():
            draws, truth = post[key].draws.reshape(990, -1)[::10, 0], truths[key][run].flat[0]
            found.append((draws < truth).sum() + rng.integers(1 + (draws == truth).sum()))
    for found in ranks.values():
        assert stats.chisquare(np.bincount(np.array(found) * BINS // 100, minlength=BINS)).pvalue > 1e-3


#: Many independent runs of one hierarchy, side by side, so that one chain serves them all.
SIDE_BY_SIDE = """
    plate run in 200, g in 3
    tau[run] ~ LogNormal(-0.5, 0.7); x[run, g] ~ Normal(0, tau[run]); y[run, g] ~ Logistic(x[run, g], 0.3)
"""


def chance_of_the_ranks():
    """The least of the p-values for the ranks of the scales and of the first effects."""
    model = ppl.model(SIDE_BY_SIDE)
    truths = model.sample(1, seed=0)
    post = model.given(y=truths["y"][0]).infer(method="nuts", seed=0, chains=1, warmup=200, draws=196)
    assert post.diagnostics["centring"]["x"] > 0.2
    chances = []
    for name in ("tau", "x"):
        draws = post[name].draws[0, ::4]
        ranks = (draws < truths[name][0]).sum(axis=0).reshape(200, -1)[:, 0]
        chances.append(stats.chisquare(np.bincount(ranks // 10, minlength=5)).pvalue)
    return min(chances)


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_ranks_are_uniform_in_the_chosen_coordinates():
    assert chance_of_the_ranks() > 1e-3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_the_ranks_show_a_dropped_jacobian(monkeypatch):
    change = Cells.change
    monkeypatch.setattr(Cells, "change", lambda *args: (change(*args)[0], ir.ZERO))
    assert chance_of_the_ranks() < 1e-6
