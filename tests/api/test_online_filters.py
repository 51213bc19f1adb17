"""An online filter whose window must stand for a plate with no end."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import ppl

COUNT = "e[t] ~ Bernoulli(0.4); n[0] = 0; "
CHAIN = "z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(0.2 + 0.6 * z[t-1]); "


def filtered(model, **series):
    stream = model.online()
    for values in zip(*series.values(), strict=True):
        stream = stream.update(dict(zip(series, values, strict=True)))
    return stream


@pytest.mark.parametrize(
    ("line", "of_total"),
    [("min(n[t-1] + e[t], 6)", lambda total: np.minimum(total, 6)), ("(n[t-1] + e[t]) % 7", lambda total: total % 7)],
)
def test_a_count_takes_values_that_the_first_steps_cannot_reach(line, of_total):
    stream = filtered(ppl.model(f"{COUNT} n[t] = {line}; y[t] ~ Poisson(1 + n[t])"), y=[None] * 9 + [5])
    totals = np.arange(10)
    joint = stats.binom.pmf(totals, 9, 0.4) * stats.poisson.pmf(5, 1 + of_total(totals))
    assert stream["n"].probs == approx(np.bincount(of_total(totals), joint) / joint.sum())
    assert stream.log_evidence == approx(np.log(joint.sum()))


@pytest.mark.parametrize(
    "line", [COUNT + "n[t] = n[t-1] + e[t]", "n[0] ~ Binomial(1, 0.5); n[t] ~ Binomial(n[t-1] + 1, 0.7)"]
)
def test_a_count_with_no_bound_is_refused(line):
    with pytest.raises(ppl.Unsupported, match="`n` has no bound"):
        filtered(ppl.model(f"{line}; y[t] ~ Poisson(1 + n[t])"), y=[1])


@pytest.mark.parametrize(
    "lines",
    [
        "y[t] ~ Normal(z[t], 1); observe y[t] > 3 where u[t] == 0",
        "y[t] ~ Normal(z[t], 1) where u[t] > 0",
        "y[t] ~ Normal(z[t], 1) where u[t] > 0; y[t] ~ Normal(3 * z[t], 1) where u[t] <= 0",
    ],
)
def test_a_where_may_read_an_input_of_its_own_step(lines):
    model = ppl.model(CHAIN + lines)
    series = {"y": [1, None, 2, None, 0], "u": [1, 0, 1, 0, 1]}
    stream = filtered(model, **series)
    whole = model.given(series).infer("z")
    assert stream["z"].probs == approx(whole["z"].probs[-1])
    assert stream.log_evidence == approx(whole.log_evidence)


def test_a_moving_average_runs_as_the_hint_writes_it():
    noise = "x[t] ~ Normal(0, 1); y[t] ~ Normal(x[t] + 0.6 * x[t-1], 1) where t > first; "
    with pytest.raises(ppl.Unsupported, match="where t == first"):
        filtered(ppl.model(noise + "y[0] ~ Normal(x[0], 1)"), y=[1])
    stream = filtered(ppl.model(noise + "y[t] ~ Normal(x[t], 1) where t == first"), y=[1, 2, 0])
    weights = np.eye(3) + 0.6 * np.eye(3, k=-1)
    assert stream.log_evidence == approx(
        stats.multivariate_normal(cov=weights @ weights.T + np.eye(3)).logpdf([1, 2, 0])
    )


@pytest.mark.parametrize(
    "line",
    ["z[t] == 1 where t == 9", "z[t] == 0 where t > 5", "z[t-2] == 1 where t == 9", "z[t-1] == 1 where t % 8 == 7"],
)
def test_an_observe_line_holds_at_steps_that_come_long_after_the_first(line):
    model = ppl.model(f"{CHAIN} y[t] ~ Normal(z[t], 1); observe {line}")
    y = np.linspace(0, 1, 11)
    stream = filtered(model, y=y)
    whole = model.given(y=y).infer("z")
    assert stream.log_evidence == approx(whole.log_evidence)
    assert stream["z"].probs == approx(whole["z"].probs[-1])


def test_an_observe_line_about_a_later_step_is_refused():
    with pytest.raises(ppl.Unsupported, match="cannot be filtered online"):
        filtered(ppl.model(f"{CHAIN} y[t] ~ Normal(z[t], 1); observe z[t+3] == 1 where t == 9"), y=[1])
