"""Ancestral sampling, as the planner sees it. It is asked before any other estimate, and so stands apart from them."""

from __future__ import annotations

from ppl.errors import TooLarge
from ppl.infer.estimates import Sampler
from ppl.infer.log_joint import relevant
from ppl.infer.plan import Context, Declined, Plan
from ppl.infer.problem import Problem, fields_under, is_unknown
from ppl.infer.query import DrawsQuery, MarginalsQuery, Query


class AncestralSampling(Sampler):
    """Estimates from exact draws, which can often be made where exact marginals cannot."""

    title = "ancestral sampling"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if isinstance(query, DrawsQuery):  # the exact methods have declined that very question
            return None
        is_past_budget = isinstance(context.refusal, TooLarge)
        if isinstance(query, MarginalsQuery) and is_past_budget and _all_under_evidence(problem, query):
            return Declined("exact draws would take the same elimination as exact marginals")
        return super().plan(problem, query, context)

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined:
        exact = context.ask("exact", problem, query, context.options)
        if not isinstance(exact, Plan):
            return Declined("what the evidence bears on cannot be drawn exactly")
        reason = "exact draws can be made, so it is estimated from independent ones"
        return exact._replace(describe=lambda: exact.describe()._replace(reason=reason))


def _all_under_evidence(problem: Problem, query: MarginalsQuery) -> bool:
    """Whether nothing that is asked can be drawn forwards."""
    graph = problem.graph
    names = [name for name in query.names if is_unknown(problem, name)]
    eliminated = relevant(graph, problem.evidence, fields_under(graph, names))
    return all(name in eliminated and graph.nodes[name].domain for name in names)
