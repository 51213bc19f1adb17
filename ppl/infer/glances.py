"""Quick looks at a graph, which tell the planner whether a method for some special structure is worth importing."""

from __future__ import annotations

import math

from ppl.distributions.discrete import CATEGORICAL
from ppl.ir import expr as ir
from ppl.ir.graph import Graph, Node

#: A model with fewer cells than this is quick to eliminate, however they are joined.
FEWEST_CELLS = 20
#: Going through fewer assignments than this, times their sources, is quick.
FEWEST_ASSIGNMENTS = 1e5
FEWEST_VALUES = 4  # of a selector
_MOST_SELECTED = 12  # cells of selectors, whose subsets are gone through


def may_have_findings(graph: Graph) -> bool:
    """Whether some two-valued variable has several causes, and no table."""
    key = "may have findings"
    if key not in graph.probes:
        nodes = [graph.nodes[name] for name in graph.variables]
        has_gate = any(node.domain and node.domain.size == 2 and has_several_causes(graph, node) for node in nodes)
        graph.probes[key] = has_gate and sum(math.prod(node.shape) for node in nodes) >= FEWEST_CELLS
    return graph.probes[key]


def has_several_causes(graph: Graph, node: Node) -> bool:
    """Whether a cell of a node may read several unknown cells, other than through a table."""
    if isinstance(node.body, ir.Dist) and node.body.family is CATEGORICAL:
        return False
    parents = [graph.nodes[name] for name in node.parents if name not in graph.constants]
    if len(parents) != 1:
        return len(parents) > 1
    (parent,) = parents
    return parent.role == "deterministic" or parent.axes != node.axes


def selectors(graph: Graph) -> list[str]:
    """The variables that may each pick one of many sources, if going through their assignments would be slow."""
    key = "selectors"
    if key not in graph.probes:
        is_plain = graph.case is None and not graph.fields and len(graph.finite_scalars) < len(graph.variables)
        graph.probes[key] = _selectors(graph) if is_plain else []
    return graph.probes[key]


def _selectors(graph: Graph) -> list[str]:
    names = []
    cells = 0
    log_assignments = 0.0
    most_values = 1
    for name in graph.variables:
        node = graph.nodes[name]
        if node.domain is None or node.role != "random" or node.domain.size < FEWEST_VALUES:
            continue
        count = math.prod(node.shape)
        if count <= min(node.domain.size, _MOST_SELECTED) and node.defined is ir.TRUE and graph.is_constant(node.expr):
            names.append(name)
            cells += count
            log_assignments += count * math.log(node.domain.size)
            most_values = max(most_values, node.domain.size)
    is_slow = log_assignments + math.log(most_values) >= math.log(FEWEST_ASSIGNMENTS)
    return names if is_slow and cells <= _MOST_SELECTED else []
