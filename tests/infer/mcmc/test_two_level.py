"""Blocks of small groups under a few shared cells, against the exact Gaussian answer at fixed scales."""

import numpy as np
import pytest

import ppl
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.block import largest_block
from ppl.infer.density.target import Target
from ppl.infer.problem import Problem
from ppl.native.gradient import Evaluator

RNG = np.random.default_rng(1)
GROUP = np.array([0, 0, 0, 0, 1, 1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 4])
X = np.where(GROUP == 1, 2.0, RNG.normal(size=17))  # one group cannot tell its slope from its intercept
Y = np.where(GROUP == 2, np.nan, RNG.normal(size=17))  # and one has no data
ROWS = {"group": GROUP, "x": X, "y": Y}
PRIORS = "a ~ Gamma(2, 1); b ~ Logistic(0, 1)\n"
INTERCEPTS = "m ~ Normal(1, 2); u[g] ~ Normal(m, a)\n"
BLOCKS = {
    "a fixed slope": (INTERCEPTS + "w ~ Normal(0, 3); y[i] ~ Normal(u[group[i]] + w * x[i] + 1, exp(b))", ROWS),
    "varying slopes": (
        INTERCEPTS + "v[g] ~ Normal(b, a); y[i] ~ Normal(u[group[i]] + v[group[i]] * x[i], a)",
        ROWS,
    ),
    "known variances": (INTERCEPTS + "y[i] ~ Normal(u[group[i]], 1 + x[i]^2); k ~ Normal(b * m, 1)", ROWS | {"k": 2}),
    "a variance for each half": (INTERCEPTS + "y[i] ~ Normal(u[group[i]], exp(b * (x[i] > 0)))", ROWS),
    "a cell that is given": (
        INTERCEPTS + "y[i] ~ Normal(u[group[i]] * x[i], exp(b))",
        ROWS | {"u": [np.nan, np.nan, np.nan, 0.7, np.nan]},
    ),
    "correlated": (
        """
        m[k] ~ Normal(0, 3); u[g] ~ MvNormal(m, [[a, 0.2 * tanh(b) * sqrt(a)], [0.2 * tanh(b) * sqrt(a), 1]])
        y[i] ~ Normal(u[group[i], 0] + u[group[i], 1] * x[i], 1); plate k in 2
        """,
        ROWS,
    ),
    "an unknown coefficient": (INTERCEPTS + "y[g, j] ~ Normal(b * u[g] + j, 1)", {"y": Y[:15].reshape(5, 3)}),
    "no groups": ("w ~ Normal(0, a); c ~ Normal(0, a); y[i] ~ Normal(c + w * x[i], exp(b))", {"x": X, "y": Y}),
    "far from zero": (
        "m ~ Normal(0, 1e8); u[g] ~ Normal(m, a); w ~ Normal(0, 9); y[i] ~ Normal(u[group[i]] + w * x[i], exp(b))",
        ROWS | {"x": X + 2000, "y": Y + 1e6},
    ),
}


def target_of(name):
    text, data = BLOCKS[name]
    model = ppl.model(PRIORS + text).given(data)
    program, evidence = model._state.require()
    problem = Problem(program.graph, evidence)
    block = largest_block(problem, continuous_unknowns(problem))
    assert block._two_level is not None
    return model, Target(problem, ["a", "b"], (), block)


@pytest.mark.parametrize("name", BLOCKS)
def test_the_density_its_gradient_and_the_draws_are_exact(name):
    model, target = target_of(name)
    density = Evaluator(target.function)
    point = np.array([0.3, -0.6])
    exact = model.given(a=np.exp(0.3), b=-0.6)
    value, gradient = density(point)
    assert value == pytest.approx(exact.log_evidence(), rel=1e-9)
    slopes = [(density(point + step)[0] - density(point - step)[0]) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert gradient == pytest.approx(slopes, rel=1e-5, abs=1e-5)

    count = 8000
    draws = target.block.draw(target.function, np.tile(point, (count, 1)), np.random.default_rng(0))
    posterior = exact.infer(*draws)
    for hidden, values in draws.items():
        sd = posterior[hidden].sd
        assert np.all(np.abs(values.mean(axis=0) - posterior[hidden].mean) <= 4.5 * sd / count**0.5 + 1e-9)
        assert np.all(np.abs(values.std(axis=0) - sd) <= 4.5 * sd / (2 * count) ** 0.5 + 1e-9)


@pytest.mark.parametrize("log_scale", [-18, 12])
def test_a_scale_far_from_the_others_loses_no_digits(log_scale):
    model, target = target_of("a fixed slope")
    value, _ = Evaluator(target.function)(np.array([log_scale, 0.2]))
    assert value == pytest.approx(model.given(a=np.exp(log_scale), b=0.2).log_evidence(), rel=1e-11)
