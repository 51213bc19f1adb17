"""The scalar distributions in mpmath, from their textbook formulas, with hundreds of digits."""

from functools import cache

import numpy as np
from mpmath import mp, mpf
from mpmath.libmp import gammazeta

# Stirling's series is as accurate, and spares the seconds that the gamma function's Taylor coefficients would take.
gammazeta.MAX_GAMMA_TAYLOR_PREC = 0

NEVER = mp.ninf


def times(count, log_value):
    return count * log_value if count else mpf(0)


def decay(x):
    """exp(-x), without the work of an exponent that has hundreds of digits."""
    return mp.exp(-x) if x < 1e6 else mpf(0)


def complement(log_p):
    return mp.log(-mp.expm1(log_p)) if log_p > -1 else mp.log1p(-decay(-log_p))


def from_lower(log_p):
    return log_p, complement(log_p)


def from_upper(log_p):
    return complement(log_p), log_p


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


@cache
def panels():
    nodes, weights = np.polynomial.legendre.leggauss(12)
    edges = [0, 2, 5, 10, 18, 32]
    return [
        (mpf(low + (high - low) * (node + 1) / 2), mpf(weight * (high - low) / 2))
        for low, high in zip(edges, edges[1:], strict=False)
        for node, weight in zip(nodes, weights, strict=True)
    ]


def by_quadrature(log_f, start, slope, curvature):
    """Both tails of a log-concave density, by integrating it downhill from a point."""
    step = (-1 if slope > 0 else 1) / (abs(slope) + mp.sqrt(curvature) / 2)
    top = log_f(start)
    area = mp.fsum(weight * decay(top - log_f(start + step * node)) for node, weight in panels())
    return (from_lower if slope > 0 else from_upper)(top + mp.log(area * abs(step)))


def series(ratio):
    total = term = mpf(1)
    n = 0
    while term > mp.eps * total:
        term *= ratio(n)
        total += term
        n += 1
    return mp.log(total)


def gamma_tails(a, x):
    if x == 0:
        return NEVER, mpf(0)
    if x < 60:
        return from_lower(a * mp.log(x) - x - mp.loggamma(a + 1) + series(lambda n: x / (a + 1 + n)))
    constant = mp.loggamma(a)
    return by_quadrature(lambda t: a * t - mp.exp(t) - constant, mp.log(x), a - x, x)


def beta_tails(a, b, x, y):
    if x > y:
        return beta_tails(b, a, y, x)[::-1]
    if x == 0:
        return NEVER, mpf(0)
    constant = log_beta(a, b)
    if (a + b) * x < 60:
        front = a * mp.log(x) + b * mp.log1p(-x) - mp.log(a) - constant
        return from_lower(front + series(lambda n: (a + b + n) * x / (a + 1 + n)))

    def log_f(t):
        return a * t - (a + b) * mp.log1p(mp.exp(t)) - constant

    return by_quadrature(log_f, mp.log(x / y), a * y - b * x, (a + b) * x * y)


def symmetric(log_smaller):
    def tails(x, *args):
        z = (x - args[-2]) / args[-1]
        return (from_lower if z < 0 else from_upper)(log_smaller(abs(z), *args[:-2]))

    return tails


def normal_tail(z):
    return mp.log(mp.ncdf(-z)) if z < 1e4 else -(z**2) / 2 - mp.log(z * mp.sqrt(2 * mp.pi)) - 1 / z**2


def student_tail(z, df):
    return beta_tails(df / 2, mpf(0.5), df / (df + z**2), z**2 / (df + z**2))[0] - mp.log(2)


def normal(x, mean, sd):
    return -(((x - mean) / sd) ** 2) / 2 - mp.log(sd * mp.sqrt(2 * mp.pi))


def student(x, df, loc, scale):
    kernel = (df + 1) / 2 * mp.log1p(((x - loc) / scale) ** 2 / df)
    return -log_beta(df / 2, mpf(0.5)) - mp.log(mp.sqrt(df) * scale) - kernel


def logistic(x, loc, scale):
    z = abs(x - loc) / scale
    return -z - 2 * mp.log1p(decay(z)) - mp.log(scale)


def gamma(x, shape, rate):
    return shape * mp.log(rate) - mp.loggamma(shape) + times(shape - 1, mp.log(x)) - rate * x


def log_hazard(x, shape, scale):
    return shape * mp.log(x / scale)


def weibull(x, shape, scale):
    hazard = mp.exp(min(log_hazard(x, shape, scale), 1e4))
    return mp.log(shape / scale) + times(shape - 1, mp.log(x / scale)) - hazard


def weibull_tails(x, shape, scale):
    exponent = min(log_hazard(x, shape, scale), 1e4)
    return from_lower(exponent) if exponent < -1e4 else from_upper(-mp.exp(exponent))


def gumbel(x, loc, scale):
    minus_z = (loc - x) / scale
    return minus_z - decay(-min(minus_z, 1e4)) - mp.log(scale)


def gumbel_tails(x, loc, scale):
    exponent = min((loc - x) / scale, 1e4)
    return from_upper(exponent) if exponent < -1e4 else from_lower(-mp.exp(exponent))


def inverse_gaussian(x, mean, shape):
    return mp.log(shape / (2 * mp.pi * x**3)) / 2 - shape * (x - mean) ** 2 / (2 * mean**2 * x) if x else NEVER


