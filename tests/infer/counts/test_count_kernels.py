"""The pieces of truncated summation, each against a plain computation."""

import numpy as np
import pytest
from scipy import special, stats

from ppl.distributions.densities import FAMILIES, dist
from ppl.infer.counts.kernels.logarithms import MAXIMA, SUMS
from ppl.infer.counts.kernels.potentials import Sum
from ppl.infer.counts.kernels.window import Window
from ppl.infer.counts.lowering.bounds import log_density_bound
from ppl.infer.counts.lowering.formulas import Forms, read_of
from ppl.infer.counts.lowering.intervals import Box, Interval
from ppl.infer.counts.lowering.tables import _thinning
from ppl.infer.counts.prior_bound import _SumPutBack
from ppl.ir import expr as ir

RINGS = [(SUMS, special.logsumexp), (MAXIMA, np.max)]
A, B, X = map(read_of, range(3))


def random_window(rng):
    first = int(rng.integers(0, 6))
    last = first + int(rng.integers(0, 6))
    return Window(first, last, rng.choice([0.0, first]), rng.choice([np.inf, last]))


def message_by_table(table, axis, incoming, total):
    others = [n for n in range(table.ndim) if n != axis]
    for n in others:
        table = table + np.expand_dims(incoming[n], [k for k in range(table.ndim) if k != n])
    with np.errstate(divide="ignore"):
        return total(table, axis=tuple(others))


def test_a_convolution_keeps_its_digits_far_below_the_smallest_float():
    counts = np.arange(900)
    logs = SUMS.convolve(stats.poisson.logpmf(counts, 3), stats.poisson.logpmf(counts, 5), 0, 900)
    assert logs[-1] < -3000
    np.testing.assert_allclose(logs, stats.poisson.logpmf(counts, 8), rtol=1e-13)


@pytest.mark.parametrize(("ring", "total"), RINGS)
@pytest.mark.parametrize("kind", [Sum, _SumPutBack])
def test_a_sum_sends_what_its_table_would(ring, total, kind):
    rng = np.random.default_rng(0)
    for _ in range(15):
        windows = tuple(random_window(rng) for _ in range(3))
        constraint = kind((0, 1, 2), windows)
        table = constraint.at(dict(enumerate(np.indices([window.size for window in windows]))))
        listed = np.transpose(list(constraint.assignments().values()))
        assert np.argwhere(table == 0).tolist() == sorted(listed.tolist())
        incoming = {n: 300 * rng.normal(size=window.size) for n, window in enumerate(windows)}
        for axis in range(3):
            expected = message_by_table(table, axis, incoming, total)
            np.testing.assert_allclose(constraint.message(axis, incoming, ring), expected, atol=1e-10)


@pytest.mark.parametrize(("ring", "total"), RINGS)
def test_a_thinning_sends_what_a_binomial_table_would(ring, total):
    rng = np.random.default_rng(1)
    for _ in range(20):
        n, k = windows = random_window(rng), random_window(rng)
        thinning = _thinning((0, 1), windows, 0.3)
        table = thinning.table().logs
        np.testing.assert_allclose(
            table[n.inner, k.inner], stats.binom.logpmf(k.values, n.values[:, None], 0.3), atol=1e-12
        )
        incoming = {axis: rng.normal(size=window.size) for axis, window in enumerate(windows)}
        for axis in range(2):
            expected = message_by_table(table, axis, incoming, total)
            np.testing.assert_allclose(thinning.message(axis, incoming, ring), expected, atol=1e-12)


def random_ranges(rng, count, least):
    """Ranges of whole numbers, some of them points and some with no end, and a value in each."""
    low = rng.integers(least, 12, count).astype(float)
    length = rng.choice([0, 0, 3, 20, np.inf], count)
    return Interval(low, low + length), low + np.floor(rng.random(count) * (np.minimum(length, 50) + 1))


UNARY = ["exp", "log", "log1p", "sqrt", "abs", "square", "neg", "sigmoid", "softplus", "floor", "sin", "lgamma", "not"]
BINARY = ["add", "sub", "mul", "div", "pow", "min", "max", "mod", "lt", "le", "eq", "ne", "and", "or", "xor"]


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_an_interval_holds_every_value(op):
    rng = np.random.default_rng(2)
    expr = ir.apply(op, A) if op in UNARY else ir.apply(op, A, B)
    form, cells, numbers = Forms({}).formula(ir.select(A < 7, expr, expr * 1.5))
    ranges, values = zip(*[random_ranges(rng, 3000, -6) for _ in cells], strict=True)
    low, high = Box(form, ranges, numbers)(form.parts[0])
    actual = form.scope(values, numbers).full(form.parts[0])
    assert not np.any((actual < low) | (actual > high))


COUNTS = {
    "Poisson": ([0.7 * A + B], lambda a, b: stats.poisson(0.7 * a + b)),
    "Binomial": ([A, B / 70], lambda a, b: stats.binom(a, b / 70)),
    "Bernoulli": ([1 / (A + B)], lambda a, b: stats.bernoulli(1 / (a + b))),
    "Geometric": ([1 / (A + B)], lambda a, b: stats.geom(1 / (a + b), loc=-1)),
    "NegativeBinomial": ([A, B / 2], lambda a, b: stats.nbinom(b / 2, b / (b + 2 * a))),
    "DiscreteUniform": ([A, A + B], lambda a, b: stats.randint(a, a + b + 1)),
}
DENSITIES = {
    "Normal": ([A, B], stats.norm),
    "Laplace": ([A, B], stats.laplace),
    "Cauchy": ([A, B], stats.cauchy),
    "Logistic": ([A, B], stats.logistic),
    "StudentT": ([ir.Const(3), A, B], lambda a, b: stats.t(3, a, b)),
    "LogNormal": ([A / 5, B / 5], lambda a, b: stats.lognorm(b / 5, scale=np.exp(a / 5))),
    "Exponential": ([B / A], lambda a, b: stats.expon(scale=a / b)),
    "Gamma": ([A / 2, B / 9], lambda a, b: stats.gamma(a / 2, scale=9 / b)),
    "Uniform": ([ir.ZERO, A + B], lambda a, b: stats.uniform(0, a + b)),
}


@pytest.mark.parametrize("family", [*COUNTS, *DENSITIES])
def test_a_bound_is_never_below_the_probability_and_often_says_something(family):
    rng = np.random.default_rng(3)
    args, in_scipy = (COUNTS | DENSITIES)[family]
    (of_a, a), (of_b, b), (of_x, x) = (random_ranges(rng, 3000, least) for least in (1, 1, 0))
    truth = in_scipy(a, b)
    if family in COUNTS:
        one_side = np.minimum(truth.cdf(of_x.high), truth.sf(of_x.low - 1))
        actual = np.minimum(one_side, truth.cdf(of_x.high) - truth.cdf(of_x.low - 1) - 1e-14)
    else:
        of_x = Interval(x + 0.5, x + 0.5)
        actual = truth.pdf(x + 0.5)
    form, cells, numbers = Forms({}).formula(dist(FAMILIES[family], args), X)
    box = Box(form, [(of_a, of_b, of_x)[cell] for cell in cells], numbers)
    bound = np.exp(log_density_bound(box, *form.parts))
    assert np.all(actual <= bound * (1 + 1e-9))
    assert np.mean(bound < 0.2) > 0.2
