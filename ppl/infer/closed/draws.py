"""Exact draws from a model whose continuous unknowns have closed forms.

The finite unknowns are drawn first, with the parts integrated out. Each part is then drawn given those, and whatever
lies below the evidence is drawn forwards.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ppl.infer.closed.answers import describe_collapsed
from ppl.infer.closed.collapsed import Collapsed, collapsed
from ppl.infer.continuous import continuous_unknowns, names_read
from ppl.infer.elimination.completion import Completion
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import ANCESTRAL, blank_rows, impossible_rows, traced_values
from ppl.infer.plan import Description, Plan, tried
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, Problem, defined_cells, fields_under, is_unknown, require_room
from ppl.infer.query import DrawsQuery
from ppl.infer.result import DrawsResult, NamedDraws
from ppl.infer.rewriting.conditioning import conditioned
from ppl.runtime.threads import seed_for

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution

_CELLS_AT_ONCE = 1 << 20


def plan_draws(problem: Problem, query: DrawsQuery, hidden: Collection[str], seed: int | None) -> Plan:
    """`hidden` are the continuous unknowns that the evidence or a field bears on."""
    graph = problem.graph
    count = query.count
    model = collapsed(problem, fields_under(graph, query.names), hidden)
    has_switches = any(solved.part.switches for solved in model.parts)
    drawn = model.relevant if has_switches else names_read(problem, ()) & _random_unknowns(problem)
    cells = require_room(problem, drawn | graph.ancestors(query.names), count, "draw fewer, or raise `memory`")
    root = np.random.SeedSequence(seed)

    solution, log_evidence = model.solve(Goal(sample=True), count, seed_for(root, 0))
    finite = _finite_draws(model, solution, count)
    if has_switches:
        continuous = _draws_given(model.directed, finite, count, seed_for(root, 1))
    else:
        continuous = _draw_parts(model, count, seed_for(root, 1))
    completed = Completion(model.directed, continuous, count, seed_for(root, 2), query.names, partial=finite)

    def draws_of(name: str) -> np.ndarray:
        node = graph.nodes[name]
        return blank_rows(completed[name], node, solution, lead=1)

    def describe() -> Description:
        description = describe_collapsed(model, solution)
        return description._replace(bytes=description.bytes + BYTES_PER_DRAWN_CELL * count * cells)

    draws = NamedDraws({name: draws_of(name) for name in query.names}, draws_of)
    result = DrawsResult(ANCESTRAL, draws, impossible_rows(solution), log_evidence, source="independent draws")
    return tried(result, describe)


def _random_unknowns(problem: Problem) -> set[str]:
    graph = problem.graph
    return {name for name in graph.variables if graph.nodes[name].role == "random" and is_unknown(problem, name)}


def _finite_draws(model: Collapsed, solution: Solution | None, count: int) -> dict[str, np.ndarray]:
    if solution is None:
        return {}
    traced = traced_values(model.rest, solution)
    drawn = [name for name in solution.plan.model.variables if name in traced and is_unknown(model.problem, name)]
    return {name: np.broadcast_to(traced[name], (count, *model.problem.graph.nodes[name].shape)) for name in drawn}


def _draw_parts(model: Collapsed, count: int, seed: np.random.SeedSequence) -> dict[str, np.ndarray]:
    draws: dict[str, np.ndarray] = {}
    for number, solved in enumerate(model.parts):
        draws |= solved.draw(seed_for(seed, number), count)
    return {name: values for name, values in draws.items() if model.problem.graph.nodes[name].role == "random"}


def _draws_given(
    problem: Problem, finite: Mapping[str, np.ndarray], count: int, seed: np.random.SeedSequence
) -> dict[str, np.ndarray]:
    """For each draw of the finite unknowns, one of the continuous unknowns that the evidence bears on."""
    hidden = [name for name in continuous_unknowns(problem) if name not in finite]
    finite = {name: _filled(problem, name, values) for name, values in finite.items()}

    # A Gaussian's Cholesky factor may have more entries than it has cells.
    cells = sum(math.prod(problem.graph.nodes[name].shape) ** 1.5 for name in hidden)
    cells += sum(np.size(values) for values in problem.evidence.values.values())
    length = max(1, int(_CELLS_AT_ONCE / cells))

    batches = []
    for start in range(0, count, length):
        batch = {name: values[start : start + length] for name, values in finite.items()}
        model = Collapsed(conditioned(problem, batch, min(length, count - start)), (), hidden, None)
        batches.append(_draw_parts(model, 1, seed_for(seed, start)))
    return {name: np.concatenate([batch[name][0] for batch in batches]) for name in batches[0]}


def _filled(problem: Problem, name: str, values: np.ndarray) -> np.ndarray:
    """The eliminator draws no finite cell on which nothing depends. Any label will do for those here."""
    node = problem.graph.nodes[name]
    if node.domain is None:
        return values
    undrawn = np.isnan(values) & defined_cells(problem.graph, node)
    return np.where(undrawn, node.domain.values[0], values)
