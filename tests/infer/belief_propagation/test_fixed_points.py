"""Loopy belief propagation from opposed starts, against elimination on grids that are small enough for it."""

import numpy as np
import pytest

import ppl
from ppl.infer.belief_propagation.kernels import fixed_points

pytestmark = pytest.mark.filterwarnings("ignore:.*(approximate|Bethe estimate)")

ISING = """
    plate r in R, c in C
    var s[r, c]: {-1, 1}
    factor J * s[r, c] * s[r+1, c]
    factor J * s[r, c] * s[r, c+1]
    factor h[r, c] * s[r, c]
"""
POTTS = """
    plate r in 5, c in 5
    var s[r, c]: 3
    factor J * (s[r, c] == s[r+1, c])
    factor J * (s[r, c] == s[r, c+1])
    factor h * s[r, c]
"""
TRIPLES = """
    plate r in 5, c in 5
    var s[r, c]: {-1, 1}
    factor 4 * (s[r, c] == s[r+1, c] and s[r, c] == s[r, c+1])
    factor 4 * (s[4, 4] == s[3, 4] and s[4, 4] == s[4, 3])
    factor 0.01 * s[r, c]
"""
CHEQUERS = (-1.0) ** np.indices((6, 6)).sum(axis=0)


def ising(coupling, field, side=6):
    return ppl.model(ISING).given(R=side, C=side, J=coupling, h=np.broadcast_to(field, (side, side)))


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: ising(0.9, 0.01), 2),
        (lambda: ising(0.9, 0.0), 2),  # uniform messages are a fixed point, and an unstable one
        (lambda: ising(-0.9, 0.01 * CHEQUERS), 2),
        (lambda: ising(-0.9, 0.2 + 0.01 * CHEQUERS), 2),  # the first run oscillates
        (lambda: ising(0.9, 0.1 * np.random.default_rng(0).normal(size=(6, 6))), 2),
        (lambda: ising(0.9, 0.5), 1),
        (lambda: ppl.model(TRIPLES), 2),
        (lambda: ppl.model(POTTS).given(J=2.2, h=0.02), 3),
        (lambda: ppl.model(POTTS).given(J=2.2, h=0), 3),
    ],
)
def test_the_weighed_fixed_points_are_near_the_exact_answer(make, count):
    model = make()
    post = model.infer(method="bp")
    assert post.diagnostics["converged"] and post.diagnostics["fixed_points"] == count
    assert post["s"].probs == pytest.approx(model.infer()["s"].probs, abs=0.01)
    assert model.log_partition(method="bp") == pytest.approx(model.log_partition(), abs=0.1)


@pytest.mark.parametrize("options", [{"damping": 0.4}, {"schedule": "sequential"}, {"iterations": 999}, {"watch": id}])
def test_the_options_give_the_same_mixture(options):
    model = ising(0.9, 0.01)
    expected = model.infer(method="bp")["s"].probs
    assert model.infer(method="bp", **options)["s"].probs == pytest.approx(expected, abs=1e-5)


def test_a_large_grid_in_a_faint_field():
    post = ising(0.6, 1e-6, side=240).infer(method="bp")
    magnetisation = (1 - np.sinh(1.2) ** -4) ** (1 / 8)  # Onsager's
    expected = (1 + magnetisation * np.tanh(1e-6 * 240**2 * magnetisation)) / 2
    assert post["s"].prob(1).mean() == pytest.approx(expected, abs=0.001)


def test_each_connected_part_and_each_case_has_its_own_fixed_points():
    text = """
        plate g in 2, r in 4, c in 4
        var s[g, r, c]: {-1, 1}
        factor J * s[g, r, c] * s[g, r+1, c]
        factor J * s[g, r, c] * s[g, r, c+1]
        factor (if g then -0.04 else 0.01) * s[g, r, c]
    """
    model = ppl.model(text).cases({"J": [1.3, 0.1, -1.3]})
    post = model.infer(method="bp")
    assert post.diagnostics["fixed_points"].tolist() == [2, 1, 2]
    assert post["s"].probs == pytest.approx(model.infer()["s"].probs, abs=0.01)


@pytest.mark.parametrize("seed", [2, 8, 9])
def test_max_product_keeps_the_best(seed):
    """In each of these fields, the run from uniform messages ends on a lower peak."""
    model = ising(1.0, 0.3 * np.random.default_rng(seed).normal(size=(6, 6)))
    assert np.array_equal(model.map(method="bp")["s"], model.map()["s"])


@pytest.mark.parametrize(("coupling", "options"), [(0.34, {}), (0.9, {"tolerance": 0}), (0.9, {"iterations": 3})])
@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_one_run_is_enough(monkeypatch, coupling, options):
    monkeypatch.delattr(fixed_points, "propagate")
    assert ising(coupling, 0.01).infer(method="bp", **options).diagnostics["fixed_points"] == 1
