"""The text in which some parameters are set free, and the plan to fit them. Both are kept for the next data."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ppl.api.starting import read_init
from ppl.api.state import State, Text
from ppl.infer.problem import Problem
from ppl.ir.graph import Evidence, Graph
from ppl.ir.templates import kept
from ppl.learning.parameters.penalties import Penalty
from ppl.learning.parameters.planning import FitPlan, plan_fit
from ppl.learning.parameters.records import Parameter
from ppl.learning.parameters.selection import choose, free_in_graph, free_in_text
from ppl.learning.parameters.specialising import specialised

_MOST_CHOICES = 8  # of what to fit, for one text


class Freeing:
    """One choice of what to fit in a text. It does not refer to that `Text`, and so does not keep it alive."""

    def __init__(self, text: Text, names: Sequence[str], given_keys: Sequence[str]) -> None:
        statements = specialised(text.statements)
        #: The text with a def of its own for each call, if it needs any.
        self._specialised = None if statements is text.statements else Text(statements, text.source)
        self._statements = statements
        self._source = text.source
        self._outline = (self._specialised or text).outline
        self._params, self.tables = choose(self._outline, names, given_keys)

    def specialised(self, state: State) -> State:
        """Give the model in which each value that is to be fitted has a place in the text."""
        return state if self._specialised is None else state.changed(text=self._specialised)

    def freed(self, state: State) -> State:
        """Give the specialised model with its parameters as unknowns, which all its cases share."""
        if not self._params and state.program is not None:
            return state
        cases = state.cases
        if cases is not None:
            cases = cases._replace(shared=(*cases.shared, *self._params))
        return state.changed(text=self._free_text, cases=cases)

    @cached_property
    def _free_text(self) -> Text:
        text = Text(self._statements, self._source)
        text.outline = free_in_text(self._outline, self._params, self.tables)
        return text

    def plan(self, problem: Problem, penalties: Mapping[str, Penalty], floor: float | None, init: Any) -> FitPlan:
        """Plan the fit of the freed model."""

        def make(graph: Graph, evidence: Evidence) -> FitPlan:
            graph, parameters = free_in_graph(graph, self._outline, self._statements, self._params, self.tables)
            if init is not None:
                parameters = _with_init(parameters, init, graph)
            return plan_fit(Problem(graph, evidence, problem.memory), parameters, penalties, floor)

        if init is not None:
            return make(problem.graph, problem.evidence)
        key = ("fit", tuple(self._params), tuple(self.tables), repr(penalties), floor, problem.memory)
        return kept(problem.graph, problem.evidence, key, make)


def _with_init(parameters: Mapping[str, Parameter], init: Any, graph: Graph) -> dict[str, Parameter]:
    """The parameters, with the starting values that `init` has for them under their titles."""
    nodes = {parameter.title: replace(parameter.node, name=parameter.title) for parameter in parameters.values()}
    arrays = read_init(init, nodes, dict.fromkeys(graph.nodes, "is not being fitted"))
    return {name: replace(parameter, init=arrays.get(parameter.title)) for name, parameter in parameters.items()}


_choices: weakref.WeakKeyDictionary[Text, dict[Hashable, Freeing]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def freeing_of(state: State, names: Sequence[str]) -> Freeing:
    """Choose what some names mean to fit. The same choice in the same text gives the same object."""
    key = (tuple(names), tuple(state.given_keys))
    with _lock:
        choices = _choices.setdefault(state.text, {})
        if key not in choices:
            choices[key] = Freeing(state.text, names, state.given_keys)
            if len(choices) > _MOST_CHOICES:
                del choices[next(iter(choices))]
        return choices[key]
