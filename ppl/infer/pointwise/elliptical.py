"""The likelihood of part of a multivariate normal or Student's t vector.

Both densities depend on the vector only through its squared Mahalanobis distance. A missing entry is taken out by
giving it the residual 0, and a row and a column of the identity in the scale matrix. That changes neither the distance
nor the determinant, so every row keeps one shape.
"""

from __future__ import annotations

from typing import NamedTuple

from ppl.distributions.continuous import NORMAL, STUDENT_T
from ppl.distributions.formulas import sqrt, total
from ppl.distributions.multivariate import MV_NORMAL, inverse, logdet, squared_mahalanobis
from ppl.distributions.predictive import MV_STUDENT_T, student_at_distance
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.expr import Array, Expr, Index, select
from ppl.ir.graph import Node


class _Seen(NamedTuple):
    """The entries of a vector that are not missing."""

    residual: Array
    scale: Array
    size: Expr
    #: The degrees of freedom, or None for a normal vector.
    df: Expr | None

    @property
    def squared_distance(self) -> Expr:
        zeros = ir.array([self.residual.domain], lambda _: ir.ZERO)
        return squared_mahalanobis(self.residual, zeros, self.scale)


def is_elliptical(node: Node) -> bool:
    leaves = branches(node.body or ir.FAULT)
    return all(isinstance(leaf, ir.Dist) and leaf.family in (MV_NORMAL, MV_STUDENT_T) for leaf in leaves)


def log_marginal(dist: Expr, x: Array) -> Expr:
    """The log density of the entries of `x` that are not missing."""
    seen = _without_missing(dist, x)
    if seen.df is None:
        return -(seen.squared_distance + logdet(seen.scale)) / 2 - seen.size * LOG_ROOT_2PI
    return student_at_distance(seen.squared_distance, seen.size, seen.df, seen.scale)


def log_conditional(dist: Expr, x: Array, k: Index) -> Expr:
    """log p(x[k] | the other entries that are not missing).

    With the precision Q and g = Q (x - mean), a normal's has the mean x[k] - g[k] / Q[k, k] and the variance
    1 / Q[k, k] (Sundararajan and Keerthi, 2001). A t has the same centre. It gains a degree of freedom for each other
    entry, and is the wider the farther out those lie.
    """
    seen = _without_missing(dist, x)
    precision = inverse(seen.scale)
    g = total(x, lambda j: precision[k, j] * seen.residual[j])
    variance = 1 / precision[k, k]
    error = g * variance
    if seen.df is None:
        return NORMAL.log_density(error, ir.ZERO, sqrt(variance))
    df = seen.df + seen.size - 1
    distance_of_others = seen.squared_distance - g * error
    return STUDENT_T.log_density(error, df, ir.ZERO, sqrt(variance * (seen.df + distance_of_others) / df))


def _without_missing(dist: Expr, x: Array) -> _Seen:
    assert isinstance(dist, ir.Dist)
    *_, centre, scale, _, _ = dist.args
    assert isinstance(centre, Array) and isinstance(scale, Array)

    def residual(k: Expr) -> Expr:
        return select(_is_seen(x, k), x[k] - centre[k], 0.0)

    def scale_entry(i: Expr, j: Expr) -> Expr:
        return select(_is_seen(x, i) & _is_seen(x, j), scale[i, j], ir.equal(i, j), 1.0, 0.0)

    return _Seen(
        residual=ir.array([x.domain], residual),
        scale=ir.array([x.domain] * 2, scale_entry),
        size=total(x, lambda k: select(_is_seen(x, k), 1, 0)),
        df=dist.args[0] if dist.family is MV_STUDENT_T else None,
    )


def _is_seen(x: Array, k: Expr) -> Expr:
    return ~ir.apply("missing", x[k])
