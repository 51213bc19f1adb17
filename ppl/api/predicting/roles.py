"""Which names a prediction needs, which of its variables are drawn afresh, and which `observe` lines still hold."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ppl.api.predicting.mentions import own_axes
from ppl.api.predicting.old import Old
from ppl.api.predicting.plates import Plate
from ppl.api.predicting.readings import Fate, Readings
from ppl.data.arrays import Data
from ppl.elaborate.text.lines import EDGES
from ppl.elaborate.text.outline import mentions
from ppl.errors import DataError, Span, Unsupported, quoted
from ppl.ir import expr as ir
from ppl.ir.layout import shown_domain
from ppl.ir.traversal import walk
from ppl.syntax import tree as t


class Roles(NamedTuple):
    #: The variables, parameters and inputs of the new model.
    needed: set[str]
    #: The variables that keep neither their old data nor their posterior.
    fresh: set[str]
    #: The places of the `observe` lines and the potentials of the new model.
    statements: set[Span]
    #: The covariates that the new model takes as plain inputs, without their lines.
    as_inputs: set[str]


def replaced_plates(readings: Readings) -> list[Plate]:
    return [plate for plate, reading in readings.items() if reading.fate in (Fate.ROWS, Fate.TIED_ROWS)]


def growing_plates(readings: Readings) -> list[Plate]:
    """The plates whose new cells are drawn given the old ones."""
    plates = []
    for plate, reading in readings.items():
        has_new_members = reading.members is not None and reading.members is not plate.domain
        if has_new_members or reading.fate is Fate.TIED_ROWS:
            plates.append(plate)
    return plates


def lacking_inputs(old: Old, new: Mapping[str, Data], readings: Readings) -> set[str]:
    """The inputs along the plates of new rows that the new data does not give."""
    lacking = set()
    for plate in replaced_plates(readings):
        for name in plate.along:
            if not old.is_given(name) or name in new or old.has_formula(name):
                continue
            if plate.is_cases and name not in old.columns:  # it was given for every case
                continue
            lacking.add(name)
    return lacking


def find_roles(
    old: Old,
    new: Mapping[str, Data],
    readings: Readings,
    asked: Collection[str],
    redrawn: Collection[str],
    echoed: Collection[str],
) -> Roles:
    """The last three are the `names`, the `redrawn` and the `echoed` of the prediction's `Subjects`."""
    observed_anew = [name for name in new if not old.is_given(name)]
    observations = list(_observations_of_new_rows(old, new, readings, echoed))
    as_inputs = _covariates_without_causes(old, new, readings, asked)
    needed = old.needed_by([*asked, *observed_anew, *mentions(*observations)], stop=as_inputs)
    needed |= old.needed_by(_sequences_for(old, new, readings, needed))
    fresh = _fresh(old, new, readings, redrawn, needed)

    for line in old.outline.of_kind(t.Observe):
        if line.span not in old.own_observations and mentions(line) & fresh:  # it is part of a `def`
            observations.append(line)
            needed |= old.needed_by(mentions(line))
    fields = [name for name in needed if old.graph.nodes[name].field]
    statements = {line.span for line in (*observations, *old.potentials_of(fields))}

    _refuse_lack(old, lacking_inputs(old, new, readings) & needed, readings)
    for plate in old.sample_plates.intersection(replaced_plates(readings)):
        _refuse_to_mix_rows(old, plate, needed - (old.informed - fresh), readings)
    _refuse_to_observe_kept(old, [name for name in observed_anew if name in old.latent and name not in fresh])
    return Roles(needed, fresh, statements, as_inputs)


def _covariates_without_causes(
    old: Old, new: Mapping[str, Data], readings: Readings, asked: Collection[str]
) -> set[str]:
    """In x -> m -> y, new values of `m` are enough for `y`, unless they are evidence on an unknown of the new rows."""
    unexplained = old.outline.descendants(lacking_inputs(old, new, readings))
    replaced = replaced_plates(readings)
    covariates = set()
    for name in unexplained & new.keys() & old.observed.difference(old.outcomes, asked):
        causes = old.graph.ancestors([name]).intersection(old.outline.random) - {name}
        if not any(old.is_along(cause, replaced) for cause in causes):
            covariates.add(name)
    return covariates


