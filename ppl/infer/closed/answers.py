"""Marginals, evidence and joints of a model whose continuous unknowns have closed forms."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import Unsupported, listing, plural
from ppl.infer.closed.collapsed import Collapsed, collapsed
from ppl.infer.closed.marginals import Marginals
from ppl.infer.conjugate.posterior import Conjugates
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.elimination.answers import Exactly, goal_for, known_marginal, marginals_from
from ppl.infer.elimination.description import describe
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import JUNCTION_TREE, impossible_rows, solve
from ppl.infer.marginals import Marginal
from ppl.infer.plan import Description, Plan, tried
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import CovarianceQuery, MarginalsQuery, MomentsQuery, ProbesQuery
from ppl.infer.result import MarginalsResult, MethodName, ValueResult, exact_method, together
from ppl.ir import expr as ir
from ppl.ir import ops
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.graph import Question

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution
    from ppl.infer.integration.integrated import SolvedPart

_CLIQUES_LISTED = 12


def plan_marginals(problem: Problem, query: MarginalsQuery, hidden: Collection[str], exactly: Exactly) -> Plan:
    names = [name for name in query.names if is_unknown(problem, name)]
    model = collapsed(problem, names, hidden, query.time)
    goal = _goal_of_rest(model, names, query.time, query.order)
    solution, log_evidence = model.solve(goal)

    of_parts = _marginals(model, solution, exactly)
    integrated = {name: of_parts[name] for name in names if name in of_parts}  # one may turn out not to be exact
    summed = None if solution is None else marginals_from(model.rest, solution, exactly)

    def marginal(name: str) -> Marginal:
        if name in integrated:
            return integrated[name]
        if summed is not None and name in names:
            return summed.marginal(name)
        return known_marginal(problem, name)

    def moments_at_hand(question: Question, asked: Problem) -> tuple[np.ndarray, np.ndarray] | None:
        if not all(read.name in of_parts for read in _reads(question)):
            return None
        return _moments(of_parts, question, asked)

    warnings = impossible_rows(solution)
    result = MarginalsResult(method_of(model, goal), marginal, log_evidence, warnings, moments=moments_at_hand)
    return tried(result, lambda: describe_collapsed(model, solution))


def evidence(problem: Problem, hidden: Collection[str]) -> ValueResult:
    model = collapsed(problem, (), hidden)
    solution, log_evidence = model.solve(Goal(), required=True)
    return ValueResult(method_of(model, Goal()), log_evidence, impossible_rows(solution))


def finite_joint(problem: Problem, query: ProbesQuery, hidden: Collection[str]) -> Solution:
    """The eliminator's solution for some finite unknowns, once the continuous ones are integrated out."""
    model = collapsed(problem, query.names, hidden, query.time)
    _require_filterable(model, query.time)
    for name in query.names:
        if name in model.owners:
            message = f"the cells of `{name}` share a continuous unknown, and have no exact joint that ppl knows"
            raise Unsupported(message)
    return solve(model.rest, Goal(probes=query.probes, filter=query.time))


def moments(problem: Problem, query: MomentsQuery, exactly: Exactly) -> tuple[np.ndarray, np.ndarray]:
    return _moments(_integrating(problem, query.names, query.time, exactly), query.question, problem)


def covariance(problem: Problem, query: CovarianceQuery, exactly: Exactly) -> np.ndarray:
    name = query.name
    of_parts = _integrating(problem, [name], query.time, exactly)
    if name not in of_parts:
        _, (matrix,) = of_parts.joint([name] * len(query.cells), query.cells[None])
        return matrix
    among_cells = getattr(of_parts[name], "_covariance", None)
    if among_cells is None:
        raise Unsupported(f"`{name}` has no exact covariance that ppl knows", hint="estimate it from `sample`")
    return among_cells(query.cells)


def _integrating(problem: Problem, names: Sequence[str], time: ir.Index | None, exactly: Exactly) -> Marginals:
    """The parts' marginals, with some names among the hidden nodes, as their covariances need."""
    model = collapsed(problem, names, continuous_unknowns(problem, names), time)
    solution, _ = model.solve(_goal_of_rest(model, (), time, ()))
    return _marginals(model, solution, exactly)


def _marginals(model: Collapsed, solution: Solution | None, exactly: Exactly) -> Marginals:
    def alone(name: str) -> Marginal:
        return exactly(model.problem, MarginalsQuery((name,))).marginal(name)

    return Marginals(model, solution, alone)


