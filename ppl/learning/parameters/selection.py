"""Choose which of a model's `param`s and `Table`s are to be fitted, and make them unknowns.

Elaboration folds whatever is constant, and a `param` is one. So the text is first rewritten, with each chosen `param`
as an unknown that has a flat prior. Its present value, if it has one, moves to a constant of its own. The tables are
nodes already, and are made unknowns in the graph.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.elaborate.distributions.learned import calls
from ppl.elaborate.distributions.tables import Blank, is_blank, is_table
from ppl.elaborate.text.lines import Line
from ppl.elaborate.text.outline import ARRAY_TYPES, Outline
from ppl.errors import ModelError, Unsupported, did_you_mean, quoted
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Dist, Expr, Index
from ppl.ir.graph import Graph, Node
from ppl.learning.parameters.records import Parameter
from ppl.syntax import tree as t
from ppl.syntax.printer import show


def choose(outline: Outline, names: Sequence[str], pinned: Collection[str]) -> tuple[list[str], list[str]]:
    """Give the `param`s that some names mean, and the variables whose tables they mean. No names mean all."""
    params = [name for name, line in outline.params.items() if _is_continuous(line.target.type)]
    tables = [name for name, lines in outline.lines.items() if any(map(_tables_in, lines)) or calls(lines)]
    pinned = outline.params.keys() & pinned
    for name in names:
        _check_can_be_fitted(outline, name, [*params, *tables], pinned)
    chosen = set(names) or {*params, *tables} - pinned
    if not chosen:
        message = "there is nothing to fit: the model has no `Table`, and no `param` that is not pinned"
        hint = "declare what to estimate, as in `param mu`; for a variable with a prior, use `infer` or `map`"
        raise ModelError(message, hint=hint)
    return [name for name in params if name in chosen], [name for name in tables if name in chosen]


def _check_can_be_fitted(outline: Outline, name: str, candidates: Sequence[str], pinned: Collection[str]) -> None:
    span = outline.defined.get(name)
    if name in pinned:
        hint = f"free it with `given({name}=None)`; a value to start from goes in the model: `param {name} = ...`"
        raise ModelError(f"`{name}` is pinned to the value that it was given", span, hint)
    if name in candidates:
        return
    if name in outline.params:
        raise Unsupported(f"`{name}` takes whole numbers or labels, which cannot be fitted", span)
    hint = did_you_mean(name, candidates) or f"the model has {quoted(candidates) or 'none'}"
    raise ModelError(f"`{name}` is neither a `param` nor drawn from a `Table`", span, hint)


def _tables_in(line: Line) -> list[Any]:
    if isinstance(line.value, t.DenseTable):
        return [line.value]
    return [part for part in t.walk(line.value) if is_table(part)]


def _is_continuous(written_type: t.Expr | None) -> bool:
    if isinstance(written_type, t.Subscript):
        written_type = written_type.base
    match written_type:
        case t.Name(id=word) | t.Call(function=word):
            return word in ("real", "positive", "unit", *ARRAY_TYPES)
    return written_type is None


# In the text


def free_in_text(outline: Outline, params: Collection[str], tables: Collection[str]) -> Outline:
    """Make `params` unknowns, and put uniform rows in the empty `Table`s of the variables in `tables`."""
    statements: list[t.Statement] = []
    for line in outline.statements:
        if isinstance(line, Line) and line.target.name in tables and any(map(is_blank, t.walk(line.value))):
            statements.append(replace(line, value=_with_uniform_tables(line.value)))
        elif isinstance(line, t.Declaration) and line.target.name in params:
            statements += _as_unknown(line, params)
        else:
            statements.append(line)
    return Outline(statements, outline.functions, outline.written)


def _present_value(name: str) -> str:
    """Name the constant that holds a free parameter's present value."""
    return name + "`present"


def _as_unknown(line: t.Declaration, params: Collection[str]) -> list[t.Statement]:
    span = line.span
    target = line.target
    flat = t.Call(span, "Flat", ())
    if line.value is None:
        return [Line(span, target, True, flat, None)]
    name = _present_value(target.name)
    constant = replace(line, target=replace(target, name=name), value=_reading_present_values(line.value, params))
    value: t.Expr = t.Name(span, name)
    if target.subscripts:
        value = t.Subscript(span, value, target.subscripts)
    prior = t.If(span, t.Number(span, True), flat, value)  # the branch that is not taken gives it the value's axes
    return [constant, Line(span, target, True, prior, None)]


def _reading_present_values(part: Any, params: Collection[str]) -> Any:
    if isinstance(part, t.Name) and part.id in params:
        return t.Name(part.span, _present_value(part.id))
    return t.map_children(part, lambda child: _reading_present_values(child, params))


