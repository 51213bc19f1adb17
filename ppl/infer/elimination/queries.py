"""Run the eliminator for a goal, and read evidence, most probable values and draws off its solution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ppl.errors import ImpossibleEvidence, Unsupported
from ppl.infer.elimination.budget import cheapest_elimination, require_affordable
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.partition import Directed, directed, refuse_filtering
from ppl.infer.elimination.strategies import Elimination
from ppl.infer.notices import ImpossibleRows
from ppl.infer.problem import Problem, defined_cells, is_unknown, require_room, unknowns
from ppl.infer.result import DrawsResult, ModeResult, NamedDraws, exact_method
from ppl.ir import expr as ir
from ppl.ir.faults import not_finite
from ppl.ir.graph import Evidence, Node
from ppl.runtime.threads import seed_for

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution

JUNCTION_TREE = exact_method("junction tree")
ANCESTRAL = exact_method("ancestral sampling")


class Solvable(Protocol):
    def solve(self, *trace: Any) -> Solution:
        """The solution, with draws if `trace` is a count of them and a seed."""


class Prepared(NamedTuple):
    """An elimination that is planned, and has not been run."""

    directed: Directed
    elimination: Elimination

    def attempt(self, *trace: Any) -> Solution:
        """The solution, in which the evidence may turn out to be impossible. `trace` is a count of draws and a seed.

        If a field's Z is out of reach, and the goal is more than the evidence, then its `log_total` is None.
        """
        from ppl.infer.elimination.exact import Solution  # a model with nothing finite is planned without the kernels

        problem = self.directed.original
        goal = self.elimination.goal
        solution = Solution(self.elimination, self.directed.problem.evidence, *trace)
        if not problem.graph.fields:
            return solution
        if problem.has_evidence or goal.maximise or np.any(solution.log_total == -np.inf):
            solution.log_total = self.directed.normalised(solution.log_total, required=goal == Goal())
        else:  # what was just computed is Z itself
            solution.log_total = solution.log_total * 0.0 + 0.0
        return solution

    def solve(self, *trace: Any) -> Solution:
        """The solution. Impossible evidence is an error, unless it is so in single cases only."""
        solution = self.attempt(*trace)
        if solution.contradicted:
            raise _conflict(self.directed.original, self.elimination)
        return solution


def prepare(problem: Problem, goal: Goal) -> Prepared:
    """Plan an elimination, whatever it costs."""
    flat = directed(problem, goal.names) if problem.graph.fields else Directed(problem, problem)
    if goal.filter is not None:
        refuse_filtering(flat, goal.filter)
    return Prepared(flat, cheapest_elimination(flat.problem, goal))


def within_budget(problem: Problem, goal: Goal) -> Prepared:
    prepared = prepare(problem, goal)
    require_affordable(prepared.elimination, problem)
    return prepared


def solve(problem: Problem, goal: Goal, *trace: Any) -> Solution:
    return within_budget(problem, goal).solve(*trace)


def _conflict(problem: Problem, elimination: Elimination) -> ImpossibleEvidence:
    """The error that names a small part of the evidence which is impossible by itself."""

    def is_impossible(part: Evidence) -> bool:
        return within_budget(problem._replace(evidence=part), Goal()).attempt().contradicted

    work_of_a_try = elimination.work + 1e6 * len(elimination.model.factors)
    tries = int(min(200, 1e10 / work_of_a_try)) if problem.traces_conflicts else 0
    return explain_conflict(problem.graph, problem.evidence, is_impossible, tries=tries)


def impossible_rows(solution: Solution | None) -> list[str]:
    """A warning about the cases whose evidence is impossible, if there are any."""
    if solution is None or solution.impossible is None or not solution.impossible.any():
        return []
    return [ImpossibleRows.at(np.flatnonzero(solution.impossible))]


def blank_rows(values: np.ndarray, node: Node, solution: Solution | None, lead: int = 0) -> np.ndarray:
    """The values with NaN in the impossible cases. The node's axes start at axis `lead`."""
    if solution is None or solution.impossible is None or not solution.impossible.any():
        return values
    if solution.plan.model.graph.case not in node.axes:
        return values
    impossible = solution.impossible.reshape(-1, *[1] * (values.ndim - lead - 1))
    return np.where(impossible, np.nan, values)


