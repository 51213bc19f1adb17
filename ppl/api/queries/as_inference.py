"""A query as an inference: a model that has its conditions as evidence, and the names to ask that about."""

from __future__ import annotations

from typing import NamedTuple

from ppl.api.queries.answering import Reading, read_measure
from ppl.api.queries.respondent import Respondent
from ppl.api.queries.writing import all_of, key_of
from ppl.api.state import State, Text
from ppl.elaborate.text.lines import cell_of
from ppl.elaborate.text.measures import Part, parts_of
from ppl.errors import ModelError
from ppl.syntax import tree as t


class Inference(NamedTuple):
    state: State
    names: list[str]
    #: The kind of working that it needs, if it is about the joint of the names.
    kind: str | None = None


def as_inference(respondent: Respondent, measure: t.Measure) -> Inference:
    """A variable after the bar that has no value is asked about too, since the table follows from the joint."""
    reading = read_measure(respondent, measure)
    names = []
    events = []
    for part, is_axis in _with_axes(reading):
        if part.role == "do":
            hint = f"give it a value, as in `do({key_of(part.node)} = 1)`"
            raise ModelError("each intervention has a working of its own", part.node.span, hint)
        if part.role == "subject" or is_axis:
            names.append(key_of(_variable_of(part.node)))
        elif not (reading.axes and part.is_bare_name):
            events.append(part.node)
    names = list(dict.fromkeys(names))
    kind = "elimination" if measure.kind == "P" and len(names) > 1 else None
    return Inference(_observing(reading.respondent.state, events), names, kind)


def _with_axes(reading: Reading) -> list[tuple[Part, bool]]:
    parts = parts_of(reading.measure)
    axes = reading.axes or [None] * len(parts)
    return [(part, axis is not None) for part, axis in zip(parts, axes, strict=True)]


def _variable_of(subject: t.Expr) -> t.Expr:
    """The `x` of `x = 1` or of `x > 2`. Any other subject is asked for as it stands."""
    match subject:
        case t.Chain(operands=(variable, value), operators=("=" | "==" | "<" | ">" | "<=" | ">=",)):
            if cell_of(variable)[0] and t.literal(value) is not None:
                return variable
    return subject


def _observing(state: State, events: list[t.Expr]) -> State:
    """The events are one conjunction, since a plain `observe x = 1` would give way to data for `x`."""
    if not events:
        return state
    all_hold = all_of(events)
    lines = [line for line in state.text.statements if not isinstance(line, t.Query)]
    return state.changed(text=Text([*lines, t.Observe(all_hold.span, (all_hold,))], state.text.source)).settled()