def _sequences_for(old: Old, new: Mapping[str, Data], readings: Readings, needed: set[str]) -> list[str]:
    """Where sequences differ in length, the data that says how long each is."""
    if not any(old.graph.nodes[name].layout for name in needed):
        return [name for name, data in new.items() if data.places and name in old.outline.data]
    replaced = replaced_plates(readings)
    with_steps = [name for name, node in old.graph.nodes.items() if node.layout and name in old.bound]
    return [name for name in with_steps if name in new or not old.is_along(name, replaced)]


# What is drawn afresh


def _fresh(
    old: Old, new: Mapping[str, Data], readings: Readings, redrawn: Collection[str], needed: set[str]
) -> set[str]:
    graph = old.graph
    variables = [name for name in graph.variables if name in needed]
    renewed = [plate for plate, reading in readings.items() if reading.fate is Fate.RENEWED]
    covariates = old.observed.difference(old.outcomes)
    fresh = {name for name in variables if old.is_along(name, replaced_plates(readings))}
    fresh |= {name for name in variables if old.is_along(name, renewed) and name not in covariates}
    fresh |= {name for name in variables if name in new and name in old.outcomes}
    fresh |= _observations_behind(old, redrawn)

    # An observed effect of something that has changed cannot keep its value.
    kept = old.latent - old.noise - fresh
    effects = old.outline.descendants([*new, *fresh], stop=kept)
    fresh |= (effects & old.observed & needed).difference(new)
    for name in list(fresh):
        if name in old.observed or name in old.outcomes:
            fresh |= _noise_of(old, name, readings)
    return fresh - _tied_to_old_cells(old, readings, needed)


def _observations_behind(old: Old, names: Collection[str]) -> set[str]:
    """The observed variables among some names, and the outcomes that the others are functions of."""
    observations = {name for name in names if name in old.observed}
    seen = set(names)
    stack = list(names)
    while stack:
        name = stack.pop()
        node = old.graph.nodes[name]
        if name in old.outcomes:
            observations.add(name)
        elif node.role == "deterministic" and name not in old.observed:
            stack += node.parents - seen
            seen |= node.parents
    return observations


def _noise_of(old: Old, outcome: str, readings: Readings) -> set[str]:
    """The latent variables that are drawn again with an outcome.

    Those are its rows' own finite unknowns, such as the component of a mixture, unless new data picks rows by label.
    """
    nodes = old.graph.nodes
    plates = old.axes.get(outcome, ())[: len(nodes[outcome].plates)]
    are_same_rows = all(readings[plate].fate is Fate.RENEWED for plate in plates if plate in readings)

    def is_own(name: str) -> bool:
        if nodes[name].domain is None:
            return False
        if nodes[name].field is not None and nodes[name].field is nodes[outcome].field:
            return are_same_rows
        axes = old.axes.get(name, ())
        is_in_def = name.startswith(f"{outcome}.") and set(plates) <= set(axes)
        return is_in_def or (are_same_rows and bool(plates) and plates[0] in axes)

    noise = set()
    seen = {outcome}
    stack = [outcome]
    while stack:
        child = nodes[stack.pop()]
        for name in child.parents.union(child.field.names if child.field else ()) - seen:
            seen.add(name)
            if nodes[name].role == "deterministic" and name not in old.observed:
                stack.append(name)
            elif name in old.noise or (name in old.latent and is_own(name)):
                noise.add(name)
                stack.append(name)
    return noise


def _tied_to_old_cells(old: Old, readings: Readings, needed: set[str]) -> set[str]:
    """The vectors along plates that grow, with what they rest on. Their new entries depend on the old ones."""
    growing = growing_plates(readings)
    others = [plate for plate in replaced_plates(readings) if plate not in growing]
    vectors = []
    for name in old.informed & needed:
        if old.graph.nodes[name].event_rank and old.axes[name][-1] in growing and not old.is_along(name, others):
            vectors.append(name)
    return old.graph.ancestors(vectors)


# `observe` lines


