"""Roll like lines into one plate, so that a density of thousands of scalar lines compiles to a few loops.

    a_1 ~ Normal(a_0 * 2, 1)
    a_2 ~ Normal(a_1 * 3, 1)     become     a[k] ~ Normal((if k == 0 then a_0 else a[k-1]) * [2, 3, 5][k], 1)
    a_3 ~ Normal(a_2 * 5, 1)

Numbers that differ become a table. A read becomes a choice among the nodes that the lines read in that place.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem
from ppl.infer.simplify.like_lines import as_data, like_events, like_nodes
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Evidence, Graph, Node
from ppl.ir.order import components, order_cells
from ppl.ir.traversal import replace_reads

_FEWEST_LINES = 40  # fewer compile soon enough as they are


@dataclass(frozen=True, eq=False)
class _Plate(Node):
    """A node whose first axis runs over some like lines. Its cells go by the names that the user gave them."""

    lines: tuple[Node, ...] = ()

    def show_cell(self, positions: Sequence[Any]) -> str:
        line, *within = positions
        return self.lines[int(line)].show_cell(within)


class Rolled(NamedTuple):
    """The part of a model that the evidence bears on, with its like lines in plates."""

    problem: Problem
    #: For each plate's name, the nodes that it stands for.
    lines: Mapping[str, Sequence[Node]]

    def unrolled(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Give draws under the names of the lines."""
        by_line: dict[str, np.ndarray] = {}
        for name, values in draws.items():
            if name in self.lines:
                by_line |= {node.name: values[:, k] for k, node in enumerate(self.lines[name])}
            else:
                by_line[name] = values
        return by_line

    def stacked(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Give values under the names of the plates, with NaN for the lines that have none."""
        return _stacked(values, self.lines)


def rolled(problem: Problem) -> Rolled | None:
    """Give the model with plates, if it has many like lines."""
    graph = problem.graph
    if len(graph.variables) + len(problem.evidence.events) < _FEWEST_LINES or graph.fields or graph.case:
        return None
    kept = graph.cached("rolled", lambda: _rolled(problem), problem.evidence)
    return kept and kept._replace(problem=problem._replace(graph=kept.problem.graph, evidence=kept.problem.evidence))


def _rolled(problem: Problem) -> Rolled | None:
    graph = problem.graph
    evidence = problem.evidence
    needed = relevant(graph, evidence)
    names = [name for name in graph.variables if name in needed]
    groups = like_nodes(problem, names)
    groups_of_events = like_events(problem)
    if sum(map(len, groups)) + sum(map(len, groups_of_events)) < _FEWEST_LINES:
        return None

    lines = {f"{group[0].name} to {group[-1].name}": group for group in groups}
    roller = _Roller(graph.constants, lines)
    variables = roller.nodes([graph.nodes[name] for name in names])
    order = components({name: node.parents for name, node in variables.items()})
    steps = tuple(order_cells([variables[name] for name in group], graph.constants) for group in order)
    nodes = {name: node for name, node in graph.nodes.items() if name in graph.constants} | variables

    lows = _stacked({name: low for name, (low, _) in evidence.bounds.items()}, lines)
    highs = _stacked({name: high for name, (_, high) in evidence.bounds.items()}, lines)
    bounds = {name: (lows[name], highs[name]) for name in lows if name in nodes}
    values = {name: cells for name, cells in _stacked(evidence.values, lines).items() if name in nodes}
    events = roller.events(evidence.events, groups_of_events)
    return Rolled(Problem(Graph(nodes, graph.constants, steps), Evidence(values, bounds, events)), lines)


def _stacked(values: Mapping[str, Any], lines: Mapping[str, Sequence[Node]]) -> dict[str, Any]:
    stacked = dict(values)
    for name, nodes in lines.items():
        if any(node.name in values for node in nodes):
            stacked[name] = np.array(
                [np.broadcast_to(stacked.pop(node.name, np.nan), node.shape) for node in nodes], float
            )
    return stacked


class _Roller:
    """Writes one expression for each group of like lines, and has the other lines read the plates."""

    def __init__(self, constants: Mapping[str, Any], lines: Mapping[str, Sequence[Node]]) -> None:
        self._constants = constants
        self._lines = lines
        #: For each line that is rolled: its plate's name, and its position along that.
        self._places = {node.name: (name, k) for name, nodes in lines.items() for k, node in enumerate(nodes)}
        #: Plates of one length share an index, so that lines which go together are seen to.
        self._index = functools.cache(ir.counter)

    def nodes(self, nodes: Sequence[Node]) -> dict[str, Node]:
        written: dict[str, Node] = {}
        for node in nodes:
            name, _ = self._places.get(node.name, (node.name, 0))
            if name in written:
                continue
            if name in self._lines:
                written[name] = self._plate(name, self._lines[name])
            elif self._places.keys().isdisjoint(node.parents):
                written[name] = node
            else:
                written[name] = replace(node, body=self._reading_plates(node.body or ir.FAULT))
        return written

    def _plate(self, name: str, lines: Sequence[Node]) -> Node:
        first = lines[0]
        return _Plate(
            name,
            first.role,
            (self._index(len(lines)), *first.axes),
            first.span,
            self._together([line.expr for line in lines]),
            domain=first.domain,
            discrete=first.discrete,
            event_rank=first.event_rank,
            ordered=first.ordered,
            type=first.type,
            lines=tuple(lines),
        )

    def events(self, events: Sequence[Event], groups: Sequence[Sequence[int]]) -> tuple[Event, ...]:
        grouped = {number for group in groups for number in group}
        written = []
        for number, event in enumerate(events):
            if number not in grouped:
                expr = self._reading_plates(event.expr)
                written.append(event._replace(expr=expr, guard=self._reading_plates(event.guard)))
        for group in groups:
            first = events[group[0]]
            expr = self._together([events[number].expr for number in group])
            guard = self._together([events[number].guard for number in group])
            written.append(first._replace(expr=expr, guard=guard, plates=(self._index(len(group)), *first.plates)))
        return tuple(written)

    def _reading_plates(self, expr: Expr) -> Expr:
        def from_plate(read: ir.Read) -> Expr:
            name, position = self._places[read.name]
            return ir.Read(name, [ir.Const(position), *read.args], read.span)

        return replace_reads(expr, self._places, from_plate)

    def _together(self, exprs: Sequence[Expr]) -> Expr:
        """Give the expression that is each of some like ones in turn, along their plate."""
        k = self._index(len(exprs))

        @functools.cache
        def together(originals: tuple[Expr, ...]) -> Expr:
            parts: list[Any] = [as_data(part, self._constants) for part in originals]
            first = parts[0]
            args = [together(operands) for operands in zip(*[part.args for part in parts], strict=True)]
            match first:
                case ir.Const() if any(repr(part.value) != repr(first.value) for part in parts):
                    return ir.Lookup(np.array([part.value for part in parts]), [k])
                case ir.Lookup() if any(part.array is not first.array for part in parts):
                    return ir.Lookup(np.array([part.array for part in parts]), [k, *args])
                case ir.Read():
                    return self._reads(parts, args, k)
            return first.with_args(args) if args else first

        return together(tuple(exprs))

    def _reads(self, reads: Sequence[ir.Read], subscripts: Sequence[Expr], k: Index) -> Expr:
        """Choose, for each line, among the nodes that the lines read."""
        places = [self._places.get(read.name, (read.name, 0)) for read in reads]
        sources = np.array([name for name, _ in places])
        positions = np.array([position for _, position in places])
        cases: list[Expr] = []
        for name in dict.fromkeys(sources.tolist()):
            is_source = sources == name
            own = [_where_read(subscript, is_source, k) for subscript in subscripts]
            if name in self._lines:
                own.insert(0, self._subscript(name, positions, is_source, k))
            cases += [ir.Lookup(is_source, [k]), ir.Read(name, own, reads[0].span)]
        *earlier, _, last = cases
        return ir.select(*earlier, last)

    def _subscript(self, name: str, positions: np.ndarray, is_source: np.ndarray, k: Index) -> Expr:
        """Write a fixed offset as such, since a chain is known by that."""
        used = positions[is_source]
        if used.min() == used.max():
            return ir.Const(int(used[0]))
        offsets = used - np.flatnonzero(is_source)
        if len(self._lines[name]) == k.size and offsets.min() == offsets.max():
            offset = int(offsets[0])
            return ir.Within(k + offset, k.domain, name, None) if offset else k
        return ir.Lookup(np.where(is_source, positions, used[0]), [k])


def _where_read(subscript: Expr, is_source: np.ndarray, k: Index) -> Expr:
    """A subscript that is meant for another node may lie outside this one, so it is 0 for the lines that read that."""
    if is_source.all():
        return subscript
    return ir.select(ir.Lookup(is_source, [k]), subscript, 0)