def inverse_gaussian_tails(x, mean, shape):
    if not x:
        return NEVER, mpf(0)
    with mp.extradps(3 * mp.dps):
        root = mp.sqrt(shape / x)
        below, above = normal_tails(root * (x / mean - 1), 0, 1)
        mirrored = 2 * shape / mean + normal_tail(root * (x / mean + 1))
        if x < mean:
            return from_lower(below + mp.log1p(decay(below - mirrored)))
        return from_upper(above + mp.log(-mp.expm1(mirrored - above)))


def binomial(x, n, p):
    return -log_beta(x + 1, n - x + 1) - mp.log(n + 1) + times(x, mp.log(p)) + times(n - x, mp.log1p(-p))


def negative_binomial(x, mean, r):
    return -log_beta(x + 1, r) - mp.log(x + r) - r * mp.log1p(mean / r) + times(x, mp.log(mean / (mean + r)))


normal_tails = symmetric(normal_tail)

#: For each family: its log density, and its two log tails.
FORMULAS = {
    "Normal": (normal, normal_tails),
    "StudentT": (student, symmetric(student_tail)),
    "Cauchy": (lambda x, *args: student(x, mpf(1), *args), symmetric(lambda z: mp.log(mp.acot(z) / mp.pi))),
    "Laplace": (lambda x, loc, scale: -abs(x - loc) / scale - mp.log(2 * scale), symmetric(lambda z: -z - mp.log(2))),
    "Logistic": (logistic, symmetric(lambda z: -z - mp.log1p(decay(z)))),
    "LogNormal": (
        lambda x, *args: normal(mp.log(x), *args) - mp.log(x) if x else NEVER,
        lambda x, *args: normal_tails(mp.log(x), *args),
    ),
    "Exponential": (lambda x, rate: mp.log(rate) - rate * x, lambda x, rate: from_upper(-rate * x)),
    "Gamma": (gamma, lambda x, shape, rate: gamma_tails(shape, rate * x)),
    "InverseGamma": (
        lambda x, *args: gamma(1 / x, *args) - 2 * mp.log(x) if x else NEVER,
        lambda x, shape, scale: gamma_tails(shape, scale / x)[::-1] if x else (NEVER, mpf(0)),
    ),
    "Weibull": (weibull, weibull_tails),
    "Gumbel": (gumbel, gumbel_tails),
    "Pareto": (
        lambda x, minimum, shape: mp.log(shape / x) - shape * mp.log(x / minimum),
        lambda x, minimum, shape: from_upper(-shape * abs(mp.log(x / minimum))),
    ),
    "InverseGaussian": (inverse_gaussian, inverse_gaussian_tails),
    "Beta": (
        lambda x, a, b: times(a - 1, mp.log(x)) + times(b - 1, mp.log1p(-x)) - log_beta(a, b),
        lambda x, a, b: beta_tails(a, b, x, 1 - x),
    ),
    "Uniform": (
        lambda x, lo, hi: -mp.log(hi - lo),
        lambda x, lo, hi: (mp.log(abs(x - lo) / (hi - lo)), mp.log(abs(hi - x) / (hi - lo))),
    ),
    "Bernoulli": (lambda x, p: mp.log(p if x else 1 - p), lambda x, p: from_upper(NEVER if x else mp.log(p))),
    "Binomial": (
        binomial,
        lambda x, n, p: beta_tails(x + 1, n - x, p, 1 - p)[::-1] if x < n else from_upper(NEVER),
    ),
    "Poisson": (
        lambda x, rate: times(x, mp.log(rate)) - rate - mp.loggamma(x + 1),
        lambda x, rate: gamma_tails(x + 1, rate)[::-1],
    ),
    "Geometric": (lambda x, p: mp.log(p) + times(x, mp.log1p(-p)), lambda x, p: from_upper((x + 1) * mp.log1p(-p))),
    "NegativeBinomial": (negative_binomial, lambda x, mean, r: beta_tails(r, x + 1, r / (mean + r), mean / (mean + r))),
    "DiscreteUniform": (
        lambda x, lo, hi: -mp.log(hi - lo + 1),
        lambda x, lo, hi: (mp.log((x - lo + 1) / (hi - lo + 1)), mp.log((hi - x) / (hi - lo + 1))),
    ),
}


def log_sum(a, b):
    larger, smaller = max(a, b), min(a, b)
    return larger if smaller == NEVER else larger + mp.log1p(decay(larger - smaller))


def with_zeros(name, hurdle):
    density, tails = FORMULAS[name]

    def log_weight(zero, args):
        return mp.log1p(-zero) - (from_lower(density(mpf(0), *args))[1] if hurdle else 0)

    def new_density(x, zero, *args):
        counted = log_weight(zero, args) + density(x, *args)
        return counted if x else log_sum(mp.log(zero), NEVER if hurdle else counted)

    def new_tails(x, zero, *args):
        if not x and hurdle:
            return mp.log(zero), mp.log1p(-zero)
        below, above = tails(x, *args)
        if hurdle:
            below += mp.log1p(-decay(below - density(mpf(0), *args)))
        above += log_weight(zero, args)
        return from_upper(above) if above < -1 else (log_sum(mp.log(zero), log_weight(zero, args) + below), above)

    return new_density, new_tails


FORMULAS |= {f"ZeroInflated{name}": with_zeros(name, False) for name in ("Poisson", "NegativeBinomial", "Binomial")}
FORMULAS |= {f"Hurdle{name}": with_zeros(name, True) for name in ("Poisson", "NegativeBinomial")}


def evaluate(name, point):
    """The log density, and the log tails below and above, at a value and then the arguments."""
    density, tails = FORMULAS[name]
    return [density(*point), *tails(*point)]
