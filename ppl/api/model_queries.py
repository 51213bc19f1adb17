"""A model answers each plain measure by putting it to the planner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.api import binding, questions
from ppl.api.arguments import Memory
from ppl.api.queries.answering import Answer, answer_query
from ppl.api.state import State
from ppl.infer.options import Options
from ppl.infer.result import ValueResult
from ppl.ir.domain import Domain
from ppl.syntax import tree as t


def query(state: State, text: str, options: Options, memory: Memory) -> Answer:
    """The answer to a query about a model. The caller gives its warnings."""
    return answer_query(_Model(state, options, memory), text, hint_for_name="for a distribution, use `infer`")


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
