"""The posterior that is predicted from.

Where a prediction is not exact, each draw of what was learned is carried over to the new model, and the rest of that
model is drawn given it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.api.state import State
from ppl.errors import ModelError, TooLarge, Unsupported, did_you_mean
from ppl.infer import planner
from ppl.infer.elimination.completion import Completion
from ppl.infer.estimates import estimate_marginals
from ppl.infer.marginals import Marginal
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.problem import Problem
from ppl.infer.query import DrawsQuery
from ppl.infer.result import DrawsResult, MarginalsResult
from ppl.ir.graph import Graph, Node

Answer = Callable[[], MarginalsResult]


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

    def draws(self, names: Sequence[str]) -> DrawsResult:
        if self.sampled is not None:
            return self.sampled
        options = self.options
        if options.method == "exact":  # that is asked of the prediction, and not of the draws that go with it
            options = options._replace(method="auto")
        return planner.answer(self.problem, DrawsQuery(tuple(names), options.draws or INDEPENDENT_DRAWS), options)


class Prediction(NamedTuple):
    """The new model, the names in it that are predicted, and their marginals."""

    state: State
    problem: Problem
    names: list[str]
    result: MarginalsResult


def names_to_predict(graph: Graph, names: Sequence[str], default: Sequence[str]) -> list[str]:
    for name in names:
        if name not in graph.nodes:
            raise ModelError(f"the model has no variable `{name}`", hint=did_you_mean(name, graph.visible))
    if not names and not default:
        raise ModelError("there is nothing to predict", hint="give new data, or name a variable")
    return list(names or default)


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


def carried_over(
    past: Past, problem: Problem, wanted: Sequence[str], kept: Sequence[str], is_forecast: bool = False
) -> MarginalsResult:
    """Estimate the `wanted` names of a new model, in which those that are `kept` take their draws from the past.

    In a forecast no evidence is new, but a kept variable may have gained cells.
    """
    names = kept or [next(iter(problem.graph.variables))]  # with nothing kept, any name tells how many draws there are
    sampled = past.draws(names)
    count = len(sampled.draws[names[0]])

    whole = {}
    partial = {}
    for name in kept:
        draws = np.asarray(sampled.draws[name], dtype=float)
        old = past.problem.graph.nodes[name]
        new = problem.graph.nodes[name]
        if is_forecast and (old.shape != new.shape or new.layout is not None):
            partial[name] = _grown(draws, old, new)
        else:
            whole[name] = draws

    seeds = np.random.SeedSequence(past.options.seed, spawn_key=(1, 1))
    completed = Completion(problem, whole, count, seeds, wanted, partial if is_forecast else None)
    return estimate_marginals(problem, sampled._replace(draws=completed, log_evidence=None))


def _grown(draws: np.ndarray, old: Node, new: Node) -> np.ndarray:
    """Draws of a variable's old cells among its new ones, which are NaN."""
    old_cells: tuple[Any, ...] = tuple(map(slice, old.shape))
    new_cells = old_cells
    if old.layout is not None and new.layout is not None:
        shown, old_cells = old.layout.cells()
        new_cells, _ = new.layout.locate(shown)
    grown = np.full((len(draws), *new.shape), np.nan)
    grown[:, *new_cells] = draws[:, *old_cells]
    return grown
