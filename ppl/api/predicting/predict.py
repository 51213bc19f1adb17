"""From a request to its prediction, step by step."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ppl.api.binding import warn_of_change
from ppl.api.inferred import Inferred, Request, Source
from ppl.api.predicting.answering import Answerer
from ppl.api.predicting.building import new_model, without_old_outcomes
from ppl.api.predicting.forecast import forecast
from ppl.api.predicting.growing import Growth
from ppl.api.predicting.idle import idle_inputs
from ppl.api.predicting.mentions import by_their_keys
from ppl.api.predicting.old import Old
from ppl.api.predicting.past import Past, Prediction, Saved
from ppl.api.predicting.readings import Fate, Reader, Readings
from ppl.api.predicting.roles import Roles, find_roles, is_answer, lacking_inputs, replaced_plates
from ppl.api.predicting.soft import refuse_to_redraw
from ppl.api.summaries import with_summaries_frozen
from ppl.data.arrays import Data
from ppl.elaborate.text.outline import mentions, question_name
from ppl.errors import ImpossibleEvidence, ModelError, TooLarge, Unsupported, did_you_mean, quoted, warn
from ppl.infer import planner
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import EvidenceQuery
from ppl.infer.result import MarginalsResult
from ppl.ir.domain import Domain
from ppl.syntax import tree as t
from ppl.syntax.parser import parse_questions


def predict(source: Source, memory: float, saved: Saved | None = None) -> Inferred:
    """A prediction that was `saved` has its model built again, and is not answered again."""
    request = source.request
    if request.steps is None:
        prediction = _with_new_data(source, memory, saved)
    else:
        past = Past(source.state, source.state.problem(memory), source.sampled, request.options)
        prediction = forecast(past, request, request.steps, saved)
    return Inferred(prediction.state, prediction.problem, prediction.asked, prediction.result, None, source)


def _with_new_data(source: Source, memory: float, saved: Saved | None) -> Prediction:
    request = source.request

    # 1. What does the new data mean for each plate? A summary of the old rows, such as a mean, keeps its value.
    old = Old(source.state)
    expressions = _expressions(old, request.names)
    asked = _names_in(old, request.names, expressions)
    new = by_their_keys(old, request.new)
    readings = _read(old, request, new, asked)
    for with_members in (False, True):
        frozen = with_summaries_frozen(old.state, _summarised_plates(old, readings, new, with_members))
        if frozen is not old.state:
            old = Old(frozen)
            new = {name: data for name, data in new.items() if old.outline.accepts(name)}
            readings = _read(old, request, new, asked)

    # 2. Which variables are drawn afresh, and which are kept?
    redrawn = asked
    if not request.names:
        asked = _affected(old, new, readings)
        redrawn = [name for name in asked if name in old.outcomes and name not in new]
    roles = find_roles(old, new, readings, asked, redrawn)
    answers = _answers_given(old, new, roles, asked, are_named=bool(request.names))

    # 3. Build the new model.
    with_answers = new_model(old, new, readings, roles)
    warn_of_change(old.state, with_answers)
    with_answers = without_old_outcomes(with_answers, _blank(old, new, readings, roles, redrawn))
    state = without_old_outcomes(with_answers, answers)
    state = state._replace(notes=(*request.notes, *_notes(old, new, request.names, answers)))
    program, evidence = state.asking(list(expressions.values())) if expressions else state.require()
    problem = Problem(program.graph, evidence, memory)
    wanted = {name: question_name(expressions[name]) if name in expressions else name for name in request.names}
    wanted = wanted or {name: name for name in asked if is_unknown(problem, name)}
    if saved is not None:
        return Prediction(state, problem, wanted, saved(problem))
    if not wanted and not new:
        raise ModelError("there is nothing to predict", hint="give new data, or name a variable")

    refuse_to_redraw(problem, old.outcomes, wanted.values())

    # 4. Answer.
    past = Past(old.state, old.state.problem(memory), source.sampled, request.options)
    graph = problem.graph
    informed = [name for name in graph.variables if name in old.informed and name not in roles.fresh]
    growth = Growth(old, readings, graph)
    answerer = Answerer(past, problem, list(wanted.values()), informed, growth, _new_rows(old, readings, problem))
    idle = idle_inputs(old, new, growth, problem, wanted.values(), answerer.kept)
    result = answerer.answer()
    warn(idle)
    result = result._replace(warnings=[*idle, *result.warnings])
    if answerer.kept or not new or old.data.keys() & evidence.values.keys() - new.keys():
        result = result._replace(log_evidence=None)
    elif answers:
        result = _with_evidence_of(with_answers.problem(memory), result)
    return Prediction(state, problem, wanted, result)


def _expressions(old: Old, names: Sequence[str]) -> dict[str, t.Expr]:
    """Those of the asked names that are cells or expressions."""
    expressions = {}
    for name in names:
        if name in old.graph.nodes:
            continue
        first, *others = parse_questions(name)
        if others or isinstance(first, t.Measure):
            raise ModelError("this is not one name, cell or expression", first.span, "ask `P(...)` of the prediction")
        for unknown in sorted(mentions(first)):
            if isinstance(first, t.Name) and unknown not in old.graph.nodes:
                raise ModelError(f"the model has no variable `{name}`", hint=did_you_mean(name, old.graph.visible))
        expressions[name] = first
    return expressions


def _names_in(old: Old, names: Sequence[str], expressions: Mapping[str, t.Expr]) -> list[str]:
    mentioned = [*names, *sorted(mentions(*expressions.values()))]
    return [name for name in dict.fromkeys(mentioned) if name in old.graph.nodes]


def _read(old: Old, request: Request, new: Mapping[str, Data], asked: Sequence[str]) -> Readings:
    observed_anew = [name for name in new if name in old.outline.lines and not old.is_given(name)]
    evidence = [name for name in observed_anew if name not in asked or not is_answer(old, name, new[name])]
    needed = old.needed_by([*asked, *evidence]) if request.names else set(old.graph.nodes)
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
    return plates


def _affected(old: Old, new: Mapping[str, Data], readings: Readings) -> list[str]:
    """What is predicted if nothing is named: all that the new data bears on and is enough for, or else the outcomes."""
    graph = old.graph
    changed = [
        plate
        for plate, reading in readings.items()
        if reading.fate is not Fate.MEMBERS or plate in old.row_plates and reading.listed
    ]
    along = {name for name in graph.visible if old.is_along(name, changed)}
    effects = old.outline.descendants([*new, *along], stop=old.latent - old.noise - along)
    affected = [name for name in graph.visible if name in effects]
    out_of_reach = old.outline.descendants(lacking_inputs(old, new, readings))
    within_reach = [name for name in affected if name not in out_of_reach]
    if any(
        name in old.outcomes or name not in old.informed for name in within_reach if graph.nodes[name].role == "random"
    ):
        return within_reach
    return affected or [name for name in old.outcomes if name in graph.visible]


def _answers_given(
    old: Old, new: Mapping[str, Data], roles: Roles, asked: Collection[str], are_named: bool
) -> list[str]:
    """The asked variables that the new data has whole, as a table of test rows does. They are still drawn afresh."""
    whole = [name for name in asked if name in new and not old.is_given(name) and is_answer(old, name, new[name])]
    if are_named:
        return whole
    others = roles.fresh.difference(whole)
    if any(old.graph.nodes[name].role == "random" for name in others):  # the question is what those say of these
        return []
    return [name for name in whole if name in old.outcomes]


def _blank(old: Old, new: Mapping[str, Data], readings: Readings, roles: Roles, redrawn: Collection[str]) -> set[str]:
    """The variables whose old data is in the new model only for its labels."""
    replaced = replaced_plates(readings)
    blank = set()
    for name in roles.needed.difference(new):
        if old.is_along(name, replaced):
            is_blank = name in redrawn  # any data that it has left was given for every row
        else:
            is_blank = name in roles.fresh or name not in old.data
        if is_blank:
            blank.add(name)
    return blank


def _notes(old: Old, new: Mapping[str, Data], names: Sequence[str], answers: Sequence[str]) -> list[str]:
    notes = []
    if answers:
        notes.append(f"the new values of {quoted(answers)} were not used to predict them")
    in_part = [name for name in names if name in new and name not in answers and not old.is_given(name)]
    if in_part:
        notes.append(f"the new values of {quoted(in_part)} are evidence, and only the missing cells are predicted")
    return notes


def _new_rows(old: Old, readings: Readings, problem: Problem) -> list[Domain]:
    """The plates of the new model that have taken the place of old ones."""
    graph = problem.graph
    rows = []
    for plate in replaced_plates(readings):
        if plate.is_cases:
            rows += [graph.case.domain] if graph.case else []
            continue
        for name in [name for name in plate.along if name in graph.nodes][:1]:
            from_end = old.axes[name].index(plate) - len(old.axes[name])
            rows.append(graph.nodes[name].axes[from_end].domain)
    return rows


def _with_evidence_of(problem: Problem, result: MarginalsResult) -> MarginalsResult:
    """The log evidence is that of all the new data, so that held-out rows score a model."""
    try:
        return result._replace(log_evidence=planner.answer(problem, EvidenceQuery()).value)
    except ImpossibleEvidence:
        return result._replace(log_evidence=-np.inf)
    except (Unsupported, TooLarge):
        return result._replace(log_evidence=None)
