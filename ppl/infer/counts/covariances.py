"""The means and covariances of a joint of counts, and the covariances between the cells of one name."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.counts.lowering.cells import Place
from ppl.infer.counts.lowering.formulas import is_fault
from ppl.infer.counts.lowering.unrolling import Unrolling
from ppl.infer.counts.measures import positions_in
from ppl.infer.counts.readings import Reading
from ppl.infer.counts.solution import Solution
from ppl.infer.counts.tasks import Covariances
from ppl.infer.problem import Problem
from ppl.infer.query import MomentsQuery
from ppl.ir import expr as ir
from ppl.ir.expr import Expr


class _Row(NamedTuple):
    """Some values whose means and covariances are wanted."""

    values: Sequence[Expr]
    place: Place

    @property
    def present(self) -> list[int]:
        """Those that there are: `n[t-1]` has no value at the first step."""
        return [column for column, value in enumerate(self.values) if not is_fault(value)]


class _Moments(NamedTuple):
    #: With the axes (row, value) and (row, value, value).
    means: np.ndarray
    covariances: np.ndarray

    @staticmethod
    def empty(rows: int, values: int) -> _Moments:
        return _Moments(np.full((rows, values), np.nan), np.full((rows, values, values), np.nan))


def moments(problem: Problem, query: MomentsQuery) -> tuple[tuple[np.ndarray, np.ndarray], Solution]:
    question = query.question
    unrolling = Unrolling(problem, query.names, query.time)
    rows = []
    for _, at in positions_in(question.plates):
        place = unrolling.place("the joint", question.span, at)
        rows.append(_Row([unrolling.value(subject, at, place) for subject in question.subjects], place))
    answer = _Moments.empty(len(rows), len(question.subjects))
    fill = _fill_by_weighing if query.time is None else _fill_by_pairs
    solution = fill(answer, unrolling, rows)
    shape = [*(index.size for index in question.plates), len(question.subjects)]
    return (answer.means.reshape(shape), answer.covariances.reshape(*shape, -1)), solution


def covariance(problem: Problem, name: str, cells: np.ndarray) -> np.ndarray:
    """The covariances between some cells of one name, which are numbered in C order."""
    node = problem.graph.nodes[name]
    unrolling = Unrolling(problem, [name])
    place = Place(name, node.span)
    positions = list(np.ndindex(*node.shape))
    reads = [ir.Read(name, [ir.Const(k) for k in positions[cell]]) for cell in cells]
    answer = _Moments.empty(1, len(cells))
    _fill_by_weighing(answer, unrolling, [_Row([unrolling.value(read, {}, place) for read in reads], place)])
    return answer.covariances[0]


def _fill_by_weighing(answer: _Moments, unrolling: Unrolling, rows: Sequence[_Row]) -> Solution:
    """Each distinct value is read once. Those in separate parts of the network are independent."""
    readings: dict[Reading, int] = {}
    numbers = []  # for each row, the reading of each value
    for row in rows:
        place = row.place
        own = {column: Reading(unrolling.network.formula(row.values[column]), place, order=2) for column in row.present}
        numbers.append({column: readings.setdefault(reading, len(readings)) for column, reading in own.items()})
    solution = Solution(unrolling, list(readings), Covariances).possible()

    covariances: dict[tuple[int, int], float] = {}
    for task in solution.tasks:
        assert isinstance(task, Covariances)
        covariances |= task.covariances
    for number, of_row in enumerate(numbers):
        for j, k in itertools.combinations_with_replacement(of_row, 2):
            posterior = solution.posterior(of_row[j])
            if posterior is not None:
                answer.means[number, j] = posterior.mean()
                answer.covariances[number, [j, k], [k, j]] = covariances.get((of_row[j], of_row[k]), 0.0)
    return solution


def _fill_by_pairs(answer: _Moments, unrolling: Unrolling, rows: Sequence[_Row]) -> Solution:
    """In a filter each row has a posterior of its own, so each pair of its values is read together."""
    entries = []
    readings = []
    for number, row in enumerate(rows):
        for j, k in itertools.combinations_with_replacement(row.present, 2):
            entries.append((number, j, k))
            readings.append(Reading(unrolling.network.formula(row.values[j], row.values[k]), row.place, order=2))
    solution = Solution(unrolling, readings).possible()

    for reading, (number, j, k) in enumerate(entries):
        posterior = solution.posterior(reading)
        if posterior is not None:
            x, y = map(posterior.checked, posterior.reading.parts)
            probs = posterior.probs
            answer.means[number, j] = probs @ x
            answer.covariances[number, [j, k], [k, j]] = probs @ ((x - probs @ x) * (y - probs @ y))
    return solution
