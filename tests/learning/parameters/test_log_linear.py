"""Log-linear fields on forests, against sums over every configuration."""

import itertools
from unittest import mock

import numpy as np
import pytest
from scipy import optimize, sparse, special

import ppl
from ppl.learning.parameters.fields import methods
from ppl.learning.parameters.fields.log_linear import likelihood as module

#: Trees whose edges point either way, two domains, features that read a state, known potentials and a constraint.
FOREST = """
plate i in 5, k in 3, l in 3, v in 4
var y[i]: k
var spin: {-1, 1}
param W[v, k]
param B[v, k, l]
param same
param tie[k]
score[e, k] = value[e] * W[feature[e], k]
factor score[e, y[cell[e]]]
factor B[kind[n], y[a[n]], y[b[n]]] / 2 + known[y[a[n]], y[b[n]]]
factor if y[b[n]] == y[a[n]] then same * strength[n] else 0
factor tie[y[0]] * spin - same * (y[0] == hint)
require y[a[n]] != 2 or y[b[n]] != 1
"""
CHAIN = """
plate k in 3, l in 3, v in 5
var y[s, t]: k
param A[k, l]
param W[k, v]
factor A[y[s, t], y[s, t+1]]
"""


def likelihood_of(model):
    """The likelihood that `fit` makes, which fails if it makes another kind."""
    with mock.patch.object(methods, "_fit_log_linear", side_effect=StopIteration) as fit, pytest.raises(StopIteration):
        model.fit(l2=1)
    return fit.call_args.args[2]


def random_forest(rng):
    order = rng.permutation(5)
    edges = [rng.permutation([order[n], order[rng.integers(n)]]) for n in rng.choice([1, 2, 3, 4], 3, replace=False)]
    a, b = np.transpose([*edges, edges[0][::-1]])
    data = {"a": a, "b": b, "kind": rng.integers(4, size=4), "strength": rng.integers(3, size=4), "hint": 1}
    data |= {"cell": rng.integers(5, size=9), "feature": rng.integers(3, size=9), "value": rng.integers(-1, 3, 9)}
    return data | {"known": rng.normal(size=(3, 3))}


def enumerated(data, weights, y, spin):
    """The log probability of what is seen of `y`, and of the spin."""
    every = np.array(list(itertools.product(*[range(3)] * 5, [-1, 1])))
    first, second = every[:, data["a"]], every[:, data["b"]]
    scores = (data["value"] * weights["W"][data["feature"], every[:, data["cell"]]]).sum(axis=1)
    pairs = weights["B"][data["kind"], first, second] / 2 + data["known"][first, second]
    pairs += weights["same"] * data["strength"] * (first == second)
    scores += np.where((first == 2) & (second == 1), -np.inf, pairs).sum(axis=1)
    scores += weights["tie"][every[:, 0]] * every[:, 5] - weights["same"] * (every[:, 0] == data["hint"])
    seen = np.append(y, spin)
    agrees = ((every == seen) | np.isnan(seen)).all(axis=1)
    return special.logsumexp(scores[agrees]) - special.logsumexp(scores)


@pytest.mark.parametrize("seed", range(8))
def test_random_forests_have_the_likelihood_and_gradient_of_enumeration(seed):
    rng = np.random.default_rng(seed)
    data = random_forest(rng)
    y = rng.integers(2, size=5).astype(float)
    y[: seed % 3] = np.nan
    likelihood = likelihood_of(ppl.model(FOREST).given(data, y=y, spin=-1))
    shapes = {"W": (4, 3), "B": (4, 3, 3), "same": (), "tie": (3,)}
    for size in (1, 40, 2000):  # the last needs logarithms
        weights = {name: size * rng.normal(size=shape) for name, shape in shapes.items()}
        value, gradient = likelihood(weights)
        assert value == pytest.approx(enumerated(data, weights, y, -1), rel=1e-11, abs=1e-9)
        for name, shape in shapes.items():
            step = 1e-5 * rng.normal(size=shape)
            above, below = (enumerated(data, weights | {name: weights[name] + s}, y, -1) for s in (step, -step))
            assert np.sum(gradient[name] * step) == pytest.approx((above - below) / 2, abs=1e-10)


