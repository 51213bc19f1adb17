"""Loops that are fused, tiled and jammed, against derivatives worked by hand."""

import numpy as np
import pytest
from scipy.special import expit

import ppl


@pytest.mark.parametrize(("rows", "columns"), [(7, 5), (1025, 9), (2051, 38)])
def test_a_design_matrix_in_tiles_with_rows_and_columns_left_over(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = rng.integers(2, size=rows)
    w = rng.normal(size=columns)
    density = ppl.model("w[j] ~ Flat(); y[i] ~ Bernoulli(sigmoid(w . x[i]))").given(x=x, y=y).density()
    for _ in range(2):  # nothing may be left over from the first call
        value, gradient = density(w)
        assert value == pytest.approx(np.sum(y * (x @ w) - np.logaddexp(0, x @ w)), rel=1e-13)
        assert gradient == pytest.approx((y - expit(x @ w)) @ x, rel=1e-11)


def test_a_loop_waits_for_the_sum_and_the_neighbours_that_it_reads():
    text = "u[t] ~ Flat(); v[t] = exp(u[t]); s = sum(v); observe factor v[t] / s * t; observe factor v[t] * v[t-1]"
    u = np.random.default_rng(0).normal(size=11)
    value, gradient = ppl.model(f"plate t in 11; {text} where t > 0").density()(u)
    v = np.exp(u)
    mean = np.average(np.arange(11), weights=v)
    pairs = v[1:] * v[:-1]
    assert value == pytest.approx(mean + pairs.sum())
    assert gradient == pytest.approx(v / v.sum() * (np.arange(11) - mean) + np.r_[0, pairs] + np.r_[pairs, 0])


def test_the_short_forms_of_exp_and_log_keep_their_digits():
    x = np.r_[np.linspace(-40, 40, 1001), -700, -740, 700, 800, -800, 1e-300, 0]
    text = f"plate i in {len(x)}; u[i] ~ Flat(); observe factor softplus(u[i])"
    assert ppl.model(text).density()(x)[1] == pytest.approx(np.exp(-np.logaddexp(0, -x)), rel=1e-13, abs=1e-322)
    single = ppl.model("u ~ Flat(); observe factor softplus(u)").density()
    assert [single([u])[0] for u in x] == pytest.approx(np.logaddexp(0, x), rel=1e-15, abs=1e-322)
