"""A range that holds every value of an expression of the model, from the supports of the variables that it reads."""

from __future__ import annotations

from ppl.infer.counts.lowering.cells import outcomes_of
from ppl.infer.counts.lowering.formulas import Form
from ppl.infer.counts.lowering.intervals import EVERYTHING, Box, Interval
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.graph import Graph, Node
from ppl.ir.traversal import replace_reads

#: Definitions and parents are followed this far, which also ends a recurrence.
_DEEPEST = 4


def range_of(graph: Graph, expr: Expr, depth: int = 0) -> Interval:
    """For a distribution, it is the range of its draws. All the cells of a variable share one range."""
    placeholders = {name: ir.counter(1) for name in expr.names if name not in graph.constants}
    ranges = [_of_node(graph, graph.nodes[name], depth) for name in placeholders]
    general = replace_reads(expr, placeholders, lambda read: placeholders[read.name])
    plates = [index for index in general.free if index not in placeholders.values()]
    ranges += [Interval(0.0, index.size - 1.0) for index in plates]
    box = Box(Form((general,), (*placeholders.values(), *plates), (), graph.constants), ranges, ())
    return box.over_branches(general, lambda branch: outcomes_of(box, branch))


def _of_node(graph: Graph, node: Node, depth: int) -> Interval:
    if node.domain is not None:
        return Interval(float(node.domain.values.min()), float(node.domain.values.max()))
    if node.body is None or node.event_rank or depth == _DEEPEST:
        return EVERYTHING
    return range_of(graph, node.body, depth + 1)
