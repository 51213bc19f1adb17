"""Truncated summation, as the planner sees it. It answers exactly where the unknowns are whole numbers.

Whether cut-offs can be vouched for shows only in the arithmetic, so planning does that, and the plan keeps the result.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ppl.errors import Unsupported
from ppl.infer.counts.scope import has_wide_sum, is_about_counts
from ppl.infer.log_joint import relevant
from ppl.infer.plan import Context, Declined, Method, Plan, shown, tried
from ppl.infer.problem import Problem, count_cells, require_room
from ppl.infer.query import (
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    MarginalsQuery,
    ModeQuery,
    MomentsQuery,
    ProbesQuery,
    Query,
)

MOST_CELLS = 200_000

Answered = MarginalsQuery | EvidenceQuery | ExpectationQuery | ModeQuery | DrawsQuery | ProbesQuery | MomentsQuery


class TruncatedSummation(Method):
    title = "truncated summation"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if problem.graph.has_wide_count and has_wide_sum(problem, query):
            return None  # it has been tried already
        return _plan(problem, query, context)


class WideSums(Method):
    """The same method, ahead of elimination, which would make a huge table for a sum of finite counts."""

    title = TruncatedSummation.title

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        return _plan(problem, query, context) if has_wide_sum(problem, query) else None


def _plan(problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
    graph = problem.graph
    if not isinstance(query, Answered) or graph.fields or not is_about_counts(problem, query):
        return None
    if getattr(query, "order", ()):
        return Declined("it takes no `order`")
    shared = [name for name in graph.variables if graph.case and graph.case not in graph.nodes[name].axes]
    if shared:
        return Declined(f"the cases share {shown(shared)}")
    random = [name for name in relevant(graph, problem.evidence, query.names) if graph.nodes[name].role == "random"]
    if count_cells(graph, random) > MOST_CELLS:
        raise Unsupported(f"summing counts out is limited to {MOST_CELLS:,} random cells, observed or not")

    if isinstance(query, DrawsQuery):
        return _plan_draws(problem, query, context)
    result, solution = _answer(problem, query)
    return tried(result, solution.describe)


def _answer(problem: Problem, query: Query) -> tuple[Any, Any]:
    """The result, and the solution from which it was read."""
    from ppl.infer.counts import covariances, draws, marginals, measures  # which only counts need

    match query:
        case MarginalsQuery():
            return marginals.marginals(problem, query)
        case ExpectationQuery() if query.question.kind == "P":
            return measures.probability(problem, query)
        case ExpectationQuery():
            return measures.expectation(problem, query)
        case ModeQuery():
            return draws.mode(problem, query)
        case ProbesQuery():
            return measures.probes(problem, query)
        case MomentsQuery():
            return covariances.moments(problem, query)
    return measures.evidence(problem)


def _plan_draws(problem: Problem, query: DrawsQuery, context: Context) -> Plan | None:
    from ppl.infer.counts.draws import Sampler
    from ppl.infer.counts.solution import SUMMATION

    if query.time is not None:
        return None
    require_room(problem, problem.graph.ancestors(query.names), query.count, "draw fewer at a time, or raise `memory`")
    sampler = Sampler(problem)
    return Plan(SUMMATION, partial(sampler.result, query, context.options.seed), sampler.solution.describe)
