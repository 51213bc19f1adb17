"""Split the log joint into parts that share no continuous unknown, so that each can be integrated by itself."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Intractable, TooLarge, Unsupported, listing
from ppl.infer.continuous_parts import Part, observations
from ppl.infer.forward.ancestral import in_draws
from ppl.infer.gaussian.lowering.equations import equations, is_gaussian
from ppl.infer.log_joint import LogJoint, is_complete, log_joint
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import open_cells
from ppl.ir.expr import Expr, Index, select
from ppl.ir.faults import not_finite
from ppl.ir.graph import Event, Evidence, Graph, Node, names_in, restricted, with_descendants
from ppl.ir.inlining import Inliner, signature
from ppl.ir.order import linked
from ppl.ir.placeholders import derive
from ppl.ir.traversal import replace_reads, substitute_checked, walk
from ppl.native.generate import compute_or_derive

_MOST_ASSIGNMENTS = 1 << 20
_BYTES_PER_CELL = 400


class _Surroundings(NamedTuple):
    """What the parts may read, besides their own unknowns."""

    joint: LogJoint
    #: The values that follow from the data, the observations and the constants.
    known: ChainMap[str, Any]
    #: The finite unknowns that some line reads.
    finite: set[str]


class _Lines(NamedTuple):
    """Some hidden nodes, with all the nodes and events whose terms depend on them."""

    hidden: frozenset[str]
    nodes: Mapping[str, Node]
    events: Sequence[Event]


def find_parts(
    graph: Graph, evidence: Evidence, relevant: Collection[str], hidden: Collection[str], memory: float
) -> list[Part]:
    """`hidden` are the random nodes to integrate out. Nothing outside `relevant` counts."""
    pruned = log_joint(graph, evidence, relevant)
    tied = frozenset(with_descendants(graph, hidden, relevant))
    outside = pruned.nodes.keys() - tied
    known, unknown = _compute_from_data(graph, evidence, outside)
    finite = {name for name in unknown if graph.nodes[name].domain is not None}
    joint = pruned.inlined(Inliner(graph, unknown - finite))

    events = [event for event in evidence.events if event.expr.names & tied]
    events = [event._replace(expr=joint.inliner(event.expr)) for event in events]
    lines = _Lines(tied, joint.with_children(tied), events)
    _require_plain_evidence(lines, evidence)
    surroundings = _Surroundings(joint, known, finite & pruned.read)
    return [_part(component, surroundings, memory) for component in _connected(lines)]


def _compute_from_data(graph: Graph, evidence: Evidence, names: set[str]) -> tuple[ChainMap[str, Any], set[str]]:
    """Compute those of some names that follow from the data. Give all known arrays, and the names that stay unknown."""
    known: ChainMap[str, Any] = ChainMap({}, evidence.values, graph.constants)  # type: ignore[arg-type]
    unknown = set(graph.variables)
    for name in evidence.values:
        if not _has_open_cells(graph, evidence, name):
            unknown.discard(name)

    def is_computed(name: str) -> bool:
        return name in names and name not in evidence.values and graph.nodes[name].role != "random"

    for whole_step in graph.steps:
        step = restricted(whole_step, is_computed)
        if step is None:
            continue
        members = set(names_in(step))
        if all(graph.nodes[name].parents & unknown <= members for name in members):
            compute_or_derive(step, graph.nodes, known, lenient=True)
            unknown -= members
    return known, unknown & names


def _has_open_cells(graph: Graph, evidence: Evidence, name: str) -> bool:
    """Tell whether a node that has observations lacks some."""
    if is_complete(evidence.values[name]):
        return False
    node = graph.nodes[name]
    return bool(derive(open_cells, graph, evidence, node, shape=node.shape).any())


def _require_plain_evidence(lines: _Lines, evidence: Evidence) -> None:
    """Refuse all evidence on the hidden nodes but soft factors, and the values of random nodes."""
    for event in lines.events:
        if not event.soft:
            raise Unsupported(f"the evidence `{event.span.text}` leaves no closed form", event.span)
    for name, node in lines.nodes.items():
        if name in evidence.bounds:
            raise Unsupported(f"the bounds on `{name}` leave no closed form", node.span)
        if name in lines.hidden and node.role != "random" and name in evidence.values:
            raise Unsupported(f"the evidence on `{name}` leaves no closed form", node.span)


def _connected(lines: _Lines) -> list[_Lines]:
    """Find the connected components, in which a line is joined to the hidden nodes that it reads."""
    links: list[Collection[str]] = [{name, *(node.parents & lines.hidden)} for name, node in lines.nodes.items()]
    links += [event.expr.names & lines.hidden for event in lines.events]
    components = []
    for names in linked(lines.nodes, links):
        hidden = lines.hidden.intersection(names)
        nodes = {name: lines.nodes[name] for name in names}
        events = [event for event in lines.events if event.expr.names & hidden]
        components.append(_Lines(hidden, nodes, events))
    return components


def _part(lines: _Lines, surroundings: _Surroundings, memory: float) -> Part:
    """Give some connected lines an axis over the assignments of the finite unknowns that they read."""
    joint, known, finite = surroundings
    switches = _find_switches(lines, surroundings, memory)
    assignment, tables, chosen = switches.assignments()

    def in_assignments(expr: Expr) -> Expr:
        expr = replace_reads(expr, finite, lambda read: switches.value(read, assignment, tables))
        return in_draws(expr, lines.hidden, assignment)

    missing = {}
    for name in (*switches.names, *lines.nodes):
        if name not in known:
            missing[name] = _broadcast(np.nan, joint.graph.nodes[name].shape)
    own: dict[str, Any] = {}
    sources = (own, *known.maps, missing)
    arrays = ChainMap(*sources)
    nodes = {}
    for name, node in lines.nodes.items():
        axes = (assignment, *node.axes)
        nodes[name] = replace(node, axes=axes, body=in_assignments(node.body or ir.FAULT))
        values = arrays[name]
        if name in finite:  # a child that is a switch is as good as observed in each assignment
            values = Scope(arrays).over(axes).full(in_assignments(node.cell))
        # They have a name of their own, since other lines read the node with no axis of assignments.
        own[observations(name)] = _broadcast(values, nodes[name].shape)
    for name in lines.hidden:
        own[name] = own[observations(name)]

    events = []
    for event in lines.events:
        events.append(event._replace(expr=in_assignments(event.expr), plates=(assignment, *event.plates)))
    return Part(joint.graph, lines.hidden, nodes, events, sources, assignment, switches.batch, chosen, switches.names)


def _broadcast(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    return derive(np.broadcast_to, values, shape, shape=shape)


def _find_switches(lines: _Lines, surroundings: _Surroundings, memory: float) -> _Switches:
    """Find the finite cells that some lines read or give a distribution to, and refuse too many of them."""
    pieces: list[Expr] = []
    for node in lines.nodes.values():
        pieces += walk(node.expr)
    for event in lines.events:
        pieces += walk(event.expr)
    reads = [piece for piece in pieces if isinstance(piece, ir.Read)]
    for read in reads:
        if read.name not in lines.hidden and read.name not in surroundings.finite:
            _require_known(read, surroundings)

    finite_reads = [read for read in reads if read.name in surroundings.finite]
    finite_children = [node for node in lines.nodes.values() if node.name in surroundings.finite]
    finite_reads += [node.cell for node in finite_children]
    switches = _Switches(surroundings.joint, _batch(lines, pieces), finite_reads)

    cells = sum(math.prod(node.shape) for node in lines.nodes.values())
    if not finite_reads or switches.fit_in(memory / _BYTES_PER_CELL / cells):
        return switches
    if is_gaussian(lines.nodes[name] for name in lines.hidden):
        for node in finite_children:
            if node.role == "random":  # this raises the better error: no budget would give a closed form
                equations(node, lines.hidden, node.cell)
    raise switches.too_many(min(lines.hidden))


def _require_known(read: ir.Read, surroundings: _Surroundings) -> None:
    graph = surroundings.joint.graph
    evidence = surroundings.joint.evidence
    if read.name in graph.constants:
        return
    node = graph.nodes[read.name]
    has_missing_cells = read.name in evidence.values and _has_open_cells(graph, evidence, read.name)
    if has_missing_cells or read.name not in surroundings.known:
        raise not_finite(node, node.name, read.span)


def _batch(lines: _Lines, pieces: Sequence[Expr]) -> tuple[Index, ...]:
    """Find the plates that every line has, and along which each reads only its own hidden cells."""
    all_plates = [node.plates for node in lines.nodes.values()] + [event.plates for event in lines.events]
    reduced = {index for piece in pieces for index in piece.binds}
    hidden_reads = [piece for piece in pieces if isinstance(piece, ir.Read) and piece.name in lines.hidden]

    def is_independent(index: Index) -> bool:
        if index in reduced or not all(index in plates for plates in all_plates):
            return False
        for read in hidden_reads:
            axis = lines.nodes[read.name].axes.index(index)
            if read.args[axis] is not index:
                return False
        return True

    return tuple(filter(is_independent, all_plates[0]))


class _Switch(NamedTuple):
    """One way of reading a finite node. The batch fixes some of its subscripts, and the others may be anything."""

    read: ir.Read
    domain: Domain
    #: Along the axes that are not fixed: which cells are unknown, somewhere in the batch.
    unknown: np.ndarray

    @property
    def cells(self) -> int:
        return int(np.sum(self.unknown))


class _Assignments(NamedTuple):
    """All the assignments of some switches."""

    position: Index
    #: For each switch, over (assignment, *the axes that are not fixed): its values, with NaN in the known cells.
    tables: dict[Hashable, np.ndarray]
    #: The position of the assignment that holds.
    chosen: Expr


class _Switches:
    """The finite cells that one cell of the batch reads. Two that are in truth one only add assignments of weight 0."""

    def __init__(self, joint: LogJoint, batch: tuple[Index, ...], reads: Iterable[ir.Read]) -> None:
        self.batch = batch
        self._graph = joint.graph
        self._switches: dict[Hashable, _Switch] = {}
        for read in reads:
            key = self._key(read)
            if key not in self._switches:
                node = joint.graph.nodes[read.name]
                assert node.domain is not None
                fixed_axes = tuple(n for n, subscript in enumerate(read.args) if self._is_fixed(subscript))
                unknown = open_cells(joint.graph, joint.evidence, node).any(axis=fixed_axes)
                self._switches[key] = _Switch(read, node.domain, np.asarray(unknown))
        self.names = tuple(dict.fromkeys(switch.read.name for switch in self._switches.values()))
        #: The logarithm of the number of assignments, which itself may be too large to compute.
        self._bits = sum(switch.cells * math.log2(switch.domain.size) for switch in self._switches.values())

    def _is_fixed(self, subscript: Expr) -> bool:
        return subscript.free.issubset(self.batch) and self._graph.is_constant(subscript)

    def _key(self, read: ir.Read) -> Hashable:
        subscripts = [signature(subscript) if self._is_fixed(subscript) else None for subscript in read.args]
        return read.name, *subscripts

    def fit_in(self, room: float) -> bool:
        """Tell whether there are no more assignments than there is room for."""
        count = 2 ** min(self._bits, 100)
        return not self._bits or count <= min(_MOST_ASSIGNMENTS, room) * (1 + 1e-9)

    def too_many(self, hidden: str) -> TooLarge:
        count = f"about 10^{self._bits * math.log10(2):.0f}"
        if self._bits < 40:
            count = f"{round(2**self._bits):,}"
        names = listing(f"`{name}`" for name in self.names)
        message = f"`{hidden}` would have to be integrated out for each of {count} settings of {names}"
        kind = TooLarge if self.fit_in(math.inf) else Intractable
        return kind(f"{message}, which is past the budget", self._graph.nodes[hidden].span)

    def assignments(self) -> _Assignments:
        """Number the assignments. Each unknown cell is one digit of that number, with its domain's size as its base."""
        count = math.prod(switch.domain.size**switch.cells for switch in self._switches.values())
        tables = {}
        terms = []
        place_value = 1
        for key, switch in self._switches.items():
            table: Any = np.full((count, *switch.unknown.shape), np.nan)
            for cell in np.argwhere(switch.unknown).tolist():
                digits = np.arange(count) // place_value % switch.domain.size
                table[:, *cell] = switch.domain.values[digits]
                terms.append(self._digit(switch, cell, place_value))
                place_value *= switch.domain.size
            tables[key] = table
        chosen = ir.apply("add", *terms)
        if len(terms) > 2:  # the eliminator may give this sum a variable, some of whose values are no assignment
            chosen = ir.apply("max", ir.apply("min", chosen, count - 1), 0)
        return _Assignments(ir.counter(count), tables, chosen)

    def _digit(self, switch: _Switch, cell: list[int], place_value: int) -> Expr:
        """Give what one cell adds to the number of the assignment. A cell that is not there adds nothing."""
        positions = iter(cell)
        subscripts = []
        is_inside = []
        for subscript in switch.read.args:
            if not self._is_fixed(subscript):
                subscript = ir.Const(next(positions))
            if not isinstance(subscript, Index | ir.Const):
                is_inside.append(~ir.apply("missing", subscript))
            subscripts.append(subscript)
        read = ir.Read(switch.read.name, subscripts, switch.read.span)
        exists = ir.apply("and", *is_inside, self._is_defined(read))
        return select(exists, ir.position_of(switch.domain, read) * place_value, 0)

    def value(self, read: ir.Read, assignment: Index, tables: Mapping[Hashable, np.ndarray]) -> Expr:
        """Give the value of a read in each assignment. Where the cell is known, that is the read itself."""
        free = [subscript for subscript in read.args if not self._is_fixed(subscript)]
        assigned = ir.Lookup(tables[self._key(read)], [assignment, *free])
        return select(self._is_defined(read) & ~ir.apply("missing", assigned), assigned, read)

    def _is_defined(self, read: ir.Read) -> Expr:
        """Tell whether a line defines a cell. One that a `where` leaves out in some rows switches nothing there."""
        node = self._graph.nodes[read.name]
        return substitute_checked(node.defined, dict(zip(node.axes, read.args, strict=True)))
