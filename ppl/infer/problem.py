"""What every query is about: a model with its evidence and its budget, and which of its names are still unknown."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import TooLarge, plural, show_bytes
from ppl.infer.log_joint import is_complete
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Evidence, Field, Graph, Node, restricted
from ppl.ir.placeholders import decide

DEFAULT_MEMORY = 4e9  # bytes
MOST_WORK = 2e11  # multiply-adds, which take a minute or two
DEAR_WORK = 1e9  # which take about a second
BYTES_PER_DRAWN_CELL = 16.0


class Problem(NamedTuple):
    """A model with its evidence, and what a query about it may use."""

    graph: Graph
    evidence: Evidence
    memory: float = DEFAULT_MEMORY
    #: Whether an estimate would do, so that exact inference must keep within a budget of work too.
    limits_work: bool = False
    #: Whether impossible evidence is traced to a small part of it, which takes many more runs.
    traces_conflicts: bool = True
    #: Whether an elimination of more than `DEAR_WORK` raises `Dear`, so that other methods can be asked before it runs.
    stops_if_dear: bool = False

    @property
    def has_evidence(self) -> bool:
        return any(self.evidence)


def defined_cells(graph: Graph, node: Node) -> Any:
    """A mask of the cells that some line defines, or just True if they all are."""
    if node.defined is ir.TRUE:
        return True
    return Scope(graph.constants).over(node.axes).full(node.defined) == 1


def is_unknown(problem: Problem, name: str) -> bool:
    """Whether some cell of a name has no value from the data."""
    graph = problem.graph
    observed = problem.evidence.values.get(name)
    if observed is None:
        return name not in graph.constants
    if is_complete(observed):
        return False
    node = graph.nodes[name]
    return node.defined is ir.TRUE or decide(_lacks_a_defined_cell, graph, node, observed)


def _lacks_a_defined_cell(graph: Graph, node: Node, observed: np.ndarray) -> bool:
    return bool(np.any(np.isnan(observed) & defined_cells(graph, node)))


def unknowns(problem: Problem) -> list[str]:
    """The user's variables that have an unknown cell."""
    observed = problem.evidence.values
    single_cells = problem.graph.finite_scalars  # which need no look at their values
    return [
        name
        for name in problem.graph.visible
        if name not in observed or (name not in single_cells and is_unknown(problem, name))
    ]


def unknowns_read(problem: Problem, names: Iterable[str]) -> set[str]:
    """The random unknowns among some names, and those from which the others are computed."""
    random = set()
    seen = set()
    stack = list(names)
    while stack:
        name = stack.pop()
        if name in seen or not is_unknown(problem, name):
            continue
        seen.add(name)
        node = problem.graph.nodes[name]
        if node.role == "random":
            random.add(name)
        else:
            stack += node.parents
    return random


def with_lines(problem: Problem, lines: Sequence[Node]) -> Problem:
    """The model with some more deterministic nodes, which come after all the others."""
    if not lines:
        return problem
    graph = problem.graph
    added = {line.name: line for line in lines}
    return problem._replace(graph=Graph({**graph.nodes, **added}, graph.constants, (*graph.steps, *added), graph.case))


def with_inputs(graph: Graph, values: Mapping[str, Any]) -> Graph:
    """The graph in which some variables that are observed whole are inputs, and so have no density."""
    inputs = {name: replace(graph.nodes[name], role="input", body=None, defined=ir.TRUE) for name in values}
    steps = [restricted(step, lambda name: name not in values) for step in graph.steps]
    return Graph({**graph.nodes, **inputs}, {**graph.constants, **values}, tuple(filter(None, steps)), graph.case)


def known_values(problem: Problem, name: str) -> Any:
    """A constant's values, or else the observed ones, or else None."""
    return problem.graph.constants.get(name, problem.evidence.values.get(name))


def fields_under(graph: Graph, names: Iterable[str]) -> list[str]:
    """The `var`s that some names rest on, whose potentials are evidence in all but name."""
    if not graph.fields:
        return []
    return sorted(name for name in graph.ancestors(names) if graph.nodes[name].field)


def real_fields(graph: Graph) -> list[Field]:
    """The fields that have a real `var`."""
    return [field for field in graph.fields if any(graph.nodes[name].domain is None for name in field.names)]


def count_cells(graph: Graph, names: Iterable[str]) -> int:
    return sum(math.prod(graph.nodes[name].shape) for name in names)


def require_room(problem: Problem, names: Iterable[str], count: int, hint: str) -> int:
    """Refuse `count` draws of some names if they would not fit in memory. Returns the cells in one draw."""
    cells = count_cells(problem.graph, names)
    size = BYTES_PER_DRAWN_CELL * count * cells
    if size > problem.memory:
        need = f"{plural(count, 'draw needs', 'draws need')} about {show_bytes(size)}"
        raise TooLarge(f"{need}, past the budget of {show_bytes(problem.memory)}", hint=hint)
    return cells
