"""Laplace's approximation, as the planner sees it. Its modules load SciPy, so they are imported when it is asked."""

from __future__ import annotations

from ppl.infer.continuous import continuous_unknowns
from ppl.infer.estimates import Sampler
from ppl.infer.options import DRAWS
from ppl.infer.plan import Context, Declined, Method, Plan
from ppl.infer.problem import Problem, fields_under
from ppl.infer.query import DrawsQuery, ModeQuery, Query


class Laplace(Sampler):
    title = "Laplace's approximation"
    options = (DRAWS,)
    is_approximation = True

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if isinstance(query, ModeQuery):
            from ppl.infer.mode_search.method import ModeSearch

            exactly = ModeSearch().plan(problem, query, context)
            return exactly if isinstance(exactly, Plan) else MarginalMode().plan(problem, query, context) or exactly
        return super().plan(problem, query, context)

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined:
        from ppl.infer.laplace.planning import plan_laplace

        return plan_laplace(problem, query, context.options)

    def suits_retry(self, problem: Problem, query: Query) -> bool:
        return bool(continuous_unknowns(problem, fields_under(problem.graph, query.names)))


class MarginalMode(Method):
    """It is asked for the modes that the local search has declined, for lack of a closed form."""

    title = "local search with Laplace's approximation"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if not isinstance(query, ModeQuery) or not continuous_unknowns(problem, query.names):
            return None
        from ppl.infer.laplace.marginal_mode import plan_marginal_mode

        return plan_marginal_mode(problem, query, context.options)
