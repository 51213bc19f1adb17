"""What a prediction is about: the names that were asked for or, if none was, all that the new data bears on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.api.predicting.old import Old
from ppl.api.predicting.readings import Fate, Readings
from ppl.api.predicting.roles import Roles, lacking_inputs
from ppl.data.arrays import Data
from ppl.elaborate.text.measures import measures_in
from ppl.elaborate.text.outline import mentions
from ppl.errors import ModelError, did_you_mean, quoted
from ppl.syntax import tree as t


class Subjects(NamedTuple):
    #: The names of the model that it is about, those in expressions included.
    names: list[str]
    #: Those of them whose old data must go.
    redrawn: list[str]
    #: The variables whose new values, if they were taken as evidence, would just come back as the prediction.
    echoed: set[str]
    #: The cells and expressions, by their text.
    expressions: dict[str, t.Expr]
    are_named: bool


def named_subjects(old: Old, texts: Sequence[str]) -> Subjects:
    nodes = old.graph.nodes
    expressions = {text: _expression(old, text) for text in texts if text not in nodes}
    mentioned = dict.fromkeys([*texts, *sorted(mentions(*expressions.values()))])
    names = [name for name in mentioned if name in nodes]
    each_reads = [mentions(expressions[text]) if text in expressions else {text} for text in texts]
    echoed = set().union(*[_observed_alone(old, read & nodes.keys()) for read in each_reads])
    return Subjects(names, names, echoed, expressions, are_named=bool(texts))


def _observed_alone(old: Old, names: set[str]) -> set[str]:
    """The variables that some names are a function of. One that reads an estimate too, as a residual does, has none."""
    nodes = old.graph.nodes
    if len(names) == 1 and nodes[min(names)].role == "random":
        return names
    sources = set()
    seen = set(names)
    stack = list(names)
    while stack:
        node = nodes[stack.pop()]
        if node.name in old.observed or node.name in old.outcomes:
            sources.add(node.name)
        elif node.role in ("random", "param"):
            return set()
        else:
            stack += node.parents - seen
            seen |= node.parents
    return sources


def _expression(old: Old, text: str) -> t.Expr:
    first, *others = old.state.text.read_questions(text)
    if others or measures_in(first):
        raise ModelError("this is not one name, cell or expression", first.span, "ask `P(...)` of the prediction")
    if isinstance(first, t.Name) and first.id not in old.graph.nodes:
        raise ModelError(f"the model has no variable `{text}`", hint=did_you_mean(text, old.graph.visible))
    return first


def default_subjects(old: Old, new: Mapping[str, Data], readings: Readings) -> Subjects:
    """All that the new data bears on, as far as it has the inputs for that. With no new data, the outcomes."""
    graph = old.graph
    along_rows: set[str] = set()
    for plate, reading in readings.items():
        picks_rows = plate in old.row_plates and reading.listed is not None
        if picks_rows or reading.fate is not Fate.MEMBERS:
            along_rows.update(name for name in plate.along if name in graph.visible)
    effects = old.outline.descendants([*new, *along_rows], stop=old.latent - old.noise - along_rows)
    names = [name for name in graph.visible if name in effects]

    out_of_reach = old.outline.descendants(lacking_inputs(old, new, readings))
    within_reach = [name for name in names if name not in out_of_reach]
    predictable = {name for name in old.outline.random if name in old.outcomes or name not in old.informed}
    if predictable.intersection(within_reach):  # otherwise the user is told what the outcomes lack
        names = within_reach
    names = names or [name for name in old.outcomes if name in graph.visible]
    redrawn = [name for name in names if name in old.outcomes and name not in new]
    return Subjects(names, redrawn, set(names), {}, are_named=False)


# New values of variables


def observed_anew(old: Old, new: Mapping[str, Data]) -> list[str]:
    return [name for name in new if name in old.outline.lines and not old.is_given(name)]


def given_whole(old: Old, new: Mapping[str, Data], subjects: Subjects) -> list[str]:
    """The subjects for which the new data leaves nothing to fill in, as a table of test rows does."""
    in_observe_lines = mentions(*old.outline.of_kind(t.Observe))  # whose blanks are censored, and not missing
    given = [name for name in observed_anew(old, new) if name in subjects.echoed]
    return [name for name in given if name in in_observe_lines or _is_complete(new[name])]


def _is_complete(data: Data) -> bool:
    if data.labels is None:
        return not np.isnan(data.values).any()
    numbers = [np.nan if meaning is None else 0.0 for meaning in data.meanings]
    return not np.isnan(data.decode(numbers)).any()


def set_aside(old: Old, new: Mapping[str, Data], subjects: Subjects, roles: Roles) -> list[str]:
    """The subjects that are drawn afresh, though the new data has their values."""
    whole = given_whole(old, new, subjects)
    if subjects.are_named:
        return whole
    if roles.fresh.difference(whole).intersection(old.outline.random):  # the question is what the data says of those
        return []
    return [name for name in whole if name in old.outcomes]


def notes_on(old: Old, new: Mapping[str, Data], subjects: Subjects, unused: Sequence[str]) -> list[str]:
    notes = []
    if unused:
        notes.append(f"the new values of {quoted(unused)} were not used to predict them")
    in_part = [name for name in observed_anew(old, new) if name in subjects.echoed and name not in unused]
    if in_part and subjects.are_named:
        notes.append(f"the new values of {quoted(in_part)} are evidence, and only the missing cells are predicted")
    return notes
