"""Like lines that are rolled into plates, against the same lines compiled one by one."""

import re

import numpy as np
import pytest
from infer.sampling_checks import assert_near
from scipy import stats

import ppl
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.target import Target
from ppl.infer.problem import Problem
from ppl.infer.simplify import rolling
from ppl.native.gradient import Evaluator

X = np.random.default_rng(0).normal(size=9).round(2)
#: The lines that come once, and those that are written for each k from 1 to 8, with j = k - 1 and a number x.
MODELS = {
    "a chain": (
        "a0 ~ Normal(0, 1)",
        "m{k} = {x} * a{j}; a{k} ~ StudentT(4, m{k}, 1); y{k} ~ Normal(a{k}, 2); observe y{k} = {x}",
    ),
    "a recurrence": (
        "s0 = 1",
        "e{k} ~ Laplace(0, {k}); s{k} = tanh(s{j}) + e{k}; y{k} ~ Normal(s{k}, 1); observe y{k} = 1",
    ),
    "a tree": ("a0 ~ Normal(0, 1)", "a{k} ~ Logistic(a{half}, 1); observe factor -(a{k} - {x})^2"),
    "finite unknowns": ("m ~ Normal(0, 1)", "z{k} ~ Bernoulli(0.{k}); y{k} ~ Normal(m * z{k}, 1); observe y{k} = {x}"),
    "vectors": (
        "plate d in 2; w[d] ~ Laplace(0, 1)",
        "v{k}[d] ~ Normal(w[d], 1); y{k} ~ Cauchy(v{k} . [{x}, 2] + w[{odd}], 1); observe y{k} = 0",
    ),
    "censored": ("m ~ Exponential(1)", "t{k} ~ Weibull(2, m * {k}); observe t{k} > {k} / 3"),
    "one line that reads many": (
        "y ~ Normal(a1 * a2 + a8, 1); observe y = 2",
        "a{k}: real(0, {k}) ~ Normal({x}, 1); observe factor a{k}",
    ),
}


def text_of(once, repeated, count=8):
    lines = [repeated.format(k=k, j=k - 1, half=k // 2, odd=k % 2, x=X[k % 9]) for k in range(1, count + 1)]
    return "\n".join([once, *lines])


@pytest.mark.parametrize("name", MODELS)
def test_the_plates_have_the_density_of_the_lines(name, monkeypatch):
    monkeypatch.setattr(rolling, "_FEWEST_LINES", 4)
    program, evidence = ppl.model(text_of(*MODELS[name]))._state.require()
    problem = Problem(program.graph, evidence)
    rolled = rolling.rolled(problem)
    assert len(rolled.problem.graph.variables) <= 5
    in_plates = Target(rolled.problem, continuous_unknowns(rolled.problem))
    by_line = Target(problem, continuous_unknowns(problem))

    point = np.random.default_rng(1).normal(size=by_line.function.size)
    places = {name.removesuffix("`raw"): np.arange(len(point))[part] for name, part in by_line.function.parts.items()}
    order = []
    for plate in in_plates.names:
        order += [places[node.name] for node in rolled.lines.get(plate, [problem.graph.nodes.get(plate)])]
    order = np.concatenate(order)
    value, gradient = Evaluator(by_line.function)(point)
    rolled_value, rolled_gradient = Evaluator(in_plates.function)(point[order])
    assert np.isfinite(value) and rolled_value == pytest.approx(value, rel=1e-12)
    assert rolled_gradient == pytest.approx(gradient[order], rel=1e-10)


def test_each_line_gets_its_own_draws_and_what_lies_below_is_drawn_from_them():
    lines = "a{k} ~ StudentT(4, 0, 1); y{k} ~ Normal(a{k}, 1); observe y{k} = 3 * {x}; twice{k} = 2 * a{k}"
    model = ppl.model(text_of("", lines, 24))
    assert "48 like lines are compiled as plates" in model.explain().reason
    post = model.infer(seed=0)
    grid = np.linspace(-15, 15, 3001)
    for k in (1, 6, 24):
        weights = stats.t(4).pdf(grid) * stats.norm.pdf(grid, 3 * X[k % 9])
        mean = np.average(grid, weights=weights)
        assert_near(post[f"a{k}"], mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5)
        assert np.array_equal(post[f"twice{k}"].draws, 2 * post[f"a{k}"].draws)


def test_a_warning_names_the_line_as_it_was_written():
    model = ppl.model(text_of("", "a{k} ~ StudentT(4, 0, 1); y{k} ~ Normal(a{k}, 1); observe y{k} = {x}", 24))
    with pytest.warns(UserWarning):
        post = model.infer(method="nuts", seed=0, draws=20, warmup=50, init={"a3": 1.5})
    assert any(re.search(r"too few independent ones for `a\d+` ", warning) for warning in post.warnings)


def test_an_error_points_at_its_own_line():
    lines = [f"y{k} ~ Poisson(exp(m) * {-3 if k == 7 else k + 2}); observe y{k} = 2" for k in range(50)]
    with pytest.raises(ppl.ModelError, match=r"must be zero or more.*\n *y7 ~"):
        ppl.model("\n".join(["m ~ Normal(0, 1)", *lines])).infer(seed=0)