def traced_values(problem: Problem, solution: Solution) -> dict[str, Any]:
    """The evidence, and the values that the trace back chose."""
    graph = problem.graph
    values = dict(problem.evidence.values)
    for name, variable in solution.plan.model.variables.items():
        is_traced = variable.maximised or solution.plan.goal.sample
        if not is_traced or name not in graph.nodes:
            continue
        chosen = solution.values(name)
        if graph.nodes[name].defined is not ir.TRUE:
            chosen = np.where(defined_cells(graph, graph.nodes[name]), chosen, np.nan)
        if name in values:
            chosen = np.where(np.isnan(values[name]), chosen, values[name])
        values[name] = chosen
    return values


def most_probable(problem: Problem, names: Sequence[str], order: tuple[str, ...] = ()) -> ModeResult:
    """The mode of some names or, with none, of all the random unknowns together and of what they determine."""
    solution = solve(problem, Goal(maximise=to_decode(problem, names), order=order))
    return mode_from(problem, names, solution)


def to_decode(problem: Problem, names: Sequence[str]) -> tuple[str, ...]:
    """The unknowns to maximise over."""
    nodes = problem.graph.nodes
    if names:
        free = [name for name in names if is_unknown(problem, name)]
    else:
        free = [name for name in unknowns(problem) if nodes[name].role == "random"]

    finite = [name for name in free if nodes[name].domain is not None]
    for name in free:
        if nodes[name].domain is None:
            error = not_finite(nodes[name], name, None)
            hint = f'name the ones to decode: `map("{finite[0]}")`' if finite else error.hint
            raise Unsupported(error.message, error.span, hint)
    return tuple(free)


def mode_from(problem: Problem, names: Sequence[str], solution: Solution) -> ModeResult:
    """Read a mode off a solution. What was not maximised over follows from what was."""
    graph = solution.plan.model.graph
    wanted = list(names) or unknowns(problem)
    traced = traced_values(problem, solution)
    values = {**problem.graph.constants, **traced}

    implied = [name for name in wanted if name not in solution.plan.goal.maximise and is_unknown(problem, name)]
    if implied:
        from ppl.infer.forward.ancestral import draw

        values |= draw(graph, 1, np.random.SeedSequence(0), graph.ancestors(implied), traced, {})

    mode = {}
    for name in wanted:
        node = problem.graph.nodes[name]
        (only_draw,) = np.broadcast_to(values[name], (1, *node.shape))
        mode[name] = blank_rows(only_draw, node, solution)
    return ModeResult(JUNCTION_TREE, mode, solution.log_total, impossible_rows(solution))


def goal_of_draws(problem: Problem, names: Sequence[str]) -> Goal | None:
    """What the eliminator has to draw. It is None where everything can be drawn forwards."""
    graph = problem.graph
    needed = graph.ancestors(names)
    undirected = tuple(field.names[0] for field in graph.fields if field.names[0] in needed)
    if not problem.has_evidence and not undirected:
        return None
    return Goal(sample=True, including=undirected)


def exact_draws(
    problem: Problem, names: Sequence[str], count: int, seed: int | None, prepared: Solvable | None
) -> DrawsResult:
    """Draw what the evidence bears on by tracing back through a `prepared` elimination, and then the rest forwards."""
    from ppl.infer.forward.ancestral import draw

    graph = problem.graph
    needed = graph.ancestors(names)
    require_room(problem, needed, count, "draw fewer at a time, or raise `memory`")
    backwards, forwards, later = np.random.SeedSequence(seed).spawn(3)

    solution = None
    traced = {}
    if prepared is not None:
        solution = prepared.solve(count, backwards)
        traced = traced_values(problem, solution)
        graph = solution.plan.model.graph
    values = draw(graph, count, forwards, needed, traced, problem.evidence.bounds)

    def draws_of(name: str) -> np.ndarray:
        node = graph.nodes[name]
        if name in graph.constants:
            return np.broadcast_to(graph.constants[name], (count, *node.shape))
        if name not in values:
            above = graph.ancestors([name])
            require_room(problem, above - values.keys(), count, "ask about less, or raise `memory`")
            fixed = {other: cells for other, cells in (traced | values).items() if other in above}
            own_seed = seed_for(later, graph.variables.index(name))
            values.update(draw(graph, count, own_seed, above, fixed, problem.evidence.bounds) | values)
        return blank_rows(values[name], node, solution, lead=1)

    draws = NamedDraws({name: draws_of(name) for name in names}, draws_of)
    log_evidence = 0.0 if solution is None else solution.log_total
    return DrawsResult(ANCESTRAL, draws, impossible_rows(solution), log_evidence, source="independent draws")
