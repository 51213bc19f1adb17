"""Split the likelihood into groups of parameters that can be fitted apart.

A line joins the parameters and the unknowns that it reads. An observed variable joins nothing to those that read it,
so a fully observed network falls into a group for each table. That is the *global decomposition* of the likelihood.
"""

from __future__ import annotations

import math
import operator
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.errors import DataError, ImpossibleEvidence, plural
from ppl.infer import planner
from ppl.infer.elimination.lowering.factors import is_single
from ppl.infer.elimination.statistics import in_blocks
from ppl.infer.log_joint import LogJoint, is_complete, relevant
from ppl.infer.problem import Problem, defined_cells
from ppl.infer.query import EvidenceQuery
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import blame, first_cell
from ppl.ir.graph import Event, Evidence, Field, Graph, Node, Step, names_in, restricted
from ppl.ir.inlining import Inliner
from ppl.ir.order import linked
from ppl.ir.placeholders import decide, derive
from ppl.learning.parameters.records import Parameter, Values
from ppl.learning.parameters.terms import Term, branch_terms
from ppl.native.generate import compute


@dataclass(eq=False)
class Group:
    """Some parameters, and the part of the likelihood that depends on them."""

    parameters: dict[str, Parameter]
    #: The nodes whose lines make that part, and the `observe` lines that add to it.
    members: dict[str, Node]
    events: tuple[Event, ...]
    #: The members that must be summed or integrated out.
    hidden: list[str]
    #: The whole model, in which the free parameters are unknowns.
    whole: Problem
    #: The constants and the observations, and what follows from those. Whole observed labels are integers.
    arrays: dict[str, Any]

    @property
    def censored(self) -> bool:
        return not self.whole.evidence.bounds.keys().isdisjoint(self.members)

    @property
    def observed(self) -> bool:
        """Whether the likelihood is just a product of the members' densities."""
        return not (self.hidden or self.events or self.censored)

    @property
    def latent(self) -> bool:
        """Whether a hidden variable has no observed cell, so that its labels may have no meaning yet."""
        return any(name not in self.whole.evidence.values for name in self.hidden)

    @property
    def has_hidden_reals(self) -> bool:
        """Whether some continuous random variable must be integrated out."""
        return any(self.members[name].role == "random" and not self.members[name].discrete for name in self.hidden)

    @property
    def freedom(self) -> int:
        return sum(parameter.freedom for parameter in self.parameters.values())

    @property
    def fields(self) -> list[Field]:
        return list(dict.fromkeys(node.field for node in self.members.values() if node.field))

    @cached_property
    def computed(self) -> dict[str, Node]:
        """The deterministic members."""
        return {name: node for name, node in self.members.items() if node.role != "random"}

    @cached_property
    def opaque(self) -> set[str]:
        """The deterministic members that are not inlined: recurrences, and those with finitely many values."""
        steps = self.whole.graph.steps
        return {name for name, node in self.computed.items() if node.domain or name not in steps}

    @cached_property
    def terms(self) -> list[Term]:
        """The terms of the random members. A missing cell that nothing reads has none, since it sums to 1."""
        graph = self.whole.graph
        inliner = Inliner(graph, self.computed.keys() - self.opaque)
        random = {name: inliner.node(node) for name, node in self.members.items() if name not in self.computed}
        joint = LogJoint(graph, self.whole.evidence, random, inliner)
        terms = []
        for name in random:
            node = self.members[name]
            terms += branch_terms(joint, name, self._has_term(node), self._cell(node))
        return terms

    def _is_data(self, node: Node) -> bool:
        return node.name in self.whole.evidence.values and node.name not in self.hidden

    def _has_term(self, node: Node) -> ir.Expr:
        if not self._is_data(node):
            return node.defined
        values = self.whole.evidence.values[node.name]
        if is_complete(values):
            return node.defined
        shape = node.shape[: len(node.plates)]
        return node.defined & ir.lookup(derive(_is_seen, values, shape, shape=shape), *node.plates)

    def _cell(self, node: Node) -> ir.Expr:
        """Observed labels are looked up in the data, so that the eliminator does not take them for variables."""
        if self._is_data(node) and self.hidden and node.domain is not None and not is_single(self.whole.graph, node):
            return ir.lookup(self.arrays[node.name], *node.axes)
        return node.cell

    @property
    def terms_with_parameters(self) -> list[Term]:
        return [term for term in self.terms if not term.law.names.isdisjoint(self.parameters)]

    @cached_property
    def explicit(self) -> bool:
        """Whether the terms show every use of the parameters, and nothing but finite variables is hidden."""
        if self.censored or (self.opaque and self.observed):
            return False
        if any(self.members[name].domain is None for name in self.hidden):
            return False
        varying = self._functions_of_parameters()
        if not varying.isdisjoint(self.opaque):
            return False
        if any(event.expr.names & varying for event in self.events):
            return False
        if any(term.guard.names & varying for term in self.terms):
            return False
        return not any(term.node.ordered or term.node.field for term in self.terms)

    def _functions_of_parameters(self) -> set[str]:
        """Name the parameters, and the deterministic members that depend on them."""
        names = set(self.parameters)
        if not self.computed:
            return names
        for step in self.whole.graph.steps:
            for name in names_in(step):
                if name in self.computed and self.computed[name].parents & names:
                    names.add(name)
        return names

    @cached_property
    def problem(self) -> Problem:
        """The group as a model of its own, in which each parameter is a real array with a flat prior."""
        graph = self.whole.graph
        evidence = self.whole.evidence
        inside = self.members | {name: as_observed(parameter.node) for name, parameter in self.parameters.items()}
        outside = sorted(self._names_read() - inside.keys())
        constants = {name: evidence.values.get(name, self.arrays[name]) for name in outside}
        kept = inside.keys() | constants.keys()
        nodes = {name: inside.get(name, node) for name, node in graph.nodes.items() if name in kept}
        member_steps = [restricted(step, self.members.__contains__) for step in graph.steps]
        steps = (*self.parameters, *filter(None, member_steps))
        values = {name: value for name, value in evidence.values.items() if name in inside}
        bounds = {name: bound for name, bound in evidence.bounds.items() if name in inside}
        return self.whole._replace(
            graph=replace(graph, nodes=nodes, constants=constants, steps=steps, cache={}, probes={}),
            evidence=Evidence(values, bounds, self.events),
        )

    def _names_read(self) -> set[str]:
        names: set[str] = set()
        for node in self.members.values():
            names |= node.parents
        for event in self.events:
            names |= event.expr.names | event.guard.names
        return names

    def given(self, values: Values) -> Problem:
        """Give its problem with the parameters as evidence, so that one plan serves for all their values."""
        evidence = self.problem.evidence
        return self.problem._replace(evidence=evidence._replace(values={**evidence.values, **values}))

    def at(self, values: Values) -> Problem:
        """Give its problem with the parameters as constants."""
        graph = self.problem.graph
        steps = graph.steps[len(self.parameters) :]
        fixed = replace(graph, constants={**graph.constants, **values}, steps=steps, cache={}, probes={})
        return self.problem._replace(graph=fixed)

    def with_start(self, values: Values) -> Group:
        """Give the group with these as the present values of its parameters."""
        parameters = {name: replace(parameter, value=values[name]) for name, parameter in self.parameters.items()}
        return replace(self, parameters=parameters)

    def penalty(self, values: Values) -> float:
        return sum(parameter.penalty(values[name]) for name, parameter in self.parameters.items())

    def log_likelihood(self, values: Values, terms: Iterable[Term] | None = None) -> float:
        """Sum the terms of an observed group, or some of them. If the sum is not finite, raise an error to say why."""
        arrays = ChainMap(values, self.arrays)
        total = 0.0
        for term in self.terms if terms is None else terms:
            density = term.density
            for scope in in_blocks(arrays, term.node.plates):
                densities = scope.full(density)
                subtotal = float(densities.sum())
                if math.isfinite(subtotal):
                    total += subtotal
                elif np.isnan(densities).any():
                    raise blame(density, scope, np.isnan(densities), self.whole.graph.nodes, term.node.span)
                else:
                    cell = first_cell(~np.isfinite(densities), scope.shape)
                    raise _outside_support(term, scope.where(cell))
        return total

    def log_evidence(self, values: Values) -> float:
        """Find the log likelihood by exact inference. If some case is impossible, raise an error to say which."""
        by_case = planner.answer(self.at(values), EvidenceQuery()).value
        if by_case is None:
            return math.nan
        impossible = np.flatnonzero(by_case == -np.inf)
        if np.ndim(by_case) and impossible.size:
            count = plural(len(impossible), "case")
            message = f"the model gives no probability to {count}, of which row {impossible[0]} is the first"
            hint = "look for an impossible value there, or a zero in a table; a `pseudocount` fills the fitted tables"
            raise ImpossibleEvidence(message, None, hint)
        return float(np.sum(by_case))


