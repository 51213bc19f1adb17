"""The textbook's sum-product and max-product, against a value worked by hand and against the kernels."""

import numpy as np
import pytest
from infer.belief_propagation.test_beliefs import CODE, HAMMING, Graph

import ppl
from ppl.infer.belief_propagation import propagating
from ppl.infer.belief_propagation.kernels.propagation import propagate
from ppl.infer.belief_propagation.kernels.runs import Options
from ppl.infer.belief_propagation.lowering.plain_tables import plain_tables
from ppl.infer.belief_propagation.textbook import Factor, FactorGraph, belief_propagation


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.fixture
def lowered(monkeypatch):
    """Gives the network that the kernels get for a model."""
    networks = []

    def recording(network, *rest, **named):
        networks.append(network)
        return propagate(network, *rest, **named)

    monkeypatch.setattr(propagating, "propagate", recording)

    def lower(model):
        networks.clear()
        model.infer(method="bp")
        return networks[0]

    return lower


def test_a_pair_by_hand():
    # The joint weights are [[1, 2], [9, 3]].
    graph = FactorGraph([np.array([1.0, 3.0]), np.ones(2)], [Factor((0, 1), np.array([[1.0, 2.0], [3.0, 1.0]]))])
    first, second = belief_propagation(graph)
    close(first.to_factors[0, 0], [1 / 4, 3 / 4])
    close(first.to_variables[0, 0], [3 / 7, 4 / 7])
    close(first.beliefs, [[3 / 15, 12 / 15], [10 / 15, 5 / 15]])
    assert second.change == 0
    close(belief_propagation(graph, np.max)[-1].beliefs, [[2 / 9, 1], [1, 3 / 9]])


def agree_at_each_iteration(network, reduce):
    fast = []
    options = Options(iterations=5, tolerance=-1.0, schedule="flooding", maximum=reduce is np.max)
    propagate(network, options, lambda beliefs, _, logs: fast.append((beliefs, np.exp(logs))))
    for case in range(len(network.priors)):
        history = belief_propagation(plain_tables(network, case), reduce, iterations=5, tolerance=-1.0)
        for iteration, (beliefs, messages) in zip(history, fast, strict=True):
            close(np.concatenate([*iteration.to_variables.values()]), messages[case])
            close(np.concatenate([belief / belief.sum() for belief in iteration.beliefs]), beliefs[case])


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("reduce", [np.sum, np.max])
@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_against_the_kernel(seed, reduce, lowered):
    agree_at_each_iteration(lowered(Graph(seed, loops=seed % 3).model), reduce)


@pytest.mark.parametrize("reduce", [np.sum, np.max])
def test_a_code_with_a_missing_bit(reduce, lowered):
    model = ppl.model(CODE).given(HAMMING, eps=0.1, y=[1, 0, np.nan, 1, 0, 0, 1])
    agree_at_each_iteration(lowered(model), reduce)


def test_flooding_a_forest_ends_at_the_two_passes(lowered):
    network = lowered(Graph(7, loops=0).model)
    exact = propagate(network, Options())
    assert exact.exact
    close(np.concatenate(belief_propagation(plain_tables(network), tolerance=1e-15)[-1].beliefs), exact.beliefs[0])
