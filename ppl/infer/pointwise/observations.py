"""Sort a model's evidence into observations, which can be left out one at a time, and what is part of the prior.

The unit is one cell, or one vector where a plate has a vector in each row. It follows from the shape of the data and
not from the unknowns, so that two models of the same data have the same units.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl.distributions.continuous import FLAT
from ppl.elaborate.binding.evidence import sure_cells
from ppl.errors import Span
from ppl.infer.pointwise.elliptical import is_elliptical
from ppl.infer.problem import Problem, defined_cells
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Graph, Node
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import replace_reads, walk


@dataclass(frozen=True, eq=False)
class Observed:
    """An array of observations: the data on one variable, some `observe` lines on the same plates, or both."""

    name: str
    axes: tuple[Index, ...]
    #: A mask over the axes, of the cells that hold an observation.
    counted: np.ndarray
    span: Span | None
    node: Node | None = None
    #: Their plates are the axes.
    events: tuple[Event, ...] = ()
    #: The place of an `observe factor` that reshapes the variable's own distribution, if there is one.
    own_factor: Span | None = None


class Observations(NamedTuple):
    """All of a model's evidence."""

    arrays: list[Observed]
    #: The events that only reshape the prior, as `observe mu[0] < mu[1]` does.
    constraints: list[Event]


def observations(problem: Problem) -> Observations:
    graph = problem.graph
    evidence = problem.evidence
    nodes = [graph.nodes[name] for name in graph.variables if name in evidence.values or name in evidence.bounds]
    variables = [_of_variable(problem, node) for node in nodes]
    sorter = _EventSorter(problem, [array for array in variables if array.counted.any()])
    for event in evidence.events:
        if event.constant_of is None:  # a density has been divided by its constant, which is neither data nor prior
            sorter.add(event)
    arrays = [_by_entry(problem, array) for array in sorter.finished() if not _is_input(array)]
    return Observations(arrays, sorter.constraints)


def data_cells(problem: Problem, node: Node) -> np.ndarray:
    """A mask of a node's observed or censored cells. One that no line defines is an input, and so is `x[0] = 0`."""
    has_data = ~np.isnan(problem.evidence.values.get(node.name, np.nan))
    if node.name in problem.evidence.bounds:
        low, high = problem.evidence.bounds[node.name]
        has_data = has_data | np.isfinite(low) | np.isfinite(high)
    sure = sure_cells(problem.graph, node)
    if sure is not None:
        has_data = has_data & np.isnan(sure)
    return np.broadcast_to(has_data & defined_cells(problem.graph, node), node.shape)


def data_rows(problem: Problem, node: Node) -> np.ndarray:
    """The same over its plates alone. A vector counts if any of its entries does."""
    within_vector = tuple(range(len(node.plates), len(node.axes)))
    return np.asarray(data_cells(problem, node).any(axis=within_vector))


def event_cells(problem: Problem, event: Event) -> np.ndarray:
    """A mask of the cells of an event's plates that its `where` lets in."""
    known = {**problem.graph.constants, **problem.evidence.values}
    return np.asarray(Scope(known).over(event.plates).full(event.guard) == 1)


def in_cells(mask: np.ndarray, axes: Sequence[Index]) -> Expr:
    """The condition that holds in the cells of a mask."""
    if mask.all():
        return ir.TRUE
    if not mask.any():
        return ir.FALSE
    return ir.lookup(mask, *axes)


def inliner_for(problem: Problem) -> Inliner:
    """Write out the deterministic nodes, but for recurrences and those that have data."""
    return Inliner(problem.graph, set(problem.graph.variables) - problem.evidence.values.keys())


def own_read(expr: Expr, plates: Sequence[Index], node: Node) -> ir.Read | None:
    """A read by which each cell of some plates has a cell of a node to itself, if the expression has one."""
    if len(plates) != len(node.plates):
        return None
    for part in walk(expr):
        if isinstance(part, ir.Read) and part.name == node.name and set(part.args[: len(plates)]) == set(plates):
            return part
    return None


def _of_variable(problem: Problem, node: Node) -> Observed:
    return Observed(node.name, node.plates, data_rows(problem, node), node.span, node)


def _is_input(array: Observed) -> bool:
    """Whether it is a variable on `Flat()` to which no factor gives a density."""
    if array.node is None or array.node.field or array.events:
        return False
    return all(isinstance(leaf, ir.Dist) and leaf.family is FLAT for leaf in branches(array.node.body or ir.FAULT))


def _by_entry(problem: Problem, array: Observed) -> Observed:
    """Count a lone normal or Student's t vector, such as a Gaussian process, by its entries."""
    node = array.node
    if node is None or node.plates or array.events or not is_elliptical(node):
        return array
    return replace(array, axes=node.axes, counted=data_cells(problem, node))


