"""Expectation propagation, as the planner sees it."""

from __future__ import annotations

from functools import partial

from ppl.infer.belief_propagation.options import BP_OPTIONS, ITERATIVE
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.estimates import Sampler
from ppl.infer.options import DRAWS
from ppl.infer.plan import Context, Declined, Plan
from ppl.infer.problem import Problem
from ppl.infer.query import DrawsQuery, MarginalsQuery, Query
from ppl.ir import expr as ir
from ppl.ir.branching import branches

_NORMAL_PRIORS = ("Normal", "MvNormal", "Flat")


class ExpectationPropagation(Sampler):
    """Its marginals need no draws. For any other query it is a sampler, whose draws are of its normal distribution."""

    title = "expectation propagation"
    options = (DRAWS, *[option for option in BP_OPTIONS if option.name in ITERATIVE])
    options_need_key = True
    is_approximation = True

    def suits_retry(self, problem: Problem, query: Query) -> bool:
        nodes = [problem.graph.nodes[name] for name in continuous_unknowns(problem)]
        priors = [leaf for node in nodes for leaf in branches(node.expr) if isinstance(leaf, ir.Dist)]
        return bool(priors) and all(prior.family.name in _NORMAL_PRIORS and not prior.truncated for prior in priors)

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if not isinstance(query, MarginalsQuery) or query.time is not None:
            return super().plan(problem, query, context)
        from ppl.infer.expectation_propagation.answers import EP, Planned  # these load SciPy

        planned = Planned(problem, query.names, context.options)
        return Plan(EP, planned.marginals, planned.describe)

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan:
        from ppl.infer.expectation_propagation.answers import EP, Planned  # these load SciPy

        planned = Planned(problem, query.names, context.options)
        return Plan(EP, partial(planned.draws, max(query.count, context.options.draws or 0)), planned.describe)
