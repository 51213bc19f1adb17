"""Components that can change places are matched across draws, and nothing else is ever sorted."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.infer.problem import Problem
from ppl.infer.relabelling.matching import Relabelling

Y = [-3.2, -2.9, -3.1, 2.8, 3.3, 3.0]
NAN = np.nan
MEANS = "plate k in 3; mu[k] ~ Normal(0, 5)\n"
WEIGHTS = "w: simplex[k] ~ Dirichlet(1); z[i] ~ Categorical(w)\n"
ROWS = "y[i] ~ Normal(mu[z[i]], 1)\n"
MIXTURE = MEANS + WEIGHTS + ROWS
TWO = "plate k in 2; mu[k] ~ Normal(0, 5)\n"
CHAIN = """
    plate k in 3; plate l in 3
    mu[k] ~ Normal(0, 5)
    sticky[k, l] = if k == l then 5 else 1
    A[k]: simplex[l] ~ Dirichlet(sticky[k])
    z[first] ~ DiscreteUniform(k)
    z[t] ~ Categorical(A[z[t-1]])
    y[t] ~ Normal(mu[z[t]], 1)
"""
SITES = """
    plate k in 2; plate g in 3
    mu[g, k] ~ Normal(0, 5)
    z[i] ~ Bernoulli(0.5)
    y[i] ~ Normal(mu[site[i], z[i]], 1)
"""
TOPICS = """
    theta[d]: simplex[k] ~ Dirichlet(0.5)
    phi[k]: simplex[v] ~ Dirichlet(0.5)
    z[n] ~ Categorical(theta[doc[n]])
    word[n] ~ Categorical(phi[z[n]])
