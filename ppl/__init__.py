"""Probabilistic graphical models, written as on a blackboard. Whatever is not exported here is private."""

from ppl.errors import DataError, Error, ImpossibleEvidence, ModelError, ModelWarning, TooLarge, Unsupported
from ppl.resources import without_collecting as _without_collecting

with _without_collecting():
    from ppl.api.models import Model, load, model
    from ppl.api.results import Posterior
    from ppl.infer.explanation import Plan

__all__ = [
    "DataError",
    "Error",
    "ImpossibleEvidence",
    "Model",
    "ModelError",
    "ModelWarning",
    "Plan",
    "Posterior",
    "TooLarge",
    "Unsupported",
    "load",
    "model",
]
