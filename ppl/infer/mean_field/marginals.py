"""The marginals of the unknowns that have factors: tables, and distributions of known families."""

from __future__ import annotations

from functools import partial

import numpy as np

from ppl.distributions.continuous import NORMAL
from ppl.distributions.values import value_of
from ppl.infer.closed.marginals import covariance_within_vectors
from ppl.infer.marginals import Marginal
from ppl.infer.mean_field.approximation import as_distribution, continuous_factor, probabilities
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.lowering.unknowns import Unknown
from ppl.infer.mean_field.terms import Beliefs
from ppl.infer.mixtures import Component, Mixture, Normals, element_of
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node


def factor_marginal(model: Factorisation, q: Beliefs, node: Node) -> Marginal:
    """Give the marginal of an unknown's free and observed cells. Any other cell has no value."""
    unknown = model.unknowns.by_name[node.name]
    if node.name not in model.finite:
        return _continuous_marginal(model, q, node, unknown)
    has_value = unknown.is_free | ~np.isnan(unknown.observed)
    return Marginal(node, np.where(has_value[..., None], probabilities(q, node), np.nan))


def _continuous_marginal(model: Factorisation, q: Beliefs, node: Node, unknown: Unknown) -> Marginal:
    family, arguments = continuous_factor(model, q, unknown)
    distribution = as_distribution(node, family, arguments)
    is_free = np.broadcast_to(unknown.is_free.reshape(unknown.is_free.shape + (1,) * node.event_rank), node.shape)

    family_of_cell, of_cell = element_of(distribution, node)
    scope = Scope({}).over(node.axes)
    free = Component(1.0 * is_free[..., None], family_of_cell, [scope.full(arg)[..., None] for arg in of_cell])
    components = [free]
    if not is_free.all():
        observed = unknown.observed[..., None]
        components.append(Component(1.0 - np.isnan(observed), None, [observed]))

    covariance = partial(covariance_within_vectors, node, distribution, arguments, components)
    if family is NORMAL:
        means, sds = arguments
        variances = np.where(is_free, sds**2, 0 * unknown.observed)
        return Normals(node, np.where(is_free, means, unknown.observed), variances, covariance)
    if not is_free.all():
        return Mixture(node, components)
    mixture = Mixture(node, components, covariance)
    mixture.distribution = value_of(family, arguments)
    return mixture