"""
ALL = "the components of"


def relabelling_of(text, **data):
    state = ppl.model(text).given(**data)._state
    return Relabelling(Problem(state.require_graph(), state.evidence))


@pytest.mark.parametrize(
    ("text", "data", "start"),
    [
        (MIXTURE, {}, f"{ALL} `mu` and `w` can change places, so"),
        (MIXTURE + "gap = mu[1] - mu[0]", {}, ALL),
        (MIXTURE.replace("in 3", "in 1..3").replace("z[i] ~", "z[i]: k ~"), {}, ALL),
        (MIXTURE.replace("in 3", "in {2, 5, 9}").replace("z[i] ~", "z[i]: k ~"), {}, ALL),
        (MEANS + WEIGHTS + "m[i] = sum((z[i] == k) * mu[k] for k); y[i] ~ Normal(m[i], 1)", {}, ALL),
        (MEANS + WEIGHTS + "x[i] ~ Normal(mu[z[i]], 1); y[i] ~ StudentT(4, x[i], 1)", {}, ALL),
        (TWO + "p ~ Beta(2, 2); z[i] ~ Bernoulli(p)\n" + ROWS, {}, ALL),
        (TWO + "p ~ Uniform(0, 1); z[i] ~ Bernoulli(p); y[i] ~ Normal(if z[i] then mu[1] else mu[0], 1)", {}, ALL),
        ("a ~ Normal(0, 5); b ~ Normal(0, 5); z[i] ~ Bernoulli(0.5); y[i] ~ Normal(if z[i] then a else b, 1)", {}, ALL),
        (MEANS + "w: simplex[k] ~ Dirichlet(1); observe factor log(sum(w[k] * exp(-(y[i] - mu[k])^2) for k))", {}, ALL),
        (
            MEANS
            + "w: simplex[k] ~ Dirichlet(1); observe factor log(sum(w[k] * exp(logpdf(Normal(mu[k], 1), y[i])) for k))",
            {},
            ALL,
        ),
        (CHAIN, {}, f"{ALL} `mu` and `A`"),
        (SITES, {"site": [0, 0, 0, 2, 2, 2]}, f"{ALL} `mu` can change places in each of 2 groups"),
        (MIXTURE, {"z": [1, NAN, NAN, NAN, NAN, NAN]}, "the components 0 and 2 of"),
        (MIXTURE.replace("Normal(0, 5)", "Normal(m[k], 5)"), {"m": [1, 0, 0]}, "the components 1 and 2 of"),
        (MIXTURE + "observe mu[2] > 40", {}, "the components 0 and 1 of"),
        (MIXTURE + "x ~ Normal(mu[0], 1)", {"x": 2}, "the components 1 and 2 of"),
    ],
)
def test_a_symmetry_is_found(text, data, start):
    (note,) = relabelling_of(text, y=Y, **data).notes
    assert note.startswith(start)


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (MIXTURE.replace("Normal(0, 5)", "Normal(k, 5)"), {}),
        (MIXTURE.replace("Normal(0, 5)", "Uniform(-9, 9 + k)"), {}),
        (MIXTURE.replace("Dirichlet(1)", "Dirichlet([1, 2, 3])"), {}),
        (MIXTURE.replace("mu[k] ~", "mu: ordered[k] ~"), {}),
        (MIXTURE.replace("mu[z[i]], 1", "mu[z[i]], 1 + z[i]"), {}),
        (MIXTURE.replace("mu[z[i]], 1", "mu[z[i]] + (if i == 4 then z[i] else 0), 1"), {}),
        (MIXTURE, {"z": [0, NAN, NAN, 1, NAN, NAN]}),
        (MIXTURE + "x[k] ~ Normal(mu[k], 1)", {"x": [1, 2, 3]}),
        (MIXTURE + "x[j] ~ Categorical(w)", {"x": [0, 1]}),
        (MIXTURE + "observe mu[0] < mu[1]; observe mu[1] < mu[2]", {}),
        (MIXTURE + "observe factor if mu[k] > 10 + k then -1 else 0", {}),
        (TWO + "z[i] ~ Bernoulli(0.3)\n" + ROWS, {}),
        (TWO + "p ~ Beta(2, 3); z[i] ~ Bernoulli(p)\n" + ROWS, {}),
        (TWO + "p ~ Uniform(0, 0.9); z[i] ~ Bernoulli(p)\n" + ROWS, {}),
        ("a ~ Normal(0, 5); b ~ Normal(1, 5); z[i] ~ Bernoulli(0.5); y[i] ~ Normal(if z[i] then a else b, 1)", {}),
        (CHAIN.replace("DiscreteUniform(k)", "Categorical([0.5, 0.3, 0.2])"), {}),
        (CHAIN.replace("k == l", "k < l"), {}),
        # These cells are exchangeable, but they are not components.
        (MEANS + "y[i] ~ Normal(sum(mu[k] for k), 1)", {}),
        (MEANS + "y[i] ~ Normal(sum(exp(mu[k]) for k), 1)", {}),
        (MEANS + "y[i] ~ Normal(mu[g[i]], 1)", {"g": [0] * 6}),
        (MEANS + "z ~ DiscreteUniform(k); y[i] ~ Normal(mu[z], 1)", {}),
        (MIXTURE.replace("y[i]", "x[i]") + "s ~ Exponential(1); y[i] ~ Normal(0, s)", {}),
        (MIXTURE, {"y": [NAN] * 6}),
    ],
)
def test_no_symmetry_is_made_up(text, data):
    assert not relabelling_of(text, **{"y": Y, **data})


def shuffled(rng, count, size):
    return np.array([rng.permutation(size) for _ in range(count)])


def test_both_axes_of_a_transition_matrix_and_the_states_are_permuted():
    rng = np.random.default_rng(0)
    truth = {
        "mu": [-4, 0, 4] + 0.1 * rng.normal(size=(50, 3)),
        "A": rng.dirichlet([1, 1, 1], (50, 3)),
        "z": rng.integers(3, size=(50, 6)).astype(np.int8),
    }
    orders = shuffled(rng, 50, 3)
    draws = {
        "mu": np.array([mu[order] for mu, order in zip(truth["mu"], orders, strict=True)]),
        "A": np.array([A[np.ix_(order, order)] for A, order in zip(truth["A"], orders, strict=True)]),
        "z": np.array([np.argsort(order)[z] for z, order in zip(truth["z"], orders, strict=True)]),
    }
    relabelling = relabelling_of(CHAIN, y=Y)
    matched = relabelling.matched(draws)
    for name, values in truth.items():
        assert np.array_equal(matched[name], values)

    moved = int(np.argmax(orders[:, 0] != 0))
    point = {name: values[moved] for name, values in truth.items()}
    copy = {name: values[moved] for name, values in draws.items()}
    assert relabelling.are_equivalent(copy, point)
    assert not relabelling.are_equivalent(copy | {"A": point["A"]}, point)


def test_each_group_has_its_own_labels_and_one_with_no_rows_is_left_alone():
    rng = np.random.default_rng(1)
    mu = rng.permuted([[-3, 3], [0, 0], [10, 20]] + 0.1 * rng.normal(size=(80, 3, 2)), axis=2)
    z = rng.integers(2, size=(80, 6)).astype(float)
    site = np.array([0, 0, 0, 2, 2, 2])
    matched = relabelling_of(SITES, y=Y, site=site).matched({"mu": mu, "z": z})
    assert np.array_equal(matched["mu"][:, [0, 2]], np.sort(mu[:, [0, 2]], axis=2))
    assert np.array_equal(matched["mu"][:, 1], mu[:, 1])
    draw = np.arange(80)[:, None]
    assert np.array_equal(matched["mu"][draw, site, matched["z"].astype(int)], mu[draw, site, z.astype(int)])


def test_an_empty_component_does_not_blur_the_others():
    rng = np.random.default_rng(2)
    mu = np.column_stack([rng.normal(-3, 0.1, 400), rng.normal(3, 0.1, 400), rng.normal(0, 1000, 400)])
    w = rng.dirichlet([50, 50, 1], 400)
    orders = shuffled(rng, 400, 3)
    draws = {"mu": np.take_along_axis(mu, orders, 1), "w": np.take_along_axis(w, orders, 1)}
    matched = relabelling_of(MIXTURE, y=Y).matched(draws)
    assert np.array_equal(matched["mu"][:, matched["w"].mean(axis=0) > 0.2], mu[:, :2])


def test_rows_and_columns_of_blocks_are_matched_each_by_their_own_labels():
    text = """
        plate k in 3; plate l in 5
        B[k, l] ~ Normal(0, 5)
        r[i] ~ DiscreteUniform(k); c[j] ~ DiscreteUniform(l)
        y[i, j] ~ Normal(B[r[i], c[j]], 1)
    """
    rng = np.random.default_rng(3)
    truth = 3 * rng.normal(size=(3, 5)) + 0.01 * rng.normal(size=(60, 3, 5))
    draws = np.array([B[np.ix_(rng.permutation(3), rng.permutation(5))] for B in truth])
    matched = relabelling_of(text, y=np.zeros((4, 4))).matched({"B": draws})
    assert matched["B"].std(axis=0).max() < 0.02


def two_clusters(rows):
    return np.repeat([-3, 3], [rows // 3, rows - rows // 3]) + np.random.default_rng(0).normal(0, 0.7, rows)


@pytest.mark.filterwarnings("ignore:these are estimates")
@pytest.mark.parametrize(("rows", "method"), [(6, "auto"), (45, "auto"), (45, "gibbs")])
def test_two_normals_are_found_whatever_the_rows_and_the_method(rows, method):
    y = two_clusters(rows)
    model = ppl.model(TWO + "p ~ Beta(1, 1); z[i] ~ Bernoulli(p); gap = mu[1] - mu[0]\n" + ROWS).given(y=y)
    post = model.infer(method=method, seed=0, **({"warmup": 200, "draws": 600} if method == "gibbs" else {}))

    # The clusters are so far apart that each mean has the conjugate posterior of its own rows.
    counts = np.array([(y < 0).sum(), (y > 0).sum()])
    precisions = counts + 1 / 25
    means = np.array([y[y < 0].sum(), y[y > 0].sum()]) / precisions
    assert np.all(np.abs(post["mu"].mean - means) < 5 * post["mu"].mcse + 0.02)
    assert np.allclose(post["mu"].sd, precisions**-0.5, rtol=0.15)
    assert post["p"].mean == pytest.approx((counts[1] + 1) / (rows + 2), abs=0.02)
    assert np.allclose(post["z"].prob(1), y > 0, atol=0.02)
    assert post["gap"].mean == pytest.approx(np.diff(post["mu"].mean)[0])
    assert post.query("P(mu[0] < mu[1])") > 0.99
    assert "matched across the draws" in post.notes[0]
    assert "matched across the draws" in str(model.explain(method=method))
    assert pickle.loads(pickle.dumps(post)).notes == post.notes


def test_an_exact_answer_is_symmetric_and_says_why():
    y = np.array([0.3, -0.5, 1.0])
    model = ppl.model(TWO.replace("0, 5", "0, 1") + "z[i] ~ Bernoulli(0.5)\n" + ROWS).given(y=y)
    weights = []
    means = []
    for z in map(np.array, itertools.product([0, 1], repeat=3)):
        weights.append(stats.multivariate_normal(cov=np.eye(3) + (z[:, None] == z)).pdf(y))
        means.append(y[z == 0].sum() / (1 + (z == 0).sum()))
    post = model.infer()
    assert post.exact
    assert np.allclose(post["mu"].mean, np.average(means, weights=weights))
    assert "the exact answer is the same for each" in post.notes[0]

    apart = ppl.model(MIXTURE).given(y=Y).infer(method="exact")
    assert apart.exact and np.ptp(apart["mu"].mean) < 1e-9


def test_a_small_mixture_is_matched_in_every_kind_of_question():
    model = ppl.model(TWO + "z[i] ~ Bernoulli(0.5)\n" + ROWS).given(y=Y)
    mean = sum(Y[:3]) / (3 + 1 / 25)
    error = (3 + 1 / 25) ** -0.5 / np.sqrt(400)
    assert model.sample(400, seed=0)["mu"][:, 0].mean() == pytest.approx(mean, abs=5 * error)
    with pytest.warns(ppl.ModelWarning, match="estimated from"):
        assert model.query("E(mu[0])", draws=400, seed=0) == pytest.approx(mean, abs=5 * error)
    assert model.query("P(z[0] == z[1])") == pytest.approx(1, abs=1e-4)


def test_topics_are_pooled_over_chains():
    words = [0, 1] * 15 + [2, 3] * 15 + [4, 5] * 15
    model = ppl.model("plate k in 3; plate v in 6" + TOPICS).given(doc=np.repeat([0, 1, 2], 30), word=words)
    phi = model.infer("phi", method="gibbs", warmup=100, draws=400, seed=0)["phi"].mean
    # A topic that has all of one document gives each of its two words 15.5 / 33. It lends a few to the others.
    assert np.allclose(phi, np.kron(np.eye(3), [0.44, 0.44]) + 0.02, atol=0.04)
