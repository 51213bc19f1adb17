"""The likelihood of part of a multivariate normal vector.

A missing entry is taken out by giving it the value 0, the mean 0, and a row and a column of the identity for its
covariances. It is then a standard normal that is independent of the rest, so every row keeps one shape.
"""

from __future__ import annotations

from ppl.distributions.formulas import log, total
from ppl.distributions.multivariate import MV_NORMAL, inverse
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.expr import Array, Expr, Index, select
from ppl.ir.graph import Node


def is_normal_vector(node: Node) -> bool:
    return all(isinstance(leaf, ir.Dist) and leaf.family is MV_NORMAL for leaf in branches(node.body or ir.FAULT))


def log_marginal(normal: Expr, x: Array) -> Expr:
    """The log density of the entries of `x` that are not missing."""
    residual, cov = _without_missing(normal, x)
    zeros = ir.array([x.domain], lambda _: ir.ZERO)
    missing_count = total(x, lambda k: select(_is_seen(x, k), 0, 1))
    return MV_NORMAL.log_density(residual, zeros, cov) + missing_count * LOG_ROOT_2PI


def log_conditional(normal: Expr, x: Array, k: Index) -> Expr:
    """log p(x[k] | the other entries that are not missing).

    With the precision Q and g = Q (x - mean), that is a normal with the mean x[k] - g[k] / Q[k, k] and the variance
    1 / Q[k, k] (Sundararajan and Keerthi, 2001).
    """
    residual, cov = _without_missing(normal, x)
    precision = inverse(cov)
    g = total(x, lambda j: precision[k, j] * residual[j])
    diagonal = precision[k, k]
    return (log(diagonal) - g**2 / diagonal) / 2 - LOG_ROOT_2PI


def _without_missing(normal: Expr, x: Array) -> tuple[Array, Array]:
    """The vector less its mean, and the covariance."""
    mean, cov, *_ = normal.args
    assert isinstance(mean, Array) and isinstance(cov, Array)

    def residual(k: Expr) -> Expr:
        return select(_is_seen(x, k), x[k] - mean[k], 0.0)

    def covariance(i: Expr, j: Expr) -> Expr:
        return select(_is_seen(x, i) & _is_seen(x, j), cov[i, j], ir.equal(i, j), 1.0, 0.0)

    return ir.array([x.domain], residual), ir.array([x.domain] * 2, covariance)


def _is_seen(x: Array, k: Expr) -> Expr:
    return ~ir.apply("missing", x[k])
