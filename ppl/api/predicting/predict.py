"""From a request to its prediction, step by step."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from ppl.api.binding import warn_of_change
from ppl.api.inferred import Inferred, Request, Source
from ppl.api.old_or_new import refuse_unclear
from ppl.api.plates import forecast_index, time_index
from ppl.api.predicting.answering import Answerer
from ppl.api.predicting.building import new_model, stale_data, without_evidence_on
from ppl.api.predicting.forecast import forecast
from ppl.api.predicting.growing import Growth
from ppl.api.predicting.idle import idle_inputs
from ppl.api.predicting.mentions import by_their_keys
from ppl.api.predicting.old import Old
from ppl.api.predicting.other_rows import refuse_counts_of_rows, refuse_cross_reads
from ppl.api.predicting.past import Past, Prediction, Saved
from ppl.api.predicting.readings import Fate, Reader, Readings
from ppl.api.predicting.roles import find_roles
from ppl.api.predicting.soft import refuse_to_redraw
from ppl.api.predicting.subjects import (
    Subjects,
    default_subjects,
    given_whole,
    named_subjects,
    notes_on,
    observed_anew,
    set_aside,
)
from ppl.api.state import State
from ppl.api.summaries import with_summaries_frozen
from ppl.data.arrays import Data
from ppl.elaborate.text.outline import question_name
from ppl.errors import ImpossibleEvidence, ModelError, TooLarge, Unsupported, warn
from ppl.infer import planner
from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import EvidenceQuery
from ppl.infer.result import MarginalsResult
from ppl.ir.domain import Domain
from ppl.ir.layout import shown_domain


def predict(source: Source, memory: float, saved: Saved | None = None) -> Inferred:
    """A prediction that was `saved` has its model built again, and is not answered again."""
    request = source.request
    if request.steps is None:
        prediction = _with_new_data(source, memory, saved)
    else:
        state = _with_past_summarised(source.state, request)
        past = Past(state, state.problem(memory), source.sampled, request.options)
        prediction = forecast(past, request, request.steps, saved)
    return Inferred(prediction.state, prediction.problem, prediction.asked, prediction.result, None, source)


def _with_past_summarised(state: State, request: Request) -> State:
    """The model in which a summary of the old steps, such as `mean(u)`, keeps its value in a forecast."""
    index = forecast_index(state, request.along[0] if request.along else None)
    return with_summaries_frozen(state, [shown_domain(time_index(state.require_graph(), index))])


def _with_new_data(source: Source, memory: float, saved: Saved | None) -> Prediction:
    request = source.request

    # 1. What does the new data mean for each plate?
    old = Old(source.state)
    subjects = named_subjects(old, request.names)
    old, new, readings = _read(old, request, subjects)

    # 2. Which variables are drawn afresh, and which are kept?
    if not subjects.are_named:
        subjects = default_subjects(old, new, readings)
    roles = find_roles(old, new, readings, subjects.names, subjects.redrawn, subjects.echoed)
    unused = set_aside(old, new, subjects, roles)

    # 3. Build the new model.
    with_all_data = new_model(old, new, readings, roles)
    warn_of_change(old.state, with_all_data)
    with_new_data = without_evidence_on(with_all_data, stale_data(old, new, readings, roles, subjects.redrawn))
    state = without_evidence_on(with_new_data, unused)
    state = state._replace(summaries=old.state.summaries, notes=(*request.notes, *notes_on(old, new, subjects, unused)))
    problem, asked = _problem_about(state, request, subjects, memory)
    if saved is not None:
        return Prediction(state, problem, asked, saved(problem))
    has_evidence = not set(observed_anew(old, new)).difference(unused).isdisjoint(old.outcomes)
    refuse_cross_reads(old, state, request, readings, roles.needed, has_evidence)
    refuse_counts_of_rows(old, request, readings, roles.needed)
    refuse_unclear(source, state, subjects.names, list(subjects.expressions.values()))
    wanted = list(asked.values())
    refuse_to_redraw(problem, old.outcomes, wanted)

    # 4. Answer.
    past = Past(old.state, old.state.problem(memory), source.sampled, request.options)
    informed = [name for name in problem.graph.variables if name in old.informed and name not in roles.fresh]
    growth = Growth(old, readings, state, problem.graph)
    answerer = Answerer(past, problem, wanted, informed, growth)
    idle = idle_inputs(old, new, growth, problem, wanted, answerer.kept)
    result = answerer.answer()
    warn(idle)
    result = result._replace(warnings=[*idle, *result.warnings])

    # 5. The log evidence is that of the new data, where nothing old comes into it.
    has_old_data = bool(old.data.keys() & problem.evidence.values.keys() - new.keys())
    if answerer.kept or has_old_data or not new:
        result = result._replace(log_evidence=None)
    elif unused:
        result = result._replace(log_evidence=_log_evidence(with_new_data.problem(memory)))
    if not subjects.are_named and any(map(old.is_given, new)):
        result = _without_marginals_of(result, [name for name in old.outcomes if name in new and name not in asked])
    return Prediction(state, problem, asked, result)


def _read(old: Old, request: Request, subjects: Subjects) -> tuple[Old, Mapping[str, Data], Readings]:
    """The old model with its summaries of the old rows frozen, the new data that it takes, and each plate's reading."""
    new = by_their_keys(old, request.new)
    readings = _readings(old, request, new, subjects)
    for with_members in (False, True):  # a member's mean over its old rows is a summary too, so those go first
        frozen = with_summaries_frozen(old.state, _summarised_plates(old, readings, new, with_members))
        if frozen is not old.state:
            old = Old(frozen)
            new = {name: data for name, data in new.items() if old.outline.accepts(name)}
            readings = _readings(old, request, new, subjects)
    return old, new, readings


