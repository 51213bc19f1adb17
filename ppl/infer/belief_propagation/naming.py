"""The names that a diagram gives the factors of a factor graph, which are those that the messages give them.

Belief propagation's factors are not quite the diagram's. It slices out what is observed, works some deterministic cells
into the factors that read them, takes the terms of a line together, and cuts a long sum into parts. So each factor of
the diagram is matched with the one that belief propagation makes of the same line.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import networkx as nx

from ppl.errors import Error
from ppl.infer.belief_propagation.lowering.grounding import Ground
from ppl.infer.belief_propagation.lowering.networks import skeleton_of
from ppl.infer.belief_propagation.propagating import ground_for
from ppl.infer.belief_propagation.watching import factor_name
from ppl.infer.elimination.answers import goal_for
from ppl.infer.problem import Problem, unknowns


class _Sender(NamedTuple):
    """A factor of belief propagation."""

    name: str
    #: Its variables, but for those that lowering added.
    cells: frozenset[str]
    #: The line of the text that it comes from. A cardinality factor has none.
    line: int | None


def names_of_factors(problem: Problem, graph: nx.Graph) -> dict[Any, str]:
    """The names of the factors in a model's bipartite graph. A few may have none."""
    ground = _ground(problem)
    senders = [] if ground is None else _senders(ground, graph)
    variables = {cell for sender in senders for cell in sender.cells}
    names = {}
    for factor, side in graph.nodes(data="bipartite"):
        if side and (name := _name(graph, factor, senders, variables)):
            names[factor] = name
    return names


def _name(graph: nx.Graph, factor: Any, senders: Sequence[_Sender], variables: Collection[str]) -> str | None:
    """A factor that sends no messages, as one of continuous or of known cells does not, gets a name of that form."""
    cells = list(graph[factor])
    unknown = [cell for cell in cells if not _is_known(graph, cell)]
    if cells and not unknown and not any(cell in variables for cell in cells):
        return factor_name(cells)
    if not all(cell in variables or _is_worked_in(graph, cell, variables) for cell in unknown):
        return factor_name(unknown)
    child = graph.nodes[factor].get("child")
    if _is_worked_in(graph, child, variables):
        return None
    line = graph.nodes[factor]["line"]
    if line is not None:
        senders = [sender for sender in senders if sender.line in (line, None)]
    if child in variables:
        senders = [sender for sender in senders if child in sender.cells]
    return _nearest(senders, _variables_read(graph, graph[factor], variables))


def _ground(problem: Problem) -> Ground | None:
    """The factor graph that messages pass on when all the finite unknowns are asked for, if there is one."""
    names = tuple(name for name in unknowns(problem) if problem.graph.nodes[name].domain is not None)
    if not names:
        return None
    try:
        _, ground = ground_for(problem, goal_for(problem, names, None, ()))
    except Error:
        return None
    return ground


def _senders(ground: Ground, graph: nx.Graph) -> list[_Sender]:
    def sender(numbers: Iterable[int], line: int | None) -> _Sender:
        labels = [ground.label(number) for number in numbers]
        return _Sender(factor_name(labels), frozenset(label for label in labels if label in graph), line)

    senders = []
    for block in ground.blocks:
        slots, _ = block.tables
        line = block.factor.span.line if block.factor.span else None
        senders += [sender(numbers, line) for numbers in slots.tolist()]
    cardinalities = skeleton_of(ground).cardinalities
    for low, high in itertools.pairwise(cardinalities.first):
        senders.append(sender(cardinalities.variables[low:high].tolist(), None))
    return senders


def _nearest(senders: Sequence[_Sender], cells: set[str]) -> str | None:
    """The name of the sender that has the greatest share of its cells and these in common, if just one does."""
    shares = {}
    for sender in senders:
        if sender.cells & cells and (sender.cells <= cells or cells <= sender.cells):
            shares[sender.name] = len(sender.cells & cells) / len(sender.cells | cells)
    greatest = max(shares.values(), default=0)
    nearest = [name for name, share in shares.items() if share == greatest]
    return nearest[0] if len(nearest) == 1 else None


def _is_known(graph: nx.Graph, cell: str) -> bool:
    return graph.nodes[cell]["observed"] or graph.nodes[cell]["intervened"]


def _is_worked_in(graph: nx.Graph, cell: str | None, variables: Collection[str]) -> bool:
    """Whether a cell is deterministic, and its formula takes its place in the factors that read it."""
    if cell is None or cell in variables:
        return False
    return graph.nodes[cell]["kind"] == "deterministic" and not _is_known(graph, cell)


def _variables_read(graph: nx.Graph, cells: Iterable[str], variables: Collection[str]) -> set[str]:
    """The variables among some cells, and those that the formulas of the others read."""
    reached = set(cells)
    waiting = list(reached)
    while waiting:
        cell = waiting.pop()
        if _is_worked_in(graph, cell, variables):
            (formula,) = (factor for factor in graph[cell] if graph.nodes[factor].get("child") == cell)
            waiting += graph[formula].keys() - reached
            reached.update(graph[formula])
    return {cell for cell in reached if cell in variables}
