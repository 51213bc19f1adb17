"""What an observation's distribution becomes once its conjugate parameter is integrated out.

These arise as answers. The beta-binomial and the multivariate t are in the language too, and only those are
drawn from.

By Bayes' rule, p(x) = p(x | θ) p(θ) / p(θ | x) for any θ. The densities of counts use that at the posterior's mean,
where each of the three keeps its digits.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

import numpy as np

from ppl.distributions import draws
from ppl.distributions.combinatorics import log_choose
from ppl.distributions.constraints import COUNT, COVARIANCE, POSITIVE, POSITIVE_VECTOR, REAL_VECTOR
from ppl.distributions.continuous import STUDENT_T
from ppl.distributions.family import Family, Moments, Parameter, half_line
from ppl.distributions.formulas import log, log1p, sqrt, total
from ppl.distributions.multivariate import (
    Shape,
    indicator_covariance,
    log_dirichlet,
    log_multinomial,
    logdet,
    squared_mahalanobis,
    sum_of_others,
)
from ppl.distributions.saddle import Odds, is_large, log_beta_density, log_binomial, log_rising
from ppl.distributions.tails import Tails, hazard_tails
from ppl.errors import Unsupported
from ppl.ir import expr as ir
from ppl.ir.expr import FAULT, INF, NEVER, ZERO, Array, Expr, select

_N = Parameter("n", COUNT)
_A = Parameter("a", POSITIVE)
_B = Parameter("b", POSITIVE)


# A binomial whose p is Beta(a, b)


def _beta_binomial(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    """The log of n! / (x! (n - x)!) B(a + x, b + n - x) / B(a, b)."""
    log_beta_ratio = log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n)
    return select(is_large(n), _beta_binomial_of_many(x, n, a, b), log_choose(n, x) + log_beta_ratio)


def _beta_binomial_of_many(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    posterior_a = a + x
    posterior_b = b + (n - x)
    p = Odds.between(posterior_a, posterior_b)
    prior = log_beta_density(a, b, p)
    posterior = log_beta_density(posterior_a, posterior_b, p)
    return log_binomial(x, n - x, p) + (prior - posterior)


def _beta_binomial_moments(n: Expr, a: Expr, b: Expr) -> Moments:
    whole = a + b
    mean = n * (a / whole)
    overdispersion = (whole + n) / (whole + 1)
    return mean, mean * (b / whole) * overdispersion


#: Its tails are sums, so it has them only once something bounds `n`.
BETA_BINOMIAL = Family(
    "BetaBinomial",
    (_N, _A, _B),
    _beta_binomial,
    draw=draws.beta_binomial,
    support=lambda n, a, b: (ZERO, n),
    discrete=True,
    moments=_beta_binomial_moments,
)


@cache
def beta_binomial(most: int) -> Family:
    """The family with its tails, for an `n` of at most `most`."""

    def too_many(n: float) -> Unsupported:
        return Unsupported(f"BetaBinomial's `n` is {n:g}, but its tails were written for at most {most}")

    def tails(x: Expr, n: Expr, a: Expr, b: Expr) -> Tails:
        k = ir.counter(most + 1)
        term = _beta_binomial(k, ir.check(n, n <= most, too_many, n), a, b)
        below = ir.Reduce("logaddexp", k, k <= x, term)
        above = ir.Reduce("logaddexp", k, (k > x) & (k <= n), term)
        return Tails(below, above)

    return replace(BETA_BINOMIAL, log_tails=tails)


# A geometric whose p is Beta(a, b)


def _log_all_fail(trials: Expr, a: Expr, b: Expr) -> Expr:
    """log(B(a, b + trials) / B(a, b)), which is symmetric in `a` and `trials`. The smaller makes fewer steps."""
    few = ir.apply("min", a, trials)
    many = ir.apply("max", a, trials)
    return log_rising(b, few) - log_rising(b + many, few)


def _beta_geometric(x: Expr, a: Expr, b: Expr) -> Expr:
    """After x failures, a success has the probability a / (a + b + x)."""
    return _log_all_fail(x, a, b) + log(a) - log(a + b + x)


def _beta_geometric_tails(x: Expr, a: Expr, b: Expr) -> Tails:
    """A hazard that is too small for `_log_all_fail` to show is about a (digamma(b + x + 1) - digamma(b))."""
    slight = a * (1 / b + log1p(x / (b + 0.5)))
    hazard = select(slight < 1e-9, slight, -_log_all_fail(x + 1, a, b))
    return hazard_tails(hazard, log(hazard))


def _beta_geometric_moments(a: Expr, b: Expr) -> Moments:
    mean = b / (a - 1)
    variance = a * b * (a + b - 1) / ((a - 2) * (a - 1) ** 2)
    return select(a > 1, mean, INF), select(a > 2, variance, INF)


BETA_GEOMETRIC = Family(
    "BetaGeometric",
    (_A, _B),
    _beta_geometric,
    draw=None,
    support=half_line,
    discrete=True,
    log_tails=_beta_geometric_tails,
    moments=_beta_geometric_moments,
)


# An exponential whose rate is Gamma(shape, scale)


def _lomax(x: Expr, shape: Expr, scale: Expr) -> Expr:
    """The log of (shape / scale) (1 + x / scale)^(-shape - 1)."""
    return log(shape) - log(scale) - (shape + 1) * log1p(x / scale)


def _lomax_tails(x: Expr, shape: Expr, scale: Expr) -> Tails:
    hazard = shape * log1p(x / scale)
    log_hazard = log(shape) + log(log1p(x / scale))
    return hazard_tails(hazard, log_hazard)


def _lomax_moments(shape: Expr, scale: Expr) -> Moments:
    mean = scale / (shape - 1)
    variance = scale**2 * shape / ((shape - 1) ** 2 * (shape - 2))
    return select(shape > 1, mean, INF), select(shape > 2, variance, INF)


LOMAX = Family(
    "Lomax",
    (Parameter("shape", POSITIVE), Parameter("scale", POSITIVE)),
    _lomax,
    draw=None,
    support=half_line,
    log_tails=_lomax_tails,
    moments=_lomax_moments,
)


# A multinomial whose p is Dirichlet(alpha)


def _dirichlet_multinomial(x: Array, n: Expr, alpha: Array) -> Expr:
    """The posterior's `alpha` also serves as its mean, since these densities scale their probabilities to sum to 1."""
    updated = ir.array([x.domain], lambda k: alpha[k] + x[k])
    likelihood = log_multinomial(x, n, updated)
    prior = log_dirichlet(updated, alpha)
    posterior = log_dirichlet(updated, updated)
    return select(likelihood > NEVER, likelihood + prior - posterior, NEVER)


