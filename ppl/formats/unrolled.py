"""Write a graph as a model with no plates: one line for each cell, and one `param` for each tied parameter.

Formulas work on the numbers that the IR has for labels. A line that defines a label turns its number back into one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np

from ppl.distributions.discrete import LABELLED
from ppl.distributions.own import OwnFamily
from ppl.elaborate.text.lines import VAR
from ppl.elaborate.text.literals import array_literal, domain_literal, label_literal, observation
from ppl.errors import Span, TooLarge
from ppl.formats.expressions import ExpressionWriter, Place, cell_name, places, unrolled_axes
from ppl.infer.log_joint import whole_value
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr
from ppl.ir.graph import Event, Evidence, Graph, Node
from ppl.ir.support import Supports
from ppl.syntax import tree as t

MOST_LINES = 100_000


def unrolled(graph: Graph, evidence: Evidence, span: Span) -> list[t.Statement]:
    """The lines of each node, then the potentials of the fields, and then the observed events."""
    cell_count = sum(math.prod(graph.nodes[name].shape) for name in graph.variables)
    if cell_count > MOST_LINES:
        raise TooLarge(f"this model unrolls into {cell_count:,} lines, past the limit of {MOST_LINES:,}")
    kept = _names_with_lines(graph)
    writer = LineWriter(graph, evidence, kept, span)
    statements: list[t.Statement] = []
    for node in graph.nodes.values():
        if node.name in kept and not node.name.startswith("`"):
            statements += writer.node_lines(node)
    for field in graph.fields:
        for potential in field.potentials:
            statements += writer.potential_lines(potential)
    statements += writer.event_lines()
    return statements


def _names_with_lines(graph: Graph) -> set[str]:
    """The variables, the parameters, and all that is computed from them. The rest become numbers."""
    kept = set(graph.variables)
    kept.update(name for name, node in graph.nodes.items() if node.role == "param")
    computed = [node for node in graph.nodes.values() if node.role == "deterministic"]
    while True:
        children = {node.name for node in computed if node.parents & kept}
        if children <= kept:
            return kept
        kept |= children


class LineWriter:
    """The statements for the parts of a graph in which the `kept` nodes are read by name."""

    def __init__(self, graph: Graph, evidence: Evidence, kept: Set[str], span: Span) -> None:
        self.expressions = ExpressionWriter(graph, evidence, kept, span)
        self._graph = graph
        self._evidence = evidence
        self._span = span
        self._supports = Supports(graph.nodes.__getitem__, graph.constants)
        #: The cells that have been written as `var`s.
        self._vars: set[str] = set()
        #: The defs that the latest line calls.
        self._densities: list[t.Def] = []

    def _places_where(self, guard: Expr, indexes: Sequence[ir.Index]) -> Iterator[Place]:
        for place in places(indexes):
            if self.expressions.constant(guard, place):
                yield place

    def node_lines(self, node: Node) -> Iterator[t.Statement]:
        """The line of each cell that a node has, followed by what is observed of that cell."""
        for place in self._places_where(node.defined, unrolled_axes(node)):
            if node.role == "param":
                yield self._parameter(node, place)
                continue
            *densities, definition = self.definition(node, place)
            yield from (*densities, definition)
            is_random = isinstance(definition, t.Var) or definition.random
            yield from self.observations(node, tuple(place.values()), is_random)

    def potential_lines(self, potential: Event) -> Iterator[t.Statement]:
        """A `factor` or a `require` for each cell. The `var`s must have been written already.

        One that reads no `var` in its cell cancels, or else is for a field that its parents leave no value.
        """
        word = "factor" if potential.soft else "require"
        for place in self._places_where(potential.guard, potential.plates):
            value = self.expressions.write(potential.expr, place)
            names = {part.id for part in t.walk(value) if isinstance(part, t.Name)}
            if names & self._vars:
                yield t.Potential(self._span, word, value, None)

    def event_lines(self) -> Iterator[t.Statement]:
        """An `observe` for each cell of each piece of evidence that is not a value or a bound."""
        for event in self._evidence.events:
            for place in self._places_where(event.guard, event.plates):
                value = self.expressions.write(event.expr, place)
                yield t.Observe(self._span, (value,), event.soft)

    def observations(self, node: Node, cell: tuple[int, ...], is_random: bool = True) -> Iterator[t.Statement]:
        """The lines that give a cell its observed value, or its bounds."""
        name = cell_name(node, cell)
        observed = self.expressions.observed(node, cell)
        is_fixed_by_line = node.role == "random" and not is_random and not node.discrete  # as by `x[0] = 0`
        if not np.isnan(observed).all() and not is_fixed_by_line:
            value = array_literal(observed, [None] * np.ndim(observed), node.domain, self._span)
            yield observation(name, value)
        bounds = self._evidence.bounds.get(node.name, ())
        for bound, operator in zip(bounds, (">=", "<="), strict=False):
            if np.isfinite(bound[cell]):
                yield observation(name, t.Number(self._span, bound[cell].item()), operator)

    def definition(self, node: Node, place: Place) -> list[Any]:
        """The line that defines a cell, after any defs that it calls."""
        self._densities = []
        target = self._target(node, place)
        value = self._right_side(node.body or ir.FAULT, place, node)
        if isinstance(value, t.Call) and value.function == VAR:
            self._vars.add(target.name)
            return [t.Var(self._span, target, None)]
        functions = [part.function for part in t.walk(value) if isinstance(part, t.Call)]
        is_random = any(function[0].isupper() for function in functions)  # as only a distribution's name is
        return [*self._densities, t.Definition(self._span, target, is_random, value)]

    def _parameter(self, node: Node, place: Place) -> t.Declaration:
        target = self._target(node, place)
        values = self._graph.constants[node.name]
        if node.axes:
            values = values[tuple(place.values())]
        rank = len(node.axes) - len(place)
        literal = array_literal(values, [None] * rank, node.domain, self._span)
        return t.Declaration(self._span, "param", target, literal)

    def _target(self, node: Node, place: Place) -> t.Target:
        name = cell_name(node, tuple(place.values()))
        return t.Target(self._span, name, (), self._type(node, place))

    def _type(self, node: Node, place: Place) -> t.Expr | None:
        """The type that a cell's line needs, if any. It also carries the bounds of a truncated distribution."""
        span = self._span
        distributions = [leaf for leaf in branches(node.body or ir.FAULT) if isinstance(leaf, ir.Dist)]
        bounds = self._truncation(distributions, place)
        inner_axes = node.axes[len(place) :]
        if inner_axes:
            word = _array_type(node, distributions)
            head = t.Call(span, word, bounds) if bounds else t.Name(span, word)
            return t.Subscript(span, head, (domain_literal(inner_axes[0].domain, span),))
        draws_labels = all(distribution.outcomes is not None for distribution in distributions)
        if node.domain is not None and draws_labels and self._stays_within(node, node.domain):
            return domain_literal(node.domain, span)
        if bounds:
            return t.Call(span, "real", bounds)
        if node.type in ("positive", "unit", "count"):
            return t.Name(span, node.type)
        return None

    def _stays_within(self, node: Node, domain: Domain) -> bool:
        """Whether a line gives one of its labels whatever it reads.

        A running count does not: it would pass its last label if it read that one, which only the last cell can have.
        """
        if node.role != "deterministic" or not domain.numeric:
            return True
        values = self._supports.values(node.expr)
        return values is None or bool((domain.find(values) >= 0).all())

    def _truncation(self, distributions: Sequence[ir.Dist], place: Place) -> tuple[t.Expr, ...]:
        """The two bounds of the first distribution that is truncated, or none."""
        for distribution in distributions:
            if distribution.truncated:
                return tuple(self.expressions.write(bound, place) for bound in distribution.args[-2:])
        return ()

    def _right_side(self, expr: Expr, place: Place, node: Node) -> t.Expr:
        """What follows the `~` or the `=`: a distribution, a value, or a choice among those."""
        if isinstance(expr, ir.Select):
            return self.expressions.select(expr, place, lambda branch: self._right_side(branch, place, node))
        if isinstance(expr, ir.Dist):
            return self._distribution(expr, place, node)
        if node.domain is None or node.domain.numeric:
            return self.expressions.write(expr, place)
        labels = node.domain.labels
        return self.expressions.pick(lambda n: label_literal(labels[n], self._span), len(labels), expr, place)

    def _distribution(self, distribution: ir.Dist, place: Place, node: Node) -> t.Expr:
        """The call of a distribution, without its bounds."""
        span = self._span
        if node.field:
            return t.Call(span, VAR, ())
        if isinstance(distribution.family, OwnFamily):
            return self._own_density(distribution, place, node)
        family = distribution.family.name
        parameters = distribution.args[:-2]
        if family == LABELLED and isinstance(parameters[0], ir.Array):
            return self._labelled_categorical(parameters[0], place)
        if node.ordered:  # the vector is drawn whole, so each parameter is a vector too
            parameters = tuple(ir.Array(node.axes[-1:], parameter) for parameter in parameters)
        args = tuple(self.expressions.argument(parameter, place) for parameter in parameters)
        if family == "DiscreteUniform":
            args = (t.Interval(span, *args),)
        return t.Call(span, family, args)

    def _own_density(self, distribution: ir.Dist, place: Place, node: Node) -> t.Expr:
        """The call of a def that is written for this cell alone, and whose variable has the cell's name."""
        span = self._span
        name = cell_name(node, tuple(place.values()))
        *parameters, _, _ = distribution.args
        density = distribution.family.log_density(whole_value(node, node.cell), *parameters)
        least, greatest = distribution.family.support(*parameters)
        ends = [self.expressions.write(end, place) for end in (least, greatest)]
        type: t.Expr | None = t.Call(span, "real", tuple(ends))
        if node.event_rank:
            type = self._type(node, place)
        elif distribution.family.discrete:
            type = t.Name(span, "count") if ir.is_const(greatest, math.inf) else t.Interval(span, *ends)
        draw = t.Definition(span, t.Target(span, name, (), type), True, t.Call(span, "Flat", ()))
        factor = t.Observe(span, (self.expressions.write(density, place),), soft=True)
        function = f"Density{len(self._densities) or ''}.{name}"
        self._densities.append(t.Def(span, function, (), (draw, factor), t.Name(span, name)))
        return t.Call(span, function, ())

    def _labelled_categorical(self, probabilities: ir.Array, place: Place) -> t.Expr:
        span = self._span
        keys = tuple(label_literal(label, span) for label in probabilities.domain.labels)
        values = tuple(self.expressions.write(probabilities[n], place) for n in range(len(keys)))
        return t.Call(span, "Categorical", (t.Labelled(span, keys, values),))


def _array_type(node: Node, distributions: Sequence[ir.Dist]) -> str:
    """The word for the type of a vector or a matrix, such as `simplex`."""
    if node.ordered:
        return "ordered"
    if distributions:
        return distributions[0].family.event_type
    return node.type
