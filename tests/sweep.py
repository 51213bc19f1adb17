"""Compare the scalar distributions with mpmath, at random arguments from 1e-300 to 1e300 and on the boundary.

An error is counted in tolerances. A value may be off by 1e-9 of its size, or of 1, and by as much as a few units in the
last place of its arguments would move it. A slope, in the logarithm of an argument, may be off by 1e-6 likewise, and by
1e-7 of the steepest slope there.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import precise
from mpmath import mp, mpf

from ppl.distributions.densities import FAMILIES, dist, log_density, log_probability
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.native.gradient import Evaluator, Objective

QUANTITIES = ("density", "below", "above")
ROUNDING = 1e-15


def magnitude(rng):
    kind = rng.integers(8)
    if kind == 0:
        return float(rng.choice([1e-300, 0.5, 1, 2, 1e300]))
    low, high = [(-1, 2), (-1, 2), (-4, 6), (3, 18), (-20, 30), (-300, 300), (-300, 300)][kind - 1]
    return 10 ** rng.uniform(low, high)


def probability(rng):
    small = 1 / (1 + magnitude(rng))
    return rng.choice([small, 1 - small])


def arguments(name, rng):
    count = name.removeprefix("ZeroInflated").removeprefix("Hurdle")
    if count != name:
        zero = min(probability(rng), 1 - 1e-9)
        return [zero, *[arg or float(name.startswith("Hurdle")) for arg in arguments(count, rng)]]
    first, second = magnitude(rng), magnitude(rng)
    located = [second * rng.choice([0, 0.7, -0.3]), second]
    return {
        **dict.fromkeys(["Normal", "Cauchy", "Laplace", "Logistic", "Gumbel"], located),
        "StudentT": [first, *located],
        "LogNormal": [rng.choice([0, 1.5, -600, first]) if second > 1e-9 else 0, second],
        "Exponential": [first],
        "Uniform": [-first, second],
        "Bernoulli": [probability(rng)],
        "Binomial": [np.floor(first), probability(rng)],
        "Poisson": [first * (rng.random() > 0.05)],
        "Geometric": [max(probability(rng), 1e-300)],
        "NegativeBinomial": [first * (rng.random() > 0.05), second],
        "DiscreteUniform": [-np.floor(first), np.floor(second)],
    }.get(name, [first, second])


def value(name, args, rng):
    """Some deviations from the middle, or anywhere in the support, or at an end of it."""
    family, constants = FAMILIES[name], [ir.Const(float(arg)) for arg in args]
    low, high = (float(end.value) for end in family.support(*constants))
    mean, variance = (float(moment.value) for moment in family.moments(*constants))
    centre, spread = args[-2:] if low == -math.inf else (mean, math.sqrt(abs(variance)))
    near = centre + spread * float(rng.normal() * rng.choice([1, 3, 8, 50]))
    anywhere = probability(rng) if name == "Beta" else magnitude(rng) * rng.choice([-1, 1])
    end = rng.choice([low, high, centre])
    for x in [near, near, near, anywhere, abs(anywhere), end][rng.integers(6) :] + [abs(anywhere), low]:
        x = np.floor(x) if family.discrete else x
        if low <= x <= high and (x == 0 or 1e-300 <= abs(x) <= 1e300):
            return x
    raise AssertionError


def points(name, count, seed):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        args = [float(arg) for arg in arguments(name, rng)]
        yield float(value(name, args, rng)), *args


class Expected(NamedTuple):
    value: float
    tolerance: float
    #: By the position of an argument: the slope in its logarithm, and the tolerance of that.
    slopes: dict


def movable(name, point):
    """The positions of the real numbers that are not at an end of their range."""
    family = FAMILIES[name]
    whole = {"Binomial": [0, 1], "ZeroInflatedBinomial": [0, 2], "DiscreteUniform": [0, 1, 2]}
    whole = whole.get(name, [0] if family.discrete else [])
    is_probability = {"Beta": 0, "Bernoulli": 1, "Geometric": 1, "Binomial": 2, "ZeroInflatedBinomial": 3}.get(name)
    return [n for n, x in enumerate(point) if n not in whole and x != 0 and (n, x) != (is_probability, 1)]


def expected(name, point):
    exponents = [math.log10(abs(x)) for x in (*point, 1) if x]
    digits = int(max(exponents) - min(exponents))

    def at(n=0, step=0):
        moved = [mpf(x) * (1 + mpf(step)) if m == n else mpf(x) for m, x in enumerate(point)]
        return precise.evaluate(name, moved)

    with mp.workdps(80 + 2 * digits):
        step = mpf(10) ** -(25 + digits)
        positions = movable(name, point)
        values = at()
        nudged = [at(n, -step) for n in positions]
        lowered = [at(n, -ROUNDING) for n in positions]
        # Huge arguments leave a distribution narrower than a float's rounding, and its tails jump on either side.
        is_narrow = max(point) > 1e15 and name != "Uniform"
        raised = [at(n, ROUNDING) for n in positions if is_narrow and not 1 - 1e-14 < point[n] <= 1]
        columns = [[[row[k] for row in rows] for rows in (nudged, lowered, raised)] for k in range(len(QUANTITIES))]
        return [_expected(value, positions, step, *column) for value, column in zip(values, columns, strict=True)]


def _expected(value, positions, step, nudged, lowered, raised):
    if not abs(value) < 1e307:
        return Expected(float(value), 0.0, {})
    tolerance = 1e-9 * max(1, abs(value)) + sum(abs(x - value) for x in lowered + raised)
    slopes = [(value - x) / step for x in nudged]
    bend = sum(2 * abs((value - x) / ROUNDING - slope) for x, slope in zip(lowered, slopes, strict=True))
    if tolerance > 1 + 1e-3 * abs(value):  # the arguments' rounding leaves the value itself in doubt
        return Expected(float(value), float(tolerance), {})
    shared = bend + 1e-12 * abs(value) + 1e-7 * max(map(abs, slopes), default=0)
    allowed = [float(1e-6 * max(1, abs(slope)) + shared) for slope in slopes]
    pairs = zip(map(float, slopes), allowed, strict=True)
    return Expected(float(value), float(tolerance), dict(zip(positions, pairs, strict=True)))


@cache
def formula(name, quantity):
    x, *args = (ir.Read("at", [ir.Const(n)]) for n in range(1 + len(FAMILIES[name].parameters)))
    law = dist(FAMILIES[name], args)
    if quantity == "density":
        return log_density(law, x)
    return log_probability(law, ir.NEVER, x) if quantity == "below" else log_probability(law, x, ir.INF, strict=True)


@cache
def native(name, quantity):
    objective = Objective({}, {"at": (1 + len(FAMILIES[name].parameters),)})
    objective.add(formula(name, quantity))
    return Evaluator(objective.compile())


def error(found, wanted, tolerance):
    if found == wanted or abs(wanted) >= 1e307 and abs(found) >= 1e307 and (found > 0) == (wanted > 0):
        return 0.0
    return abs(found - wanted) / tolerance if math.isfinite(found) and tolerance else math.inf


class Comparison(NamedTuple):
    error: float
    what: str
    point: tuple
    found: float
    wanted: float


def compare(name, point, references):
    for quantity, (wanted, tolerance, slopes) in zip(QUANTITIES, references, strict=True):
        in_numpy = float(Scope({"at": np.array(point)}).evaluate(formula(name, quantity)))
        in_native, gradient = native(name, quantity)(np.array(point))
        for where, found in (("NumPy", in_numpy), ("native", in_native)):
            yield Comparison(error(found, wanted, tolerance), f"{quantity} in {where}", point, found, wanted)
        for n, (slope, allowed) in slopes.items():
            if has_slope(name, point) and abs(slope) + allowed < 1e300 * min(abs(point[n]), 1 / abs(point[n])):
                found = float(gradient[n]) * point[n]
                yield Comparison(error(found, slope, allowed), f"{quantity}, slope {n}", point, found, slope)


def has_slope(name, point):
    """A Laplace's peak and a uniform's ends are corners, and so is a Pareto's minimum."""
    if name == "Pareto":
        return point[0] != point[1]
    return not (name == "Laplace" and point[0] == point[1] or name == "Uniform" and point[0] in point[1:])
