"""The window of a time plate that an online filter works in: what runs along it, and how far back it reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ppl.elaborate.decimals import is_recurrence
from ppl.elaborate.program import Program
from ppl.elaborate.text.outline import Outline, mentions
from ppl.errors import ModelError, Unsupported, as_written
from ppl.ir import expr as ir
from ppl.ir.graph import Event, Graph, Node
from ppl.ir.order import components, offsets
from ppl.ir.ranges import narrowed
from ppl.ir.reads import guarded_reads
from ppl.ir.traversal import replace_reads
from ppl.syntax import tree as t

_END_OF_TIME = 2**52


def time_axes(names: Outline, index: str) -> dict[str, int]:
    """For each name that runs along time, which of its subscripts that is."""
    axes = {}
    for node in t.walk(*names.statements):
        match node:
            case t.Target(name=name, subscripts=items) | t.Subscript(base=t.Name(id=name), items=items):
                for axis, item in enumerate(items):
                    if _is_step(item, index):
                        axes[name] = axis
    return axes


def _is_step(subscript: t.Expr, index: str) -> bool:
    """Whether a subscript is a step in time, as `t` and `t-1` are, but `z[t]` is not."""
    if any(isinstance(part, t.Subscript) for part in t.walk(subscript)):
        return False
    return as_written(index) in map(as_written, mentions(subscript))


def window_index(program: Program, index: str) -> ir.Index:
    for node in program.graph.nodes.values():
        for axis in node.axes:
            if axis.name == index:
                return axis
    raise ModelError(f"no variable runs along the plate `{index}`", hint="name the index of time")


def reach_of(program: Program, index: str) -> int:
    """How many steps back the model reads. Lags add up, since one line may read another that reads further back."""
    time = window_index(program, index)
    _refuse_recurring_constants(program.graph, time)
    _refuse_growing_counts(program, time)
    return sum(
        _longest_lag(program.graph, expr, step) for expr, step in _along(program.graph, program.evidence.events, time)
    )


def _refuse_recurring_constants(graph: Graph, time: ir.Index) -> None:
    """A constant such as a running total is no part of the belief, so no window is long enough for it."""
    parents = {name: graph.nodes[name].parents for name in graph.constants if name in graph.nodes}
    for names in components(parents):
        node = graph.nodes[names[0]]
        if is_recurrence(names, parents) and _runs_along(node, time):
            raise Unsupported(f"`{node.name}` rests on all earlier steps", node.span, "give it to `update` as an input")


def _refuse_growing_counts(program: Program, time: ir.Index) -> None:
    """The belief is a table of one size, so it cannot hold an unknown such as a running count, which has no bound."""
    graph = program.graph
    parents = {name: graph.nodes[name].parents for name in graph.variables}
    for names in components(parents):
        if not is_recurrence(names, parents) or not program.evidence.values.keys().isdisjoint(names):
            continue
        for node in (graph.nodes[name] for name in names):
            if node.discrete and node.domain is None and _runs_along(node, time):
                message = f"`{as_written(node.name)}` has no bound as the steps go on, so it cannot be filtered online"
                raise Unsupported(message, node.span, "cap it, as in `min(..., 50)`, or use `infer` with `filter=`")


def _longest_lag(graph: Graph, expr: ir.Expr, step: ir.Index) -> int:
    longest = 0
    for read, conditions in guarded_reads(expr, graph.nodes):
        for axis, subscript in zip(graph.nodes[read.name].axes, read.args, strict=True):
            if axis.domain is not step.domain:
                continue
            shifts = offsets(subscript, step, conditions, graph.constants)
            if shifts is None or (shifts > 0).any():
                hint = (
                    "online, a line reads its own step and steps a fixed distance before it; "
                    "for the first step, write `x[t]` on a line that ends in `where t == first`"
                )
                raise Unsupported(f"this read of `{read.name}` cannot be filtered online", read.span, hint)
            longest = max(longest, int(-shifts.min(initial=0)))
    return longest


def is_steady(program: Program, time: ir.Index) -> bool:
    """Whether, in this window and in all later ones, time only says which cells are read."""
    graph = program.graph
    built_in = program.evidence.values.keys() - program.replaceable
    if program.evidence.bounds or any(_runs_along(graph.nodes[name], time) for name in built_in):
        return False

    def without_time(read: ir.Read) -> ir.Expr:
        pairs = zip(graph.nodes[read.name].axes, read.args, strict=True)
        return ir.Read(read.name, [subscript for axis, subscript in pairs if axis.domain is not time.domain])

    for expr, step in _along(graph, program.observe_lines, time):
        from_here_on = narrowed(expr, step, range(_END_OF_TIME))
        if step in replace_reads(from_here_on, graph.nodes, without_time).free:
            return False
    return True


def _runs_along(node: Node, time: ir.Index) -> bool:
    return any(index.domain is time.domain for index in node.axes)


def _along(graph: Graph, events: Iterable[Event], time: ir.Index) -> Iterator[tuple[ir.Expr, ir.Index]]:
    """The expressions that repeat along time, each with its own index for that."""
    lines = [(node.expr, node.axes) for node in graph.nodes.values()]
    for event in events:
        lines.append((ir.select(event.guard, event.expr, 0), event.plates))
    for expr, axes in lines:
        for index in axes:
            if index.domain is time.domain:
                yield expr, index
