"""`given`, `do` and `cases`: from one state to the next.

New observations of a variable usually leave the graph as it is. They are then only encoded, and the graph keeps its
cached plans. Any other change gives a new graph: by elaboration, or from a template that `elaborate/reuse.py` has kept.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.api.columns import select_columns
from ppl.api.keys import checked_keys, normal
from ppl.api.misreadings import refuse_to_give_set_inputs, refuse_to_set_observed_inputs
from ppl.api.plates import is_along
from ppl.api.state import Cases, State
from ppl.data.alignment import aligned_rows
from ppl.data.arrays import Data, library
from ppl.data.conversion import as_data
from ppl.data.implied_keys import index_names
from ppl.data.tables import Table, as_table
from ppl.elaborate.binding.encoding import encode
from ppl.elaborate.binding.given import owner
from ppl.elaborate.domains.absent_labels import seem_to_count_from_one
from ppl.elaborate.program import Program
from ppl.errors import DataError, Error, listing, warn
from ppl.ir.graph import Evidence

_PLAIN_TYPES = {str, int, float, bool, type(None)}
_MOST_CODES = 10_000  # of labels, that are kept for one model


def warn_of_change(old: State, new: State) -> None:
    """Give the warnings that a model has, and the one before it had not."""
    if new.program is None or new.program is old.program or not new.program.warnings:
        return
    known = old.program.warnings if old.program else ()
    warn(message for message in new.program.warnings if message not in known)


# `given`


def given(state: State, table: Any, values: Mapping[str, Any]) -> State:
    """The state with the columns of a table, which may be None, and with some values by key."""
    if not state.text.has_data_lines:  # no column is the key of another
        if table is None:
            return _with_new_data(state, values)
        if type(table) is dict:
            by_key = {str(key): value for key, value in table.items()}
            by_key.update(values)
            return _with_new_data(state, by_key)

    columns = Table({}) if table is None else as_table(table)
    state = _for_headings(state, [*columns.columns, *values, *index_names(columns.columns)])
    selection = select_columns(state, columns, values)
    state = state._replace(left_out=state.left_out + selection.left_out)
    return _with_new_data(state, selection.values, selection.notes)


def given_tables(state: State, tables: Sequence[Table], values: Mapping[str, Any]) -> State:
    """The state with several tables at once, so that a column of one is not taken for a misspelling of another's."""
    headings = list(values)
    for table in tables:
        headings += map(normal, table.columns)
    state = _for_headings(state, headings)
    with_all = state._replace(values=dict.fromkeys(headings))

    columns: dict[str, Any] = {}
    notes: tuple[str, ...] = ()
    left_out = state.left_out
    for table in (*tables, Table(values)):
        selection = select_columns(with_all, table, {})
        twice = selection.values.keys() & columns.keys()
        if table.title and twice:
            raise DataError(f"`{min(twice)}` is in {table.title}, and in a file before it", hint="remove it from one")
        columns |= selection.values
        notes += selection.notes
        left_out += selection.left_out
    if not columns:
        return state
    return _with_new_data(state._replace(left_out=left_out), columns, notes)


def _for_headings(state: State, headings: Iterable[str]) -> State:
    """The state with a plate of sequences, if some data has the column that tells them apart."""
    key = state.text.sequence_key
    if key is None or key not in map(normal, headings):
        return state
    return state.changed(text=state.text.over_sequences)


def _with_new_data(state: State, new: Mapping[str, Any], notes: tuple[str, ...] = ()) -> State:
    """The state with what a user gives. If that takes the place of older data, the rest must still go with it."""
    has_evidence = state.evidence is not None and any(state.evidence)
    replaces_inputs = has_evidence and not state.text.outline.inputs.keys().isdisjoint(new)
    if not (state.fitted_to or replaces_inputs or _has_posteriors(state)):
        return with_values(state, new, notes)
    from ppl.api.replacing import replacing  # which a plain query does without

    return replacing(state, new, lambda earlier: with_values(earlier, new, notes))


def _has_posteriors(state: State) -> bool:
    """Whether it may be a saved fit with posteriors written in, under names such as `mean of a given y`."""
    return state.text.has_data_lines and any(" given " in name for name in state.text.outline.data)


