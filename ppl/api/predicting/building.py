"""The new model: the lines that a prediction needs, with the new data and with what stays of the old."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.api.binding import in_cases
from ppl.api.predicting.mentions import Mention, is_column, own_axes, plate_mentions
from ppl.api.predicting.old import Old
from ppl.api.predicting.plates import Plate
from ppl.api.predicting.readings import Fate, Reading, Readings
from ppl.api.predicting.roles import Roles, replaced_plates
from ppl.api.state import State, Text
from ppl.data.arrays import Data
from ppl.elaborate.binding.alignment import lay_out
from ppl.elaborate.binding.encoding import encode
from ppl.elaborate.binding.evidence import sure_cells
from ppl.elaborate.binding.excerpts import Excerpt, Pin
from ppl.elaborate.binding.given import owner
from ppl.elaborate.text.outline import mentions as names_in
from ppl.errors import DataError, Span
from ppl.infer.problem import defined_cells
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.traversal import walk
from ppl.syntax import tree as t

#: For each plate that keeps its members, the labels that it has in a model. Any other has its old ones.
Domains = Mapping[Plate, Domain]


def new_model(old: Old, new: Mapping[str, Data], readings: Readings, roles: Roles) -> State:
    """The model of the new data. It still observes any old sequences, which tell it how long each is."""
    mentions = plate_mentions(old, new)
    domains = {}
    for plate, reading in readings.items():
        if reading.members is not None:
            domains[plate] = _labels_shown(old, plate, reading, readings, roles)
    replaced = replaced_plates(readings)
    given = _labelled_alike(new, mentions, readings)
    given = {name: data for name, data in given.items() if name in roles.needed or name in old.sizes}
    columns = {name: data for name, data in given.items() if name not in old.sizes and is_column(old, name, data)}

    values, interventions = old_values(old, roles.needed, domains, replaced, roles.fresh)
    for name, data in given.items():
        is_imposed = name in old.outline.lines and old.is_given(name)
        target = interventions if is_imposed else values
        for key in [key for key in target if owner(old.outline, key) == name]:
            del target[key]
        if name not in columns:
            target[name] = _over_old_values(old, name, data, domains, replaced)

    all_domains: dict[Plate, Domain | None] = {plate: domains.get(plate, plate.domain) for plate in old.plates}
    for plate in replaced:
        del all_domains[plate]
        if not plate.is_cases:
            all_domains |= _labels_of_new_rows(plate, readings[plate], mentions.get(plate, []), given)
    state = excerpt_of(old, roles.needed, roles.statements, all_domains, values, interventions)

    assert state.excerpt is not None
    state = state._replace(excerpt=state.excerpt._replace(as_inputs=frozenset(roles.as_inputs)))

    has_new_cases = any(plate.is_cases for plate in replaced)
    if has_new_cases:
        state = state._replace(cases=None)
    if columns:
        state = in_cases(state, columns, _shared(old, roles))
    program = state.require_program()
    return state._replace(program=program, evidence=program.evidence)


def excerpt_of(
    old: Old,
    names: Collection[str],
    statements: Collection[Span],
    domains: Mapping[Plate, Domain | None],
    values: Mapping[str, Any],
    interventions: Mapping[str, Data],
) -> State:
    """Some of the old model's lines, on plates with these labels, and with this data."""
    state = old.state
    text = state.text
    if any(isinstance(line, t.Query) for line in text.statements):  # they may name the old rows
        text = Text([line for line in text.statements if not isinstance(line, t.Query)], text.source)
    read = names_in(*[line for name in names for line in old.outline.lines.get(name, ())])
    values = {**values, **{name: estimator for name, estimator in old.estimators.items() if name in read}}
    cases = state.cases
    if cases is not None:
        columns = [key for key, data in values.items() if _has_case_axis(old, key, data)]
        cases = cases._replace(columns=frozenset(columns), shared=tuple(name for name in cases.shared if name in names))
    excerpt = Excerpt(frozenset(names), frozenset(statements), tuple(_pins(old, names, domains)))
    return State(text, values, interventions, cases=cases, excerpt=excerpt, seen=state.seen)


def _has_case_axis(old: Old, key: str, data: Any) -> bool:
    if key not in old.axes:
        return key in old.columns
    return isinstance(data, Data) and is_column(old, key, data)


def _shared(old: Old, roles: Roles) -> tuple[str, ...]:
    """The variables of which there is one for all the new cases."""
    if old.state.cases is not None:
        return tuple(name for name in old.state.cases.shared if name in roles.needed)
    return tuple(sorted(old.informed & roles.needed - roles.fresh))


