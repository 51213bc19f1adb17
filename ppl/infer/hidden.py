"""The log joint as a sampler sees it: the hidden nodes, their densities, and the terms of the evidence.

A node is hidden if it has unknown cells that the evidence bears on. What follows from the observations alone is
computed here. Any other deterministic node is inlined, unless it is part of a recurrence.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.distributions.multivariate import DIRICHLET
from ppl.errors import Unsupported
from ppl.infer.forward.ancestral import improper_prior, is_improper
from ppl.infer.log_joint import LogJoint, Term, log_joint, seen
from ppl.infer.rewriting.slabs import is_mixed
from ppl.ir import expr as ir
from ppl.ir.evidence import bound_arrays, open_cells
from ppl.ir.expr import Expr
from ppl.ir.graph import Evidence, Graph, Node, restricted
from ppl.ir.inlining import Inliner
from ppl.ir.order import order_cells
from ppl.ir.traversal import rewrite
from ppl.native.generate import compute


class Hidden:
    """The nodes that a sampler must draw. Their `densities` and the `observations` add up to the log joint."""

    def __init__(self, graph: Graph, evidence: Evidence, wanted: Collection[str] = ()) -> None:
        """The `wanted` names are hidden too, if they are unknown."""
        #: The whole model, as it was given.
        self.model = graph
        self.evidence = evidence
        pruned = log_joint(graph, evidence, wanted)
        pruned.require_densities()
        #: All that the terms read, besides the hidden nodes.
        self.arrays = _known_arrays(graph, evidence)
        #: It writes out the deterministic nodes that are not hidden.
        self.inline = _compute_or_inline(pruned, self.arrays)
        self._joint = _trusting_simplexes(pruned.inlined(self.inline))

        self.nodes: dict[str, Node] = {}
        for name, node in self._joint.nodes.items():
            if name in self.arrays:
                continue
            is_read = name in pruned.read and name not in self.inline.nodes
            if is_read or name in wanted or self.is_partly_observed(node):
                self.nodes[name] = node

        steps = [restricted(step, lambda name: name in self.nodes) for step in graph.steps]
        #: The model in which to draw the hidden nodes forwards.
        self.graph = Graph({**graph.nodes, **self.nodes}, self.arrays, tuple(filter(None, steps)), graph.case)

    @cached_property
    def counted(self) -> list[Node]:
        """The nodes that have a term: those that are hidden or have evidence."""
        joint = self._joint
        return [node for name, node in joint.nodes.items() if name in self.nodes or joint.has_evidence(name)]

    def children(self, name: str) -> list[Node]:
        return [node for node in self.counted if name in node.parents]

    def is_partly_observed(self, node: Node) -> bool:
        """Tell whether some vector of a node has both observed and missing elements."""
        rank = max(node.event_rank, node.ordered)
        if not rank or node.name not in self.evidence.values:
            return False
        missing = np.isnan(self.evidence.values[node.name])
        event_axes = tuple(range(-rank, 0))
        return bool(np.any(missing.any(axis=event_axes) != missing.all(axis=event_axes)))

    @cached_property
    def fixed(self) -> dict[str, Any]:
        """The observed cells of the hidden nodes."""
        return {name: values for name, values in self.evidence.values.items() if name in self.nodes}

    @cached_property
    def densities(self) -> list[Term]:
        """The term of each hidden node, in all its cells."""
        terms = []
        for node in self.nodes.values():
            _require_density(self._joint.graph, node)
            terms.append(self._joint.density(node.name, node.cell))
        return terms

    @cached_property
    def observations(self) -> list[Term]:
        """The terms of the evidence on nodes that are not hidden, and those of the events."""
        likelihoods = [self._likelihood(node) for node in self.counted if node.name not in self.nodes]
        return likelihoods + self._joint.event_terms()

    @cached_property
    def weights(self) -> list[Term]:
        """The terms of the log weight of a forward draw in which the observed cells were kept."""
        for node in self.nodes.values():
            if self.is_partly_observed(node):
                message = f"`{node.name}` has a vector that is partly observed, so it cannot be drawn forwards"
                raise Unsupported(message, node.span, "write its elements as variables of their own")
            if node.name in self.fixed and is_improper(node):  # a draw would leave its missing cells as they are
                raise improper_prior(node, node.span)
        kept = [self._likelihood(node) for name, node in self.nodes.items() if self._joint.has_evidence(name)]
        return kept + self.observations

    def _likelihood(self, node: Node) -> Term:
        return self._joint.likelihood(node.name, ir.Read(seen(node.name), node.axes))

    @property
    def lines(self) -> list[tuple[tuple[ir.Index, ...], Expr]]:
        """The plates and the expression of all that may read a hidden node."""
        of_nodes = [(node.plates, node.expr) for node in self.nodes.values()]
        return of_nodes + [(term.plates, term.expr) for term in self.observations]

    @cached_property
    def cells(self) -> int:
        """About how many numbers one draw and its weight take."""
        cells = sum(math.prod(node.shape) for node in self.nodes.values())
        for term in self.observations:
            cells += math.prod(index.size for index in term.plates)
        return max(1, cells)


def _known_arrays(graph: Graph, evidence: Evidence) -> dict[str, Any]:
    """Collect the constants, the nodes that are observed in full, and all observations and bounds."""
    arrays = dict(graph.constants)
    for name, values in evidence.values.items():
        if not open_cells(graph, evidence, graph.nodes[name]).any():
            arrays[name] = values
    for name in (*evidence.values, *evidence.bounds):
        all_missing = np.broadcast_to(np.nan, graph.nodes[name].shape)
        arrays[seen(name)] = evidence.values.get(name, all_missing)
    return arrays | bound_arrays(evidence.bounds)


def _compute_or_inline(joint: LogJoint, arrays: dict[str, Any]) -> Inliner:
    """Add to `arrays` the deterministic nodes that follow from them, and inline all others but recurrences."""
    inliner = Inliner(joint.graph)
    nodes = dict(joint.nodes)
    for definition in joint.definitions(inliner, arrays):
        if not definition.unknowns:
            nodes.update((node.name, node) for node in definition.nodes)
            compute(order_cells(definition.nodes, arrays), nodes, arrays)
        elif not definition.is_recurrent:
            inliner.add(definition.nodes[0])
    return inliner


def _trusting_simplexes(joint: LogJoint) -> LogJoint:
    """Drop the check that a row drawn from a Dirichlet sums to 1, which would cost a whole vocabulary for each word."""
    simplexes = set()
    for name in joint.nodes:
        prior = joint.graph.nodes[name].expr
        if isinstance(prior, ir.Dist) and prior.family is DIRICHLET and name not in joint.evidence.values:
            simplexes.add(name)

    def reads_simplex(part: Expr) -> bool:
        return not part.names.isdisjoint(simplexes)

    def trusted(part: Expr) -> Expr:
        if isinstance(part, ir.Array) and _is_row(part, simplexes):
            return ir.Array(part.binds, part.args[0], normalised=True)
        return part

    nodes = dict(joint.nodes)
    for name, node in joint.nodes.items():
        if node.body is not None and reads_simplex(node.body):
            nodes[name] = replace(node, body=rewrite(node.body, trusted, reads_simplex))
    return replace(joint, nodes=nodes)


def _is_row(vector: ir.Array, names: Collection[str]) -> bool:
    """Tell whether a vector is just the last axis of one of some nodes."""
    read = vector.args[0]
    if not isinstance(read, ir.Read) or read.name not in names or read.args[-1:] != vector.binds:
        return False
    return all(subscript.free.isdisjoint(vector.binds) for subscript in read.args[:-1])


def _require_density(graph: Graph, node: Node) -> None:
    """Refuse a hidden node whose density cannot be compared between two values of the unknowns."""
    distribution = node.body or ir.FAULT
    if is_mixed(graph, distribution) and not node.discrete:
        message = f"`{node.name}` is partly observed, but is continuous in one branch and not in another"
        raise Unsupported(message, node.span, "observe the discrete part as a variable of its own")
    if node.ordered and node.axes[-1] in distribution.free and not graph.is_constant(distribution):
        hint = "give its elements one distribution, or constant arguments"
        raise Unsupported(f"how often `{node.name}` falls in order depends on unknowns", node.span, hint)