def _outside_support(term: Term, point: Scope) -> DataError:
    node = term.node
    cell = tuple(int(point.indexes[index]) for index in node.plates)
    if node.event_rank:
        cell += (0,) * node.event_rank
        what = "has a value"
    else:
        what = f"is {node.show_value(point.arrays[node.name][cell])}"
    if node.axes and node.axes[0].name.startswith("`"):  # the plate of cases, which the user did not write
        what += f" in row {cell[0]}"
    family = term.law.family.name if isinstance(term.law, ir.Dist) else "its line"
    message = f"`{node.show_cell(cell)}` {what}, which {family} cannot give here"
    hint = "mend the data, or choose a distribution whose support has it"
    return DataError(message, term.law.span or node.span, hint)


def split(problem: Problem, parameters: Mapping[str, Parameter]) -> list[Group]:
    """Find the groups. Some may have no parameter, and a parameter that bears on no evidence is in none."""
    graph = problem.graph
    evidence = problem.evidence
    needed = relevant(graph, evidence)
    arrays, unknown = _known_and_unknown(problem, needed)

    # The unknowns that each line reads. A variable's line goes by its name, and an `observe` line by its number.
    reads: dict[Any, frozenset[str]] = {}
    for name in graph.variables:
        if name in needed and name not in parameters and (name in unknown or name in evidence.values):
            reads[name] = graph.nodes[name].parents & unknown
    for number, event in enumerate(evidence.events):
        reads[number] = event.expr.names & unknown
    is_read = set().union(*reads.values())
    for field in graph.fields:
        if field.names[0] in needed:  # the variables of a field share its normaliser, and read each other
            reads[field.names[0]] |= set(field.names)
            is_read |= unknown.intersection(field.names)

    lines = [*reads, *[name for name in parameters if name in needed]]
    links = [(line, *names) for line, names in reads.items()]
    groups = []
    for part in linked(lines, links):
        group_parameters = {name: parameters[name] for name in part if name in parameters}
        members = {name: graph.nodes[name] for name in part if name in graph.nodes and name not in parameters}
        events = tuple(evidence.events[line] for line in part if isinstance(line, int))
        hidden = [name for name, node in members.items() if _is_hidden(node, evidence, name in is_read)]
        groups.append(Group(group_parameters, members, events, hidden, problem, arrays))
    return groups


