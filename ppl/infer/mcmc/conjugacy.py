"""Find the hidden nodes that Gibbs sampling can draw exactly, or integrate out."""

from __future__ import annotations

import contextlib

from ppl.errors import Unsupported
from ppl.infer.conjugate.pairs import Conjugate, conjugate
from ppl.infer.hidden import Hidden
from ppl.ir import expr as ir
from ppl.ir.graph import Node


def conjugates(hidden: Hidden) -> dict[str, Conjugate]:
    """The hidden nodes whose full conditional is in the family of their prior."""
    read_by_events = {name for term in hidden.observations if term.owner is None for name in term.expr.names}
    pairs = {}
    for name, node in hidden.nodes.items():
        if name not in read_by_events and _may_be_conjugate(hidden, node):
            with contextlib.suppress(Unsupported):
                pairs[name] = conjugate(node, hidden.children(name))
    return pairs


def _may_be_conjugate(hidden: Hidden, node: Node) -> bool:
    """Whether a node is continuous and drawn whole, and neither it nor an observed child is censored."""
    bounds = hidden.evidence.bounds
    if node.role != "random" or node.discrete or node.name in bounds:
        return False
    if node.event_rank and (node.defined is not ir.TRUE or hidden.is_partly_observed(node)):
        return False
    return not any(child.name in bounds and child.name not in hidden.nodes for child in hidden.children(node.name))
