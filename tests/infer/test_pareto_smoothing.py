"""Pareto-smoothed importance sampling, against ArviZ and against tails whose shape is known."""

import math

import numpy as np
import pytest
from scipy import stats

from ppl.infer.generalised_pareto import generalised_pareto_fit
from ppl.infer.notices import failures
from ppl.infer.pareto_smoothing import smoothed


def log_ratios(sd, seed, count=4000):
    """Draws from N(0, 1) are weighed for N(0, sd²). The tail of those weights has the shape 1 - 1 / sd²."""
    x = np.random.default_rng(seed).normal(size=count)
    return stats.norm.logpdf(x, 0, sd) - stats.norm.logpdf(x)


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.9])
def test_the_fit_finds_the_shape_and_the_scale(shape):
    count = 20_000
    k, scale = generalised_pareto_fit(np.sort(stats.genpareto.rvs(shape, scale=2, size=count, random_state=0)))
    assert abs(k - shape) < 4 * (1 + shape) / math.sqrt(count)
    assert abs(scale - 2) < 4 * 2 * math.sqrt(2 * (1 + shape) / count)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("sd", [1.2, 2, 5])
def test_the_weights_are_those_of_arviz(sd):
    psislw = getattr(pytest.importorskip("arviz"), "psislw", None) or pytest.skip("this ArviZ has no `psislw`")
    log_weights, k = psislw(log_ratios(sd, 1))
    ours = smoothed(log_ratios(sd, 1))
    assert ours.k == pytest.approx(k, abs=1e-6)
    np.testing.assert_allclose(ours.weights, np.exp(log_weights), rtol=1e-5)


def test_a_near_proposal_passes_and_gives_the_normaliser():
    weights = smoothed(log_ratios(1.15, 2) + 3)
    assert not weights.warnings("advice") and abs(weights.log_mean - 3) < 4 * weights.log_mean_se < 0.03


def test_a_narrow_proposal_fails():
    (failure,) = failures(smoothed(log_ratios(10, 3)).warnings("advice"))
    assert "Pareto k" in failure


def test_even_weights_have_no_tail_and_no_weights_fail():
    even = smoothed(1e-13 * np.random.default_rng(0).standard_cauchy(1000))
    assert even.k == 0 and even.ess == pytest.approx(1000)
    assert failures(smoothed(np.full(100, np.nan)).warnings("advice"))
    assert failures(smoothed(np.array([0.0, *[-np.inf] * 99])).warnings("advice"))
