"""Mean field, as the planner sees it. Under "auto" it only stands in for a sampler, and only if its check passes."""

from __future__ import annotations

from ppl.infer.belief_propagation.options import BP_OPTIONS
from ppl.infer.mean_field.suitability import might_suit
from ppl.infer.options import DRAWS, count_option
from ppl.infer.plan import Context, Declined, Method, Plan
from ppl.infer.problem import Problem
from ppl.infer.query import DrawsQuery, ExpectationQuery, MarginalsQuery, PartitionQuery, Query, filtered_plate

_STARTS = count_option("starts", 1, "for mean-field: how many starts to climb from (default 6)")


class MeanField(Method):
    title = "mean field"
    options = (DRAWS, _STARTS, *[option for option in BP_OPTIONS if option.name in ("iterations", "tolerance")])
    options_need_key = True
    is_approximation = True

    def could_take_over(self, problem: Problem, query: Query) -> bool:
        return isinstance(query, MarginalsQuery | DrawsQuery | ExpectationQuery) and might_suit(problem)

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if not isinstance(query, MarginalsQuery | DrawsQuery | ExpectationQuery | PartitionQuery):
            return None
        if filtered_plate(query) is not None:
            return Declined("mean field cannot filter", 'use "auto", "exact" or "particle"')
        if problem.graph.case is not None:
            reason = "mean field has one bound for a whole model, and none for each of its `cases`"
            return Declined(reason, "give the rows one at a time, or write their plate in the model")
        from ppl.infer.mean_field.answers import plan_answer  # which imports SciPy

        return plan_answer(problem, query, context)
