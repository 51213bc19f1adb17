"""Probabilities, means and finite joints.

A probability is a ratio of two evidences. Each has cut-offs of its own, so P(n > 100) keeps its relative accuracy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import ImpossibleEvidence
from ppl.infer.counts.lowering.cells import signed_terms
from ppl.infer.counts.lowering.unrolling import At, Position, Unrolling
from ppl.infer.counts.readings import Reading
from ppl.infer.counts.solution import SUMMATION, Solution, log_evidence
from ppl.infer.problem import Problem
from ppl.infer.query import ExpectationQuery, ProbesQuery
from ppl.infer.result import ValueResult
from ppl.ir import expr as ir
from ppl.ir.evidence import absorb
from ppl.ir.expr import Index
from ppl.ir.graph import Event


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


def expectation(problem: Problem, query: ExpectationQuery) -> tuple[ValueResult, Solution]:
    """The mean of a sum is the sum of its terms' means, each of which reads fewer cells."""
    question = query.question
    unrolling = Unrolling(problem, query.names)
    network = unrolling.network
    rows = []
    readings = []
    for position, at in positions_in(question.plates):
        place = unrolling.place(question.span.text, question.span, at)
        for sign, term in signed_terms(unrolling.value(query.subject, at, place)):
            rows.append(position)
            formula = network.formula(sign * network.with_sums(term, place))
            readings.append(Reading(formula, place, order=1, is_relative=True))

    solution = Solution(unrolling, readings).possible()
    means = np.zeros([index.size for index in question.plates])
    for number, row in enumerate(rows):
        posterior = solution.posterior(number)
        means[row] += math.nan if posterior is None else posterior.mean()
    return ValueResult(SUMMATION, means, solution.warnings), solution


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
