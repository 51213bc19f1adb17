"""The program of a network that another format has given as tables.

Each of its lines lists its labels, and names its parents. With no data, nothing is left for `program.py` to infer, and
each line is a node as it stands. Whatever then changes the network, as `do` does, elaborates it like any other text.
"""

from __future__ import annotations

from collections.abc import Sequence

from ppl.elaborate.distributions.tables import stored_table, table_name, with_rows_for
from ppl.elaborate.domains.reader import distinct_labels
from ppl.elaborate.program import Program
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evidence import NO_EVIDENCE
from ppl.ir.graph import Graph, Node
from ppl.ir.order import components
from ppl.syntax import tree as t


def network_program(statements: Sequence[t.Statement]) -> Program | None:
    """The program of what a format's reader gave, unless that has other lines or a cycle."""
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
