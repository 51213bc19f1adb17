"""Draws at extreme arguments stay inside their support, and keep their distribution as far as floats can show it."""

import math
import sys

import numpy as np
import precise
import pytest
import sweep
from pytest import approx
from scipy import special, stats

import ppl
from ppl.distributions.densities import FAMILIES
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.traversal import replace_reads

DRAWS = 1000
GREATEST = 1 / sys.float_info.min


def line(name):
    args = [f"a{n}" for n in range(len(FAMILIES[name].parameters))]
    return f"{name}({', '.join(args)})"


def in_numpy(name, given):
    return ppl.model(f"x ~ {line(name)}").given(given).sample(DRAWS, seed=0)["x"]


def in_native_code(name, given):
    text = f"plate t in {DRAWS}; x[0] ~ {line(name)}; x[t] ~ if x[t-1] == x[t-1] then {line(name)} else {line(name)}"
    return ppl.model(text).given(given).sample(seed=0)["x"][0]


def cdf(name, args, values):
    """The sweep checks this against mpmath."""
    cells = ir.counter(len(values))
    columns = np.column_stack(np.broadcast_arrays(values, *args))
    formula = replace_reads(sweep.formula(name, "below"), ["at"], lambda x: ir.Lookup(columns, [cells, *x.args]))
    return np.exp(Scope({}).over([cells]).full(formula))


def assert_drawn(name, args, draw):
    """Each draw stands for the values that round to it, and the first and last floats for all beyond them."""
    family = FAMILIES[name]
    draws = np.asarray(draw(name, {f"a{n}": arg for n, arg in enumerate(args)}), float)
    low, high = (end.value for end in family.support(*map(ir.Const, args)))
    closed = family.discrete or name in ("Uniform", "Pareto")
    assert np.isfinite(draws).all()
    assert np.all((draws >= low) & (draws <= high) if closed else (draws > low) & (draws < high)), args

    draws, rounding = np.sort(draws), 1e-15 * abs(np.sort(draws))
    under = np.minimum(draws - rounding, draws - family.discrete)
    at_bottom = (draws <= -GREATEST) | (draws == draws[0]) & (draws > 0) & (draws < 1.01e-300)
    at_top = (draws == draws[-1]) & (draws > 0.99e300)
    before = np.where(at_bottom, 0, cdf(name, args, under))
    after = np.where(at_top, 1, cdf(name, args, draws + rounding))
    ranks = np.arange(DRAWS) / DRAWS
    distance = max(np.max(ranks + 1 / DRAWS - after), np.max(before - ranks))
    assert stats.kstwo.sf(distance, DRAWS) > 1e-7, args


NAMES = [name for name in precise.FORMULAS if name != "DiscreteUniform"]


@pytest.mark.parametrize("name", NAMES)
def test_a_slice_of_the_sweep(name):
    for _, *args in sweep.points(name, 4, seed=1):
        assert_drawn(name, args, in_numpy)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("draw", "count"), [(in_numpy, 200), (in_native_code, 30)])
def test_the_whole_sweep(name, draw, count):
    for _, *args in sweep.points(name, count, seed=0):
        assert_drawn(name, args, draw)


@pytest.mark.parametrize("draw", [in_numpy, in_native_code])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Gamma", (0.001, 0.001)),
        ("Gamma", (0.001, 1e-300)),
        ("InverseGamma", (0.001, 0.001)),
        ("Beta", (0.001, 0.001)),
        ("LogNormal", (0, 1000)),
        ("StudentT", (0.001, 0, 1)),
        ("Poisson", (1e25,)),
        ("Binomial", (1e25, 1e-24)),
    ],
)
def test_draws_that_would_underflow_or_overflow(name, args, draw):
    assert_drawn(name, args, draw)


@pytest.mark.parametrize(
    "text",
    [
        "tau ~ Gamma(0.001, 0.001); y ~ Normal(0, precision=tau)",
        "tau ~ Gamma(0.001, 0.001); y ~ Normal(0, sqrt(10 / tau))",
        "mu ~ Beta(0.1, 0.1); phi ~ Gamma(0.001, 0.001); y ~ Beta(0.01 * phi, (1 - mu) * phi)",
        "v ~ InverseGamma(0.001, 0.001); y ~ Normal(0, variance=v)",
        "s ~ LogNormal(0, 1000); m ~ Normal(0, s); y ~ Normal(m, s)",
        "r ~ Gamma(0.001, 0.001); y ~ Exponential(r)",
        "p ~ Beta(0.001, 0.001); y ~ Geometric(p)",
        "a ~ Normal(0, 1000); y ~ Poisson(exp(a))",
        "p ~ Dirichlet([0.001, 0.001, 0.001]); y ~ Dirichlet(p)",
        "S ~ Wishart(1.001, [[1, 0.5], [0.5, 1]]); y ~ MvNormal(0, S)",
        "S ~ InverseWishart(1.001, [[1, 0.5], [0.5, 1]]); y ~ MvNormal(0, S)",
        "S: correlation[3] ~ LKJ(0.001); y ~ MvNormal(0, S)",
    ],
)
def test_a_vague_prior_s_draws_are_valid_arguments(text):
    assert np.isfinite(ppl.model(text).sample(2000, seed=0)["y"]).all()


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize(
    "spread", ["precision=tau", pytest.param("variance=1e10 / tau / 1e10", marks=pytest.mark.slow)]
)
def test_a_vague_precision_beside_a_count(spread):
    y, n = np.array([0.5, -1, 2]), np.arange(40)
    rates = 0.001 + ((y - n[:, None]) ** 2).sum(axis=1) / 2
    weights = special.softmax(stats.poisson.logpmf(n, 3) - 1.501 * np.log(rates))
    assert weights @ (1.501 / rates) == approx(0.4476, abs=1e-4)
    model = ppl.model(f"tau ~ Gamma(0.001, 0.001); n ~ Poisson(3); y[i] ~ Normal(n, {spread})").given(y=y)
    tau = model.infer("tau", seed=0)["tau"]
    assert abs(tau.mean - weights @ (1.501 / rates)) < 4.5 * tau.mcse


@pytest.mark.parametrize(
    ("text", "log_mean"),
    [
        ("p ~ Beta(0.01, 0.01); y ~ Binomial(3, p); z = p > 0.999", stats.beta(3.01, 0.01).logsf(0.999)),
        ("p ~ Gamma(0.002, 1); y ~ Poisson(p); z = p < 1e-100", stats.gamma(0.002, scale=0.5).logcdf(1e-100)),
        ("p ~ Dirichlet([0.002, 1]); y ~ Binomial(3, p[0]); z = p[0] < 1e-100", stats.beta(0.002, 4).logcdf(1e-100)),
    ],
)
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_nuts_reaches_mass_that_lies_beyond_the_last_float(text, log_mean):
    post = ppl.model(text).given(y=3 if "Beta" in text else 0).infer("p", "z", method="nuts", seed=0)
    assert post["p"].draws.min() > 0
    assert abs(post["z"].mean - math.exp(log_mean)) < 4.5 * post["z"].mcse < 0.15


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_a_trial_forgives_an_overflow_but_no_invalid_argument():
    vague = ppl.model("a ~ Normal(0, 1000); n ~ Poisson(3); y[i] ~ Normal(n, 2 * exp(a))").given(y=[0.5, -1, 2])
    assert vague.explain().method == "Gibbs sampling"
    with pytest.raises(ppl.ModelError, match="must be positive, but it is 0"):
        ppl.model("n ~ Poisson(3); y ~ Normal(0, n)").given(y=1).infer()
