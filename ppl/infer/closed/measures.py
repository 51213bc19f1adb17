"""`P(...)` and `E(...)` where continuous unknowns have closed forms.

The mean of an affine expression is that expression of the means, and that of its square has the variance added. A
probability is that of its finite conditions, times that of one interval given those.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ImpossibleEvidence, Unsupported
from ppl.infer.elimination.answers import Exactly
from ppl.infer.elimination.measures import is_ratio
from ppl.infer.mixtures import Mixture
from ppl.infer.problem import Problem, defined_cells, is_unknown, unknowns_read, with_lines
from ppl.infer.query import EvidenceQuery, ExpectationQuery, MarginalsQuery
from ppl.infer.result import ValueResult, together
from ppl.infer.rewriting.affine import affine
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.equalities import is_real_equality
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import absorb
from ppl.ir.expr import Expr
from ppl.ir.faults import checked
from ppl.ir.graph import Event, Graph, Node, Question
from ppl.ir.inlining import Inliner, signature

_ASKED = "`asked"
_RELATIVE_ERROR = 1e-12


def measure(problem: Problem, query: ExpectationQuery, exactly: Exactly) -> ValueResult:
    if is_ratio(problem, query):
        return probability(problem, query.subject, query.question, exactly)
    return _expectation(problem, query.subject, query.question, exactly)


def _expectation(problem: Problem, subject: Expr, question: Question, exactly: Exactly) -> ValueResult:
    with contextlib.suppress(Unsupported):  # it may still be affine in what its names are defined from
        return of_means(problem, subject, question, exactly)
    graph = problem.graph
    subject = Inliner(graph, [name for name in graph.variables if not graph.nodes[name].domain])(subject)
    if all(graph.nodes[name].domain or not is_unknown(problem, name) for name in subject.names):
        problem, subject = _with_line(problem, subject, question)  # any function of finite unknowns has a marginal
    match subject:
        case ir.Apply(op="square", args=[base]):
            return _mean_square(problem, base, question, exactly)
    return of_means(problem, subject, question, exactly)


def _mean_square(problem: Problem, base: Expr, question: Question, exactly: Exactly) -> ValueResult:
    """E((x + c)^2) = Var(x) + (E(x) + c)^2."""
    shift = 0.0
    match base:
        case ir.Apply(op="add", args=[value, ir.Const(value=shift)] | [ir.Const(value=shift), value]):
            base = value
    problem, read = _as_read(problem, base, question)
    posterior = exactly(problem, MarginalsQuery((read.name,)))
    marginal = posterior.marginal(read.name)
    squares = np.asarray(marginal.sd**2 + (marginal.mean + shift) ** 2)
    return ValueResult(posterior.method, squares[_cell(problem.graph, read, question)], posterior.warnings)


def _cell(graph: Graph, read: ir.Read, question: Question) -> tuple[np.ndarray, ...]:
    """The position that is read, in each cell of a question's plates."""
    scope = Scope(graph.constants).over(question.plates)
    return tuple(np.asarray(checked(arg, scope, graph.nodes, question.span), dtype=np.intp) for arg in read.args)


def _with_line(problem: Problem, value: Expr, question: Question) -> tuple[Problem, ir.Read]:
    """The model with one more line, which defines a value; and a read of that line."""
    node = Node(_ASKED, "deterministic", question.plates, question.span, value)
    return with_lines(problem, [node]), node.cell


def _as_read(problem: Problem, value: Expr, question: Question) -> tuple[Problem, ir.Read]:
    """A read of a known cell that has some value, in a model that has been given a line for it if need be."""
    if isinstance(value, ir.Read) and all(map(problem.graph.is_constant, value.args)):
        return problem, value
    return _with_line(problem, value, question)


def of_means(problem: Problem, subject: Expr, question: Question, exactly: Exactly) -> ValueResult:
    """E(a + b x) = a + b E(x)."""
    graph = problem.graph
    names = tuple(sorted(name for name in subject.names if is_unknown(problem, name)))
    affine(subject, names)  # which refuses any other form
    posterior = exactly(problem, MarginalsQuery(names))
    means = {name: np.asarray(posterior.marginal(name).mean) for name in names}
    known = {**graph.constants, **problem.evidence.values}

    # A mean that does not exist is NaN, and is no fault. So faults are looked for with zeros in the means' place.
    zeros = {}
    for name, mean in means.items():
        zeros[name] = np.where(defined_cells(graph, graph.nodes[name]), 0 * np.nan_to_num(mean), mean)
    checked(subject, Scope(known | zeros).over(question.plates), graph.nodes, question.span)

    value = Scope(known | means).over(question.plates).full(subject)
    error_bound = posterior.diagnostics.get("error_bound")
    if error_bound and all(graph.nodes[name].discrete for name in unknowns_read(problem, names)):
        _require_digits(value, error_bound, question)
    return ValueResult(posterior.method, value, posterior.warnings)


