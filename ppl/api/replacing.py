"""`given`, where its data takes the place of earlier data. Old outcomes must not pass for those of new rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ppl.api.keys import normal, place_of
from ppl.api.misreadings import observed_names
from ppl.api.plates import is_along
from ppl.api.prior import without_evidence
from ppl.api.state import State, Text
from ppl.api.training import resting_on, row_plates, shared_unknowns, unfrozen_summaries
from ppl.data.conversion import as_data
from ppl.data.sparse import SparseArray
from ppl.elaborate.binding.encoding import unknown_labels
from ppl.elaborate.binding.evidence import withdrawal
from ppl.elaborate.terms import translation
from ppl.elaborate.text.outline import mentions
from ppl.errors import DataError, Error, quoted, warn
from ppl.formats.carried import carried_inputs, groups_by_column, without_carried
from ppl.ir.domain import Domain
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label


def replacing(state: State, new: Mapping[str, Any], bind: Callable[[State], State]) -> State:
    """What `bind` makes of a state by giving it some new values, unless that pairs those with old outcomes."""
    new = {normal(key): value for key, value in new.items()}
    state = _without_superseded_posteriors(state, new)
    _refuse_unseen_groups(state, new)
    if state.program is None:
        return bind(state)
    stale = _stale_outcomes(state, new)
    try:
        result = bind(state)
    except DataError:
        if not stale or not _has_room_without_evidence(state, bind):
            raise
        raise _still_bound(state, stale) from None

    if result.program is None:
        return result
    changed = {name: outcomes for name, outcomes in stale.items() if _has_other_rows(state, result, name)}
    if changed:
        raise _still_bound(state, changed)
    if not state.fitted_to:
        return result
    warn(_what_new_rows_lose(state, result, new))
    renewed = {name for name, value in new.items() if value is not None}
    return result._replace(fitted_to=result.fitted_to - (renewed & observed_names(result)))


def _without_superseded_posteriors(state: State, new: Mapping[str, Any]) -> State:
    """A saved fit without the posteriors that are written in it, if their outcomes now have data of their own."""
    values = {**state.values, **new}

    def has_data(name: str) -> bool:
        return values.get(name) is not None and bool(as_data(name, values[name]).distinct())

    carried = carried_inputs(state.text.outline.data)
    superseded = {name: outcomes for name, outcomes in carried.items() if all(map(has_data, outcomes))}
    if not superseded:
        return state
    text = Text(without_carried(state.text.statements, superseded), state.text.source)
    outcomes = sorted({outcome for outcomes in superseded.values() for outcome in outcomes})
    note = f"the data for {quoted(outcomes)} takes the place of what the model's file kept of the fit's own"
    return state.changed(text=text, notes=(*state.notes, note))


def _refuse_unseen_groups(state: State, new: Mapping[str, Any]) -> None:
    """A saved fit has posteriors for its own groups. It takes others only if its text declares them."""
    outline = state.text.outline
    if not carried_inputs(outline.data):
        return
    declared = {binder.index.id for line in outline.of_kind(t.Plates) for binder in line.binders if binder.domain}
    for name, groups in groups_by_column(outline).items():
        if new.get(name) is None or groups.plate in declared:
            continue
        known = Domain(groups.labels)
        for label in unknown_labels(as_data(name, new[name]), known):
            hint = (
                f'{known.suggest(label)}; to draw new groups from the population, pass `new_labels="{groups.plate}"` '
                f"to `given(known rows).infer().predict(new rows)`, or `--new-labels {groups.plate}` to `ppl predict`"
            )
            raise DataError(f"`{name}` has the label {show_label(label)}, which the fit never saw", hint=hint)


# Old outcomes beside new rows


def _stale_outcomes(state: State, new: Mapping[str, Any]) -> dict[str, set[str]]:
    """For each name that is given values: the variables whose evidence goes with its old ones, and stays."""
    outline = state.text.outline
    program, evidence = state.require()
    nodes = program.graph.nodes
    observed = observed_names(state) & {*evidence.values, *evidence.bounds}
    staying = observed - _renewed(state, new)
    if not staying:
        return {}
    rows = row_plates(state)
    stale = {}
    for name in [name for name, value in new.items() if value is not None]:
        if name in outline.inputs:
            stale[name] = staying & resting_on(state, [name])
        elif name in observed & state.fitted_to:
            own_rows = [plate for plate in rows if is_along(nodes[name], [plate])]
            stale[name] = {other for other in staying & state.fitted_to if is_along(nodes[other], own_rows)}
    return {name: outcomes for name, outcomes in stale.items() if outcomes}


def _renewed(state: State, new: Collection[str]) -> set[str]:
    """The names that get new data, and those that an `observe` line gives their only values from such."""
    outline = state.text.outline
    with_data = {key for key, value in {**outline.written, **state.values}.items() if value is not None}
    renewed = set(new)
    for line in outline.of_kind(t.Observe):
        if not mentions(*line.events).isdisjoint(new):
            renewed |= mentions(line) - with_data
    return renewed


def _has_room_without_evidence(state: State, bind: Callable[[State], State]) -> bool:
    try:
        bind(without_evidence(state))
    except Error:
        return False
    return True


def _has_other_rows(old: State, new: State, name: str) -> bool:
    """Whether a name's new data lacks some of the old rows or, in a fitted model, gives them other values.

    Any other model may have its inputs corrected, or left blank.
    """
    if name not in new.values or name not in old.require_graph().nodes:
        return False
    data = as_data(name, new.values[name])
    if not old.fitted_to and not data.places:
        return False
    was, now = (state.require_graph().constants.get(name) for state in (old, new))
    if isinstance(was, SparseArray) and isinstance(now, SparseArray):
        return not now.has_rows_of(was, with_values=bool(old.fitted_to))
    before, after = _old_cells(old, new, name)
    is_lost = np.isnan(after) & ~np.isnan(before)
    if not old.fitted_to:
        blanks = np.isnan(data.values) if data.labels is None else data.values < 0
        return bool(is_lost.sum() > blanks.sum())
    is_other = (after != before) & ~np.isnan(before) & ~is_lost
    return bool(is_other.any() or (is_lost.any() and name in old.text.outline.inputs))


def _old_cells(old: State, new: State, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A name's values in the cells that it had, before and after. They are NaN where it has none."""
    old_node = old.require_graph().nodes[name]
    new_node = new.require_graph().nodes[name]
    before = _values_of(old, name)
    cells: tuple[np.ndarray, ...] = tuple(np.indices(old_node.shape, sparse=True))
    if old_node.layout is not None:
        cells, kept = old_node.layout.cells()
        before = before[kept]
    if len(old_node.axes) != len(new_node.axes):
        return before, np.full(before.shape, np.inf)

    exists: Any = True
    moved = []
    for positions, source, target in zip(cells, old_node.shown_axes, new_node.shown_axes, strict=True):
        places = _positions_in(target.domain, source.domain)[positions]
        exists = exists & (places >= 0)
        moved.append(places.clip(0))
    where = tuple(moved)
    if new_node.layout is not None:
        where, is_inside = new_node.layout.locate(np.broadcast_arrays(*moved))
        exists = exists & is_inside
    after = np.where(exists, _values_of(new, name)[where], np.nan)
    if old_node.domain and new_node.domain and not new_node.domain.numeric:
        codes = np.append(_positions_in(old_node.domain, new_node.domain), np.nan)
        after = codes[np.nan_to_num(after, nan=-1).astype(np.intp)]
    return before, after