def _require_filterable(model: Collapsed, time: ir.Index | None) -> None:
    if time is None:
        return
    for solved in model.parts:
        if isinstance(solved, Conjugates) or solved.part.switches:
            message = f"`{min(solved.part.hidden)}` is not linear-Gaussian by itself, so it cannot be filtered exactly"
            raise Unsupported(message, solved.part.span)


def _goal_of_rest(model: Collapsed, names: Sequence[str], time: ir.Index | None, order: tuple[str, ...]) -> Goal:
    """What the eliminator is asked: the names that are in no part, and the weights of each part's assignments."""
    _require_filterable(model, time)
    outside = tuple(name for name in names if name not in model.owners and is_unknown(model.rest, name))
    goal = goal_for(model.rest, outside, time, order)
    return goal._replace(probes=(*goal.probes, *model.probes.values()))


def method_of(model: Collapsed, goal: Goal) -> MethodName:
    """The parts' methods. The eliminator is named too where it has work of its own."""
    graph = model.problem.graph
    methods = [exact_method(solved.method) for solved in model.parts]
    finite = [name for name in graph.ancestors(goal.names) if graph.nodes[name].domain]
    if not model.probes and any(is_unknown(model.problem, name) for name in finite):
        methods.append(JUNCTION_TREE)
    return together(methods)


def _reads(question: Question) -> list[ir.Read]:
    reads = [subject for subject in question.subjects if isinstance(subject, ir.Read)]
    if len(reads) < len(question.subjects):
        raise Unsupported("a joint of continuous values takes names and cells", question.span, "name it with `=`")
    return reads


def _moments(of_parts: Marginals, question: Question, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The mean, with the axes (*plates, subject), and the covariance, with (*plates, subject, subject), of a joint."""
    graph = problem.graph
    reads = _reads(question)
    if not all(graph.is_constant(subscript) for read in reads for subscript in read.args):
        raise Unsupported("a joint of continuous cells needs known subscripts", question.span, "name it with `=`")

    scope = Scope(graph.constants).over(question.plates)
    cells = np.empty((*scope.shape, len(reads)), np.intp)
    for column, read in enumerate(reads):
        cells[..., column] = _cell_number(read, graph.nodes[read.name].shape, scope)
    mean, cov = of_parts.joint([read.name for read in reads], cells.reshape(-1, len(reads)))
    return mean.reshape(cells.shape), cov.reshape(*cells.shape, -1)


def _cell_number(read: ir.Read, shape: tuple[int, ...], scope: Scope) -> Any:
    """Count the cell that is read in C order. One that is not there counts as the first."""
    number: Any = 0
    for subscript, size in zip(read.args, shape, strict=True):
        number = number * size + ops.number(scope.evaluate(subscript))
    return as_positions(number)


def describe_collapsed(model: Collapsed, solution: Solution | None) -> Description:
    """The cliques of the finite unknowns, and then the widest few of each Gaussian part."""
    reasons = [reason for solved in model.parts for reason in _reasons(solved)]
    total = Description("")
    if solution is not None and (solution.plan.goal.names or solution.plan.goal.probes):
        total = describe(solution.plan, model.problem.memory)
        reasons.append("the finite unknowns are summed out exactly")
    for solved in model.parts:
        if not isinstance(solved, Conjugates):
            total = total._replace(
                bytes=int(total.bytes) + int(solved.tree.bytes),
                cliques=(*total.cliques, *solved.cliques(_CLIQUES_LISTED)),
                width=max(total.width, solved.tree.widest - 1),
                cells=total.cells + solved.tree.entries,
            )
    return total._replace(reason="; ".join(reasons))


def _reasons(solved: SolvedPart) -> list[str]:
    part = solved.part
    whose = listing((f"`{name}`" for name in part.nodes if name in part.hidden and "`" not in name), 5)
    reasons = [f"{whose}: {solved.reason}"]
    if part.switches:
        switches = listing((f"`{name}`" for name in part.switches), 5)
        repeats = f"that is done for each of {plural(part.assignment.size, 'setting')} of {switches}"
        if part.batch:
            repeats += f", in each cell of `{part.batch[0].name.strip('`')}`"
        reasons.append(repeats)
    return reasons
