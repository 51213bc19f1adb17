"""Variable elimination, as the planner sees it. It answers exactly where every unknown that matters is finite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from ppl.errors import TooLarge
from ppl.infer.continuous import continuous_unknowns, hidden_from_draws, integrated_names, names_read
from ppl.infer.elimination.answers import goal_for, marginals_from, probed
from ppl.infer.elimination.budget import Dear, require_affordable
from ppl.infer.elimination.description import describe
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.measures import finite_measure
from ppl.infer.elimination.networks.answers import is_wide_and_deterministic, plan_network
from ppl.infer.elimination.partition import log_partition
from ppl.infer.elimination.queries import (
    ANCESTRAL,
    JUNCTION_TREE,
    Prepared,
    exact_draws,
    goal_of_draws,
    impossible_rows,
    mode_from,
    prepare,
    to_decode,
    within_budget,
)
from ppl.infer.plan import Context, Declined, Description, Method, Plan, declined_by, shown, tried
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, DEAR_WORK, Problem, count_cells, is_unknown, require_room, unknowns
from ppl.infer.query import (
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    FilterStepQuery,
    MarginalsQuery,
    ModeQuery,
    PartitionQuery,
    ProbesQuery,
    Query,
    filtered_plate,
)
from ppl.infer.result import DrawsResult, MarginalsResult, ValueResult
from ppl.ir.copying import Shared
from ppl.ir.graph import Evidence, Graph, Loop
from ppl.ir.templates import kept


class VariableElimination(Method):
    title = "junction tree"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        in_general = partial(self._plan_stages, problem, query, context)
        plan = None
        if isinstance(query, EvidenceQuery) or (isinstance(query, MarginalsQuery) and not (query.order or query.time)):
            names = query.names if isinstance(query, MarginalsQuery) else None
            plan = plan_network(problem, names, lambda: _answer(in_general()))
        if plan is None and is_wide_and_deterministic(problem, query):
            return Declined("the network is wide, and most of its tables are deterministic", last_resort=in_general)
        return plan or _plan_short_chain(problem, query, in_general) or in_general()

    def _plan_stages(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        make_plan: Callable[[], Plan | Declined]
        match query:
            case MarginalsQuery():
                make_plan = partial(_plan_marginals, problem, query, context)
                continuous = integrated_names(problem, query.names)
            case EvidenceQuery():
                make_plan = partial(_plan_goal, problem, Goal(), _evidence_from)
                continuous = integrated_names(problem, ())
            case ProbesQuery():
                make_plan = partial(_plan_goal, problem, Goal(probes=query.probes, filter=query.time), Prepared.solve)
                continuous = integrated_names(problem, query.names)
            case ModeQuery():
                make_plan = partial(_plan_mode, problem, query)
                continuous = continuous_unknowns(problem, query.names or problem.graph.visible)
            case DrawsQuery():
                make_plan = partial(_plan_draws, problem, query, context.options.seed)
                continuous = hidden_from_draws(problem, query.names)
            case ExpectationQuery():
                make_plan = partial(_plan_expectation, problem, query)
                continuous = integrated_names(problem, query.names)
            case PartitionQuery():
                return _tried_unless_dear(problem, lambda given: ValueResult(JUNCTION_TREE, log_partition(given)))
            case FilterStepQuery():
                from ppl.infer.elimination.filtering import plan_filter_step  # which no other query needs

                return plan_filter_step(problem, query, context)
            case _:
                return None

        if continuous:  # it may serve all the same, if their missing cells are ones that nothing reads
            return Declined(f"it sums over finite unknowns only, unlike {shown(continuous)}", last_resort=make_plan)
        return make_plan()


def _answer(reply: Plan | Declined | None) -> Any:
    """Run a plan that is asked for too late for another method to take over."""
    if isinstance(reply, Plan):
        return reply.run()
    assert reply is not None and reply.error is not None
    raise reply.error


def _plan_short_chain(problem: Problem, query: Query, in_general: Callable[[], Any]) -> Plan | None:
    """The plan for a copy of a template, if the template's is a short chain. All its choices were made for that."""
    graph = problem.graph
    is_plain = isinstance(query, (MarginalsQuery, ModeQuery, EvidenceQuery)) and filtered_plate(query) is None
    if graph.origin is None or not is_plain or Loop not in map(type, graph.steps):
        return None
    key: Any = (type(query), query, problem.memory, problem.limits_work)
    shared, steps = kept(graph, problem.evidence, key, partial(_short_chain, problem, query))
    chain = shared.value
    if chain is None:
        return None

    def run() -> Any:
        return chain.answer(problem, steps) or _answer(in_general())

    return Plan(JUNCTION_TREE, run, lambda: in_general().describe())


def _short_chain(real: Problem, query: Any, graph: Graph, evidence: Evidence) -> tuple[Shared, int]:
    """The short chain, with its length, if `_plan_stages` would give a plan at once and that plan is one."""
    from ppl.infer.elimination.short_chains import short_chain  # which a model's first query does without

    is_template = graph is not real.graph  # as it is not where nothing could be kept
    if not is_template or graph.fields:
        return Shared(None), 0
    problem = real._replace(graph=graph, evidence=evidence)
    if isinstance(query, ModeQuery):
        continuous = continuous_unknowns(problem, query.names or graph.visible)
    else:
        continuous = integrated_names(problem, query.names)
    asked = _unknowns_told(problem, query)
    if continuous or any(graph.nodes[name].domain is None for name in asked):
        return Shared(None), 0

    goal = Goal()
    if isinstance(query, MarginalsQuery):
        goal = goal_for(problem, query.names, None, query.order)
    elif isinstance(query, ModeQuery):
        goal = Goal(maximise=to_decode(problem, query.names), order=query.order)
    plan = within_budget(problem, goal).elimination
    if _only_arithmetic_can_tell(problem, goal, goal.marginals):
        return Shared(None), 0
    chain = short_chain(plan, problem, asked)
    return Shared(chain), plan.root.children[0].steps if chain else 0


