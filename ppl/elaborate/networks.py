"""The program of a network that another format has given as tables.

Each of its lines lists its labels, and names its parents. With no data, nothing is left for `program.py` to infer, and
each line is a node as it stands. Whatever then changes the network, as `do` does, elaborates it like any other text.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.elaborate.distributions.reader import FIELD
from ppl.elaborate.distributions.tables import stored_table, table_name, with_rows_for
from ppl.elaborate.domains.reader import distinct_labels
from ppl.elaborate.program import Program
from ppl.elaborate.statements.fields import connected_components
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evidence import NO_EVIDENCE
from ppl.ir.graph import Event, Evidence, Field, Graph, Node
from ppl.ir.order import components
from ppl.syntax import tree as t


def network_program(statements: Sequence[t.Statement]) -> Program | None:
    """The program of what a format's reader gave, unless that has other lines or a cycle."""
    if statements and isinstance(statements[0], t.Var):
        return _markov_program(statements)
    lines = {}
    domains = {}
    for line in statements:
        if not isinstance(line, t.Definition):
            return None
        target = line.target
        if not isinstance(line.value, t.DenseTable) or not isinstance(target.type, t.Labels):
            return None
        lines[target.name] = target.span, line.value
        domains[target.name] = Domain(distinct_labels(target.type.items))

    variables = {}
    parameters = {}
    constants = {}
    parents: dict[str, list[str]] = {}
    for name, (span, table) in lines.items():
        domain = domains[name]
        parents[name] = [parent.id for parent in table.parents if isinstance(parent, t.Name)]
        axes = [domains[parent] for parent in parents[name]]
        row = [ir.position_of(domains[parent], ir.Read(parent, (), table.span)) for parent in parents[name]]
        stored = stored_table(table_name(name, 0), with_rows_for(table, axes), row, [*axes, domain], table.span)
        parameters[stored.node.name] = stored.node
        constants[stored.node.name] = stored.values
        variables[name] = Node(name, "random", (), span, stored.draw, domain=domain, discrete=True, type="finite")

    steps = [name for name, *others in components(parents) if not others and name not in parents[name]]
    if len(steps) < len(variables):
        return None
    graph = Graph(variables | parameters, constants, tuple(steps))
    return Program(graph, NO_EVIDENCE, replaceable=frozenset(variables))


def _markov_program(statements: Sequence[t.Statement]) -> Program | None:
    """The program of some `var`s with the labels 0, 1, ..., of factors that are tables, and of observed values."""
    nodes = {}
    reads: dict[str, ir.Read] = {}
    potentials = []
    values = {}
    for line in statements:
        match line:
            case t.Potential(word="factor", value=t.Call(function="log", args=(t.Subscript() as weight,))):
                names = [subscript.id for subscript in weight.items if isinstance(subscript, t.Name)]
                if len(names) < len(weight.items) or not isinstance(weight.base, t.Numbers):
                    return None
                entry = ir.Lookup(weight.base.values, [reads[name] for name in names])
                potentials.append(Event(ir.Apply("log", [entry]), (), ir.TRUE, line.span, soft=True))
            case t.Var(target=t.Target(name=name, type=t.Number(value=size))):
                domain = Domain(range(int(size)))
                body = ir.Dist(FIELD, [ir.ZERO, ir.NEVER, ir.INF], [line.span, line.span], domain)
                nodes[name] = Node(name, "random", (), line.span, body, domain=domain, discrete=True, type="finite")
                reads[name] = ir.Read(name, (), line.span)
            case t.Observe(events=(t.Chain(operands=(t.Name(id=name), t.Number(value=value))),)) if name not in values:
                values[name] = np.float64(value)
            case _:
                return None

    for names, own_potentials in connected_components(list(nodes), potentials):
        field = Field(tuple(names), tuple(own_potentials), frozenset())
        for name in names:
            nodes[name] = replace(nodes[name], field=field)
    graph = Graph(nodes, {}, tuple(nodes))
    return Program(graph, Evidence(values, {}, ()), replaceable=frozenset(nodes.keys() - values.keys()))
