"""The posterior that a prediction starts from.

Where a prediction is not exact, each draw of what was learned is carried over to the new model, and the rest of that
model is drawn given it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.api.state import State
from ppl.errors import TooLarge, Unsupported
from ppl.infer import planner
from ppl.infer.elimination.completion import Completion
from ppl.infer.estimates import estimate_marginals
from ppl.infer.marginals import Marginal
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.problem import Problem
from ppl.infer.query import DrawsQuery
from ppl.infer.result import DrawsResult, MarginalsResult
from ppl.infer.vouching import reject_failures

Answer = Callable[[], MarginalsResult]
#: Gives the answer that was saved with a prediction, for its new model.
Saved = Callable[[Problem], MarginalsResult]


class Past(NamedTuple):
    state: State
    problem: Problem
    #: Its draws of every variable, if it came from a sampler that has chains or weights.
    sampled: DrawsResult | None
    #: Those of the prediction.
    options: Options

    @property
    def allows_exact(self) -> bool:
        return self.sampled is None and self.options.method in ("auto", "exact")

    def draws(self, names: Sequence[str]) -> tuple[DrawsResult, int]:
        """Joint draws of some names, and how many there are."""
        names = names or self.problem.graph.variables[:1]  # any name tells how many there are
        sample = self.sampled or draws_of(self.problem, names, self.options)
        return sample, len(sample.draws[names[0]])

    def seed(self, stream: int) -> np.random.SeedSequence:
        """A seed for one part of the prediction, apart from those that a sampler takes from the same number."""
        return np.random.SeedSequence(self.options.seed, spawn_key=(1, stream))


class Prediction(NamedTuple):
    """The new model, the node of each name that is predicted, and their marginals."""

    state: State
    problem: Problem
    asked: Mapping[str, str]
    result: MarginalsResult


def draws_of(problem: Problem, names: Sequence[str], options: Options) -> DrawsResult:
    if options.method == "exact":  # that is asked of the prediction, and not of the draws that go with it
        options = options._replace(method="auto")
    result = planner.answer(problem, DrawsQuery(tuple(names), options.draws or INDEPENDENT_DRAWS), options)
    reject_failures(result.warnings, options)
    return result


def exact_or_sampled(past: Past, exact: Answer, sampled: Answer) -> MarginalsResult:
    """The planner's exact answer if it has one, and otherwise the estimate from the past's draws."""
    must_be_exact = past.options.method == "exact"
    if past.allows_exact:
        try:
            return with_draws(exact(), sampled)
        except (Unsupported, TooLarge):
            if must_be_exact:
                raise
    if must_be_exact:
        raise Unsupported("this prediction is made by sampling", hint='use the method "auto"')
    return sampled()


def with_draws(exact: MarginalsResult, sampled: Answer) -> MarginalsResult:
    """An exact result whose marginals have `draws` too, which are made when they are first wanted."""

    def marginal(name: str) -> Marginal:
        of_name = exact.marginal(name)
        of_name._draws = lambda: sampled().marginal(name).draws
        return of_name

    return exact._replace(marginal=marginal, estimate=sampled)


def from_draws(sample: DrawsResult, completed: Completion) -> MarginalsResult:
    """The marginals of a new model, which has been drawn once for each draw of the past."""
    return estimate_marginals(completed.problem, sample._replace(draws=completed, log_evidence=None))
