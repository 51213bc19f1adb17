"""The forms of `lgamma` and its derivative that do without SciPy agree with SciPy's."""

import numpy as np
import pytest
from scipy import special

from ppl.ir import expr as ir
from ppl.ir.special import lgamma
from ppl.native.gradient import Evaluator, Objective

RNG = np.random.default_rng(0)
POSITIVE = np.concatenate([10 ** RNG.uniform(-299, 299, 200), RNG.uniform(0, 20, 400), np.arange(1.0, 41)])
NEGATIVE = -np.concatenate([10 ** RNG.uniform(-299, 0, 100), RNG.uniform(0, 50, 200)])
EDGES = [0.0, -1.0, -7.0, 1e308, np.inf, np.nan]


def test_the_native_derivative_of_lgamma_is_digamma():
    objective = Objective({}, {"x": ()})
    objective.add(ir.apply("lgamma", ir.Read("x", ())))
    evaluate = Evaluator(objective.compile())

    def derivatives(values):
        return [evaluate(np.array([x]))[1][0] for x in values]

    np.testing.assert_allclose(derivatives(POSITIVE), special.psi(POSITIVE), rtol=2e-15, atol=2e-15)
    np.testing.assert_allclose(derivatives(NEGATIVE), special.psi(NEGATIVE), rtol=1e-13, atol=1e-13)
    np.testing.assert_allclose(derivatives(EDGES), special.psi(EDGES), rtol=1e-15)


@pytest.mark.parametrize("shape", [(), (1,), (4, 5), (640,)])
def test_lgamma_is_scipys_for_arrays_of_any_size(shape):
    for values in POSITIVE.reshape(-1, *shape):
        np.testing.assert_allclose(lgamma(values), special.gammaln(values), rtol=2e-15, atol=2e-15, strict=True)


@pytest.mark.parametrize("edge", [*EDGES, -0.5, -np.inf])
def test_lgamma_takes_any_number(edge):
    np.testing.assert_array_equal(lgamma([2.0, edge]), special.gammaln([2.0, edge]))
