"""Forecasts: the same model on a longer time plate, whose new steps have no evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ppl.api.inferred import Request
from ppl.api.plates import forecast_index, is_along, time_index
from ppl.api.predicting.past import Past, Prediction, Saved, exact_or_sampled, from_draws, with_draws
from ppl.api.predicting.soft import refuse_to_redraw
from ppl.api.state import State
from ppl.elaborate.program import Program
from ppl.elaborate.time.horizon import Forecast
from ppl.errors import DataError, MissingInput, ModelError, Unsupported, did_you_mean
from ppl.infer import planner
from ppl.infer.continuous import integrated_names
from ppl.infer.elimination.completion import Completion
from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import MarginalsQuery
from ppl.infer.result import MarginalsResult
from ppl.infer.vouching import reject_failures
from ppl.ir.graph import Node
from ppl.ir.layout import shown_domain


def forecast(past: Past, request: Request, steps: int, saved: Saved | None) -> Prediction:
    if request.new_labels or (request.along is not None and len(request.along) != 1):
        raise ModelError("a forecast goes along one plate, and no other can gain labels", hint='write `along="t"`')
    names = request.names
    index = forecast_index(past.state, request.along[0] if request.along else None)
    longer, has_other_inputs = _with_new_data(past.state, request, index, steps)
    try:
        program = longer.elaborate()
        problem = Problem(program.graph, program.evidence, past.problem.memory)
        wanted = _names_to_forecast(program, names)
        longer = longer._replace(program=program)
        asked = {name: name for name in wanted}
        if saved is not None:
            return Prediction(longer, problem, asked, saved(problem))
        refuse_to_redraw(problem, program.future, wanted)
        result = _answer(past, problem, wanted, has_other_inputs)
    except MissingInput as error:
        hint = f"give an input's values at the new steps by name, as in `predict(steps={steps}, u=[...])`"
        raise DataError(error.message, error.span, hint) from None

    at_new_steps = result._replace(marginal=partial(_at_new_steps, program, result))
    return Prediction(longer, problem, asked, at_new_steps)


def _with_new_data(state: State, request: Request, index: str, steps: int) -> tuple[State, bool]:
    """The longer model, and whether it has new values for inputs that are not along time."""
    graph = state.require_graph()
    time = shown_domain(time_index(graph, index))
    along_time = {}
    others = {}
    notes = request.notes
    for name, data in request.new.items():
        node = graph.nodes.get(name)
        if name in state.text.outline.random and name in (request.names or [name]) and node and is_along(node, [time]):
            notes += (f"the new values of `{name}` were not used to predict them",)
        elif node is not None and node.role in ("input", "param") and not node.axes:
            others[name] = data
        else:
            along_time[name] = data
    values = {**state.values, **others}
    return state.changed(values=values, horizon=Forecast(index, steps, along_time), notes=notes), bool(others)


def _answer(past: Past, problem: Problem, wanted: Sequence[str], has_other_inputs: bool) -> MarginalsResult:
    query = MarginalsQuery(tuple(wanted))

    @cache
    def sampled() -> MarginalsResult:
        """Each draw of the past goes on along its own future."""
        old = past.problem.graph
        needed = problem.graph.ancestors(wanted)
        random = [name for name in old.variables if old.nodes[name].role == "random"]
        kept = [name for name in random if name in needed and is_unknown(past.problem, name)]
        sample, count = past.draws(kept)
        whole = {}
        longer = {}
        for name in kept:
            draws = np.asarray(sample.draws[name], dtype=float)
            before = old.nodes[name]
            after = problem.graph.nodes[name]
            if before.shape == after.shape and after.layout is None:
                whole[name] = draws
            else:
                longer[name] = _among_more_steps(draws, before, after)
        return from_draws(sample, Completion(problem, whole, count, past.seed(1), wanted, longer))

    if has_other_inputs:  # the longer model would explain the past by those too
        return exact_or_sampled(past, _no_closed_form, sampled)
    if past.allows_exact and not integrated_names(past.problem, ()):
        # The unknowns of the past are all finite, so the planner can draw from the longer model if it has to.
        result = planner.answer(problem, query, past.options)
        reject_failures(result.warnings, past.options)
        return result if result.sampled else with_draws(result, sampled)
    return exact_or_sampled(past, partial(planner.answer, problem, query), sampled)


def _no_closed_form() -> MarginalsResult:
    raise Unsupported(
        "a forecast under other inputs than the past had is made by sampling", hint='use the method "auto"'
    )


def _among_more_steps(draws: np.ndarray, old: Node, new: Node) -> np.ndarray:
    """Draws of a variable's old cells among its new ones, which are NaN."""
    old_cells: tuple[Any, ...] = tuple(map(slice, old.shape))
    new_cells = old_cells
    if old.layout is not None and new.layout is not None:
        shown, old_cells = old.layout.cells()
        new_cells, _ = new.layout.locate(shown)
    grown = np.full((len(draws), *new.shape), np.nan)
    grown[:, *new_cells] = draws[:, *old_cells]
    return grown


def _names_to_forecast(program: Program, names: Sequence[str]) -> list[str]:
    graph = program.graph
    for name in names:
        if name not in graph.nodes:
            raise ModelError(f"the model has no variable `{name}`", hint=did_you_mean(name, graph.visible))
    return list(names) or [name for name in graph.visible if name in program.future]


def _at_new_steps(program: Program, result: MarginalsResult, name: str) -> Marginal:
    whole = result.marginal(name)
    if name not in program.future:
        return whole
    future = program.future[name]

    def pick(array: np.ndarray) -> np.ndarray:
        if future.exists.all():
            return array[future.cells]
        return np.where(future.exists[..., None], array[future.cells], np.nan)

    return whole._cut(replace(program.graph.nodes[name], axes=future.axes, layout=None), pick)
