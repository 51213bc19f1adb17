"""Small tasks that between them reach every kernel. Each gives numbers that must not depend on the tier."""

from unittest import mock

import numpy as np
import pytest
from past_budget import condition, refuse_elimination

import ppl
from ppl.infer.diagnostics import diagnose
from ppl.infer.elimination.kernels import rotation
from ppl.infer.expectation_propagation import fitting
from ppl.infer.gaussian.kernels import ordering
from ppl.infer.latent_gaussian.integral import laplace_integral
from ppl.infer.latent_gaussian.model import latent_gaussian
from ppl.infer.minimum_cut.method import MinimumCut
from ppl.learning.structure.scoring import counting

LOOP = """
a ~ Bernoulli(0.2)
b ~ Table(a) { 0: 0.4; 1: 0.01 }
c ~ Table(a) { 0: 0.3; 1: 0.9 }
d ~ Table(b, c) { 0, 0: 0;  0, 1: 0.8;  1, 0: 0.9;  1, 1: 0.99 }
"""
GRID = """
plate i in 3, j in 3
var x[i, j]: bool
factor 1.5 * (x[i, j] == x[i-1, j])
factor 1.5 * (x[i, j] == x[i, j-1])
factor field * x[i, j]
"""
HMM = "z[0] ~ Categorical(start); z[t] ~ Categorical(A[z[t-1]]); x[t] ~ Normal(mu[z[t]], 1)"
WALK = "s[0] ~ Normal(0, 1); s[t] ~ Normal(0.9 * s[t-1], step); x[t] ~ Normal(s[t], 1)"
SHORT = {"seed": 0, "chains": 1, "draws": 40, "warmup": 12}


def hidden_markov_model(rng):
    tables = {"start": np.full(5, 0.2), "A": rng.dirichlet(np.ones(5), 5), "mu": np.arange(5.0)}
    hmm = ppl.model(HMM).given(x=rng.normal(size=12), **tables)
    sharp = ppl.model(HMM).given(x=[0, 900, -900, 1], **(tables | {"A": np.eye(5)}))  # it needs logarithms
    return [hmm.infer()["z"].probs, hmm.map("z")["z"], hmm.sample(3, seed=0)["z"], sharp.infer()["z"].probs]


def network(rng):
    loop = ppl.model(LOOP)
    wide = ppl.model("a ~ Categorical(p); b ~ Table(a) { 0: [0, 0, 0, 0.2, 0.8]; _: [0.1, 0.2, 0.3, 0.4, 0] }")
    wide = wide.given(p=rng.dirichlet(np.ones(6)))
    with mock.patch.multiple(rotation, _CELLS_PER_MOVE=1, _FEWEST_MOVES=0):
        return [loop.given(d=1).infer()["a"].probs, loop.infer()["d"].probs, wide.infer()["b"].probs]


def tied_modes(rng):
    grid = ppl.model(GRID).given(field=0)
    return [grid.map("x")["x"], grid.map("x", method="bp")["x"], grid.infer()["x"].probs]


def propagation(rng):
    loop = ppl.model(LOOP).given(d=1)
    grid = ppl.model(GRID).given(field=rng.normal(0, 0.1))
    walk = ppl.model(WALK).given(step=0.5, x=rng.normal(size=6))
    beliefs = [model.infer(method="bp") for model in (loop, grid, walk)]
    return [beliefs[0]["a"].probs, beliefs[1]["x"].probs, beliefs[2]["s"].mean]


def latent_block(rng):
    counts = ppl.model(WALK.replace("Normal(s[t], 1)", "Poisson(exp(s[t]))")).given(step=0.5, x=rng.poisson(2, 8))
    solution = laplace_integral(latent_gaussian(counts._state.problem()), {}).solution
    return [solution.means[:-1], solution.predictor_variances]


def mean_field_chain(rng):
    tables = {"start": [1, 0, 0], "A": rng.dirichlet(np.ones(3), 3), "mu": np.arange(3.0)}
    post = ppl.model(HMM).given(x=rng.normal(size=6), **tables).infer(method="mean-field", seed=0, starts=1)
    return [post["z"].probs, post.diagnostics["elbo"]]