def stale_data(
    old: Old, new: Mapping[str, Data], readings: Readings, roles: Roles, redrawn: Collection[str]
) -> set[str]:
    """The variables whose old data is in the new model only for its labels."""
    replaced = replaced_plates(readings)
    stale = set()
    for name in roles.needed.difference(new):
        if old.is_along(name, replaced):
            is_stale = name in redrawn  # any data that it has left was given for every row
        else:
            is_stale = name in roles.fresh or name not in old.data
        if is_stale:
            stale.add(name)
    return stale


def without_evidence_on(state: State, names: Collection[str]) -> State:
    """The new model with no evidence on some variables, but in the cells that it does not explain."""
    program, evidence = state.require()
    graph = program.graph
    values = dict(evidence.values)
    for name in values.keys() & names:
        node = graph.nodes[name]
        sure = sure_cells(graph, node)
        cells = np.where(defined_cells(graph, node), np.nan if sure is None else sure, values.pop(name))
        if not np.isnan(cells).all():
            values[name] = cells
    return state._replace(evidence=evidence._replace(values=values))


# Labels


def _labels_shown(old: Old, plate: Plate, reading: Reading, readings: Readings, roles: Roles) -> Domain:
    """Just the members that the new data lists, if the model means the same without the others."""
    assert reading.members is not None
    if reading.listed is None or reading.listed == reading.members or plate not in old.row_plates:
        return reading.members
    if plate.is_lagged or plate.is_spelt_out or roles.needed.intersection(plate.subscripts):
        return reading.members
    for name in roles.needed:
        node = old.graph.nodes[name]
        if node.layout and old.is_along(name, [plate]) and not old.is_along(name, replaced_plates(readings)):
            return reading.members
        is_kept = name in old.informed and name not in roles.fresh
        if not is_kept and runs_over(node.expr, plate):
            return reading.members
    return reading.listed


def runs_over(expr: ir.Expr, plate: Plate) -> bool:
    """Whether an expression reads a plate as a whole, as a sum or a vector does."""
    return any(index.domain is plate.domain for part in walk(expr) for index in part.binds)


def _labels_of_new_rows(
    plate: Plate, reading: Reading, mentions: list[Mention], given: Collection[str]
) -> dict[Plate, Domain | None]:
    """What to pin a plate of new rows to. With None the data says, and with nothing the text."""
    if any(mention.axis is None for mention in mentions):  # its size is given anew
        return {}
    labelled = [mention.labels for mention in mentions if mention.labels is not None]
    is_read = any(mention.name in given for mention in mentions) or not mentions
    if labelled or not mentions:
        return {plate: None if is_read else Domain(labelled[0])}

    old = plate.domain.labels
    length = mentions[0].length
    if isinstance(old, range) and reading.fate is Fate.TIED_ROWS:
        return {plate: Domain(range(old.stop, old.stop + length))}
    if isinstance(old, range) and plate.is_declared:
        return {plate: Domain(range(old.start, old.start + length))}
    if plate.is_declared and (length == len(old) or plate.is_counted or plate.is_spelt_out):
        return {}
    return {plate: None if is_read else Domain(range(length))}


def _pins(old: Old, names: Collection[str], domains: Mapping[Plate, Domain | None]) -> Iterator[Pin]:
    for name in sorted(names):
        plates = own_axes(old, name) if name in old.axes else ()
        for axis in range(-len(plates), 0):
            if plates[axis] in domains:
                yield Pin(name, axis, domains[plates[axis]], plates[axis].title)
        labels = old.labels.get(name)
        if labels is not None and labels in domains and (labels.along or not labels.has_declaration):
            yield Pin(name, None, domains[labels], labels.title)


def _labelled_alike(
    new: Mapping[str, Data], mentions: Mapping[Plate, list[Mention]], readings: Readings
) -> dict[str, Data]:
    """An array with no labels goes by the positions of the labelled ones beside it, as it does in `given`."""
    new = dict(new)
    for plate, reading in readings.items():
        if reading.listed is None:
            continue
        orders = {tuple(mention.labels) for mention in mentions[plate] if mention.labels is not None}
        for mention in mentions[plate]:
            if mention.labels is not None or mention.axis is None:
                continue
            if len(orders) > 1 or mention.length != reading.listed.size:
                message = f"the new `{mention.name}` has no labels along {plate.title}, and the others do not tell them"
                raise DataError(message, hint="label it as they are")
            data = new[mention.name]
            axes = [data.axis(number) for number in range(len(data.shape))]
            axes[mention.axis] = tuple(reading.listed.labels)
            new[mention.name] = replace(data, axes=tuple(axes), numbered=False)
    return new


# Values


