"""A model answers each plain measure by putting it to the planner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.api import binding, questions
from ppl.api.arguments import Memory
from ppl.api.queries.answering import Answer, answer_query
from ppl.api.queries.as_inference import Inference, as_inference
from ppl.api.state import State
from ppl.elaborate.text.measures import measures_in
from ppl.errors import ModelError
from ppl.infer.options import Options
from ppl.infer.result import ValueResult
from ppl.ir.domain import Domain
from ppl.syntax import tree as t


def query(state: State, text: str, options: Options, memory: Memory) -> Answer:
    """The answer to a query about a model. The caller gives its warnings."""
    return answer_query(_Model(state, options, memory), text, hint_for_name="for a distribution, use `infer`")


def inference_for(state: State, names: Sequence[str], options: Options, memory: Memory) -> Inference:
    """What `explain` is to be about. That is the names themselves, unless they are one query such as `P(a | b = 1)`."""
    is_expression = len(names) == 1 and isinstance(names[0], str) and names[0].rstrip().endswith((")", "]"))
    if not is_expression or state.text.outline.knows(names[0]):
        return Inference(state, list(names))
    measures = measures_in(*state.text.read_questions(names[0]))
    if not measures:
        return Inference(state, list(names))
    if len(measures) > 1:
        raise ModelError(
            "each `P(...)` and `E(...)` has a working of its own", measures[1].span, "ask for each in turn"
        )
    return as_inference(_Model(state, options, memory), measures[0])


class _Model(NamedTuple):
    state: State
    options: Options
    memory: Memory

    def value(self, measure: t.Measure) -> ValueResult:
        return questions.measure(self.state, measure, self.options, self.memory)

    def distribution(self, measure: t.Measure, domains: Sequence[Domain]) -> ValueResult:
        return questions.measure(self.state, replace(measure, kind="joint"), self.options, self.memory, domains)

    def after(self, settings: Mapping[str, Any], measure: t.Measure) -> _Model:
        return self._replace(state=binding.intervened(self.state, settings))
