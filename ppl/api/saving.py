"""A model as a text or as a file."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppl.api.keys import before_bracket
from ppl.api.loading import from_source
from ppl.api.state import State, Text
from ppl.data.estimators import refuse_to_write
from ppl.elaborate.program import Program
from ppl.errors import ModelError, Source, Unsupported, quoted, warn
from ppl.formats.extensions import format_of
from ppl.formats.saving import with_data
from ppl.formats.unordered import with_unordered, with_unordered_cells
from ppl.formats.unrolled import unrolled
from ppl.ir.evidence import NO_EVIDENCE
from ppl.ir.graph import Evidence, Graph
from ppl.runtime.resources import write_text
from ppl.syntax import printer
from ppl.syntax import tree as t
from ppl.syntax.editing import edited
from ppl.syntax.parser import parse


def as_string(text: Text) -> str:
    if text.verbatim:
        return textwrap.dedent(text.source.text).strip("\n") + "\n"
    return printer.write(text.statements)


def as_comment(words: str) -> str:
    """Some lines as a comment for the top of a model's text."""
    return textwrap.indent(words, "# ", lambda _: True) + "\n\n"


def edited_text(old: Text, replacements: Sequence[Sequence[t.Statement]]) -> Text:
    """A fitted model's text with some lines in the place of each of its own. It keeps any comments between them."""
    if not old.verbatim:
        return Text([line for lines in replacements for line in lines], old.source)
    source = Source("<fitted>", edited(old.source, old.statements, replacements))
    return Text(parse(source), source, parsed=True)


def without_plates(state: State) -> State:
    """The unrolled model, which has a variable for each cell."""
    program, evidence = state.require()
    graph = program.graph
    if not any(graph.nodes[name].axes for name in graph.variables):
        return state
    span = state.text.span
    text = printer.write(with_unordered_cells(unrolled(graph, evidence, span), program.unordered, span))
    return from_source(Source("<unrolled>", text))


def save(state: State, path: Path, data: bool, heading: str = "") -> None:
    """Write a model, with its `data` or without. A .ppl file opens with the `heading`, if it keeps the text's lines."""
    network_format = format_of(path)
    if network_format is None:
        write_text(path, _as_ppl(state, data, heading))
        return

    holds_evidence = hasattr(network_format, "save")  # though not that of cases
    if data and (state.cases is not None or not holds_evidence):
        _refuse_evidence(state, path)
    state.require()  # the cases may be what completes it, so this comes before they are dropped
    network = without_plates(state.without_cases()).problem()
    if holds_evidence:
        network_format.save(path, network.graph, network.evidence if data else NO_EVIDENCE)
    else:
        write_text(path, network_format.write(network.graph))


def _refuse_evidence(state: State, path: Path) -> None:
    _, evidence = state.require()
    events = [event.span.text for event in evidence.events]
    observed = [*evidence.values, *evidence.bounds, *events]
    if observed:
        hint = "to leave it out, pass `data=False` (`--no-data`); or save as .ppl"
        raise Unsupported(f"{path} cannot hold the evidence on {quoted(observed)}", hint=hint)


def _as_ppl(state: State, data: bool, heading: str) -> str:
    """The model's text with lines for its interventions, and perhaps for its data."""
    refuse_to_write(state.values, data)
    names = _names_with_data(state) if data else set()
    if names and not can_hold_data(state):
        hint = "keep it in its own file, and pass `data=False`"
        raise Unsupported("a model's text cannot hold a table of cases or sequences", hint=hint)
    if data and state.withheld is not None and state.program is not None:
        names |= state.withheld.data.keys()
    if not names and not state.interventions:
        return heading + as_string(state.text)

    if state.cases is not None:
        state = state._replace(cases=None, values={}).settled()
    program, evidence = state.require()
    _refuse_ragged_interventions(program)
    if data:
        evidence = _with_blank_columns(state, program.graph, evidence)

    old = state.text.statements
    new = with_data(old, program.graph, evidence, names, program.interventions, state.text.span)
    (new,) = with_unordered([new], program.unordered, state.text.span)
    if program.warnings:
        _warn_unless_sound(State(Text(new, state.text.source)))
    only_adds_lines = tuple(new[: len(old)]) == old
    if only_adds_lines:
        return heading + as_string(state.text) + printer.write(new[len(old) :])
    return printer.write(new)


def _names_with_data(state: State) -> set[str]:
    """The keys that have data, and the variables that those are cells of. An input's own name may have brackets."""
    variables = {before_bracket(key) for key in state.values if key not in state.text.outline.inputs}
    return variables.union(state.values)


def can_hold_data(state: State) -> bool:
    """Whether a text can hold a model's data. It cannot hold cases, long tables or sequences of unequal length."""
    if state.cases is not None:
        return False
    if any(len(getattr(value, "ordered_keys", ())) > 1 for value in state.values.values()):
        return False
    return state.program is None or not any(node.layout for node in state.program.graph.nodes.values())


def _refuse_ragged_interventions(program: Program) -> None:
    for name in program.interventions:
        if program.graph.nodes[name].layout is not None:
            message = f"a model's text cannot hold an intervention on `{name}`, whose sequences differ in length"
            raise Unsupported(message, hint="save `unroll()` of it, or save it before `do`")


def _with_blank_columns(state: State, graph: Graph, evidence: Evidence) -> Evidence:
    """Data whose cells are all missing observes nothing, but may still give a plate its labels."""
    withheld = state.withheld.data if state.withheld else {}
    given = [graph.nodes[name] for name in graph.variables if state.values.get(name) is not None or name in withheld]
    blank = {node.name: np.full(node.shape, np.nan) for node in given if node.axes and node.layout is None}
    return evidence._replace(values={**blank, **evidence.values})


def _warn_unless_sound(saved: State) -> None:
    """Saving fixes the labels that came from data. To name one that the data lacked is then an error."""
    try:
        saved.settled()
    except ModelError as error:
        warn([f"the saved model needs mending before it can be used: {error.message}; declare all the labels"])
