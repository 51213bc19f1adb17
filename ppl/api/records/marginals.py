"""One marginal as plain values: its draws, its table of probabilities, or the distributions that it mixes.

Its covariances, and the draws that go with an exact marginal, are made only when they are wanted. The record says
whether it has those, and whoever reopens it says where they come from.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.api.records.draws import RecordedArray, array_record
from ppl.api.records.nodes import node_from, node_record, rearrangement, require_shape
from ppl.api.records.states import unless_none
from ppl.api.stored import Record
from ppl.distributions import predictive
from ppl.distributions.densities import FAMILIES
from ppl.distributions.family import Family
from ppl.distributions.multivariate import ENTRY
from ppl.distributions.values import Distribution, value_of
from ppl.infer.estimates import _Capped
from ppl.infer.marginals import Marginal, Sampled
from ppl.infer.mixtures import Component, Covariance, Mixture, Normals
from ppl.ir.graph import Node

#: The families that arise only as answers.
_ANSWERS = {family.name: family for family in (ENTRY, predictive.BETA_GEOMETRIC, predictive.LOMAX)}


def marginal_record(marginal: Marginal) -> Record:
    node = marginal._node
    if isinstance(marginal, Sampled):
        draws = array_record(node, marginal._values)
        return {"form": "draws", **draws, "chains": marginal._chains, "worth": worth_of(marginal)}

    record = {"node": node_record(node), "has_draws": marginal._draws is not None}
    if not isinstance(marginal, Mixture):
        return {"form": "table", **record, "probs": np.array(marginal.probs)}
    record["has_covariance"] = marginal._covariance is not None
    if isinstance(marginal, Normals):
        means = np.array(marginal._means)
        return {"form": "normal", **record, "means": means, "variances": np.array(marginal._variances)}
    return {
        "form": "mixture",
        **record,
        "components": [_component_record(component) for component in marginal._components],
        "distribution": unless_none(_distribution_record, marginal.distribution),
        "error_bound": marginal._error_bound,
    }


def worth_of(marginal: Sampled) -> float:
    """The most that a marginal's effective sample size can be."""
    return marginal._worth if isinstance(marginal, _Capped) else math.inf


def marginal_from(record: Record, node: Node | None, covariance: Covariance, draws: Callable[[], Any]) -> Marginal:
    """The marginal of a model's node or, with None, one that stands by itself."""
    recorded = node_from(record["node"])
    if record["form"] == "draws":
        return _sampled(node or recorded, RecordedArray(record, node).values, record["chains"], record["worth"])

    pick = None if node is None else rearrangement(recorded, node)
    if node is not None and pick is not None:
        marginal = _exact_from(record, recorded)._cut(node, pick)
    else:
        marginal = _exact_from(record, node or recorded)
    if record["has_draws"]:
        marginal._draws = draws
    if isinstance(marginal, Mixture) and record["has_covariance"]:
        marginal._covariance = covariance
    return marginal


def _sampled(node: Node, values: np.ndarray, chains: int, worth: float) -> Sampled:
    if worth < math.inf:
        return _Capped(node, values, chains, worth)
    return Sampled(node, values, chains)


def _exact_from(record: Record, node: Node) -> Marginal:
    if record["form"] == "table":
        assert node.domain is not None
        require_shape(record["probs"], (*node.shape, node.domain.size), node)
        return Marginal(node, record["probs"])
    if record["form"] == "normal":
        require_shape(record["means"], node.shape, node)
        require_shape(record["variances"], node.shape, node)
        return Normals(node, record["means"], record["variances"], None)
    mixture = Mixture(node, [_component_from(component, node) for component in record["components"]])
    mixture.distribution = unless_none(_distribution_from, record["distribution"])
    mixture._error_bound = record.get("error_bound", 0.0)  # the earliest files have none
    return mixture


# Known distributions


def _component_record(component: Component) -> Record:
    return {
        "weights": np.asarray(component.weights),
        "family": component.family and component.family.name,
        "arguments": [np.asarray(argument) for argument in component.args],
    }


def _component_from(record: Record, node: Node) -> Component:
    weights = record["weights"]
    arguments = record["arguments"]
    require_shape(weights, (*node.shape, weights.shape[-1]), node)
    np.broadcast_shapes(weights.shape, *[argument.shape for argument in arguments])
    family = None if record["family"] is None else _family(record["family"], arguments)
    return Component(weights, family, arguments)


def _distribution_record(distribution: Distribution) -> Record:
    return {"family": distribution._family.name, "arguments": [np.array(argument) for argument in distribution._args]}


def _distribution_from(record: Record) -> Distribution:
    return value_of(_family(record["family"], record["arguments"]), record["arguments"])


def _family(name: str, arguments: list[np.ndarray]) -> Family:
    if name == "BetaBinomial":  # whose tails are sums as long as the greatest number of trials
        trials = np.nan_to_num(arguments[0])
        return predictive.beta_binomial(int(trials.max(initial=0)))
    return _ANSWERS.get(name) or FAMILIES[name]