def _dirichlet_multinomial_covariance(i: Expr, j: Expr, n: Expr, alpha: Array) -> Expr:
    whole = total(alpha)
    return n * (n + whole) / (1 + whole) * indicator_covariance(i, j, alpha)


@cache
def dirichlet_multinomial(most: int) -> Family:
    """`most` bounds `n`."""
    return Family(
        "DirichletMultinomial",
        (_N, Parameter("alpha", POSITIVE_VECTOR)),
        _dirichlet_multinomial,
        draw=None,
        discrete=True,
        event_rank=1,
        event_type="vector",
        element=lambda k, n, alpha: (beta_binomial(most), (n, alpha[k], sum_of_others(alpha, k))),
        covariance=_dirichlet_multinomial_covariance,
    )


# A multivariate normal whose covariance is inverse Wishart


def student_at_distance(squared_distance: Expr, d: Expr, df: Expr, scale: Array) -> Expr:
    """The log of a constant times (1 + (x - loc)ᵀ scale⁻¹ (x - loc) / df)^(-(df + d) / 2), in d dimensions."""
    log_normaliser = d / 2 * log(df * math.pi) + logdet(scale) / 2 - log_rising(df / 2, d / 2)
    return -(df + d) / 2 * log1p(squared_distance / df) - log_normaliser


def _mv_student(x: Array, df: Expr, loc: Array, scale: Array) -> Expr:
    return student_at_distance(squared_mahalanobis(x, loc, scale), ir.Const(x.domain.size), df, scale)


def _mv_student_covariance(i: Expr, j: Expr, df: Expr, loc: Array, scale: Array) -> Expr:
    return select(df > 2, scale[i, j] * df / (df - 2), FAULT)


def _draw_mv_student(
    rng: np.random.Generator, shape: Shape, df: np.ndarray, loc: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """It is a normal vector, all of whose elements are divided by the root of one Gamma(df / 2, df / 2)."""
    normals = np.einsum("...ij,...j->...i", np.linalg.cholesky(scale), rng.standard_normal(shape))
    precisions = np.maximum(rng.gamma(df / 2, 2 / df, shape[:-1]), draws.TINY)
    return loc + normals / np.sqrt(precisions)[..., None]


MV_STUDENT_T = Family(
    "MvStudentT",
    (Parameter("df", POSITIVE), Parameter("loc", REAL_VECTOR), Parameter("scale", COVARIANCE)),
    _mv_student,
    draw=_draw_mv_student,
    event_rank=1,
    event_type="vector",
    element=lambda k, df, loc, scale: (STUDENT_T, (df, loc[k], sqrt(scale[k, k]))),
    covariance=_mv_student_covariance,
)

FAMILIES = (BETA_BINOMIAL, MV_STUDENT_T)
