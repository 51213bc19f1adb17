"""Fit the `observe` lines to an online filter's window, which takes each step once and cannot go back."""

from __future__ import annotations

from ppl.elaborate.context import Context
from ppl.elaborate.time.horizon import Horizon, Window
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import Event, Graph
from ppl.ir.traversal import walk


def for_window(
    context: Context, graph: Graph, events: list[Event], horizon: Horizon | None
) -> tuple[list[Event], tuple[Event, ...]]:
    """Sort the events into those that may become the values of cells, and those that must stay events.

    As a value, `observe z[t-2] == 1` would lie in a cell that the filter has passed by the time it is known.
    """
    if not isinstance(horizon, Window):
        return events, ()
    time = context.axis(horizon.index).domain
    shifted = tuple(event for event in events if any(_is_of_other_step(part, graph, time) for part in walk(event.expr)))
    return [_before_last_step(event, time) for event in events if event not in shifted], shifted


def _is_of_other_step(part: ir.Expr, graph: Graph, time: Domain) -> bool:
    if not isinstance(part, ir.Read) or part.name in graph.constants:
        return False
    pairs = zip(graph.nodes[part.name].axes, part.args, strict=True)
    return any(axis.domain is time and step.free and not isinstance(step, ir.Index) for axis, step in pairs)


def _before_last_step(event: Event, time: Domain) -> Event:
    """Keep a `where` off the window's last step, so that a variable is never wholly observed in some windows only."""
    for index in event.plates:
        if index.domain is time and index in event.guard.free:
            return event._replace(guard=event.guard & (index < time.size - 1))
    return event
