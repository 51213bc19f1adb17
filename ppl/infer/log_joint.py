"""The log joint density of a model with its evidence, from which every method and every fit starts.

For hidden cells z and observed cells y, it is a sum of three kinds of term:

    log p(z, y) =   sum over hidden cells of    log p(z | parents)                 `LogJoint.density`
                  + sum over observed cells of  log p(y | parents)                 `LogJoint.likelihood`
                  + sum over events of          a log weight, or 0 or -inf         `LogJoint.event_terms`

Two steps make it smaller. Pruning keeps only the ancestors of the evidence and of the question, since every other node
sums to 1. Inlining puts the definitions of deterministic nodes in place of their reads. Which of those to inline is
the method's choice: the eliminator, for one, keeps the finite ones as variables.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl.data.arrays import least
from ppl.distributions.atoms import Atoms, log_mass_or_density, mixes_measures, observed_with_atoms
from ppl.distributions.densities import log_density, log_probability
from ppl.errors import Span, Unsupported
from ppl.infer.links import unrounded
from ppl.ir import expr as ir
from ppl.ir.equalities import refuse_computed_values, require_probability
from ppl.ir.evidence import bound_reads, open_cells
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Evidence, Graph, Node
from ppl.ir.inlining import Inliner
from ppl.ir.order import components
from ppl.ir.placeholders import decide

SEEN = "`seen"


@dataclass(frozen=True, eq=False)
class Term:
    """One term of a log density in each cell of some plates. In a cell that its line's guard leaves out, it is 0."""

    plates: tuple[Index, ...]
    expr: Expr
    span: Span | None
    #: The node whose conditional distribution it is. An event has none.
    owner: str | None = None


class Definition(NamedTuple):
    """One deterministic node, or several that read each other."""

    nodes: list[Node]
    #: The other nodes that they read, and whose values are not known.
    unknowns: set[str]
    #: Whether some of their cells read others, as in `total[t] = total[t-1] + x[t]`. Those cannot be inlined.
    is_recurrent: bool


@dataclass(frozen=True, eq=False)
class LogJoint:
    """The nodes that matter to a question, with their evidence. Its methods give their terms."""

    graph: Graph
    evidence: Evidence
    #: The nodes that were not pruned, in the order of the text. They read none that `inliner` writes out.
    nodes: Mapping[str, Node]
    inliner: Inliner

    @cached_property
    def read(self) -> set[str]:
        """The names that some node or event reads. The missing cells of any other node sum to 1 by themselves."""
        names: set[str] = set()
        for node in self.nodes.values():
            names |= node.parents
        for event in self.evidence.events:
            names |= event.expr.names
        return names

    def has_evidence(self, name: str) -> bool:
        """Tell whether some cells of a node are observed or censored."""
        return name in self.evidence.values or name in self.evidence.bounds

    def with_children(self, names: Set[str]) -> dict[str, Node]:
        """Give some nodes and those that read them, whose terms are all that depend on them besides events."""
        nodes = {}
        for name, node in self.nodes.items():
            if name in names or not node.parents.isdisjoint(names):
                nodes[name] = node
        return nodes

    def definitions(self, inliner: Inliner, known: Container[str]) -> Iterator[Definition]:
        """Go through the deterministic nodes that are not `known`, each after those that it reads.

        The caller may add each to `inliner`, or compute it and add it to `known`. The later ones take account of that.
        """
        parents = {}
        for name, node in self.nodes.items():
            if node.role == "deterministic":
                parents[name] = [parent for parent in node.parents if parent not in known]
        for names in components(parents):
            if names[0] in known:
                continue
            nodes = [inliner.node(self.nodes[name]) for name in names]
            read = frozenset().union(*[node.parents for node in nodes])
            unknowns = {name for name in read.difference(names) if name in self.nodes and name not in known}
            yield Definition(nodes, unknowns, is_recurrent=len(names) > 1 or names[0] in read)

    def inlined(self, inliner: Inliner) -> LogJoint:
        """Give the same density, with some definitions written out."""
        nodes = {}
        for name, node in self.nodes.items():
            nodes[name] = inliner.nodes[name] if name in inliner.nodes else inliner.node(node)
        return replace(self, nodes=nodes, inliner=inliner)

    def distribution(self, name: str) -> Expr:
        """Give a node's distribution given its parents: a `Dist`, a sure value, or a `Select` between those."""
        return unrounded(self.graph, self.nodes[name].body or ir.FAULT)

    def density(self, name: str, cell: Expr, undefined: Expr = ir.ZERO) -> Term:
        """Give log p(cell | parents) for a hidden node. The cells that no line defines get `undefined`."""
        node = self.nodes[name]
        density = cell_density(node, self.distribution(name), cell)
        if name in self.evidence.bounds:
            density = _within_bounds(node, cell, density)
        return Term(node.plates, select(node.defined, density, undefined), node.span, name)

    def likelihood(self, name: str, cell: Expr) -> Term:
        """Give the log probability of the evidence on a node, whose observations `cell` reads.

        An observed cell has its density, a censored one has the probability of its bounds, and a missing one has 1.
        """
        node = self.nodes[name]
        distribution = self.distribution(name)
        complete = name in self.evidence.values and is_complete(self.evidence.values[name])

        if_observed = self._at_observation(node, distribution, cell)
        if node.ordered:
            if_observed = if_observed + _ordering(node, distribution, complete)
        if_missing: Expr = ir.ZERO
        if name in self.evidence.bounds:
            low, high = bound_reads(node)
            is_censored = (low > ir.NEVER) | (high < ir.INF)
            if_observed = _within_bounds(node, cell, if_observed)
            if_missing = select(is_censored, log_probability(distribution, low, high), 0)

        is_missing = ir.FALSE if complete else _is_missing(node, cell)
        likelihood = select(is_missing, if_missing, if_observed)
        return Term(node.plates, select(node.defined, likelihood, 0), node.span, name)

    def _at_observation(self, node: Node, distribution: Expr, cell: Expr) -> Expr:
        """Give the log density at an observed cell or, where it is an atom of some branch, the log of its mass."""
        if node.name not in self.evidence.values or not mixes_measures(self.graph, distribution):
            return cell_density(node, distribution, cell)
        value = whole_value(node, cell)
        atoms = Atoms(self.graph, self.graph.nodes[node.name], self._is_known)
        return log_mass_or_density(distribution, value, self.inliner(atoms.may_hold(value)))

    def _is_known(self, name: str) -> bool:
        return not open_cells(self.graph, self.evidence, self.graph.nodes[name]).any()

    def require_densities(self) -> None:
        """Refuse the evidence that holds only where some continuous unknowns have just the right values."""
        for event in self.evidence.events:
            require_probability(self.graph, self.evidence, event)
        self.require_likelihoods()

    def require_likelihoods(self) -> None:
        """Refuse an observed variable that is a function of continuous unknowns, or is so in one of its branches."""
        refuse_computed_values(self.graph, self.evidence)
        for node in observed_with_atoms(self.graph, self.evidence):
            self._at_observation(node, self.distribution(node.name), node.cell)  # which refuses such a branch

    def event_terms(self) -> list[Term]:
        """Give a term for each soft factor, and for each condition the log of its indicator."""
        terms = []
        for event in self.evidence.events:
            require_probability(self.graph, self.evidence, event)
            log_weight = event.expr if event.soft else ir.log_indicator(event.expr)
            guarded = select(event.guard, log_weight, 0)
            terms.append(Term(event.plates, self.inliner(guarded), event.span))
        return terms


