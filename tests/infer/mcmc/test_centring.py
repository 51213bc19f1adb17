"""The coordinates that a chain chooses: they must change nothing but the speed, and they must take funnels away."""

import numpy as np
import pytest
from infer.sampling_checks import assert_near
from scipy import stats

import ppl
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.target import Target
from ppl.infer.mcmc.nuts.centring import Centring
from ppl.infer.mcmc.nuts.mass_matrix import fit_mass_matrix, initial_mass_matrix
from ppl.infer.problem import Problem
from ppl.infer.real_fields.planning import with_density
from ppl.native.gradient import Evaluator

COUNTS = [2, 0, 5, 1]
TABLE = [[1, 0, 4], [3, 2, 0]]
#: Each has the text, the data, and the unknowns whose coordinates are chosen.
MODELS = {
    "numbers": (
        """
        s ~ Gamma(2, 2); m ~ Normal(0, 1); n ~ Gamma(4, 1); h[i]: positive ~ Cauchy(0, s)
        a[i] ~ StudentT(n, m, h[i]); b[i] ~ LogNormal(a[i], s); y[i] ~ Poisson(b[i])
        """,
        {"y": COUNTS},
        {"h", "a", "b"},
    ),
    "ragged walks with a sure start and an observed cell": (
        "q ~ Gamma(2, 2); x[s, 0] = 0; x[s, t] ~ Normal(sin(x[s, t-1]), precision=q); y[s, t] ~ Poisson(exp(x[s, t]))",
        {"y": [[1, 0, 3, 2], [2, 4]], "x": [[0, np.nan, 0.5, np.nan], [0, np.nan]]},
        {"x"},
    ),
    "rows": (
        """
        plate k in 3
        s[k] ~ Gamma(2, 2); R: correlation[k] ~ LKJ(2); b[g]: vector[k] ~ MvNormal(0.3, diag(s) . R . diag(s))
        y[g, k] ~ Poisson(exp(b[g, k]))
        """,
        {"y": TABLE},
        {"b"},
    ),
    "rows by their precision": (
        "P: covariance[k] ~ Wishart(4, eye(3)); b[g]: vector[k] ~ MvNormal(0.3, precision=P);"
        "y[g, k] ~ Poisson(exp(b[g, k]))",
        {"y": TABLE},
        {"b"},
    ),
    "process": (
        "plate j in i; l ~ Gamma(2, 2); K[i, j] = exp(-abs(i - j) / l); f ~ MvNormal(l, K); y[i] ~ Poisson(exp(f[i]))",
        {"y": COUNTS},
        {"f"},
    ),
    "field with a flat level": (
        "q ~ Gamma(2, 2); var x[i]: real; factor -q / 2 * (x[i] - x[i+1])^2; y[i] ~ Poisson(exp(x[i]))",
        {"y": COUNTS},
        {"x`field"},
    ),
}


def problem_of(model):
    program, evidence = model._state.require()
    return Problem(program.graph, evidence)


def derivatives(function, point):
    """By central differences, as (input, *output)."""
    return np.array([(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))])


@pytest.mark.parametrize("name", MODELS)
def test_new_coordinates_are_a_change_of_variables(name):
    text, data, tuned = MODELS[name]
    problem = problem_of(ppl.model(text).given(**data))
    if problem.graph.fields:
        problem = with_density(problem)
    names = continuous_unknowns(problem)
    plain = Evaluator(Target(problem, names).function)
    target = Target(problem, names, tuning=True)
    assert {tunable.name for tunable in target.tunables} == tuned

    centring = Centring(target)
    draws = np.random.default_rng(0).normal(0, 0.4, (30, target.function.size))
    assert centring.density(draws[0])[0] == pytest.approx(plain(draws[0])[0], rel=1e-11)
    moved = draws.copy()
    results = np.zeros((len(draws), 1 + draws.shape[1]))
    centring.refit(moved, results)
    assert np.abs(moved - draws).max() > 0.1
    np.testing.assert_allclose(centring.shared(moved), draws, atol=1e-10)

    jacobian = derivatives(lambda point: centring.shared(point[None])[0], moved[0])
    assert results[0, -1] == pytest.approx(plain(draws[0])[0] + np.linalg.slogdet(jacobian)[1], abs=1e-6)
    slopes = derivatives(lambda point: centring.density(point)[0], moved[0])
    assert results[0, :-1] == pytest.approx(slopes, rel=1e-5, abs=1e-6)


def test_a_normal_likelihood_leaves_standard_normal_numbers():
    """Its sites are exact, so the numbers' gradient is minus the numbers, whatever the scale is."""
    model = ppl.model("s ~ Gamma(2, 2); x[i] ~ Normal(3, s); y[i] ~ Normal(x[i], sd[i])")
    problem = problem_of(model.given(y=[2.9, 4, -8], sd=[0.1, 1, 30]))
    centring = Centring(Target(problem, ["s", "x"], tuning=True))
    positions = np.random.default_rng(0).normal([0, 2.9, 4, 3], [3, 0.01, 0.1, 0.1], (30, 4))
    results = np.zeros((30, 5))
    centring.refit(positions, results)
    np.testing.assert_allclose(results[:, 1:4], -positions[:, 1:], rtol=1e-6)


