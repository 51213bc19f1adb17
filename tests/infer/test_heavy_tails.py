"""A mean that is estimated from draws must not rest on a few huge ones."""

import numpy as np
import pytest

import ppl

pytestmark = pytest.mark.filterwarnings("ignore:.*is estimated from:ppl.ModelWarning")

MODEL = """
x ~ Normal(0, 1); u ~ Uniform(0, 1); n ~ Geometric(0.5); share ~ Beta(0.002, 1)
claim ~ Bernoulli(0.01); size ~ Exponential(1); chance = sigmoid(3 * x - 12)
"""
HEAVY = ["E(exp(x^2))", "E(x / (u - 0.5))", "E(2^n)", "E(1 / u | x > 0)", "Var(u^-0.6)"]
LIGHT = [
    "E(exp(x + u))",
    "E(x^4 * u)",
    "E(share * u)",
    "E(chance)",
    "E(exp(-8 * (x - 3)^2))",
    "E(claim * size * u)",
    "E(x * u + 1000 * claim)",
    "E(x * u + 1000 * claim * size)",
]


@pytest.fixture(scope="module")
def model():
    return ppl.model(MODEL)


@pytest.fixture(scope="module")
def post(model):
    return model.infer(seed=0)


@pytest.mark.parametrize("question", HEAVY)
def test_a_heavy_tail_fails(model, post, question):
    for ask in (post.query, lambda text: model.query(text, seed=0)):
        with pytest.raises(ppl.Unreliable, match="rests on a few huge draws") as raised:
            ask(question)
        assert np.isfinite(raised.value.result) and "tried next" not in str(raised.value)


@pytest.mark.parametrize("question", LIGHT)
def test_an_ordinary_a_bounded_or_a_rare_quantity_passes(model, post, question):
    assert np.isfinite([post.query(question), model.query(question, seed=0, draws=4000)]).all()


def test_a_method_that_was_named_only_warns(model):
    with pytest.warns(ppl.ModelWarning, match="rests on a few huge draws"):
        model.query("E(exp(x^2))", method="importance", seed=0)
