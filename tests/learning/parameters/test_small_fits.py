"""A small problem's E step lists completions, and its starts run side by side. The eliminator is the check on both."""

import numpy as np
import pytest

import ppl
from ppl.learning.glm import fitting
from ppl.learning.parameters.methods import e_step, em
from ppl.learning.parameters.methods.completions.posteriors import weigh_steps
from ppl.learning.parameters.methods.e_step import EStep, of_starts, stacked
from ppl.learning.parameters.search.label_switching import Labelling, labellings
from ppl.learning.parameters.search.starts import RandomStarts

HIDDEN = "plate k in 3; param w: simplex[k]; z[i] ~ Categorical(w);"
CHAIN = "plate k in 3; param p: simplex[k]; param A[k]: simplex[k]; param mu[k]; param sd[k]: positive;"


def with_gaps(values, rng):
    return np.where(rng.random(np.shape(values)) < 0.25, np.nan, values)


def numbers(rng, n):
    return {"x": 3.0 * rng.integers(3, size=n) + rng.normal(size=n)}


def vectors(rng, n):
    return {"x": 3.0 * rng.integers(3, size=(n, 1)) + rng.normal(size=(n, 3))}


#: Each model, with what draws its data.
MODELS = {
    "numbers": ("x[i] ~ NormalMixture(3)", numbers),
    "far from zero": ("x[i] ~ NormalMixture(2)", lambda rng, n: {"x": 1e9 + numbers(rng, n)["x"]}),
    "vectors": ("x[i] ~ GaussianMixture(2)", vectors),
    "one covariance": (
        HIDDEN + "param m[k]: vector[d]; param S: covariance[d]; x[i] ~ MvNormal(m[z[i]], S)",
        vectors,
    ),
    "columns with gaps": (
        HIDDEN + "param m[k, j]; param s[j]: positive; x[i, j] ~ Normal(m[z[i], j], s[j])",
        lambda rng, n: {"x": with_gaps(vectors(rng, n)["x"], rng)},
    ),
    "known widths, by group": (
        HIDDEN + "plate h in 2; param m[h, k]; x[i] ~ LogNormal(m[g[i], z[i]], s[i])",
        lambda rng, n: {"x": rng.lognormal(size=n), "g": np.arange(n) % 2, "s": rng.uniform(0.5, 2, n)},
    ),
    "a known mean and a precision": (
        HIDDEN + "param t[k]: positive; x[i] ~ Normal(z[i], precision=t[z[i]])",
        numbers,
    ),
    "rates": (
        HIDDEN + "param r[k]: positive; x[i] ~ Poisson(r[z[i]] * e[i]); y[i] ~ Exponential(r[z[i]])",
        lambda rng, n: {"x": rng.poisson(4, n), "e": rng.uniform(1, 2, n), "y": rng.exponential(size=n)},
    ),
    "branches": (
        "param p: unit; param a: unit; z[i] ~ Bernoulli(p); x[i] ~ Binomial(5, if z[i] then a else 0.2)",
        lambda rng, n: {"x": rng.integers(6, size=n)},
    ),
    "classes": ("x[i] ~ LatentClass(2)", lambda rng, n: {"x": with_gaps(rng.integers(3, size=(n, 4)), rng)}),
    "a network with gaps": (
        "a[i]: {-1, 1} ~ Table(); b[i]: 1..3 ~ Table(a[i]); c[i]: 0..1 ~ Table(a[i], b[i])",
        lambda rng, n: {
            "a": with_gaps(rng.choice([-1, 1], n), rng),
            "b": with_gaps(rng.integers(1, 4, n), rng),
            "c": with_gaps(rng.integers(2, size=n), rng),
        },
    ),
    "two cells in a row": (
        "plate j in 2; param p[j]: unit; plate c in 3; param m[c]; z[i, j] ~ Bernoulli(p[j]);"
        "x[i] ~ Normal(m[z[i, 0] + z[i, 1]], 1)",
        numbers,
    ),
    "a chain": (
        CHAIN + "z[0] ~ Categorical(p); z[t] ~ Categorical(A[z[t-1]]); x[t] ~ Normal(mu[z[t]], sd[z[t]])",
        lambda rng, n: {"x": with_gaps(numbers(rng, n)["x"], rng)},
    ),
    "several chains": (
        CHAIN + "z[s, 0] ~ Categorical(p); z[s, t] ~ Categorical(A[z[s, t-1]]);"
        "x[s, t] ~ Normal(mu[z[s, t]], sd[z[s, t]])",
        vectors,
    ),
    "an emission that looks back": (
        CHAIN + "z[0] ~ Categorical(p); z[t] ~ Categorical(A[z[t-1]]);"
        "x[0] ~ Normal(0, 5); x[t] ~ Normal(mu[z[t-1]], sd[z[t]])",
        numbers,
    ),
}


