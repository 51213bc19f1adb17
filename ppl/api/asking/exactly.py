"""Exact answers: from the marginals that a posterior holds, or from the planner. Each raises if there is none."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ppl.api.asking.reading import asked_nodes, names_in, own_names
from ppl.api.inferred import Inferred
from ppl.errors import ModelError, TooLarge, Unsupported
from ppl.infer import planner
from ppl.infer.closed.measures import of_means, probability
from ppl.infer.elimination.answers import known_marginal
from ppl.infer.marginals import Marginal
from ppl.infer.mixtures import Mixture
from ppl.infer.options import EXACT
from ppl.infer.problem import Problem, defined_cells, is_unknown
from ppl.infer.query import MarginalsQuery, Query
from ppl.infer.questions import measures
from ppl.infer.result import MarginalsResult, ValueResult
from ppl.infer.simplify.parts import independent_parts, merged, problem_of
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Node, Question

#: Gives the marginal of a node, in a problem that may have gained it as a line.
MarginalOf = Callable[[Problem, Node], Marginal]

NO_EXACT_ANSWER = (Unsupported, TooLarge)


def in_hand(inferred: Inferred, problem: Problem, name: str) -> Marginal | None:
    """A marginal that the posterior holds over all of a node's cells. A forecast holds only the new steps."""
    if name not in asked_nodes(inferred) or name in own_names(inferred, problem.graph):
        return None
    marginal = inferred.result.marginal(name)
    return marginal if marginal._node.shape == problem.graph.nodes[name].shape else None


def is_selection(problem: Problem, node: Node) -> bool:
    """Whether a node only picks some cells of an unknown, as `y[3]` and `x[0, :]` do."""
    read = node.body
    if node.role != "deterministic" or not isinstance(read, ir.Read) or node.defined is not ir.TRUE:
        return False
    graph = problem.graph
    if read.name == node.name or graph.nodes[read.name].domain != node.domain:
        return False
    return is_unknown(problem, read.name) and all(map(graph.is_constant, read.args))


def selection(problem: Problem, node: Node, whole: Marginal) -> Marginal:
    """The marginal of a node that only picks some cells, from that of the `whole` variable."""
    assert node.body is not None
    scope = Scope(problem.graph.constants).over(node.axes)
    subscripts = [checked(subscript, scope, problem.graph.nodes, node.span) for subscript in node.body.args]
    cells = tuple(np.asarray(positions, dtype=np.intp) for positions in subscripts)
    if not node.axes:
        _require_cell(problem, node, cells)

    def pick(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array[cells], (*node.shape, array.shape[-1]))

    part = whole._cut(node, pick)
    if isinstance(part, Mixture) and not node.axes:
        distribution = whole.distribution
        if distribution is not None and distribution.shape == whole._node.shape:
            part.distribution = distribution[tuple(map(int, cells))]
    return part


def _require_cell(problem: Problem, node: Node, cell: tuple[np.ndarray, ...]) -> None:
    """Refuse one cell that has neither a line nor a value, as past the end of a sequence."""
    assert isinstance(node.body, ir.Read)
    whole = problem.graph.nodes[node.body.name]
    has_value = ~np.isnan(problem.evidence.values.get(whole.name, np.nan))
    if not np.broadcast_to(defined_cells(problem.graph, whole) | has_value, whole.shape)[cell]:
        raise ModelError(f"`{whole.name}` has no such cell", node.span)


def of_data(problem: Problem, node: Node) -> Marginal | None:
    """The marginal of a node that is known, or that is computed from what is known."""
    graph = problem.graph
    if not is_unknown(problem, node.name):
        return known_marginal(problem, node.name)
    if node.role == "random" or any(is_unknown(problem, name) for name in node.parents):
        return None
    scope = Scope({**graph.constants, **problem.evidence.values}).over(node.axes)
    values = checked(ir.select(node.defined, node.expr, 0), scope, graph.nodes, node.span)
    values = np.broadcast_to(np.where(defined_cells(graph, node), values, np.nan), node.shape)
    evidence = problem.evidence._replace(values={node.name: values})
    return known_marginal(problem._replace(evidence=evidence), node.name)


def from_marginals(
    inferred: Inferred, problem: Problem, subject: ir.Expr, question: Question, marginal_of: MarginalOf
) -> Any:
    """What marginals alone tell: the mean of an affine expression, or the probability that a value is in a range."""

    def answer(longer: Problem, query: Query) -> MarginalsResult:
        if not isinstance(query, MarginalsQuery):
            raise Unsupported("this cannot be told from marginals", question.span)
        nodes = longer.graph.nodes
        return MarginalsResult(inferred.result.method, lambda name: marginal_of(longer, nodes[name]), None)

    measure = probability if question.kind == "P" else of_means
    return measure(problem, subject, question, answer).value


def is_condition(node: Node) -> bool:
    return node.role == "deterministic" and node.domain == BOOL and isinstance(node.body, ir.Apply)


def as_question(node: Node) -> Question:
    """The probability of a node that is a condition, in each of its cells."""
    assert node.body is not None and node.span is not None
    return Question("P", (node.body,), (), node.span, plates=node.axes)


def true_or_false(problem: Problem, node: Node, chance: Any) -> Marginal:
    chance = np.broadcast_to(np.where(defined_cells(problem.graph, node), chance, np.nan), node.shape)
    return Marginal(node, np.stack([1 - chance, chance], axis=-1))


class Exactly:
    """The exact answers of a posterior that is exact, or that has exact parts."""

    def __init__(self, inferred: Inferred) -> None:
        self._inferred = inferred

    def marginal(self, problem: Problem, node: Node) -> Marginal:
        held = in_hand(self._inferred, problem, node.name) or of_data(problem, node)
        if held is not None:
            return held
        if is_selection(problem, node):
            (name,) = node.expr.names.difference(problem.graph.constants)
            with contextlib.suppress(*NO_EXACT_ANSWER):
                return selection(problem, node, self.marginal(problem, problem.graph.nodes[name]))
        try:
            result = planner.answer(self.about(problem, [node.name]), MarginalsQuery((node.name,)))
            return result.marginal(node.name)
        except NO_EXACT_ANSWER:
            if not is_condition(node):
                raise

        question = as_question(node)
        (event,) = question.subjects
        if node.axes:
            chance = from_marginals(self._inferred, problem, event, question, self.marginal)
        else:
            chance = self.measure(problem, event, question).value
        return true_or_false(problem, node, chance)

    def measure(self, problem: Problem, subject: ir.Expr, question: Question) -> ValueResult:
        try:
            return measures.measure(self.about(problem, names_in(question)), question, EXACT)
        except NO_EXACT_ANSWER:
            if question.conditions:
                raise
        value = from_marginals(self._inferred, problem, subject, question, self.marginal)
        return ValueResult(self._inferred.result.method, value)

    def about(self, problem: Problem, names: Collection[str]) -> Problem:
        """The problem for the planner: with what a prediction learned, and without the parts that cannot matter."""
        rebase = self._inferred.result.rebase
        if rebase is not None:
            problem = rebase(problem)
        problem = problem._replace(limits_work=True)  # draws can stand in
        parts = independent_parts(problem, names)
        needed = [part for part in parts if not part.names.isdisjoint(names)]
        if problem.graph.case is not None or len(needed) == len(parts):
            return problem
        return problem_of(problem, merged(needed))
