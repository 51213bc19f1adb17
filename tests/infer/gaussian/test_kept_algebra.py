"""The algebra of the closed forms is done once for a text, and new data is only bound to it."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import ppl
from ppl.infer.integration import integrated

WALK = "x[0] ~ Normal(0, 3); x[t] ~ Normal(0.9 * x[t-1], q); "
TRACKER = "x[0] ~ MvNormal([0, 0], Q); x[t] ~ MvNormal(A . x[t-1], Q); y[t] ~ MvNormal(A . x[t], Q)"
COMMENTS = (f"\n# copy {n}" for n in itertools.count())


def readings(rng, *shape):
    y = rng.normal(size=shape)
    y[1 + rng.choice(len(y) - 1, 4)] = np.nan
    return y


def matrices(rng):
    root = rng.normal(size=(2, 2))
    return {"A": 0.5 * rng.normal(size=(2, 2)), "Q": root @ root.T + np.eye(2)}


def in_part(rng, n):
    y = rng.normal(size=(n, 2))
    y[rng.integers(n), 0] = np.nan
    return y


FIXED = matrices(np.random.default_rng(0))
MODELS = {
    "level": (WALK + "y[t] ~ Normal(x[t], 2)", lambda rng, n: {"q": 1, "y": readings(rng, n)}),
    "new spread": (WALK + "y[t] ~ Normal(x[t], 2)", lambda rng, n: {"q": rng.random(), "y": rng.normal(size=n)}),
    "inputs": (
        WALK + "y[t] ~ Normal(x[t] + u[t], exp(u[t]))",
        lambda rng, n: {"q": 1, "y": readings(rng, n), "u": rng.normal(size=n)},
    ),
    "from data": (
        WALK + "v[t] ~ Normal(0, 1); d[t] = v[t]^2; y[t] ~ Normal(x[t] + d[t], 1)",
        lambda rng, n: {"q": 1, "y": readings(rng, n), "v": rng.normal(size=n)},
    ),
    "tracker": (TRACKER, lambda rng, n: FIXED | {"y": readings(rng, n, 2)}),
    "new matrices": (TRACKER, lambda rng, n: matrices(rng) | {"y": readings(rng, n, 2)}),
    "seen in part": (TRACKER, lambda rng, n: FIXED | {"y": in_part(rng, n)}),
    "regression": (
        "x[j] ~ Normal(0, 2); y[i] ~ Normal(x . u[i], 1)",
        lambda rng, n: {"y": readings(rng, n), "u": rng.normal(size=(n, 3))},
    ),
    "beta": ("x ~ Beta(a, 2); y[i] ~ Bernoulli(x)", lambda rng, n: {"a": rng.random(), "y": rng.random(n) < 0.5}),
    "dirichlet": ("x ~ Dirichlet([1, 2, 3]); y[i] ~ Categorical(x)", lambda rng, n: {"y": rng.integers(3, size=n)}),
    "normal-gamma": (
        "v ~ InverseGamma(3, 2); x ~ Normal(0, variance=v); y[i] ~ Normal(x, variance=v)",
        lambda rng, n: {"y": readings(rng, n)},
    ),
}


@pytest.fixture
def searches(monkeypatch):
    """Each search for a model's parts, with which its algebra starts."""
    calls = []
    find_parts = integrated.find_parts
    monkeypatch.setattr(integrated, "find_parts", lambda *args: calls.append(args) or find_parts(*args))
    return calls


def unseen(text):
    """A model whose text has had no data."""
    return ppl.model(text + next(COMMENTS))


@pytest.mark.parametrize("name", MODELS)
def test_new_data_is_answered_as_by_a_new_model(name, searches):
    text, draw = MODELS[name]
    rng = np.random.default_rng(0)
    model = unseen(text)
    for length in range(70, 75):
        searches.clear()
        values = draw(rng, length)
        post = model.given(values).infer("x")
    assert not searches
    expected = unseen(text).given(values).infer("x")
    assert post.log_evidence == approx(expected.log_evidence)
    assert post["x"].mean == approx(expected["x"].mean)
    assert post["x"].sd == approx(expected["x"].sd)


def test_a_kept_chain_has_the_evidence_of_its_joint_normal_at_any_length():
    rng = np.random.default_rng(1)
    model = unseen("x[0] ~ Normal(0, q); x[t] ~ Normal(x[t-1], q); y[t] ~ Normal(x[t], 2)")
    for length in (40, 41, 42, 43, 3, 1, 29, 30, 90):
        y = rng.normal(size=length)
        q = rng.random()
        cov = q**2 * (1 + np.minimum.outer(range(length), range(length))) + 4 * np.eye(length)
        assert model.given(y=y, q=q).log_evidence() == approx(stats.multivariate_normal(cov=cov).logpdf(y))


def test_a_kept_beta_may_lie_near_either_end():
    model = unseen("p ~ Beta(0.5, 2); y[i] ~ Bernoulli(p)")
    for ones, zeros in [(5, 70), (6, 71), (7, 72), (75, 1), (1, 80)]:
        expected = special.betaln(0.5 + ones, 2 + zeros) - special.betaln(0.5, 2)
        assert model.given(y=[1] * ones + [0] * zeros).log_evidence() == approx(expected)


def test_bad_data_for_a_kept_model_gets_the_error_that_it_would_at_first():
    text = WALK + "y[t] ~ Normal(x[t], u[t])"
    model = unseen(text)
    for length in range(70, 75):
        model.given(q=1, y=np.zeros(length), u=np.ones(length)).infer("x")
    messages = []
    for asked in (model, unseen(text)):
        with pytest.raises(ppl.Error) as caught:
            asked.given(q=1, y=np.zeros(80), u=np.arange(80) - 3.0).infer("x")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
