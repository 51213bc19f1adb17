"""Write a field of very many tables, each with a line of its own, as plates. A large Markov network is loaded as such.

Every method takes time for each line, and almost none for each cell of a plate. So the field's variables are *stacked*
in one array for each size of domain, and its tables in one potential for each shape. Each old name is then defined as
its cell of a stack, for whatever else reads it.
"""

from __future__ import annotations

import os.path
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.answers import known_marginal
from ppl.infer.marginals import Marginal
from ppl.infer.plan import Plan
from ppl.infer.problem import Problem, unknowns
from ppl.infer.query import MarginalsQuery, ModeQuery, Query
from ppl.infer.result import MarginalsResult, ModeResult
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import Event, Evidence, Field, Graph, Node


class _Stacked(NamedTuple):
    graph: Graph
    #: For each old name: its stack, and its position there.
    places: Mapping[str, tuple[str, int]]

    def in_place_of(self, names: Sequence[str]) -> tuple[str, ...]:
        """Some names, with its stack for each that has one."""
        return tuple(dict.fromkeys(self.places[name][0] if name in self.places else name for name in names))

    def evidence(self, evidence: Evidence) -> Evidence:
        """The evidence, with that on the old names moved to their cells."""
        values = {name: cells for name, cells in evidence.values.items() if name not in self.places}
        for name, value in evidence.values.items():
            if name in self.places:
                stack, position = self.places[name]
                if stack not in values:
                    values[stack] = np.full(self.graph.nodes[stack].shape, np.nan)
                values[stack][position] = value
        return evidence._replace(values=values)


def plan_stacked(problem: Problem, query: Query, field: Field, plan: Callable[[Problem, Query], Plan]) -> Plan | None:
    """The plan for the model in which one field is stacked, if that is made of tables over single cells."""
    graph = problem.graph
    if getattr(query, "order", ()) or graph.case is not None:
        return None
    stacked = graph.cached(("stacked", field), lambda: _stacked(graph, field))
    if stacked is None:
        return None
    evidence = graph.cached(("stacked evidence", field), lambda: stacked.evidence(problem.evidence), problem.evidence)
    smaller = problem._replace(graph=stacked.graph, evidence=evidence)
    if isinstance(query, MarginalsQuery):
        of_stacks = plan(smaller, query._replace(names=stacked.in_place_of(query.names)))
        return of_stacks._replace(run=lambda: _marginals(problem, stacked, of_stacks.run()))
    if not isinstance(query, ModeQuery):
        return plan(smaller, query)

    # A mode must maximise over the stacks themselves, and so over all of their cells.
    if query.names or not all(graph.nodes[name].field for name in graph.variables):
        return None
    of_stacks = plan(smaller, ModeQuery(stacked.in_place_of(unknowns(problem))))
    return of_stacks._replace(run=lambda: _mode(problem, stacked, of_stacks.run()))


def _marginals(problem: Problem, stacked: _Stacked, result: MarginalsResult) -> MarginalsResult:
    of_stack = cache(result.marginal)

    def marginal(name: str) -> Marginal:
        if name not in stacked.places:
            return result.marginal(name)
        if name in problem.evidence.values:
            return known_marginal(problem, name)
        stack, position = stacked.places[name]
        return of_stack(stack)._cut(problem.graph.nodes[name], itemgetter(position))

    cells_of_exact_stacks = {name for name, (stack, _) in stacked.places.items() if stack in result.exact_names}
    return result._replace(marginal=marginal, exact_names=result.exact_names | cells_of_exact_stacks)


def _mode(problem: Problem, stacked: _Stacked, mode: ModeResult) -> ModeResult:
    values = {}
    for name in unknowns(problem):
        stack, position = stacked.places.get(name, (name, ()))
        values[name] = mode.values[stack][position]
    return mode._replace(values=values)


def _stacked(graph: Graph, field: Field) -> _Stacked | None:
    members = [graph.nodes[name] for name in field.names]
    tables = [_table(event) for event in field.potentials]
    if field.parents or None in tables or not all(map(_is_plain, members)):
        return None
    stacks, places = _stacks(members)

    by_shape: dict[tuple[int, ...], list[ir.Lookup]] = defaultdict(list)
    for table in filter(None, tables):
        by_shape[table.array.shape].append(table)
    potentials = [_potential(alike, places, field.potentials[0]) for alike in by_shape.values()]
    if None in potentials:
        return None

    new_field = Field(tuple(stack.name for stack in stacks), tuple(filter(None, potentials)), frozenset())
    nodes = {stack.name: replace(stack, field=new_field) for stack in stacks} | dict(graph.nodes)
    for member in members:
        stack, position = places[member.name]
        cell = ir.Read(stack, [ir.Const(position)], member.span)
        nodes[member.name] = replace(member, role="deterministic", body=cell, field=None)
    return _Stacked(Graph(nodes, graph.constants, (*new_field.names, *graph.steps)), places)


def _table(event: Event) -> ir.Lookup | None:
    """The lookup, if a potential is the logarithm of a table's entry, whose subscripts are variables."""
    match event.expr:
        case ir.Apply(op="log", args=(ir.Lookup() as table,)) if event.soft and event.guard is ir.TRUE:
            are_variables = all(type(subscript) is ir.Read for subscript in table.args)
            return table if are_variables and not event.plates else None
    return None


def _is_plain(node: Node) -> bool:
    """Whether a `var` is one cell, which may take any of the values 0, 1, and so on."""
    is_free = isinstance(node.body, ir.Dist) and node.defined is ir.TRUE and not node.axes
    return is_free and node.domain is not None and node.domain.labels == range(node.domain.size)


def _stacks(members: Sequence[Node]) -> tuple[list[Node], dict[str, tuple[str, int]]]:
    """A node for each domain, and the place of each member. Messages call a stack by what its names start with."""
    by_domain: dict[Domain | None, list[Node]] = defaultdict(list)
    for member in members:
        by_domain[member.domain].append(member)
    stacks = []
    places: dict[str, tuple[str, int]] = {}
    for alike in by_domain.values():
        names = [member.name for member in alike]
        name = f"{os.path.commonprefix(names) or names[0]}`stack of {names[0]}"
        stacks.append(replace(alike[0], name=name, axes=(ir.Index("_", Domain(names)),)))
        places |= {member: (name, position) for position, member in enumerate(names)}
    return stacks, places


def _potential(tables: Sequence[ir.Lookup], places: Mapping[str, tuple[str, int]], first: Event) -> Event | None:
    """One potential along a plate of tables. There is none if an axis of theirs reads different stacks."""
    number = ir.counter(len(tables))
    reads = []
    for axis in range(len(tables[0].args)):
        stacks, positions = zip(*[places[name] for table in tables for name in table.args[axis].names], strict=True)
        if len(set(stacks)) > 1:
            return None
        reads.append(ir.Read(stacks[0], [ir.Lookup(np.array(positions), [number])], first.span))
    with np.errstate(all="ignore"):
        logs = np.log([table.array for table in tables])
    return first._replace(expr=ir.Lookup(logs, [number, *reads]), plates=(number,))
