"""Check the user's starting values against the types of what they start."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.distributions.bijectors import JOINT_TYPES
from ppl.errors import DataError
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.evaluate import Scope
from ppl.ir.faults import first_cell
from ppl.ir.graph import Graph, Node

#: Values at which to start some unknowns, with NaN in the cells that have none.
Init = Mapping[str, np.ndarray]

_ROUNDING = 1e-3  # as of probabilities that are written to a few digits


def joint_type(node: Node) -> str | None:
    """Name the type that ties a node's elements together, if its declaration or its distribution gives it one."""
    types = [branch.family.event_type for branch in branches(node.expr) if isinstance(branch, ir.Dist)]
    return next((name for name in [*types, node.type] if name in JOINT_TYPES), None)


def require_supported(graph: Graph, node: Node, values: np.ndarray) -> None:
    """Refuse values that an unknown's distribution cannot give, whatever the other unknowns are."""
    scope = Scope(graph.constants).over(node.axes)
    lows: list[Any] = []
    highs: list[Any] = []
    for dist in branches(node.expr):
        if isinstance(dist, ir.Dist) and not node.event_rank and not dist.family.circular:
            low, high = zip(dist.family.support(*dist.args[:-2]), dist.args[-2:], strict=True)
            lows.append(np.max([scope.full(end) for end in (*low, ir.NEVER) if graph.is_constant(end)], axis=0))
            highs.append(np.min([scope.full(end) for end in (*high, ir.INF) if graph.is_constant(end)], axis=0))
    kind = "ordered" if node.ordered else joint_type(node) or "real"
    require_type(node, values, kind, np.min(lows or [-np.inf], axis=0), np.max(highs or [np.inf], axis=0))


def require_type(node: Node, values: np.ndarray, kind: str, low: Any, high: Any) -> None:
    """Refuse values that lie outside some bounds, or that are no simplex, say, if that is their `kind`."""
    is_outside = (values < low) | (values > high)
    if is_outside.any():
        cell = first_cell(is_outside, values.shape)
        least, greatest = (np.broadcast_to(end, values.shape)[cell] for end in (low, high))
        limit = f"below {least:g}" if values[cell] < least else f"above {greatest:g}"
        raise DataError(
            f"`init` starts `{node.show_cell(cell)}` at {values[cell]:g}, but it cannot be {limit}", node.span
        )
    if kind == "real":
        return

    event_shape = values.shape[-JOINT_TYPES[kind].rank :] if kind in JOINT_TYPES else values.shape[-1:]
    for event in values.reshape(-1, *event_shape):
        if np.isnan(event).all():
            continue
        if np.isnan(event).any():
            raise DataError(f"`init` gives only a part of `{node.name}`, whose elements go together", node.span)
        fault = _fault(event, kind)
        if fault:
            raise DataError(f"`init` starts `{node.name}` at values that {fault}", node.span)


def _fault(event: np.ndarray, kind: str) -> str | None:
    """Say what keeps a vector or a matrix from being of a kind."""
    if kind == "ordered":
        return "do not increase" if np.any(np.diff(event) < 0) else None
    if kind == "simplex":
        is_simplex = event.min() >= 0 and abs(event.sum() - 1) <= _ROUNDING
        return None if is_simplex else "are not probabilities that sum to 1"
    if not np.allclose(event, event.T, atol=0) or np.linalg.eigvalsh(event)[0] <= 0:
        return "are not symmetric and positive definite"
    if kind == "correlation" and not np.allclose(np.diag(event), 1):
        return "lack a correlation matrix's ones on the diagonal"
    return None