def test_a_funnel_is_sampled_down_its_neck_and_the_result_says_how():
    model = ppl.model("plate i in 9; v ~ Normal(0, 3); x[i] ~ Logistic(0, exp(v / 2))")
    assert "the warm-up chooses how far to centre each cell of `x`" in model.explain(method="nuts").reason
    post = model.infer(method="nuts", seed=0)
    assert_near(post["v"], 0, 3)
    assert post.warnings == []
    assert post.diagnostics["centring"] == {"x": 0}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_the_mouth_of_a_funnel_is_reached_where_the_evidence_levels_off():
    """By symmetry the data says nothing of `v`. Steps that suit the rest of the funnel would never pass 6."""
    model = ppl.model("v ~ Normal(0, 3); x[i] ~ Normal(0, exp(v / 2)); y[i] ~ Bernoulli(sigmoid(x[i]))")
    model = model.given(y=[0, 1, 1, 0, 1, 0, 0, 1, 1])
    shares = [np.mean(model.infer(seed=seed, draws=5000)["v"].draws > 6) for seed in range(8)]
    assert min(shares) > 0.002
    assert abs(np.mean(shares) - stats.norm.sf(2)) < 4 * stats.sem(shares)


def test_a_block_does_not_hold_on_to_the_mean_of_a_funnel():
    text = "s ~ Gamma(2, 2); q ~ Gamma(2, 2); m ~ Normal(0, q); x[i] ~ Normal(m, s); y[i] ~ Poisson(exp(x[i]))"
    assert "centre each cell of `m` and `x`" in ppl.model(text).given(y=COUNTS).explain().reason


def test_cells_that_no_loop_can_order_stay_centred():
    text = "s ~ Gamma(2, 2); x[0] ~ Normal(0, 1); x[i] ~ Normal(x[up[i]], s); y[i] ~ Poisson(exp(x[i]))"
    reason = ppl.model(text).given(y=COUNTS, up=[0, 3, 1, 0]).explain().reason
    assert "NUTS samples the 5 numbers" in reason
    assert "centre" not in reason


def test_matrices_are_used_through_their_factors(monkeypatch):
    """The scales may be negative, since only their squares and products are in the covariance."""
    monkeypatch.setattr("ppl.autodiff.staging.Stages._factorise", None)
    y = np.array(TABLE, float)
    model = ppl.model("""
        plate k in 3, l in k
        s[k] ~ Normal(0, 1); R: correlation[k] ~ LKJ(1); W: covariance[k] ~ InverseWishart(5, eye(3))
        S[k, l] = s[k] * R[k, l] * s[l] / 2
        a[g]: vector[k] ~ MvNormal(0, S); b[g]: vector[k] ~ MvNormal(0, precision=W)
        c[g]: vector[k] ~ MvNormal(0, cholesky=diag(abs(s)) . cholesky(R))
    """).given(a=y, b=y, c=y)
    target = Target(problem_of(model), ["s", "R", "W"], maximise=())
    density = Evaluator(target.function)
    point = np.random.default_rng(0).uniform(-0.5, 0.5, 12)
    point[:3] = [1.3, -0.8, 2]
    s, r, w = (draws[0] for draws in target.values(point[None]).values())

    scaled = np.outer(s, s) * r
    covariances = [scaled / 2, np.linalg.inv(w), np.outer(abs(s), abs(s)) * r]
    expected = sum(stats.multivariate_normal(cov=covariance).logpdf(y).sum() for covariance in covariances)
    expected += stats.norm.logpdf(s).sum() + stats.invwishart(5, np.eye(3)).logpdf(w) - np.log(np.pi**2 / 2)
    value, gradient = density(point)
    assert value == pytest.approx(expected, rel=1e-10)
    assert gradient == pytest.approx(derivatives(lambda at: density(at)[0], point), rel=1e-5)


def test_a_large_mass_matrix_finds_a_wide_and_a_narrow_direction():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(300, 2)))[0].T
    normals = rng.normal(size=(200, 300))
    draws = normals + normals @ axes.T * [4, -0.8] @ axes  # whose standard deviations there are 5 and 1 / 5
    gradients = -normals - normals @ axes.T * [-0.8, 4] @ axes
    mass = fit_mass_matrix(draws, gradients, initial_mass_matrix(gradients[0]), low_rank=True)
    root = mass.scale[:, None] * (np.eye(300) + mass.directions.T * mass.stretch @ mass.directions)
    whitened = np.linalg.svd(np.linalg.solve(root, np.eye(300) + axes.T * [4, -0.8] @ axes), compute_uv=False)
    assert whitened.max() / whitened.min() < 3  # and 25 with no directions
