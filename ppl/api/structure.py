"""Questions about a model's graph, and its conversion between a Bayes net and a Markov net."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from ppl.api.arguments import Names, as_names
from ppl.api.binding import in_cases, with_values
from ppl.api.keys import before_bracket, normal
from ppl.api.saving import without_plates
from ppl.api.state import State, Text
from ppl.errors import ModelError, Source, Unsupported
from ppl.formats.conversion import Conversion
from ppl.formats.unordered import with_unordered_cells
from ppl.infer.independence import cell_graphs, separation
from ppl.infer.independence.cells import Cells
from ppl.ir.evidence import NO_EVIDENCE
from ppl.ir.graph import Evidence
from ppl.syntax import tree as t

Edges = list[tuple[str, str]]
#: Gives the exact joint of some names in a model.
JointOf = Callable[[State, Sequence[str]], Any]


class _MarkedCells(NamedTuple):
    """A model's cells, and by their numbers those that are observed and those that an intervention has set."""

    cells: Cells
    observed: set[int]
    intervened: set[int]


def graph(state: State, constants: bool = False, context: Mapping[str, Any] | None = None) -> nx.Graph:
    if context is not None:
        state = _in_context(state, context)
    marked = _marked_cells(state, constants, in_context=context is not None)
    return cell_graphs.cell_graph(marked.cells, marked.observed, marked.intervened)


def factor_graph(state: State) -> nx.Graph:
    marked = _marked_cells(state)
    _, evidence = state.require()
    return cell_graphs.factor_graph(marked.cells, evidence, marked.observed, marked.intervened)


def active_trail(
    state: State, a: Names, b: Names, given: Names | Mapping[str, Any], uses_evidence: bool
) -> list[str] | None:
    context = None
    if isinstance(given, Mapping):
        state = _in_context(state, given)
        context = _evidence_outside_cases(state).values
    marked = _marked_cells(state)
    evidence = _evidence_outside_cases(state) if uses_evidence else NO_EVIDENCE
    sets = [_normal_names(a), _normal_names(b), _normal_names(given)]
    return separation.active_trail(marked.cells, evidence, marked.intervened, sets, context)


def _normal_names(names: Any) -> list[str]:
    return [normal(name) for name in as_names(names)]


def _in_context(state: State, context: Mapping[str, Any]) -> State:
    if not isinstance(context, Mapping):
        raise ModelError("a context is a dict of values", hint='write it as `{"z": 1}`')
    return with_values(state, {key: value for key, value in context.items() if value is not None})


def _marked_cells(state: State, constants: bool = False, in_context: bool = False) -> _MarkedCells:
    program, evidence = state.require()
    besides_variables = program.graph.nodes if constants else program.interventions
    context = _evidence_outside_cases(state).values if in_context else None
    cells = Cells(program.graph, besides_variables, context)

    intervened: set[int] = set()
    for name, values in program.interventions.items():
        numbers, _ = cells.marked(name, ~np.isnan(values))
        intervened.update(numbers)
    observed, _ = cells.evidence(evidence._replace(events=()))
    return _MarkedCells(cells, set(observed), intervened)


def _evidence_outside_cases(state: State) -> Evidence:
    _, evidence = state.require()
    if state.cases is None:
        return evidence
    columns = state.cases.columns.union(map(before_bracket, state.cases.columns))
    return evidence._replace(values={name: array for name, array in evidence.values.items() if name not in columns})


# Conversion. Each direction gives the new state, and the edges that it had to add.


def to_markov(state: State) -> tuple[State, Edges]:
    if state.require_graph().fields and not graph(state).is_directed():
        return state, []
    statements, added = _conversion(_unrolled_case(state)).markov()
    return _converted(state, statements), added


def to_bayes(state: State, order: Sequence[str] | None, joint_of: JointOf) -> tuple[State, Edges]:
    if order is None and not state.require_graph().fields:
        return state, []
    unrolled = _unrolled_case(state)
    if order is not None:
        order = _cell_names(Cells(state.require_graph()), order)
    statements, added = _conversion(unrolled).bayes(order, partial(joint_of, _without_evidence(unrolled)))
    return _converted(state, statements), added


def _cell_names(cells: Cells, names: Sequence[str]) -> list[str]:
    """The names that the unrolled model has for the cells of some names."""
    titles = []
    for name in _normal_names(names):
        numbers, _ = separation.named(cells, [name])
        for number in numbers:
            cell = cells.cells[number]
            labels = ", ".join(map(str, cell.labels))
            titles.append(f"{cell.node.name}[{labels}]" if cell.labels else cell.node.name)
    return titles


def _unrolled_case(state: State) -> State:
    """The unrolled model without its cases, which the converted model is given again."""
    cases = state.cases
    single = state.without_cases()
    if cases is not None:
        columns_are_variables = single.program is not None and single.program.graph.finite_scalars.issuperset(
            cases.columns
        )
        if cases.shared or not columns_are_variables:
            hint = "convert the model before you give it its cases"
            raise Unsupported("cases can be carried over only if each column is one finite variable", hint=hint)
    return without_plates(single)


def _without_evidence(state: State) -> State:
    """Data on a variable may be what gives it its labels, so the graph stays and only the evidence goes."""
    lines = [line for line in state.text.statements if not isinstance(line, t.Observe | t.Query)]
    text = Text(lines, state.text.source)
    return state._replace(text=text, program=state.require_program(), evidence=Evidence({}, {}, ()))


def _conversion(state: State) -> Conversion:
    program, evidence = state.require()
    return Conversion(program.graph, evidence, state.text.span)


def _converted(old: State, statements: list[t.Statement]) -> State:
    statements = with_unordered_cells(statements, old.require_program().unordered, old.text.span)
    state = State(Text(statements, Source("<converted>", ""))).settled()
    if old.cases is None:
        return state
    if not old.cases.columns:  # as after `prior`
        return state._replace(cases=old.cases._replace(shared=())).settled()
    return in_cases(state, {key: old.values[key] for key in sorted(old.cases.columns)}, ())