def _observations_of_new_rows(
    old: Old, new: Mapping[str, Data], readings: Readings, echoed: Collection[str]
) -> Iterator[t.Observe]:
    """An `observe` line is old data, unless it is said of every row, and the new rows have all that it reads."""
    replaced = replaced_plates(readings)
    cannot_be_known = old.outline.descendants(lacking_inputs(old, new, readings))
    for line in old.outline.of_kind(t.Observe):
        names = mentions(line)
        if line.span not in old.own_observations or not any(old.is_along(name, replaced) for name in names):
            continue
        if names & cannot_be_known or _names_a_row(old, line, replaced):
            continue
        if not (names.intersection(echoed) and _gives_outcomes(line)):
            yield line


def _names_a_row(old: Old, line: t.Observe, plates: Collection[Plate]) -> bool:
    for node in t.walk(line):
        if not isinstance(node, t.Subscript) or not isinstance(node.base, t.Name) or node.base.id not in old.axes:
            continue
        for item, plate in zip(node.items, own_axes(old, node.base.id), strict=False):
            if plate in plates and not isinstance(item, t.Whole) and not mentions(item).difference(EDGES):
                return True
    return False


def _gives_outcomes(line: t.Observe) -> bool:
    """Whether a line says how each row came out, as censoring and `observe y[i] = a[i] - b[i]` do."""
    equations = [event for event in line.events if isinstance(event, t.Chain) and event.operators[0] in ("=", "==")]
    return line.where is not None or bool(equations)


# Errors


def _refuse_lack(old: Old, lacking: set[str], readings: Readings) -> None:
    if not lacking:
        return
    names = sorted(lacking)
    plate = next(plate for plate in replaced_plates(readings) if names[0] in plate.along)
    if plate.is_cases:
        raise DataError(
            f"the new cases need {quoted(names)}", old.graph.nodes[names[0]].span, "give every column that is read"
        )
    hint = "give it for the new rows; or, for the old rows with other inputs, pass `along=[]`"
    raise DataError(f"the new rows of {plate.title} need {quoted(names)}", old.graph.nodes[names[0]].span, hint)


def _refuse_to_mix_rows(old: Old, plate: Plate, computed: set[str], readings: Readings) -> None:
    """Refuse a row that reads one particular row, or a summary of all that cannot be frozen, such as `mean(e)`."""
    read_by_rows = old.needed_by(name for name in computed if name in plate.along)
    for name in sorted(read_by_rows & computed):
        node = old.graph.nodes[name]
        for part in walk(node.expr):
            if _is_over_all_rows(part, plate, replaced_plates(readings)):
                message = f"`{name}` reduces over all of {plate.title}, so new rows would change what it means"
                hint = "add the new rows to the data, with their outcomes missing, and infer"
                raise Unsupported(message, node.span, hint)
            if readings[plate].fate is Fate.ROWS and not plate.is_lagged and _is_of_one_row(old, part, plate):
                message = f"`{name}` reads one row of {plate.title}, which could be an old row or a new one"
                raise Unsupported(message, part.span, "give that value as an input of its own")


def _is_over_all_rows(part: ir.Expr, plate: Plate, replaced: Collection[Plate]) -> bool:
    """A reduction that each new row or each new sequence has for itself, as `mean(u[s])` is, does not count."""
    if not isinstance(part, ir.Reduce) or shown_domain(part.index) is not plate.domain:
        return False
    if not part.names:  # it only counts, for a mean
        return False
    return not any(shown_domain(index) is rows.domain for index in part.free for rows in replaced)


def _is_of_one_row(old: Old, part: ir.Expr, plate: Plate) -> bool:
    if not isinstance(part, ir.Read):
        return False
    pairs = zip(old.axes.get(part.name, ()), part.args, strict=False)
    return any(axis is plate and isinstance(subscript, ir.Const) for axis, subscript in pairs)


def _refuse_to_observe_kept(old: Old, names: list[str]) -> None:
    if names:
        message = f"`{names[0]}` is no input: it is an unknown, which keeps its posterior"
        hint = "to observe it use `given`, or to set it use `do`; then infer again"
        raise DataError(message, old.graph.nodes[names[0]].span, hint)
