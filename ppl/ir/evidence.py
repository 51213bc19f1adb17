"""Turn events into the plainest evidence that says the same: a cell's value, or bounds on it.

`observe x[2] = 1` becomes a value, and `observe T[i] > c[i]` a lower bound, which censors `T`. What is neither, such as
`observe a + b = 3`, stays an event.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ImpossibleEvidence
from ppl.ir import expr as ir
from ppl.ir.branching import branches, conjuncts
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.faults import checked
from ppl.ir.graph import Event, Evidence, Graph, Node

NO_EVIDENCE = Evidence({}, {}, ())

_BOUND_SUFFIXES = ("`low", "`high")
_COMPARE = {"eq": np.equal, "lt": np.less, "le": np.less_equal}
_ONCE = ir.counter(1)  # the plate of an event that has none


class Comparison(NamedTuple):
    """An event that compares cells of one variable with constants, as `T[i] > c[i]` does."""

    event: Event
    node: Node
    #: "eq", "lt" or "le", with the variable on its left or on its right.
    op: str
    on_left: bool
    #: The cells, counted in C order, and the constant for each.
    cells: np.ndarray
    limits: np.ndarray
    #: Whether the constants are written out, and so come from no input.
    literal: bool

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Whether it is true of each cell, if those have these values."""
        if self.on_left:
            return _COMPARE[self.op](values, self.limits)
        return _COMPARE[self.op](self.limits, values)


class _Form(NamedTuple):
    """The parts of `x[i] = c`, `x[i] < c` or `c < x[i]`, before its cells are listed."""

    op: str
    read: ir.Read
    constant: ir.Expr
    on_left: bool


def absorb(graph: Graph, evidence: Evidence, events: Iterable[Event], inputs: bool = False) -> Evidence:
    """The evidence with some more events. An event that contradicts it stays an event, and so has probability zero.

    With `inputs`, an event may give a value to a cell that no line defines, or to a computed real number.
    """
    absorber = _Absorber(graph, evidence, inputs)
    for event in events:
        if event.soft:
            absorber.events.append(event)
            continue
        for part in conjuncts(event.expr):
            absorber.add(event._replace(expr=part))
    return Evidence(absorber.values, absorber.bounds, tuple(absorber.events))


class _Absorber:
    """Evidence while it grows. The arrays of the evidence that it starts from are never written to."""

    def __init__(self, graph: Graph, evidence: Evidence, inputs: bool) -> None:
        self._graph = graph
        self._inputs = inputs
        self.values = dict(evidence.values)
        self.bounds = dict(evidence.bounds)
        self.events = list(evidence.events)

    def add(self, event: Event) -> None:
        form = _form_of(self._graph, event.expr)
        if form is None:
            self.events.append(event)
            return
        node = self._graph.nodes[form.read.name]
        is_random = node.role == "random"
        if not self._may_touch(event, form, node):
            self.events.append(event)
        elif form.op == "eq" and (
            is_random or node.domain or (self._inputs and node.name in self._graph.computed_reals)
        ):
            self._add_values(event, form, node)
        elif form.op != "eq" and is_random and node.domain is None and not node.event_rank:
            self._add_bounds(event, form, node)
        else:
            self.events.append(event)

    def _may_touch(self, event: Event, form: _Form, node: Node) -> bool:
        """Whether each cell of the event is defined by a line, or has a value already, or may be given one."""
        if node.defined is ir.TRUE or self._inputs:
            return True
        cells = _cells(self._graph, event, form.read, _scope_of(self._graph, event))
        has_value = ~np.isnan(self.values.get(node.name, np.nan))
        exists = _defined_cells(self._graph, node) | has_value
        return bool(exists.ravel()[cells].all())

    def _add_values(self, event: Event, form: _Form, node: Node) -> None:
        cells, given = _cells_and_constants(self._graph, event, form)
        merged = _merged(node, self.values.get(node.name), cells, given)
        if merged is None or self._breaks_bounds(node, cells, given):
            self.events.append(event)
        else:
            self.values[node.name] = merged[()]

    def _breaks_bounds(self, node: Node, cells: np.ndarray, given: np.ndarray) -> bool:
        if node.name not in self.bounds:
            return False
        low, high = self.bounds[node.name]
        too_low = given < np.ravel(low)[cells]
        too_high = given > np.ravel(high)[cells]
        return bool(np.any(too_low | too_high))

    def _add_bounds(self, event: Event, form: _Form, node: Node) -> None:
        cells, limits = _cells_and_constants(self._graph, event, form)
        if node.name in self.values:  # in an observed cell, it is simply true or false
            observed = np.ravel(self.values[node.name])[cells]
            if _is_violated(form, observed, limits):
                self.events.append(_in_observed_cells(event, form.read, self.values[node.name]))
            is_open = np.isnan(observed)
            if not is_open.any():
                return
            cells = cells[is_open]
            limits = limits[is_open]
        if node.discrete and form.op == "lt":  # a bound is inclusive, so `n < 3` is `n <= 2`
            limits = np.ceil(limits) - 1 if form.on_left else np.floor(limits) + 1
        elif form.op == "lt" and has_atoms(node):
            limits = np.nextafter(limits, -np.inf if form.on_left else np.inf)
        low, high = map(np.array, self.bounds.get(node.name) or _unbounded(node))
        if form.on_left:
            np.fmin.at(high.reshape(-1), cells, limits)
        else:
            np.fmax.at(low.reshape(-1), cells, limits)
        self.bounds[node.name] = low, high


