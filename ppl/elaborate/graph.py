"""Assemble the nodes into a graph: put them in order, and find which of them take finitely many values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.elaborate.context import Context
from ppl.elaborate.decimals import is_recurrence, with_decimal_labels
from ppl.ir.graph import CASE, Graph, Node, Step
from ppl.ir.order import components, order_cells
from ppl.ir.placeholders import decide
from ppl.ir.support import Supports


def assemble_graph(context: Context, observed: Mapping[str, np.ndarray], endless: bool) -> Graph:
    """Take each group of nodes that read each other, after the groups that it reads.

    If it is `endless`, the plate of time is a window on one that has no last step.
    """
    nodes = context.nodes
    constants = context.constants
    defined_first = dict.fromkeys([*context.outline.defined, *nodes])
    in_text_order = [name for name in defined_first if name in nodes]
    parents = {name: nodes[name].parents for name in in_text_order if name not in constants}
    known = constants.copy()
    supports = Supports(nodes.__getitem__, known)
    steps: list[Step] = []
    for group in components(parents):
        steps.append(order_cells([nodes[name] for name in group], constants))
        for name in _mark_discrete(nodes, group, supports, endless):
            if name in observed and not decide(_has_gaps, observed[name]):
                known[name] = observed[name]  # an observed count bounds what is drawn from it
        node = nodes[group[0]]
        is_unlabelled = node.role == "deterministic" and node.domain is None
        needs_exact_values = node.discrete or node.name in observed
        if is_unlabelled and needs_exact_values and not is_recurrence(group, parents):
            nodes[node.name] = with_decimal_labels(context, node, supports)
    case = context.index(CASE) if CASE in context.outline.indexes else None
    return Graph({name: nodes[name] for name in in_text_order}, constants, tuple(steps), case)


def _has_gaps(values: np.ndarray) -> bool:
    return bool(np.isnan(values).any())


def _mark_discrete(nodes: dict[str, Node], group: Sequence[str], supports: Supports, endless: bool) -> list[str]:
    """Mark the discrete nodes of a group, and give them their domains. Return those with too many values for one."""
    discrete = _discrete_among(nodes, group, supports)
    for name in discrete:
        nodes[name] = replace(nodes[name], discrete=True)
    unlisted = [nodes[name] for name in group if name in discrete and nodes[name].domain is None]
    if not unlisted:
        return []
    for node, domain in zip(unlisted, supports.domains(unlisted, endless), strict=True):
        nodes[node.name] = replace(node, domain=domain)
    return [node.name for node in unlisted if nodes[node.name].domain is None]


def _discrete_among(nodes: Mapping[str, Node], group: Sequence[str], supports: Supports) -> frozenset[str]:
    """A greatest fixed point: suppose that all are discrete, and drop those that even so are not, until none is."""
    supposed = frozenset(name for name in group if not nodes[name].discrete)
    while True:
        kept = frozenset(
            name for name in supposed if nodes[name].domain or supports.discrete(nodes[name].expr, supposed)
        )
        if kept == supposed:
            return kept
        supposed = kept
