"""Marginals. A finite variable gets a table, and any other a mixture over the values in some windows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from ppl.distributions.densities import arguments
from ppl.distributions.family import Family
from ppl.errors import Unsupported, as_written, show_bytes
from ppl.infer.counts import covariances, draws
from ppl.infer.counts.lowering.formulas import cell_names, read_of
from ppl.infer.counts.lowering.unrolling import Position, Unrolling
from ppl.infer.counts.readings import Posterior, Reading
from ppl.infer.counts.solution import SUMMATION, Solution
from ppl.infer.elimination.answers import known_marginal
from ppl.infer.marginals import Marginal, as_labels
from ppl.infer.mixtures import Component, Mixture
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import MarginalsQuery
from ppl.infer.result import MarginalsResult
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches
from ppl.ir.domain import BOOL
from ppl.ir.graph import Node

#: The posterior of each of a node's cells that has one.
Cells = dict[Position, Posterior]

_BYTES_PER_ENTRY = 48


def marginals(problem: Problem, query: MarginalsQuery) -> tuple[MarginalsResult, Solution]:
    nodes = [problem.graph.nodes[name] for name in query.names if is_unknown(problem, name)]
    unrolling = Unrolling(problem, query.names, query.time)
    cells = [(node, position) for node in nodes for position in unrolling.positions(node)]
    for cell in cells:  # a Gamma rate's posterior is known only when all the cells have been made
        unrolling.outcome(*cell)
    readings = [_reading(unrolling, *cell) for cell in cells]
    solution = Solution(unrolling, readings).possible()

    posteriors: dict[str, Cells] = defaultdict(dict)
    for number, (node, position) in enumerate(cells):
        posterior = solution.posterior(number)
        if posterior is not None:
            posteriors[node.name][position] = posterior
    answers = {node.name: _marginal(problem, node, posteriors[node.name]) for node in nodes}

    all_draws = cache(partial(draws.for_marginals, problem))

    def draws_of(node: Node) -> np.ndarray:
        return as_labels(node, all_draws()[node.name])[None]

    for node in nodes:
        answer = answers[node.name]
        if isinstance(answer, Mixture):
            answer._error_bound = solution.error_bound
        if isinstance(answer, Mixture) and query.time is None:
            answer._covariance = partial(covariances.covariance, problem, node.name)
        if query.time is None:
            answer._draws = partial(draws_of, node)

    def marginal(name: str) -> Marginal:
        return answers.get(name) or known_marginal(problem, name)

    return MarginalsResult(
        SUMMATION, marginal, solution.log_evidence, solution.warnings, solution.diagnostics
    ), solution


def _reading(unrolling: Unrolling, node: Node, position: Position) -> Reading:
    network = unrolling.network
    place = unrolling.place_of(node, position)
    outcome = unrolling.given_all_counts(unrolling.outcome(node, position), place)
    drawn = [branch for branch in branches(outcome) if isinstance(branch, ir.Dist)]
    is_censored = node.name in unrolling.problem.evidence.bounds
    if any(is_censored or branch.truncated or not branch.family.moments for branch in drawn):
        message = f"the distribution of `{as_written(node.name)}` has no closed form that ppl knows"
        raise Unsupported(message, node.span, "draw from it with `sample`")
    if len(cell_names(outcome)) > 2 and network.is_whole(outcome):
        outcome = read_of(network.cell_for(outcome, place))
    if node.domain == BOOL and node.name not in unrolling.problem.graph.visible:  # a question, such as P(n[3] > 100)
        return Reading(network.formula(outcome), place, order=1, is_relative=True)
    return Reading(network.formula(outcome), place, order=2 if node.domain is None else 0)


def _marginal(problem: Problem, node: Node, cells: Cells) -> Marginal:
    longest = max((posterior.log_probs.size for posterior in cells.values()), default=1)
    size = _BYTES_PER_ENTRY * math.prod(node.shape) * max(longest, node.domain.size if node.domain else 0)
    if size > problem.memory:
        need = f"the marginals of `{as_written(node.name)}` need about {show_bytes(size)}"
        raise Unsupported(f"{need}, past the budget of {show_bytes(problem.memory)}", node.span)
    return _mixture(node, cells) if node.domain is None else _table(node, cells)


def _table(node: Node, cells: Cells) -> Marginal:
    assert node.domain is not None
    probs = np.full((*node.shape, node.domain.size), np.nan)
    for position, posterior in cells.items():
        labels = node.domain.find(posterior.checked(posterior.reading.parts[0]))
        probs[position] = np.bincount(np.maximum(labels, 0), posterior.probs, node.domain.size)
    return Marginal(node, probs)


def _mixture(node: Node, cells: Cells) -> Mixture:
    """A component for each branch and each family. A cell that has fewer values is padded with zero weights."""
    pieces: dict[tuple[int, Family | None], dict[Position, list[np.ndarray]]] = defaultdict(dict)
    for position, posterior in cells.items():
        for number, (family, arrays) in enumerate(_pieces(posterior)):
            pieces[number, family][position] = arrays

    components = []
    for (_, family), of_cells in pieces.items():
        count = 1 + (len(family.parameters) if family else 1)
        stacked = np.zeros((count, *node.shape, max(len(arrays[0]) for arrays in of_cells.values())))
        for position, arrays in of_cells.items():
            np.moveaxis(stacked, 0, -2)[position][:, : len(arrays[0])] = arrays
        weights, *args = stacked
        components.append(Component(weights, family, args))
    nothing = np.zeros((*node.shape, 1))
    return Mixture(node, components or [Component(nothing, None, [nothing])])


def _pieces(posterior: Posterior) -> Iterator[tuple[Family | None, list[np.ndarray]]]:
    """For each branch of a cell's outcome: its family, its weights and its arguments."""
    (outcome,) = posterior.reading.parts
    if not any(isinstance(branch, ir.Dist) for branch in branches(outcome)):
        yield None, [posterior.probs, posterior.checked(outcome)]
        return
    for guard, branch in guarded_branches(outcome):
        weights = posterior.probs * posterior.checked(guard)
        family, args = (branch.family, arguments(branch)) if isinstance(branch, ir.Dist) else (None, [branch])
        yield family, [weights, *[posterior.checked(ir.select(guard, arg, 0)) for arg in args]]
