"""`P(...)` and `E(...)` by elimination.

A probability is a ratio of two evidences, P(A | e) = P(A, e) / P(e), which keeps its relative accuracy however small
it is. An expectation is split by linearity into terms that each read few variables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.distributions.densities import arguments
from ppl.errors import ImpossibleEvidence, TooLarge
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import JUNCTION_TREE, blank_rows, impossible_rows, solve, within_budget
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import ExpectationQuery, Probe
from ppl.infer.result import ValueResult
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.evidence import absorb
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Node, Question

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution

#: An expression, and the plates over which it is summed.
Term = tuple[Expr, tuple[Index, ...]]
#: Plans for a goal. What it gives has the `attempt` and the `solve` of a `Prepared`.
Prepare = Callable[[Problem, Goal], Any]


def is_ratio(problem: Problem, query: ExpectationQuery) -> bool:
    """Whether a query is a ratio of evidences. Cases that share an unknown have no evidence each to divide by."""
    graph = problem.graph
    if query.question.kind != "P":
        return False
    return graph.case is None or all(graph.case in graph.nodes[name].axes for name in graph.variables)


def finite_measure(problem: Problem, query: ExpectationQuery, prepare: Prepare = within_budget) -> ValueResult:
    if is_ratio(problem, query):
        try:
            return _ratio(problem, query.subject, query.question, prepare)
        except TooLarge:  # an expectation needs no partition function, which may be all that is too large
            if not problem.graph.fields:
                raise
    return finite_expectation(problem, query.subject, query.question, lambda *task: prepare(*task).solve())


def _ratio(problem: Problem, event: Expr, question: Question, prepare: Prepare) -> ValueResult:
    without = prepare(problem, Goal()).solve()
    try:
        evidence = absorb(problem.graph, problem.evidence, [Event(event, question.plates, ir.TRUE, question.span)])
    except ImpossibleEvidence:  # it names a value that the variable cannot have
        log_both: Any = -np.inf
    else:
        log_both = prepare(problem._replace(evidence=evidence), Goal()).attempt().log_total
    with np.errstate(invalid="ignore"):
        probability = np.minimum(np.exp(log_both - without.log_total), 1.0)
    return ValueResult(JUNCTION_TREE, probability, impossible_rows(without))


def finite_expectation(
    problem: Problem, subject: Expr, question: Question, solve: Callable[[Problem, Goal], Solution] = solve
) -> ValueResult:
    """The sum of the terms' expectations, for which one run gives the posterior of every term."""
    rows = question.plates
    terms = _terms(problem, subject, ())
    probes = tuple(Probe((term,), (*rows, *plates), question.span) for term, plates in terms)
    solution = solve(problem, Goal(probes=probes))

    total = np.zeros([index.size for index in rows])
    for number in range(len(probes)):
        weights, (values,) = solution.probe(number)
        total = total + (weights * values).reshape(*total.shape, -1).sum(axis=-1)
    total = blank_rows(total, Node("", "random", rows, None), solution)
    return ValueResult(JUNCTION_TREE, total, impossible_rows(solution))


class _Pending(NamedTuple):
    """A part of an expression that is still to be split into terms."""

    expr: Expr
    plates: tuple[Index, ...]
    #: The names that have been replaced by their means on the way to it.
    opened: frozenset[str] = frozenset()
    #: The linear operations around it, innermost first, which each of its terms must be put back into.
    around: tuple[Callable[[Expr], Expr], ...] = ()


def _terms(problem: Problem, expr: Expr, plates: tuple[Index, ...]) -> Iterator[Term]:
    """Terms whose expectations add up to that of `expr`. It keeps its own stack, for long chains of definitions."""
    stack = [_Pending(expr, plates)]
    while stack:
        pending = stack.pop()
        parts = _split(problem, pending)
        stack += reversed(parts)
        if not parts:
            term = pending.expr
            for operation in pending.around:
                term = operation(term)
            yield term, pending.plates


def _split(problem: Problem, pending: _Pending) -> list[_Pending]:
    """One step of the linearity of expectation. It gives nothing if no step applies."""
    expr, plates, opened, around = pending
    varying = [n for n, arg in enumerate(expr.args) if not problem.graph.is_constant(arg)]

    if isinstance(expr, ir.Apply) and expr.op in ("add", "sub") and varying:
        summands = expr.args if expr.op == "add" else (expr.args[0], -expr.args[1])
        return [pending._replace(expr=summand) for summand in summands]

    if _is_scaling(expr, varying):
        (n,) = varying

        def scaled(term: Expr) -> Expr:
            return expr.with_args([*expr.args[:n], term, *expr.args[n + 1 :]])

        return [_Pending(expr.args[n], plates, opened, (scaled, *around))]

    if isinstance(expr, ir.Reduce) and expr.op == "add" and varying == [1] and expr.index not in plates:
        guard, body = expr.args

        def guarded(term: Expr) -> Expr:
            return ir.select(guard, term, 0)

        return [_Pending(body, (*plates, expr.index), opened, (guarded, *around))]

    if isinstance(expr, ir.Read) and not varying and expr.name not in opened:
        mean = _conditional_mean(problem, expr)
        if mean is not None:
            return [_Pending(mean, plates, opened | {expr.name}, around)]
    return []


def _is_scaling(expr: Expr, varying: list[int]) -> bool:
    """Whether an expression is a constant times its one varying argument."""
    if not isinstance(expr, ir.Apply):
        return False
    if expr.op == "div":
        return varying == [0]
    return expr.op in ("mul", "neg") and len(varying) == 1


def _conditional_mean(problem: Problem, read: ir.Read) -> Expr | None:
    """A cell's mean given its parents, which has the same expectation so long as no evidence lies below it."""
    node = problem.graph.nodes[read.name]
    is_finite_variable = node.role == "random" and node.domain is not None
    if is_finite_variable or not is_unknown(problem, node.name) or node.name in problem.evidence.bounds:
        return None
    if node.ordered or not all(map(_has_mean, branches(node.expr))):
        return None
    mean = map_branches(node.expr, _mean)
    if node.name in problem.evidence.values:
        mean = ir.select(ir.apply("missing", node.cell), mean, node.cell)
    return ir.substitute(mean, dict(zip(node.axes, read.args, strict=True)))


def _has_mean(leaf: Expr) -> bool:
    if isinstance(leaf, ir.Dist):
        return bool(leaf.family.moments) and not leaf.truncated and not leaf.outcomes
    return not isinstance(leaf, ir.Array)


def _mean(leaf: Expr) -> Expr:
    if not isinstance(leaf, ir.Dist):
        return leaf
    mean, _ = leaf.family.moments(*arguments(leaf))
    return mean
