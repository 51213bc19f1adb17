"""The plan for one more step of an online filter, whose unknowns are finite."""

from __future__ import annotations

from collections.abc import Set
from functools import cache, partial

import numpy as np

from ppl.infer.elimination.answers import marginals_from
from ppl.infer.elimination.online import Belief, OneStep, plan_step
from ppl.infer.elimination.repeated_step import ForwardStep
from ppl.infer.log_joint import seen
from ppl.infer.marginals import Marginal
from ppl.infer.plan import Context, Declined, Plan, tried
from ppl.infer.problem import Problem
from ppl.infer.query import (
    FilterStepQuery,
)
from ppl.infer.result import RepeatedStep, StepResult
from ppl.infer.steps import at_position, without_time
from ppl.ir.graph import Node


def plan_filter_step(problem: Problem, query: FilterStepQuery, context: Context) -> Plan | Declined:
    """A filter stays with the method that took its first step. A model with nothing finite may be Gaussian."""

    def make_plan() -> Plan:
        return tried(_forward_step(problem, query, context))

    graph = problem.graph
    if isinstance(query.belief, Belief) or any(graph.nodes[name].domain for name in graph.variables):
        return make_plan()
    return Declined("nothing is finite", last_resort=make_plan if query.belief is None else None)


def _forward_step(problem: Problem, query: FilterStepQuery, context: Context) -> StepResult:
    """One step of the forward algorithm."""
    solution = OneStep(problem, query.time, query.position, query.belief)
    if solution.contradicted:
        return StepResult(None, -np.inf, {})
    in_window = marginals_from(problem, solution, context.exactly)
    nodes = [problem.graph.nodes[name] for name in problem.graph.visible]
    marginals = {node.name: _at_step(in_window.marginal(node.name), node, query) for node in nodes if node.domain}
    return StepResult(solution.belief, solution.log_total, marginals, partial(_repeat_step, query, context))


def _repeat_step(query: FilterStepQuery, context: Context, problem: Problem, changing: Set[str]) -> RepeatedStep:
    """A step that keeps its tables. Where that will not do, they are loaded afresh, which tells what a fault means."""

    def afresh(belief: Belief) -> StepResult:
        return _forward_step(problem, query._replace(belief=belief), context)

    plan, _ = plan_step(problem, query.time)
    changing = {*changing, *map(seen, changing)}
    if not ForwardStep.serves(plan, problem, changing):
        return afresh
    kept = cache(partial(ForwardStep, plan, problem, query.position, changing))
    return lambda belief: kept().take(belief) or afresh(belief)


def _at_step(marginal: Marginal, node: Node, query: FilterStepQuery) -> Marginal:
    return Marginal(without_time(node, query.time), at_position(marginal.probs, node, query.time, query.position))
