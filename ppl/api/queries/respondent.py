"""The few things that a query asks of a model, or of a posterior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from ppl.api.state import State
from ppl.infer.result import ValueResult
from ppl.ir.domain import Domain
from ppl.syntax import tree as t


class Respondent(Protocol):
    @property
    def state(self) -> State:
        """The model that the query is about."""

    def value(self, measure: t.Measure) -> ValueResult:
        """The value of a `P(...)` or an `E(...)` that is one number."""

    def distribution(self, measure: t.Measure, domains: Sequence[Domain]) -> ValueResult:
        """The probabilities of the subjects' labels given the conditions, with an axis for each after the cases'."""

    def after(self, settings: Mapping[str, Any], measure: t.Measure) -> Respondent:
        """What answers once some names or cells are set by intervention."""
