"""A short try at conditioning, before the eliminator spends seconds on an order for a deterministic network."""

from __future__ import annotations

from ppl.infer.elimination.networks.answers import is_wide_and_deterministic
from ppl.infer.plan import Context, Method, Plan, unless_refused
from ppl.infer.problem import Problem
from ppl.infer.query import Query

_WORK_PER_VARIABLE = 1e7  # in multiply-adds: about what the searches for an order take, at the least


class FirstTry(Method):
    title = "conditioning"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | None:
        """It gives no reason for declining, since conditioning is asked again if elimination is dear."""
        if not is_wide_and_deterministic(problem, query):
            return None
        from ppl.infer.conditioning.method import Conditioning  # which no other model needs so soon

        context = context._replace(elimination_work=_WORK_PER_VARIABLE * len(problem.graph.variables))
        reply = unless_refused(Conditioning().plan, problem, query, context)
        return reply if isinstance(reply, Plan) else None