def _known_and_unknown(problem: Problem, needed: set[str]) -> tuple[dict[str, Any], set[str]]:
    """Give the arrays that fitting does not change, and the names that have a cell with no value."""
    graph = problem.graph
    observations = problem.evidence.values
    arrays = {**graph.constants, **observations}
    unknown = needed - observations.keys()
    for name, values in observations.items():
        node = graph.nodes[name]
        if not is_complete(values):
            if decide(_has_gap, graph, node, values):
                unknown.add(name)
        elif node.domain is not None and node.domain.origin is not None:
            arrays[name] = derive(_as_integers, values, shape=node.shape)

    def follows_from_known(node: Node, step_names: set[str]) -> bool:
        is_pending = node.role == "deterministic" and node.name in unknown and node.name not in arrays
        return is_pending and unknown.isdisjoint(node.parents - step_names)

    for step in graph.steps:
        names = set(names_in(step))
        if all(follows_from_known(graph.nodes[name], names) for name in names):
            read = {parent: arrays[parent] for name in names for parent in graph.nodes[name].parents & arrays.keys()}
            computed = derive(_computed, step, graph, read)
            for name in names:
                arrays[name] = derive(operator.getitem, computed, name, shape=graph.nodes[name].shape)
            unknown -= names
    return arrays, unknown


def _is_hidden(node: Node, evidence: Evidence, is_read: bool) -> bool:
    """Tell whether a member takes inference. `is_read` says that it has an unknown cell, and that a line reads it."""
    values = evidence.values.get(node.name)
    if node.role != "random":
        return values is not None
    if is_read:
        return True
    if not node.event_rank or values is None or is_complete(values):
        return False
    return decide(_is_seen_in_part, values, node.shape[: len(node.plates)])


# Looks at the data


def _has_gap(graph: Graph, node: Node, values: np.ndarray) -> bool:
    return bool(np.any(np.isnan(values) & defined_cells(graph, node)))


def _as_integers(values: np.ndarray) -> np.ndarray:
    return np.asarray(values).astype(np.intp)


def _computed(step: Step, graph: Graph, read: Mapping[str, Any]) -> dict[str, Any]:
    arrays = dict(read)
    compute(step, graph.nodes, arrays, lenient=True)
    return arrays


def _is_seen(values: np.ndarray, plates: tuple[int, ...]) -> np.ndarray:
    """Mark the cells of some plates that have a value: of a vector or a matrix, any entry."""
    return np.asarray(~np.isnan(values).reshape(*plates, -1).all(axis=-1))


def _is_seen_in_part(values: np.ndarray, plates: tuple[int, ...]) -> bool:
    """Tell whether some vector or matrix has only some of its entries."""
    missing = np.isnan(values).reshape(*plates, -1)
    return bool((missing.any(axis=-1) != missing.all(axis=-1)).any())
