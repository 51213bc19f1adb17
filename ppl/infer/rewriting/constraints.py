"""Write each equality on real unknowns as an observation that has no noise, which the Gaussian engine can take.

    observe a + b == 3        becomes        gap = a + b - 3, which is observed to be 0

So the evidence of an equality is the density, at zero, of the difference between its sides.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.problem import Problem, with_lines
from ppl.ir.equalities import is_constraint
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Evidence, Node

GAP = "observe`gap"  # messages show it as `observe`


def with_gaps(problem: Problem) -> Problem:
    """Give the model that has an observed line in the place of each constraint, or the model itself if it has none."""
    graph = problem.graph
    evidence = problem.evidence
    values = dict(evidence.values)
    others = []
    gaps: list[Node] = []
    for event in evidence.events:
        if not is_constraint(graph, evidence, event):
            others.append(event)
            continue
        left, right = event.expr.args
        gap = Node(f"{GAP}{len(gaps)}", "random", event.plates, event.span, left - right, defined=event.guard)
        scope = Scope(graph.constants).over(event.plates)
        applies = np.broadcast_to(checked(event.guard, scope, graph.nodes, event.span), scope.shape)
        values[gap.name] = np.where(applies, 0.0, np.nan)
        gaps.append(gap)
    if not gaps:
        return problem
    return with_lines(problem, gaps)._replace(evidence=Evidence(values, evidence.bounds, tuple(others)))
