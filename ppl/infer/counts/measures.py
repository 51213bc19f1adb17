"""Probabilities, means and finite joints.

A probability is a ratio of two evidences. Each has cut-offs of its own, so P(n > 100) keeps its relative accuracy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import ImpossibleEvidence, ModelError, Unsupported
from ppl.infer.counts.lowering.cells import Place, signed_terms
from ppl.infer.counts.lowering.unrolling import At, Position, Unrolling
from ppl.infer.counts.readings import Reading
from ppl.infer.counts.solution import SUMMATION, Solution, log_evidence
from ppl.infer.counts.tilting import expanded, is_exponential, tilted_means
from ppl.infer.problem import Problem
from ppl.infer.query import ExpectationQuery, ProbesQuery
from ppl.infer.result import ValueResult
from ppl.ir import expr as ir
from ppl.ir.evidence import absorb
from ppl.ir.expr import Index
from ppl.ir.graph import Event

#: The means of some terms, each after the cell of the question's plates to which it belongs.
_Parts = list[tuple[Position, float]]


def positions_in(plates: Sequence[Index]) -> Iterator[tuple[Position, At]]:
    """Each cell of some plates, as a subscript and by index."""
    for position in np.ndindex(*[index.size for index in plates]):
        yield position, dict(zip(plates, position, strict=True))


def evidence(problem: Problem) -> tuple[ValueResult, Solution]:
    solution = Solution(Unrolling(problem, ())).possible()
    return ValueResult(SUMMATION, solution.log_evidence, solution.warnings), solution


def probability(problem: Problem, query: ExpectationQuery) -> tuple[ValueResult, Solution]:
    without, solution = evidence(problem)
    event = Event(query.subject, query.question.plates, ir.TRUE, query.question.span)
    try:
        log_both = log_evidence(problem._replace(evidence=absorb(problem.graph, problem.evidence, [event])))
    except ImpossibleEvidence:  # it names a value that the variable cannot have
        log_both = -np.inf
    with np.errstate(invalid="ignore"):
        return without._replace(value=np.minimum(np.exp(np.subtract(log_both, without.value)), 1.0)), solution


class _Summand(NamedTuple):
    """A term of a mean, and the cell of the question's plates to which it belongs."""

    row: Position
    value: ir.Expr
    place: Place


def expectation(problem: Problem, query: ExpectationQuery) -> tuple[ValueResult, Solution]:
    """The mean of a sum is the sum of its terms' means, each of which reads fewer cells."""
    question = query.question
    unrolling = Unrolling(problem, query.names)
    summands = []
    for position, at in positions_in(question.plates):
        place = unrolling.place(question.span.text, question.span, at)
        for sign, term in signed_terms(unrolling.value(query.subject, at, place)):
            summands.append(_Summand(position, sign * unrolling.network.with_sums(term, place), place))

    try:
        parts, solution = _by_summing(unrolling, summands)
    except Unsupported as refusal:
        if not any(is_exponential(summand.value) for summand in summands):
            raise
        try:
            parts, solution = _by_tilting(unrolling, summands)
        except (Unsupported, ModelError):  # as when a tilted distribution does not exist
            raise refusal from None
    means = np.zeros([index.size for index in question.plates])
    for row, mean in parts:
        means[row] += mean
    return ValueResult(SUMMATION, means, solution.warnings), solution


def _by_summing(unrolling: Unrolling, summands: Sequence[_Summand]) -> tuple[_Parts, Solution]:
    formula = unrolling.network.formula
    readings = [Reading(formula(value), place, order=1, is_relative=True) for _, value, place in summands]
    solution = Solution(unrolling, readings).possible()
    parts = []
    for number, summand in enumerate(summands):
        posterior = solution.posterior(number)
        parts.append((summand.row, math.nan if posterior is None else posterior.mean()))
    return parts, solution


def _by_tilting(unrolling: Unrolling, summands: Sequence[_Summand]) -> tuple[_Parts, Solution]:
    rows, terms = zip(*[(row, term) for row, value, place in summands for term in expanded(value, place)], strict=True)
    solution = Solution(unrolling).possible()
    return list(zip(rows, tilted_means(solution, unrolling, terms), strict=True)), solution


class Probed(NamedTuple):
    """The answer to some probes, which is read as the eliminator's is."""

    #: For each probe, the weights and the values, with the axes of its plates and then one over assignments.
    answers: list[tuple[np.ndarray, list[np.ndarray]]]
    #: The weights of an impossible case are NaN already.
    impossible: None = None

    def probe(self, number: int) -> tuple[np.ndarray, list[np.ndarray]]:
        return self.answers[number]


def probes(problem: Problem, query: ProbesQuery) -> tuple[Probed, Solution]:
    unrolling = Unrolling(problem, query.names, query.time)
    readings = []
    for probe in query.probes:
        for _, at in positions_in(probe.plates):
            place = unrolling.place("the joint", probe.span, at)
            values = [unrolling.value(value, at, place) for value in probe.values]
            readings.append(Reading(unrolling.network.formula(*values), place))
    solution = Solution(unrolling, readings).possible()

    answers = []
    all_posteriors = map(solution.posterior, itertools.count())
    for probe in query.probes:
        posteriors = {position: next(all_posteriors) for position, _ in positions_in(probe.plates)}
        longest = max((found.log_probs.size for found in posteriors.values() if found), default=1)
        weights, *arrays = np.zeros((1 + len(probe.values), *[index.size for index in probe.plates], longest))
        for position, found in posteriors.items():
            if found is None:
                weights[position] = np.nan
                continue
            weights[position][: found.log_probs.size] = found.probs
            for array, part in zip(arrays, found.reading.parts, strict=True):
                array[position][: found.log_probs.size] = found.checked(part)
        answers.append((weights, arrays))
    return Probed(answers), solution
