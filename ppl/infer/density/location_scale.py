"""Write a cell's prior as x = location + scale * r, where the distribution of the residual r reads neither.

Normal, StudentT and their kin      as they are written
LogNormal                           log x is normal
a half-normal or a half-Cauchy      log x has the log of the scale as its location
MvNormal                            each element is normal, given those before it
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ppl.distributions.constraints import COVARIANCE
from ppl.distributions.continuous import LOG_NORMAL, NORMAL
from ppl.distributions.densities import arguments, constrained, dist, log_density
from ppl.distributions.family import real_line
from ppl.distributions.formulas import cholesky, exp, log
from ppl.distributions.multivariate import MV_NORMAL
from ppl.infer.density.factors import inverted
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node

#: For each family that has a location and then a scale, the place of the location among its arguments.
_LOCATION = {"Normal": 0, "StudentT": 1, "Cauchy": 0, "Laplace": 0, "Logistic": 0, "SkewNormal": 0, "Gumbel": 0}
_STANDARD_NORMAL = dist(NORMAL, [ir.ZERO, ir.ONE])


class LocationScale(NamedTuple):
    """The prior of one cell."""

    location: Expr
    scale: Expr
    #: The log density of the residual.
    log_density: Expr
    #: Whether all this is said of the cell's logarithm.
    of_logarithm: bool = False


def location_scale(node: Node, residual: Expr, own_location: str) -> LocationScale | None:
    """Give a node's prior in this form, if it has one. The elements of a vector read the array `own_location`."""
    body = node.body or ir.FAULT
    dists = [branch for branch in branches(body) if isinstance(branch, Dist)]
    is_by_precision = all(each.family is MV_NORMAL and inverted(each.args[1]) is not None for each in dists)
    forms = {}
    for each in dists:
        if each.family is not MV_NORMAL:
            form = _of_number(each, residual)
        elif is_by_precision:
            form = _by_precision(node, each, residual)
        else:
            form = _by_covariance(node, each, residual, own_location)
        if form is None:
            return None
        forms[each] = form
    kinds = {form.of_logarithm for form in forms.values()}
    if len(kinds) != 1:
        return None

    def by_branch(part: Callable[[LocationScale], Expr], if_sure: Expr) -> Expr:
        parts = {part(form) for form in forms.values()}
        if len(parts) == 1:
            return parts.pop()
        return map_branches(body, lambda branch: part(forms[branch]) if isinstance(branch, Dist) else if_sure)

    return LocationScale(
        location=by_branch(lambda form: form.location, ir.ZERO),
        scale=by_branch(lambda form: form.scale, ir.ONE),
        log_density=by_branch(lambda form: form.log_density, ir.ZERO),
        of_logarithm=kinds.pop(),
    )


def _of_number(prior: Dist, residual: Expr) -> LocationScale | None:
    family = prior.family
    if family is LOG_NORMAL and _covers_half_line(prior):
        mu, sigma = arguments(prior)
        return LocationScale(mu, sigma, log_density(_STANDARD_NORMAL, residual), of_logarithm=True)
    if family.name not in _LOCATION:
        is_unbounded = family.support is real_line and not (prior.truncated or family.event_rank or family.discrete)
        if is_unbounded:  # such as the flat start of a random walk
            return LocationScale(ir.ZERO, ir.ONE, log_density(prior, residual))
        return None

    place = _LOCATION[family.name]
    location, scale = arguments(prior)[place : place + 2]
    standard = prior.with_args([*prior.args[:place], ir.ZERO, ir.ONE, *prior.args[place + 2 :]])
    if not prior.truncated:
        return LocationScale(location, scale, log_density(standard, residual))
    if _covers_half_line(prior) and ir.is_const(location, 0):
        return LocationScale(log(scale), ir.ONE, log_density(standard, exp(residual)) + residual, of_logarithm=True)
    return None


def _covers_half_line(prior: Dist) -> bool:
    """Tell whether a distribution's values are all the positive numbers."""
    low, high = prior.args[-2:]
    if prior.family is LOG_NORMAL and not prior.truncated:
        return True
    return ir.is_const(low, 0) and ir.is_const(high, ir.INF.value)


def _by_covariance(node: Node, prior: Dist, residual: Expr, own_location: str) -> LocationScale:
    """With the covariance L Lᵀ, x = mean + L r. Element k has the scale L[k, k], and the rest is its location."""
    mean, covariance = arguments(prior)
    *plates, k = node.axes
    factor = cholesky(covariance)
    j = ir.Index("_", k.domain)
    deviation = ir.Read(node.name, [*plates, j]) - ir.Read(own_location, [*plates, j])
    from_earlier = ir.Reduce("add", j, j < k, factor[k, j] / factor[j, j] * deviation)
    return LocationScale(mean[k] + from_earlier, factor[k, k], log_density(_STANDARD_NORMAL, residual))


def _by_precision(node: Node, prior: Dist, residual: Expr) -> LocationScale:
    """With the precision C Cᵀ, r = Cᵀ (x - mean). That is solved for one element after another, from the last."""
    mean, _ = arguments(prior)
    precision = constrained(inverted(prior.args[1]), COVARIANCE, "MvNormal's `precision`", prior.spans[1])
    *plates, k = node.axes
    j = ir.Index("_", k.domain)
    factor = cholesky(precision)
    deviation = ir.Read(node.name, [*plates, j]) - mean[j]
    from_solved = ir.Reduce("add", j, j > k, factor[j, k] / factor[k, k] * deviation)
    return LocationScale(mean[k] - from_solved, 1 / factor[k, k], log_density(_STANDARD_NORMAL, residual))
