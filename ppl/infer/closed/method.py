"""Closed forms, as the planner sees them. They answer exactly where the continuous unknowns are Gaussian or conjugate.

Whether a closed form holds often shows only in its arithmetic, such as that a vector is observed in part. That takes
time linear in the data, so planning does it, and the plan keeps the result.
"""

from __future__ import annotations

from ppl.infer.closed import answers, draws, measures, modes
from ppl.infer.continuous import continuous_unknowns, hidden_from_draws, integrated_names
from ppl.infer.plan import Context, Declined, Method, Plan, tried
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import (
    CovarianceQuery,
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    FilterStepQuery,
    MarginalsQuery,
    ModeQuery,
    MomentsQuery,
    ProbesQuery,
    Query,
    filtered_plate,
)


class ClosedForms(Method):
    title = "closed forms"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if not isinstance(query, MarginalsQuery | DrawsQuery | ExpectationQuery) or not _may_be_mixture(problem, query):
            return self._plan_exact(problem, query, context)
        from ppl.infer.closed.components import plan_components  # most closed forms start without it

        return plan_components(problem, query, context, lambda: self._plan_exact(problem, query, context))

    def _plan_exact(self, problem: Problem, query: Query, context: Context) -> Plan | Declined:
        graph = problem.graph
        match query:
            case MarginalsQuery() if hidden := integrated_names(problem, query.names):
                return answers.plan_marginals(problem, query, hidden, context.exactly)
            case EvidenceQuery() if hidden := integrated_names(problem, ()):
                return tried(answers.evidence(problem, hidden))
            case ProbesQuery() if hidden := integrated_names(problem, query.names):
                return tried(answers.finite_joint(problem, query, hidden))
            case ModeQuery() if continuous_unknowns(problem, query.names or graph.visible):
                return tried(modes.mode(problem, query, context.exactly))
            case DrawsQuery() if hidden := hidden_from_draws(problem, query.names):
                return draws.plan_draws(problem, query, hidden, context.options.seed)
            case ExpectationQuery() if not all(graph.nodes[name].domain for name in graph.variables):
                return tried(measures.measure(problem, query, context.exactly))
            case MomentsQuery():
                return tried(answers.moments(problem, query, context.exactly))
            case CovarianceQuery():
                return tried(answers.covariance(problem, query, context.exactly))
            case FilterStepQuery() if _may_be_gaussian(problem, query):
                from ppl.infer.closed.online import kalman_step

                return tried(kalman_step(problem, query))
        return Declined("there is no continuous unknown to integrate out")


def _may_be_mixture(problem: Problem, query: Query) -> bool:
    graph = problem.graph
    if graph.fields or not graph.has_continuous or filtered_plate(query) is not None:
        return False
    return any(graph.nodes[name].domain and is_unknown(problem, name) for name in graph.variables)


def _may_be_gaussian(problem: Problem, query: FilterStepQuery) -> bool:
    from ppl.infer.elimination.online import Belief  # only a filter needs the `online` files

    graph = problem.graph
    has_finite = any(graph.nodes[name].domain for name in graph.variables)
    return not has_finite and not isinstance(query.belief, Belief)