def test_a_state_that_is_nearly_lost_along_a_chain_comes_back():
    """No one table is extreme, but the first half of the chain puts one state e^2400 below the other."""
    text = "var y[t]: 2; param w; factor w * x[t] * y[t]; require y[t] == y[t+1]"
    likelihood = likelihood_of(ppl.model(text).given(x=[1] * 40 + [-1] * 39, y=[0] * 79))
    value, gradient = likelihood({"w": np.array(60.0)})
    assert value == pytest.approx(-60) and gradient["w"] == pytest.approx(-1)


def sentences(rng, lengths):
    features = [rng.integers(4, size=(length, 2)) for length in lengths]  # the fifth is never on
    return features, [rng.integers(3, size=length) for length in lengths]


def counts_of(features):
    return [np.eye(5)[f].sum(axis=1) for f in features]


def ways_to_write(features, y):
    lengths = list(map(len, y))
    s = np.repeat(range(len(y)), 2 * np.array(lengths))
    t = np.concatenate([np.repeat(range(length), 2) for length in lengths])
    rows = {"sentence": s, "place": t, "feature": np.concatenate(features).ravel(), "value": np.ones(len(s))}
    x = counts_of(features)
    lookups = {"one": [f[:, 0] for f in features], "two": [f[:, 1] for f in features]}
    dot = CHAIN + "factor W[y[s, t]] . x[s, t]"
    yield CHAIN + "factor W[y[s, t], one[s, t]] + W[y[s, t], two[s, t]]", lookups | {"y": y}
    yield CHAIN + "factor sum(W[y[s, t], f[s, t, j]] for j)", {"f": features, "y": y}
    yield CHAIN + "factor value[e] * W[y[sentence[e], place[e]], feature[e]]", rows | {"y": y}
    yield dot, {"x": x, "y": y}
    yield dot, {"x": list(map(sparse.csr_matrix, x)), "y": y}
    flat = dot.replace("s, ", "").replace("t+1]]", "t+1]] where sentence[t] == sentence[t+1]")
    yield flat, {"x": sparse.csc_array(np.vstack(x)), "y": np.hstack(y), "sentence": s[::2]}


@pytest.mark.parametrize("lengths", [(3, 3, 3), (4, 1, 2, 4)])
def test_each_way_to_write_features_has_the_peak_of_enumeration(lengths):
    features, y = sentences(np.random.default_rng(0), lengths)

    every = [np.array([labels, *itertools.product(range(3), repeat=len(labels))]) for labels in y]

    def loss(theta):
        A, W = theta[:9].reshape(3, 3), theta[9:].reshape(3, 5)
        total = 0.3 * theta[:9] @ theta[:9] / 2 + 2 * theta[9:] @ theta[9:] / 2
        for x, paths in zip(counts_of(features), every, strict=True):  # the first path is the data's
            scores = (W[paths] * x).sum(axis=(1, 2)) + A[paths[:, :-1], paths[:, 1:]].sum(axis=1)
            total += np.log(np.exp(scores[1:]).sum()) - scores[0]
        return total

    best = optimize.minimize(loss, np.zeros(24), method="L-BFGS-B", tol=1e-13)
    for text, data in ways_to_write(features, y):
        with mock.patch.object(methods, "maximise", side_effect=AssertionError):
            fit = ppl.model(text).given(data).fit(l2={"A": 0.3, "W": 2})
        assert np.append(fit.params["A"], fit.params["W"]) == pytest.approx(best.x, abs=1e-4)
        assert fit.converged and fit.history[-1] == pytest.approx(-best.fun, abs=1e-8)
        assert fit.log_likelihood == pytest.approx(fit.model.log_evidence())


