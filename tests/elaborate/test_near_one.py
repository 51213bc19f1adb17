"""Products that are next to 1 keep their digits, however they are written."""

import numpy as np
import pytest

import ppl

CAUSES = "x[d] ~ Bernoulli(1e-30)\n"
#: Each makes the evidence as likely as 1e-20 + sum of 0.5 * x, but for far smaller terms.
LEAKS = {
    "literal": "y ~ Bernoulli(1 - (1 - 1e-20) * prod(1 - q * x))\nobserve y",
    "input": "data leak = 1e-20\ny ~ Bernoulli(1 - (1 - leak) * prod(1 - q * x))\nobserve y",
    "powers": "y ~ Bernoulli(1 - (1 - 1e-20) * prod((1 - q)^x))\nobserve y",
    "exponential": "y ~ Bernoulli(1 - (1 - 1e-20) * exp(log(1 - q) . x))\nobserve y",
    "named": "leak = 1e-20\nkeep = 1 - leak\nnone = keep * prod(1 - q * x)\np = 1 - none\ny ~ Bernoulli(p)\nobserve y",
    "computed": "half = q / sum(q) * 1.5\ny ~ Bernoulli(1 - (1 - 1e-20) * prod(1 - half * x))\nobserve y",
    "hazard": "data b = 1e-20\nleak = 1 - exp(-b)\ny ~ Bernoulli(1 - (1 - leak) * prod(1 - q * x))\nobserve y",
    "and": "y ~ Bernoulli((1 - 1e-20) * prod(1 - q * x))\nobserve not y",
    "binomial": "y ~ Binomial(1, 1 - (1 - 1e-20) * prod(1 - q * x))\nobserve y == 1",
}


@pytest.mark.parametrize("form", LEAKS)
def test_a_tiny_leak_explains_a_finding(form):
    post = ppl.model(CAUSES + LEAKS[form]).given(q=np.full(3, 0.5)).infer("x")
    assert post.exact
    assert post.log_evidence == pytest.approx(np.log(1e-20 + 1.5e-30), abs=1e-12)
    assert post["x"].prob(1) == pytest.approx(np.full(3, 5e-11), rel=1e-9, abs=0)


def test_the_same_text_follows_each_new_leak():
    model = ppl.model("x[d] ~ Bernoulli(1e-30); y ~ Bernoulli(1 - (1 - leak) * prod(1 - q * x))")
    for leak in (0.1, 0.2, 0.3, 1e-15, 1e-18, 1e-19, 0.4):
        given = model.given(q=[0.5, 0.25], leak=leak, y=1)
        assert given.log_evidence() == pytest.approx(np.log(leak), abs=1e-9)


def test_a_sampler_sees_tiny_links():
    model = ppl.model("x[d] ~ Bernoulli(0.5); p = 1 - prod(1 - q * x); y ~ Bernoulli(p)").given(q=[1e-20, 3e-20], y=1)
    post = model.infer("x", method="importance", seed=0)
    assert (np.abs(post["x"].mean - [5 / 8, 7 / 8]) < 4.5 * post["x"].mcse).all()


@pytest.mark.parametrize("p", ["1 - 1e-20", "(1 - 1e-21)^10", "(1 - 4e-21) * (1 - 6e-21)"])
def test_a_literal_next_to_one_can_fail(p):
    assert ppl.model(f"y ~ Bernoulli({p})").given(y=0).log_evidence() == pytest.approx(np.log(1e-20))


def test_factors_that_may_be_negative_are_multiplied_as_they_are():
    model = ppl.model("x[d] ~ Bernoulli(0.5); v = 1 - (1 - 1e-20) * prod(1 - q * x)").given(q=[3, 5])
    assert model.query("E(v)") == pytest.approx(1 - (1 - 1.5) * (1 - 2.5))
