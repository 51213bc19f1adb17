"""What an online filter knows, as plain values: the belief that it carries on, and its latest marginals."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppl.api.records.nodes import node_from, node_record
from ppl.api.records.states import domain_from, domain_record
from ppl.api.stored import Record
from ppl.infer.elimination.chains import Carried
from ppl.infer.elimination.online import Belief
from ppl.infer.marginals import Marginal
from ppl.infer.mixtures import Normals


def belief_record(belief: Any) -> Record:
    if isinstance(belief, Belief):
        return {
            "form": "table",
            "cells": [(name, domain_record(domain)) for name, domain in belief.cells],
            "carries": list(belief.carried.carries),
            "message": belief.carried.message,
        }
    parts = [{"cells": part.cells, "mean": part.mean, "cov": part.cov} for part in belief.carried]
    return {"form": "moments", "parts": parts, "log_evidence": belief.log_evidence}


def belief_from(record: Record) -> Any:
    if record["form"] == "table":
        cells = tuple((name, domain_from(labels)) for name, labels in record["cells"])
        return Belief(cells, Carried(record["carries"], record["message"]))

    from ppl.infer.closed.online import KalmanBelief  # the closed forms load SciPy
    from ppl.infer.gaussian.kernels.kalman import Moments

    parts = tuple(Moments(part["cells"], part["mean"], part["cov"]) for part in record["parts"])
    return KalmanBelief(parts, record["log_evidence"])


def marginal_record(marginal: Marginal) -> Record:
    """A filter's marginal is a table, or else is normal."""
    record = node_record(marginal._node)
    if isinstance(marginal, Normals):
        record["means"] = marginal._means
        record["variances"] = marginal._variances
        record["cov"] = np.reshape(marginal.cov, (marginal._means.size, -1))
    else:
        record["probs"] = marginal.probs
    return record


def marginal_from(record: Record) -> Marginal:
    node = node_from(record)
    if "probs" in record:
        return Marginal(node, record["probs"])

    def covariance(cells: np.ndarray) -> np.ndarray:
        return record["cov"][np.ix_(cells, cells)]

    return Normals(node, record["means"], record["variances"], covariance)