def test_the_search_is_among_the_weights_whose_features_are_on():
    features, y = sentences(np.random.default_rng(1), (3, 2))
    text = CHAIN.replace("v in 5", "v in 100000") + "factor sum(W[y[s, t], f[s, t, j]] for j)"
    with mock.patch.object(module, "concave_ascent", wraps=module.concave_ascent) as ascent:
        fit = ppl.model(text).given(f=features, y=y).fit(l2=1)
    assert len(ascent.call_args.args[1]) == 9 + 3 * len(np.unique(np.vstack(features)))
    assert not fit.params["W"][:, 4:].any()


def test_inputs_with_a_vast_offset_still_reach_the_peak():
    rng = np.random.default_rng(2)
    x = rng.normal(size=60)
    y = 1 * (x + rng.normal(size=60) > 0)
    model = ppl.model("var y[i]: 2; param a; param b; factor y[i] * (a + b * x[i])")
    plain, offset = (model.given(x=x + shift, y=y).fit(l2=1e-20) for shift in (0, 1e6))
    assert offset.params["b"] == pytest.approx(plain.params["b"], rel=1e-3)


def test_too_few_iterations_are_reported():
    text, data = next(ways_to_write(*sentences(np.random.default_rng(3), (3, 3))))
    with pytest.warns(ppl.ModelWarning, match="has not converged after 2 iterations"):
        assert not ppl.model(text).given(data).fit(l2=1, max_iterations=2).converged


@pytest.mark.parametrize(
    "more",
    ["factor w * y[0] * y[2]", "factor w * y[0] * y[1] * y[2]", "factor exp(w) * y[0]", "factor w * y[t] * y[same[t]]"],
)
def test_other_fields_are_left_to_the_eliminator(more):
    model = ppl.model("plate t in 3; var y[t]: 2; param w; factor w * y[t] * y[t+1]\n" + more)
    data = {"same": [0, 1, 2]} if "same" in more else {}
    with mock.patch.object(methods, "any_start", side_effect=StopIteration), pytest.raises(StopIteration):
        model.given(data, y=[0, 1, 1]).fit(l2=1)


def test_faults_in_the_data_are_named():
    model = ppl.model("var y[t]: 2; param w; factor w * x[t] * y[t]; require y[t] <= y[t+1]")
    with pytest.raises(ppl.Error, match=r"`x\[1\]` is missing"):
        model.given(x=[1, None, 2], y=[0, 0, 1]).fit(l2=1)
    with pytest.raises(ppl.ImpossibleEvidence, match="breaks this `require`, at t = 0"):
        model.given(x=[1, 3, 2], y=[1, 0, 1]).fit(l2=1)


@pytest.mark.parametrize("l2", [0, 0.5])
def test_under_an_l1_penalty_the_peak_has_no_way_up(l2, monkeypatch):
    """The gradient is the penalty's where a weight is not 0, and no steeper than that where it is."""
    monkeypatch.setattr(module, "MOST_CONJUGATED", 0)
    text, data = next(ways_to_write(*sentences(np.random.default_rng(4), (4, 5, 3, 6))))
    model = ppl.model(text).given(data)
    with mock.patch.object(methods, "maximise", side_effect=AssertionError):
        fit = model.fit(l1=0.4, l2=l2)
    gradient = likelihood_of(model).gradient(dict(fit.params))
    weights = np.append(fit.params["A"], fit.params["W"])
    slopes = np.append(gradient["A"], gradient["W"]) - l2 * weights
    is_on = weights != 0
    assert 0 < is_on.sum() == fit.degrees_of_freedom < 21
    assert slopes[is_on] == pytest.approx(0.4 * np.sign(weights[is_on]), abs=1e-4)
    assert np.abs(slopes[~is_on]).max() < 0.4 + 1e-4