class Caught(Exception):
    pass


def forms_of(model, monkeypatch):
    """Stop a fit as it comes to its E step, and give what that would be made from."""

    def catch(forms, lines):
        raise Caught(forms, lines)

    with monkeypatch.context() as patch, pytest.raises(Caught) as caught:
        patch.setattr(em, "EStep", catch)
        model.fit()
    return caught.value.args


def given_data(name, rows):
    text, draw = MODELS[name]
    return ppl.model(text).given(draw(np.random.default_rng(rows), rows))


@pytest.mark.parametrize("name", MODELS)
def test_completions_expect_what_the_eliminator_does(name, monkeypatch):
    forms, lines = forms_of(given_data(name, 37), monkeypatch)
    rng = np.random.default_rng(0)
    values = stacked([RandomStarts(forms.group).draw(rng) for _ in range(3)])
    log_likelihoods, totals = e_step.by_completions(forms, lines)(values)
    expected, expected_totals = EStep(forms, None)(values)
    assert log_likelihoods == pytest.approx(expected, rel=1e-11)
    assert totals.keys() == expected_totals.keys()
    for key, sums in totals.items():
        assert sums == pytest.approx(expected_totals[key], rel=1e-9, abs=1e-10)

    together = forms.maximise(totals, values)
    for n in range(3):
        for parameter, alone in forms.maximise(of_starts(totals, n), of_starts(values, n)).items():
            assert together[parameter][n] == pytest.approx(alone, rel=1e-12)


@pytest.mark.parametrize("name", ["vectors", "a network with gaps"])
def test_starts_side_by_side_end_where_they_would_alone(name, monkeypatch):
    model = given_data(name, 60)
    fit = model.fit(restarts=3)
    monkeypatch.setattr(e_step, "by_completions", lambda forms, lines: None)
    expected = model.fit(restarts=3)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)
    assert fit.history[:10] == pytest.approx(expected.history[:10], rel=1e-10)
    assert (fit.notes, fit.warnings) == (expected.notes, expected.warnings)


def test_the_starts_share_their_e_steps_and_need_no_plan(monkeypatch):
    calls = []
    call = EStep.__call__
    monkeypatch.setattr(
        EStep, "__call__", lambda self, values: calls.append(len(values["x.mean"])) or call(self, values)
    )
    monkeypatch.setattr(e_step, "Expectation", None)
    fit = given_data("numbers", 300).fit()
    assert fit.converged
    assert calls[:10] == [10] * 10


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 16, 37])
def test_the_scan_is_forward_backward(steps):
    moves = np.random.default_rng(steps).random((3, 3, steps))
    moves[..., 0] = moves[0, :, 0]
    forward = [np.array([1.0, 0, 0])]
    backward = [np.ones(3)]
    for t in range(steps):
        forward.append(forward[-1] @ moves[..., t])
        backward.insert(0, moves[..., steps - 1 - t] @ backward[0])
    evidence = forward[-1].sum()
    log_likelihood, posterior = weigh_steps(np.log(moves)[None])
    assert log_likelihood == pytest.approx(np.log(evidence))
    for t in range(1, steps):
        assert posterior[0, ..., t] == pytest.approx(forward[t][:, None] * moves[..., t] * backward[t + 1] / evidence)


