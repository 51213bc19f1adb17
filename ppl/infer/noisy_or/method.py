"""Noisy-or elimination, as the planner sees it.

It is asked before the eliminator, whose search for some way round a dense network takes longer than this whole method.
It leaves to the eliminator whatever that does quickly with the plan that it keeps.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported, show_count
from ppl.infer.elimination.answers import goal_for
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.measures import finite_measure
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.elimination.queries import ANCESTRAL, goal_of_draws, impossible_rows, to_decode
from ppl.infer.elimination.strategies import general_work
from ppl.infer.ground.answering import is_finite
from ppl.infer.marginals import Marginal
from ppl.infer.noisy_or import answers, pinning
from ppl.infer.noisy_or.lowering.findings import Network, take_apart
from ppl.infer.noisy_or.modes import with_same_mode
from ppl.infer.noisy_or.named_values import NamedValues, with_coin
from ppl.infer.noisy_or.prepared import Prepared, prepare
from ppl.infer.noisy_or.solver import NOISY_OR
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.plan import Context, Declined, Method, Plan, shown, tried
from ppl.infer.problem import Problem, count_cells, is_unknown, require_room, unknowns
from ppl.infer.query import (
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    MarginalsQuery,
    ModeQuery,
    ProbesQuery,
    Query,
)
from ppl.infer.result import MarginalsResult, ValueResult
from ppl.infer.simplify.mixing import Contexts, can_be_mixed
from ppl.ir.graph import Node

#: What planning and running the sweep take, in the eliminator's multiply-adds: in any case, and for each cause.
LEAST_WORK = 1e7
WORK_PER_CAUSE = 3e5
_SWEEPS_IF_PINNED = 10
_MOST_LISTED = 1e6  # values of all the cells of a named probability
_DEAR = 1e10  # multiply-adds
_FAR_FROM_LEAST = 100  # times the work that no order could save


class NoisyOr(Method):
    title = "noisy-or elimination"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if not is_finite(problem, query):
            return None
        return _plan_pinned(problem, query, context) or self._plan_sweep(problem, query, context)

    def _plan_sweep(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        match query:
            case MarginalsQuery(time=None, order=()):
                return _plan_marginals(problem, query, context)
            case EvidenceQuery():
                return _plan_goal(problem, Goal(), _evidence_from)
            case ProbesQuery(time=None):
                return _plan_goal(problem, Goal(probes=query.probes), Prepared.solve)
            case DrawsQuery(time=None):
                return _plan_draws(problem, query, context.options.seed)
            case ExpectationQuery():
                return _plan_expectation(problem, query)
            case ModeQuery(order=()):
                return _plan_mode(problem, query, context)
        return None


def _network(flat: Directed, goal: Goal, marginals: Sequence[str] = ()) -> Network | None:
    """The network for a goal, unless there is none, or the eliminator's general plan is quicker than a sweep."""
    graph, evidence, memory, *_ = flat.problem
    work = general_work(graph, evidence, goal, memory)
    if work <= LEAST_WORK:
        return None
    network = take_apart(flat.problem, marginals, () if marginals else goal.names)
    if network is None or work <= LEAST_WORK + WORK_PER_CAUSE * count_cells(graph, network.causes):
        return None
    return network


def _plan_pinned(problem: Problem, query: Query, context: Context) -> Plan | None:
    """The plan for a query about a few cells of findings, which takes each of their assignments in turn."""
    if problem.graph.fields or getattr(query, "order", ()) or not can_be_mixed(problem, query):
        return None
    cells = pinning.cells_asked(problem, query)
    if not cells or not pinning.are_few(problem, cells) or _is_quick(problem, query):
        return None
    trial = next(pinning.pinned_problems(problem, cells))
    network = _network(Directed(trial, trial), Goal())
    cells = [cell for cell in cells if network and cell.name in network.taken_out]
    if not cells:
        return None

    def plan_exact(pinned: Problem, asked: Query, options: Options) -> Plan | None:
        reply = context.ask("exact", pinned, asked, options)
        return reply if isinstance(reply, Plan) else None

    problems = list(pinning.pinned_problems(problem, cells))
    names = [cell.name for cell in cells]
    contexts = Contexts(Directed(problem, problem), problems, names, context.options, plan_exact)
    return contexts.plan(pinning.pinned_query(query, cells), math.inf)


def _is_quick(problem: Problem, query: Query) -> bool:
    """Whether the eliminator's general plan is quicker than a few sweeps."""
    graph, evidence, memory, *_ = problem
    names = query.names or (tuple(unknowns(problem)) if isinstance(query, ModeQuery) else ())
    finite = tuple(name for name in names if graph.nodes[name].domain is not None and is_unknown(problem, name))
    return general_work(graph, evidence, Goal(finite), memory) <= _SWEEPS_IF_PINNED * LEAST_WORK


def _offered(prepared: Prepared, plan: Plan) -> Plan | Declined:
    """A long sweep whose length comes from its order, and not from its links, may be beaten by a junction tree."""
    work = prepared.plan.work
    if work > _DEAR and work > _FAR_FROM_LEAST * sum(solver.least_work for solver in prepared.solvers):
        return Declined(f"its one table would take {show_count(int(work))} multiply-adds", last_resort=lambda: plan)
    return plan