def with_values(state: State, new: Mapping[str, Any], notes: tuple[str, ...] = ()) -> State:
    """The state with some values by key. None withdraws one."""
    program = state.program
    evidence = None
    if state.withheld is not None:
        if _has_vacant_cases(state):
            return _in_place_of_cases(state, new, notes)
    elif program is not None and state.cases is None:
        evidence = observed(program, state.evidence or program.evidence, new)
    if evidence is None:
        return _elaborated_with(state, new, notes)

    values = dict(state.values)
    for key, value in new.items():
        values[key] = value if type(value) in _PLAIN_TYPES else as_data(key, value)
    return state._replace(values=values, notes=state.notes + notes, evidence=evidence)


def _elaborated_with(state: State, new: Mapping[str, Any], notes: tuple[str, ...]) -> State:
    names = state.text.outline
    cases = state.cases
    if cases is not None:
        cases = cases._replace(columns=cases.columns.difference(new))
    new = checked_keys(names, new)
    data = _as_data(new)
    refuse_to_give_set_inputs(state, data)

    # A value for a whole name takes the place of those for its cells.
    values = {key: value for key, value in state.values.items() if owner(names, key) not in new}
    for key in new:
        if key in data or owner(names, key) in names.lines:  # a variable's None hides what the text observes
            values[key] = data.get(key)
        else:
            values.pop(key, None)
    set_inputs = state.set_inputs.difference(new)
    return state._replace(values=values, set_inputs=set_inputs, cases=cases, notes=state.notes + notes).settled()


def _as_data(values: Mapping[str, Any]) -> dict[str, Data]:
    return {key: as_data(key, value) for key, value in values.items() if value is not None}


def observed(program: Program, evidence: Evidence, new: Mapping[str, Any]) -> Evidence | None:
    """The evidence with some new observations, or None if those might change the graph."""
    values = dict(evidence.values)
    codes = program.graph.probes.setdefault("codes", {})  # of the labels that have been observed so far
    for name, value in new.items():
        if type(value) in _PLAIN_TYPES:
            code = codes.get((name, value))
            if code is None:
                code = _label_code(program, name, value)
                if code is not None and len(codes) < _MOST_CODES:
                    codes[name, value] = code
            if code is not None:
                values[name] = code
                continue
        array = _encoded(program, name, value)
        if array is None:
            return None
        values[name] = array
        all_missing = np.isnan(np.fmin.reduce(array, axis=None))
        if all_missing:
            del values[name]
    return Evidence(values, evidence.bounds, evidence.events)


def _label_code(program: Program, name: str, label: Any) -> np.float64 | None:
    """The value that observes a finite variable of one cell to have a label, if it has that label."""
    if name not in program.graph.finite_scalars or name not in program.replaceable or label is None:
        return None
    domain = program.graph.nodes[name].domain
    assert domain is not None
    position = domain.position(label)
    return None if position is None else np.float64(domain.value_at(position))


def _encoded(program: Program, name: str, value: Any) -> Any:
    """An observation as the evidence holds it. It is None unless the graph takes the value just as it stands."""
    if name not in program.replaceable or value is None or library(value) == "xarray":
        return None
    node = program.graph.nodes[name]
    data = as_data(name, value)
    if data.shape != node.shape or any(data.axes) or data.raw or data.by_key or data.places:
        return None
    if data.categorical and (node.domain is None or node.domain.numeric):  # its categories would be new labels
        return None
    if name in program.coded and node.domain and seem_to_count_from_one([data], node.domain.size):
        return None
    try:
        return encode(node, data, node.domain)[()]
    except Error:  # elaboration says what is wrong, or finds the labels that fit
        return None


# `do`


def intervened(state: State, new: Mapping[str, Any]) -> State:
    """The state with some keys set by an intervention. None undoes one."""
    names = state.text.outline
    new = checked_keys(names, new)
    data = _as_data(new)
    refuse_to_set_observed_inputs(state, data)

    values = dict(state.values)
    set_inputs = set(state.set_inputs)
    interventions = {}
    for key, earlier in state.interventions.items():
        if key not in new and owner(names, key) not in new:
            interventions[key] = earlier

    for key in new:
        if owner(names, key) in names.lines:
            if key in data:
                interventions[key] = data[key]
        elif key in data:  # an input or a parameter has no parents to be cut off from, so it just takes the value
            values[key] = data[key]
            set_inputs.add(key)
        elif key in set_inputs:
            values.pop(key, None)
            set_inputs.remove(key)
    return state._replace(values=values, interventions=interventions, set_inputs=frozenset(set_inputs)).settled()


