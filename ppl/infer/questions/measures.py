"""`P(...)` and `E(...)`. A probability is the expectation of a condition, so both are one kind of query."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.elaborate.terms import translation
from ppl.errors import ModelError
from ppl.infer import planner
from ppl.infer.options import Options
from ppl.infer.problem import Problem, is_unknown, with_lines
from ppl.infer.query import ExpectationQuery, MarginalsQuery
from ppl.infer.result import ValueResult
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.domain import Domain
from ppl.ir.evidence import absorb
from ppl.ir.graph import Graph, Node, Question


def measure(problem: Problem, question: Question, options: Options) -> ValueResult:
    given = problem._replace(evidence=absorb(problem.graph, problem.evidence, question.conditions))
    subject = subject_of(problem.graph, question)
    result: ValueResult = planner.answer(given, ExpectationQuery(subject, question), options)
    result = result._replace(warnings=[*_doubts_about_conditions(problem, given, question), *result.warnings])
    if np.ndim(result.value) == 0:
        return result._replace(value=float(result.value))
    return result


def _doubts_about_conditions(problem: Problem, given: Problem, question: Question) -> Iterator[str]:
    """Conditions that repeat only some of an array's data look like a question about that part alone.

    Likewise, conditions on a subject that is observed look like a question about its likelihood.
    """
    conditions = question.conditions
    are_single_cells = not question.plates and not any(event.plates for event in conditions)
    are_values = len(given.evidence.events) == len(problem.evidence.events)
    if not (are_single_cells and are_values):
        return
    asked = {name for subject in question.subjects for name in subject.names}.difference(problem.graph.constants)
    if conditions and asked and not any(is_unknown(problem, name) for name in asked):
        yield f"`{question.span.text}` asks about what is observed already; for its likelihood, leave that data out"
    counts = Counter(name for event in conditions for name in event.expr.names)
    for name in sorted(counts.keys() & problem.evidence.values.keys()):
        before = problem.evidence.values[name]
        is_unchanged = np.array_equal(before, given.evidence.values[name], equal_nan=True)
        if is_unchanged and np.count_nonzero(~np.isnan(before)) > counts[name]:
            yield (
                f"`{question.span.text}` is given all the data for `{name}`, and not just the cells after its bar; "
                "for those alone, leave the data out, or ask `infer` with a filter"
            )


def distribution(problem: Problem, question: Question, domains: Sequence[Domain], options: Options) -> ValueResult:
    """The joint of some finite subjects, as the marginal of one more variable that numbers their assignments."""
    shape = [domain.size for domain in domains]
    number: ir.Expr = ir.ZERO
    for subject, own_domain, domain in zip(question.subjects, question.domains, domains, strict=True):
        place = ir.lookup(translation(own_domain, domain), ir.position_of(own_domain, subject))
        number = number * domain.size + place
    assignments = Domain(range(math.prod(shape)))
    line = Node(
        "`assignment", "deterministic", question.plates, question.span, number, domain=assignments, discrete=True
    )

    given = problem._replace(evidence=absorb(problem.graph, problem.evidence, question.conditions))
    result = planner.answer(with_lines(given, [line]), MarginalsQuery((line.name,)), options)
    marginal = result.marginal(line.name)
    warnings = list(result.warnings)
    if not result.method.exact:
        warnings.insert(0, f"`{question.span.text}` is estimated by {result.method}")
    return ValueResult(result.method, marginal.probs.reshape(*marginal.probs.shape[:-1], *shape), warnings)


def subject_of(graph: Graph, question: Question) -> ir.Expr:
    """The expression whose mean a question asks for."""
    if question.kind == "E":
        (subject,) = question.subjects
        return subject
    event = ir.apply("and", *question.subjects)
    _refuse_points(graph, event)
    return event


def _refuse_points(graph: Graph, event: ir.Expr) -> None:
    """Refuse to ask whether a continuous variable equals some value."""
    equations = [part for part in conjuncts(event) if isinstance(part, ir.Apply) and part.op == "eq"]
    for side in (side for equation in equations for side in equation.args):
        if not isinstance(side, ir.Read) or side.name in graph.constants:
            continue
        node = graph.nodes[side.name]
        if node.role == "random" and not node.discrete:
            hint = "ask for a range, such as `P(1 < x < 2)`"
            raise ModelError(f"`{side.name}` is continuous, so any one value has probability zero", side.span, hint)
