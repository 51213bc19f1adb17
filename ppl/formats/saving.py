"""Write a model's data and interventions into its statements, so that the text alone means the same."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ppl.elaborate.text.literals import array_literal, domain_literal, observation
from ppl.elaborate.text.outline import mentions
from ppl.errors import Span, Unsupported
from ppl.ir.domain import Domain
from ppl.ir.graph import Evidence, Graph, Node
from ppl.syntax import tree as t

_UNROLL_FIRST = "save `unroll()` of it"


def with_data(
    statements: Sequence[t.Statement],
    graph: Graph,
    evidence: Evidence,
    names: Collection[str],
    interventions: Mapping[str, np.ndarray],
    span: Span,
) -> list[t.Statement]:
    """The statements, with the present values of the `names` that were given one, or had theirs withdrawn.

    An intervention has NaN in the cells that it leaves alone.
    """
    changed = {*names, *interventions}
    lines = []
    for line in statements:
        lines += _updated(line, graph, changed, interventions)
    defined = {line.target.name for line in statements if isinstance(line, t.Definition)}
    in_fields = interventions.keys() & {line.target.name for line in statements if isinstance(line, t.Var)}
    if in_fields:
        message = f"an intervention on `{min(in_fields)}`, which is a `var`, cannot be written"
        raise Unsupported(message, hint="save the model before `do`, or pickle it")
    within_defs = interventions.keys() - defined
    if within_defs:
        message = f"an intervention on `{min(within_defs)}`, which a def defines, cannot be written"
        raise Unsupported(message, hint=_UNROLL_FIRST)

    declared = {line.target.name for line in statements if isinstance(line, t.Declaration)}
    for name, node in graph.nodes.items():
        if name not in names:
            continue
        if name in evidence.values:
            lines += _observations(node, evidence.values[name], interventions.get(name), span)
        elif node.role == "input" and name not in declared:
            target = _input_target(name, len(node.axes), node.domain, span)
            lines.append(t.Declaration(span, "data", target, _literal(node, graph.constants[name], span)))
    return lines


def with_labels(
    statements: Sequence[t.Statement], labels: Mapping[str, Domain], ranks: Mapping[str, int], span: Span
) -> list[list[t.Statement]]:
    """What each statement becomes if some inputs, which have `ranks` axes, are declared to have these labels."""
    undeclared = dict(labels)
    replacements: list[list[t.Statement]] = []
    for line in statements:
        if isinstance(line, t.Declaration) and line.target.name in undeclared:
            domain = undeclared.pop(line.target.name)
            if line.target.type is None:
                line = replace(line, target=replace(line.target, type=domain_literal(domain, span)))
        replacements.append([line])
    for name, domain in undeclared.items():
        target = _input_target(name, ranks[name], domain, span)
        replacements[-1].append(t.Declaration(span, "data", target))
    return replacements


def _input_target(name: str, rank: int, domain: Domain | None, span: Span) -> t.Target:
    """The left side of a new `data` line. A type is that of one cell, so it needs an index for each axis."""
    if not domain:
        return t.Target(span, name)
    indexes = tuple(t.Name(span, f"{name}.{axis}") for axis in range(rank))
    return t.Target(span, name, indexes, domain_literal(domain, span))


def _literal(node: Node, values: ArrayLike, span: Span) -> t.Expr:
    return array_literal(values, [index.domain for index in node.axes], node.domain, span)


def _observations(node: Node, values: ArrayLike, intervention: np.ndarray | None, span: Span) -> list[t.Statement]:
    """The line that observes a variable, unless an intervention sets all the cells that have values."""
    if intervention is not None:
        values = np.where(np.isnan(intervention), values, np.nan)
        if np.isnan(values).all():
            return []
    return [observation(node.name, _literal(node, values, span))]


def _updated(
    line: t.Statement, graph: Graph, changed: set[str], interventions: Mapping[str, np.ndarray]
) -> list[t.Statement]:
    """What a line becomes, if anything, when the `changed` names have new values."""
    if isinstance(line, t.Observe) and not line.soft:
        events = _events_without_values(line.events, graph, changed)
        return [replace(line, events=events)] if events else []
    if not isinstance(line, t.Declaration | t.Definition):
        return [line]
    target = line.target
    if target.name not in changed or target.name not in graph.nodes:
        return [line]
    node = graph.nodes[target.name]
    if node.domain is not None and not node.domain.numeric and not isinstance(target.type, t.Subscript):
        target = replace(target, type=domain_literal(node.domain, line.span))  # the labels may have come from the data
    if isinstance(line, t.Declaration):
        value = None
        if node.role in ("input", "param"):
            value = _literal(node, graph.constants[node.name], line.span)
        return [replace(line, target=target, value=value)]
    line = replace(line, target=target)
    if node.name in interventions:
        return [_intervened(line, node, interventions[node.name])]
    return [line]


def _intervened(line: t.Definition, node: Node, values: np.ndarray) -> t.Definition:
    """A definition that gives the cells of an intervention their values, and leaves the others as they were."""
    span = line.span
    target = line.target
    if not node.axes:
        labels = domain_literal(node.domain, span) if node.domain else None
        return t.Definition(span, replace(target, type=labels), False, _literal(node, values, span))

    def at_this_cell(array: t.Expr) -> t.Expr:
        if target.subscripts:
            return t.Subscript(span, array, target.subscripts)
        return array

    rank = len(target.subscripts)
    is_given = ~np.isnan(values).reshape(*values.shape[:rank], -1)  # by (*plates, element of a cell)
    is_set = is_given.all(axis=-1)
    if (is_given.any(axis=-1) != is_set).any():
        message = f"an intervention on part of a cell of `{node.name}` cannot be written"
        raise Unsupported(message, hint=_UNROLL_FIRST)
    plates = [index.domain for index in node.axes[:rank]]
    condition = at_this_cell(array_literal(is_set, plates, None, span))
    # A line for one cell would be refused for a `missing` there, though its condition never takes it.
    stand_in = values[is_set][0] if is_set.any() else np.nan
    filled = np.where(np.isnan(values), stand_in, values)
    set_value = at_this_cell(_literal(node, filled, span))
    return replace(line, value=t.If(span, condition, set_value, line.value))


def _events_without_values(events: Sequence[t.Expr], graph: Graph, changed: set[str]) -> tuple[t.Expr, ...]:
    """What some events say beyond the values of the changed variables' cells, which are written afresh."""
    remaining: list[t.Expr] = []
    for event in events:
        if isinstance(event, t.Chain) and event.operators[0] == "and":
            parts = _events_without_values(event.operands, graph, changed)
            if len(parts) > 1:
                operators = event.operators[: len(parts) - 1]
                remaining.append(replace(event, operands=parts, operators=operators))
            else:
                remaining += parts
        elif not _gives_a_value(event, graph, changed):
            remaining.append(event)
    return tuple(remaining)


def _gives_a_value(event: t.Expr, graph: Graph, changed: set[str]) -> bool:
    """Whether an event is `y[i] = value`, either way round, for a changed variable and a known cell and value."""

    def is_known(*parts: t.Expr) -> bool:
        return all(name in graph.constants or name not in graph.nodes for name in mentions(*parts))

    def is_variable_and_value(cell: t.Expr, value: t.Expr) -> bool:
        base, subscripts = split_subscripts(cell)
        if not isinstance(base, t.Name) or base.id not in changed:
            return False
        return not is_known(base) and is_known(value, *subscripts)

    match event:
        case t.Chain(operands=(left, right), operators=("=" | "==",)):
            return is_variable_and_value(left, right) or is_variable_and_value(right, left)
    return False


def split_subscripts(expr: t.Expr) -> tuple[t.Expr, tuple[t.Expr, ...]]:
    """The `x` and the `i, j` of `x[i, j]`. Any other expression has no subscripts."""
    if isinstance(expr, t.Subscript):
        return expr.base, expr.items
    return expr, ()
