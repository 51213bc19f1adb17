"""The search for a mode, as the planner sees it."""

from __future__ import annotations

from ppl.infer.continuous import continuous_unknowns
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.mode_search.search import exact_target, optimise, roles_of
from ppl.infer.plan import Context, Declined, Description, Method, Plan, shown
from ppl.infer.problem import Problem, real_fields
from ppl.infer.query import ModeQuery, Query
from ppl.infer.result import ModeResult, approximate_method

LBFGS = approximate_method("L-BFGS")


class ModeSearch(Method):
    title = "local search"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if not isinstance(query, ModeQuery):
            return None
        if not continuous_unknowns(problem, query.names or problem.graph.visible):
            return Declined("there is no continuous unknown to search along")

        fields = directed_for_mode(problem, query)
        roles = roles_of(fields.problem, query.names)
        target = exact_target(fields.problem, roles)
        if target is None:
            return Declined(f"no closed form integrates {shown(roles.integrated)} out")

        def run() -> ModeResult:
            optimum = optimise(target, query.names, context.options.init)
            return ModeResult(LBFGS, optimum.values, fields.normalised(optimum.log_prob), optimum.warnings)

        return Plan(LBFGS, run, lambda: Description("the density is climbed from the best of many starts"))


def directed_for_mode(problem: Problem, query: ModeQuery) -> Directed:
    """The density follows a finite field's Z by itself. A real field's potentials have to be evidence."""
    if not real_fields(problem.graph):
        return Directed(problem, problem)
    return directed(problem, query.names or problem.graph.visible)