def log_joint(graph: Graph, evidence: Evidence, wanted: Iterable[str] = ()) -> LogJoint:
    """Prune a model for a question about the `wanted` names. Nothing is inlined yet."""
    names = relevant(graph, evidence, wanted)
    nodes = {name: graph.nodes[name] for name in graph.variables if name in names}
    return LogJoint(graph, evidence, nodes, Inliner(graph))


def relevant(graph: Graph, evidence: Evidence, names: Iterable[str] = ()) -> set[str]:
    """Find the ancestors of the evidence and of some names. The other nodes are barren: they sum to 1."""
    read_by_events = [name for event in evidence.events for name in event.expr.names]
    return graph.ancestors([*evidence.values, *evidence.bounds, *names, *read_by_events])


def seen(name: str) -> str:
    """Give the name under which terms read a node's observations, as against its present values."""
    return name + SEEN


def is_complete(values: ArrayLike) -> bool:
    """Tell whether no value is missing."""
    return decide(_has_no_nan, values)


def _has_no_nan(values: ArrayLike) -> bool:
    array = np.asarray(values)
    return not array.size or not math.isnan(least(array))


def whole_value(node: Node, cell: Expr) -> Expr:
    """Give what one draw of a node yields: `cell` itself, or the vector or matrix of such cells."""
    event_axes = node.axes[len(node.plates) :]
    return ir.Array(event_axes, cell) if event_axes else cell


def cell_density(node: Node, distribution: Expr, cell: Expr) -> Expr:
    """Give the log density of a distribution at `cell`, in each cell of a node's plates."""
    return log_density(distribution, whole_value(node, cell))


def _within_bounds(node: Node, cell: Expr, density: Expr) -> Expr:
    low, high = bound_reads(node)
    return select((cell >= low) & (cell <= high), density, ir.NEVER)


def _is_missing(node: Node, cell: Expr) -> Expr:
    """A vector or a matrix is missing if all of its elements are."""
    is_missing = ir.apply("missing", cell)
    for index in node.axes[len(node.plates) :]:
        is_missing = ir.Reduce("and", index, ir.TRUE, is_missing)
    return is_missing


def _ordering(node: Node, distribution: Expr, complete: bool) -> Expr:
    """Give each element's share of the restriction to increasing order.

    That keeps 1 / K! of K like draws, so the density is K! times as high. Element k, counted from 0, takes k + 1.
    """
    k = node.axes[-1]
    if k in distribution.free or not complete:
        rule = "can be observed only whole, and if its elements share a distribution"
        raise Unsupported(f"the ordered vector `{node.name}` {rule}", node.span)
    previous = ir.Read(node.name, [*node.axes[:-1], ir.apply("max", k - 1, 0)])
    is_in_order = ir.equal(k, 0) | (previous < node.cell)
    return select(is_in_order, ir.apply("log", k + 1), ir.NEVER)
