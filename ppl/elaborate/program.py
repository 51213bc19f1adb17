"""Elaborate a whole model: from its outline and its data to a graph and its evidence."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.data.arrays import Data
from ppl.elaborate.binding.alignment import keyed_columns
from ppl.elaborate.binding.evidence import check_observable, constrained_names, join_evidence, refuse_outside_sequences
from ppl.elaborate.binding.excerpts import pin_plates
from ppl.elaborate.binding.future_inputs import add_future_inputs
from ppl.elaborate.binding.given import Assignments, Given, intervene, replaceable_names
from ppl.elaborate.binding.sequences import find_sequences
from ppl.elaborate.binding.withheld import recall_labels, with_input_cells
from ppl.elaborate.context import Context, Seen
from ppl.elaborate.decimals import mend_recurrences
from ppl.elaborate.distributions.angles import turns_told, untyped_angles
from ppl.elaborate.domains.absent_labels import check_codes
from ppl.elaborate.domains.label_order import (
    check_unordered,
    ordinal_names,
    read_unordered,
    require_orders,
    unordered_labels,
)
from ppl.elaborate.domains.reader import declare_plates
from ppl.elaborate.expressions.sparse_sums import densify_inputs
from ppl.elaborate.graph import assemble_graph
from ppl.elaborate.reader import Reader
from ppl.elaborate.statements import step_checks
from ppl.elaborate.statements.fields import join_fields
from ppl.elaborate.statements.inputs import Misspelt
from ppl.elaborate.statements.names import Names
from ppl.elaborate.statements.potentials import read_potential
from ppl.elaborate.statements.questions import check_asked, read_observation, read_question
from ppl.elaborate.text.constants import as_lack_of_data
from ppl.elaborate.text.measures import measures_in
from ppl.elaborate.text.outline import Outline, question_name
from ppl.elaborate.time.horizon import Forecast, Future, Horizon, Window, check_horizon, futures, set_horizon
from ppl.elaborate.time.open_inputs import open_inputs
from ppl.elaborate.time.steps import refuse_counted_row_numbers
from ppl.elaborate.time.window_events import for_window
from ppl.errors import DataError, Incomplete, ModelError
from ppl.ir.domain import Domain
from ppl.ir.evidence import NO_EVIDENCE, absorb
from ppl.ir.graph import Event, Evidence, Graph, Question
from ppl.ir.order import components
from ppl.ir.placeholders import decide, derive
from ppl.ir.validate import check_reads
from ppl.ir.watched import Watched
from ppl.runtime.resources import without_collecting
from ppl.syntax import tree as t

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Program:
    """An elaborated model. Inference needs only its graph and its evidence."""

    graph: Graph
    evidence: Evidence
    #: What the file's `query` lines ask: nodes by name, and questions by their text.
    asked: tuple[str, ...] = ()
    questions: Mapping[str, Question] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: The variables whose data can be replaced by other unlabelled data with no change to the graph.
    replaceable: frozenset[str] = frozenset()
    #: The values that interventions impose, with NaN in the other cells.
    interventions: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The indexes whose plates are stepped through in order.
    lagged: frozenset[str] = frozenset()
    #: In a forecast, for each name along time: its cells at the new steps.
    future: Mapping[str, Future] = field(default_factory=dict)
    #: For each name that is the size of a plate, that plate's domain.
    sizes: Mapping[str, Domain] = field(default_factory=dict)
    #: The labels that the text relies on its data to have.
    seen: Seen = field(default_factory=dict)
    #: The variables and the indexes whose labels have no order, each with those labels.
    unordered: Mapping[str, Domain] = field(default_factory=dict)
    #: The variables whose text labels have an order that means something.
    ordinal: frozenset[str] = frozenset()
    #: The names whose labels count from 0 only because they are the positions of an array.
    coded: frozenset[str] = frozenset()
    #: In a window: the inputs along time that may take other values with no change to the graph, each with its labels.
    open_inputs: Mapping[str, Domain | None] = field(default_factory=dict)
    #: In a window: the `observe` lines as they were written. The evidence shows only what they say of its own steps.
    observe_lines: tuple[Event, ...] = ()


def elaborate(outline: Outline, given: Given) -> Program:
    """A model that only lacks data raises `Incomplete`, so that it can be elaborated again once it is given some."""
    program, _ = elaborate_with_context(outline, given)
    return program


@without_collecting()
def elaborate_with_context(outline: Outline, given: Given) -> tuple[Program, Context]:
    """The program, and the context that knows what each part of the text was read as."""
    try:
        return _elaborate(outline, given)
    except (ModelError, DataError) as error:
        ungiven = [name for name in outline.named_numbers if given.values.get(name) is None]
        if not ungiven or isinstance(error, Incomplete):
            raise
        failure = as_lack_of_data(error, ungiven[0], outline.inputs[ungiven[0]])
    # A `pi` that was read as the number may be the user's own. A fault that is there either way is raised as it is.
    as_users_own = copy(outline)
    as_users_own.named_numbers = set()
    with suppress(Incomplete):
        _elaborate(as_users_own, given)
    raise failure


def _elaborate(outline: Outline, given: Given) -> tuple[Program, Context]:
    bindings = {key: data for key, data in given.values.items() if data is not None}
    context = Context(outline, {**given.withheld, **bindings}, given.seen)
    if isinstance(given.horizon, Window):
        context.constants = Watched({})

    # 1. Read the text and the data. This gathers clues about the plates, and builds nothing.
    reading = _read_text(context)
    observed = Assignments(context, given.values)
    imposed = Assignments(context, given.interventions)
    for merge in context.deferred:
        merge()
    realigned = keyed_columns(context)
    if realigned:  # only the reading tells which columns go by a key, and it must then start again
        return elaborate_with_context(outline, _with_realigned(given, realigned))

    # 2. Settle which cells there are.
    withheld = _lay_out_plates(context, given, observed)

    # 3. Build the IR: a node for each name, and an expression for each `observe`, `query` and potential.
    _build_nodes(context, reading.names)
    interventions = intervene(context, imposed)
    context.interventions = interventions
    events, questions = _build_statements(context, reading, given.horizon)
    for check in context.last_checks:
        check()
    check_unordered(context)
    require_orders(context)
    coded = check_codes(context)

    # 4. Order the nodes into a graph, and check what they read.
    values = observed.arrays()
    wholly_observed = []
    if context.integrals:  # the model has densities of its own, as few do
        from ppl.elaborate.distributions.integrals import integrate_densities, needing_all_data
        from ppl.elaborate.text.factors import rewritten

        findings = integrate_densities(context, values)
        if any(findings):  # some are not as they were taken to be, and so the text must be read again
            return _elaborate(outline.with_statements(rewritten(outline.statements, findings, values)), given)
        wholly_observed = list(needing_all_data(context))
    graph = assemble_graph(context, values, endless=isinstance(given.horizon, Window))
    events = [step_checks.drop_from_event(context, event) for event in events]
    _check_graph(context, graph, events, given.horizon)

    # 5. Join the `observe` lines with the data.
    values = with_input_cells(context, graph, withheld, values)
    observe_lines = tuple(events)
    events, shifted = for_window(context, graph, events, given.horizon)
    written = derive(_written_evidence, graph, events) if events else NO_EVIDENCE
    if shifted:
        written = written._replace(events=written.events + shifted)
    refuse_counted_row_numbers(context)
    check_observable(graph, values, observed.with_labels_checked)
    evidence = derive(join_evidence, graph, events, written, values, interventions, observed.withdrawn())
    turns = turns_told(context, graph, evidence)
    if turns:  # some angles' ranges are known only now, and their distributions must be built over those
        program, context = _elaborate(outline, given._replace(seen={**given.seen, **turns}))
        return replace(program, seen={**program.seen, **turns}), context

    entangled = {*interventions, *observed.named_by_cell, *wholly_observed, *untyped_angles(graph)}
    entangled.update(decide(constrained_names, written))
    program = Program(
        graph=graph,
        evidence=evidence,
        asked=reading.asked,
        questions=questions,
        warnings=tuple(dict.fromkeys(context.warnings)),
        notes=tuple(context.notes),
        replaceable=replaceable_names(context, graph) - entangled,
        interventions=interventions,
        lagged=frozenset(name for name in outline.indexes if context.axis(name).root.lagged),
        future=futures(context, given.horizon),
        sizes=_given_sizes(context),
        seen=context.seen,
        unordered=unordered_labels(context),
        ordinal=ordinal_names(context),
        coded=coded,
        open_inputs=open_inputs(context, graph),
        observe_lines=observe_lines if isinstance(given.horizon, Window) else (),
    )
    return program, context


def _written_evidence(graph: Graph, events: Sequence[Event]) -> Evidence:
    """What the `observe` lines say."""
    written = absorb(graph, NO_EVIDENCE, events, inputs=True)
    refuse_outside_sequences(graph, written.values)
    return written


def _with_realigned(given: Given, columns: Mapping[str, Data]) -> Given:
    values = dict(given.values)
    withheld = dict(given.withheld)
    for name, column in columns.items():
        if values.get(name) is None:
            withheld[name] = column
        else:
            values[name] = column
    return given._replace(values=values, withheld=withheld)


class _Reading(NamedTuple):
    """What the first pass leaves for the second, beside the symbols: functions that will build the statements."""

    #: The names that have a line or a declaration, each after those that it reads.
    names: list[str]
    asked: tuple[str, ...]
    observations: list[Callable[[], list[Event]]]
    questions: list[Callable[[], Question]]
    potentials: list[Callable[[], Event]]


def _read_text(context: Context) -> _Reading:
    outline = context.outline
    names = Names(context)
    context.term = Reader(context, names.symbol).term
    parents_first = [name for group in components(outline.parents) for name in group]
    queried = [question for line in outline.of_kind(t.Query) for question in line.questions]
    asked = [question for question in queried if not measures_in(question)]
    measures = [measure for question in queried for measure in measures_in(question)]

    lacks = _Lacks()
    lacks.each(partial(declare_plates, context), [line.binders for line in outline.of_kind(t.Plates)])
    lacks.each(names.read, parents_first)
    lacks.each(partial(check_asked, context), asked)
    observations = lacks.each(partial(read_observation, context), outline.of_kind(t.Observe))
    questions = lacks.each(partial(read_question, context), measures)
    potentials = lacks.each(partial(read_potential, context), outline.potentials)
    lacks.each(partial(read_unordered, context), outline.of_kind(t.Unordered))
    lacks.report()
    asked_names = tuple(dict.fromkeys(map(question_name, asked)))
    return _Reading(parents_first, asked_names, observations, questions, potentials)


def _lay_out_plates(context: Context, given: Given, observed: Assignments) -> Mapping[str, Data]:
    """Give the plates their cells. Return the withheld data that still has a place in them."""
    if given.excerpt is not None:
        pin_plates(context, given.excerpt)
    withheld = recall_labels(context, given)
    for leave_clue in context.last_clues:
        leave_clue()
    if given.horizon is not None:
        set_horizon(context, given.horizon)
    find_sequences(context, [*context.bindings.items(), *given.interventions.items()])
    observed.check_ranks()
    if isinstance(given.horizon, Forecast):
        add_future_inputs(context, given.horizon)
    return withheld


def _build_nodes(context: Context, parents_first: Sequence[str]) -> None:
    lacks = _Lacks()
    lacks.each(context.node, [*parents_first, *context.symbols])
    lacks.report()
    mend_recurrences(context)


def _build_statements(
    context: Context, reading: _Reading, horizon: Horizon | None
) -> tuple[list[Event], dict[str, Question]]:
    """Build the events that are observed and the questions that are asked. The potentials go into their fields."""
    events = [event for build in reading.observations for event in build()]
    questions = [build() for build in reading.questions]
    potentials = [build() for build in reading.potentials]
    context.compute_constants(list(context.nodes))
    step_checks.drop_from_nodes(context)
    potentials = [step_checks.drop_from_event(context, event) for event in potentials]
    join_fields(context, potentials, horizon)
    densify_inputs(context, [*events, *potentials], questions)
    return events, {" ".join(question.span.text.split()): question for question in questions}


def _check_graph(context: Context, graph: Graph, events: Sequence[Event], horizon: Horizon | None) -> None:
    if horizon is not None:
        check_horizon(context, graph, events, horizon)
    if not isinstance(horizon, Window):  # whose first steps read the window before
        check_reads(graph)


def _given_sizes(context: Context) -> dict[str, Domain]:
    sizes = {}
    for line in context.outline.of_kind(t.Plates):
        for binder in line.binders:
            if isinstance(binder.domain, t.Name) and binder.domain.id in context.bindings:
                sizes[binder.domain.id] = context.axis(binder.index.id).domain
    return sizes


class _Lacks:
    """Holds back each lack of data until all the work has been tried, so that it hides no fault in the text."""

    def __init__(self) -> None:
        self._errors: list[Incomplete] = []

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        results = []
        for item in items:
            try:
                results.append(work(item))
            except Incomplete as error:
                self._errors.append(error)
        return results

    def report(self) -> None:
        """Raise the first lack, or by preference one that looks like a slip."""
        slips = [error for error in self._errors if isinstance(error, Misspelt)]
        if self._errors:
            raise (slips or self._errors)[0]
