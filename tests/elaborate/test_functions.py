"""`pi`, `sd`, `erf`, `lbeta` and `lchoose`."""

import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import ppl


def value_of(text, **data):
    return ppl.model(text).given(**data).sample(names=["v"])["v"][0]


def test_pi_is_the_number_wherever_one_can_stand():
    assert value_of("v = sin(pi / 6)") == approx(0.5)
    assert ppl.model("x: real(-pi, pi) ~ Uniform(-10, 10)").given(x=1).log_evidence() == approx(-math.log(2 * math.pi))
    assert ppl.model("hit ~ Bernoulli(pi / 4)").query("E(4 * hit - pi)") == approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("text", "own", "chance"),
    [
        ("z ~ Bernoulli(pi)", 0.3, 0.3),
        ("z ~ Bernoulli(1 - pi)", 0.3, 0.7),
        ("z ~ Bernoulli(pi / 4)", 2, 0.5),
        ("z ~ Categorical(pi)", [0.2, 0.8], 0.8),
        ("z ~ Bernoulli(pi[1])", [0.2, 0.8], 0.8),
        ("z ~ Bernoulli(pi . [1, 0])", [0.2, 0.8], 0.2),
        ("def Pick(p) = Categorical(p / sum(p))\nz ~ Pick(pi)", [1, 3], 0.75),
        ("param pi; z ~ Bernoulli(pi)", 0.3, 0.3),
    ],
)
def test_data_for_pi_takes_the_place_of_the_number(text, own, chance):
    assert ppl.model(text).given(pi=own).query("P(z = 1)") == approx(chance)
    assert ppl.model(text).given(z=1).given(pi=own).log_evidence() == approx(math.log(chance))


def test_pi_and_sd_can_be_variables_and_indexes():
    assert ppl.model("pi ~ Beta(1, 1); z ~ Bernoulli(pi)").given(z=1).infer()["pi"].mean == approx(2 / 3)
    assert value_of("sd = 2; v = sd * sd([x[0], x[1], sum(x[pi] for pi)])", x=[1, 2]) == approx(2)


@pytest.mark.parametrize("text", ["z ~ Bernoulli(pi)", "z ~ Categorical(pi)", "p = pi; z ~ Binomial(3, p)"])
def test_a_forgotten_pi_is_said_to_be_read_as_the_number(text):
    model = ppl.model(text)
    with pytest.raises(ppl.Error, match="no data gives `pi`, so it was read as the number 3.14159"):
        model.infer()


@pytest.mark.parametrize("text", ["y ~ Normal(pi * 2 + (1 - pi) * 5, 1)", "y ~ Normal(pi[0], 1)"])
def test_a_pi_that_is_used_as_a_weight_or_an_array_is_asked_for(text):
    with pytest.raises(ppl.Error, match="`pi` is not defined, and no data gives it"):
        ppl.model(text).infer()


def test_a_forgotten_pi_is_named_where_only_a_query_meets_it():
    with pytest.raises(ppl.ModelError, match="`pi` is the number 3.14159 unless"):
        ppl.model("z ~ Bernoulli(0.5); y ~ Bernoulli(pi * z)").infer()


def test_another_fault_in_a_model_with_pi_is_reported_as_it_is():
    with pytest.raises(ppl.ModelError, match="no function or distribution `sinn`") as caught:
        ppl.model("x ~ Normal(2 * pi, 1); y ~ Normal(sinn(x), 1)")
    assert "3.14" not in str(caught.value)


def test_a_spare_column_is_no_misspelling_of_the_number():
    table = pd.DataFrame({"y": [1.0], "pid": [7]})
    assert ppl.model("y[i] ~ Normal(pi, 1)").given(table).log_evidence() == approx(stats.norm.logpdf(1, math.pi))


def test_sd_divides_by_one_less_than_the_count():
    x = np.array([1.0, 4, 2, 8, 5, 7])
    group = np.array([0, 1, 0, 1, 1, 0])
    assert value_of("v = sd(x)", x=x + 1e12) == approx(x.std(ddof=1))
    assert value_of("v = sd(x[k] for k where x[k] > 2)", x=x) == approx(x[x > 2].std(ddof=1))
    by_group = value_of("plate c in 2; v[c] = sd(x[e] for e where g[e] == c)", x=x, g=group)
    assert by_group == approx(pd.Series(x).groupby(group).std().to_numpy())
    square = np.arange(9.0).reshape(3, 3) ** 2
    assert value_of("v = sd(x[k] for k)", x=square) == approx(square.std(axis=0, ddof=1))
    assert value_of("v[s] = sd(x[s])", x=[[1, 2, 6], [3, 5]]) == approx([7**0.5, 2**0.5])


def test_sd_of_one_value_is_an_error():
    with pytest.raises(ppl.ModelError, match="`sd` needs two values or more, but this has 1"):
        value_of("v = sd(x)", x=[3.0])


def test_erf():
    x = np.array([-30, -1, 0, 1e-200, 0.5, 4])
    assert value_of("v = erf(x)", x=x) == approx([math.erf(each) for each in x], rel=1e-14, abs=0)


def test_lbeta_and_lchoose_keep_their_digits():
    sizes = [1e-300, 1e-5, 0.5, 1, 7, 9999, 1e5, 1e15, 1e300]
    a, b = (grid.ravel() for grid in np.meshgrid(sizes, sizes))
    n = np.array([0, 5, 5, 40, 1e6, 1e15, 1e15, 1e300, -0.5, 2.5])
    k = np.array([0, 2, 5, 20, 5e5, 1, 1e15 - 3, 2, 0, 3])
    with mpmath.workdps(700):
        log_gamma = mpmath.loggamma
        betas = [log_gamma(x) + log_gamma(y) - log_gamma(mpmath.mpf(x) + y) for x, y in zip(a, b, strict=True)]
        ways = [mpmath.log(mpmath.binomial(x, y)) for x, y in zip(n, k, strict=True)]
    assert value_of("v = lbeta(a, b)", a=a, b=b) == approx(np.array(betas, float), rel=1e-10, abs=1e-10)
    assert value_of("v = lchoose(n, k)", n=n, k=k) == approx(np.array(ways, float), rel=1e-10, abs=1e-10)
    assert list(value_of("v = exp(lchoose(3, [-1, 4, 50000]))")) == [0, 0, 0]


@pytest.mark.parametrize("call", ["lbeta(-1, 2)", "lchoose(-3, 2)", "lchoose(2.5, 4)"])
def test_arguments_outside_their_range_are_errors(call):
    with pytest.raises(ppl.ModelError, match=call.partition("(")[0]):
        value_of(f"v = {call}")


def test_a_likelihood_that_is_written_with_them_is_fitted():
    y = np.array([0, 1, 9, 4, 10, 2, 7, 0])
    text = "param a: positive; param b: positive; observe factor lchoose(10, y[i]) + lbeta(a + y[i], b + 10 - y[i])"
    fit = ppl.model(text + " - lbeta(a, b)").given(y=y).fit()
    a, b = fit.params["a"], fit.params["b"]
    assert fit.log_likelihood == approx(stats.betabinom.logpmf(y, 10, a, b).sum())
    slope = special.psi(a + y) - special.psi(a + b + 10) - special.psi(a) + special.psi(a + b)
    assert slope.sum() == approx(0, abs=1e-3)
