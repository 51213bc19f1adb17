"""The parts of a problem that a query does not read.

They cannot change its answer, unless their evidence is impossible, which leaves no answer at all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ppl.errors import Error
from ppl.infer.elimination.partition import directed
from ppl.infer.estimates import slabbed
from ppl.infer.hidden import Hidden
from ppl.infer.options import Options
from ppl.infer.plan import Plan
from ppl.infer.problem import Problem
from ppl.infer.query import DrawsQuery, EvidenceQuery, Query
from ppl.infer.simplify.parts import Part, few_parts, problem_of

PlanExact = Callable[[Problem, Query], Plan | None]
PlanAny = Callable[[Problem, Query, Options], Plan]


def log_evidence_of(problem: Problem, parts: Sequence[Part], plan_exact: PlanExact, plan_any: PlanAny) -> Any:
    """Of some parts, or None if one has no exact evidence. Impossible evidence in any of them is an error."""
    logs: list[Any] = []
    for part in few_parts(problem.graph, parts):
        own_problem = problem_of(problem, part)
        exact = plan_exact(own_problem, EvidenceQuery())
        if exact is None:
            _require_possible(own_problem, part, plan_any)
            logs.append(None)
        else:
            logs.append(exact.run().value)
    return total(logs)


def total(logs: Sequence[Any]) -> Any:
    """The sum of some logs, or None if one of them is not known."""
    if any(log is None for log in logs):
        return None
    return sum(logs, 0.0)


def _require_possible(problem: Problem, part: Part, plan_any: PlanAny) -> None:
    """One draw that fits the evidence is proof enough. Without one, a sampler is run, and says what it cannot fit."""
    if not problem.has_evidence or not part.unknowns or _some_prior_draw_fits(problem):
        return
    names = tuple(name for name in problem.graph.variables if name in part.unknowns)
    plan_any(problem, DrawsQuery(names, count=1), Options(seed=0)).run()


def _some_prior_draw_fits(problem: Problem) -> bool:
    try:
        flat = slabbed(directed(problem, ()).problem)
        from ppl.infer.monte_carlo.proposals import Proposals  # which few models need

        hidden = Hidden(flat.graph, flat.evidence)
        return Proposals(hidden, hidden.weights).has_fitting_draw()
    except Error:  # as for an improper prior, which a chain can start from all the same
        return False
