"""Choose the turn of an angle that has no type, from its data and from the limits that `observe` lines put on it.

The density is the same in any turn. But bounds, missing cells and replicates must be in that of the data. The choice is
kept among the labels that the model has seen, so that a prediction or a prior, which lacks the data, makes it too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.distributions.circular import TURN, WIDEST_ANGLE
from ppl.elaborate.context import Context, Seen
from ppl.errors import DataError, ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr
from ppl.ir.graph import Evidence, Graph, Node
from ppl.ir.traversal import walk

#: Follows a variable's name, in the key under which the start of its turn is kept.
TURN_KEY = "`turn"
#: By how much data that was rounded may pass the end of a turn.
_ROUNDING = WIDEST_ANGLE - TURN


def start_of_turn(context: Context, name: str) -> float:
    (start,) = context.seen_before.get(name + TURN_KEY, [-math.pi])
    return float(start)


def is_untyped_angle(distribution: Expr) -> bool:
    families = [branch.family for branch in branches(distribution) if isinstance(branch, ir.Dist)]
    return any(family.circular and family.observable for family in families)


def untyped_angles(graph: Graph) -> list[str]:
    random = [node for node in graph.nodes.values() if node.role == "random" and not node.discrete]
    return [node.name for node in random if is_untyped_angle(node.expr)]


def turns_told(context: Context, graph: Graph, evidence: Evidence) -> Seen:
    """Where the turn starts, for each angle whose evidence tells that and has not told the same before."""
    turns = {}
    for name in untyped_angles(graph):
        was_told = name + TURN_KEY in context.seen_before
        start = _start_told(graph, evidence, graph.nodes[name], was_told)
        if start is not None and (not was_told or start != start_of_turn(context, name)):
            turns[name + TURN_KEY] = frozenset([start])
    return turns


def _start_told(graph: Graph, evidence: Evidence, node: Node, was_told: bool) -> float | None:
    data = _finite(evidence.values.get(node.name, ()))
    low, high = evidence.bounds.get(node.name, (-np.inf, np.inf))
    numbers = np.concatenate([data, _finite(low), _finite(high), *_limits_in_events(graph, evidence, node)])
    if not len(numbers) or np.any(np.abs(data) > WIDEST_ANGLE):  # which is refused later, as data in degrees
        return None
    least = float(numbers.min())
    greatest = float(numbers.max())
    usual = [start for start in (-math.pi, 0.0) if start - _ROUNDING <= least and greatest <= start + WIDEST_ANGLE]
    if len(usual) == 1:
        return usual[0]

    if not usual and (greatest - least > WIDEST_ANGLE or max(-least, greatest) > WIDEST_ANGLE):
        message = f"the data and bounds of `{node.name}` run from {least:g} to {greatest:g}, which is not one turn"
        hint = "bring them all between 0 and 2 * pi; for an arc across the ends, observe `y > 6 or y < 0.5`"
        raise DataError(message, node.span, hint)
    has_open_arc = np.any(np.isfinite(low) != np.isfinite(high))
    if has_open_arc and (not usual or (len(data) and not was_told)):
        message = f"`{node.name}` is bounded on one side only, and its data does not show where its range ends"
        raise DataError(message, node.span, "give it the type `real(0, 2 * pi)` or `real(-pi, pi)`, or another turn")
    return None if usual else (least + greatest) / 2 - math.pi


def _limits_in_events(graph: Graph, evidence: Evidence, node: Node) -> Iterator[np.ndarray]:
    """The constants that a node is compared with in events that are no plain bounds, such as `y > 6 or y < 0.5`."""
    for event in evidence.events:
        comparisons = [part for part in walk(event.expr) if isinstance(part, ir.Apply) and part.op in ("lt", "le")]
        for comparison in comparisons:
            for read, limit in (comparison.args, comparison.args[::-1]):
                counted = ir.select(event.guard, limit, ir.INF)
                is_known = graph.is_constant(counted) and counted.free <= set(event.plates)
                if isinstance(read, ir.Read) and read.name == node.name and is_known:
                    yield _finite(Scope(graph.constants).over(event.plates).full(counted))


def _finite(values: object) -> np.ndarray:
    numbers = np.asarray(values, dtype=float).ravel()
    return numbers[np.isfinite(numbers)]


def within_usual_turn(angle: Expr, span: Span) -> Expr:
    """The point of a `logcdf` or `logccdf`, which has no variable to choose another turn than that from -π."""

    def error(value: float) -> ModelError:
        message = f"the tails of VonMises are those from -pi to pi, but this angle is {value:g}"
        return ModelError(message, span, "for angles from 0 to 2 * pi, take `pi` off both the angle and the mean")

    return ir.check(angle, ir.apply("abs", angle) <= math.pi + _ROUNDING, error, angle)