def _values_of(state: State, name: str) -> np.ndarray:
    program, evidence = state.require()
    values = program.graph.constants.get(name, evidence.values.get(name, np.nan))
    return np.broadcast_to(np.asarray(values, dtype=float), program.graph.nodes[name].shape)


def _positions_in(target: Domain, source: Domain) -> np.ndarray:
    """For each label of the source, its position in the target, or -1."""
    return np.arange(source.size) if source == target else translation(source, target)


def _still_bound(state: State, stale: Mapping[str, Collection[str]]) -> DataError:
    outcomes = sorted({outcome for outcomes in stale.values() for outcome in outcomes})
    message = f"the old data for {quoted(outcomes)} is still bound, and does not go with the new {quoted(list(stale))}"
    hint = "to use the model on new rows, first drop all its evidence: `prior().given(...)`"
    if state.fitted_to:
        hint += "; or use `fit.predict(...)`, which keeps what the old rows said"
    else:
        hint += "; or use `infer().predict(...)`, which keeps what the old rows said"
    hint += f"; or, in the same call, give {quoted(outcomes)} again or unbind: {withdrawal(outcomes)}"
    return DataError(message, place_of(state.text.outline, outcomes[0]), hint)


# What a fitted model cannot take with it to new rows


def _what_new_rows_lose(old: State, new: State, values: Mapping[str, Any]) -> list[str]:
    nodes = old.require_graph().nodes
    rows = row_plates(old)
    given = [name for name, value in values.items() if value is not None and name in nodes]
    columns = [name for name in given if is_along(nodes[name], rows)]
    if not columns:
        return []
    warnings = []
    withheld = old.fitted_to - observed_names(old)
    if any(name in withheld or _has_other_rows(old, new, name) for name in columns):
        key = ("unfrozen summaries", old.text, old.fitted_to)  # finding them takes an elaboration
        warnings += old.require_graph().cached(key, lambda: unfrozen_summaries(old), old.evidence)
    shared = shared_unknowns(old)
    unknowns = [*shared.off_rows, *shared.across_rows]
    if unknowns and not observed_names(new) & resting_on(old, unknowns):
        warnings.append(
            f"with no outcomes, this model no longer knows what the fit's data said of {quoted(unknowns)}, "
            "and answers for the population; for the groups of the fit, use `fit.predict(...)`"
        )
    return warnings
