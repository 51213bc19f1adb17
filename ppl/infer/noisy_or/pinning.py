"""Questions about a few findings that were not observed, such as `P(y[20] or y[21])`.

The sweep has no variable for a finding. So those cells are *pinned*: each of their assignments in turn is taken as
observed, and the answers are mixed as those of a switch's contexts are. A mode is the best of the assignments' modes.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.infer.glances import has_several_causes
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown, unknowns
from ppl.infer.query import ExpectationQuery, ModeQuery, ProbesQuery, Query
from ppl.ir import expr as ir
from ppl.ir.evidence import open_cells
from ppl.ir.expr import Expr
from ppl.ir.graph import Graph, Node
from ppl.ir.traversal import replace_reads, walk

MOST_PINNED = 5  # cells that were not observed


class Cell(NamedTuple):
    name: str
    position: tuple[int, ...]

    @property
    def stand_in(self) -> str:
        """The name of the input that is read in its place."""
        return f"{self.name}`{self.position}"


def cells_asked(problem: Problem, query: Query) -> list[Cell]:
    """The single cells of possible findings that a query or an event reads, or that a mode must give values to."""
    graph = problem.graph
    expressions = [event.expr for event in problem.evidence.events]
    expressions += [graph.nodes[name].expr for name in query.names if graph.nodes[name].role == "deterministic"]
    if isinstance(query, ExpectationQuery):
        expressions.append(query.subject)
    elif isinstance(query, ProbesQuery):
        expressions += [value for probe in query.probes for value in probe.values]

    cells = [_cell_of(part) for expr in expressions for part in walk(expr)]
    if isinstance(query, ModeQuery):
        cells += _open_leaves(problem, query.names or unknowns(problem))
    return [cell for cell in dict.fromkeys(cells) if cell and _may_be_finding(problem, cell)]


def _cell_of(expr: Expr) -> Cell | None:
    if type(expr) is not ir.Read:
        return None
    position = [int(arg.value) for arg in expr.args if isinstance(arg, ir.Const) and arg.value >= 0]
    return Cell(expr.name, tuple(position)) if len(position) == len(expr.args) else None


def _may_be_finding(problem: Problem, cell: Cell) -> bool:
    node = problem.graph.nodes[cell.name]
    if node.domain is None or node.domain.size != 2 or not is_unknown(problem, cell.name):
        return False
    has_value = not np.isnan(_observed(problem, cell.name)[cell.position])
    is_open = open_cells(problem.graph, problem.evidence, node)[cell.position]
    return (has_value or is_open) and has_several_causes(problem.graph, node)


def _open_leaves(problem: Problem, names: Sequence[str]) -> Iterator[Cell]:
    """The cells with no value of the random variables that nothing reads, or just enough of them to be too many."""
    graph = problem.graph
    read = {parent for name in relevant(graph, problem.evidence, names) for parent in graph.nodes[name].parents}
    for name in names:
        node = graph.nodes[name]
        if node.role == "random" and name not in read:
            positions = np.argwhere(open_cells(graph, problem.evidence, node))[: MOST_PINNED + 1]
            yield from (Cell(name, tuple(position)) for position in positions.tolist())


def _observed(problem: Problem, name: str) -> np.ndarray:
    return np.broadcast_to(problem.evidence.values.get(name, np.nan), problem.graph.nodes[name].shape)


def are_few(problem: Problem, cells: Collection[Cell]) -> bool:
    return sum(np.isnan(_observed(problem, name)[position]) for name, position in cells) <= MOST_PINNED


def _reading_inputs(expr: Expr, cells: Collection[Cell]) -> Expr:
    def stand_in(read: ir.Read) -> Expr:
        cell = _cell_of(read)
        return ir.Read(cell.stand_in, (), read.span) if cell and cell in cells else read

    return replace_reads(expr, {cell.name for cell in cells}, stand_in)


def pinned_query(query: Query, cells: Collection[Cell]) -> Query:
    """The query as it is put to each of the pinned problems."""
    if isinstance(query, ExpectationQuery):
        return query._replace(subject=_reading_inputs(query.subject, cells))
    if isinstance(query, ProbesQuery):
        probes = []
        for probe in query.probes:
            probes.append(probe._replace(values=tuple(_reading_inputs(value, cells) for value in probe.values)))
        return query._replace(probes=tuple(probes))
    return query


def pinned_problems(problem: Problem, cells: Sequence[Cell]) -> Iterator[Problem]:
    """A problem for each assignment of some cells, in which they are observed, and inputs are read in their place."""
    graph, evidence, *_ = problem
    names = {cell.name for cell in cells}
    nodes = dict(graph.nodes)
    for node in graph.nodes.values():
        if not names.isdisjoint(node.parents):
            nodes[node.name] = replace(node, body=_reading_inputs(node.expr, cells))
    for cell in cells:
        node = graph.nodes[cell.name]
        nodes[cell.stand_in] = Node(cell.stand_in, "input", (), node.span, domain=node.domain, discrete=True)
    events = tuple(event._replace(expr=_reading_inputs(event.expr, cells)) for event in evidence.events)

    for assignment in itertools.product(*[_possible_values(problem, cell) for cell in cells]):
        values = {name: np.array(_observed(problem, name), dtype=float) for name in names}
        constants = dict(graph.constants)
        for cell, value in zip(cells, assignment, strict=True):
            values[cell.name][cell.position] = value
            constants[cell.stand_in] = np.array(value)
        given = evidence._replace(values={**evidence.values, **values}, events=events)
        yield problem._replace(graph=Graph(nodes, constants, graph.steps), evidence=given)


def _possible_values(problem: Problem, cell: Cell) -> list[float]:
    domain = problem.graph.nodes[cell.name].domain
    assert domain is not None
    observed = float(_observed(problem, cell.name)[cell.position])
    return domain.values.astype(float).tolist() if np.isnan(observed) else [observed]
