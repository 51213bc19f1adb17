"""The estimate of the log evidence that a posterior gives."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ppl.api.inferred import Inferred
from ppl.data.scalars import as_seed
from ppl.errors import Unsupported
from ppl.infer.bridge import evidence
from ppl.infer.options import AUTO
from ppl.infer.vouching import report
from ppl.render.text import amount, cells


class EvidenceEstimate(NamedTuple):
    """The log evidence, and its standard error. After `cases`, each has one number for each row."""

    log_evidence: Any
    se: Any

    def __repr__(self) -> str:
        logs = np.asarray(self.log_evidence)
        errors = np.asarray(self.se)
        coords = {"case": range(len(logs))} if logs.ndim else {}
        lines = []
        for title, cell in cells("log evidence", coords):
            error = f"standard error {errors[cell]:.2g}" if errors[cell] else "exact"
            lines.append(f"{title} = {amount(logs[cell])} ({error})")
        return "\n".join(lines)


def estimate_evidence(inferred: Inferred, seed: Any) -> EvidenceEstimate:
    if inferred.source is not None:
        raise Unsupported("a prediction has no evidence of its own to estimate", hint="ask the first posterior")
    log, se, warnings = evidence.estimate_evidence(inferred.problem, inferred.result, as_seed(seed))
    report(warnings, AUTO)
    if np.ndim(log):
        return EvidenceEstimate(np.array(log), np.array(se))
    return EvidenceEstimate(float(log), float(se))