# `cases`


def given_cases(state: State, table: Table, shared: tuple[str, ...]) -> State:
    """The state with each row of a table as a case."""
    is_vacant = _has_vacant_cases(state)
    if state.cases is not None and is_vacant:
        shared = shared or state.cases.shared
    selection = select_columns(state, table, {}, cases=True)

    def bind(earlier: State) -> State:
        bare = earlier.without_cases() if is_vacant else earlier
        bare = bare._replace(left_out=bare.left_out + selection.left_out)
        return in_cases(bare, selection.values, shared, selection.notes, table.first_row)

    if not _has_posteriors(state) and not (is_vacant and state.fitted_to):
        return bind(state)
    from ppl.api.replacing import replacing

    return replacing(state, selection.values, bind)


def in_cases(
    state: State, new: Mapping[str, Any], shared: tuple[str, ...], notes: tuple[str, ...] = (), first_row: int = 0
) -> State:
    if state.cases is not None:
        hint = "call `cases` on the model that had none, or on `prior()` of this one"
        raise DataError("this model has its cases already", hint=hint)
    new = checked_keys(state.text.outline, new, cases=True)
    columns = aligned_rows(new)
    refuse_to_give_set_inputs(state, columns)
    cases = Cases(_count_rows(columns), frozenset(columns), shared, first_row)
    with_cases = state._replace(values={**state.values, **columns}, cases=cases, notes=state.notes + notes)
    if state.withheld is not None:
        return with_cases._replace(withheld=state.withheld._replace(has_cases=False)).settled()

    program = _program_for_any_rows(state, cases)
    if program is not None:
        evidence = observed(program, program.evidence, columns)
        if evidence is not None:
            return with_cases._replace(program=program, evidence=evidence)
    return with_cases.settled()


def _has_vacant_cases(state: State) -> bool:
    """Whether its cases are what `prior` has left of a table. Those give way to new data."""
    return state.cases is not None and state.withheld is not None and state.withheld.has_cases


def _in_place_of_cases(state: State, new: Mapping[str, Any], notes: tuple[str, ...]) -> State:
    """Values with an axis of rows are new cases. Other values are for one new case, unless the old have inputs left."""
    cases = state.cases
    graph = state.program.graph if state.program else None
    if cases is None or graph is None or graph.case is None:
        return _elaborated_with(state, new, notes)
    new = checked_keys(state.text.outline, new)
    data = _as_data(new)
    per_case = {name for name, node in graph.nodes.items() if is_along(node, [graph.case.domain])}
    columns = {key: data[key] for key in per_case & data.keys() if len(data[key].shape) == len(graph.nodes[key].axes)}
    old_columns = {key: state.values[key] for key in cases.columns.difference(new)}
    is_for_one_case = not old_columns and any(owner(state.text.outline, key) in per_case for key in data)
    if not columns and not is_for_one_case:
        return _elaborated_with(state, new, notes)

    others = {key: value for key, value in new.items() if key not in columns}
    single = _elaborated_with(state.without_cases(), others, notes)
    if not columns:
        return single
    return in_cases(single, {**old_columns, **columns}, cases.shared)


def _count_rows(columns: Mapping[str, Data]) -> int:
    lengths = {key: data.shape[0] if data.shape else 0 for key, data in columns.items()}
    distinct = set(lengths.values())
    if len(distinct) != 1 or 0 in distinct:
        counts = listing(f"`{key}` has {rows:,}" for key, rows in lengths.items()) or "there is no column"
        raise DataError(
            f"each column of the cases needs one value for each row, but {counts}",
            hint="give a value for all rows with `given`",
        )
    return distinct.pop()


def _program_for_any_rows(state: State, cases: Cases) -> Program | None:
    """If the columns only observe variables: the program of so many blank cases, which all such tables share."""
    program = state.program
    if program is None or state.evidence is None or state.evidence.values:
        return None
    if cases.first_row or not program.replaceable.issuperset(cases.columns):
        return None
    blank = state._replace(cases=cases._replace(columns=frozenset()))
    return program.graph.cached(("cases", cases.rows, cases.shared), blank.elaborate)
