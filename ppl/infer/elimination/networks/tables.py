"""Find the table of each variable in a graph, if each has one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.distributions.discrete import CATEGORICAL
from ppl.infer.links import unrounded
from ppl.infer.log_joint import cell_density
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph, Node

_MOST_COMPUTED = 10_000  # probabilities of a variable that has no parents


class _Conditional(NamedTuple):
    domain: Domain
    parents: Sequence[str]
    #: An axis for each parent, and then the variable's.
    table: np.ndarray


class Network:
    """A graph's variables, numbered in the order of its text, with their tables end to end in one array."""

    def __init__(self, graph: Graph, conditionals: Sequence[_Conditional]) -> None:
        self.names = graph.variables
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.domains = [conditional.domain for conditional in conditionals]
        self.sizes = [domain.size for domain in self.domains]
        #: The variables of each table: the parents, and then its own.
        self.scopes = [
            (*map(self.numbers.__getitem__, conditional.parents), number)
            for number, conditional in enumerate(conditionals)
        ]
        tables = [conditional.table for conditional in conditionals]
        ones = np.ones(max(self.sizes))
        #: They start with enough ones for a table over any one variable.
        self.entries = np.concatenate([ones, *tables], axis=None)
        #: Where each variable's table starts among them.
        self.origins = list(itertools.accumulate([table.size for table in tables], initial=ones.size))

    @cached_property
    def is_mostly_deterministic(self) -> bool:
        """Whether most variables are functions of their parents."""
        is_sure = (self.entries == 0) | (self.entries == 1)
        return bool(np.logical_and.reduceat(is_sure, self.origins[:-1]).mean() > 0.5)


def network_of(graph: Graph) -> Network | None:
    """The graph as a network, or None if some variable is not a single cell with a table."""
    conditionals = []
    for name in graph.variables:
        node = graph.nodes[name]
        if node.role != "random" or node.axes or node.field or node.defined is not ir.TRUE:
            return None
        conditional = _stored(graph, node) or _computed(graph, node)
        if conditional is None:
            return None
        conditionals.append(conditional)
    return Network(graph, conditionals) if conditionals else None


def _stored(graph: Graph, node: Node) -> _Conditional | None:
    """The table of a variable that is drawn from the row of a constant array which its parents pick."""
    body = node.body
    if not isinstance(body, ir.Dist) or body.family is not CATEGORICAL or body.truncated:
        return None
    row = body.args[0]
    if not isinstance(row, ir.Array) or not row.normalised or body.outcomes is None or body.outcomes != node.domain:
        return None
    (cell,) = row.args
    if not isinstance(cell, ir.Read) or cell.name not in graph.constants or cell.args[-1:] != row.binds:
        return None

    parents = []
    for position, axis in zip(cell.args[:-1], graph.nodes[cell.name].axes, strict=False):
        parent = _variable_at(position, axis.domain)
        if parent not in graph.finite_scalars or parent in parents or graph.nodes[parent].domain != axis.domain:
            return None
        parents.append(parent)
    return _Conditional(body.outcomes, parents, graph.constants[cell.name])


def _variable_at(position: ir.Expr, domain: Domain) -> str | None:
    """The name whose value an expression finds in a domain, if it does just that. This undoes `ir.position_of`."""
    if isinstance(position, ir.Read):
        return position.name if domain.origin == 0 else None
    match position:
        case ir.Apply(op="add", args=(ir.Read(name=name), ir.Const(value=shift))) if -shift == domain.origin:
            return name
        case ir.Find(args=(ir.Read(name=name),)) if position.domain == domain:
            return name
    return None


def _computed(graph: Graph, node: Node) -> _Conditional | None:
    """The probabilities of a variable that has no parents, whatever its distribution is, unless one is a fault."""
    domain = node.domain
    if node.body is None or domain is None or domain.size > _MOST_COMPUTED or not graph.is_constant(node.body):
        return None
    position = ir.Index("_", domain)
    density = cell_density(node, unrounded(graph, node.body), ir.value_at(domain, position))
    logs = Scope(graph.constants).over([position]).full(density)
    if not logs.max() <= 0:
        return None
    return _Conditional(domain, (), np.exp(logs))
