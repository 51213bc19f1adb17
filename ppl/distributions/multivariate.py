"""Distributions over vectors and matrices. Every axis of the value and the arguments has one domain, of size d.

Each density's docstring gives the textbook's formula, and the function gives its logarithm. Draws are made by NumPy,
for an array of a given `shape` whose last axes are the vector's or the matrix's.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.distributions.constraints import (
    ANY,
    COUNT,
    COVARIANCE,
    POSITIVE,
    POSITIVE_VECTOR,
    REAL_VECTOR,
    SIMPLEX,
    Constraint,
    is_covariance,
)
from ppl.distributions.continuous import BETA, NORMAL, gamma_point
from ppl.distributions.discrete import BINOMIAL
from ppl.distributions.draws import BELOW_ONE, TINY
from ppl.distributions.family import Family, Moments, Parameter, Requirement, Spelling
from ppl.distributions.formulas import absolute, cholesky, every, lgamma, log, log1p, sqrt, total
from ppl.distributions.saddle import (
    LOG_ROOT_2PI,
    Point,
    is_large,
    log_poisson,
    log_rising,
    log_standard_gamma,
    stirling_remainder,
)
from ppl.errors import TooLarge
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.expr import FAULT, INF, NEVER, Array, Expr, select

Shape = tuple[int, ...]


def inverse(matrix: Array) -> Array:
    return ir.array([matrix.domain] * 2, lambda i, j: ir.Call("inverse", [matrix, i, j]))


def logdet(matrix: Array) -> Expr:
    return ir.Call("logdet", [matrix])


# The multivariate normal


def squared_mahalanobis(x: Array, mean: Array, cov: Array) -> Expr:
    """(x - mean)ᵀ cov⁻¹ (x - mean)"""
    precision = inverse(cov)

    def term(i: Expr) -> Expr:
        weighted = total(x, lambda j: precision[i, j] * (x[j] - mean[j]))
        return (x[i] - mean[i]) * weighted

    return total(x, term)


def _mv_normal(x: Array, mean: Array, cov: Array) -> Expr:
    """exp(-(x - mean)ᵀ cov⁻¹ (x - mean) / 2) / √((2π)^d |cov|)"""
    d = x.domain.size
    return -(squared_mahalanobis(x, mean, cov) + logdet(cov)) / 2 - d * LOG_ROOT_2PI


def _draw_mv_normal(rng: np.random.Generator, shape: Shape, mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """If L Lᵀ = cov and z is a vector of standard normals, then L z has that covariance."""
    factor = np.linalg.cholesky(cov)
    return mean + np.einsum("...ij,...j->...i", factor, rng.standard_normal(shape))


def _mv_normal_from_normals(k: Expr, normals: Array, mean: Array, cov: Array) -> Expr:
    factor = cholesky(cov)
    return mean[k] + total(normals, lambda j: factor[k, j] * normals[j])


def _is_cholesky_factor(factor: Array) -> Expr:
    def is_valid(i: Expr, j: Expr) -> Expr:
        is_zero = ir.equal(factor[i, j], 0)
        return select(i < j, is_zero, i > j, True, factor[i, j] > 0)

    return every(factor, is_valid)


def _times_own_transpose(factor: Array) -> Array:
    def entry(i: Expr, j: Expr) -> Expr:
        return total(factor, lambda k: factor[i, k] * factor[j, k])

    return ir.array([factor.domain] * 2, entry)


_CHOLESKY_FACTOR = Constraint("lower triangular with a positive diagonal", _is_cholesky_factor, rank=2)
_COV_SPELLINGS = (
    Spelling("precision", COVARIANCE, inverse),
    Spelling("cholesky", _CHOLESKY_FACTOR, _times_own_transpose),
)

MV_NORMAL = Family(
    "MvNormal",
    (Parameter("mean", REAL_VECTOR), Parameter("cov", COVARIANCE, _COV_SPELLINGS)),
    _mv_normal,
    draw=_draw_mv_normal,
    event_rank=1,
    event_type="vector",
    element=lambda k, mean, cov: (NORMAL, (mean[k], sqrt(cov[k, k]))),
    covariance=lambda i, j, mean, cov: cov[i, j],
    from_normals=_mv_normal_from_normals,
)


# The Dirichlet and the multinomial


def indicator_covariance(i: Expr, j: Expr, weights: Array) -> Expr:
    """The covariance of the indicators of outcomes i and j of one categorical draw."""
    p_i = weights[i] / total(weights)
    p_j = weights[j] / total(weights)
    return p_i * (ir.equal(i, j) - p_j)


def sum_of_others(weights: Array, k: Expr) -> Expr:
    """The sum of all weights but one. One that dwarfs the rest would take their digits if it were subtracted."""
    whole = total(weights)

    def is_dominant(j: Expr) -> Expr:
        return weights[j] > 0.75 * whole

    without_dominant = total(weights, lambda j: select(is_dominant(j), 0.0, weights[j]))
    return select(is_dominant(k), without_dominant, whole - weights[k])


def _share(whole: Expr, weights: Array, k: Expr, count: Expr) -> Point:
    """The share of a whole that falls to one of some weights, measured from a count."""
    value = whole * (weights[k] / total(weights))
    log_value = log(whole) - log(total(weights)) + log(weights[k])
    return Point(value, log_value, value - count)


def log_dirichlet(x: Array, alpha: Array) -> Expr:
    """Γ(Σ alpha) Π x[k]^(alpha[k] - 1) / Γ(alpha[k]), where `x` is first scaled to a sum of 1.

    Gamma variables are Dirichlet, given their sum, and that form keeps its digits at a large `alpha`.
    """
    whole = total(alpha)

    def gamma_term(k: Expr) -> Expr:
        return log_standard_gamma(alpha[k], _share(whole, x, k, alpha[k]))

    return total(x, gamma_term) + stirling_remainder(whole) + (x.domain.size - 1) * log(whole)


def _draw_dirichlet(rng: np.random.Generator, shape: Shape, alpha: np.ndarray) -> np.ndarray:
    """A Gamma(a) is a Gamma(a + 1) times U^(1 / a), whose logarithm is finite even where it would round to 0."""
    log_gammas = np.log(rng.standard_gamma(alpha + 1, shape))
    log_gammas = log_gammas - rng.standard_exponential(shape) / np.maximum(alpha, 1e-305)
    weights = np.exp(log_gammas - log_gammas.max(axis=-1, keepdims=True))
    shares = weights / weights.sum(axis=-1, keepdims=True)
    greatest = BELOW_ONE if shape[-1] > 1 else 1.0
    return np.clip(shares, TINY, greatest)


DIRICHLET = Family(
    "Dirichlet",
    (Parameter("alpha", POSITIVE_VECTOR),),
    lambda x, alpha: select(SIMPLEX.holds(x), log_dirichlet(x, alpha), NEVER),
    draw=_draw_dirichlet,
    event_rank=1,
    event_type="simplex",
    element=lambda k, alpha: (BETA, (alpha[k], sum_of_others(alpha, k))),
    covariance=lambda i, j, alpha: indicator_covariance(i, j, alpha) / (total(alpha) + 1),
)


def log_multinomial(x: Array, n: Expr, p: Array) -> Expr:
    """n! Π p[k]^x[k] / x[k]!, where `p` is first scaled to a sum of 1.

    Poisson counts are multinomial, given their sum, and that form keeps its digits at a large `n`.
    """

    def poisson_term(k: Expr) -> Expr:
        return log_poisson(x[k], _share(n, p, k, x[k]))

    are_counts = every(x, lambda k: COUNT.holds(x[k]))
    is_possible = are_counts & ir.equal(total(x), n)
    return select(is_possible, total(x, poisson_term) + stirling_remainder(n), NEVER)


def _draw_multinomial(rng: np.random.Generator, shape: Shape, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    if np.max(n, initial=0) >= 2.0**63:
        raise TooLarge("a draw of Multinomial has more trials than the limit of 2^63")
    normalised = p / p.sum(axis=-1, keepdims=True)
    return rng.multinomial(n.astype(int), normalised, shape[:-1])


MULTINOMIAL = Family(
    "Multinomial",
    (Parameter("n", COUNT), Parameter("p", SIMPLEX)),
    log_multinomial,
    draw=_draw_multinomial,
    discrete=True,
    event_rank=1,
    event_type="vector",
    element=lambda k, n, p: (BINOMIAL, (n, p[k] / total(p))),
    covariance=lambda i, j, n, p: n * indicator_covariance(i, j, p),
)


# The Wishart and its inverse


def _log_multigamma(a: Expr, domain: Domain) -> Expr:
    """Γ_d(a) = π^(d (d - 1) / 4) Π Γ(a - j / 2), for j from 0 to d - 1."""
    d = domain.size
    log_gammas = ir.reduce("add", domain, lambda j: lgamma(a - j / 2))
    return log_gammas + d * (d - 1) / 4 * math.log(math.pi)


def _wishart_terms(df: Expr, over: Array, under: Array) -> Expr:
    """(|over| / |under|)^(df / 2) exp(-tr(under⁻¹ over) / 2) / (2^(df d / 2) Γ_d(df / 2))

    Both Wishart densities are this times |x|^(-(d + 1) / 2), with the value and the scale in opposite places.
    """
    precision = inverse(under)

    def diagonal_entry(i: Expr) -> Expr:
        return total(over, lambda j: precision[i, j] * over[j, i])

    trace = total(over, diagonal_entry)
    log_normaliser = df * over.domain.size / 2 * math.log(2) + _log_multigamma(df / 2, over.domain)
    textbook = df / 2 * (logdet(over) - logdet(under)) - trace / 2 - log_normaliser
    return select(is_large(df), _bartlett_terms(df, over, under), textbook)


def _bartlett_terms(df: Expr, over: Array, under: Array) -> Expr:
    """The same from Bartlett's triangle, which has normals below its diagonal and the roots of chi-squares on it.

    That triangle is the Cholesky factor of `over`, divided by that of `under`.
    """
    over_factor = cholesky(over)
    under_factor = cholesky(under)
    under_inverse = inverse(under_factor)

    def normal_term(i: Expr, j: Expr) -> Expr:
        entry = total(over, lambda k: under_inverse[i, k] * over_factor[k, j])
        return select(i > j, -(entry**2) / 2 - math.log(math.pi) / 2, 0.0)

    def row_terms(i: Expr) -> Expr:
        shape = (df - i) / 2
        chi_square = (over_factor[i, i] / under_factor[i, i]) ** 2
        point = gamma_point(chi_square, shape, ir.Const(0.5))
        diagonal_term = log_standard_gamma(shape, point) + (1 + i / 2) * point.log
        return diagonal_term + total(over, lambda j: normal_term(i, j))

    return total(over, row_terms)


def _over_covariances(x: Array, terms: Expr) -> Expr:
    inside = terms - (x.domain.size + 1) / 2 * logdet(x)
    return select(is_covariance(x), inside, NEVER)


def _draw_wishart_factor(rng: np.random.Generator, shape: Shape, df: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Bartlett's decomposition. The last chi-square may have so few degrees of freedom that it would round to 0."""
    diagonal = np.arange(shape[-1])
    triangle = np.tril(rng.standard_normal(shape), -1)
    chi_squares = rng.chisquare(df[..., None] - diagonal, shape[:-1])
    triangle[..., diagonal, diagonal] = np.sqrt(np.maximum(chi_squares, 1e-200))
    return np.linalg.cholesky(scale) @ triangle


