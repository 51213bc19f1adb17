"""Write out computed names, but read their observed cells as data.

Given `won[g] = a[g] > b[g]` for a game that was won, `100 * won[g]` is 100. Writing out the comparison there would
make it a function of the block, and a normal approximation of the block does not keep to the comparison.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ppl.infer.log_joint import LogJoint
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.graph import Node
from ppl.ir.inlining import Inliner


def observing_inliner(problem: Problem, names: Collection[str]) -> Inliner:
    """Give an inliner of the deterministic nodes among some names, whose definitions serve for missing cells alone."""
    graph = problem.graph
    inliner = Inliner(graph)
    for step in graph.steps:
        if isinstance(step, str) and step in names and graph.nodes[step].role == "deterministic":
            inliner.add(_observed_first(graph.nodes[step], problem.evidence.values.get(step)))
    return inliner


def _observed_first(node: Node, values: np.ndarray | None) -> Node:
    if values is None or not (node.discrete or node.domain):
        return node
    is_missing = ir.lookup(np.asarray(np.isnan(values)), *node.axes)
    return replace(node, body=ir.select(is_missing, node.body or ir.FAULT, ir.lookup(values, *node.axes)))


def written_out(joint: LogJoint, inliner: Inliner) -> LogJoint:
    """Give the same density with no read of the inliner's nodes. An observed one keeps its definition for its term."""
    observed = {name: inliner.node(node) for name, node in joint.nodes.items() if name in joint.evidence.values}
    inlined = joint.inlined(inliner)
    return replace(inlined, nodes={**inlined.nodes, **observed})
