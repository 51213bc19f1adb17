"""A marginal or a joint that is pickled by itself. It has no model to go back to, so all of it is worked out first."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.api import stored
from ppl.api.records.draws import refusal_from, refusal_record
from ppl.api.records.marginals import marginal_from, marginal_record
from ppl.api.records.nodes import axes_from, axes_record
from ppl.api.records.states import domain_from, domain_record
from ppl.api.stored import Record
from ppl.errors import Error, TooLarge
from ppl.infer.marginals import Joint, Marginal
from ppl.infer.mixtures import JointMoments, Mixture
from ppl.render.conditionals import ConditionalTable
from ppl.render.joints import JointSummary, JointTable
from ppl.runtime.guards import guarded

_MOST_CELLS_WITH_COVARIANCE = 1000


@guarded
def reduced(result: Marginal | Joint | JointMoments) -> tuple[Any, ...]:
    """What the result's `__reduce__` returns."""
    if isinstance(result, Marginal):
        return stored.reduced("marginal", **_lone_marginal_record(result))
    joint: Record = {"names": result.names, "axes": axes_record(result._plates)}
    if isinstance(result, ConditionalTable):
        joint |= {"conditions": result._conditions, "measure": result._kind}
    if isinstance(result, Joint):
        labels = [domain_record(domain) for domain in result._domains]
        return stored.reduced("joint table", **joint, labels=labels, probs=result.probs)
    return stored.reduced("joint moments", **joint, mean=result.mean, cov=result.cov)


def joint_from(record: Record) -> Joint:
    domains = [domain_from(labels) for labels in record["labels"]]
    parts = record["names"], domains, axes_from(record["axes"]), record["probs"]
    if "conditions" in record:
        return ConditionalTable(*parts, record["conditions"], record["measure"])
    return JointTable(*parts)


def joint_moments_from(record: Record) -> JointMoments:
    return JointSummary(record["names"], axes_from(record["axes"]), record["mean"], record["cov"])


def _lone_marginal_record(marginal: Marginal) -> Record:
    record = marginal_record(marginal)
    if record.get("has_draws"):
        record["draws"] = _outcome_record(lambda: marginal.draws)
    if isinstance(marginal, Mixture) and record["has_covariance"]:
        record["covariance"] = _outcome_record(lambda: _covariance_matrix(marginal))
    return record


def lone_marginal_from(record: Record) -> Marginal:
    def covariance(cells: np.ndarray) -> np.ndarray:
        return _outcome_from(record["covariance"])[np.ix_(cells, cells)]

    return marginal_from(record, None, covariance, lambda: _outcome_from(record["draws"]))


def _covariance_matrix(marginal: Mixture) -> np.ndarray:
    cells = math.prod(marginal._node.shape)
    if cells > _MOST_CELLS_WITH_COVARIANCE:
        message = f"`{marginal.name}` was pickled by itself, and had too many cells for their covariances to be kept"
        raise TooLarge(message, hint="pickle or save the whole posterior")
    return np.reshape(marginal.cov, (cells, cells))


def _outcome_record(work_out: Callable[[], np.ndarray]) -> Record:
    """An array, or the reason that there is none."""
    try:
        return {"array": work_out()}
    except Error as error:
        return {"refusal": refusal_record(error)}


def _outcome_from(record: Record) -> np.ndarray:
    if "refusal" in record:
        raise refusal_from(record["refusal"])
    return record["array"]
