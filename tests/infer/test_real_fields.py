"""Gaussian fields with unknown precisions, against dense linear algebra, grid integrals and directed models."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from scipy import linalg, stats

import ppl


def ring_with_chords(count, first=0):
    regions = np.arange(count)
    a = np.concatenate([regions, regions[::3]])
    b = np.concatenate([regions + 1, regions[::3] + 2]) % count
    return a + first, b + first


def adjacency(count, a, b, weights=1.0):
    matrix = np.zeros((count, count))
    matrix[a, b] = matrix[b, a] = weights
    return matrix


def laplacian(matrix):
    return np.diag(matrix.sum(axis=1)) - matrix


N = 60  # enough for the sparse factorisation
A, B = ring_with_chords(N)
W = adjacency(N, A, B)
D = np.diag(W.sum(axis=1))
L = laplacian(W)
EYE = np.eye(N)
X = np.random.default_rng(0).normal(size=(N, 2))
LENGTHS = np.random.default_rng(1).uniform(1, 2, len(A))
STEPS = np.diff(EYE, axis=0)
EVERY = np.ones((1, N))

# A map of a mainland, a pair of regions and an island.
MAP_A, MAP_B = np.append(ring_with_chords(N - 3), [[N - 3], [N - 2]], axis=1)
MAP_W = adjacency(N, MAP_A, MAP_B)
MAP_Q = laplacian(MAP_W) + np.diag(EYE[-1])
MAP_SUMS = np.array([EYE[: N - 3].sum(axis=0), EYE[N - 3] + EYE[N - 2]])

U, V = 1.7, 0.6  # the values of the unknowns `u` and `v`
EDGES = {"a": A, "b": B}
VAR = "var x[r]: real; "
SMOOTH = VAR + "factor -u / 2 * (x[a[e]] - x[b[e]])^2; "


class Case(NamedTuple):
    text: str
    data: dict
    precision: np.ndarray
    #: The rows that sum to zero, and where the density peaks, or would if it had no constraint.
    sums: np.ndarray = np.zeros((0, N))
    centre: np.ndarray = np.zeros(N)
    how: str = "from that rank"


CASES = {
    "ICAR": Case("x ~ ICAR(u, a, b)", {"a": MAP_A, "b": MAP_B}, U * MAP_Q, MAP_SUMS),
    "edges both ways, repeated and to themselves": Case(
        "x ~ ICAR(1 / u^2, a, b)",
        {"a": [*MAP_A, *MAP_B, *MAP_A[:5], N - 1], "b": [*MAP_B, *MAP_A, *MAP_B[:5], N - 1]},
        MAP_Q / U**2,
        MAP_SUMS,
    ),
    "adjacency matrix": Case("x ~ AdjacencyICAR(u, W)", {"W": MAP_W}, U * MAP_Q, MAP_SUMS),
    "triangle of one": Case("x ~ AdjacencyICAR(u, W)", {"W": np.triu(MAP_W)}, U * MAP_Q, MAP_SUMS),
    "intrinsic": Case(SMOOTH, EDGES, U * L),
    "second differences": Case(
        VAR + "factor -((x[r+1] - 2 * x[r] + x[r-1]) / u)^2 / 2",
        {},
        np.diff(STEPS, axis=0).T @ np.diff(STEPS, axis=0) / U**2,
    ),
    "written as densities": Case(
        VAR + "factor logpdf(Normal(x[r-1], u), x[r]) where r > 0", {}, STEPS.T @ STEPS / U**2
    ),
    "proper, with a mean and a constraint": Case(
        SMOOTH + "factor -u * (x[r] - v)^2 / 2; require sum(X[r, 0] * x[r] for r) == 0",
        EDGES | {"X": X},
        U * (L + EYE),
        X.T[:1],
        np.full(N, V),
    ),
    "proper CAR": Case(
        VAR + "Q[r, s] = u * (D[r, s] - v * W[r, s]); factor -(x . Q . x) / 2",
        {"D": D, "W": W},
        U * (D - V * W),
        how="from eigenvalues",
    ),
    "Leroux, about a regression": Case(
        VAR + "m[r] = X[r] . [u, v]; d[r] = x[r] - m[r]; factor -u * (1 - v) * d[r]^2 / 2;"
        "factor -u * v * (d[a[e]] - d[b[e]])^2 / 2",
        EDGES | {"X": X},
        U * (V * L + (1 - V) * EYE),
        centre=X @ [U, V],
        how="from eigenvalues",
    ),
    "soft sum to zero": Case(SMOOTH + "factor -sum(x)^2 / 2", EDGES, U * L + 1, how="from eigenvalues"),
    "autoregression": Case(
        VAR + "factor -u * (x[r] - 1 - v * (x[r-1] - 1))^2 / 2; factor -(x[0] - 1)^2 / 2",
        {},
        U * (EYE[1:] - V * EYE[:-1]).T @ (EYE[1:] - V * EYE[:-1]) + np.diag(EYE[0]),
        centre=np.ones(N),
        how="by a determinant",
    ),
    "a weight for each edge": Case(
        VAR + "factor -u * exp(-v * d[e]) * (x[a[e]] - x[b[e]])^2 / 2; require sum(x) == 0",
        EDGES | {"d": LENGTHS},
        laplacian(adjacency(N, A, B, U * np.exp(-V * LENGTHS))),
        EVERY,
        how="by a determinant",
    ),
    "a precision for each group": Case(
        VAR + "factor -[u, v][g[e]] * (x[a[e]] - x[b[e]])^2 / 2; require sum(x) == 0",
        EDGES | {"g": (LENGTHS > 1.5).astype(int)},
        laplacian(adjacency(N, A, B, np.where(LENGTHS > 1.5, V, U))),
        EVERY,
        how="from eigenvalues",
    ),
}


def modes_of(case):
    """Orthonormal directions in which the field varies, its precision along each, and its mean."""
    plane = linalg.null_space(case.sums) if len(case.sums) else EYE
    precisions, vectors = np.linalg.eigh(plane.T @ case.precision @ plane)
    is_curved = precisions > 1e-9
    directions = plane @ vectors[:, is_curved]
    mean = directions @ (directions.T @ case.precision @ case.centre / precisions[is_curved])
    return directions, precisions[is_curved], mean


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_density_of_an_observed_field_counts_its_normaliser(case):
    directions, precisions, mean = modes_of(case)
    x = directions @ np.random.default_rng(2).normal(size=len(precisions))
    expected = stats.norm.logpdf(directions.T @ (x - mean), scale=precisions**-0.5).sum()

    model = ppl.model("u ~ Flat(); v ~ Flat(); w ~ Normal(u + v, 1);" + case.text).given(case.data, x=x, w=U + V)
    density = model.density()
    assert density.values([U, V]) == {"u": U, "v": V}
    value, gradient = density([U, V])
    assert value == pytest.approx(expected + stats.norm.logpdf(0), rel=1e-8)
    steps = 1e-6 * np.eye(2)
    differences = [density.log_density([U, V] + step) - density.log_density([U, V] - step) for step in steps]
    assert gradient == pytest.approx(np.array(differences) / 2e-6, rel=1e-4, abs=1e-4)
    assert case.how in model.explain().reason
    assert f"of rank {len(precisions)} in {N}" in model.explain().reason


PROPER = {name: case for name, case in CASES.items() if len(modes_of(case)[1]) + len(case.sums) == N}


@pytest.mark.parametrize("case", PROPER.values(), ids=PROPER)
def test_draws_of_the_prior_have_its_mean_and_covariance(case):
    priors = f"u ~ Uniform({U}, {U + 1e-9}); v ~ Uniform({V}, {V + 1e-9}); plate r in {N}; seen[r] = x[r];"
    count = 600
    draws = ppl.model(priors + case.text).given(case.data).sample(count, seed=0)["x"]
    directions, precisions, mean = modes_of(case)
    standard = (draws - mean) @ directions * np.sqrt(precisions)
    assert np.abs(draws @ case.sums.T).max(initial=0) < 1e-9
    assert np.abs(standard.mean(axis=0)).max() < 4.5 / np.sqrt(count)
    assert np.abs(standard.T @ standard / count - np.eye(len(precisions))).max() < 5 * np.sqrt(2 / count)
    assert abs(standard.var() - 1) < 4 * np.sqrt(2 / standard.size)


def assert_near(marginal, mean, error=0.0):
    assert np.all(np.abs(marginal.mean - mean) < 4.5 * np.hypot(marginal.mcse, error))


def on_a_grid(structure, sums, y, noise):
    """The posterior means of tau ~ Gamma(2, 1) and of the field, whose cells are seen with normal noise."""
    plane = linalg.null_space(sums) if len(sums) else np.eye(len(y))
    values, vectors = np.linalg.eigh(plane.T @ structure @ plane)
    directions = plane @ vectors
    scores = directions.T @ y
    tau = np.linspace(0.005, 30, 6000)[:, None]
    is_curved = values > 1e-9
    spreads = np.sqrt(1 / (tau * values[is_curved]) + noise**2)
    logs = stats.norm.logpdf(scores[is_curved], scale=spreads).sum(axis=1) + stats.gamma.logpdf(tau[:, 0], 2)
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    return weights @ tau[:, 0], directions @ (weights @ (scores / (1 + tau * values * noise**2)))


WAVE = np.sin(np.arange(N) / 3) + 0.5 * X[:, 0]


@pytest.mark.parametrize(
    ("text", "structure", "sums", "y", "noise"),
    [
        ("x ~ ICAR(tau, a, b)", MAP_Q, MAP_SUMS, WAVE, 0.5),
        ("x ~ ICAR(tau, a, b)", MAP_Q, MAP_SUMS, WAVE, 0.002),  # which would not mix if it were fully non-centred
        (VAR + "factor -tau / 2 * (x[a[e]] - x[b[e]])^2", laplacian(MAP_W), MAP_SUMS[:0], WAVE + 50, 0.5),
    ],
)
def test_the_posterior_agrees_with_a_grid_over_the_precision(text, structure, sums, y, noise):
    model = ppl.model(f"tau ~ Gamma(2, 1); y[r] ~ Normal(x[r], {noise}); {text}").given(a=MAP_A, b=MAP_B, y=y)
    post = model.infer(seed=1)
    tau, x = on_a_grid(structure, sums, y, noise)
    assert not post.warnings
    assert_near(post["tau"], tau)
    assert_near(post["x"], x)


SMALL_A, SMALL_B = ring_with_chords(9)
SMALL_L = laplacian(adjacency(9, SMALL_A, SMALL_B))
SMALL = {"a": SMALL_A, "b": SMALL_B}
COUNTS = np.array([3, 5, 9, 12, 7, 4, 1, 0, 2])
QUICK = {"seed": 1, "chains": 2, "warmup": 300}


@pytest.mark.slow
def test_the_bym_model_agrees_with_one_of_eigenvectors():
    common = (
        "s: positive ~ Normal(0, 1); h: positive ~ Normal(0, 0.5); c ~ Flat(); y[r] ~ Poisson(exp(c + x[r] + v[r]));"
    )
    values, vectors = np.linalg.eigh(SMALL_L)
    by_hand = ppl.model(common + "z[k] ~ Normal(0, 1); x[r] = s * (B[r] . z); w[r] ~ Normal(0, 1); v[r] = h * w[r]")
    expected = by_hand.given(B=vectors[:, 1:] / np.sqrt(values[1:]), y=COUNTS).infer(seed=1, target_accept=0.95)
    model = ppl.model(common + "x ~ ICAR(1 / s^2, a, b); v[r] ~ Normal(0, h)").given(SMALL, y=COUNTS)
    post = model.infer(seed=1, target_accept=0.95)
    for name in ("s", "h", "c", "x", "v"):
        assert_near(post[name], expected[name].mean, expected[name].mcse)


@pytest.mark.parametrize("method", ["importance", "gibbs"])
def test_other_samplers_take_the_field(method):
    model = ppl.model("tau ~ Gamma(2, 1); x ~ ICAR(tau, a, b); y[r] ~ Normal(x[r], 1)").given(SMALL, y=WAVE[:9])
    post = model.infer(method=method, seed=1)
    tau, x = on_a_grid(SMALL_L, np.ones((1, 9)), WAVE[:9], 1)
    assert_near(post["tau"], tau)
    assert_near(post["x"], x)


def test_each_copy_of_a_field_has_its_own_precision():
    x = np.array([WAVE[:9], 3 * WAVE[9:18]])
    x -= x.mean(axis=1, keepdims=True)
    post = ppl.model("tau[t] ~ Gamma(2, 1); x[t] ~ ICAR(tau[t], a, b)").given(SMALL, x=x).infer(**QUICK)
    assert_near(post["tau"], (2 + 8 / 2) / (1 + np.einsum("tr,rs,ts->t", x, SMALL_L, x) / 2))


def test_a_field_with_a_fixed_cell_and_missing_cells_is_a_random_walk():
    model = ppl.model("tau ~ Gamma(2, 1); var x[t]: real; x[0] = 5; factor -tau * (x[t] - x[t-1])^2 / 2")
    post = model.given(x=[5, 6, np.nan, np.nan, 3, 4]).infer(**QUICK)
    assert_near(post["tau"], (2 + 3 / 2) / (1 + (1 + 9 / 3 + 1) / 2))
    assert np.abs(post["x"].mean - [5, 6, 5, 4, 3, 4]).max() < 4.5 * np.nanmax(post["x"].mcse)


def test_two_vars_of_one_field_have_a_mode_and_replicates():
    text = "tau ~ Gamma(3, 1); var p: real; var q: real; factor -tau * (p^2 + (q - p)^2) / 2; y ~ Normal(q, 1)"
    model = ppl.model(text).given(y=2)
    mode = model.map()
    assert set(mode) == {"tau", "p", "q"}
    assert mode["p"] == pytest.approx(mode["q"] / 2)
    assert mode["q"] == pytest.approx(2 / (1 + mode["tau"] / 2))
    assert mode["tau"] == pytest.approx(3 / (1 + mode["q"] ** 2 / 4))
    post = pickle.loads(pickle.dumps(model.infer(**QUICK)))
    assert_near(post.predict(seed=0)["y"], post["q"].mean)


def test_a_field_that_no_evidence_reads_is_predicted_from_its_precision():
    model = ppl.model("tau ~ Uniform(4, 4.001); w ~ StudentT(4, tau, 1); x ~ ICAR(tau, a, b)")
    x = model.given(a=[0], b=[1], w=4).infer("tau", **QUICK).predict("x", seed=0)["x"]
    assert x.sd == pytest.approx([0.25, 0.25], rel=4 / np.sqrt(2 * 2000))


def test_regions_go_by_label_and_one_with_no_edge_is_an_island():
    model = ppl.model("x ~ ICAR(4, a, b); y[i] ~ Normal(x[g[i]], 1)")
    draws = model.given(a=["Skye", "Fife"], b=["Fife", "Skye"], g=["Fife", "Orkney", "Skye"]).sample(4000, seed=0)
    fife, orkney, skye = draws["x"].T
    assert fife == pytest.approx(-skye)
    assert [np.std(fife - skye), np.std(orkney)] == pytest.approx([0.5, 0.5], rel=4 / np.sqrt(2 * 4000))


def test_a_field_that_is_not_gaussian_is_sampled_if_it_reads_no_unknown():
    model = ppl.model("var x: real; factor -x^4; y ~ Normal(x, 1)").given(y=2)
    grid = np.linspace(-4, 4, 80001)
    weights = np.exp(-(grid**4) - (grid - 2) ** 2 / 2)
    assert_near(model.infer(**QUICK)["x"], weights @ grid / weights.sum())
    assert model.map()["x"] == pytest.approx(grid[weights.argmax()], abs=1e-4)


@pytest.mark.parametrize("field", ["x ~ ICAR(tau, a, b)", VAR + "factor -tau / 2 * (x[a[e]] - x[b[e]])^2"])
def test_a_fitted_precision_counts_the_rank(field):
    x = WAVE[:9] - WAVE[:9].mean()
    fit = ppl.model(f"param tau: positive; {field}").given(SMALL, x=x).fit()
    assert fit.params["tau"] == pytest.approx(8 / (x @ SMALL_L @ x), rel=1e-5)
    with pytest.raises(ppl.Unsupported, match="needs `x` integrated out"):
        ppl.model(f"param tau: positive; {field}; y[r] ~ Poisson(exp(x[r]))").given(SMALL, y=COUNTS).fit()


PRIOR = "u ~ Gamma(2, 1); "
POISSON = "y[r] ~ Poisson(exp(x[r]))"


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        (PRIOR + SMOOTH + "plate r in 9", {}, "`x` is improper: its factors are flat"),
        (PRIOR + SMOOTH + "c ~ Flat(); y[r] ~ Poisson(exp(c + x[r]))", {"y": COUNTS}, "cannot tell from `c`"),
        (PRIOR + SMOOTH + POISSON, {"y": [*COUNTS, np.nan]}, r"the level of `x\[9\]` open"),
        (PRIOR + SMOOTH + POISSON, {"y": [*COUNTS, 0]}, r"the level of `x\[9\]` open"),
        (VAR + "factor -abs(x[a[e]] - x[b[e]]); plate r in 9", {}, "the posterior is improper"),
        (PRIOR + VAR + "\nfactor -u * abs(x[a[e]] - x[b[e]]);" + POISSON, {"y": COUNTS}, ":2:.*the unknown `u`"),
        (VAR + "factor -abs(x[a[e]] - x[b[e]]); require sum(x) == 0", {}, "required only for a Gaussian field"),
        ("x ~ ICAR(-1, a, b);" + POISSON, {"y": COUNTS}, "rise for ever"),
        (PRIOR + "x ~ ICAR(u, a, b)", {"x": COUNTS}, "break a `require`"),
        (PRIOR + "x ~ ICAR(u, a, b);" + POISSON, {"y": COUNTS[:8]}, "an edge has the end 8"),
    ],
)
def test_what_has_no_posterior_is_an_error(text, data, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.model(text).given(SMALL, **data).infer(**QUICK)


def test_a_real_field_past_the_budget_is_too_large():
    model = ppl.model("z ~ Bernoulli(0.5); var x[t]: real; factor -(1 + z) * x[t]^2 - x[t]; y[t] ~ Normal(x[t], 1)")
    with pytest.raises(ppl.TooLarge, match="budget"):
        model.given(y=np.zeros(50)).infer(memory=2000)


def test_an_adjacency_matrix_holds_no_weights():
    with pytest.raises(ppl.DataError, match=r"holds only 0 and 1, but this has 0\.5"):
        ppl.model("x ~ AdjacencyICAR(1, W)").given(W=W / 2).sample(1)


def test_a_field_with_a_determinant_at_each_step_has_a_limit():
    text = "v ~ Uniform(0, 1); var x[t]: real; factor -(x[t] - v * x[t-1])^2; factor -x[t]^2"
    with pytest.raises(ppl.TooLarge, match="201 of its cells are joined"):
        ppl.model(text).given(x=np.ones(201)).infer()