def _require_digits(value: Any, error_bound: float, question: Question) -> None:
    """Where the tails of counts were cut off, a tiny answer needs cut-offs of its own."""
    if np.any(error_bound > _RELATIVE_ERROR * np.abs(value)):
        raise Unsupported("this is too small to read off a marginal whose tails are cut off", question.span)


def probability(problem: Problem, event: Expr, question: Question, exactly: Exactly) -> ValueResult:
    conditions = [_without_not(condition) for condition in conjuncts(event)]
    if any(is_real_equality(problem.graph, problem.evidence, condition) for condition in conditions):
        raise Unsupported("this equality has no exact probability", question.span)  # its evidence is a density
    inequalities = [condition for condition in conditions if _bounds_a_number(problem, condition)]
    finite = [condition for condition in conditions if not _bounds_a_number(problem, condition)]
    if not finite:
        return _within_interval(problem, inequalities, question, exactly)

    without = exactly(problem, EvidenceQuery())
    try:
        events = [Event(ir.apply("and", *finite), question.plates, ir.TRUE, question.span)]
        given = problem._replace(evidence=absorb(problem.graph, problem.evidence, events))
        both = exactly(given, EvidenceQuery())
    except ImpossibleEvidence:
        return without._replace(value=0.0 * without.value + 0.0)
    with np.errstate(invalid="ignore"):
        share = np.minimum(np.exp(both.value - without.value), 1.0)
    if not inequalities:
        return ValueResult(both.method, share, without.warnings)

    within = _within_interval(given, inequalities, question, exactly)
    product = np.where(share == 0, 0.0, share * within.value)
    return ValueResult(together([both.method, within.method]), product, without.warnings)


def _without_not(condition: Expr) -> Expr:
    """Write `not a < b` as `b <= a`, which is a bound. Any other condition stays as it is."""
    match condition:
        case ir.Apply(op="not", args=[ir.Apply(op="lt", args=[below, above])]):
            return above <= below
        case ir.Apply(op="not", args=[ir.Apply(op="le", args=[below, above])]):
            return above < below
    return condition


def _bounds_a_number(problem: Problem, condition: Expr) -> bool:
    """Whether a condition is an inequality on an unknown that is not finite."""
    if not isinstance(condition, ir.Apply) or condition.op not in ("lt", "le"):
        return False
    return any(problem.graph.nodes[name].domain is None and is_unknown(problem, name) for name in condition.names)


class _Interval(NamedTuple):
    """The event `low <= value <= high`."""

    value: Expr
    low: Any
    high: Any


def _interval(graph: Graph, inequality: Any, question: Question) -> _Interval:
    below, above = inequality.args
    scope = Scope(graph.constants).over(question.plates)

    def closed_end(limit: Expr, inwards: float) -> np.ndarray:
        number = np.asarray(checked(limit, scope, graph.nodes, question.span), dtype=float)
        return np.nextafter(number, inwards) if inequality.op == "lt" else number

    if graph.is_constant(below):
        return _Interval(above, closed_end(below, np.inf), np.inf)
    if graph.is_constant(above):
        return _Interval(below, -np.inf, closed_end(above, -np.inf))
    return _Interval(below - above, -np.inf, closed_end(ir.ZERO, -np.inf))


def _intersection(intervals: Sequence[_Interval], question: Question) -> _Interval:
    value = intervals[0].value
    low = np.full((), -np.inf)
    high = np.full((), np.inf)
    for interval in intervals:
        if signature(interval.value) != signature(value):
            raise Unsupported("these inequalities have no exact probability together", question.span)
        low = np.maximum(low, interval.low)
        high = np.minimum(high, interval.high)
    return _Interval(value, low, high)


def _within_interval(
    problem: Problem, inequalities: Sequence[Expr], question: Question, exactly: Exactly
) -> ValueResult:
    """The probability of some inequalities, all of which are about one value."""
    graph = problem.graph
    interval = _intersection([_interval(graph, inequality, question) for inequality in inequalities], question)
    problem, read = _as_read(problem, interval.value, question)

    posterior = exactly(problem, MarginalsQuery((read.name,)))
    marginal = posterior.marginal(read.name)
    if not isinstance(marginal, Mixture):
        raise Unsupported("this inequality has no exact probability", question.span)

    scope = Scope(graph.constants).over(question.plates)
    cell = _cell(graph, read, question)

    def at_cell(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array[cell], (*scope.shape, array.shape[-1]))

    of_cell: Any = marginal._part(Node(_ASKED, "random", question.plates, None), at_cell)
    chance = of_cell._cdf(interval.high, interval.low)
    _require_digits(chance, marginal._error_bound, question)
    return ValueResult(posterior.method, chance, posterior.warnings)
