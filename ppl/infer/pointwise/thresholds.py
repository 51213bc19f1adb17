"""The probability of a comparison such as `z[i] > c`, with the row's own continuous unknown `z[i]` integrated out.

Every draw of `z[i]` agrees with what was observed, so given those draws the likelihood would be 1 in any model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ppl.distributions.densities import log_probability
from ppl.infer.log_joint import relevant
from ppl.infer.pointwise.observations import inliner_for, own_read
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.degree import degree
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Node
from ppl.ir.traversal import replace_reads, walk


class Thresholds:
    """Finds the unknowns that one comparison alone reads."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._inline = inliner_for(problem)
        graph = problem.graph
        names = relevant(graph, problem.evidence) - self._inline.nodes.keys()
        lines = [graph.nodes[name].expr for name in names] + [event.expr for event in problem.evidence.events]
        #: For each name, how many lines read it.
        self._readers = Counter(name for line in lines for name in self._inline(line).names)

    def log_chance(self, condition: Expr, holds: Expr, plates: Sequence[Index], others: Sequence[Expr]) -> Expr | None:
        """The log probability that a condition is true where `holds` is, and false elsewhere; if ppl can give it.

        `others` are the conditions that take its place in other cells of the plates, and may read the same unknown.
        """
        condition = self._inline(condition)
        if not isinstance(condition, ir.Apply) or condition.op not in ("lt", "le"):
            return None
        left, right = condition.args
        margin = right - left
        lines = [condition, *map(self._inline, others)]
        for name in sorted(margin.names):
            node = self._problem.graph.nodes[name]
            read = own_read(margin, plates, node)
            if read is not None and self._is_private(node, read, lines) and degree(margin, [name]) == 1:
                return _log_sign(margin, holds, read, node.definition(read))
        return None

    def _is_private(self, node: Node, read: ir.Read, lines: Sequence[Expr]) -> bool:
        """Whether a node is a plain continuous unknown that only some lines read, and each in the same cell."""
        evidence = self._problem.evidence
        is_plain = node.role == "random" and not (node.discrete or node.event_rank or node.ordered or node.field)
        has_evidence = node.name in evidence.values or node.name in evidence.bounds
        readers = [line for line in lines if node.name in line.names]
        if not is_plain or has_evidence or self._readers[node.name] != len(readers):
            return False
        reads = [part for line in readers for part in walk(line) if isinstance(part, ir.Read)]
        return all(other.args == read.args for other in reads if other.name == node.name)


def _log_sign(margin: Expr, is_positive: Expr, read: ir.Read, distribution: Expr) -> Expr:
    """The log probability that a margin, which is a straight line in the cell that is read, has a given sign."""
    intercept = replace_reads(margin, [read.name], lambda _: ir.ZERO)
    slope = replace_reads(margin, [read.name], lambda _: ir.ONE) - intercept
    root = -intercept / slope
    above = log_probability(distribution, root, ir.INF)
    below = log_probability(distribution, ir.NEVER, root)
    return select(ir.equal(slope > 0, is_positive), above, below)
