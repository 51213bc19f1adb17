"""Trace a NaN back to its cause, and put that in the user's terms.

Evaluation marks a fault and carries on, which keeps it fast. Only when a marked cell is needed is that one cell
evaluated again, down the path that the NaN took. A *point* here is a scope of one cell.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Error, MissingInput, ModelError, Span, Unsupported
from ppl.ir import expr as ir
from ppl.ir.domain import tidy
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr
from ppl.ir.graph import CASE, Node
from ppl.ir.layout import labels_at
from ppl.ir.ops import faults
from ppl.ir.ranges import offset_from
from ppl.syntax.printer import show_label, show_name

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^", "mod": "%"}


class _Cause(NamedTuple):
    """An expression, and a point at which it is NaN."""

    expr: Expr
    point: Scope


def first_cell(mask: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The positions of the first cell in which a mask is true."""
    if not shape:
        return ()
    return np.unravel_index(np.argmax(np.broadcast_to(mask, shape)), shape)


def checked(expr: Expr, scope: Scope, nodes: Mapping[str, Node], span: Span | None) -> Any:
    """Evaluate an expression all of whose cells are needed."""
    values = scope.evaluate(expr)
    mask = faults(values)
    if mask is not None:
        raise blame(expr, scope, mask, nodes, span)
    return values


def blame(expr: Expr, scope: Scope, mask: Any, nodes: Mapping[str, Node], span: Span | None) -> Error:
    """The error behind the first cell of `mask`, in which `expr` is NaN."""
    start = scope.where(first_cell(mask, scope.shape))
    point = start
    while True:
        span = expr.span or span
        cause = _faulty_part(expr, point) or _faulty_definition(expr, point, nodes)
        if cause is None:
            break
        expr, point = cause
    error = _describe(expr, point, nodes, span)
    return type(error)(error.message + _show_point(start), error.span, error.hint, error.also)


def not_finite(node: Node, name: str, span: Span | None) -> Unsupported:
    """The error for exact inference that would have to sum over a cell with infinitely many values."""
    if node.discrete:
        kind = "has no known bound on its values"
        hint = "observe it, or give it a finite type such as `0..50`"
    else:
        kind = "is continuous"
        hint = "observe it, give it a finite prior, or let `infer` sample it"
    message = f"`{name}` is unknown and {kind}, and exact inference sums over finite variables only"
    return Unsupported(message, span or node.span, hint)


# Following a fault


def _faulty_part(expr: Expr, point: Scope) -> _Cause | None:
    """The argument from which an expression has its fault, or None if the fault starts here."""
    if expr.binds:
        body = ir.select(*expr.args, 0) if isinstance(expr, ir.Reduce) else expr.args[0]
        inner = point.over(expr.binds)
        mask = faults(inner.evaluate(body))
        if mask is None:
            return None
        return _Cause(body, inner.where(first_cell(mask, inner.shape)))
    for part in _suspects(expr, point):
        if isinstance(part, ir.Array):
            cause = _faulty_part(part, point)
            if cause is not None:
                return cause
        elif np.isnan(point.evaluate(part)).any():
            return _Cause(part, point)
    return None


def _suspects(expr: Expr, point: Scope) -> Sequence[Expr]:
    """The arguments that bear on an expression's value at a point."""
    if isinstance(expr, ir.Check):
        _, ok, *shown = expr.args
        if shown and point.evaluate(ok) == 0:
            return shown
    if isinstance(expr, ir.Select):
        for condition, value in expr.cases:
            if point.evaluate(condition) != 0:  # it is true, or a fault
                return condition, value
        return [expr.default]
    return expr.args


def _faulty_definition(expr: Expr, point: Scope, nodes: Mapping[str, Node]) -> _Cause | None:
    """For a read of a computed cell that is a fault: the expression that it was computed from."""
    if type(expr) is not ir.Read or expr.name not in nodes:
        return None
    node = nodes[expr.name]
    if node.role != "deterministic" or len(expr.args) != len(node.axes):
        return None
    if not all(name in point.arrays for name in node.parents):
        return None
    positions = [int(point.evaluate(subscript)) for subscript in expr.args]
    cell = Scope(point.arrays, dict(zip(node.axes, positions, strict=True)))
    if cell.evaluate(node.defined) == 1 and np.isnan(cell.evaluate(node.expr)):
        return _Cause(node.expr, cell)
    return None


# Putting it into words


