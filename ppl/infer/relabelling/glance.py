"""Rule most models out at a glance, before the search for their symmetries is even imported."""

from __future__ import annotations

from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown
from ppl.ir import expr as ir
from ppl.ir.traversal import walk


def may_mix(problem: Problem) -> bool:
    """A mixture has a finite unknown, or else a sum."""
    graph = problem.graph
    if not graph.has_continuous or not problem.has_evidence:
        return False
    nodes = [graph.nodes[name] for name in relevant(graph, problem.evidence)]
    if any(node.domain and node.role == "random" and is_unknown(problem, node.name) for node in nodes):
        return True
    exprs = [*(node.expr for node in nodes), *(event.expr for event in problem.evidence.events)]
    return any(isinstance(part, ir.Reduce) for expr in exprs for part in walk(expr))
