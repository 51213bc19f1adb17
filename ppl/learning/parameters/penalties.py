"""Give each parameter the penalties that are meant for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.errors import ModelError, did_you_mean
from ppl.learning.parameters.records import Parameter

#: One number for all the parameters that a penalty suits, or a number for each of some names.
Penalty = float | Mapping[str, float]


class _Target(NamedTuple):
    """The parameters that a penalty is for, in words and as a test."""

    words: str
    includes: Callable[[Parameter], bool]


_PROBABILITIES = _Target("tables and probabilities", lambda parameter: parameter.holds_probabilities)
_UNBOUNDED = _Target("parameters with no bounds", lambda parameter: parameter.is_unbounded)
_TARGETS = {"pseudocount": _PROBABILITIES, "l1": _UNBOUNDED, "l2": _UNBOUNDED}


def penalised(parameters: Mapping[str, Parameter], keyword: str, penalty: Penalty) -> dict[str, Parameter]:
    """Give the parameters that one penalty applies to, with it."""
    target = _TARGETS[keyword]

    def apply(size: float, candidates: Collection[Parameter], otherwise: str) -> dict[str, Parameter]:
        suited = [parameter for parameter in candidates if target.includes(parameter)]
        if size and not suited:
            raise ModelError(f"`{keyword}` is for {target.words}, and {otherwise}")
        change: dict[str, Any] = {keyword: size}
        return {parameter.name: replace(parameter, **change) for parameter in suited}

    if not isinstance(penalty, Mapping):
        return apply(penalty, parameters.values(), "nothing that is being fitted is one") if penalty else {}
    changed: dict[str, Parameter] = {}
    for title, size in penalty.items():
        named = [parameter for parameter in parameters.values() if _answers_to(parameter, title)]
        if not named:
            hint = did_you_mean(title, [parameter.title for parameter in parameters.values()])
            raise ModelError(f"`{keyword}` names `{title}`, which is not being fitted", hint=hint)
        changed |= apply(size, named, f"`{title}` is not one")
    return changed


def _answers_to(parameter: Parameter, title: str) -> bool:
    """The tables `z[0]` and `z[t]` both answer to `z` as well."""
    variable, _, _ = parameter.title.partition("[")
    return title in (parameter.title, variable)