def _with_uniform_tables(part: Any) -> Any:
    if is_blank(part):
        return Blank(part.span, part.args, ())
    return t.map_children(part, _with_uniform_tables)


# In the graph


def free_in_graph(
    graph: Graph, outline: Outline, statements: Sequence[t.Statement], params: Sequence[str], tables: Sequence[str]
) -> tuple[Graph, dict[str, Parameter]]:
    """Take the graph of a text whose `params` are free, and free its tables too. Give it with all the parameters."""
    by_owner = {name: [_declared_parameter(graph, graph.nodes[name])] for name in params}
    for owner in tables:
        by_owner[owner] = _table_parameters(graph, owner, outline.lines[owner], statements)
    parameters: dict[str, Parameter] = {}
    for name in outline.defined:  # in the order of the text
        parameters |= {parameter.name: parameter for parameter in by_owner.get(name, ())}
    if not parameters and not any(calls(outline.lines[owner]) for owner in tables):
        message = "there is nothing to fit: the rows of these tables are expressions"
        raise ModelError(message, hint="fit their parameters")

    unknowns = {name: as_observed(parameter.node) for name, parameter in parameters.items()}
    constants = {name: value for name, value in graph.constants.items() if name not in parameters}
    graph = replace(graph, nodes={**graph.nodes, **unknowns}, constants=constants, cache={}, probes={})
    return graph, parameters


def _declared_parameter(graph: Graph, node: Node) -> Parameter:
    assert isinstance(node.body, Dist)
    if not graph.is_constant(node.body):
        hint = "write one as a function of the other, as in `b = a + gap` with `param gap: positive`"
        raise Unsupported(f"the bounds of `{node.name}` depend on something that is being fitted", node.span, hint)
    low, high = (_bound(graph, node, bound) for bound in node.body.args[-2:])
    if not np.all(low < high):
        raise ModelError(f"the type of `{node.name}` leaves it no values", node.span, "put the lower bound first")
    value = graph.constants.get(_present_value(node.name))
    if value is not None:
        value = np.array(value, dtype=float)
        if not np.isfinite(value).all():
            raise ModelError(f"`{node.name}` starts from a value that is missing or infinite", node.span)
    is_constrained_array = node.type in ARRAY_TYPES and node.type != "vector"
    kind = node.type if is_constrained_array else "real"
    return Parameter(node, node.name, kind, value, low, high)


def _bound(graph: Graph, node: Node, bound: Expr) -> np.ndarray:
    """Evaluate a bound. One that is the same in every cell needs no lengths, so it holds for any."""
    scope = Scope(graph.constants)
    return np.asarray((scope.over(node.axes) if bound.free else scope).evaluate(bound), float)


def _table_parameters(
    graph: Graph, owner: str, lines: Sequence[Line], statements: Sequence[t.Statement]
) -> list[Parameter]:
    """Give a parameter for each of a variable's tables whose rows are numbers."""
    nodes: list[Node] = []
    while (name := f"{owner}`table{len(nodes)}") in graph.nodes:
        nodes.append(graph.nodes[name])
    written = [table for line in lines for table in _tables_in(line)]
    parameters = []
    for node, title in zip(nodes, _titles(owner, nodes, statements), strict=True):
        table = next(table for table in written if table.span is node.span)
        if isinstance(table, t.Call):  # it is written with no rows
            parents = table.args
            value = None
        else:
            parents = table.parents
            value = graph.constants[node.name]
        names = [*map(_axis_name, parents), owner]
        axes = tuple(Index(name, index.domain) for name, index in zip(names, node.axes, strict=True))
        parameters.append(Parameter(replace(node, axes=axes), title, "simplex", value))
    return parameters


def _axis_name(parent: t.Expr) -> str:
    """The parent `y[i]` gives the name `y`, and `z[t-1]` stays as it is."""
    match parent:
        case t.Name(id=name):
            return name
        case t.Subscript(base=t.Name(id=name), items=items) if all(isinstance(item, t.Name) for item in items):
            return name
    return parent.span.text


def _titles(owner: str, tables: Sequence[Node], statements: Sequence[t.Statement]) -> list[str]:
    """One table takes its variable's name. Several take their lines' left sides, numbered if even those are alike."""
    if len(tables) == 1:
        return [owner]
    left_sides: dict[int, str] = {}
    for line in statements:
        if isinstance(line, t.Definition) and line.target.name == owner:
            left_side = show(replace(line.target, type=None))
            left_sides |= {id(part.span): left_side for part in t.walk(line.value)}
    plain = [left_sides.get(id(table.span), owner) for table in tables]
    titles = []
    for n, title in enumerate(plain):
        if plain.count(title) > 1:
            title += f"#{plain[: n + 1].count(title)}"
        titles.append(title)
    return titles
