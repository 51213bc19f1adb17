"""Exact draws and modes, both by tracing back through the junction tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl.infer.counts.kernels.passes import at_random
from ppl.infer.counts.lowering.cells import Network
from ppl.infer.counts.lowering.formulas import as_cell, cells_in, read_of
from ppl.infer.counts.lowering.unrolling import Unrolling
from ppl.infer.counts.solution import SUMMATION, Solution
from ppl.infer.counts.tasks import Drawing, Maximisation
from ppl.infer.draws import Draws
from ppl.infer.elimination.completion import Completion
from ppl.infer.options import INDEPENDENT_DRAWS
from ppl.infer.problem import Problem, is_unknown, known_values, require_room, unknowns
from ppl.infer.query import DrawsQuery, ModeQuery
from ppl.infer.result import DrawsResult, ModeResult
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.faults import not_finite

#: For each cell, its value in each draw.
Traced = Mapping[int, np.ndarray]


def _evaluate(network: Network, expr: Expr, traced: Traced) -> Any:
    """An expression in each draw. The cells of an impossible case have not been traced, and are NaN."""
    cell = as_cell(expr)
    if cell is not None:
        return traced.get(cell, np.nan)
    form, cells, numbers = network.formula(expr)
    return form.scope([traced.get(cell, np.nan) for cell in cells], numbers).evaluate(form.parts[0])


# Draws


class Sampler:
    """It draws what the evidence bears on from the windows. The rest is drawn forwards, when it is wanted."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._unrolling = Unrolling(problem, ())
        self.solution = Solution(self._unrolling, task=Drawing).possible()

    def result(self, query: DrawsQuery, seed: int | None) -> DrawsResult:
        draws = self.draws(query.names, query.count, np.random.SeedSequence(seed))
        solution = self.solution
        return DrawsResult(
            SUMMATION,
            draws,
            solution.warnings,
            solution.log_evidence,
            diagnostics=solution.diagnostics,
            source="independent draws",
        )

    def draws(self, names: Sequence[str], count: int, seed: np.random.SeedSequence) -> Completion:
        problem = self._problem
        made = list(self._unrolling.made())
        require_room(problem, {node.name for node, _, _ in made}, count, "draw fewer at a time, or raise `memory`")
        backwards, forwards = seed.spawn(2)
        rng = np.random.default_rng(backwards)
        traced: dict[int, np.ndarray] = {}
        for task in self.solution.tasks:
            if isinstance(task, Drawing) and task.log_total > -np.inf:
                traced |= task.inside.trace_back(count, partial(at_random, rng))

        network = self._unrolling.network
        arrays: dict[str, np.ndarray] = {}
        for node, position, value in made:
            if node.name not in arrays:
                observed = problem.evidence.values.get(node.name, np.nan)
                arrays[node.name] = np.full((count, *node.shape), observed, float)
            by_cell = np.moveaxis(arrays[node.name], 0, -1)
            outcome = self._unrolling.given_all_counts(value, self._unrolling.place_of(node, position))
            if isinstance(outcome, ir.Dist):  # the posterior of a Gamma rate
                shape, rate = (_evaluate(network, arg, traced) for arg in outcome.args[:2])
                by_cell[position] = rng.gamma(shape, 1 / rate, count)
            else:
                by_cell[position] = _evaluate(network, outcome, traced)
        empty = None if problem.graph.case is None else self.solution.log_evidence == -np.inf
        return Draws(problem, {}, count, forwards, names, empty, arrays)


def for_marginals(problem: Problem) -> Completion:
    """The draws that go with the marginals. Their seed is the evidence, so a saved posterior gives the same ones."""
    sampler = Sampler(problem)
    seed = np.array(sampler.solution.log_evidence, dtype=np.float32, ndmin=1).view(np.uint32)
    return sampler.draws(unknowns(problem), INDEPENDENT_DRAWS, np.random.SeedSequence(seed.tolist()))


# Modes


def mode(problem: Problem, query: ModeQuery) -> tuple[ModeResult, Solution]:
    """The mode of some names or, with none, of all the random unknowns together and of what they determine."""
    graph = problem.graph
    names = query.names or unknowns(problem)
    unrolling = Unrolling(problem, names)
    network = unrolling.network
    values = {}
    maximised: set[int] = set()
    for node in (graph.nodes[name] for name in names if is_unknown(problem, name)):
        if not node.discrete and (query.names or node.role == "random"):
            raise not_finite(node, node.name, None)
        for position in unrolling.positions(node):
            value = unrolling.cell(node, position)
            if node.role != "random" and query.names and cells_in(value):
                value = read_of(network.cell_for(value, unrolling.place_of(node, position)))
            values[node.name, position] = value
            maximised.update(cells_in(value))
    for number, cell in enumerate(network.cells):  # a function of maximised cells has one value, and may go with them
        if not cell.is_random and maximised.issuperset(set(cell.conditional.cells) - {number}):
            maximised.add(number)

    solution = Solution(unrolling).possible()
    summed = []
    parts = []
    for task in solution.tasks:
        if task.log_total == -np.inf or maximised.isdisjoint(task.part.cells):
            summed.append(task)
        else:
            parts.append(task.part)
    maximisations = solution.search.settle([Maximisation(part, maximised) for part in parts])
    traced = {cell: only for task in maximisations for cell, (only,) in task.values.items()}

    arrays = {}
    for name in names:
        known = known_values(problem, name)
        arrays[name] = np.full(graph.nodes[name].shape, np.nan if known is None else known, float)
    for (name, position), value in values.items():
        is_possible = solution.is_possible(unrolling.place_of(graph.nodes[name], position).case)
        arrays[name][position] = _evaluate(network, value, traced) if is_possible else np.nan
    log_prob = solution.log_total([*summed, *maximisations])
    return ModeResult(SUMMATION, arrays, log_prob, solution.warnings), solution
