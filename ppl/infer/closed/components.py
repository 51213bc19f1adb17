"""Small mixtures, whose exact answer is an average over all the ways of numbering their components.

With clusters at -3 and 3, both means are then exactly 0. So under "auto", if the data sets the components apart, exact
draws are matched as a sampler's are, and the answer does not change its meaning with the number of rows.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.closed.draws import plan_draws
from ppl.infer.continuous import hidden_from_draws, names_read
from ppl.infer.draws import Draws
from ppl.infer.estimates import estimate_marginals
from ppl.infer.plan import Context, Declined, Description, Plan
from ppl.infer.problem import Problem, is_unknown, unknowns_read
from ppl.infer.query import DrawsQuery, ExpectationQuery, MarginalsQuery
from ppl.infer.relabelling.matching import Relabelling
from ppl.infer.result import DrawsResult, MarginalsResult
from ppl.runtime.threads import seed_for

_TRIAL_DRAWS = 400
#: In standard deviations. Merely sorting two like draws puts their means 1.4 apart.
_LEAST_SEPARATION = 3.0


def plan_components(
    problem: Problem,
    query: MarginalsQuery | DrawsQuery | ExpectationQuery,
    context: Context,
    plan_exact: Callable[[], Plan | Declined],
) -> Plan | Declined:
    """Give the exact plan, unless it would average components that the data sets apart."""
    relabelling = Relabelling(problem)
    moved = relabelling.names & unknowns_read(problem, query.names)
    if isinstance(query, ExpectationQuery):  # whether two rows share a component has one answer, which is exact
        moved = {name for name in moved if not problem.graph.nodes[name].discrete}
    if not moved:
        return plan_exact()
    if not (context.options.is_auto and _are_apart(problem, relabelling)):
        exact = plan_exact()
        if isinstance(exact, Declined) or isinstance(query, ExpectationQuery):
            return exact
        return _noting(exact, relabelling.notes_if_unmatched)
    if isinstance(query, ExpectationQuery):
        raise Unsupported("the exact value would average over components that can change places")

    count = query.count if isinstance(query, DrawsQuery) else context.options.independent_draws()
    unmatched = _plan_hidden(problem, count, context.options.seed)

    def draw() -> DrawsResult:
        sample = unmatched.run()
        seed = seed_for(np.random.SeedSequence(context.options.seed), 3)
        draws = Draws(problem, relabelling.matched(sample.draws), count, seed, query.names)
        return sample._replace(draws=draws, stats={}, independent=True, notes=relabelling.notes)

    def estimate() -> MarginalsResult:
        return estimate_marginals(problem, draw())

    def describe() -> Description:
        return unmatched.describe()._replace(reason=relabelling.explained("independent draws are made exactly"))

    if isinstance(query, DrawsQuery):
        return Plan(unmatched.method, draw, describe)
    return Plan(unmatched.method._replace(exact=False), estimate, describe)


def _are_apart(problem: Problem, relabelling: Relabelling) -> bool:
    """The trial has a seed of its own, so that the plan does not depend on the user's."""
    with contextlib.suppress(Unsupported, TooLarge):
        trial = _plan_hidden(problem, _TRIAL_DRAWS, 0).run()
        return not trial.warnings and relabelling.separation(trial.draws) > _LEAST_SEPARATION
    return False


def _plan_hidden(problem: Problem, count: int, seed: int | None) -> Plan:
    """Plan exact draws of all the unknowns that the evidence bears on."""
    graph = problem.graph
    read = names_read(problem, ())
    random = [name for name in graph.variables if name in read and graph.nodes[name].role == "random"]
    names = tuple(name for name in random if is_unknown(problem, name))
    return plan_draws(problem, DrawsQuery(names, count), hidden_from_draws(problem, names), seed)


def _noting(exact: Plan, notes: Sequence[str]) -> Plan:
    def describe() -> Description:
        description = exact.describe()
        return description._replace(reason="; ".join([description.reason, *notes]))

    return exact._replace(run=lambda: exact.run()._replace(notes=notes), describe=describe)
