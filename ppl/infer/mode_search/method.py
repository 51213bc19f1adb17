"""The search for a mode, as the planner sees it."""

from __future__ import annotations

from ppl.infer.continuous import continuous_unknowns
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.mode_search.search import optimise
from ppl.infer.plan import Context, Declined, Description, Method, Plan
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

        # The density follows a finite field's Z by itself. A real field's potentials have to be evidence.
        names = query.names or problem.graph.visible
        fields = directed(problem, names) if real_fields(problem.graph) else Directed(problem, problem)

        def run() -> ModeResult:
            optimum = optimise(fields.problem, query.names, context.options.init)
            return ModeResult(LBFGS, optimum.values, fields.normalised(optimum.log_prob), optimum.warnings)

        return Plan(LBFGS, run, lambda: Description("the density is climbed from the best of many starts"))