def _show_point(point: Scope) -> str:
    """The user's indexes at a point, as in " (at i = 3, row 7)", or nothing if it has none."""
    indexes = [index for index in point.indexes if not index.name.startswith("_")]
    labels = labels_at(indexes, [point.indexes[index] for index in indexes])
    words = []
    for index, label in zip(indexes, labels, strict=True):
        if index.name == CASE:
            words.append(f"row {label}")
        elif "`" not in index.name:
            words.append(f"{index.name} = {show_label(label)}")
    return f" (at {', '.join(words)})" if words else ""


def _describe(expr: Expr, point: Scope, nodes: Mapping[str, Node], span: Span | None) -> Error:
    """The error for the expression at which a fault starts."""
    values = [float(point.evaluate(arg)) for arg in expr.args if not isinstance(arg, ir.Array)]
    match expr:
        case ir.Check():
            _value, _ok, *shown = values
            return expr.error(*shown)
        case ir.Within():
            has_lines = expr.name in nodes and nodes[expr.name].body is not None
            return _outside(expr, values[0], point, has_lines)
        case ir.Read() if expr.name in nodes and not nodes[expr.name].is_inner_value:
            node = nodes[expr.name]
            leading = len(values) - len(node.axes)  # a sampler's reads have the draw as one more subscript, in front
            cell = [int(position) for position in values[leading:]]
            return _absent(node, cell, point, span)
        case ir.Call():
            needs = "symmetric and positive definite" if expr.op in ("cholesky", "logdet") else "invertible"
            return ModelError(f"`{expr.op}` is given a matrix that is not {needs}", span)
        case ir.Apply():
            return ModelError(f"this comes to `{_formula(expr.op, values)}`, which is not a number", span)
    return ModelError("this is not a number", span, "look for 0 / 0, or the log or root of a negative number")


def _formula(op: str, values: Sequence[float]) -> str:
    shown = [f"{value:g}" for value in values]
    if op in _SYMBOLS:
        return f" {_SYMBOLS[op]} ".join(shown)
    return f"{op}({', '.join(shown)})"


def _outside(expr: ir.Within, position: float, point: Scope, has_lines: bool) -> Error:
    """The error for a subscript that is no position along its axis."""
    domain = expr.domain
    if position % 1:
        value = position + (domain.origin or 0)
        return ModelError(f"a subscript must be a label, and this one is {value:g}", expr.span)
    if position >= domain.size:
        edge = f"after the last label, {show_label(domain.labels[-1])}"
    else:
        edge = f"before the first label, {show_label(domain.labels[0])}"
    wanted = "a step"
    if isinstance(domain.labels, range):
        wanted = f"{tidy(position + domain.labels.start)},"
    hint = _hint_for_offset(expr, position, point, has_lines) or f"the labels are {domain}"
    name = expr.name if "`" in expr.name else f"`{show_name(expr.name)}`"  # it may be the text of an expression
    return ModelError(f"this reads {name} at {wanted} {edge}", expr.span, hint)


def _hint_for_offset(expr: ir.Within, position: float, point: Scope, has_lines: bool) -> str | None:
    """How to keep a subscript such as `t - 2` inside its plate, or None if it has another form."""
    subscript = expr.args[0]
    for index in subscript.free:
        if index.domain == expr.domain and offset_from(subscript, index) is not None:
            break
    else:
        return None
    here = int(point.evaluate(index))
    comparison, sign = ("> first", "+") if position < 0 else ("< last", "-")
    condition = f"{index.name} {comparison}"
    steps = int(abs(position - here))
    if steps > 1:
        condition += f" {sign} {steps - 1}"
    hint = f"end this line with `where {condition}`"
    if has_lines:
        label = show_label(expr.domain.labels[here])
        name = show_name(expr.name)
        hint = f"add a line for `{name}[{label}]`, or {hint}"
        if position < 0 and label == "0":
            return f"if your first step is `{name}[1]`, add `plate {index.name} in 1..n`; otherwise {hint}"
    return hint


def _absent(node: Node, cell: list[int], point: Scope, span: Span | None) -> Error:
    """The error for a read of a cell that holds no value."""
    name = node.show_cell(cell)
    if node.body is None:
        hint = "fill it in, give it a distribution with a `~` line, or leave the cell out with `where`"
        return MissingInput(f"`{name}` is missing, and is read here", span, hint)
    at_cell = point.at(dict(zip(node.axes, cell, strict=True)))
    if at_cell.evaluate(node.defined) != 1:
        hint = f"add a line for `{name}`"
        if node.role == "random":
            hint += ", or give its value as data"
        return ModelError(f"`{name}` is read here, but no line defines it", span, hint)
    return not_finite(node, name, span)