def _plan_goal(problem: Problem, goal: Goal, finish: Callable[[Prepared], Any]) -> Plan | Declined | None:
    flat = directed(problem, goal.names)
    network = _network(flat, goal)
    if network is None:
        return None
    prepared = Prepared(flat, network, goal, ())
    return _offered(prepared, Plan(NOISY_OR, partial(finish, prepared), prepared.describe))


def _evidence_from(prepared: Prepared) -> ValueResult:
    solution = prepared.solve()
    return ValueResult(NOISY_OR, solution.log_total, impossible_rows(solution))


def _plan_marginals(problem: Problem, query: MarginalsQuery, context: Context) -> Plan | Declined | None:
    flat = directed(problem, query.names)
    network = _network(flat, goal_for(problem, query.names, None, ()), query.names)
    if network is None:
        return None
    named = NamedValues(network, query.names)
    drawn = named.wide if context.options.is_auto else []
    prepared = _for_marginals(flat, network, query.names, [*named.narrow, *drawn])
    if drawn and np.exp2(np.minimum(prepared.cells.link_counts, 100)).sum() <= _MOST_LISTED:
        with contextlib.suppress(TooLarge):
            prepared = _for_marginals(flat, network, query.names, list(named.narrow))
            drawn = []
    count = context.options.draws or INDEPENDENT_DRAWS

    @cache
    def draws() -> Any:
        causes = tuple(name for name in network.causes if is_unknown(problem, name))
        return context.plan(problem, DrawsQuery(causes, count), context.options._replace(method="exact")).run().draws

    def run() -> MarginalsResult:
        result = answers.marginals(prepared, context.exactly)
        of_wide = cache(lambda name: named.of_wide(name, draws(), count))

        def marginal(name: str) -> Marginal:
            if name in named.narrow:
                return named.of_narrow(name, result.marginal)
            return of_wide(name) if name in drawn else result.marginal(name)

        notices = [_estimated(drawn, count)] if drawn else []
        return result._replace(marginal=marginal, warnings=[*result.warnings, *notices])

    return _offered(prepared, Plan(NOISY_OR, run, prepared.describe))


def _estimated(names: Sequence[str], count: int) -> str:
    return (
        f"the summaries of {shown(names)} are estimated from {count:,} exact draws, since a cell has too many values "
        'to list; all else is exact, and so is `query("E(...)")` of a probability'
    )


def _for_marginals(flat: Directed, network: Network, asked: Sequence[str], later: Sequence[str]) -> Prepared:
    """The sweeps for the marginals of some names. Those that are left till `later` need only the causes'."""
    coins = [name for finding in network.findings for name in finding.coins if name in asked]
    names = [name for name in asked if name not in network.taken_out and name not in later]
    if coins or later:
        names += [name for name in network.causes if name not in names]
    prepared = Prepared(flat, network, goal_for(network.rest, tuple(names), None, ()), asked)
    for name in coins:
        if not prepared.cells.has_link_for_each_cell(name):
            raise Unsupported(f"some cells of `{name}` belong to no finding", hint="ask for the other names")
    return prepared


def _plan_draws(problem: Problem, query: DrawsQuery, seed: int | None) -> Plan | Declined | None:
    goal = goal_of_draws(problem, query.names)
    if goal is None:
        return None
    plan = _plan_goal(problem, goal, partial(answers.draws, names=query.names, count=query.count, seed=seed))
    if not isinstance(plan, Plan):
        return plan
    require_room(problem, problem.graph.ancestors(query.names), query.count, "draw fewer at a time, or raise `memory`")
    return plan._replace(method=ANCESTRAL)


def _plan_expectation(problem: Problem, query: ExpectationQuery) -> Plan | None:
    flat = directed(problem, query.names)
    if _network(flat, Goal()) is None:
        return None
    nodes = [problem.graph.nodes[name] for name in query.names]
    if any(node.role == "deterministic" and node.domain is None for node in nodes):
        with contextlib.suppress(Unsupported):
            return _plan_chance(flat, query)
    return tried(finite_measure(problem, query, prepare)._replace(method=NOISY_OR))


def _plan_chance(flat: Directed, query: ExpectationQuery) -> Plan:
    """The mean of a noisy-or's probability is the chance that one more such finding would be positive."""
    network, coin = with_coin(flat.problem, Node("", "random", (), query.question.span), query.subject)
    prepared = Prepared(flat, network, Goal(), [coin.name])
    return tried(ValueResult(NOISY_OR, answers.chance_of(prepared, coin.name)), prepared.describe)


def _plan_mode(problem: Problem, query: ModeQuery, context: Context) -> Plan | Declined | None:
    graph = problem.graph
    if graph.fields or graph.case is not None:
        return None
    goal = Goal(maximise=to_decode(problem, query.names))
    network = _network(Directed(problem, problem), goal)
    names = query.names or tuple(unknowns(problem))
    if network is None or any(is_unknown(problem, name) for name in network.taken_out.intersection(names)):
        return None
    smaller = with_same_mode(network, goal.maximise)
    plan = context.ask("exact", smaller, query, context.options)
    if not isinstance(plan, Plan):
        return plan

    def describe() -> Any:
        description = plan.describe()
        simplified = "the negative findings factorise, and the causes that cannot be in the mode are fixed"
        return description._replace(reason=f"{simplified}; {description.reason}")

    return plan._replace(describe=describe)
