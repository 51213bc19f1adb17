"""Turn the objects in a pickle of release 0.1 into today's. `READERS` says under which old name each is found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.api import stored
from ppl.api.filters import Filter, Progress
from ppl.api.fits import Fit, outcome_from
from ppl.api.models import ConvertedModel, Model
from ppl.api.plans import Plan
from ppl.api.records.states import reopened, state_record, unless_none
from ppl.api.state import State, Text
from ppl.data.arrays import Data
from ppl.errors import Source
from ppl.syntax import tree as t


def _text(_nodes: Sequence[t.Node], statements: Sequence[t.Statement], source: Source, verbatim: bool) -> Text:
    return Text(statements, source, parsed=verbatim)


def _state(old: State) -> State:
    """Where `set_inputs` is, a state listed the variables that `do` had set. Its last two fields were empty."""
    values = {key: _data(value) if isinstance(value, Data) else value for key, value in old.values.items()}
    interventions = {key: _data(data) for key, data in old.interventions.items()}
    return old._replace(values=values, interventions=interventions, set_inputs=frozenset(), excerpt=None, left_out=())


def _data(old: Data) -> Data:
    """A long table was a whole array, with a mask of the cells that had a row."""
    data = replace(old, by_key=tuple((key, _data(keyed)) for key, keyed in old.by_key))
    present = vars(old).get("present")
    if present is None:
        return data
    return replace(data, values=old.values[present], sizes=present.shape, places=np.nonzero(present))


def _model(state: State) -> Model:
    return Model(reopened(_state(state)))


def _converted_model(state: State, added: Sequence[tuple[str, str]], mark: str) -> ConvertedModel:
    return ConvertedModel(reopened(_state(state)), added, directed=mark == "->")


def _learned_model(state: State, findings: Any, warnings: Sequence[str], notes: Sequence[str]) -> Any:
    return stored.class_of("learned model")(reopened(_state(state)), findings, warnings, notes)


class _Fields(tuple[Any, ...]):
    """The fields of a named tuple, in their order."""

    def __new__(cls, *fields: Any) -> _Fields:
        return super().__new__(cls, fields)


def _filter(state: State, index: str, start: int, memory: float, fields: _Fields) -> Filter:
    names = ("taken", "reach", "recent", "shapes", "belief", "log_evidence", "marginals")
    progress = Progress(**dict(zip(names, fields, strict=True)))
    return Filter(_state(state), index, start, memory, progress)


class _Fit:
    """`pickle` makes an empty object, and then hands its attributes to whatever `__setstate__` that object has."""

    def __new__(cls) -> Any:
        fit = object.__new__(Fit)
        vars(fit)["__setstate__"] = partial(_fill_fit, fit)
        return fit


def _fill_fit(fit: Fit[Model], attributes: Mapping[str, Any]) -> None:
    """The attributes had the names that a fit's record has. Those that were too large to work out were left out."""

    def record_of(model: Model) -> stored.Record:
        return state_record(model._state)

    record = {
        "ties": [],
        "standard_errors": None,
        "degrees_of_freedom": None,
        **attributes,
        "with_data": unless_none(record_of, attributes.get("model")),
        "without_data": unless_none(record_of, attributes.get("_bare")),
    }
    del vars(fit)["__setstate__"]
    Fit.__init__(fit, outcome_from(record), Model)


class _Plan:
    """A plan did not say whether it was exact, nor which methods had declined. `pickle` fills in the rest."""

    def __new__(cls) -> Any:
        plan = object.__new__(Plan)
        vars(plan).update(exact=None, declined={})
        return plan
