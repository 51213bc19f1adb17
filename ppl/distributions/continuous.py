"""Distributions over one real number."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ppl.distributions.family import (
    POSITIVE,
    REAL,
    Family,
    Parameter,
    Spelling,
    absolute,
    exp,
    expm1,
    lgamma,
    log,
    log1p,
    log_complement_exp,
    softplus,
    sqrt,
    times,
)
from ppl.ir import expr as ir
from ppl.ir.expr import FAULT, INF, ONE, ZERO, Expr, Noise, apply, select

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_LOC, _SCALE, _SHAPE = Parameter("loc", REAL), Parameter("scale", POSITIVE), Parameter("shape", POSITIVE)


def _half_line(*args: Expr) -> tuple[Expr, Expr]:
    return ZERO, INF


def _symmetric(log_cdf: Callable[..., Expr]) -> Callable[..., tuple[Expr, Expr]]:
    """The tails of a symmetric family whose last two arguments are a location and a scale."""

    def tails(x: Expr, *args: Expr) -> tuple[Expr, Expr]:
        z = (x - args[-2]) / args[-1]
        return log_cdf(z, *args[:-2]), log_cdf(-z, *args[:-2])

    return tails


def gamma_tails(shape: Expr, x: Expr) -> tuple[Expr, Expr]:
    return log(apply("gamma_cdf", shape, x)), log(apply("gamma_ccdf", shape, x))


def beta_tails(x: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    return log(apply("beta_cdf", a, b, x)), log(apply("beta_cdf", b, a, 1 - x))


def hazard_tails(cumulative_hazard: Expr) -> tuple[Expr, Expr]:
    return log_complement_exp(-cumulative_hazard), -cumulative_hazard


def _normal(x: Expr, mean: Expr, sd: Expr) -> Expr:
    return ir.Apply("sub", [-log(sd) - LOG_ROOT_2PI, ((x - mean) * (math.sqrt(0.5) / sd)) ** 2])


_normal_tails = _symmetric(partial(apply, "log_normal_cdf"))

NORMAL = Family(
    "Normal",
    (
        Parameter("mean", REAL),
        Parameter(
            "sd",
            POSITIVE,
            (Spelling("variance", POSITIVE, sqrt), Spelling("precision", POSITIVE, lambda x: 1 / sqrt(x))),
        ),
    ),
    _normal,
    draw=lambda mean, sd: mean + sd * Noise("standard_normal"),
    log_tails=_normal_tails,
    moments=lambda mean, sd: (mean, sd**2),
)

STUDENT_T = Family(
    "StudentT",
    (Parameter("df", POSITIVE), _LOC, _SCALE),
    lambda x, df, loc, scale: (
        lgamma((df + 1) / 2)
        - lgamma(df / 2)
        - log(sqrt(df * math.pi) * scale)
        - (df + 1) / 2 * log1p(((x - loc) / scale) ** 2 / df)
    ),
    draw=lambda df, loc, scale: loc + scale * Noise("standard_t", df),
    log_tails=_symmetric(lambda z, df: log(apply("student_cdf", df, z))),
    moments=lambda df, loc, scale: (
        select(df > 1, loc, FAULT),
        select(df > 2, scale**2 * df / (df - 2), df > 1, INF, FAULT),
    ),
)

CAUCHY = Family(
    "Cauchy",
    (_LOC, _SCALE),
    lambda x, loc, scale: -log(math.pi * scale) - log1p(((x - loc) / scale) ** 2),
    draw=lambda loc, scale: loc + scale * Noise("standard_cauchy"),
    log_tails=_symmetric(lambda z: log(apply("atan2", 1, -z) / math.pi)),
    moments=lambda loc, scale: (FAULT, FAULT),
)

LAPLACE = Family(
    "Laplace",
    (_LOC, _SCALE),
    lambda x, loc, scale: -log(2 * scale) - absolute(x - loc) / scale,
    draw=lambda loc, scale: loc + scale * (Noise("standard_exponential") - Noise("standard_exponential")),
    log_tails=_symmetric(lambda z: select(z < 0, z - math.log(2), log1p(-exp(-z) / 2))),
    moments=lambda loc, scale: (loc, 2 * scale**2),
)

LOGISTIC = Family(
    "Logistic",
    (_LOC, _SCALE),
    lambda x, loc, scale: -softplus((x - loc) / scale) - softplus((loc - x) / scale) - log(scale),
    draw=lambda loc, scale: loc + scale * log(Noise("standard_exponential") / Noise("standard_exponential")),
    log_tails=_symmetric(lambda z: -softplus(-z)),
    moments=lambda loc, scale: (loc, (math.pi * scale) ** 2 / 3),
)

LOG_NORMAL = Family(
    "LogNormal",
    (Parameter("mu", REAL), Parameter("sigma", POSITIVE)),
    lambda x, mu, sigma: select(x > 0, _normal(log(x), mu, sigma) - log(x), ir.NEVER),
    draw=lambda mu, sigma: exp(mu + sigma * Noise("standard_normal")),
    support=_half_line,
    log_tails=lambda x, mu, sigma: _normal_tails(log(x), mu, sigma),
    moments=lambda mu, sigma: (exp(mu + sigma**2 / 2), expm1(sigma**2) * exp(2 * mu + sigma**2)),
)

EXPONENTIAL = Family(
    "Exponential",
    (Parameter("rate", POSITIVE),),
    lambda x, rate: log(rate) - rate * x,
    draw=lambda rate: Noise("standard_exponential") / rate,
    support=_half_line,
    log_tails=lambda x, rate: hazard_tails(rate * x),
    moments=lambda rate: (1 / rate, 1 / rate**2),
)

GAMMA = Family(
    "Gamma",
    (_SHAPE, Parameter("rate", POSITIVE, (Spelling("scale", POSITIVE, lambda scale: 1 / scale),))),
    lambda x, shape, rate: shape * log(rate) - lgamma(shape) + times(shape - 1, log(x)) - rate * x,
    draw=lambda shape, rate: Noise("standard_gamma", shape) / rate,
    support=_half_line,
    log_tails=lambda x, shape, rate: gamma_tails(shape, rate * x),
    moments=lambda shape, rate: (shape / rate, shape / rate**2),
)

INVERSE_GAMMA = Family(
    "InverseGamma",
    (_SHAPE, _SCALE),
    lambda x, shape, scale: select(
        x > 0, shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x, ir.NEVER
    ),
    draw=lambda shape, scale: scale / Noise("standard_gamma", shape),
    support=_half_line,
    log_tails=lambda x, shape, scale: gamma_tails(shape, scale / x)[::-1],
    moments=lambda shape, scale: (
        select(shape > 1, scale / (shape - 1), INF),
        select(shape > 2, scale**2 / ((shape - 1) ** 2 * (shape - 2)), INF),
    ),
)

WEIBULL = Family(
    "Weibull",
    (_SHAPE, _SCALE),
    lambda x, shape, scale: log(shape / scale) + times(shape - 1, log(x / scale)) - (x / scale) ** shape,
    draw=lambda shape, scale: scale * Noise("standard_exponential") ** (1 / shape),
    support=_half_line,
    log_tails=lambda x, shape, scale: hazard_tails((x / scale) ** shape),
    moments=lambda shape, scale: (
        scale * exp(lgamma(1 + 1 / shape)),
        scale**2 * (exp(lgamma(1 + 2 / shape)) - exp(2 * lgamma(1 + 1 / shape))),
    ),
)

BETA = Family(
    "Beta",
    (Parameter("a", POSITIVE), Parameter("b", POSITIVE)),
    lambda x, a, b: lgamma(a + b) - lgamma(a) - lgamma(b) + times(a - 1, log(x)) + times(b - 1, log1p(-x)),
    draw=lambda a, b: Noise("beta", a, b),
    support=lambda a, b: (ZERO, ONE),
    log_tails=beta_tails,
    moments=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
)

UNIFORM = Family(
    "Uniform",
    (Parameter("lo", REAL), Parameter("hi", REAL)),
    lambda x, lo, hi: -log(hi - lo),
    draw=lambda lo, hi: lo + (hi - lo) * Noise("random"),
    support=lambda lo, hi: (lo, hi),
    log_tails=lambda x, lo, hi: (log((x - lo) / (hi - lo)), log((hi - x) / (hi - lo))),
    moments=lambda lo, hi: ((lo + hi) / 2, (hi - lo) ** 2 / 12),
    requires=("`lo` below `hi`", lambda lo, hi: lo < hi),
)

FLAT = Family("Flat", (), lambda x: ZERO, draw=None)

FAMILIES = (
    NORMAL, STUDENT_T, CAUCHY, LAPLACE, LOGISTIC, LOG_NORMAL, EXPONENTIAL, GAMMA, INVERSE_GAMMA, WEIBULL,
    BETA, UNIFORM, FLAT,
)  # fmt: skip