def _definite_square(factor: np.ndarray) -> np.ndarray:
    """F Fᵀ, with its diagonal raised by as much as rounding can take from the least eigenvalue."""
    d = factor.shape[-1]
    margin = 4 * d * np.finfo(float).eps
    square = factor @ factor.swapaxes(-1, -2)
    return square * (1 + margin * np.eye(d))


def _draw_wishart(rng: np.random.Generator, shape: Shape, df: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return _definite_square(_draw_wishart_factor(rng, shape, df, scale))


def _draw_inverse_wishart(rng: np.random.Generator, shape: Shape, df: np.ndarray, scale: np.ndarray) -> np.ndarray:
    factor = _draw_wishart_factor(rng, shape, df, np.linalg.inv(scale))
    return _definite_square(np.linalg.inv(factor.swapaxes(-1, -2)))


def _wishart_moments(i: Expr, j: Expr, df: Expr, scale: Array) -> Moments:
    mean = df * scale[i, j]
    variance = df * (scale[i, j] ** 2 + scale[i, i] * scale[j, j])
    return mean, variance


def _inverse_wishart_moments(i: Expr, j: Expr, df: Expr, scale: Array) -> Moments:
    spare = df - scale.domain.size
    mean = scale[i, j] / (spare - 1)
    numerator = (spare + 1) * scale[i, j] ** 2 + (spare - 1) * scale[i, i] * scale[j, j]
    variance = numerator / (spare * (spare - 1) ** 2 * (spare - 3))
    return select(spare > 1, mean, FAULT), select(spare > 3, variance, INF)


_WISHART_PARAMETERS = (Parameter("df", POSITIVE), Parameter("scale", COVARIANCE))
_ENOUGH_DF = Requirement("`df` above the matrix's size minus 1", lambda df, scale: df > scale.domain.size - 1)

WISHART = Family(
    "Wishart",
    _WISHART_PARAMETERS,
    lambda x, df, scale: _over_covariances(x, _wishart_terms(df, over=x, under=scale)),
    draw=_draw_wishart,
    requires=_ENOUGH_DF,
    event_rank=2,
    event_type="covariance",
    entry_moments=_wishart_moments,
)

INVERSE_WISHART = Family(
    "InverseWishart",
    _WISHART_PARAMETERS,
    lambda x, df, scale: _over_covariances(x, _wishart_terms(df, over=scale, under=x)),
    draw=_draw_inverse_wishart,
    requires=_ENOUGH_DF,
    event_rank=2,
    event_type="covariance",
    entry_moments=_inverse_wishart_moments,
)

#: One entry of a random matrix, of which only the mean and the variance are known.
ENTRY = Family(
    "An entry of a random matrix",
    (Parameter("mean", ANY), Parameter("variance", ANY)),
    lambda x, mean, variance: FAULT,
    draw=None,
    moments=lambda mean, variance: (mean, variance),
)


# Correlation matrices, after Lewandowski, Kurowicka and Joe (2009)


def is_correlation(x: Array) -> Expr:
    has_unit_diagonal = ir.reduce("and", x.domain, lambda k: absolute(x[k, k] - 1) <= 1e-8)
    return is_covariance(x) & has_unit_diagonal


def _lkj(x: Array, eta: Expr) -> Expr:
    """|x|^(eta - 1), over a normaliser to which row m + 1 adds the volume of a weighted m-dimensional ball."""
    d = x.domain.size
    factor = cholesky(x)

    def log_volume(m: Expr) -> Expr:
        return m / 2 * math.log(math.pi) - log_rising(eta + (d - 1 - m) / 2, m / 2)

    def log_squared_diagonal(i: Expr) -> Expr:
        """Each row of the factor has length 1."""
        rest_of_row = total(x, lambda j: select(j < i, factor[i, j] ** 2, 0.0))
        return log1p(-rest_of_row)

    # A large eta leaves correlations whose squares would vanish beside the diagonal's ones.
    log_determinant = select(is_large(eta), total(x, log_squared_diagonal), logdet(x))
    inside = (eta - 1) * log_determinant - total(x, log_volume)
    return select(is_correlation(x), inside, NEVER)


def _draw_lkj(rng: np.random.Generator, shape: Shape, eta: np.ndarray) -> np.ndarray:
    """These are the correlations of a Wishart draw with an identity scale and 2 eta + d - 1 degrees of freedom."""
    d = shape[-1]
    df = np.maximum(2 * eta + d - 1, np.nextafter(d - 1, d))
    covariances = _draw_wishart(rng, shape, df, np.eye(d))
    sds = np.sqrt(np.einsum("...ii->...i", covariances))
    correlations = covariances / (sds[..., None] * sds[..., None, :])
    return np.where(np.eye(d, dtype=bool), 1.0, correlations)


LKJ = Family(
    "LKJ",
    (Parameter("eta", POSITIVE),),
    _lkj,
    draw=_draw_lkj,
    event_rank=2,
    event_type="correlation",
)

FAMILIES = (MV_NORMAL, DIRICHLET, MULTINOMIAL, WISHART, INVERSE_WISHART, LKJ)