def old_values(
    old: Old, names: Collection[str], domains: Domains, replaced: Collection[Plate], fresh: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Data]]:
    """The data and the interventions of some names that stay, laid out along the plates' new labels."""
    state = old.state
    changed = [plate for plate, domain in domains.items() if domain is not plate.domain]

    def stays_as_it_is(key: str, data: Any) -> bool:
        name = owner(old.outline, key)
        if name not in names:
            return False
        if name not in old.axes:
            return True
        is_for_every_cell = key == name and not getattr(data, "shape", ())
        is_for_every_case = key not in old.columns and not set(own_axes(old, name)).intersection(replaced)
        return is_for_every_cell or is_for_every_case or not old.is_along(name, replaced)

    bound = old.bound
    values: dict[str, Any] = {name: None for name in names if name in old.outline.written}
    values |= {key: data for key, data in bound.items() if stays_as_it_is(key, data)}
    interventions = {key: data for key, data in state.interventions.items() if stays_as_it_is(key, data)}

    for name in names:
        if name not in old.axes or old.is_along(name, replaced) or old.graph.nodes[name].layout:
            continue
        is_moved = old.is_along(name, changed)
        if name in old.data:
            array = old.data[name]
            if name in fresh:  # only the cells that no line defines stay, as inputs
                array = np.where(defined_cells(old.graph, old.graph.nodes[name]), np.nan, array)
            _set_whole(old, values, name, as_data_of(old, name, moved(old, name, array, domains), domains))
        elif name in old.outline.lines:
            _set_whole(old, values, name, None)
        elif old.has_values(name) and (is_moved or getattr(bound.get(name), "by_key", None)):
            array = moved(old, name, old.graph.constants[name], domains)
            _set_whole(old, values, name, as_data_of(old, name, array, domains))
        if is_moved and name in old.program.interventions and not _is_set_throughout(state, name):
            array = moved(old, name, old.program.interventions[name], domains)
            in_one_case = array if own_axes(old, name) == old.axes[name] else array[0]
            _set_whole(old, interventions, name, as_data_of(old, name, in_one_case, domains))
    return values, interventions


def _is_set_throughout(state: State, name: str) -> bool:
    return name in state.interventions and not state.interventions[name].shape


def _set_whole(old: Old, values: dict[str, Any], name: str, data: Data | None) -> None:
    """A value for a whole name takes the place of those for its cells."""
    for key in [key for key in values if "[" in key and owner(old.outline, key) == name]:
        del values[key]
    values[name] = data


def positions_in(source: Domain, target: Domain) -> np.ndarray:
    """For each label of `target`, its position in `source`, or -1."""
    positions = [source.position(label) for label in target.labels]
    return np.array([-1 if position is None else position for position in positions])


def moved(old: Old, name: str, array: np.ndarray, domains: Domains) -> np.ndarray:
    """A name's old values along the plates' new labels. Those of new members are missing."""
    array = np.asarray(array, dtype=float)
    for axis, plate in enumerate(old.axes[name]):
        domain = domains.get(plate, plate.domain)
        if domain is not plate.domain:
            blank = np.full_like(array.take([0], axis), np.nan)
            array = np.concatenate([array, blank], axis).take(positions_in(plate.domain, domain), axis)
    return array


def value_domain(old: Old, name: str, domains: Domains) -> Domain | None:
    """The labels whose positions a name's array holds, if they are text."""
    domain = old.graph.nodes[name].domain
    if domain is None or domain.numeric:
        return None
    plate = old.labels.get(name)
    return domain if plate is None else domains.get(plate, domain)


def as_data_of(old: Old, name: str, array: np.ndarray, domains: Domains) -> Data:
    """An array as the model holds it, as data again. Its axes go by position, since the plates' labels are pinned."""
    zone = getattr(old.state.values.get(name), "time_zone", None)
    domain = value_domain(old, name, domains)
    if domain is None:
        return Data(array, time_zone=zone)
    codes = np.where(np.isnan(array), -1, array).astype(np.intp)
    return Data(codes, tuple(domain.labels), time_zone=zone)


def _over_old_values(old: Old, name: str, data: Data, domains: Domains, replaced: Collection[Plate]) -> Data:
    """New data for some members of a plate. The other members keep their old values."""
    node = old.graph.nodes.get(name)
    if node is None or not any(data.axes) or node.layout or old.is_along(name, replaced) or name in old.outcomes:
        return data
    if name in old.data:
        before = old.data[name]
    elif old.is_given(name):
        before = {**old.graph.constants, **old.program.interventions}[name]
    else:
        return data
    axes = [
        ir.Index(index.name, domains.get(plate, plate.domain))
        for index, plate in zip(node.axes, old.axes[name], strict=True)
    ]
    if len(axes) != len(data.shape):
        return data
    values = encode(replace(node, axes=tuple(axes)), data, value_domain(old, name, domains))
    after = lay_out(name, data, axes, values, node.span)
    is_given = lay_out(name, data, axes, np.ones_like(values), node.span) == 1
    return as_data_of(old, name, np.where(is_given, after, moved(old, name, before, domains)), domains)
