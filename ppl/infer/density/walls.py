"""The bounds that data puts on an unknown which is an end of its support.

In `y[i] ~ Pareto(m, a)`, the likelihood rises with `m` up to the least `y`, and is zero from there on. A sampler that
follows gradients would run into that wall at every step, so the wall is made an end of the unknown's own interval.
"""

from __future__ import annotations

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Dist, Expr, apply, select
from ppl.ir.graph import Evidence, Graph, Node


def within_walls(graph: Graph, evidence: Evidence, node: Node, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """Narrow a node's bounds by the data. Where that would leave nothing, the fault in the data is reported later."""
    for name, values in evidence.values.items():
        child = graph.nodes[name]
        dist = child.body
        if node.name not in child.parents or not isinstance(dist, Dist) or dist.family.discrete or child.event_rank:
            continue
        least, greatest = dist.family.support(*dist.args[:-2])
        if _is_cell_of(graph, node, least):
            wall = _least_in_each_cell(graph, node, child, least, values)
            high = select(low < wall, apply("min", high, wall), high)
        if _is_cell_of(graph, node, greatest):
            wall = -_least_in_each_cell(graph, node, child, greatest, -values)
            low = select(wall < high, apply("max", low, wall), low)
    return low, high


def _is_cell_of(graph: Graph, node: Node, end: Expr) -> bool:
    return isinstance(end, ir.Read) and end.name == node.name and all(map(graph.is_constant, end.args))


def _least_in_each_cell(graph: Graph, node: Node, child: Node, read: Expr, values: np.ndarray) -> Expr:
    """For each cell of a node, the least of the values of the child's cells that read it."""
    scope = Scope(graph.constants).over(child.axes)
    cells = scope.full(ir.flat_position(read.args, node.shape))
    values = np.broadcast_to(values, scope.shape)
    counts = (scope.full(child.defined) == 1) & ~np.isnan(values) & ~np.isnan(cells)
    least = np.full(node.shape, np.inf)
    np.minimum.at(least.reshape(-1), cells[counts].astype(np.intp), values[counts])
    return ir.lookup(least, *node.axes)
