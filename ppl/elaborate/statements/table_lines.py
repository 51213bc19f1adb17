"""A line that lists its labels and has a whole table, as those from a network's file do.

Where its parents are single cells with labels of their own, nothing about it is left to infer. So it needs few of the
steps in `variables.py`, and a network may have thousands of such lines.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.distributions.tables import stored_table, with_rows_for
from ppl.elaborate.domains.reader import distinct_labels
from ppl.elaborate.plates.axes import Axis, declared
from ppl.elaborate.terms import Origin
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import Node
from ppl.syntax import tree as t


def declare_table_line(context: Context, name: str) -> bool:
    """Give a name its symbol if it has such a line and no other, and say whether it has."""
    line, *others = context.outline.lines[name]
    table = line.value
    labels = line.target.type
    if not isinstance(table, t.DenseTable) or not isinstance(labels, t.Labels):
        return False
    if others or line.where or line.target.subscripts or name in context.symbols or name in context.outline.data:
        return False
    parents = _labelled_parents(context, table)
    if parents is None:
        return False
    axis = Axis.of(declared(Domain(distinct_labels(labels.items)), f"`{name}`", labels.span))
    symbol = Symbol(name, context.outline.defined[name], (), axis, Origin.VARIABLE)
    symbol.build = partial(_build, context, symbol, axis, table, parents)
    context.symbols[name] = symbol
    return True


def _labelled_parents(context: Context, table: t.DenseTable) -> list[tuple[t.Name, Axis]] | None:
    """Each parent with its labels, if all are variables of one cell that are known by now to have some."""
    parents = []
    for parent in table.parents:
        if not isinstance(parent, t.Name):
            return None
        symbol = context.symbols.get(parent.id)
        if symbol is None or symbol.axes or symbol.origin is not Origin.VARIABLE:
            return None
        if symbol.labels is None or not symbol.labels.root.needed:
            return None
        parents.append((parent, symbol.labels))
    return parents


def _build(
    context: Context, symbol: Symbol, labels: Axis, table: t.DenseTable, parents: Sequence[tuple[t.Name, Axis]]
) -> Node:
    domains = []
    row = []
    for parent, axis in parents:
        domain = axis.domain
        domains.append(domain)
        row.append(ir.position_of(domain, ir.Read(parent.id, (), parent.span)))
    outcomes = labels.domain
    body = stored_table(context, symbol.name, with_rows_for(table, domains), row, [*domains, outcomes], table.span)
    return Node(symbol.name, "random", (), symbol.span, body, domain=outcomes, discrete=True, type="finite")
