"""The log likelihood of each unit of the data as an expression, given all the unknowns that it reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.errors import Span, Unsupported
from ppl.infer.log_joint import log_joint, seen, whole_value
from ppl.infer.pointwise.elliptical import is_elliptical, log_conditional, log_marginal
from ppl.infer.pointwise.observations import Observed, data_cells, data_rows, event_cells, in_cells
from ppl.infer.pointwise.thresholds import Thresholds
from ppl.infer.problem import Problem, is_unknown
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches, map_branches
from ppl.ir.evidence import bound_arrays
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Event, Node
from ppl.ir.traversal import replace_reads


class Term(NamedTuple):
    """A log likelihood in each cell of some plates. It is 0 in a cell that holds no observation."""

    plates: tuple[Index, ...]
    expr: Expr
    #: The position of the unit that each cell belongs to.
    unit: tuple[Expr, ...]
    #: The names that decide outright whether the observation is possible. A draw of those would give it away.
    deciding: frozenset[str] = frozenset()
    #: Whether the cells are factors of the joint density, as the conditionals of a vector's entries are not.
    is_factor: bool = True


class Likelihood(NamedTuple):
    """An array of units, each of which is left out as a whole. Its log likelihood is the sum of its terms."""

    name: str
    axes: tuple[Index, ...]
    #: A mask over the axes, of the units that hold an observation.
    counted: np.ndarray
    span: Span | None
    terms: Sequence[Term]

    @property
    def names(self) -> set[str]:
        return {name for term in self.terms for name in term.expr.names}


def likelihoods(problem: Problem, arrays: Iterable[Observed]) -> list[Likelihood]:
    _refuse_soft_constraints(problem)
    writer = _Writer(problem)
    return [Likelihood(array.name, array.axes, array.counted, array.span, writer.terms(array)) for array in arrays]


def _refuse_soft_constraints(problem: Problem) -> None:
    """Data whose density does not integrate to 1 would score more, or less, than it has earned."""
    evidence = problem.evidence
    for event in evidence.events:
        if event.owner in evidence.values or event.owner in evidence.bounds:
            message = f"the density that a def gives `{event.owner}` is not known to integrate to a constant"
            raise Unsupported(message, event.span, "add the normalising constant to its factor")


def unknowns_behind(problem: Problem, names: Iterable[str]) -> set[str]:
    """The random unknowns that are among some names, or that those are computed from.

    An observed `var` counts too. Its likelihood is given the rest of its field, and so compares all its values.
    """
    graph = problem.graph
    unknowns = set()
    visited = set()
    stack = list(names)
    while stack:
        node = graph.nodes[stack.pop()]
        if node.name in visited or not (node.field or is_unknown(problem, node.name)):
            continue
        visited.add(node.name)
        if node.role == "random":
            unknowns.add(node.name)
        else:
            stack += node.parents
    return unknowns


def neighbours(node: Node) -> set[str]:
    """A node's parents, and the rest of its field."""
    if node.field is None:
        return set(node.parents)
    return {*node.parents, *node.field.names}


class _Writer:
    """Writes the terms of each kind of observation."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._joint = log_joint(problem.graph, problem.evidence)

    @cached_property
    def _thresholds(self) -> Thresholds:
        return Thresholds(self._problem)

    def terms(self, array: Observed) -> list[Term]:
        terms = [self._of_event(event, array) for event in array.events]
        if array.node is None:
            return terms
        if array.axes != array.node.plates:
            return [self._of_entries(array.node)]
        return [self._of_variable(array.node), *terms]

    def _of_event(self, event: Event, array: Observed) -> Term:
        if event.soft:
            return _term(event.plates, event.guard, event.expr)
        cells = event_cells(self._problem, event)
        elsewhere = [other.expr for other in array.events if not np.any(event_cells(self._problem, other) & cells)]
        chance = self._thresholds.log_chance(event.expr, ir.TRUE, event.plates, elsewhere)
        if chance is not None:
            return _term(event.plates, event.guard, chance)
        return _term(event.plates, event.guard, ir.log_indicator(event.expr), event.expr.names)

    def _of_variable(self, node: Node) -> Term:
        has_data = in_cells(data_rows(self._problem, node), node.plates)
        value = self._value(node)
        if node.field:
            if node.domain is None:
                raise Unsupported(f"`{node.name}` is a field of real numbers", node.span)
            return _term(node.plates, has_data, ir.log_indicator(ir.equal(node.cell, value)), [node.name])
        if node.role == "deterministic" and not self._is_read_where_missing(node):
            chance = self._thresholds.log_chance(node.body or ir.FAULT, value, node.plates, ())
            if chance is not None:
                return _term(node.plates, has_data, chance)
        return _term(node.plates, has_data, self._log_likelihood(node), self._deciding(node))

    def _log_likelihood(self, node: Node) -> Expr:
        """The same as in the log joint, except in a vector that has missing entries."""
        evidence = self._problem.evidence
        arrays = {seen(node.name): self._values(node), **bound_arrays(evidence.bounds)}
        in_joint = self._joint.likelihood(node.name, ir.Read(seen(node.name), node.axes)).expr
        whole = replace_reads(in_joint, arrays, lambda read: ir.lookup(np.asarray(arrays[read.name]), *read.args))

        rows = data_rows(self._problem, node)
        is_partial = rows & ~data_cells(self._problem, node).reshape(*rows.shape, -1).all(axis=-1)
        if not is_partial.any():
            return whole
        if not is_elliptical(node):
            message = f"`{node.name}` has a vector that is partly observed, which needs `MvNormal` or `MvStudentT`"
            raise Unsupported(message, node.span)
        marginal = map_branches(node.body or ir.FAULT, lambda dist: log_marginal(dist, self._vector(node)))
        return select(in_cells(is_partial, node.plates), marginal, whole)

    def _of_entries(self, node: Node) -> Term:
        (entry,) = node.axes
        x = self._vector(node)
        conditional = map_branches(node.body or ir.FAULT, lambda dist: log_conditional(dist, x, entry))
        has_data = in_cells(data_cells(self._problem, node), node.axes)
        return _term(node.axes, has_data, conditional)._replace(is_factor=False)

    def _deciding(self, node: Node) -> set[str]:
        """What its branches that are sure values read, and the conditions under which it takes those."""
        body = node.body or ir.FAULT
        if all(isinstance(leaf, ir.Dist) for leaf in branches(body)):
            return set()
        sure = [(guard, leaf) for guard, leaf in guarded_branches(body) if not isinstance(leaf, ir.Dist)]
        return {name for guard, leaf in sure for name in guard.names | leaf.names}

    def _is_read_where_missing(self, node: Node) -> bool:
        return node.name in self._joint.read and is_unknown(self._problem, node.name)

    def _values(self, node: Node) -> np.ndarray:
        return np.broadcast_to(self._problem.evidence.values.get(node.name, np.nan), node.shape)

    def _value(self, node: Node) -> Expr:
        return ir.lookup(self._values(node), *node.axes)

    def _vector(self, node: Node) -> ir.Array:
        vector = whole_value(node, self._value(node))
        assert isinstance(vector, ir.Array)
        return vector


def _term(plates: tuple[Index, ...], guard: Expr, expr: Expr, deciding: Iterable[str] = ()) -> Term:
    """A term of which each cell is a unit."""
    return Term(plates, select(guard, expr, 0.0), plates, frozenset(deciding))
