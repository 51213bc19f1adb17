"""Continuous change points, against sums over their intervals in which the rates are integrated out by conjugacy."""

import numpy as np
import pytest
from infer.sampling_checks import agrees
from scipy import special, stats

import ppl

TIMES = np.arange(60)
#: The rate rises and falls again, so one change point has two places to be.
COUNTS = np.random.default_rng(1).poisson(np.where((TIMES > 15) & (TIMES < 45), 9, 3))
RATES = "a ~ Gamma(1, 0.2); b ~ Gamma(1, 0.2); y[t] ~ Poisson(if t < tau then a else b)"


def log_evidences(counts):
    """The log evidence, but for a constant, when 0, 1, ... or all of the counts come before the change."""
    before = np.arange(len(counts) + 1)
    totals = np.append(0, np.cumsum(counts))
    parts = [(1 + totals, 0.2 + before), (1 + totals[-1] - totals, 0.2 + before[::-1])]
    return sum(special.gammaln(shape) - shape * np.log(rate) for shape, rate in parts)


@pytest.mark.parametrize("method", ["auto", pytest.param("gibbs", marks=pytest.mark.slow)])
def test_a_change_point_has_both_of_its_peaks(method):
    post = ppl.model(f"tau ~ Uniform(0, 59); {RATES}").given(y=COUNTS).infer(method=method, seed=0)
    weights = special.softmax(log_evidences(COUNTS)[1:-1])
    agrees(post["tau"], weights @ (TIMES[1:] - 0.5), 1)


def test_inside_its_interval_a_change_point_follows_its_prior():
    counts = np.array([4, 2, 3])
    model = ppl.model(f"tau ~ Normal(0.5, 3); late = tau > 4; {RATES}").given(y=counts)
    prior = stats.norm(0.5, 3)
    edges = np.array([-np.inf, 0, 1, 2, np.inf])
    masses = np.diff(prior.cdf(edges))
    weights = special.softmax(log_evidences(counts) + np.log(masses))
    post = model.infer(seed=0)
    assert post.method == "NUTS" and "intervals" in model.explain().reason
    agrees(post["tau"], weights @ (0.5 - 9 * np.diff(prior.pdf(edges)) / masses), 0.1)
    agrees(post["late"], weights[-1] * prior.sf(4) / masses[-1])


def test_a_number_that_is_also_read_by_its_value_is_not_summed_out():
    model = ppl.model(f"tau ~ Uniform(0, 59); w ~ Normal(tau, 1); {RATES}").given(y=COUNTS, w=16)
    assert model.explain().method != "NUTS"
