"""The moments of a normal cavity times a likelihood, against mpmath and against fine grids."""

import mpmath
import numpy as np
import pytest

from ppl.infer.expectation_propagation.kernels.moments import Normals, Steps, through_noise, truncated
from ppl.infer.expectation_propagation.kernels.quadrature import Quadrature
from ppl.infer.expectation_propagation.lowering.curves import AFFINE, CONSTANT, CURVED, ETA, Curves, kind_of
from ppl.ir import expr as ir

INF = np.inf


def normal(mean, sd):
    return Normals(np.array([float(mean)]), np.array([float(sd) ** 2]))


def summary(moments):
    return [x.item() for x in (moments.log_mass, moments.mean, moments.variance, moments.skewness)]


def on_grid(log_likelihood, mean, sd, *stretches):
    """The same summary by the midpoint rule, on some stretches that hold all the mass."""
    edges = np.unique(np.concatenate([np.linspace(low, high, 40_001) for low, high in stretches]))
    x = (edges[1:] + edges[:-1]) / 2
    log_weights = log_likelihood(x) - 0.5 * ((x - mean) / sd) ** 2 + np.log(np.diff(edges) / sd / np.sqrt(2 * np.pi))
    log_mass = np.logaddexp.reduce(log_weights)
    weights = np.exp(log_weights - log_mass)
    centre = weights @ x / weights.sum()
    variance = weights @ (x - centre) ** 2
    return [log_mass, centre, variance, weights @ (x - centre) ** 3 / variance**1.5]


def assert_same(ours, theirs, tolerance):
    assert ours[0] == pytest.approx(theirs[0], abs=tolerance, rel=1e-12)
    assert ours[1] == pytest.approx(theirs[1], abs=tolerance * theirs[2] ** 0.5, rel=1e-14)
    assert ours[2] == pytest.approx(theirs[2], rel=tolerance, abs=0)
    assert ours[3] == pytest.approx(theirs[3], abs=100 * tolerance, rel=100 * tolerance)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [(0, INF), (-INF, 3), (-50, INF), (4.99, INF), (5.01, INF), (1e3, INF), (-INF, -1e6), (-1, 2), (-1e-9, 1e-9),
     (4.9, 5.01), (40, 40.001), (-300, -299), (-0.04, 0.07)],
)  # fmt: skip
def test_a_truncated_normal_keeps_its_digits(lower, upper):
    with mpmath.workdps(90):
        a, b = (mpmath.mpf(float(np.clip(bound, -1e9, 1e9))) for bound in (lower, upper))
        mass = mpmath.ncdf(-a) - mpmath.ncdf(-b) if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a)
        ends = [(a**k * mpmath.npdf(a) - b**k * mpmath.npdf(b)) / mass for k in range(3)]
        mean = ends[0]
        variance = 1 + ends[1] - mean**2
        third = 2 * mean + ends[2] - 3 * mean * variance - mean**3
        expected = [float(x) for x in (mpmath.log(mass), mean, variance, third / variance**1.5)]
    ours = truncated(normal(0, 1), np.array([float(lower)]), np.array([float(upper)]))
    assert_same(summary(ours), expected, 1e-8)


def test_steps_through_noise_are_a_mixture_of_probits():
    from scipy.special import ndtr

    steps = Steps(np.array([0, 0]), np.array([-INF, 2.0]), np.array([-1.0, 3.0]), np.log([0.2, 0.9]))
    ours = through_noise(steps.tilt, normal(1, 2), 0.25)

    def log_likelihood(x):
        return np.log(0.2 * ndtr((-1 - x) / 0.5) + 0.9 * (ndtr((3 - x) / 0.5) - ndtr((2 - x) / 0.5)) + 1e-300)

    assert_same(summary(ours), on_grid(log_likelihood, 1, 2, (-20, 20)), 1e-8)


def student(y, scale):
    return lambda x: -2.5 * np.log1p(((y - x) / scale) ** 2 / 4)


def spike(y, scale):
    return lambda x: -0.5 * ((y - x) / scale) ** 2 - np.log(scale)


def poisson(y):
    return lambda x: y * (x - np.log(y)) - np.exp(np.minimum(x, 700)) + y


#: A log likelihood, its landmarks, its components, the cavity's mean and sd, and the stretches that hold the mass.
HARD = {
    "smooth": (lambda x: -np.logaddexp(0, -x), [], [], 0.3, 0.5, [(-6, 6)]),
    "all but a step": (lambda x: -np.logaddexp(0, -x), [], [], -50, 300, [(-40, 40), (-40, 3000)]),
    "narrow": (poisson(1e6), [], [], 0, 100, [(13.8, 13.83)]),
    "far": (poisson(5000), [], [], -30, 0.1, [(6.5, 8)]),
    "very narrow and far": (spike(300, 1e-6), [], [], 0, 1, [(300 - 1e-5, 300 + 1e-5)]),
    "two peaks": (student(6, 0.1), [6], [], 0, 1, [(-9, 12), (4, 8)]),
    "a kink": (lambda x: -3 * np.abs(x - 0.4), [0.4], [], 0, 2, [(-12, 0.4), (0.4, 12)]),
    "a jump that was not announced": (lambda x: np.where(x > 0.3, -x, -4.0), [], [], 0, 1, [(-9, 0.3), (0.3, 9)]),
    "a spike on a floor": (
        lambda x: np.logaddexp(spike(1.234, 1e-5)(x), 0), [], [spike(1.234, 1e-5)], 0, 3, [(-27, 27), (1.2339, 1.2341)]
    ),
    "a far peak on a lower floor": (lambda x: np.logaddexp(spike(30, 1)(x), -300), [30], [], 0, 1, [(-9, 25)]),
}  # fmt: skip


@pytest.mark.parametrize("case", HARD)
def test_quadrature_finds_all_the_mass(case):
    log_likelihood, landmarks, components, mean, sd, stretches = HARD[case]
    curves = [lambda _, x, curve=curve: curve(x) for curve in (log_likelihood, *components)]
    quadrature = Quadrature(curves[0], np.array(landmarks, float).reshape(-1, 1), curves[1:])
    expected = on_grid(log_likelihood, mean, sd, *stretches)
    assert_same(summary(quadrature.tilt(normal(mean, sd))), expected, 3e-6)


def test_an_integral_that_does_not_settle_has_no_value():
    rippled = Quadrature(lambda _, x: np.sin(1e7 * x), np.empty((0, 1)))
    assert np.isnan(rippled.tilt(normal(0, 1)).mean).all()


def test_breaks_are_found_from_the_inside_out():
    site = ir.counter(2)
    curves = Curves(site, np.arange(2), {"margin": np.array([0.5, -1.0])})
    distance = ir.apply("abs", 2 * ETA - 6)
    is_draw = distance <= ir.Read("margin", [site])
    np.testing.assert_allclose(curves.landmarks(is_draw).T, [[2.75, 3, 3.25], [3, np.nan, np.nan]])
    np.testing.assert_allclose(curves.landmarks(ir.apply("exp", ETA) > 2), np.log([[2, 2]]))
    assert [kind_of(expr) for expr in (is_draw, distance, ETA * ETA < 1)] == [CONSTANT, AFFINE, CURVED]