class _EventSorter:
    """Gives each event to the variable whose likelihood it is part of, or to an array of its own, or to the prior."""

    def __init__(self, problem: Problem, variables: list[Observed]) -> None:
        self.constraints: list[Event] = []
        self._problem = problem
        self._inline = inliner_for(problem)
        self._variables = variables
        self._lines: list[Observed] = []
        with_data = [event for event in problem.evidence.events if self._reads_data(event)]
        read_with_data = [name for event in with_data for name in event.expr.names]
        self._above_data = problem.graph.ancestors([*read_with_data, *[array.name for array in variables]])

    def add(self, event: Event) -> None:
        if not event_cells(self._problem, event).any() or self._add_to_variable(event):
            return
        if self._is_constraint(event):
            self.constraints.append(event)
        else:
            self._add_to_lines(event)

    def finished(self) -> list[Observed]:
        """All the arrays. Lines that cover only rows which a variable lacks, as censored ones, complete it."""
        arrays = list(self._variables)
        for lines in self._lines:
            for n, array in enumerate(arrays):
                completed = self._completed(array, lines)
                if completed is not None:
                    arrays[n] = completed
                    break
            else:
                arrays.append(lines)
        return arrays

    def _add_to_variable(self, event: Event) -> bool:
        """An event that reads an observed variable's own cell is part of that observation."""
        expr = self._inline(event.expr)
        for n, array in reversed(list(enumerate(self._variables))):
            assert array.node is not None
            read = own_read(expr, event.plates, array.node)
            if read is None:
                moved = _at_picked_cells(self._problem, event._replace(expr=expr), array.node)
            else:
                moved = _moved(event, dict(zip(read.args, array.axes, strict=False)), array.axes)  # type: ignore[arg-type]
            if moved is None:
                continue
            if moved.soft:  # in a missing cell, a factor is part of an unknown's distribution
                has_data = in_cells(data_rows(self._problem, array.node), array.axes)
                if has_data is not ir.TRUE:
                    self.constraints.append(moved._replace(guard=moved.guard & ~has_data))
                moved = moved._replace(guard=moved.guard & has_data)
                array = replace(array, own_factor=event.span)
            self._variables[n] = self._with_event(array, moved)
            return True
        return False

    def _add_to_lines(self, event: Event) -> None:
        for n, array in enumerate(self._lines):
            partners = _partners(event.plates, array.axes)
            if partners is not None:
                self._lines[n] = self._with_event(array, _moved(event, partners, array.axes))
                return
        name = "factor" if event.soft else "observe"
        while any(array.name == name for array in (*self._variables, *self._lines)):
            name += "_"
        self._lines.append(Observed(name, event.plates, event_cells(self._problem, event), event.span, events=(event,)))

    def _completed(self, array: Observed, lines: Observed) -> Observed | None:
        partners = _partners(lines.axes, array.axes)
        if partners is None:
            return None
        completed = array
        for event in lines.events:
            moved = _moved(event, partners, array.axes)
            if np.any(event_cells(self._problem, moved) & array.counted):
                return None
            completed = self._with_event(completed, moved)
        return completed

    def _with_event(self, array: Observed, event: Event) -> Observed:
        counted = np.asarray(array.counted | event_cells(self._problem, event))
        return replace(array, counted=counted, events=(*array.events, event))

    def _is_constraint(self, event: Event) -> bool:
        """Whether an event reads no data, and is about unknowns that some data bears on."""
        unknowns = self._inline(event.expr).names - self._problem.graph.constants.keys()
        return not self._reads_data(event) and unknowns <= self._above_data

    def _reads_data(self, event: Event) -> bool:
        graph = self._problem.graph
        names = self._inline(event.expr).names | event.guard.names
        observed = {array.name for array in self._variables}
        return any(name in observed or _is_constant_array(graph, name) for name in names)


def _is_constant_array(graph: Graph, name: str) -> bool:
    return name in graph.constants and np.ndim(graph.constants[name]) > 0


def _partners(plates: Sequence[Index], axes: Sequence[Index]) -> dict[Index, Index] | None:
    """For each plate, the axis that runs over the same rows; or None if the two lists do not pair off."""
    spare = list(axes)
    partners = {}
    for plate in plates:
        same_rows = [axis for axis in spare if axis.domain is plate.domain]
        if not same_rows:
            return None
        partners[plate] = same_rows[0]
        spare.remove(same_rows[0])
    return None if spare else partners


def _moved(event: Event, partners: Mapping[Index, Index], axes: tuple[Index, ...]) -> Event:
    """The same event, written over other indexes."""
    expr = ir.substitute(event.expr, partners)
    guard = ir.substitute(event.guard, partners)
    return event._replace(expr=expr, guard=guard, plates=axes)


def _at_picked_cells(problem: Problem, event: Event, node: Node) -> Event | None:
    """A condition on `y[2]` or on `y[row[j]]`, written over the plates of `y`; if it picks each cell at most once."""
    reads = [part for part in walk(event.expr) if isinstance(part, ir.Read) and part.name == node.name]
    if event.soft or not reads or not node.plates or node.event_rank:
        return None
    subscripts = reads[0].args
    is_picked_by_data = all(problem.graph.is_constant(part) and part.free <= set(event.plates) for part in subscripts)
    if not is_picked_by_data or any(read.args != subscripts for read in reads):
        return None

    scope = Scope(problem.graph.constants).over(event.plates)
    counts = event_cells(problem, event)
    cells = scope.full(ir.flat_position(subscripts, node.shape))[counts]
    if np.isnan(cells).any() or len(np.unique(cells)) < len(cells):
        return None

    def in_picked_cells(values: np.ndarray | bool) -> np.ndarray:
        array = np.zeros(node.shape)
        array.flat[cells.astype(np.intp)] = values
        return array

    pickers = {plate: ir.lookup(in_picked_cells(scope.full(plate)[counts]), *node.axes) for plate in event.plates}
    expr = ir.substitute(replace_reads(event.expr, {node.name}, lambda _: node.cell), pickers)
    return event._replace(expr=expr, plates=node.axes, guard=in_cells(in_picked_cells(True) == 1, node.axes))
