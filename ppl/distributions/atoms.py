"""Observe a variable that has point masses, or *atoms*, in some branches and a density in others.

    gpa ~ if perfect then 4 else Uniform(0, 4)

A mass and a density cannot be compared. Think of the observation as a narrow interval: an atom within it keeps its
mass as it shrinks, and a density's share falls to zero. So at a value that is an atom of some branch, the densities
count for nothing. At any other value, only they count. See Wu, Srivastava, Hay, Du and Russell (2018).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from ppl.distributions.densities import is_continuous, is_possible, log_density, log_mass
from ppl.errors import Unsupported, as_written
from ppl.ir import expr as ir
from ppl.ir.branching import branches, conjuncts, guarded_branches, map_branches
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Evidence, Graph, Node
from ppl.ir.inlining import Inliner, signature
from ppl.ir.traversal import replace_reads, walk

_MOST_ASSIGNMENTS = 10_000  # of the finite unknowns on which the place of an atom rests
_VALUE = "`atom"  # stands for the observation, so that it is not taken for a parent


def mixes_measures(graph: Graph, distribution: Expr) -> bool:
    """Tell whether a variable picks between a density and a probability."""
    if not isinstance(distribution, ir.Select):
        return False
    if all(graph.is_constant(condition) for condition, _ in distribution.cases):
        return any(mixes_measures(graph, branch) for branch in distribution.values)
    kinds = {is_continuous(branch) for branch in branches(distribution)}
    return len(kinds) > 1


def observed_with_atoms(graph: Graph, evidence: Evidence) -> list[Node]:
    """List the observed variables that have a point mass in one branch, and a density in another."""
    observed = [graph.nodes[name] for name in evidence.values]
    return [node for node in observed if mixes_measures(graph, node.body or ir.FAULT)]


def log_mass_or_density(distribution: Expr, value: Expr, is_atom: Expr) -> Expr:
    """Give the log of a value's mass where it `is_atom`, and of its density elsewhere."""

    def of_branch(branch: Expr) -> Expr:
        density = _log_weight(branch, value)
        return select(is_atom, ir.NEVER, density) if is_continuous(branch) else density

    return map_branches(distribution, of_branch)


def _log_weight(branch: Expr, value: Expr) -> Expr:
    if isinstance(branch, ir.Dist):
        return log_density(branch, value)
    return log_mass(branch, value, beside_density=True)


def takes_atom(distribution: Expr) -> Expr:
    """Give the condition that the branch which is taken has no density."""
    return map_branches(distribution, lambda branch: ir.FALSE if is_continuous(branch) else ir.TRUE)


class Atoms:
    """The values at which a node may have a point mass, whatever its finite parents are."""

    def __init__(
        self, graph: Graph, node: Node, is_known: Callable[[str], bool], observed: Mapping[str, Any] = {}
    ) -> None:
        """A parent that is not finite must be known. A finite one is held to its `observed` cells, if it has any."""
        self._graph = graph
        self._node = node
        self._is_known = is_known
        self._observed = observed
        ancestors = graph.ancestors(node.parents)
        self._inline = Inliner(graph, [name for name in ancestors if observed or not graph.nodes[name].domain])

    def may_hold(self, value: Expr) -> Expr:
        """Give the condition that a value is an atom of some branch that could be taken."""
        is_atom = []
        for guard, branch in guarded_branches(self._node.body or ir.FAULT):
            if not is_continuous(branch):
                may_be_taken = [self._possibly(part) for part in conjuncts(guard) if self._can_rule_out(part)]
                is_atom.append(ir.apply("and", *may_be_taken, self._may_give(branch, value)))
        return ir.apply("or", *is_atom)

    def _can_rule_out(self, condition: Expr) -> bool:
        return bool(self._observed) or self._graph.is_constant(condition)

    def _may_give(self, branch: Expr, value: Expr) -> Expr:
        blank: Expr = ir.Read(_VALUE, ())
        if isinstance(value, ir.Array):
            blank = ir.Array(value.binds, ir.Read(_VALUE, value.binds))

        if isinstance(branch, ir.Dist) and branch.outcomes is not None:
            return ir.Find(value, branch.outcomes) >= 0
        if isinstance(branch, ir.Dist) and not branch.family.event_rank:
            tests = conjuncts(is_possible(branch, branch.args[:-2], blank))
            gives = ir.apply("and", *map(self._possibly, tests))
        else:
            gives = self._possibly(_log_weight(branch, blank) > ir.NEVER, must_tell=not self._observed)
        return replace_reads(gives, {_VALUE}, lambda read: value[read.args] if isinstance(value, ir.Array) else value)

    def _possibly(self, condition: Expr, must_tell: bool = False) -> Expr:
        """Give the condition that some values of the finite variables meet another. It is true if that is not known."""
        condition = self._inline(condition)
        variables = [name for name in condition.names if name != _VALUE and name not in self._graph.constants]
        finite = {name for name in variables if self._graph.nodes[name].domain}
        reads = [part for part in walk(condition) if isinstance(part, ir.Read) and part.name in finite]
        positions = {signature(read): self._position(read) for read in reads}

        unknown = sorted(name for name in variables if name not in finite and not self._is_known(name))
        is_wide = math.prod(index.size for index in positions.values()) > _MOST_ASSIGNMENTS
        is_reduced = any(not read.free <= condition.free for read in reads)
        if unknown or is_wide or is_reduced:
            if must_tell:
                raise self._unknown_place(unknown or sorted(finite))
            return ir.TRUE

        met = ir.apply("holds", self._at_positions(condition, finite, positions))
        for index in positions.values():
            met = ir.Reduce("or", index, ir.TRUE, met)
        return met

    def _position(self, read: ir.Read) -> Index:
        domain = self._graph.nodes[read.name].domain
        assert domain is not None
        return Index("_", domain)

    def _at_positions(self, condition: Expr, finite: Container[str], positions: Mapping[Any, Index]) -> Expr:
        """Put one of its values in the place of each finite cell, or else the value that it was observed to have."""
        results: dict[Expr, Expr] = {}
        for part in ir.leaves_first(condition, lambda part: any(name in finite for name in part.names)):
            args = [results.get(arg, arg) for arg in part.args]
            if not isinstance(part, ir.Read) or part.name not in finite:
                results[part] = part.with_args(args)
                continue
            index = positions[signature(part)]
            results[part] = ir.value_at(index.domain, index)
            if part.name in self._observed:
                seen = ir.lookup(np.asarray(self._observed[part.name], dtype=float), *args)
                results[part] = select(ir.apply("missing", seen), results[part], seen)
        return results.get(condition, condition)

    def _unknown_place(self, names: list[str]) -> Unsupported:
        name = as_written(self._node.name)
        parent = as_written(names[0])
        message = f"`{name}` is observed, and in one branch must equal a function of the unknown `{parent}`"
        hint = "give that branch some noise or, if the function is finite, a line of its own"
        return Unsupported(message, self._node.span, hint)
