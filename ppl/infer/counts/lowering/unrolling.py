"""Unroll a model into a network of single cells.

It starts from the evidence and the question, and makes each unknown cell when something first reads it. So a cell that
nothing reads, such as a missing observation, never enters. Known values become numbers, and a deterministic cell is
written out where it is read, unless it is a whole number that would join too many cells there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from ppl.distributions.densities import is_continuous
from ppl.errors import Span, Unsupported, as_written
from ppl.infer.counts.lowering.cells import TIMELESS, Network, Place, Role
from ppl.infer.counts.lowering.formulas import as_cell, cell_names, read_of
from ppl.infer.counts.lowering.gamma_rates import GammaRate, as_multiple, poisson_of_multiple
from ppl.infer.counts.lowering.intervals import Interval
from ppl.infer.log_joint import is_complete, log_joint
from ppl.infer.problem import Problem, defined_cells
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.evaluate import BLOCK, Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.faults import not_finite
from ppl.ir.graph import Event, Node, names_in

T = TypeVar("T")
#: The position of each index.
At = Mapping[Index, int]
Position = tuple[int, ...]

_MOST_TERMS = 500_000  # of reductions and of unknown subscripts
_DEEPEST_EXPRESSION = 60
#: Cells are made by recursion, which starts afresh where a chain of them is longer than this.
_LONGEST_CHAIN = 3


class _MakeFirst(Exception):
    """A cell that is too far down a chain to make by recursion. Its arguments are the node and the position."""


def _where(mask: np.ndarray, node: Node) -> Iterator[Position]:
    return map(tuple, np.argwhere(np.broadcast_to(mask, node.shape)).tolist())


class Unrolling:
    """A network, and the value of each of the model's cells in it. Making one adds all the evidence."""

    def __init__(self, problem: Problem, wanted: Sequence[str], time: Index | None = None) -> None:
        self.problem = problem
        self._graph = problem.graph
        self._evidence = problem.evidence
        self._joint = log_joint(problem.graph, problem.evidence, wanted)
        self._time = time
        self._recurrent = {name for step in self._graph.steps if not isinstance(step, str) for name in names_in(step)}

        complete = {name: cells for name, cells in self._evidence.values.items() if is_complete(cells)}
        self._known = {**self._graph.constants, **complete}
        self.network = Network(self._known)
        #: The value of each unknown cell that has been made, by its name and its position.
        self._values: dict[tuple[str, Position], Expr] = {}
        #: The rates that are integrated out, by the names that stand for them.
        self.rates: dict[str, GammaRate] = {}
        self._rate_nodes: dict[str, Node] = {}
        self._tables: dict[Expr, tuple[list[Index], np.ndarray]] = {}
        self._distributions: dict[str, Expr] = {}
        self._chain = 0
        self._terms = 0

        for name, node in self._joint.nodes.items():
            if self._joint.has_evidence(name):
                for position in self._cells_with_evidence(node):
                    self._patiently(partial(self._add_evidence, node, position))
        for event in self._evidence.events:
            for position in np.ndindex(*[index.size for index in event.plates]):
                self._patiently(partial(self._add_event, event, dict(zip(event.plates, position, strict=True))))

    def place(self, name: str, span: Span | None, at: At) -> Place:
        case = at.get(self._graph.case, 0) if self._graph.case else 0
        step = at.get(self._time, TIMELESS) if self._time else TIMELESS
        return Place(name, span, case, step)

    def value(self, expr: Expr, at: At, place: Place) -> Expr:
        """An expression of the model at some positions, as an expression of the network's cells."""
        return self._without_rates(self._patiently(partial(self._ground, expr, at)), place)

    def cell(self, node: Node, position: Position) -> Expr:
        """The value of one of the model's cells."""
        return self._patiently(partial(self._cell, node, position))

    def positions(self, node: Node) -> Iterator[Position]:
        """Those of a node's cells that have a line or an observation."""
        is_observed = ~np.isnan(self._evidence.values.get(node.name, np.nan))
        return _where(is_observed | defined_cells(self._graph, node), node)

    def outcome(self, node: Node, position: Position) -> Expr:
        """A cell's value or, if it is a continuous draw that nothing has read, its distribution."""
        is_missing = math.isnan(self._observed(node, position))
        if node.role != "random" or node.discrete or not is_missing or (node.name, position) in self._values:
            return self.cell(node, position)
        return self._patiently(partial(self._distribution, node, position))

    def given_all_counts(self, outcome: Expr, place: Place) -> Expr:
        """An outcome in which a Gamma rate has its posterior. That is known only once every count has been made."""
        name, multiple = as_multiple(outcome) or ("", 0.0)
        if name in self.rates:
            return self.rates[name].posterior(multiple)
        return self._without_rates(outcome, place)

    def made(self) -> Iterator[tuple[Node, Position, Expr]]:
        """Each random cell that has been made, with its value."""
        for (name, position), value in self._values.items():
            if self._graph.nodes[name].role == "random":
                yield self._graph.nodes[name], position, value

    def _patiently(self, task: Callable[[], T]) -> T:
        """Run a task. Whenever it comes to a long chain of cells, make the far end of that first, and run it again."""
        waiting: list[tuple[Node, Position]] = []
        while True:
            self._chain = 0
            try:
                if not waiting:
                    return task()
                self._cell(*waiting[-1])
                waiting.pop()
            except _MakeFirst as far_end:
                waiting.append(far_end.args)

    # Evidence

    def _cells_with_evidence(self, node: Node) -> Iterator[Position]:
        has_evidence = ~np.isnan(self._evidence.values.get(node.name, np.nan))
        if node.name in self._evidence.bounds:
            low, high = self._evidence.bounds[node.name]
            has_evidence = has_evidence | (low > -np.inf) | (high < np.inf)
        return _where(has_evidence & defined_cells(self._graph, node), node)

    def _observed(self, node: Node, position: Position) -> float:
        values = self._evidence.values.get(node.name)
        return math.nan if values is None else float(np.asarray(values)[position])

    def _add_evidence(self, node: Node, position: Position) -> None:
        place = self.place_of(node, position)
        observed = self._observed(node, position)
        bounds = [float(np.asarray(ends)[position]) for ends in self._evidence.bounds.get(node.name, ())]
        if not math.isnan(observed):
            value: Expr = ir.Const(observed)
            self._add_observation(node, self._distribution(node, position), value, place)
        elif node.discrete or node.role != "random":
            value = self._without_rates(self._cell(node, position), place)
        else:
            distribution = self._without_rates(self._distribution(node, position), place)
            self.network.add_factor(Role.CENSORED, [distribution, *map(ir.Const, bounds)], place)
            return
        if bounds:
            self.network.add_condition((value >= bounds[0]) & (value <= bounds[1]), place)

    def _add_observation(self, node: Node, distribution: Expr, value: Expr, place: Place) -> None:
        if len({is_continuous(branch) for branch in branches(distribution) if branch is not ir.FAULT}) > 1:
            message = f"`{as_written(node.name)}` is continuous in one branch and discrete in another"
            raise Unsupported(message, node.span)
        if node.role != "random":
            self.network.add_condition(ir.equal(self._without_rates(distribution, place), value), place)
            return

        def observe(conditional: Expr) -> Expr:
            self.network.add_factor(Role.DENSITY, [conditional, value], place)
            return value

        self._given_rate(distribution, place, observe)

    def _add_event(self, event: Event, at: At) -> None:
        place = self.place(event.span.text if event.span else "", event.span, at)
        guarded = ir.select(event.guard, event.expr, ir.ZERO if event.soft else ir.TRUE)
        expr = self._without_rates(self._ground(guarded, at), place)
        if not event.soft:
            self.network.add_condition(expr, place)
            return
        is_sum = isinstance(expr, ir.Apply) and expr.op == "add"
        for term in expr.args if is_sum else [expr]:
            self.network.add_factor(Role.WEIGHT, [self.network.with_sums(term, place)], place)

    # Cells

    def place_of(self, node: Node, position: Position) -> Place:
        return self.place(node.name, node.span, dict(zip(node.axes, position, strict=True)))

    def _distribution(self, node: Node, position: Position) -> Expr:
        if node.event_rank or node.ordered or node.field:
            raise Unsupported(f"the cells of `{as_written(node.name)}` are not drawn one by one", node.span)
        if node.name not in self._distributions:
            self._distributions[node.name] = ir.select(node.defined, self._joint.distribution(node.name), ir.FAULT)
        at = dict(zip(node.axes, position, strict=True))
        expr = self._ground(self._distributions[node.name], at)
        return self.network.with_sums(expr, self.place(node.name, node.span, at))

    def _cell(self, node: Node, position: Position) -> Expr:
        observed = self._observed(node, position)
        if not math.isnan(observed):
            return ir.Const(observed)
        key = node.name, position
        if key not in self._values:
            if self._chain > _LONGEST_CHAIN:
                raise _MakeFirst(node, position)
            self._chain += 1
            distribution = self._distribution(node, position)
            self._chain -= 1
            make = self._random_cell if node.role == "random" else self._deterministic_cell
            self._values[key] = make(node, distribution, self.place_of(node, position))
            cell = as_cell(self._values[key])
            if cell is not None and self.network.cells[cell].name is None:
                self.network.cells[cell].name = node.name
        return self._values[key]

    def _random_cell(self, node: Node, distribution: Expr, place: Place) -> Expr:
        if isinstance(distribution, ir.Const):
            return distribution
        if not node.discrete:
            return self._new_rate(node, distribution)
        domain = node.domain
        are_labels = domain is not None and (domain.origin is None or not domain.numeric)

        def new_cell(conditional: Expr) -> Expr:
            value = self.network.add_cell(conditional, place, domain if are_labels else None)
            self.network.cells[-1].is_random = True
            self.network.cells[-1].name = node.name
            if domain is not None and not are_labels:
                self.network.narrow(-1, Interval(domain.labels[0], domain.labels[-1]))
            return value

        return self._given_rate(distribution, place, new_cell)

    def _deterministic_cell(self, node: Node, value: Expr, place: Place) -> Expr:
        most_cells = 1 if node.name in self._recurrent else 2
        is_large = len(cell_names(value)) > most_cells or value.depth > _DEEPEST_EXPRESSION // 2
        if is_large and self.network.is_whole(value):
            return read_of(self.network.cell_for(self._without_rates(value, place), place))
        if value.depth > _DEEPEST_EXPRESSION:
            raise Unsupported(f"`{as_written(node.name)}` is a long recurrence on real numbers", node.span)
        return value

    # Gamma rates

    def _new_rate(self, node: Node, prior: Expr) -> Expr:
        rate = GammaRate.of(prior)
        if rate is None or self._time is not None or node.name in self._evidence.bounds:
            raise not_finite(node, node.name, node.span)
        name = f"`rate {len(self.rates)}"
        self.rates[name] = rate
        self._rate_nodes[name] = node
        return ir.Read(name, ())

    def _given_rate(self, distribution: Expr, place: Place, add: Callable[[Expr], Expr]) -> Expr:
        """`add` a count with its distribution. If that reads a Gamma rate, the rate then takes the count in."""
        name, exposure = poisson_of_multiple(distribution) or ("", 0.0)
        if name not in self.rates:
            return add(self._without_rates(distribution, place))
        rate = self.rates[name]
        count = add(rate.predictive(exposure))
        rate.shape = self.network.with_sums(rate.shape + count, place)
        rate.rate += exposure
        return count

    def _without_rates(self, expr: Expr, place: Place) -> Expr:
        """Refuse an expression that reads a continuous unknown in any other way."""
        for name in sorted(expr.names & self.rates.keys()) if self.rates else ():
            node = self._rate_nodes[name]
            raise not_finite(node, node.name, place.span)
        return expr

    # Expressions

    def _ground(self, expr: Expr, at: At) -> Expr:
        """Put numbers in the place of all that is known at some positions, and cells in the place of the rest."""
        if isinstance(expr, ir.Const):
            return expr
        if isinstance(expr, Index):
            return ir.Const(at[expr]) if expr in at else expr
        if expr.depth > ir.SHALLOW:
            raise Unsupported("an expression is too deep for its counts to be summed out", expr.span)
        if isinstance(expr, ir.Select):
            return self._ground_select(expr, at)
        is_known = self._known.keys() >= expr.names
        if is_known and not isinstance(expr, ir.Dist | ir.Array) and at.keys() >= expr.free:
            return ir.Const(self._known_value(expr, at))
        if isinstance(expr, ir.Reduce) and not is_known:
            return self._ground_reduction(expr, at)

        args = [self._ground(arg, at) for arg in expr.args]
        if isinstance(expr, ir.Read) and expr.name not in self._known:
            return self._read(self._graph.nodes[expr.name], args, ())
        if isinstance(expr, ir.Check) and isinstance(args[1], ir.Const) and args[1].value != 1:
            return ir.FAULT
        return expr.with_args(args)

    def _known_value(self, expr: Expr, at: At) -> float:
        """It is computed for all positions at once, if those are not too many."""
        if expr not in self._tables:
            indexes = list(expr.free)
            if math.prod(index.size for index in indexes) > BLOCK:
                return float(Scope(self._known, at).evaluate(expr))
            self._tables[expr] = indexes, Scope(self._known).over(indexes).full(expr)
        indexes, table = self._tables[expr]
        return table.item(*[at[index] for index in indexes])

    def _ground_select(self, expr: ir.Select, at: At) -> Expr:
        """A branch that is not taken here makes no cells."""
        parts = []
        default = expr.default
        for condition, value in expr.cases:
            holds = self._ground(condition, at)
            if not isinstance(holds, ir.Const):
                parts += [holds, self._ground(value, at)]
            elif holds.value != 0:
                default = ir.FAULT if math.isnan(holds.value) else value
                break
        return ir.select(*parts, self._ground(default, at))

    def _ground_reduction(self, expr: ir.Reduce, at: At) -> Expr:
        self._count_terms(expr.index.size, expr.span)
        guard, body = expr.args
        term = ir.select(guard, body, ir.apply(expr.op))
        terms = [self._ground(term, {**at, expr.index: position}) for position in range(expr.index.size)]
        if expr.op in ("min", "max", "and", "or"):
            return self.network.folded(expr.op, terms, self.place("", expr.span, at))
        return ir.apply(expr.op, *terms)

    def _read(self, node: Node, subscripts: Sequence[Expr], position: Position) -> Expr:
        """The cell whose first positions are known. An unknown subscript chooses among all that it might give."""
        if not subscripts:
            return self._cell(node, position)
        subscript, *others = subscripts
        if isinstance(subscript, ir.Const):
            is_fault = math.isnan(subscript.value)
            return ir.FAULT if is_fault else self._read(node, others, (*position, int(subscript.value)))
        size = node.shape[len(position)]
        self._count_terms(size, node.span)
        cases = []
        for k in range(size):
            cases += [ir.equal(subscript, k), self._read(node, others, (*position, k))]
        return ir.select(*cases, ir.FAULT)

    def _count_terms(self, count: int, span: Span | None) -> None:
        self._terms += count
        if self._terms > _MOST_TERMS:
            raise Unsupported(f"summing counts out is limited to {_MOST_TERMS:,} terms of sums", span)