def gaussian(rng):
    walk = ppl.model(WALK).given(step=0.5, x=rng.normal(size=200))
    short = ppl.model(WALK).given(step=0.5, x=rng.normal(size=6))
    answers = [walk.infer()["s"].mean, short.infer(filter="t")["s"].mean, short.sample(2, seed=0)["s"]]
    flat = ppl.model("m ~ Flat(); y[i] ~ Normal(m, 1)").given(y=rng.normal(size=3))
    return [*answers, short.infer()["s"].cov, flat.infer()["m"].mean]


def gaussian_reordered(rng):
    text = "a[i] ~ Normal(0, 1); b[j] ~ Normal(0, 1); s[i, j] = a[i] + b[j]; y[i, j] ~ Normal(s[i, j], 1)"
    with mock.patch.multiple(ordering, _WORTH_REORDERING=0, _REORDERING_PER_CELL=0):
        return [ppl.model(text).given(y=rng.normal(size=(30, 2))).infer()["a"].mean]


def samplers(rng):
    x = rng.normal(size=12)
    walk = ppl.model("step ~ Gamma(2, 2); " + WALK).given(x=x).infer(**SHORT)
    gibbs = ppl.model(LOOP).given(d=1).infer(method="gibbs", **SHORT)
    urn = ppl.model("p ~ Beta(1, 1); z[i] ~ Bernoulli(p); x[i] ~ Normal(z[i], 1)").given(x=x)
    collapsed = urn.infer(method="gibbs", **SHORT)
    return [walk["step"].draws, walk["step"].ess_bulk, walk["s"].draws, gibbs["c"].probs, collapsed["p"].draws]


def diagnostics(rng):
    draws = rng.normal(size=(2, 75, 3)).cumsum(axis=1)
    draws[..., 1] = draws[..., 1] > 0
    draws[0, 0, 2] = np.nan
    return diagnose(draws)


def fit_from_many_starts(rng):
    x = np.linspace(0, 3, 15)
    wave = ppl.model("param w; param a; y[i] ~ Normal(a * sin(w * x[i]), 0.3)").given(x=x, y=np.sin(2 * x))
    return [wave.fit(seed=0).log_likelihood]


def structure_search(rng):
    rows = ppl.model(LOOP).sample(200, seed=0)
    graphs = [ppl.learn(rows, **options).graph() for options in ({}, {"score": "bdeu"}, {"method": "pc"})]
    return [[(ord(parent), ord(child)) for parent, child in sorted(graph.edges)] for graph in graphs]


def counts_of_many_labels(rng):
    counter = counting.TableCounter(rng.integers(-1, 12, (4, 300)), [12] * 4)
    counts = counter.count(0, [1])
    return [counts, counter.statistics(counts[:2], pearson=True)]


def log_linear_field(rng):
    text = "var y[t]: 3; param w[k, j]; param same; factor w[y[t]] . x[t]; factor same * (y[t] == y[t+1])"
    model = ppl.model("plate k in 3; " + text).given(x=rng.normal(size=(4, 2)), y=[0, 2, 2, 1])
    fits = [model.fit(l2=1), model.fit(l2=1, init={"same": 500})]  # the second needs logarithms
    return [fit.history for fit in fits]


def factorised_ratings(rng):
    games = ppl.model("skill[p] ~ Normal(0, 1); y[g] ~ Bernoulli(normal_cdf(skill[first[g]] - skill[second[g]]))")
    games = games.given(first=[0, 1, 2], second=[1, 2, 0], y=[1, 1, 0])
    with mock.patch.object(fitting, "_joint", return_value=None):
        return [games.infer(method="ep", tolerance=0.1)["skill"].sd]


def past_the_budget(rng):
    grid = ppl.model(GRID).given(field=rng.normal(0, 0.1))
    with pytest.MonkeyPatch.context() as patch:
        condition(patch, "search")
        searched = [grid.infer()["x"].probs, grid.sample(3, seed=0)["x"]]
    with pytest.MonkeyPatch.context() as patch:
        refuse_elimination(patch, keeping=[MinimumCut])
        return [*searched, ppl.model(GRID.replace("field", "h[i, j]")).given(h=rng.normal(0, 2, (3, 3))).map()["x"]]


TASKS = [
    hidden_markov_model,
    network,
    tied_modes,
    past_the_budget,
    propagation,
    mean_field_chain,
    gaussian,
    gaussian_reordered,
    latent_block,
    factorised_ratings,
    samplers,
    diagnostics,
    fit_from_many_starts,
    log_linear_field,
    structure_search,
    counts_of_many_labels,
]


def answers(task):
    return [np.asarray(answer, float) for answer in task(np.random.default_rng(0))]
