"""Plan a query by a solver of ground factor graphs. The eliminator's own readers make its result."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import ImpossibleEvidence, TooLarge, Unsupported, show_count
from ppl.infer.continuous import continuous_unknowns, hidden_from_draws, integrated_names
from ppl.infer.elimination.answers import goal_for, marginals_from
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.fields import log_volume
from ppl.infer.elimination.measures import finite_expectation
from ppl.infer.elimination.partition import constant_normaliser, directed, unsatisfiable
from ppl.infer.elimination.queries import exact_draws, goal_of_draws, impossible_rows, mode_from, to_decode
from ppl.infer.ground.grounding import GroundGraph
from ppl.infer.ground.solution import GroundPlan, GroundSolution, MakeSolver
from ppl.infer.plan import Context, Plan, tried
from ppl.infer.problem import Problem, real_fields, require_room
from ppl.infer.query import (
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    MarginalsQuery,
    ModeQuery,
    PartitionQuery,
    ProbesQuery,
    Query,
)
from ppl.infer.result import ModeResult, ValueResult, from_several
from ppl.ir.graph import Evidence, Field

#: Unrolling a line takes about as long as this many multiply-adds.
WORK_PER_LINE = 1e6
_WORK_ON_A_CONFLICT = 1e10
_MOST_TRIES = 200


def is_finite(problem: Problem, query: Query) -> bool:
    """Tell whether a query is about finite unknowns alone, or about what follows from those."""
    match query:
        case ModeQuery():
            return not continuous_unknowns(problem, query.names or problem.graph.visible)
        case DrawsQuery():
            return not hidden_from_draws(problem, query.names)
        case PartitionQuery():
            return not real_fields(problem.graph)
    return not integrated_names(problem, query.names)


def plan_query(
    problem: Problem, query: Query, context: Context, make_solver: MakeSolver, most_entries: float = math.inf
) -> Plan | None:
    """Give the plan for a query about finite unknowns, or None if no such solver answers its kind.

    Tables that have more than `most_entries` in all are declined before they are computed.
    """
    prepare = partial(Prepared, context=context, make_solver=make_solver, most_entries=most_entries)
    match query:
        case MarginalsQuery(time=None):
            prepared = prepare(problem, goal_for(problem, query.names, None, ()))
            return prepared.plan(lambda: marginals_from(problem, prepared.solve(), context.exactly))
        case EvidenceQuery():
            prepared = prepare(problem, Goal())
            return tried(prepared.plan(prepared.log_evidence).run(), prepared.solvers.describe)
        case ProbesQuery(time=None):
            prepared = prepare(problem, Goal(probes=query.probes))
            return Plan(prepared.solvers.method, prepared.solve, prepared.solvers.describe)
        case ModeQuery():
            prepared = prepare(problem, Goal(maximise=to_decode(problem, query.names)))
            return prepared.plan(partial(prepared.mode, query))
        case DrawsQuery(time=None) if goal := goal_of_draws(problem, query.names):
            require_room(problem, problem.graph.ancestors(query.names), query.count, "draw fewer at a time")
            prepared = prepare(problem, goal)
            return prepared.plan(lambda: exact_draws(problem, query.names, query.count, context.options.seed, prepared))
        case ExpectationQuery():
            return _plan_expectation(problem, query, prepare)
        case PartitionQuery():
            return tried(_log_partition(problem, context))
    return None


class Prepared:
    """The solvers for one goal, which have not been run."""

    def __init__(
        self, problem: Problem, goal: Goal, context: Context, make_solver: MakeSolver, most_entries: float
    ) -> None:
        self._problem = problem
        self._goal = goal
        self._context = context
        self._prepare = partial(Prepared, context=context, make_solver=make_solver, most_entries=most_entries)
        self._flat = directed(problem, goal.names)
        graph = self._flat.problem.graph
        evidence = self._flat.problem.evidence
        ground = graph.cached(("ground graph", goal), lambda: GroundGraph(graph, evidence, goal), evidence)
        if ground.entries > most_entries:
            raise TooLarge(f"its tables have {show_count(int(ground.entries))} entries, which is too many")
        self.solvers = GroundPlan(ground, make_solver, problem.memory)

    def plan(self, run: Callable[[], Any]) -> Plan:
        """Give the plan whose result is that of `run`, in the solvers' name."""
        method = self.solvers.method
        plan = Plan(method, lambda: run()._replace(method=method), self.solvers.describe)
        if self.solvers.fault is None:
            return plan
        return tried(plan.run(), plan.describe)  # the fault may be a refusal, on which another method can be asked

    def solve(self, *trace: Any) -> Any:
        """Give the solution. `trace` is a count of draws and a seed. Its total is None if a Z is out of reach."""
        solution = self.unnormalised(*trace)
        solution.log_total = self._normalised(solution.log_total)
        return solution

    def log_evidence(self) -> ValueResult:
        solution: Any = self.unnormalised()
        return ValueResult(solution.method, self._divided_by_z(solution.log_total), impossible_rows(solution))

    def mode(self, query: ModeQuery) -> ModeResult:
        """Give the mode. In a field, its diagnostics have the log probability plus log Z, which needs no Z."""
        solution: Any = self.unnormalised()
        diagnostics = solution.diagnostics
        if self._flat.constant or not solution.method.exact:
            diagnostics["log_weight"] = self._flat.log_weight(solution.log_total)
        solution.log_total = self._normalised(solution.log_total)
        return mode_from(self._problem, query.names, solution)._replace(diagnostics=diagnostics)

    def unnormalised(self, *trace: Any) -> GroundSolution:
        """Run the solvers. Impossible evidence is an error, unless it is so in single cases only."""
        solution = GroundSolution(self.solvers, *trace)
        if solution.contradicted:
            raise self._conflict()
        return solution

    def _normalised(self, log_total: Any) -> Any:
        is_z_itself = self._flat.constant and not self._problem.has_evidence and not self._goal.maximise
        if is_z_itself:
            return np.where(log_total > -math.inf, 0.0, log_total)[()]
        try:
            return self._divided_by_z(log_total)
        except (TooLarge, Unsupported):
            return None

    def _divided_by_z(self, log_total: Any) -> Any:
        for field in self._flat.constant:
            log_z = _log_mean_weight(self._problem, field, self._context).value
            log_total = log_total - (log_z if np.ndim(log_total) else np.sum(log_z))
        return log_total

    def _conflict(self) -> ImpossibleEvidence:
        """Give the error that names a field which is impossible, or else a small part of the evidence that is."""
        problem = self._problem
        fields = self._flat.constant
        if len(fields) == 1 and not problem.has_evidence:
            return unsatisfiable(fields[0])
        with contextlib.suppress(TooLarge, Unsupported):
            self._divided_by_z(0.0)  # which raises for a field whose Z is 0

        def is_impossible(evidence: Evidence) -> bool:
            part = problem._replace(evidence=evidence)
            goal = Goal(maximise=to_decode(part, ())) if self._goal.maximise else Goal()
            return GroundSolution(self._prepare(part, goal).solvers).contradicted

        work_of_a_try = self.solvers.work + WORK_PER_LINE * len(self.solvers.ground.model.factors)
        tries = int(min(_MOST_TRIES, _WORK_ON_A_CONFLICT / work_of_a_try)) if problem.traces_conflicts else 0
        return explain_conflict(problem.graph, problem.evidence, is_impossible, tries)


