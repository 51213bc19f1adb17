"""Summaries of draws, which share their memory with the posterior."""

import numpy as np
import pytest

import ppl
from ppl.infer.empirical import quantiles_of, shares_of
from ppl.ir.domain import Domain


def test_quantiles_are_numpys_across_blocks():
    draws = np.random.default_rng(0).normal(size=(1000, 2, 300))
    draws[5, 1, 7] = np.nan
    levels = np.array([0, 0.05, 0.5, 0.9999, 1])
    expected = np.quantile(draws, levels, axis=0, method="inverted_cdf")
    assert np.array_equal(quantiles_of(draws, levels), expected, equal_nan=True)


@pytest.mark.parametrize("labels", [range(3), range(-100, 100), [7, 0.5, *range(10, 30)]])
def test_shares_are_counts(labels):
    domain = Domain(labels)
    draws = np.random.default_rng(0).choice([*labels, np.nan], size=(1000, 300))
    expected = np.stack([np.mean(draws == value, axis=0) for value in domain.values], axis=-1)
    assert np.array_equal(shares_of(draws, domain), expected)


def test_draws_are_not_copied_and_cannot_be_written_to():
    marginal = ppl.model("plate i in 300; a ~ Normal(0, 1); b[i] ~ Normal(exp(a), 1)").infer("b", seed=0, draws=50)["b"]
    assert np.shares_memory(marginal.draws, marginal._values)
    with pytest.raises(ValueError, match="read-only"):
        marginal.draws[0, 0, 0] = 1


def test_a_long_table_summarises_the_cells_that_it_shows():
    post = ppl.model("plate i in 30, j in 10; a ~ Normal(0, 1); b[i, j] ~ Normal(exp(a), 1)").infer("b", draws=50)
    *_, last, more = post.summary().split("\n\n")[0].splitlines()
    assert last.startswith("b[19, 9]") and "100 more" in more
    assert float(last.split()[2]) == pytest.approx(post["b"].mean[19, 9], abs=1e-4)