def test_a_chain_that_would_underflow_is_left_to_the_eliminator():
    """No state is ever left, and each half of the data is e^-1000 times less likely in the other's."""
    model = ppl.model("""
    plate k in 2
    param mu[k] = [0, 10]
    z[0] ~ Categorical([0.5, 0.5])
    z[t] ~ Categorical([[1, 0], [0, 1]][z[t-1]])
    x[t] ~ Normal(mu[z[t]], 1)
    """).given(x=[0.0] * 20 + [10.0] * 21)
    at_start = np.log(0.5) - 20 * 50 - 41 * np.log(2 * np.pi) / 2
    assert model.fit(restarts=1).history[0] == pytest.approx(at_start)


@pytest.mark.parametrize("name", MODELS)
def test_labels_that_only_subscript_pass_the_numerical_check_of_a_swap(name, monkeypatch):
    group = forms_of(given_data(name, 20), monkeypatch)[0].group
    values = RandomStarts(group).draw(np.random.default_rng(0))
    plain = [labelling for labelling in labellings(group) if labelling.only_subscripts]
    others = ["a known mean and a precision", "branches", "a network with gaps", "two cells in a row"]
    assert bool(plain) == (name not in others)
    monkeypatch.setattr(Labelling, "_solve", None)
    for labelling in plain:
        labelling.only_subscripts = False
        assert labelling.swapped(values, 0, 1) is not None


def test_the_eliminator_takes_a_mixture_of_long_vectors(monkeypatch):
    """Each part's covariance is inverted once, and not for each row and each pair of elements."""
    model = ppl.model("x[i] ~ GaussianMixture(2)").given(x=np.random.default_rng(0).normal(size=(200, 30)))
    forms, lines = forms_of(model, monkeypatch)
    values = RandomStarts(forms.group).draw(np.random.default_rng(0))
    assert EStep(forms, None).log_likelihood(values) == pytest.approx(EStep(forms, lines).log_likelihood(values))


@pytest.mark.parametrize(
    "line", ["Bernoulli(sigmoid(eta[i]))", "Binomial(3, sigmoid(eta[i]))", "Poisson(exp(eta[i]))", "Normal(eta[i], 2)"]
)
@pytest.mark.parametrize("l2", [0, 1])
def test_whole_newton_steps_reach_what_the_safeguarded_ones_do(line, l2, monkeypatch):
    rng = np.random.default_rng(0)
    model = ppl.model(f"param a; param b[j]; eta[i] = o[i] + a + sum(b[j] * X[i, j] for j); y[i] ~ {line}")
    model = model.given(
        X=rng.normal(size=(80, 3)) * [1, 1e3, 1e-3], o=rng.normal(0, 0.3, 80), y=rng.integers(2, size=80)
    )
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_fit_by_newton", None)
        fit = model.fit(l2=l2)
    errors = fit.standard_errors["b"]
    monkeypatch.setattr(fitting, "_LARGEST_PLAIN", 0)
    monkeypatch.setattr("ppl.learning.glm.steps.WIDEST_INVERTED", 0)
    monkeypatch.setattr(fitting, "well_conditioned_inverse", lambda matrix: None)
    expected = model.fit(l2=l2)
    assert fit.params["b"] == pytest.approx(expected.params["b"], rel=1e-9)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-13)
    assert errors == pytest.approx(expected.standard_errors["b"], rel=1e-9, nan_ok=True)


@pytest.mark.parametrize(("width", "l2"), [("s", 0), ("s", 30), ("s[g[i]]", 0)])
def test_coefficients_are_fitted_again_only_if_the_widths_move_them(width, l2):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(60, 2))
    groups = np.arange(60) % 2
    y = rng.normal(inputs @ [1.0, -2.0], 0.5 + 2 * groups)
    data = {"X": inputs, "y": y}
    declaration = "param s: positive"
    if width != "s":
        data["g"] = groups
        declaration = "plate k in 2; param s[k]: positive"
    model = ppl.model(f"{declaration}; param b[j]; y[i] ~ Normal(sum(b[j] * X[i, j] for j), {width})")
    fit = model.given(data).fit(l2={"b": l2})

    weighted = inputs.T / np.broadcast_to(fit.params["s"], 2)[groups] ** 2
    best = np.linalg.solve(weighted @ inputs + l2 * np.eye(2), weighted @ y)
    assert np.allclose(fit.params["b"], best, atol=1e-4)
    assert fit.converged and (len(fit.history) == 1) == (width == "s" and not l2)