def _readings(old: Old, request: Request, new: Mapping[str, Data], subjects: Subjects) -> Readings:
    evidence = set(observed_anew(old, new)).difference(given_whole(old, new, subjects))
    needed = old.needed_by([*subjects.names, *evidence]) if subjects.are_named else set(old.graph.nodes)
    return Reader(old, request, new, needed, evidence).readings()


def _summarised_plates(old: Old, readings: Readings, new: Mapping[str, Data], with_members: bool) -> list[Domain]:
    """The plates of rows or of groups that get new rows, and perhaps also those whose members get new inputs."""
    plates = []
    for plate, reading in readings.items():
        is_of_groups = any(map(old.is_given, plate.subscripts))
        if not is_of_groups and plate not in old.sample_plates:
            continue
        is_first_axis = any(old.axes.get(name, ())[:1] == (plate,) for name in new)
        if reading.fate is not Fate.MEMBERS or (with_members and (is_of_groups or is_first_axis)):
            plates.append(plate.domain)
    if with_members:  # a new scalar gives the old rows other values too
        effects = old.outline.descendants(new) & old.graph.constants.keys()
        rows = {plate for name in effects for plate in old.axes.get(name, ())[:1]}
        plates += [plate.domain for plate in old.plates if plate in rows & old.sample_plates and plate not in readings]
    return plates


def _problem_about(state: State, request: Request, subjects: Subjects, memory: float) -> tuple[Problem, dict[str, str]]:
    """A problem in which each subject is a node; and the name of that node, for each."""
    expressions = subjects.expressions
    program, evidence = state.asking(list(expressions.values())) if expressions else state.require()
    problem = Problem(program.graph, evidence, memory)
    if subjects.are_named:
        nodes = {text: question_name(expression) for text, expression in expressions.items()}
        return problem, {text: nodes.get(text, text) for text in request.names}
    if not subjects.names and not request.new:
        raise ModelError("there is nothing to predict", hint="give new data, or name a variable")
    return problem, {name: name for name in subjects.names if is_unknown(problem, name)}


def _log_evidence(problem: Problem) -> float | None:
    """Held-out outcomes score a model, even if they are also predicted."""
    try:
        return planner.answer(problem, EvidenceQuery()).value
    except ImpossibleEvidence:
        return -np.inf
    except (Unsupported, TooLarge):
        return None


def _without_marginals_of(result: MarginalsResult, outcomes: Collection[str]) -> MarginalsResult:
    """Outcomes that came beside their inputs, and were taken as evidence, must not pass for their own prediction."""

    def marginal(name: str) -> Marginal:
        if name in outcomes:
            raise Unsupported(
                f"the new `{name}` was taken as evidence", hint=f'to predict it, write `predict("{name}", ...)`'
            )
        return result.marginal(name)

    return result._replace(marginal=marginal) if outcomes else result