def comparisons(graph: Graph, events: Iterable[Event], names: Collection[str]) -> Iterator[Comparison]:
    """The parts of some events that compare the cells of one of `names` with constants."""
    for event in events:
        if event.soft:
            continue
        for part in conjuncts(event.expr):
            form = _form_of(graph, part)
            if form is not None and form.read.name in names:
                node = graph.nodes[form.read.name]
                cells, limits = _cells_and_constants(graph, event, form)
                literal = not _reads_input(graph, form.constant)
                yield Comparison(event, node, form.op, form.on_left, cells, limits, literal)


def open_cells(graph: Graph, evidence: Evidence, node: Node) -> np.ndarray:
    """A mask of the cells that a line defines and that are not observed."""
    is_open = np.isnan(evidence.values.get(node.name, np.nan))
    if node.defined is not ir.TRUE:
        is_open = is_open & _defined_cells(graph, node)
    return np.broadcast_to(is_open, node.shape)


def bound_arrays(bounds: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
    """The bounds of censored nodes, under the names by which `bound_reads` reads them."""
    arrays = {}
    for name, pair in bounds.items():
        for suffix, bound in zip(_BOUND_SUFFIXES, pair, strict=True):
            arrays[name + suffix] = bound
    return arrays


def bound_reads(node: Node) -> list[ir.Read]:
    """The least and the greatest value that a cell of a censored node may have."""
    return [ir.Read(node.name + suffix, node.axes) for suffix in _BOUND_SUFFIXES]


def has_atoms(node: Node) -> bool:
    """Whether some branch of a random node gives a value with a probability, and not with a density."""
    return any(not isinstance(branch, ir.Dist) or branch.family.discrete for branch in branches(node.body or ir.FAULT))


def _form_of(graph: Graph, condition: ir.Expr) -> _Form | None:
    """The parts of a condition that compares a known cell of a variable with a constant, or None."""
    if not isinstance(condition, ir.Apply) or condition.op not in _COMPARE:
        return None
    left, right = condition.args
    for read, other, on_left in ((left, right, True), (right, left, False)):
        if not isinstance(read, ir.Read) or graph.is_constant(read):
            continue
        if graph.is_constant(other) and all(map(graph.is_constant, read.args)):
            return _Form(condition.op, read, other, on_left)
    return None


def _scope_of(graph: Graph, event: Event) -> Scope:
    """The cells of an event's plates in which its guard holds, along one axis."""
    scope = Scope(graph.constants).over(event.plates or [_ONCE])
    holds = checked(event.guard, scope, graph.nodes, event.span)
    return scope.where(np.nonzero(np.broadcast_to(holds, scope.shape)))


def _cells(graph: Graph, event: Event, read: ir.Read, scope: Scope) -> np.ndarray:
    """The cell of the variable that is read in each cell of the scope, counted in C order."""
    cells = np.zeros(scope.shape, dtype=np.intp)
    for subscript, size in zip(read.args, graph.nodes[read.name].shape, strict=True):
        positions = checked(subscript, scope, graph.nodes, event.span)
        cells = cells * size + as_positions(positions)
    return cells


def _cells_and_constants(graph: Graph, event: Event, form: _Form) -> tuple[np.ndarray, np.ndarray]:
    """The cells that an event is about, and the constant that each is compared with."""
    scope = _scope_of(graph, event)
    cells = _cells(graph, event, form.read, scope)
    if form.constant.names:
        constants = checked(form.constant, scope, graph.nodes, event.span)
    else:  # a NaN that is written out is `missing`, and no fault
        constants = scope.evaluate(form.constant)
    return cells, np.broadcast_to(np.asarray(constants, dtype=float), scope.shape)


def _defined_cells(graph: Graph, node: Node) -> np.ndarray:
    return Scope(graph.constants).over(node.axes).full(node.defined) == 1


def _merged(node: Node, before: Any, cells: np.ndarray, given: np.ndarray) -> np.ndarray | None:
    """A node's values with some more cells given, or None if a cell would have two."""
    is_given = ~np.isnan(given)
    cells = cells[is_given]
    given = given[is_given]
    _check_labels(node, cells, given)
    values = np.full(node.shape, np.nan) if before is None else np.array(before, dtype=float)
    flat = values.reshape(-1)
    earlier = flat[cells]
    flat[cells] = np.where(np.isnan(earlier), given, earlier)
    return values if np.array_equal(flat[cells], given) else None


def _check_labels(node: Node, cells: np.ndarray, given: np.ndarray) -> None:
    if node.domain is None:
        return
    outside = node.domain.find(given) < 0
    if outside.any():
        first = np.argmax(outside)
        name = node.show_cell(np.unravel_index(cells[first], node.shape))
        raise ImpossibleEvidence(f"`{name}` cannot be {given[first]:g}", node.span, f"its values are {node.domain}")


def _is_violated(form: _Form, observed: np.ndarray, limits: np.ndarray) -> bool:
    """Whether an inequality is false in some cell. A NaN on either side does not count."""
    left, right = (observed, limits) if form.on_left else (limits, observed)
    negation = np.greater_equal if form.op == "lt" else np.greater
    return bool(negation(left, right).any())


def _in_observed_cells(event: Event, read: ir.Read, values: Any) -> Event:
    """The event with the observed values in place of the read, and true where that is missing."""
    observed = ir.lookup(np.asarray(values, dtype=float), *read.args)
    decided = event.expr.with_args([observed if arg is read else arg for arg in event.expr.args])
    is_missing = ir.apply("missing", observed)
    return event._replace(expr=ir.select(is_missing, ir.TRUE, decided))


def _unbounded(node: Node) -> tuple[np.ndarray, np.ndarray]:
    return np.full(node.shape, -np.inf), np.full(node.shape, np.inf)


def _reads_input(graph: Graph, expr: ir.Expr) -> bool:
    """Whether an expression depends on data, directly or through other nodes."""
    sources = set(expr.names)
    stack = list(sources)
    while stack:
        parents = graph.nodes[stack.pop()].parents - sources
        sources |= parents
        stack += parents
    return any(graph.nodes[name].role == "input" for name in sources)