def _plan_expectation(problem: Problem, query: ExpectationQuery, prepare: Callable[[Problem, Goal], Prepared]) -> Plan:
    runs: list[Prepared] = []

    def solve(given: Problem, goal: Goal) -> Any:
        runs.append(prepare(given, goal))
        return runs[-1].unnormalised()

    result = finite_expectation(problem, query.subject, query.question, solve)
    return runs[0].plan(lambda: result)


def _log_partition(problem: Problem, context: Context) -> ValueResult:
    graph = problem.graph
    results = [_log_mean_weight(problem, field, context) for field in graph.fields]
    log_volumes = sum(log_volume(graph, field) for field in graph.fields)
    return from_several(log_volumes + sum(result.value for result in results), results)


def _log_mean_weight(problem: Problem, field: Field, context: Context) -> ValueResult:
    """Ask the planner for a field's log Z, less the log of the number of its assignments."""
    normaliser = constant_normaliser(problem, field)
    alone = problem._replace(graph=normaliser.graph, evidence=normaliser.evidence)
    try:
        result = context.exactly(alone, EvidenceQuery())
    except ImpossibleEvidence:
        raise unsatisfiable(field) from None
    if np.any(result.value == -math.inf):
        raise unsatisfiable(field)
    logs = np.broadcast_to(result.value, math.prod(normaliser.shape))
    return ValueResult(result.method, normaliser.total(logs))
