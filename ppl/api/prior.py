"""`Model.prior`: the model with its inputs and labels, and no evidence of any kind."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.api.state import State, Text, Withheld
from ppl.data.arrays import Data
from ppl.data.conversion import as_data
from ppl.elaborate.binding.given import owner
from ppl.elaborate.text.outline import mentions
from ppl.errors import Error
from ppl.formats.unordered import without_stale_names
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import Node
from ppl.syntax import tree as t


def without_evidence(state: State) -> State:
    """The state with no value for any variable, and no `observe` line. Its cells and their labels stay as they are."""
    text = _without_observations(state.text)
    inputs = {}
    for key, value in state.values.items():
        if text.outline.accepts(key) and key not in text.outline.lines:
            inputs[key] = value
    if text is state.text and len(inputs) == len(state.values) and state.cases is None:
        return state

    cases = state.cases
    if cases is not None:
        cases = cases._replace(columns=cases.columns.intersection(inputs))
    bare = state.changed(text=text, values=inputs, cases=cases, left_out=(), notes=())

    def withholding(data: Mapping[str, Data]) -> State:
        beside = {**inputs, **state.interventions}
        return bare._replace(withheld=Withheld(data, beside, has_cases=cases is not None)).settled()

    earlier = state.withheld.data if state.withheld else {}
    whole = _data_of_variables(state, text)
    if state.program is None:
        return withholding({**earlier, **whole})

    # What was observed cell by cell, or by a formula, has no data to withhold. If need be, some is made from the graph.
    others = (_observed_in_part(state) | earlier.keys()) & text.outline.lines.keys()
    made = {name: _as_data(state, name) for name in sorted(others - whole.keys())}
    if made and not earlier:
        try:
            prior = withholding(whole)
        except Error:
            return withholding({**made, **whole})
        if _has_same_cells(prior, state, made):
            return prior
    return withholding({**made, **whole})


# The text


def _without_observations(text: Text) -> Text:
    statements = _kept(text.statements, keeps_factors=False)
    if statements == list(text.statements):
        return text
    (statements,) = without_stale_names([statements])
    return Text(statements, text.source)


def _kept(statements: Sequence[t.Statement], keeps_factors: bool) -> list[t.Statement]:
    """The statements that are no evidence."""
    kept = []
    for line in statements:
        if isinstance(line, t.Def):
            line = replace(line, body=tuple(_kept(line.body, _is_a_density(line))))
        elif isinstance(line, t.Observe) and not (line.soft and keeps_factors):
            continue
        kept.append(line)
    return kept


def _is_a_density(definition: t.Def) -> bool:
    """Whether a def has a factor on the variable that it returns, which makes its factors part of that distribution."""
    lines = [line for line in definition.body if isinstance(line, t.Definition)]
    readers = mentions(definition.result) & {line.target.name for line in lines}
    while more := {line.target.name for line in lines if mentions(line) & readers} - readers:
        readers |= more
    factors = [line for line in definition.body if isinstance(line, t.Observe) and line.soft]
    return not readers.isdisjoint(mentions(*factors))


# The labels that the evidence gave


def _data_of_variables(state: State, text: Text) -> dict[str, Data]:
    """The data that whole variables have been given, in the text or since."""
    data = {}
    for key, value in {**state.text.outline.written, **state.values}.items():
        if key in text.outline.lines and value is not None:
            data[key] = as_data(key, value)
    return data


def _observed_in_part(state: State) -> set[str]:
    """The names that an `observe` line mentions, or that have a cell with a value of its own."""
    names = state.text.outline
    return mentions(*names.of_kind(t.Observe)) | {owner(names, key) for key in state.given_keys}


def _has_same_cells(prior: State, state: State, names: Collection[str]) -> bool:
    """Whether some variables have the labels that they had, and need none of their old values as inputs."""
    if prior.program is None:
        return False
    for name in names:
        old = state.require_graph().nodes[name]
        new = prior.program.graph.nodes[name]
        if old.defined is not ir.TRUE or old.domain != new.domain:
            return False
        if [index.domain for index in old.shown_axes] != [index.domain for index in new.shown_axes]:
            return False
    return True


def _as_data(state: State, name: str) -> Data:
    """What is observed of a variable, as data that has all the labels of its axes and of its values."""
    program, evidence = state.require()
    node = program.graph.nodes[name]
    values = np.broadcast_to(evidence.values.get(name, np.nan), node.shape)
    data = _laid_out(node, values)
    if node.domain is None or node.domain.numeric:
        return data
    codes = np.nan_to_num(data.values, nan=-1).astype(np.intp)
    is_ordered = name not in program.unordered
    return replace(data, values=codes, labels=tuple(node.domain.labels), categorical=True, ordered=is_ordered)


def _laid_out(node: Node, values: np.ndarray) -> Data:
    domains = [index.domain for index in node.shown_axes]
    if node.layout is None:
        return Data(values, axes=tuple(map(_labels_unless_positions, domains)))
    shown, kept = node.layout.cells()
    axes = tuple(tuple(domain.labels) for domain in domains)
    return Data(values[kept], axes=axes, sizes=node.layout.shown_shape, places=shown, ordered_keys=(False,) * len(axes))


def _labels_unless_positions(domain: Domain) -> tuple[object, ...] | None:
    return None if domain.labels == range(domain.size) else tuple(domain.labels)
