"""Cut one case out of a model that repeats for each row of a table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.graph import Event, Evidence, Field, Graph, Loop, Step, Waves
from ppl.ir.traversal import replace_reads


def names_in_cases(graph: Graph) -> set[str]:
    """The variables that each case has for itself. The case is their first axis."""
    return {name for name in graph.variables if graph.case in graph.nodes[name].axes}


def one_case(problem: Problem, row: int) -> Problem:
    """The model of one row, whose variables lack the axis of the cases. The constants keep it."""
    graph = problem.graph
    case = graph.case
    assert case is not None
    own = names_in_cases(graph)

    def in_row(expr: ir.Expr) -> ir.Expr:
        expr = replace_reads(expr, own, lambda read: ir.Read(read.name, read.args[1:], read.span))
        return ir.substitute(expr, {case: ir.Const(row)})

    def without_case(indexes: tuple[ir.Index, ...]) -> tuple[ir.Index, ...]:
        return tuple(index for index in indexes if index is not case)

    def event_in_row(event: Event) -> Event:
        return event._replace(expr=in_row(event.expr), guard=in_row(event.guard), plates=without_case(event.plates))

    def cells_in_row(name: str, cells: Any) -> Any:
        return cells[row] if name in own else cells

    def step_in_row(step: Step) -> Step:
        if isinstance(step, Loop):
            return replace(step, steps=tuple(map(step_in_row, step.steps)))
        if isinstance(step, Waves):
            return Waves({name: cells_in_row(name, waves) for name, waves in step.numbers.items()})
        return step

    fields: dict[Field | None, Field] = {}
    for field in graph.fields:
        potentials = tuple(map(event_in_row, field.potentials))
        fields[field] = replace(field, potentials=potentials, plates=without_case(field.plates))
    nodes = dict(graph.nodes)
    for name in own:
        node = nodes[name]
        body = node.body and in_row(node.body)
        field_in_row = fields.get(node.field)
        defined = in_row(node.defined)
        nodes[name] = replace(node, axes=node.axes[1:], body=body, defined=defined, field=field_in_row, layout=None)

    evidence = problem.evidence
    values = {name: cells_in_row(name, cells) for name, cells in evidence.values.items()}
    bounds = {
        name: (cells_in_row(name, low), cells_in_row(name, high)) for name, (low, high) in evidence.bounds.items()
    }
    events = tuple(map(event_in_row, evidence.events))
    in_one = Graph(nodes, graph.constants, tuple(map(step_in_row, graph.steps)))
    return problem._replace(graph=in_one, evidence=Evidence(values, bounds, events))