def _unknowns_told(problem: Problem, query: Query) -> Sequence[str]:
    """The names that a query's result must have worked out. A mode lists even those that were observed."""
    if isinstance(query, ModeQuery):
        return query.names or unknowns(problem)
    return [name for name in query.names if is_unknown(problem, name)]


def _plan_goal(
    problem: Problem, goal: Goal, finish: Callable[[Prepared], Any], marginals_of: Collection[str] = ()
) -> Plan | Declined:
    """Plan the elimination for a goal. `finish` runs it, and gives the query's result."""
    prepared = prepare(problem, goal)

    def description() -> Description:
        return describe(prepared.elimination, problem.memory, probed(problem, goal))

    plan = Plan(JUNCTION_TREE, partial(finish, prepared), description, multiply_adds=prepared.elimination.work)
    try:
        require_affordable(prepared.elimination, problem)
    except TooLarge as error:
        return declined_by(error)._replace(too_large=plan)
    if problem.graph.fields and goal == Goal() and plan.multiply_adds > DEAR_WORK:
        return plan._replace(may_refuse=True)
    if _only_arithmetic_can_tell(problem, goal, marginals_of):
        result = plan.run()
        return plan._replace(run=lambda: result, multiply_adds=0)
    return plan


def _only_arithmetic_can_tell(problem: Problem, goal: Goal, marginals_of: Collection[str]) -> bool:
    """Whether the run may still refuse, so that it has to be tried while other methods can be asked.

    A number or a count with missing cells may be read in those, or only in its observed ones.
    """
    graph = problem.graph
    if graph.case is not None and goal.filter is not None:  # the cases may turn out to share an unknown
        return True
    if graph.fields and goal == Goal():  # a partition function may be out of reach
        return True
    if len(graph.finite_scalars) == len(graph.variables):
        return False
    gappy = _not_finite(problem, [*problem.evidence.values, *problem.evidence.bounds])
    if not gappy:
        return False
    read = names_read(problem, [*goal.names, *marginals_of])
    read.update(name for name in goal.names if name not in marginals_of)  # a marginal reads its own cells harmlessly
    return not gappy.isdisjoint(read)


def _not_finite(problem: Problem, names: Collection[str]) -> set[str]:
    """Those of some names that have an unknown cell, and no finite list of values."""
    nodes = problem.graph.nodes
    return {name for name in names if nodes[name].domain is None and is_unknown(problem, name)}


def _plan_marginals(problem: Problem, query: MarginalsQuery, context: Context) -> Plan | Declined:
    goal = goal_for(problem, query.names, query.time, query.order)

    def finish(prepared: Prepared) -> MarginalsResult:
        return marginals_from(problem, prepared.solve(), context.exactly)

    return _plan_goal(problem, goal, finish, marginals_of=query.names)


def _evidence_from(prepared: Prepared) -> ValueResult:
    solution = prepared.solve()
    return ValueResult(JUNCTION_TREE, solution.log_total, impossible_rows(solution))


def _plan_mode(problem: Problem, query: ModeQuery) -> Plan | Declined:
    goal = Goal(maximise=to_decode(problem, query.names), order=query.order)
    return _plan_goal(problem, goal, lambda prepared: mode_from(problem, query.names, prepared.solve()))


def _plan_expectation(problem: Problem, query: ExpectationQuery) -> Plan:
    return _tried_unless_dear(problem, partial(finite_measure, query=query))


def _tried_unless_dear(problem: Problem, answer: Callable[[Problem], ValueResult]) -> Plan:
    """The plan for a value that takes several eliminations. They are run now, unless one would take long."""
    try:
        return tried(answer(problem._replace(stops_if_dear=True)))
    except Dear as dear:
        description = Description("it takes two or more eliminations")
        return Plan(
            JUNCTION_TREE, partial(answer, problem), lambda: description, multiply_adds=2 * dear.work, may_refuse=True
        )


def _plan_draws(problem: Problem, query: DrawsQuery, seed: int | None) -> Plan | Declined:
    needed = problem.graph.ancestors(query.names)
    size = BYTES_PER_DRAWN_CELL * query.count * count_cells(problem.graph, needed)

    def draw(prepared: Prepared | None) -> DrawsResult:
        return exact_draws(problem, query.names, query.count, seed, prepared)

    goal = goal_of_draws(problem, query.names)
    if goal is None:  # if this fails, as for an improper prior, no other method could do better
        return Plan(ANCESTRAL, partial(draw, None), lambda: Description("everything is drawn forwards", size))

    require_room(problem, needed, query.count, "draw fewer at a time, or raise `memory`")
    plan = _plan_goal(problem, goal, draw)
    if isinstance(plan, Declined):
        return plan

    def describe_draws() -> Description:
        description = plan.describe()
        return description._replace(bytes=description.bytes + size)

    if _not_finite(problem, needed):  # a distribution may turn out to be one that cannot be drawn from
        return tried(plan.run(), describe_draws)
    return plan._replace(method=ANCESTRAL, describe=describe_draws)
