"""`P(...)` and `E(...)`. A probability is the expectation of a condition, so both are one kind of query."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.distributions.atoms import Atoms, takes_atom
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
from ppl.ir.equalities import is_equality, never_holds
from ppl.ir.evidence import absorb, has_atoms
from ppl.ir.graph import Node, Question


def measure(problem: Problem, question: Question, options: Options) -> ValueResult:
    given = problem._replace(evidence=absorb(problem.graph, problem.evidence, question.conditions))
    subject = subject_of(given, question)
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


def subject_of(problem: Problem, question: Question) -> ir.Expr:
    """The expression whose mean a question asks for."""
    if question.kind == "E":
        (subject,) = question.subjects
        return subject
    event = ir.apply("and", *question.subjects)
    equalities = [part for part in conjuncts(event) if is_equality(part)]
    return ir.apply("and", event, *[_has_mass(problem, equality, question) for equality in equalities])


def _has_mass(problem: Problem, equality: ir.Expr, question: Question) -> ir.Expr:
    """The condition under which an equality can have any probability. It is an error if it never can."""
    graph = problem.graph
    hint = "ask for a range, such as `P(1 < x < 2)`"
    for side, other in (equality.args, equality.args[::-1]):
        if not isinstance(side, ir.Read) or side.name in graph.constants:
            continue
        node = graph.nodes[side.name]
        if node.role != "random" or node.discrete:
            continue
        if not has_atoms(node):
            raise ModelError(f"`{side.name}` is continuous, so any one value has probability zero", side.span, hint)
        if all(map(graph.is_constant, (other, *side.args))):
            return _is_atom_or_observed(problem, side, other)
    if never_holds(graph, problem.evidence, equality):
        raise ModelError("this is an equality on continuous variables, which has no probability", question.span, hint)
    return ir.TRUE


def _is_atom_or_observed(problem: Problem, read: ir.Read, value: ir.Expr) -> ir.Expr:
    node = problem.graph.nodes[read.name]
    atoms = Atoms(problem.graph, node, lambda name: not is_unknown(problem, name))
    is_atom = atoms.may_hold(value) & takes_atom(node.body or ir.FAULT)
    is_atom = ir.substitute(is_atom, dict(zip(node.axes, read.args, strict=True)))
    is_observed = ~np.isnan(problem.evidence.values.get(node.name, np.nan))
    return is_atom | ir.lookup(np.broadcast_to(is_observed, node.shape), *read.args)
